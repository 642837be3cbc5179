//! The one way to a tool: identity → role → device → arguments → limits → lease → guards. It times and records every call.

mod access;
mod arguments;
mod guards;
mod record;
mod route;
mod secrets;
mod target;

pub use access::{ANONYMOUS, Caller, DeviceList, OWN_NAMES, OWNER, RFC2217, Role, Token, Via};
pub use guards::{Guard, Held, Verdict};

use crate::cluster::Cluster;
use crate::config::Settings;
use crate::tasks::Tasks;
use crate::tools::{self, Access, Context, Reply, Tool};
use dutbroker_actors::call::{Call, Updates};
use dutbroker_actors::directory::Handle;
use dutbroker_actors::error::{excerpt, nearest};
use dutbroker_actors::events::{ActorKind, Origin};
use dutbroker_actors::leases::lease_id;
use dutbroker_actors::registry::Farm;
use dutbroker_actors::writes::Claim;
use dutbroker_actors::{Code, Error, Result};
use futures_util::FutureExt;
use parking_lot::{Mutex, RwLock};
use record::Attempt;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// For each principal, so that none can shut out the others.
const MOST_CALLS: usize = 2048;
pub const LARGEST_REQUEST: usize = 1 << 20;

pub struct Answer {
    /// `{"ok": true, "data": …}` or `{"ok": false, "error": …}`.
    pub envelope: Value,
    pub jpeg: Option<Vec<u8>>,
}

impl Answer {
    pub fn into_data(mut self) -> Result<Value> {
        match self.is_ok() {
            true => Ok(self.envelope["data"].take()),
            false => Err(serde_json::from_value(self.envelope["error"].take()).unwrap_or_else(|_| panicked())),
        }
    }

    pub fn is_ok(&self) -> bool {
        self.envelope["ok"] == true
    }
}

impl From<Result<Reply>> for Answer {
    fn from(outcome: Result<Reply>) -> Self {
        let (ok, key, content, jpeg) = match outcome {
            Ok(Reply { data, jpeg }) => (true, "data", data, jpeg),
            Err(error) => (false, "error", json!(error), None),
        };
        Self { envelope: Value::from_iter([("ok", ok.into()), (key, content)]), jpeg }
    }
}

pub struct Gate {
    pub farm: Farm,
    pub cluster: Option<Arc<Cluster>>,
    pub tasks: Tasks,
    pub approvals: guards::Approvals,
    settings: RwLock<Arc<Settings>>,
    /// Is cancelled and replaced whenever rights may have changed.
    era: Mutex<CancellationToken>,
    tokens: RwLock<Arc<Vec<Token>>>,
    running: Mutex<HashMap<String, usize>>,
    calls: TaskTracker,
    stopping: CancellationToken,
    /// Call ids are this run's prefix and a count.
    ids: (String, AtomicU64),
    strangers: record::Throttle,
}

