//! Admission and order of one device's writes. No I/O.

use crate::error::{Code, Error, Result};
use std::collections::VecDeque;

const LARGEST_WRITE: usize = 64 << 10;
const MOST_WRITES: usize = 64;
const MOST_BYTES: usize = 1 << 20;

pub fn check_length(length: usize) -> Result<()> {
    let refusal = || format!("The write has {length} bytes, and the limit is {LARGEST_WRITE}. Send it in parts.");
    if length > LARGEST_WRITE { Err(Code::InvalidParam.because(refusal())) } else { Ok(()) }
}

/// A bounded FIFO whose front entry has the turn.
pub struct Queue<T> {
    entries: VecDeque<(T, usize)>,
    bytes: usize,
    /// Why nothing is admitted at present.
    closed: Option<Error>,
}

impl<T> Queue<T> {
    pub fn closed(cause: Error) -> Self {
        Self { entries: VecDeque::new(), bytes: 0, closed: Some(cause) }
    }

    pub fn open(&mut self) {
        self.closed = None;
    }

    /// Entries stay until they leave, so that a write on the next connection cannot overlap one that is ending.
    pub fn close(&mut self, cause: Error) {
        self.closed = Some(cause);
    }

    pub fn admit(&mut self, entry: T, length: usize) -> Result<()> {
        check_length(length)?;
        if let Some(cause) = &self.closed {
            return Err(cause.clone());
        }
        if self.entries.len() == MOST_WRITES || self.bytes + length > MOST_BYTES {
            return Err(Code::QueueFull.because(format!(
                "The device has {} writes of {} bytes waiting, and takes at most {MOST_WRITES} or {MOST_BYTES} bytes. \
                 Wait for them to finish, or cancel some with write_cancel.",
                self.entries.len(),
                self.bytes
            )));
        }
        self.bytes += length;
        self.entries.push_back((entry, length));
        Ok(())
    }

    pub fn leave(&mut self, is_it: impl Fn(&T) -> bool) -> Option<T> {
        let place = self.iter().position(is_it)?;
        let (entry, length) = self.entries.remove(place)?;
        self.bytes -= length;
        Some(entry)
    }

    pub fn front(&self) -> Option<&T> {
        self.iter().next()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &T> {
        self.entries.iter().map(|(entry, _)| entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[derive(Clone, Debug)]
    enum Step {
        Admit(usize),
        Finish,
        Cancel(prop::sample::Index),
        Close,
        Open,
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![
            30 => (0..100usize).prop_map(Step::Admit),
            10 => (60_000..70_000usize).prop_map(Step::Admit),
            6 => Just(Step::Finish),
            3 => any::<prop::sample::Index>().prop_map(Step::Cancel),
            1 => Just(Step::Close),
            4 => Just(Step::Open),
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn writes_get_one_turn_each_in_order_and_within_bounds(steps in prop::collection::vec(step(), 0..300)) {
            let offline = Code::DeviceOffline.because("");
            let (mut queue, mut open) = (Queue::closed(offline.clone()), false);
            let (mut waiting, mut served) = (Vec::<(usize, usize)>::new(), Vec::new());
            for (id, step) in steps.into_iter().enumerate() {
                match step {
                    Step::Admit(length) => {
                        let bytes = length + waiting.iter().map(|(_, length)| length).sum::<usize>();
                        let refusal = match () {
                            _ if length > LARGEST_WRITE => Some(Code::InvalidParam),
                            _ if !open => Some(Code::DeviceOffline),
                            _ if waiting.len() == MOST_WRITES || bytes > MOST_BYTES => Some(Code::QueueFull),
                            _ => None,
                        };
                        prop_assert_eq!(queue.admit(id, length).err().map(|error| error.code), refusal);
                        waiting.extend(refusal.is_none().then_some((id, length)));
                    }
                    Step::Finish if !waiting.is_empty() => {
                        let front = *queue.front().unwrap();
                        prop_assert_eq!(front, waiting.remove(0).0);
                        served.extend(queue.leave(|&id| id == front));
                    }
                    Step::Cancel(index) if !waiting.is_empty() => {
                        let (cancelled, _) = waiting.remove(index.index(waiting.len()));
                        prop_assert_eq!(queue.leave(|&id| id == cancelled), Some(cancelled));
                        prop_assert_eq!(queue.leave(|&id| id == cancelled), None);
                    }
                    Step::Close => (open, ()) = (false, queue.close(offline.clone())),
                    Step::Open => (open, ()) = (true, queue.open()),
                    _ => {}
                }
                prop_assert!(queue.iter().eq(waiting.iter().map(|(id, _)| id)));
            }
            prop_assert!(served.is_sorted_by(|a, b| a < b));
        }
    }
}
