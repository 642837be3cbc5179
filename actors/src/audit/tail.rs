//! Where a chain goes on, and what a crash left behind.

use super::Head;
use super::record::{self, Interrupted};
use super::segment::Segment;
use std::io;
use std::path::Path;

#[derive(Clone, Debug, Default)]
pub struct Tail {
    pub head: Head,
    /// For the next header to declare.
    pub interrupted: Vec<Interrupted>,
}

/// Finds the end of the chain in `folder`, which is known to have reached `known`.
///
/// If the files fall short of that, the chain goes on from `known` all the same, so that the cut shows for ever.
pub fn find_tail(folder: &Path, known: Option<&Head>) -> io::Result<Tail> {
    let mut tail = Tail { head: known.cloned().unwrap_or_default(), interrupted: Vec::new() };
    let first = tail.head.segment;
    for segment in Segment::list(folder)?.iter().filter(|segment| segment.index >= first) {
        let scan = segment.scan(known.filter(|known| known.segment == segment.index), |_| {})?;
        // `known` is at the seal if the broker was stopped in good order.
        let is_as_known = scan.records == 0 && scan.rest.is_empty() && segment.index == first;
        if scan.looks_interrupted() && !(is_as_known && ends_with_seal(segment, scan.offset)?) {
            tail.interrupted.push(Interrupted { segment: segment.index, state: scan.fingerprint() });
        }
        if scan.offset > 0 {
            let seq = record::last_seq(&scan.last).unwrap_or(tail.head.seq);
            tail.head = Head { segment: segment.index, offset: scan.offset, seq, hash: scan.hash, ..tail.head };
        }
    }
    Ok(tail)
}

fn ends_with_seal(segment: &Segment, length: u64) -> io::Result<bool> {
    let (mut lines, mut is_seal) = (segment.lines(length.saturating_sub(256))?, false);
    while let Some(line) = lines.next()? {
        is_seal = matches!(record::frame(line), Some(record::Frame::Seal { .. }));
    }
    Ok(is_seal)
}
