//! One console as its port uses it: bytes and keys go in, and its state, prompt and incidents come out.

use super::kernel::Splitter;
use super::listener::{LONGEST_PROMPT, Listener, is_password_prompt};
use super::{Profile, Rules, State, Tap};
use crate::incidents::Incident;
use crate::text::clean;
use std::sync::Arc;
use std::time::{Duration, Instant};

const RECENT_BYTES: usize = 2048;
const TAIL_LINES: usize = 10;
/// Output can pause just after something that looks like a prompt, but a real one stays.
const PROMPT_STAYS: Duration = Duration::from_millis(30);

const RESET_TIME: Duration = Duration::from_secs(10);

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

impl Console {
    pub fn new(device: &str, rules: Arc<Rules>, preferred: Option<Arc<Profile>>) -> Self {
        let listener = Listener::new(device, rules, preferred);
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
        let (faults, past) = (&mut self.listener.faults, &old.listener.faults);
        (faults.upsets, faults.boots, faults.boot_time) = (past.upsets, past.boots, past.boot_time);
        self.recent = old.recent;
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

    pub fn boot_time(&self) -> Option<std::time::Duration> {
        self.listener.faults.boot_time
    }

    /// For a console that has been played what an earlier run heard.
    pub fn forget_boots(&mut self) {
        (self.listener.faults.boots, self.listener.faults.boot_time) = (0, None);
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

/// The share of `bytes` that no console would print. At the wrong baud rate it is most of them.
pub fn garbled_share(bytes: &[u8]) -> f64 {
    let is_odd = |character: &char| character.is_control() && !"\t\r\n\x07\x08\x1b".contains(*character);
    let odd = bytes.utf8_chunks().map(|chunk| chunk.invalid().len() + chunk.valid().chars().filter(is_odd).count());
    odd.sum::<usize>() as f64 / bytes.len().max(1) as f64
}
