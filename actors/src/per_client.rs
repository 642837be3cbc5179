//! Something that is remembered for each client of a device, within bounds.

use crate::events::Origin;
use std::collections::VecDeque;

const MOST_CLIENTS: usize = 256;

type Client = (String, Option<String>, u64);

/// The client that was heard of longest ago is forgotten first.
pub struct PerClient<T>(VecDeque<(Client, T)>);

impl<T> Default for PerClient<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> PerClient<T> {
    fn place(&self, origin: &Origin) -> Option<usize> {
        let wanted = (&origin.principal, &origin.claim, &origin.connection);
        self.0.iter().rposition(|((principal, claim, connection), _)| (principal, claim, connection) == wanted)
    }

    pub fn get(&self, origin: &Origin) -> Option<&T> {
        self.place(origin).map(|place| &self.0[place].1)
    }

    /// Returns what was there.
    pub fn set(&mut self, origin: &Origin, value: T) -> Option<T> {
        let old = self.place(origin).and_then(|place| self.0.remove(place));
        if self.0.len() == MOST_CLIENTS {
            self.0.pop_front();
        }
        self.0.push_back(((origin.principal.clone(), origin.claim.clone(), origin.connection), value));
        old.map(|(_, value)| value)
    }
}
