//! `serial_run` runs exactly the command that it was given, or none, and returns its output and nothing else.

use crate::assert_has;
use crate::support::*;

const BASH: &str = "TERM=xterm bash --norc -i";

fn run(lab: &Lab, command: &str) -> Value {
    lab.call("serial_run", json!({"command": command, "timeout_ms": 60_000}))
}

fn await_prompt(lab: &Lab) {
    until("it shows a prompt", || lab.port("dut")["state"] == "shell");
}

fn shell(program: &str, extra: &str) -> (Lab, Board, Shell) {
    let (lab, board) = Lab::with_board(extra);
    let shell = Shell::on(&board, program);
    await_prompt(&lab);
    (lab, board, shell)
}

#[test]
fn real_shells_give_exact_output_and_exit_codes_and_keep_their_state() {
    let long = "0123456789".repeat(300);
    for program in ["sh -i", BASH, "TERM=dumb bash --norc -i"] {
        let (lab, _board, _shell) = shell(program, "");
        for (command, output, exit_code) in [
            ("echo hello", "hello\n", 0),
            ("cd /usr; NAME='a  b'", "", 0),
            ("echo \"$PWD $NAME\" 'it'\\''s!' # a comment", "/usr a  b it's!\n", 0),
            ("printf 'no newline'; (exit 7)", "no newline", 7),
            ("printf '\\n\\nroot@dut:~# \\n'", "\n\nroot@dut:~# \n", 0),
            ("for n in 1 2; do\n\techo \"温度\t$n%\"\ndone\n", "温度\t1%\n温度\t2%\n", 0),
            ("cat <<END\r\none\r\nEND", "one\n", 0),
            ("echo '[    1.000000] only text'", "[    1.000000] only text\n", 0),
            (&format!("echo {long}"), &format!("{long}\n"), 0),
            ("PS1='odd: '", "", 0),
            ("false", "", 1),
        ] {
            assert_has!(run(&lab, command).data(), {"output": output, "exit_code": exit_code, "kernel_log": [], "state": "shell"});
        }
        assert_has!(run(&lab, "if then 'unclosed").data(), {"exit_code": 2});
        assert_has!(run(&lab, "sleep 0.1 >/dev/null &").data(), {"exit_code": 0});
    }
}

#[test]
fn kernel_messages_are_taken_out_wherever_they_land() {
    let (lab, board) = Lab::with_board("");
    let (mut count, began) = (0, std::time::Instant::now());
    // After every seventh byte, so also between CR and LF and within characters and escape sequences.
    let noise = move |bytes: &[u8]| {
        let with_noise = |&byte: &u8| {
            count += 1;
            let message = format!("[{:12.6}] noise {count}\r\n", began.elapsed().as_secs_f64());
            [&[byte][..], if count % 7 == 0 { message.as_bytes() } else { b"" }].concat()
        };
        bytes.iter().flat_map(with_noise).collect()
    };
    let _shell = Shell::behind(&board, BASH, <[u8]>::to_vec, noise);
    await_prompt(&lab);
    for round in 0..10 {
        let ran =
            run(&lab, &format!("for n in 1 2 3; do echo \"$n 温度 [ok] {}\"; done; (exit {round})", "x".repeat(round)))
                .data();
        let output: String = (1..=3).map(|n| format!("{n} 温度 [ok] {}\n", "x".repeat(round))).collect();
        assert_has!(ran, {"output": output, "exit_code": round});
        assert!(
            ran["kernel_log"].as_array().unwrap().len() > 5 && ran["kernel_log"][0].str().contains("] noise "),
            "{ran}"
        );
    }
}

/// A line on which what comes at once is cut after `most` bytes, but for the keys that edit.
fn overrun(most: usize) -> impl FnMut(&[u8]) -> Vec<u8> {
    move |bytes| {
        bytes
            .iter()
            .enumerate()
            .filter(|&(at, byte)| at < most || at % 9 != 0 || *byte < b' ')
            .map(|(_, &byte)| byte)
            .collect()
    }
}

#[test]
fn a_board_that_drops_bytes_gets_the_line_again_more_slowly_and_never_a_wrong_one() {
    let (lab, board) = Lab::with_board("");
    let _shell = Shell::behind(&board, BASH, overrun(20), <[u8]>::to_vec);
    await_prompt(&lab);
    let erasures = || lab.events("dut", "tx").iter().filter(|event| event["text"] == "\u{3}").count();
    for round in 1..=3 {
        let output = format!("{}\n", "abcdefghij".repeat(21));
        assert_has!(run(&lab, &format!("echo {} | tee -a ran", output.trim())).data(), {"output": output, "exit_code": 0});
        assert_eq!((std::fs::read_to_string(lab.path("ran")).unwrap(), erasures()), (output.repeat(round), 1));
    }
}

#[test]
fn a_first_character_that_is_lost_is_noticed() {
    let (lab, board) = Lab::with_board("");
    let mut asleep = true;
    let _shell = Shell::behind(
        &board,
        "sh -i",
        move |bytes| bytes[usize::from(std::mem::take(&mut asleep))..].to_vec(),
        <[u8]>::to_vec,
    );
    await_prompt(&lab);
    assert_has!(run(&lab, "echo awake").data(), {"output": "awake\n"});
}

