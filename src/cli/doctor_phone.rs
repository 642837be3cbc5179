//! `doctor --phone`: tries each way of reaching a phone through the running broker. All it changes is to wake it.

use super::client::{Client, data};
use super::doctor::{Finding, Level, found};
use anyhow::Result;
use dutbroker_actors::{Code, Error};
use serde_json::{Value, json};
use std::time::Instant;

type Summary = fn(&Value) -> String;

fn count(list: &Value) -> usize {
    list.as_array().map_or(0, Vec::len)
}

const CHECKS: [(&str, &str, Summary); 9] = [
    ("display", "de_screen_state", |data| format!("the screen is {}", data["screen_state"])),
    ("input", "de_wake", |_| "it took the wake key".into()),
    ("screenshot", "de_screenshot", |data| format!("{} by {}", data["width"], data["height"])),
    ("tree", "de_ui_tree", |data| format!("{} elements", data["outline"].as_str().unwrap_or_default().lines().count())),
    ("foreground", "de_foreground_app", |data| data["package"].to_string()),
    ("apps", "de_list_apps", |data| format!("{} can be opened", count(&data["packages"]))),
    ("logcat", "de_logcat", |data| format!("{} lines", count(&data["lines"]))),
    ("clipboard", "de_read_clipboard", |_| "it can be read".into()),
    ("ocr", "de_ocr", |data| format!("{} lines", count(&data["lines"]))),
];

pub async fn examine(client: &Client, phone: &str) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (subject, tool, summary) in CHECKS {
        let began = Instant::now();
        let outcome = data(client.call(tool, json!({"serial": phone}).to_string()).await?);
        let ms = began.elapsed().as_millis();
        findings.push(match outcome.map_err(anyhow::Error::downcast::<Error>) {
            Ok(data) => match data["note"].as_str() {
                Some(note) => found(Level::Warning, subject, note, ""),
                None => found(Level::Ok, subject, format!("{} ({ms} ms)", summary(&data)), ""),
            },
            Err(error) => match error? {
                Error { code: Code::Unsupported | Code::WriteDisabled, message, .. } => {
                    found(Level::Warning, subject, message, "")
                }
                // Without its display, nothing else will work.
                error if findings.is_empty() => return Ok(vec![found(Level::Problem, phone, error.message, "")]),
                error => found(Level::Problem, subject, error.message, ""),
            },
        });
    }
    Ok(findings)
}
