//! Listing, opening and closing serial ports.

use super::{Access, Arguments, Context, Definition, Reply, Target};
use crate::config::Toolset;
use crate::gate::Role;
use dutbroker_actors::uart::{LineRequest, Parity};
use dutbroker_actors::{Code, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize, JsonSchema)]
pub struct ListPorts {}

impl Arguments for ListPorts {
    const TOOL: Definition = Definition {
        name: "serial_list_ports",
        toolsets: &[Toolset::Serial],
        target: Target::None,
        access: Access::Read,
        description: "List serial ports with status, console state and any problem. Start here. \
                      A connected port is always being recorded. With only one, other tools need no `port`.",
    };

    async fn run(self, context: Context) -> Result<Reply> {
        let mut ports = context.gate.farm.directory.list_ports().await?;
        ports.retain(|port| context.may_name(&port.name));
        Reply::with(json!({"ports": ports}))
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct LineArguments {
    baud_rate: Option<u32>,
    #[schemars(range(min = 5, max = 8))]
    data_bits: Option<u8>,
    #[schemars(range(min = 1, max = 2))]
    stop_bits: Option<u8>,
    parity: Option<Parity>,
    rtscts: Option<bool>,
}

impl From<LineArguments> for LineRequest {
    fn from(LineArguments { baud_rate, data_bits, stop_bits, parity, rtscts }: LineArguments) -> Self {
        Self { baud_rate, data_bits, stop_bits, parity, rtscts }
    }
}

pub type Connect = LineArguments;

impl Arguments for Connect {
    const TOOL: Definition = Definition {
        name: "serial_connect",
        toolsets: &[Toolset::Serial],
        target: Target::Uart,
        access: Access::Open,
        description: "Open a port that is not connected (default 115200 8N1), or join one that is. Opening can reset the board.",
    };

    async fn run(self, context: Context) -> Result<Reply> {
        let (uart, device) = (context.uart(), context.device());
        let cursor = uart.connect(&context.call, self.into()).await?;
        let (session_id, connection_epoch) = device.journal.session();
        Reply::with(json!({
            "name": device.name,
            "session_id": session_id,
            "connection_epoch": connection_epoch,
            "status": device.status(),
            "line": uart.line().to_string(),
            "cursor": cursor,
        }))
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Disconnect {}

impl Arguments for Disconnect {
    const TOOL: Definition = Definition {
        name: "serial_disconnect",
        toolsets: &[Toolset::Serial],
        target: Target::Uart,
        access: Access::Change,
        description: "Close a port for everyone and stop recording it. Rarely needed: leave ports open.",
    };

    async fn run(self, context: Context) -> Result<Reply> {
        if context.uart().spec().configured && context.caller.role < Role::Admin {
            let name = &context.device().name;
            return Err(Code::DeviceNotAllowed
                .because(format!("{name} is in the config, so only an admin may close it. Leave it open.")));
        }
        context.uart().disconnect(Some(&context.call)).await?;
        Reply::with(json!({"status": context.device().status(), "cursor": context.device().journal.head()}))
    }
}
