//! A UART as callers hold it. It outlives its actor.

use super::actor::{Close, Drive, Open, Reconfigure};
use super::console::Console;
use super::{Line, LineRequest, Target, UartActor, UartSpec};
use crate::call::Call;
use crate::device::{Device, Labels, Status};
use crate::error::{Error, Result};
use crate::expect::Source;
use crate::os::UsbIdentity;
use crate::supervise::Post;
use crate::text::mask_within;
use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// Receiving at this share of the line's rate, for a whole wait, is a flood.
const FLOOD: f64 = 0.5;

pub struct Uart {
    pub device: Arc<Device>,
    pub(crate) post: Arc<Post<UartActor>>,
    pub(super) console: Mutex<Console>,
    pub(super) session: Mutex<Session>,
    spec: RwLock<Arc<UartSpec>>,
}

/// What the port is meant to be, for whichever actor has it.
#[derive(Clone)]
pub(super) struct Session {
    /// It is kept open, and reopened when it returns.
    pub wanted: bool,
    pub line: Line,
    /// The spec's target, narrowed to the adapter that was found there.
    pub target: Target,
    pub node: Option<PathBuf>,
    pub usb: Option<UsbIdentity>,
}

impl Session {
    pub fn of(spec: &UartSpec) -> Self {
        Self { wanted: spec.configured, line: spec.line, target: spec.target.clone(), node: None, usb: None }
    }
}

#[derive(Serialize)]
pub struct PortSnapshot {
    pub name: String,
    pub path: Option<PathBuf>,
    pub status: Status,
    pub state: &'static str,
    pub labels: Labels,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
    #[serde(flatten)]
    pub usb: Option<UsbIdentity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

impl Uart {
    pub(crate) fn new(device: Arc<Device>, spec: UartSpec) -> Arc<Self> {
        let session = Mutex::new(Session::of(&spec));
        let uart =
            Self { device, post: Post::vacant(), console: Mutex::default(), session, spec: RwLock::new(spec.into()) };
        uart.describe();
        Arc::new(uart)
    }

    pub fn spec(&self) -> Arc<UartSpec> {
        self.spec.read().clone()
    }

    /// Reopens the port only if where it is or how it is set up has changed.
    pub(crate) fn reconfigure(&self, spec: UartSpec) {
        let old = std::mem::replace(&mut *self.spec.write(), spec.clone().into());
        if (&old.target, old.line, old.configured) != (&spec.target, spec.line, spec.configured) {
            self.post.tell(Reconfigure);
        }
    }

    /// Whether it is open, or would be if it were plugged in.
    pub fn is_wanted(&self) -> bool {
        self.session.lock().wanted
    }

    pub fn line(&self) -> Line {
        self.session.lock().line
    }

    /// The path that it was configured by, or else the node that it was found at.
    fn path(&self) -> Option<PathBuf> {
        let session = self.session.lock();
        match &session.target {
            Target::Path(path) => Some(path.clone()),
            Target::Usb(_) => session.node.clone(),
        }
    }

    /// Whether it is known to be at `path`, without a look at the file system.
    pub(crate) fn is_at(&self, path: &Path) -> bool {
        self.path().as_deref() == Some(path) || self.session.lock().node.as_deref() == Some(path)
    }

    /// The device node that it has open, or else would open. It blocks.
    pub(crate) fn node(&self) -> Option<PathBuf> {
        let Session { node, target, .. } = self.session.lock().clone();
        node.or_else(|| target.locate().ok())
    }

    pub fn snapshot(&self) -> PortSnapshot {
        let (device, session) = (&self.device, self.session.lock().clone());
        PortSnapshot {
            name: device.name.clone(),
            path: self.path(),
            status: device.status(),
            state: "unknown",
            labels: self.spec().labels.clone(),
            line: Some(session.line.to_string()),
            usb: session.usb,
            cursor: Some(device.journal.head()),
            problem: device.problem(),
        }
    }

    /// A caller's text as it may be recorded.
    pub fn without_password(&self, text: &str) -> String {
        let mut bytes = text.as_bytes().to_vec();
        self.spec().password().into_iter().for_each(|password| mask_within(&mut bytes, password));
        String::from_utf8_lossy(&bytes).into()
    }

    pub(super) fn describe(&self) {
        let (path, session) = (self.path(), self.session.lock().clone());
        self.device.chain.describe(
            serde_json::json!({"path": path, "node": session.node, "usb": session.usb, "line": session.line}),
        );
    }

    pub(super) fn received(&self, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let _ = crate::fault::point("uart", &self.device.name);
        let mut console = self.console.lock();
        let last = self.device.journal.receive(bytes);
        console.hear(bytes, last + 1 - bytes.len() as u64);
        self.device.counters.rx_bytes.add(bytes.len());
    }

    /// Returns once no opening or closing is under way.
    pub(crate) async fn settled(&self) -> Result<()> {
        self.post.ask(Drive(Box::new(|_| Box::pin(async { Ok(()) })))).await
    }

    /// Opens the port, or joins it if it is open. Returns the cursor from which it has been heard.
    pub async fn connect(&self, call: &Arc<Call>, line: LineRequest) -> Result<u64> {
        self.post.ask(Open { call: call.clone(), line }).await
    }

    pub async fn disconnect(&self, call: Option<&Arc<Call>>) -> Result<()> {
        self.post.ask(Close { call: call.cloned() }).await
    }
}

impl Source for Uart {
    fn device(&self) -> &Device {
        &self.device
    }

    fn ended(&self) -> Option<Error> {
        (!self.is_wanted()).then(|| self.device.offline(None))
    }

    fn character_time(&self) -> Duration {
        self.line().wire_time(1)
    }

    fn diagnose(&self, received: u64, waited: Duration) -> (&'static str, String) {
        let (name, line) = (&self.device.name, self.line());
        match received {
            _ if self.device.status() != Status::Connected => {
                ("offline", self.device.offline(self.device.problem().as_deref()).message)
            }
            0 => ("silent", format!("{name} printed nothing: it may be idle at a prompt, busy, or off.")),
            _ if received > 1024 && line.wire_time(received as usize) > waited.mul_f64(FLOOD) => {
                ("flooding", format!("{name} printed {received} bytes without a pause; see `tail`."))
            }
            _ => ("unknown", format!("{name} printed {received} other bytes; see `tail`.")),
        }
    }

    fn conceal(&self, text: &str) -> String {
        self.without_password(text)
    }

    fn tail(&self) -> String {
        self.console.lock().tail()
    }
}
