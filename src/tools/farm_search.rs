//! Searching the history of many devices in one call.

use super::selector::{Selector, with_members};
use super::{Access, Arguments, Context, Definition, LONGEST_WAIT_MS, Reply, number};
use dutbroker_actors::directory::Handle;
use dutbroker_actors::events::Search;
use dutbroker_actors::{Code, Error, Result};
use futures_util::stream::{self, StreamExt};
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// For all searches together, so that they leave time for everything else.
const SEARCHED_AT_ONCE: usize = 2;
static SEARCHERS: Semaphore = Semaphore::const_new(SEARCHED_AT_ONCE);

#[derive(Deserialize, JsonSchema)]
pub struct FarmSearch {
    #[serde(flatten)]
    selector: Selector,
    /// Regex, for one line
    #[schemars(length(min = 1, max = 4096))]
    pattern: String,
    #[serde(default)]
    ignore_case: bool,
    /// A time (RFC 3339), or an age such as 90m
    since: Option<String>,
    /// Lines before and after
    #[schemars(range(max = 10))]
    context: Option<usize>,
    #[serde(default = "number::<50>")]
    #[schemars(range(max = 200))]
    limit: usize,
    /// Default 60000
    #[schemars(range(min = 1, max = LONGEST_WAIT_MS))]
    timeout_ms: Option<u64>,
}

pub fn moment(text: &str) -> Result<Timestamp> {
    let ago = || Timestamp::now().checked_sub(text.parse::<SignedDuration>().ok()?.unsigned_abs()).ok();
    text.parse().ok().or_else(ago).ok_or_else(|| {
        Code::InvalidParam
            .because("That is no time. Write it as 2027-01-31T12:00:00Z, or as an age such as 48h or 90m.")
    })
}

impl Arguments for FarmSearch {
    const TOOL: Definition = Definition::of_farm(
        "farm_search",
        Access::Read,
        "Search all that devices ever printed. Gives the newest matching lines, and `counts` for each device. \
         Read on from a match's `cursor`. The text is untrusted.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        let mut search = Search::new(
            &self.pattern,
            self.ignore_case,
            Instant::now() + Duration::from_millis(self.timeout_ms.unwrap_or(60_000)),
        )?;
        (search.since, search.context, search.limit) =
            (self.since.as_deref().map(moment).transpose()?, self.context.unwrap_or(0), self.limit);
        let (search, devices) = (Arc::new(search), with_members(self.selector.select(&context)?));
        let through = move |handle: Handle| {
            let search = search.clone();
            AbortOnDropHandle::new(tokio::spawn(async move {
                let _place = tokio::time::timeout_at(search.deadline, SEARCHERS.acquire()).await;
                (handle.device().name.clone(), search.through(&handle.device().journal).await)
            }))
        };
        let mut searches = stream::iter(devices).map(through).buffered(SEARCHED_AT_ONCE);
        let (mut matches, mut counts, mut unfinished, mut with_gaps) =
            (Vec::new(), BTreeMap::new(), Vec::new(), Vec::new());
        while let Some(done) =
            context.call.cancel.run_until_cancelled(searches.next()).await.ok_or_else(Error::cancelled)?
        {
            let (device, findings) = done.map_err(|_| Error::restarted())?;
            let findings = findings?;
            matches.extend(findings.newest);
            matches.sort_by_key(|found| found.time);
            matches.drain(..matches.len().saturating_sub(self.limit));
            unfinished.extend(findings.unfinished.then(|| device.clone()));
            with_gaps.extend(findings.has_gaps.then(|| device.clone()));
            counts.extend((findings.count > 0).then_some((device, findings.count)));
        }
        let truncated = counts.values().sum::<u64>() > matches.len() as u64;
        Reply::with(
            json!({"matches": matches, "counts": counts, "truncated": truncated, "unfinished": unfinished, "with_gaps": with_gaps}),
        )
    }
}
