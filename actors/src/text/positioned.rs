//! Text that remembers where in the event stream each of its bytes came from.

use std::borrow::Cow;
use std::ops::{Deref, Range};

#[derive(Clone, Debug, Default)]
pub struct Text {
    bytes: Vec<u8>,
    runs: Vec<Run>,
}

#[derive(Clone, Copy, Debug)]
struct Run {
    /// Where it ends in the text, and the number of its last byte.
    end: usize,
    seq: u64,
    /// Its bytes have consecutive numbers. Otherwise it is one character, all of which counts as having come last.
    verbatim: bool,
}

impl Text {
    /// `last_seq` is the number of the last of `bytes`.
    pub fn push(&mut self, bytes: &[u8], last_seq: u64) {
        self.bytes.extend_from_slice(bytes);
        let run = Run { end: self.bytes.len(), seq: last_seq, verbatim: true };
        match self.runs.last_mut() {
            _ if bytes.is_empty() => {}
            Some(last) if last.verbatim && last.seq + bytes.len() as u64 == last_seq => *last = run,
            _ => self.runs.push(run),
        }
    }

    /// Adds a character that stands for other bytes, or that came in pieces.
    pub fn push_character(&mut self, character: &[u8], last_seq: u64) {
        self.bytes.extend_from_slice(character);
        self.runs.push(Run { end: self.bytes.len(), seq: last_seq, verbatim: false });
    }

    /// Adds what `other` has from `offset` on.
    pub fn extend_from(&mut self, other: &Self, offset: usize) {
        let base = self.bytes.len();
        self.bytes.extend_from_slice(&other[offset..]);
        let runs = &other.runs[other.runs.partition_point(|run| run.end <= offset)..];
        self.runs.extend(runs.iter().map(|run| Run { end: base + run.end - offset, ..*run }));
    }

    /// The cursor that has consumed the text up to `offset`, which is above 0.
    pub fn cursor_at(&self, offset: usize) -> u64 {
        let run = self.runs[self.runs.partition_point(|run| run.end < offset)];
        run.seq - if run.verbatim { (run.end - offset) as u64 } else { 0 }
    }

    /// How much of the text `cursor` has consumed.
    pub fn offset_at(&self, cursor: u64) -> usize {
        let index = self.runs.partition_point(|run| run.seq <= cursor);
        let start = index.checked_sub(1).map_or(0, |previous| self.runs[previous].end);
        let within = self.runs.get(index).filter(|run| run.verbatim);
        within.map_or(start, |run| run.end.saturating_sub((run.seq - cursor) as usize).max(start))
    }

    pub fn drop_front(&mut self, length: usize) {
        self.bytes.drain(..length);
        self.runs.drain(..self.runs.partition_point(|run| run.end <= length));
        self.runs.iter_mut().for_each(|run| run.end -= length);
    }

    pub fn truncate(&mut self, length: usize) {
        let index = self.runs.partition_point(|run| run.end < length);
        let last = (length > 0).then(|| Run { end: length, seq: self.cursor_at(length), ..self.runs[index] });
        self.bytes.truncate(length);
        self.runs.truncate(index);
        self.runs.extend(last);
    }

    fn starts_character(&self, offset: usize) -> bool {
        self.bytes.get(offset).is_none_or(|byte| byte & 0xc0 != 0x80)
    }

    /// The last character boundary at or before `offset`.
    pub fn boundary(&self, offset: usize) -> usize {
        let offset = offset.min(self.len());
        (offset.saturating_sub(3)..=offset).rfind(|&at| self.starts_character(at)).unwrap_or(offset)
    }

    /// The first character boundary at or after `offset`.
    pub fn boundary_from(&self, offset: usize) -> usize {
        (offset..offset + 4).find(|&at| self.starts_character(at)).unwrap_or(offset)
    }

    pub fn string(&self, range: Range<usize>) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes[range])
    }

    /// At most `length` bytes of what comes before `end`.
    pub fn before(&self, end: usize, length: usize) -> Cow<'_, str> {
        self.string(self.boundary_from(end.saturating_sub(length)).min(end)..end)
    }
}

impl Deref for Text {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}
