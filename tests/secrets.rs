//! A secret reaches the board and nothing else.

use crate::assert_has;
use crate::support::*;
use std::path::Path;

pub fn everything_in(folder: &Path) -> String {
    let read = |path: std::path::PathBuf| match path.is_dir() {
        true => everything_in(&path),
        false => String::from_utf8_lossy(&std::fs::read(path).unwrap()).into(),
    };
    folder.read_dir().unwrap().map(|entry| read(entry.unwrap().path())).collect()
}

#[track_caller]
fn assert_nowhere(mut lab: Lab, secret: &str) {
    lab.stop();
    let stored = everything_in(&lab.path("state/audit")) + &everything_in(&lab.path("state/writes")) + &lab.log();
    assert!(!stored.contains(secret) && !stored.contains(&lab.token()), "{stored}");
}

fn text(lab: &Lab) -> Value {
    lab.data("serial_read", json!({"after_seq": 0}))["text"].take()
}

#[test]
fn a_secret_write_and_its_echo_are_masked_but_later_text_is_not() {
    let (lab, board) = Lab::with_board("");
    lab.data("serial_send", json!({"text": "sesame42", "line_ending": "lf", "secret": true, "write_id": "s"}));
    board.gets("sesame42\n");
    ["ses", "ame", "42\r\n"].iter().for_each(|piece| lab.hear(&board, piece));
    assert_has!(lab.events("dut", "tx")[0], {"text": "********\n"});
    lab.hear(&board, "sesame42 again");
    assert_eq!(text(&lab), "********\nsesame42 again");
    assert_nowhere(lab, "sesame42\\");
}

#[test]
fn whatever_is_typed_at_a_password_prompt_is_masked() {
    let (lab, board) = Lab::with_board("");
    let wait = json!({"pattern": "assword.*: ", "respond": "hunter22\r"});
    lab.while_waiting("dut", "serial_expect", wait, || board.print("[sudo] password for root: ")).data();
    board.gets("hunter22\r");
    lab.hear(&board, "hunter22\r\nEnter passphrase: [  3.100000] eth0: link up\r\n");
    ["hun", "ter", "22", "\r"].iter().for_each(|keys| drop(lab.data("serial_send", json!({"text": keys}))));
    lab.hear(&board, "\r\n# ");
    lab.data("serial_send", json!({"text": "ls\r"}));
    assert_eq!(
        lab.events("dut", "tx").iter().map(|event| event["text"].str()).collect::<String>(),
        "********\r********\rls\r"
    );
    assert_nowhere(lab, "hunter");
}

#[test]
fn a_configured_password_is_masked_at_the_wrong_prompt_and_in_any_argument() {
    let mut lab = Lab::new();
    let board = lab.plug("dut");
    lab.write("password", "\u{feff}correct-horse\r\n");
    lab.configure(&format!(
        "allow_write = true\n{}login = {{ user = \"root\", password_file = \"password\" }}",
        Lab::entry("dut")
    ));
    lab.start();
    lab.hear(&board, "dut login: ");
    lab.data("serial_send", json!({"text": "correct-horse\n"}));
    board.gets("correct-horse\n");
    lab.hear(&board, "correct-horse\r\n");
    assert_eq!(text(&lab), "dut login: *************\n");
    lab.data("serial_mark", json!({"label": "tried correct-horse"}));
    lab.call("serial_expect", json!({"pattern": "correct-horse", "timeout_ms": 0, "write_id": "w"})).error("timeout");
    assert_nowhere(lab, "horse");
}

#[test]
fn a_refused_secret_is_not_recorded_either() {
    let (lab, _board) = Lab::with_board("");
    for arguments in [
        json!({"text": "swordfish", "secret": "yes"}),
        json!({"txet": "swordfish"}),
        json!({"text": ["swordfish"]}),
        json!({"text": "swordfish", "lease": "swordfish"}),
    ] {
        assert!(!lab.call("serial_send", arguments).error("invalid_param").says("swordfish"));
    }
    lab.call_as("swordfish", "serial_read", json!({})).error("unauthorized");
    assert_nowhere(lab, "swordfish");
}

#[test]
fn a_password_prompt_is_known_across_a_restart_and_through_kernel_messages() {
    for prompt in [
        "Enter passphrase for disk root: ",
        "Password: [   12.345678] usb 1-1: new hi",
        "Password: \r\n[   12.345678] usb\r\n",
        "Password",
    ] {
        let (mut lab, board) = Lab::with_board("");
        lab.hear(&board, prompt);
        for _ in 0..2 {
            lab.data("serial_send", json!({"text": "hunter22"}));
            lab.stop();
            lab.start();
        }
        assert_nowhere(lab, "hunter");
    }
}
