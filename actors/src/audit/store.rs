//! The audit's part of `state_dir`: its chains, its key and its share of the disk.

use super::checkpoint::{Heads, create_key, load_key};
use super::record::Hash;
use super::segment::Segment;
use super::sequence::Sequence;
use super::tail::find_tail;
use super::{BROKER, Chain, Checkpoint, Head, Resume};
use crate::os::private_folder;
use crate::writes::LedgerFile;
use ed25519_dalek::SigningKey;
use parking_lot::{Mutex, RwLock};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// What the broker's chain goes on from when it finds its checkpoint gone. It follows no record, so the loss shows.
pub(super) const CHECKPOINT_LOST: Hash = Hash([0xff; 32]);

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    #[default]
    Required,
    BestEffort,
}

#[derive(Clone, Copy, Debug)]
pub struct AuditSettings {
    pub policy: Policy,
    pub segment_bytes: u64,
    pub compress: bool,
    pub retention_age: Option<Duration>,
    /// For each device.
    pub retention_bytes: Option<u64>,
    /// The default is a twentieth of the disk, and at most 256 MiB.
    pub min_free_bytes: Option<u64>,
}

/// Where things are in a `state_dir`.
#[derive(Clone)]
pub struct Layout(pub PathBuf);

impl Layout {
    pub fn audit(&self) -> PathBuf {
        self.0.join("audit")
    }

    pub fn chain(&self, name: &str) -> PathBuf {
        self.audit().join(name)
    }

    pub(super) fn checkpoint(&self) -> PathBuf {
        self.chain(BROKER).join("checkpoint.json")
    }

    pub(crate) fn leases(&self) -> PathBuf {
        self.0.join("leases.json")
    }

    pub(super) fn key(&self) -> PathBuf {
        self.0.join("audit.key")
    }

    pub(super) fn ledger(&self, name: &str) -> PathBuf {
        self.0.join("writes").join(format!("{name}.jsonl"))
    }

    /// The devices that have a log, and the broker.
    pub fn chain_names(&self) -> io::Result<Vec<String>> {
        let entries = self.audit().read_dir()?.collect::<io::Result<Vec<_>>>()?;
        let folders = entries.iter().filter(|entry| entry.path().is_dir());
        let mut names: Vec<String> = folders.map(|entry| entry.file_name().to_string_lossy().into()).collect();
        names.sort();
        Ok(names)
    }
}

pub struct Store {
    pub layout: Layout,
    /// Bytes of records, in this run.
    pub written: crate::device::Counter,
    pub(super) key: SigningKey,
    pub(super) sequence: Mutex<Sequence>,
    /// The heads in the saved checkpoint.
    pub(super) signed: Mutex<Heads>,
    /// Is held while a segment is replaced or deleted.
    pub(super) rearranging: Mutex<()>,
    floor: u64,
    settings: RwLock<AuditSettings>,
    chains: Mutex<BTreeMap<String, Arc<Chain>>>,
    /// How much may be written before the free space is looked at again, and when it last was.
    allowance: Mutex<(u64, Instant)>,
}

impl Store {
    /// The caller holds the lock on `state_dir`.
    pub fn open(layout: Layout, settings: AuditSettings) -> io::Result<Arc<Self>> {
        private_folder(&layout.chain(BROKER))?;
        private_folder(&layout.0.join("writes"))?;
        let key = load_key(&layout)?.map_or_else(|| create_key(&layout), Ok)?;
        let signed = match Checkpoint::load(&layout)?.filter(|saved| saved.is_signed_by(key.verifying_key().as_bytes()))
        {
            Some(saved) => saved.heads,
            None => first_heads(&layout).and_then(|heads| {
                Checkpoint::sign(heads.clone(), &key).save(&layout)?;
                Ok(heads)
            })?,
        };
        let sequence = Sequence::open(&layout.0.join("sequence.json"))?;
        Ok(Arc::new(Self {
            floor: sequence.floor(),
            written: Default::default(),
            rearranging: Mutex::default(),
            sequence: Mutex::new(sequence),
            signed: Mutex::new(signed),
            settings: RwLock::new(settings),
            chains: Mutex::default(),
            allowance: Mutex::new((0, Instant::now())),
            layout,
            key,
        }))
    }

