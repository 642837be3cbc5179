//! Decides which alarming lines are incidents, and follows a board from boot to boot.
//!
//! A command can print an old panic or boot log. Such a line is held in doubt: a prompt clears it, and silence confirms it.

use super::profile::{IncidentRule, Profile, fits};
use super::{Rules, State};
use crate::incidents::Incident;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The silence that confirms a line in doubt, and the same when there is reason to think it old.
const SILENCE: Duration = Duration::from_millis(400);
const LONG_SILENCE: Duration = Duration::from_secs(3);
/// This many boots that nobody asked for, with no prompt between them and within this time, are a loop.
const LOOP: (usize, Duration) = (3, Duration::from_secs(300));
/// How long a restart that was asked for or announced may take to show.
const RESTART_TIME: Duration = Duration::from_secs(180);

/// How far a line can be believed.
#[derive(Clone, Copy, PartialEq)]
pub enum Credit {
    Certain,
    /// A command is running that could have printed it.
    Doubtful,
    /// Its stamp is from before now, as that of an old line is, and that of a new boot's.
    Backdated,
    /// That command is one that prints logs.
    Unlikely,
    /// The command itself holds the words.
    None,
}

enum Finding {
    Fault(Incident),
    /// A profile's banner, by the index of each.
    Banner((usize, usize), Incident),
}

#[derive(Default)]
pub struct Faults {
    pub state: State,
    /// Those that have been confirmed, for whoever records them.
    pub confirmed: Vec<Incident>,
    /// How many times the board has started or crashed.
    pub upsets: u64,
    pub boots: u64,
    /// From the first banner of the last boot that came to a prompt, to that prompt.
    pub boot_time: Option<Duration>,
    booting_since: Option<Instant>,
    in_doubt: Vec<Finding>,
    patience: Duration,
    banners: Vec<(usize, usize)>,
    /// Until when a boot is no surprise.
    restart_asked: Option<Instant>,
    unasked_boots: VecDeque<Instant>,
}

impl Faults {
    pub fn expect_restart(&mut self, now: Instant) {
        self.expect_restart_within(now, RESTART_TIME);
    }

    pub fn expect_restart_within(&mut self, now: Instant, time: Duration) {
        self.restart_asked = self.restart_asked.max(Some(now + time));
    }

    /// `credit` judges the words that a rule found. `incident` makes one of a kind from the line.
    pub fn examine(
        &mut self,
        line: &[u8],
        (rules, device, profile): (&Rules, &str, Option<&Arc<Profile>>),
        credit: impl Fn(&[u8]) -> Credit,
        incident: impl Fn(&str, bool) -> Incident,
        now: Instant,
    ) {
        let is_named = |glob: &String| glob::Pattern::new(glob).is_ok_and(|glob| glob.matches(device));
        let applies = |rule: &&IncidentRule| rule.devices.is_empty() || rule.devices.iter().any(is_named);
        if let Some((rule, words)) =
            rules.incidents.iter().filter(applies).find_map(|rule| Some((rule, rule.pattern.find(line)?)))
        {
            // Only a fault that halts the board can be disproved later.
            let credit = match (credit(words), rule.halts) {
                (Credit::Doubtful, false) => Credit::Certain,
                (Credit::Unlikely | Credit::Backdated, false) => Credit::None,
                (Credit::Backdated, true) => Credit::Unlikely,
                (credit, _) => credit,
            };
            self.weigh(Finding::Fault(incident(&rule.kind, rule.fatal || rule.halts)), credit, now);
        }
        for (index, each) in rules.profiles.iter().enumerate() {
            if fits(&each.restarts, line) && credit(line) != Credit::Unlikely && self.state != State::Crashed {
                self.expect_restart(now);
            }
            let Some(banner) = each.banners.iter().position(|banner| banner.is_match(line)) else { continue };
            // A bootloader hands over to others, but its own banner means that it has started again.
            if self.state == State::Bootloader && profile.is_some_and(|current| current.name == each.name) {
                self.banners.push((index, banner));
            }
            let credit = Some(credit(line)).filter(|&credit| credit != Credit::Backdated).unwrap_or(Credit::Doubtful);
            self.weigh(Finding::Banner((index, banner), incident("unexpected_reboot", false)), credit, now);
        }
    }

    fn weigh(&mut self, finding: Finding, credit: Credit, now: Instant) {
        let asked =
            matches!(finding, Finding::Banner(..)) && self.restart_asked > Some(now) && credit == Credit::Doubtful;
        match credit {
            Credit::None => {}
            _ if credit == Credit::Certain || asked => {
                self.confirm_all(now);
                self.confirm(finding, now);
            }
            // Nothing but a login prompt will make a reboot of what a log viewer shows.
            _ if self.in_doubt.len() < 8 => {
                let patience = match (credit, &finding) {
                    (Credit::Doubtful, _) => SILENCE,
                    (_, Finding::Fault(_)) => LONG_SILENCE,
                    (_, Finding::Banner(..)) => Duration::from_secs(365 * 24 * 3600),
                };
                self.patience = if self.in_doubt.is_empty() { patience } else { patience.min(self.patience) };
                self.in_doubt.push(finding);
            }
            _ => {}
        }
    }

    /// When silence since `heard` confirms what is in doubt.
    pub fn verdict_at(&self, heard: Instant) -> Option<Instant> {
        (!self.in_doubt.is_empty()).then(|| heard + self.patience)
    }

    pub fn confirm_all(&mut self, now: Instant) {
        std::mem::take(&mut self.in_doubt).into_iter().for_each(|finding| self.confirm(finding, now));
    }

    fn confirm(&mut self, finding: Finding, now: Instant) {
        match finding {
            // One crash prints several fatal lines.
            Finding::Fault(incident) if incident.fatal && self.state == State::Crashed => {}
            Finding::Fault(incident) => {
                if incident.fatal {
                    (self.state, self.restart_asked, self.upsets) = (State::Crashed, None, self.upsets + 1);
                }
                self.confirmed.push(incident);
            }
            Finding::Banner(banner, incident) => {
                let goes_on =
                    matches!(self.state, State::Booting | State::Bootloader) && !self.banners.contains(&banner);
                if !goes_on {
                    self.begin_boot(incident, now);
                }
                self.banners.push(banner);
                (self.state, self.restart_asked, self.upsets) = (State::Booting, None, self.upsets + 1);
            }
        }
    }

    fn begin_boot(&mut self, incident: Incident, now: Instant) {
        self.banners.clear();
        self.boots += 1;
        self.booting_since = Some(now);
        if self.state == State::Unknown || self.restart_asked > Some(now) {
            return self.unasked_boots.clear();
        }
        self.unasked_boots.retain(|&boot| now - boot < LOOP.1);
        self.unasked_boots.push_back(now);
        if self.unasked_boots.len() == LOOP.0 {
            self.unasked_boots.clear();
            self.confirmed.push(Incident { kind: "boot_loop".into(), fatal: true, ..incident });
        } else if self.state != State::Crashed {
            self.confirmed.push(incident);
        }
    }

    /// A prompt of this state has come and stayed.
    pub fn prompted(&mut self, state: State, now: Instant) {
        // The shell that was there before shows that nothing happened to it. Any other prompt shows that something did.
        match state == self.state || self.state == State::Unknown {
            true => self.in_doubt.clear(),
            false => self.confirm_all(now),
        }
        // Time spent at a bootloader's prompt is nobody's boot time.
        if let Some(since) = self.booting_since.take().filter(|_| state != State::Bootloader) {
            self.boot_time = Some(now - since);
        }
        self.state = state;
        self.unasked_boots.clear();
    }
}
