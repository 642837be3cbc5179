//! Nobody gets in, sees a device or changes one who should not.

use crate::assert_has;
use crate::support::*;
use reqwest::Method;
use std::os::unix::fs::PermissionsExt;

/// Boards `rpi-1` and `other`, and a token for each role whose secret is its name. `limited` may use `rpi*`.
fn shared_lab(top: &str) -> (Lab, [Board; 2]) {
    let mut lab = Lab::new();
    let boards = ["rpi-1", "other"].map(|name| lab.plug(name));
    let mut config = format!("{top}\n{}{}", Lab::entry("rpi-1"), Lab::entry("other"));
    for (name, keys) in
        [("viewer", ""), ("operator", "role = \"operator\""), ("limited", "role = \"admin\"\ndevices = [\"rpi*\"]")]
    {
        lab.write(name, format!("{name}\n"));
        config += &format!("[[token]]\nname = \"{name}\"\ntoken_file = \"{name}\"\n{keys}\n");
    }
    lab.configure(&config);
    lab.start();
    (lab, boards)
}

fn changes() -> [(&'static str, Value); 4] {
    [
        ("serial_send", json!({"port": "rpi-1", "text": "x"})),
        ("serial_expect", json!({"port": "rpi-1", "pattern": "x", "respond": "y"})),
        ("serial_disconnect", json!({"port": "rpi-1"})),
        ("de_tap", json!({"x": 1, "y": 1})),
    ]
}

#[test]
fn by_default_everyone_may_look_and_nobody_may_touch() {
    let (lab, [board, _]) = shared_lab("");
    for (tool, arguments) in changes() {
        let error = lab.call(tool, arguments).error("write_disabled");
        assert!(error["effect"] == "none" && error.says("allow_write"), "{error}");
    }
    lab.hear(&board, "visible");
    assert_has!(lab.data("serial_connect", json!({"port": "rpi-1"})), {"status": "connected"});
    assert_eq!(board.unread(), b"");
    let mode = |name| lab.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("state"), mode("state/token"), mode("state/audit.key")), (0o700, 0o600, 0o600));
}

#[test]
fn roles_decide_who_changes_what() {
    let (lab, [board, _]) = shared_lab("allow_write = true");
    for (tool, arguments) in changes() {
        assert!(lab.call_as("viewer", tool, arguments).error("write_disabled").says("viewer"));
    }
    lab.call_as("viewer", "serial_read", json!({"port": "rpi-1"})).data();
    lab.call_as("operator", "serial_send", json!({"port": "rpi-1", "text": "a", "write_id": "1"})).data();
    lab.call_as("limited", "serial_send", json!({"port": "rpi-1", "text": "b", "write_id": "1"})).data();
    assert_eq!(board.unread(), b"ab");
    assert_has!(lab.events("rpi-1", "tx")[0], {"principal": "operator"});
    lab.call_as("operator", "serial_disconnect", json!({"port": "rpi-1"})).error("device_not_allowed");
    lab.call_as("limited", "serial_disconnect", json!({"port": "rpi-1"})).data();
}

#[test]
fn only_its_sender_or_an_admin_cancels_a_write() {
    let (lab, _boards) = shared_lab("allow_write = true");
    let write = json!({"port": "rpi-1", "text": "x".repeat(65_536), "wait": false, "timeout_ms": 60_000});
    let named = json!({"device": "rpi-1", "write_id": lab.data("serial_send", write)["write_id"]});
    lab.call_as("viewer", "write_cancel", named.clone()).error("write_disabled");
    lab.call_as("operator", "write_cancel", named.clone()).error("device_not_allowed");
    assert_has!(lab.call_as("limited", "write_cancel", named).data(), {"phase": "failed"});
}

