//! Reading by cursor skips nothing and repeats nothing, in memory, on disk and across restarts.

use crate::assert_has;
use crate::support::*;

/// Reads to the end with these arguments, and returns each page.
fn pages(lab: &Lab, mut arguments: Value) -> Vec<Value> {
    let mut pages = Vec::new();
    while pages.last().is_none_or(|last: &Value| last["more"] == true) {
        pages.push(lab.data("serial_read", arguments.clone()));
        arguments["after_seq"] = pages.last().unwrap()["cursor"].clone();
    }
    pages
}

fn joined(pages: &[Value], key: &str) -> String {
    pages.iter().map(|page| page[key].str()).collect()
}

fn numbered(lines: std::ops::Range<usize>, end: &str) -> String {
    lines.map(|n| format!("line {n} 温度{end}")).collect()
}

#[test]
fn five_hundred_lines_in_one_chunk_come_in_pages() {
    let (lab, board) = Lab::with_board("");
    lab.hear(&board, numbered(0..500, "\r\n"));
    let by_lines = pages(&lab, json!({"after_seq": 0}));
    assert_eq!(by_lines.iter().map(|page| page["text"].str().lines().count()).collect::<Vec<_>>(), [200, 200, 100]);
    assert_eq!(joined(&by_lines, "text"), numbered(0..500, "\n"));
    assert_eq!(joined(&pages(&lab, json!({"after_seq": 0, "max_bytes": 101})), "text"), numbered(0..500, "\n"));
    let bytes = joined(&pages(&lab, json!({"after_seq": 0, "format": "hex", "max_bytes": 999})), "hex");
    assert_eq!(bytes, hex::encode(numbered(0..500, "\r\n")));
}

#[test]
fn without_a_cursor_a_read_gives_the_newest() {
    let (mut lab, board) = Lab::with_board("");
    lab.hear(&board, numbered(0..500, "\r\n"));
    for _ in 0..2 {
        assert_has!(lab.data("serial_read", json!({"max_lines": 3})), {"text": numbered(497..500, "\n"), "more": false});
        assert_has!(lab.data("serial_read", json!({"max_bytes": 2, "format": "base64"})), {"data_base64": "DQo="});
        assert_eq!(
            lab.data("serial_read", json!({"limit": 2, "format": "events"}))["events"].as_array().unwrap().len(),
            2
        );
        lab.stop();
        lab.start();
    }
}

#[test]
fn characters_sequences_and_line_ends_may_be_split_between_reads() {
    let (lab, board) = Lab::with_board("");
    let (mut cursor, mut text) = (json!(0), String::new());
    for piece in [&b"a\xe6\xb8"[..], b"\xa9\xff\x1b[3", b"2mb\r", b"\nc"] {
        lab.hear(&board, piece);
        let mut page = lab.data("serial_read", json!({"after_seq": cursor}));
        (text, cursor) = (text + page["text"].str(), page["cursor"].take());
    }
    assert_eq!(text, "a温\u{fffd}b\nc");
}

#[test]
fn history_older_than_the_ring_comes_from_the_disk() {
    let (lab, board) = Lab::with_board("[audit]\nsegment_kib = 200");
    lab.hear(&board, numbered(0..60_000, "\r\n"));
    let all = pages(&lab, json!({"after_seq": 0, "max_lines": 7000, "max_bytes": 1 << 20}));
    assert!(joined(&all, "text") == numbered(0..60_000, "\n") && all.iter().all(|page| page["truncated"] == false));
    assert!(lab.segments("dut").len() > 1);
}