impl Gate {
    pub fn new(farm: Farm, cluster: Option<Arc<Cluster>>, tasks: Tasks, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            cluster,
            tasks,
            approvals: Default::default(),
            farm,
            settings: RwLock::new(settings.into()),
            era: Mutex::default(),
            tokens: RwLock::default(),
            running: Mutex::default(),
            calls: TaskTracker::new(),
            stopping: CancellationToken::new(),
            ids: (dutbroker_actors::random_id(4), AtomicU64::new(1)),
            strangers: record::Throttle::default(),
        })
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.read().clone()
    }

    pub fn configure(&self, settings: Settings) {
        *self.settings.write() = settings.into();
        std::mem::take(&mut *self.era.lock()).cancel();
    }

    /// Every token that is good now.
    pub fn tokens(&self) -> Arc<Vec<Token>> {
        self.tokens.read().clone()
    }

    pub fn accept(&self, tokens: Vec<Token>) {
        *self.tokens.write() = tokens.into();
        std::mem::take(&mut *self.era.lock()).cancel();
    }

    /// Is cancelled by the next change to anyone's rights. What streams must then pass the gate again.
    pub fn era(&self) -> CancellationToken {
        self.era.lock().clone()
    }

    /// The tools of the enabled toolsets.
    pub fn tools(&self) -> impl Iterator<Item = &'static Tool> {
        let settings = self.settings();
        tools::all().iter().filter(move |tool| tool.toolsets.iter().any(|toolset| settings.toolsets.contains(toolset)))
    }

    pub fn tool(&self, caller: &Caller, name: &str) -> Result<&'static Tool> {
        let is_offered =
            |tool: &Tool| caller.via.actor() != ActorKind::Model || (caller.confined && tool.name == tools::SURVEY);
        let streams = tools::all().iter().filter(|tool| tool.toolsets.is_empty() && is_offered(tool));
        // A task is made of the farm's calls, whether or not they are offered.
        let for_tasks = tools::all()
            .iter()
            .filter(|tool| caller.via == Via::Task && tool.toolsets.contains(&crate::config::Toolset::Farm));
        self.tools().chain(streams).chain(for_tasks).find(|tool| tool.name == name).ok_or_else(|| {
            let remedy = match tools::all().iter().any(|tool| tool.name == name && !tool.toolsets.is_empty()) {
                true => "Its toolset is turned off in the config.".into(),
                false => {
                    format!("Did you mean `{}`?", nearest(name, self.tools().map(|tool| tool.name)).unwrap_or_default())
                }
            };
            Code::InvalidParam.because(format!("There is no tool `{}`. {remedy}", excerpt(name)))
        })
    }

    /// Cancels every call, refuses new ones, and returns when all have been recorded.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.calls.close();
        self.calls.wait().await;
        self.tasks.ended().await;
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    /// `cancelled` resolving, or the future being dropped, cancels the call. It still ends in good order and is recorded.
    pub async fn call(
        self: &Arc<Self>,
        caller: Arc<Caller>,
        tool: &str,
        arguments: Value,
        updates: Option<Updates>,
        cancelled: impl Future,
    ) -> Answer {
        if self.stopping.is_cancelled() {
            return Err(Code::Cancelled
                .because("The broker is stopping. Call again once it is back.")
                .with("effect", "none"))
            .into();
        }
        let (gate, tool, cancel) = (self.clone(), tool.to_owned(), self.stopping.child_token());
        let abandoned = cancel.clone().drop_guard();
        let mut call = self.calls.spawn(async move { gate.answer(caller, &tool, arguments, updates, cancel).await });
        let answer = tokio::select! {
            biased;
            answer = &mut call => {
                // A write that was left in the queue on purpose outlives its call.
                abandoned.disarm();
                answer
            }
            _ = cancelled => {
                drop(abandoned);
                call.await
            }
        };
        answer.unwrap_or_else(|_| Err(panicked().with("effect", "maybe")).into())
    }

    fn origin(&self, caller: &Caller) -> Origin {
        let call_id =
            caller.call_id.clone().unwrap_or_else(|| format!("{}-{}", self.ids.0, self.ids.1.fetch_add(1, Relaxed)));
        Origin {
            actor: caller.via.actor(),
            principal: caller.principal.clone(),
            claim: caller.claim.clone(),
            forwarded_by: caller.forwarded_by.clone(),
            call_id,
            connection: caller.connection,
        }
    }

    async fn answer(
        self: Arc<Self>,
        caller: Arc<Caller>,
        name: &str,
        arguments: Value,
        updates: Option<Updates>,
        cancel: CancellationToken,
    ) -> Answer {
        let tool = match self.tool(&caller, name).and_then(|tool| self.check_discretion(&arguments).map(|()| tool)) {
            Ok(tool) => tool,
            Err(error) => return self.refuse(&caller, name, error),
        };
        let (began, settings) = (Instant::now(), self.settings());
        let changes = tool.changes(&arguments);
        let key = arguments["write_id"].as_str().filter(|_| changes).map(String::from);
        let lease = arguments["lease"].as_str().or(caller.overrides.lease.as_deref()).map(lease_id);
        let call = Call::new(self.origin(&caller), tool.name, key, lease, cancel, updates);
        let recorded = record::redact(tool, &arguments, &settings);
        let mut attempt = Attempt {
            tool,
            call: call.clone(),
            began,
            arguments: recorded,
            device: None,
            remote: None,
            admitted: false,
            fresh: None,
        };
        let context =
            Context { gate: self.clone(), settings, caller: caller.clone(), call: call.clone(), handle: None };
        let passage = AssertUnwindSafe(self.pass(context, arguments, &mut attempt)).catch_unwind().await;
        let outcome = match (passage.unwrap_or_else(|_| Err(panicked())), &attempt.device) {
            (outcome, _) if attempt.remote.is_some() => outcome,
            (Err(error), Some(handle)) if changes => {
                Err(with_effect(handle.device().end_write(&call, error).await, &call))
            }
            (Err(error), _) if tool.access.may_change() => Err(with_effect(error, &call)),
            (outcome, _) => outcome,
        };
        self.conclude(&caller, attempt, outcome).await
    }

    async fn pass(&self, mut context: Context, mut arguments: Value, attempt: &mut Attempt) -> Result<Reply> {
        let (tool, caller) = (attempt.tool, context.caller.clone());
        let changes = tool.needs_rights(&arguments);
        if changes {
            caller.check_operator()?;
        } else if tool.access == Access::Administer {
            caller.check_admin()?;
        }
        self.farm.opened.cancelled().await;
        if let Some(host) = route::host_for(&context, tool, &mut arguments).await? {
            return self.pass_on(&context, &host, arguments, attempt).await;
        }
        let target = self.find_target(&context, tool, &arguments).await;
        attempt.device = target.as_ref().ok().and_then(Option::as_ref).and_then(target::handle_of);
        let joins =
            tool.access == Access::Open && matches!(&attempt.device, Some(Handle::Uart(uart)) if uart.is_wanted());
        if changes && !joins {
            caller.check_write_permission(&context.settings)?;
        }
        let target = target?;
        let patience = Duration::from_millis(arguments["timeout_ms"].as_u64().unwrap_or(tools::LONGEST_WAIT_MS));
        let needs_lease = tool.changes(&arguments) && !joins;
        let guarded = (needs_lease && !context.settings.guards.is_empty()).then(|| arguments.clone());
        let across = context.cluster().and(tools::across::version_of(tool)).map(|across| (across, arguments.clone()));
        let checked = arguments::check(tool, arguments)?;
        let (digest, run) = (checked.digest(tool, &context.call), (tool.parse)(checked.own)?);
        let _place = self.take_place(&caller.principal)?;
        context.handle = self.open_target(tool, target).await?;
        (attempt.device, attempt.admitted) = (context.handle.clone(), true);
        let _listed = context.handle.as_ref().map(|handle| handle.device().list_call(&context.call));
        if let Some((handle, (key, digest))) = context.handle.as_ref().zip(context.call.ledger_key().zip(digest)) {
            match handle.device().claim(&context.call, key, digest, patience).await? {
                Claim::Fresh(fresh) => attempt.fresh = Some(fresh),
                Claim::Repeat(first) => return replayed(first),
            }
        }
        // The write queue checks again when the write starts.
        if let Some(handle) = context.handle.as_ref().filter(|_| needs_lease) {
            self.farm.leases.check(&handle.device().name, &context.call)?;
        }
        if let Some(arguments) = guarded {
            guards::pass(&context, &arguments).await?;
            // That may have taken minutes.
            self.farm.leases.check(&context.device().name, &context.call)?;
        }
        match across {
            Some((across, arguments)) => across(tools::across::Farmwide { context, tool, arguments }).await,
            None => run(context).await,
        }
    }

    fn take_place<'a>(&'a self, principal: &'a str) -> Result<Place<'a>> {
        let mut running = self.running.lock();
        let count = running.entry(principal.into()).or_default();
        if *count == MOST_CALLS {
            return Err(
                Code::RateLimited.because(format!("{principal} has {MOST_CALLS} calls running. Let some finish."))
            );
        }
        *count += 1;
        Ok(Place(self, principal))
    }
}

/// Refuses arguments that the gate would.
pub fn rehearse(tool: &Tool, arguments: &Value) -> Result<()> {
    (tool.parse)(arguments::check(tool, arguments.clone())?.own).map(drop)
}

struct Place<'a>(&'a Gate, &'a str);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.running.lock().entry(self.1.into()).and_modify(|count| *count -= 1);
    }
}

fn panicked() -> Error {
    Code::Internal
        .because("The call failed through a fault in the broker. Check `effect`, and report it with the broker's log.")
}

fn replayed(first: Result<Value>) -> Result<Reply> {
    let mut data = first.map_err(|error| error.with("replayed", true))?;
    data["replayed"] = true.into();
    Ok(Reply { data, jpeg: None })
}

/// Tells the caller of a tool that changes a device whether it may try again.
fn with_effect(mut error: Error, call: &Call) -> Error {
    let write = call.write().unwrap_or_default();
    error = error.with("effect", call.effect()).with("bytes_written", write.bytes_written);
    if call.write().is_some() {
        error.details.entry("cursor").or_insert(write.cursor.into());
        return error.with("write_cursor", write.cursor).with("write_id", call.write_id()).with("phase", write.phase);
    }
    error.with("phase", "failed")
}
