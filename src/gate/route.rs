//! Decides which host a call is for, and passes on those that are for another.

use super::record::Attempt;
use super::{Gate, rehearse};
use crate::cluster::{Cluster, Errand, split};
use crate::tools::{Access, Context, Place, Reply, Target, Tool};
use dutbroker_actors::directory::Handle;
use dutbroker_actors::error::excerpt;
use dutbroker_actors::{Code, Result};
use serde_json::Value;
use std::sync::Arc;

type Host = Option<Arc<str>>;

/// `None` for this one.
fn named_host(context: &Context, host: &str) -> Result<Host> {
    let host = host.to_lowercase();
    match context.cluster().is_some_and(|cluster| cluster.members.has(&host)) {
        true => Ok(Some(host.into())),
        false if host == *context.settings.host => Ok(None),
        false => Err(Code::DeviceNotFound.because(format!("There is no host `{}`. See farm_status.", excerpt(&host)))),
    }
}

fn host_of_device(context: &Context, cluster: &Cluster, name: &str) -> Result<Host> {
    let mut others = cluster.members.named(name);
    others.retain(|card| context.caller.may_choose(&context.settings, card));
    if others.is_empty() {
        return Ok(None);
    }
    let directory = &context.gate.farm.directory;
    let own = directory.get(name).or_else(|| directory.known_phone(name).map(Handle::Phone));
    let own = own.filter(|handle| context.caller.may_use(&context.settings, handle));
    if let ([only], None) = (&others[..], &own) {
        return Ok(Some(only.host.clone()));
    }
    let own = own.map(|handle| format!("{}@{}", handle.device().name, cluster.host));
    let candidates: Vec<String> = own.into_iter().chain(others.iter().map(|card| card.address())).collect();

    Err(crate::tools::ambiguous(name, candidates))
}

/// For a call that leaves its device out.
fn only_device(context: &Context, target: Target, key: &str) -> Result<Option<String>> {
    let mut cards = context.cards();
    cards.retain(|card| target.takes(&card.kind));
    match &cards[..] {
        _ if cards.iter().all(|card| card.host == context.settings.host) => Ok(None),
        [only] => Ok(Some(only.address())),
        _ => Err(Code::InvalidParam.because(format!(
            "There are {} devices, so `{key}` is needed. See {}.",
            cards.len(),
            target.list_tool()
        ))),
    }
}

/// The other host that the call is for, if any. `@host` is taken out of `arguments`.
pub async fn host_for(context: &Context, tool: &Tool, arguments: &mut Value) -> Result<Host> {
    if let Some(cluster) = context.cluster() {
        cluster.settled().await;
    }
    if tool.place == Place::Host {
        return arguments["host"].as_str().map_or(Ok(None), |host| named_host(context, host));
    }
    let Some(cluster) = context.cluster() else { return Ok(None) };
    let key = match (tool.place, tool.target.key()) {
        (Place::Task(key) | Place::Device(key), _) | (_, Some(key)) => key,
        _ => return Ok(None),
    };
    let address = match &arguments[key] {
        Value::String(address) => Some(address.clone()),
        Value::Null if tool.target != Target::None && (arguments.is_object() || arguments.is_null()) => {
            only_device(context, tool.target, key)?
        }
        _ => None,
    };
    match address.as_deref().map(split) {
        Some((name, Some(host))) => {
            arguments[key] = name.into();
            named_host(context, host)
        }
        Some((name, None)) if !matches!(tool.place, Place::Task(_)) => host_of_device(context, cluster, name),
        _ => Ok(None),
    }
}

impl Gate {
    /// This host checks what it knows of the caller. The device's host checks everything.
    pub(super) async fn pass_on(
        &self,
        context: &Context,
        host: &str,
        arguments: Value,
        attempt: &mut Attempt,
    ) -> Result<Reply> {
        let (tool, caller, call) = (attempt.tool, &context.caller, &context.call);
        let Some(cluster) = context.cluster() else { unreachable!("only a cluster has other hosts") };
        if tool.needs_rights(&arguments) {
            caller.check_write_permission(&context.settings)?;
        }
        rehearse(tool, &arguments)?;
        let _place = self.take_place(&caller.principal)?;
        let name = tool.target.key().and_then(|key| arguments[key].as_str()).unwrap_or_default();
        attempt.remote = Some(format!("{}@{host}", self.discreet(name)));
        // The cursor tells write_status where in the log to begin looking.
        let start =
            cluster.members.card(name, host).map_or("0".into(), |card| format!("{}@{}", card.cursor, card.name));
        let abroad = caller.abroad(&context.settings, format!("{}@{start}", call.origin.call_id));
        let streams = tool.toolsets.is_empty() && tool.access == Access::Read && call.updates.is_some();
        let cancelled = async {
            tokio::select! {
                () = call.cancel.cancelled() => {}
                () = caller.outdated.cancelled(), if streams => {}
            }
        };
        cluster
            .forward(Errand { host, caller: abroad, tool, arguments, updates: call.updates.as_ref() }, cancelled)
            .await
    }
}
