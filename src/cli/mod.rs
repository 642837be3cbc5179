//! The command line. It exits with 0 on success, 1 when the operation failed, and 2 for bad usage or configuration.

mod approve;
mod audit;
mod call;
mod client;
mod console;
mod doctor;
mod doctor_phone;
mod lease;
mod lend;
mod list;
mod relay;
mod run;
mod screenshot;
mod serve;
mod setup;
mod starter;
mod token;

use crate::config::{Invalid, Source};
use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use client::Remote;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

/// One broker for every UART and Android phone of a device farm, shared by AI agents, people and CI
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The config file [default: ~/.config/dutbroker/dutbroker.toml, if there is one]
    #[arg(long, global = true, env = "DUTBROKER_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a simulated lab, which needs no hardware, adb or config
    Demo(serve::Demo),
    /// Run the broker
    Serve(serve::Serve),
    /// Speak MCP on stdin and stdout, starting a broker if none is running
    Mcp(relay::Mcp),
    /// Print a link that signs the owner in to the web console
    Link,
    /// Call a tool and print its answer
    Call(call::Call),
    /// List the devices
    List(list::List),
    /// Attach this terminal to a port, beside whoever else is using it
    Console(console::Console),
    /// Print a port's last lines
    Tail(console::Tail),
    /// Run a command on a board, and exit with its exit code
    Run(run::Run),
    /// Hold a lease on devices while a command runs
    Lease(lease::Lease),
    /// List, approve or deny the calls that a guard holds
    Approve(approve::Approve),
    /// Hand a port to a program, such as a flasher, and take it back
    Lend(lend::Lend),
    /// Save a phone's screen as a JPEG
    Screenshot(screenshot::Screenshot),
    /// Make, list or revoke tokens. A running broker follows at once
    #[command(subcommand)]
    Token(token::Tokens),
    /// Write a starting config, or fetch an optional part for phones
    #[command(subcommand)]
    Setup(setup::Setup),
    /// Find what would keep the broker from working on this host, or with a phone
    Doctor(doctor::Doctor),
    /// Check, sign or export the audit logs
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Print the tool reference
    Tools,
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Man { folder: PathBuf },
}

impl Cli {
    fn run(self) -> Result<ExitCode> {
        let source = || Source::read(self.config.as_deref());
        let client = || self.remote.connect(source);
        if self.remote.is_given()
            && matches!(
                self.command,
                Command::Demo(_)
                    | Command::Serve(_)
                    | Command::Mcp(_)
                    | Command::Setup(_)
                    | Command::Token(_)
                    | Command::Doctor(doctor::Doctor { phone: None, .. })
            )
        {
            return Err(Invalid(
                "this command takes no --url; an MCP client reaches a remote broker at URL/mcp".into(),
            )
            .into());
        }
        match self.command {
            Command::Demo(demo) => demo.run(),
            Command::Serve(serve) => serve.run(source()?),
            Command::Mcp(mcp) => mcp.run(&source()?),
            Command::Link => block_on(async {
                let link = client()?.post("link").await?;
                print(&format!("{}\n", link["link"].as_str().unwrap_or_default())).map(|()| ExitCode::SUCCESS)
            }),
            Command::Call(call) => block_on(call.run(client()?)),
            Command::List(list) => block_on(list.run(client()?)),
            Command::Console(console) => block_on(console.run(client()?)),
            Command::Tail(tail) => block_on(tail.run(client()?)),
            Command::Run(run) => block_on(run.run(client()?)),
            Command::Lease(lease) => block_on(lease.run(client()?)),
            Command::Approve(approve) => block_on(approve.run(client()?)),
            Command::Lend(lend) => block_on(lend.run(client()?)),
            Command::Screenshot(screenshot) => block_on(screenshot.run(client()?)),
            Command::Token(tokens) => block_on(tokens.run(source()?, &self.remote)),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "dutbroker", &mut script);
                print(&String::from_utf8(script)?).map(|()| ExitCode::SUCCESS)
            }
            Command::Man { folder } => {
                Ok(clap_mangen::generate_to(Self::command(), folder).map(|()| ExitCode::SUCCESS)?)
            }
            Command::Setup(setup) => setup.run(&source()?),
            Command::Doctor(ref doctor @ doctor::Doctor { phone: Some(ref phone), .. }) => {
                block_on(async { doctor.report(&doctor_phone::examine(&client()?, phone).await?) })
            }
            Command::Doctor(doctor) => doctor.run(&source()?),
            Command::Audit(audit) if self.remote.is_given() => block_on(audit.download(client()?)),
            Command::Audit(audit) => audit.run(&source()?),
            Command::Tools => print(&crate::tools::reference()).map(|()| ExitCode::SUCCESS),
        }
    }
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

/// Unlike `print!`, it does not panic when the reader has gone.
fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    Ok(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())?)
}

fn exit_code(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// As a shell reports it.
fn exit_code_of(status: ExitStatus) -> ExitCode {
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

pub fn main() -> ExitCode {
    Cli::parse().run().unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            eprintln!("dutbroker: {error:#}");
        }
        ExitCode::from(if error.is::<Invalid>() { 2 } else { 1 })
    })
}
