//! What must hold for every tool, on every way in. The cases are made from the table, so a new tool is among them.

use crate::signing_in::Socket;
use crate::support::*;
use reqwest::Method;

struct Tool {
    name: String,
    /// The reference's sentence on who may call it.
    access: String,
    /// Each with its type, and whether it is required.
    arguments: Vec<(String, String, bool)>,
}

fn tools(lab: &Lab) -> Vec<Tool> {
    let reference = String::from_utf8(lab.stdout(&["tools"])).unwrap();
    let tool = |section: &str| {
        let row = |line: &str| {
            let cells: Vec<&str> = line.strip_prefix("| `")?.split(" | ").collect();
            Some((cells[0].trim_end_matches('`').into(), cells[1].into(), cells[2] == "required"))
        };
        let lines: Vec<&str> = section.lines().collect();
        Tool { name: lines[0].into(), access: lines[4].into(), arguments: section.lines().filter_map(row).collect() }
    };
    reference.split("\n## ").skip(1).map(tool).collect()
}

impl Tool {
    /// Arguments that it takes, naming the demo's devices, with which it changes one if it can.
    fn sample(&self) -> Value {
        let value = |(name, kind, required): &(String, String, bool)| {
            let value = match &**name {
                "port" | "device" => json!("board-1"),
                "serial" => json!("phone-1"),
                "board" => json!("kit"),
                "devices" => json!(["board-1"]),
                "name" => json!("smoke"),
                "steps" => json!([{"tool": "serial_send", "arguments": {"text": "x"}}]),
                "package" => json!("com.example.app"),
                "respond" | "pattern" => json!("x"),
                "timeout_ms" | "timeout" => json!(1),
                _ if !required => return None,
                _ if kind.starts_with('`') => serde_json::from_str(kind.split('`').nth(1)?).ok()?,
                _ if kind == "string" => json!("x"),
                _ => json!(1),
            };
            Some((name.clone(), value))
        };
        Value::Object(self.arguments.iter().filter_map(value).collect())
    }

    fn changes(&self) -> bool {
        self.access.contains("operator") || self.access.contains("steps")
    }

    fn names_a_device(&self) -> bool {
        self.arguments.iter().any(|(name, ..)| ["port", "device", "serial", "board", "devices"].contains(&&**name))
    }
}

/// The answers by `/api`, the console's socket, the command line and, if the tool is offered there, MCP.
fn on_every_path(lab: &Lab, token: &str, tool: &Tool, arguments: &Value) -> Vec<Value> {
    let mut cli = lab.command(&["--url", &lab.url, "call", &tool.name, &arguments.to_string()]);
    let mut answers = vec![
        lab.call_as(token, &tool.name, arguments.clone()),
        Socket::open(lab, token).unwrap().call(&tool.name, arguments.clone()),
        serde_json::from_slice(&cli.env("DUTBROKER_TOKEN", token).output().unwrap().stdout).unwrap(),
    ];
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool.name, "arguments": arguments}});
    let mcp = lab.request(Method::POST, "/mcp").header("accept", "application/json, text/event-stream");
    let mut response: Value = mcp.bearer_auth(token).json(&request).send().unwrap().json().unwrap();
    assert_eq!(response["error"].is_object(), tool.access.contains("not offered"), "{}: {response}", tool.name);
    answers.extend(response.pointer_mut("/result/structuredContent").map(Value::take));
    answers
}

fn token(lab: &Lab, words: &[&str]) -> String {
    String::from_utf8(lab.stdout(&[&["token", "create"], words].concat())).unwrap().trim().into()
}

#[track_caller]
fn assert_refused(answers: Vec<Value>, tool: &Tool, codes: &[&str]) {
    for answer in answers {
        assert!(codes.iter().any(|code| answer["error"]["code"] == *code), "{}: {answer}", tool.name);
    }
}

