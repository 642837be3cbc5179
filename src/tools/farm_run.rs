//! Runs the same calls on many devices, and folds the outcomes that are alike.

use super::across::leased_devices;
use super::selector::Selector;
use super::{Access, Arguments, Context, Definition, Reply, Tool, number};
use crate::cluster::{Card, split};
use crate::gate::Answer;
use dutbroker_actors::error::{excerpt, nearest};
use futures_util::future::OptionFuture;
use std::sync::Arc;

use dutbroker_actors::{Code, Error, Result};
use futures_util::stream::{self, StreamExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use std::collections::{HashMap, HashSet};

/// What differs between devices that did the same.
const INCIDENTAL: [&str; 16] = [
    "cursor",
    "cursors",
    "write_cursor",
    "omitted_after_seq",
    "seen_at",
    "write_id",
    "session_id",
    "connection_epoch",
    "time",
    "waited_ms",
    "serial",
    "before",
    "tail",
    "excerpt",
    "kernel_log",
    "expires_at",
];
const LARGEST_ANSWER: usize = 256 << 10;

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub tool: String,
    /// Without the device
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    arguments: Map<String, Value>,
}

impl Step {
    /// Refuses what could run on no device.
    pub fn check(&self, number: usize) -> Result<Planned> {
        let fitting = || {
            super::all()
                .iter()
                .filter(|tool| !tool.toolsets.is_empty())
                .filter_map(|tool| Some((tool, tool.target.key()?)))
        };
        let planned = || {
            let (tool, key) = fitting().find(|(tool, _)| tool.name == self.tool).ok_or_else(|| {
                let guess = nearest(&self.tool, fitting().map(|(tool, _)| tool.name)).unwrap_or_default();
                Code::InvalidParam
                    .because(format!("`{}` is no tool for one device. Did you mean `{guess}`?", excerpt(&self.tool)))
            })?;
            let arguments = Value::Object(self.arguments.clone());
            match [key, "lease", "write_id"]
                .into_iter()
                .find(|name| !arguments[name].is_null() && (*name == key || tool.access.may_change()))
            {
                Some(name) => {
                    Err(Code::InvalidParam.because(format!("`{name}` is set for each device. Leave it out.")))
                }
                None => crate::gate::rehearse(tool, &arguments).map(|()| (tool, key, arguments)),
            }
        };
        planned().map_err(|error| error.and(format!("That is in step {number}.")))
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct FarmRun {
    #[serde(flatten)]
    selector: Selector,
    #[schemars(length(min = 1, max = 32))]
    steps: Vec<Step>,
    #[serde(default = "number::<256>")]
    #[schemars(range(min = 1, max = 1024))]
    concurrency: usize,
    /// Alone, it selects its devices
    lease: Option<String>,
    /// Random; makes a retry safe
    #[schemars(length(min = 1, max = 120))]
    write_id: Option<String>,
}

/// The tool, the name of its device's argument, and the others.
type Planned = (&'static Tool, &'static str, Value);

impl FarmRun {
    fn plan(&self, context: &Context, number: usize, step: &Step) -> Result<Planned> {
        let (tool, key, mut arguments) = step.check(number)?;
        context.gate.tool(&context.caller, tool.name)?;
        if tool.needs_rights(&arguments) && tool.access != Access::Open {
            context.caller.check_may_change(&context.settings)?;
        }
        if tool.changes(&arguments) {
            (arguments["lease"], arguments["write_id"]) =
                (json!(self.lease), json!(self.write_id.as_ref().map(|id| format!("{id}/{number}"))));
        }
        Ok((tool, key, arguments))
    }

    async fn devices(&self, context: &Context, steps: &[Planned]) -> Result<Vec<Arc<Card>>> {
        let leased =
            OptionFuture::from(self.lease.as_ref().map(|handle| leased_devices(context, handle))).await.transpose()?;
        let mut devices = self.selector.choose(context)?;
        if !self.selector.is_given() {
            let leased = leased.ok_or_else(|| {
                Code::InvalidParam.because("Say where to run: `devices` ([\"*\"] for all), `labels` or `lease`.")
            })?;
            devices.retain(|card| leased.contains(&card.address()));
        }
        let fits = |card: &Card| steps.iter().all(|(tool, ..)| part_for(tool, card).is_some());
        // A board stands for its first console and its phone, so they do not run by themselves too.
        let boards = devices.iter().filter(|card| card.kind == "board" && fits(card));
        let parts = boards.flat_map(|board| {
            steps.iter().filter_map(move |(tool, ..)| part_for(tool, board).filter(|part| part.name != board.name))
        });
        let covered: HashSet<String> = parts.map(Card::address).collect();
        devices.retain(|card| fits(card) && !covered.contains(&card.address()));
        match devices.is_empty() {
            true => Err(Code::InvalidParam.because(
                "No selected device is of the kind that all the steps are for. Run consoles and phones apart.",
            )),
            false => Ok(devices),
        }
    }
}

/// The device that `tool` is called on for `card`.
fn part_for<'a>(tool: &Tool, card: &'a Card) -> Option<&'a Card> {
    [card].into_iter().chain(&card.members).find(|part| tool.target.takes(&part.kind))
}

