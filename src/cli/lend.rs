//! `lend`.

use super::client::{Client, data};
use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;
use std::process::ExitCode;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Args)]
pub struct Lend {
    port: String,
    /// `{}` stands for the port's path, which is also in DUTBROKER_PORT
    #[arg(required = true, last = true)]
    command: Vec<String>,
}

impl Lend {
    pub async fn run(self, client: Client) -> Result<ExitCode> {
        // The loan lasts as long as this call, so the broker has the port back even if this process is killed.
        let mut loan = client.stream("serial_lend", json!({"port": self.port}).to_string()).await?;
        let first = loan.next().await?;
        let Some(path) = first["update"]["path"].as_str() else { return data(first).map(|_| ExitCode::FAILURE) };
        // Ctrl-C goes to the command, which decides what becomes of it.
        let _interrupts = signal(SignalKind::interrupt())?;
        let words: Vec<String> = self.command.iter().map(|word| word.replace("{}", path)).collect();
        let status =
            tokio::process::Command::new(&words[0]).args(&words[1..]).env("DUTBROKER_PORT", path).status().await;
        drop(loan);
        // So that the next line of a script finds the port open.
        for _ in 0..100 {
            if client.data("serial_read", json!({"port": self.port, "max_bytes": 1})).await?["status"] == "connected" {
                break;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let status = status.with_context(|| format!("`{}` cannot be run", words[0]))?;
        Ok(super::exit_code_of(status))
    }
}
