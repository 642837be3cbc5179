//! Adds to a failed wait what its caller needs to decide on the next step.

use super::matcher::{Matcher, Verdict};
use super::{Pattern, Source, WaitSpec};
use crate::error::{Code, Error, Result};
use crate::events::{Journal, TextStream};
use std::sync::Arc;
use std::time::Duration;

/// How much of what came just before a wait is searched for its pattern.
const LOOK_BACK: usize = 4096;

pub struct Failure {
    pub start: u64,
    /// From where to go on waiting. A failed wait consumes nothing but the echo of its write.
    pub resume: u64,
    pub received: u64,
    pub waited: Duration,
    pub truncated: bool,
}

pub async fn explain(mut error: Error, source: &impl Source, spec: &WaitSpec, failure: Failure) -> Error {
    let (tail, (diagnosis, advice)) =
        (source.tail(), source.diagnose(failure.received, failure.waited, spec.pattern.raw));
    if error.code == Code::Timeout {
        error = error.and(advice);
        if let Ok(Some(seen_at)) = last_seen(&source.device().journal, spec, failure.start).await {
            let advice = format!("The pattern was there just before the wait began: after_seq={seen_at} finds it.");
            error = error.and(advice).with("seen_at", seen_at);
        }
        if is_meant_literally(&spec.pattern, &tail) {
            error = error.and("The pattern is a regular expression; to find it as plain text, set literal=true.");
        }
    }
    let cursor = error.details.entry("cursor").or_insert(failure.resume.into()).clone();
    if matches!(error.code, Code::Timeout | Code::Cancelled) {
        error = error.and(format!("To go on waiting, call serial_expect with after_seq={cursor}."));
    }
    if failure.truncated {
        error = error.with("truncated", true);
    }

    error.with("diagnosis", diagnosis).with("tail", tail)
}

/// The cursor just before the last match that ends at or before `start`.
async fn last_seen(journal: &Arc<Journal>, spec: &WaitSpec, start: u64) -> Result<Option<u64>> {
    let from = journal.bytes_before(start, LOOK_BACK).await?;
    let mut stream =
        if spec.pattern.raw { TextStream::raw(journal, from) } else { TextStream::clean(journal, from).await? };
    let mut matcher = Matcher::new(spec.pattern.clone(), spec.max_chars);
    while stream.cursor() < start && stream.extend(&mut matcher.window).await? {}
    matcher.window.truncate(matcher.window.offset_at(start));
    let mut seen = None;
    while matcher.scan(usize::MAX) != Verdict::Nothing {
        let Some(found) = matcher.found() else { break };
        seen = Some(found.first - 1);
        matcher.restart_after(found.cursor);
        tokio::task::yield_now().await;
    }
    Ok(seen)
}

fn is_meant_literally(pattern: &Pattern, tail: &str) -> bool {
    let is_special = |character| "[]()*+?.|$^{}".contains(character);
    !pattern.literal && pattern.sources.iter().any(|source| source.contains(is_special) && tail.contains(source))
}
