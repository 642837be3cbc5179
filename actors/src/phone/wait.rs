//! Waits, in the phone's expect actor, for words to come onto the screen or to leave it.

use super::Phone;
use super::find::{SEARCH_DEADLINE, Search};
use super::locate::{By, Query};
use crate::call::Call;
use crate::error::{Code, Error, Result, excerpt};
use crate::events::{Body, WaitPhase};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout_at};

/// Every wait looks on the same beat, so that they share their captures.
const BEAT_US: u64 = 250_000;

impl Phone {
    pub async fn wait_until(
        &self,
        call: &Arc<Call>,
        query: Query,
        gone: bool,
        timeout: Duration,
        width: u32,
    ) -> Result<Value> {
        let (phone, call, place) = (self.owned(), call.clone(), self.device.waits.reserve()?);
        let wait = async move || {
            let (device, began) = (&phone.device, Instant::now());
            let record = |phase, patterns| {
                device
                    .journal
                    .append(Body::Expect { phase, cursor: device.journal.head(), patterns }, Some(&call.origin))
            };
            record(WaitPhase::Started, vec![excerpt(&query.target).into()]);
            let outcome = call.cancel.run_until_cancelled(phone.watch(query, gone, timeout, width)).await;
            let outcome = outcome.unwrap_or_else(|| Err(Error::cancelled()));
            let cursor = record(device.count_wait(outcome.as_ref().err()), Vec::new());
            outcome.map(|mut found| {
                (found["waited_ms"], found["cursor"]) = ((began.elapsed().as_millis() as u64).into(), cursor.into());
                found
            })
        };
        self.device.waits.run(place, wait).await
    }

    async fn watch(&self, mut query: Query, gone: bool, timeout: Duration, width: u32) -> Result<Value> {
        let deadline = Instant::now() + timeout;
        let look = async |query: &Query| {
            self.check_online()?;
            self.bounded(SEARCH_DEADLINE, self.search(query, width)).await
        };
        // The first look is always finished, so that the answer rests on something.
        let mut last = look(&query).await;
        loop {
            match &mut last {
                Ok(Search { hits, .. }) if !gone && !hits.is_empty() => {
                    let mut found = hits[0].shown.take();
                    (found["matches"], found["frame"]) = (hits.len().into(), json!(hits[0].frame));
                    return Ok(found);
                }
                // That OCR does not see something says that it has gone only if OCR once did.
                Ok(Search { no_tree: Some(error), hits, .. }) if error.details.contains_key("never_idle") => {
                    query.by = if !hits.is_empty() || !gone { By::Ocr } else { query.by };
                }
                Err(error) if error.details.contains_key("never_idle") => break,
                // Between two screens there is no tree for a moment.
                Err(error) if ![Code::DeviceError, Code::StaleFrame].contains(&error.code) => break,
                _ => {}
            }
            if gone
                && matches!(&last, Ok(search) if search.hits.is_empty() && (search.no_tree.is_none() || query.by == By::Ocr))
            {
                return Ok(json!({"gone": true, "via": if query.by == By::Ocr { "ocr" } else { "tree" }}));
            }
            let next = async {
                sleep(Duration::from_micros(BEAT_US - crate::os::monotonic_us() % BEAT_US)).await;
                look(&query).await
            };
            let Ok(next) = timeout_at(deadline, next).await else { break };
            last = next;
        }
        let (search, target, ms) = (last?, excerpt(&query.target), timeout.as_millis());
        Err(match search.no_tree.filter(|_| search.hits.is_empty()) {
            Some(error) => error.and(format!("OCR alone could not settle whether `{target}` is there.")),
            None if gone => Code::Timeout
                .because(format!("`{target}` is still on the screen after {ms} ms. Look at it, or wait longer.")),
            None => Code::Timeout.because(format!(
                "`{target}` did not appear in {ms} ms.{} Look at the screen, or wait longer.",
                search.advice
            )),
        })
    }
}
