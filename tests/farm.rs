//! One call sees, waits for, searches or drives many devices, and shows only those that the caller may use.

use crate::assert_has;
use crate::support::*;

fn step(command: &str) -> Value {
    json!({"tool": "serial_run", "arguments": {"command": command}})
}

fn at_shells() -> Lab {
    let lab = Lab::demo();
    let reached = lab.data("farm_run", json!({"labels": {"kind": "uart"}, "steps": [{"tool": "serial_reach"}]}));
    assert_has!(reached, {"total": 3, "failed": 0});
    lab
}

#[test]
fn equal_outcomes_are_folded_and_a_failure_stops_only_its_device() {
    let lab = at_shells();
    lab.data("lease_acquire", json!({"devices": ["board-2"]}));
    let run = json!({"devices": ["board-*"], "steps": [step("echo one"), step("echo two")], "write_id": "k"});
    let results = lab.data("farm_run", run.clone())["results"].take();
    assert_has!(results[0], {"devices": ["board-2"], "ok": false, "failed_step": 0});
    assert_has!(results[0]["error"], {"code": "device_busy", "effect": "none"});
    assert_has!(results[1], {"devices": ["board-1", "board-3"], "ok": true});
    assert_has!(results[1]["steps"][1], {"output": "two\n", "exit_code": 0, "cursor": null});
    assert_has!(lab.data("farm_run", run)["results"][1]["steps"][0], {"replayed": true});
    assert_has!(lab.data("farm_search", json!({"pattern": "^two$"})), {"counts": {"board-1": 1, "board-3": 1}});
}

#[test]
fn a_bad_plan_is_refused_before_any_device_is_touched() {
    let (lab, board) = Lab::with_board("");
    let send = json!({"tool": "serial_send", "arguments": {"text": "x"}});
    for bad in [
        json!({"tool": "serial_sned"}),
        json!({"tool": "farm_run"}),
        json!({"tool": "serial_lend"}),
        json!({"tool": "de_wake"}),
        json!({"tool": "serial_run"}),
        json!({"tool": "serial_read", "arguments": {"port": "dut"}}),
    ] {
        lab.call("farm_run", json!({"devices": ["dut"], "steps": [send, bad]})).error("invalid_param");
    }
    lab.call("farm_run", json!({"steps": [send]})).error("invalid_param");
    lab.call("farm_run", json!({"devices": ["dut"], "steps": [send], "lease": "old"})).error("invalid_param");
    lab.call("farm_run", json!({"labels": {"soc": "none"}, "steps": [send]})).error("device_not_found");
    assert_eq!(board.unread(), b"");
}

#[test]
fn status_is_counted_and_paged_and_shows_a_crash() {
    let (lab, [a, _b, _c]) = Lab::with_boards(["a", "b", "c"], "");
    lab.hear(&a, "[    1.000000] Kernel panic - not syncing: test\r\n");
    let first = lab.data("farm_status", json!({"limit": 2}));
    assert_has!(first, {"total": 3, "connected": 3, "states": {"crashed": 1, "unknown": 2}, "next": "b"});
    assert_has!(first["devices"][0]["last_incident"], {"kind": "kernel_panic"});
    let second = lab.data("farm_status", json!({"limit": 2, "after": "b"}));
    assert!(second["devices"][0]["name"] == "c" && second["next"].is_null());
}

#[test]
fn a_wait_for_any_goes_on_from_its_cursors_and_one_for_all_names_the_missing() {
    let (lab, [a, b]) = Lab::with_boards(["a", "b"], "");
    let wait = |mode: &str, after: &Value, ms: u64| {
        lab.call("farm_wait", json!({"pattern": r"up (\d)\n", "mode": mode, "after": after, "timeout_ms": ms}))
    };
    let start = wait("any", &json!({}), 0).error("timeout")["cursors"].take();
    lab.hear(&b, "up 2\n");
    assert_has!(wait("all", &start, 50).error("timeout"), {"missing": {"timeout": ["a"]}});
    let first = wait("any", &start, 60_000).data();
    assert_has!(first["matches"][0], {"device": "b", "groups": ["2"]});
    a.print("up 1\n");
    assert_has!(wait("any", &first["cursors"], 60_000).data()["matches"][0], {"device": "a"});
    assert_eq!(wait("all", &start, 60_000).data()["matches"].as_array().unwrap().len(), 2);
}

