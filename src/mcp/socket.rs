//! The broker's end of `dutbroker mcp`.

use super::handler::Handler;
use super::lines::Lines;
use crate::config::Overrides;
use crate::gate::{Caller, Gate, OWNER, Role, Via};
use dutbroker_actors::error::excerpt;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio_util::sync::CancellationToken;

/// The broker's answer to a greeting. Once it has come, the broker will not exit for want of clients.
pub const WELCOME: &[u8] = b"ok\n";

/// The first line on the socket.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub name: Option<String>,
    pub overrides: Overrides,
}

pub async fn serve_connection(gate: Arc<Gate>, stream: UnixStream) -> anyhow::Result<()> {
    let ((reader, mut writer), mut line) = (stream.into_split(), String::new());
    let mut reader = BufReader::new(reader);
    tokio::time::timeout(Duration::from_secs(10), (&mut reader).take(64 << 10).read_line(&mut line)).await??;
    let hello: Hello = serde_json::from_str(&line)?;
    writer.write_all(WELCOME).await?;
    let mut caller = Caller::new(OWNER, Role::Admin, Via::McpStdio);
    (caller.claim, caller.overrides) = (hello.name.map(|name| excerpt(&name).into()), hello.overrides);
    caller.connection = u64::from_le_bytes(dutbroker_actors::random_bytes());
    let (caller, gone) = (Arc::new(caller), CancellationToken::new());
    let _at_end = gone.clone().drop_guard();
    let lines = Lines::new(gate.clone(), caller.clone(), reader, writer, gone.clone());
    rmcp::serve_server(Handler { subscriptions: Default::default(), gate, connection: Some((caller, gone)) }, lines)
        .await?
        .waiting()
        .await?;
    Ok(())
}
