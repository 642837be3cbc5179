//! Tells the other hosts of this one, and learns of them.
//!
//! The bucket says what each host has, and keeps that for a day after it dies. Beats say who is there now, and need no
//! storage, so calls go on while JetStream is in trouble.

use super::members::{Beat, LAPSE};
use super::{Card, Cluster};
use crate::gate::Gate;
use anyhow::Result;
use async_nats::jetstream::{self, kv};
use async_nats::{Message, Subscriber};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

pub const SUBJECTS: &str = "dutbroker.beat.*";
const BUCKET: &str = "dutbroker_hosts";
const BEAT: Duration = Duration::from_secs(1);
/// After connecting, a host listens this long for another of its name.
const COURTESY: Duration = Duration::from_millis(200);
const REFRESH: Duration = Duration::from_secs(30);
const KEPT: Duration = Duration::from_secs(24 * 3600);

pub fn uptime_ms() -> u64 {
    static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
    STARTED.elapsed().as_millis() as u64
}

#[derive(Default)]
pub struct Presence {
    revision: AtomicU64,
    /// Until when it stays out, because an older broker has its name.
    twin: Mutex<Option<Instant>>,
    outdated: Mutex<BTreeSet<String>>,
    news: Notify,
}

impl Cluster {
    pub(super) fn has_twin(&self) -> bool {
        self.presence.twin.lock().is_some_and(|until| Instant::now() < until)
    }

    async fn publish_beat(&self, payload: Vec<u8>) {
        if self.is_connected() && !self.has_twin() {
            let _ = timeout(BEAT, self.client.publish(format!("dutbroker.beat.{}", self.host), payload.into())).await;
        }
    }

    /// A host is silent until it has announced its devices, which it does only if its name is free.
    pub async fn beat(&self, leaving: bool) {
        let beat = Beat {
            instance: self.instance,
            identity: self.identity,
            uptime_ms: uptime_ms(),
            revision: self.presence.revision.load(Relaxed),
            leaving,
        };
        if beat.revision > 0 {
            self.publish_beat(serde_json::to_vec(&beat).unwrap_or_default()).await;
        }
    }

    async fn hear(&self, message: Message) {
        let host = message.subject.rsplit('.').next().unwrap_or_default();
        match serde_json::from_slice::<Beat>(&message.payload) {
            // A newcomer asks who is there.
            Err(_) => self.beat(false).await,
            Ok(beat) if *host != *self.host => {
                if self.members.hear(host, beat) && self.members.has(host) {
                    self.presence.outdated.lock().insert(host.into());
                    self.presence.news.notify_one();
                }
            }
            Ok(beat) if beat.instance != self.instance && !beat.leaving && beat.uptime_ms > uptime_ms() => {
                if !self.has_twin() {
                    tracing::error!(
                        "Another broker is called {host}, so this one stays out. Set `cluster.host`, and restart."
                    );
                }
                // For good, or it would take the name when the other restarts. Its own last run may only be late.
                let pause = if beat.identity == self.identity { LAPSE } else { 3650 * KEPT };
                *self.presence.twin.lock() = Some(Instant::now() + pause);
            }
            Ok(_) => {}
        }
    }

    async fn fetch(&self, bucket: &kv::Store, host: String) -> Result<()> {
        match bucket.entry(&host).await?.filter(|entry| entry.operation == kv::Operation::Put) {
            Some(entry) => {
                self.members.learn(&host, entry.revision, serde_json::from_slice(&entry.value).unwrap_or_default())
            }
            None => self.members.forget(&host),
        }
        Ok(())
    }

    /// The client's own way to make a bucket needs NATS 2.10, and Debian 12 has 2.9.
    async fn open_bucket(&self) -> Result<kv::Store> {
        let (jetstream, subjects) = (jetstream::new(self.client.clone()), vec![format!("$KV.{BUCKET}.>")]);
        let config = jetstream::stream::Config {
            name: format!("KV_{BUCKET}"),
            subjects,
            max_messages_per_subject: 1,
            max_age: KEPT,
            num_replicas: self.settings.replicas,
            ..Default::default()
        };
        jetstream.get_or_create_stream(config).await?;
        Ok(jetstream.get_key_value(BUCKET).await?)
    }

    /// Returns when the connection is lost.
    async fn exchange_cards(&self, gate: &Gate) -> Result<()> {
        self.publish_beat(Vec::new()).await;
        let (bucket, ()) = tokio::join!(self.open_bucket(), sleep(COURTESY));
        let (bucket, mut told, mut due) = (bucket?, Vec::new(), Instant::now());
        // Unlike `keys`, this needs no consumer, and so no wide permissions.
        let mut announced: Vec<(String, usize)> = bucket.stream.info_with_subjects(">").await?.try_collect().await?;
        let connection = self.connection();
        while self.is_connected() && self.connection() == connection && !gate.is_stopping() {
            let cards: Vec<Card> =
                gate.farm.directory.all().iter().map(|handle| Card::of(handle, &self.host)).collect();
            let (shape, is_due) = (Vec::from_iter(cards.iter().map(Card::without_cursor)), Instant::now() >= due);
            if (is_due || shape != told) && !self.has_twin() {
                let revision = bucket.put(&*self.host, serde_json::to_vec(&cards)?.into()).await?;
                self.presence.revision.store(revision, Relaxed);
                self.beat(false).await;
                (told, due) = (shape, Instant::now() + REFRESH);
            }
            let mut hosts = std::mem::take(&mut *self.presence.outdated.lock());
            hosts.extend(
                announced.drain(..).filter_map(|(subject, _)| Some(subject.strip_prefix(&bucket.prefix)?.into())),
            );
            // A dead host is forgotten once its entry has expired.
            hosts.extend(
                self.members.hosts().iter().filter(|host| is_due && !self.reaches(host)).map(|host| host.to_string()),
            );
            hosts.remove(&*self.host);
            try_join_all(hosts.into_iter().map(|host| self.fetch(&bucket, host))).await?;
            self.settled.cancel();
            let _ = timeout(BEAT, self.presence.news.notified()).await;
        }
        Ok(())
    }

    pub(super) async fn keep_in_touch(self: Arc<Self>, gate: Arc<Gate>, beats: Subscriber) {
        let beating = async {
            while !gate.is_stopping() {
                self.beat(false).await;
                sleep(BEAT).await;
            }
        };
        let exchanging = async {
            let mut trouble = None;
            loop {
                if self.is_connected()
                    && let Err(error) = self.exchange_cards(&gate).await
                {
                    if trouble.replace(error.to_string()) != Some(error.to_string()) {
                        tracing::error!(
                            "Devices cannot be announced: {error}. NATS needs JetStream (nats-server -js)."
                        );
                    }
                    sleep(BEAT).await;
                }
                sleep(BEAT / 20).await;
            }
        };
        tokio::select! {
            () = beating => {}
            () = exchanging => {}
            () = beats.for_each(|message| self.hear(message)) => {}
        }
    }
}
