//! `token`.

use super::client::Remote;
use super::print;
use crate::config::{Invalid, Overrides, Source};
use crate::gate::{DeviceList, OWN_NAMES, Role, Token};
use crate::state_dir::StateDir;
use crate::tokens::Issued;
use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use dutbroker_actors::directory::is_valid_name;
use serde_json::json;
use std::os::unix::fs::MetadataExt;
use std::process::ExitCode;

#[derive(Subcommand)]
pub enum Tokens {
    /// Make a token and print it, this once
    Create {
        name: String,
        #[arg(long, value_enum, default_value = "viewer")]
        role: Role,
        /// Names or globs [default: all]
        #[arg(long, value_delimiter = ',')]
        devices: Option<Vec<String>>,
    },
    /// End a token, with its streams and its browsers' sessions
    Revoke { name: String },
    /// List the tokens, a line of JSON each
    List,
}

impl Tokens {
    /// Returns what to print.
    fn apply(self, issued: &mut Vec<Token>, configured: &[Token]) -> Result<String> {
        match self {
            Self::Create { name, role, devices } => {
                let taken = issued.iter().chain(configured).map(|token| &*token.name);
                if !is_valid_name(&name) || taken.chain(OWN_NAMES).any(|taken| taken == name) {
                    bail!(Invalid(format!(
                        "{name:?} is taken, or is not made of lower-case letters, digits, `.`, `_` and `-`"
                    )));
                }
                let devices =
                    devices.as_deref().map(DeviceList::new).transpose().map_err(|error| Invalid(error.to_string()))?;
                let secret = dutbroker_actors::random_id(32);
                issued.push(Token::new(&name, &secret, role, devices));
                Ok(format!("{secret}\n"))
            }
            Self::Revoke { name } if configured.iter().any(|token| token.name == name) => {
                bail!("{name} is in the config. Remove its [[token]], and send the broker SIGHUP")
            }
            Self::Revoke { name } => {
                let place = issued.iter().position(|token| token.name == name);
                issued
                    .remove(place.with_context(|| format!("there is no token {name:?}. See `dutbroker token list`"))?);
                Ok(String::new())
            }
            Self::List => {
                let line = |token: &Token| {
                    format!("{}\n", json!({"name": token.name, "role": token.role, "devices": token.devices}))
                };
                Ok(configured.iter().chain(&*issued).map(line).collect())
            }
        }
    }

    pub async fn run(self, source: Source, remote: &Remote) -> Result<ExitCode> {
        let (config, changes) = (source.resolve(&Overrides::default())?, !matches!(self, Self::List));
        let is_own =
            config.state_dir.metadata().map_or(true, |folder| folder.uid() == rustix::process::geteuid().as_raw());
        ensure!(is_own, "{} is another user's. Run this as that user, with `sudo -u`", config.state_dir.display());
        let state = StateDir::create(&config.state_dir)?;
        let turn = std::fs::File::open(&state.path)?;
        turn.lock()?;
        let mut issued = Issued::load(&state.path)?;
        let output = self.apply(&mut issued.tokens, &config.settings.tokens)?;
        if changes {
            issued.save(&state.path)?;
        }
        print(&output)?;
        if changes && state.try_lock()?.is_err() {
            let told = remote.connect(|| Ok(source))?.post("tokens").await;
            told.context("it is saved, but the running broker was not told. Send that SIGHUP")?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
