//! Taps, swipes and keys. Each is a write: it is queued, recorded first, and never repeated.

use super::adb::Output;
use super::agent::{Channel, threw};
use super::display::stale;
use super::handset::READ_DEADLINE;
use super::locate::Hit;
use super::sight::TREE_DEADLINE;
use super::{Frame, Key, Phone, ScreenState};
use crate::call::Call;
use crate::error::{Code, Error, Result};
use crate::writes::Ticket;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const WAKEUP: Key = Key(224);
const SLEEP: Key = Key(223);
const SCREEN_CHANGE: Duration = Duration::from_secs(3);
/// uiautomator2 makes a swipe of steps this long.
const STEP_MS: u128 = 5;

/// The exit code for a display that has turned. `input` has no such code.
const MOVED: u8 = 99;

/// From where to where, in the display's own pixels.
type Stroke = ((u32, u32), (u32, u32));

/// What the audit records of a write in place of its command, and whether a secret in that is masked.
pub type Shown = Option<(String, bool)>;

/// In a screenshot's coordinates.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

#[derive(Clone, Copy, Debug)]
pub enum Gesture {
    /// With `snap`, on the control at or near the point.
    Tap {
        at: Point,
        hold: Duration,
        snap: bool,
    },
    Swipe {
        from: Point,
        to: Point,
        duration: Duration,
    },
}

fn denied(ticket: &Ticket) -> Error {
    ticket.declined();
    Code::DeviceError.because(
        "The phone denies input from adb. In its developer options, turn on \"USB debugging (Security settings)\".",
    )
}

/// Before Android 11, `input` can exit with 0 after an exception.
fn judge(ticket: &Ticket, output: &Output) -> Result<()> {
    match output.complaint() {
        said if said.contains("SecurityException") => Err(denied(ticket)),
        said if said.contains("Exception") => Err(Code::DeviceError.because(format!("`input` failed: {said}."))),
        _ => output.succeeded("input"),
    }
}

impl Phone {
    /// Without a `frame`, the coordinates are those of the caller's last screenshot, or of one `width` wide now.
    /// Returns what a tap was snapped to.
    pub async fn perform(
        &self,
        call: &Arc<Call>,
        gesture: Gesture,
        frame: Option<Frame>,
        width: u32,
    ) -> Result<Option<Value>> {
        let (from, to, duration, snap) = match gesture {
            Gesture::Tap { at, hold, snap } => (at, at, hold, snap),
            Gesture::Swipe { from, to, duration } => (from, to, duration, false),
        };
        let frame = frame.or_else(|| self.last_served(call));
        self.act(call, if snap { duration + TREE_DEADLINE } else { duration }, async move |phone, ticket| {
            let layout = if snap { Some(phone.layout(frame.map_or(width, |frame| frame.width)).await?) } else { None };
            let frame = match frame {
                Some(frame) => frame,
                None => phone.display().await?.frame(width),
            };
            let (from, to) = (frame.to_native(from)?, frame.to_native(to)?);
            let hit = layout.and_then(|layout| {
                layout.snap(from).map(|(point, control)| Hit::in_tree(&layout, point, control, control))
            });
            if hit.as_ref().is_some_and(|hit| hit.frame != frame) {
                return Err(stale());
            }
            let (from, to) = hit.as_ref().map_or((from, to), |hit| (hit.point, hit.point));
            phone.touch(ticket, frame, (from, to), duration).await.map(|()| hit.map(|hit| hit.shown))
        })
        .await
    }

