//! What is known of the other hosts. No I/O.

use super::Card;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A host that has not been heard for this long is unreachable.
pub const LAPSE: Duration = Duration::from_secs(3);
const MOST_HOSTS: usize = 1024;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Beat {
    pub instance: u64,
    /// Of its `state_dir`, which a restart keeps.
    pub identity: u64,
    pub uptime_ms: u64,
    /// That of its entry in the bucket.
    pub revision: u64,
    pub leaving: bool,
}

#[derive(Default)]
struct Peer {
    heard: Option<(Beat, Instant)>,
    /// That of `cards`.
    revision: u64,
    cards: Vec<Arc<Card>>,
    /// By name and by adb serial.
    index: HashMap<String, Arc<Card>>,
}

#[derive(Default)]
pub struct Members(RwLock<BTreeMap<Arc<str>, Peer>>);

impl Members {
    fn change<T>(&self, host: &str, change: impl FnOnce(&mut Peer) -> T) -> Option<T> {
        let mut peers = self.0.write();
        (peers.len() < MOST_HOSTS || peers.contains_key(host)).then(|| change(peers.entry(host.into()).or_default()))
    }

    /// Returns whether its cards are out of date.
    pub(super) fn hear(&self, host: &str, beat: Beat) -> bool {
        let is_outdated = |peer: &mut Peer| {
            peer.heard = (!beat.leaving).then(|| (beat, Instant::now()));
            peer.revision != beat.revision
        };
        self.change(host, is_outdated).unwrap_or(false)
    }

    pub(super) fn learn(&self, host: &str, revision: u64, cards: Vec<Card>) {
        let shared = host.into();
        let cards: Vec<Arc<Card>> = cards.into_iter().map(|card| card.placed(&shared).into()).collect();
        let serials = cards.iter().filter_map(|card| Some((card.serial.clone()?, card.clone())));
        let index = serials.chain(cards.iter().map(|card| (card.name.clone(), card.clone()))).collect();
        self.change(host, |peer| *peer = Peer { revision, cards, index, ..*peer });
    }

    pub(super) fn forget(&self, host: &str) {
        if self.pulse(host).is_none() {
            self.0.write().remove(host);
        }
    }

    /// A live host's last beat, with its uptime brought forward. That is never more than the truth.
    pub fn pulse(&self, host: &str) -> Option<Beat> {
        let (beat, at) = self.0.read().get(host)?.heard.filter(|(_, at)| at.elapsed() < LAPSE)?;
        Some(Beat { uptime_ms: beat.uptime_ms.saturating_add(at.elapsed().as_millis() as u64), ..beat })
    }

    pub fn hosts(&self) -> Vec<Arc<str>> {
        self.0.read().keys().cloned().collect()
    }

    pub fn has(&self, host: &str) -> bool {
        self.0.read().contains_key(host)
    }

    pub fn cards(&self) -> Vec<Arc<Card>> {
        self.0.read().values().flat_map(|peer| peer.cards.clone()).collect()
    }

    /// The devices that have this name or adb serial.
    pub fn named(&self, name: &str) -> Vec<Arc<Card>> {
        self.0.read().values().filter_map(|peer| peer.index.get(name).cloned()).collect()
    }

    pub fn card(&self, name: &str, host: &str) -> Option<Arc<Card>> {
        self.0.read().get(host)?.index.get(name).cloned()
    }
}
