//! A wait finds what came after its cursor, whatever the board does to the text, and says why when it does not.

use crate::assert_has;
use crate::support::*;

#[test]
fn an_old_prompt_is_not_matched_but_the_timeout_says_where_it_was() {
    let (lab, board) = Lab::with_board("");
    lab.hear(&board, "booted\r\ndut login: ");
    let error = lab.call("serial_expect", json!({"pattern": "login: ", "timeout_ms": 50})).error("timeout");
    assert_has!(error, {"diagnosis": "silent", "tail": "booted\ndut login: ", "effect": "none"});
    assert_has!(lab.data("serial_expect", json!({"pattern": "login: ", "after_seq": error["seen_at"]})), {"match": "login: "});
}

#[test]
fn two_lines_in_one_chunk_are_matched_one_after_the_other() {
    let (lab, board) = Lab::with_board("");
    lab.hear(&board, "step 1 done\r\nstep 2 done\r\n");
    let first = lab.data("serial_expect", json!({"pattern": r"step (\d) done", "after_seq": 0}));
    let second = lab.data("serial_expect", json!({"pattern": r"step (\d) done", "after_seq": first["cursor"]}));
    assert_has!(first, {"groups": ["1"], "before": ""});
    assert_has!(second, {"groups": ["2"], "before": "\n"});
    lab.call("serial_expect", json!({"pattern": "step", "after_seq": second["cursor"], "timeout_ms": 0}))
        .error("timeout");
}

#[test]
fn a_reply_that_beats_the_next_call_is_found_from_the_writes_cursor() {
    let (lab, board) = Lab::with_board("");
    let sent = lab.data("serial_send", json!({"text": "ping", "line_ending": "crlf"}));
    board.gets("ping\r\n");
    lab.hear(&board, "pong\r\n");
    assert_has!(lab.data("serial_expect", json!({"pattern": "pong", "after_seq": sent["cursor"]})), {"match": "pong"});
}

#[test]
fn the_echo_of_a_command_is_not_its_reply() {
    let (lab, board) = Lab::with_board("");
    let arguments = json!({"text": "sleep 1; echo FINISHED\n", "expect": "FINISHED"});
    let answer = lab.while_waiting("dut", "serial_send", arguments, || {
        for piece in ["sleep 1; echo FINI", "SHED", "\r\n", "real FINISHED\r\n"] {
            lab.hear(&board, piece);
        }
    });
    assert_has!(answer.data(), {"match": "FINISHED", "before": "\nreal ", "phase": "committed"});
}

#[test]
fn a_write_whose_wait_times_out_is_done_and_says_how_to_go_on() {
    let (lab, board) = Lab::with_board("");
    let answer =
        lab.during("serial_send", json!({"text": "reboot now\n", "expect": "now", "timeout_ms": 1500}), || {
            board.gets("reboot now\n");
            board.print("reboot now\r\n");
        });
    let error = answer.error("timeout");
    assert_has!(error, {"effect": "done", "phase": "committed", "bytes_written": 11});
    assert!(error.says(&format!("after_seq={}", error["cursor"])));
    board.print("up now\r\n");
    assert_has!(lab.data("serial_expect", json!({"pattern": "now", "after_seq": error["cursor"]})), {"before": "\nup "});
}

#[test]
fn a_pattern_or_a_character_may_be_split_between_chunks_and_calls() {
    let (lab, board) = Lab::with_board("");
    let line = "温度=ok".as_bytes();
    lab.hear(&board, &line[..4]);
    let error =
        lab.call("serial_expect", json!({"pattern": "温度=ok", "after_seq": 0, "timeout_ms": 20})).error("timeout");
    let answer = lab.while_waiting(
        "dut",
        "serial_expect",
        json!({"pattern": "温度=ok", "after_seq": error["cursor"]}),
        || {
            line[4..].chunks(1).for_each(|byte| lab.hear(&board, byte));
        },
    );
    assert_has!(answer.data(), {"match": "温度=ok"});
}

#[test]
fn a_value_that_is_split_between_chunks_is_read_whole() {
    // At this rate a character takes 200 ms, so the silence that ends a value is long enough for any test machine.
    let (lab, board) = Lab::with_board("baud_rate = 50");
    let answer = lab.while_waiting("dut", "serial_expect", json!({"pattern": r"temp=(\d+)"}), || {
        lab.hear(&board, "temp=4");
        board.print("2");
    });
    assert_has!(answer.data(), {"groups": ["42"]});
}

#[test]
fn matching_sees_clean_text() {
    let (lab, board) = Lab::with_board("");
    lab.hear(&board, b"\x1b]3008;start=1\x1b\\\xff\r\n\x1b[?2004h\x1b[1;32mroot\x1b[0m@dut:~# \x1b[6n");
    let found = lab.data("serial_expect", json!({"pattern": "^root@dut:~# $", "after_seq": 0}));
    assert_has!(found, {"match": "root@dut:~# ", "before": "\u{fffd}\n"});
}

