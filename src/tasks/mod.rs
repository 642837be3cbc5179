//! Runs the config's tasks. A task is a caller like any other: it leases its devices, and then calls `farm_run`.

mod history;
mod junit;
mod spec;

pub use history::{Run, RunState};
pub use junit::junit;
pub use spec::TaskSpec;

use crate::gate::{Caller, Gate, Role, Via};
use crate::webhooks::{Topic, announce};
use dutbroker_actors::leases::TASK_PREFIX;
use dutbroker_actors::{Code, Error, Result};
use history::{History, fault};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

const LEASE_S: u64 = 30;
const QUEUE_S: u64 = 600;

#[derive(Clone, Default)]
pub struct Progress {
    pub cancel: CancellationToken,
    pub over: CancellationToken,
}

pub struct Tasks {
    folder: PathBuf,
    running: Mutex<HashMap<String, Progress>>,
}

/// Lets the task run again, however this run ends.
struct Turn(Arc<Gate>, String);

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.tasks.running.lock().remove(&self.1).inspect(|progress| progress.over.cancel());
    }
}

impl Tasks {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, running: Mutex::default() }
    }

    pub fn progress(&self, name: &str) -> Option<Progress> {
        self.running.lock().get(name).cloned()
    }

    /// Oldest first. One that is recorded as running and is not was cut off with its broker.
    pub async fn runs(&self, name: &str) -> Result<Vec<Run>> {
        let was_running = self.progress(name).is_some();
        let mut runs = History::of(&self.folder, name).runs().await?;
        let past = runs.len().saturating_sub(usize::from(was_running || self.progress(name).is_some()));
        runs[..past]
            .iter_mut()
            .filter(|run| run.state == RunState::Running)
            .for_each(|run| run.state = RunState::Interrupted);
        Ok(runs)
    }

    /// Once the gate has stopped, this returns when every run has been recorded.
    pub async fn ended(&self) {
        let running: Vec<Progress> = self.running.lock().values().cloned().collect();
        futures_util::future::join_all(running.iter().map(|progress| progress.over.cancelled())).await;
    }
}

/// `allow_write` is what the starter's connection was given. Returns the run's number once it is on the disk.
pub async fn start(
    gate: &Arc<Gate>,
    spec: TaskSpec,
    started_by: &str,
    allow_write: Option<bool>,
) -> Result<(u64, Progress)> {
    let (name, progress) = (spec.name.clone(), Progress::default());
    match gate.tasks.running.lock().entry(name.clone()) {
        std::collections::hash_map::Entry::Vacant(place) => place.insert(progress.clone()),
        _ => return Err(Code::DeviceBusy.because(format!("{name} is running. Wait for it with de_get_task_state."))),
    };
    let (turn, history) = (Turn(gate.clone(), name.clone()), History::of(&gate.tasks.folder, &name));
    let (state, started) = (RunState::Running, Timestamp::now());
    let run = Run {
        run: 0,
        state,
        started_by: started_by.into(),
        started,
        ended: None,
        devices: Vec::new(),
        error: None,
        results: Vec::new(),
    };
    let (mut run, mut caller) =
        (history.record(run).await?, Caller::new(&format!("{TASK_PREFIX}{name}"), Role::Operator, Via::Task));
    caller.overrides.allow_write = allow_write;
    let (number, cancel) = (run.run, progress.cancel.clone());
    tokio::spawn(async move {
        let gate = &turn.0;
        run.error = work(gate, &caller.into(), &spec, &cancel, &mut run).await.err();
        run.state = match run.error.is_none() && run.results.iter().all(|result| fault(result).is_none()) {
            true => RunState::Passed,
            false if gate.is_stopping() => RunState::Interrupted,
            false if cancel.is_cancelled() => RunState::Cancelled,
            false => RunState::Failed,
        };
        run.ended = Some(Timestamp::now());
        let failing: Vec<&Value> = run
            .results
            .iter()
            .filter(|result| fault(result).is_some())
            .filter_map(|result| result["devices"].as_array())
            .flatten()
            .collect();
        let news =
            json!({"task": name, "run": run.run, "state": run.state, "time": run.ended, "failed_devices": failing});
        let text = format!("Task {name}, run {}: {:?}", run.run, run.state);
        let _ = history.record(run).await.inspect_err(|error| tracing::error!("{error}"));
        announce(&gate.settings(), Topic::Task, text, news);
    });
    Ok((number, progress))
}

async fn work(
    gate: &Arc<Gate>,
    caller: &Arc<Caller>,
    spec: &TaskSpec,
    cancel: &CancellationToken,
    run: &mut Run,
) -> Result<()> {
    let never = CancellationToken::new();
    let call = async |tool: &str, arguments: Value, cancel: &CancellationToken| {
        gate.call(caller.clone(), tool, arguments, None, cancel.cancelled()).await.into_data()
    };
    let mut selector = json!({"devices": spec.devices, "labels": spec.labels});
    let mut request = selector.clone();
    (request["ttl_s"], request["wait_s"]) = (LEASE_S.into(), QUEUE_S.into());
    let mut lease = call("lease_acquire", request, cancel).await?;
    run.devices = serde_json::from_value(lease["devices"].take()).unwrap_or_default();
    (selector["lease"], selector["steps"]) = (lease["lease"].clone(), json!(spec.steps));
    let renewing = async {
        loop {
            sleep(Duration::from_secs(LEASE_S / 3)).await;
            // If it is lost, the steps fail and say so.
            let _ = call("lease_acquire", json!({"lease": lease["lease"], "ttl_s": LEASE_S}), &never).await;
        }
    };
    let ran: Result<Value, Error> =
        tokio::select! { ran = call("farm_run", selector, cancel) => ran, never = renewing => never };
    let _ = call("lease_release", json!({"lease": lease["lease"]}), &never).await;
    run.results = serde_json::from_value(ran?["results"].take()).unwrap_or_default();
    Ok(())
}

/// A task is due at each multiple of its period since 1970. Times that passed while no broker ran are not made up for.
pub async fn schedule(gate: Arc<Gate>) {
    let mut last = Timestamp::now().as_second();
    while !gate.is_stopping() {
        sleep(Duration::from_secs(1)).await;
        let (now, settings) = (Timestamp::now().as_second(), gate.settings());
        for task in
            settings.tasks.iter().filter(|task| task.period_s().is_some_and(|period| now / period > last / period))
        {
            let _ = start(&gate, task.clone(), "schedule", None)
                .await
                .inspect_err(|error| tracing::warn!("A scheduled run was skipped: {error}"));
        }
        last = last.max(now);
    }
}
