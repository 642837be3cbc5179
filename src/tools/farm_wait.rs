//! Waiting on many devices in one call.

use super::selector::{Selector, with_members};
use super::{Access, Arguments, Context, Definition, LONGEST_WAIT_MS, Reply};
use dutbroker_actors::directory::{Handle, not_found};
use dutbroker_actors::expect::{Pattern, WaitSpec};
use dutbroker_actors::{Code, Error, Result};
use futures_util::stream::{FuturesUnordered, StreamExt};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;

const MATCH_CHARS: usize = 4096;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Mode {
    #[default]
    Any,
    All,
}

#[derive(Deserialize, JsonSchema)]
pub struct FarmWait {
    #[serde(flatten)]
    selector: Selector,
    /// Regex, as in serial_expect
    pattern: String,
    #[serde(default)]
    mode: Mode,
    /// A cursor for each device; default: now
    after: Option<BTreeMap<String, u64>>,
    /// Default 30000
    #[schemars(range(max = LONGEST_WAIT_MS))]
    timeout_ms: Option<u64>,
}

impl FarmWait {
    /// Each device that has a stream, and where its wait begins.
    fn starts(&self, context: &Context) -> Result<Vec<(Handle, u64)>> {
        let mut devices = self.selector.select(context)?;
        devices = with_members(devices);
        devices.retain(|handle| {
            matches!(handle, Handle::Uart(_)) || matches!(handle, Handle::Phone(phone) if phone.records_logcat())
        });
        if devices.is_empty() {
            return Err(Code::DeviceNotFound
                .because("None of them is a console, or a phone whose logcat is recorded. See farm_status."));
        }
        let is_stray = |name: &&String| {
            context
                .gate
                .farm
                .directory
                .get(name)
                .is_none_or(|handle| !context.caller.may_use(&context.settings, &handle))
        };
        if let Some(stray) = self.after.iter().flat_map(BTreeMap::keys).find(is_stray) {
            return Err(not_found(stray, devices.iter().map(|handle| handle.device().name.as_str()), "farm_status"));
        }
        let start = |handle: Handle| {
            let (journal, given) =
                (&handle.device().journal, self.after.as_ref().and_then(|after| after.get(&handle.device().name)));
            journal.check_cursor(given.copied().unwrap_or(journal.head())).map(|start| (handle.clone(), start))
        };
        devices.into_iter().map(start).collect()
    }
}

impl Arguments for FarmWait {
    const TOOL: Definition = Definition::of_farm(
        "farm_wait",
        Access::Read,
        "Wait until any or all of many devices print a pattern. To go on without missing anything, pass `cursors` as `after`.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        let (starts, ms) = (self.starts(&context)?, self.timeout_ms.unwrap_or(30_000));
        let pattern = Pattern::text(vec![self.pattern], false, "m")?.into();
        let spec = &WaitSpec { pattern, timeout: Duration::from_millis(ms), max_chars: MATCH_CHARS };
        let call = &context.call.child();
        let mut cursors: BTreeMap<String, u64> =
            starts.iter().map(|(handle, start)| (handle.device().name.clone(), *start)).collect();
        let wait = |(handle, start): (Handle, u64)| async move {
            let outcome = match &handle {
                Handle::Uart(uart) => {
                    uart.wait(call, Some(start), spec.clone(), None).await.map(|(matched, _)| matched)
                }
                Handle::Phone(phone) => phone.wait_in_logcat(call, Some(start), spec.clone()).await,
                Handle::Board(_) => Err(Error::cancelled()),
            };
            (handle.device().name.clone(), outcome)
        };
        let mut waits: FuturesUnordered<_> = starts.into_iter().map(wait).collect();
        let (mut matches, mut missing, mut first_fault) = (Vec::new(), BTreeMap::<String, Vec<String>>::new(), None);
        while let Some((device, outcome)) = waits.next().await {
            match outcome {
                Ok(matched) => {
                    let found = matched.found;
                    matches.push(
                        json!({"device": device, "match": found.text, "groups": found.groups, "cursor": found.cursor}),
                    );
                    cursors.insert(device, found.cursor);
                    (self.mode == Mode::Any).then(|| call.cancel.cancel());
                }
                Err(error) if error.code == Code::Cancelled => {}
                Err(error) => {
                    missing.entry(error.code.to_string()).or_default().push(device);
                    first_fault = first_fault.or(Some(error).filter(|error| error.code != Code::Timeout));
                }
            }
        }
        missing.values_mut().for_each(|devices| devices.sort());
        if matches.len() >= if self.mode == Mode::Any { 1 } else { cursors.len() } {
            return Reply::with(json!({"matches": matches, "missing": missing, "cursors": cursors}));
        }
        let error = match first_fault {
            _ if context.call.cancel.is_cancelled() => Error::cancelled(),
            Some(fault) => fault.code.because(fault.message),
            None => Code::Timeout.because(format!(
                "{} of {} matched in {ms} ms. Read those in `missing`.",
                matches.len(),
                cursors.len()
            )),
        };
        Err(error.with("matches", matches).with("missing", missing).with("cursors", cursors))
    }
}
