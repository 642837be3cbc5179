//! Ports are opened only as allowed, held by one user, and followed when they go and return.

use crate::assert_has;
use crate::support::*;
use rustix::fs::{FlockOperation, flock};

/// A broker with no `[[uart]]`, which may open the lab's own boards.
fn open_lab() -> Lab {
    let mut lab = Lab::new();
    lab.configure(&format!("allow_write = true\n[serial]\nallow = [\"{}\"]", lab.path("*.tty").display()));
    lab.start();
    lab
}

#[test]
fn a_discovered_port_is_listed_opened_joined_and_closed() {
    let lab = open_lab();
    let board = lab.plug("new");
    let listed = lab.data("serial_list_ports", json!({}))["ports"][0].take();
    assert_has!(listed, {"status": "disconnected", "path": board.link});
    lab.call("serial_send", json!({"text": "x"})).error("device_offline");
    let opened = lab.data("serial_connect", json!({"port": board.link, "baud_rate": 9600}));
    assert_has!(opened, {"name": listed["name"], "status": "connected", "line": "9600 8N1"});
    assert_eq!(rustix::termios::tcgetattr(&board.port).unwrap().output_speed(), 9600);
    assert_has!(lab.data("serial_connect", json!({"port": board.node})), {"session_id": opened["session_id"]});
    assert_has!(lab.call("serial_connect", json!({"baud_rate": 115_200})).error("device_busy"), {"effect": "none"});
    assert_eq!(lab.data("serial_list_ports", json!({}))["ports"].as_array().unwrap().len(), 1);
    let name = opened["name"].str();
    let wait = lab.while_waiting(name, "serial_expect", json!({"pattern": "never"}), || {
        drop(lab.data("serial_disconnect", json!({})))
    });
    assert_has!(wait.error("device_offline"), {"diagnosis": "offline"});
    flock(&board.port, FlockOperation::NonBlockingLockExclusive)
        .and(flock(&board.port, FlockOperation::Unlock))
        .unwrap();
    assert_ne!(lab.data("serial_connect", json!({}))["session_id"], opened["session_id"]);
}

#[test]
fn only_allowed_serial_ports_can_be_named() {
    let lab = open_lab();
    let elsewhere = Board::plug(&lab.path("other.pty"));
    lab.write("file.tty", "untouched");
    std::os::unix::fs::symlink(lab.path("config.toml"), lab.path("link.tty")).unwrap();
    let through_parent = lab.path("state/../other.pty");
    for path in [
        &elsewhere.link,
        &elsewhere.node,
        &through_parent,
        &lab.path("file.tty"),
        &lab.path("link.tty"),
        &lab.path("absent"),
    ] {
        let error = lab.call("serial_connect", json!({"port": path})).error("device_not_allowed");
        assert!(error["effect"] == "none" && error.says("serial.allow"), "{error}");
    }
    lab.call("serial_connect", json!({"port": lab.path("absent.tty")})).error("device_not_found");
    assert_eq!(std::fs::read(lab.path("file.tty")).unwrap(), b"untouched");
}

#[test]
fn a_port_that_another_program_holds_is_busy_and_the_program_is_named() {
    let lab = open_lab();
    let board = lab.plug("held");
    let is_busy = || {
        let error = lab.call("serial_connect", json!({"port": board.link})).error("device_busy");
        assert!(error["effect"] == "none" && error.says(&format!("(pid {})", std::process::id())), "{error}");
    };
    flock(&board.port, FlockOperation::LockExclusive).unwrap();
    is_busy();
    flock(&board.port, FlockOperation::Unlock).unwrap();
    rustix::termios::ioctl_tiocexcl(&board.port).unwrap();
    is_busy();
    rustix::termios::ioctl_tiocnxcl(&board.port).unwrap();
    // As minicom does it.
    let lock_file = format!("/var/lock/LCK..pts_{}", board.node.file_name().unwrap().display());
    std::fs::write(&lock_file, format!("{:10} minicom user\n", std::process::id())).unwrap();
    is_busy();
    std::fs::write(&lock_file, format!("{:10}\n", i32::MAX)).unwrap();
    lab.data("serial_connect", json!({"port": board.link}));
    assert!(flock(&board.port, FlockOperation::NonBlockingLockExclusive).is_err());
    assert_eq!(std::fs::read_to_string(&lock_file).unwrap(), format!("{:10} dutbroker\n", lab.pid()));
}

#[test]
fn a_configured_port_is_opened_when_it_appears_or_is_let_go() {
    let mut lab = Lab::new();
    let held = lab.plug("held");
    flock(&held.port, FlockOperation::LockExclusive).unwrap();
    lab.configure(&(Lab::entry("late") + &Lab::entry("held")));
    lab.start();
    assert!(lab.port("late")["status"] == "disconnected" && lab.port("late")["problem"].str().contains("Plug it in"));
    assert!(lab.port("held")["status"] == "error" && lab.port("held")["problem"].str().contains("is held by"));
    let _late = lab.plug("late");
    flock(&held.port, FlockOperation::Unlock).unwrap();
    lab.await_status("late", "connected");
    lab.await_status("held", "connected");
}

#[test]
fn a_session_and_its_waits_survive_an_unplug() {
    let (lab, board) = Lab::with_board("");
    let mut returned = None;
    let answer = lab.while_waiting("dut", "serial_expect", json!({"pattern": "U-Boot"}), || {
        drop(board);
        lab.await_status("dut", "disconnected");
        let error = lab.call("serial_expect", json!({"pattern": "x", "timeout_ms": 10})).error("timeout");
        assert_has!(error, {"diagnosis": "offline"});
        returned.insert(lab.plug("dut")).print("U-Boot 2024\r\n");
    });
    answer.data();
    let states = lab.events("dut", "state");
    let summary: Vec<_> =
        states.iter().map(|event| (event["status"].str(), event["connection_epoch"].as_u64().unwrap())).collect();
    assert_eq!(summary, [("opening", 0), ("connected", 1), ("disconnected", 1), ("connected", 2)]);
    assert!(states.iter().all(|event| event["session_id"] == states[0]["session_id"]));
}

#[test]
fn quick_replugs_lose_nothing_and_leak_no_descriptors() {
    let (lab, mut board) = Lab::with_board("");
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", lab.pid())).unwrap().count();
    let before = descriptors();
    for round in 0..30 {
        drop(board);
        board = lab.plug("dut");
        board.print(format!("boot {round};"));
        lab.data("serial_expect", json!({"pattern": format!("boot {round};"), "after_seq": 0}));
    }
    until("the descriptors are back", || descriptors() <= before + 4);
}
