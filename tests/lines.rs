//! Modem lines, BREAK and baud rates, on a terminal server that the test plays and on ptys.

use crate::assert_has;
use crate::support::*;
use parking_lot::Mutex;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

/// What an RFC 2217 server was told: `dtr=1`, `break=0`, `baud=9600` and so on. It confirms each.
type Orders = Arc<Mutex<Vec<String>>>;

fn terminal_server(extra: &str) -> (Lab, TcpStream, Orders) {
    let (listener, mut lab, orders) = (TcpListener::bind("127.0.0.1:0").unwrap(), Lab::new(), Orders::default());
    lab.configure(&format!(
        "allow_write = true\n[[uart]]\nname = \"dut\"\nurl = \"rfc2217://{}\"\n{extra}",
        listener.local_addr().unwrap()
    ));
    lab.start();
    let (mut socket, _) = listener.accept().unwrap();
    socket.write_all(b"\xff\xfd\x2c\xff\xfa\x2c\x6b\x10\xff\xf0").unwrap();
    let (mut answers, seen) = (socket.try_clone().unwrap(), orders.clone());
    std::thread::spawn(move || {
        for piece in BufReader::new(answers.try_clone()?).split(0xf0) {
            let piece = piece?;
            let start = piece.windows(3).position(|window| window == b"\xff\xfa\x2c").unwrap();
            let (command, value) = (piece[start + 3], &piece[start + 4..piece.len() - 1]);
            seen.lock().extend(match (command, value) {
                (1, _) => Some(format!("baud={}", u32::from_be_bytes(value.try_into().unwrap()))),
                (5, &[code @ 5..=12]) => {
                    Some(format!("{}={}", ["break", "dtr", "rts"][usize::from(code - 5) / 3], u8::from(code % 3 == 2)))
                }
                _ => None,
            });
            answers.write_all(&[&[0xff, 0xfa, 0x2c, command + 100], value, &[0xff, 0xf0]].concat())?;
        }
        std::io::Result::Ok(())
    });
    until("the line is set", || std::mem::take(&mut *orders.lock()) == ["baud=115200"]);
    (lab, socket, orders)
}

#[test]
fn lines_breaks_rates_and_sequences_reach_a_terminal_server() {
    let (lab, _socket, orders) = terminal_server("");
    for (arguments, expected) in [
        (json!({"dtr": false}), "dtr=0"),
        (json!({"break_ms": 5}), "break=1 break=0"),
        (json!({"baud_rate": 9600}), "baud=9600"),
        (json!({"sequence": "arduino"}), "dtr=0 rts=0 dtr=1 rts=1"),
        (json!({"sequence": "esp32-bootloader"}), "dtr=0 rts=1 dtr=1 rts=0 dtr=0"),
    ] {
        lab.data("serial_control", arguments);
        assert_eq!(std::mem::take(&mut *orders.lock()).join(" "), expected);
    }
    assert_has!(lab.data("serial_control", json!({})), {"dtr": false, "rts": false, "cts": true, "cd": false, "baud_rate": 9600});
    assert!(lab.call("serial_control", json!({"sequence": "nope"})).error("invalid_param").says("esp32"));
}

#[test]
fn a_cancelled_sequence_still_releases_its_lines() {
    let (lab, _socket, orders) = terminal_server(
        "[[sequence]]\nname = \"slow\"\nsteps = [{ rts = true, break = true, hold_ms = 60000 }, { rts = false }]",
    );
    let answer = lab.during("serial_control", json!({"sequence": "slow", "write_id": "s"}), || {
        until("the board is held in reset", || orders.lock().len() == 2);
        lab.data("write_cancel", json!({"write_id": "s"}));
    });
    answer.error("WRITE_AMBIGUOUS");
    until("it is let go", || *orders.lock() == ["rts=1", "break=1", "break=0", "rts=0"]);
}

