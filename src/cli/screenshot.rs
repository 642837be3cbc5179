//! `screenshot`.

use super::client::Client;
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use serde_json::json;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Args)]
pub struct Screenshot {
    /// A name or adb serial; not needed with one phone
    phone: Option<String>,
    /// The JPEG to write [default: a new file, named by the time]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Draw each element's ref
    #[arg(long)]
    annotate: bool,
}

impl Screenshot {
    pub async fn run(self, client: Client) -> Result<ExitCode> {
        let shot = client.data("de_screenshot", json!({"serial": self.phone, "annotate": self.annotate})).await?;
        let jpeg = BASE64_STANDARD.decode(shot["jpeg_base64"].as_str().unwrap_or_default())?;
        let by_time = || jiff::Timestamp::now().strftime("screenshot-%Y%m%dT%H%M%S%.3fZ.jpg").to_string().into();
        let path = self.output.unwrap_or_else(by_time);
        let written = File::create(&path).and_then(|mut file| file.write_all(&jpeg));
        written.with_context(|| format!("{} cannot be written", path.display()))?;
        shot["note"].as_str().into_iter().for_each(|note| eprintln!("dutbroker: {note}"));
        super::print(&format!("{}\n", path.display())).map(|()| ExitCode::SUCCESS)
    }
}
