//! Syncs the chains to the disk, signs checkpoints of what is synced, and applies retention.
//!
//! It has a thread to itself, so that a slow sync delays no record.

use super::checkpoint::Heads;
use super::segment::Segment;
use super::{BROKER, Chain, Checkpoint, Head, Seal, Store, retention};
use crate::error::{Code, Result};
use crate::events::Body;
use crate::os::sync_filesystem;
use actix::prelude::*;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

const SYNC_EVERY: Duration = Duration::from_secs(2);
const SYNCS_PER_CHECKPOINT: u64 = 5;
/// Beyond this many files, one sync of the filesystem is cheaper than one of each.
const MOST_SINGLE_SYNCS: usize = 16;

#[derive(Clone)]
pub struct Keeper {
    store: Arc<Store>,
    broker: Arc<Chain>,
    rounds: Option<SpawnHandle>,
}

impl Keeper {
    pub fn new(store: Arc<Store>, broker: Arc<Chain>) -> Self {
        Self { store, broker, rounds: None }
    }

    /// Returns the heads that are now on the disk.
    fn sync(&self, chains: &[Arc<Chain>]) -> io::Result<Heads> {
        let unsynced: Vec<_> = chains.iter().map(|chain| (chain, chain.take_unsynced())).collect();
        let mut files: Vec<Arc<File>> = unsynced.iter().flat_map(|(_, progress)| progress.files.clone()).collect();
        let synced = (|| {
            if files.len() > MOST_SINGLE_SYNCS {
                return sync_filesystem(&files[0]);
            }
            for (chain, _) in unsynced.iter().filter(|(_, progress)| progress.new_entry) {
                files.extend([File::open(&chain.folder)?.into(), File::open(self.store.layout.audit())?.into()]);
            }
            files.iter().try_for_each(|file| file.sync_all())
        })();
        if synced.is_err() {
            for (chain, progress) in &unsynced {
                progress.files.iter().for_each(|file| chain.needs_sync(file));
            }
        }
        synced?;
        let signed = self.store.signed.lock();
        let heads = unsynced.into_iter().filter(|(_, progress)| progress.head.segment > 0).map(|(chain, progress)| {
            let name = chain.journal.name.clone();
            let pruned = signed.get(&name).map_or(0, |head| head.pruned);
            (name, Head { pruned, ..progress.head })
        });
        Ok(heads.collect())
    }

    /// Marks expired segments as pruned in `heads`, and returns them for deletion once that is signed.
    fn prune(&self, heads: &mut Heads) -> io::Result<Vec<Segment>> {
        let mut doomed = Vec::new();
        for (name, head) in heads {
            let expired = retention::expired(&self.store.layout.chain(name), head.segment, &self.store.settings())?;
            if let Some(last) = expired.last() {
                head.pruned = head.pruned.max(last.index);
                let segments = expired.iter().filter_map(|s| s.path.file_name()).map(|s| s.to_string_lossy().into());
                self.broker.journal.append(Body::Pruned { device: name.clone(), segments: segments.collect() }, None);
            }
            doomed.extend(expired);
        }
        Ok(doomed)
    }

    /// With `last`, the broker's chain is sealed behind the checkpoint.
    async fn checkpoint(&self, synced: Heads, last: bool) -> io::Result<()> {
        let signed = self.store.signed.lock().clone();
        let mut heads = signed.clone();
        heads.extend(synced);
        let doomed = if last { Vec::new() } else { self.prune(&mut heads)? };
        // The broker's own head is in the file alone, or each checkpoint would be the cause of the next.
        let is_news = |(name, head): &(String, Head)| name != BROKER && signed.get(name) != Some(head);
        let news: Heads = heads.clone().into_iter().filter(is_news).collect();
        if !news.is_empty() {
            let checkpoint = Checkpoint::sign(news, &self.store.key).into();
            self.broker.journal.append(Body::Checkpoint { checkpoint }, None);
        }
        // On a full disk the record must wait, but pruning must not: it is what frees the disk.
        let recorded = if last { self.broker.actor.ask(Seal).await } else { self.broker.journal.flush().await };
        for (name, head) in self.sync(std::slice::from_ref(&self.broker))? {
            let pruned = heads.get(&name).map_or(0, |known| known.pruned);
            heads.insert(name, Head { pruned, ..head });
        }
        if heads != signed {
            Checkpoint::sign(heads.clone(), &self.store.key).save(&self.store.layout)?;
            *self.store.signed.lock() = heads;
        }
        {
            let _turn = self.store.rearranging.lock();
            doomed.iter().try_for_each(Segment::delete)?;
        }
        recorded.map_err(io::Error::other)
    }

