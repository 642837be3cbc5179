//! Finds lines in all that a device ever received, a page at a time, so that memory stays flat.

use super::follower::on_disk;
use super::line_pattern::{LinePattern, compile, parse};
use super::{Body, Event, Follower, Journal, Scope};
use crate::audit::Sieve;
use crate::error::{Error, Result};
use crate::text::{Cleaner, Text};
use jiff::Timestamp;
use memchr::{memchr, memchr_iter, memrchr_iter};
use serde::Serialize;
use std::collections::VecDeque;
use std::sync::Arc;
use tokio::time::Instant;

/// Text that is held back for want of a newline, or as context, is searched and dropped at this size.
const MOST_HELD: usize = 256 << 10;
/// What is read in full on each side of a stretch that is passed over, for the lines and the context at its ends.
const MARGIN: u64 = 64 << 10;
const LONGEST_LINE: usize = 400;

pub struct Search {
    regex: LinePattern,
    sieve: Option<Sieve>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Lines before and after a match.
    pub context: usize,
    /// How many of the newest matches are kept.
    pub limit: usize,
    pub deadline: Instant,
}

#[derive(Serialize)]
pub struct Match {
    pub device: String,
    pub line: String,
    pub time: Timestamp,
    /// Just before the line.
    pub cursor: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub before: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
}

#[derive(Default)]
pub struct Findings {
    pub newest: VecDeque<Match>,
    pub count: u64,
    /// Time ran out first.
    pub unfinished: bool,
    /// Part of the history was pruned or never recorded.
    pub has_gaps: bool,
}

/// With the part at `focus` in view.
fn shown(line: &[u8], focus: usize) -> String {
    let start = if line.len() > LONGEST_LINE { focus.saturating_sub(LONGEST_LINE / 4) } else { 0 };
    let end = line.len().min(start + LONGEST_LINE);
    let cut = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", cut(start > 0), String::from_utf8_lossy(&line[start..end]), cut(end < line.len()))
}

/// Where the last `count` whole lines of `text` begin. With none, where its unfinished line does.
fn last_lines(text: &[u8], count: usize) -> usize {
    memrchr_iter(b'\n', text).nth(count).map_or(0, |newline| newline + 1)
}

/// A cursor that is not after `time`, and not long before it.
pub(crate) async fn cursor_before(journal: &Arc<Journal>, time: Timestamp) -> Result<u64> {
    Ok(super::history::bracket(journal, Scope::Heard, time, MOST_HELD as u64).await?.0)
}

/// One device's search, between two pages.
#[derive(Default)]
struct Scan {
    cleaner: Cleaner,
    text: Text,
    /// The first number and the time of each arrival that is in `text`.
    times: VecDeque<(u64, Timestamp)>,
    /// How much of `text` is only there as context.
    searched: usize,
    findings: Findings,
}

impl Scan {
    fn add(&mut self, event: &Event) {
        match &event.body {
            Body::Rx(chunk) => {
                let later = |&(offset, ms): &(u32, u32)| {
                    (event.seq + u64::from(offset), event.time + jiff::SignedDuration::from_millis(ms.into()))
                };
                self.times.extend([(0, 0)].iter().chain(&chunk.arrivals).map(later));
                self.cleaner.feed(&chunk.data.0, event.seq, &mut self.text);
            }
            Body::State { .. } | Body::Gap { .. } => self.cleaner = Cleaner::default(),
            _ => {}
        }
    }

    /// Searches the lines whose context has come, or all with `flush`, and drops what is no longer needed.
    fn advance(&mut self, search: &Search, device: &str, flush: bool) {
        let Self { text, times, searched, findings, .. } = self;
        let ripe = last_lines(text, search.context).max(*searched);
        let end = if flush || text.len() - ripe > MOST_HELD { text.len() } else { ripe };
        search.scan(device, text, *searched..end, times, findings);
        let done = text.boundary(last_lines(&text[..end], search.context).max(end.saturating_sub(MOST_HELD)));
        let first_kept = if done < text.len() { text.cursor_at(done + 1) } else { u64::MAX };
        times.drain(..times.partition_point(|(seq, _)| *seq <= first_kept).saturating_sub(1));
        text.drop_front(done);
        *searched = end - done;
    }
}

impl Search {
    pub fn new(pattern: &str, ignore_case: bool, deadline: Instant) -> Result<Self> {
        let pattern = parse(pattern, ignore_case)?;
        Ok(Self {
            regex: compile(&pattern)?,
            sieve: Sieve::of(&pattern),
            since: None,
            until: None,
            context: 0,
            limit: 0,
            deadline,
        })
    }

