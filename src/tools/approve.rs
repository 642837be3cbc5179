//! Answering calls that a guard holds. It is in no toolset, so no model can approve its own.

use super::{Access, Arguments, Context, Definition, Reply, Target};
use crate::gate::Held;
use dutbroker_actors::{Code, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize, JsonSchema)]
pub struct Approve {
    /// Without it, nothing is answered
    id: Option<String>,
    #[serde(default)]
    deny: bool,
}

/// The held calls that the caller could answer.
pub fn pending(context: &Context) -> Vec<Held> {
    let mut held = if context.caller.check_admin().is_ok() { context.gate.approvals.pending() } else { Vec::new() };
    held.retain(|held| context.may_name(&held.device));
    held
}

impl Arguments for Approve {
    const PLACE: super::Place = super::Place::Host;
    const TOOL: Definition = Definition::for_people(
        "approve",
        Target::None,
        Access::Administer,
        "Approve or deny a held call, and list those that are `pending`.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        let answer = |id: &String| {
            pending(&context).iter().any(|held| held.id == *id)
                && context.gate.approvals.answer(id, !self.deny, &context.caller.principal)
        };
        match self.id.as_ref().is_none_or(answer) {
            true => Reply::with(json!({"pending": pending(&context)})),
            false => Err(Code::InvalidParam
                .because("No such call is waiting; it may have timed out. `dutbroker approve` lists those that are.")),
        }
    }
}
