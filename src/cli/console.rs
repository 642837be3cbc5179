//! `console` and `tail`: a port in this terminal, beside whoever else is using it.

use super::client::Client;
use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use rustix::termios::{self, OptionalActions, Termios};
use serde_json::{Value, json};
use std::io::{self, Read, Write};
use std::process::ExitCode;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

/// Ctrl-], as in telnet.
const DETACH: u8 = 0x1d;

#[derive(Args)]
pub struct Tail {
    port: Option<String>,
    /// How many lines to show
    #[arg(short = 'n', long, default_value_t = 20)]
    lines: usize,
    /// Go on printing what comes
    #[arg(short, long)]
    follow: bool,
}

/// Prints the last lines, and returns the cursor after them. They are clean text, so no old query reaches the terminal.
async fn print_newest(client: &Client, port: &Option<String>, lines: usize) -> Result<Value> {
    let mut page =
        client.data("serial_read", json!({"port": port, "max_lines": lines.max(1), "max_bytes": 1 << 20})).await?;
    super::print(page["text"].as_str().filter(|_| lines > 0).unwrap_or_default())?;
    Ok(page["cursor"].take())
}

async fn follow(client: &Client, port: &Option<String>, mut cursor: Value, clean: bool) -> Result<ExitCode> {
    let mut status = json!("connected");
    loop {
        let show = |update: Value| {
            if update["truncated"] == true {
                eprint!("\r\n[dutbroker: output is missing here]\r\n");
            }
            if std::mem::replace(&mut status, update["status"].clone()) != status {
                eprint!("\r\n[dutbroker: {}]\r\n", status.as_str().unwrap_or_default());
            }
            io::stdout().write_all(&BASE64_STANDARD.decode(update["data_base64"].as_str().unwrap_or_default())?)?;
            Ok(io::stdout().flush()?)
        };
        let arguments = json!({"port": port, "after_seq": cursor, "clean": clean}).to_string();
        cursor =
            super::client::data(client.stream("serial_follow", arguments).await?.finish(show).await?)?["cursor"].take();
    }
}

impl Tail {
    pub async fn run(self, client: Client) -> Result<ExitCode> {
        let cursor = print_newest(&client, &self.port, self.lines).await?;
        if self.follow { follow(&client, &self.port, cursor, true).await } else { Ok(ExitCode::SUCCESS) }
    }
}

#[derive(Args)]
pub struct Console {
    port: Option<String>,
}

/// The terminal's own settings, put back when this is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Result<Self> {
        let Ok(before) = termios::tcgetattr(io::stdin()) else {
            bail!("`console` needs a terminal. In a script, use `run`, `tail` or `call`")
        };
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
        eprintln!();
    }
}

impl Console {
    pub async fn run(self, client: Client) -> Result<ExitCode> {
        eprintln!("[dutbroker: Ctrl-] detaches]");
        let cursor = print_newest(&client, &self.port, 10).await?;
        let (mut terminate, _raw) = (signal(SignalKind::terminate())?, RawMode::enter()?);
        let (keys, typed) = mpsc::channel(4096);
        let reading = tokio::task::spawn_blocking(move || {
            let keystrokes = io::BufReader::new(io::stdin()).bytes().map_while(Result::ok);
            let _ = keystrokes.take_while(|&key| key != DETACH).try_for_each(|key| keys.blocking_send(key));
        });
        // Keys that wait behind an agent's long command must not keep the user from leaving.
        let detached = async {
            let _ = reading.await;
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        };
        tokio::select! {
            ending = follow(&client, &self.port, cursor, false) => ending,
            ending = self.send_keys(&client, typed) => ending,
            () = detached => Ok(ExitCode::SUCCESS),
            _ = terminate.recv() => Ok(ExitCode::FAILURE),
        }
    }

    async fn send_keys(&self, client: &Client, mut typed: mpsc::Receiver<u8>) -> Result<ExitCode> {
        let mut keys = Vec::new();
        while typed.recv_many(&mut keys, 4096).await > 0 {
            let arguments =
                json!({"port": self.port, "data_base64": BASE64_STANDARD.encode(std::mem::take(&mut keys))});
            let answer = client.call("serial_send", arguments.to_string()).await?;
            if let Some(message) = answer["error"]["message"].as_str() {
                eprint!("\r\n[dutbroker: {message}]\r\n");
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
