//! An MCP client on `dutbroker mcp`.

use super::{Owned, PATIENCE, Value, json};
use std::io::{BufRead, BufReader, Write};
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};

pub struct Stdio {
    pub process: Owned,
    messages: Receiver<Value>,
    last_id: u64,
}

impl Stdio {
    /// Nothing has been said yet.
    pub fn spawn(mut command: Command) -> Self {
        let mut process =
            Owned(command.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped()).spawn().unwrap());
        let (lines, (sender, messages)) = (BufReader::new(process.0.stdout.take().unwrap()).lines(), channel());
        std::thread::spawn(move || {
            lines.map_while(Result::ok).try_for_each(|line| sender.send(serde_json::from_str(&line).unwrap()))
        });
        Self { process, messages, last_id: 0 }
    }

    pub fn start(command: Command) -> Self {
        let mut client = Self::spawn(command);
        client.initialize("2025-11-25");
        client
    }

    pub fn initialize(&mut self, revision: &str) -> Value {
        let hello =
            json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        let answer = self.request("initialize", hello);
        self.say(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        answer
    }

    pub fn say(&mut self, line: impl std::fmt::Display) {
        self.process.0.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn next(&mut self) -> Value {
        self.messages.recv_timeout(PATIENCE).expect("the server answers")
    }

    /// Returns the request's id.
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.say(json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    /// The whole response.
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        std::iter::repeat_with(|| self.next()).find(|message| message["id"] == id).unwrap()
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))["result"]["structuredContent"].take()
    }
}