#[test]
fn a_line_that_never_arrives_whole_is_never_entered() {
    let (lab, board) = Lab::with_board("");
    let _shell = Shell::behind(
        &board,
        "sh -i",
        |bytes| bytes.iter().map(|&byte| if byte == b'o' { b'0' } else { byte }).collect(),
        <[u8]>::to_vec,
    );
    await_prompt(&lab);
    assert_has!(run(&lab, "touch ran").error("echo_mismatch"), {"effect": "none", "state": "shell"});
    assert!(lab.events("dut", "tx").iter().all(|event| !event["text"].str().contains('\r')));
}

#[test]
fn long_output_keeps_its_head_and_tail_and_a_cursor_to_the_rest() {
    let (lab, _board, _shell) = shell("sh -i", "");
    let ran = lab.data("serial_run", json!({"command": "seq 100000", "max_bytes": 1000, "timeout_ms": 60_000}));
    let (head, rest) = ran["output"].str().split_once("[… ").unwrap();
    let tail = rest.split_once('\n').unwrap().1;
    assert!(
        head.starts_with("1\n2\n") && tail.ends_with("99999\n100000\n") && head.len() + tail.len() <= 1000,
        "{ran}"
    );
    let page = lab.data(
        "serial_read",
        json!({"after_seq": ran["omitted_after_seq"], "max_bytes": ran["omitted_bytes"], "max_lines": 100_000}),
    );
    assert!([head, page["text"].str(), tail].concat() == (1..=100_000).map(|n| format!("{n}\n")).collect::<String>());
}

#[test]
fn a_command_that_outlasts_its_time_is_left_running_and_blocks_the_next() {
    let (lab, _board, _shell) = shell("sh -i", "");
    let error = lab.call("serial_run", json!({"command": "echo begun; cat", "timeout_ms": 3000})).error("timeout");
    assert_has!(error, {"effect": "done", "output": "begun\n", "diagnosis": "shell"});
    assert_has!(run(&lab, "echo next").error("wrong_state"), {"effect": "none"});
    assert_has!(lab.data("serial_reach", json!({})), {"steps": ["interrupted a command"]});
    assert_has!(run(&lab, "echo next").data(), {"output": "next\n"});
}

#[test]
fn what_someone_left_on_the_line_is_erased_and_other_writes_wait() {
    let (lab, _board, _shell) = shell(BASH, "");
    lab.data("serial_send", json!({"text": "touch wrong; "}));
    let answer = lab.during("serial_run", json!({"command": "touch begun; until [ -e go ]; do sleep 0.01; done; echo mine"}), || {
        until("it has begun", || lab.path("begun").exists());
        assert_has!(lab.call("serial_send", json!({"text": "x", "timeout_ms": 50})).error("timeout"), {"effect": "none"});
        lab.write("go", "");
    });
    assert_has!(answer.data(), {"output": "mine\n"});
    assert!(!lab.path("wrong").exists());
}

#[test]
fn a_repeat_of_a_command_gets_its_first_output() {
    let (lab, _board, _shell) = shell("sh -i", "");
    let count = json!({"command": "n=$((n + 1)); echo $n", "write_id": "count"});
    assert_has!(lab.data("serial_run", count.clone()), {"output": "1\n"});
    assert_has!(lab.data("serial_run", count), {"output": "1\n", "replayed": true});
}

#[test]
fn a_console_that_has_said_nothing_is_probed_without_enter() {
    let (lab, board) = Lab::with_board("");
    let answer = lab.during("serial_run", json!({"command": "version # of the loader"}), || {
        board.gets("\u{3}");
        board.print("<INTERRUPT>\r\n=> ");
        for (line, reply) in [("version # of the loader", "U-Boot 2024.01\r\n"), ("echo $?", "0\r\n")] {
            board.gets(line);
            board.print(line);
            board.gets("\r");
            board.print(format!("\r\n{reply}=> "));
        }
    });
    assert_has!(answer.data(), {"output": "U-Boot 2024.01\n", "exit_code": 0, "state": "bootloader", "incidents": null});
}

#[test]
fn an_at_command_ends_at_its_final_result_code_with_or_without_echo() {
    let (lab, board) = Lab::with_board("");
    for (command, echo, reply, output, result) in [
        ("AT+CSQ", true, "\r\r\n+CSQ: 21,0\r\n\r\nOK\r\n", "+CSQ: 21,0\n\nOK\n", "OK"),
        ("AT+CPIN?", false, "\r\n+CME ERROR: 10\r\n", "+CME ERROR: 10\n", "+CME ERROR: 10"),
    ] {
        let answer = lab.during("serial_run", json!({"command": command}), || {
            board.gets(command);
            board.print(if echo { command } else { "" });
            board.gets("\r");
            board.print(reply);
        });
        assert_has!(answer.data(), {"output": output, "result": result, "exit_code": null});
    }
}

