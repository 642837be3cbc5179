//! A UART as callers hold it. It outlives its actor.

use super::actor::{Close, Drive, Open, Reconfigure};
use super::dialogue::Habits;
use super::{Line, LineRequest, UartActor, UartSpec};
use crate::call::Call;
use crate::console::{Console, State, garbled_share};
use crate::device::{Device, Labels, Status};
use crate::error::{Error, Result};
use crate::events::TextStream;
use crate::expect::Source;
use crate::incidents::Mention;
use crate::os::{self, LineErrors, UsbIdentity};
use crate::supervise::Post;
use crate::text::{Text, mask_within};
use crate::transport::{Place, Target};
use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Receiving at this share of the line's rate, for a whole wait, is a flood.
const FLOOD: f64 = 0.5;
/// With more than this share of odd bytes, the baud rate is likely wrong.
const GARBLED: f64 = 0.3;

pub struct Uart {
    pub device: Arc<Device>,
    pub(crate) post: Arc<Post<UartActor>>,
    pub(super) console: Mutex<Console>,
    pub(super) session: Mutex<Session>,
    pub(super) habits: Mutex<Habits>,
    has_recalled: AtomicBool,
    /// The number of the last terminal query that was answered.
    pub(super) answered: AtomicU64,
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
    pub place: Place,
    /// Who has borrowed the port.
    pub lent_to: Option<String>,
}

impl Session {
    pub fn of(spec: &UartSpec) -> Self {
        Self {
            wanted: spec.configured,
            line: spec.line,
            target: spec.target.clone(),
            place: Place::default(),
            lent_to: None,
        }
    }
}