#[test]
fn brackets_are_found_literally_and_the_timeout_hints_at_that() {
    let (lab, board) = Lab::with_board("");
    lab.hear(&board, "[ATSS]:ATS\r\n");
    let error =
        lab.call("serial_expect", json!({"pattern": "[ATSS]:ATS", "after_seq": 0, "timeout_ms": 0})).error("timeout");
    assert!(error.says("literal=true"), "{error}");
    lab.data("serial_expect", json!({"pattern": "[ATSS]:ATS", "literal": true, "after_seq": 0}));
}

#[test]
fn several_patterns_flags_and_raw_bytes() {
    let (lab, board) = Lab::with_board("");
    lab.hear(&board, b"\x00\xc0\xff\r\nKernel PANIC\r\nlogin: ");
    let found =
        lab.data("serial_expect", json!({"patterns": ["login:", "kernel panic"], "flags": "i", "after_seq": 0}));
    assert_has!(found, {"pattern_index": 1, "match": "Kernel PANIC"});
    assert_has!(lab.data("serial_expect", json!({"data_base64": "wP8N", "after_seq": 0})), {"match": "wP8N", "before": "AA=="});
}

fn peak_memory_mib(lab: &Lab) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", lab.pid())).unwrap();
    status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap() >> 10
}

#[test]
fn a_line_after_a_flood_is_found_in_flat_memory_and_the_log_has_all_of_it() {
    let (mut lab, board) = Lab::with_board("");
    let flood =
        [b"[  1.000000] usb 1-1: new device, nothing to see here\r\n".repeat(950_000), b"needle 7\r\n".into()].concat();
    let (before, wait) =
        (peak_memory_mib(&lab), json!({"pattern": r"needle (\d+)", "after_seq": 0, "timeout_ms": 110_000}));
    assert_has!(lab.while_waiting("dut", "serial_expect", wait.clone(), || board.print(&flood)).data(), {"groups": ["7"]});
    assert_has!(lab.data("serial_expect", wait), {"groups": ["7"], "truncated": null});
    assert!(peak_memory_mib(&lab) < before + 25, "{} MiB after {before} MiB", peak_memory_mib(&lab));
    lab.stop();
    assert!(lab.stdout(&["audit", "export", "dut", "--format", "raw"]) == flood);
    assert!(lab.segments("dut").len() > 2 && lab.verified().starts_with("intact"));
}

#[test]
fn a_pattern_that_would_backtrack_for_ever_is_harmless() {
    let (lab, board) = Lab::with_board("");
    lab.hear(&board, "a".repeat(100_000) + "!\r\nab\r\n");
    assert_has!(lab.data("serial_expect", json!({"pattern": "^(a+)+b$", "after_seq": 0})), {"match": "ab"});
}

#[test]
fn many_waits_are_independent() {
    let (lab, board) = Lab::with_board("");
    std::thread::scope(|scope| {
        let lab = &lab;
        let wait = |n| scope.spawn(move || lab.data("serial_expect", json!({"pattern": format!("<{n}>")})));
        let waits: Vec<_> = (0..100).map(wait).collect();
        until("all are pending", || lab.events("dut", "expect").len() == 100);
        board.print((0..100).rev().map(|n| format!("<{n}>")).collect::<String>());
        for (n, wait) in waits.into_iter().enumerate() {
            assert_has!(wait.join().unwrap(), {"match": format!("<{n}>")});
        }
    });
}

#[test]
fn the_broker_answers_a_prompt_itself() {
    let (lab, board) = Lab::with_board("");
    let answer = lab.while_waiting("dut", "serial_expect", json!({"pattern": "stop autoboot", "respond": " "}), || {
        board.print("Hit any key to stop autoboot:  2 ");
        board.gets(" ");
    });
    assert_has!(answer.data(), {"match": "stop autoboot", "phase": "committed"});
}

#[test]
fn a_cancelled_wait_consumes_nothing_and_never_responds() {
    let (lab, board) = Lab::with_board("");
    let (mut client, cursor) = (lab.stdio(&[]), lab.now("dut"));
    let id =
        client.send("tools/call", json!({"name": "serial_expect", "arguments": {"pattern": "ready", "respond": "go"}}));
    let has_phase = |phase| lab.events("dut", "expect").iter().any(|event| event["phase"] == phase);
    until("it is pending", || has_phase("started"));
    lab.hear(&board, "rea");
    client.say(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}));
    until("it is cancelled", || has_phase("cancelled"));
    lab.hear(&board, "dy");
    assert_has!(lab.data("serial_expect", json!({"pattern": "ready", "after_seq": cursor})), {"match": "ready"});
    assert_eq!(board.unread(), b"");
}

#[test]
fn a_wait_amid_steady_output_is_diagnosed_as_a_flood() {
    let (lab, board) = Lab::with_board("baud_rate = 300");
    let answer = lab.while_waiting("dut", "serial_expect", json!({"pattern": "never", "timeout_ms": 3000}), || {
        board.print("noise\r\n".repeat(500));
    });
    assert_has!(answer.error("timeout"), {"diagnosis": "flooding", "tail": "noise\n".repeat(10)});
}
