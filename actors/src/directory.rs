//! Finds a device by its name or by an alias, without a message to any actor.

use crate::board::Board;
use crate::device::{Device, Labels, Status};
use crate::error::{Code, Error, Result, excerpt, nearest};
use crate::phone::{Phone, Platform};
use crate::registry::{Adopt, SessionRegistry};
use crate::supervise::Post;
use crate::uart::{Allowed, Discovered, PortSnapshot, Uart};
use dashmap::DashMap;
use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

const LONGEST_NAME: usize = 63;
const SCAN_DEADLINE: Duration = Duration::from_secs(5);

pub fn is_valid_name(name: &str) -> bool {
    let first = name.starts_with(|first: char| first.is_ascii_alphanumeric());
    first && name.len() <= LONGEST_NAME && name.chars().all(is_name_character)
}

fn is_name_character(character: char) -> bool {
    matches!(character, 'a'..='z' | '0'..='9' | '.' | '_' | '-')
}

/// A device name that is the same whenever `identity` is.
pub(crate) fn name_from(identity: &str) -> String {
    let name = identity.to_lowercase().replace(|character| !is_name_character(character), "-");
    let name = name.trim_start_matches(['.', '_', '-']);
    if is_valid_name(name) { name.into() } else { distinguished(name, identity) }
}

/// `name` made unlike that of any other identity.
pub(crate) fn distinguished(name: &str, identity: &str) -> String {
    let digest = hex::encode(&Sha256::digest(identity)[..3]);
    format!("{}-{digest}", &name[..name.len().min(LONGEST_NAME - 7)]).trim_start_matches('-').into()
}

#[derive(Clone)]
pub enum Handle {
    Uart(Arc<Uart>),
    Phone(Arc<Phone>),
    Board(Arc<Board>),
}

impl Handle {
    pub fn device(&self) -> &Arc<Device> {
        match self {
            Self::Uart(uart) => &uart.device,
            Self::Phone(phone) => &phone.device,
            Self::Board(board) => &board.device,
        }
    }

    pub fn labels(&self) -> Labels {
        match self {
            Self::Uart(uart) => uart.spec().labels.clone(),
            Self::Phone(phone) => phone.spec().labels.clone(),
            Self::Board(board) => board.spec().labels.clone(),
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Uart(_) => "uart",
            Self::Phone(_) => "phone",
            Self::Board(_) => "board",
        }
    }

    /// A board's devices. Any other has none.
    pub fn members(&self) -> Vec<Self> {
        if let Self::Board(board) = self { board.members() } else { Vec::new() }
    }

    /// A board's is that of its first device.
    pub fn state(&self) -> &'static str {
        match self {
            Self::Uart(uart) => uart.state().name(),
            Self::Phone(phone) => phone.worker().0,
            Self::Board(board) => board.members().first().map_or("unknown", Self::state),
        }
    }
}

/// What a caller's name for a device stands for.
pub enum Resolved {
    Device(Handle),
    /// An allowed port that nobody has opened, and that has no actors yet.
    Port(Box<Discovered>),
}

impl Resolved {
    pub fn name(&self) -> &str {
        match self {
            Self::Device(handle) => &handle.device().name,
            Self::Port(port) => &port.name,
        }
    }
}

pub struct Directory {
    pub(crate) devices: DashMap<String, Handle>,
    pub(crate) allowed: RwLock<Allowed>,
    pub(crate) platform: Arc<Platform>,
    pub(crate) registry: Arc<Post<SessionRegistry>>,
}

impl Directory {
    pub fn get(&self, name: &str) -> Option<Handle> {
        self.devices.get(name).map(|handle| handle.clone())
    }

    /// In the order of their names.
    pub fn all(&self) -> Vec<Handle> {
        let mut all: Vec<Handle> = self.devices.iter().map(|handle| handle.clone()).collect();
        all.sort_by(|a, b| a.device().name.cmp(&b.device().name));
        all
    }

    pub fn uarts(&self) -> Vec<Arc<Uart>> {
        self.all()
            .into_iter()
            .filter_map(|handle| if let Handle::Uart(uart) = handle { Some(uart) } else { None })
            .collect()
    }

    /// The board that has this name, or a member that does.
    pub fn board_of(&self, name: &str) -> Option<Arc<Board>> {
        self.devices.iter().find_map(|handle| match &*handle {
            Handle::Board(board)
                if board.device.name == name || board.spec().members.iter().any(|member| member == name) =>
            {
                Some(board.clone())
            }
            _ => None,
        })
    }

