//! A device's event log as its actors share it. It outlives them, so history survives a panic.

use super::ring::{BACKLOG_BYTES, Ring};
use super::{Body, Event, GapCause, Origin, Scope};
use crate::audit::Resume;
use crate::error::{Code, Result};
use crate::os::monotonic_us;
use parking_lot::Mutex;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout, timeout_at};

/// How long the disk may make no progress before it counts as stalled.
const PATIENCE: Duration = Duration::from_secs(2);
/// A backlog of this size is written without waiting for the next tick.
const HURRY_BYTES: usize = 256 << 10;

pub struct Journal {
    pub name: String,
    pub(super) folder: PathBuf,
    /// The cursor before the first event that the device ever had.
    pub(super) origin: u64,
    state: Mutex<State>,
    appended: Notify,
    /// Ends the audit actor's sleep when there is something to write.
    pub(crate) dirty: Notify,
    /// Ends its wait for the next tick.
    pub(crate) hurry: Notify,
    /// The newest flush request that the audit has dealt with, and why it could not.
    flushed: watch::Sender<(u64, Option<String>)>,
}

struct State {
    ring: Ring,
    flush_requests: u64,
    /// Since when the audit has had work and made no progress.
    waiting_since: Option<Instant>,
    gaps: u64,
}

/// What the audit actor takes to write in one go.
pub(crate) struct Batch {
    pub events: Vec<Arc<Event>>,
    /// The flush request that is met once these are written. `None` if more events are waiting.
    pub request: Option<u64>,
}

impl Journal {
    pub(crate) fn new(name: &str, folder: PathBuf, resume: &Resume) -> Arc<Self> {
        let ring = Ring::after(resume.head, crate::random_id(6).into());
        let journal = Self {
            name: name.into(),
            folder,
            origin: resume.origin,
            state: Mutex::new(State { ring, flush_requests: 0, waiting_since: None, gaps: 0 }),
            appended: Notify::new(),
            dirty: Notify::new(),
            hurry: Notify::new(),
            flushed: watch::Sender::new((0, None)),
        };
        if resume.recorded < resume.head {
            journal.append(Body::Gap { from: resume.recorded + 1, to: resume.head, cause: GapCause::Crash }, None);
        }
        Arc::new(journal)
    }

    pub(super) fn ring<T>(&self, look: impl FnOnce(&Ring) -> T) -> T {
        look(&self.state.lock().ring)
    }

    /// The newest number in use.
    pub fn head(&self) -> u64 {
        self.ring(Ring::head)
    }

    /// How long ago the last byte of this run came.
    pub fn silence(&self) -> Option<Duration> {
        self.ring(|ring| ring.received_us).map(|last| Duration::from_micros(monotonic_us().saturating_sub(last)))
    }

