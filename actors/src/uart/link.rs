//! One connection to a UART: moves bytes between its transport and its journal, with secrets masked.

use super::Uart;
use super::nap::stay_alert;
use crate::error::Result;
use crate::events::{Body, Data};
use crate::text::{Masker, Setting};
use crate::transport::{Control, Signals, Transport};
use crate::writes::Ticket;
use bytes::Bytes;
use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};
use tokio::io::ReadBuf;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout, timeout_at};

/// A tty gives no more in one read.
const READ_BYTES: usize = 4096;
/// A flooding port lets its waits and its neighbours run after this much.
const TURN_BYTES: usize = 32 << 10;
/// How long the first bytes of what may be a secret's echo are held back.
const HOLD: Duration = Duration::from_millis(40);
const CLOSE_DEADLINE: Duration = Duration::from_secs(2);

/// Bytes to send, and what may be shown of them.
#[derive(Clone)]
pub struct Masked {
    bytes: Bytes,
    pub shown: Bytes,
    setting: Setting,
}

impl Masked {
    pub fn slice(&self, range: std::ops::Range<usize>) -> Self {
        Self { bytes: self.bytes.slice(range.clone()), shown: self.shown.slice(range), ..*self }
    }

    pub fn hides_something(&self) -> bool {
        self.bytes != self.shown
    }
}

pub struct Link {
    pub uart: Arc<Uart>,
    transport: RefCell<Option<Box<dyn Transport>>>,
    masker: RefCell<Masker>,
}

impl Link {
    pub fn new(uart: Arc<Uart>, transport: Box<dyn Transport>) -> Self {
        uart.console.lock().reconnected();
        Self { uart, transport: RefCell::new(Some(transport)), masker: RefCell::default() }
    }

    fn with<T>(&self, act: impl FnOnce(&mut dyn Transport) -> Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        match self.transport.borrow_mut().as_deref_mut() {
            Some(transport) => act(transport),
            None => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
        }
    }

    /// Records all that comes, and returns why nothing more will.
    pub async fn receive(&self) -> io::Error {
        let mut turn = 0;
        loop {
            let read = poll_fn(|context| self.poll_receive(context));
            let holding = self.masker.borrow().is_holding().then(|| Instant::now() + HOLD);
            let due = holding.or_else(|| self.uart.console.lock().next_tick());
            match if let Some(due) = due { timeout_at(due.into(), read).await } else { Ok(read.await) } {
                Ok(Ok(count)) => turn += count,
                Ok(Err(error)) => return error,
                Err(_quiet) => self.record(&[], true),
            }
            if turn >= TURN_BYTES {
                turn = 0;
                tokio::task::yield_now().await;
                self.uart.device.journal.room().await;
            }
        }
    }

