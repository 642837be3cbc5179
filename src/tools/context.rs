//! What the gate hands to a tool.

use crate::cluster::{Card, Cluster};
use crate::config::Settings;
use crate::gate::{Caller, Gate};
use dutbroker_actors::call::Call;
use dutbroker_actors::device::Device;
use dutbroker_actors::directory::{Handle, Resolved};
use dutbroker_actors::phone::{Phone, ViewSettings};
use dutbroker_actors::uart::Uart;
use std::sync::Arc;

const FOUND_BY_GATE: &str = "the gate finds a device of the kind that the tool's definition names";

#[derive(Clone)]
pub struct Context {
    pub gate: Arc<Gate>,
    pub settings: Arc<Settings>,
    pub caller: Arc<Caller>,
    pub call: Arc<Call>,
    pub handle: Option<Handle>,
}

impl Context {
    pub fn handle(&self) -> &Handle {
        self.handle.as_ref().expect(FOUND_BY_GATE)
    }

    pub fn device(&self) -> &Arc<Device> {
        self.handle().device()
    }

    pub fn uart(&self) -> &Arc<Uart> {
        let Some(Handle::Uart(uart)) = &self.handle else { unreachable!("{FOUND_BY_GATE}") };
        uart
    }

    pub fn phone(&self) -> &Arc<Phone> {
        let Some(Handle::Phone(phone)) = &self.handle else { unreachable!("{FOUND_BY_GATE}") };
        phone
    }

    pub fn board(&self) -> &Arc<dutbroker_actors::board::Board> {
        let Some(Handle::Board(board)) = &self.handle else { unreachable!("{FOUND_BY_GATE}") };
        board
    }

    /// Of a device on this host.
    pub fn may_name(&self, name: &str) -> bool {
        self.caller.may_name(name, &self.settings.host)
    }

    /// If the call may reach other hosts.
    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.gate.cluster.as_ref().filter(|_| !self.caller.confined)
    }

    /// The devices that the caller may know of on any host that the call may reach, by name and then host.
    pub fn cards(&self) -> Vec<Arc<Card>> {
        let mut cards = self.cluster().map(|cluster| cluster.members.cards()).unwrap_or_default();
        cards.retain(|card| self.caller.may_choose(&self.settings, card));
        cards.extend(self.devices().iter().map(|handle| Card::of(handle, &self.settings.host).into()));
        cards.sort_by(|a, b| (&a.name, &a.host).cmp(&(&b.name, &b.host)));
        cards
    }

    /// What a caller is to call a device: its bare name where that leads to it and to no other.
    pub fn address(&self, name: &str, host: &str) -> String {
        let Some(cluster) = self.cluster() else { return name.into() };
        let (others, is_here) = (cluster.members.named(name), self.gate.farm.directory.get(name).is_some());
        match &others[..] {
            [] if *host == *cluster.host => name.into(),
            [only] if *only.host == *host && !is_here => name.into(),
            _ => format!("{name}@{host}"),
        }
    }

    pub fn may_use(&self, resolved: &Resolved) -> bool {
        match resolved {
            Resolved::Device(handle) => self.caller.may_use(&self.settings, handle),
            Resolved::Port(port) => self.may_name(&port.name),
        }
    }

    /// The devices that the caller may know of.
    pub fn devices(&self) -> Vec<Handle> {
        self.gate
            .farm
            .directory
            .all()
            .into_iter()
            .filter(|handle| self.caller.may_use(&self.settings, handle))
            .collect()
    }

    pub fn view(&self) -> ViewSettings {
        self.caller.overrides.view(self.settings.view)
    }
}
