//! A write is sent at most once, whole or with an honest account of how far it got.

use crate::assert_has;
use crate::support::*;

/// More than a pty takes unread, so it stays started until the board reads.
fn clog(lab: &Lab, write_id: &str) {
    lab.data(
        "serial_send",
        json!({"port": "dut", "text": "x".repeat(65_536), "wait": false, "timeout_ms": 100_000, "write_id": write_id}),
    );
    until("the write is under way", || status(lab, write_id)["effect"] == "maybe");
}

fn status(lab: &Lab, write_id: &str) -> Value {
    lab.data("write_status", json!({"device": "dut", "write_id": write_id}))
}

fn queue(lab: &Lab, text: &str) -> String {
    let queued = lab.data("serial_send", json!({"text": text, "wait": false, "timeout_ms": 100_000}));
    assert_has!(queued, {"phase": "queued"});
    queued["write_id"].str().into()
}

#[test]
fn a_write_goes_through_its_phases_in_the_log() {
    let (lab, board) = Lab::with_board("");
    let sent = lab.data("serial_send", json!({"data_base64": "AP8K"}));
    assert_has!(sent, {"phase": "committed", "byte_length": 3});
    assert_eq!(board.unread(), b"\x00\xff\n");
    assert_has!(status(&lab, sent["write_id"].str()), {"phase": "committed", "bytes_written": 3});
    let records = lab.events("dut", "write");
    assert_eq!(
        records.iter().map(|event| event["phase"].str()).collect::<Vec<_>>(),
        ["queued", "started", "committed"]
    );
    assert_has!(records[1], {"payload": {"data_base64": "AP8K"}, "tool": "serial_send"});
}

#[test]
fn concurrent_writes_never_interleave() {
    let (lab, board) = Lab::with_board("");
    let lines: Vec<String> = ('a'..='p').map(|letter| format!("{}\n", letter.to_string().repeat(30_000))).collect();
    let mut got = std::thread::scope(|scope| {
        for line in &lines {
            scope.spawn(|| lab.data("serial_send", json!({"text": *line, "timeout_ms": 60_000})));
        }
        lines.iter().map(|_| String::from_utf8(board.read_until("\n")).unwrap()).collect::<Vec<_>>()
    });
    got.sort();
    assert!(got == lines);
}

#[test]
fn a_board_that_stops_reading_ends_a_write_with_a_count_and_never_gets_the_rest() {
    let (lab, [dut, other]) = Lab::with_boards(["dut", "other"], "");
    let answer =
        lab.during("serial_send", json!({"port": "dut", "text": "x".repeat(65_536), "timeout_ms": 2000}), || {
            until("it has started", || !lab.events("dut", "tx").is_empty());
            lab.hear(&dut, "still talking");
            lab.data("serial_send", json!({"port": "other", "text": "fine"}));
            other.gets("fine");
        });
    let error = answer.error("WRITE_AMBIGUOUS");
    assert_has!(error, {"effect": "maybe", "cause": "timeout", "phase": "failed"});
    let count = error["bytes_written"].as_u64().unwrap() as usize;
    assert!(count < 65_536 && dut.unread().len() == count);
    lab.data("serial_send", json!({"port": "dut", "text": "next"}));
    dut.gets("next");
}

#[test]
fn a_write_that_never_got_its_turn_is_safe_to_retry() {
    let (lab, board) = Lab::with_board("");
    clog(&lab, "big");
    let error = lab.call("serial_send", json!({"text": "late", "timeout_ms": 50, "write_id": "mine"})).error("timeout");
    assert_has!(error, {"effect": "none", "bytes_written": 0, "phase": "failed"});
    assert!(error.says("behind serial_send of owner"), "{error}");
    board.read_until("x".repeat(65_536));
    assert_has!(lab.data("serial_send", json!({"text": "late", "write_id": "mine"})), {"replayed": null});
    assert_eq!(board.unread(), b"late");
}

#[test]
fn cancelling_is_certain_while_queued_and_ambiguous_once_started() {
    let (lab, board) = Lab::with_board("");
    clog(&lab, "big");
    let (second, third) = (queue(&lab, "second"), queue(&lab, "third"));
    let cancel = |write_id: &str| lab.data("write_cancel", json!({"device": "dut", "write_id": write_id}));
    assert_has!(cancel(&second), {"phase": "failed", "code": "cancelled", "effect": "none", "bytes_written": 0});
    let big = cancel("big");
    assert_has!(big, {"phase": "failed", "code": "WRITE_AMBIGUOUS", "effect": "maybe"});
    board.gets(&format!("{}third", "x".repeat(big["bytes_written"].as_u64().unwrap() as usize)));
    until("the third is committed", || status(&lab, &third)["phase"] == "committed");
    assert_has!(cancel(&third), {"phase": "committed"});
}

#[test]
fn a_full_queue_refuses_and_keeps_what_it_has() {
    let (lab, board) = Lab::with_board("");
    clog(&lab, "big");
    (1..64).for_each(|n| drop(queue(&lab, &format!("{n},"))));
    assert_has!(lab.call("serial_send", json!({"text": "too many"})).error("queue_full"), {"effect": "none"});
    board.gets(&(1..64).fold("x".repeat(65_536), |all, n| format!("{all}{n},")));
}

