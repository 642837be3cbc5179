//! Passes over records that cannot hold a match, by their bytes in the file and without parsing them.

use super::reader::bisect;
use super::record;
use super::segment::Segment;
use memchr::memmem::Finder;
use regex_automata::util::prefilter::Prefilter;
use regex_automata::{MatchKind, Span};
use regex_syntax::hir::Hir;
use regex_syntax::hir::literal::{ExtractKind, Extractor};
use std::io;
use std::path::Path;

/// One call reads no more than this.
const STRETCH: usize = 64 << 20;
const LONGEST_WORD: usize = 48;
const TEXT: &[u8] = br#""kind":"rx","text":""#;

/// Words of which every match holds one, and that are the same in JSON as in clean text.
pub struct Sieve {
    words: Prefilter,
    /// What cleaning would drop from between two letters: control characters, and so escape sequences.
    dropped: [Finder<'static>; 4],
}

impl Sieve {
    pub fn of(pattern: &Hir) -> Option<Self> {
        let words = [ExtractKind::Prefix, ExtractKind::Suffix].into_iter().find_map(|kind| {
            let is_plain = |byte: &&u8| matches!(byte, b' '..=b'~') && !b"\"\\".contains(byte);
            let literals = Extractor::new().kind(kind).extract(pattern);
            let words: Vec<Vec<u8>> = literals
                .literals()?
                .iter()
                .map(|literal| literal.as_bytes().iter().take_while(is_plain).take(LONGEST_WORD).copied().collect())
                .collect();
            words.iter().all(|word| word.len() >= 3).then(|| Prefilter::new(MatchKind::LeftmostFirst, &words))?
        })?;
        Some(Self { words, dropped: [&br"\u00"[..], br"\b", br"\f", b"\x7f"].map(Finder::new) })
    }

    fn catches(&self, bytes: &[u8]) -> bool {
        self.words.find(bytes, Span::from(0..bytes.len())).is_some()
            || self.dropped.iter().any(|sign| sign.find(bytes).is_some())
    }

    /// A cursor up to which nothing after `cursor` holds one of the words, or is missing.
    pub fn pass(&self, folder: &Path, cursor: u64) -> io::Result<u64> {
        let (mut segments, mut reached, mut read, mut seam) = (Segment::list(folder)?, cursor, 0, Vec::new());
        segments.drain(..segments.partition_point(|segment| segment.after_seq <= cursor).saturating_sub(1));
        for (index, segment) in segments.iter().enumerate() {
            let follows =
                if index == 0 { segment.after_seq <= cursor } else { segments[index - 1].index + 1 == segment.index };
            let lines = bisect(segment, cursor).and_then(|offset| segment.lines(offset)).ok().filter(|_| follows);
            let Some(mut lines) = lines else { return Ok(reached) };
            while let Some(line) = lines.next()? {
                let Some((seq, rest)) = record::split_seq(line) else { continue };
                (reached, read) = (reached.max(seq.saturating_sub(1)), read + line.len());
                let is_clear = match rest.strip_prefix(b",").unwrap_or(rest).strip_prefix(TEXT).and_then(text_of) {
                    Some(text) => {
                        // A word may begin in one record and end in another.
                        seam.extend(&text[..text.len().min(LONGEST_WORD)]);
                        let is_clear = !self.catches(&seam) && !self.catches(text);
                        if text.len() > LONGEST_WORD {
                            seam.extend(&text[text.len() - LONGEST_WORD..]);
                        }
                        seam.drain(..seam.len().saturating_sub(LONGEST_WORD));
                        is_clear
                    }
                    None => !record::is_kind(rest, "rx") && !record::is_kind(rest, "gap"),
                };
                if !is_clear || read > STRETCH {
                    return Ok(reached);
                }
            }
        }
        Ok(reached)
    }
}

/// A JSON string's content, as it is written, from just after its opening quote.
fn text_of(rest: &[u8]) -> Option<&[u8]> {
    let is_escaped = |at: usize| rest[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
    memchr::memchr_iter(b'"', rest).find(|&at| !is_escaped(at)).map(|end| &rest[..end])
}
