//! A board is leased whole, its power is a write, and its history reads as one story.

use crate::assert_has;
use crate::support::*;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(60);

fn switched(on: &str, off: &str) -> String {
    format!(
        "[[board]]\nname = \"kit\"\nuarts = [\"dut\"]\npower = {{ on = {{ {on} }}, off = {{ {off} }}, off_ms = 10 }}\n"
    )
}

#[test]
fn power_is_leased_with_its_board_never_repeated_and_used_for_a_reset() {
    let (url, requests) = web_server(&[401, 500]);
    let (lab, board) =
        Lab::with_board(&switched(&format!("url = '{url}/on?password=hush'"), &format!("url = '{url}/off'")));
    let next = || requests.recv_timeout(PATIENCE).unwrap().0;
    let refused = lab.call("board_power", json!({"action": "on"})).error("device_error");
    assert!(refused["effect"] == "none" && !refused.to_string().contains("hush"));
    for _ in 0..2 {
        lab.call("board_power", json!({"action": "off", "write_id": "k"})).error("WRITE_AMBIGUOUS");
    }
    assert_eq!([next(), next()], ["GET /on?password=hush HTTP/1.1", "GET /off HTTP/1.1"]);
    let lease = lab.data("lease_acquire", json!({"devices": ["dut"]}));
    assert_has!(lease, {"devices": ["dut", "kit"]});
    lab.call("board_power", json!({"board": "kit", "action": "cycle"})).error("device_busy");
    lab.hear(&board, "=> ");
    let reached =
        lab.during("serial_reach", json!({"state": "bootloader", "reset": true, "lease": lease["lease"]}), || {
            assert!(next().contains("/off") && next().contains("/on"));
            board.print("\r\nU-Boot 2024.01\r\n=> ");
        });
    assert_has!(reached.data(), {"steps": ["reset"], "incidents": null});
    assert!(requests.try_recv().is_err() && board.unread().is_empty());
}

#[test]
fn a_power_command_runs_without_a_shell_and_works_while_the_console_is_gone() {
    let (lab, board) =
        Lab::with_board(&switched("command = ['/bin/touch', 'is on; $x']", "command = ['/bin/ls', 'absent']"));
    drop(board);
    until("the console is gone", || lab.port("dut")["status"] != "connected");
    assert_has!(lab.data("board_power", json!({"action": "on"})), {"phase": "committed"});
    assert!(lab.path("is on; $x").exists());
    assert!(
        lab.call("board_power", json!({"action": "cycle"})).error("WRITE_AMBIGUOUS")["message"]
            .str()
            .contains("absent")
    );
}

#[test]
fn a_bad_boot_is_compared_with_the_last_good_one_and_shows_in_the_timeline() {
    let (lab, board) = Lab::with_board(&switched("command = ['/bin/true']", "command = ['/bin/true']"));
    let start = |time: &str, address: &str| {
        format!("U-Boot 2024.01\r\nStarting kernel ...\r\n[    {time}] mapped at {address}\r\n")
    };
    lab.hear(&board, start("0.100000", "0xffff1000") + "[    0.200000] mmc0: new card\r\ndut login: ");
    lab.data("serial_send", json!({"text": "x"}));
    lab.data("board_power", json!({"action": "cycle"}));
    lab.hear(
        &board,
        format!("\r\n{}[    0.900000] Kernel panic - not syncing: no root\r\n", start("0.130000", "0xabcd2000")),
    );
    let boots = lab.data("board_boots", json!({}));
    assert_has!(boots["boots"][0], {"outcome": "ok"});
    assert!(boots["boots"][1]["outcome"] == "crashed" && boots["boots"][1]["stages_ms"]["kernel"].is_u64(), "{boots}");
    assert_has!(boots["comparison"], {"new_lines": ["[    0.900000] Kernel panic - not syncing: no root"], "missing_lines": ["[    0.200000] mmc0: new card"]});
    let entries = lab.data("board_timeline", json!({}))["entries"].take();
    let place =
        |text: &str| entries.as_array().unwrap().iter().position(|entry| entry["text"].str().contains(text)).unwrap();
    assert!([place("mmc0"), place("owner: power cycle"), place("0xabcd2000"), place("kernel_panic")].is_sorted());
}

#[test]
fn a_guard_refuses_a_command_or_holds_it_for_a_person() {
    let guards = "[[guard]]\npattern = '^ *mkfs'\naction = 'refuse'\n[[guard]]\ndevices = ['d*']\npattern = 'saveenv'\naction = 'approve'";
    let (lab, board) = Lab::with_board(guards);
    for (tool, arguments) in
        [("serial_run", json!({"command": "ls\nmkfs /dev/x"})), ("serial_send", json!({"data_base64": "bWtmcw=="}))]
    {
        assert_has!(lab.call(tool, arguments).error("device_not_allowed"), {"effect": "none"});
    }
    let answer = |flags: &[&str]| {
        lab.during("serial_send", json!({"text": "saveenv"}), || {
            until("it is held", || !lab.stdout(&["approve"]).is_empty());
            assert_eq!(board.unread(), b"");
            let listed = String::from_utf8(lab.stdout(&["approve"])).unwrap();
            assert!(listed.ends_with("dut  owner  serial_send  \"saveenv\"\n"));
            lab.stdout(&[&["approve", &listed[..6]], flags].concat());
        })
    };
    answer(&["--deny"]).error("device_not_allowed");
    answer(&[]).data();
    board.gets("saveenv");
    assert!(lab.stdio(&["--allow-write"]).request("tools/call", json!({"name": "approve"}))["error"].is_object());
}

#[test]
fn an_incident_reaches_a_webhook_that_fails_at_first() {
    let (url, requests) = web_server(&[503]);
    let (lab, board) = Lab::with_board(&format!("[[webhook]]\nurl = '{url}/hook'"));
    lab.hear(&board, "[    1.000000] Kernel panic - not syncing: <!channel>\r\n");
    let [first, second] =
        [(); 2].map(|()| serde_json::from_str::<Value>(&requests.recv_timeout(PATIENCE).unwrap().1).unwrap());
    assert_has!(second, {"id": first["id"], "event": "incident", "device": "dut", "incident": "kernel_panic"});
    assert!(second["text"].str().ends_with("&lt;!channel&gt;"));
}
