//! A device's recent incidents, and who has been told of them.

use crate::device::Device;
use crate::error::{Code, Error};
use crate::events::{Body, Origin};
use crate::per_client::PerClient;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};

const RECENT: usize = 20;
const MENTIONED: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Incident {
    /// Not `kind`, which an event already has.
    #[serde(rename = "incident")]
    pub kind: String,
    pub fatal: bool,
    pub line: String,
    pub excerpt: String,
    /// The end of that line.
    pub cursor: u64,
}

impl Incident {
    pub(crate) fn error(&self, device: &str) -> Error {
        let message = format!("{device} crashed ({}): {}. Read on from `cursor` for the rest.", self.kind, self.line);
        Code::DeviceCrashed
            .because(message)
            .with("incident", &self.kind)
            .with("excerpt", &self.excerpt)
            .with("cursor", self.cursor)
    }
}

/// Every device's incidents, by its name, for whoever listens. A listener that is slow misses some.
pub type Alarms = tokio::sync::broadcast::Sender<(String, Timestamp, Incident)>;

#[derive(Clone, Serialize)]
pub struct Mention {
    pub kind: String,
    pub fatal: bool,
    pub line: String,
    pub time: Timestamp,
    pub cursor: u64,
}

#[derive(Default)]
pub struct Incidents {
    /// With the number of each one's event.
    recent: VecDeque<(u64, Timestamp, Incident)>,
    counts: BTreeMap<String, u64>,
    told: PerClient<u64>,
}

impl Incidents {
    fn mentions(&self, after: u64) -> impl Iterator<Item = Mention> {
        let fresh = self.recent.iter().rev().take_while(move |(seq, ..)| *seq > after);
        fresh.map(|(_, time, Incident { kind, fatal, line, cursor, .. })| Mention {
            kind: kind.clone(),
            fatal: *fatal,
            line: line.clone(),
            time: *time,
            cursor: *cursor,
        })
    }
}

impl Device {
    pub(crate) fn report(&self, incident: Incident) {
        let (mut incidents, now) = (self.incidents.lock(), Timestamp::now());
        *incidents.counts.entry(incident.kind.clone()).or_default() += 1;
        self.counters.crashes.add(incident.fatal.into());
        // In a storm of warnings all are counted, and the lines are in the log, but not each gets an event.
        if incidents.recent.len() == RECENT {
            if !incident.fatal && (0..1000).contains(&now.duration_since(incidents.recent[0].1).as_millis()) {
                return;
            }
            incidents.recent.pop_front();
        }
        let seq = self.journal.append(Body::Incident(incident.clone().into()), None);
        let _ = self.alarms.send((self.name.clone(), now, incident.clone()));
        incidents.recent.push_back((seq, now, incident));
    }

    /// The first incident after `cursor` that `counts`.
    pub(crate) fn incident_after(&self, cursor: u64, counts: impl Fn(&Incident) -> bool) -> Option<(u64, Incident)> {
        let incidents = self.incidents.lock();
        let found = incidents.recent.iter().find(|(seq, _, incident)| *seq > cursor && counts(incident));
        found.map(|(seq, _, incident)| (*seq, incident.clone()))
    }

    pub fn last_incident(&self) -> Option<Mention> {
        self.incidents.lock().mentions(0).next()
    }

    pub fn incident_counts(&self) -> BTreeMap<String, u64> {
        self.incidents.lock().counts.clone()
    }

    /// The gravest and newest of those that this caller has not been told of, oldest first.
    pub fn take_news(&self, caller: &Origin) -> Vec<Mention> {
        let mut incidents = self.incidents.lock();
        let Some(&(newest, ..)) = incidents.recent.back() else { return Vec::new() };
        let told = incidents.told.set(caller, newest);
        let mut news: Vec<Mention> = incidents.mentions(told.unwrap_or(0)).collect();
        news.sort_by_key(|mention| !mention.fatal);
        news.truncate(MENTIONED);
        news.sort_by_key(|mention| mention.cursor);
        news
    }
}
