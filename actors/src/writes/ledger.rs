//! Which `write_id`s a device has seen in the last day, and what came of them. No I/O.

use super::{Effect, Phase, WriteStatus};
use crate::error::{Code, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::{BTreeSet, HashMap, HashSet};
use tokio_util::sync::CancellationToken;

const KEPT_S: i64 = 24 * 3600;
const MOST_KEYS: usize = 200_000;

/// A digest: of a caller and its `write_id`, or of a tool and its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(#[serde(with = "hex")] [u8; 16]);

impl Key {
    pub fn new(scope: &str, name: &str) -> Self {
        let digest = Sha256::new().chain_update(scope).chain_update([0]).chain_update(name).finalize();
        Self(std::array::from_fn(|index| digest[index]))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    /// Unix time of the first call.
    at: i64,
    /// Absent on disk if the arguments held a secret, which could be guessed from their digest.
    arguments: Option<Key>,
    pub write: Option<WriteStatus>,
    /// The event that holds the first answer, and whether that was a success.
    pub answer: Option<(u64, bool)>,
    #[serde(skip)]
    secret: bool,
    /// Cancelled when the first call has been answered.
    #[serde(skip)]
    pub running: Option<CancellationToken>,
}

/// A line of the ledger's file. Without an entry, the key is free again.
pub(super) type Line = (Key, Option<Entry>);

#[derive(Default)]
pub struct Ledger(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_key: HashMap<Key, Entry>,
    by_age: BTreeSet<(i64, Key)>,
    unsaved: HashSet<Key>,
}

impl Entries {
    fn set(&mut self, key: Key, entry: Option<Entry>) {
        if let Some(old) = self.by_key.remove(&key) {
            self.by_age.remove(&(old.at, key));
        }
        if let Some(entry) = entry {
            self.by_age.insert((entry.at, key));
            self.by_key.insert(key, entry);
        }
    }

    fn expire(&mut self, now: i64) {
        while let Some(&(_, key)) = self.by_age.first().filter(|(at, _)| now - at > KEPT_S) {
            self.set(key, None);
            self.unsaved.remove(&key);
        }
    }

    fn change(&mut self, key: Key, change: impl FnOnce(&mut Entry)) {
        let Some(entry) = self.by_key.get_mut(&key) else { return };
        change(entry);
        let harmless = entry.write.is_some_and(|write| write.is_over() && write.effect == Effect::None);
        if harmless && entry.running.is_none() {
            self.set(key, None);
        }
        // Only a disk that has been failing for long lets this fill up.
        if self.unsaved.len() < MOST_KEYS {
            self.unsaved.insert(key);
        }
    }

    fn line(&self, key: Key) -> Line {
        let entry = self.by_key.get(&key);
        (key, entry.map(|entry| Entry { arguments: entry.arguments.filter(|_| !entry.secret), ..entry.clone() }))
    }
}

impl Ledger {
    /// What an earlier run saved. A write that it had started may or may not have left; a queued one never will.
    pub(super) fn restore(lines: impl Iterator<Item = Line>, now: i64) -> Self {
        let mut entries = Entries::default();
        for (key, mut entry) in lines {
            let write = entry.as_mut().and_then(|entry| entry.write.as_mut());
            if let Some(write) = write.filter(|write| write.phase == Phase::Started) {
                (write.phase, write.effect, write.bytes_written) = (Phase::Failed, Effect::Maybe, write.byte_length);
                write.code = Some(Code::WriteAmbiguous);
            }
            entries.set(key, entry.filter(|entry| entry.write.is_none_or(|write| write.effect != Effect::None)));
        }
        entries.expire(now);
        Self(Mutex::new(entries))
    }

    /// Takes `key` for a new call and returns `None`, or returns what is known of the call that took it.
    pub(super) fn claim(&self, key: Key, arguments: Key, now: i64) -> Result<Option<Entry>> {
        let mut entries = self.0.lock();
        entries.expire(now);
        match entries.by_key.get(&key) {
            Some(first) if first.arguments.is_some_and(|first| first != arguments) => Err(Code::InvalidParam
                .because("This write_id was already used with other arguments. Give each new write a new write_id.")),
            Some(first) => Ok(Some(first.clone())),
            None if entries.by_key.len() >= MOST_KEYS => Err(Code::RateLimited.because(format!(
                "The device has been given {MOST_KEYS} write_ids within a day. Send without one until the oldest expire."
            ))),
            None => {
                let (arguments, running) = (Some(arguments), Some(CancellationToken::new()));
                entries.set(key, Some(Entry { at: now, arguments, write: None, answer: None, secret: false, running }));
                Ok(None)
            }
        }
    }

    pub fn mark_secret(&self, key: Key) {
        self.0.lock().change(key, |entry| entry.secret = true);
    }

    pub(super) fn record(&self, key: Key, write: WriteStatus) {
        self.0.lock().change(key, |entry| entry.write = Some(write));
    }

    /// The first call has been answered, as `answer` says. A call without effect frees its key.
    pub(super) fn settle(&self, key: Key, effect: Effect, answer: Option<(u64, bool)>) {
        let mut entries = self.0.lock();
        entries.change(key, |entry| {
            entry.answer = answer;
            entry.running.take().inspect(|running| running.cancel());
        });
        if effect == Effect::None && entries.by_key.get(&key).is_some_and(|entry| entry.write.is_none()) {
            entries.set(key, None);
        }
    }

    pub(super) fn write(&self, key: Key) -> Option<WriteStatus> {
        self.0.lock().by_key.get(&key)?.write
    }

    pub(super) fn len(&self) -> usize {
        self.0.lock().by_key.len()
    }

    /// The lines that have changed since the last call, or all of them.
    pub(super) fn take_lines(&self, all: bool) -> Vec<Line> {
        let mut entries = self.0.lock();
        let changed = std::mem::take(&mut entries.unsaved);
        let keys: Vec<Key> = if all { entries.by_key.keys().copied().collect() } else { changed.into_iter().collect() };
        // Until a write starts, it is not known whether its arguments are secret, and a crash leaves nothing to know.
        let begun = |entry: &Entry| {
            entry
                .write
                .map_or(entry.running.is_none(), |write| write.effect != Effect::None || write.phase == Phase::Started)
        };
        keys.into_iter().map(|key| entries.line(key)).map(|(key, entry)| (key, entry.filter(begun))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(phase: Phase, effect: Effect) -> WriteStatus {
        WriteStatus { phase, effect, byte_length: 7, ..WriteStatus::default() }
    }

    #[test]
    fn a_key_is_kept_for_a_day() {
        let (ledger, key, arguments) = (Ledger::default(), Key::new("ci", "1"), Key::new("tool", "{}"));
        assert!(ledger.claim(key, arguments, 0).unwrap().is_none());
        ledger.record(key, status(Phase::Committed, Effect::Done));
        ledger.settle(key, Effect::Done, Some((9, true)));
        assert_eq!(ledger.claim(key, arguments, KEPT_S).unwrap().unwrap().answer, Some((9, true)));
        assert!(ledger.claim(key, arguments, KEPT_S + 1).unwrap().is_none());
    }

    #[test]
    fn after_a_crash_a_started_write_is_ambiguous_and_a_queued_one_is_free() {
        let (ledger, started, queued) = (Ledger::default(), Key::new("ci", "1"), Key::new("ci", "2"));
        for (key, phase) in [(started, Phase::Started), (queued, Phase::Queued)] {
            ledger.claim(key, key, 0).unwrap();
            ledger.record(key, status(phase, Effect::None));
        }
        let ledger = Ledger::restore(ledger.take_lines(false).into_iter(), 0);
        let write = ledger.write(started).unwrap();
        assert_eq!((write.code, write.effect, write.bytes_written), (Some(Code::WriteAmbiguous), Effect::Maybe, 7));
        assert!(ledger.claim(queued, queued, 0).unwrap().is_none());
    }

    #[test]
    fn the_digest_of_a_secret_is_not_saved() {
        let (ledger, key) = (Ledger::default(), Key::new("ci", "1"));
        ledger.claim(key, key, 0).unwrap();
        ledger.mark_secret(key);
        ledger.record(key, status(Phase::Started, Effect::None));
        assert!(ledger.take_lines(true)[0].1.as_ref().unwrap().arguments.is_none());
    }
}