#[test]
fn reach_resets_a_board_by_its_lines() {
    let (lab, mut socket, orders) = terminal_server("reset = \"esp32\"");
    let answer = lab.during("serial_reach", json!({"reset": true}), || {
        until("it has been reset", || orders.lock().len() == 3);
        socket.write_all(b"rst:0x1 (POWERON_RESET),boot:0x13\r\nesp32> ").unwrap();
    });
    assert_has!(answer.data(), {"state": "shell", "steps": ["reset"]});
}

#[test]
fn a_pty_has_a_rate_but_no_lines() {
    let (lab, board) = Lab::with_board("");
    for arguments in [json!({"dtr": true}), json!({"break_ms": 1})] {
        assert_has!(lab.call("serial_control", arguments).error("unsupported"), {"effect": "none"});
    }
    assert_has!(lab.data("serial_control", json!({"baud_rate": 74_880})), {"baud_rate": 74_880, "dtr": null});
    assert_eq!(rustix::termios::tcgetattr(&board.port).unwrap().output_speed(), 74_880);
}

#[test]
fn a_wrong_baud_rate_is_diagnosed_and_the_right_one_found() {
    let (lab, board) = Lab::with_board("");
    let print = || match rustix::termios::tcgetattr(&board.port).unwrap().output_speed() {
        38_400 => board.print("temperature 21.5 C\r\n"),
        _ => board.print(b"\x80\x00\xf8x\xfe\x80\x00\xe0"),
    };
    let answer = lab.while_waiting("dut", "serial_expect", json!({"pattern": "temp", "timeout_ms": 2000}), || {
        (0..4).for_each(|_| print())
    });
    assert_has!(answer.error("timeout"), {"diagnosis": "wrong_baud"});
    let found = std::thread::scope(|scope| {
        let call = scope.spawn(|| lab.data("serial_control", json!({"detect_baud": true})));
        until("the rate is found", || (print(), call.is_finished()).1);
        call.join().unwrap()
    });
    assert_has!(found, {"baud_rate": 38_400});
    assert_eq!(board.unread(), b"");
}

#[test]
fn a_tcp_port_carries_every_byte_and_is_reconnected() {
    let (listener, mut lab) = (TcpListener::bind("127.0.0.1:0").unwrap(), Lab::new());
    lab.configure(&format!(
        "allow_write = true\n[[uart]]\nname = \"dut\"\nurl = \"tcp://{}\"",
        listener.local_addr().unwrap()
    ));
    lab.start();
    for epoch in 1..=2 {
        let (mut socket, mut got) = (listener.accept().unwrap().0, [0; 3]);
        lab.await_status("dut", "connected");
        let sent = lab.data("serial_send", json!({"data_base64": "/wD/"}));
        socket.read_exact(&mut got).and_then(|()| socket.write_all(&got)).unwrap();
        lab.data("serial_expect", json!({"data_base64": "/wD/", "after_seq": sent["cursor"]}));
        assert_has!(lab.events("dut", "rx").pop().unwrap(), {"connection_epoch": epoch});
    }
}

#[test]
fn a_log_is_played_back_as_a_board() {
    let (mut recorded, board) = Lab::with_board("");
    recorded.hear(&board, b"\xffdut login: ");
    recorded.hear(&board, "[    9.000000] Kernel panic - not syncing: again\r\n");
    recorded.stop();
    let mut lab = Lab::new();
    lab.write("saved.jsonl", recorded.stdout(&["audit", "export", "dut", "--format", "jsonl"]));
    let folder = recorded.path("state/audit/dut");
    lab.configure(&format!("[[uart]]\nname = \"a\"\nurl = \"replay://{}\"\n[[uart]]\nname = \"b\"\nurl = \"replay://saved.jsonl?speed=100\"", folder.display()));
    lab.start();
    for port in ["a", "b"] {
        until("it has crashed", || lab.port(port)["state"] == "crashed");
        let bytes = lab.data("serial_read", json!({"port": port, "format": "hex"}))["hex"].take();
        assert_eq!(bytes.str(), hex::encode(recorded.stdout(&["audit", "export", "dut", "--format", "raw"])));
    }
}
