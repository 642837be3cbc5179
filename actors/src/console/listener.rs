//! Follows one console: its current line, its prompt, the command that is running, and so its state.

use super::faults::{Credit, Faults};
use super::kernel::{Clock, Sink};
use super::profile::fits;
use super::{Profile, Rules, State, Tap};
use crate::incidents::Incident;
use crate::text::{Cleaner, Text, clean};
use memchr::memmem;
use regex_automata::meta::Regex;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

const LONGEST_LINE: usize = 4096;
pub const LONGEST_PROMPT: usize = 200;
/// Output can end by chance in a shorter prompt, such as `> `.
pub const TELLING_PROMPT: usize = 4;

static PASSWORD_PROMPT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:(?i-u:pass ?(?:word|phrase|code)|\bpin\b)|密码|口令)(?:.*[:：>] ?| for .*)?$").expect("it is valid")
});
/// Commands after which a banner is no surprise.
static RESTARTING: LazyLock<Regex> = LazyLock::new(|| {
    let command = r"(?:^|[;&|'(./]|(?:sudo|systemctl|kernel|busybox|exec) ) *(?:reboot|reset|poweroff|shutdown|halt|kexec|deepsleep)";
    Regex::new(&format!(r"(?:{command}|^restart)(?-u:\b)")).expect("it is valid")
});

pub struct Command {
    text: Vec<u8>,
    prints_logs: bool,
    /// Enter was sent for it. Otherwise it is text after a prompt, which may as well be a background job's.
    pub entered: bool,
    /// The word that the shell prints when it ends. Until then, what merely looks like a prompt is its output.
    pub marker: Option<Vec<u8>>,
}

pub struct Listener {
    pub device: String,
    pub rules: Arc<Rules>,
    pub preferred: Option<Arc<Profile>>,
    cleaner: Cleaner,
    /// The unfinished line, without the kernel's messages.
    pub line: Text,
    pub now: Instant,
    pub heard: Instant,
    pub printed: Instant,
    /// Whose prompt `line` is, and whether it has stayed.
    pub prompt: Option<(Arc<Profile>, bool)>,
    /// The last prompt that stayed, and whose it was.
    pub known: Option<(Arc<Profile>, Vec<u8>)>,
    pub typed: Vec<u8>,
    /// The last line that had any text asked for a password, and Enter has not been pressed since it began.
    pub password_is_due: bool,
    entered_on_line: bool,
    pub command: Option<Command>,
    clock: Option<Clock>,
    /// Of the last stamp on this line: whether it is new, and whether it is older than one that was live.
    stamp: Option<(bool, bool)>,
    pub faults: Faults,
    pub tap: Option<Tap>,
}

pub fn is_password_prompt(line: &[u8]) -> bool {
    PASSWORD_PROMPT.is_match(&line[line.len().saturating_sub(LONGEST_PROMPT)..])
}

impl Listener {
    pub fn new(device: &str, rules: Arc<Rules>, preferred: Option<Arc<Profile>>) -> Self {
        let now = Instant::now();
        Self {
            device: device.into(),
            rules,
            preferred,
            cleaner: Cleaner::default(),
            line: Text::default(),
            now,
            heard: now,
            printed: now,
            prompt: None,
            known: None,
            typed: Vec::new(),
            password_is_due: false,
            entered_on_line: false,
            command: None,
            clock: None,
            stamp: None,
            faults: Faults::default(),
            tap: None,
        }
    }

    pub fn profile(&self) -> Option<&Arc<Profile>> {
        self.known.as_ref().map(|(profile, _)| profile)
    }

    /// Whether the console is in a state in which commands run.
    pub fn may_be_running(&self) -> bool {
        self.faults.state.takes_commands() || self.faults.state == State::Unknown
    }

    fn is_continuation(&self, line: &[u8]) -> bool {
        self.command.is_some() && self.profile().is_some_and(|profile| fits(&profile.continuation, line))
    }

