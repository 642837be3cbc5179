//! Calls that stream, for the command line and the RFC 2217 export. They are in no toolset, so no model sees them.

use super::{Access, Arguments, Context, Definition, LONGEST_WAIT_MS, Reply, Target};

use base64::prelude::{BASE64_STANDARD, Engine};
use dutbroker_actors::call::Updates;
use dutbroker_actors::events::TextStream;
use dutbroker_actors::text::Text;
use dutbroker_actors::{Code, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use std::time::Duration;

pub fn updates(context: &Context) -> Result<&Updates> {
    let refusal = || Code::InvalidParam.because("This call streams. Ask for it with `Accept: application/x-ndjson`.");
    context.call.updates.as_ref().ok_or_else(refusal)
}

/// Runs a stream for an hour, or until it is cancelled or its caller's rights may have changed.
pub async fn for_a_while(context: &Context, stream: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::select! {
        biased;
        () = context.call.cancel.cancelled() => Ok(()),
        () = context.caller.outdated.cancelled() => Ok(()),
        () = context.gate.era().cancelled_owned() => Ok(()),
        ended = tokio::time::timeout(Duration::from_millis(LONGEST_WAIT_MS), stream) => ended.unwrap_or(Ok(())),
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Follow {
    /// A cursor; default: now
    after_seq: Option<u64>,
    /// Clean text, and not the bytes as they came
    #[serde(default)]
    clean: bool,
}

impl Arguments for Follow {
    const TOOL: Definition = Definition {
        name: "serial_follow",
        toolsets: &[],
        target: Target::Uart,
        access: Access::Read,
        description: "Stream what a port receives, as updates with `data_base64`, `status` and `truncated`. \
                      It ends after an hour or a reload; call again with its `cursor`.",
    };

    async fn run(self, context: Context) -> Result<Reply> {
        let (device, updates) = (context.device(), updates(&context)?);
        let start = device.journal.check_cursor(self.after_seq.unwrap_or(device.journal.head()))?;
        let mut stream = if self.clean {
            TextStream::clean(&device.journal, start).await?
        } else {
            TextStream::raw(&device.journal, start)
        };
        let (mut cursor, mut told) = (start, None);
        let following = async {
            loop {
                let mut text = Text::default();
                stream.extend(&mut text).await?;
                let (status, truncated) = (device.status(), stream.follower.lost_after(cursor));
                if !text.is_empty() || truncated || told.replace(status) != Some(status) {
                    let _ = updates.send(json!({"data_base64": BASE64_STANDARD.encode(&*text), "status": status, "truncated": truncated})).await;
                }
                cursor = stream.cursor();
                stream.follower.ready().await;
            }
        };
        for_a_while(&context, following).await?;
        Reply::with(json!({"cursor": cursor}))
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Lend {}

impl Arguments for Lend {
    const TOOL: Definition = Definition {
        name: "serial_lend",
        toolsets: &[],
        target: Target::Uart,
        access: Access::Change,
        description: "Close a port for another program until this call is cancelled. Its one update has the `path`. Local socket only.",
    };

    async fn run(self, context: Context) -> Result<Reply> {
        if !context.caller.is_at_the_host() {
            return Err(
                Code::Unsupported.because("A port can be lent only on its own host. Use its RFC 2217 export instead.")
            );
        }
        updates(&context)?;
        context.uart().lend(&context.call).await?;
        Reply::with(json!({"cursor": context.device().journal.head()}))
    }
}
