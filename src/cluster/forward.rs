//! Has another host make a call.

use super::Cluster;
use super::serve::Request;
use super::wire::{Channel, Kind, SILENCE, WINDOW};
use crate::gate::{Answer, Caller};
use crate::tools::{Reply, Tool};
use dutbroker_actors::call::Updates;
use dutbroker_actors::writes::Key;
use dutbroker_actors::{Code, Error, Result};
use serde_json::Value;
use std::collections::VecDeque;
use std::pin::pin;

const MOST_KEYS: usize = 4096;

/// The newest `write_id`s that went to other hosts, and may have had an effect there.
pub type SentKeys = parking_lot::Mutex<VecDeque<Key>>;

pub struct Errand<'a> {
    pub host: &'a str,
    pub caller: Caller,
    pub tool: &'static Tool,
    pub arguments: Value,
    pub updates: Option<&'a Updates>,
}

/// The answer's JSON, then a line end and its picture if it has one.
fn decode(message: &[u8]) -> Option<Result<Reply>> {
    let (json, picture) = message.split_at(memchr::memchr(b'\n', message).unwrap_or(message.len()));
    let data = Answer { envelope: serde_json::from_slice(json).ok()?, jpeg: None }.into_data();
    Some(data.map(|data| Reply { data, jpeg: picture.get(1..).map(Vec::from) }))
}

async fn converse(channel: &mut Channel, updates: Option<&Updates>, cancelled: impl Future) -> Option<Result<Reply>> {
    let (mut waiting, mut cancelled, mut is_cancelled) = (VecDeque::<Value>::new(), pin!(cancelled), false);
    let room = async || updates?.reserve().await.ok();
    let answer = loop {
        tokio::select! {
            biased;
            room = room(), if !waiting.is_empty() => {
                room.zip(waiting.pop_front()).into_iter().for_each(|(room, update)| room.send(update));
                channel.send(Kind::Ack, b"").await?;
            }
            _ = &mut cancelled, if !is_cancelled => {
                is_cancelled = true;
                channel.send(Kind::Cancel, b"").await?;
            }
            message = channel.receive() => match message? {
                (Kind::Update, update) if waiting.len() < 2 * WINDOW => waiting.push_back(serde_json::from_slice(&update).ok()?),
                (Kind::Answer, answer) => break decode(&answer)?,
                _ => return None,
            },
        }
    };
    // A stream's answer has a cursor that lies beyond its last updates.
    for (updates, update) in updates.filter(|_| !is_cancelled).into_iter().cycle().zip(waiting) {
        tokio::select! { _ = updates.send(update) => {}, _ = &mut cancelled => break }
    }
    Some(answer)
}

/// Whether the error stands for a host that gave no answer, and is not that host's own.
pub fn is_silence(error: &Error) -> bool {
    error.details.contains_key("host")
}

fn lost(host: &str, tool: &Tool, write_id: Option<String>) -> Error {
    let cause = format!("{host} was silent for {} s, or NATS lost a message.", SILENCE.as_secs());
    let error = match write_id {
        None if tool.access.may_change() => Code::DeviceOffline.because(cause).with("effect", "none"),
        None => Code::DeviceOffline.because(cause).and("See farm_status."),
        Some(write_id) => Code::WriteAmbiguous
            .because(cause)
            .and("The write may have happened, and is not sent again. Once the host is back, write_status tells.")
            .with("effect", "maybe")
            .with("write_id", write_id),
    };
    error.with("host", host)
}

impl Cluster {
    fn unreachable(&self, host: &str) -> Error {
        let cause = match self.is_connected() {
            true => format!("{host} is unreachable. Check its broker, and its connection to NATS."),
            false => format!("{host} is unreachable, because this broker has lost NATS. Its own devices still work."),
        };
        Code::DeviceOffline.because(cause).with("host", host).with("effect", "none")
    }

    /// `caller` has its `call_id` set. A repeat that is not made must not pass for the outcome of the first call.
    pub async fn forward(&self, errand: Errand<'_>, cancelled: impl Future) -> Result<Reply> {
        let Errand { host, caller, tool, arguments, .. } = &errand;
        let Some(write_id) = arguments["write_id"].as_str().filter(|_| tool.changes(arguments)).map(String::from)
        else {
            return self.exchange(errand, cancelled).await;
        };
        let device = tool.target.key().map(|key| &arguments[key]);
        let key = Key::new(&format!("{} {host} {device:?}", caller.principal), &write_id);
        let outcome = self.exchange(errand, cancelled).await;
        let mut sent = self.sent.lock();
        match outcome {
            Err(error) if error.details.get("effect").is_some_and(|effect| effect == "none") => {
                Err(match is_silence(&error) && sent.contains(&key) {
                    true => Error { code: Code::WriteAmbiguous, ..error }
                        .and("An earlier call had this write_id. Repeat it later for that one's outcome.")
                        .with("effect", "maybe")
                        .with("write_id", write_id),
                    false => error,
                })
            }
            outcome => {
                sent.push_front(key);
                sent.truncate(MOST_KEYS);
                outcome
            }
        }
    }

    async fn exchange(&self, errand: Errand<'_>, cancelled: impl Future) -> Result<Reply> {
        let Errand { host, mut caller, tool, arguments, updates } = errand;
        let pulse = self.members.pulse(host).filter(|_| self.is_connected() && !self.has_twin());
        let pulse = pulse.ok_or_else(|| self.unreachable(host))?;
        let busy = || {
            Code::RateLimited.because("Too many calls are under way between hosts. Try later.").with("effect", "none")
        };
        let mut channel = self.switchboard.dial(host).ok_or_else(busy)?;
        let write_id = arguments["write_id"].as_str().map(String::from).or(caller.call_id.clone());
        let write_id = write_id.filter(|_| tool.changes(&arguments));
        caller.connection = if caller.connection == 0 { 0 } else { caller.connection ^ self.instance };
        let (instance, uptime_ms, streams) = (pulse.instance, pulse.uptime_ms, updates.is_some());
        let request = Request { instance, uptime_ms, caller, tool: tool.name.into(), arguments, streams };
        let exchange = async {
            channel.send(Kind::Call, &serde_json::to_vec(&request).ok()?).await?;
            converse(&mut channel, updates, cancelled).await
        };
        exchange.await.unwrap_or_else(|| Err(lost(host, tool, write_id)))
    }
}
