//! A phone as callers hold it. It outlives its actor.

use super::actor::Operate;
use super::adb::{Connection, Output};
use super::agent::Agent;
use super::capture::Capture;
use super::display::{Display, foreground};
use super::link::Link;
use super::ocr::LastRead;
use super::shared::Shared;
use super::sight::Trees;
use super::{Frame, Listed, PhoneActor, Platform, ScreenState};
use crate::call::Call;
use crate::device::{Counter, Device, Labels, Status};
use crate::error::{Code, Error, Result};
use crate::events::Body;
use crate::per_client::PerClient;
use crate::supervise::Post;
use crate::writes::{Intent, Ticket};
use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};

pub(super) const READ_DEADLINE: Duration = Duration::from_secs(10);
/// A list of phones does not wait longer for any one of them.
const GLANCE: Duration = Duration::from_millis(800);
pub(super) const LARGEST_DUMP: usize = 8 << 20;
/// Each is a process on the phone and, for a capture, megabytes here.
const MOST_COMMANDS: usize = 4;

#[derive(Clone, PartialEq)]
pub struct PhoneSpec {
    pub name: String,
    pub serial: String,
    pub labels: Labels,
    pub configured: bool,
    /// `None` leaves it to the settings.
    pub logcat: Option<bool>,
}

/// For every phone. The files are looked for at each use, so that `setup` takes effect at once.
#[derive(Clone, Default)]
pub struct PhoneSettings {
    pub agent_jar: Option<PathBuf>,
    pub agent_idle: Duration,
    pub ocr_models: Option<PathBuf>,
    /// Between two captures of one phone.
    pub min_interval: Duration,
    pub logcat: bool,
}

pub struct Phone {
    pub device: Arc<Device>,
    pub(crate) post: Arc<Post<PhoneActor>>,
    pub(super) platform: Arc<Platform>,
    /// Capture as PNG: slower on the phone, but a tenth of the bytes, which pays over a network.
    pub(super) compressed: AtomicBool,
    pub(super) foldable: AtomicBool,
    pub(super) agent: Agent,
    pub(super) battery: Mutex<super::battery::Gauge>,
    pub(super) captures: Shared<Capture>,
    pub(super) last_capture: tokio::sync::Mutex<Option<Instant>>,
    pub(super) trees: Trees,
    pub(super) last_read: LastRead,
    pub(super) link: tokio::sync::Mutex<Link>,
    /// Its status or its settings may have changed.
    pub(super) changes: watch::Sender<()>,
    /// Counts what was done to the phone, so that a look from before is not shared with a caller from after.
    pub(super) eras: Counter,
    pub(super) secrets: super::logcat::Secrets,
    this: Weak<Self>,
    spec: RwLock<Arc<PhoneSpec>>,
    model: Mutex<Option<String>>,
    /// The frame last served to each client.
    frames: Mutex<PerClient<Frame>>,
    commands: Semaphore,
}

