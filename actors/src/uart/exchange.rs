//! Sending to a UART, waiting for it, and one after the other.

use super::Uart;
use super::actor::Drive;
use super::link::Link;
use super::nap::stay_alert;
use crate::call::Call;
use crate::error::{Error, Result};
use crate::expect::{Matched, Wait, WaitSpec};
use crate::writes::{Intent, Ticket, WriteStatus};
use bytes::Bytes;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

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
fn drive<T: 'static>(ticket: Ticket, work: impl AsyncFnOnce(&Link, &Ticket) -> Result<T> + Send + 'static) -> Drive<T> {
    Drive(Box::new(move |link| {
        Box::pin(async move { ticket.run(async { work(&*link.ok_or_else(Error::restarted)?, &ticket).await }).await })
    }))
}

impl Uart {
    fn queue(&self, call: &Arc<Call>, Outgoing { bytes, secret, timeout }: Outgoing) -> Result<Drive<Sent>> {
        stay_alert();
        let intent = Intent { byte_length: bytes.len(), wire_time: self.line().wire_time(bytes.len()), timeout };
        Ok(drive(self.device.admit(call, intent)?, async move |link, ticket| {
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
        let (uart, call) = (self.clone(), call.clone());
        let exchange = async move || {
            let matched = Wait::run(&*uart, &call, &wait, began, start, &[]).await?;
            let Some(respond) = respond else { return Ok((matched, None)) };
            match uart.send(&call, respond).await {
                Ok(sent) => Ok((matched, Some(sent))),
                Err(error) => Err(error.and("The pattern had matched.").with("cursor", matched.found.cursor)),
            }
        };
        self.device.waits.run(self.device.waits.reserve()?, exchange).await
    }
}