/// `ok`, the data of the steps that succeeded, and the error of the one that did not.
async fn run_on(context: &Context, card: &Card, steps: &[Planned]) -> Value {
    let (mut done, cancel) = (Vec::new(), &context.call.cancel);
    for (tool, key, arguments) in steps {
        let mut arguments = arguments.clone();
        arguments[key] = part_for(tool, card).map(|part| context.address(&part.name, &part.host)).into();
        let mut answer = match cancel.is_cancelled() {
            true => Answer::from(Err(Error::cancelled().with("effect", "none"))),
            false => context.gate.call(context.caller.clone(), tool.name, arguments, None, cancel.cancelled()).await,
        };
        if !answer.is_ok() {
            return json!({"ok": false, "failed_step": done.len(), "error": answer.envelope["error"].take(), "steps": done});
        }
        done.push(answer.envelope["data"].take());
    }
    json!({"ok": true, "steps": done})
}

/// Without what is incidental, and with the device's name taken out of the broker's own messages.
fn essence(value: &Value, device: &str) -> Value {
    let field = |(key, value): (&String, &Value)| match value {
        Value::String(message) if key == "message" => {
            (key.clone(), message.replace(split(device).0, "{device}").into())
        }
        _ => (key.clone(), essence(value, device)),
    };
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| !INCIDENTAL.contains(&key.as_str()))
            .map(field)
            .collect::<Map<_, _>>()
            .into(),
        Value::Array(items) => items.iter().map(|item| essence(item, device)).collect(),
        _ => value.clone(),
    }
}

#[derive(Default)]
struct Outcomes {
    /// By the digest of its essence: an outcome, and the devices that had it.
    groups: HashMap<[u8; 32], (Value, Vec<String>)>,
    /// Of each device whose write is in doubt.
    write_ids: HashMap<String, Value>,
    bytes: usize,
}

impl Outcomes {
    fn add(&mut self, device: String, outcome: Value) {
        if outcome["error"]["effect"] == "maybe" {
            self.write_ids.insert(device.clone(), outcome["error"]["write_id"].clone());
        }
        let key = Sha256::digest(essence(&outcome, &device).to_string()).into();
        let (shown, devices) = self.groups.entry(key).or_insert_with(|| {
            let size = outcome.to_string().len();
            if self.bytes + size <= LARGEST_ANSWER {
                self.bytes += size;
                return (outcome, Vec::new());
            }
            let codes: Value = outcome["steps"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|step| json!({"exit_code": step["exit_code"]}))
                .collect();
            let mut brief = json!({"ok": outcome["ok"], "truncated": true, "steps": codes});
            if let Some(error) = outcome.get("error") {
                (brief["failed_step"], brief["error"]) =
                    (outcome["failed_step"].clone(), json!({"code": error["code"], "effect": error["effect"]}));
            }
            (brief, Vec::new())
        });
        if let [first] = &devices[..] {
            *shown = essence(shown, first);
        }
        devices.push(device);
    }

    /// Failures first, and then the rarest.
    fn results(self) -> Vec<Value> {
        let mut groups: Vec<_> = self.groups.into_values().collect();
        groups.iter_mut().for_each(|(_, devices)| devices.sort());
        groups.sort_by_key(|(outcome, devices)| (outcome["ok"] == true, devices.len(), devices[0].clone()));
        let result = |(outcome, devices): (Value, Vec<String>)| {
            let mut result = json!({"devices": devices});
            for (device, write_id) in devices.iter().filter_map(|device| self.write_ids.get_key_value(device)) {
                result["write_ids"][device] = write_id.clone();
            }
            super::merge(&mut result, outcome);
            result
        };
        groups.into_iter().map(result).collect()
    }
}

impl Arguments for FarmRun {
    const TOOL: Definition = Definition::of_farm(
        "farm_run",
        Access::Delegate,
        "Run tool calls in order on each of many devices at once. An error stops only that device. Devices with the same \
         outcome share a result, failures and the odd ones first. Check each result's `ok` and exit codes.",
    );

    async fn run(mut self, context: Context) -> Result<Reply> {
        self.lease = self.lease.or(context.caller.overrides.lease.clone());
        let plan = |(number, step)| self.plan(&context, number, step).map_err(|error| error.and("Nothing was run."));
        let steps = &self.steps.iter().enumerate().map(plan).collect::<Result<Vec<_>>>()?;
        let (devices, context) = (self.devices(&context, steps).await?, &context);
        let (total, mut outcomes, mut finished, mut failed) = (devices.len(), Outcomes::default(), 0, 0);
        let run = |card: Arc<Card>| async move {
            (run_on(context, &card, steps).await, context.address(&card.name, &card.host))
        };
        let mut runs = stream::iter(devices).map(run).buffer_unordered(self.concurrency);
        while let Some((outcome, device)) = runs.next().await {
            (finished, failed) = (finished + 1, failed + usize::from(outcome["ok"] == false));
            outcomes.add(device, outcome);
            context.call.report_progress(finished, Some(total));
        }
        Reply::with(json!({"total": total, "failed": failed, "results": outcomes.results()}))
    }
}
