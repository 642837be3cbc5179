//! What a phone's actor does unasked: connects a network phone, notices a reboot, and keeps logcat running.

use super::Phone;
use super::adb::Connection;
use super::logcat::Position;
use crate::device::Status;
use crate::error::Result;
use crate::incidents::Incident;
use crate::transport::is_address;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// It outlives the actor.
#[derive(Default)]
pub struct Link {
    boot_id: Option<String>,
    /// The connection in which that was last read.
    checked: u64,
    position: Position,
}

impl Phone {
    pub(super) async fn keep_link(self: Arc<Self>) {
        let (mut link, mut changes, mut pause) = (self.link.lock().await, self.changes.subscribe(), FIRST_PAUSE);
        loop {
            let spec = self.spec();
            let retry = match self.device.status() {
                Status::Connected => {
                    pause = FIRST_PAUSE;
                    let checked = self.check_boot(&mut link).await.is_ok();
                    if checked && self.records_logcat() {
                        let unwanted = changes.wait_for(|()| !self.records_logcat());
                        tokio::select! { _ = self.follow_logcat(&mut link.position) => {}, _ = unwanted => {} }
                    }
                    !checked || self.records_logcat()
                }
                Status::Disconnected
                    if spec.configured && is_address(&spec.serial) && self.platform.settings().enabled =>
                {
                    let _ = timeout(LONGEST_PAUSE, self.ask_server_to_connect(&spec.serial)).await;
                    true
                }
                _ => false,
            };
            let _ = timeout(if retry { pause } else { Duration::MAX }, changes.changed()).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// The server's list of phones says how it went.
    async fn ask_server_to_connect(&self, address: &str) -> Result<String> {
        let mut server = Connection::to_server(&self.platform.settings().server).await?;
        server.request(&format!("host:connect:{address}")).await?;
        server.message().await
    }

    async fn check_boot(&self, link: &mut Link) -> Result<()> {
        let connection = self.device.counters.connections.get();
        if link.checked == connection {
            return Ok(());
        }
        let output = self.shell("cat /proc/sys/kernel/random/boot_id", 256).await?;
        link.checked = connection;
        let boot_id = output.text().trim().to_owned();
        if output.code == 0 && link.boot_id.replace(boot_id.clone()).is_some_and(|old| old != boot_id) {
            let (line, cursor) = ("The phone has rebooted".to_owned(), self.device.journal.head());
            self.device.report(Incident {
                kind: "reboot".into(),
                fatal: false,
                line,
                excerpt: format!("boot_id {boot_id}"),
                cursor,
            });
            link.position = Position::Boot;
        }
        self.read_battery().await;
        Ok(())
    }
}
