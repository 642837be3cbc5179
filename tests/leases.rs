//! While a device is leased, only the holder changes it.

use crate::assert_has;
use crate::support::*;
use std::collections::HashMap;
use std::time::{Duration, Instant};

fn acquire(lab: &Lab, request: Value) -> Value {
    lab.data("lease_acquire", request)["lease"].take()
}

fn leased(lab: &Lab) -> Value {
    lab.data("farm_status", json!({}))["leased"].take()
}

#[test]
fn only_the_handle_writes_and_it_survives_a_crash_without_being_stored() {
    let (mut lab, board) = Lab::with_board("");
    let lease = acquire(&lab, json!({"devices": ["d*"]}));
    lab.kill();
    lab.start();
    lab.await_status("dut", "connected");
    for (tool, arguments) in [
        ("serial_send", json!({"text": "x"})),
        ("serial_send", json!({"text": "x", "lease": "guess"})),
        ("serial_run", json!({"command": "x"})),
        ("serial_expect", json!({"pattern": "x", "respond": "x"})),
        ("serial_control", json!({"baud_rate": 9600})),
        ("serial_disconnect", json!({})),
    ] {
        let error = lab.call(tool, arguments).error("device_busy");
        assert_has!(error, {"holder": "owner", "effect": "none"});
        assert!(error["expires_at"].is_string());
    }
    assert_eq!(lab.run(&["lend", "dut", "--", "true"]).status.code(), Some(1));
    lab.data("serial_read", json!({}));
    lab.data("serial_send", json!({"text": "mine", "lease": lease}));
    board.gets("mine");
    let stored = std::fs::read_to_string(lab.path("state/leases.json")).unwrap();
    assert_has!(lab.data("lease_release", json!({"lease": lease})), {"devices": ["dut"]});
    lab.call("serial_send", json!({"text": "late", "lease": lease})).error("invalid_param");
    lab.call("lease_acquire", json!({"lease": lease})).error("invalid_param");
    lab.stop();
    let logs = json!([lab.records("dut"), lab.records("_broker"), stored]).to_string();
    assert!(logs.contains("was released") && !logs.contains(lease.str()) && board.unread().is_empty());
}

#[test]
fn a_queued_write_dies_with_its_lease() {
    let (lab, board) = Lab::with_board("");
    lab.hear(&board, "> ");
    let lease = acquire(&lab, json!({"count": 1}));
    let ahead = lab.during("serial_run", json!({"command": "slow", "lease": lease}), || {
        board.gets("slow");
        board.print("slow");
        board.gets("\r");
        lab.data(
            "serial_send",
            json!({"text": "queued", "wait": false, "write_id": "q", "lease": lease, "timeout_ms": 60_000}),
        );
        lab.data("lease_release", json!({"lease": lease}));
        board.print("\r\n> ");
    });
    ahead.data();
    until("it has failed", || lab.data("write_status", json!({"write_id": "q"}))["phase"] == "failed");
    assert_eq!(board.unread(), b"");
}

#[test]
fn a_lease_is_all_or_nothing_runs_out_and_can_be_renewed_or_broken() {
    let (lab, _boards) = Lab::with_boards(["a", "b"], "");
    let first = acquire(&lab, json!({"devices": ["a"]}));
    lab.call("lease_acquire", json!({"devices": ["a", "b"]})).error("device_busy");
    lab.call("lease_acquire", json!({"devices": ["b", "c"]})).error("device_not_found");
    lab.call("lease_acquire", json!({"count": 3})).error("device_not_found");
    lab.call("serial_send", json!({"port": "b", "text": "x", "lease": first})).error("invalid_param");
    assert_eq!(leased(&lab), 1);
    assert_has!(lab.data("lease_acquire", json!({"lease": first, "ttl_s": 0.3})), {"lease": first, "devices": ["a"]});
    assert_has!(lab.data("lease_acquire", json!({"labels": {"kind": "uart"}, "wait_s": 60})), {"devices": ["a", "b"]});
    lab.stdio(&["--allow-write"]).call("lease_release", json!({"device": "a"})).error("device_not_allowed");
    lab.data("lease_release", json!({"device": "a"}));
    assert_eq!(leased(&lab), 0);
}

#[test]
fn a_job_holds_its_lease_and_its_commands_use_it() {
    let (lab, board) = Lab::with_board("");
    let job = r#"echo $DUTBROKER_DEVICES; "$0" call serial_send '{"text": "job"}' && ! DUTBROKER_LEASE= "$0" call serial_send '{"text": "other"}' && exit 7"#;
    let output = lab.run(&["lease", "kind=uart", "--", "/bin/sh", "-c", job, env!("CARGO_BIN_EXE_dutbroker")]);
    assert!(output.status.code() == Some(7) && output.stdout.starts_with(b"dut\n"), "{}", said(&output));
    board.gets("job");
    assert_eq!((leased(&lab), board.unread()), (json!(0), Vec::new()));
}

/// `CONTENTION_S` makes it run for longer.
#[test]
fn contending_clients_never_share_a_board_starve_or_leak() {
    let names: [String; 64] = std::array::from_fn(|number| format!("b{number:02}"));
    let (lab, boards) = Lab::with_boards(names.each_ref().map(String::as_str), "");
    let seconds = std::env::var("CONTENTION_S").map_or(0, |seconds| seconds.parse().unwrap());
    let (until, lab, names) = (Instant::now() + Duration::from_secs(seconds), &lab, &names);
    let client = |client: usize| {
        for round in (0..).take_while(|round| *round < 4 || Instant::now() < until) {
            let draw = |salt: usize| (client * 7919 + round * 104_729 + salt * 31) % 64;
            let request = match client % 4 {
                0 => json!({"count": 1 + draw(0) / 2, "wait_s": 100}),
                _ => json!({"devices": [names[draw(1)], names[draw(2)]], "wait_s": 100}),
            };
            let lease = lab.data("lease_acquire", request);
            let port = &lease["devices"][0];
            for text in [format!("<{client}"), format!(" {client}>")] {
                lab.data("serial_send", json!({"port": port, "text": text, "lease": lease["lease"]}));
                lab.call("serial_send", json!({"port": port, "text": "!"})).error("device_busy");
            }
            lab.data("lease_release", json!({"lease": lease["lease"]}));
        }
    };
    let mut got = HashMap::<usize, Vec<u8>>::new();
    let mut drain =
        || boards.iter().enumerate().for_each(|(index, board)| got.entry(index).or_default().extend(board.unread()));
    std::thread::scope(|scope| {
        let clients: Vec<_> = (0..32).map(|number| scope.spawn(move || client(number))).collect();
        while !clients.iter().all(|client| client.is_finished()) {
            drain();
        }
    });
    drain();
    let text = String::from_utf8(got.into_values().flatten().collect()).unwrap();
    let turns: Vec<_> =
        text.split_terminator('>').map(|turn| turn.strip_prefix('<').unwrap().split_once(' ').unwrap()).collect();
    assert!(turns.len() >= 128 && turns.iter().all(|(first, second)| first == second));
    assert_eq!(leased(lab), 0);
}
