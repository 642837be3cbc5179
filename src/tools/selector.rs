//! Names several devices at once.

use super::Context;
use dutbroker_actors::device::Labels;
use dutbroker_actors::directory::{Handle, not_found};
use dutbroker_actors::error::excerpt;
use dutbroker_actors::{Code, Result};
use globset::GlobBuilder;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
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

    /// By name, of those that the caller may use. Every name and glob must match something.
    pub fn select(&self, context: &Context) -> Result<Vec<Handle>> {
        let mut devices = context.devices();
        if let Some(patterns) = &self.devices {
            let mut chosen = vec![false; devices.len()];
            for pattern in patterns {
                let matching = matching(pattern, &devices)?;
                if matching.is_empty() {
                    return Err(not_found(
                        pattern,
                        devices.iter().map(|handle| handle.device().name.as_str()),
                        "farm_status",
                    ));
                }
                matching.into_iter().for_each(|index| chosen[index] = true);
            }
            devices = devices.into_iter().zip(chosen).filter_map(|(handle, chosen)| chosen.then_some(handle)).collect();
        }
        devices.retain(|handle| {
            let own = handle.labels();
            let value = |key: &String| own.get(key).map(String::as_str).or((key == "kind").then(|| handle.kind()));
            self.labels.iter().flatten().all(|(key, wanted)| value(key) == Some(wanted))
        });
        match devices.is_empty() && self.is_given() {
            true => {
                Err(Code::DeviceNotFound
                    .because("No device has all those labels. farm_status lists them under `groups`."))
            }
            false => Ok(devices),
        }
    }
}

/// `devices` are sorted by name.
fn matching(pattern: &str, devices: &[Handle]) -> Result<Vec<usize>> {
    if let Ok(index) = devices.binary_search_by(|handle| handle.device().name.as_str().cmp(pattern)) {
        return Ok(vec![index]);
    }
    let glob = GlobBuilder::new(excerpt(pattern)).case_insensitive(true).build();
    let glob = glob
        .map_err(|error| Code::InvalidParam.because(format!("In `devices`: {error}. Use names, `*` and `?`.")))?
        .compile_matcher();
    let is_meant = |handle: &Handle| {
        glob.is_match(&handle.device().name) || matches!(handle, Handle::Phone(phone) if phone.spec().serial == pattern)
    };
    Ok((0..devices.len()).filter(|&index| is_meant(&devices[index])).collect())
}

/// With each board's devices added, and still by name.
pub fn with_members(mut devices: Vec<Handle>) -> Vec<Handle> {
    let members: Vec<Handle> = devices.iter().flat_map(Handle::members).collect();
    devices.extend(members);
    devices.sort_by(|a, b| a.device().name.cmp(&b.device().name));
    devices.dedup_by(|a, b| a.device().name == b.device().name);
    devices
}