#[test]
fn a_profile_from_the_config_drives_a_console_of_its_own() {
    let (lab, board) = Lab::with_board(
        "[[profile]]\nname = \"meter\"\nstate = \"repl\"\nprompt = 'meter \\d+\\? '\nenter = \"\\n\"\nmax_line = 10",
    );
    lab.hear(&board, "meter 1? ");
    assert_has!(lab.port("dut"), {"state": "repl"});
    let answer = lab.during("serial_run", json!({"command": "volts"}), || {
        board.gets("volts");
        board.print("volts");
        board.gets("\n");
        board.print("\r\n3.3\r\nmeter 2? ");
    });
    assert_has!(answer.data(), {"output": "3.3\n", "exit_code": null});
    assert_has!(run(&lab, "ok\nmuch too long").error("invalid_param"), {"effect": "none"});
    assert_eq!(board.unread(), b"");
}

#[test]
fn a_ports_pacing_and_line_limit_hold_for_every_write() {
    let (lab, board) = Lab::with_board("char_delay_ms = 1\nmax_line = 5");
    assert!(lab.call("serial_send", json!({"text": "ok\n123456\n"})).error("invalid_param").says("at most 5"));
    lab.data("serial_send", json!({"text": "12345\n"}));
    assert_eq!((board.unread(), lab.events("dut", "tx").len()), (b"12345\n".into(), 6));
    let (lab, _board) = Lab::with_board("line_delay_ms = 1");
    lab.data("serial_send", json!({"text": "a\r\nb\rc"}));
    assert_eq!(
        lab.events("dut", "tx").iter().map(|event| event["text"].str()).collect::<Vec<_>>(),
        ["a\r\n", "b\r", "c"]
    );
}

#[test]
fn a_password_in_a_command_is_masked_even_when_typed_ahead() {
    let mut lab = Lab::new();
    let board = lab.plug("dut");
    lab.write("password", "it's-secret");
    lab.configure(&format!(
        "allow_write = true\n{}login = {{ user = \"root\", password_file = \"password\" }}",
        Lab::entry("dut")
    ));
    lab.start();
    let _shell = Shell::on(&board, BASH);
    await_prompt(&lab);
    assert_has!(run(&lab, "printf %s \"it's-secret\" | wc -c").data(), {"output": "11\n"});
    lab.data("serial_send", json!({"text": "echo begun; until [ -e go ]; do sleep 0.01; done\r", "expect": "begun\n"}));
    let ahead = lab.data("serial_send", json!({"text": "TOKEN=ahead-secret\r", "secret": true}));
    let echo = lab.data("serial_expect", json!({"pattern": r"\*{18}\n", "after_seq": ahead["cursor"]}));
    lab.write("go", "");
    lab.data("serial_expect", json!({"pattern": r"# \*{18}\n", "after_seq": echo["cursor"]}));
    lab.stop();
    assert!(lab.records("dut").iter().all(|record| !record.to_string().contains("-secret")));
}

/// A prompt that echoes letters, and erases with `erase` alone. It answers Enter with what it then holds.
fn small_shell(board: &Board, erase: u8) -> Pump {
    let mut line = String::new();
    let mut react = move |&key: &u8| match key {
        b'\r' => format!("\r\nran {}\r\n> ", std::mem::take(&mut line)),
        _ if key == erase => line.pop().map_or("", |_| "\x08 \x08").into(),
        b' '..=b'~' => {
            line.push(key.into());
            char::from(key).into()
        }
        _ => String::new(),
    };
    Pump::start(&board.master, &board.master, move |keys| keys.iter().map(&mut react).collect::<String>().into())
}

#[test]
fn a_line_is_entered_only_once_what_was_on_it_is_seen_to_be_gone() {
    for erase in [0x7f, 0] {
        let (lab, board) = Lab::with_board("");
        lab.hear(&board, "> ");
        let _shell = small_shell(&board, erase);
        lab.data("serial_send", json!({"text": "format "}));
        until("it is echoed", || lab.data("serial_read", json!({}))["text"].str().ends_with("format "));
        match erase {
            0 => assert_has!(run(&lab, "status").error("device_error"), {"effect": "none"}),
            _ => assert_has!(run(&lab, "status").data(), {"output": "ran status\n"}),
        }
    }
}

#[test]
fn output_that_looks_like_a_prompt_gets_neither_the_next_command_nor_ctrl_c() {
    for text in ["name> ", "> ", "Flashing: ### "] {
        let (lab, _board, _shell) = shell(BASH, "");
        let asking = json!({"command": format!("printf '{text}'; read x"), "timeout_ms": 3000});
        lab.call("serial_run", asking).error("timeout");
        assert_has!(run(&lab, "echo wrong").error("wrong_state"), {"effect": "none"});
        lab.data("serial_send", json!({"text": "right\r"}));
        assert_has!(run(&lab, "echo $x").data(), {"output": "right\n"});
    }
}

#[test]
fn a_background_line_after_the_prompt_does_not_block_the_next_command() {
    let (lab, board, _shell) = shell(BASH, "");
    lab.hear(&board, "I (1234) wifi: connected\r\n");
    assert_has!(run(&lab, "echo next").data(), {"output": "next\n"});
}
