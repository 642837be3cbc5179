//! The console's state and its crashes are known from listening alone, and an old log is not taken for a crash.

use crate::assert_has;
use crate::support::*;

const PANIC: &str = "[   11.807834] Kernel panic - not syncing: sysrq triggered crash\r\n";
const BOOT: &str = "\r\nU-Boot 2024.01 (Jan 01 2024)\r\nStarting kernel ...\r\n[    0.000000] Linux version 6.6.0\r\n";

fn kinds(lab: &Lab) -> Vec<String> {
    lab.events("dut", "incident").iter().map(|event| event["incident"].str().into()).collect()
}

/// Leaves the console at a prompt that has been typed at, and so is believed.
fn enter(lab: &Lab, board: &Board, prompt: &str, command: &str) {
    lab.hear(board, prompt);
    lab.data("serial_send", json!({"text": command, "line_ending": "cr"}));
    lab.hear(board, format!("{command}\r\n"));
}

#[test]
fn each_kind_of_console_is_known_by_its_prompt() {
    let (lab, board) = Lab::with_board("");
    assert_has!(lab.port("dut"), {"state": "unknown"});
    for (text, state) in [
        ("U-Boot SPL 2024.01\r\n", "booting"),
        ("=> ", "bootloader"),
        ("\r\nbarebox@Phytec phyCORE:/ ", "bootloader"),
        ("\r\n[    0.000000] Linux version 6.6.0\r\n", "booting"),
        ("dut login: [    5.000000] eth0: link up\r\n", "login"),
        ("\r\n\x1b[?2004h[root@dut ~]# ", "shell"),
        ("\r\nMicroPython v1.22.0 on 2023-12-27; Pico\r\n>>> ", "repl"),
        ("\r\n\x1b[1;32muart:~$ \x1b[m", "shell"),
        ("\r\nrst:0x1 (POWERON_RESET),boot:0x13\r\n", "booting"),
        ("esp32s3> ", "shell"),
    ] {
        lab.hear(&board, text);
        assert_has!(lab.port("dut"), {"state": state});
    }
    assert_eq!(board.unread(), b"");
}

#[test]
fn each_kind_of_fault_is_one_event_with_an_excerpt_and_a_metric() {
    let (lab, board) = Lab::with_board("[[incident]]\nkind = \"sensor\"\npattern = 'I2C timeout'\ndevices = [\"d*\"]");
    let faults = [
        ("kernel_warning", "[    1.000000] WARNING: CPU: 0 PID: 1 at mm/slab.c:10 kfree+0x1/0x2", false),
        ("kernel_bug", "[    2.000000] BUG: kernel NULL pointer dereference, address: 0", false),
        ("kernel_oops", "[    3.000000] Internal error: Oops: 96000045 [#1] PREEMPT SMP", false),
        ("oom_kill", "[    4.000000] Out of memory: Killed process 12 (hog)", false),
        ("watchdog", "[    5.000000] watchdog: BUG: soft lockup - CPU#0 stuck for 22s!", false),
        ("sensor", "E (12) main: I2C timeout", false),
        (
            "kernel_panic",
            "Kernel panic - not syncing: no timestamps here\r\n---[ end Kernel panic - not syncing ]---",
            true,
        ),
        ("uboot_abort", "\"Synchronous Abort\" handler, esr 0x96000004", true),
        ("esp32_fatal", "Guru Meditation Error: Core  0 panic'ed (LoadProhibited).", true),
        ("zephyr_fatal", "[00:00:01.000,000] \x1b[1;31m<err> os: >>> ZEPHYR FATAL ERROR 0: CPU exception", true),
    ];
    for (kind, line, fatal) in faults {
        lab.hear(&board, format!("dut login: \r\nbefore\r\n{line}\r\nafter\r\n"));
        let event = lab.events("dut", "incident").pop().unwrap();
        assert_has!(event, {"incident": kind, "fatal": fatal});
        assert!(event["excerpt"].str().contains("before\n") && event["excerpt"].str().ends_with("after\n"), "{event}");
        assert_eq!(lab.port("dut")["state"] == "crashed", fatal);
        assert!(lab.metrics().contains(&format!("dutbroker_incidents_total{{device=\"dut\",kind=\"{kind}\"}} 1")));
    }
    assert_eq!(kinds(&lab).len(), faults.len());
}

#[test]
fn a_panic_ends_every_pending_wait_but_the_one_for_it() {
    let (lab, board) = Lab::with_board("");
    let mut wanted = Value::Null;
    let other = lab.while_waiting("dut", "serial_expect", json!({"pattern": "login: ", "timeout_ms": 600_000}), || {
        wanted = lab.while_waiting("dut", "serial_expect", json!({"pattern": "Kernel panic.*"}), || board.print(PANIC));
    });
    wanted.data();
    let error = other.error("device_crashed");
    assert_has!(error, {"incident": "kernel_panic", "diagnosis": "crashed", "excerpt": PANIC.replace('\r', "")});
    board.print(format!("{BOOT}dut login: "));
    lab.data("serial_expect", json!({"pattern": "login: ", "after_seq": error["cursor"]}));
    assert_eq!(kinds(&lab), ["kernel_panic"]);
}

