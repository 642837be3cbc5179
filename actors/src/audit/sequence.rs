//! Reserves sequence numbers on disk, so that none is given out twice however the broker ends.
//!
//! One reservation covers all devices. It is so large that receiving never has to wait for the next.

use crate::os::{private_file, read_if_present, replace_file, sync_filesystem};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Small enough for 100,000 crashes before a cursor outgrows a JavaScript number.
const BLOCK: u64 = 1 << 36;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Reservation {
    /// Numbers up to here may have been given out by a run that did not record them.
    floor: u64,
    /// No number above this has been given out.
    ceiling: u64,
    running: bool,
}

impl Reservation {
    /// Always of one length and within a sector, so that it is rewritten in place, whole, even on a full disk.
    fn encode(&self) -> io::Result<String> {
        Ok(format!("{:95}\n", serde_json::to_string(self)?))
    }
}

pub struct Sequence {
    file: File,
    saved: Reservation,
}

impl Sequence {
    pub fn open(path: &Path) -> io::Result<Self> {
        let saved = match read_if_present(path)? {
            Some(bytes) => serde_json::from_slice(&bytes).map_err(|error| {
                let path = path.display();
                io::Error::other(format!(
                    "{path} is damaged ({error}); restore it, or delete it to go on from the logs"
                ))
            })?,
            None => replace_file(path, Reservation::default().encode()?.as_bytes()).map(|()| Reservation::default())?,
        };
        let mut sequence = Self { file: private_file().write(true).open(path)?, saved };
        if saved.running {
            // The chains go on from what the last run wrote, and that will be signed, so it must be on the disk.
            sync_filesystem(&sequence.file)?;
        }
        let floor = if saved.running { saved.ceiling } else { saved.floor };
        sequence.save(Reservation { floor, ceiling: saved.ceiling.max(floor + BLOCK), running: true })?;
        Ok(sequence)
    }

    pub fn floor(&self) -> u64 {
        self.saved.floor
    }

    /// Keeps the reservation well ahead of `head`.
    pub fn cover(&mut self, head: u64) -> io::Result<()> {
        match head + BLOCK / 2 > self.saved.ceiling {
            true => self.save(Reservation { ceiling: head + BLOCK, ..self.saved }),
            false => Ok(()),
        }
    }

    /// Every number that was given out is in a log.
    pub fn close(&mut self) -> io::Result<()> {
        self.save(Reservation { running: false, ..self.saved })
    }

    fn save(&mut self, reservation: Reservation) -> io::Result<()> {
        self.file.write_all_at(reservation.encode()?.as_bytes(), 0)?;
        self.file.sync_data()?;
        self.saved = reservation;
        Ok(())
    }
}
