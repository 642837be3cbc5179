//! The newest events of one device, and the numbering of all of them. No I/O.
//!
//! ```text
//!   evicted | written to the audit | not written yet | open chunk |
//!           ^ floor                ^ written                      ^ head
//! ```
//! The ring is a cache of the audit and also its queue: what is not written yet stays, up to `BACKLOG_BYTES`.

use super::{Body, Chunk, Event, Origin, SCHEMA_VERSION, Scope};
use bytes::Bytes;
use jiff::Timestamp;
use std::collections::VecDeque;
use std::sync::Arc;

const CACHE_BYTES: usize = 64 << 10;
const CACHE_EVENTS: usize = 256;
pub const BACKLOG_BYTES: usize = 4 << 20;
/// What was received stays, up to this much, however many other events have come since.
const HEARD_BYTES: usize = 40 << 10;
const CHUNK_BYTES: usize = 64 << 10;
const CHUNK_US: u64 = 1_000_000;
/// Reads closer together than this share one arrival time.
const ARRIVAL_MS: u32 = 5;

pub struct Ring {
    events: VecDeque<Arc<Event>>,
    /// Evicted events that readers of received bytes need, and the cursor after which none of those is missing.
    heard: VecDeque<Arc<Event>>,
    heard_floor: u64,
    /// The weight of such events, here and in `events`.
    heard_weight: usize,
    open: Option<Event>,
    open_bytes: Vec<u8>,
    open_arrivals: Vec<(u32, u32)>,
    weight: usize,
    backlog: usize,
    floor: u64,
    written: u64,
    head: u64,
    pub session_id: Arc<str>,
    /// When the last byte came.
    pub received_us: Option<u64>,
    pub connection_epoch: u32,
}

impl Ring {
    /// The first event will take the number after `head`.
    pub fn after(head: u64, session_id: Arc<str>) -> Self {
        Self {
            events: VecDeque::new(),
            heard: VecDeque::new(),
            heard_floor: head,
            heard_weight: 0,
            open: None,
            open_bytes: Vec::new(),
            open_arrivals: Vec::new(),
            weight: 0,
            backlog: 0,
            floor: head,
            written: head,
            head,
            session_id,
            connection_epoch: 0,
            received_us: None,
        }
    }

    pub fn head(&self) -> u64 {
        self.head
    }

    /// Every event of `scope` after this number is in the ring.
    pub fn floor(&self, scope: Scope) -> u64 {
        if scope == Scope::All { self.floor } else { self.heard_floor }
    }

    /// The weight of what the audit has not written.
    pub fn backlog(&self) -> usize {
        self.backlog + self.open_bytes.len()
    }

    pub fn stamp(&self, seq: u64, body: Body, origin: Option<Arc<Origin>>, mono_us: u64) -> Event {
        let (time, session_id, connection_epoch) = (Timestamp::now(), self.session_id.clone(), self.connection_epoch);
        Event { seq, body, origin, time, mono_us, session_id, connection_epoch, schema_version: SCHEMA_VERSION }
    }

    pub fn push(&mut self, body: Body, origin: Option<Arc<Origin>>, mono_us: u64) -> u64 {
        self.close_chunk();
        self.head += 1;
        self.keep(self.stamp(self.head, body, origin, mono_us));
        self.head
    }

    /// Returns the number of the last byte.
    pub fn receive(&mut self, bytes: &[u8], mono_us: u64) -> u64 {
        let age = self.open.as_ref().map(|open| mono_us.saturating_sub(open.mono_us));
        match age {
            _ if bytes.is_empty() => {}
            Some(age) if age < CHUNK_US && self.open_bytes.len() + bytes.len() <= CHUNK_BYTES => {
                let ms = (age / 1000) as u32;
                if ms >= self.open_arrivals.last().map_or(0, |&(_, last)| last) + ARRIVAL_MS {
                    self.open_arrivals.push((self.open_bytes.len() as u32, ms));
                }
            }
            _ => {
                self.close_chunk();
                self.open = Some(self.stamp(self.head + 1, Body::Rx(Chunk::default()), None, mono_us));
            }
        }
        self.open_bytes.extend_from_slice(bytes);
        self.head += bytes.len() as u64;
        self.received_us = Some(mono_us);
        self.head
    }

    pub fn close_chunk(&mut self) {
        if let Some(chunk) = self.open_after(0) {
            self.open = None;
            self.open_bytes.clear();
            self.open_arrivals.clear();
            self.keep(chunk);
        }
    }

    fn open_after(&self, cursor: u64) -> Option<Event> {
        let open = self.open.as_ref().filter(|_| cursor < self.head)?;
        let offset = (cursor + 1).saturating_sub(open.seq) as usize;
        Some(open.part(offset, Bytes::copy_from_slice(&self.open_bytes[offset..]), &self.open_arrivals))
    }

    fn keep(&mut self, event: Event) {
        self.weight += event.weight();
        self.backlog += event.weight();
        self.heard_weight += if event.is_heard() { event.weight() } else { 0 };
        self.events.push_back(Arc::new(event));
        self.evict();
    }

    fn evict(&mut self) {
        while self.weight > CACHE_BYTES || self.events.len() > CACHE_EVENTS {
            let (written, overflowing) = (self.written, self.backlog > BACKLOG_BYTES);
            let Some(oldest) = self.events.pop_front_if(|oldest| overflowing || oldest.seq <= written) else { break };
            self.weight -= oldest.weight();
            self.floor = oldest.last_seq();
            if oldest.seq > written {
                self.backlog -= oldest.weight();
            }
            self.heard.extend(oldest.is_heard().then_some(oldest));
        }
        while let Some(oldest) = self.heard.pop_front_if(|oldest| self.heard_weight - oldest.weight() >= HEARD_BYTES) {
            (self.heard_weight, self.heard_floor) = (self.heard_weight - oldest.weight(), oldest.last_seq());
        }
    }

