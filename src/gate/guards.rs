//! Guard rails: calls that are refused, or held until a person approves. They stop accidents, not adversaries.

use super::DeviceList;
use super::record::PAYLOADS;
use super::secrets::mask_passwords;
use crate::tools::{Context, decode_base64};
use dutbroker_actors::error::excerpt;
use dutbroker_actors::events::{Body, LinePattern};
use dutbroker_actors::{Code, Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::time::Duration;
use tokio::sync::oneshot;

const MOST_HELD: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Refuse,
    Approve,
}

pub struct Guard {
    pub devices: Option<DeviceList>,
    pub tools: Option<Vec<String>>,
    pub pattern: Option<(String, LinePattern)>,
    pub verdict: Verdict,
    pub patience: Duration,
}

impl Guard {
    pub fn stops(&self, device: &str, host: &str, tool: &str, payload: &str) -> bool {
        self.devices.as_ref().is_none_or(|devices| devices.has(device, host))
            && self.tools.as_ref().is_none_or(|tools| tools.iter().any(|guarded| guarded == tool))
            && self.pattern.as_ref().is_none_or(|(_, pattern)| pattern.is_match(payload))
    }
}

#[derive(Clone, Serialize)]
pub struct Held {
    pub id: String,
    pub device: String,
    principal: String,
    tool: &'static str,
    text: String,
}

/// Takes whether the call may go on, and who said so.
type Decision = oneshot::Sender<(bool, String)>;

#[derive(Default)]
pub struct Approvals(Mutex<Vec<(Held, Decision)>>);

impl Approvals {
    pub fn pending(&self) -> Vec<Held> {
        let mut held = self.0.lock();
        held.retain(|(_, answer)| !answer.is_closed());
        held.iter().map(|(held, _)| held.clone()).collect()
    }

    /// Returns whether the call was still waiting.
    pub fn answer(&self, id: &str, approved: bool, principal: &str) -> bool {
        let answer = self.0.lock().extract_if(.., |(held, _)| held.id == id).next();
        answer.is_some_and(|(_, answer)| answer.send((approved, principal.into())).is_ok())
    }
}

/// What a call would send, a line to each Enter.
fn payload(arguments: &Value) -> String {
    let text = |name: &str| match arguments[name].as_str() {
        Some(encoded) if name == "data_base64" => {
            decode_base64(encoded).ok().map(|bytes| String::from_utf8_lossy(&bytes).into())
        }
        text => text.map(String::from),
    };
    let parts: Vec<String> =
        PAYLOADS.into_iter().chain(["target", "value", "package", "file", "key", "action"]).filter_map(text).collect();
    parts.join("\n").replace('\r', "\n")
}

/// Returns once a call that changes its device may go on.
pub(super) async fn pass(context: &Context, arguments: &Value) -> Result<()> {
    let (device, call, text) = (context.device(), &context.call, payload(arguments));
    let board = context.gate.farm.directory.board_of(&device.name);
    let names = || [&device.name].into_iter().chain(board.as_ref().map(|board| &board.device.name));
    let applies = |guard: &&Guard| names().any(|name| guard.stops(name, &context.settings.host, call.tool, &text));
    let Some(guard) = context.settings.guards.iter().filter(applies).min_by_key(|guard| guard.verdict) else {
        return Ok(());
    };
    let (rule, approvals) = (guard.pattern.as_ref().map_or(call.tool, |(source, _)| source), &context.gate.approvals);
    if guard.verdict == Verdict::Refuse {
        return Err(Code::DeviceNotAllowed.because(format!(
            "A guard on {} refuses `{rule}`. Do not work around it: ask the broker's owner.",
            device.name
        )));
    } else if approvals.pending().len() >= MOST_HELD {
        return Err(Code::RateLimited.because(format!("{MOST_HELD} calls are waiting for approval. Try later.")));
    }
    let text = if arguments["secret"] == true {
        "(secret)".into()
    } else {
        mask_passwords(&text, &context.settings.passwords)
    };
    let (id, (answer, answered)) = (dutbroker_actors::random_id(3), oneshot::channel());
    let note = |label| device.journal.append(Body::Marker { label }, Some(&call.origin));
    note(format!("{} is held for approval as {id}, by the guard `{}`.", call.tool, excerpt(rule)));
    approvals.0.lock().push((
        Held {
            id: id.clone(),
            device: device.name.clone(),
            principal: call.origin.principal.clone(),
            tool: call.tool,
            text,
        },
        answer,
    ));
    let answered = call
        .cancel
        .run_until_cancelled(tokio::time::timeout(guard.patience, answered))
        .await
        .ok_or_else(Error::cancelled)?;
    let (approved, by) = answered.ok().and_then(Result::ok).ok_or_else(|| {
        Code::Timeout.because(format!(
            "`{rule}` needs a person's approval, and none came. Ask one to watch `dutbroker approve`, and call again."
        ))
    })?;
    note(format!("{id} was {} by {by}.", if approved { "approved" } else { "denied" }));
    approved
        .then_some(())
        .ok_or_else(|| Code::DeviceNotAllowed.because(format!("{by} denied it. Do not work around that.")))
}
