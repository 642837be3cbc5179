//! `list`.

use super::client::Client;
use anyhow::Result;
use clap::Args;
use dutbroker_actors::text::clean;
use dutbroker_actors::{Code, Error};
use serde_json::{Value, json};
use std::process::ExitCode;

#[derive(Args)]
pub struct List {
    /// Print {"ports": […], "devices": […]}, as serial_list_ports and de_list_devices give them
    #[arg(long)]
    json: bool,
}

/// A toolset that is off, or adb being absent, leaves the other list as good as ever.
async fn entries(client: &Client, tool: &str, key: &str) -> Result<Vec<Value>> {
    match client.data(tool, json!({})).await {
        Ok(mut data) => Ok(serde_json::from_value(data[key].take())?),
        Err(error) => match error.downcast_ref::<Error>() {
            Some(Error { code: Code::InvalidParam, .. }) => Ok(Vec::new()),
            Some(Error { code: Code::PlatformUnavailable, message, .. }) => {
                eprintln!("No phones: {message}");
                Ok(Vec::new())
            }
            _ => Err(error),
        },
    }
}

impl List {
    pub async fn run(self, client: Client) -> Result<ExitCode> {
        let (ports, phones) = tokio::try_join!(
            entries(&client, "serial_list_ports", "ports"),
            entries(&client, "de_list_devices", "devices")
        )?;
        let uarts = ports.iter().map(|port| row("uart", port, ["status", "state", "path"]));
        let rows =
            uarts.chain(phones.iter().map(|phone| row("phone", phone, ["worker_status", "foreground_app", "serial"])));
        let header = ["NAME", "KIND", "STATUS", "STATE", "ADDRESS", "PROBLEM"].map(String::from);
        super::print(&match self.json {
            true => format!("{}\n", json!({"ports": ports, "devices": phones})),
            false => table(&[header].into_iter().chain(rows).collect::<Vec<_>>()),
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

fn row(kind: &str, device: &Value, [status, state, address]: [&str; 3]) -> [String; 6] {
    // A device chooses its own strings, and must not get to drive the terminal with them.
    let cell = |key: &str| clean(device[key].as_str().unwrap_or_default().as_bytes()).replace(char::is_control, " ");
    let host = device["host"].as_str().map(|_| format!("@{}", cell("host"))).unwrap_or_default();
    [cell("name") + &host, kind.into(), cell(status), cell(state), cell(address), cell("problem")]
}

fn table(rows: &[[String; 6]]) -> String {
    let widths: [usize; 6] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line =
        |row: &[String; 6]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
}
