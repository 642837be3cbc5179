//! What carries a console's bytes. To add one, implement `Transport`, and give it a `Target` and a line in `open`.

mod adb_shell;
mod lock;
mod network;
mod replay;
mod rfc2217;
mod target;
pub mod telnet;
mod tty;

pub use lock::holder_of;
pub use target::{Target, UsbSelector, is_address};

use crate::error::{Code, Result};
use crate::os::{self, UsbIdentity};
use crate::uart::Line;
use futures_util::future::BoxFuture;
use serde::Serialize;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Weak;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::io::ReadBuf;

const OPEN_DEADLINE: Duration = Duration::from_secs(5);
const CONTROL_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub enum Control {
    Signals { dtr: Option<bool>, rts: Option<bool> },
    Break(bool),
    Line(Line),
}

/// The modem lines, as far as they are known.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Signals {
    pub dtr: Option<bool>,
    pub rts: Option<bool>,
    pub cts: Option<bool>,
    pub dsr: Option<bool>,
    pub cd: Option<bool>,
    pub ri: Option<bool>,
}

/// There is no flush, because on a tty it blocks: watch `unsent` instead. Dropping a transport may block too.
pub(crate) trait Transport: Send {
    /// Reading nothing means that the far end has gone.
    fn poll_read(&mut self, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>>;
    fn poll_write(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>>;

    /// How many of the bytes that it took have not left yet.
    fn unsent(&mut self) -> io::Result<usize> {
        Ok(0)
    }

    fn discard_unsent(&mut self) {}

    /// Fails as `Unsupported` only if nothing was done.
    fn control(&mut self, _: Control) -> BoxFuture<'static, io::Result<()>> {
        Box::pin(async { Err(io::ErrorKind::Unsupported.into()) })
    }

    fn signals(&mut self) -> BoxFuture<'static, Signals> {
        Box::pin(async { Signals::default() })
    }
}

/// Where an open port of this host turned out to be.
#[derive(Clone, Default)]
pub(crate) struct Place {
    pub node: Option<PathBuf>,
    pub usb: Option<UsbIdentity>,
    pub tty: Weak<File>,
}

pub(crate) struct Opened {
    pub transport: Box<dyn Transport>,
    pub place: Place,
    /// What to open the next time.
    pub target: Target,
}

pub(crate) async fn open(name: String, target: Target, line: Line) -> Result<Opened> {
    let opening = async {
        let transport: Box<dyn Transport> = match &target {
            Target::Tcp(address) => Box::new(network::Stream::connect(address, network::Plain).await?),
            Target::Rfc2217(address) => Box::new(network::Stream::connect(address, rfc2217::Client::new(line)).await?),
            Target::Adb { server, serial } => Box::new(adb_shell::open(server, serial).await?),
            Target::Replay { path, speed } => Box::new(replay::Replay::open(path.clone(), *speed).await?),
            Target::Path(_) | Target::Usb(_) => {
                let opening = tokio::task::spawn_blocking(move || open_tty(&name, target, line));
                return opening.await.map_err(|_| crate::Error::restarted())?;
            }
        };
        Ok(Opened { transport, place: Place::default(), target })
    };
    let stuck = |_| Code::Timeout.because("The port did not open in 5 s. Replug the adapter, or check its server.");
    tokio::time::timeout(OPEN_DEADLINE, opening).await.map_err(stuck)?
}

fn open_tty(name: &str, target: Target, line: Line) -> Result<Opened> {
    let node = target.locate()?;
    let (tty, usb) = (tty::Tty::open(&node, name, line)?, os::usb_identity(&node));
    // The kernel hands out ttyUSB0 to whichever adapter comes first. A link, such as one in by-id, is its user's choice.
    let target = match (&usb, target) {
        (Some(usb), Target::Path(path)) if path == node => Target::Usb(UsbSelector::following(usb, &os::usb_ports())),
        (_, target) => target,
    };
    Ok(Opened { place: Place { node: Some(node), usb, tty: tty.handle() }, transport: Box::new(tty), target })
}