    pub(super) fn settings(&self) -> AuditSettings {
        *self.settings.read()
    }

    pub fn configure(&self, settings: AuditSettings) {
        *self.settings.write() = settings;
        self.allowance.lock().0 = 0;
    }

    pub(crate) fn is_required(&self) -> bool {
        self.settings().policy == Policy::Required
    }

    pub(crate) fn chains(&self) -> Vec<Arc<Chain>> {
        self.chains.lock().values().cloned().collect()
    }

    /// A chain stays open when its device is removed, so that the device can return to it.
    pub(crate) fn chain(&self, name: &str) -> Option<Arc<Chain>> {
        self.chains.lock().get(name).cloned()
    }

    pub(crate) fn open_chain(&self, name: &str) -> io::Result<Arc<Chain>> {
        let (folder, known) = (self.layout.chain(name), self.signed.lock().get(name).cloned());
        let mut tail = find_tail(&folder, known.as_ref())?;
        let head = &mut tail.head;
        // A folder without a log is that of a device whose first moments were lost with the broker, so it gets its gap.
        if head.segment == 0 && !folder.exists() {
            head.seq = self.floor;
            let _ = private_folder(&folder);
        }
        let first = Segment::list(&folder)?.first().filter(|first| first.index == 1).map(|first| first.after_seq);
        let origin = first.unwrap_or(if head.segment == 0 { head.seq } else { 0 });
        let resume = Resume { origin, recorded: head.seq, head: head.seq.max(self.floor) };
        self.sequence.lock().cover(resume.head)?;
        let chain = Chain::new(name, folder, tail, &resume, LedgerFile::load(&self.layout.ledger(name))?);
        self.chains.lock().insert(name.into(), chain.clone());
        Ok(chain)
    }

    /// The start of the public key.
    pub fn identity(&self) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|index| self.key.verifying_key().as_bytes()[index]))
    }

    /// A checkpoint of the signed heads that differ from `known`, if any do.
    pub fn sign_beyond(&self, known: &Heads) -> Option<Checkpoint> {
        let mut heads = self.signed.lock().clone();
        heads.retain(|name, head| known.get(name) != Some(head));
        (!heads.is_empty()).then(|| Checkpoint::sign(heads, &self.key))
    }

    /// The free space of the disk, and how much of it recording leaves alone.
    pub fn space(&self) -> io::Result<(u64, u64)> {
        let disk = rustix::fs::statvfs(&self.layout.0)?;
        let reserve = self.settings().min_free_bytes.unwrap_or((disk.f_blocks * disk.f_frsize / 20).min(256 << 20));
        Ok((disk.f_bavail * disk.f_frsize, reserve))
    }

    /// Refuses to write `bytes` if that would eat into the reserve.
    pub(super) fn spend(&self, bytes: usize) -> io::Result<()> {
        let (bytes, (mut left, mut checked)) = (bytes as u64, *self.allowance.lock());
        if left < bytes || checked.elapsed() > Duration::from_secs(1) {
            let (free, reserve) = self.space()?;
            if free < reserve + bytes {
                let (free, reserve) = (free >> 20, reserve >> 20);
                let message = format!("the disk is nearly full ({free} MiB free; audit.min_free_mib is {reserve})");
                return Err(io::Error::new(io::ErrorKind::StorageFull, message));
            }
            // Records are larger than their events, and others use the disk too.
            (left, checked) = ((free - reserve) / 8, Instant::now());
        }
        *self.allowance.lock() = (left.saturating_sub(bytes), checked);
        Ok(())
    }
}

/// The heads to start from when there is no valid checkpoint, which is as it should be only if there are no logs.
fn first_heads(layout: &Layout) -> io::Result<Heads> {
    let head = find_tail(&layout.chain(BROKER), None)?.head;
    if head.segment == 0 && layout.chain_names()?.len() == 1 {
        return Ok(Heads::new());
    }
    tracing::error!("{} is missing or altered. `audit verify` will report it.", layout.checkpoint().display());
    Ok([(BROKER.into(), Head { hash: CHECKPOINT_LOST, ..head })].into())
}