#[derive(Serialize)]
pub struct PhoneSnapshot {
    pub name: String,
    pub serial: String,
    pub model: Option<String>,
    pub online: bool,
    pub worker_status: &'static str,
    pub task_job: Option<String>,
    pub foreground_app: Option<String>,
    pub screen_state: ScreenState,
    pub labels: Labels,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

impl Phone {
    pub(crate) fn new(device: Arc<Device>, platform: Arc<Platform>, spec: PhoneSpec) -> Arc<Self> {
        device.chain.describe(serde_json::json!({"serial": spec.serial}));
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            agent: Agent::default(),
            battery: Mutex::default(),
            captures: Shared::default(),
            last_capture: Default::default(),
            trees: Trees::default(),
            last_read: LastRead::default(),
            link: Default::default(),
            changes: watch::Sender::new(()),
            eras: Counter::default(),
            secrets: Default::default(),
            device,
            post: Post::vacant(),
            platform,
            compressed: AtomicBool::new(spec.serial.contains(':') || spec.serial.contains("._adb")),
            foldable: AtomicBool::new(false),
            spec: RwLock::new(spec.into()),
            model: Mutex::default(),
            frames: Mutex::default(),
            commands: Semaphore::new(MOST_COMMANDS),
        })
    }

    pub(super) fn owned(&self) -> Arc<Self> {
        self.this.upgrade().expect("a phone is only ever held in an Arc")
    }

    pub(super) fn era(&self) -> u64 {
        self.eras.get()
    }

    pub(super) fn note(&self, label: &str) {
        self.device.journal.append(Body::Marker { label: label.into() }, None);
    }

    pub fn spec(&self) -> Arc<PhoneSpec> {
        self.spec.read().clone()
    }

    pub(crate) fn reconfigure(&self, spec: PhoneSpec) {
        *self.spec.write() = spec.into();
    }

    /// Takes its status from the adb server's list.
    pub(crate) fn seen(&self, phones: &Result<Vec<Listed>>) {
        let serial = self.spec().serial.clone();
        let own: Vec<&Listed> = phones.iter().flatten().filter(|listed| listed.serial == serial).collect();
        if let Some(model) = own.iter().find_map(|listed| listed.model.clone()) {
            self.device.chain.describe(serde_json::json!({"serial": serial, "model": model}));
            *self.model.lock() = Some(model);
        }
        let (status, problem) = match (phones, &own[..]) {
            (Err(error), _) => (Status::Disconnected, error.message.clone()),
            (_, []) if crate::transport::is_address(&serial) => (
                Status::Disconnected,
                "adb is not connected to it. Check its network, and that it listens (`adb tcpip`).".into(),
            ),
            (_, []) => (Status::Disconnected, "adb does not see it. Plug it in, and turn on USB debugging.".into()),
            (_, [listed]) if listed.state == "device" => (Status::Connected, String::new()),
            (_, [listed]) => (Status::Error, format!("adb lists it as {}. {}", listed.state, remedy(&listed.state))),
            _ => (Status::Error, format!("{} phones share this serial. Unplug all but one.", own.len())),
        };
        self.device.set_status(status, Some(problem).filter(|problem| !problem.is_empty()), None);
        self.changes.send_replace(());
    }

    async fn operate<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&Phone) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.post.ask(Operate(Box::new(move |phone| Box::pin(async move { work(&phone).await })))).await
    }

    pub(super) fn check_online(&self) -> Result<()> {
        let online = self.device.status() == Status::Connected;
        online.then_some(()).ok_or_else(|| self.device.offline(self.device.problem().as_deref()))
    }

    pub(super) async fn bounded<T>(&self, deadline: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (name, ms) = (&self.device.name, deadline.as_millis());
        timeout(deadline, work).await.map_err(|_| {
            Code::Timeout.because(format!("{name} did not answer in {ms} ms. It may be hung; replug or reboot it."))
        })?
    }

    /// Runs work that changes nothing, until it is done, cancelled or overdue.
    pub(super) async fn look<T: Send + 'static>(
        &self,
        call: &Call,
        deadline: Duration,
        work: impl AsyncFnOnce(&Phone) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.check_online()?;
        let cancel = call.cancel.clone();
        self.operate(async move |phone| {
            cancel.run_until_cancelled(phone.bounded(deadline, work(phone))).await.ok_or_else(Error::cancelled)?
        })
        .await
    }

    /// Runs work that changes the phone, in its turn in the write queue. It may take `longest`, and a few seconds.
    pub(super) async fn act<T: Send + 'static>(
        &self,
        call: &Arc<Call>,
        longest: Duration,
        work: impl AsyncFnOnce(&Phone, &Ticket) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ticket = self.device.admit(call, Intent { wire_time: longest, ..Intent::default() })?;
        self.operate(async move |phone| ticket.run(work(phone, &ticket)).await).await
    }

    pub(super) async fn connect(&self) -> Result<Connection> {
        self.bounded(READ_DEADLINE, Connection::to_phone(&self.platform.settings().server, &self.spec().serial)).await
    }

    /// Runs a command that changes nothing.
    pub(super) async fn shell(&self, command: &str, largest_output: usize) -> Result<Output> {
        self.bounded(READ_DEADLINE, async {
            let _place = self.commands.acquire().await;
            self.connect().await?.shell(command, largest_output).await
        })
        .await
    }

    pub(super) async fn display(&self) -> Result<Display> {
        let output = self.shell("dumpsys display", LARGEST_DUMP).await?;
        Display::parse(&output.text()).ok_or_else(|| {
            let said = output.complaint();
            Code::DeviceError
                .because(format!("The phone did not say how large its screen is ({said}). Wait until it has booted."))
        })
    }

    /// `worker_status` and `task_job`.
    pub fn worker(&self) -> (&'static str, Option<String>) {
        let lease = self.device.leases.holder(&self.device.name);
        let task = lease.and_then(|lease| lease.principal.strip_prefix(crate::leases::TASK_PREFIX).map(String::from));
        (self.check_online().map_or("offline", |()| if task.is_some() { "running" } else { "idle" }), task)
    }

    pub async fn snapshot(&self, call: &Call) -> PhoneSnapshot {
        let glance = self.look(call, GLANCE, async |phone| {
            let (display, app) = tokio::try_join!(phone.display(), phone.focus())?;
            Ok((display.state, app.map(|(package, _)| package)))
        });
        let (glance, spec, online) = (glance.await, self.spec(), self.device.status() == Status::Connected);
        let problem = self.device.problem().or(glance.as_ref().err().map(|error| error.message.clone()));
        let ((screen_state, foreground_app), (worker_status, task_job)) = (glance.unwrap_or_default(), self.worker());
        PhoneSnapshot {
            name: spec.name.clone(),
            serial: spec.serial.clone(),
            model: self.model.lock().clone(),
            online,
            worker_status,
            task_job,
            foreground_app,
            screen_state,
            labels: spec.labels.clone(),
            problem,
        }
    }

    async fn focus(&self) -> Result<Option<(String, String)>> {
        Ok(foreground(&self.shell("dumpsys window", LARGEST_DUMP).await?.text()))
    }

    /// The package and the activity, if any has the focus.
    pub async fn foreground_app(&self, call: &Call) -> Result<Option<(String, String)>> {
        self.look(call, READ_DEADLINE, async |phone| phone.focus().await).await
    }

    pub async fn screen_state(&self, call: &Call) -> Result<ScreenState> {
        self.look(call, READ_DEADLINE, async |phone| Ok(phone.display().await?.state)).await
    }

    /// Makes `frame` the one that this caller's coordinates are taken to be in.
    pub(super) fn serve(&self, call: &Call, frame: Frame) -> Frame {
        self.frames.lock().set(&call.origin, frame);
        frame
    }

    pub(super) fn last_served(&self, call: &Call) -> Option<Frame> {
        self.frames.lock().get(&call.origin).copied()
    }
}

fn remedy(state: &str) -> &'static str {
    match state {
        "unauthorized" => "Unlock it and accept the \"Allow USB debugging?\" prompt.",
        "no permissions" => {
            "Install the udev rules for Android devices, add the adb server's user to plugdev, and replug it."
        }
        "authorizing" | "connecting" => "It should be ready in a moment.",
        "offline" | "detached" => "Replug it, or wait if it is booting.",
        "bootloader" => "Run `fastboot reboot`.",
        _ => "Reboot it into Android, with `adb reboot`.",
    }
}
