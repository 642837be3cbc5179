//! Follows one console: its current line, its prompt, the command that is running, and so its state.

use super::faults::{Credit, Faults};
use super::kernel::{Clock, Sink, Splitter};
use super::profile::fits;
use super::{Profile, Rules, State, Tap};
use crate::incidents::Incident;
use crate::text::{Cleaner, Text, clean};
use memchr::memmem;
use regex_automata::meta::Regex;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

const RECENT_BYTES: usize = 2048;
const TAIL_LINES: usize = 10;
const LONGEST_LINE: usize = 4096;
const LONGEST_PROMPT: usize = 200;
/// Output can pause just after something that looks like a prompt, but a real one stays.
const PROMPT_STAYS: Duration = Duration::from_millis(30);

const RESET_TIME: Duration = Duration::from_secs(10);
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

pub struct Console {
    splitter: Splitter,
    listener: Listener,
    /// The newest bytes as they came.
    recent: Vec<u8>,
    pub transfer: Option<Transfer>,
}

/// While a file goes by, its bytes are no keys and no lines.
#[derive(Clone, Copy, PartialEq)]
pub enum Transfer {
    ToBoard,
    FromBoard,
}

struct Command {
    text: Vec<u8>,
    prints_logs: bool,
    /// Enter was sent for it. Otherwise it is text after a prompt, which may as well be a background job's.
    entered: bool,
    /// The word that the shell prints when it ends. Until then, what merely looks like a prompt is its output.
    marker: Option<Vec<u8>>,
}

struct Listener {
    device: String,
    rules: Arc<Rules>,
    preferred: Option<Arc<Profile>>,
    cleaner: Cleaner,
    /// The unfinished line, without the kernel's messages.
    line: Text,
    now: Instant,
    heard: Instant,
    printed: Instant,
    /// Whose prompt `line` is, and whether it has stayed.
    prompt: Option<(Arc<Profile>, bool)>,
    /// The last prompt that stayed, and whose it was.
    known: Option<(Arc<Profile>, Vec<u8>)>,
    typed: Vec<u8>,
    /// The last line that had any text asked for a password, and Enter has not been pressed since it began.
    password_is_due: bool,
    entered_on_line: bool,
    command: Option<Command>,
    clock: Option<Clock>,
    /// Of the last stamp on this line: whether it is new, and whether it is older than one that was live.
    stamp: Option<(bool, bool)>,
    faults: Faults,
    tap: Option<Tap>,
}

impl Console {
    pub fn new(device: &str, rules: Arc<Rules>, preferred: Option<Arc<Profile>>) -> Self {
        let now = Instant::now();
        let listener = Listener {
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
        };
        Self { splitter: Splitter::default(), listener, recent: Vec::new(), transfer: None }
    }

    pub fn set_rules(&mut self, rules: Arc<Rules>, preferred: Option<Arc<Profile>>) {
        let listener = &mut self.listener;
        for profile in listener
            .prompt
            .iter_mut()
            .map(|prompt| &mut prompt.0)
            .chain(listener.known.iter_mut().map(|known| &mut known.0))
        {
            *profile = rules.profile(&profile.name).unwrap_or(profile).clone();
        }
        (listener.rules, listener.preferred) = (rules, preferred);
        listener.look_for_prompt();
    }

    /// Anything may have happened while nobody was listening.
    pub fn reconnected(&mut self) {
        let Listener { device, rules, preferred, .. } = &self.listener;
        let fresh = Self::new(device, rules.clone(), preferred.clone());
        let old = std::mem::replace(self, fresh);
        // The board may well be waiting for its password still, and to mask one line too many does no harm.
        self.listener.password_is_due = old.asks_for_password();
        (self.recent, self.listener.faults.upsets) = (old.recent, old.listener.faults.upsets);
    }

    /// `seq` is the number of the first of `bytes`.
    pub fn hear(&mut self, bytes: &[u8], seq: u64, now: Instant) {
        if self.recent.len() > 2 * RECENT_BYTES {
            self.recent.drain(..self.recent.len() - RECENT_BYTES);
        }
        self.recent.extend_from_slice(bytes);
        self.tick(now);
        let listener = &mut self.listener;
        listener.heard = now;
        if self.transfer != Some(Transfer::FromBoard) {
            self.splitter.feed(bytes, seq, listener);
            if listener.printed == now {
                listener.look_for_prompt();
            }
        }
    }