#[test]
fn an_unplug_fails_every_write_and_none_is_replayed() {
    let (lab, board) = Lab::with_board("");
    clog(&lab, "big");
    let queued = queue(&lab, "never");
    drop(board);
    until("both have failed", || {
        status(&lab, &queued)["phase"] == "failed" && status(&lab, "big")["phase"] == "failed"
    });
    assert_has!(status(&lab, "big"), {"code": "WRITE_AMBIGUOUS"});
    assert_has!(status(&lab, &queued), {"code": "device_offline", "effect": "none"});
    assert_has!(lab.call("serial_send", json!({"text": "now"})).error("device_offline"), {"effect": "none"});
    let board = lab.plug("dut");
    lab.await_status("dut", "connected");
    assert_eq!(board.unread(), b"");
}

#[test]
fn closing_a_port_does_not_wait_for_a_stuck_write() {
    let (lab, _board) = Lab::with_board("");
    clog(&lab, "big");
    assert_has!(lab.data("serial_disconnect", json!({})), {"status": "disconnected"});
    until("it has failed", || status(&lab, "big")["code"] == "WRITE_AMBIGUOUS");
}

#[test]
fn a_repeat_gets_the_first_outcome_and_writes_nothing() {
    let (lab, board) = Lab::with_board("");
    let arguments = json!({"text": "count\n", "expect": r"n=(\d+)\n", "write_id": "once"});
    let mut first = lab.while_waiting("dut", "serial_send", arguments.clone(), || board.print("n=1\r\n")).data();
    first["replayed"] = true.into();
    assert_eq!(lab.data("serial_send", arguments), first);
    let error = lab.call("serial_send", json!({"text": "other\n", "write_id": "once"})).error("invalid_param");
    assert_has!(error, {"effect": "none"});
    assert_eq!(board.unread(), b"count\n");
}

#[test]
fn repeats_that_race_write_once() {
    let (lab, board) = Lab::with_board("");
    let answers = std::thread::scope(|scope| {
        let calls =
            [(); 16].map(|()| scope.spawn(|| lab.data("serial_send", json!({"text": "once", "write_id": "race"}))));
        calls.map(|call| call.join().unwrap())
    });
    assert_eq!(answers.iter().filter(|answer| answer["replayed"] == true).count(), 15);
    assert_eq!(board.unread(), b"once");
}

#[test]
fn write_ids_hold_across_a_crash() {
    let (mut lab, board) = Lab::with_board("");
    let done = json!({"text": "done", "write_id": "done"});
    lab.data("serial_send", done.clone());
    board.gets("done");
    clog(&lab, "started");
    lab.data("serial_send", json!({"text": "queued", "write_id": "queued", "wait": false}));
    lab.kill();
    assert!(board.unread().iter().all(|&byte| byte == b'x'));
    lab.start();
    assert_has!(lab.data("serial_send", done), {"replayed": true, "phase": "committed"});
    lab.call("serial_send", json!({"text": "else", "write_id": "done"})).error("invalid_param");
    let again = json!({"text": "x".repeat(65_536), "wait": false, "write_id": "started"});
    assert_has!(lab.call("serial_send", again).error("WRITE_AMBIGUOUS"), {"replayed": true, "effect": "maybe"});
    lab.data("serial_send", json!({"text": "queued", "write_id": "queued"}));
    assert_eq!(board.unread(), b"queued");
}

#[test]
fn stopping_the_broker_gives_a_pending_write_its_outcome() {
    let (mut lab, _board) = Lab::with_board("");
    clog(&lab, "big");
    lab.stop();
    let last = lab.records("dut").into_iter().rfind(|record| record["kind"] == "write").unwrap();
    assert_has!(last, {"phase": "failed", "code": "WRITE_AMBIGUOUS"});
    assert!(lab.verified().starts_with("intact"));
}

#[test]
fn a_write_that_is_still_to_come_never_claims_to_have_no_effect() {
    let (lab, board) = Lab::with_board("");
    let later = json!({"text": "hello", "wait": false, "write_id": "later"});
    assert_has!(lab.data("serial_send", later.clone()), {"phase": "queued", "effect": null});
    until("it is committed", || status(&lab, "later")["phase"] == "committed");
    assert_has!(lab.data("serial_send", later), {"phase": "committed", "effect": "done", "bytes_written": 5, "replayed": true});
    let wait = json!({"pattern": "go", "respond": "x", "write_id": "answer"});
    let answer = lab.while_waiting("dut", "serial_expect", wait, || {
        assert_has!(status(&lab, "answer"), {"phase": "queued", "effect": null});
        let again = json!({"pattern": "go", "respond": "x", "write_id": "answer", "timeout_ms": 10});
        assert_has!(lab.call("serial_expect", again).error("timeout"), {"effect": "maybe"});
        assert_has!(lab.data("write_cancel", json!({"write_id": "answer"})), {"phase": "failed", "effect": "none"});
    });
    answer.error("cancelled");
    assert_eq!(board.unread(), b"hello");
}