#[test]
fn no_role_mode_or_device_list_can_be_passed() {
    let mut lab = Lab::demo();
    let (viewer, operator) = (token(&lab, &["viewer"]), token(&lab, &["operator", "--role", "operator"]));
    let (narrow, all) = (token(&lab, &["narrow", "--role", "admin", "--devices", "board-2"]), tools(&lab));
    assert!(all.len() > 60);
    for tool in &all {
        let (arguments, streams) = (tool.sample(), tool.name.ends_with("_watch") || tool.name.ends_with("_follow"));
        let call = |token: &str| on_every_path(&lab, token, tool, &arguments);
        lab.call_as("nobody", &tool.name, arguments.clone()).error("unauthorized");
        if tool.changes() {
            assert_refused(call(&viewer), tool, &["write_disabled"]);
        } else if tool.access.starts_with("An admin") {
            [&viewer, &operator]
                .into_iter()
                .for_each(|token| assert_refused(call(token), tool, &["device_not_allowed"]));
        } else if !streams {
            let is_refusal = |answer: &Value| {
                ["write_disabled", "device_not_allowed", "internal"].iter().any(|code| answer["error"]["code"] == *code)
            };
            assert!(!call(&viewer).iter().any(is_refusal), "{}", tool.name);
        }
        if tool.name == "lease_release" || tool.name == "de_run_task" {
            assert_refused(call(&narrow), tool, &["invalid_param", "device_not_allowed"]);
        } else if tool.names_a_device() {
            assert_refused(call(&narrow), tool, &["device_not_allowed", "device_not_found"]);
        } else if !streams {
            assert!(
                !call(&narrow).iter().any(|answer| answer.to_string().contains("board-1") && answer["ok"] == true),
                "{}",
                tool.name
            );
        }
    }
    let config = std::fs::read_to_string(lab.path("state/demo.toml")).unwrap();
    lab.write("state/demo.toml", config.replace("allow_write = true", "allow_write = false"));
    lab.reload();
    let mut stdio = lab.stdio(&["--allow-write"]);
    for tool in all.iter().filter(|tool| tool.changes() && tool.name != "serial_connect") {
        let mut answers = on_every_path(&lab, &lab.token(), tool, &tool.sample());
        answers.extend(Some(stdio.call(&tool.name, tool.sample())).filter(Value::is_object));
        assert_refused(answers, tool, &["write_disabled"]);
    }
    lab.stop();
    for device in ["board-1", "board-3", "phone-1", "kit"] {
        assert!(
            lab.records(device).iter().all(|record| record["kind"] != "write" && record["kind"] != "tx"),
            "{device}"
        );
    }
}

/// Into each string that any tool takes go the board's password, a token and a lease's handle, as by a slip.
#[test]
fn no_secret_that_is_given_in_the_wrong_place_is_stored_or_shown_to_others() {
    let mut lab = Lab::demo();
    let (own, handle) = (
        token(&lab, &["own", "--role", "admin"]),
        lab.data("lease_acquire", json!({"devices": ["board-2"]}))["lease"].take(),
    );
    let secrets = ["demo-pass", &own, &lab.token(), handle.str()].map(String::from);
    for tool in
        tools(&lab).iter().filter(|tool| !["serial_disconnect", "serial_lend", "de_run_task"].contains(&&*tool.name))
    {
        for (name, ..) in tool.arguments.iter().filter(|(name, kind, _)| kind == "string" && name != "data_base64") {
            // A phone's log does not know the boards' passwords.
            let is_for_phone = tool.name.starts_with("de_");
            for secret in &secrets[usize::from(is_for_phone)..] {
                let mut arguments = tool.sample();
                arguments[name] = secret.as_str().into();
                lab.call_as(&own, &tool.name, arguments);
            }
        }
    }
    for secret in &secrets {
        lab.call_as(&own, secret, json!({secret: secret}));
        lab.call_as(&own, "serial_read", json!({secret: [secret]}));
        lab.request(Method::GET, &format!("/api/audit/{secret}")).bearer_auth(&own).send().unwrap();
        lab.request(Method::GET, &format!("/{secret}?token={secret}")).send().unwrap();
    }
    let shown = [
        lab.metrics(),
        lab.call("audit_read", json!({"limit": 10_000})).data().to_string(),
        lab.call("farm_status", json!({})).to_string(),
    ];
    lab.stop();
    let stored =
        ["audit", "writes"].map(|folder| crate::secrets::everything_in(&lab.path("state").join(folder))).concat();
    let everything =
        [&shown.join("\n"), &stored, &lab.log().replace("the password demo-pass", "")].map(String::as_str).join("\n");
    let leaks =
        everything.lines().filter(|line| line.len() < 5000 && secrets.iter().any(|secret| line.contains(secret)));
    assert!(
        secrets.iter().all(|secret| !everything.contains(secret)),
        "{:#?}",
        leaks.map(|line| &line[..line.len().min(170)]).take(9).collect::<Vec<_>>()
    );
}
