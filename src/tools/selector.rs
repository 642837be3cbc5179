//! Names several devices at once.

use super::Context;
use crate::cluster::{Card, split};
use dutbroker_actors::device::Labels;
use dutbroker_actors::directory::{Handle, not_found};
use dutbroker_actors::error::excerpt;
use dutbroker_actors::{Code, Error, Result};
use globset::{GlobBuilder, GlobMatcher};
use schemars::JsonSchema;
use serde::Deserialize;
use std::sync::Arc;

#[derive(Default, Deserialize, JsonSchema)]
pub struct Selector {
    /// Names or globs
    #[schemars(length(min = 1, max = 4096))]
    pub devices: Option<Vec<String>>,
    /// All must match; `kind` is uart, phone or board
    pub labels: Option<Labels>,
}

impl Selector {
    pub fn is_given(&self) -> bool {
        self.devices.is_some() || self.labels.as_ref().is_some_and(|labels| !labels.is_empty())
    }

    /// By name and host, of those that the caller may use. Every name and glob must match something.
    pub fn choose(&self, context: &Context) -> Result<Vec<Arc<Card>>> {
        let mut cards = context.cards();
        if let Some(patterns) = &self.devices {
            let mut chosen = vec![false; cards.len()];
            for pattern in patterns {
                matching(pattern, &cards)?.into_iter().for_each(|index| chosen[index] = true);
            }
            cards = cards.into_iter().zip(chosen).filter_map(|(card, chosen)| chosen.then_some(card)).collect();
        }
        cards.retain(|card| self.labels.iter().flatten().all(|(key, wanted)| card.label(key) == Some(wanted)));
        match cards.is_empty() && self.is_given() {
            true => {
                Err(Code::DeviceNotFound
                    .because("No device has all those labels. farm_status lists them under `groups`."))
            }
            false => Ok(cards),
        }
    }

    /// Those of this host.
    pub fn select(&self, context: &Context) -> Result<Vec<Handle>> {
        if !self.is_given() {
            return Ok(context.devices());
        }
        let own = self.choose(context)?.into_iter().filter(|card| card.host == context.settings.host);
        Ok(own.filter_map(|card| context.gate.farm.directory.get(&card.name)).collect())
    }
}

pub fn ambiguous(name: &str, candidates: Vec<String>) -> Error {
    let message = format!("`{}` is on several hosts. Write one of: {}.", excerpt(name), candidates.join(", "));
    Code::AmbiguousTarget.because(message).with("candidates", candidates)
}

fn glob(pattern: &str) -> Result<GlobMatcher> {
    let glob = GlobBuilder::new(excerpt(pattern)).case_insensitive(true).build();
    let refuse = |error| Code::InvalidParam.because(format!("In `devices`: {error}. Use names, `*` and `?`."));
    Ok(glob.map_err(refuse)?.compile_matcher())
}

/// `cards` are sorted by name.
fn matching(pattern: &str, cards: &[Arc<Card>]) -> Result<Vec<usize>> {
    let (name, host) = split(pattern);
    let namesakes = cards.partition_point(|card| *card.name < *name)..cards.partition_point(|card| *card.name <= *name);
    let mut found: Vec<usize> =
        namesakes.filter(|&index| host.is_none_or(|host| *cards[index].host == *host)).collect();
    if found.is_empty() {
        let (names, hosts) = (glob(name)?, glob(host.unwrap_or("*"))?);
        let is_meant = |card: &Card| {
            (names.is_match(&card.name) || card.serial.as_deref() == Some(name)) && hosts.is_match(&*card.host)
        };
        found = (0..cards.len()).filter(|&index| is_meant(&cards[index])).collect();
    }
    match found.len() {
        0 => Err(not_found(pattern, cards.iter().map(|card| card.name.as_str()), "farm_status")),
        2.. if host.is_none() && !name.contains(['*', '?', '[', '{']) => {
            Err(ambiguous(name, found.iter().map(|&index| cards[index].address()).collect()))
        }
        _ => Ok(found),
    }
}

/// With each board's devices added, and still by name.
pub fn with_members(mut devices: Vec<Handle>) -> Vec<Handle> {
    let members: Vec<Handle> = devices.iter().flat_map(Handle::members).collect();
    devices.extend(members);
    devices.sort_by(|a, b| a.device().name.cmp(&b.device().name));
    devices.dedup_by(|a, b| a.device().name == b.device().name);
    devices
}
