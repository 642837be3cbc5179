//! Replaces secrets with `*`, byte for byte, in what is sent and in its immediate echo.

use memchr::memmem;
use std::time::{Duration, Instant};

/// A run of received bytes is an echo if this many are from where the echo is expected in the secret, or this many from anywhere.
const TELLING_RUN: usize = 4;
const TELLING_STRAY_RUN: usize = 8;
/// How many bytes a board may drop within an echo, and how far ahead in a secret a stray run is looked for.
const DROPPED: usize = 8;
const LOOK_AHEAD: usize = 4096;
/// How long an echo may keep us waiting while the board prints other things.
const ECHO_WINDOW: Duration = Duration::from_secs(2);
/// How long a busy shell may take to get to what was typed ahead, and echo it a second time.
const SECOND_WINDOW: Duration = Duration::from_secs(600);
const MOST_ECHOES: usize = 16;

/// What the console was showing when a write began.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Setting {
    PasswordPrompt,
    Prompt,
    #[default]
    Other,
}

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
    pub fn shown(&self, bytes: &[u8], secret: bool, setting: Setting, password: Option<&[u8]>) -> Vec<u8> {
        let mut shown = bytes.to_vec();
        if let Some(password) = password {
            mask_within(&mut shown, password);
        }
        let hidden = match (secret, setting == Setting::PasswordPrompt || self.typing_password) {
            (true, _) => bytes.iter().rposition(|byte| !is_line_end(byte)).map_or(0, |last| last + 1),
            (_, true) => bytes.iter().position(is_line_end).unwrap_or(bytes.len()),
            _ => 0,
        };
        shown[..hidden].fill(b'*');
        shown
    }

    /// Call before `bytes` leave, so that the echo of what `shown` hides is hidden too.
    pub fn sending(&mut self, bytes: &[u8], shown: &[u8], setting: Setting) {
        let continued = self.typing_password;
        let setting = if continued { Setting::PasswordPrompt } else { setting };
        // Ctrl-C and Ctrl-D leave a prompt as Enter does.
        self.typing_password =
            setting == Setting::PasswordPrompt && !bytes.iter().any(|byte| is_line_end(byte) || matches!(byte, 3 | 4));
        if bytes == shown {
            return;
        }
        let secret = bytes.iter().zip(shown).filter(|(byte, shown)| **shown == b'*' && !is_line_end(byte));
        let secret = secret.map(|(byte, _)| *byte);
        if self.echoes.len() == MOST_ECHOES
            && let Some(dormant) = self.echoes.iter().position(|echo| echo.second)
        {
            self.echoes.remove(dormant);
        }
        let full = self.echoes.len() == MOST_ECHOES;
        match self.echoes.last_mut() {
            Some(last) if continued || full => last.extend(secret),
            _ => self.echoes.push(Echo { secret: secret.collect(), setting, ..Echo::default() }),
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
        self.echoes.retain(|echo| !echo.over);
        shown
    }
}

/// Looks for the echo of one secret, which may come slowly, in pieces, redrawn, or with bytes missing.
#[derive(Default)]
struct Echo {
    secret: Vec<u8>,
    setting: Setting,
    /// How far the echo has got from the secret's start. Runs from elsewhere in it may be chance, and do not move this.
    seen: usize,
    /// Where in the secret the run that is being masked goes on, and whether that run is the one that moves `seen`.
    run: Option<(usize, bool)>,
    held: Vec<u8>,
    /// The tty has echoed it all. The shell will again, after its next prompt.
    second: bool,
    /// What this line has had: a `[`, as a kernel message does, and the end of a prompt.
    interrupted: bool,
    prompted: bool,
    closes: Option<Instant>,
    over: bool,
}

impl Echo {
    fn extend(&mut self, more: impl Iterator<Item = u8>) {
        // Nothing this far back is still being echoed, and a stream of secrets must not grow the buffer for ever.
        let stale = self.secret.len().saturating_sub(1 << 20).max(self.seen);
        self.secret.drain(..stale);
        self.secret.extend(more);
        (self.seen, self.run, self.closes, self.second) = (0, None, None, false);
    }

    fn filter(&mut self, bytes: &[u8], quiet: bool, now: Instant) -> Vec<u8> {
        let (mut shown, progress) = (Vec::with_capacity(bytes.len() + TELLING_STRAY_RUN), (self.seen, self.second));
        if self.closes.is_some_and(|closes| now > closes) {
            self.close(&mut shown);
        }
        bytes.iter().for_each(|&byte| self.step(byte, &mut shown));
        match self.expected_place().filter(|_| quiet && !self.held.is_empty()) {
            Some(place) => self.confirm(place, true, &mut shown),
            None if quiet => shown.append(&mut self.held),
            None => {}
        }
        // The clock starts when the board speaks: one that is busy echoes late.
        if (self.seen, self.second) != progress || (self.closes.is_none() && !bytes.is_empty()) {
            self.closes = Some(now + if self.second { SECOND_WINDOW } else { ECHO_WINDOW });
        }
        shown
    }

