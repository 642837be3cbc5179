//! Every revision of MCP works on both transports, and one broker serves every client.

use crate::assert_has;
use crate::support::*;
use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use rustix::process::{Pid, Signal, kill_process};

const LEGACY: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];

fn post(lab: &Lab, message: Value) -> RequestBuilder {
    lab.request(Method::POST, "/mcp")
        .bearer_auth(lab.token())
        .header("accept", "application/json, text/event-stream")
        .json(&message)
}

fn request(id: u64, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

fn open_session(lab: &Lab, revision: &str) -> String {
    let hello =
        json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    let response = post(lab, request(1, "initialize", hello)).send().unwrap();
    let session = response.headers()["mcp-session-id"].to_str().unwrap().into();
    assert_has!(response.json::<Value>().unwrap()["result"], {"protocolVersion": revision});
    session
}

#[track_caller]
fn assert_envelope(result: &Value, ok: bool) {
    assert_eq!(serde_json::from_str::<Value>(result["content"][0]["text"].str()).unwrap(), result["structuredContent"]);
    assert_eq!((&result["isError"], &result["structuredContent"]["ok"]), (&json!(!ok), &json!(ok)), "{result}");
}

#[test]
fn the_revisions_with_a_handshake_work_on_both_transports() {
    let (lab, _board) = Lab::with_board("");
    for revision in LEGACY {
        let mut client = Stdio::spawn(lab.command(&["mcp"]));
        assert_has!(client.initialize(revision)["result"], {"protocolVersion": revision});
        assert_envelope(&client.request("tools/call", json!({"name": "serial_read"}))["result"], true);
        let call = post(&lab, request(2, "tools/call", json!({"name": "serial_read", "arguments": {"bad": 1}})));
        let call = call.header("mcp-session-id", open_session(&lab, revision)).header("mcp-protocol-version", revision);
        assert_envelope(&call.send().unwrap().json::<Value>().unwrap()["result"], false);
    }
}

#[test]
fn the_revision_without_one_does_too() {
    let (lab, _board) = Lab::with_board("");
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
    let params = json!({"name": "serial_read", "arguments": {}, "_meta": meta});
    assert_envelope(&Stdio::spawn(lab.command(&["mcp"])).request("tools/call", params.clone())["result"], true);
    let call = post(&lab, request(1, "tools/call", params)).header("mcp-protocol-version", "2026-07-28");
    let response = call.header("mcp-method", "tools/call").header("mcp-name", "serial_read").send().unwrap();
    assert!(!response.headers().contains_key("mcp-session-id"));
    assert_envelope(&response.json::<Value>().unwrap()["result"], true);
}

#[test]
fn every_tool_has_all_four_annotations_and_refuses_unknown_arguments() {
    let (lab, _board) = Lab::with_board("");
    let listed = lab.stdio(&[]).request("tools/list", json!({}))["result"]["tools"].take();
    for tool in listed.as_array().unwrap() {
        let hints = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];
        assert!(hints.iter().all(|hint| tool["annotations"][hint].is_boolean()), "{tool}");
        assert_has!(tool["inputSchema"], {"type": "object", "additionalProperties": false});
        assert!(
            tool["inputSchema"]["properties"]
                .as_object()
                .unwrap()
                .values()
                .all(|property| property["type"].is_string()),
            "{tool}"
        );
    }
    assert!(listed.as_array().unwrap().len() >= 14);
}

fn count_waits(lab: &Lab, phase: &str) -> usize {
    lab.events("dut", "expect").iter().filter(|event| event["phase"] == phase).count()
}

#[test]
fn on_http_a_cancellation_reaches_its_own_sessions_call_only() {
    let (lab, board) = Lab::with_board("");
    let sessions = [(); 2].map(|()| open_session(&lab, LEGACY[3]));
    let wait = request(7, "tools/call", json!({"name": "serial_expect", "arguments": {"pattern": "go"}}));
    let [first, second] = std::thread::scope(|scope| {
        let calls = sessions
            .each_ref()
            .map(|id| scope.spawn(|| post(&lab, wait.clone()).header("mcp-session-id", &*id).send().unwrap()));
        until("both are pending", || count_waits(&lab, "started") == 2);
        let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}});
        assert_eq!(post(&lab, cancel).header("mcp-session-id", &sessions[0]).send().unwrap().status(), 202);
        until("one is cancelled", || count_waits(&lab, "cancelled") == 1);
        board.print("go");
        calls.map(|call| call.join().unwrap().json::<Value>().unwrap()["result"]["structuredContent"].take())
    });
    first.error("cancelled");
    second.data();
}

