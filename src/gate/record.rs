//! Writes each call to the audit and the metrics.

use super::secrets::mask_passwords;
use super::{Answer, Caller, Gate};
use crate::config::Settings;
use crate::tools::{Access, Reply, Tool};
use dutbroker_actors::call::Call;
use dutbroker_actors::directory::Handle;
use dutbroker_actors::error::excerpt;
use dutbroker_actors::events::{Body, CallRecord};
use dutbroker_actors::writes::{Effect, Fresh};
use dutbroker_actors::{Code, Error, Result};
use metrics::{counter, histogram};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::sync::Arc;
use std::time::Instant;

/// What these carry to a device is recorded with the write, where it is known whether it is a secret.
pub const PAYLOADS: [&str; 4] = ["text", "data_base64", "respond", "command"];
const LONGEST_ARGUMENT: usize = 1024;
/// Whoever can reach the port must not be able to fill the disk.
const STRANGERS_PER_SECOND: u32 = 20;

pub struct Attempt {
    pub tool: &'static Tool,
    pub call: Arc<Call>,
    pub began: Instant,
    pub arguments: Value,
    pub device: Option<Handle>,
    /// `name@host`, once it has been passed on.
    pub remote: Option<String>,
    /// It passed the gate, so it is recorded with its device and not among the refusals.
    pub admitted: bool,
    pub fresh: Option<Fresh>,
}

/// The arguments as they may be recorded. Each of `steps` is recorded as a call of its own.
pub fn redact(tool: &Tool, arguments: &Value, settings: &Settings) -> Value {
    let shown = |(name, value): (&String, &Value)| {
        let hidden = tool.property(name).is_none()
            || ["lease", "steps"].contains(&&**name)
            || (tool.access.may_change() && tool.name != "de_tap_text" && PAYLOADS.contains(&&**name));
        let value = match value {
            Value::String(text) if hidden => format!("({} bytes)", text.len()).into(),
            _ if hidden => "(not recorded)".into(),
            _ => without_passwords(value, &settings.passwords),
        };
        (mask_passwords(excerpt(name), &settings.passwords), value)
    };
    Value::Object(arguments.as_object().into_iter().flatten().take(32).map(shown).collect())
}

fn without_passwords(value: &Value, passwords: &[String]) -> Value {
    match value {
        Value::String(text) => {
            let text = mask_passwords(text, passwords);
            text[..text.floor_char_boundary(LONGEST_ARGUMENT)].into()
        }
        Value::Array(items) => items.iter().take(32).map(|item| without_passwords(item, passwords)).collect(),
        Value::Object(fields) => {
            fields.iter().take(32).map(|(name, value)| (excerpt(name), without_passwords(value, passwords))).collect()
        }
        _ => value.clone(),
    }
}

#[derive(Default)]
pub struct Throttle(Mutex<Option<(Instant, u32)>>);

impl Throttle {
    fn admits(&self) -> bool {
        let mut window = self.0.lock();
        let (since, count) = window.filter(|(since, _)| since.elapsed().as_secs() == 0).unwrap_or((Instant::now(), 0));
        *window = Some((since, count.saturating_add(1)));
        count < STRANGERS_PER_SECOND
    }
}

fn count(tool: &'static str, code: Option<Code>) {
    counter!("dutbroker_calls_total", "tool" => tool, "code" => code.map_or("ok".into(), |code| code.to_string()))
        .increment(1);
}

impl Gate {
    pub(super) async fn conclude(&self, caller: &Caller, attempt: Attempt, outcome: Result<Reply>) -> Answer {
        let Attempt { tool, call, began, arguments, device, remote, admitted, fresh } = attempt;
        let effect = match (&remote, &outcome) {
            (None, _) => call.effect(),
            (Some(_), Ok(reply)) if reply.data["write_id"].is_null() && tool.access != Access::Change => Effect::None,
            (Some(_), Ok(_)) => Effect::Done,
            (Some(_), Err(error)) => {
                error.details.get("effect").and_then(|effect| Effect::deserialize(effect).ok()).unwrap_or(Effect::Maybe)
            }
        };
        let (code, mut answer) = (outcome.as_ref().err().map(|error| error.code), Answer::from(outcome));
        let record = CallRecord {
            tool: tool.name.into(),
            via: caller.via.name().into(),
            device: device.as_ref().map(|handle| handle.device().name.clone()).or(remote),
            arguments,
            ok: code.is_none(),
            code,
            effect: tool.access.may_change().then_some(effect),
            duration_us: began.elapsed().as_micros() as u64,
            answer: fresh
                .as_ref()
                .filter(|_| code.is_none() || call.effect() != Effect::None)
                .map(|_| answer.envelope.clone()),
        };
        let journal =
            device.as_ref().filter(|_| admitted).map_or(&self.farm.journal, |handle| &handle.device().journal);
        let seq = journal.append(Body::Call(record.into()), Some(&call.origin));
        if let Some(fresh) = fresh {
            fresh.answered(seq, code.is_none()).await;
        }
        let news =
            device.filter(|_| admitted).map(|handle| handle.device().take_news(&call.origin)).unwrap_or_default();
        if !news.is_empty() {
            answer.envelope[if code.is_none() { "data" } else { "error" }]["incidents"] = serde_json::json!(news);
        }
        count(tool.name, code);
        histogram!("dutbroker_call_duration_seconds", "tool" => tool.name).record(began.elapsed());
        answer
    }

    /// Records a request that never reached a tool. `what` is the tool or the route that it asked for.
    pub fn refuse(&self, caller: &Caller, what: &str, error: Error) -> Answer {
        count("none", Some(error.code));
        if error.code != Code::Unauthorized || self.strangers.admits() {
            self.note(caller, what, None, Some(error.code));
        }
        Err(error).into()
    }

    /// Records a request that is no tool call in the broker's log.
    pub fn note(&self, caller: &Caller, what: &str, device: Option<&str>, code: Option<Code>) {
        let record = CallRecord {
            tool: self.discreet(what),
            via: caller.via.name().into(),
            device: device.map(|device| self.discreet(device)),
            arguments: Map::new().into(),
            ok: code.is_none(),
            code,
            effect: None,
            duration_us: 0,
            answer: None,
        };
        self.farm.journal.append(Body::Call(record.into()), Some(&self.origin(caller).into()));
    }
}
