//! `doctor`: what would keep the broker from working on this host, each with its fix. It opens no port.

use crate::config::{Config, Overrides, Source};
use anyhow::Result;
use clap::Args;
use dutbroker_actors::os;
use dutbroker_actors::transport::holder_of;
use rustix::fs::{Access, access};
use serde::Serialize;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

/// Programs that open new serial ports unasked, and how to stop each.
const MEDDLERS: [(&str, &str, &str); 2] = [
    (
        "ModemManager",
        "sends AT commands to new ports",
        "sudo systemctl disable --now ModemManager, or tag the adapters with ID_MM_DEVICE_IGNORE in udev",
    ),
    (
        "brltty",
        "takes CH340 and CP210x adapters for braille displays",
        "unless someone uses a braille display: sudo apt remove brltty",
    ),
];
const LOW_DISK: u64 = 1 << 30;

#[derive(Args)]
pub struct Doctor {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    /// Instead, try this phone through the running broker
    #[arg(long, value_name = "NAME")]
    pub phone: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    Warning,
    Problem,
}

#[derive(Serialize)]
pub struct Finding {
    level: Level,
    subject: String,
    finding: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    fix: String,
}

pub fn found(level: Level, subject: &str, finding: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { level, subject: subject.into(), finding: finding.into(), fix: fix.into() }
}

impl Doctor {
    pub fn run(self, source: &Source) -> Result<ExitCode> {
        let config = source.resolve(&Overrides::from_environment(false)?)?;
        let mut findings = vec![state_dir(&config.state_dir), disk(&config.state_dir)];
        findings.extend(ports(&config));
        findings.extend(MEDDLERS.map(|(program, harm, fix)| match os::is_running(program) {
            true => found(Level::Warning, program, format!("it is running, and {harm}"), fix),
            false => found(Level::Ok, program, "not running", ""),
        }));
        findings.push(adb(&config));
        self.report(&findings)
    }

    pub fn report(&self, findings: &[Finding]) -> Result<ExitCode> {
        let line = |Finding { level, subject, finding, fix }: &Finding| {
            let fix = if fix.is_empty() { String::new() } else { format!("{:9}fix: {fix}\n", "") };
            format!("{:9}{subject}: {finding}\n{fix}", ["ok", "warning", "PROBLEM"][*level as usize])
        };
        super::print(&if self.json {
            format!("{}\n", serde_json::to_string(&findings)?)
        } else {
            findings.iter().map(line).collect()
        })?;
        Ok(super::exit_code(findings.iter().all(|finding| finding.level != Level::Problem)))
    }
}

fn nearest_existing(path: &Path) -> &Path {
    path.ancestors().find(|folder| folder.exists()).unwrap_or(path)
}

fn state_dir(path: &Path) -> Finding {
    let (existing, shown) = (nearest_existing(path), path.display());
    match existing.is_dir() && access(existing, Access::WRITE_OK | Access::EXEC_OK).is_ok() {
        true => found(Level::Ok, "state_dir", format!("{shown} can be written"), ""),
        false => found(
            Level::Problem,
            "state_dir",
            format!("{shown} cannot be written"),
            "give it to the broker's user, or set another state_dir",
        ),
    }
}

fn disk(state_dir: &Path) -> Finding {
    let free = rustix::fs::statvfs(nearest_existing(state_dir)).map_or(0, |disk| disk.f_bavail * disk.f_frsize);
    let (level, fix) = if free < LOW_DISK {
        (Level::Warning, "free some space, or set audit.retention_days")
    } else {
        (Level::Ok, "")
    };
    found(level, "disk", format!("{} MiB free for the audit", free >> 20), fix)
}

fn ports(config: &Config) -> Vec<Finding> {
    let local = config.farm.uarts.iter().filter(|uart| uart.target.url().is_none());
    let configured: Vec<_> = local.map(|uart| (uart.name.clone(), uart.target.locate())).collect();
    let is_new = |node: &Path| !configured.iter().any(|(_, known)| known.as_deref() == Ok(node));
    let discovered = config.farm.allowed.present().into_iter().filter(|port| is_new(&port.node));
    let check = |(name, node): (String, dutbroker_actors::Result<std::path::PathBuf>)| match node {
        Ok(node) => port(&name, &node),
        Err(error) => found(
            Level::Problem,
            &name,
            error.message,
            "plug it in, or correct its entry; `dutbroker list` shows what is attached",
        ),
    };
    let findings: Vec<Finding> =
        configured.iter().cloned().chain(discovered.map(|port| (port.name, Ok(port.node)))).map(check).collect();
    if findings.is_empty() { vec![found(Level::Ok, "ports", "none is attached", "")] } else { findings }
}

fn port(name: &str, node: &Path) -> Finding {
    let shown = node.display();
    if access(node, Access::READ_OK | Access::WRITE_OK).is_err() {
        let group =
            node.metadata().map_or("dialout".into(), |file| format!("$(getent group {} | cut -d: -f1)", file.gid()));
        return found(
            Level::Problem,
            name,
            format!("this user may not open {shown}"),
            format!("sudo usermod -aG {group} $USER, then log in again"),
        );
    }
    match holder_of(node) {
        Some(holder) if holder.starts_with("dutbroker ") => {
            found(Level::Ok, name, format!("{shown} is held by {holder}"), "")
        }
        Some(holder) => found(
            Level::Problem,
            name,
            format!("{shown} is held by {holder}"),
            "close it there, and use `dutbroker console` instead",
        ),
        None => found(Level::Ok, name, format!("{shown} can be opened"), ""),
    }
}

fn adb(config: &Config) -> Finding {
    let (settings, server) = (&config.farm.adb, &config.farm.adb.server);
    let answers = || {
        server
            .to_socket_addrs()
            .into_iter()
            .flatten()
            .any(|at| TcpStream::connect_timeout(&at, Duration::from_secs(1)).is_ok())
    };
    let installed =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join("adb").is_file());
    let level = if config.farm.phones.is_empty() { Level::Warning } else { Level::Problem };
    match () {
        _ if !settings.enabled => found(Level::Ok, "adb", "turned off", ""),
        _ if answers() => found(Level::Ok, "adb", format!("a server listens at {server}"), ""),
        _ if installed && settings.autostart => {
            found(Level::Ok, "adb", "installed; the broker will start its server", "")
        }
        _ if installed => found(level, "adb", format!("no server listens at {server}"), "adb start-server"),
        _ => found(level, "adb", "not installed, so there will be no phones", "sudo apt install adb"),
    }
}