#[test]
fn a_client_that_vanishes_takes_its_wait_with_it() {
    let (lab, _board) = Lab::with_board("");
    let wait = json!({"pattern": "go", "respond": "x", "timeout_ms": 600_000});
    let mut client = lab.stdio(&[]);
    client.send("tools/call", json!({"name": "serial_expect", "arguments": wait}));
    let command = Owned(lab.command(&["call", "serial_expect", &wait.to_string()]).spawn().unwrap());
    until("both are pending", || count_waits(&lab, "started") == 2);
    drop((client, command));
    until("both are cancelled", || count_waits(&lab, "cancelled") == 2);
}

/// The broker that `mcp` started for this lab.
struct OnDemand(Pid);

impl Drop for OnDemand {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::KILL);
    }
}

#[test]
fn clients_that_start_at_once_share_one_broker_that_outlives_them() {
    let lab = Lab::new();
    let board = lab.plug("dut");
    // Deeper than a socket's address can be.
    let state = "deep/".repeat(30);
    lab.write(
        "config.toml",
        format!("state_dir = \"{state}\"\nadb.enabled = false\nserial.allow = []\n{}", Lab::entry("dut")),
    );
    let mut writer = lab.command(&["mcp"]);
    writer.env("MCP_ALLOW_WRITE", "1");
    let mut clients = [writer, lab.command(&["mcp"]), lab.command(&["mcp"])].map(Stdio::spawn);
    clients.iter_mut().for_each(|client| drop(client.initialize(LEGACY[3])));
    let read = |name: &str| std::fs::read_to_string(lab.path(&state).join(name)).unwrap();
    let _broker = OnDemand(Pid::from_raw(read("lock").trim().parse().unwrap()).unwrap());
    let [mut writer, mut reader, _] = clients;
    writer.call("serial_send", json!({"text": "hello"})).data();
    board.gets("hello");
    reader.call("serial_send", json!({"text": "x"})).error("write_disabled");
    writer.process.0.stdin.take();
    assert_eq!(writer.process.exit_code(), Some(0));
    reader.call("serial_read", json!({})).data();
    assert!(!read("broker.log").contains("http://"));
}

#[test]
fn when_the_broker_stops_a_pending_call_is_answered_and_the_relay_ends() {
    let (mut lab, _board) = Lab::with_board("");
    let mut client = lab.stdio(&[]);
    client.send("tools/call", json!({"name": "serial_send", "arguments": {"text": "reboot\n", "expect": "never"}}));
    until("it is pending", || count_waits(&lab, "started") == 1);
    lab.stop();
    assert_has!(client.next()["result"]["structuredContent"]["error"], {"effect": "done"});
    assert_eq!(client.process.exit_code(), Some(1));
}

#[test]
fn a_devices_output_is_a_resource_that_tells_its_subscribers() {
    let (lab, board) = Lab::with_board("");
    let (mut client, output) = (lab.stdio(&[]), json!({"uri": "dutbroker://dut/output"}));
    assert_eq!(client.request("resources/list", json!({}))["result"]["resources"][1]["uri"], output["uri"]);
    assert!(client.request("resources/subscribe", output.clone())["result"].is_object());
    lab.hear(&board, "news\r\n");
    assert_has!(client.next(), {"method": "notifications/resources/updated", "params": output});
    assert_eq!(client.request("resources/read", output)["result"]["contents"][0]["text"], "news\n");
    assert!(
        client.request("resources/read", json!({"uri": "dutbroker://dut/status"})).to_string().contains("connected")
    );
    assert!(client.request("resources/read", json!({"uri": "dutbroker://other/status"}))["error"].is_object());
    let prompt = client.request("prompts/get", json!({"name": "triage_crash", "arguments": {"device": "dut"}}));
    assert!(prompt["result"]["messages"][0]["content"]["text"].str().contains("why dut crashed"));
}
