//! `audit verify`, `audit checkpoint` and `audit export`. They work on the files, whether or not a broker runs.

use super::client::{self, Client};
use super::{exit_code, print};
use crate::config::{Invalid, Source};
use anyhow::{Context, Result, bail};
use clap::Subcommand;
use clap::builder::PossibleValuesParser;
use dutbroker_actors::audit::{Checkpoint, ExportFormat, Layout, Report, export, verify};
use dutbroker_actors::error::nearest;
use reqwest::Method;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(Subcommand)]
pub enum Audit {
    /// Check that nothing in the logs was altered, reordered or removed
    Verify {
        /// Also check against a checkpoint that was kept elsewhere, and trust only its key
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
        /// Also check against every checkpoint that this host has published to NATS
        #[arg(long)]
        cluster: bool,
        /// Print the report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a signed checkpoint of every log, to keep where this host cannot write
    Checkpoint,
    /// Print a device's history, oldest first
    Export {
        device: String,
        /// raw is the bytes received, exact but for masked secrets
        #[arg(long, default_value = "text", value_parser = PossibleValuesParser::new(ExportFormat::NAMES))]
        format: String,
    },
}

impl Audit {
    pub fn run(self, source: &Source) -> Result<ExitCode> {
        let layout = Layout(source.state_dir()?);
        if !layout.audit().is_dir() {
            bail!("{} is missing. Name the broker's --config, or restore the logs", layout.audit().display());
        }
        match self {
            Self::Verify { checkpoint, cluster, json } => {
                let mut pinned = Vec::from_iter(checkpoint.as_deref().map(read_checkpoint).transpose()?);
                if cluster {
                    let settings = source.cluster()?.ok_or_else(|| Invalid("the config has no [cluster]".into()))?;
                    pinned.extend(super::block_on(crate::cluster::checkpoints::fetch(&settings, &source.host()?))?);
                }
                let report = verify(&layout, &pinned)?;
                print(&if json { format!("{}\n", serde_json::to_string(&report)?) } else { describe(&report) })?;
                return Ok(exit_code(report.faults.is_empty()));
            }
            Self::Checkpoint => print(&format!("{}\n", serde_json::to_string(&Checkpoint::of_files(&layout)?)?))?,
            Self::Export { device, format } => export_files(&layout, &device, format.parse().map_err(Invalid)?)?,
        }
        Ok(ExitCode::SUCCESS)
    }

    pub async fn download(self, client: Client) -> Result<ExitCode> {
        let Self::Export { device, format } = self else {
            return Err(Invalid("only `audit export` takes --url; run the others on the broker's host".into()).into());
        };
        let mut response =
            client.send(client.request(Method::GET, &["api", "audit", &device]).query(&[("format", format)])).await?;
        if !response.status().is_success() {
            return client::data(client::envelope(response).await?).map(|_| ExitCode::FAILURE);
        }
        while let Some(piece) = response.chunk().await.context("the download was cut short")? {
            io::stdout().write_all(&piece)?;
        }
        Ok(io::stdout().flush().map(|()| ExitCode::SUCCESS)?)
    }
}

fn read_checkpoint(path: &Path) -> Result<Checkpoint, Invalid> {
    let text = crate::config::read_text(path).map_err(Invalid)?;
    let refuse = |error| Invalid(format!("{} is no output of `dutbroker audit checkpoint`: {error}", path.display()));
    serde_json::from_str(&text).map_err(refuse)
}

fn describe(Report { chains, segments, records, notes, faults }: &Report) -> String {
    let verdict = if faults.is_empty() { "intact" } else { "NOT INTACT" };
    let lines = notes
        .iter()
        .map(|note| format!("note: {note}\n"))
        .chain(faults.iter().map(|fault| format!("FAULT: {fault}\n")));
    lines.collect::<String>() + &format!("{verdict}: {chains} logs, {segments} segments, {records} records\n")
}

fn export_files(layout: &Layout, device: &str, format: ExportFormat) -> Result<()> {
    let names = layout.chain_names()?;
    if !names.iter().any(|name| name == device) {
        bail!(
            "there is no log of `{device}`. Did you mean `{}`?",
            nearest(device, names.iter().map(String::as_str)).unwrap_or_default()
        );
    }
    let mut output = BufWriter::with_capacity(256 << 10, io::stdout().lock());
    let missing = export(&layout.chain(device), format, &mut output)?;
    if missing > 0 {
        eprintln!("dutbroker: the history has {missing} gaps; `dutbroker audit verify` says why");
    }
    Ok(output.flush()?)
}
