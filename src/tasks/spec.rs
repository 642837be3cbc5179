//! A task, as the config has it and as an agent proposes it.

use crate::tools::Step;
use dutbroker_actors::device::Labels;
use dutbroker_actors::directory::is_valid_name;
use dutbroker_actors::{Code, Result};
use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskSpec {
    pub name: String,
    pub devices: Option<Vec<String>>,
    pub labels: Option<Labels>,
    /// Such as 6h
    pub every: Option<String>,
    /// Tokens that may start it
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub run_by: Vec<String>,
    /// As in farm_run
    pub steps: Vec<Step>,
}

impl TaskSpec {
    pub fn period_s(&self) -> Option<i64> {
        Some(self.every.as_ref()?.parse::<SignedDuration>().ok()?.as_secs()).filter(|seconds| *seconds > 0)
    }

    pub fn check(&self) -> Result<()> {
        let problem = match () {
            _ if !is_valid_name(&self.name) => "A task's name has lower-case letters, digits, `.`, `_` and `-`.",
            _ if self.devices.as_ref().map_or(self.labels.as_ref().is_none_or(Labels::is_empty), Vec::is_empty) => {
                "A task needs `devices` or `labels`."
            }
            _ if !(1..=32).contains(&self.steps.len()) => "A task has from 1 to 32 steps.",
            _ if self.every.is_some() && self.period_s().is_none() => {
                "`every` is a time of a second or more, such as \"90m\" or \"24h\"."
            }
            _ => return self.steps.iter().enumerate().try_for_each(|(number, step)| step.check(number).map(drop)),
        };
        Err(Code::InvalidParam.because(problem))
    }
}
