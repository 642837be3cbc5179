//! What a UART and a phone have in common. It outlives the device's actors.

use crate::activity::Activity;
use crate::audit::{Chain, Store};
use crate::error::Code;
use crate::events::{Body, Journal, Origin, WaitPhase};
use crate::expect::Waits;
use crate::incidents::{Alarms, Incidents};
use crate::leases::Leases;
use crate::writes::{Effect, Ledger, Phase, WriteStatus, Writes};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Disconnected,
    Opening,
    Connected,
    Closing,
    Error,
}

pub struct Device {
    pub name: String,
    pub journal: Arc<Journal>,
    pub writes: Writes,
    pub ledger: Arc<Ledger>,
    pub counters: Counters,
    pub(crate) activity: Activity,
    pub(crate) incidents: Mutex<Incidents>,
    pub(crate) waits: Waits,
    pub(crate) leases: Arc<Leases>,
    pub(crate) alarms: Alarms,
    pub(crate) store: Arc<Store>,
    pub(crate) chain: Arc<Chain>,
    status: Mutex<(Status, Option<String>)>,
}

impl Device {
    pub(crate) fn new(store: &Arc<Store>, chain: Arc<Chain>, leases: Arc<Leases>, alarms: Alarms) -> Arc<Self> {
        let name = chain.journal.name.clone();
        Arc::new(Self {
            journal: chain.journal.clone(),
            writes: Writes::closed(Code::DeviceOffline.because(format!("{name} is not connected yet. Call again."))),
            ledger: chain.ledger.clone(),
            counters: Counters::default(),
            activity: Activity::default(),
            incidents: Mutex::default(),
            waits: Waits::default(),
            leases,
            alarms,
            store: store.clone(),
            status: Mutex::new((Status::Disconnected, None)),
            name,
            chain,
        })
    }

    pub fn status(&self) -> Status {
        self.status.lock().0
    }

    /// What is wrong with the device, or else with its recording.
    pub fn problem(&self) -> Option<String> {
        let unrecorded = || self.journal.audit_problem().map(|why| format!("The audit log cannot be written: {why}."));
        self.status.lock().1.clone().or_else(unrecorded)
    }

    /// Records the change, if it is one. Writes are taken only while the device is connected.
    pub(crate) fn set_status(&self, status: Status, problem: Option<String>, origin: Option<&Arc<Origin>>) {
        let mut current = self.status.lock();
        if (status, &problem) == (current.0, &current.1) {
            return;
        }
        *current = (status, problem.clone());
        let mut identity: Option<Box<Value>> = None;
        if status == Status::Connected {
            self.journal.begin_epoch();
            self.counters.connections.add(1);
            identity = Some(self.chain.description().into());
            self.writes.open();
        } else {
            self.writes.close(&self.offline(problem.as_deref()));
        }
        self.journal.append(Body::State { status, problem, identity }, origin);
    }

    /// Returns the phase in which a wait ends.
    pub(crate) fn count_wait(&self, failure: Option<&crate::Error>) -> WaitPhase {
        let counters = &self.counters;
        let (phase, counter) = match failure.map(|error| error.code) {
            None => (WaitPhase::Matched, &counters.waits_matched),
            Some(Code::Timeout) => (WaitPhase::Timeout, &counters.waits_timed_out),
            Some(Code::Cancelled) => (WaitPhase::Cancelled, &counters.waits_failed),
            Some(_) => (WaitPhase::Failed, &counters.waits_failed),
        };
        counter.add(1);
        phase
    }

    pub(crate) fn offline(&self, problem: Option<&str>) -> crate::Error {
        let problem = problem.unwrap_or("Open it with serial_connect.");
        Code::DeviceOffline.because(format!("{} is not connected. {problem}", self.name))
    }
}

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Read when metrics are scraped, so that a removed device leaves no series behind.
#[derive(Default)]
pub struct Counters {
    pub rx_bytes: Counter,
    pub tx_bytes: Counter,
    pub connections: Counter,
    pub writes_committed: Counter,
    pub writes_failed: Counter,
    pub writes_ambiguous: Counter,
    pub waits_matched: Counter,
    pub waits_failed: Counter,
    pub waits_timed_out: Counter,
    /// Incidents that were fatal.
    pub crashes: Counter,
    pub captures: Counter,
    pub capture_us: Counter,
}

impl Counters {
    pub(crate) fn count_write(&self, write: WriteStatus) {
        match (write.phase, write.effect) {
            (Phase::Committed, _) => self.writes_committed.add(1),
            (_, Effect::None) => self.writes_failed.add(1),
            _ => self.writes_ambiguous.add(1),
        }
    }
}
