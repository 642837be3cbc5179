//! A config is taken as people save it, refused with its line when it is wrong, and reloaded without harm.

use crate::assert_has;
use crate::support::*;

#[test]
fn a_mistake_is_refused_with_its_line_and_a_remedy() {
    let lab = Lab::new();
    let uart = "[[uart]]\nname = \"a\"\npath = \"a.tty\"\n";
    for (config, line, remedy) in [
        ("alow_write = true".into(), 2, "Did you mean `allow_write`?"),
        ("Allow_Write = true".into(), 2, "Did you mean `allow_write`?"),
        ("allow_write = \"yes\"".into(), 2, "expected a boolean"),
        ("[audit]\npolicy = \"best_effort\"".into(), 3, "Did you mean `best-effort`?"),
        (format!("{uart}baud = 9600"), 5, "Did you mean `baud_rate`?"),
        (format!("{uart}\ndata_bits = 9"), 6, "from 5 to 8"),
        (format!("{uart}login = {{ user = \"root\", password_file = \"absent\" }}"), 5, "absent cannot be read"),
        (format!("{uart}[[phone]]\nname = \"a\"\nserial = \"1\""), 6, "used twice"),
        (format!("{uart}[[uart]]\nname = \"b\"\npath = \"a.tty\""), 6, "the same device"),
        ("[[uart]]\nname = \"../x\"\npath = \"a\"".into(), 3, "not a valid name"),
        ("[[uart]]\nname = \"a\"".into(), 3, "exactly one of"),
        ("[http]\nlisten = \"8033\"".into(), 3, "address and port"),
        ("[http]\nlisten = \"0.0.0.0:0\"".into(), 3, "tls_proxy = true"),
        ("[http]\nlisten = \"0.0.0.0:0\"\ntls_proxy = true\nauth = \"none\"".into(), 5, "only on loopback"),
        ("[serial]\nallow = [\"ttyUSB*\"]".into(), 3, "absolute path"),
    ] {
        lab.configure(&config);
        let output = lab.run(&["serve"]);
        let message = said(&output);
        assert!(
            message.contains(&format!("config.toml, line {line}: ")) && message.contains(remedy),
            "{config}: {message}"
        );
        assert_eq!(output.status.code(), Some(2));
    }
}

#[test]
fn a_file_saved_on_windows_works_or_says_why_not() {
    let mut lab = Lab::new();
    let _board = lab.plug("dut");
    lab.write("ci", "\u{feff}the-token\r\n");
    lab.configure(&format!("{}[[token]]\nname = \"ci\"\ntoken_file = \"ci\"", Lab::entry("dut")));
    let saved = format!("\u{feff}{}", std::fs::read_to_string(lab.path("config.toml")).unwrap().replace('\n', "\r\n"));
    lab.write("config.toml", &saved);
    lab.start();
    assert_has!(lab.call_as("the-token", "serial_read", json!({})).data(), {"status": "connected"});
    lab.write("config.toml", saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert!(said(&lab.run(&["list"])).contains("save it as UTF-8"));
}

#[test]
fn a_reload_touches_only_what_changed() {
    let (lab, [_same, slower, gone]) = Lab::with_boards(["same", "slower", "gone"], "");
    let _added = lab.plug("added");
    lab.hear(&gone, "old words");
    let entries = [
        Lab::entry("same"),
        "labels = { rack = \"2\" }\n".into(),
        Lab::entry("slower"),
        "baud_rate = 9600\n".into(),
        Lab::entry("added"),
    ];
    lab.configure(&entries.concat());
    let wait =
        lab.while_waiting("gone", "serial_expect", json!({"port": "gone", "pattern": "never"}), || drop(lab.reload()));
    wait.error("device_offline");
    lab.await_status("added", "connected");
    until("the rate has changed", || rustix::termios::tcgetattr(&slower.port).unwrap().output_speed() == 9600);
    assert_has!(lab.port("same"), {"labels": {"rack": "2"}});
    assert_eq!(lab.events("same", "state").len(), 2);
    assert!(lab.port("gone").is_null() && !lab.metrics().contains("\"gone\""));
    lab.call("serial_send", json!({"port": "same", "text": "x"})).error("write_disabled");
    lab.configure(&Lab::entry("gone"));
    lab.reload();
    assert_has!(lab.data("serial_read", json!({"after_seq": 0})), {"text": "old words", "truncated": false});
}

#[test]
fn a_bad_reload_changes_nothing() {
    let (lab, board) = Lab::with_board("");
    lab.configure("uarts = 1");
    assert!(lab.reload().contains("not reloaded"));
    lab.data("serial_send", json!({"text": "x"}));
    board.gets("x");
}

#[test]
fn variables_override_the_file() {
    let mut lab = Lab::new();
    let _board = lab.plug("dut");
    lab.configure(&format!(
        "allow_write = false\ntoolsets = [\"serial\"]\n{}[http]\nlisten = \"127.0.0.1:1\"",
        Lab::entry("dut")
    ));
    let refused = lab.command(&["serve"]).env("MCP_ALLOW_WRITE", "perhaps").output().unwrap();
    assert!(refused.status.code() == Some(2) && said(&refused).contains("MCP_ALLOW_WRITE"));
    let mut serve = lab.command(&["serve"]);
    serve.env("MCP_ALLOW_WRITE", "True").env("MCP_HTTP_PORT", "0");
    lab.launch(serve);
    lab.data("serial_send", json!({"text": "x"}));
    assert!(lab.call("de_list_devices", json!({})).error("invalid_param").says("toolset is turned off"));
}

#[test]
fn a_nats_server_beyond_loopback_needs_credentials() {
    let lab = Lab::new();
    lab.write("secret", "word\n");
    let check = |cluster: &str| {
        lab.configure(&format!("[cluster]\nhost = \"lab1\"\n{cluster}"));
        said(&lab.run(&["serve", "--check"]))
    };
    assert!(check("nats = \"nats://127.0.0.1:1,nats://192.0.2.1\"").contains("needs credentials"));
    assert!(check("nats = \"nats://a:b@192.0.2.1\"").contains("keep secrets out"));
    assert!(check("nats = \"nats://192.0.2.1\"\nuser = \"a\"\npassword_file = \"secret\"").contains("is valid"));
}

#[test]
fn the_starting_config_serves_what_is_attached() {
    let mut lab = Lab::new();
    let board = lab.plug("odd \"name\"");
    lab.configure(&format!("[serial]\nallow = ['{}']", board.link.display()));
    lab.configure(&String::from_utf8(lab.stdout(&["setup", "config"])).unwrap());
    lab.start();
    assert_eq!(lab.data("farm_status", json!({}))["connected"], 1);
}

#[test]
fn a_character_that_was_pasted_in_is_named() {
    let lab = Lab::new();
    lab.configure("allow_write =\u{a0}true");
    assert!(said(&lab.run(&["serve", "--check"])).contains("no-break space"));
}
