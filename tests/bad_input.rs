//! Bad input gets its code and a remedy, reaches no device, and disturbs nobody.

use crate::support::*;
use reqwest::Method;

#[test]
fn bad_arguments_are_refused_with_a_remedy() {
    let (lab, board) = Lab::with_board("");
    let mut client = lab.stdio(&[]);
    let cases = [
        ("serial_send", json!({"txt": "x"}), "Did you mean `text`?"),
        ("serial_send", json!({"text": 5}), "`text` must be of type string"),
        ("serial_send", json!({"text": "x", "timeout_ms": -1}), "at least 1"),
        ("serial_send", json!({"text": "x", "timeout_ms": 1e300}), "at most 3600000"),
        ("serial_send", json!({"text": "x", "timeout_ms": 1.5}), "of type integer"),
        ("serial_send", json!({"text": "x", "line_ending": "LF"}), "one of [\"none\",\"lf\""),
        ("serial_send", json!({"text": "x", "data_base64": "eA=="}), "not both"),
        ("serial_send", json!({"data_base64": "***"}), "not base64"),
        ("serial_send", json!({}), "nothing to send"),
        ("serial_send", json!({"text": "x".repeat(65_537)}), "Send it in parts"),
        ("serial_send", json!({"text": "x", "expect": "("}), "unclosed group"),
        ("serial_send", json!({"text": "x", "port": 3}), "`port` must be a string"),
        ("serial_send", json!({"text": "x", "write_id": ""}), "at least 1 characters"),
        ("serial_expect", json!({"pattern": "(?<=a)b", "respond": "x"}), "look-around"),
        ("serial_expect", json!({"pattern": "x*"}), "matches empty text"),
        ("serial_expect", json!({"pattern": r"(\w{1000}){1000}"}), "too large"),
        ("serial_expect", json!({"pattern": "x".repeat(5000)}), "Shorten it"),
        ("serial_expect", json!({"pattern": "x", "flags": "g"}), "not a flag"),
        ("serial_expect", json!({"patterns": []}), "between 1 and 32"),
        ("serial_expect", json!({"patterns": [1]}), "patterns[0]"),
        ("serial_expect", json!({}), "exactly one of"),
        ("serial_read", json!({"max_lines": 0}), "at least 1"),
        ("serial_mark", json!({}), "missing field `label`"),
        ("serial_connect", json!({"baud_rate": 0}), "baud_rate must be"),
        ("write_status", json!({"write_id": "unheard-of"}), "knows no write"),
    ];
    let bystander = lab.while_waiting("dut", "serial_expect", json!({"pattern": "calm"}), || {
        for (tool, arguments, remedy) in cases {
            let error = client.call(tool, arguments).error("invalid_param");
            assert!(
                error.says(remedy) && error["effect"].as_str().is_none_or(|effect| effect == "none"),
                "{tool}: {error}"
            );
        }
        board.print("calm");
    });
    bystander.data();
    assert_eq!(board.unread(), b"");
}

#[test]
fn what_models_often_send_is_taken_as_meant() {
    let (lab, board) = Lab::with_board("");
    lab.data("serial_send", json!({"port": null, "text": "x", "data_base64": null, "timeout_ms": 5000.0}));
    lab.hear(&board, "OK\r\n");
    for pattern in ["OK\r\n", r"OK\r\n", r"OK\r?\n", r"\bOK\b"] {
        lab.data("serial_expect", json!({"pattern": pattern, "after_seq": 0}));
    }
    assert!(lab.call("serial_read", json!({"port": "DUT"})).error("device_not_found").says("Did you mean `dut`?"));
}

#[test]
fn a_malformed_line_on_stdio_is_answered_and_the_connection_goes_on() {
    let (lab, _board) = Lab::with_board("");
    let mut client = lab.stdio(&[]);
    let oversized = json!({"jsonrpc": "2.0", "id": 9, "method": "tools/call", "params": {"name": "x".repeat(3 << 20)}});
    for (line, code, id) in [
        ("{nope".into(), -32700, Value::Null),
        ("[1]".into(), -32600, Value::Null),
        (oversized.to_string(), -32600, json!(9)),
    ] {
        client.say(line);
        let answer = client.next();
        assert_eq!((&answer["error"]["code"], &answer["id"]), (&json!(code), &id), "{answer}");
    }
    assert_eq!(client.request("tools/call", json!({"name": "serial_sned"}))["error"]["code"], -32602);
    assert!(client.request("tools/call", json!({"name": "serial_read", "arguments": 5}))["error"].is_object());
    client.call("serial_read", json!({})).data();
}

#[test]
fn a_malformed_or_oversized_body_is_refused_on_http() {
    let (lab, _board) = Lab::with_board("");
    let post = |path, body: String| {
        let response = lab.request(Method::POST, path).bearer_auth(lab.token()).body(body).send().unwrap();
        (response.status().as_u16(), response.json::<Value>().unwrap()["error"]["code"].take())
    };
    assert_eq!(post("/api/tools/serial_send", "{nope".into()), (400, json!("invalid_param")));
    assert_eq!(post("/api/tools/serial_send", "[".repeat(10_000)), (400, json!("invalid_param")));
    assert_eq!(post("/api/tools/serial_send", "[]".into()), (200, json!("invalid_param")));
    assert_eq!(post("/api/tools/serial_send", " ".repeat((1 << 20) + 1)), (413, json!("invalid_param")));
    assert_eq!(post("/mcp", "{nope".into()), (400, json!(-32700)));
}

#[test]
fn too_many_waits_are_refused_before_their_write() {
    let (lab, board) = Lab::with_board("");
    let mut client = lab.stdio(&[]);
    (0..256).for_each(|_| {
        _ = client.send("tools/call", json!({"name": "serial_expect", "arguments": {"pattern": "never"}}))
    });
    until("all are pending", || lab.events("dut", "expect").len() == 256);
    assert_eq!(lab.call("serial_send", json!({"text": "x", "expect": "y"})).error("rate_limited")["effect"], "none");
    assert_eq!(board.unread(), b"");
}

#[test]
fn the_command_line_tells_failure_from_bad_usage() {
    let (mut lab, _board) = Lab::with_board("");
    let code = |lab: &Lab, words: &[&str]| lab.run(words).status.code().unwrap();
    assert_eq!(code(&lab, &["call", "serial_read"]), 0);
    assert_eq!(code(&lab, &["call", "serial_read", "{\"port\": \"nope\"}"]), 1);
    assert_eq!(code(&lab, &["call", "serial_read", "{port: dut}"]), 2);
    assert_eq!(code(&lab, &["audit", "export", "dut", "--format", "pdf"]), 2);
    assert!(said(&lab.run(&["serve"])).contains(&format!("another broker (pid {})", lab.pid())));
    lab.stop();
    assert!(code(&lab, &["list"]) == 1 && said(&lab.run(&["list"])).contains("no broker is running"));
}
