//! What the gate hands to a tool.

use crate::config::Settings;
use crate::gate::{Caller, Gate};
use dutbroker_actors::call::Call;
use dutbroker_actors::device::Device;
use dutbroker_actors::directory::{Handle, Resolved};
use dutbroker_actors::phone::{Phone, ViewSettings};
use dutbroker_actors::uart::Uart;
use std::sync::Arc;

const FOUND_BY_GATE: &str = "the gate finds a device of the kind that the tool's definition names";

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

    pub fn may_use(&self, resolved: &Resolved) -> bool {
        match resolved {
            Resolved::Device(handle) => self.caller.may_use(&self.settings, handle),
            Resolved::Port(port) => self.caller.may_name(&port.name),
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
