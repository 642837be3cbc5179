//! Moves one device's events from its journal to its chain. It runs on a thread that may wait for the disk.

use super::writer::Writer;
use super::{Chain, Store};
use crate::error::{Code, Result};
use crate::events::{Body, Journal};
use crate::os::monotonic_us;
use crate::writes::LedgerFile;
use actix::prelude::*;
use std::io;
use std::sync::Arc;
use std::time::Duration;

/// Received bytes wait at most this long. All devices share the beat, so the thread wakes once for all.
const TICK_US: u64 = 200_000;

pub struct AuditActor {
    store: Arc<Store>,
    chain: Arc<Chain>,
    writer: Option<Writer>,
    ledger: LedgerFile,
}

impl AuditActor {
    pub fn new(store: Arc<Store>, chain: Arc<Chain>) -> Self {
        let ledger = LedgerFile::new(store.layout.ledger(&chain.journal.name));
        Self { store, chain, writer: None, ledger }
    }

    /// Writes one batch. Returns whether it was the last.
    fn write_batch(&mut self) -> io::Result<bool> {
        let mut writer = self.writer.take().map_or_else(|| Writer::resume(&self.store, &self.chain), Ok)?;
        let batch = self.chain.journal.unwritten(writer.recorded());
        // The ledger goes first: a write that the chain shows as started must never be free to repeat.
        let saved = self.ledger.save(&self.chain.ledger);
        if let Ok(Some(file)) = &saved {
            self.chain.needs_sync(file);
        }
        writer.append(&batch.events)?;
        let recorded = self.writer.insert(writer).recorded();
        saved?;
        self.chain.journal.written(recorded, &batch);
        Ok(batch.request.is_some())
    }

    fn flush(&mut self) -> Result<bool> {
        self.write_batch().map_err(|error| {
            let (journal, message) = (&self.chain.journal, format!("The audit log cannot be written: {error}."));
            if journal.not_written(error.to_string()) {
                tracing::error!(device = journal.name, "{message}");
                journal.append(Body::Error { code: Code::AuditUnavailable, message: message.clone() }, None);
            }
            Code::AuditUnavailable.because(message)
        })
    }

    fn await_work(&mut self, active: bool, context: &mut Context<Self>) {
        context.spawn(work_is_due(self.chain.journal.clone(), active).into_actor(self).map(|(), actor, context| {
            let active = actor.chain.journal.backlog() > 0;
            if actor.flush() == Ok(false) {
                actor.chain.journal.hurry.notify_one();
            }
            actor.await_work(active, context);
        }));
    }
}

/// An active device keeps the beat, which spares its thread a wake-up call. An idle one costs nothing.
async fn work_is_due(journal: Arc<Journal>, active: bool) {
    let tick = async {
        if !active && journal.backlog() == 0 {
            journal.dirty.notified().await;
        }
        tokio::time::sleep(Duration::from_micros(TICK_US - monotonic_us() % TICK_US)).await;
    };
    if journal.backlog() > 0 {
        // The other devices on this thread get their turn between the batches of one that floods.
        tokio::task::yield_now().await;
    }
    tokio::select! {
        biased;
        () = journal.hurry.notified() => {}
        () = tick => {}
    }
}

impl Actor for AuditActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Self::Context) {
        // A predecessor may have died with a request in hand.
        self.await_work(true, context);
    }
}

/// Writes all that is waiting and closes the segment.
pub struct Seal;

impl Message for Seal {
    type Result = Result<()>;
}

impl Handler<Seal> for AuditActor {
    type Result = Result<()>;

    fn handle(&mut self, _: Seal, _: &mut Self::Context) -> Result<()> {
        while !self.flush()? {}
        let sealed = self.writer.take().map_or(Ok(()), |mut writer| writer.seal());
        sealed.map_err(|error| Code::AuditUnavailable.because(format!("The audit log cannot be sealed: {error}.")))
    }
}