    /// How long the audit has had work and made no progress.
    pub fn lag(&self) -> Duration {
        self.state.lock().waiting_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// How many gaps this run has recorded.
    pub fn gaps(&self) -> u64 {
        self.state.lock().gaps
    }

    /// `session_id` and `connection_epoch`.
    pub fn session(&self) -> (Arc<str>, u32) {
        self.ring(|ring| (ring.session_id.clone(), ring.connection_epoch))
    }

    pub(crate) fn begin_session(&self) {
        let ring = &mut self.state.lock().ring;
        (ring.session_id, ring.connection_epoch) = (crate::random_id(6).into(), 0);
    }

    pub(crate) fn begin_epoch(&self) {
        self.state.lock().ring.connection_epoch += 1;
    }

    pub fn append(&self, body: Body, origin: Option<&Arc<Origin>>) -> u64 {
        self.change(|ring| ring.push(body, origin.cloned(), monotonic_us()))
    }

    /// Returns the number of the last byte.
    pub(crate) fn receive(&self, bytes: &[u8]) -> u64 {
        self.change(|ring| ring.receive(bytes, monotonic_us()))
    }

    fn change(&self, change: impl FnOnce(&mut Ring) -> u64) -> u64 {
        let mut state = self.state.lock();
        let before = state.ring.backlog();
        let seq = change(&mut state.ring);
        let pressing = before < HURRY_BYTES && state.ring.backlog() >= HURRY_BYTES;
        let first = state.waiting_since.is_none();
        if first {
            state.waiting_since = Some(Instant::now());
        }
        drop(state);
        if first {
            self.dirty.notify_one();
        }
        if pressing {
            self.hurry.notify_one();
        }
        self.appended.notify_waiters();
        seq
    }

    /// Returns once there is an event after `cursor`.
    pub async fn grown_past(&self, cursor: u64) {
        loop {
            let appended = self.appended.notified();
            if self.head() > cursor {
                return;
            }
            appended.await;
        }
    }

    /// Refuses a cursor that this log never gave out.
    pub fn check_cursor(&self, cursor: u64) -> Result<u64> {
        let head = self.head();
        if cursor <= head {
            return Ok(cursor);
        }
        let name = &self.name;
        let message = format!("after_seq {cursor} is past {name}'s newest event, {head}. Pass a cursor of {name}'s.");
        Err(Code::InvalidParam.because(message).with("cursor", head))
    }

    /// Returns once all that was appended so far has reached the operating system.
    pub async fn flush(&self) -> Result<()> {
        let request = {
            let mut state = self.state.lock();
            state.flush_requests += 1;
            state.flush_requests
        };
        let mut flushed = self.flushed.subscribe();
        self.hurry.notify_one();
        let problem = match timeout(PATIENCE, flushed.wait_for(|(met, _)| *met >= request)).await {
            Ok(Ok(flushed)) => flushed.1.clone(),
            _ => Some("the disk did not answer in 2 s".into()),
        };
        problem.map_or(Ok(()), |problem| {
            Err(Code::AuditUnavailable.because(format!(
                "The audit log cannot be written: {problem}. Free or repair the disk of state_dir, then call again."
            )))
        })
    }

    /// Why events are not reaching the disk, if they are not.
    pub fn audit_problem(&self) -> Option<String> {
        let stalled = self.lag() > PATIENCE;
        self.flushed.borrow().1.clone().or_else(|| stalled.then(|| "the disk is not answering".into()))
    }

    /// The size of what has not been written yet.
    pub fn backlog(&self) -> usize {
        self.ring(Ring::backlog)
    }

    /// Holds back a source that outruns a working disk, as a pty can and a UART cannot. A failed disk holds nobody.
    pub(crate) async fn room(&self) {
        while self.backlog() > BACKLOG_BYTES / 2 {
            let mut flushed = self.flushed.subscribe();
            let Some(since) = self.state.lock().waiting_since else { return };
            if flushed.borrow().1.is_some() || timeout_at(since + PATIENCE, flushed.changed()).await.is_err() {
                return;
            }
        }
    }

    /// The events after `recorded`, led by a gap if some of them had to be dropped.
    pub(crate) fn unwritten(&self, recorded: u64) -> Batch {
        let mut state = self.state.lock();
        state.ring.close_chunk();
        let ring = &state.ring;
        let mut events = ring.page(Scope::All, recorded, 1 << 20);
        let (from, to) = (recorded + 1, ring.floor(Scope::All));
        let explained = events.first().is_some_and(|first| matches!(first.body, Body::Gap { .. }));
        if from <= to && !explained {
            let gap = Body::Gap { from, to, cause: GapCause::AuditUnavailable };
            events.insert(0, Arc::new(ring.stamp(to, gap, None, monotonic_us())));
        }
        let whole = events.last().is_none_or(|last| last.last_seq() == ring.head());
        Batch { events, request: whole.then_some(state.flush_requests) }
    }

    pub(crate) fn written(&self, recorded: u64, Batch { events, request }: &Batch) {
        let mut state = self.state.lock();
        state.gaps += u64::from(events.first().is_some_and(|first| first.gap_end().is_some()));
        state.ring.mark_written(recorded);
        state.waiting_since = (state.ring.backlog() > 0).then(Instant::now);
        drop(state);
        self.flushed.send_modify(|flushed| *flushed = (request.unwrap_or(flushed.0), None));
    }

    /// Returns whether this is news.
    pub(crate) fn not_written(&self, problem: String) -> bool {
        let request = self.state.lock().flush_requests;
        self.flushed.send_replace((request, Some(problem))).1.is_none()
    }
}
