//! Takes one write through its phases. Whatever ends it, even a panic, its outcome is recorded.

use super::queue::Queue;
use super::{Effect, Key, Phase, WriteStatus};
use crate::call::Call;
use crate::device::Device;
use crate::error::{Code, Error, Result, excerpt};
use crate::events::{Body, Data, WriteRecord};
use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

const GRACE: Duration = Duration::from_secs(5);
/// How many finished writes without a key `write_status` still knows.
const REMEMBERED: usize = 256;

#[derive(Default)]
pub struct Intent {
    pub byte_length: usize,
    /// How long the transport needs for it.
    pub wire_time: Duration,
    /// From now. The default is the wire time of the write and those ahead of it, plus 5 s.
    pub timeout: Option<Duration>,
    /// How long after that it is stopped from outside, if it watches the deadline itself once it has the turn.
    pub overtime: Duration,
}

struct Entry {
    call: Arc<Call>,
    wire_time: Duration,
    turn: Notify,
    stop: CancellationToken,
    cause: OnceLock<Error>,
    over: CancellationToken,
}

impl Entry {
    fn new(call: &Arc<Call>, wire_time: Duration, stop: CancellationToken) -> Arc<Self> {
        let (turn, cause, over) = (Notify::new(), OnceLock::new(), CancellationToken::new());
        Arc::new(Self { call: call.clone(), wire_time, turn, stop, cause, over })
    }

    fn stop(&self, cause: Error) {
        let _ = self.cause.set(cause);
        self.stop.cancel();
    }

    async fn end(&self, cause: Error) {
        self.stop(cause);
        let _ = tokio::time::timeout(GRACE, self.over.cancelled()).await;
    }
}

pub struct Writes {
    queue: Mutex<Queue<Arc<Entry>>>,
    /// Calls that will write when something happens, as one with `respond` does.
    announced: Mutex<Vec<Arc<Entry>>>,
    finished: Mutex<VecDeque<Arc<Call>>>,
}

impl Writes {
    pub(crate) fn closed(cause: Error) -> Self {
        Self { queue: Mutex::new(Queue::closed(cause)), announced: Mutex::default(), finished: Mutex::default() }
    }

    pub(crate) fn open(&self) {
        self.queue.lock().open();
    }

    /// Fails every write in the queue, and refuses new ones for the same cause.
    pub(crate) fn close(&self, cause: &Error) {
        let mut queue = self.queue.lock();
        queue.close(cause.clone());
        queue.iter().for_each(|entry| entry.stop(cause.clone()));
    }

    pub fn depth(&self) -> usize {
        self.queue.lock().iter().len()
    }

    fn live(&self, is_it: impl Fn(&Call) -> bool) -> Option<Arc<Entry>> {
        let queued = self.queue.lock().iter().find(|entry| is_it(&entry.call)).cloned();
        queued.or_else(|| self.announced.lock().iter().find(|entry| is_it(&entry.call)).cloned())
    }
}

impl Device {
    /// Gives `call` its place in the queue.
    pub fn admit(self: &Arc<Self>, call: &Arc<Call>, intent: Intent) -> Result<Ticket> {
        self.leases.check(&self.name, call)?;
        let entry = Entry::new(call, intent.wire_time, call.cancel.child_token());
        let mut queue = self.writes.queue.lock();
        queue.admit(entry.clone(), intent.byte_length)?;
        let timeout = intent.timeout.unwrap_or_else(|| GRACE + queue.iter().map(|entry| entry.wire_time).sum());
        if queue.iter().len() == 1 {
            entry.turn.notify_one();
        }
        let status = WriteStatus { byte_length: intent.byte_length, cursor: self.journal.head(), ..Default::default() };
        let ticket = Ticket {
            device: self.clone(),
            entry,
            deadline: Instant::now() + timeout,
            timeout,
            overtime: intent.overtime,
        };
        ticket.record(status, None);
        Ok(ticket)
    }

