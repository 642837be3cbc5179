//! Runs the same calls on many devices, and folds the outcomes that are alike.

use super::farm_see::farm_tool;
use super::selector::Selector;
use super::{Access, Arguments, Context, Definition, Reply, Tool, number};
use crate::gate::Answer;
use dutbroker_actors::directory::Handle;
use dutbroker_actors::leases::lease_id;
use dutbroker_actors::{Code, Error, Result};
use futures_util::stream::{self, StreamExt};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use std::collections::HashMap;

/// What differs between devices that did the same.
const INCIDENTAL: [&str; 15] = [
    "cursor",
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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Step {
    tool: String,
    /// Without the device
    arguments: Option<Map<String, Value>>,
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

type Planned = (&'static Tool, &'static str, Value);

impl FarmRun {
    /// The tool, the name of its device's argument, and the others.
    fn plan(&self, context: &Context, number: usize, step: &Step) -> Result<Planned> {
        let tool = context.gate.tool(&context.caller, &step.tool)?;
        let key = tool.target.key().filter(|_| !tool.toolsets.is_empty());
        let key = key.ok_or_else(|| {
            Code::InvalidParam.because(format!("{} is no tool for one device. Call it by itself.", tool.name))
        })?;
        let mut arguments = Value::Object(step.arguments.clone().unwrap_or_default());
        let own = [key, "lease", "write_id"].into_iter().filter(|name| *name == key || tool.access.may_change());
        if let Some(name) = own.into_iter().find(|name| !arguments[name].is_null()) {
            return Err(Code::InvalidParam.because(format!("farm_run sets `{name}` itself. Leave it out of the step.")));
        } else if tool.changes(&arguments) {
            (arguments["lease"], arguments["write_id"]) =
                (json!(self.lease), json!(self.write_id.as_ref().map(|id| format!("{id}/{number}"))));
        }
        crate::gate::rehearse(context, tool, &arguments).map(|()| (tool, key, arguments))
    }

    fn devices(&self, context: &Context, steps: &[Planned]) -> Result<Vec<Handle>> {
        let lease = self.lease.as_ref().map(|handle| context.gate.farm.leases.get(&lease_id(handle))).transpose()?;
        let mut devices = self.selector.select(context)?;
        if !self.selector.is_given() {
            let lease = lease.ok_or_else(|| {
                Code::InvalidParam.because("Say where to run: `devices` ([\"*\"] for all), `labels` or `lease`.")
            })?;
            devices.retain(|handle| lease.devices.contains(&handle.device().name));
        }
        devices.retain(|handle| steps.iter().all(|(tool, ..)| tool.target.fits(handle)));
        match devices.is_empty() {
            true => Err(Code::InvalidParam.because(
                "No selected device is of the kind that all the steps are for. Run consoles and phones apart.",
            )),
            false => Ok(devices),
        }
    }
}

/// `ok`, the data of the steps that succeeded, and the error of the one that did not.
async fn run_on(context: &Context, device: &str, steps: &[Planned]) -> Value {
    let (mut done, cancel) = (Vec::new(), &context.call.cancel);
    for (tool, key, arguments) in steps {
        let mut arguments = arguments.clone();
        arguments[key] = device.into();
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
        Value::String(message) if key == "message" => (key.clone(), message.replace(device, "{device}").into()),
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
    bytes: usize,
}

impl Outcomes {
    fn add(&mut self, device: String, outcome: Value) {
        let key = Sha256::digest(essence(&outcome, &device).to_string()).into();
        let (shown, devices) = self.groups.entry(key).or_insert_with(|| {
            let size = outcome.to_string().len();
            if self.bytes + size <= LARGEST_ANSWER {
                self.bytes += size;
                return (outcome, Vec::new());
            }
            let mut brief = json!({"ok": outcome["ok"], "truncated": true});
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
        let result = |(outcome, devices)| {
            let mut result = json!({"devices": devices});
            super::phone_see::merge(&mut result, outcome);
            result
        };
        groups.into_iter().map(result).collect()
    }
}

impl Arguments for FarmRun {
    const TOOL: Definition = farm_tool(
        "farm_run",
        Access::Delegate,
        "Run tool calls in order on each of many devices at once. An error stops only that device. Devices with the same \
         outcome share a result, failures and the odd ones first. Check each result's `ok` and exit codes.",
    );

    async fn run(mut self, context: Context) -> Result<Reply> {
        self.lease = self.lease.or(context.caller.overrides.lease.clone());
        let plan = |(number, step)| {
            self.plan(&context, number, step)
                .map_err(|error| error.and(format!("That is in step {number}; nothing was run.")))
        };
        let steps = &self.steps.iter().enumerate().map(plan).collect::<Result<Vec<_>>>()?;
        let (devices, context) = (self.devices(&context, steps)?, &context);
        let (total, mut outcomes, mut finished, mut failed) = (devices.len(), Outcomes::default(), 0, 0);
        let run = |handle: Handle| async move {
            (run_on(context, &handle.device().name, steps).await, handle.device().name.clone())
        };
        let mut runs = stream::iter(devices).map(run).buffer_unordered(self.concurrency);
        while let Some((outcome, device)) = runs.next().await {
            (finished, failed) = (finished + 1, failed + usize::from(outcome["ok"] == false));
            outcomes.add(device, outcome);
            context
                .call
                .updates
                .as_ref()
                .map(|updates| updates.try_send(json!({"progress": finished, "total": total})));
        }
        Reply::with(json!({"total": total, "failed": failed, "results": outcomes.results()}))
    }
}