    /// When `tick` will have something to decide, if nothing more is heard.
    pub fn next_tick(&self) -> Option<Instant> {
        let listener = &self.listener;
        let verdict = listener.faults.verdict_at(listener.heard)?;
        Some(if listener.prompt.is_some() { listener.printed + PROMPT_STAYS } else { verdict })
    }

    pub fn tick(&mut self, now: Instant) {
        let listener = &mut self.listener;
        listener.now = now;
        if listener.prompt.is_some() && now >= listener.printed + PROMPT_STAYS {
            listener.accept_prompt();
        } else if listener.faults.verdict_at(listener.heard).is_some_and(|verdict| now >= verdict) {
            listener.faults.confirm_all(now);
        }
    }

    /// What has been confirmed since the last call, each with a few lines before it and what has come after.
    pub fn take_incidents(&mut self) -> Vec<Incident> {
        let mut incidents = std::mem::take(&mut self.listener.faults.confirmed);
        let recent = if incidents.is_empty() { String::new() } else { clean(&self.recent) };
        for incident in &mut incidents {
            let start = recent
                .rfind(&incident.line)
                .map(|at| recent[..at].rmatch_indices('\n').nth(4).map_or(0, |(at, _)| at + 1));
            let excerpt = start.map_or(&*incident.line, |start| &recent[start..]);
            incident.excerpt = excerpt[..excerpt.floor_char_boundary(RECENT_BYTES)].into();
        }
        incidents
    }

    /// `keys` are being sent.
    pub fn sent(&mut self, keys: &[u8], now: Instant) {
        self.listener.now = now;
        if self.transfer.is_none() {
            self.listener.accept_prompt();
            keys.iter().for_each(|&key| self.listener.press(key));
        }
    }

    /// A modem line has changed, which may reset the board.
    pub fn expect_restart(&mut self) {
        self.listener.faults.expect_restart_within(Instant::now(), RESET_TIME);
    }

    /// What a transfer has left on the line is no text. A prompt after it is.
    pub fn end_transfer(&mut self) {
        if self.transfer.take().is_some() {
            match self
                .last_prompt()
                .is_some_and(|(_, prompt)| clean(self.recent(LONGEST_PROMPT)).as_bytes().ends_with(prompt))
            {
                true => self.line_was_erased(),
                false => self.listener.line.truncate(0),
            }
        }
    }

    pub fn await_marker(&mut self, marker: &str) {
        self.listener.command.iter_mut().for_each(|command| command.marker = Some(marker.into()));
        self.listener.look_for_prompt();
    }

    pub fn awaits_marker(&self) -> bool {
        self.listener.awaits_marker()
    }

    /// The profile of a prompt that still waits for a command, though whole lines have been printed after it.
    pub fn buried_prompt(&self) -> Option<&Arc<Profile>> {
        let is_idle =
            self.line().is_empty() && !self.has_typed() && !self.is_running_command() && !self.asks_for_password();
        self.listener.profile().filter(|profile| is_idle && profile.state == self.state())
    }

    pub fn state(&self) -> State {
        self.prompt().map_or(self.listener.faults.state, |profile| profile.state)
    }

    /// Unlike `state`, it takes no line for a prompt that has not stayed.
    pub fn settled_state(&self) -> State {
        self.listener.faults.state
    }

    pub fn boots(&self) -> u64 {
        self.listener.faults.boots
    }

    /// It changes whenever the board starts or crashes.
    pub fn upsets(&self) -> u64 {
        self.listener.faults.upsets
    }

    /// The profile whose prompt the current line is.
    pub fn prompt(&self) -> Option<&Arc<Profile>> {
        self.listener.prompt.as_ref().map(|(profile, _)| profile)
    }

    /// The profile of the last prompt, and that prompt.
    pub fn last_prompt(&self) -> Option<(&Arc<Profile>, &[u8])> {
        self.listener.known.as_ref().map(|(profile, text)| (profile, &text[..]))
    }