    /// Runs `work`, which may come to write, with its write known as queued so that it can be asked after and cancelled.
    pub(crate) async fn announcing<T>(&self, call: &Arc<Call>, work: impl Future<Output = T>) -> T {
        let entry = Entry::new(call, Duration::ZERO, call.cancel.clone());
        self.writes.announced.lock().push(entry.clone());
        let outcome = work.await;
        self.writes.announced.lock().retain(|other| !Arc::ptr_eq(other, &entry));
        entry.over.cancel();
        outcome
    }

    /// The write that `principal` knows as `write_id`.
    pub fn write_status(&self, principal: &str, write_id: &str) -> Result<WriteStatus> {
        let is_it = |call: &Call| is_named(call, principal, write_id);
        let live = self.writes.live(is_it).map(|entry| entry.call.clone());
        let recent = live.or_else(|| self.writes.finished.lock().iter().rfind(|call| is_it(call)).cloned());
        let status = recent
            .map(|call| call.write().unwrap_or_default())
            .or_else(|| self.ledger.write(Key::new(principal, write_id)));
        status.ok_or_else(|| {
            Code::InvalidParam.because(format!(
                "{} knows no write `{}`. It keeps the last {REMEMBERED} writes, and for a day those with a write_id \
                 of yours that had an effect, so a write with such an id is safe to repeat. Look for it with serial_read format=\"events\".",
                self.name,
                excerpt(write_id)
            ))
        })
    }

    /// Stops a write that is not over, and returns how it ended. Only an admin may stop another caller's.
    pub async fn cancel_write(&self, principal: &str, admin: bool, write_id: &str) -> Result<WriteStatus> {
        let own = self.writes.live(|call| is_named(call, principal, write_id));
        let Some(entry) = own.or_else(|| self.writes.live(|call| admin && call.write_id() == write_id)) else {
            return self.write_status(principal, write_id);
        };
        if entry.call.origin.principal != principal && !admin {
            return Err(Code::DeviceNotAllowed.because("That write is another caller's. An admin can cancel it."));
        }
        entry.end(Code::Cancelled.because("The write was cancelled with write_cancel.")).await;
        Ok(entry.call.write().unwrap_or(WriteStatus {
            phase: Phase::Failed,
            code: Some(Code::Cancelled),
            ..Default::default()
        }))
    }

    /// Makes sure that the write of a call that failed is over, so that the error can say for good what it did.
    pub async fn end_write(&self, call: &Call, error: Error) -> Error {
        if let Some(entry) = self.writes.live(|live| std::ptr::eq(live, call)) {
            entry.end(error.clone()).await;
        }
        match call.write() {
            Some(mut write) if error.code != Code::WriteAmbiguous => write.interrupt(error),
            _ => error,
        }
    }
}

/// A caller's own keys are private to it. The ids that the broker gives out are unique.
fn is_named(call: &Call, principal: &str, write_id: &str) -> bool {
    call.write_id() == write_id && (call.key.is_none() || call.origin.principal == principal)
}

/// A place in a device's queue.
pub struct Ticket {
    device: Arc<Device>,
    entry: Arc<Entry>,
    deadline: Instant,
    timeout: Duration,
    overtime: Duration,
}

impl Ticket {
    pub fn call(&self) -> &Arc<Call> {
        &self.entry.call
    }

    pub fn status(&self) -> WriteStatus {
        self.call().write().unwrap_or_default()
    }

