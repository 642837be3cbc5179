//! Taps, swipes and keys. Each is a write: it is queued, recorded first, and never repeated.

use super::adb::{Connection, Output};
use super::{Frame, Key, Phone};
use crate::error::{Code, Result};
use crate::writes::Ticket;
use std::time::Duration;

/// In a screenshot's coordinates.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

#[derive(Clone, Copy, Debug)]
pub enum Gesture {
    Tap { at: Point, hold: Duration },
    Swipe { from: Point, to: Point, duration: Duration },
    Key(Key),
}

impl Gesture {
    pub(super) fn duration(&self) -> Duration {
        match *self {
            Self::Tap { hold: duration, .. } | Self::Swipe { duration, .. } => duration,
            Self::Key(_) => Duration::ZERO,
        }
    }
}

impl Phone {
    /// Without a `frame`, the coordinates are those that a screenshot `width` wide would have now.
    pub(super) async fn inject(
        &self,
        ticket: &Ticket,
        gesture: Gesture,
        frame: Option<Frame>,
        width: u32,
    ) -> Result<()> {
        let (from, to) = match gesture {
            Gesture::Key(Key(code)) => return self.input(ticket, format!("input keyevent {code}")).await,
            Gesture::Tap { at, .. } => (at, at),
            Gesture::Swipe { from, to, .. } => (from, to),
        };
        let display = self.display().await?;
        let frame = frame.unwrap_or(display.frame(width));
        frame.check(&display)?;
        let ((x, y), (to_x, to_y), ms) = (frame.to_native(from)?, frame.to_native(to)?, gesture.duration().as_millis());
        let command = match gesture {
            Gesture::Tap { .. } if ms == 0 => format!("input tap {x} {y}"),
            _ => format!("input swipe {x} {y} {to_x} {to_y} {ms}"),
        };
        self.input(ticket, command).await
    }

    async fn input(&self, ticket: &Ticket, command: String) -> Result<()> {
        let output = self.change(ticket, &command).await?;
        // Before Android 11, `input` can exit with 0 after an exception.
        let said = output.complaint();
        if said.contains("SecurityException") {
            ticket.declined();
            return Err(Code::DeviceError.because(
                "The phone denies input from adb. In its developer options, turn on \"USB debugging (Security settings)\".",
            ));
        }
        match output.code == 0 && !said.contains("Exception") {
            true => Ok(()),
            false => {
                Err(Code::DeviceError.because(format!("`{command}` failed with exit code {}: {said}.", output.code)))
            }
        }
    }

    /// Runs a command that changes the phone. Until its exit code comes, nobody knows whether it did.
    async fn change(&self, ticket: &Ticket, command: &str) -> Result<Output> {
        let connection = Connection::to_phone(&self.platform.settings().server, &self.spec().serial).await?;
        ticket.start(command.to_owned().into(), false).await?;
        ticket.leaving(command.len());
        connection.shell(command, 1 << 20).await
    }
}
