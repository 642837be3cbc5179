//! One device's audit as its writer and the keeper share it.

use super::record::Interrupted;
use super::tail::Tail;
use super::{AuditActor, Head};
use crate::events::Journal;
use crate::supervise::Post;
use crate::writes::Ledger;
use parking_lot::Mutex;
use serde_json::Value;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

/// Where a device's numbering goes on at start.
pub struct Resume {
    /// The cursor before its first event ever.
    pub origin: u64,
    /// The last number in its log.
    pub recorded: u64,
    /// The last number that may have been given out.
    pub head: u64,
}

pub struct Chain {
    pub journal: Arc<Journal>,
    pub ledger: Arc<Ledger>,
    pub folder: PathBuf,
    pub actor: Arc<Post<AuditActor>>,
    /// What was found at start, until a header has declared it.
    pub(super) interrupted: Mutex<Vec<Interrupted>>,
    description: Mutex<Value>,
    progress: Mutex<Progress>,
}

/// What has been written, and what must be synced for it to be on the disk.
#[derive(Default)]
pub(super) struct Progress {
    pub head: Head,
    pub files: Vec<Arc<File>>,
    pub new_entry: bool,
}

impl Progress {
    fn add(&mut self, file: &Arc<File>) {
        if !self.files.iter().any(|known| Arc::ptr_eq(known, file)) {
            self.files.push(file.clone());
        }
    }
}

impl Chain {
    pub(super) fn new(
        name: &str,
        folder: PathBuf,
        Tail { head, interrupted }: Tail,
        resume: &Resume,
        ledger: Ledger,
    ) -> Arc<Self> {
        Arc::new(Self {
            journal: Journal::new(name, folder.clone(), resume),
            ledger: Arc::new(ledger),
            folder,
            actor: Post::vacant(),
            interrupted: interrupted.into(),
            description: Mutex::default(),
            progress: Mutex::new(Progress { head, ..Progress::default() }),
        })
    }

    /// What headers and `state` events say about the device.
    pub fn description(&self) -> Value {
        self.description.lock().clone()
    }

    pub fn describe(&self, description: Value) {
        *self.description.lock() = description;
    }

    pub(super) fn head(&self) -> Head {
        self.progress.lock().head.clone()
    }

    pub(super) fn advance(&self, head: &Head, file: &Arc<File>) {
        let mut progress = self.progress.lock();
        progress.head = head.clone();
        progress.add(file);
    }

    pub(super) fn needs_sync(&self, file: &Arc<File>) {
        self.progress.lock().add(file);
    }

    pub(super) fn needs_folder_sync(&self) {
        self.progress.lock().new_entry = true;
    }

    pub(super) fn take_unsynced(&self) -> Progress {
        let mut progress = self.progress.lock();
        let head = progress.head.clone();
        std::mem::replace(&mut progress, Progress { head, ..Progress::default() })
    }
}
