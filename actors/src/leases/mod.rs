//! Leases: each gives its holder the sole right to change some devices, for a time. They outlive the broker.

mod table;

pub use table::Lease;

use crate::audit::Store;
use crate::call::Call;
use crate::error::{Code, Error, Result};
use crate::events::{Body, Origin};
use crate::os::{read_if_present, replace_file};
use jiff::{SignedDuration, Timestamp};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;
use table::{Request, Table};
use tokio::sync::watch;
use tokio::time::timeout;

/// Before a task's name, it makes the principal that the task runs as. No token's name has a colon.
pub const TASK_PREFIX: &str = "task:";
const SMALLEST_STEP_US: i64 = 1_000_000;
const MOST_WAITING: usize = 1024;
const SAVE_DEADLINE: Duration = Duration::from_secs(5);
/// The longest sleep of the timer, in case the clock is set meanwhile.
const LONGEST_NAP: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u8,
    leases: Vec<Arc<Lease>>,
}

/// Of one device, in this run.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub leases: u64,
    /// By those who then got it.
    pub waited: Duration,
}

pub struct Leases {
    table: Mutex<Table>,
    /// The wall clock less the monotonic one.
    clock_offset_us: AtomicI64,
    /// Counts the table's changes.
    version: watch::Sender<u64>,
    /// The version that is in the file.
    saved: Mutex<u64>,
    usage: Mutex<HashMap<String, Usage>>,
    path: PathBuf,
    store: Arc<Store>,
}

pub fn new_handle() -> String {
    crate::random_id(16)
}

/// In a cluster, a handle goes on with `@` and its hosts.
pub fn lease_id(handle: &str) -> String {
    hex::encode(Sha256::digest(handle.trim().split('@').next().unwrap_or_default()))
}

fn clock_offset_us(now: Timestamp) -> i64 {
    now.as_microsecond() - crate::os::monotonic_us() as i64
}

fn over() -> Error {
    Code::InvalidParam
        .because("That lease has expired, was released or never existed. Get a new one with lease_acquire.")
}

impl Lease {
    /// What anyone may know of it.
    pub fn shown(&self) -> serde_json::Value {
        let mut shown = serde_json::json!({"holder": self.principal, "expires_at": self.expires_at});
        self.claim.iter().for_each(|claim| shown["claim"] = claim.as_str().into());
        shown
    }

    fn busy(&self, device: &str) -> Error {
        let claim = self.claim.as_ref().map(|claim| format!(" ({claim})")).unwrap_or_default();
        let message = format!("{device} is leased to {}{claim} until {:.0}.", self.principal, self.expires_at);
        Code::DeviceBusy.because(message).with("holder", &self.principal).with("expires_at", self.expires_at)
    }
}

/// Ends a request, granted or not, whose caller never got its handle.
struct Unclaimed<'a>(&'a Leases, &'a str);

impl Drop for Unclaimed<'_> {
    fn drop(&mut self) {
        self.0.end(self.1, "was given up", None);
    }
}

impl Leases {
    pub(crate) fn open(path: PathBuf, store: Arc<Store>) -> io::Result<Arc<Self>> {
        let mut table = Table::default();
        if let Some(bytes) = read_if_present(&path)? {
            let saved = serde_json::from_slice::<Saved>(&bytes).ok().filter(|saved| saved.version == 1);
            let unreadable =
                || io::Error::other(format!("{} cannot be read; delete it to end all leases", path.display()));
            saved
                .ok_or_else(unreadable)?
                .leases
                .into_iter()
                // No task outlives its broker.
                .filter(|lease| !lease.principal.starts_with(TASK_PREFIX))
                .for_each(|lease| drop(table.insert(Arc::unwrap_or_clone(lease))));
        }
        Ok(Arc::new(Self {
            table: table.into(),
            clock_offset_us: clock_offset_us(Timestamp::now()).into(),
            version: watch::Sender::new(0),
            saved: 0.into(),
            usage: Mutex::default(),
            path,
            store,
        }))
    }