    /// A command of `profile` is known to have ended. With `at_prompt`, the line is its prompt, whatever it looks like.
    pub fn command_ended(&mut self, profile: &Arc<Profile>, at_prompt: bool) {
        let listener = &mut self.listener;
        listener.faults.prompted(profile.state, Instant::now());
        listener.command = None;
        if at_prompt && (1..=LONGEST_PROMPT).contains(&listener.line.len()) {
            listener.prompt = Some((profile.clone(), false));
            listener.accept_prompt();
        }
    }

    /// The line is a prompt that has stayed, or that followed the end of a command, and nothing has been typed at it.
    pub fn is_at_trusted_prompt(&mut self) -> bool {
        self.tick(Instant::now());
        matches!(self.listener.prompt, Some((_, true))) && !self.has_typed()
    }

    /// Keys have been sent since the last prompt, and no Enter.
    pub fn has_typed(&self) -> bool {
        !self.listener.typed.is_empty()
    }

    /// The line has been rubbed out in a way that clean text does not show.
    pub fn line_was_erased(&mut self) {
        let listener = &mut self.listener;
        listener.line.truncate(0);
        listener.line.push(listener.known.as_ref().map_or(&[], |(_, prompt)| prompt), u32::MAX.into());
        listener.typed.clear();
        listener.look_for_prompt();
    }

    /// Enter has been pressed, and no prompt has come since.
    pub fn is_running_command(&self) -> bool {
        self.listener.command.as_ref().is_some_and(|command| command.entered)
            && self.listener.may_be_running()
            && self.prompt().is_none()
    }

    pub fn line(&self) -> &[u8] {
        &self.listener.line
    }

    /// What may be more of the line, or the start of a kernel message.
    pub fn undecided(&self) -> &[u8] {
        self.splitter.undecided()
    }

    /// When the console last printed something other than a kernel message.
    pub fn printed_at(&self) -> Instant {
        self.listener.printed
    }

    pub fn tap(&mut self) -> &mut Option<Tap> {
        &mut self.listener.tap
    }

    /// At most the last `count` bytes.
    pub fn recent(&self, count: usize) -> &[u8] {
        &self.recent[self.recent.len().saturating_sub(count)..]
    }

    pub fn tail(&self) -> String {
        let text = clean(self.recent(RECENT_BYTES / 2));
        let start = text.trim_end().rmatch_indices('\n').nth(TAIL_LINES - 1).map_or(0, |(newline, _)| newline + 1);
        text[start..].into()
    }

    pub fn asks_for_password(&self) -> bool {
        if self.line().is_empty() { self.listener.password_is_due } else { is_password_prompt(self.line()) }
    }
}

fn is_password_prompt(line: &[u8]) -> bool {
    PASSWORD_PROMPT.is_match(&line[line.len().saturating_sub(LONGEST_PROMPT)..])
}

impl Listener {
    fn profile(&self) -> Option<&Arc<Profile>> {
        self.known.as_ref().map(|(profile, _)| profile)
    }

    /// Whether the console is in a state in which commands run.
    fn may_be_running(&self) -> bool {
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

    fn awaits_marker(&self) -> bool {
        self.command.as_ref().is_some_and(|command| command.marker.is_some()) && self.may_be_running()
    }

    fn look_for_prompt(&mut self) {
        self.prompt = self.prompt_of(&self.line).map(|profile| (profile, false));
    }

    fn accept_prompt(&mut self) {
        if let Some((profile, stayed @ false)) = &mut self.prompt {
            (*stayed, self.known, self.command) = (true, Some((profile.clone(), self.line.to_vec())), None);
            self.faults.prompted(profile.state, self.now);
            self.typed.clear();
        }
    }

    fn press(&mut self, key: u8) {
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

/// The share of `bytes` that no console would print. At the wrong baud rate it is most of them.
pub fn garbled_share(bytes: &[u8]) -> f64 {
    let is_odd = |character: &char| character.is_control() && !"\t\r\n\x07\x08\x1b".contains(*character);
    let odd = bytes.utf8_chunks().map(|chunk| chunk.invalid().len() + chunk.valid().chars().filter(is_odd).count());
    odd.sum::<usize>() as f64 / bytes.len().max(1) as f64
}