    fn index_after(&self, cursor: u64) -> usize {
        self.events.partition_point(|event| event.last_seq() <= cursor)
    }

    /// The audit holds everything up to `seq`, or a gap in its place.
    pub fn mark_written(&mut self, seq: u64) {
        if seq > self.written {
            let newly = self.events.range(self.index_after(self.written)..self.index_after(seq));
            self.backlog -= newly.map(|event| event.weight()).sum::<usize>();
            self.written = seq;
            self.evict();
        }
    }

    /// The events after `cursor` that the ring holds, up to about `budget` of weight. The first is cut at the cursor.
    pub fn page(&self, scope: Scope, cursor: u64, budget: usize) -> Vec<Arc<Event>> {
        let (mut page, mut weight) = (Vec::new(), 0);
        let heard =
            self.heard.range(self.heard.partition_point(|event| scope == Scope::All || event.last_seq() <= cursor)..);
        for event in heard.chain(self.events.range(self.index_after(cursor)..)) {
            if weight >= budget {
                return page;
            }
            weight += event.weight();
            page.push(after(event.clone(), cursor));
        }
        page.extend(self.open_after(cursor).map(Arc::new));
        page
    }

    /// Shows `visit` the events that begin at or before `cursor`, newest first, until it returns a value.
    pub fn walk_back<T>(&self, scope: Scope, cursor: u64, mut visit: impl FnMut(&Event) -> Option<T>) -> Option<T> {
        let open = self.open.as_ref().filter(|open| open.seq <= cursor).and_then(|_| self.open_after(0));
        let closed = self.events.range(..self.events.partition_point(|event| event.seq <= cursor));
        let heard =
            self.heard.range(..self.heard.partition_point(|event| scope == Scope::Heard && event.seq <= cursor));
        open.iter().chain(heard.chain(closed).rev().map(|event| &**event)).find_map(&mut visit)
    }
}

/// What is left of `event` after `cursor`.
pub fn after(event: Arc<Event>, cursor: u64) -> Arc<Event> {
    match event.received() {
        Some(bytes) if event.seq <= cursor => Arc::new(event.slice((cursor + 1 - event.seq) as usize..bytes.len())),
        _ => event,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[derive(Clone, Debug)]
    enum Step {
        Receive(Vec<u8>, u64),
        Mark,
        Write,
    }

    fn step() -> impl Strategy<Value = Step> {
        let receive = (prop::collection::vec(any::<u8>(), 0..40), 0..400_000u64);
        prop_oneof![4 => receive.prop_map(|(b, us)| Step::Receive(b, us)), 1 => Just(Step::Mark), 1 => Just(Step::Write)]
    }

    fn marker() -> Body {
        Body::Marker { label: "here".into() }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn paging_from_any_cursor_skips_and_repeats_nothing(
            steps in prop::collection::vec(step(), 0..60), start in any::<prop::sample::Index>(), budget in 1..2000usize,
        ) {
            // One slot per number: a byte with the time it came, or an event of another kind.
            let (mut ring, mut model, mut now) = (Ring::after(0, "s".into()), Vec::new(), 0);
            for step in steps {
                match step {
                    Step::Receive(bytes, pause) => {
                        now += pause;
                        ring.receive(&bytes, now);
                        model.extend(bytes.iter().map(|&byte| Some((byte, now))));
                    }
                    Step::Mark => {
                        ring.push(marker(), None, now);
                        model.push(None);
                    }
                    Step::Write => {
                        ring.close_chunk();
                        ring.mark_written(ring.head());
                        prop_assert_eq!(ring.backlog(), 0);
                    }
                }
                prop_assert_eq!(ring.head(), model.len() as u64);
            }
            let mut cursor = start.index(model.len() + 1);
            while cursor < model.len() {
                for event in ring.page(Scope::All, cursor as u64, budget) {
                    prop_assert_eq!(event.seq, cursor as u64 + 1);
                    let slots = &model[cursor..event.last_seq() as usize];
                    let bytes: Option<Vec<u8>> = slots.iter().map(|slot| slot.map(|(byte, _)| byte)).collect();
                    prop_assert_eq!(event.received().map(|bytes| bytes.to_vec()), bytes);
                    prop_assert!(slots[0].is_none_or(|(_, came)| came.abs_diff(event.mono_us) <= 6000));
                    cursor = event.last_seq() as usize;
                }
            }
        }
    }

    #[test]
    fn the_cache_is_capped_by_bytes_and_by_events() {
        let mut ring = Ring::after(0, "s".into());
        for _ in 0..5000 {
            let seq = ring.push(marker(), None, 0);
            ring.mark_written(seq);
        }
        assert_eq!(ring.events.len(), CACHE_EVENTS);
        for _ in 0..100 {
            let seq = ring.receive(&[0; CHUNK_BYTES], 0);
            ring.close_chunk();
            ring.mark_written(seq);
        }
        assert!(ring.head() - ring.floor(Scope::All) <= CACHE_BYTES as u64);
    }

    #[test]
    fn unwritten_events_stay_until_the_backlog_is_full() {
        let mut ring = Ring::after(0, "s".into());
        while ring.backlog() < BACKLOG_BYTES - CHUNK_BYTES {
            ring.receive(&[0; 4096], 0);
        }
        assert_eq!(ring.floor(Scope::All), 0);
        for _ in 0..1000 {
            ring.receive(&[0; 4096], 0);
        }
        assert!(ring.floor(Scope::All) > 0 && ring.backlog() <= BACKLOG_BYTES + CHUNK_BYTES);
    }
}
