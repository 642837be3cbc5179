//! Tokens, links and passes let in whom they should, for as long as they should.

use crate::assert_has;
use crate::support::*;
use reqwest::Method;
use tungstenite::client::ClientRequestBuilder;
use tungstenite::stream::MaybeTlsStream;

pub struct Socket(tungstenite::WebSocket<MaybeTlsStream<std::net::TcpStream>>);

impl Socket {
    pub fn open(lab: &Lab, secret: &str) -> Option<Self> {
        let request =
            ClientRequestBuilder::new(format!("{}/api/socket", lab.url.replace("http", "ws")).parse().unwrap());
        tungstenite::connect(request.with_sub_protocol("dutbroker").with_sub_protocol(secret))
            .ok()
            .map(|(socket, _)| Self(socket))
    }

    pub fn say(&mut self, message: Value) {
        self.0.send(message.to_string().into()).unwrap();
    }

    /// `None` once the broker has closed it.
    pub fn next(&mut self) -> Option<Value> {
        let mut messages = std::iter::from_fn(|| serde_json::from_str(self.0.read().ok()?.to_text().ok()?).ok());
        messages.find(|message: &Value| message["id"].is_number())
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.say(json!({"id": 1, "tool": tool, "arguments": arguments}));
        std::iter::from_fn(|| self.next()).find(|message| message["ok"].is_boolean()).unwrap()
    }
}

fn sign_in(lab: &Lab, proof: Value) -> Value {
    lab.request(Method::POST, "/api/sign-in").json(&proof).send().unwrap().json().unwrap()
}

fn line(lab: &Lab, words: &[&str]) -> String {
    String::from_utf8(lab.stdout(words)).unwrap().trim().into()
}

#[test]
fn a_link_works_once_and_neither_it_nor_the_log_has_the_token() {
    let (mut lab, _board) = Lab::with_board("");
    let link = line(&lab, &["link"]);
    let code = link.split_once("#code=").unwrap().1;
    let pass = sign_in(&lab, json!({"code": code})).data()["pass"].take();
    sign_in(&lab, json!({"code": code})).error("unauthorized");
    assert!(!format!("{link}{pass}{}", lab.log()).contains(&lab.token()));
    let remote = lab.request(Method::POST, "/api/link").bearer_auth(pass.str()).send().unwrap();
    remote.json::<Value>().unwrap().error("device_not_allowed");
    lab.stop();
    lab.start();
    assert_has!(Socket::open(&lab, pass.str()).unwrap().call("serial_send", json!({"text": "x"})).data(), {"phase": "committed"});
    assert!(Socket::open(&lab, &pass.str().replacen("pass.", "pass.9", 1)).is_none());
}

#[test]
fn a_token_works_from_its_creation_and_its_streams_end_with_its_revocation() {
    let (mut lab, board) = Lab::with_board("");
    let token = line(&lab, &["token", "create", "ci", "--role", "operator", "--devices", "d*"]);
    assert_eq!(lab.run(&["token", "create", "ci"]).status.code(), Some(2));
    assert_eq!(line(&lab, &["token", "list"]), r#"{"name":"ci","role":"operator","devices":["d*"]}"#);
    assert!(!std::fs::read_to_string(lab.path("state/tokens.json")).unwrap().contains(&token));
    lab.call_as(&token, "serial_send", json!({"text": "a"})).data();
    lab.stop();
    lab.start();
    let pass = sign_in(&lab, json!({"token": token})).data()["pass"].take();
    let mut socket = Socket::open(&lab, pass.str()).unwrap();
    socket.say(json!({"id": 1, "tool": "device_watch"}));
    assert!(socket.next().unwrap()["update"].is_object());
    lab.stdout(&["token", "revoke", "ci"]);
    while socket.next().unwrap()["update"].is_object() {}
    socket.say(json!({"id": 2, "tool": "serial_send", "arguments": {"text": "b"}}));
    assert_eq!(socket.next(), None);
    for secret in [&token, pass.str()] {
        lab.call_as(secret, "serial_read", json!({})).error("unauthorized");
    }
    assert_eq!(board.unread(), b"a");
}

#[test]
fn a_stalled_tab_delays_nobody_and_is_told_of_its_gap() {
    let (lab, board) = Lab::with_board("");
    let mut stalled = Socket::open(&lab, &lab.token()).unwrap();
    stalled.say(json!({"id": 1, "tool": "device_watch"}));
    stalled.next().unwrap();
    lab.hear(&board, "x");
    let waiting = json!({"pattern": "the end", "timeout_ms": 60_000});
    lab.while_waiting("dut", "serial_expect", waiting, || {
        board.print("a line of output\n".repeat(1 << 19) + "the end\n")
    })
    .data();
    let mut updates = std::iter::repeat_with(|| {
        stalled.say(json!({"id": 1, "ack": true}));
        stalled.next().unwrap()["update"].take()
    });
    assert!(
        updates.find(|update| update["gap"] == true || update.to_string().contains("the end\\n")).unwrap()["gap"]
            == true
    );
}