    fn prompt_of(&self, line: &[u8]) -> Option<Arc<Profile>> {
        match &self.known {
            _ if line.is_empty() || line.len() > LONGEST_PROMPT || self.is_continuation(line) => None,
            Some((profile, known)) if known == line && self.faults.state == profile.state => Some(profile.clone()),
            known => {
                let fitting = self.rules.prompting(line, self.preferred.as_ref());
                let is_vague = fitting.is_none_or(|profile| profile.name == "generic");
                let is_own = fitting.zip(self.profile()).is_some_and(|(fitting, own)| fitting.name == own.name);
                let is_prose = || [": ", "## "].iter().any(|sign| memmem::find(line, sign.as_bytes()).is_some());
                match known {
                    _ if self.awaits_marker() && (is_vague || (is_own && is_prose())) => None,
                    // Output without a final newline.
                    Some((profile, known)) if is_vague && known.len() >= TELLING_PROMPT && line.ends_with(known) => {
                        Some(profile.clone())
                    }
                    _ => fitting.cloned(),
                }
            }
        }
    }

    pub fn awaits_marker(&self) -> bool {
        self.command.as_ref().is_some_and(|command| command.marker.is_some()) && self.may_be_running()
    }

    pub fn look_for_prompt(&mut self) {
        self.prompt = self.prompt_of(&self.line).map(|profile| (profile, false));
    }

    pub fn accept_prompt(&mut self) {
        if let Some((profile, stayed @ false)) = &mut self.prompt {
            (*stayed, self.known, self.command) = (true, Some((profile.clone(), self.line.to_vec())), None);
            self.faults.prompted(profile.state, self.now);
            self.typed.clear();
        }
    }

    pub fn press(&mut self, key: u8) {
        // Whoever answers or interrupts a command knows best what comes next.
        if let Some(command) = self.command.as_mut().filter(|_| b"\r\n\x03".contains(&key)) {
            command.marker = None;
        }
        match key {
            b'\r' | b'\n' => {
                (self.password_is_due, self.entered_on_line) = (false, true);
                let typed = std::mem::take(&mut self.typed);
                self.begin_command(&typed);
                self.command.iter_mut().for_each(|command| command.entered = true);
            }
            0x08 | 0x7f => drop(self.typed.pop()),
            0x03 | 0x15 => self.typed.clear(),
            // MicroPython answers these with its banner.
            0x02 | 0x04 if self.faults.state == State::Repl => self.faults.expect_restart(self.now),
            _ if self.typed.len() < LONGEST_LINE => self.typed.push(key),
            _ => {}
        }
    }

    /// `text` is a line of the command, as it was typed or as it was echoed.
    fn begin_command(&mut self, text: &[u8]) {
        if !self.may_be_running() {
            return;
        }
        let unknown = self.rules.profiles.iter().filter(|_| self.known.is_none());
        let prints_logs = unknown.chain(self.profile()).any(|profile| fits(&profile.prints_logs, text));
        if RESTARTING.is_match(text) && !prints_logs {
            self.faults.expect_restart(self.now);
        }
        let command =
            self.command.get_or_insert(Command { text: Vec::new(), prints_logs, entered: false, marker: None });
        command.text.extend(text.iter().take((64usize << 10).saturating_sub(command.text.len())));
        command.prints_logs |= prints_logs;
    }

    fn end_line(&mut self, length: usize) {
        let mut whole = std::mem::take(&mut self.line);
        let line = whole[..length].strip_suffix(b"\n").unwrap_or(&whole[..length]);
        if let Some(profile) = (self.command.is_none() && line.ends_with(b" ")).then(|| self.prompt_of(line)).flatten()
        {
            self.faults.prompted(profile.state, self.now);
            self.known = Some((profile, line.into()));
        }
        if let Some(command) = &mut self.command {
            command.marker.take_if(|marker| memmem::find(line, marker).is_some() && !line.ends_with(b"$?"));
        }
        let entered = std::mem::take(&mut self.entered_on_line);
        if !line.is_empty() {
            self.password_is_due = !entered && line.trim_ascii_end().ends_with(b":") && is_password_prompt(line);
        }
        // What was recalled from a shell's history shows only in the echo.
        let echoed =
            self.known.as_ref().and_then(|(_, prompt)| line.strip_prefix(&prompt[..])).filter(|text| !text.is_empty());
        if let Some(text) = echoed.filter(|_| self.command.as_ref().is_none_or(|command| command.text.len() < 16)) {
            self.begin_command(text);
        }
        self.examine(line, whole.cursor_at(length), false);
        whole.drop_front(length);
        (self.line, self.stamp, self.prompt) = (whole, None, None);
    }

