//! One line of a segment: a JSON object whose last field is `hash`, which chains it to the line before.

use crate::events::{Body, Event};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use std::io;

pub const FORMAT_VERSION: u32 = 1;
/// Any other number is damage, and is not computed with.
const NUMBERS: std::ops::Range<u64> = 1..1 << 62;
const HASH_FIELD: &[u8] = b",\"hash\":\"";
const LINE_END: &[u8] = b"\"}\n";
/// The length of all that follows the hashed part of a line.
const TRAILER: usize = HASH_FIELD.len() + 64 + LINE_END.len();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hash(#[serde(with = "hex")] pub [u8; 32]);

impl Hash {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    fn hex(&self) -> [u8; 64] {
        let mut digits = [0; 64];
        hex::encode_to_slice(self.0, &mut digits).expect("two digits a byte");
        digits
    }

    fn then(&self, content: &[u8]) -> Self {
        Self(Sha256::new().chain_update(self.hex()).chain_update(content).finalize().into())
    }

    pub fn trailer(&self) -> Vec<u8> {
        [HASH_FIELD, &self.hex(), LINE_END].concat()
    }

    /// The hash of `line`, if it is the unaltered successor of this hash's line.
    pub fn check(&self, line: &[u8]) -> Option<Self> {
        let (content, trailer) = line.split_at(line.len().checked_sub(TRAILER)?);
        Some(self.then(content)).filter(|hash| hash.trailer() == trailer)
    }

    /// Adds `record` to `lines` as the successor of this hash's line, and returns its hash.
    pub fn append(&self, record: &impl Serialize, lines: &mut Vec<u8>) -> io::Result<Self> {
        let start = lines.len();
        serde_json::to_writer(&mut *lines, record)?;
        lines.pop();
        let hash = self.then(&lines[start..]);
        lines.extend(hash.trailer());
        Ok(hash)
    }
}

/// The first and the last record of a segment. They take no sequence number.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Frame {
    Header(Box<Header>),
    Seal { after_seq: u64, time: Timestamp },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Header {
    pub format_version: u32,
    pub broker_version: String,
    pub device: String,
    pub segment: u64,
    pub after_seq: u64,
    pub time: Timestamp,
    /// The path, USB identity and line settings, or the phone's serial and model.
    pub identity: Value,
    pub previous: Hash,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub interrupted: Vec<Interrupted>,
}

/// An earlier segment that was never sealed, as the broker found it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interrupted {
    pub segment: u64,
    /// The digest of its last good record's hash and of what follows that.
    pub state: Hash,
}

pub fn frame(line: &[u8]) -> Option<Frame> {
    line.starts_with(b"{\"kind\":").then(|| serde_json::from_slice(line).ok()).flatten()
}

pub fn event(line: &[u8]) -> Option<Event> {
    let event: Event = line.ends_with(LINE_END).then(|| serde_json::from_slice(line).ok())??;
    let gap = if let Body::Gap { from, to, .. } = event.body { [from, to] } else { [1, 1] };
    let are_numbers =
        gap.iter().chain([&event.seq]).all(|number| NUMBERS.contains(number)) && event.mono_us < NUMBERS.end;
    // An arrival can be 50 days after its event.
    (are_numbers && event.time.checked_add(SignedDuration::from_hours(1200)).is_ok()).then_some(event)
}

/// An event's number and the rest of its line, without parsing that.
pub fn split_seq(line: &[u8]) -> Option<(u64, &[u8])> {
    let rest = line.strip_prefix(b"{\"seq\":")?;
    let (digits, rest) = rest.split_at(memchr::memchr(b',', rest)?);
    Some((str::from_utf8(digits).ok()?.parse().ok().filter(|seq| NUMBERS.contains(seq))?, rest))
}

/// `rest` is what `split_seq` left of a line.
pub fn is_kind(rest: &[u8], kind: &str) -> bool {
    rest.strip_prefix(b",\"kind\":\"")
        .and_then(|rest| rest.strip_prefix(kind.as_bytes()))
        .is_some_and(|rest| rest.starts_with(b"\""))
}

/// The last number in use once `line` has been written.
pub fn last_seq(line: &[u8]) -> Option<u64> {
    match frame(line) {
        Some(Frame::Header(header)) => Some(header.after_seq),
        Some(Frame::Seal { after_seq, .. }) => Some(after_seq),
        None => event(line).map(|event| event.last_seq()),
    }
}