    /// Unless the display has left `frame`. Through the agent if it is running, which saves starting a Java process.
    pub(super) async fn touch(
        &self,
        ticket: &Ticket,
        frame: Frame,
        (from, to): Stroke,
        duration: Duration,
    ) -> Result<()> {
        let ((x, y), (to_x, to_y), ms) = (from, to, duration.as_millis());
        let (command, method, parameters) = match from == to {
            true if ms == 0 => (format!("input tap {x} {y}"), "click", json!([x, y, 0])),
            true => (format!("input swipe {x} {y} {x} {y} {ms}"), "click", json!([x, y, ms])),
            false => (
                format!("input swipe {x} {y} {to_x} {to_y} {ms}"),
                "swipe",
                json!([x, y, to_x, to_y, (ms / STEP_MS).max(2)]),
            ),
        };
        let touching = async {
            if let Some(channel) = self.channel_if_running().await {
                frame.check(&self.display().await?)?;
                return self.command_agent(ticket, channel, method, parameters, None).await;
            }
            // The phone makes the test itself, which saves a round trip and leaves less time for the screen to turn.
            let guarded = format!("{} || exit {MOVED}; {command}", frame.test_command());
            let output = self.change(ticket, &guarded, Some((command.clone(), false))).await?;
            if output.code != MOVED {
                return judge(ticket, &output);
            }
            ticket.declined();
            // A display without an override fails the test too.
            frame.check(&self.display().await?)?;
            self.input(ticket, &command, None).await
        };
        self.bounded(READ_DEADLINE + duration, touching).await
    }

    async fn key(&self, ticket: &Ticket, Key(code): Key) -> Result<()> {
        match self.channel_if_running().await {
            Some(channel) => self.command_agent(ticket, channel, "pressKeyCode", json!([code]), None).await,
            None => self.input(ticket, &format!("input keyevent {code}"), None).await,
        }
    }

    pub async fn press_key(&self, call: &Arc<Call>, key: Key) -> Result<()> {
        self.act(call, Duration::ZERO, async move |phone, ticket| phone.key(ticket, key).await).await
    }

    /// Turns the screen on or off, and sees that it is so.
    pub async fn set_screen(&self, call: &Arc<Call>, wanted: ScreenState) -> Result<()> {
        self.act(call, SCREEN_CHANGE, async move |phone, ticket| {
            phone.key(ticket, if wanted == ScreenState::On { WAKEUP } else { SLEEP }).await?;
            ticket.commit();
            let until = Instant::now() + SCREEN_CHANGE;
            while phone.display().await?.state != wanted {
                if Instant::now() > until {
                    return Err(Code::WrongState
                        .because("The key was pressed, but the screen did not change. Try de_press_key power."));
                }
                sleep(Duration::from_millis(100)).await;
            }
            Ok(())
        })
        .await
    }

    pub(super) async fn input(&self, ticket: &Ticket, command: &str, shown: Shown) -> Result<()> {
        judge(ticket, &self.change(ticket, command, shown).await?)
    }

    /// Records the write, and then does it. Until its answer comes, nobody knows whether it happened.
    async fn commit_to<T>(
        &self,
        ticket: &Ticket,
        (shown, masked): (String, bool),
        write: impl Future<Output = T>,
    ) -> Result<T> {
        let length = shown.len();
        ticket.start(shown.into(), masked).await?;
        ticket.leaving(length);
        self.eras.add(1);
        let answer = write.await;
        self.eras.add(1);
        Ok(answer)
    }

    pub(super) async fn change(&self, ticket: &Ticket, command: &str, shown: Shown) -> Result<Output> {
        let connection = self.connect().await?;
        self.commit_to(ticket, shown.unwrap_or_else(|| (command.into(), false)), connection.shell(command, 1 << 20))
            .await?
    }

    pub(super) async fn command_agent(
        &self,
        ticket: &Ticket,
        channel: Channel,
        method: &str,
        parameters: Value,
        shown: Shown,
    ) -> Result<()> {
        let shown = shown.unwrap_or_else(|| (format!("{method} {parameters}"), false));
        match self.commit_to(ticket, shown, channel.call(method, parameters)).await?? {
            // For a key, `false` also means that the screen did not react.
            Ok(Value::Bool(false)) if ["click", "swipe"].contains(&method) => {
                Err(threw("the phone did not confirm the touch"))
            }
            Ok(_) => Ok(()),
            Err(exception) if exception.contains("SecurityException") => Err(denied(ticket)),
            Err(exception) => {
                self.heal_agent(&exception).await;
                Err(threw(&exception))
            }
        }
    }
}