    /// Up to where nothing after `cursor` can match.
    async fn clear_until(self: &Arc<Self>, journal: &Journal, cursor: u64) -> Result<u64> {
        let (search, folder) = (self.clone(), journal.folder.clone());
        on_disk(move || search.sieve.as_ref().map_or(Ok(cursor), |sieve| sieve.pass(&folder, cursor))).await
    }

    pub async fn through(self: &Arc<Self>, journal: &Arc<Journal>) -> Result<Findings> {
        let start = match self.since {
            Some(since) => cursor_before(journal, since).await?,
            None => journal.origin,
        };
        let (head, mut follower, mut scan) =
            (journal.head(), Follower::new(journal, Scope::Heard, start), Scan::default());
        // When to try the sieve next, and after how much more if it catches something at once.
        let (mut sieve_at, mut patience, mut leap) = (start, MARGIN, None);
        loop {
            let cursor = follower.cursor();
            scan.findings.unfinished = cursor < head && Instant::now() > self.deadline;
            scan.findings.has_gaps |= follower.lost_after(start);
            if let Some((_, to)) = leap.take_if(|(from, _)| cursor >= *from).filter(|(_, to)| *to > cursor) {
                scan.advance(self, &journal.name, true);
                (follower, scan) =
                    (Follower::new(journal, Scope::Heard, to), Scan { findings: scan.findings, ..Scan::default() });
            } else if self.sieve.is_some() && cursor >= sieve_at && head.saturating_sub(cursor) > 8 * MARGIN {
                let clear = self.clear_until(journal, cursor).await?.min(head);
                leap = (clear > cursor + 4 * MARGIN).then(|| (cursor + MARGIN, clear - MARGIN));
                patience = if leap.is_some() { MARGIN } else { (2 * patience).min(256 * MARGIN) };
                sieve_at = clear + patience;
            }
            let page =
                if follower.cursor() < head && !scan.findings.unfinished { follower.next_page().await? } else { None };
            let (search, journal, is_last) = (self.clone(), journal.clone(), page.is_none());
            let work = move || {
                page.iter().flatten().for_each(|event| scan.add(event));
                scan.advance(&search, &journal.name, is_last);
                scan
            };
            scan = tokio::task::spawn_blocking(work).await.map_err(|_| Error::restarted())?;
            if is_last {
                return Ok(scan.findings);
            }
        }
    }

    fn scan(
        &self,
        device: &str,
        text: &Text,
        range: std::ops::Range<usize>,
        times: &VecDeque<(u64, Timestamp)>,
        findings: &mut Findings,
    ) {
        let (mut from, mut places) = (range.start, VecDeque::new());
        while let Some(found) = self
            .regex
            .find(regex_automata::Input::new(&**text).range(from..range.end))
            .filter(|found| found.start() < range.end)
        {
            let start = last_lines(&text[..found.start()], 0);
            let end = memchr(b'\n', &text[found.start()..]).map_or(text.len(), |newline| found.start() + newline);
            // A line is as old as its end, since it may have begun with a prompt long before.
            let (first, last) = (text.cursor_at(start + 1), text.cursor_at(end.max(start + 1)));
            let time = times[times.partition_point(|(seq, _)| *seq <= last).saturating_sub(1)].1;
            if Some(time) >= self.since && self.until.is_none_or(|until| time <= until) {
                findings.count += 1;
                places.push_back((start, end, found.start(), first, time));
                places.drain(..places.len().saturating_sub(self.limit));
            }
            from = (end + 1).min(range.end);
        }
        for (start, end, focus, first, time) in places {
            let lines = |part: &[u8]| {
                part.split_inclusive(|byte| *byte == b'\n')
                    .map(|line| shown(line.strip_suffix(b"\n").unwrap_or(line), 0))
                    .collect()
            };
            let rest = &text[(end + 1).min(text.len())..];
            let ahead = memchr_iter(b'\n', rest)
                .map(|newline| newline + 1)
                .chain([rest.len()])
                .take(self.context)
                .last()
                .unwrap_or(0);
            let (before, after) =
                (lines(&text[last_lines(&text[..start], self.context)..start]), lines(&rest[..ahead]));
            let line = shown(&text[start..end], focus - start);
            findings.newest.push_back(Match { device: device.into(), line, time, cursor: first - 1, before, after });
        }
        findings.newest.drain(..findings.newest.len().saturating_sub(self.limit));
    }
}
