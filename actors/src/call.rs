//! One admitted tool call, as the actors see it.

use crate::events::Origin;
use crate::writes::{Effect, Key, WriteStatus};
use parking_lot::Mutex;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

pub type Updates = tokio::sync::mpsc::Sender<serde_json::Value>;

pub struct Call {
    pub origin: Arc<Origin>,
    pub tool: &'static str,
    /// The caller's idempotency key, if it gave one.
    pub key: Option<String>,
    /// The id of the lease that it came with.
    pub lease: Option<String>,
    pub cancel: CancellationToken,
    /// Where progress and streamed output go, if the caller takes them.
    pub updates: Option<Updates>,
    effect: Mutex<Effect>,
    write: Mutex<Option<WriteStatus>>,
}

impl Call {
    pub fn new(
        origin: Origin,
        tool: &'static str,
        key: Option<String>,
        lease: Option<String>,
        cancel: CancellationToken,
        updates: Option<Updates>,
    ) -> Arc<Self> {
        let (effect, write) = (Mutex::new(Effect::None), Mutex::new(None));
        Arc::new(Self { origin: Arc::new(origin), tool, key, lease, cancel, updates, effect, write })
    }

    /// For work that this call has done on its behalf, with a write and an end of its own.
    pub fn child(&self) -> Arc<Self> {
        Self::new(Origin::clone(&self.origin), self.tool, None, self.lease.clone(), self.cancel.child_token(), None)
    }

    /// Never waits: a caller who is slow to read misses it.
    pub fn report_progress(&self, progress: usize, total: Option<usize>) {
        if let Some(updates) = &self.updates {
            let _ = updates.try_send(serde_json::json!({"progress": progress, "total": total}));
        }
    }

    /// A write without a key of the caller's goes by the id of its call.
    pub fn write_id(&self) -> &str {
        self.key.as_deref().unwrap_or(&self.origin.call_id)
    }

    pub fn ledger_key(&self) -> Option<Key> {
        self.key.as_deref().map(|key| Key::new(&self.origin.principal, key))
    }

    /// What the call has done to the device so far. It is raised before the act, so it holds after a panic too.
    pub fn effect(&self) -> Effect {
        *self.effect.lock()
    }

    pub(crate) fn set_effect(&self, effect: Effect) {
        *self.effect.lock() = effect;
    }

    /// Where the call's write stands, if it queued one.
    pub fn write(&self) -> Option<WriteStatus> {
        *self.write.lock()
    }

    pub(crate) fn set_write(&self, status: WriteStatus) {
        *self.write.lock() = Some(status);
        self.set_effect(status.effect);
    }
}
