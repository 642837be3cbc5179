//! What an event is, in memory, in an answer and on disk.

use crate::audit::Checkpoint;
use crate::device::Status;
use crate::error::Code;
use crate::writes::{Effect, WriteStatus};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use std::sync::Arc;

pub const SCHEMA_VERSION: u8 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// The first number that the event takes. It comes first in a record, so that a segment can be bisected.
    pub seq: u64,
    #[serde(flatten)]
    pub body: Body,
    #[serde(flatten)]
    pub origin: Option<Arc<Origin>>,
    pub time: Timestamp,
    pub mono_us: u64,
    pub session_id: Arc<str>,
    pub connection_epoch: u32,
    pub schema_version: u8,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Body {
    Rx(Chunk),
    Tx(Data),
    Write(Box<WriteRecord>),
    Expect {
        phase: WaitPhase,
        /// Where the wait began, or where its match ended.
        cursor: u64,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        patterns: Vec<String>,
    },
    State {
        status: Status,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        problem: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        identity: Option<Box<Value>>,
    },
    Marker {
        label: String,
    },
    Incident(Box<crate::incidents::Incident>),
    Call(Box<CallRecord>),
    Error {
        code: Code,
        message: String,
    },
    /// The numbers `from..=to` are not in the log.
    Gap {
        from: u64,
        to: u64,
        cause: GapCause,
    },
    Checkpoint {
        checkpoint: Box<Checkpoint>,
    },
    Pruned {
        device: String,
        segments: Vec<String>,
    },
}

impl Body {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Rx(_) => "rx",
            Self::Tx(_) => "tx",
            Self::Write(_) => "write",
            Self::Expect { .. } => "expect",
            Self::State { .. } => "state",
            Self::Marker { .. } => "marker",
            Self::Incident(_) => "incident",
            Self::Call(_) => "call",
            Self::Error { .. } => "error",
            Self::Gap { .. } => "gap",
            Self::Checkpoint { .. } => "checkpoint",
            Self::Pruned { .. } => "pruned",
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitPhase {
    Started,
    Matched,
    Timeout,
    Cancelled,
    Failed,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GapCause {
    Crash,
    AuditUnavailable,
}

impl GapCause {
    pub fn says(self) -> &'static str {
        match self {
            Self::Crash => "were reserved when the broker crashed; its last moments may be missing",
            Self::AuditUnavailable => "were not recorded, because the disk was full or stalled",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActorKind {
    Model,
    User,
    Task,
    #[default]
    System,
}

/// Who caused an event.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Origin {
    pub actor: ActorKind,
    pub principal: String,
    /// The name that the caller gave itself. Nothing vouches for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
    /// The host that the caller is connected to, if that is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forwarded_by: Option<String>,
    pub call_id: String,
    /// Tells apart the agents of one principal, where the transport can.
    #[serde(skip)]
    pub connection: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteRecord {
    pub write_id: String,
    pub tool: String,
    #[serde(flatten)]
    pub status: WriteStatus,
    /// On `started`: what is about to be sent, masked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payload: Option<Data>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallRecord {
    pub tool: String,
    pub via: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    pub arguments: Value,
    pub ok: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
    pub duration_us: u64,
    /// Kept for calls with a `write_id`, so that a repeat can be given the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<Value>,
}

/// Exact bytes. They are stored as `text` when they are UTF-8, so that `grep` works, and otherwise as `data_base64`.
#[derive(Clone, Debug, Default)]
pub struct Data(pub Bytes);

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(1))?;
        match str::from_utf8(&self.0) {
            Ok(text) => map.serialize_entry("text", text)?,
            Err(_) => map.serialize_entry("data_base64", &BASE64_STANDARD.encode(&self.0))?,
        }
        map.end()
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Stored {
            text: Option<String>,
            data_base64: Option<String>,
        }
        match Stored::deserialize(deserializer)? {
            Stored { text: Some(text), .. } => Ok(Self(text.into())),
            Stored { data_base64: Some(encoded), .. } => {
                BASE64_STANDARD.decode(encoded).map(|bytes| Self(bytes.into())).map_err(serde::de::Error::custom)
            }
            _ => Err(serde::de::Error::missing_field("text")),
        }
    }
}

/// Bytes received one after the other. Reads close in time share a chunk, which keeps the log small.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Chunk {
    #[serde(flatten)]
    pub data: Data,
    /// `(offset, ms)`: the bytes from `offset` on came `ms` after the event's time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arrivals: Vec<(u32, u32)>,
}