#[test]
fn events_take_one_number_and_received_bytes_one_each() {
    let (lab, board) = Lab::with_board("");
    lab.hear(&board, b"abc\xff");
    let mark = lab.data("serial_mark", json!({"label": "before the test"}));
    lab.stdio(&["--name", "agent-7"]).call("serial_send", json!({"text": "hi"})).data();
    let all = pages(&lab, json!({"after_seq": 0, "format": "events", "limit": 50}));
    let mut next = 1;
    for event in all.iter().flat_map(|page| page["events"].as_array().unwrap()) {
        assert_has!(event, {"seq": next, "schema_version": 1});
        assert!(event["time"].is_string() && event["mono_us"].is_u64() && event["session_id"].is_string(), "{event}");
        next += if event["kind"] == "rx" { 4 } else { 1 };
    }
    assert_has!(lab.events("dut", "rx")[0], {"data_base64": "YWJj/w==", "connection_epoch": 1, "actor": null});
    assert_has!(lab.events("dut", "marker")[0], {"seq": mark["cursor"], "label": "before the test", "actor": "user"});
    assert_has!(lab.events("dut", "tx")[0], {"text": "hi", "actor": "model", "principal": "owner", "claim": "agent-7"});
}

#[test]
fn a_waiting_read_is_woken_by_the_board_and_not_by_reads() {
    let (lab, board) = Lab::with_board("");
    let cursor = lab.data("serial_read", json!({"format": "events"}))["cursor"].take();
    let answer = lab.during("serial_read", json!({"after_seq": cursor, "format": "events", "wait_ms": 60_000}), || {
        (0..5).for_each(|_| drop(lab.data("serial_read", json!({}))));
        board.print("x");
    });
    assert!(answer.data()["events"].as_array().unwrap().iter().any(|event| event["kind"] == "rx"));
}

#[test]
fn a_cursor_from_the_future_is_refused() {
    let (lab, _board) = Lab::with_board("");
    lab.call("serial_read", json!({"after_seq": 1_000_000})).error("invalid_param");
    lab.call("serial_expect", json!({"pattern": "x", "after_seq": 1_000_000})).error("invalid_param");
}

#[test]
fn a_clean_restart_goes_on_with_the_next_number() {
    let (mut lab, board) = Lab::with_board("");
    lab.hear(&board, "one\r\n");
    lab.stop();
    lab.start();
    lab.hear(&board, "two\r\n");
    assert_has!(lab.data("serial_read", json!({"after_seq": 0})), {"text": "one\ntwo\n", "truncated": false});
    assert!(lab.events("dut", "gap").is_empty());
}

#[test]
fn after_a_crash_no_number_is_used_again_and_the_gap_is_told() {
    let (mut lab, board) = Lab::with_board("");
    lab.hear(&board, "kept\r\n");
    until("it is in the file", || lab.records("dut").iter().any(|record| record["kind"] == "rx"));
    lab.fault("audit.dut", "stall");
    lab.hear(&board, "lost\r\n");
    let cursor = lab.now("dut");
    lab.kill();
    lab.fault("audit.dut", "");
    lab.start();
    lab.hear(&board, "new\r\n");
    assert_has!(lab.data("serial_read", json!({"after_seq": cursor})), {"text": "new\n", "truncated": true});
    assert_has!(lab.data("serial_read", json!({"after_seq": 0})), {"text": "kept\nnew\n", "truncated": true});
    let gap = &lab.events("dut", "gap")[0];
    assert!(gap["cause"] == "crash" && gap["seq"].as_u64() > cursor.as_u64(), "{gap}");
    lab.stop();
    assert!(lab.verified().contains("not sealed"));
}

#[test]
fn polling_a_quiet_port_pushes_nothing_out_of_sight() {
    let (lab, board) = Lab::with_board("");
    lab.hear(&board, b"a\xe6");
    let mut client = lab.stdio(&[]);
    let cursor = (0..1000).fold(lab.now("dut"), |cursor, _| {
        client.call("serial_read", json!({"after_seq": cursor})).data()["cursor"].take()
    });
    lab.hear(&board, b"\xb8\xa9b");
    assert_has!(lab.data("serial_read", json!({"after_seq": cursor})), {"text": "温b"});
    assert_has!(lab.data("serial_read", json!({})), {"text": "a温b", "more": false, "truncated": false});
    assert!(pages(&lab, json!({"after_seq": cursor, "format": "events", "limit": 1})).len() < 10);
}
