//! Follows the adb server's list of phones, and starts the server when it is installed and not running.

use super::PhoneSettings;
use super::adb::{AdbSettings, Connection};
use crate::error::{Code, Error, Result};
use actix::prelude::*;
use parking_lot::Mutex;
use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

const RETRY: Duration = Duration::from_secs(1);
const START_DEADLINE: Duration = Duration::from_secs(8);
const ANSWER_DEADLINE: Duration = Duration::from_secs(2);

/// The adb server as callers see it.
pub struct Platform {
    settings: Mutex<AdbSettings>,
    pub(crate) for_phones: Mutex<PhoneSettings>,
    changed: Notify,
    /// A caller is waiting, so try now, and start the server if need be.
    needed: Notify,
    available: watch::Sender<Result<()>>,
}

impl Platform {
    pub fn new(settings: AdbSettings) -> Arc<Self> {
        let available =
            watch::Sender::new(Err(Code::PlatformUnavailable.because("adb has not answered yet. Call again.")));
        Arc::new(Self {
            settings: Mutex::new(settings),
            for_phones: Mutex::default(),
            changed: Notify::new(),
            needed: Notify::new(),
            available,
        })
    }

    pub fn settings(&self) -> AdbSettings {
        self.settings.lock().clone()
    }

    pub fn phone_settings(&self) -> PhoneSettings {
        self.for_phones.lock().clone()
    }

    pub fn configure(&self, settings: AdbSettings) {
        if std::mem::replace(&mut *self.settings.lock(), settings.clone()) != settings {
            self.changed.notify_one();
        }
    }

    /// Returns once the list of phones is current.
    pub async fn ready(&self) -> Result<()> {
        let mut available = self.available.subscribe();
        if available.borrow_and_update().is_err() {
            self.needed.notify_one();
            let _ = timeout(START_DEADLINE + 2 * ANSWER_DEADLINE, available.changed()).await;
        }
        available.borrow().clone()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub serial: String,
    /// `device` when it is usable.
    pub state: String,
    pub model: Option<String>,
}

/// All the phones that the server has, or why nobody knows.
pub struct PhonesSeen(pub Result<Vec<Listed>>);

impl Message for PhonesSeen {
    type Result = ();
}

#[derive(Clone)]
pub struct Tracker {
    pub platform: Arc<Platform>,
    pub registry: Recipient<PhonesSeen>,
}

impl Tracker {
    async fn run(self) {
        // After the user has stopped the server, it is started again only for a caller who needs it.
        let mut start = true;
        loop {
            let settings = self.platform.settings();
            let error = tokio::select! {
                Err(error) = self.track(&settings, start) => error,
                () = self.platform.changed.notified() => { start = true; continue }
            };
            self.publish(Err(Error { code: Code::PlatformUnavailable, ..error })).await;
            start = tokio::select! {
                () = sleep(RETRY), if settings.enabled => false,
                () = self.platform.needed.notified() => true,
                () = self.platform.changed.notified() => true,
            };
        }
    }

    async fn track(&self, settings: &AdbSettings, start: bool) -> Result<()> {
        if !settings.enabled {
            return Err(
                Code::PlatformUnavailable.because("adb is turned off. Set `enabled = true` under [adb] in the config.")
            );
        }
        let mut connection = match Connection::to_server(&settings.server).await {
            Err(_) if start && settings.autostart && start_server(&settings.server).await => {
                Connection::to_server(&settings.server).await?
            }
            connection => connection?,
        };
        let stopped = |_| {
            Code::PlatformUnavailable
                .because(format!("The adb server at {} stopped answering. Call again.", settings.server))
        };
        let first = async {
            connection.request("host:track-devices-l").await?;
            connection.message().await
        };
        let mut list = timeout(ANSWER_DEADLINE, first).await.unwrap_or_else(|_| Err(Error::cancelled()));
        loop {
            self.publish(Ok(list.map_err(stopped)?.lines().filter_map(parse).collect())).await;
            list = connection.message().await;
        }
    }

    async fn publish(&self, phones: Result<Vec<Listed>>) {
        let _ = crate::fault::point("tracker", crate::audit::BROKER);
        let available = phones.as_ref().map(drop).map_err(Error::clone);
        let _ = self.registry.send(PhonesSeen(phones)).await;
        drop(self.platform.available.send_replace(available));
    }
}

impl Actor for Tracker {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Self::Context) {
        context.spawn(self.clone().run().into_actor(self));
    }
}

/// Asks a server that is running already.
pub async fn attached_serials(settings: &AdbSettings) -> Result<Vec<String>> {
    let asking = async {
        let mut connection = Connection::to_server(&settings.server).await?;
        connection.request("host:track-devices-l").await?;
        Ok(connection.message().await?.lines().filter_map(parse).map(|listed| listed.serial).collect())
    };
    let silent =
        |_| Code::PlatformUnavailable.because(format!("The adb server at {} does not answer.", settings.server));
    if settings.enabled { timeout(ANSWER_DEADLINE, asking).await.map_err(silent)? } else { Ok(Vec::new()) }
}

async fn start_server(server: &str) -> bool {
    let address = server.replace("localhost", "127.0.0.1").parse::<SocketAddr>();
    let Some(address) = address.ok().filter(|address| address.ip().is_loopback()) else { return false };
    let mut adb = tokio::process::Command::new("adb");
    adb.args(["-P", &address.port().to_string(), "start-server"]).env_remove("ADB_SERVER_SOCKET").kill_on_drop(true);
    let started =
        timeout(START_DEADLINE, adb.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status()).await;
    started.is_ok_and(|status| status.is_ok_and(|status| status.success()))
}

/// `1B071FDF600   device usb:1-4 product:redfin model:Pixel_5 device:redfin transport_id:1`
///
/// Both a serial and a state can hold spaces: `(no serial number)`, `no permissions (user in plugdev group…)`.
pub(super) fn parse(line: &str) -> Option<Listed> {
    const STATES: [&str; 12] = [
        "device",
        "offline",
        "unauthorized",
        "authorizing",
        "connecting",
        "recovery",
        "sideload",
        "bootloader",
        "rescue",
        "host",
        "detached",
        "no permissions",
    ];
    let padded = format!("{line} ");
    let (at, state) = STATES.iter().filter_map(|state| Some((padded.find(&format!(" {state} "))?, *state))).min()?;
    let model = line.split(' ').find_map(|word| word.strip_prefix("model:")).map(|model| model.replace('_', " "));
    Some(Listed { serial: line[..at].trim().into(), state: state.into(), model })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serials_and_states_may_hold_spaces() {
        for (line, serial, state, model) in [
            ("A1     device usb:1-4 product:x model:Pixel_5 device:x transport_id:1", "A1", "device", Some("Pixel 5")),
            ("10.0.0.2:5555          offline", "10.0.0.2:5555", "offline", None),
            ("(no serial number)     unauthorized usb:1-1 transport_id:2", "(no serial number)", "unauthorized", None),
            ("B2  no permissions (is the device in a udev rule?); see [x] usb:1-2", "B2", "no permissions", None),
        ] {
            let listed = Listed { serial: serial.into(), state: state.into(), model: model.map(String::from) };
            assert_eq!(parse(line), Some(listed));
        }
    }
}
