//! Answering calls that a guard holds. It is in no toolset, so no model can approve its own.

use super::farm_see::farm_tool;
use super::{Access, Arguments, Context, Definition, Reply};
use crate::gate::Role;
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

impl Arguments for Approve {
    const TOOL: Definition = Definition {
        toolsets: &[],
        ..farm_tool("approve", Access::Note, "Approve or deny a held call, and list those that are `pending`.")
    };

    async fn run(self, context: Context) -> Result<Reply> {
        let (approvals, caller) = (&context.gate.approvals, &context.caller);
        let pending =
            || approvals.pending().into_iter().filter(|held| caller.may_name(&held.device)).collect::<Vec<_>>();
        match self.id {
            _ if caller.role < Role::Admin => {
                Err(Code::DeviceNotAllowed.because("Only an admin approves calls. Ask one."))
            }
            Some(id)
                if !(pending().iter().any(|held| held.id == id)
                    && approvals.answer(&id, !self.deny, &caller.principal)) =>
            {
                Err(Code::InvalidParam.because(
                    "No such call is waiting; it may have timed out. `dutbroker approve` lists those that are.",
                ))
            }
            _ => Reply::with(json!({"pending": pending()})),
        }
    }
}
