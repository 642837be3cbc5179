//! Replaces secrets with `*`, byte for byte, in what is sent and in its immediate echo.

use memchr::memmem;
use std::time::{Duration, Instant};

/// A shorter run of received bytes that occurs in a secret is taken for chance.
const TELLING_RUN: usize = 4;
/// How many bytes of a secret a board may drop and still have the rest of the echo recognised.
const LOOK_AHEAD: usize = 64;
/// How long an echo may keep us waiting while the board prints other things.
const ECHO_WINDOW: Duration = Duration::from_secs(2);
const MOST_ECHOES: usize = 16;

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

/// Masks every occurrence of `secret` in `bytes`.
pub fn mask_within(bytes: &mut [u8], secret: &[u8]) {
    for start in memmem::find_iter(bytes, secret).collect::<Vec<_>>() {
        bytes[start..start + secret.len()].fill(b'*');
    }
}

#[derive(Default)]
pub struct Masker {
    /// A line was begun at a password prompt and has not been ended.
    typing_password: bool,
    echoes: Vec<Echo>,
}

impl Masker {
    /// What may be shown of `bytes`.
    pub fn shown(&self, bytes: &[u8], secret: bool, at_prompt: bool, password: Option<&[u8]>) -> Vec<u8> {
        let mut shown = bytes.to_vec();
        if let Some(password) = password {
            mask_within(&mut shown, password);
        }
        let hidden = match (secret, at_prompt || self.typing_password) {
            (true, _) => bytes.iter().rposition(|byte| !is_line_end(byte)).map_or(0, |last| last + 1),
            (_, true) => bytes.iter().position(is_line_end).unwrap_or(bytes.len()),
            _ => 0,
        };
        shown[..hidden].fill(b'*');
        shown
    }

    /// Call before `bytes` leave, so that the echo of what `shown` hides is hidden too.
    pub fn sending(&mut self, bytes: &[u8], shown: &[u8], at_prompt: bool) {
        let continued = self.typing_password;
        let at_prompt = at_prompt || continued;
        // Ctrl-C and Ctrl-D leave a prompt as Enter does.
        self.typing_password = at_prompt && !bytes.iter().any(|byte| is_line_end(byte) || matches!(byte, 3 | 4));
        if bytes == shown {
            return;
        }
        let secret = bytes.iter().zip(shown).filter(|(byte, shown)| **shown == b'*' && !is_line_end(byte));
        let secret = secret.map(|(byte, _)| *byte);
        let full = self.echoes.len() == MOST_ECHOES;
        match self.echoes.last_mut() {
            Some(last) if continued || full => last.extend(secret),
            _ => self.echoes.push(Echo { secret: secret.collect(), at_prompt, ..Echo::default() }),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.echoes.is_empty()
    }

    /// Whether a few bytes are being held back until the next show if they are an echo.
    pub fn is_holding(&self) -> bool {
        self.echoes.iter().any(|echo| !echo.held.is_empty())
    }

    /// What may be shown of received `bytes`. With `quiet`, no more are coming soon, so nothing is held back.
    pub fn receive(&mut self, bytes: &[u8], quiet: bool, now: Instant) -> Vec<u8> {
        let shown = self.echoes.iter_mut().fold(bytes.to_vec(), |bytes, echo| echo.filter(&bytes, quiet, now));
        self.echoes.retain(|echo| !echo.is_over());
        shown
    }
}

/// Looks for the echo of one secret, which may come slowly, in pieces, or with bytes missing.
#[derive(Default)]
struct Echo {
    secret: Vec<u8>,
    /// How much of the secret has come back.
    seen: usize,
    in_run: bool,
    held: Vec<u8>,
    at_prompt: bool,
    /// The board has printed a `[` on this line, as a kernel message does.
    interrupted: bool,
    closes: Option<Instant>,
}

impl Echo {
    fn extend(&mut self, more: impl Iterator<Item = u8>) {
        // Nothing this far back is still being echoed, and a stream of secrets must not grow the buffer for ever.
        let stale = self.secret.len().saturating_sub(1 << 20).max(self.seen);
        self.secret.drain(..stale);
        self.secret.extend(more);
        (self.seen, self.closes) = (0, None);
    }

    fn is_over(&self) -> bool {
        self.seen == self.secret.len()
    }

