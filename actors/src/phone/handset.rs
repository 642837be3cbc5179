//! A phone as callers hold it. It outlives its actor.

use super::actor::Operate;
use super::adb::{Connection, Output};
use super::display::{Display, foreground};
use super::{Frame, Gesture, Listed, PhoneActor, Platform, ScreenState, Screenshot, ViewSettings};
use crate::call::Call;
use crate::device::{Device, Labels, Status};
use crate::error::{Code, Error, Result};
use crate::per_client::PerClient;
use crate::supervise::Post;
use crate::writes::Intent;
use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::time::timeout;

const READ_DEADLINE: Duration = Duration::from_secs(10);
/// A list of phones does not wait longer for any one of them.
const GLANCE: Duration = Duration::from_millis(800);
const LARGEST_DUMP: usize = 8 << 20;
/// Each is a process on the phone and, for a capture, megabytes here.
const MOST_COMMANDS: usize = 4;

#[derive(Clone, PartialEq)]
pub struct PhoneSpec {
    pub name: String,
    pub serial: String,
    pub labels: Labels,
    pub configured: bool,
}

pub struct Phone {
    pub device: Arc<Device>,
    pub(crate) post: Arc<Post<PhoneActor>>,
    pub(super) platform: Arc<Platform>,
    /// Capture as PNG: slower on the phone, but a tenth of the bytes, which pays over a network.
    pub(super) compressed: AtomicBool,
    pub(super) foldable: AtomicBool,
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
        Arc::new(Self {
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
            (_, []) => (Status::Disconnected, "adb does not see it. Plug it in, and turn on USB debugging.".into()),
            (_, [listed]) if listed.state == "device" => return self.device.set_status(Status::Connected, None, None),
            (_, [listed]) => (Status::Error, format!("adb lists it as {}. {}", listed.state, remedy(&listed.state))),
            _ => (Status::Error, format!("{} phones share this serial. Unplug all but one.", own.len())),
        };
        self.device.set_status(status, Some(problem), None);
    }

    async fn operate<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&Phone) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.post.ask(Operate(Box::new(move |phone| Box::pin(async move { work(&phone).await })))).await
    }

    /// Runs work that changes nothing, until it is done, cancelled or overdue.
    async fn look<T: Send + 'static>(
        &self,
        call: &Call,
        deadline: Duration,
        work: impl AsyncFnOnce(&Phone) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.device.status() != Status::Connected {
            return Err(self.device.offline(self.device.problem().as_deref()));
        }
        let cancel = call.cancel.clone();
        self.operate(async move |phone| {
            let (name, ms) = (&phone.device.name, deadline.as_millis());
            let hung = |_| {
                Code::Timeout.because(format!("{name} did not answer in {ms} ms. It may be hung; replug or reboot it."))
            };
            let done = cancel.run_until_cancelled(timeout(deadline, work(phone))).await;
            done.ok_or_else(Error::cancelled)?.map_err(hung)?
        })
        .await
    }

    /// Runs a command that changes nothing.
    pub(super) async fn shell(&self, command: &str, largest_output: usize) -> Result<Output> {
        let _place = self.commands.acquire().await;
        Connection::to_phone(&self.platform.settings().server, &self.spec().serial)
            .await?
            .shell(command, largest_output)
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

    pub async fn snapshot(&self, call: &Call) -> PhoneSnapshot {
        let glance = self.look(call, GLANCE, async |phone| {
            let (display, windows) = tokio::try_join!(phone.display(), phone.shell("dumpsys window", LARGEST_DUMP))?;
            Ok((display.state, foreground(&windows.text()).map(|(package, _)| package)))
        });
        let (glance, spec, online) = (glance.await, self.spec(), self.device.status() == Status::Connected);
        let problem = self.device.problem().or(glance.as_ref().err().map(|error| error.message.clone()));
        let (screen_state, foreground_app) = glance.unwrap_or_default();
        PhoneSnapshot {
            name: spec.name.clone(),
            serial: spec.serial.clone(),
            model: self.model.lock().clone(),
            online,
            worker_status: if online { "idle" } else { "offline" },
            task_job: None,
            foreground_app,
            screen_state,
            labels: spec.labels.clone(),
            problem,
        }
    }

    pub async fn screenshot(&self, call: &Call, view: ViewSettings) -> Result<Screenshot> {
        let screenshot = self.look(call, READ_DEADLINE, async move |phone| phone.take_screenshot(view).await).await?;
        self.frames.lock().set(&call.origin, screenshot.frame);
        Ok(screenshot)
    }

    /// Without a `frame`, the coordinates are those of the caller's last screenshot.
    pub async fn perform(
        &self,
        call: &Arc<Call>,
        gesture: Gesture,
        frame: Option<Frame>,
        view: ViewSettings,
    ) -> Result<()> {
        let frame = frame.or_else(|| self.frames.lock().get(&call.origin).copied());
        let ticket = self.device.admit(call, Intent { wire_time: gesture.duration(), ..Intent::default() })?;
        self.operate(async move |phone| ticket.run(phone.inject(&ticket, gesture, frame, view.width)).await).await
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
        _ => "Reboot it into Android.",
    }
}
