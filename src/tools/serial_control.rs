//! A port's modem lines and line settings.

use super::serial_ports::LineArguments;
use super::{Access, Arguments, Context, Definition, Reply, Target};
use crate::config::Toolset;
use dutbroker_actors::Result;
use dutbroker_actors::console::Step;
use dutbroker_actors::uart::Adjustment;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
pub struct Control {
    dtr: Option<bool>,
    rts: Option<bool>,
    #[schemars(range(min = 1, max = 10_000))]
    break_ms: Option<u16>,
    /// arduino, esp32, esp32-bootloader, or from the config
    sequence: Option<String>,
    /// Find the rate while the board prints
    #[serde(default)]
    detect_baud: bool,
    #[serde(flatten)]
    line: LineArguments,
}

impl Arguments for Control {
    const TOOL: Definition = Definition {
        name: "serial_control",
        toolsets: &[Toolset::Serial],
        target: Target::Uart,
        access: Access::Change,
        description: "Set DTR, RTS or line settings, send BREAK, or run a reset sequence. Returns the line states.",
    };

    async fn run(self, context: Context) -> Result<Reply> {
        let (uart, mut steps) = (context.uart(), Vec::new());
        steps.extend(self.dtr.or(self.rts).map(|_| Step { dtr: self.dtr, rts: self.rts, ..Step::default() }));
        steps.extend(self.break_ms.map(|hold_ms| Step { breaks: true, hold_ms, ..Step::default() }));
        if let Some(name) = &self.sequence {
            steps.extend(&uart.spec().rules.sequence(name)?.steps);
        }
        Reply::with(
            uart.control(&context.call, Adjustment { line: self.line.into(), detect_baud: self.detect_baud, steps })
                .await?,
        )
    }
}
