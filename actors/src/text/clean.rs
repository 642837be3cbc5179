//! Clean text: no escape sequences or control characters, `\n` for every line end, valid UTF-8.
//!
//! A line feed ends any sequence and resets all state, so decoding can begin after any one of them.

use super::Text;

/// A sequence that is still open after this many bytes was line noise, and the text goes on.
pub const LONGEST_SEQUENCE: usize = 2048;
const ESC: u8 = 0x1b;
const REPLACEMENT: &[u8] = "\u{fffd}".as_bytes();

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Ground,
    Escape,
    /// After `ESC (` and the like.
    Intermediate,
    Csi,
    /// OSC, DCS and their kin, which run up to BEL or `ESC \`.
    String,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Line {
    #[default]
    Empty,
    Started,
    /// A carriage return ended it, so the line feed that follows is the same line end.
    Returned,
}

#[derive(Clone, Default)]
pub struct Cleaner {
    mode: Mode,
    sequence_length: usize,
    line: Line,
    /// The start of a character whose end has not come.
    partial: Vec<u8>,
    partial_seq: u64,
}

impl Cleaner {
    /// `seq` is the number of the first of `bytes`.
    pub fn feed(&mut self, bytes: &[u8], seq: u64, text: &mut Text) {
        let mut at = 0;
        while at < bytes.len() {
            let (rest, seq) = (&bytes[at..], seq + at as u64);
            at += if !self.partial.is_empty() {
                self.continue_character(rest[0], seq, text)
            } else if is_control(rest[0]) {
                self.control(rest[0], seq, text);
                1
            } else if self.mode != Mode::Ground {
                self.continue_sequence(rest[0])
            } else {
                self.printable(rest, seq, text)
            };
        }
    }

    fn printable(&mut self, rest: &[u8], seq: u64, text: &mut Text) -> usize {
        let run = &rest[..printable_length(rest)];
        self.line = Line::Started;
        if run.is_ascii() {
            text.push(run, seq + run.len() as u64 - 1);
            return run.len();
        }
        let mut next = seq;
        for piece in run.utf8_chunks() {
            next += piece.valid().len() as u64;
            text.push(piece.valid().as_bytes(), next.saturating_sub(1));
            next += piece.invalid().len() as u64;
            if next == seq + rest.len() as u64 && is_unfinished(piece.invalid()) {
                (self.partial, self.partial_seq) = (piece.invalid().to_vec(), next - 1);
            } else if !piece.invalid().is_empty() {
                text.push_character(REPLACEMENT, next - 1);
            }
        }
        run.len()
    }

    fn continue_character(&mut self, byte: u8, seq: u64, text: &mut Text) -> usize {
        self.partial.push(byte);
        if is_unfinished(&self.partial) {
            self.partial_seq = seq;
            return 1;
        }
        let whole = str::from_utf8(&self.partial).is_ok();
        match whole {
            true => text.push_character(&self.partial, seq),
            false => text.push_character(REPLACEMENT, self.partial_seq),
        }
        self.partial.clear();
        usize::from(whole)
    }

    fn control(&mut self, byte: u8, seq: u64, text: &mut Text) {
        match (byte, self.line) {
            (ESC, _) => (self.mode, self.sequence_length) = (Mode::Escape, 0),
            (b'\n', line) => {
                if line != Line::Returned {
                    text.push(b"\n", seq);
                }
                (self.mode, self.line) = (Mode::Ground, Line::Empty);
            }
            (b'\r', Line::Started) => {
                text.push(b"\n", seq);
                self.line = Line::Returned;
            }
            (0x07, _) if self.mode == Mode::String => self.mode = Mode::Ground,
            // CAN and SUB abort a sequence.
            (0x18 | 0x1a, _) => self.mode = Mode::Ground,
            _ => {}
        }
    }

