//! Finds lines in all that a device ever received, a page at a time, so that memory stays flat.

use super::{Body, Follower, Journal, Scope};
use crate::error::{Code, Result, excerpt};
use crate::text::{Cleaner, Text};
use jiff::Timestamp;
use memchr::{memchr, memchr_iter, memrchr_iter};
use regex_automata::meta::{self, Regex};
use regex_automata::util::syntax;
use serde::Serialize;
use std::collections::VecDeque;
use std::sync::Arc;
use tokio::time::Instant;

/// Text that is held back for want of a newline, or as context, is searched and dropped at this size.
const MOST_HELD: usize = 256 << 10;
const LONGEST_LINE: usize = 400;

pub struct Search {
    regex: Regex,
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

pub type LinePattern = Regex;

pub fn line_pattern(pattern: &str, ignore_case: bool) -> Result<LinePattern> {
    let mut builder = Regex::builder();
    builder.syntax(syntax::Config::new().multi_line(true).case_insensitive(ignore_case).utf8(false));
    builder.configure(meta::Config::new().nfa_size_limit(Some(1 << 20)).utf8_empty(false)).build(pattern).map_err(
        |error| {
            let why = error.syntax_error().map_or("it is too large".into(), |error| error.to_string());
            Code::InvalidParam.because(format!(
                "The pattern cannot be used: {}. Correct it.",
                excerpt(why.lines().last().unwrap_or_default())
            ))
        },
    )
}

/// A cursor that is not after `time`, and not long before it.
pub(crate) async fn cursor_before(journal: &Arc<Journal>, time: Timestamp) -> Result<u64> {
    let (mut low, mut high) = (journal.origin, journal.head());
    while high.saturating_sub(low) > MOST_HELD as u64 {
        let middle = low.midpoint(high);
        let page = Follower::new(journal, Scope::Heard, middle).next_page().await?.unwrap_or_default();
        *if page.first().is_some_and(|first| first.time < time) { &mut low } else { &mut high } = middle;
    }
    Ok(low)
}

impl Search {
    pub fn new(pattern: &str, ignore_case: bool, deadline: Instant) -> Result<Self> {
        Ok(Self {
            regex: line_pattern(pattern, ignore_case)?,
            since: None,
            until: None,
            context: 0,
            limit: 0,
            deadline,
        })
    }

    pub async fn through(&self, journal: &Arc<Journal>) -> Result<Findings> {
        let start = match self.since {
            Some(since) => cursor_before(journal, since).await?,
            None => journal.origin,
        };
        let head = journal.head();
        let (mut follower, mut cleaner, mut findings) =
            (Follower::new(journal, Scope::Heard, start), Cleaner::default(), Findings::default());
        // `times` has the first number and the time of each arrival that is in `text`.
        let (mut text, mut times, mut searched) = (Text::default(), VecDeque::new(), 0);
        loop {
            findings.unfinished = follower.cursor() < head && Instant::now() > self.deadline;
            let page =
                if follower.cursor() < head && !findings.unfinished { follower.next_page().await? } else { None };
            for event in page.iter().flatten() {
                match &event.body {
                    Body::Rx(chunk) => {
                        let later = |&(offset, ms): &(u32, u32)| {
                            (event.seq + u64::from(offset), event.time + jiff::SignedDuration::from_millis(ms.into()))
                        };
                        times.extend([(0, 0)].iter().chain(&chunk.arrivals).map(later));
                        cleaner.feed(&chunk.data.0, event.seq, &mut text);
                    }
                    Body::State { .. } | Body::Gap { .. } => cleaner = Cleaner::default(),
                    _ => {}
                }
            }
            let ripe = last_lines(&text, self.context).max(searched);
            let end = if page.is_none() || text.len() - ripe > MOST_HELD { text.len() } else { ripe };
            self.scan(&journal.name, &text, searched..end, &times, &mut findings);
            if page.is_none() {
                return Ok(Findings { has_gaps: follower.lost_after(start), ..findings });
            }
            let done = text.boundary(last_lines(&text[..end], self.context).max(end.saturating_sub(MOST_HELD)));
            let first_kept = if done < text.len() { text.cursor_at(done + 1) } else { follower.cursor() };
            times.drain(..times.partition_point(|(seq, _)| *seq <= first_kept).saturating_sub(1));
            text.drop_front(done);
            searched = end - done;
            tokio::task::yield_now().await;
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
            let first = text.cursor_at(start + 1);
            let time = times[times.partition_point(|(seq, _)| *seq <= first).saturating_sub(1)].1;
            // A match that runs on into later lines is none, unless the line has one of its own.
            if Some(time) >= self.since
                && self.until.is_none_or(|until| time <= until)
                && (found.end() <= end || self.regex.is_match(&text[start..end]))
            {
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
