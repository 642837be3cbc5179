//! Who holds which devices, and who is next. No I/O and no clock.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    /// The SHA-256 of its handle, which is kept nowhere.
    pub id: String,
    pub principal: String,
    pub claim: Option<String>,
    pub devices: Vec<String>,
    pub expires_at: Timestamp,
}

/// For any `count` of `choices`, the earlier ones first. A choice is a device, or all of a board.
pub struct Request {
    pub lease: Lease,
    pub choices: Vec<Vec<String>>,
    pub count: usize,
    pub ttl: SignedDuration,
}

#[derive(Default)]
pub struct Table {
    leases: HashMap<String, Arc<Lease>>,
    holders: HashMap<String, Arc<Lease>>,
    waiting: VecDeque<Request>,
}

impl Table {
    pub fn insert(&mut self, lease: Lease) -> Arc<Lease> {
        let lease = Arc::new(lease);
        self.holders.extend(lease.devices.iter().map(|device| (device.clone(), lease.clone())));
        self.leases.insert(lease.id.clone(), lease.clone());
        lease
    }

    pub fn get(&self, id: &str, now: Timestamp) -> Option<&Arc<Lease>> {
        self.leases.get(id).filter(|lease| lease.expires_at > now)
    }

    pub fn holder(&self, device: &str, now: Timestamp) -> Option<&Arc<Lease>> {
        self.holders.get(device).filter(|lease| lease.expires_at > now)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Lease>> {
        self.leases.values()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_waiting(&self, id: &str) -> bool {
        self.waiting.iter().any(|request| request.lease.id == id)
    }

    pub fn ask(&mut self, request: Request) {
        self.waiting.push_back(request);
    }

    /// Ends a request, and returns the lease if it had been granted.
    pub fn remove(&mut self, id: &str) -> Option<Arc<Lease>> {
        self.waiting.retain(|request| request.lease.id != id);
        let lease = self.leases.remove(id)?;
        lease.devices.iter().for_each(|device| drop(self.holders.remove(device)));
        Some(lease)
    }

    pub fn expire(&mut self, now: Timestamp) -> Vec<Arc<Lease>> {
        let due: Vec<String> =
            self.all().filter(|lease| lease.expires_at <= now).map(|lease| lease.id.clone()).collect();
        due.iter().filter_map(|id| self.remove(id)).collect()
    }

    /// Grants what can be, in the order of asking. A request that must wait keeps its free devices from later ones, so
    /// that a large one is not starved by small ones. It holds none of them, so there is no deadlock.
    pub fn grant(&mut self, now: Timestamp) -> Vec<Arc<Lease>> {
        let (mut kept, mut granted) = (HashSet::new(), Vec::new());
        for request in std::mem::take(&mut self.waiting) {
            let is_free = |device: &String| !self.holders.contains_key(device) && !kept.contains(device);
            let chosen: Vec<_> =
                request.choices.iter().filter(|choice| choice.iter().all(is_free)).take(request.count).collect();
            if chosen.len() == request.count {
                let devices = chosen.into_iter().flatten().cloned().collect();
                granted.push(self.insert(Lease { devices, expires_at: now + request.ttl, ..request.lease }));
            } else {
                kept.extend(chosen.into_iter().flatten().cloned());
                self.waiting.push_back(request);
            }
        }
        granted
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_device_has_two_holders_and_no_request_is_overtaken_for_ever(
            requests in vec((btree_set(0..6u8, 1..6), 1..6usize, 1..4i64), 1..30),
        ) {
            let (mut table, mut granted) = (Table::default(), HashMap::new());
            let request = |id: String, devices: Vec<String>, count, ttl| Request {
                lease: Lease { id, principal: String::new(), claim: None, devices: Vec::new(), expires_at: Timestamp::MIN },
                choices: devices.into_iter().map(|device| vec![device]).collect(),
                count,
                ttl: SignedDuration::from_secs(ttl),
            };
            for second in 0..200 {
                let now = Timestamp::from_second(second).unwrap();
                if let Some((devices, count, ttl)) = requests.get(second as usize) {
                    table.ask(request(second.to_string(), devices.iter().map(u8::to_string).collect(), *count.min(&devices.len()), *ttl));
                }
                // Small requests never stop coming.
                table.ask(request(format!("small {second}"), vec![(second % 6).to_string()], 1, 2));
                table.expire(now);
                granted.extend(table.grant(now).iter().map(|lease| (lease.id.clone(), lease.devices.len())));
                let held: Vec<&String> = table.all().flat_map(|lease| &lease.devices).collect();
                prop_assert_eq!(held.len(), held.iter().collect::<HashSet<_>>().len());
                prop_assert_eq!(held.len(), table.holders.len());
            }
            for (number, (devices, count, _)) in requests.iter().enumerate() {
                prop_assert_eq!(granted.get(&number.to_string()).copied(), Some(devices.len().min(*count)));
            }
        }
    }
}
