//! `run`.

use super::client::{Client, data};
use anyhow::Result;
use clap::Args;
use serde_json::json;
use std::process::ExitCode;

#[derive(Args)]
pub struct Run {
    /// How long the command may take
    #[arg(long, default_value_t = 30, value_name = "SECONDS")]
    timeout: u32,
    port: String,
    /// Joined with spaces, as ssh does
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<String>,
}

impl Run {
    pub async fn run(self, client: Client) -> Result<ExitCode> {
        let (command, timeout_ms) = (self.command.join(" "), u64::from(self.timeout) * 1000);
        let arguments = json!({"port": self.port, "command": command, "timeout_ms": timeout_ms, "max_bytes": 1 << 20});
        let answer = client.call("serial_run", arguments.to_string()).await?;
        let ran = &answer[if answer["ok"] == true { "data" } else { "error" }];
        super::print(ran["output"].as_str().unwrap_or_default())?;
        ran["kernel_log"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|line| line.as_str())
            .for_each(|line| eprintln!("{line}"));
        if ran["omitted_bytes"].is_u64() {
            eprintln!("dutbroker: the output is over 1 MiB and was cut; `dutbroker audit export` has all of it");
        }
        if answer["ok"] == true && ran["state"] == "login" {
            anyhow::bail!("a login prompt came instead of the command's exit code, so how it ended is not known");
        }
        // A console that has no exit codes cannot say that a command failed.
        Ok(ExitCode::from(data(answer)?["exit_code"].as_i64().map_or(0, |code| u8::try_from(code).unwrap_or(u8::MAX))))
    }
}
