//! `mcp`: joins stdin and stdout to the broker's socket, and starts a broker if there is none.

use crate::config::{CONNECTION_VARIABLES, Overrides, Source};
use crate::mcp::{Hello, WELCOME};
use crate::state_dir::{Socket, StateDir};
use anyhow::{Result, bail};
use clap::Args;
use dutbroker_actors::os::private_file;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

const START_DEADLINE: Duration = Duration::from_secs(20);

#[derive(Args)]
pub struct Mcp {
    /// Let this connection change devices, unless the config says `allow_write = false`
    #[arg(long)]
    allow_write: bool,
    /// What the audit calls this client. It is recorded as a claim, and grants nothing
    #[arg(long, value_name = "WHO")]
    name: Option<String>,
}

impl Mcp {
    pub fn run(self, source: &Source) -> Result<ExitCode> {
        static INPUT_ENDED: AtomicBool = AtomicBool::new(false);
        let hello = Hello { name: self.name, overrides: Overrides::from_environment(self.allow_write)? };
        let broker = reach(source, &hello)?;
        let (input, requests) = (File::from(io::stdin().as_fd().try_clone_to_owned()?), broker.try_clone()?);
        std::thread::spawn(move || {
            INPUT_ENDED.store(pump(input, &requests).is_ok(), SeqCst);
            requests.shutdown(Shutdown::Write)
        });
        let relayed = pump(&broker, File::from(io::stdout().as_fd().try_clone_to_owned()?));
        if relayed.is_err() || !INPUT_ENDED.load(SeqCst) {
            bail!(
                "the connection to the broker has ended. A write whose answer did not come may have happened; ask write_status"
            );
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// `io::copy` would splice, which holds a pipe's lock while it waits and so blocks the client at the other end.
fn pump(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count])?,
        }
    }
}

fn greet(state: &StateDir, hello: &Hello) -> io::Result<UnixStream> {
    let (mut stream, mut answer) = (UnixStream::connect(state.socket(Socket::Mcp))?, [0; WELCOME.len()]);
    stream.set_read_timeout(Some(START_DEADLINE))?;
    stream.write_all(format!("{}\n", serde_json::to_string(hello)?).as_bytes())?;
    stream.read_exact(&mut answer)?;
    stream.set_read_timeout(None).map(|()| stream)
}

fn reach(source: &Source, hello: &Hello) -> Result<UnixStream> {
    let (state, began) = (StateDir::create(&source.state_dir()?)?, Instant::now());
    let (log, mut child, mut starts) = (state.path.join("broker.log"), None::<Child>, 0);
    loop {
        if let Ok(stream) = greet(&state, hello) {
            // Reap it when it ends, whether it is the broker or lost the race to become it.
            child.map(|mut child| std::thread::spawn(move || child.wait()));
            return Ok(stream);
        }
        // A broker that is stopping, or another client's that is starting, may hold the lock for a moment.
        let starting = child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)));
        let vacant = !starting && state.try_lock()?.is_ok();
        if began.elapsed() > START_DEADLINE || (vacant && starts == 3) {
            let said = fs::read_to_string(&log).unwrap_or_default();
            bail!(
                "no broker could be started or reached in {}. {}",
                state.path.display(),
                said.lines().last().unwrap_or_default()
            );
        } else if vacant {
            source.resolve(&Overrides::default())?;
            (child, starts) =
                (Some(start_broker(source, private_file().create(true).append(true).open(&log)?)?), starts + 1);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn start_broker(source: &Source, log: File) -> io::Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    // These are this connection's alone: a broker that inherited them would apply them to every client.
    for variable in CONNECTION_VARIABLES {
        command.env_remove(variable);
    }
    command.args(source.path.iter().flat_map(|path| ["--config".as_ref(), path.as_os_str()]));
    command.args(["serve", "--on-demand"]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn()
}
