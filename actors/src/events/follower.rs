//! Reads a device's events from any cursor: from the ring where it can, from the audit files where it must.

use super::ring::Ring;
use super::{Body, Event, Journal, Scope, ring};
use crate::audit::{EventReader, walk_back};
use crate::error::{Code, Result};
use crate::text::{Cleaner, Text};
use std::io;
use std::sync::Arc;
use std::time::Duration;

const PAGE_BYTES: usize = 128 << 10;
const DISK_DEADLINE: Duration = Duration::from_secs(10);
/// As far as an escape sequence can reach back.
const LEAD_IN_BYTES: usize = crate::text::LONGEST_SEQUENCE;

pub struct Follower {
    journal: Arc<Journal>,
    scope: Scope,
    cursor: u64,
    disk: Option<EventReader>,
    /// The last number that turned out to be gone.
    lost_until: u64,
}

impl Follower {
    pub fn new(journal: &Arc<Journal>, scope: Scope, cursor: u64) -> Self {
        Self { journal: journal.clone(), scope, cursor: cursor.max(journal.origin), disk: None, lost_until: 0 }
    }

    pub fn cursor(&self) -> u64 {
        self.cursor
    }

    /// Whether something after `cursor` turned out to be gone.
    pub fn lost_after(&self, cursor: u64) -> bool {
        self.lost_until > cursor
    }

    /// Returns once `next_page` has something.
    pub async fn ready(&self) {
        self.journal.grown_past(self.cursor).await;
    }

    /// The next events, or `None` when it has caught up. Dropping the future consumes nothing.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Arc<Event>>>> {
        let (start, scope) = (self.cursor, self.scope);
        let from_ring = |ring: &Ring, cursor| (ring.page(scope, cursor, PAGE_BYTES), ring.floor(Scope::All));
        let (page, evicted) = match self
            .journal
            .ring(|ring| Some(ring.floor(scope)).filter(|&floor| floor > start).ok_or_else(|| from_ring(ring, start)))
        {
            Err(cached) => cached,
            Ok(floor) => {
                let page = self.page_from_disk().await?;
                if self.cursor == start {
                    (self.cursor, self.lost_until) = (floor, floor);
                }
                return Ok(Some(page));
            }
        };
        self.disk = None;
        self.lost_until = page.iter().rev().find_map(|event| event.gap_end()).unwrap_or(self.lost_until);
        self.cursor = page.last().map_or(start.max(evicted), |last| last.last_seq());
        Ok((self.cursor > start).then_some(page))
    }

    async fn page_from_disk(&mut self) -> Result<Vec<Arc<Event>>> {
        let (folder, scope, cursor, reader) = (self.journal.folder.clone(), self.scope, self.cursor, self.disk.take());
        let (reader, page) = on_disk(move || {
            let mut reader = reader.map_or_else(|| EventReader::after(&folder, scope, cursor), Ok)?;
            let mut page = reader.page(PAGE_BYTES)?;
            if reader.cursor == cursor {
                // Segments may have been added since the reader listed them.
                reader = EventReader::after(&folder, scope, cursor)?;
                page = reader.page(PAGE_BYTES)?;
            }
            Ok((reader, page))
        })
        .await?;
        (self.cursor, self.lost_until) = (reader.cursor, self.lost_until.max(reader.lost_until));
        self.disk = Some(reader);
        Ok(page.into_iter().map(|event| ring::after(Arc::new(event), cursor)).collect())
    }
}

pub(super) async fn on_disk<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
    crate::blocking(DISK_DEADLINE, work).await.flatten().map_err(|error| {
        Code::AuditUnavailable
            .because(format!("Older history cannot be read: {error}. Check the disk, or read from a newer cursor."))
    })
}

