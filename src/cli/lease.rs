//! `lease`.

use super::client::Client;
use crate::config::LEASE_VARIABLE;
use anyhow::{Context, Result};
use clap::Args;
use dutbroker_actors::{Code, Error};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Map, Value, json};
use std::process::ExitCode;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, timeout_at};

const GRACE: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Lease {
    /// Any this many of them
    #[arg(long)]
    count: Option<usize>,
    /// How long to queue for them
    #[arg(long, default_value_t = 600, value_name = "SECONDS")]
    wait: u32,
    /// How long the lease outlives this process if that is killed
    #[arg(long, default_value_t = 60, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    ttl: u32,
    /// Names, globs and KEY=VALUE labels
    #[arg(required = true, value_delimiter = ',')]
    selector: Vec<String>,
    /// It gets DUTBROKER_LEASE, which other commands use, and DUTBROKER_DEVICES
    #[arg(required = true, last = true)]
    command: Vec<String>,
}

impl Lease {
    /// Returns why the lease was lost. A broker that is restarting has until the lease would expire.
    async fn keep(&self, client: &Client, handle: &str) -> anyhow::Error {
        let ttl = Duration::from_secs(self.ttl.into());
        let mut expiry = Instant::now() + ttl;
        loop {
            sleep(ttl / 4).await;
            let asked = Instant::now();
            let renewal =
                timeout_at(expiry, client.data("lease_acquire", json!({"lease": handle, "ttl_s": self.ttl}))).await;
            match renewal.map_err(anyhow::Error::from).flatten() {
                Ok(_) => expiry = asked + ttl,
                Err(error)
                    if Instant::now() >= expiry
                        || error.downcast_ref::<Error>().is_some_and(|error| error.code == Code::InvalidParam) =>
                {
                    return error;
                }
                Err(_) => {}
            }
        }
    }

    async fn hold(&self, client: &Client, handle: &str, devices: &[String]) -> Result<ExitCode> {
        // Ctrl-C goes to the command, which decides what becomes of it.
        let (_interrupts, mut termination) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut command = tokio::process::Command::new(&self.command[0]);
        command
            .args(&self.command[1..])
            .env(LEASE_VARIABLE, handle)
            .env("DUTBROKER_DEVICES", devices.join(" "))
            .kill_on_drop(true);
        let mut child = command.spawn().with_context(|| format!("`{}` cannot be run", self.command[0]))?;
        let lost = tokio::select! {
            status = child.wait() => return Ok(super::exit_code_of(status?)),
            error = self.keep(client, handle) => Some(error.context("the lease was lost, so the command was stopped")),
            _ = termination.recv() => None,
        };
        child.id().and_then(|id| Pid::from_raw(id as i32)).map(|child| kill_process(child, Signal::TERM));
        let status = tokio::time::timeout(GRACE, child.wait()).await;
        lost.map_or_else(
            || Ok(super::exit_code_of(status.context("the command ignored SIGTERM, and was killed")??)),
            Err,
        )
    }

    pub async fn run(self, client: Client) -> Result<ExitCode> {
        let labels: Map<String, Value> = self
            .selector
            .iter()
            .filter_map(|word| word.split_once('='))
            .map(|(key, value)| (key.into(), value.into()))
            .collect();
        let names = Some(self.selector.iter().filter(|word| !word.contains('=')).collect::<Vec<_>>())
            .filter(|names| !names.is_empty());
        let request =
            json!({"devices": names, "labels": labels, "count": self.count, "ttl_s": self.ttl, "wait_s": self.wait});
        let mut lease = client.data("lease_acquire", request).await?;
        let (handle, devices): (String, Vec<String>) =
            serde_json::from_value(json!([lease["lease"].take(), lease["devices"].take()]))?;
        let outcome = self.hold(&client, &handle, &devices).await;
        // If this fails, the lease runs out by itself.
        let _ = tokio::time::timeout(GRACE, client.data("lease_release", json!({"lease": handle}))).await;
        outcome
    }
}
