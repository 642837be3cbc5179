//! Recognises the echo of a write in clean text, so that a wait for the reply does not match the command. No I/O.
//!
//! White space is ignored, because terminals wrap long lines. A kernel message may land in the middle.

use crate::text::Text;
use std::ops::RangeInclusive;

/// An echo this long is one wherever it starts, and even if the board dropped its first character.
const UNMISTAKABLE: usize = 10;
/// After this much other text, no echo is coming.
const PATIENCE: usize = 64 << 10;

struct Line {
    letters: Vec<u8>,
    /// It was sent with a line end, which is then echoed too.
    entered: bool,
}

#[derive(Debug, PartialEq)]
pub enum Judgement {
    Reply,
    /// Part of an echo, which ends at this cursor.
    Echo(u64),
    /// Part of what may turn out to be an echo.
    Undecided,
}

#[derive(Default)]
pub struct EchoTracker {
    lines: Vec<Line>,
    /// How many lines have been echoed. What is typed ahead of a shell comes back twice: from the tty, then after the prompt.
    echoed: usize,
    position: usize,
    /// The stretches of the echo in progress, and whether the last goes on.
    open: Vec<RangeInclusive<u64>>,
    joined: bool,
    /// The kernel message that is interrupting it.
    message: Option<Vec<u8>>,
    /// The last letter before here on this line.
    previous: Option<u8>,
    spans: Vec<(RangeInclusive<u64>, bool)>,
    first_end: Option<u64>,
    budget: usize,
    seen: u64,
}

impl EchoTracker {
    pub fn new(sent: &[u8]) -> Self {
        let line = |line: &str| Line {
            letters: line.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect(),
            entered: line.ends_with('\n'),
        };
        let lines =
            crate::text::clean(sent).split_inclusive('\n').map(line).filter(|l| !l.letters.is_empty()).collect();
        Self { lines, budget: 4 * sent.len() + PATIENCE, ..Self::default() }
    }

    fn line(&self) -> Option<&Line> {
        let going = self.echoed < 2 * self.lines.len() && self.budget > 0;
        going.then(|| &self.lines[self.echoed % self.lines.len()])
    }

    /// Looks at the part of `text` that is new.
    pub fn observe(&mut self, text: &Text) {
        for offset in text.offset_at(self.seen)..text.len() {
            if self.line().is_none() {
                return self.abandon();
            }
            self.budget -= 1;
            self.seen = text.cursor_at(offset + 1);
            self.step(text[offset], self.seen);
        }
    }

    fn step(&mut self, byte: u8, seq: u64) {
        let (next, entered) =
            self.line().map_or((None, false), |line| (line.letters.get(self.position).copied(), line.entered));
        match &mut self.message {
            Some(_) if byte == b'\n' => self.message = None,
            Some(stamp) if stamp.ends_with(b"]") => {}
            Some(stamp) if b" 0123456789.]".contains(&byte) => stamp.push(byte),
            Some(_) => self.abandon(),
            None if self.position == 0 => self.begin(byte, seq),
            None if next == Some(byte) => self.advance(self.position + 1, seq),
            None if next.is_none() && entered && byte == b'\n' => self.confirm(),
            None if byte.is_ascii_whitespace() => {}
            None if byte == b'[' => (self.message, self.joined) = (Some(Vec::new()), false),
            None => {
                self.abandon();
                self.begin(byte, seq);
            }
        }
        if byte != b' ' {
            self.previous = Some(byte).filter(|&byte| byte != b'\n');
        }
    }

    fn begin(&mut self, byte: u8, seq: u64) {
        let Some(Line { letters, .. }) = self.line() else { return };
        let (long, after_prompt) =
            (letters.len() >= UNMISTAKABLE, self.previous.is_some_and(|p| b"#$>%]".contains(&p)));
        let in_place = after_prompt || (self.echoed < self.lines.len() && (long || self.previous.is_none()));
        if in_place && letters[0] == byte {
            self.advance(1, seq);
        } else if in_place && long && letters[1] == byte {
            self.advance(2, seq);
        }
    }

