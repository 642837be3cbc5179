//! Listing, running and proposing tasks.

use super::selector::Selector;
use super::{Access, Arguments, Context, Definition, Reply};

use crate::tasks::{self, Progress, Run, TaskSpec, junit};
use dutbroker_actors::directory::Handle;
use dutbroker_actors::error::excerpt;
use dutbroker_actors::{Code, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::time::Duration;

/// A caller with a device list knows only of tasks that name devices in it, each in full.
fn visible(context: &Context) -> impl Iterator<Item = &TaskSpec> {
    let boards = context.gate.farm.directory.boards();
    let is_own = move |name: &String| {
        let whole = boards
            .get(name)
            .map(|board| Handle::Board(board.clone()))
            .or_else(|| context.gate.farm.directory.get(name));
        whole.is_some_and(|handle| context.caller.may_use(&context.settings, &handle))
    };
    let is_known = move |task: &&TaskSpec| {
        context.caller.sees_every_device() || task.devices.as_ref().is_some_and(|names| names.iter().all(&is_own))
    };
    context.settings.tasks.iter().filter(is_known)
}

fn find<'a>(context: &'a Context, name: &str) -> Result<&'a TaskSpec> {
    let unknown = || Code::InvalidParam.because(format!("There is no task `{}`. See de_list_tasks.", excerpt(name)));
    visible(context).find(|task| task.name == name).ok_or_else(unknown)
}

fn may_run(context: &Context, task: &TaskSpec) -> bool {
    context.caller.is_at_the_host() || task.run_by.contains(&context.caller.principal)
}

async fn runs(context: &Context, name: &str) -> Result<Vec<Run>> {
    let mut runs = context.gate.tasks.runs(name).await?;
    runs.retain(|run| run.devices.iter().all(|device| context.may_name(device)));
    Ok(runs)
}

fn brief(run: &Run) -> Value {
    json!({"run": run.run, "state": run.state, "started": run.started})
}

async fn await_end(context: &Context, progress: Option<Progress>, wait_s: Option<u64>) {
    if let Some((progress, seconds)) = progress.zip(wait_s) {
        context
            .call
            .cancel
            .run_until_cancelled(tokio::time::timeout(Duration::from_secs(seconds), progress.over.cancelled()))
            .await;
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct ListTasks {}

impl Arguments for ListTasks {
    const TOOL: Definition =
        Definition::of_farm("de_list_tasks", Access::Read, "The configured tasks, each with its last run.");

    async fn run(self, context: Context) -> Result<Reply> {
        let mut listed = Vec::new();
        for task in visible(&context) {
            let (tools, last) = (
                task.steps.iter().map(|step| &step.tool).collect::<Vec<_>>(),
                runs(&context, &task.name).await?.last().map(brief),
            );
            listed.push(json!({
                "name": task.name, "devices": task.devices, "labels": task.labels, "every": task.every, "tools": tools,
                "may_run": may_run(&context, task), "last_run": last,
            }));
        }
        Reply::with(json!({"tasks": listed}))
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct GetTaskState {
    name: String,
    /// Default: the newest
    run: Option<u64>,
    /// Wait for it to end
    #[schemars(range(max = 3600))]
    wait_s: Option<u64>,
    /// As JUnit XML
    #[serde(default)]
    junit: bool,
}

impl Arguments for GetTaskState {
    const PLACE: super::Place = super::Place::Task("name");
    const TOOL: Definition = Definition::of_farm(
        "de_get_task_state",
        Access::Read,
        "A task's run, with its results as farm_run gives them.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        let name = &find(&context, &self.name)?.name;
        await_end(&context, context.gate.tasks.progress(name), self.wait_s).await;
        let runs = runs(&context, name).await?;
        let mut data = match runs.iter().rfind(|run| self.run.is_none_or(|number| run.run == number)) {
            Some(run) if self.junit => json!({"state": run.state, "junit": junit(name, run)}),
            Some(run) => json!(run),
            None if self.run.is_none() && !self.junit => json!({"state": "never_run"}),
            None => return Err(Code::InvalidParam.because("There is no such run. The last 20 are kept.")),
        };
        data["history"] = runs.iter().map(brief).collect();
        Reply::with(data)
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct RunTask {
    name: String,
    /// Wait for it to end
    #[schemars(range(max = 3600))]
    wait_s: Option<u64>,
    /// Stop its run instead
    #[serde(default)]
    cancel: bool,
}

impl Arguments for RunTask {
    const PLACE: super::Place = super::Place::Task("name");
    const TOOL: Definition = Definition::of_farm(
        "de_run_task",
        Access::Launch,
        "Start a configured task. It leases its devices, and goes on after this call.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        let (task, caller) = (find(&context, &self.name)?, &context.caller);
        let (run, progress, wait_s) = if !may_run(&context, task) {
            return Err(Code::DeviceNotAllowed.because(format!(
                "{} is not in the task's `run_by`. Ask the broker's owner to add it.",
                caller.principal
            )));
        } else if self.cancel {
            let progress = context
                .gate
                .tasks
                .progress(&task.name)
                .ok_or_else(|| Code::WrongState.because("It is not running. See de_get_task_state."))?;
            progress.cancel.cancel();
            (None, progress, self.wait_s.or(Some(10)))
        } else {
            let (run, progress) =
                tasks::start(&context.gate, task.clone(), &caller.principal, caller.overrides.allow_write).await?;
            (Some(run), progress, self.wait_s)
        };
        await_end(&context, Some(progress), wait_s).await;
        GetTaskState { name: self.name, run, wait_s: None, junit: false }.run(context).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct SubmitTask(TaskSpec);

impl Arguments for SubmitTask {
    const TOOL: Definition = Definition::of_farm(
        "de_submit_task",
        Access::Read,
        "Check a proposed task, and get the config text for a person to add. Nothing is saved or run.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        #[derive(Serialize)]
        struct File<'a> {
            task: [&'a TaskSpec; 1],
        }
        let Self(task) = &self;
        task.check()?;
        let devices = Selector { devices: task.devices.clone(), labels: task.labels.clone() }
            .choose(&context)?
            .into_iter()
            .filter(|card| card.host == context.settings.host)
            .count();
        let config = toml::to_string(&File { task: [task] })
            .map_err(|_| Code::InvalidParam.because("A config has no null. Leave such arguments out."))?;
        Reply::with(json!({"config": config, "matches": devices, "replaces": find(&context, &task.name).is_ok()}))
    }
}