    fn examine(&mut self, line: &[u8], seq: u64, live: bool) {
        if !self.rules.is_notable(line) {
            return;
        }
        let (fresh, old) = self.stamp.unwrap_or_default();
        let may_print_logs = self.profile().is_none_or(|profile| profile.posix);
        let running = self.command.as_ref().filter(|_| self.may_be_running());
        let credit = |words: &[u8]| match running {
            None => Credit::Certain,
            Some(_) if fresh => Credit::Certain,
            Some(command) if !live && memmem::find(&command.text, words).is_some() => Credit::None,
            Some(command) if !live && command.prints_logs && !may_print_logs => Credit::None,
            Some(command) if !live && command.prints_logs => Credit::Unlikely,
            Some(_) if !may_print_logs => Credit::Certain,
            Some(_) if old => Credit::Backdated,
            Some(_) => Credit::Doubtful,
        };
        let incident = |kind: &str, fatal| {
            let line = clean(&line[..line.len().min(400)]);
            Incident { kind: kind.into(), fatal, line, excerpt: String::new(), cursor: seq }
        };
        let profile = self.known.as_ref().map(|(profile, _)| profile);
        self.faults.examine(line, (&self.rules, &self.device, profile), credit, incident, self.now);
    }
}

impl Sink for Listener {
    fn console(&mut self, bytes: &[u8], seq: u64) {
        // A line at a time, so that a chunk of many short lines is not moved up once for each.
        let mut seq = seq;
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let mut searched = self.line.len();
            self.cleaner.feed(piece, seq, &mut self.line);
            seq += piece.len() as u64;
            if self.line.len() > searched {
                self.printed = self.now;
                if let Some(tap) = &mut self.tap {
                    tap.text.extend_from(&self.line, searched);
                    tap.trim();
                }
            }
            while let Some(newline) = memchr::memchr(b'\n', &self.line[searched..]) {
                self.end_line(searched + newline + 1);
                searched = 0;
            }
            if self.line.len() > LONGEST_LINE {
                self.end_line(self.line.boundary(self.line.len() - LONGEST_PROMPT - 8));
            }
        }
    }

    fn is_live(&mut self, stamp: &[u8], seconds: f64) -> bool {
        let (now, clock) = (self.now, self.clock);
        let fresh = clock.is_some_and(|clock| clock.is_fresh(seconds, now));
        let behind = clock.map_or(0.0, |clock| clock.seconds - seconds);
        let (live, trusted) = match self.command.as_ref().filter(|_| self.may_be_running()) {
            None => (true, true),
            Some(command) if memmem::find(&command.text, stamp[1..].trim_ascii_start()).is_some() => (false, false),
            // `grep -n` puts something before each line, so here not even a stamp within a line is sure to be live.
            Some(command) if command.prints_logs => {
                let live = fresh && (!self.line.is_empty() || clock.is_some_and(|clock| clock.is_noisy(now)));
                (live, live)
            }
            Some(_) if !self.line.is_empty() => (behind < 1.0, behind < 1.0),
            Some(_) => (behind < 1.0, fresh),
        };
        self.stamp = Some((fresh, behind >= 1.0 && !live));
        if trusted {
            self.clock = Some(Clock { seconds, heard: now });
        }
        live
    }

    fn message(&mut self, message: &[u8], seq: u64) {
        let upsets = self.faults.upsets;
        self.examine(message, seq, true);
        self.stamp = None;
        // The prompt that the message landed after is no longer one.
        if self.faults.upsets != upsets {
            (self.line, self.prompt) = (Text::default(), None);
        }
        if let Some(tap) = &mut self.tap {
            tap.add_message(clean(message));
        }
    }
}
