//! Answers the repeat of a call that carried a `write_id`, without writing again.

use super::{Effect, Key, Phase, WriteStatus};
use crate::call::Call;
use crate::device::Device;
use crate::error::{Code, Error, Result};
use crate::events::{Body, Follower};
use serde_json::{Value, json};
use std::sync::Arc;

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
    answer_seq: Option<u64>,
}

impl Fresh {
    /// The answer is in the event `seq`. Returns once a crash can no longer lose it.
    pub async fn answered(mut self, seq: u64) {
        self.answer_seq = Some(seq);
        let journal = self.device.journal.clone();
        drop(self);
        // The write is over either way. If this is lost, a repeat is told the little that is known.
        let _ = journal.flush().await;
    }
}

impl Drop for Fresh {
    fn drop(&mut self) {
        self.device.ledger.settle(self.key, self.call.effect(), self.answer_seq);
    }
}

impl Device {
    /// `arguments` is the digest by which a repeat is told from a reuse of the key.
    pub async fn claim(self: &Arc<Self>, call: &Arc<Call>, key: Key, arguments: Key) -> Result<Claim> {
        loop {
            let Some(first) = self.ledger.claim(key, arguments, jiff::Timestamp::now().as_second())? else {
                return Ok(Claim::Fresh(Fresh { device: self.clone(), call: call.clone(), key, answer_seq: None }));
            };
            let Some(running) = first.running else {
                return Ok(Claim::Repeat(self.first_outcome(call, first.answer_seq, first.write).await));
            };
            if call.cancel.run_until_cancelled(running.cancelled()).await.is_none() {
                call.set_effect(Effect::Maybe);
                return Err(Error::cancelled().and("The first call with this write_id is still running."));
            }
        }
    }

    async fn first_outcome(&self, call: &Call, answer_seq: Option<u64>, write: Option<WriteStatus>) -> Result<Value> {
        call.set_effect(Effect::Done);
        write.inspect(|write| call.set_write(*write));
        if write.is_some_and(|write| write.effect == Effect::Maybe && write.phase == Phase::Failed) {
            return Err(Code::WriteAmbiguous.because(
                "The first write with this write_id was interrupted, and may have reached the device in part or whole. \
                 It was not sent again: look at the device first.",
            ));
        }
        match self.stored_answer(answer_seq).await {
            Some(mut answer) if answer["ok"] == true => {
                // A write that was answered while it was queued has moved on since.
                if let Some(write) = write.filter(|_| answer["data"].get("phase").is_some()) {
                    answer["data"]["phase"] = json!(write.phase);
                }
                Ok(answer["data"].take())
            }
            Some(mut answer) => Err(serde_json::from_value(answer["error"].take()).unwrap_or_else(|_| lost())),
            None => Err(lost()),
        }
    }

    async fn stored_answer(&self, seq: Option<u64>) -> Option<Value> {
        let seq = seq?;
        match &Follower::new(&self.journal, seq - 1).next_page().await.ok()?.first().filter(|e| e.seq == seq)?.body {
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
