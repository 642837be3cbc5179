//! Sending to a UART, waiting for it, and one after the other.

use super::actor::Drive;
use super::dialogue::Dialogue;
use super::link::Link;
use super::nap::stay_alert;
use super::script::too_long;
use super::{Pacing, Uart};
use crate::call::Call;
use crate::device::Status;
use crate::error::{Code, Error, Result};
use crate::events::await_silence;
use crate::expect::{Matched, Source, Wait, WaitSpec};
use crate::writes::{Intent, Ticket, WriteStatus};
use bytes::Bytes;
use serde_json::{Value, json};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// For an exchange that has run out of time to say why.
const OVERTIME: Duration = Duration::from_secs(1);

pub struct Outgoing {
    pub bytes: Bytes,
    pub secret: bool,
    pub timeout: Option<Duration>,
}

pub struct Sent {
    pub status: WriteStatus,
    /// What was sent, as its echo will look.
    shown: Bytes,
}

/// Runs `work` on the port's actor when `ticket` has the turn.
fn in_turn<T: 'static>(
    ticket: Ticket,
    work: impl AsyncFnOnce(&Rc<Link>, &Ticket) -> Result<T> + Send + 'static,
) -> Drive<T> {
    stay_alert();
    Drive(Box::new(move |link| {
        Box::pin(async move { ticket.run(async { work(&link.ok_or_else(Error::restarted)?, &ticket).await }).await })
    }))
}

impl Uart {
    pub(super) async fn drive<T: Send + 'static>(
        &self,
        ticket: Ticket,
        work: impl AsyncFnOnce(&Rc<Link>, &Ticket) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.post.ask(in_turn(ticket, work)).await
    }

    /// Holds the queue for a whole exchange. `what` is recorded as its payload, and `keep` sizes its tap.
    pub(super) async fn converse<T: Send + 'static>(
        &self,
        call: &Arc<Call>,
        what: String,
        timeout: Duration,
        keep: usize,
        work: impl AsyncFnOnce(&mut Dialogue<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let intent =
            Intent { byte_length: what.len(), timeout: Some(timeout), overtime: OVERTIME, ..Intent::default() };
        self.drive(self.device.admit(call, intent)?, async move |link, ticket| {
            let masked = link.mask(what.into(), false);
            ticket.start(masked.shown.clone(), masked.hides_something()).await?;
            let (mut dialogue, began, counters) =
                (Dialogue::new(link, ticket, keep), Instant::now(), &link.uart.device.counters);
            let received = counters.rx_bytes.get();
            let outcome = work(&mut dialogue).await;
            outcome.map_err(|error| dialogue.explain(error, counters.rx_bytes.get() - received, began.elapsed()))
        })
        .await
    }

    fn queue(&self, call: &Arc<Call>, Outgoing { bytes, secret, timeout }: Outgoing) -> Result<Drive<Sent>> {
        let Pacing { after_character, after_line, max_line } = self.spec().pacing;
        let lines = || bytes.split(|byte| matches!(byte, b'\r' | b'\n')).map(<[u8]>::len);
        if let Some((most, length)) = max_line.zip(lines().max()).filter(|(most, length)| length > most) {
            return Err(too_long(length, most));
        }
        let pauses = after_character * bytes.len() as u32 + after_line * lines().count() as u32;
        // A timer takes a millisecond or two longer than it is asked to.
        let wire_time = self.line().wire_time(bytes.len()) + 3 * pauses;
        let intent = Intent { byte_length: bytes.len(), wire_time, timeout, ..Intent::default() };
        Ok(in_turn(self.device.admit(call, intent)?, async move |link, ticket| {
            let masked = link.mask(bytes, secret);
            ticket.start(masked.shown.clone(), masked.hides_something()).await?;
            link.transmit(ticket, &masked).await?;
            ticket.commit();
            Ok(Sent { status: ticket.status(), shown: masked.shown })
        }))
    }

    pub async fn send(&self, call: &Arc<Call>, outgoing: Outgoing) -> Result<Sent> {
        self.post.ask(self.queue(call, outgoing)?).await
    }

    /// Returns as soon as the write is queued.
    pub fn send_later(&self, call: &Arc<Call>, outgoing: Outgoing) -> Result<WriteStatus> {
        let write = self.queue(call, outgoing)?;
        let queued = call.write().unwrap_or_default();
        self.post.tell(write);
        Ok(queued)
    }

    /// `wait.timeout` covers the write too.
    pub async fn send_and_wait(
        self: &Arc<Self>,
        call: &Arc<Call>,
        outgoing: Outgoing,
        wait: WaitSpec,
    ) -> Result<(Sent, Matched)> {
        let (place, began) = (self.device.waits.reserve()?, Instant::now());
        let (uart, call, write) = (self.clone(), call.clone(), self.queue(call, outgoing)?);
        let exchange = async move || {
            let sent = uart.post.ask(write).await?;
            let matched = Wait::run(&*uart, &call, &wait, began, sent.status.cursor, &sent.shown).await?;
            Ok((sent, matched))
        };
        self.device.waits.run(place, exchange).await
    }

    /// Returns the cursor and the last lines once nothing has come for `silence`.
    pub async fn wait_for_silence(&self, call: &Call, silence: Duration, timeout: Duration) -> Result<Value> {
        let (device, _place, before) =
            (&self.device, self.device.waits.reserve()?, self.device.counters.rx_bytes.get());
        let waiting =
            call.cancel.run_until_cancelled(await_silence(&device.journal, None, silence, Instant::now() + timeout));
        let (fell_silent, cursor) = (waiting.await.ok_or_else(Error::cancelled)??, device.journal.head());
        // A port that is away is not known to be silent.
        if fell_silent && device.status() == Status::Connected {
            return Ok(json!({"cursor": cursor, "tail": self.tail(), "state": self.state()}));
        }
        let (diagnosis, advice) = self.diagnose(device.counters.rx_bytes.get() - before, timeout, true);
        let error = Code::Timeout.because(format!("No silence of {} ms was heard. {advice}", silence.as_millis()));
        Err(error.with("diagnosis", diagnosis).with("cursor", cursor).with("tail", self.tail()))
    }

    /// Waits from `after`, or from now, and sends `respond` the moment it matches.
    pub async fn wait(
        self: &Arc<Self>,
        call: &Arc<Call>,
        after: Option<u64>,
        wait: WaitSpec,
        respond: Option<Outgoing>,
    ) -> Result<(Matched, Option<Sent>)> {
        stay_alert();
        let (journal, began) = (&self.device.journal, Instant::now());
        let start = journal.check_cursor(after.unwrap_or_else(|| journal.head()))?;
        let (uart, announced, call) = (self.clone(), respond.as_ref().map(|_| call), call.clone());
        let exchange = async move || {
            let matched = Wait::run(&*uart, &call, &wait, began, start, &[]).await?;
            let Some(respond) = respond else { return Ok((matched, None)) };
            match uart.send(&call, respond).await {
                Ok(sent) => Ok((matched, Some(sent))),
                Err(error) => Err(error.and("The pattern had matched.").with("cursor", matched.found.cursor)),
            }
        };
        let waiting = self.device.waits.run(self.device.waits.reserve()?, exchange);
        match announced {
            Some(call) => self.device.announcing(call, waiting).await,
            None => waiting.await,
        }
    }
}