    /// With the time. If the clock has been set, the leases move with it, so that each lasts as long as it was to.
    fn table_now(&self) -> (MutexGuard<'_, Table>, Timestamp) {
        let (mut table, now) = (self.table.lock(), Timestamp::now());
        let step = clock_offset_us(now) - self.clock_offset_us.load(Relaxed);
        if step.abs() > SMALLEST_STEP_US {
            self.clock_offset_us.fetch_add(step, Relaxed);
            let moved: Vec<_> = table
                .all()
                .map(|lease| Lease {
                    expires_at: lease.expires_at + SignedDuration::from_micros(step),
                    ..Lease::clone(lease)
                })
                .collect();
            moved.into_iter().for_each(|lease| drop(table.insert(lease)));
            self.version.send_modify(|version| *version += 1);
        }
        (table, now)
    }

    /// Ends leases on time, and saves changes that no call is waiting for.
    pub(crate) async fn keep(self: Arc<Self>) {
        let mut changes = self.version.subscribe();
        loop {
            let next = self.table_now().0.all().map(|lease| lease.expires_at).min();
            let left =
                |next| Duration::try_from(Timestamp::now().duration_until(next)).unwrap_or_default().min(LONGEST_NAP);
            if timeout(next.map_or(Duration::MAX, left), changes.changed()).await.is_err() {
                self.change(|_| ());
            } else if let Err(error) = self.save().await {
                tracing::error!("{error}");
            }
        }
    }

