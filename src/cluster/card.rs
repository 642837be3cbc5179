//! What is needed to choose a device, wherever it is.

use dutbroker_actors::device::Labels;
use dutbroker_actors::directory::Handle;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::sync::Arc;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub name: String,
    #[serde(skip)]
    pub host: Arc<str>,
    pub kind: Cow<'static, str>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// A phone's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// A board's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Card>,
    /// Its log has reached at least this.
    pub cursor: u64,
}

impl Card {
    pub fn of(handle: &Handle, host: &Arc<str>) -> Self {
        Self {
            name: handle.device().name.clone(),
            host: host.clone(),
            kind: handle.kind().into(),
            labels: handle.labels(),
            serial: if let Handle::Phone(phone) = handle { Some(phone.spec().serial.clone()) } else { None },
            members: handle.members().iter().map(|member| Self::of(member, host)).collect(),
            cursor: handle.device().journal.head(),
        }
    }

    pub fn placed(mut self, host: &Arc<str>) -> Self {
        (self.host, self.members) = (host.clone(), self.members.into_iter().map(|card| card.placed(host)).collect());
        self
    }

    pub fn without_cursor(&self) -> Self {
        Self { cursor: 0, members: self.members.iter().map(Self::without_cursor).collect(), ..self.clone() }
    }

    pub fn address(&self) -> String {
        format!("{}@{}", self.name, self.host)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        match (self.labels.get(key), key) {
            (Some(value), _) => Some(value),
            (None, "kind") => Some(&self.kind),
            (None, "host") => Some(&self.host),
            _ => None,
        }
    }
}
