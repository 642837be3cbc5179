//! Frames, bursts, screens and files: what is not lines of text.

use crate::assert_has;
use crate::support::*;

#[test]
fn frames_are_sent_and_read_in_each_framing() {
    let (lab, board) = Lab::with_board("");
    for (framing, wire) in [
        ("slip", &b"\xc0\x00\xdb\xdc\x01\xc0"[..]),
        ("cobs", b"\x01\x03\xc0\x01\x00"),
        ("length:u16be", b"\x00\x03\x00\xc0\x01"),
        ("length:u32le", b"\x03\x00\x00\x00\x00\xc0\x01"),
        ("delimiter:0D0A", b"\x00\xc0\x01\r\n"),
    ] {
        let sent = lab.data("serial_send", json!({"data_base64": "AMAB", "framing": framing}));
        assert_eq!(board.unread(), wire);
        lab.hear(&board, &wire.repeat(2)[..2 * wire.len() - 1]);
        let first = lab.data("serial_read", json!({"after_seq": sent["cursor"], "framing": framing}));
        assert_has!(first, {"frames": [{"hex": "00c001", "cursor": first["frames"][0]["cursor"]}], "more": false});
        let rest = json!({"after_seq": first["cursor"], "framing": framing, "format": "base64", "wait_ms": 60_000});
        let second = lab.during("serial_read", rest, || board.print(&wire[wire.len() - 1..])).data();
        assert_has!(second["frames"][0], {"data_base64": "AMAB"});
    }
}

#[test]
fn a_bad_frame_costs_only_itself() {
    let (lab, board) = Lab::with_board("");
    lab.hear(&board, b"\x09\x01\x00\x02\x07\x00");
    let frames = lab.data("serial_read", json!({"after_seq": 0, "framing": "cobs"}))["frames"].take();
    assert_eq!((&frames[0]["error"], &frames[1]["hex"]), (&json!("bad encoding"), &json!("07")));
    assert!(
        lab.call("serial_send", json!({"text": "a;b", "framing": "delimiter:3b"}))
            .error("invalid_param")
            .says("holds the delimiter")
    );
    lab.call("serial_send", json!({"text": "x".repeat(256), "framing": "length:u8"})).error("invalid_param");
    lab.call("serial_read", json!({"after_seq": 0, "framing": "hdlc"})).error("invalid_param");
}

#[test]
fn a_read_or_a_wait_can_end_on_silence() {
    let (lab, board) = Lab::with_board("");
    let burst = json!({"after_seq": lab.now("dut"), "silence_ms": 2000, "format": "hex"});
    let answer = lab.during("serial_read", burst, || [[1], [2], [3]].iter().for_each(|byte| lab.hear(&board, byte)));
    assert_has!(answer.data(), {"hex": "010203"});
    lab.hear(&board, "done");
    assert_has!(lab.data("serial_expect", json!({"silence_ms": 10})), {"tail": "done"});
    lab.call("serial_expect", json!({"silence_ms": 1000, "timeout_ms": 10})).error("timeout");
}

#[test]
fn the_screen_is_what_a_terminal_would_show() {
    let (lab, board) = Lab::with_board("");
    lab.hear(
        &board,
        "old\r\n\x1b[2J\x1b[1;3HSetup 设置\x1b[3;1H  Boot order\r\n  \x1b[7mSave and exit\x1b[0m\x1b[3;3HB00T",
    );
    let screen = lab.data("serial_screen", json!({"rows": 5}));
    assert_has!(screen, {"lines": ["  Setup 设置", "", "  B00T order", "  Save and exit", ""], "cursor_row": 2, "cursor_column": 6});
    assert_has!(screen, {"highlighted": [{"row": 3, "text": "Save and exit"}]});
}

#[test]
fn a_file_goes_from_one_port_to_another_with_progress() {
    let (lab, [a, b]) = Lab::with_boards(["a", "b"], "");
    let _cable = [Pump::start(&a.master, &b.master, <[u8]>::to_vec), Pump::start(&b.master, &a.master, <[u8]>::to_vec)];
    let content = [PANIC_LINE.repeat(400), (0..=255).collect()].concat();
    std::fs::create_dir_all(lab.path("state/files/in")).unwrap();
    lab.write("state/files/image.bin", &content);
    let mut sender = lab.stdio(&[]);
    for (protocol, padded) in [("ymodem", content.len()), ("xmodem", 17_920), ("xmodem-1k", 18_432)] {
        let upload = json!({"port": "a", "direction": "upload", "protocol": protocol, "file": "image.bin"});
        let id = sender.send(
            "tools/call",
            json!({"name": "serial_transfer", "arguments": upload, "_meta": {"progressToken": protocol}}),
        );
        let got = lab.data(
            "serial_transfer",
            json!({"port": "b", "direction": "download", "protocol": protocol, "file": format!("in/{protocol}")}),
        );
        let messages: Vec<Value> =
            std::iter::successors(Some(sender.next()), |last| (last["id"] != id).then(|| sender.next())).collect();
        assert_has!(messages[0]["params"], {"progressToken": protocol, "total": content.len() as f64});
        let sent = &messages.last().unwrap()["result"]["structuredContent"]["data"];
        assert_eq!(
            (&sent["bytes"], &got["bytes"], sent["sha256"] == got["sha256"]),
            (&json!(content.len()), &json!(padded), protocol == "ymodem")
        );
        assert!(std::fs::read(lab.path("state/files/in").join(protocol)).unwrap().starts_with(&content));
    }
    assert!(lab.events("b", "incident").is_empty());
}

const PANIC_LINE: &[u8] = b"[    1.000000] Kernel panic - not syncing:\r\n";

#[test]
fn files_come_only_from_the_folder_and_none_is_overwritten() {
    let (lab, board) = Lab::with_board("");
    std::fs::create_dir_all(lab.path("state/files")).unwrap();
    lab.write("state/files/here", "precious");
    std::os::unix::fs::symlink(lab.path("state"), lab.path("state/files/out")).unwrap();
    let token = lab.path("state/token");
    for (direction, file) in [
        ("upload", "../token"),
        ("upload", token.to_str().unwrap()),
        ("upload", "out/token"),
        ("upload", "absent"),
        ("upload", "."),
        ("download", "out/new"),
        ("download", "here"),
    ] {
        assert_has!(lab.call("serial_transfer", json!({"direction": direction, "file": file})).error("invalid_param"), {"effect": "none"});
    }
    assert_has!(lab.call("serial_transfer", json!({"direction": "upload", "file": "here", "timeout_ms": 200})).error("timeout"), {"effect": "none"});
    assert_eq!(board.unread(), b"");
}

#[test]
fn a_transfer_that_is_cancelled_tells_the_board() {
    let (lab, board) = Lab::with_board("");
    std::fs::create_dir_all(lab.path("state/files")).unwrap();
    lab.write("state/files/image", "content");
    lab.hear(&board, "## Ready\r\nC");
    let answer =
        lab.during("serial_transfer", json!({"direction": "upload", "file": "image", "write_id": "t"}), || {
            board.read_until("image");
            lab.data("write_cancel", json!({"write_id": "t"}));
        });
    answer.error("WRITE_AMBIGUOUS");
    assert!(board.unread().ends_with(&[0x18; 8]));
}
