//! Each device's status and recent output, as MCP resources. They are read by tool calls, so the gate applies.

use crate::gate::{Caller, Gate};
use dutbroker_actors::directory::Handle;
use rmcp::ErrorData;
use rmcp::model::{Resource, ResourceContents};
use serde_json::json;
use std::sync::Arc;
use std::time::Duration;

/// No subscriber is told more often.
const BEAT: Duration = Duration::from_millis(250);
pub const MOST_SUBSCRIPTIONS: usize = 256;
const JSON: &str = "application/json";

pub fn list(gate: &Gate, caller: &Caller) -> Vec<Resource> {
    let (settings, mut resources) = (gate.settings(), Vec::new());
    for handle in gate.farm.directory.all().iter().filter(|handle| caller.may_use(&settings, handle)) {
        let name = &handle.device().name;
        let parts = [("status", JSON), ("output", "text/plain")]
            .into_iter()
            .take(if matches!(handle, Handle::Board(_)) { 1 } else { 2 });
        resources.extend(parts.map(|(part, kind)| {
            Resource::new(format!("dutbroker://{name}/{part}"), format!("{name} {part}")).with_mime_type(kind)
        }));
    }
    resources
}

/// The device, and whether its output is meant.
pub fn find(gate: &Gate, caller: &Caller, uri: &str) -> Result<(Handle, bool), ErrorData> {
    let found = || {
        let (name, part) = uri.strip_prefix("dutbroker://")?.split_once('/')?;
        let handle = gate.farm.directory.get(name).filter(|handle| caller.may_use(&gate.settings(), handle))?;
        (part == "status" || (part == "output" && !matches!(handle, Handle::Board(_))))
            .then_some((handle, part == "output"))
    };
    found().ok_or_else(|| {
        ErrorData::resource_not_found("There is no such resource. List them.", Some(json!({"uri": uri})))
    })
}

pub async fn read(gate: &Arc<Gate>, caller: Arc<Caller>, uri: &str) -> Result<ResourceContents, ErrorData> {
    let (handle, is_output) = find(gate, &caller, uri)?;
    let name = &handle.device().name;
    let (tool, arguments) = match handle {
        _ if !is_output => ("farm_status", json!({"devices": [name]})),
        Handle::Uart(_) => ("serial_read", json!({"port": name, "max_lines": 100})),
        _ => ("de_logcat", json!({"serial": name})),
    };
    let answer = gate.call(caller.confined().into(), tool, arguments, None, std::future::pending::<()>()).await;
    let data = answer.into_data().map_err(|error| ErrorData::internal_error(error.message, None))?;
    let lines = || {
        data["lines"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|line| line.as_str())
            .flat_map(|line| [line, "\n"])
            .collect()
    };
    Ok(match is_output {
        true => ResourceContents::text(data["text"].as_str().map_or_else(lines, String::from), uri),
        false => ResourceContents::text(data["devices"][0].to_string(), uri).with_mime_type(JSON),
    })
}

/// Says which of some resources have changed.
pub struct Watch {
    gate: Arc<Gate>,
    caller: Arc<Caller>,
    seen: Vec<(String, Option<String>)>,
}

impl Watch {
    pub fn new(gate: Arc<Gate>, caller: Arc<Caller>, uris: Vec<String>) -> Self {
        let mut watch =
            Self { gate, caller, seen: uris.into_iter().take(MOST_SUBSCRIPTIONS).map(|uri| (uri, None)).collect() };
        watch.changed();
        watch
    }

    fn changed(&mut self) -> Vec<String> {
        let version = |(handle, is_output): (Handle, bool)| match handle.device() {
            device if is_output => device.counters.rx_bytes.get().to_string(),
            device => json!([
                device.status(),
                handle.state(),
                device.last_incident(),
                self.gate.farm.leases.holder(&device.name).map(|lease| lease.shown())
            ])
            .to_string(),
        };
        let differs = |(uri, seen): &mut (String, Option<String>)| {
            let now = find(&self.gate, &self.caller, uri).ok().map(version);
            (std::mem::replace(seen, now.clone()) != now).then(|| uri.clone())
        };
        self.seen.iter_mut().filter_map(differs).collect()
    }

    pub async fn next(&mut self) -> Vec<String> {
        tokio::time::sleep(BEAT).await;
        self.changed()
    }
}
