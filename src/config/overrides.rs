//! The `MCP_*` variables. On `serve` they apply to the broker, and on `mcp` to that connection alone.

use super::Invalid;
use dutbroker_actors::phone::ViewSettings;
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;

pub const WIDTHS: RangeInclusive<u32> = 64..=4096;
pub const QUALITIES: RangeInclusive<u32> = 1..=100;
pub const TREE_SIZES: RangeInclusive<u32> = 100..=4_000_000;
pub const LEASE_VARIABLE: &str = "DUTBROKER_LEASE";
pub const CONNECTION_VARIABLES: [&str; 6] = [
    "MCP_ALLOW_WRITE",
    "MCP_ALLOWED_SERIALS",
    "MCP_SCREENSHOT_WIDTH",
    "MCP_JPEG_QUALITY",
    "MCP_UI_TREE_MAX",
    LEASE_VARIABLE,
];

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Overrides {
    pub allow_write: Option<bool>,
    pub allowed_serials: Option<Vec<String>>,
    pub screenshot_width: Option<u32>,
    pub jpeg_quality: Option<u32>,
    pub tree_max: Option<u32>,
    /// For calls that give none.
    pub lease: Option<String>,
}

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn number(name: &str, range: RangeInclusive<u32>) -> Result<Option<u32>, Invalid> {
    let refuse = |value| Invalid(format!("{name} is `{value}`; it must be from {} to {}", range.start(), range.end()));
    variable(name)
        .map(|value| value.parse().ok().filter(|n| range.contains(n)).ok_or_else(|| refuse(value)))
        .transpose()
}

impl Overrides {
    /// `allow_write` is the command's flag.
    pub fn from_environment(allow_write: bool) -> Result<Self, Invalid> {
        let [write, serials, width, quality, tree_max, lease] = CONNECTION_VARIABLES;
        let from_variable = match variable(write).map(|value| value.to_lowercase()).as_deref() {
            None => None,
            Some("1" | "true" | "yes" | "on") => Some(true),
            Some("0" | "false" | "no" | "off") => Some(false),
            Some(other) => return Err(Invalid(format!("{write} is `{other}`; it must be 1 or 0"))),
        };
        Ok(Self {
            allow_write: allow_write.then_some(true).or(from_variable),
            allowed_serials: variable(serials).map(|list| list.split(',').map(|serial| serial.trim().into()).collect()),
            screenshot_width: number(width, WIDTHS)?,
            jpeg_quality: number(quality, QUALITIES)?,
            tree_max: number(tree_max, TREE_SIZES)?,
            lease: variable(lease),
        })
    }

    pub fn view(&self, view: ViewSettings) -> ViewSettings {
        ViewSettings {
            width: self.screenshot_width.unwrap_or(view.width),
            jpeg_quality: self.jpeg_quality.map_or(view.jpeg_quality, |quality| quality as u8),
            tree_max: self.tree_max.map_or(view.tree_max, |most| most as usize),
        }
    }
}