    /// `board_of` for every name at once.
    pub fn boards(&self) -> HashMap<String, Arc<Board>> {
        let boards = self
            .devices
            .iter()
            .filter_map(|handle| if let Handle::Board(board) = &*handle { Some(board.clone()) } else { None });
        boards.flat_map(|board| board.names().into_iter().map(move |name| (name, board.clone()))).collect()
    }

    pub(crate) fn known_phones(&self) -> Vec<Arc<Phone>> {
        self.all()
            .into_iter()
            .filter_map(|handle| if let Handle::Phone(phone) = handle { Some(phone) } else { None })
            .collect()
    }

    pub async fn phones(&self) -> Result<Vec<Arc<Phone>>> {
        self.platform.ready().await.map(|()| self.known_phones())
    }

    /// By name or adb serial.
    pub async fn phone(&self, wanted: &str) -> Result<Option<Arc<Phone>>> {
        self.platform.ready().await?;
        Ok(self.known_phone(wanted))
    }

    pub fn known_phone(&self, wanted: &str) -> Option<Arc<Phone>> {
        match self.get(wanted) {
            Some(Handle::Phone(phone)) => Some(phone),
            _ => self.known_phones().into_iter().find(|phone| phone.spec().serial == wanted),
        }
    }

    /// By name or by any path that leads to it.
    pub async fn port(&self, wanted: &str) -> Result<Option<Resolved>> {
        if let Some(handle @ Handle::Uart(_)) = self.get(wanted) {
            return Ok(Some(Resolved::Device(handle)));
        }
        let (uarts, allowed, wanted) = (self.uarts(), self.allowed.read().clone(), wanted.to_owned());
        // Where two entries lead to one node, the one that has it open is meant.
        let best = |found: Vec<&Arc<Uart>>| {
            let open = found.iter().find(|uart| uart.device.status() == Status::Connected);
            open.or(found.first()).map(|&uart| Resolved::Device(Handle::Uart(uart.clone())))
        };
        if let Some(found) = best(uarts.iter().filter(|uart| uart.is_at(Path::new(&wanted))).collect()) {
            return Ok(Some(found));
        }
        scan(move || {
            let at = |node: &PathBuf| best(uarts.iter().filter(|uart| uart.node().as_ref() == Some(node)).collect());
            let node =
                Some(Path::new(&wanted)).filter(|path| path.is_absolute()).and_then(|path| path.canonicalize().ok());
            match node.as_ref().and_then(at) {
                Some(found) => Ok(Some(found)),
                None => Ok(allowed.find(&wanted)?.map(|port| at(&port.node).unwrap_or(Resolved::Port(port.into())))),
            }
        })
        .await?
    }

    /// The allowed ports that are plugged in and belong to no UART.
    pub async fn unopened_ports(&self) -> Result<Vec<Discovered>> {
        let (uarts, allowed) = (self.uarts(), self.allowed.read().clone());
        scan(move || {
            let mut ports = allowed.present();
            for uart in uarts.iter().take(if ports.is_empty() { 0 } else { usize::MAX }) {
                let node = uart.node();
                ports.retain(|port| Some(&port.node) != node.as_ref());
            }
            ports
        })
        .await
    }

    pub async fn list_ports(&self) -> Result<Vec<PortSnapshot>> {
        let unopened = self.unopened_ports().await?.into_iter().map(|port| PortSnapshot {
            name: port.name,
            path: Some(port.path),
            status: Status::Disconnected,
            state: Default::default(),
            profile: None,
            last_incident: None,
            labels: Default::default(),
            line: None,
            usb: port.usb,
            cursor: None,
            problem: None,
        });
        Ok(self.uarts().iter().map(|uart| uart.snapshot()).chain(unopened).collect())
    }

    /// Gives a discovered port its actors. It stays closed.
    pub async fn adopt(&self, port: Discovered) -> Result<Handle> {
        self.registry.ask(Adopt(port)).await
    }
}

async fn scan<T: Send + 'static>(look: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    crate::blocking(SCAN_DEADLINE, look).await.map_err(|error| {
        Code::Timeout
            .because(format!("The host's serial ports cannot be listed: {error}. An adapter may be stuck; replug it."))
    })
}

/// `visible` are the names that the caller may know of.
pub fn not_found<'a>(wanted: &str, visible: impl IntoIterator<Item = &'a str>, list_tool: &str) -> Error {
    let guess = nearest(wanted, visible).map(|name| format!(" Did you mean `{name}`?")).unwrap_or_default();
    Code::DeviceNotFound.because(format!("There is no device `{}`.{guess} See {list_tool}.", excerpt(wanted)))
}
