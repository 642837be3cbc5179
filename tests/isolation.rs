//! An actor that panics is rebuilt, and no other device notices.

use crate::assert_has;
use crate::support::*;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Runs `fault` while a second port prints without a pause, and checks that the log has every byte of that.
fn beside_a_stream(fault: impl FnOnce(&Lab, &Board)) -> Lab {
    let (mut lab, [dut, other]) = Lab::with_boards(["dut", "other"], "");
    let done = AtomicBool::new(false);
    let printed = std::thread::scope(|scope| {
        let stream = scope.spawn(|| {
            let lines = (0..).map(|n| format!("line {n}\r\n")).take_while(|_| !done.load(Relaxed));
            lines.inspect(|line| lab.hear(&other, line)).collect::<String>()
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| fault(&lab, &dut)));
        done.store(true, Relaxed);
        outcome.map(|()| stream.join().unwrap()).unwrap()
    });
    assert_eq!(lab.events("other", "state").len(), 2);
    assert!(lab.events("dut", "error").iter().any(|event| event.says("is being rebuilt")));
    lab.stop();
    assert_eq!(lab.stdout(&["audit", "export", "other", "--format", "raw"]), printed.as_bytes());
    lab.verified();
    lab
}

#[test]
fn a_uart_actor_that_panics_fails_its_writes_honestly_and_keeps_its_history() {
    beside_a_stream(|lab, dut| {
        lab.hear(dut, "before\r\n");
        let write = json!({"port": "dut", "text": "x".repeat(65_536), "timeout_ms": 60_000});
        let answer = lab.during("serial_send", write, || {
            until("it has started", || !lab.events("dut", "tx").is_empty());
            lab.fault("uart.dut", "panic");
            dut.print("\r");
        });
        assert_has!(answer.error("WRITE_AMBIGUOUS"), {"effect": "maybe", "phase": "failed"});
        until("it is open again", || lab.events("dut", "state").last().unwrap()["connection_epoch"] == 2);
        lab.hear(dut, "after\r\n");
        assert_has!(lab.data("serial_read", json!({"port": "dut", "after_seq": 0})), {"text": "before\nafter\n"});
        assert!(lab.metrics().contains("dutbroker_actor_restarts_total{actor=\"uart\"} 1"));
    });
}

#[test]
fn an_expect_actor_that_panics_fails_its_waits_and_takes_new_ones() {
    beside_a_stream(|lab, dut| {
        let pending = lab.while_waiting("dut", "serial_expect", json!({"port": "dut", "pattern": "never"}), || {
            lab.fault("expect.dut", "panic");
            lab.call("serial_expect", json!({"port": "dut", "pattern": "x"})).error("internal");
        });
        assert_has!(pending.error("internal"), {"effect": "none"});
        until("it has been rebuilt", || lab.log().contains("is being rebuilt"));
        dut.print("ready");
        lab.data("serial_expect", json!({"port": "dut", "pattern": "ready", "after_seq": 0}));
    });
}

#[test]
fn an_audit_actor_that_panics_loses_nothing() {
    let lab = beside_a_stream(|lab, dut| {
        for text in ["one ", "two "] {
            lab.fault("audit.dut", "panic");
            lab.hear(dut, text);
            until("it is in the file", || lab.records("dut").iter().any(|record| record["text"] == text));
        }
    });
    assert_eq!(lab.stdout(&["audit", "export", "dut", "--format", "raw"]), b"one two ");
}

#[test]
fn a_keeper_and_a_tracker_that_panic_go_on_signing_and_tracking() {
    let mut lab = Lab::new();
    lab.fault("keeper._broker", "panic");
    lab.fault("tracker._broker", "panic");
    lab.write("config.toml", "state_dir = \"state\"");
    lab.launch(lab.command(&["demo", "--port", "0", "--state-dir", lab.path("state").to_str().unwrap()]));
    until("the phone is found", || lab.call("de_screen_state", json!({}))["ok"] == true);
    until("a checkpoint is signed", || lab.records("_broker").iter().any(|record| record["kind"] == "checkpoint"));
    assert!(
        ["keeper", "tracker"]
            .iter()
            .all(|actor| lab.metrics().contains(&format!("restarts_total{{actor=\"{actor}\"}} 1")))
    );
    lab.stop();
    lab.verified();
}
