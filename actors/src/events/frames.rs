//! A page of a device's history as the frames of a binary protocol, and waiting for the silence that ends a burst.

use super::{Content, Follower, Journal, Page, ReadLimits, Scope, TextStream};
use crate::error::Result;
use crate::framing::Framing;
use crate::text::Text;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// A frame that is not whole yet stays after the page's cursor.
pub async fn read_frames(
    journal: &Arc<Journal>,
    start: u64,
    framing: &Framing,
    limits: ReadLimits,
    until: Instant,
) -> Result<Page> {
    let (mut stream, mut bytes, mut frames) =
        (TextStream::raw(journal, journal.check_cursor(start)?), Text::default(), Vec::new());
    let (mut at, mut more) = (0, false);
    while !more {
        match framing.decode(&bytes[at..]) {
            Some((length, frame)) => {
                more = frames.len() == limits.events || (at > 0 && at + length > limits.bytes);
                if !more {
                    at += length;
                    frames.extend(frame.map(|frame| (frame, bytes.cursor_at(at))));
                }
            }
            None if stream.extend(&mut bytes).await? => {}
            None if frames.is_empty() && timeout_at(until, stream.follower.ready()).await.is_ok() => {}
            None => break,
        }
    }
    let cursor = if at == 0 { start } else { bytes.cursor_at(at) };
    Ok(Page { content: Content::Frames(frames), cursor, more, truncated: stream.truncated() })
}

/// Returns whether, before `until`, the device received nothing for `silence`. With `after`, something must come after that cursor first.
pub async fn await_silence(
    journal: &Arc<Journal>,
    after: Option<u64>,
    silence: Duration,
    until: Instant,
) -> Result<bool> {
    let mut follower = Follower::new(journal, Scope::Heard, journal.check_cursor(after.unwrap_or(journal.head()))?);
    let mut heard = after.is_none().then(Instant::now);
    loop {
        let page = follower.next_page().await?;
        if page.iter().flatten().any(|event| event.received().is_some()) {
            heard = Some(Instant::now());
        }
        let quiet = heard.map(|heard| heard + silence).filter(|&quiet| quiet <= until);
        let is_over = Instant::now() >= quiet.unwrap_or(until);
        if is_over && (page.is_none() || quiet.is_none()) {
            return Ok(quiet.is_some());
        }
        let _ = timeout_at(quiet.unwrap_or(until), follower.ready()).await;
    }
}
