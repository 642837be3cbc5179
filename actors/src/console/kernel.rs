//! Takes the kernel's messages out of a console's bytes, wherever they land: within a line, a line end or a character.

use std::time::{Duration, Instant};

/// `[123456789.123456]`, and a little more.
const LONGEST_STAMP: usize = 24;
const LONGEST_MESSAGE: usize = 2048;
/// How far a message's stamp may be from the time at which it is heard.
const SLACK_S: f64 = 2.0;

pub trait Sink {
    /// `seq` is the number of the first of `bytes`.
    fn console(&mut self, bytes: &[u8], seq: u64);
    /// Whether the line that `stamp` opens is the kernel's own, and not a program's copy of an old one.
    fn is_live(&mut self, stamp: &[u8], seconds: f64) -> bool;
    /// A whole message, without its line end. `seq` is the number of its last byte.
    fn message(&mut self, message: &[u8], seq: u64);
}

#[derive(Default)]
pub struct Splitter {
    /// A message, or what may be the start of a stamp.
    held: Vec<u8>,
    held_seq: u64,
    in_message: bool,
}

enum Stamp {
    Whole { length: usize, seconds: f64 },
    Partial,
    No,
}

/// `[    3.731745]`
fn parse_stamp(bytes: &[u8]) -> Stamp {
    let start = 1 + bytes[1..].iter().take_while(|&&byte| byte == b' ').count();
    let point = start + bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (rest, shape) = (&bytes[point..], b".000000]");
    let fits =
        rest.iter().zip(shape).all(|(byte, wanted)| byte == wanted || (*wanted == b'0' && byte.is_ascii_digit()));
    if !fits || point + shape.len() > LONGEST_STAMP || (point == start && !rest.is_empty()) {
        return Stamp::No;
    } else if rest.len() < shape.len() {
        return Stamp::Partial;
    }
    let digits = bytes[start..point + 7].iter().filter(|byte| byte.is_ascii_digit());
    let micros = digits.fold(0.0, |sum, digit| sum * 10.0 + f64::from(digit - b'0'));
    Stamp::Whole { length: point + shape.len(), seconds: micros / 1e6 }
}

impl Splitter {
    /// What has come and may yet turn out to be the console's.
    pub fn undecided(&self) -> &[u8] {
        if self.in_message { &[] } else { &self.held }
    }

    pub fn feed(&mut self, bytes: &[u8], first_seq: u64, sink: &mut impl Sink) {
        let mut at = 0;
        while at < bytes.len() {
            let (rest, seq) = (&bytes[at..], first_seq + at as u64);
            at += if self.in_message {
                self.continue_message(rest, seq, sink)
            } else if !self.held.is_empty() {
                self.continue_stamp(rest, sink)
            } else if rest[0] == b'[' {
                self.held.push(b'[');
                self.held_seq = seq;
                1
            } else {
                let length = memchr::memchr(b'[', rest).unwrap_or(rest.len());
                sink.console(&rest[..length], seq);
                length
            };
        }
    }

    fn continue_stamp(&mut self, rest: &[u8], sink: &mut impl Sink) -> usize {
        let known = self.held.len();
        self.held.extend_from_slice(&rest[..rest.len().min(LONGEST_STAMP)]);
        let length = match parse_stamp(&self.held) {
            Stamp::Partial => return self.held.len() - known,
            Stamp::No => known,
            Stamp::Whole { length, seconds } => {
                self.in_message = sink.is_live(&self.held[..length], seconds);
                length
            }
        };
        self.held.truncate(length);
        if !self.in_message {
            sink.console(&self.held, self.held_seq);
            self.held.clear();
        }
        length - known
    }

    fn continue_message(&mut self, rest: &[u8], seq: u64, sink: &mut impl Sink) -> usize {
        let rest = &rest[..rest.len().min(LONGEST_MESSAGE - self.held.len())];
        let length = memchr::memchr(b'\n', rest).map_or(rest.len(), |newline| newline + 1);
        self.held.extend_from_slice(&rest[..length]);
        if self.held.ends_with(b"\n") || self.held.len() == LONGEST_MESSAGE {
            sink.message(self.held.trim_ascii_end(), seq + length as u64 - 1);
            self.held.clear();
            self.in_message = false;
        }
        length
    }
}

/// The newest stamp that is known to have been live, and when it was heard.
#[derive(Clone, Copy)]
pub struct Clock {
    pub seconds: f64,
    pub heard: Instant,
}

impl Clock {
    /// Whether a message with this stamp is new, and would have been made just now.
    pub fn is_fresh(&self, seconds: f64, now: Instant) -> bool {
        let passed = (now - self.heard).as_secs_f64();
        seconds > self.seconds && (seconds - self.seconds - passed).abs() < SLACK_S + passed / 1000.0
    }

    /// Whether the kernel has been printing lately.
    pub fn is_noisy(&self, now: Instant) -> bool {
        now - self.heard < Duration::from_millis(500)
    }
}
