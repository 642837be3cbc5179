//! What is recorded, what happens when it cannot be, and what retention may delete.

use crate::assert_has;
use crate::support::*;

#[test]
fn every_call_is_recorded_with_its_device_or_else_with_the_broker() {
    let (mut lab, _board) = Lab::with_board("");
    lab.data("serial_read", json!({"max_lines": 7}));
    lab.call("serial_expect", json!({"pattern": "x", "timeout_ms": 0})).error("timeout");
    lab.call("serial_send", json!({"txet": "x"})).error("invalid_param");
    lab.call("serial_read", json!({"port": "nope"})).error("device_not_found");
    lab.call("no_such_tool", json!({})).error("invalid_param");
    lab.call_as("wrong", "serial_read", json!({})).error("unauthorized");
    lab.stop();
    let calls = |device| {
        let calls = lab
            .records(device)
            .into_iter()
            .filter(|record| record["kind"] == "call" && record["tool"] != "serial_list_ports");
        calls
            .map(|call| {
                format!("{} {} {}", call["principal"].str(), call["tool"].str(), call["code"].as_str().unwrap_or("ok"))
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(calls("dut"), ["owner serial_read ok", "owner serial_expect timeout"]);
    let refusals = [
        "owner serial_send invalid_param",
        "owner serial_read device_not_found",
        "owner no_such_tool invalid_param",
        "anonymous /api unauthorized",
    ];
    assert_eq!(calls("_broker"), refusals);
    assert!(lab.records("dut").iter().any(|record| record["arguments"] == json!({"max_lines": 7})));
    assert!(lab.records("_broker").iter().any(|record| record["checkpoint"]["heads"]["dut"].is_object()));
}

#[test]
fn a_write_is_in_the_file_before_the_board_has_it() {
    let (mut lab, board) = Lab::with_board("");
    lab.data("serial_send", json!({"text": "erase flash\n", "wait": false}));
    board.gets("erase flash\n");
    lab.kill();
    assert!(
        lab.records("dut")
            .iter()
            .any(|record| record["phase"] == "started" && record["payload"]["text"] == "erase flash\n")
    );
}

#[test]
fn while_the_disk_fails_or_stalls_writes_are_refused_and_the_port_is_still_read() {
    for fault in ["fail", "stall"] {
        let (mut lab, board) = Lab::with_board("");
        lab.fault("audit.dut", fault);
        let error = lab.call("serial_send", json!({"text": "no", "write_id": "w"})).error("audit_unavailable");
        assert_has!(error, {"effect": "none", "bytes_written": 0});
        lab.hear(&board, "still heard");
        until("the status says so", || lab.port("dut")["problem"].is_string());
        assert!(lab.metrics().contains("dutbroker_audit_failing{device=\"dut\"} 1"));
        lab.fault("audit.dut", "");
        until("it has recovered", || lab.port("dut")["problem"].is_null());
        lab.data("serial_send", json!({"text": "no", "write_id": "w"}));
        assert_eq!(board.unread(), b"no");
        lab.stop();
        assert_eq!(lab.stdout(&["audit", "export", "dut", "--format", "raw"]), b"still heard");
        lab.verified();
    }
}

#[test]
fn best_effort_writes_all_the_same() {
    let (lab, board) = Lab::with_board("[audit]\npolicy = \"best-effort\"");
    lab.fault("audit.dut", "fail");
    lab.data("serial_send", json!({"text": "yes"}));
    board.gets("yes");
}

#[test]
fn what_could_not_be_kept_for_the_disk_is_recorded_as_a_gap() {
    let (mut lab, board) = Lab::with_board("");
    lab.fault("audit.dut", "fail");
    let wait = json!({"pattern": "the end", "timeout_ms": 60_000});
    lab.while_waiting("dut", "serial_expect", wait, || board.print("0123456789abcde\n".repeat(400_000) + "the end"))
        .data();
    assert_has!(lab.data("serial_read", json!({"after_seq": 0})), {"truncated": true});
    lab.fault("audit.dut", "");
    lab.stop();
    let gap = lab.records("dut").into_iter().find(|record| record["kind"] == "gap").unwrap();
    let export = lab.run(&["audit", "export", "dut", "--format", "raw"]);
    let (lost, kept) = (gap["to"].as_u64().unwrap() - gap["from"].as_u64().unwrap(), export.stdout.len() as u64);
    assert!(
        gap["cause"] == "audit_unavailable" && (6_400_000..6_401_000).contains(&(lost + kept)),
        "{gap} and {kept} kept"
    );
    assert!(said(&export).contains("1 gaps") && lab.verified().contains("were not recorded"));
}

#[test]
fn recording_stops_loudly_before_the_disk_is_full() {
    let (lab, _board) = Lab::with_board("[audit]\nmin_free_mib = 4000000000");
    assert!(lab.call("serial_send", json!({"text": "x"})).error("audit_unavailable").says("nearly full"));
    // The audit's thread logs it just after it has told the caller.
    until("the broker has logged why", || lab.log().contains("nearly full"));
    lab.configure(&format!("allow_write = true\n{}", Lab::entry("dut")));
    lab.reload();
    lab.data("serial_send", json!({"text": "x"}));
}

#[test]
fn retention_deletes_the_oldest_segments_and_says_so() {
    let (mut lab, board) = Lab::with_board("[audit]\nsegment_kib = 64\nretention_mib = 1");
    lab.data("serial_send", json!({"text": "x"}));
    lab.write("old.json", lab.stdout(&["audit", "checkpoint"]));
    (0..30).for_each(|_| lab.hear(&board, "0123456789abcde\n".repeat(6000)));
    until("the first segment has gone", || !lab.segments("dut")[0].ends_with("00000001-0.jsonl"));
    assert_has!(lab.data("serial_read", json!({"after_seq": 0})), {"truncated": true});
    lab.stop();
    assert!(lab.verified().contains("retention deleted"));
    assert!(
        lab.records("_broker")
            .iter()
            .any(|record| record["kind"] == "pruned" && record["segments"][0] == "00000001-0.jsonl")
    );
    assert!(
        said(&lab.run(&["audit", "verify", "--checkpoint", lab.path("old.json").to_str().unwrap()]))
            .contains("FAULT: dut: what the given")
    );
    std::fs::remove_file(&lab.segments("dut")[0]).unwrap();
    assert_eq!(lab.run(&["audit", "verify"]).status.code(), Some(1));
}
