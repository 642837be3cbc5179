//! A turn at a console: listening for its prompts, and typing lines whose echo is checked before Enter.

use super::Uart;
use super::link::Link;
use crate::console::{Console, EchoMode, Profile, Tap, fits, is_echo_of};
use crate::error::{Code, Error, Result};
use crate::expect::Source;
use crate::incidents::Incident;
use crate::writes::Ticket;
use bytes::Bytes;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

/// Ever slower ways to type: how many bytes at a time, each lot's echo being awaited, and the pause after each.
const PACES: [(usize, u64); 5] = [(usize::MAX, 0), (16, 0), (1, 0), (1, 10), (1, 40)];
/// The silence after which an echo that has not begun, or has stopped short, is given up.
pub const ECHO_START: Duration = Duration::from_millis(1000);
const ECHO_PAUSE: Duration = Duration::from_millis(400);
/// The same where there may be no echo at all.
const OPTIONAL_ECHO: Duration = Duration::from_millis(150);
/// The silence after which a prompt that was not expected just there is believed.
pub const SETTLED: Duration = Duration::from_millis(35);
pub const CTRL_C: &str = "\x03";

/// What has been found to work with a port.
#[derive(Clone, Copy, Default)]
pub struct Habits {
    pub pace: usize,
    /// The length at which the console cuts a line.
    pub max_line: Option<usize>,
    /// It has answered as a console without a prompt does, such as a modem.
    pub promptless: bool,
}

pub struct Dialogue<'a> {
    pub uart: &'a Uart,
    pub link: &'a Rc<Link>,
    pub ticket: &'a Ticket,
    pub deadline: Instant,
    /// The cursor at which it began.
    pub start: u64,
}

/// A line was not echoed as it was typed. It has not been entered.
pub struct Mismatch {
    pub echo: String,
    /// How much came back, if that was the start of the line and nothing else.
    pub cut_at: Option<usize>,
}

impl<'a> Dialogue<'a> {
    /// `keep` is how much of the head and of the tail of an output is wanted.
    pub fn new(link: &'a Rc<Link>, ticket: &'a Ticket, keep: usize) -> Self {
        let uart = &*link.uart;
        *uart.console.lock().tap() = Some(Tap::new(keep));
        Self { uart, link, ticket, deadline: ticket.deadline(), start: uart.device.journal.head() }
    }

    pub fn look<T>(&self, look: impl FnOnce(&mut Console) -> T) -> T {
        look(&mut self.uart.console.lock())
    }

    pub fn tapped<T>(&self, look: impl FnOnce(&mut Tap) -> T) -> T {
        self.look(|console| look(tap(console)))
    }

    /// Waits until `check` gives something, or `None` once the console has printed nothing for `quiet`.
    pub async fn listen<T>(
        &self,
        quiet: Duration,
        mut check: impl FnMut(&mut Console) -> Option<T>,
    ) -> Result<Option<T>> {
        let (journal, began) = (&self.uart.device.journal, Instant::now());
        loop {
            let head = journal.head();
            let (found, printed) = self.look(|console| (check(console), Instant::from_std(console.printed_at())));
            let is_upset = |incident: &Incident| incident.fatal || incident.kind == "unexpected_reboot";
            let silent = began.max(printed) + quiet.min(Duration::from_secs(3600)) + 2 * self.uart.character_time();
            match self.uart.device.incident_after(self.start, is_upset) {
                Some((_, incident)) => return Err(incident.error(&self.uart.device.name)),
                None if found.is_some() || Instant::now() >= silent => return Ok(found),
                None if Instant::now() >= self.deadline => return Err(Code::Timeout.because("Time ran out.")),
                None => {}
            }
            tokio::select! {
                biased;
                () = journal.grown_past(head) => {}
                () = sleep_until(silent.min(self.deadline)) => {}
            }
        }
    }

