//! The part of uiautomator2's server that the broker uses, on the simulated phone. No jar is run.

use super::hierarchy::hierarchy;
use super::phone::{Phone, Stop};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

/// Answers one HTTP request.
pub fn exchange(mut stream: &TcpStream, phone: &Mutex<Phone>) -> io::Result<()> {
    let mut reader = BufReader::new(stream.take(1 << 20));
    let head: Vec<String> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0);
    let request: Value = serde_json::from_reader(reader.take(length)).unwrap_or_default();
    let body = match head.first().and_then(|line| line.split(' ').nth(1)) {
        Some("/ping") => "pong".into(),
        Some("/jsonrpc/0") => {
            match call(&mut phone.lock(), request["method"].as_str().unwrap_or_default(), &request["params"]) {
                Ok(result) => json!({"result": result}).to_string(),
                Err(Stop::Failed(message)) => json!({"error": {"code": -32601, "message": message}}).to_string(),
                Err(_) => return Ok(()),
            }
        }
        Some("/stop") => {
            phone.lock().agent_running = false;
            return Ok(());
        }
        _ => return Ok(()),
    };
    stream.write_all(format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes())
}

fn call(phone: &mut Phone, method: &str, parameters: &Value) -> Result<Value, Stop> {
    let (number, text) = (|at: usize| parameters[at].as_u64().unwrap_or(0), parameters[1].as_str().unwrap_or_default());
    match method {
        "dumpWindowHierarchy" => return Ok(hierarchy(&phone.apps).into()),
        "getClipboard" => return Ok(phone.clipboard.as_str().into()),
        "getText" => return Ok(phone.apps.fields[0].as_str().into()),
        "click" => phone.tap(number(0) as u32, number(1) as u32)?,
        "swipe" => {}
        "pressKeyCode" => phone.press(number(0)),
        "pasteClipboard" => phone.press(279),
        "setText" => phone.apps.edit(|field| *field = text.into()),
        "setClipboard" => phone.clipboard = text.into(),
        _ => return Err(Stop::Failed("method not found".into())),
    }
    Ok(true.into())
}
