//! Answers the repeat of a call that carried a `write_id`, without writing again.

use super::{Effect, Key, Phase, WriteStatus};
use crate::call::Call;
use crate::device::Device;
use crate::error::{Code, Error, Result};
use crate::events::{Body, Follower, Scope};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

pub enum Claim {
    Fresh(Fresh),
    /// The first call's outcome.
    Repeat(Result<Value>),
}

/// The right to run a call. Repeats wait until it is dropped.
pub struct Fresh {
    device: Arc<Device>,
    call: Arc<Call>,
    key: Key,
    answer: Option<(u64, bool)>,
}

impl Fresh {
    /// The answer is in the event `seq`. Returns once a crash can no longer lose it.
    pub async fn answered(mut self, seq: u64, ok: bool) {
        self.answer = Some((seq, ok));
        let journal = self.device.journal.clone();
        drop(self);
        // The write is over either way. If this is lost, a repeat is told the little that is known.
        let _ = journal.flush().await;
    }
}

impl Drop for Fresh {
    fn drop(&mut self) {
        self.device.ledger.settle(self.key, self.call.effect(), self.answer);
    }
}

impl Device {
    /// `arguments` is the digest by which a repeat is told from a reuse of the key.
    pub async fn claim(
        self: &Arc<Self>,
        call: &Arc<Call>,
        key: Key,
        arguments: Key,
        patience: Duration,
    ) -> Result<Claim> {
        loop {
            let Some(first) = self.ledger.claim(key, arguments, jiff::Timestamp::now().as_second())? else {
                return Ok(Claim::Fresh(Fresh { device: self.clone(), call: call.clone(), key, answer: None }));
            };
            let Some(running) = first.running else {
                return Ok(Claim::Repeat(self.first_outcome(call, first.answer, first.write).await));
            };
            let waited = call.cancel.run_until_cancelled(tokio::time::timeout(patience, running.cancelled())).await;
            let late = |_| Code::Timeout.because("Time ran out.");
            waited.ok_or_else(Error::cancelled).and_then(|waited| waited.map_err(late)).map_err(|error| {
                call.set_effect(Effect::Maybe);
                error.and("The first call with this write_id is still running. Repeat it later for its outcome.")
            })?;
        }
    }

    async fn first_outcome(
        &self,
        call: &Call,
        answer: Option<(u64, bool)>,
        write: Option<WriteStatus>,
    ) -> Result<Value> {
        call.set_effect(Effect::Done);
        write.inspect(|write| call.set_write(*write));
        if write.is_some_and(|write| write.effect == Effect::Maybe && write.phase == Phase::Failed) {
            return Err(Code::WriteAmbiguous.because(
                "The first write with this write_id was interrupted, and may have reached the device in part or whole. \
                 It was not sent again: look at the device first.",
            ));
        }
        let mut data = match (self.stored_answer(answer.map(|(seq, _)| seq)).await, answer) {
            (Some(mut stored), Some((_, true))) => stored["data"].take(),
            (Some(mut stored), _) => {
                call.set_effect(serde_json::from_value(stored["error"]["effect"].clone()).unwrap_or(Effect::Maybe));
                return Err(serde_json::from_value(stored["error"].take()).unwrap_or_else(|_| lost()));
            }
            // Retention or a failed disk has taken it.
            (None, Some((_, true))) => {
                json!({"write_id": call.write_id(), "phase": Phase::Queued, "answer_lost": true})
            }
            (None, _) => return Err(lost()),
        };
        // A write that was answered while it was queued has moved on since.
        if let (Some(write), Some(fields)) = (write.filter(|_| data["phase"] == "queued"), data.as_object_mut()) {
            fields.extend(write.shown());
        }
        Ok(data)
    }

    async fn stored_answer(&self, seq: Option<u64>) -> Option<Value> {
        let seq = seq?;
        match &Follower::new(&self.journal, Scope::All, seq - 1)
            .next_page()
            .await
            .ok()??
            .first()
            .filter(|e| e.seq == seq)?
            .body
        {
            Body::Call(call) => call.answer.clone(),
            _ => None,
        }
    }
}

fn lost() -> Error {
    Code::Cancelled.because(
        "The first call with this write_id was carried out, but its answer was lost. \
         It was not sent again: read the device from `cursor` to see what followed.",
    )
}
