//! What a board's devices printed, and what was done to them, in one order of time.

use super::Board;
use crate::error::{Result, excerpt};
use crate::events::{Body, Event, Follower, Journal, Scope, Search, cursor_before};
use jiff::Timestamp;
use serde::Serialize;
use std::collections::VecDeque;
use std::sync::Arc;
use tokio::time::Instant;

#[derive(Serialize)]
pub struct Entry {
    time: Timestamp,
    device: String,
    kind: &'static str,
    text: String,
    cursor: u64,
}

fn happening(event: &Event) -> Option<(&'static str, String)> {
    let who = event.origin.as_ref().map_or("the broker", |origin| &origin.principal);
    Some(match &event.body {
        Body::State { status, problem, .. } => {
            ("state", format!("{status:?}. {}", problem.as_deref().unwrap_or_default()))
        }
        Body::Incident(incident) => ("incident", format!("{}: {}", incident.kind, incident.line)),
        Body::Marker { label } => ("marker", label.clone()),
        Body::Write(write) => ("write", format!("{who}: {}", String::from_utf8_lossy(&write.payload.as_ref()?.0))),
        // Calls that only look would crowd out the rest.
        Body::Call(call) if call.effect.is_some() => {
            ("call", format!("{who}: {} {}", call.tool, call.code.map_or("ok".into(), |code| code.to_string())))
        }
        Body::Gap { cause, .. } => ("gap", format!("Some events {}.", cause.says())),
        _ => return None,
    })
}

/// The newest `most` that are no received bytes, and whether there were more.
async fn happenings(
    journal: &Arc<Journal>,
    span: (Timestamp, Timestamp),
    most: usize,
) -> Result<(VecDeque<Entry>, bool)> {
    let (start, head) = (cursor_before(journal, span.0).await?, journal.head());
    let (mut follower, mut entries, mut cut) = (Follower::new(journal, Scope::All, start), VecDeque::new(), false);
    while let Some(page) = follower.next_page().await? {
        for event in page.iter().filter(|event| (span.0..=span.1).contains(&event.time)) {
            let entry = |(kind, text): (_, String)| Entry {
                time: event.time,
                device: journal.name.clone(),
                kind,
                text: excerpt(text.trim_end()).into(),
                cursor: event.seq,
            };
            entries.extend(happening(event).map(entry));
            cut |= entries.drain(..entries.len().saturating_sub(most)).len() > 0;
        }
        if follower.cursor() >= head || page.first().is_some_and(|event| event.time > span.1) {
            break;
        }
    }
    Ok((entries, cut))
}

impl Board {
    /// Each device has its own share of `limit`, so that a talkative one does not hide what another said.
    /// Also returns whether anything was left out.
    pub async fn timeline(
        &self,
        span: (Timestamp, Timestamp),
        limit: usize,
        deadline: Instant,
    ) -> Result<(Vec<Entry>, bool)> {
        let members = self.members();
        let (share, mut entries, mut cut) = ((limit / (2 * members.len() + 1)).max(1), Vec::new(), false);
        let mut search = Search::new(r"\S", false, deadline)?;
        (search.since, search.until, search.limit) = (Some(span.0), Some(span.1), share);
        let search = Arc::new(search);
        for journal in members.iter().map(|member| &member.device().journal).chain([&self.device.journal]) {
            let (lines, (others, more)) = (search.through(journal).await?, happenings(journal, span, share).await?);
            cut |= more || lines.unfinished || lines.count > share as u64;
            entries.extend(lines.newest.into_iter().map(|line| Entry {
                time: line.time,
                device: line.device,
                kind: "line",
                text: line.line,
                cursor: line.cursor,
            }));
            entries.extend(others);
        }
        entries.sort_by_key(|entry| (entry.time, entry.cursor));
        Ok((entries, cut))
    }
}
