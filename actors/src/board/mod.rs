//! A board: consoles, a phone and a power switch under one name. It is a device, with a queue and a log for its power.

mod boots;
mod power;
mod timeline;

pub use boots::boots;
pub use power::{Power, Switch, Throw};

use crate::device::{Device, Labels, Status};
use crate::directory::{Directory, Handle};
use parking_lot::RwLock;
use std::sync::{Arc, Weak};

#[derive(Clone)]
pub struct BoardSpec {
    pub name: String,
    /// Its consoles first.
    pub members: Vec<String>,
    pub labels: Labels,
    pub switch: Option<Switch>,
}

pub struct Board {
    pub device: Arc<Device>,
    spec: RwLock<Arc<BoardSpec>>,
    directory: Weak<Directory>,
}

impl Board {
    pub(crate) fn new(device: Arc<Device>, directory: &Arc<Directory>, spec: BoardSpec) -> Arc<Self> {
        device.set_status(Status::Connected, None, None);
        Arc::new(Self { device, spec: RwLock::new(spec.into()), directory: Arc::downgrade(directory) })
    }

    pub fn spec(&self) -> Arc<BoardSpec> {
        self.spec.read().clone()
    }

    pub(crate) fn reconfigure(&self, spec: BoardSpec) {
        *self.spec.write() = spec.into();
    }

    pub fn members(&self) -> Vec<Handle> {
        let directory = self.directory.upgrade();
        self.spec().members.iter().filter_map(|name| directory.as_ref()?.get(name)).collect()
    }

    /// What one lease of it covers.
    pub fn names(&self) -> Vec<String> {
        [vec![self.device.name.clone()], self.spec().members.clone()].concat()
    }
}
