//! The user's profiles, incidents and sequences ahead of the built-in ones, ready to be tried on every line.

use super::profile::{IncidentRule, Profile, Sequence, fits};
use crate::error::{Code, Result, excerpt};
use regex_automata::meta::Regex;
use serde::Deserialize;
use std::sync::Arc;

pub struct Rules {
    pub profiles: Vec<Arc<Profile>>,
    pub incidents: Vec<IncidentRule>,
    sequences: Vec<Sequence>,
    /// Whether any rule has something to say of a line. Nearly always none has, and this is all that the line costs.
    notable: Regex,
    any_prompt: Regex,
}

#[derive(Deserialize)]
struct Builtin {
    profile: Vec<Profile>,
    incident: Vec<IncidentRule>,
    sequence: Vec<Sequence>,
}

fn merge<T>(mut own: Vec<T>, mut builtin: Vec<T>, name: fn(&T) -> &String) -> Vec<T> {
    builtin.retain(|builtin| own.iter().all(|own| name(own) != name(builtin)));
    own.append(&mut builtin);
    own
}

fn union<'a>(sources: impl Iterator<Item = &'a String>) -> Result<Regex, String> {
    let config = Regex::config().which_captures(regex_automata::nfa::thompson::WhichCaptures::Implicit).onepass(false);
    Regex::builder().configure(config).build_many(&sources.collect::<Vec<_>>()).map_err(|error| error.to_string())
}

impl Rules {
    pub fn new(
        profiles: Vec<Profile>,
        incidents: Vec<IncidentRule>,
        sequences: Vec<Sequence>,
    ) -> Result<Arc<Self>, String> {
        let builtin: Builtin = toml::from_str(include_str!("builtin.toml")).map_err(|error| error.to_string())?;
        let profiles = merge(profiles, builtin.profile, |profile| &profile.name);
        let incidents = merge(incidents, builtin.incident, |rule| &rule.kind);
        let of_boots = profiles.iter().flat_map(|profile| profile.banners.iter().chain(&profile.restarts));
        Ok(Arc::new(Self {
            notable: union(of_boots.chain(incidents.iter().map(|rule| &rule.pattern)).map(|pattern| &pattern.source))?,
            any_prompt: union(profiles.iter().flat_map(|profile| &profile.prompt).map(|pattern| &pattern.source))?,
            sequences: merge(sequences, builtin.sequence, |sequence| &sequence.name),
            profiles: profiles.into_iter().map(Arc::new).collect(),
            incidents,
        }))
    }

    pub(super) fn is_notable(&self, line: &[u8]) -> bool {
        self.notable.is_match(line)
    }

    /// The profile whose prompt `line` is.
    pub(super) fn prompting<'a>(
        &'a self,
        line: &[u8],
        preferred: Option<&'a Arc<Profile>>,
    ) -> Option<&'a Arc<Profile>> {
        let mut candidates = preferred.into_iter().chain(&self.profiles);
        self.any_prompt.is_match(line).then(|| candidates.find(|profile| fits(&profile.prompt, line))).flatten()
    }

    pub fn profile(&self, name: &str) -> Result<&Arc<Profile>> {
        named("profile", name, &self.profiles, |profile| &profile.name)
    }

    pub fn sequence(&self, name: &str) -> Result<&Sequence> {
        named("sequence", name, &self.sequences, |sequence| &sequence.name)
    }
}

fn named<'a, T>(what: &str, wanted: &str, all: &'a [T], name: fn(&T) -> &String) -> Result<&'a T> {
    all.iter().find(|item| name(item).eq_ignore_ascii_case(wanted)).ok_or_else(|| {
        let names = all.iter().map(|item| name(item).as_str()).collect::<Vec<_>>().join(", ");
        Code::InvalidParam.because(format!("There is no {what} `{}`. Choose from: {names}.", excerpt(wanted)))
    })
}
