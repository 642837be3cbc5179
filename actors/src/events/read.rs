//! One bounded page of a device's history.

use super::{Body, Event, Follower, Journal, Scope, TextStream};
use crate::error::Result;
use crate::text::Text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use tokio::time::{Instant, timeout_at};

/// A read gives up looking for text after this many pages, and says that there is more.
const MOST_PAGES: usize = 64;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Text,
    Base64,
    Hex,
    Events,
}

#[derive(Clone, Copy)]
pub struct ReadLimits {
    pub events: usize,
    pub lines: usize,
    pub bytes: usize,
}

pub enum Content {
    Bytes(Vec<u8>),
    Events(Vec<Arc<Event>>),
    /// Each with the cursor at its end.
    Frames(Vec<(crate::framing::Frame, u64)>),
}

const SHORT_READ: u64 = 64 << 10;
/// Longer reads take turns, which bounds their memory. None keeps its lane while it waits for the device.
static LANES: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(8);
type Lane = Option<tokio::sync::SemaphorePermit<'static>>;

pub struct Page {
    pub content: Content,
    pub cursor: u64,
    pub more: bool,
    pub truncated: bool,
}

/// Reads on from `after`, or else the newest. With nothing to show, it waits for something until `until`.
pub async fn read(
    journal: &Arc<Journal>,
    after: Option<u64>,
    format: Format,
    limits: ReadLimits,
    until: Instant,
) -> Result<Page> {
    let head = journal.head();
    let is_long = after.map_or(limits.bytes as u64, |cursor| head.saturating_sub(cursor)) > SHORT_READ;
    let lane = if is_long { LANES.acquire().await.ok() } else { None };
    let start = match (after, format) {
        (Some(cursor), _) => journal.check_cursor(cursor)?,
        (None, Format::Events) => newest_events(journal, head, limits).await?,
        (None, Format::Text) => newest_lines(journal, head, limits).await?,
        (None, _) => journal.bytes_before(head, limits.bytes).await?,
    };
    match format {
        Format::Events => events(Follower::new(journal, Scope::All, start), limits, until, lane).await,
        Format::Text => received(TextStream::clean(journal, start).await?, |text| fit(text, limits), until, lane).await,
        _ => received(TextStream::raw(journal, start), |text| text.len().min(limits.bytes), until, lane).await,
    }
}

/// How much of the front of `text` is within the limits.
fn fit(text: &Text, limits: ReadLimits) -> usize {
    // A page always moves on, even if its first character is over the limit.
    let end = text.boundary(limits.bytes).max(text.boundary_from(1).min(text.len()));
    memchr::memchr_iter(b'\n', &text[..end]).nth(limits.lines - 1).map_or(end, |newline| newline + 1)
}

async fn received(
    mut stream: TextStream,
    fit: impl Fn(&Text) -> usize,
    until: Instant,
    mut lane: Lane,
) -> Result<Page> {
    let (mut text, mut pages) = (Text::default(), 0);
    while fit(&text) == text.len() && pages < MOST_PAGES {
        if stream.extend(&mut text).await? {
            pages += 1;
        } else if text.is_empty() && Instant::now() < until {
            pages = 0;
            lane.take();
            let _ = timeout_at(until, stream.follower.ready()).await;
        } else {
            break;
        }
    }
    let end = fit(&text);
    let cut = end < text.len();
    Ok(Page {
        cursor: if cut { text.cursor_at(end) } else { stream.cursor() },
        more: cut || pages == MOST_PAGES,
        truncated: stream.truncated(),
        content: Content::Bytes(text[..end].to_vec()),
    })
}

async fn newest_lines(journal: &Arc<Journal>, head: u64, limits: ReadLimits) -> Result<u64> {
    // Escape sequences and line ends make the bytes longer than their text.
    let start = journal.bytes_before(head, limits.bytes * 2).await?;
    let (mut stream, mut text) = (TextStream::clean(journal, start).await?, Text::default());
    while stream.cursor() < head && stream.extend(&mut text).await? {}
    let lines = text.strip_suffix(b"\n").unwrap_or(&text);
    let by_lines = memchr::memrchr_iter(b'\n', lines).nth(limits.lines - 1).map_or(0, |newline| newline + 1);
    let by_bytes = text.boundary_from(text.len().saturating_sub(limits.bytes));
    Ok(match by_lines.max(by_bytes) {
        0 => start,
        offset => text.cursor_at(offset),
    })
}

/// What an event costs of a page's byte limit.
fn size(event: &Event) -> usize {
    event.received().map_or_else(|| event.weight().saturating_sub(1024), |bytes| bytes.len())
}

async fn newest_events(journal: &Journal, head: u64, mut left: ReadLimits) -> Result<u64> {
    let newest = move |event: &Event| {
        let surplus = size(event).saturating_sub(left.bytes);
        (left.events, left.bytes) = (left.events - 1, left.bytes.saturating_sub(size(event)));
        let skipped = if event.received().is_some() { surplus as u64 } else { 0 };
        (left.events == 0 || left.bytes == 0).then(|| event.seq - 1 + skipped)
    };
    journal.rewind(Scope::All, head, newest).await
}

async fn events(mut follower: Follower, limits: ReadLimits, until: Instant, mut lane: Lane) -> Result<Page> {
    // Two callers that poll would otherwise wake each other, and themselves, for ever.
    let is_news = |event: &Arc<Event>| !matches!(&event.body, Body::Call(call) if call.tool == "serial_read");
    let (start, mut events, mut room, mut more) = (follower.cursor(), Vec::new(), limits.bytes, false);
    let mut passed_over = 0;
    while !more {
        let Some(page) = follower.next_page().await? else {
            lane.take();
            if passed_over > 0 || events.iter().any(is_news) || timeout_at(until, follower.ready()).await.is_err() {
                break;
            }
            continue;
        };
        for mut event in page {
            if events.len() == limits.events || room == 0 {
                // Each page adds the record of its own read, which must not make for another page.
                passed_over += 1;
                more |= is_news(&event) || passed_over > 1000;
                continue;
            }
            if event.received().is_some_and(|bytes| bytes.len() > room) {
                (event, more) = (Arc::new(event.slice(0..room)), true);
            }
            room = room.saturating_sub(size(&event));
            events.push(event);
        }
    }
    let cursor = events.last().map_or(start, |last| last.last_seq());
    Ok(Page { content: Content::Events(events), cursor, more, truncated: follower.lost_after(start) })
}
