//! `serve` and `demo`.

use crate::broker::{Broker, Launch};
use crate::config::{Config, Overrides, Source, user_state_dir};
use crate::demo::Lab;
use crate::state_dir::StateDir;
use anyhow::Result;
use clap::Args;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(Args)]
pub struct Serve {
    /// Let every operator change devices
    #[arg(long)]
    allow_write: bool,
    /// Only check the config and the files that it names
    #[arg(long)]
    check: bool,
    /// Print no link that signs in to the console, as where others can read the log
    #[arg(long)]
    no_link: bool,
    #[arg(long, hide = true)]
    on_demand: bool,
}

impl Serve {
    pub fn run(self, source: Source) -> Result<ExitCode> {
        let overrides = Overrides::from_environment(self.allow_write)?;
        let config = source.resolve(&overrides)?;
        if self.check {
            return super::print("The config is valid.\n").map(|()| ExitCode::SUCCESS);
        }
        let state = StateDir::create(&config.state_dir)?;
        let lock = state.lock()?;
        if self.on_demand {
            // So that it outlives the client that started it, and that client's terminal.
            rustix::process::setsid()?;
        }
        serve(
            Launch { config_path: source.path.clone(), overrides, on_demand: self.on_demand },
            config,
            state,
            lock,
            |broker| {
                let http = broker.address.as_ref().map(|address| format!(" and on {address}")).unwrap_or_default();
                let link = (!self.no_link && !self.on_demand).then(|| broker.links.create()).flatten();
                let link = link.map(|link| format!(" This link opens the console, once: {link}")).unwrap_or_default();
                tracing::info!("Serving on the sockets in {}{http}.{link}", broker.state.path.display());
                Ok(())
            },
        )
    }
}

fn serve(
    launch: Launch,
    config: Config,
    state: StateDir,
    lock: File,
    announce: impl FnOnce(&Broker) -> Result<()>,
) -> Result<ExitCode> {
    use tracing_subscriber::filter::{LevelFilter, Targets};
    use tracing_subscriber::prelude::*;
    // rmcp's own log quotes requests, which may hold secrets.
    let own = Targets::new().with_target("dutbroker", LevelFilter::INFO);
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .finish()
        .with(own)
        .init();
    dutbroker_actors::os::share_heaps();
    let system = actix::System::new();
    let outcome = system.block_on(async {
        let broker = Broker::start(launch, config, state, lock).await?;
        announce(&broker)?;
        broker.run().await
    });
    // Dropping the runtime would wait for any thread that a device or the disk has stuck.
    std::mem::forget(system);
    outcome.map(|()| ExitCode::SUCCESS)
}

#[derive(Args)]
pub struct Demo {
    /// Where the demo keeps its config and logs [default: `demo` in the user's state folder]
    #[arg(long, value_name = "FOLDER")]
    state_dir: Option<PathBuf>,
    /// The HTTP port, on loopback; 0 picks a free one
    #[arg(long, default_value_t = 8033)]
    port: u16,
}

impl Demo {
    pub fn run(self) -> Result<ExitCode> {
        let folder = self.state_dir.map_or_else(|| user_state_dir().map(|folder| folder.join("demo")), Ok)?;
        let state = StateDir::create(&std::path::absolute(folder)?)?;
        let lock = state.lock()?;
        let lab = Lab::start(&state.path, self.port)?;
        let launch = Launch {
            config_path: Some(lab.config.clone()),
            overrides: Overrides::from_environment(false)?,
            on_demand: false,
        };
        let config = Source::read(Some(&lab.config))?.resolve(&launch.overrides)?;
        serve(launch, config, state, lock, |broker| super::print(&welcome(broker, &lab.config)?))
    }
}

fn welcome(broker: &Broker, config: &Path) -> Result<String> {
    let quote = |path: &Path| shlex::try_quote(&path.to_string_lossy()).map(String::from);
    let (program, config, token) =
        (quote(&std::env::current_exe()?)?, quote(config)?, quote(&broker.state.token_path())?);
    let (address, link) = (broker.links.address.clone().unwrap_or_default(), broker.links.create().unwrap_or_default());
    Ok(format!(
        "The demo lab is running: three simulated boards and a simulated phone, with writes on.\n\n\
         Open the console. The link signs you in, once; `dutbroker link` prints another:\n  {link}\n\n\
         Add it to Claude Code, or give the command after `--` to any MCP client:\n  \
         claude mcp add dutbroker -- {program} --config {config} mcp\n\n\
         Try it from another terminal:\n  \
         export DUTBROKER_CONFIG={config}\n  \
         {program} list\n  \
         {program} call serial_read '{{\"port\": \"board-1\"}}'\n\n\
         HTTP: {address}/ (the token is in {token})\n\
         The boards' login is root, with the password demo-pass. Ctrl-C stops the lab.\n"
    ))
}