    fn continue_sequence(&mut self, byte: u8) -> usize {
        self.sequence_length += 1;
        let (mode, consumed) = match (self.mode, byte) {
            _ if self.sequence_length > LONGEST_SEQUENCE => (Mode::Ground, 0),
            (Mode::String, _) | (Mode::Escape, b']' | b'P' | b'X' | b'^' | b'_') => (Mode::String, 1),
            (_, 0x80..) => (Mode::Ground, 0),
            (Mode::Escape, b'[') | (Mode::Csi, 0x20..=0x3f) => (Mode::Csi, 1),
            (Mode::Escape | Mode::Intermediate, 0x20..=0x2f) => (Mode::Intermediate, 1),
            _ => (Mode::Ground, 1),
        };
        self.mode = mode;
        consumed
    }
}

/// The clean text of bytes that stand alone.
pub fn clean(bytes: &[u8]) -> String {
    let mut text = Text::default();
    Cleaner::default().feed(bytes, 1, &mut text);
    text.string(0..text.len()).into_owned()
}

fn is_control(byte: u8) -> bool {
    ((byte < 0x20) & (byte != b'\t')) | (byte == 0x7f)
}

fn printable_length(bytes: &[u8]) -> usize {
    // Whole blocks without a branch per byte, which the compiler turns into vector code.
    let is_plain = |block: &&[u8; 16]| !block.iter().fold(false, |any, &byte| any | is_control(byte));
    let plain = bytes.as_chunks::<16>().0.iter().take_while(is_plain).count() * 16;
    plain + bytes[plain..].iter().take_while(|&&byte| !is_control(byte)).count()
}

fn is_unfinished(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_err_and(|error| error.error_len().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn sequences_vanish_and_line_ends_become_newlines() {
        for (bytes, text) in [
            (&b"\x1b[0;32mok\x1b[0m\r\n"[..], "ok\n"),
            (b"\x1b[?2004hroot# \x1b[6n", "root# "),
            (b"\x1b]3008;start=1;user=root\x1b\\a\x1b]0;title\x07b", "ab"),
            (b"a\r\r\nb\n\rc\rd\r\n\r\ne", "a\nb\nc\nd\n\ne"),
            (b"ls\r\n\x1b[?2004l\rfile\r\n", "ls\nfile\n"),
            (b"\x1b(Ba\0\x07\tb", "a\tb"),
            (b"a\xffb\xe6\xb8\xa9\xe6\xb8c", "a\u{fffd}b温\u{fffd}c"),
            (b"\x1b]never ended\nlogin: ", "\nlogin: "),
        ] {
            assert_eq!(clean(bytes), text);
        }
    }

    #[test]
    fn an_endless_sequence_swallows_a_bounded_amount() {
        let text = clean(&[b"\x1b]", &[b'x'; 10_000][..]].concat());
        assert!(text.len() >= 10_000 - LONGEST_SEQUENCE);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_chunking_gives_the_same_text_at_the_same_places(
            pieces in prop::collection::vec(prop::sample::select(vec![
                &b"ab"[..], b"\r", b"\n", b"\x1b", b"[", b"]", b"1;", b"m", b"\x07", b"\xff", b"\xe6", b"\xb8", "温😀".as_bytes(),
            ]), 0..40),
            size in 1..9usize,
        ) {
            let bytes = pieces.concat();
            let (mut whole, mut parts, mut cleaner) = (Text::default(), Text::default(), Cleaner::default());
            Cleaner::default().feed(&bytes, 10, &mut whole);
            for (index, chunk) in bytes.chunks(size).enumerate() {
                cleaner.feed(chunk, 10 + (index * size) as u64, &mut parts);
            }
            let text = str::from_utf8(&whole).unwrap();
            prop_assert_eq!(&*whole, &*parts);
            for (start, character) in text.char_indices() {
                let end = start + character.len_utf8();
                prop_assert_eq!(whole.cursor_at(end), parts.cursor_at(end));
                prop_assert_eq!(parts.offset_at(parts.cursor_at(end)), end);
            }
        }
    }
}
