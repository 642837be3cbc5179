//! Keeps each host's signed audit checkpoints in a stream, where that host cannot change them.

use super::{Cluster, ClusterSettings};
use crate::gate::Gate;
use anyhow::{Context, Result};
use async_nats::jetstream::stream::{Config, LastRawMessageErrorKind};
use dutbroker_actors::audit::{Checkpoint, Heads, Store};
use std::sync::Arc;
use std::time::Duration;

const STREAM: &str = "dutbroker_checkpoints";
const KEPT: Duration = Duration::from_secs(30 * 24 * 3600);
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// A host with many busy devices publishes less often, so that it takes about 260 MB of the stream at most.
const BYTES_PER_SECOND: u64 = 100;

/// The heads that are in the stream.
pub type Publisher = tokio::sync::Mutex<Heads>;

fn subject(host: &str) -> String {
    format!("dutbroker.checkpoint.{host}")
}

impl Cluster {
    /// Publishes the heads that have moved. Returns the size of that.
    pub async fn publish_checkpoint(&self, store: &Store) -> Result<usize> {
        let mut published = self.publisher.lock().await;
        let news = store.sign_beyond(&published).filter(|_| self.is_connected() && !self.has_twin());
        let Some(checkpoint) = news else { return Ok(0) };
        let (jetstream, message) = (async_nats::jetstream::new(self.client.clone()), serde_json::to_vec(&checkpoint)?);
        let config = Config {
            name: STREAM.into(),
            subjects: vec![subject("*")],
            max_age: KEPT,
            deny_delete: true,
            deny_purge: true,
            num_replicas: self.settings.replicas,
            ..Config::default()
        };
        jetstream.get_or_create_stream(config).await?;
        jetstream.publish(subject(&self.host), message.clone().into()).await?.await?;
        published.extend(checkpoint.heads);
        Ok(message.len())
    }

    pub(super) async fn keep_publishing(self: Arc<Self>, gate: Arc<Gate>) {
        let failures = metrics::counter!("dutbroker_cluster_checkpoint_failures_total");
        let (mut is_failing, mut era, began) = (false, (0, 0), std::time::Instant::now());
        self.settled().await;
        loop {
            // A server that restarts may have lost its storage, and the heads of idle devices would expire.
            let now = (self.connection(), began.elapsed().as_secs() / (24 * 3600));
            if std::mem::replace(&mut era, now) != now {
                self.publisher.lock().await.clear();
            }
            let outcome = self.publish_checkpoint(&gate.farm.store).await;
            if let Some(error) = outcome.as_ref().err().inspect(|_| failures.increment(1)).filter(|_| !is_failing) {
                tracing::error!("Audit checkpoints cannot be published: {error}. Check JetStream's storage.");
            }
            is_failing = outcome.is_err();
            tokio::time::sleep(Duration::from_secs(outcome.unwrap_or(0) as u64 / BYTES_PER_SECOND).max(LOOK_EVERY))
                .await;
        }
    }
}

/// All that `host` has published, oldest first.
pub async fn fetch(settings: &ClusterSettings, host: &str) -> Result<Vec<Checkpoint>> {
    let client = settings.options(host)?.connect(&settings.servers).await.context("NATS cannot be reached")?;
    let stream = async_nats::jetstream::new(client).get_stream(STREAM).await.context("NATS has no checkpoints")?;
    let (mut checkpoints, mut sequence) = (Vec::new(), 0);
    loop {
        let message = match stream.get_first_raw_message_by_subject(subject(host), sequence + 1).await {
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => break,
            message => message?,
        };
        sequence = message.sequence;
        let checkpoint = serde_json::from_slice(&message.payload);
        checkpoints.push(checkpoint.with_context(|| format!("message {sequence} of {STREAM} is no checkpoint"))?);
    }
    anyhow::ensure!(!checkpoints.is_empty(), "{host} has published no checkpoint. Check `cluster.host`");
    Ok(checkpoints)
}