    /// Waits for the turn, then runs `work` until it ends, is cancelled, runs out of time or loses the device.
    ///
    /// `work` calls `start` before it touches the device, and `leaving` for whatever it hands over.
    pub(crate) async fn run<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = tokio::select! {
            biased;
            () = self.entry.stop.cancelled() => Err(self.entry.cause.get().cloned().unwrap_or_else(Error::cancelled)),
            result = async { self.entry.turn.notified().await; work.await } => result,
            () = self.expiry() => Err(self.overdue()),
        };
        match result {
            Ok(_) => {
                self.commit();
                result
            }
            Err(cause) => Err(self.fail(cause)),
        }
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.deadline
    }

    async fn expiry(&self) {
        sleep_until(self.deadline).await;
        if self.status().phase != Phase::Queued {
            sleep_until(self.deadline + self.overtime).await;
        }
    }

    fn overdue(&self) -> Error {
        let (name, ms) = (&self.device.name, self.timeout.as_millis());
        let front = self.device.writes.queue.lock().front().filter(|front| !Arc::ptr_eq(front, &self.entry)).cloned();
        Code::Timeout.because(match front {
            Some(front) => format!(
                "The write waited {ms} ms behind {} of {} (write_id {}). Call again with a longer timeout_ms.",
                front.call.tool,
                front.call.origin.principal,
                front.call.write_id()
            ),
            None => format!("{name} did not take the write in {ms} ms. It may be hung, or held by flow control."),
        })
    }

    /// Records that `shown` is about to be sent, if the lease still allows it. `masked` says that it differs from what really is.
    pub(crate) async fn start(&self, shown: Bytes, masked: bool) -> Result<()> {
        self.device.leases.check(&self.device.name, self.call())?;
        let journal = &self.device.journal;
        if let Some(key) = self.call().ledger_key().filter(|_| masked) {
            self.device.ledger.mark_secret(key);
        }
        self.record(
            WriteStatus { phase: Phase::Started, byte_length: shown.len(), cursor: journal.head(), ..self.status() },
            Some(Data(shown)),
        );
        if self.device.store.is_required() {
            journal.flush().await?;
        }
        self.call().set_write(WriteStatus { cursor: journal.head(), ..self.status() });
        Ok(())
    }

    /// `count` more bytes may reach the device. What is committed stays so, though an exchange may send more after it.
    pub(crate) fn leaving(&self, count: usize) {
        let status = self.status();
        let effect = if status.is_over() { status.effect } else { Effect::Maybe };
        self.call().set_write(WriteStatus { effect, bytes_written: status.bytes_written + count, ..status });
    }

    /// What was sent is known to have done nothing: it was refused, or erased before Enter.
    pub(crate) fn declined(&self) {
        if !self.status().is_over() {
            self.call().set_write(WriteStatus { effect: Effect::None, bytes_written: 0, ..self.status() });
        }
    }

    pub(crate) fn commit(&self) {
        if !self.status().is_over() {
            self.record(WriteStatus { phase: Phase::Committed, effect: Effect::Done, ..self.status() }, None);
        }
    }

    fn fail(&self, cause: Error) -> Error {
        let mut status = self.status();
        let error = status.interrupt(cause);
        if status.phase == Phase::Failed {
            self.record(status, None);
        }
        error
    }

    fn record(&self, status: WriteStatus, payload: Option<Data>) {
        let call = self.call();
        call.set_write(status);
        if let Some(key) = call.ledger_key() {
            self.device.ledger.record(key, status);
        }
        if status.is_over() {
            self.device.counters.count_write(status);
        }
        let record = WriteRecord { write_id: call.write_id().into(), tool: call.tool.into(), status, payload };
        self.device.journal.append(Body::Write(Box::new(record)), Some(&call.origin));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.status().is_over() {
            self.fail(Error::restarted());
        }
        let writes = &self.device.writes;
        let mut finished = writes.finished.lock();
        if finished.len() == REMEMBERED {
            finished.pop_front();
        }
        finished.push_back(self.call().clone());
        drop(finished);
        let mut queue = writes.queue.lock();
        queue.leave(|entry| Arc::ptr_eq(entry, &self.entry));
        if let Some(next) = queue.front() {
            next.turn.notify_one();
        }
        self.entry.over.cancel();
    }
}