    fn poll_receive(&self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut space = [0; READ_BYTES];
        let mut buffer = ReadBuf::new(&mut space);
        ready!(self.with(|transport| transport.poll_read(context, &mut buffer)))?;
        if buffer.filled().is_empty() {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        if buffer.remaining() < READ_BYTES / 16 {
            // The tty's buffer was full, so its far end is waiting.
            stay_alert();
        }
        self.record(buffer.filled(), false);
        Poll::Ready(Ok(buffer.filled().len()))
    }

    fn record(&self, bytes: &[u8], quiet: bool) {
        let mut masker = self.masker.borrow_mut();
        match masker.is_idle() {
            true => self.uart.received(bytes),
            false => self.uart.received(&masker.receive(bytes, quiet, Instant::now())),
        }
    }

    pub fn mask(&self, bytes: Bytes, secret: bool) -> Masked {
        let (spec, console) = (self.uart.spec(), self.uart.console.lock());
        let setting = match console.prompt() {
            _ if console.asks_for_password() && console.transfer.is_none() => Setting::PasswordPrompt,
            Some(_) => Setting::Prompt,
            None => Setting::Other,
        };
        let shown = self.masker.borrow().shown(&bytes, secret, setting, spec.password()).into();
        Masked { bytes, shown, setting }
    }

    /// Returns once the transport has taken every byte and sent it. If it is dropped before, the rest is discarded.
    pub async fn transmit(&self, ticket: &Ticket, masked: &Masked) -> Result<()> {
        let discard = Discard(self);
        self.masker.borrow_mut().sending(&masked.bytes, &masked.shown, masked.setting);
        let sent = self.hand_over(ticket, masked).await.map_err(|error| self.uart.device.offline(Some(&lost(&error))));
        sent.inspect(|()| std::mem::forget(discard))
    }

    /// In pieces, with the port's pauses between them.
    async fn hand_over(&self, ticket: &Ticket, masked: &Masked) -> io::Result<()> {
        let (pacing, bytes, mut sent) = (self.uart.spec().pacing, &masked.bytes, 0);
        // CR LF is one line end.
        let ends_line = |at: &usize| bytes[*at] == b'\n' || (bytes[*at] == b'\r' && bytes.get(at + 1) != Some(&b'\n'));
        while sent < bytes.len() {
            let last = match (pacing.after_character.is_zero(), pacing.after_line.is_zero()) {
                (false, _) => sent,
                (_, false) => (sent..bytes.len()).find(ends_line).unwrap_or(bytes.len() - 1),
                _ => bytes.len() - 1,
            };
            while sent <= last {
                sent += poll_fn(|context| self.poll_send(context, ticket, &masked.slice(sent..last + 1))).await?;
            }
            while let unsent @ 1.. = poll_fn(|_| self.with(|transport| Poll::Ready(transport.unsent()))).await? {
                sleep(self.uart.line().wire_time(unsent).min(Duration::from_millis(20))).await;
            }
            let pause = pacing.after_character + if ends_line(&last) { pacing.after_line } else { Duration::ZERO };
            if !pause.is_zero() {
                sleep(pause).await;
            }
        }
        Ok(())
    }

    fn poll_send(
        &self,
        context: &mut Context<'_>,
        ticket: &Ticket,
        Masked { bytes, shown, .. }: &Masked,
    ) -> Poll<io::Result<usize>> {
        let count = ready!(self.with(|transport| transport.poll_write(context, bytes)))?;
        if count == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        let device = &self.uart.device;
        ticket.leaving(count);
        stay_alert();
        device.counters.tx_bytes.add(count);
        device.journal.append(Body::Tx(Data(shown.slice(..count))), Some(&ticket.call().origin));
        self.uart.console.lock().sent(&shown[..count], Instant::now());
        Poll::Ready(Ok(count))
    }

    /// Sends as much as the transport takes without waiting.
    pub fn transmit_at_once(&self, ticket: &Ticket, bytes: &'static [u8]) {
        let _ = self.poll_send(&mut Context::from_waker(Waker::noop()), ticket, &self.mask(bytes.into(), false));
    }

    pub async fn control(&self, control: Control) -> io::Result<()> {
        stay_alert();
        let applied = self.transport.borrow_mut().as_mut().map(|transport| transport.control(control));
        applied.ok_or(io::ErrorKind::NotConnected)?.await
    }

    pub async fn signals(&self) -> Signals {
        let read = self.transport.borrow_mut().as_mut().map(|transport| transport.signals());
        futures_util::future::OptionFuture::from(read).await.unwrap_or_default()
    }

    /// Records what has already arrived, and closes the transport on another thread.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        for _ in 0..16 {
            if !matches!(self.poll_receive(&mut Context::from_waker(Waker::noop())), Poll::Ready(Ok(_))) {
                break;
            }
        }
        self.record(&[], true);
        let closing = self.abandon();
        async move {
            if let Some(closing) = closing {
                let _ = timeout(CLOSE_DEADLINE, closing).await;
            }
        }
    }

    /// A tty with output pending can take 30 s to close.
    pub fn abandon(&self) -> Option<JoinHandle<()>> {
        self.transport.take().map(|mut transport| tokio::task::spawn_blocking(move || transport.discard_unsent()))
    }
}

pub fn lost(error: &io::Error) -> String {
    format!("The port went away ({error}). It is reopened when it comes back.")
}

struct Discard<'a>(&'a Link);

impl Drop for Discard<'_> {
    fn drop(&mut self) {
        if let Some(transport) = self.0.transport.borrow_mut().as_mut() {
            transport.discard_unsent();
        }
    }
}
