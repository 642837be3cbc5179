//! What the farm's tools do in a cluster: make the same call on each host, and fold the answers.

mod leases;
mod lists;
mod output;

pub use leases::leased_devices;

use super::selector::Selector;
use super::{Context, Reply, Tool};
use crate::cluster::{Card, Errand, is_silence};
use crate::gate::Caller;
use dutbroker_actors::{Error, Result};
use futures_util::future::{BoxFuture, join_all};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

type Host = Arc<str>;
type Spread = BTreeMap<Host, Vec<Arc<Card>>>;

/// A call whose arguments have passed the gate.
pub struct Farmwide {
    pub context: Context,
    pub tool: &'static Tool,
    pub arguments: Value,
}

type Version = fn(Farmwide) -> BoxFuture<'static, Result<Reply>>;

pub fn version_of(tool: &Tool) -> Option<Version> {
    Some(match tool.name {
        "farm_status" => |call| Box::pin(call.status()),
        "serial_list_ports" => |call| Box::pin(call.list("ports", "uart")),
        "de_list_devices" => |call| Box::pin(call.list("devices", "phone")),
        "de_list_tasks" => |call| Box::pin(call.list("tasks", "task")),
        "farm_search" => |call| Box::pin(call.search()),
        "farm_wait" => |call| Box::pin(call.wait()),
        "lease_acquire" => |call| Box::pin(call.acquire()),
        "lease_release" => |call| Box::pin(call.release()),
        _ => return None,
    })
}

/// Makes a call that is about one host alone, which may be this one.
async fn ask(
    context: &Context,
    caller: &Caller,
    host: &str,
    (tool, arguments): (&str, Value),
    cancel: &CancellationToken,
) -> Result<Value> {
    let (gate, caller) = (&context.gate, caller.confined());
    match context.cluster().filter(|cluster| *cluster.host != *host) {
        None => gate.call(caller.into(), tool, arguments, None, cancel.cancelled()).await.into_data(),
        Some(cluster) => {
            let (tool, call_id) = (gate.tool(&caller, tool)?, context.call.origin.call_id.clone());
            let errand =
                Errand { host, caller: caller.abroad(&context.settings, call_id), tool, arguments, updates: None };
            cluster.forward(errand, cancel.cancelled()).await.map(|reply| reply.data)
        }
    }
}

/// The hosts that answered, and why the others did not.
#[derive(Default)]
struct Answers {
    data: Vec<(Host, Value)>,
    faults: BTreeMap<Host, Error>,
}

impl Answers {
    /// If no host could do it and one says why, that is the answer.
    fn of(outcomes: Vec<(Host, Result<Value>)>) -> Result<Self> {
        let mut answers = Self::default();
        for (host, outcome) in outcomes {
            match outcome {
                Ok(data) => answers.data.push((host, data)),
                Err(error) => drop(answers.faults.insert(host, error)),
            }
        }
        let refusal = answers.faults.values().find(|error| !is_silence(error)).filter(|_| answers.data.is_empty());
        refusal.cloned().map_or(Ok(answers), Err)
    }

    fn reply(&self, mut data: Value) -> Result<Reply> {
        data["unanswered"] = json!(self.faults.keys().collect::<Vec<_>>());
        let refusals = self.faults.iter().filter(|(_, error)| !is_silence(error));
        refusals.for_each(|(host, error)| data["problems"][&**host] = error.message.as_str().into());
        Ok(Reply { data, jpeg: None })
    }
}

fn items(list: &mut Value) -> Vec<Value> {
    list.as_array_mut().map(std::mem::take).unwrap_or_default()
}

impl Farmwide {
    fn selector(&self) -> Selector {
        Selector::deserialize(&self.arguments).unwrap_or_default()
    }

    fn number(&self, name: &str) -> Option<f64> {
        self.arguments[name].as_f64().or_else(|| self.tool.property(name)?["default"].as_f64())
    }

    /// The chosen devices of each host. With no selector, every host is there.
    fn spread(&self) -> Result<Spread> {
        let (selector, mut spread) = (self.selector(), Spread::new());
        if let Some(cluster) = self.context.cluster().filter(|_| !selector.is_given()) {
            spread.extend(
                cluster.members.hosts().into_iter().chain([cluster.host.clone()]).map(|host| (host, Vec::new())),
            );
        }
        selector
            .choose(&self.context)?
            .into_iter()
            .for_each(|card| spread.entry(card.host.clone()).or_default().push(card));
        Ok(spread)
    }

    /// The call's arguments, for a host with these of its devices.
    fn arguments_for(&self, cards: &[Arc<Card>]) -> Value {
        let mut arguments = self.arguments.clone();
        if self.selector().is_given() {
            (arguments["devices"], arguments["labels"]) = (cards.iter().map(|card| &*card.name).collect(), Value::Null);
        }
        arguments
    }

    async fn ask(&self, host: &Host, tool: &str, arguments: Value) -> (Host, Result<Value>) {
        let context = &self.context;
        (host.clone(), ask(context, &context.caller, host, (tool, arguments), &context.call.cancel).await)
    }

    async fn scatter(&self, spread: &Spread) -> Result<Answers> {
        let asked = spread.iter().map(|(host, cards)| self.ask(host, self.tool.name, self.arguments_for(cards)));
        let outcomes = join_all(asked).await;
        if self.context.call.cancel.is_cancelled() { Err(Error::cancelled()) } else { Answers::of(outcomes) }
    }

    /// A host's name for a device, as the caller is to write it.
    fn address(&self, name: &Value, host: &str) -> Value {
        self.context.address(name.as_str().unwrap_or_default(), host).into()
    }

    fn addresses(&self, names: &mut Value, host: &str) -> Vec<Value> {
        items(names).iter().map(|name| self.address(name, host)).collect()
    }

    /// A host's map by device.
    fn by_address(&self, map: &mut Value, host: &str) -> impl Iterator<Item = (String, Value)> {
        let map = map.as_object_mut().map(std::mem::take).unwrap_or_default();
        map.into_iter().map(move |(name, value)| (self.context.address(&name, host), value))
    }
}