#[test]
fn a_search_covers_the_disk_and_restarts_with_context_and_a_cursor() {
    let (mut lab, board) = Lab::with_board("");
    let lines: String = (0..60_000).map(|number| format!("\x1b[32mline\x1b[0m {number}\r\n")).collect();
    board.print(&lines);
    lab.hear(&board, "end\r\n");
    lab.stop();
    lab.start();
    lab.await_status("dut", "connected");
    let since = jiff::Timestamp::now();
    lab.hear(&board, "line 77777");
    let search = |arguments| lab.data("farm_search", arguments);
    assert_has!(search(json!({"pattern": r"^line \d+$", "context": 3, "limit": 1})), {"counts": {"dut": 60_001}, "truncated": true});
    let found = search(json!({"pattern": "^LINE 31234$", "ignore_case": true, "context": 2}))["matches"][0].take();
    assert_has!(found, {"line": "line 31234", "before": ["line 31232", "line 31233"], "after": ["line 31235", "line 31236"]});
    assert_has!(lab.data("serial_read", json!({"after_seq": found["cursor"], "max_lines": 1})), {"text": "line 31234\n"});
    assert_has!(search(json!({"pattern": "line", "since": since})), {"counts": {"dut": 1}});
    assert_eq!(search(json!({"pattern": r"\d\s+line", "since": "1h"}))["matches"], json!([]));
    lab.call("farm_search", json!({"pattern": "("})).error("invalid_param");
}

#[test]
fn a_token_learns_nothing_of_devices_outside_its_list() {
    let mut lab = Lab::new();
    lab.write("token", "narrow");
    let (_mine, hidden) = (lab.plug("mine"), lab.plug("hidden"));
    let token = "[[token]]\nname = \"narrow\"\ntoken_file = \"token\"\nrole = \"operator\"\ndevices = [\"mine\"]";
    lab.configure(&format!("allow_write = true\n{}{}{token}", Lab::entry("mine"), Lab::entry("hidden")));
    lab.start();
    lab.hear(&hidden, "word\n");
    for (tool, arguments) in [
        ("farm_status", json!({})),
        ("farm_status", json!({"devices": ["hid*"]})),
        ("farm_search", json!({"pattern": "word"})),
        ("farm_wait", json!({"pattern": "word", "timeout_ms": 0})),
        ("farm_run", json!({"devices": ["*"], "steps": [{"tool": "serial_read"}]})),
        ("lease_acquire", json!({"devices": ["*"]})),
    ] {
        let answer = lab.call_as("narrow", tool, arguments);
        assert!(answer["error"]["code"] != "unauthorized" && !answer.to_string().contains("hidden"), "{answer}");
    }
    assert_has!(lab.data("farm_status", json!({})), {"leased": 1});
}

#[test]
fn a_rare_word_is_found_in_long_history_however_it_is_broken_up() {
    let (lab, board) = Lab::with_board("[audit]\nsegment_kib = 1024");
    let filler = "nothing to see here\r\n".repeat(50_000);
    for pieces in
        [&[&b"a needle\r\n"[..]][..], &[b"a nee\x1b[1mdle\r\n"], &[b"a ne", b"e", b"dle\r\n"], &[b"\xff needle\r\n"]]
    {
        board.print(&filler);
        for piece in pieces {
            lab.hear(&board, piece);
            lab.data("serial_mark", json!({"label": "ends the record"}));
        }
    }
    board.print(&filler);
    let found = lab.data("farm_search", json!({"pattern": "needle$", "context": 1}));
    assert_has!(found, {"counts": {"dut": 4}, "with_gaps": []});
    assert_has!(found["matches"][2], {"line": "a needle", "before": ["nothing to see here"], "after": ["nothing to see here"]});
}

#[test]
fn a_run_reports_progress_and_its_cancellation_stops_later_steps() {
    let (lab, [a, b]) = Lab::with_boards(["a", "b"], "");
    lab.hear(&a, "go\n");
    let waiting =
        json!({"tool": "serial_expect", "arguments": {"pattern": "go", "after_seq": 0, "timeout_ms": 600_000}});
    let run = json!({"devices": ["*"], "steps": [waiting, {"tool": "serial_send", "arguments": {"text": "x"}}]});
    let mut client = lab.stdio(&[]);
    let id = client.send("tools/call", json!({"name": "farm_run", "arguments": run, "_meta": {"progressToken": 1}}));
    assert_has!(client.next()["params"], {"progress": 1.0, "total": 2.0});
    client.say(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}));
    until("the run has ended", || lab.records("_broker").iter().any(|record| record["tool"] == "farm_run"));
    assert_eq!((a.unread(), b.unread()), (b"x".into(), Vec::new()));
}