    /// Where in the secret the held bytes are, if that is where an echo would go on or begin.
    fn expected_place(&self) -> Option<usize> {
        let going_on = (self.seen..=self.seen + DROPPED).filter(|_| self.seen > 0);
        going_on.chain([0, 1]).find(|&place| self.secret.get(place..).is_some_and(|rest| rest.starts_with(&self.held)))
    }

    fn step(&mut self, byte: u8, shown: &mut Vec<u8>) {
        if self.over || (self.second && !self.prompted) {
            shown.push(byte);
        } else {
            self.held.push(byte);
            match self.run.take().filter(|&(place, _)| self.secret.get(place) == Some(&byte)) {
                Some((place, expected)) => self.confirm(place, expected, shown),
                None => self.search(shown),
            }
        }
        match byte {
            _ if self.run.is_some() => {}
            b'[' => self.interrupted = true,
            b'#' | b'$' | b'>' | b'%' => self.prompted = true,
            // A password prompt that ends its line has taken the secret without echoing it.
            b'\n' if self.setting == Setting::PasswordPrompt && self.seen == 0 && !self.interrupted => {
                self.close(shown)
            }
            b'\n' => (self.interrupted, self.prompted) = (false, self.seen > 0),
            _ => {}
        }
    }

    fn search(&mut self, shown: &mut Vec<u8>) {
        while !self.held.is_empty() {
            let (length, near) = (self.held.len(), &self.secret[..self.secret.len().min(self.seen + LOOK_AHEAD)]);
            let from = self.seen.saturating_sub(LOOK_AHEAD);
            return match (self.expected_place(), memmem::find(&near[from..], &self.held)) {
                (Some(place), _) if length >= TELLING_RUN.min(self.secret.len() - place.min(self.seen)) => {
                    self.confirm(place, true, shown)
                }
                (_, Some(place)) if length == TELLING_STRAY_RUN => self.confirm(from + place, false, shown),
                (None, None) => {
                    shown.push(self.held.remove(0));
                    continue;
                }
                _ => {}
            };
        }
    }

    fn confirm(&mut self, place: usize, expected: bool, shown: &mut Vec<u8>) {
        let end = place + self.held.len();
        shown.extend(self.held.drain(..).map(|_| b'*'));
        (self.run, self.seen) = (Some((end, expected)), if expected { end } else { self.seen });
        if self.seen == self.secret.len() {
            self.over = self.second || self.setting != Setting::Other;
            (self.second, self.seen, self.run, self.prompted) = (true, 0, None, false);
        }
    }

    fn close(&mut self, shown: &mut Vec<u8>) {
        shown.append(&mut self.held);
        self.over = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn after_sending(sent: &str, at_prompt: bool, received: &str, size: usize) -> String {
        let (mut masker, now) = (Masker::default(), Instant::now());
        let setting = if at_prompt { Setting::PasswordPrompt } else { Setting::Other };
        let shown = masker.shown(sent.as_bytes(), !at_prompt, setting, None);
        masker.sending(sent.as_bytes(), &shown, setting);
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
            (false, "r2-x# hunter2-x\r\n", "r2-x# *********\r\n"),
            (
                false,
                "hunter2-x\r\nbusy\r\n~ # hunter2-x\r\n~ # hunter2-x",
                "*********\r\nbusy\r\n~ # *********\r\n~ # hunter2-x",
            ),
        ] {
            for size in 1..12 {
                assert_eq!(after_sending("hunter2-x\n", at_prompt, received, size), shown);
            }
        }
    }

    #[test]
    fn a_redrawn_line_is_masked_and_a_reply_that_shares_a_word_is_not() {
        assert_eq!(
            after_sending("export TOKEN=0123456789abcdef\n", false, "\r<456789abcdef\r\n", 3),
            "\r<************\r\n"
        );
        assert_eq!(after_sending("AT+CPIN=1234\r", false, "\r\n+CPIN: READY\r\n", 3), "\r\n+CPIN: READY\r\n");
    }

    #[test]
    fn a_slow_echo_that_lost_its_first_byte_is_masked() {
        let mut masker = Masker::default();
        masker.sending(b"slowSecret", b"**********", Setting::Prompt);
        let shown: Vec<u8> =
            b"lowSecret!".iter().flat_map(|&byte| masker.receive(&[byte], true, Instant::now())).collect();
        assert_eq!(shown, b"*********!");
    }

    #[test]
    fn a_password_typed_key_by_key_is_masked_until_enter() {
        let mut masker = Masker::default();
        let mut press = |key: &[u8], at_prompt| {
            let setting = if at_prompt { Setting::PasswordPrompt } else { Setting::Other };
            let shown = masker.shown(key, false, setting, None);
            masker.sending(key, &shown, setting);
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