impl Journal {
    /// Walks back from `cursor` until `visit` names a place to start. Stops early after some megabytes on disk.
    pub(crate) async fn rewind(
        &self,
        scope: Scope,
        cursor: u64,
        mut visit: impl FnMut(&Event) -> Option<u64> + Send + 'static,
    ) -> Result<u64> {
        match self.ring(|ring| ring.walk_back(scope, cursor, &mut visit).ok_or(ring.floor(scope).min(cursor))) {
            Ok(start) => Ok(start),
            Err(floor) if floor <= self.origin => Ok(floor),
            Err(floor) => {
                let folder = self.folder.clone();
                on_disk(move || walk_back(&folder, scope, floor, visit)).await
            }
        }
    }

    /// The cursor from which `wanted` received bytes lead up to `cursor`.
    pub(crate) async fn bytes_before(&self, cursor: u64, mut wanted: usize) -> Result<u64> {
        self.rewind(Scope::Heard, cursor, move |event| {
            let length = received_until(event, cursor)?.len();
            let surplus = length.checked_sub(wanted);
            wanted = wanted.saturating_sub(length);
            surplus.map(|surplus| event.seq - 1 + surplus as u64)
        })
        .await
    }

    /// The start of the line that `cursor` is in: from there, bytes decode as they would have from the beginning.
    async fn line_start(&self, cursor: u64) -> Result<u64> {
        let mut budget = LEAD_IN_BYTES;
        let visit = move |event: &Event| {
            if matches!(event.body, Body::State { .. } | Body::Gap { .. }) {
                return Some(event.seq);
            }
            let bytes = received_until(event, cursor)?;
            let reach = bytes.len().saturating_sub(budget);
            budget = budget.saturating_sub(bytes.len());
            let line = memchr::memrchr(b'\n', &bytes[reach..]).map(|newline| reach + newline + 1);
            line.or((budget == 0).then_some(reach)).map(|offset| event.seq - 1 + offset as u64)
        };
        self.rewind(Scope::Heard, cursor, visit).await
    }
}

fn received_until(event: &Event, cursor: u64) -> Option<&[u8]> {
    event.received().map(|bytes| &bytes[..bytes.len().min((cursor + 1 - event.seq) as usize)])
}

/// What a device received after a cursor, as clean text or as it came.
pub struct TextStream {
    pub follower: Follower,
    start: u64,
    cleaner: Option<Cleaner>,
}

impl TextStream {
    pub async fn clean(journal: &Arc<Journal>, start: u64) -> Result<Self> {
        let follower = Follower::new(journal, Scope::Heard, journal.line_start(start).await?);
        Ok(Self { follower, start, cleaner: Some(Cleaner::default()) })
    }

    pub fn raw(journal: &Arc<Journal>, start: u64) -> Self {
        Self { follower: Follower::new(journal, Scope::Heard, start), start, cleaner: None }
    }

    pub fn cursor(&self) -> u64 {
        self.follower.cursor().max(self.start)
    }

    pub fn truncated(&self) -> bool {
        self.follower.lost_after(self.start)
    }

    /// Adds the next page to `text`. Returns false when there was none.
    pub async fn extend(&mut self, text: &mut Text) -> Result<bool> {
        let page = self.follower.next_page().await?;
        page.iter().flatten().for_each(|event| self.decode(event, text));
        Ok(page.is_some())
    }

    fn decode(&mut self, event: &Event, text: &mut Text) {
        match (&event.body, &mut self.cleaner) {
            (Body::Rx(chunk), None) => text.push(&chunk.data.0, event.last_seq()),
            (Body::Rx(chunk), Some(cleaner)) => {
                let known = ((self.start + 1).saturating_sub(event.seq) as usize).min(chunk.data.0.len());
                let (lead_in, fresh) = chunk.data.0.split_at(known);
                cleaner.feed(lead_in, event.seq, &mut Text::default());
                cleaner.feed(fresh, event.seq + known as u64, text);
            }
            (Body::State { .. } | Body::Gap { .. }, Some(cleaner)) => *cleaner = Cleaner::default(),
            _ => {}
        }
    }
}
