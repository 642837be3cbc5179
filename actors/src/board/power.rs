//! Switches a board's power, as a write in the board's queue.

use super::Board;
use crate::call::Call;
use crate::console::Step;
use crate::directory::Handle;
use crate::error::{Code, Error, Result, excerpt};
use crate::uart::Adjustment;
use crate::writes::{Effect, Intent, Ticket};
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::time::{sleep, timeout};

const THROW_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Power {
    On,
    Off,
    Cycle,
}

/// One movement of a switch.
#[derive(Clone)]
pub enum Throw {
    Url(Url),
    Command {
        words: Vec<String>,
        folder: PathBuf,
    },
    /// On the board's first console.
    Sequence(Vec<Step>),
}

#[derive(Clone)]
pub struct Switch {
    pub on: Throw,
    pub off: Throw,
    /// How long a cycle leaves it off.
    pub rest: Duration,
}

/// An error, and whether the switch is known not to have moved.
type Failure = (Error, bool);

fn failed(why: impl std::fmt::Display, untouched: bool) -> Failure {
    (
        Code::DeviceError.because(format!("The power switch failed: {why}. Check it, and its entry in the config.")),
        untouched,
    )
}

/// The URL may hold a password, so no message has it.
async fn get(url: &Url) -> Result<(), Failure> {
    let client = crate::web::client_for(url).map_err(|why| failed(why, true))?;
    let response = client.get(url.clone()).send().await.map_err(|error| match error.is_connect() {
        true => failed("it cannot be reached", true),
        false => failed("it did not answer", false),
    })?;
    let status = response.status();
    status.is_success().then_some(()).ok_or_else(|| failed(format!("it answered {status}"), status.is_client_error()))
}

async fn execute(words: &[String], folder: &PathBuf) -> Result<(), Failure> {
    let mut command = tokio::process::Command::new(&words[0]);
    command.args(&words[1..]).current_dir(folder).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| failed(format!("`{}` cannot be run ({error})", words[0]), true))?;
    let (mut said, stderr) = (Vec::new(), child.stderr.take());
    let listening = async {
        if let Some(mut stderr) = stderr {
            let _ = (&mut stderr).take(200).read_to_end(&mut said).await;
            let _ = tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await;
        }
        std::future::pending().await
    };
    let status = tokio::select! { biased; never = listening => never, status = child.wait() => status };
    let status = status.map_err(|error| failed(error, false))?;
    let why = || format!("`{}` ended with {status} {}", words[0], excerpt(String::from_utf8_lossy(&said).trim()));
    status.success().then_some(()).ok_or_else(|| failed(why().trim_end(), false))
}

impl Board {
    async fn throw(&self, call: &Call, throw: &Throw) -> Result<(), Failure> {
        match (throw, self.members().first()) {
            (Throw::Url(url), _) => get(url).await,
            (Throw::Command { words, folder }, _) => execute(words, folder).await,
            (Throw::Sequence(steps), Some(Handle::Uart(uart))) => {
                let (inner, steps) = (call.child(), steps.clone());
                let played = uart.control(&inner, Adjustment { steps, ..Adjustment::default() }).await;
                played.map(drop).map_err(|error| (error, inner.effect() == Effect::None))
            }
            (Throw::Sequence(_), _) => Err(failed("the board has no console", true)),
        }
    }

    async fn switch(&self, ticket: &Ticket, switch: &Switch, power: Power) -> Result<()> {
        // A lease from before a device joined the board does not name the board.
        for member in self.spec().members.iter().filter(|member| self.device.leases.holder(member).is_some()) {
            self.device.leases.check(member, ticket.call())?;
        }
        ticket.start(["power on", "power off", "power cycle"][power as usize].into(), false).await?;
        ticket.leaving(0);
        let throws =
            [(&switch.off, Power::On), (&switch.on, Power::Off)].into_iter().filter(|(_, unless)| power != *unless);
        for (number, (throw, _)) in throws.enumerate() {
            if number > 0 {
                sleep(switch.rest).await;
            }
            for member in self.members() {
                if let Handle::Uart(uart) = member {
                    uart.expect_restart();
                }
            }
            let thrown = timeout(THROW_DEADLINE, self.throw(ticket.call(), throw)).await;
            if let Err((error, untouched)) = thrown.unwrap_or_else(|_| Err(failed("it did not finish in 30 s", false)))
            {
                (untouched && number == 0).then(|| ticket.declined());
                return Err(if number > 0 {
                    error.and("The board was switched off, and may still be.")
                } else {
                    error
                });
            }
        }
        Ok(())
    }

    /// It says that the switch took the command, and not that the board has power.
    pub async fn power(&self, call: &Arc<Call>, power: Power) -> Result<()> {
        let unswitched = || {
            Code::Unsupported
                .because(format!("{} has no power switch. Give its [[board]] a `power`.", self.device.name))
        };
        let switch = self.spec().switch.clone().ok_or_else(unswitched)?;
        let ticket =
            self.device.admit(call, Intent { wire_time: switch.rest + 2 * THROW_DEADLINE, ..Intent::default() })?;
        ticket.run(self.switch(&ticket, &switch, power)).await
    }
}