    async fn round(&self, with_checkpoint: bool) -> io::Result<()> {
        crate::fault::point("keeper", BROKER)?;
        let chains = self.store.chains();
        self.store.sequence.lock().cover(chains.iter().map(|chain| chain.journal.head()).max().unwrap_or(0))?;
        let synced = self.sync(&chains)?;
        if with_checkpoint { self.checkpoint(synced, false).await } else { Ok(()) }
    }

    async fn finish(self) -> io::Result<()> {
        let devices: Vec<_> = self.store.chains().into_iter().filter(|chain| chain.journal.name != BROKER).collect();
        let sealed = futures_util::future::join_all(devices.iter().map(|chain| chain.actor.ask(Seal))).await;
        self.checkpoint(self.sync(&devices)?, true).await?;
        sealed.into_iter().collect::<Result<()>>().map_err(io::Error::other)?;
        self.store.sequence.lock().close()
    }
}

/// Compresses the segments that signed heads have left behind, one at a time and off this thread.
async fn keep_packing(store: Arc<Store>) {
    let mut packed = HashMap::<String, u64>::new();
    loop {
        tokio::time::sleep(SYNC_EVERY).await;
        let is_due = |(name, head): &(&String, &Head)| {
            store.settings().compress && head.segment > *packed.get(*name).unwrap_or(&1)
        };
        let due: Vec<_> =
            store.signed.lock().iter().filter(is_due).map(|(name, head)| (name.clone(), head.segment)).collect();
        for (name, newest) in due {
            packed.insert(name.clone(), newest);
            let store = store.clone();
            let packing = tokio::task::spawn_blocking(move || store.pack(&name, newest)).await;
            if let Ok(Err(error)) = packing {
                tracing::warn!("A segment stays uncompressed until the next is finished: {error}");
            }
        }
    }
}

impl Actor for Keeper {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Self::Context) {
        let keeper = self.clone();
        let rounds = async move {
            let (failures, mut failing) = (metrics::counter!("dutbroker_audit_sync_failures_total"), false);
            for round in 0.. {
                tokio::time::sleep(SYNC_EVERY).await;
                let outcome = keeper.round(round % SYNCS_PER_CHECKPOINT == 0).await;
                if let Err(error) = &outcome {
                    failures.increment(1);
                    if !failing {
                        tracing::error!("The audit cannot be synced or signed: {error}");
                    }
                }
                failing = outcome.is_err();
            }
        };
        self.rounds = Some(context.spawn(
            futures_util::future::join(rounds, keep_packing(self.store.clone())).into_actor(self).map(|_, _, _| ()),
        ));
    }
}

/// Seals every chain and signs the last checkpoint. No more rounds follow.
pub struct Finish;

impl Message for Finish {
    type Result = Result<()>;
}

impl Handler<Finish> for Keeper {
    type Result = AtomicResponse<Self, Result<()>>;

    fn handle(&mut self, _: Finish, context: &mut Self::Context) -> Self::Result {
        self.rounds.take().map(|rounds| context.cancel_future(rounds));
        AtomicResponse::new(Box::pin(self.clone().finish().into_actor(self).map(|outcome, _, _| {
            outcome.map_err(|error| Code::AuditUnavailable.because(format!("The logs were not all sealed: {error}")))
        })))
    }
}