#[derive(Serialize)]
pub struct PortSnapshot {
    pub name: String,
    pub path: Option<PathBuf>,
    pub status: Status,
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_incident: Option<Mention>,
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
        let console = Mutex::new(Console::new(&spec.name, spec.rules.clone(), spec.profile.clone()));
        let uart = Self {
            device,
            post: Post::vacant(),
            console,
            session,
            habits: Mutex::default(),
            has_recalled: AtomicBool::new(false),
            answered: AtomicU64::new(0),
            spec: RwLock::new(spec.into()),
        };
        uart.describe();
        Arc::new(uart)
    }

    pub fn spec(&self) -> Arc<UartSpec> {
        self.spec.read().clone()
    }

    /// Reopens the port only if where it is or how it is set up has changed.
    pub(crate) fn reconfigure(&self, spec: UartSpec) {
        let old = std::mem::replace(&mut *self.spec.write(), spec.clone().into());
        self.console.lock().set_rules(spec.rules, spec.profile);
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
            other => other.url().map(PathBuf::from).or(session.place.node.clone()),
        }
    }

    /// Whether it is known to be at `path`, without a look at the file system.
    pub(crate) fn is_at(&self, path: &Path) -> bool {
        self.path().as_deref() == Some(path) || self.session.lock().place.node.as_deref() == Some(path)
    }

    /// The device node that it has open, or else would open. It blocks.
    pub(crate) fn node(&self) -> Option<PathBuf> {
        let Session { place, target, .. } = self.session.lock().clone();
        place.node.or_else(|| target.locate().ok())
    }

    /// What was heard before a port went away says nothing of the board now.
    pub fn state(&self) -> State {
        if self.device.status() == Status::Connected { self.console.lock().state() } else { State::Unknown }
    }

    /// How many boots were heard, and how long the last whole one took.
    pub fn boots(&self) -> (u64, Option<Duration>) {
        let console = self.console.lock();
        (console.boots(), console.boot_time())
    }

    /// The driver's counts since it was plugged in, if it keeps any. It blocks.
    pub fn line_errors(&self) -> Option<LineErrors> {
        let tty = self.session.lock().place.tty.upgrade()?;
        os::line_errors(&tty).ok()
    }

    pub fn snapshot(&self) -> PortSnapshot {
        let (device, session) = (&self.device, self.session.lock().clone());
        PortSnapshot {
            name: device.name.clone(),
            path: self.path(),
            status: device.status(),
            state: self.state(),
            profile: self.console.lock().last_prompt().map(|(profile, _)| profile.name.clone()),
            last_incident: device.last_incident(),
            labels: self.spec().labels.clone(),
            line: Some(session.line.to_string()),
            usb: session.place.usb,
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
            serde_json::json!({"path": path, "node": session.place.node, "usb": session.place.usb, "line": session.line}),
        );
    }

    /// Once, before the port is first opened: what an earlier run heard last may be a password prompt.
    pub(super) async fn recall_last_lines(&self) {
        let (journal, mut bytes) = (&self.device.journal, Text::default());
        let recall = async {
            let mut stream = TextStream::raw(journal, journal.bytes_before(journal.head(), 1024).await?);
            while stream.extend(&mut bytes).await? {}
            Ok::<(), Error>(())
        };
        if !self.has_recalled.swap(true, Relaxed)
            && tokio::time::timeout(Duration::from_millis(500), recall).await.is_ok()
        {
            let mut console = self.console.lock();
            console.hear(&bytes, 1, std::time::Instant::now());
            console.forget_boots();
            console.reconnected();
        }
    }

    /// No bytes at all mean that time has passed.
    pub(super) fn received(&self, bytes: &[u8]) {
        let (mut console, now) = (self.console.lock(), std::time::Instant::now());
        if bytes.is_empty() {
            console.tick(now);
        } else {
            let _ = crate::fault::point("uart", &self.device.name);
            let last = self.device.journal.receive(bytes);
            console.hear(bytes, last + 1 - bytes.len() as u64, now);
            self.device.counters.rx_bytes.add(bytes.len());
        }
        console.take_incidents().into_iter().for_each(|incident| self.device.report(incident));
    }

    /// Returns once no opening or closing is under way.
    pub(crate) async fn settled(&self) -> Result<()> {
        self.post.ask(Drive(Box::new(|_| Box::pin(async { Ok(()) })))).await
    }

    /// Opens the port, or joins it if it is open. Returns the cursor from which it has been heard.
    pub async fn connect(&self, call: &Arc<Call>, line: LineRequest) -> Result<u64> {
        super::nap::stay_alert();
        self.post.ask(Open { call: call.clone(), line }).await
    }

    pub async fn disconnect(&self, call: Option<&Arc<Call>>) -> Result<()> {
        super::nap::stay_alert();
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

    fn diagnose(&self, received: u64, waited: Duration, binary: bool) -> (&'static str, String) {
        let (name, line, state) = (&self.device.name, self.line(), self.state());
        let is_garbled = {
            let console = self.console.lock();
            let sample = console.recent(if received == 0 { 64 } else { received.min(256) as usize });
            !binary && sample.len() >= 8 && garbled_share(sample) > GARBLED
        };
        match received {
            _ if self.device.status() != Status::Connected => {
                ("offline", self.device.offline(self.device.problem().as_deref()).message)
            }
            _ if is_garbled => (
                "wrong_baud",
                format!("{name} prints what is no text at {line}. Try serial_control with detect_baud=true."),
            ),
            _ if state == State::Crashed => (state.name(), format!("{name} has crashed; see `tail`.")),
            0 => ("silent", format!("{name} printed nothing during the wait, and its state is {}.", state.name())),
            _ if received > 1024 && line.wire_time(received as usize) > waited.mul_f64(FLOOD) => {
                ("flooding", format!("{name} printed {received} bytes without a pause; see `tail`."))
            }
            _ => (state.name(), format!("{name} printed {received} other bytes; see `tail`.")),
        }
    }

    fn conceal(&self, text: &str) -> String {
        self.without_password(text)
    }

    fn tail(&self) -> String {
        self.console.lock().tail()
    }
}
