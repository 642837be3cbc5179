//! `serial_control`: modem lines, BREAK, line settings and finding the baud rate. Each is a write in the port's queue.

use super::actor::Drive;
use super::link::Link;
use super::{Line, LineRequest, Uart};
use crate::call::Call;
use crate::console::{Step, garbled_share};
use crate::error::{Code, Error, Result};
use crate::transport::{Control, Signals};
use crate::writes::{Intent, Ticket};
use serde::Serialize;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

const RATES: [u32; 12] =
    [115_200, 9600, 57_600, 38_400, 19_200, 921_600, 1_500_000, 230_400, 460_800, 74_880, 1_000_000, 4800];
/// How long each rate is listened to, and how much text settles it.
const SAMPLE_TIME: Duration = Duration::from_millis(600);
const SAMPLE_BYTES: u64 = 64;

/// Applied in this order.
#[derive(Default)]
pub struct Adjustment {
    pub line: LineRequest,
    pub detect_baud: bool,
    pub steps: Vec<Step>,
}

#[derive(Serialize)]
pub struct LineState {
    #[serde(flatten)]
    pub line: Line,
    #[serde(flatten)]
    pub signals: Signals,
    pub cursor: u64,
}

impl Uart {
    /// Its board's power is being switched.
    pub(crate) fn expect_restart(&self) {
        self.console.lock().expect_restart();
    }

    /// The modem lines as they are now. Reading them changes nothing, so it does not wait for the queue.
    pub async fn signals(&self) -> Signals {
        let read = |link: Option<Rc<Link>>| async move {
            Ok(if let Some(link) = link { link.signals().await } else { Signals::default() })
        };
        self.post.ask(Drive(Box::new(move |link| Box::pin(read(link))))).await.unwrap_or_default()
    }

    pub async fn control(&self, call: &Arc<Call>, adjustment: Adjustment) -> Result<LineState> {
        adjustment.line.over(self.line())?;
        let holds: Duration = adjustment.steps.iter().map(|step| Duration::from_millis(step.hold_ms.into())).sum();
        let wire_time =
            holds + if adjustment.detect_baud { 2 * SAMPLE_TIME * RATES.len() as u32 } else { Duration::ZERO };
        let ticket = self.device.admit(call, Intent { wire_time, ..Intent::default() })?;
        self.drive(ticket, async move |link, ticket| {
            let Adjustment { line, detect_baud, steps } = adjustment;
            let line = line.over(link.uart.line())?;
            let what = serde_json::json!({"line": line.to_string(), "detect_baud": detect_baud, "steps": steps});
            ticket.start(what.to_string().into(), false).await?;
            if line != link.uart.line() {
                link.attempt(ticket, link.set_line(line)).await?;
            }
            if detect_baud {
                link.detect_baud(ticket).await?;
            }
            link.play(ticket, steps).await?;
            Ok(LineState { line: link.uart.line(), signals: link.signals().await, cursor: ticket.status().cursor })
        })
        .await
    }
}

/// Runs `work` to its end even if the future is dropped, which only cancels the token that it is given.
async fn shielded<T: 'static>(work: impl AsyncFnOnce(CancellationToken) -> io::Result<T> + 'static) -> io::Result<T> {
    let given_up = CancellationToken::new();
    let _when_dropped = given_up.clone().drop_guard();
    actix::spawn(work(given_up)).await?
}

impl Link {
    /// Keeps the ticket true to what `change` may have done.
    async fn attempt<T>(&self, ticket: &Ticket, change: impl Future<Output = io::Result<T>>) -> Result<T> {
        let untouched = ticket.status().effect == crate::writes::Effect::None;
        ticket.leaving(0);
        change.await.map_err(|error| match error.kind() {
            io::ErrorKind::Unsupported => {
                untouched.then(|| ticket.declined());
                Code::Unsupported
                    .because("This port has no such control. A pty, tcp://, adb:// and replay:// have no modem lines.")
            }
            _ => Code::DeviceError.because(format!("The port did not take the change: {error}.")),
        })
    }

    async fn set_line(&self, line: Line) -> io::Result<()> {
        self.control(Control::Line(line)).await?;
        self.uart.session.lock().line = line;
        self.uart.describe();
        Ok(())
    }

    /// However it ends, the lines are left as its last steps leave them, so no board stays in reset.
    pub(super) async fn play(self: &Rc<Self>, ticket: &Ticket, steps: Vec<Step>) -> Result<()> {
        if steps.is_empty() {
            return Ok(());
        }
        let link = self.clone();
        let playing = shielded(async move |given_up| {
            for step in steps {
                if step.dtr.or(step.rts).is_some() {
                    link.control(Control::Signals { dtr: step.dtr, rts: step.rts }).await?;
                    link.uart.console.lock().expect_restart();
                }
                let breaks = step.breaks && !given_up.is_cancelled();
                let broken = if breaks { link.control(Control::Break(true)).await } else { Ok(()) };
                given_up.run_until_cancelled(sleep(Duration::from_millis(step.hold_ms.into()))).await;
                if breaks {
                    link.control(Control::Break(false)).await.and(broken)?;
                }
            }
            Ok(())
        });
        self.attempt(ticket, playing).await
    }

    /// Only listens, so the board must be printing.
    async fn detect_baud(self: &Rc<Self>, ticket: &Ticket) -> Result<()> {
        let (link, before) = (self.clone(), self.uart.line());
        let searching = shielded(async move |given_up| {
            for baud_rate in
                [before.baud_rate].into_iter().chain(RATES.into_iter().filter(|&rate| rate != before.baud_rate))
            {
                // An adapter may lack a rate.
                if link.set_line(Line { baud_rate, ..before }).await.is_ok() {
                    match given_up.run_until_cancelled(link.hears_text()).await {
                        Some(true) => return Ok(true),
                        Some(false) => {}
                        None => break,
                    }
                }
            }
            link.set_line(before).await.map(|()| false)
        });
        let found = self.attempt(ticket, searching).await?;
        found.then_some(()).ok_or_else(|| -> Error {
            ticket.declined();
            Code::DeviceError.because(format!(
                "No common rate gave text, so the port is at {before} again. Make the board print, as by resetting it."
            ))
        })
    }

    async fn hears_text(&self) -> bool {
        let device = &self.uart.device;
        // What was on its way at the old rate.
        sleep(Duration::from_millis(40)).await;
        let start = device.counters.rx_bytes.get();
        let heard = || device.counters.rx_bytes.get() - start;
        let _ = timeout(SAMPLE_TIME, async {
            while heard() < SAMPLE_BYTES {
                device.journal.grown_past(device.journal.head()).await;
            }
        })
        .await;
        let console = self.uart.console.lock();
        let sample = console.recent(heard() as usize);
        let wordy = sample.iter().filter(|byte| byte.is_ascii_alphanumeric() || byte.is_ascii_whitespace()).count();
        sample.len() >= 8 && garbled_share(sample) < 0.05 && 2 * wordy > sample.len()
    }
}