#[test]
fn a_crash_between_calls_is_mentioned_once_to_each_agent() {
    let (lab, board) = Lab::with_board("");
    let mut agents = [lab.stdio(&[]), lab.stdio(&[])];
    lab.hear(&board, "# ");
    lab.hear(&board, PANIC);
    assert_has!(lab.port("dut"), {"state": "crashed"});
    for agent in &mut agents {
        assert_has!(agent.call("serial_mark", json!({"label": "x"})).data()["incidents"][0], {"kind": "kernel_panic", "fatal": true});
        assert_has!(agent.call("serial_read", json!({})).data(), {"incidents": null});
    }
    assert_has!(lab.port("dut")["last_incident"], {"kind": "kernel_panic"});
}

#[test]
fn a_command_that_prints_old_logs_is_no_crash_and_no_reboot() {
    let (lab, board) = Lab::with_board("");
    let _shell = Shell::on(&board, "sh -i");
    let old = "[    0.000000] Linux version 6.1.0\n[    9.000000] WARNING: CPU: 0 PID: 1 at x.c:1\n[   11.807834] Kernel panic - not syncing: long ago\n";
    lab.write("old.log", old);
    lab.write("saved", old.rsplit_once("x.c:1\n").unwrap().1);
    until("it shows a prompt", || lab.port("dut")["state"] == "shell");
    let run = |command| lab.data("serial_run", json!({"command": command}));
    assert_has!(run("cat old.log"), {"output": old, "exit_code": 0});
    assert_has!(run("grep -n panic old.log"), {"output": "3:[   11.807834] Kernel panic - not syncing: long ago\n"});
    assert_has!(run("echo 'Kernel panic - not syncing: just words'"), {"output": "Kernel panic - not syncing: just words\n"});
    assert_has!(run("cat saved"), {"exit_code": 0, "state": "shell"});
    lab.data("serial_send", json!({"text": "tail -n 5 old.log\r", "expect": "long ago\n.*# "}));
    assert_has!(run("true"), {"state": "shell"});
    assert_eq!(kinds(&lab), [""; 0]);
}

#[test]
fn a_panic_within_a_command_is_one_once_the_board_falls_silent() {
    let (lab, board) = Lab::with_board("");
    enter(&lab, &board, "# ", "insmod bad.ko");
    let answer = lab
        .while_waiting("dut", "serial_expect", json!({"pattern": "# $", "timeout_ms": 600_000}), || board.print(PANIC));
    answer.error("device_crashed");
}

#[test]
fn a_reboot_is_an_incident_only_if_nobody_asked_for_it() {
    let (lab, board) = Lab::with_board("");
    lab.hear(&board, BOOT);
    enter(&lab, &board, "# ", "reboot");
    lab.hear(&board, BOOT);
    lab.hear(&board, "dut login: [   20.000000] reboot: Restarting system\r\n");
    lab.hear(&board, format!("{BOOT}dut login: "));
    assert_eq!(kinds(&lab), [""; 0]);
    let survivor = lab.while_waiting("dut", "serial_expect", json!({"pattern": "login: "}), || {
        board.print(format!("{BOOT}dut login: "))
    });
    survivor.data();
    assert_eq!(kinds(&lab), ["unexpected_reboot"]);
}

#[test]
fn boots_that_never_reach_a_prompt_are_a_loop() {
    let (lab, board) = Lab::with_board("");
    let answer =
        lab.while_waiting("dut", "serial_expect", json!({"pattern": "login: "}), || board.print(BOOT.repeat(4)));
    assert_has!(answer.error("device_crashed"), {"incident": "boot_loop"});
}

#[test]
fn a_storm_of_warnings_is_counted_and_does_not_hide_a_panic() {
    let (lab, board) = Lab::with_board("");
    lab.hear(&board, "[    1.000000] WARNING: CPU: 0 PID: 1 at x.c:1\r\n".repeat(500) + PANIC);
    assert!(lab.metrics().contains("kind=\"kernel_warning\"} 500"));
    assert!(kinds(&lab).len() < 500 && kinds(&lab).last().unwrap() == "kernel_panic");
}

#[test]
fn a_reboot_in_the_middle_of_a_command_is_noticed_without_a_bootloader() {
    let (lab, board) = Lab::with_board("");
    lab.hear(&board, "[  500.000000] eth0: link up\r\n");
    enter(&lab, &board, "# ", "./stress");
    board.print("[    0.000000] Linux version 6.6.0\r\n[    1.000000] Run /init\r\ndut login: ");
    until("it is noticed", || kinds(&lab) == ["unexpected_reboot"]);
}
