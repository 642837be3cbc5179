//! Finds out what became of a write from another host whose answer was lost, however long ago that was.

use super::{Effect, Phase, WriteStatus};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::events::{Body, Event, Follower, GapCause, Scope};
use std::time::Duration;

const DEADLINE: Duration = Duration::from_secs(30);
/// Between two readings of when the machine started.
const TOLERANCE_US: u64 = 2_000_000;

fn machine_start_us(event: &Event) -> i64 {
    event.time.as_microsecond() - event.mono_us as i64
}

impl Device {
    /// The last record of the call, and whether one could be missing from the log after that.
    async fn search(&self, call_id: &str, after: u64) -> Result<(WriteStatus, bool)> {
        let (head, mut follower) =
            (self.journal.head(), Follower::new(&self.journal, Scope::All, after.saturating_sub(1)));
        let (mut status, mut is_doubtful, mut machine_start) = (WriteStatus::default(), false, None);
        while follower.cursor() < head
            && let Some(page) = follower.next_page().await?
        {
            is_doubtful |= follower.lost_after(after)
                && machine_start.is_none()
                && page.iter().all(|event| event.gap_end().is_none());
            for event in page {
                let is_its = event.origin.as_ref().is_some_and(|origin| origin.call_id == call_id);
                let is_same_boot = machine_start
                    .replace(machine_start_us(&event))
                    .is_some_and(|before| before.abs_diff(machine_start_us(&event)) < TOLERANCE_US);
                match &event.body {
                    // What the operating system was given outlives the broker, but not the machine.
                    Body::Gap { cause: GapCause::Crash, .. } if is_same_boot && self.store.is_required() => {}
                    Body::Gap { .. } => is_doubtful = true,
                    Body::Write(write) if is_its && write.status.is_over() => return Ok((write.status, false)),
                    Body::Write(write) if is_its => status = write.status,
                    Body::State { .. } if is_its => is_doubtful = true,
                    Body::Call(call) if is_its && status.byte_length == 0 => {
                        let phase = if call.ok { Phase::Committed } else { Phase::Failed };
                        return Ok((
                            WriteStatus { phase, effect: call.effect.unwrap_or_default(), code: call.code, ..status },
                            false,
                        ));
                    }
                    _ => {}
                }
            }
        }
        Ok((status, is_doubtful))
    }

    /// A forwarded write without a key goes by `CALL@CURSOR@DEVICE`, with a cursor from before it was sent.
    pub async fn trace_write(&self, principal: &str, write_id: &str) -> Result<WriteStatus> {
        let unknown = match self.write_status(principal, write_id) {
            Ok(status) => return Ok(status),
            Err(unknown) => unknown,
        };
        let is_it = |call: &crate::call::Call| call.write_id() == write_id && call.origin.principal == principal;
        if let Some(running) = self.running_calls().borrow().iter().find(|running| is_it(&running.call)) {
            return Ok(running.call.write().unwrap_or_default());
        }
        let mut parts = write_id.split('@').skip(1);
        let after = parts
            .next()
            .and_then(|cursor| cursor.parse().ok())
            .filter(|_| parts.all(|name| name == self.name))
            .ok_or(unknown)?;
        let late = |_| {
            Code::Timeout.because("Too much has been logged since. Search `dutbroker audit export` for the write_id.")
        };
        let (status, is_doubtful) =
            tokio::time::timeout(DEADLINE, self.search(write_id, self.journal.check_cursor(after)?))
                .await
                .map_err(late)??;
        Ok(match status.phase {
            Phase::Committed | Phase::Failed => status,
            Phase::Queued if !is_doubtful => {
                WriteStatus { phase: Phase::Failed, code: Some(Code::Cancelled), ..status }
            }
            _ => {
                let (code, bytes_written) = (Some(Code::WriteAmbiguous), status.byte_length);
                WriteStatus { phase: Phase::Failed, effect: Effect::Maybe, code, bytes_written, ..status }
            }
        })
    }
}
