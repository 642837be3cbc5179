//! Where a write stands, and what that means for a caller who wants to try again.

use crate::error::{Code, Error};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Queued,
    Started,
    Committed,
    Failed,
}

/// Only `None` is safe to retry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    #[default]
    None,
    Maybe,
    Done,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WriteStatus {
    pub phase: Phase,
    pub effect: Effect,
    pub byte_length: usize,
    /// An upper bound, unless the write is committed.
    pub bytes_written: usize,
    /// From before the write, so that a reply is found after it.
    pub cursor: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
}

impl WriteStatus {
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Committed | Phase::Failed)
    }

    /// For an answer. A write that is still to be sent has no `effect`, since `none` would say that it is safe to repeat.
    pub fn shown(&self) -> serde_json::Map<String, serde_json::Value> {
        let mut fields = serde_json::json!(self).as_object().cloned().unwrap_or_default();
        fields.retain(|name, _| name != "effect" || self.is_over() || self.effect != Effect::None);
        fields
    }

    /// Ends the write because of `cause`, and returns what its caller is told.
    pub fn interrupt(&mut self, cause: Error) -> Error {
        let error = match self.effect {
            Effect::Done => return cause,
            Effect::None => cause,
            Effect::Maybe => Error { code: Code::WriteAmbiguous, ..cause.clone() }.with("cause", cause.code).and(
                "Some or all of the write may have reached the device, and the rest never will. \
                 Do not simply repeat it: look at the device first.",
            ),
        };
        (self.phase, self.code) = (Phase::Failed, Some(error.code));
        error
    }
}
