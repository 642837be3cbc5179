//! Asking after a write, and stopping one.

use super::{Access, Arguments, Context, Definition, Reply, Target};
use crate::config::Toolset;
use crate::gate::Role;
use dutbroker_actors::Result;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
pub struct Status {
    write_id: String,
}

impl Arguments for Status {
    const TOOL: Definition = Definition {
        name: "write_status",
        toolsets: &[Toolset::Serial, Toolset::Phone],
        target: Target::Any,
        access: Access::Read,
        description: "A write's phase (queued, started, committed, failed), `effect` and bytes written.",
    };

    async fn run(self, context: Context) -> Result<Reply> {
        Reply::with(context.device().trace_write(&context.caller.principal, &self.write_id).await?.shown())
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Cancel {
    write_id: String,
}

impl Arguments for Cancel {
    const TOOL: Definition = Definition {
        name: "write_cancel",
        toolsets: &[Toolset::Serial, Toolset::Phone],
        target: Target::Any,
        access: Access::Withdraw,
        description: "Stop a write. A queued one is never sent; a started one may have been, in part.",
    };

    async fn run(self, context: Context) -> Result<Reply> {
        let caller = &context.caller;
        Reply::with(
            context.device().cancel_write(&caller.principal, caller.role == Role::Admin, &self.write_id).await?.shown(),
        )
    }
}
