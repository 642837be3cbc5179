//! The one table of tools. To add one, write its arguments, implement `Arguments`, and name it in `all`.

mod context;
mod definition;
mod phone;
mod reference;
mod schema;
mod serial_console;
mod serial_control;
mod serial_io;
mod serial_ports;
mod serial_transfer;
mod streams;
mod writes;

pub use context::Context;
pub use definition::{Access, Arguments, Definition, Reply, Target, Tool};
pub use reference::reference;

use std::sync::LazyLock;

/// The longest that any call may wait.
pub const LONGEST_WAIT_MS: u64 = 3_600_000;

/// For `#[serde(default = "number::<5>")]`.
const fn number<const N: usize>() -> usize {
    N
}

const fn yes() -> bool {
    true
}

pub fn all() -> &'static [Tool] {
    static TABLE: LazyLock<Vec<Tool>> = LazyLock::new(|| {
        vec![
            Tool::of::<serial_ports::ListPorts>(),
            Tool::of::<serial_ports::Connect>(),
            Tool::of::<serial_ports::Disconnect>(),
            Tool::of::<serial_console::Run>(),
            Tool::of::<serial_console::Reach>(),
            Tool::of::<serial_io::SendBytes>(),
            Tool::of::<serial_io::Read>(),
            Tool::of::<serial_io::Expect>(),
            Tool::of::<serial_io::Mark>(),
            Tool::of::<serial_console::Screen>(),
            Tool::of::<serial_control::Control>(),
            Tool::of::<serial_transfer::Transfer>(),
            Tool::of::<writes::Status>(),
            Tool::of::<writes::Cancel>(),
            Tool::of::<phone::ListDevices>(),
            Tool::of::<phone::Screenshot>(),
            Tool::of::<phone::Tap>(),
            Tool::of::<phone::Swipe>(),
            Tool::of::<phone::PressKey>(),
            Tool::of::<streams::Follow>(),
            Tool::of::<streams::Lend>(),
        ]
    });
    &TABLE
}
