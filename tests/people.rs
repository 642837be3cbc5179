//! The commands for people, and the export for their programs.

use crate::assert_has;
use crate::support::*;
use std::io::{Read, Write};
use std::net::TcpStream;

#[test]
fn run_prints_the_output_and_exits_with_the_boards_code() {
    let (lab, board) = Lab::with_board("");
    let _shell = Shell::on(&board, "sh -i");
    until("it shows a prompt", || lab.port("dut")["state"] == "shell");
    let output = lab.run(&["run", "dut", "echo", "-n", "hi;", "(exit", "42)"]);
    assert_eq!((said(&output), output.status.code()), ("hi".into(), Some(42)));
    assert_eq!(lab.run(&["run", "nope", "true"]).status.code(), Some(1));
}

#[test]
fn tail_shows_the_last_lines_and_follows() {
    let (lab, board) = Lab::with_board("");
    lab.hear(&board, "one\r\ntwo\r\n\x1b[31mthree\r\n");
    assert_eq!(lab.stdout(&["tail", "-n", "2"]), b"two\nthree\n");
    let tail = Terminal::run(&lab.path("screen"), &lab.command(&["tail", "-f", "-n", "1", "dut"]));
    tail.end.gets("three\r\n");
    board.print("\x1b]0;title\x07four\r\n");
    tail.end.gets("four\r\n");
}

#[test]
fn console_is_a_raw_terminal_shared_with_agents_until_it_is_detached() {
    let (lab, board) = Lab::with_board("");
    lab.hear(&board, "# \x1b[6n");
    let mut console = Terminal::run(&lab.path("screen"), &lab.command(&["console", "dut"]));
    assert!(!console.end.read_until("# ").contains(&0x1b));
    board.print("\x1b[1mlive");
    console.end.gets("\x1b[1mlive");
    console.end.print("ls\t\x03\x1b[A\r");
    board.gets("ls\t\x03\x1b[A\r");
    lab.stdio(&[]).call("serial_send", json!({"text": "agent"})).data();
    console.end.print("!\x1d");
    board.gets("agent!");
    assert_eq!(console.process.exit_code(), Some(0));
    let modes = rustix::termios::tcgetattr(&console.end.port).unwrap().local_modes;
    assert!(modes.contains(rustix::termios::LocalModes::ECHO));
    assert!(said(&lab.run(&["console"])).contains("needs a terminal"));
}

#[test]
fn a_lent_port_is_the_flashers_alone_and_comes_back() {
    let (lab, board) = Lab::with_board("");
    let flasher = "exec 3<>{}; flock -n 3 && printf flash >&3 && head -c 2 <&3; exit 3";
    let mut lent = Value::Null;
    let survivor = lab.while_waiting("dut", "serial_expect", json!({"pattern": "booted"}), || {
        std::thread::scope(|scope| {
            let lend = scope.spawn(|| {
                lab.command(&["lend", "dut", "--", "sh", "-c", flasher]).env("PATH", "/usr/bin:/bin").output().unwrap()
            });
            board.gets("flash");
            lent = lab.call("serial_send", json!({"text": "x"}));
            lab.call("serial_connect", json!({})).error("device_busy");
            board.print("ok");
            let output = lend.join().unwrap();
            assert_eq!((said(&output), output.status.code()), ("ok".into(), Some(3)));
        });
        assert_has!(lab.port("dut"), {"status": "connected"});
        board.print("booted");
    });
    survivor.data();
    assert!(lent.error("device_busy").says("is lent to"));
}

#[test]
fn a_port_comes_back_when_its_borrower_is_killed_but_not_from_under_its_flasher() {
    let (lab, board) = Lab::with_board("");
    let mut lend =
        lab.command(&["lend", "dut", "--", "sh", "-c", "exec 3<>$DUTBROKER_PORT; printf flash >&3; head -c 1 <&3 >&3"]);
    let lend = Owned(lend.env("PATH", "/usr/bin:/bin").spawn().unwrap());
    board.gets("flash");
    drop(lend);
    assert_has!(lab.call("serial_expect", json!({"pattern": "x", "timeout_ms": 500})).error("timeout"), {"diagnosis": "offline"});
    board.print("!");
    board.gets("!");
    lab.await_status("dut", "connected");
}

#[test]
fn doctor_names_each_problem_with_its_fix() {
    let lab = Lab::new();
    let (_fine, held) = (lab.plug("fine"), lab.plug("held"));
    rustix::fs::flock(&held.port, rustix::fs::FlockOperation::LockExclusive).unwrap();
    lab.configure(&Lab::entry("fine"));
    assert!(String::from_utf8(lab.stdout(&["doctor"])).unwrap().contains("ok       fine: "));
    lab.configure(&["fine", "held", "absent"].map(Lab::entry).concat());
    let output = lab.run(&["doctor", "--json"]);
    let findings: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    let problems: Vec<&Value> =
        findings.iter().filter(|finding| finding["level"] == "problem" && finding["fix"].is_string()).collect();
    assert_eq!(
        (output.status.code(), problems.iter().map(|finding| finding["subject"].str()).collect()),
        (Some(1), vec!["held", "absent"])
    );
    assert!(problems[0]["finding"].str().contains(&format!("(pid {})", std::process::id())));
}

fn exported(allow_write: bool) -> (Lab, Board, String) {
    let mut lab = Lab::new();
    let board = lab.plug("dut");
    lab.configure(&format!("allow_write = {allow_write}\n{}rfc2217_listen = \"127.0.0.1:0\"", Lab::entry("dut")));
    lab.start();
    let address = lab.log().split_once("rfc2217://").unwrap().1.split_once(".\n").unwrap().0.into();
    (lab, board, address)
}

fn telnet(address: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).and_then(|()| socket.read_exact(&mut [0; 18])).unwrap();
    socket
}

#[test]
fn one_broker_uses_anothers_export_and_all_of_it_is_audited() {
    let (near, board, address) = exported(true);
    let mut far = Lab::new();
    far.configure(&format!(
        "allow_write = true\n[[uart]]\nname = \"dut\"\nurl = \"rfc2217://{address}\"\nbaud_rate = 9600"
    ));
    far.start();
    until("the rate is set", || near.port("dut")["line"] == "9600 8N1");
    let sent = far.data("serial_send", json!({"data_base64": "/wAN/w=="}));
    assert_eq!(board.read_until(b"\r\xff"), b"\xff\x00\r\xff");
    board.print(b"\xff\xff\r\x00");
    far.data("serial_expect", json!({"data_base64": "//8NAA==", "after_seq": sent["cursor"]}));
    assert_has!(near.events("dut", "tx")[0], {"principal": "rfc2217"});
    far.stop();
    until("the rate is put back", || near.port("dut")["line"] == "115200 8N1");
}

#[test]
fn an_export_drops_a_client_whose_bytes_it_may_not_send() {
    for (allow_write, bytes) in [(false, "reboot\r"), (true, "POST / HTTP/1.1\r\n\r\nreboot\r")] {
        let (_lab, board, address) = exported(allow_write);
        let (mut socket, mut heard) = (telnet(&address), [0; 5]);
        board.print("hello");
        socket.read_exact(&mut heard).and_then(|()| socket.write_all(bytes.as_bytes())).unwrap();
        assert_eq!((&heard, socket.read(&mut [0]).unwrap(), board.unread()), (b"hello", 0, Vec::new()));
    }
}
