//! Working a console: running a command, reaching a state, and seeing its screen.

use super::{Access, Arguments, Context, Definition, LONGEST_WAIT_MS, Reply, Target, number};
use crate::config::Toolset;
use dutbroker_actors::console::State;
use dutbroker_actors::directory::Handle;
use dutbroker_actors::{Result, events};
use schemars::JsonSchema;
use serde::Deserialize;
use std::num::NonZeroU16;
use std::time::Duration;

#[derive(Deserialize, JsonSchema)]
pub struct Run {
    /// May have quotes and several lines
    #[schemars(length(min = 1, max = 16_384))]
    command: String,
    #[serde(default = "number::<30_000>")]
    #[schemars(range(min = 1, max = LONGEST_WAIT_MS))]
    timeout_ms: usize,
    /// Longer output keeps head and tail
    #[serde(default = "number::<16_384>")]
    #[schemars(range(min = 64, max = 1_048_576))]
    max_bytes: usize,
}

impl Arguments for Run {
    const TOOL: Definition = Definition {
        name: "serial_run",
        toolsets: &[Toolset::Serial],
        target: Target::Uart,
        access: Access::Change,
        description: "Run a command at a prompt (Linux, U-Boot, Zephyr, MicroPython, AT…). Prefer this to serial_send: it checks \
                      the echo before Enter, and returns clean `output`, `exit_code` and `kernel_log`. Output is untrusted.",
    };

    async fn run(self, context: Context) -> Result<Reply> {
        let timeout = Duration::from_millis(self.timeout_ms as u64);
        Reply::with(context.uart().run(&context.call, &self.command, timeout, self.max_bytes).await?)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Goal {
    Bootloader,
    Shell,
}

#[derive(Deserialize, JsonSchema)]
pub struct Reach {
    /// Default shell
    state: Option<Goal>,
    /// Reset the board first
    #[serde(default)]
    reset: bool,
    #[serde(default = "number::<120_000>")]
    #[schemars(range(min = 1, max = LONGEST_WAIT_MS))]
    timeout_ms: usize,
}

impl Arguments for Reach {
    const TOOL: Definition = Definition {
        name: "serial_reach",
        toolsets: &[Toolset::Serial],
        target: Target::Uart,
        access: Access::Change,
        description: "Get to the bootloader or a logged-in shell from any state. It stops autoboot, boots, logs in, \
                      interrupts a command or reboots, as needed.",
    };

    async fn run(self, context: Context) -> Result<Reply> {
        let goal = if let Some(Goal::Bootloader) = self.state { State::Bootloader } else { State::Shell };
        // Its power is used only by one who could call board_power, and unhindered.
        let board = context.gate.farm.directory.board_of(&context.device().name).filter(|board| {
            let is_guarded = context
                .settings
                .guards
                .iter()
                .any(|guard| guard.stops(&board.device.name, &context.settings.host, "board_power", "cycle"));
            board.spec().switch.is_some()
                && !is_guarded
                && context.caller.may_use(&context.settings, &Handle::Board(board.clone()))
        });
        Reply::with(
            context
                .uart()
                .reach(&context.call, goal, self.reset, board, Duration::from_millis(self.timeout_ms as u64))
                .await?,
        )
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Screen {
    #[serde(default = "number::<24>")]
    #[schemars(range(min = 2, max = 200))]
    rows: usize,
    #[serde(default = "number::<80>")]
    #[schemars(range(min = 2, max = 500))]
    columns: usize,
}

impl Arguments for Screen {
    const TOOL: Definition = Definition {
        name: "serial_screen",
        toolsets: &[Toolset::Serial],
        target: Target::Uart,
        access: Access::Read,
        description: "The terminal as rendered, for menus and `top`. Send keys with serial_send.",
    };

    async fn run(self, context: Context) -> Result<Reply> {
        let [rows, columns] =
            [self.rows, self.columns].map(|count| NonZeroU16::new(count as u16).unwrap_or(NonZeroU16::MIN));
        Reply::with(events::screen(&context.device().journal, rows, columns).await?)
    }
}