/// Which events a reader needs. It may be given others too.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    All,
    /// Received bytes, and what interrupts them.
    Heard,
}

impl Scope {
    pub(crate) const HEARD_KINDS: [&str; 3] = ["rx", "state", "gap"];
}

impl Event {
    pub(super) fn is_heard(&self) -> bool {
        matches!(self.body, Body::Rx(_) | Body::State { .. } | Body::Gap { .. })
    }

    pub fn received(&self) -> Option<&Bytes> {
        match &self.body {
            Body::Rx(chunk) => Some(&chunk.data.0),
            _ => None,
        }
    }

    /// The last number that a gap stands for.
    pub(crate) fn gap_end(&self) -> Option<u64> {
        if let Body::Gap { to, .. } = self.body { Some(to) } else { None }
    }

    /// The last number that the event takes.
    pub fn last_seq(&self) -> u64 {
        self.seq + self.received().map_or(0, |bytes| (bytes.len() as u64).saturating_sub(1))
    }

    /// The part of an `rx` event within `range` of its bytes, timed by its own first byte.
    pub fn slice(&self, range: std::ops::Range<usize>) -> Event {
        match &self.body {
            Body::Rx(chunk) => self.part(range.start, chunk.data.0.slice(range), &chunk.arrivals),
            _ => self.clone(),
        }
    }

    /// An `rx` event in the pieces in which it arrived.
    pub fn arrivals(&self) -> Vec<Event> {
        let Body::Rx(chunk) = &self.body else { return Vec::new() };
        let length = chunk.data.0.len();
        let starts = || chunk.arrivals.iter().map(|&(offset, _)| (offset as usize).min(length));
        let ranges = [0].into_iter().chain(starts()).zip(starts().chain([length]));
        ranges.filter(|(start, end)| start < end).map(|(start, end)| self.slice(start..end)).collect()
    }

    pub(super) fn part(&self, offset: usize, bytes: Bytes, arrivals: &[(u32, u32)]) -> Event {
        let (start, end) = (offset as u32, (offset + bytes.len()) as u32);
        let (earlier, later) = arrivals.split_at(arrivals.partition_point(|&(at, _)| at <= start));
        let delay = earlier.last().map_or(0, |&(_, ms)| ms);
        let within = later.iter().take_while(|&&(at, _)| at < end);
        let arrivals = within.map(|&(at, ms)| (at - start, ms.saturating_sub(delay))).collect();
        Event {
            seq: self.seq + offset as u64,
            body: Body::Rx(Chunk { data: Data(bytes), arrivals }),
            origin: None,
            time: self.time + SignedDuration::from_millis(delay.into()),
            mono_us: self.mono_us + u64::from(delay) * 1000,
            session_id: self.session_id.clone(),
            ..*self
        }
    }

    /// Roughly the memory that the event holds.
    pub fn weight(&self) -> usize {
        size_of::<Self>()
            + match &self.body {
                Body::Rx(chunk) => chunk.data.0.len() + size_of_val(&*chunk.arrivals),
                Body::Tx(data) => data.0.len(),
                Body::Write(write) => 200 + write.payload.as_ref().map_or(0, |data| data.0.len()),
                Body::Expect { patterns, .. } => patterns.iter().map(String::len).sum(),
                Body::Marker { label } => label.len(),
                Body::Incident(incident) => incident.line.len() + incident.excerpt.len(),
                Body::Call(call) => 300 + weight(&call.arguments) + call.answer.as_ref().map_or(0, weight),
                Body::Checkpoint { checkpoint } => 200 * checkpoint.heads.len(),
                _ => 200,
            }
    }
}

fn weight(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(fields) => fields.iter().map(|(key, value)| key.len() + weight(value)).sum(),
            _ => 0,
        }
}
