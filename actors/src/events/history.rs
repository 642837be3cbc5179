//! Picks events out of logs by time, caller and kind.

use super::{Event, Follower, Journal, Scope};
use crate::error::Result;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use std::sync::Arc;

const LARGEST_ANSWER: usize = 4 << 20;

/// Two cursors, at most `width` apart, between which the events of `scope` reach `time`.
pub(super) async fn bracket(journal: &Arc<Journal>, scope: Scope, time: Timestamp, width: u64) -> Result<(u64, u64)> {
    let (mut low, mut high) = (journal.origin, journal.head());
    while high.saturating_sub(low) > width {
        let middle = low.midpoint(high);
        let page = Follower::new(journal, scope, middle).next_page().await?.unwrap_or_default();
        *if page.first().is_some_and(|first| first.time < time) { &mut low } else { &mut high } = middle;
    }
    Ok((low, high))
}

#[derive(Clone)]
pub struct Query {
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    /// A principal, a claim or a kind of actor.
    pub caller: Option<String>,
    pub kinds: Option<Vec<String>>,
    pub limit: usize,
}

#[derive(Serialize)]
pub struct Picked {
    log: String,
    #[serde(flatten)]
    event: Event,
}

#[derive(Default, Serialize)]
pub struct Picks {
    /// Newest first.
    events: Vec<Picked>,
    /// Where it stopped. Older events may match too, and are had with this as `until`.
    next: Option<Timestamp>,
}

#[derive(Default)]
struct Walk {
    found: Vec<Event>,
    weight: usize,
    /// The time of the oldest event that was looked at.
    reached: Option<Timestamp>,
}

impl Query {
    fn wants(&self, event: &Event) -> bool {
        let is_by = |caller: &String| {
            event.origin.as_ref().is_some_and(|origin| {
                origin.principal == *caller
                    || origin.claim.as_ref() == Some(caller)
                    || serde_json::json!(origin.actor) == **caller
            })
        };
        self.until.is_none_or(|until| event.time < until)
            && self.caller.as_ref().is_none_or(is_by)
            && self.kinds.as_ref().is_none_or(|kinds| kinds.iter().any(|kind| kind == event.body.kind()))
    }

    async fn walk(&self, journal: &Arc<Journal>, since: Timestamp) -> Result<Walk> {
        let end = match self.until {
            Some(until) => bracket(journal, Scope::All, until, 1024).await?.1,
            None => journal.head(),
        };
        let (query, walk) = (self.clone(), Arc::new(Mutex::new(Walk::default())));
        let shared = walk.clone();
        let visit = move |event: &Event| {
            let mut walk = shared.lock();
            let is_full = walk.found.len() == query.limit || walk.weight > LARGEST_ANSWER;
            if event.time < since {
                walk.reached = None;
            } else if !is_full {
                walk.reached = Some(event.time);
                if query.wants(event) {
                    walk.weight += event.weight();
                    walk.found.push(event.clone());
                }
                return None;
            }
            Some(event.last_seq())
        };
        let stopped = journal.rewind(Scope::All, end, visit).await?;
        let walk = std::mem::take(&mut *walk.lock());
        let is_whole = stopped <= journal.origin || self.until.is_some_and(|until| walk.reached >= Some(until));
        Ok(Walk { reached: walk.reached.filter(|_| !is_whole), ..walk })
    }

    /// The newest matches of all of `journals`.
    pub async fn pick(&self, journals: &[Arc<Journal>]) -> Result<Picks> {
        let mut picks = Picks::default();
        for journal in journals {
            let walk = self.walk(journal, picks.next.unwrap_or(self.since)).await?;
            picks.events.extend(walk.found.into_iter().map(|event| Picked { log: journal.name.clone(), event }));
            picks.events.sort_by_key(|picked| std::cmp::Reverse(picked.event.time));
            let mut weight = 0;
            let overflows = |(index, picked): (usize, &Picked)| {
                weight += picked.event.weight();
                index == self.limit || (index > 0 && weight > LARGEST_ANSWER)
            };
            let cut = picks.events.iter().enumerate().position(overflows);
            picks.next = picks.next.max(walk.reached).max(cut.map(|cut| picks.events[cut - 1].event.time));
            picks.events.retain(|picked| Some(picked.event.time) >= picks.next);
            tokio::task::yield_now().await;
        }
        Ok(picks)
    }
}