    /// Returns whether the console came to rest at a line that `is_it`, before it had been silent elsewhere for `quiet`.
    pub async fn rests(&self, quiet: Duration, is_it: impl Fn(&mut Console) -> bool) -> Result<bool> {
        while self.listen(quiet, |console| is_it(console).then_some(())).await?.is_some() {
            let has_stayed =
                self.look(|console| console.printed_at().elapsed() > SETTLED + 2 * self.uart.character_time());
            if has_stayed || self.listen(SETTLED, |console| (!is_it(console)).then_some(())).await?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn press(&self, keys: &str) -> Result<()> {
        self.link.transmit(self.ticket, &self.link.mask(Bytes::copy_from_slice(keys.as_bytes()), false)).await
    }

    /// Sends keys whose answer is to be read apart from all before it.
    pub async fn press_afresh(&self, keys: &str) -> Result<()> {
        self.tapped(Tap::restart);
        self.press(keys).await
    }

    /// Types `line` at the present prompt. Returns whether it was echoed.
    pub async fn type_line(&self, profile: &Profile, line: &str, secret: bool) -> Result<Result<bool, Mismatch>> {
        let masked = self.link.mask(Bytes::copy_from_slice(line.as_bytes()), secret);
        let (prompt, (lot, pause_ms)) =
            (self.look(|console| console.line().to_vec()), PACES[self.uart.habits.lock().pace]);
        self.tapped(Tap::restart);
        let mut sent = 0;
        while sent < line.len() {
            let end = line.ceil_char_boundary(sent.saturating_add(lot));
            self.link.transmit(self.ticket, &masked.slice(sent..end)).await?;
            sent = end;
            if !self.await_echo(profile, &masked.shown[..sent], &prompt).await? {
                let echo = self.tapped(|tap| tap.text.string(0..tap.text.len()).replace('\n', ""));
                if echo.is_empty() && profile.echo == EchoMode::Optional {
                    return self.link.transmit(self.ticket, &masked.slice(sent..line.len())).await.map(|()| Ok(false));
                }
                let cut_at =
                    Some(echo.len()).filter(|&length| length >= 16 && masked.shown.starts_with(echo.as_bytes()));
                return Ok(Err(Mismatch { echo, cut_at }));
            }
            if pause_ms > 0 {
                sleep(Duration::from_millis(pause_ms)).await;
            }
        }
        Ok(Ok(true))
    }

    async fn await_echo(&self, profile: &Profile, typed: &[u8], prompt: &[u8]) -> Result<bool> {
        let is_exact = |console: &mut Console| {
            let undecided = console.undecided().to_vec();
            let echo = &tap(console).text;
            is_echo_of(typed, echo, prompt)
                || (!undecided.is_empty() && is_echo_of(typed, &[echo, &undecided[..]].concat(), prompt))
        };
        let first = if profile.echo == EchoMode::Optional { OPTIONAL_ECHO } else { ECHO_START };
        let begun =
            self.listen(first, |console| (!tap(console).text.is_empty() || is_exact(console)).then_some(())).await?;
        Ok(begun.is_some() && self.listen(ECHO_PAUSE, |console| is_exact(console).then_some(())).await?.is_some())
    }

    /// Returns false if there is no slower way to type.
    pub fn slow_down(&self) -> bool {
        let pace = &mut self.uart.habits.lock().pace;
        *pace += 1;
        let possible = *pace < PACES.len();
        *pace = (*pace).min(PACES.len() - 1);
        possible
    }

    /// Makes a console that has shown no prompt show one. Never with Enter, which makes U-Boot repeat its last command.
    pub async fn probe(&self, key: &str) -> Result<()> {
        self.press_afresh(key).await?;
        self.rests(ECHO_START, |console| console.prompt().is_some()).await?;
        self.ticket.declined();
        Ok(())
    }

    /// The profile of a prompt at which someone has typed and not pressed Enter, and how much is on the line.
    pub fn half_typed(&self) -> Option<(Arc<Profile>, usize)> {
        self.look(|console| {
            let (profile, prompt) = console.last_prompt()?;
            let (line, running) = (console.line(), console.is_running_command());
            let abandoned = if running {
                fits(&profile.continuation, line) && !console.awaits_marker()
            } else {
                console.has_typed() || line.starts_with(prompt)
            };
            (abandoned && console.state() == profile.state && console.prompt().is_none())
                .then(|| (profile.clone(), line.len()))
        })
    }

    /// Adds what a failed wait tells its caller.
    pub fn explain(&self, error: Error, received: u64, waited: Duration) -> Error {
        let (diagnosis, advice) = self.uart.diagnose(received, waited, false);
        let mut error = if error.code == Code::Timeout { error.and(advice) } else { error };
        error.details.entry("cursor").or_insert(self.start.into());
        error
            .with("diagnosis", diagnosis)
            .with("state", self.look(|console| console.state()))
            .with("tail", self.uart.tail())
    }
}

pub fn tap(console: &mut Console) -> &mut Tap {
    console.tap().get_or_insert_with(|| Tap::new(0))
}

impl Drop for Dialogue<'_> {
    fn drop(&mut self) {
        self.look(|console| {
            *console.tap() = None;
            console.end_transfer();
        });
    }
}
