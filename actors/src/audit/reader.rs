//! Reads events back from a chain, at a cost that does not grow with its length.

use super::packed::FRAME;
use super::record;
use super::segment::{Lines, Segment};
use crate::events::{Body, Event, Scope};
use std::io;
use std::path::Path;

/// Bisection stops at a stretch this short.
const NEAR: u64 = 32 << 10;
/// How far a look backwards goes, in bytes of the files.
const FARTHEST_BACK: u64 = 64 << 20;

pub struct EventReader {
    /// Newest first.
    ahead: Vec<Segment>,
    lines: Option<Lines>,
    scope: Scope,
    pub cursor: u64,
    /// The last number that turned out to be missing.
    pub lost_until: u64,
}

/// Whether a record is worth parsing, judged by what follows its number.
fn is_within(scope: Scope, rest: &[u8]) -> bool {
    scope == Scope::All || Scope::HEARD_KINDS.iter().any(|kind| record::is_kind(rest, kind))
}

impl EventReader {
    /// Yields the events that end after `cursor`, as far as the files reach now.
    pub fn after(folder: &Path, scope: Scope, cursor: u64) -> io::Result<Self> {
        let mut ahead = Segment::list(folder)?;
        ahead.drain(..ahead.partition_point(|segment| segment.after_seq <= cursor).saturating_sub(1));
        ahead.reverse();
        Ok(Self { ahead, lines: None, scope, cursor, lost_until: 0 })
    }

    /// What was received, in all of a chain's folder or in one file of records.
    pub fn whole(path: &Path) -> io::Result<Self> {
        let file = Segment { path: path.into(), index: 0, after_seq: 0 };
        match path.metadata()?.is_dir() {
            true => Self::after(path, Scope::Heard, 0),
            false => Ok(Self { ahead: vec![file], lines: None, scope: Scope::Heard, cursor: 0, lost_until: 0 }),
        }
    }

    /// The next record's event, if it is within the scope. `None` at the end.
    fn step(&mut self) -> io::Result<Option<Option<Event>>> {
        let Some(lines) = &mut self.lines else {
            let Some(segment) = self.ahead.pop() else { return Ok(None) };
            self.lines = match bisect(&segment, self.cursor).and_then(|offset| segment.lines(offset)) {
                // Retention took it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                lines => Some(lines?),
            };
            return Ok(Some(None));
        };
        let Some(line) = lines.next()?.filter(|line| line.ends_with(b"\n")) else {
            self.lines = None;
            return Ok(Some(None));
        };
        let (first, last, event) = match record::split_seq(line) {
            Some((seq, rest)) if !is_within(self.scope, rest) => (seq, seq, None),
            // Damage is for `verify` to name. A reader sees the numbers jump.
            _ => record::event(line).map_or((0, 0, None), |event| (event.seq, event.last_seq(), Some(event))),
        };
        if last <= self.cursor {
            return Ok(Some(None));
        }
        let jump = (first > self.cursor + 1).then(|| first - 1);
        self.lost_until = event.as_ref().and_then(Event::gap_end).or(jump).unwrap_or(self.lost_until);
        self.cursor = last;
        Ok(Some(event))
    }

    pub fn next(&mut self) -> io::Result<Option<Event>> {
        loop {
            match self.step()? {
                Some(None) => {}
                found => return Ok(found.flatten()),
            }
        }
    }

    /// It may be empty though the cursor has moved.
    pub fn page(&mut self, budget: usize) -> io::Result<Vec<Event>> {
        let (mut page, mut weight, start) = (Vec::new(), 0, self.cursor);
        while (weight < budget || self.cursor == start)
            && let Some(found) = self.step()?
        {
            weight += found.as_ref().map_or(4, Event::weight);
            page.extend(found);
        }
        Ok(page)
    }
}

/// The start of a line at or shortly before the event that holds the number after `cursor`.
pub(super) fn bisect(segment: &Segment, cursor: u64) -> io::Result<u64> {
    let (mut low, mut high) = (0, segment.length()?);
    while cursor > segment.after_seq && high.saturating_sub(low) > NEAR {
        // In a compressed segment, the start of a frame is the cheapest place to read.
        let middle = low.midpoint(high);
        let middle = Some(middle - middle % u64::from(FRAME)).filter(|aligned| *aligned > low).unwrap_or(middle);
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
pub fn walk_back(
    folder: &Path,
    scope: Scope,
    cursor: u64,
    mut visit: impl FnMut(&Event) -> Option<u64>,
) -> io::Result<u64> {
    let (mut reached, mut budget) = (cursor, FARTHEST_BACK);
    for segment in Segment::list(folder)?.iter().rev().filter(|segment| segment.after_seq < cursor) {
        let (mut start, mut end, mut stride) = (bisect(segment, cursor)?, u64::MAX, NEAR);
        loop {
            for event in events_within(segment, scope, start..end, reached)?.iter().rev() {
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
            (start, end) = (start.saturating_sub(stride), start);
        }
    }
    Ok(reached)
}

/// The events that begin at or before `cursor`, in the whole lines that start within `offsets`.
fn events_within(
    segment: &Segment,
    scope: Scope,
    offsets: std::ops::Range<u64>,
    cursor: u64,
) -> io::Result<Vec<Event>> {
    let (mut lines, mut events, mut offset) = (segment.lines(offsets.start)?, Vec::new(), offsets.start);
    while offset < offsets.end
        && let Some(line) = lines.next()?
    {
        offset += line.len() as u64;
        match record::split_seq(line) {
            Some((seq, _)) if seq > cursor => break,
            Some((_, rest)) if is_within(scope, rest) => events.extend(record::event(line)),
            _ => {}
        }
    }
    Ok(events)
}
