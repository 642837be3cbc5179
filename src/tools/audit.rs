//! Reading and verifying the audit, for the web console.

use super::farm_search::moment;
use super::selector::Selector;
use super::{Access, Arguments, Context, Definition, Reply, Target, number};
use dutbroker_actors::audit::verify;
use dutbroker_actors::events::Query;
use dutbroker_actors::{Code, Error, Result};
use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::sync::Semaphore;

const READ_DEADLINE: Duration = Duration::from_secs(60);
const MOST_FINDINGS: usize = 100;
/// It takes every core.
static VERIFYING: Semaphore = Semaphore::const_new(1);
static LAST_REPORT: Mutex<Option<Value>> = Mutex::new(None);

#[derive(Deserialize, JsonSchema)]
pub struct ReadAudit {
    #[serde(flatten)]
    selector: Selector,
    /// As in farm_search
    since: Option<String>,
    until: Option<String>,
    /// A principal, a claimed name, or model, user or task
    caller: Option<String>,
    /// Of events
    #[schemars(length(max = 16))]
    kinds: Option<Vec<String>>,
    #[serde(default = "number::<200>")]
    #[schemars(range(min = 1, max = 10_000))]
    limit: usize,
}

impl Arguments for ReadAudit {
    const PLACE: super::Place = super::Place::Host;
    const TOOL: Definition = Definition::for_people(
        "audit_read",
        Target::None,
        Access::Read,
        "The newest events that match, newest first. For older ones, pass `next` as `until`. \
         An admin who names no device gets the broker's own too.",
    );

    async fn run(self, mut context: Context) -> Result<Reply> {
        context.caller = context.caller.confined().into();
        let mut logs: Vec<_> =
            self.selector.select(&context)?.iter().map(|handle| handle.device().journal.clone()).collect();
        if !self.selector.is_given() && context.caller.may_read_broker_log() {
            logs.push(context.gate.farm.journal.clone());
        }
        let (since, until) =
            (self.since.as_deref().map(moment).transpose()?, self.until.as_deref().map(moment).transpose()?);
        let query = Query {
            since: since.unwrap_or(Timestamp::MIN),
            until,
            caller: self.caller,
            kinds: self.kinds,
            limit: self.limit,
        };
        let picks =
            context.call.cancel.run_until_cancelled(tokio::time::timeout(READ_DEADLINE, query.pick(&logs))).await;
        let late = |_| {
            Code::Timeout.because("That much history cannot be read in a minute. Name a device, or a shorter time.")
        };
        Reply::with(picks.ok_or_else(Error::cancelled)?.map_err(late)??)
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Verdict {}

impl Arguments for Verdict {
    const PLACE: super::Place = super::Place::Host;
    const TOOL: Definition = Definition::for_people(
        "audit_status",
        Target::None,
        Access::Read,
        "The `report` of the last audit_verify since the broker started. Only an admin gets its findings.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        let shown = |report: Value| match context.caller.may_read_broker_log() {
            true => report,
            false => json!({"time": report["time"], "intact": report["intact"]}),
        };
        Reply::with(json!({"report": LAST_REPORT.lock().clone().map(shown)}))
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Verify {}

impl Arguments for Verify {
    const PLACE: super::Place = super::Place::Host;
    const TOOL: Definition = Definition::for_people(
        "audit_verify",
        Target::None,
        Access::Administer,
        "Verify every log, and answer as audit_status.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        let busy = |_| Code::RateLimited.because("The logs are being verified. See audit_status when that is done.");
        let (place, layout) = (VERIFYING.try_acquire().map_err(busy)?, context.gate.farm.store.layout.clone());
        let verifying = tokio::task::spawn_blocking(move || {
            let (_place, time, mut report) = (place, Timestamp::now(), verify(&layout, &[])?);
            report.notes.truncate(MOST_FINDINGS);
            report.faults.truncate(MOST_FINDINGS);
            let mut shown = json!(report);
            (shown["time"], shown["intact"]) = (json!(time), report.faults.is_empty().into());
            *LAST_REPORT.lock() = Some(shown);
            Ok(())
        });
        let verified = context.call.cancel.run_until_cancelled(verifying).await.ok_or_else(Error::cancelled)?;
        verified.map_err(std::io::Error::from).flatten().map_err(|error| {
            Code::AuditUnavailable.because(format!("The logs cannot be read: {error}. Check the disk of state_dir."))
        })?;
        Verdict {}.run(context).await
    }
}
