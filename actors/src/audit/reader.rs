//! Reads events back from a chain, at a cost that does not grow with its length.

use super::record;
use super::segment::{Lines, Segment};
use crate::events::{Body, Event};
use std::io;
use std::path::Path;

/// Bisection stops at a stretch this short.
const NEAR: u64 = 32 << 10;
/// How far a look backwards goes, in bytes of the files.
const FARTHEST_BACK: u64 = 8 << 20;

pub struct EventReader {
    /// Newest first.
    ahead: Vec<Segment>,
    lines: Option<Lines>,
    cursor: u64,
}

impl EventReader {
    /// Yields the events that end after `cursor`, as far as the files reach now.
    pub fn after(folder: &Path, cursor: u64) -> io::Result<Self> {
        let mut ahead = Segment::list(folder)?;
        ahead.drain(..ahead.partition_point(|segment| segment.after_seq <= cursor).saturating_sub(1));
        ahead.reverse();
        Ok(Self { ahead, lines: None, cursor })
    }

    /// All of a chain's folder, or of one file of records.
    pub fn whole(path: &Path) -> io::Result<Self> {
        match path.metadata()?.is_dir() {
            true => Self::after(path, 0),
            false => {
                Ok(Self { ahead: vec![Segment { path: path.into(), index: 0, after_seq: 0 }], lines: None, cursor: 0 })
            }
        }
    }

    pub fn next(&mut self) -> io::Result<Option<Event>> {
        loop {
            let Some(lines) = &mut self.lines else {
                let Some(segment) = self.ahead.pop() else { return Ok(None) };
                self.lines = match bisect(&segment, self.cursor).and_then(|offset| segment.lines(offset)) {
                    // Retention took it.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                    lines => Some(lines?),
                };
                continue;
            };
            match lines.next()?.filter(|line| line.ends_with(b"\n")).map(record::event) {
                None => self.lines = None,
                Some(Some(event)) if event.last_seq() > self.cursor => {
                    self.cursor = event.last_seq();
                    return Ok(Some(event));
                }
                // Damage is for `verify` to name. A reader sees the numbers jump.
                Some(_) => {}
            }
        }
    }

    pub fn page(&mut self, budget: usize) -> io::Result<Vec<Event>> {
        let (mut page, mut weight) = (Vec::new(), 0);
        while weight < budget {
            let Some(event) = self.next()? else { break };
            weight += event.weight();
            page.push(event);
        }
        Ok(page)
    }
}

/// The start of a line at or shortly before the event that holds the number after `cursor`.
fn bisect(segment: &Segment, cursor: u64) -> io::Result<u64> {
    let (mut low, mut high) = (0, segment.path.metadata()?.len());
    while cursor > segment.after_seq && high.saturating_sub(low) > NEAR {
        let middle = low.midpoint(high);
        let mut lines = segment.lines(middle)?;
        let start = middle + lines.next()?.map_or(0, <[u8]>::len) as u64;
        match lines.next()?.and_then(record::split_seq) {
            Some((seq, _)) if seq <= cursor + 1 => low = start,
            _ => high = middle,
        }
    }
    Ok(low)
}

/// Shows `visit` the events that begin at or before `cursor`, newest first, until it names a cursor.
/// If it never does, returns the cursor before the oldest that it saw.
pub fn walk_back(folder: &Path, cursor: u64, mut visit: impl FnMut(&Event) -> Option<u64>) -> io::Result<u64> {
    let (mut reached, mut budget) = (cursor, FARTHEST_BACK);
    for segment in Segment::list(folder)?.iter().rev().filter(|segment| segment.after_seq < cursor) {
        let (mut start, mut stride) = (bisect(segment, cursor)?, NEAR);
        loop {
            for event in events_until(segment, start, reached)?.iter().rev() {
                if let Some(found) = visit(event) {
                    return Ok(found);
                }
                reached = if let Body::Gap { from, .. } = event.body { from } else { event.seq } - 1;
            }
            budget = budget.saturating_sub(stride);
            if budget == 0 {
                return Ok(reached);
            } else if start == 0 {
                break;
            }
            stride = (stride * 2).min(1 << 20);
            start = start.saturating_sub(stride);
        }
    }
    Ok(reached)
}

/// The events in the whole lines from `offset` on that begin at or before `cursor`.
fn events_until(segment: &Segment, offset: u64, cursor: u64) -> io::Result<Vec<Event>> {
    let (mut lines, mut events) = (segment.lines(offset)?, Vec::new());
    while let Some(line) = lines.next()? {
        match record::split_seq(line) {
            Some((seq, _)) if seq > cursor => break,
            Some(_) => events.extend(record::event(line)),
            None => {}
        }
    }
    Ok(events)
}