#[test]
fn a_device_list_holds_under_every_alias_and_reveals_nothing() {
    let (lab, [own, other]) = shared_lab("allow_write = true");
    for port in [json!("other"), json!(other.link), json!(other.node), json!("absent")] {
        lab.call_as("limited", "serial_send", json!({"port": port, "text": "x"})).error("device_not_allowed");
        lab.call_as("limited", "serial_read", json!({"port": port})).error("device_not_allowed");
    }
    assert!(
        !lab.call_as("limited", "serial_read", json!({"port": "rpi-other"})).error("device_not_found").says("`other`")
    );
    assert_eq!(lab.call_as("limited", "serial_list_ports", json!({})).data()["ports"].as_array().unwrap().len(), 1);
    lab.call_as("limited", "serial_send", json!({"port": own.node, "text": "a"})).data();
    lab.call_as("limited", "serial_send", json!({"text": "b"})).data();
    assert_eq!((own.unread(), other.unread()), (b"ab".into(), Vec::new()));
    let download = |token, log| {
        lab.request(Method::GET, &format!("/api/audit/{log}")).bearer_auth(token).send().unwrap().status().as_u16()
    };
    let asked = [
        ("limited", "rpi-1"),
        ("limited", "other"),
        ("limited", "_broker"),
        ("viewer", "_broker"),
        ("viewer", "..%2Faudit"),
    ];
    assert_eq!(asked.map(|(token, log)| download(token, log)), [200, 403, 403, 403, 404]);
}

#[test]
fn allow_write_on_mcp_is_for_that_connection_alone_and_the_file_can_forbid_it() {
    let write = json!({"port": "rpi-1", "text": "x"});
    let (lab, _boards) = shared_lab("");
    lab.stdio(&["--allow-write"]).call("serial_send", write.clone()).data();
    lab.stdio(&["--name", "admin"]).call("serial_send", write.clone()).error("write_disabled");
    lab.call("serial_send", write.clone()).error("write_disabled");
    let (lab, _boards) = shared_lab("allow_write = false");
    lab.stdio(&["--allow-write"]).call("serial_send", write).error("write_disabled");
}

#[test]
fn every_route_checks_token_host_and_origin() {
    let (lab, _boards) = shared_lab("");
    let status = |path, headers: &[(&str, &str)]| {
        let request =
            headers.iter().fold(lab.request(Method::GET, path), |request, (name, value)| request.header(*name, *value));
        request.send().unwrap().status().as_u16()
    };
    let token = ("authorization", "bearer viewer");
    for path in ["/mcp", "/api/tools", "/api/tools/serial_read", "/api/audit/other", "/anything"] {
        assert_eq!([status(path, &[]), status(path, &[("authorization", "Bearer viewe")])], [401, 401], "{path}");
    }
    for path in ["/", "/healthz", "/metrics", "/mcp", "/api/tools", "/api/audit/other"] {
        for stranger in [
            ("host", "evil.example"),
            ("origin", "https://evil.example"),
            ("origin", "null"),
            ("origin", "http://127.0.0.1:1"),
        ] {
            assert_eq!(status(path, &[token, stranger]), 403, "{path} with {stranger:?}");
        }
    }
    assert_eq!(
        [status("/healthz", &[]), status("/metrics", &[]), status("/api/tools", &[token, ("origin", &lab.url)])],
        [200; 3]
    );
}

#[test]
fn behind_a_proxy_metrics_need_a_token_too() {
    let (lab, _boards) = shared_lab("[http]\nlisten = \"127.0.0.1:0\"\ntls_proxy = true\nhosts = [\"lab.example\"]");
    let status = |token| {
        lab.request(Method::GET, "/metrics")
            .header("host", "Lab.example")
            .bearer_auth(token)
            .send()
            .unwrap()
            .status()
            .as_u16()
    };
    assert_eq!(["", "limited", "viewer"].map(status), [401, 403, 200]);
}

#[test]
fn without_auth_anyone_on_loopback_is_an_operator() {
    let (lab, _boards) = shared_lab("allow_write = true\n[http]\nlisten = \"127.0.0.1:0\"\nauth = \"none\"");
    lab.call_as("", "serial_send", json!({"port": "other", "text": "x"})).data();
    assert_has!(lab.events("other", "tx")[0], {"principal": "anonymous"});
}

#[test]
fn a_token_stops_working_when_a_reload_removes_it() {
    let (lab, _boards) = shared_lab("");
    lab.configure("");
    lab.reload();
    lab.call_as("viewer", "serial_list_ports", json!({})).error("unauthorized");
}
