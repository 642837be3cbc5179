//! `call`.

use super::client::Client;
use crate::config::Invalid;
use anyhow::Result;
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;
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

/// On stderr, and only if that is a terminal.
fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
    ProgressBar::no_length().with_style(style.expect("the template is valid"))
}

impl Call {
    pub async fn run(self, client: Client) -> Result<ExitCode> {
        let arguments = if self.arguments == "-" { io::read_to_string(io::stdin())? } else { self.arguments };
        serde_json::from_str::<serde::de::IgnoredAny>(arguments.trim_start_matches('\u{feff}')).map_err(|error| {
            Invalid(format!(
                "invalid_param: the arguments are not JSON ({error}). Write them as '{{\"port\": \"rpi4\"}}'"
            ))
        })?;
        let mut bar = None;
        let show = |update: Value| {
            let bar = bar.get_or_insert_with(progress_bar);
            update["total"].as_u64().into_iter().for_each(|total| bar.set_length(total));
            bar.set_position(update["progress"].as_u64().unwrap_or_default());
            Ok(())
        };
        let answer = client.stream(&self.tool, arguments).await?.finish(show).await?;
        bar.inspect(ProgressBar::abandon);
        super::print(&if io::stdout().is_terminal() { format!("{answer:#}\n") } else { format!("{answer}\n") })?;
        Ok(super::exit_code(answer["ok"] == true))
    }
}
