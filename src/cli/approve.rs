//! `approve`.

use super::client::Client;
use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use std::process::ExitCode;

#[derive(Args)]
pub struct Approve {
    /// Without it, the waiting calls are listed
    id: Option<String>,
    #[arg(long, requires = "id")]
    deny: bool,
    /// Another host of the cluster
    #[arg(long)]
    host: Option<String>,
}

impl Approve {
    pub async fn run(self, client: Client) -> Result<ExitCode> {
        let answer = client.data("approve", json!({"id": self.id, "deny": self.deny, "host": self.host})).await?;
        let line = |held: &Value| {
            let [id, device, principal, tool, text] =
                ["id", "device", "principal", "tool", "text"].map(|key| held[key].as_str().unwrap_or_default());
            // Escaped, so that the text cannot hide part of itself from whoever reads it.
            format!("{id}  {device}  {principal}  {tool}  {text:?}\n")
        };
        super::print(&answer["pending"].as_array().into_iter().flatten().map(line).collect::<String>())
            .map(|()| ExitCode::SUCCESS)
    }
}
