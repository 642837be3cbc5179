//! `call`.

use super::client::Client;
use crate::config::Invalid;
use anyhow::Result;
use clap::Args;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

#[derive(Args)]
pub struct Call {
    /// See `dutbroker tools`
    tool: String,
    /// A JSON object, or - to read it from stdin, which keeps a secret out of the process list
    #[arg(default_value = "{}", value_name = "JSON")]
    arguments: String,
}

impl Call {
    pub async fn run(self, client: Client) -> Result<ExitCode> {
        let arguments = if self.arguments == "-" { io::read_to_string(io::stdin())? } else { self.arguments };
        serde_json::from_str::<serde::de::IgnoredAny>(arguments.trim_start_matches('\u{feff}')).map_err(|error| {
            Invalid(format!(
                "invalid_param: the arguments are not JSON ({error}). Write them as '{{\"port\": \"rpi4\"}}'"
            ))
        })?;
        let answer = client.call(&self.tool, arguments).await?;
        super::print(&if io::stdout().is_terminal() { format!("{answer:#}\n") } else { format!("{answer}\n") })?;
        Ok(super::exit_code(answer["ok"] == true))
    }
}
