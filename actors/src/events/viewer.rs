//! Follows a device for someone who is looking: recent history first, then what comes. One who falls behind skips ahead.

use super::{Event, Follower, Journal, Scope};
use crate::error::Result;
use serde::Serialize;
use std::sync::Arc;

/// What a newcomer is shown of the received bytes, and of the events of every kind.
const RECENT_BYTES: usize = 256 << 10;
const RECENT_EVENTS: usize = 2000;
const FARTHEST_BEHIND: u64 = 2 << 20;

pub struct Viewer {
    journal: Arc<Journal>,
    follower: Follower,
    /// Up to here, only received bytes are followed.
    detailed_from: Option<u64>,
    /// Up to here, events were over before the viewer came to them.
    history_until: u64,
    skipped: bool,
}

#[derive(Serialize)]
pub struct Seen {
    pub events: Vec<Arc<Event>>,
    cursor: u64,
    history_until: u64,
    /// Something before `events` is not shown.
    pub gap: bool,
}

impl Viewer {
    pub async fn new(journal: &Arc<Journal>, after: Option<u64>) -> Result<Self> {
        let (history_until, start) = (journal.head(), journal.check_cursor(after.unwrap_or(0))?);
        let follower = Follower::new(journal, Scope::All, start);
        let mut viewer =
            Self { journal: journal.clone(), follower, detailed_from: None, history_until, skipped: false };
        if after.is_none() {
            viewer.skip_ahead().await?;
            viewer.skipped = false;
        }
        Ok(viewer)
    }

    pub fn cursor(&self) -> u64 {
        self.follower.cursor()
    }

    async fn skip_ahead(&mut self) -> Result<()> {
        let (journal, head, mut left) = (&self.journal, self.journal.head(), RECENT_EVENTS);
        let (cursor, mut bytes) = (self.cursor(), 0);
        let enough = move |event: &Event| {
            (left, bytes) = (left - 1, bytes + event.received().map_or(0, |received| received.len()));
            (left == 0 || bytes >= RECENT_BYTES || event.seq <= cursor).then(|| event.seq - 1)
        };
        let detailed = journal.rewind(Scope::All, head, enough).await?.max(cursor);
        let start = journal.bytes_before(head, RECENT_BYTES).await?.clamp(cursor, detailed);
        self.follower = Follower::new(journal, if start < detailed { Scope::Heard } else { Scope::All }, start);
        (self.detailed_from, self.history_until) = ((start < detailed).then_some(detailed), head);
        self.skipped = start > cursor;
        Ok(())
    }

    /// It has no events once the viewer has caught up.
    pub async fn next(&mut self) -> Result<Seen> {
        // After a crash the numbers jump, so only a look at the log tells how far behind the viewer is.
        let behind = |from: u64| self.journal.head() - from > FARTHEST_BEHIND;
        if behind(self.cursor().max(self.history_until)) || (self.detailed_from.is_none() && behind(self.cursor())) {
            self.skip_ahead().await?;
        }
        let start = self.cursor();
        let mut events = self.follower.next_page().await?.unwrap_or_default();
        let gap = std::mem::take(&mut self.skipped)
            || (self.follower.lost_after(start) && events.iter().all(|event| event.gap_end().is_none()));
        if let Some(detailed) = self.detailed_from.take_if(|detailed| self.follower.cursor() >= *detailed) {
            events.retain(|event| event.seq <= detailed);
            let reached = events.last().map_or(detailed, |last| last.last_seq().max(detailed));
            self.follower = Follower::new(&self.journal, Scope::All, reached);
        }
        Ok(Seen { events, cursor: self.cursor(), history_until: self.history_until, gap })
    }

    /// Returns once `next` may have something.
    pub async fn ready(&self) {
        self.follower.ready().await;
    }
}
