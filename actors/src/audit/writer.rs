//! Appends records to one chain's newest segment, and starts the next when it is due.

use super::record::{FORMAT_VERSION, Frame, Header};
use super::segment::Segment;
use super::tail::{Tail, find_tail};
use super::{Chain, Head, Store};
use crate::events::Event;
use crate::os::{private_file, private_folder};
use jiff::Timestamp;
use serde::Serialize;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Retention deletes whole segments, so even a quiet device must start new ones.
const OLDEST_SEGMENT: Duration = Duration::from_secs(24 * 3600);

/// After an error, drop it: the next one finds out from the disk how much was written.
pub struct Writer {
    store: Arc<Store>,
    chain: Arc<Chain>,
    tail: Tail,
    open: Option<(Arc<File>, Instant)>,
}

impl Writer {
    pub fn resume(store: &Arc<Store>, chain: &Arc<Chain>) -> io::Result<Self> {
        let mut tail = find_tail(&chain.folder, Some(&chain.head()))?;
        // Those before the head are known only from when the chain was opened.
        let earlier = chain
            .interrupted
            .lock()
            .iter()
            .filter(|found| found.segment < chain.head().segment)
            .cloned()
            .collect::<Vec<_>>();
        tail.interrupted.splice(..0, earlier);
        Ok(Self { store: store.clone(), chain: chain.clone(), tail, open: None })
    }

    /// The last number in the log.
    pub fn recorded(&self) -> u64 {
        self.tail.head.seq
    }

    pub fn append(&mut self, events: &[Arc<Event>]) -> io::Result<()> {
        let Some(last) = events.last() else { return Ok(()) };
        crate::fault::point("audit", &self.chain.journal.name)?;
        self.store.spend(events.iter().map(|event| event.weight()).sum())?;
        let full = self.tail.head.offset >= self.store.settings().segment_bytes;
        if self.open.as_ref().is_some_and(|(_, since)| full || since.elapsed() > OLDEST_SEGMENT) {
            self.seal()?;
        }
        let file = match &self.open {
            Some((file, _)) => file.clone(),
            None => self.start_segment()?,
        };
        self.write(&file, events, last.last_seq())
    }

    pub fn seal(&mut self) -> io::Result<()> {
        let Some((file, _)) = self.open.take() else { return Ok(()) };
        self.write(&file, &[Frame::Seal { after_seq: self.recorded(), time: Timestamp::now() }], self.recorded())
    }

    fn start_segment(&mut self) -> io::Result<Arc<File>> {
        let (folder, head) = (self.chain.folder.clone(), self.tail.head.clone());
        private_folder(&folder)?;
        let mut index = head.segment + 1;
        for stub in Segment::list(&folder)?.iter().filter(|segment| segment.index > head.segment) {
            // A crash can leave a file with no whole line. Anything more is evidence, and stays.
            if stub.lines(0)?.next()?.is_some_and(|line| line.ends_with(b"\n")) {
                index = stub.index + 1;
            } else {
                stub.delete()?;
                self.tail.interrupted.retain(|found| found.segment != stub.index);
            }
        }
        let path = Segment::new(&folder, index, head.seq).path;
        let file = Arc::new(private_file().append(true).create_new(true).open(path)?);
        let header = Header {
            format_version: FORMAT_VERSION,
            broker_version: env!("CARGO_PKG_VERSION").into(),
            device: self.chain.journal.name.clone(),
            segment: index,
            after_seq: head.seq,
            time: Timestamp::now(),
            identity: self.chain.description(),
            previous: head.hash,
            interrupted: std::mem::take(&mut self.tail.interrupted),
        };
        self.tail.head = Head { segment: index, offset: 0, ..head };
        self.chain.needs_folder_sync();
        self.write(&file, &[Frame::Header(header.into())], head.seq)?;
        self.chain.interrupted.lock().clear();
        self.open = Some((file.clone(), Instant::now()));
        Ok(file)
    }

    fn write(&mut self, file: &Arc<File>, records: &[impl Serialize], seq: u64) -> io::Result<()> {
        let (head, mut lines) = (&mut self.tail.head, Vec::with_capacity(8 << 10));
        let hash = records.iter().try_fold(head.hash, |hash, record| hash.append(record, &mut lines))?;
        // Whole records of a write that fails are part of the chain too.
        (&**file).write_all(&lines).inspect_err(|_| self.chain.needs_sync(file))?;
        self.store.written.add(lines.len());
        (head.hash, head.seq, head.offset) = (hash, seq, head.offset + lines.len() as u64);
        self.chain.advance(head, file);
        Ok(())
    }
}
