//! `serial_reach` gets a board to where it is wanted in one call, and gives its password to the password prompt alone.

use crate::assert_has;
use crate::support::*;

#[test]
fn a_board_is_taken_from_any_state_to_any_other() {
    let mut lab = Lab::demo();
    let reach = |state, reset| lab.data("serial_reach", json!({"port": "board-1", "state": state, "reset": reset}));
    let run = |command| lab.call("serial_run", json!({"port": "board-1", "command": command}));
    assert_has!(reach("shell", false), {"state": "shell", "steps": ["logged in"]});
    assert_has!(reach("shell", false), {"steps": []});
    assert_has!(run("hostname\nfalse").data(), {"output": "board-1\n", "exit_code": 1});
    assert!(run("dmesg").data()["output"].str().contains("Linux version"));
    assert_has!(reach("bootloader", false), {"state": "bootloader", "steps": ["rebooted", "stopped autoboot"]});
    assert_has!(run("setenv a 5\necho $a").data(), {"output": "5\n", "exit_code": 0});
    assert_has!(reach("bootloader", true), {"steps": ["rebooted", "stopped autoboot"]});
    assert_has!(reach("shell", false), {"steps": ["booted", "logged in"], "incidents": null});
    assert!(lab.events("board-1", "incident").is_empty());
    assert_has!(run("crash").error("device_crashed"), {"incident": "kernel_panic", "effect": "done"});
    assert_has!(reach("shell", false), {"steps": ["logged in"]});
    assert_has!(run("exit").data(), {"state": "login", "exit_code": null});
    assert!(run("true").error("wrong_state").says("serial_reach"));
    lab.stop();
    assert!(lab.records("board-1").iter().all(|record| !record.to_string().contains("demo-pass")));
}

fn at_login() -> (Lab, Board) {
    let mut lab = Lab::new();
    let board = lab.plug("dut");
    lab.write("password", "sesame");
    lab.configure(&format!(
        "allow_write = true\n{}login = {{ user = \"root\", password_file = \"password\" }}",
        Lab::entry("dut")
    ));
    lab.start();
    lab.hear(&board, "dut login: ");
    (lab, board)
}

fn take_user(board: &Board) {
    board.gets("root");
    board.print("root");
    board.gets("\r");
}

#[test]
fn no_password_is_sent_where_none_is_asked_for() {
    let (lab, board) = at_login();
    let answer = lab.during("serial_reach", json!({}), || {
        take_user(&board);
        board.print("\r\nLast login: Mon\r\n# ");
    });
    assert_has!(answer.data(), {"state": "shell"});
    assert_eq!(board.unread(), b"");
}

#[test]
fn a_refused_login_is_not_tried_again() {
    let (lab, board) = at_login();
    let answer = lab.during("serial_reach", json!({}), || {
        take_user(&board);
        board.print("\r\nPassword: [    3.000000] eth0: link up\r\n");
        board.gets("sesame\r");
        board.print("\r\nLogin incorrect\r\ndut login: ");
    });
    assert!(answer.error("device_error").says("refused the login"));
    assert_eq!(board.unread(), b"");
}

#[test]
fn a_login_that_is_not_configured_is_named_and_a_dead_board_never_gets_enter() {
    let (lab, board) = Lab::with_board("");
    let error = lab.call("serial_reach", json!({"timeout_ms": 4000})).error("timeout");
    assert_has!(error, {"effect": "none", "diagnosis": "silent"});
    assert!(board.unread().iter().all(|key| matches!(key, 3 | 4)));
    lab.hear(&board, "dut login: ");
    assert!(lab.call("serial_reach", json!({})).error("wrong_state").says("Set `login`"));
}

#[test]
fn a_console_that_asks_to_be_activated_is() {
    let (lab, board) = Lab::with_board("");
    lab.hear(&board, "Please press Enter to activate this console.\r\n");
    let answer = lab.during("serial_reach", json!({}), || {
        board.gets("\r");
        board.print("\r\nroot@OpenWrt:/# ");
    });
    assert_has!(answer.data(), {"state": "shell", "steps": ["activated the console"]});
}
