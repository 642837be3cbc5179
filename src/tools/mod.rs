//! The one table of tools. To add one, write its arguments, implement `Arguments`, and name it in `all`.

pub mod across;
mod approve;
mod audit;
mod boards;
mod context;
mod definition;
mod farm_run;
mod farm_search;
mod farm_status;
mod farm_wait;
mod leases;
mod phone_control;
mod phone_logcat;
mod phone_see;
mod phone_touch;
mod reference;
mod schema;
mod selector;
mod serial_console;
mod serial_control;
mod serial_io;
mod serial_ports;
mod serial_transfer;
mod streams;
mod tasks;
mod watch;
mod writes;

pub use context::Context;
pub use definition::{Access, Arguments, Definition, Place, Reply, Target, Tool};
pub use farm_run::Step;
pub use reference::reference;
pub use selector::ambiguous;
pub use serial_io::decode_base64;

use serde_json::Value;
use std::sync::LazyLock;

pub const SURVEY: &str = "lease_survey";
/// The longest that any call may wait.
pub const LONGEST_WAIT_MS: u64 = 3_600_000;

/// For `#[serde(default = "number::<5>")]`.
const fn number<const N: usize>() -> usize {
    N
}

const fn yes() -> bool {
    true
}

/// Adds the fields that `data` lacks.
fn merge(data: &mut Value, more: Value) {
    if let (Value::Object(fields), Value::Object(more)) = (data, more) {
        more.into_iter().for_each(|(key, value)| _ = fields.entry(key).or_insert(value));
    }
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
            Tool::of::<phone_see::ListDevices>(),
            Tool::of::<phone_see::UiTree>(),
            Tool::of::<phone_see::Screenshot>(),
            Tool::of::<phone_see::Ocr>(),
            Tool::of::<phone_see::ScreenState>(),
            Tool::of::<phone_see::ForegroundApp>(),
            Tool::of::<phone_see::ListApps>(),
            Tool::of::<phone_see::ReadClipboard>(),
            Tool::of::<phone_see::WaitUntil>(),
            Tool::of::<phone_logcat::Logcat>(),
            Tool::of::<phone_touch::FindAndTap>(),
            Tool::of::<phone_touch::TapText>(),
            Tool::of::<phone_touch::TapElement>(),
            Tool::of::<phone_touch::Tap>(),
            Tool::of::<phone_touch::Swipe>(),
            Tool::of::<phone_touch::PressKey>(),
            Tool::of::<phone_control::TypeText>(),
            Tool::of::<phone_control::SetClipboard>(),
            Tool::of::<phone_control::OpenApp>(),
            Tool::of::<phone_control::StopApp>(),
            Tool::of::<phone_control::InstallApp>(),
            Tool::of::<phone_control::Wake>(),
            Tool::of::<phone_control::Sleep>(),
            Tool::of::<farm_status::FarmStatus>(),
            Tool::of::<leases::Acquire>(),
            Tool::of::<leases::Release>(),
            Tool::of::<farm_run::FarmRun>(),
            Tool::of::<farm_wait::FarmWait>(),
            Tool::of::<farm_search::FarmSearch>(),
            Tool::of::<boards::BoardPower>(),
            Tool::of::<boards::Timeline>(),
            Tool::of::<boards::Boots>(),
            Tool::of::<tasks::ListTasks>(),
            Tool::of::<tasks::GetTaskState>(),
            Tool::of::<tasks::RunTask>(),
            Tool::of::<tasks::SubmitTask>(),
            Tool::of::<approve::Approve>(),
            Tool::of::<leases::Survey>(),
            Tool::of::<streams::Follow>(),
            Tool::of::<streams::Lend>(),
            Tool::of::<watch::WatchFarm>(),
            Tool::of::<watch::WatchDevice>(),
            Tool::of::<watch::WatchScreen>(),
            Tool::of::<watch::AnswerQuery>(),
            Tool::of::<audit::ReadAudit>(),
            Tool::of::<audit::Verdict>(),
            Tool::of::<audit::Verify>(),
        ]
    });
    &TABLE
}
