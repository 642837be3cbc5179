//! Taking, renewing and ending leases.

use super::selector::Selector;
use super::{Access, Arguments, Context, Definition, Reply};
use crate::gate::Role;
use dutbroker_actors::device::Status;
use dutbroker_actors::directory::Handle;
use dutbroker_actors::events::ActorKind;
use dutbroker_actors::leases::{lease_id, new_handle};
use dutbroker_actors::{Code, Error, Result};
use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use std::collections::HashSet;
use std::time::Duration;

#[derive(Deserialize, JsonSchema)]
pub struct Acquire {
    #[serde(flatten)]
    selector: Selector,
    /// Any this many connected ones; default: all
    #[schemars(range(min = 1))]
    count: Option<usize>,
    /// Default 300
    #[schemars(range(min = 0.1, max = 86_400))]
    ttl_s: Option<f64>,
    /// Queue for this long
    #[schemars(range(min = 0, max = 3600))]
    wait_s: Option<f64>,
    /// Instead: renew this one
    lease: Option<String>,
}

impl Acquire {
    fn candidates(&self, context: &Context) -> Result<Vec<Vec<String>>> {
        if !self.selector.is_given() && self.count.is_none() {
            return Err(Code::InvalidParam.because("Say what to lease: `devices`, `labels` or `count`."));
        }
        let devices = choices(context, &self.selector, self.count.is_some())?;
        self.count.filter(|count| *count > devices.len()).map_or(Ok(()), |count| Err(too_few(count, devices.len())))?;
        Ok(devices)
    }
}

pub fn too_few(wanted: usize, usable: usize) -> Error {
    Code::DeviceNotFound
        .because(format!("{wanted} are wanted, and only {usable} connected devices match. See farm_status."))
}

/// Each is a device, or all of a board.
fn choices(context: &Context, selector: &Selector, only_connected: bool) -> Result<Vec<Vec<String>>> {
    let (selected, boards, mut seen) =
        (selector.select(context)?, context.gate.farm.directory.boards(), HashSet::new());
    let is_up = |handle: &Handle| handle.device().status() == Status::Connected;
    let mut devices = Vec::new();
    for handle in &selected {
        // A board is leased whole.
        let (name, board) = (&handle.device().name, boards.get(&handle.device().name));
        if board.is_some_and(|board| !context.caller.may_use(&context.settings, &Handle::Board(board.clone()))) {
            let message = format!(
                "{name} is part of a board, which is leased whole, and you may not use all of it. Ask the broker's owner."
            );
            return Err(Code::DeviceNotAllowed.because(message));
        }
        let is_usable =
            !only_connected || (is_up(handle) && board.is_none_or(|board| board.members().iter().all(is_up)));
        if is_usable && seen.insert(board.map_or(name, |board| &board.device.name)) {
            let others = board.into_iter().flat_map(|board| board.names()).filter(|other| other != name);
            devices.push([name.clone()].into_iter().chain(others).collect());
        }
    }
    Ok(devices)
}

impl Arguments for Acquire {
    const TOOL: Definition = Definition::of_farm(
        "lease_acquire",
        Access::Arrange,
        "Reserve devices, all or none, so that nobody else changes them. Pass the returned `lease` to every call that \
         changes them. Renew it before `expires_at`, and release it when done.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        let (leases, ttl) = (&context.gate.farm.leases, SignedDuration::from_secs_f64(self.ttl_s.unwrap_or(300.0)));
        let (handle, lease) = match &self.lease {
            Some(_) if self.selector.is_given() || self.count.is_some() => {
                return Err(Code::InvalidParam.because("A lease is renewed as it is. Pass only `lease` and ttl_s."));
            }
            Some(handle) => (handle.clone(), leases.renew(&lease_id(handle), ttl).await?),
            None => {
                let (devices, wait) = (self.candidates(&context)?, Duration::from_secs_f64(self.wait_s.unwrap_or(0.0)));
                let count = self.count.unwrap_or(devices.len());
                let handle = context.caller.lease_handle.clone().unwrap_or_else(new_handle);
                (handle.clone(), leases.acquire(&context.call, &handle, devices, count, ttl, wait).await?)
            }
        };
        Reply::with(
            json!({"lease": handle, "devices": visible(&context, &lease.devices), "expires_at": lease.expires_at}),
        )
    }
}

fn visible<'a>(context: &Context, devices: &'a [String]) -> Vec<&'a String> {
    devices.iter().filter(|device| context.may_name(device)).collect()
}

#[derive(Deserialize, JsonSchema)]
pub struct Release {
    lease: Option<String>,
    /// Instead, for an admin in person: break this device's lease
    device: Option<String>,
}

impl Arguments for Release {
    const PLACE: super::Place = super::Place::Device("device");
    const TOOL: Definition = Definition::of_farm(
        "lease_release",
        Access::Arrange,
        "End a lease. Its writes that are still queued are refused.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        let (leases, caller) = (&context.gate.farm.leases, &context.caller);
        let (id, how) = match (self.lease, self.device) {
            (Some(handle), None) => (lease_id(&handle), "was released"),
            // Every local agent is the owner, so the role alone would let each break the others' leases.
            (None, Some(_)) if caller.role < Role::Admin || caller.via.actor() == ActorKind::Model => {
                return Err(Code::DeviceNotAllowed.because(
                    "Only an admin can break a lease, with `dutbroker call lease_release`. Ask one, or wait.",
                ));
            }
            (None, Some(device)) => {
                let lease = leases.holder(&device).filter(|_| context.may_name(&device));
                (
                    lease
                        .ok_or_else(|| Code::InvalidParam.because("That device has no lease. See farm_status."))?
                        .id
                        .clone(),
                    "was broken",
                )
            }
            _ => return Err(Code::InvalidParam.because("Give `lease` or `device`.")),
        };
        let lease = leases.release(&context.call, &id, how).await?;
        Reply::with(json!({"devices": visible(&context, &lease.devices)}))
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Survey {
    #[serde(flatten)]
    selector: Selector,
    lease: Option<String>,
}

impl Arguments for Survey {
    const TOOL: Definition = Definition::for_people(
        super::SURVEY,
        super::Target::None,
        Access::Arrange,
        "How many of this host's devices are `usable` and `free` to lease, or the `devices` of a lease. Hosts ask it of each other.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        let leases = &context.gate.farm.leases;
        if let Some(handle) = self.lease {
            return Reply::with(json!({"devices": visible(&context, &leases.get(&lease_id(&handle))?.devices)}));
        }

        let usable = choices(&context, &self.selector, true)?;
        let free = usable.iter().filter(|choice| choice.iter().all(|device| leases.holder(device).is_none()));
        Reply::with(json!({"usable": usable.len(), "free": free.count()}))
    }
}