    fn filter(&mut self, bytes: &[u8], quiet: bool, now: Instant) -> Vec<u8> {
        let mut shown = Vec::with_capacity(bytes.len() + TELLING_RUN);
        if self.closes.is_some_and(|closes| now > closes) {
            self.close(&mut shown);
        }
        let seen = self.seen;
        bytes.iter().for_each(|&byte| self.step(byte, &mut shown));
        if quiet && !self.held.is_empty() && self.secret[self.seen..].starts_with(&self.held) {
            self.confirm(0, &mut shown);
        } else if quiet {
            shown.append(&mut self.held);
        }
        // The clock starts when the board speaks: one that is busy echoes late.
        if self.seen > seen || (self.closes.is_none() && !bytes.is_empty()) {
            self.closes = Some(now + ECHO_WINDOW);
        }
        shown
    }

    fn step(&mut self, byte: u8, shown: &mut Vec<u8>) {
        if self.is_over() {
            return shown.push(byte);
        }
        self.held.push(byte);
        if self.in_run && self.secret[self.seen] == byte {
            return self.confirm(0, shown);
        }
        self.in_run = false;
        let rest = &self.secret[self.seen..];
        let ahead = &rest[..rest.len().min(LOOK_AHEAD)];
        let offset = loop {
            match memmem::find(ahead, &self.held) {
                Some(offset) => break offset,
                None => shown.push(self.held.remove(0)),
            }
        };
        if self.held.len() == TELLING_RUN.min(rest.len()) {
            return self.confirm(offset, shown);
        }
        // A password prompt that ends its line has taken the secret without echoing it.
        match byte {
            b'[' => self.interrupted = true,
            b'\n' if self.at_prompt && self.seen == 0 && !self.interrupted => self.close(shown),
            b'\n' => self.interrupted = false,
            _ => {}
        }
    }

    fn confirm(&mut self, offset: usize, shown: &mut Vec<u8>) {
        self.seen += offset + self.held.len();
        self.in_run = true;
        shown.extend(self.held.drain(..).map(|_| b'*'));
    }

    fn close(&mut self, shown: &mut Vec<u8>) {
        shown.append(&mut self.held);
        self.seen = self.secret.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn after_sending(sent: &str, at_prompt: bool, received: &str, size: usize) -> String {
        let (mut masker, now) = (Masker::default(), Instant::now());
        let shown = masker.shown(sent.as_bytes(), !at_prompt, at_prompt, None);
        masker.sending(sent.as_bytes(), &shown, at_prompt);
        let mut shown: Vec<u8> = received.as_bytes().chunks(size).flat_map(|c| masker.receive(c, false, now)).collect();
        shown.extend(masker.receive(b"", true, now));
        String::from_utf8(shown).unwrap()
    }

    #[test]
    fn the_echo_is_masked_however_it_is_broken_up() {
        for (at_prompt, received, shown) in [
            (false, "hunter2-x\r\nhunter2-x: not found", "*********\r\nhunter2-x: not found"),
            (false, "busy\r\nhunter2-x\r\n", "busy\r\n*********\r\n"),
            (false, "hunte[ 1.0] eth0 up\r\nr2-x\r\n", "*****[ 1.0] eth0 up\r\n****\r\n"),
            (false, "hunter2\r\r\n-x\r\n", "*******\r\r\n**\r\n"),
            (false, "unter2-x\r\n", "********\r\n"),
            (true, "[ 1.0] eth0 up\r\nhunter2-x\r\n", "[ 1.0] eth0 up\r\n*********\r\n"),
            (true, "\r\nhunter2-x@host:~# ", "\r\nhunter2-x@host:~# "),
            (false, "hung task\r\n", "hung task\r\n"),
        ] {
            for size in 1..12 {
                assert_eq!(after_sending("hunter2-x\n", at_prompt, received, size), shown);
            }
        }
    }

    #[test]
    fn a_password_typed_key_by_key_is_masked_until_enter() {
        let mut masker = Masker::default();
        let mut press = |key: &[u8], at_prompt| {
            let shown = masker.shown(key, false, at_prompt, None);
            masker.sending(key, &shown, at_prompt);
            shown
        };
        let shown = [press(b"a", true), press(b"b", false), press(b"c\rl", false), press(b"s", false)];
        assert_eq!(shown.concat(), b"***\rls");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_byte_is_lost_or_moved(secret in "[a-c]{1,9}", received in "[a-d\r\n]{0,40}", size in 1..9usize) {
            let shown = after_sending(&secret, false, &received, size);
            prop_assert_eq!(shown.len(), received.len());
            prop_assert!(shown.bytes().zip(received.bytes()).all(|(shown, byte)| shown == byte || shown == b'*'));
        }
    }
}
