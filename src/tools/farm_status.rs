//! What is known of many devices, without asking any of them.

use super::selector::Selector;
use super::{Access, Arguments, Context, Definition, Reply, number};
use dutbroker_actors::Result;
use dutbroker_actors::board::Board;
use dutbroker_actors::device::{Labels, Status};
use dutbroker_actors::directory::Handle;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

const MOST_GROUPS: usize = 100;

#[derive(Deserialize, JsonSchema)]
pub struct FarmStatus {
    #[serde(flatten)]
    selector: Selector,
    /// 0: only the counts
    #[serde(default = "number::<100>")]
    #[schemars(range(max = 1000))]
    limit: usize,
    /// The last page's `next`
    after: Option<String>,
}

/// `board` is the one that the device is part of.
pub fn entry(context: &Context, handle: &Handle, board: Option<&Arc<Board>>) -> Value {
    let device = handle.device();
    let mut entry = json!({
        "name": device.name, "kind": handle.kind(), "host": context.settings.host, "status": device.status(), "state": handle.state(),
        "board": board.map(|board| &board.device.name).filter(|board| context.may_name(board)),
        "labels": handle.labels(), "lease": context.gate.farm.leases.holder(&device.name).map(|lease| lease.shown()),
        "last_incident": device.last_incident(), "problem": device.problem(), "cursor": device.journal.head(),
    });
    entry.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    entry
}

/// The commonest labels, with how many devices have each.
pub fn groups<'a>(all: impl IntoIterator<Item = &'a Labels>) -> Value {
    let mut counts = BTreeMap::<_, usize>::new();
    all.into_iter().flatten().for_each(|label| *counts.entry(label).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    counts.into_iter().take(MOST_GROUPS).map(|((key, value), count)| (format!("{key}={value}"), count)).collect()
}

/// Whether a device was on an earlier page.
pub fn is_past(name: &str, host: &str, after: Option<&str>) -> bool {
    after.map(crate::cluster::split).is_some_and(|(last, on)| (name, host) <= (last, on.unwrap_or(host)))
}

impl Arguments for FarmStatus {
    const TOOL: Definition = Definition::of_farm(
        "farm_status",
        Access::Read,
        "Every device's status, state, labels, lease and last incident, with counts for the whole pool. Asks no device anything.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        let (devices, leases) = (self.selector.select(&context)?, &context.gate.farm.leases);
        let mut states = BTreeMap::<&str, usize>::new();
        devices.iter().for_each(|handle| *states.entry(handle.state()).or_default() += 1);
        let labels: Vec<Labels> = devices.iter().map(Handle::labels).collect();
        let boards = context.gate.farm.directory.boards();
        let rest = &devices[devices
            .partition_point(|handle| is_past(&handle.device().name, &context.settings.host, self.after.as_deref()))..];
        let page = &rest[..rest.len().min(self.limit)];
        let count = |holds: &dyn Fn(&Handle) -> bool| devices.iter().filter(|handle| holds(handle)).count();
        Reply::with(json!({
            "total": devices.len(),
            "connected": count(&|handle| handle.device().status() == Status::Connected),
            "leased": count(&|handle| leases.holder(&handle.device().name).is_some()),
            "states": states,
            "groups": groups(&labels),
            "devices": page.iter().map(|handle| entry(&context, handle, boards.get(&handle.device().name))).collect::<Vec<_>>(),
            "next": page.last().filter(|_| page.len() < rest.len()).map(|last| &last.device().name),
        }))
    }
}
