//! Lets one of a port's many terminals answer a board that asks, for example, where the cursor is.

use super::Uart;
use crate::error::Result;
use crate::events::{Follower, Scope};
use crate::os::monotonic_us;
use std::sync::atomic::Ordering::Relaxed;

/// A board that has given up waiting would take the answer for typing.
const FRESH_US: u64 = 1_000_000;

impl Uart {
    /// Whether the caller is the one to answer the escape sequence that begins at `seq`.
    pub async fn claim_query(&self, seq: u64) -> Result<bool> {
        let journal = &self.device.journal;
        let page =
            Follower::new(journal, Scope::Heard, journal.check_cursor(seq)?.saturating_sub(1)).next_page().await?;
        let is_fresh = page.iter().flatten().next().is_some_and(|query| {
            query.seq == seq
                && query.received().is_some_and(|bytes| bytes.starts_with(b"\x1b"))
                && monotonic_us().abs_diff(query.mono_us) < FRESH_US
        });
        // Behind another write, the answer would come late too.
        Ok(is_fresh && self.device.writes.depth() == 0 && self.answered.fetch_max(seq, Relaxed) < seq)
    }
}