    fn note(&self, lease: &Lease, what: &str, origin: Option<&Arc<Origin>>) {
        let label = format!("Lease {} of {} {what}.", &lease.id[..lease.id.len().min(8)], lease.principal);
        for chain in lease.devices.iter().filter_map(|device| self.store.chain(device)) {
            chain.journal.append(Body::Marker { label: label.clone() }, origin);
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let (mut table, now) = self.table_now();
        table.expire(now).iter().for_each(|lease| self.note(lease, "expired", None));
        let outcome = change(&mut table);
        table.grant(now).iter().for_each(|lease| self.note(lease, "began", None));
        self.version.send_modify(|version| *version += 1);
        outcome
    }

    /// Returns once every change so far is on the disk. Changes that come together share one write.
    async fn save(self: &Arc<Self>) -> Result<()> {
        let (this, wanted) = (self.clone(), *self.version.borrow());
        let write = move || {
            let mut saved = this.saved.lock();
            if *saved < wanted {
                let table = this.table.lock();
                let (version, leases) = (*this.version.borrow(), table.all().cloned().collect());
                drop(table);
                replace_file(&this.path, &serde_json::to_vec(&Saved { version: 1, leases })?)?;
                *saved = version;
            }
            Ok(())
        };
        crate::blocking(SAVE_DEADLINE, write).await.flatten().map_err(|error| {
            Code::AuditUnavailable
                .because(format!("The leases cannot be saved: {error}. Free or repair the disk of state_dir."))
        })
    }

    fn end(&self, id: &str, how: &str, origin: Option<&Arc<Origin>>) -> Option<Arc<Lease>> {
        self.change(|table| table.remove(id).inspect(|lease| self.note(lease, how, origin)))
    }

    pub fn holder(&self, device: &str) -> Option<Arc<Lease>> {
        let (table, now) = self.table_now();
        table.holder(device, now).cloned()
    }

    pub fn get(&self, id: &str) -> Result<Arc<Lease>> {
        let (table, now) = self.table_now();
        table.get(id, now).cloned().ok_or_else(over)
    }

    pub fn usage(&self, device: &str) -> Usage {
        self.usage.lock().get(device).copied().unwrap_or_default()
    }

    /// How many requests are queued.
    pub fn waiting(&self) -> usize {
        self.table.lock().waiting()
    }

    pub fn is_empty(&self) -> bool {
        self.table.lock().all().next().is_none()
    }

    /// Whether `call` may change `device` now.
    pub fn check(&self, device: &str, call: &Call) -> Result<()> {
        match (self.holder(device), &call.lease) {
            (None, None) => Ok(()),
            (Some(lease), Some(id)) if lease.id == *id => Ok(()),
            (Some(lease), _) => Err(lease
                .busy(device)
                .and("If that is you, pass `lease`. Otherwise queue with lease_acquire and wait_s.")),
            (None, Some(id)) => {
                self.get(id)?;
                Err(Code::InvalidParam
                    .because(format!("{device} is not in that lease. Lease it too, or leave `lease` out.")))
            }
        }
    }

    /// Takes `count` of `choices`, or none.
    pub async fn acquire(
        self: &Arc<Self>,
        call: &Call,
        handle: &str,
        choices: Vec<Vec<String>>,
        count: usize,
        ttl: SignedDuration,
        wait: Duration,
    ) -> Result<Arc<Lease>> {
        let Origin { principal, claim, .. } = Origin::clone(&call.origin);
        let (id, mut changes) = (lease_id(handle), self.version.subscribe());
        let lease = Lease { id: id.clone(), principal, claim, devices: Vec::new(), expires_at: Timestamp::MIN };
        self.change(|table| {
            (table.waiting() < MOST_WAITING).then(|| table.ask(Request { lease, choices: choices.clone(), count, ttl }))
        })
        .ok_or_else(|| {
            Code::RateLimited.because(format!("{MOST_WAITING} requests are waiting for leases. Try later."))
        })?;
        let (unclaimed, asked) = (Unclaimed(self, &id), std::time::Instant::now());
        let granted = async { while self.table.lock().is_waiting(&id) && changes.changed().await.is_ok() {} };
        let _ = call.cancel.run_until_cancelled(timeout(wait, granted)).await.ok_or_else(Error::cancelled)?;
        let lease = self.get(&id).map_err(|_| self.refusal(&choices, count))?;
        self.save().await?;
        if call.cancel.is_cancelled() {
            return Err(Error::cancelled());
        }
        std::mem::forget(unclaimed);
        for device in &lease.devices {
            let mut usages = self.usage.lock();
            let usage = usages.entry(device.clone()).or_default();
            *usage = Usage { leases: usage.leases + 1, waited: usage.waited + asked.elapsed() };
        }
        Ok(lease)
    }

    fn refusal(&self, devices: &[Vec<String>], count: usize) -> Error {
        let held: Vec<_> = devices
            .iter()
            .filter_map(|choice| Some((choice.iter().find_map(|device| self.holder(device))?, &choice[0])))
            .collect();
        let error = match held.iter().min_by_key(|(lease, _)| lease.expires_at) {
            Some((lease, device)) if devices.len() - held.len() < count => lease.busy(device),
            _ => Code::DeviceBusy.because("Earlier requests are waiting for the same devices."),
        };
        error.and(format!(
            "{} of {} are leased and {count} are needed, so none was taken. Pass a longer wait_s to queue.",
            held.len(),
            devices.len()
        ))
    }

    pub async fn renew(self: &Arc<Self>, id: &str, ttl: SignedDuration) -> Result<Arc<Lease>> {
        let lease = self.change(|table| {
            let (now, old) = (Timestamp::now(), table.get(id, Timestamp::MIN)?);
            Some(table.insert(Lease { expires_at: now + ttl, ..Lease::clone(old) }))
        });
        self.save().await.and(lease.ok_or_else(over))
    }

    /// `how` is recorded in its devices' logs. They are free at once, even if the disk has failed.
    pub async fn release(self: &Arc<Self>, call: &Call, id: &str, how: &str) -> Result<Arc<Lease>> {
        let lease = self.end(id, how, Some(&call.origin)).ok_or_else(over)?;
        self.save()
            .await
            .map(|()| lease)
            .map_err(|error| error.and("The lease has ended, but a restart would bring it back."))
    }
}