    fn advance(&mut self, position: usize, seq: u64) {
        match self.open.last_mut() {
            Some(last) if self.joined => *last = *last.start()..=seq,
            _ => self.open.push(seq..=seq),
        }
        (self.position, self.joined) = (position, true);
        if self.line().is_some_and(|line| !line.entered && position == line.letters.len()) {
            self.confirm();
        }
    }

    fn confirm(&mut self) {
        let entered = self.line().is_some_and(|line| line.entered);
        self.first_end = self.first_end.or(self.open.last().filter(|_| entered).map(|span| *span.end()));
        self.spans.extend(self.open.drain(..).map(|span| (span, entered)));
        self.echoed += 1;
        self.abandon();
    }

    fn abandon(&mut self) {
        self.open.clear();
        (self.position, self.message) = (0, None);
    }

    /// The board has gone quiet: what is in progress was the echo if it is whole, and otherwise was not.
    pub fn decide(&mut self) {
        match self.line().is_some_and(|line| self.position == line.letters.len()) {
            true => self.confirm(),
            false => self.abandon(),
        }
    }

    /// Judges a match by its first and last numbers.
    pub fn judge(&self, first: u64, last: u64) -> Judgement {
        // Keys sent without Enter may only happen to begin the reply, as `v` does `version`.
        let covers = |(span, entered): &&(RangeInclusive<u64>, bool)| {
            span.contains(&first) && (*entered || span.contains(&last))
        };
        match self.spans.get(self.spans.partition_point(|(span, _)| *span.end() < first)).filter(covers) {
            Some((span, _)) => Judgement::Echo(*span.end()),
            None if self.open.iter().any(|span| span.contains(&first)) => Judgement::Undecided,
            None => Judgement::Reply,
        }
    }

    /// The end of the first line's echo. What follows may be that line's output.
    pub fn end(&self) -> Option<u64> {
        self.first_end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Judges each occurrence of `needle`.
    fn judge(sent: &str, received: &str, needle: &str) -> String {
        let (mut tracker, mut text) = (EchoTracker::new(sent.as_bytes()), Text::default());
        for (seq, byte) in (1..).zip(received.bytes()) {
            text.push(&[byte], seq);
            tracker.observe(&text);
        }
        let letter = |(start, _)| match tracker.judge(start as u64 + 1, (start + needle.len()) as u64) {
            Judgement::Reply => 'R',
            Judgement::Echo(_) => 'E',
            Judgement::Undecided => '?',
        };
        received.match_indices(needle).map(letter).collect()
    }

    #[test]
    fn the_echo_is_told_from_the_reply() {
        let command = "sleep 1; echo DONE\n";
        for (sent, received, needle, expected) in [
            (command, "sleep 1; echo DONE\nDONE\n", "DONE", "ER"),
            (command, "sleep 1; echo DONE", "DONE", "?"),
            (command, "sleep 1; ec\nho DONE\nDONE\n", "DONE", "ER"),
            (command, "leep 1; echo DONE\nDONE\n", "DONE", "ER"),
            (command, "slee[  1.25] test DONE\np 1; echo DONE\nDONE\n", "DONE", "RER"),
            (command, "busy sleep 1; echo DONE\n# sleep 1; echo DONE\nDONE\n", "DONE", "EER"),
            (command, "DONE\n", "DONE", "R"),
            ("echo a\necho b\n", "echo a\na\n# echo b\nb\n", "b", "ER"),
            ("ping\n", "got ping\n", "ping", "R"),
            ("ping 1;\n", "pong 1;\n", "pong 1;", "R"),
            ("hello\n", "hello\nhello\n", "hello", "ER"),
            ("v", "version 1\n", "version", "R"),
            ("y", "y\nyes\n", "y", "ER"),
        ] {
            assert_eq!(judge(sent, received, needle), expected, "{sent:?} answered by {received:?}");
        }
    }
}
