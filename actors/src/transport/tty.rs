//! A serial port of this host, through tokio-serial.

use super::lock::PortLock;
use super::{CONTROL_DEADLINE, Control, Signals, Transport};
use crate::error::{Code, Error, Result};
use crate::os;
use crate::uart::{Line, Parity};
use futures_util::future::BoxFuture;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::termios::{self, ControlModes, OptionalActions};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use tokio::io::ReadBuf;
use tokio::io::unix::AsyncFd;
use tokio_serial::{ClearBuffer, DataBits, FlowControl, SerialPort, StopBits};

/// Well under the buffers of a tty and of its reader.
const SHORT_READ: usize = 2048;

pub struct Tty {
    /// For reading and writing, and for ioctls on other threads.
    handle: AsyncFd<Arc<File>>,
    /// The same port, which this keeps exclusive.
    port: Box<dyn SerialPort>,
    _lock: PortLock,
}

impl Tty {
    /// It blocks, and needs the runtime that will read the port.
    pub fn open(node: &Path, name: &str, line: Line) -> Result<Self> {
        let failed = |error: &dyn std::fmt::Display| {
            Code::DeviceError
                .because(format!("{} cannot be opened as {line}: {error}. Check the adapter.", node.display()))
        };
        if !node.metadata().is_ok_and(|file| file.file_type().is_char_device()) {
            return Err(not_a_port(node));
        }
        let lock = PortLock::take(node, name)?;
        // Held open across the real open, so that DTR rises once.
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let probe = File::from(rustix::fs::open(node, flags, Mode::empty()).map_err(|errno| match errno {
            Errno::BUSY => lock.refusal(),
            Errno::ACCESS | Errno::PERM => Code::DeviceNotAllowed.because(format!(
                "The broker's user may not open {}. Add that user to the port's group, usually dialout.",
                node.display()
            )),
            Errno::NOENT | Errno::NODEV | Errno::NXIO | Errno::IO => {
                Code::DeviceOffline.because(format!("{} is not there ({errno}). Plug it in.", node.display()))
            }
            _ => failed(&errno),
        })?);
        let mut modes = termios::tcgetattr(&probe).map_err(|_| not_a_port(node))?;
        lock.check(&probe)?;
        // Closing must not drop DTR, which resets many boards. Nor may the tty echo what a board is already printing.
        modes.control_modes.remove(ControlModes::HUPCL);
        modes.make_raw();
        termios::tcsetattr(&probe, OptionalActions::Now, &modes).map_err(|errno| failed(&errno))?;
        let port = builder(node, line).open().map_err(|error| failed(&error))?;
        // A pty keeps TIOCEXCL when its user is killed, and only root could open it again.
        if os::is_pty(node) && !rustix::process::geteuid().is_root() {
            let _ = termios::ioctl_tiocnxcl(&probe);
        }
        Ok(Self { handle: os::watched(probe).map_err(|error| failed(&error))?, port, _lock: lock })
    }

    pub fn handle(&self) -> Weak<File> {
        Arc::downgrade(self.handle.get_ref())
    }
}

fn not_a_port(node: &Path) -> Error {
    Code::DeviceError.because(format!("{} is not a serial port. Name a tty device.", node.display()))
}

fn set_line(tty: &File, line: Line) -> io::Result<()> {
    let mut modes = termios::tcgetattr(tty)?;
    modes.set_speed(line.baud_rate)?;
    let flags = &mut modes.control_modes;
    flags.remove(ControlModes::CSIZE);
    flags.insert(
        [ControlModes::CS5, ControlModes::CS6, ControlModes::CS7, ControlModes::CS8][usize::from(line.data_bits) - 5],
    );
    flags.set(ControlModes::CSTOPB, line.stop_bits == 2);
    flags.set(ControlModes::PARENB, line.parity != Parity::None);
    flags.set(ControlModes::PARODD, line.parity == Parity::Odd);
    flags.set(ControlModes::CRTSCTS, line.rtscts);
    Ok(termios::tcsetattr(tty, OptionalActions::Now, &modes)?)
}

fn builder(node: &Path, line: Line) -> tokio_serial::SerialPortBuilder {
    tokio_serial::new(node.to_string_lossy(), line.baud_rate)
        .data_bits(DataBits::try_from(line.data_bits).unwrap_or(DataBits::Eight))
        .stop_bits(StopBits::try_from(line.stop_bits).unwrap_or(StopBits::One))
        .flow_control(if line.rtscts { FlowControl::Hardware } else { FlowControl::None })
        .parity(match line.parity {
            Parity::None => tokio_serial::Parity::None,
            Parity::Even => tokio_serial::Parity::Even,
            Parity::Odd => tokio_serial::Parity::Odd,
        })
}

impl Transport for Tty {
    fn poll_read(&mut self, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        loop {
            let mut readiness = ready!(self.handle.poll_read_ready(context))?;
            let Ok(count) = readiness.try_io(|tty| (&**tty.get_ref()).read(buffer.initialize_unfilled())) else {
                continue;
            };
            let count = count?;
            // A short read has emptied the tty, and more bytes make it ready anew. Asking again would double the calls.
            if count < SHORT_READ {
                readiness.clear_ready();
            }
            buffer.advance(count);
            return Poll::Ready(Ok(()));
        }
    }

    fn poll_write(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            if let Ok(count) =
                ready!(self.handle.poll_write_ready(context))?.try_io(|tty| (&**tty.get_ref()).write(bytes))
            {
                return Poll::Ready(count);
            }
        }
    }

    fn unsent(&mut self) -> io::Result<usize> {
        Ok(self.port.bytes_to_write()? as usize)
    }

    fn control(&mut self, control: Control) -> BoxFuture<'static, io::Result<()>> {
        let tty = self.handle.get_ref().clone();
        let apply = move || match control {
            Control::Signals { dtr, rts } => os::set_modem_lines(&tty, dtr, rts),
            // A pty accepts BREAK and does nothing. It has no modem lines either, which does show.
            Control::Break(on) => os::modem_lines(&tty).and_then(|_| os::set_break(&tty, on)),
            Control::Line(line) => set_line(&tty, line),
        };
        Box::pin(async { crate::blocking(CONTROL_DEADLINE, apply).await? })
    }

    fn signals(&mut self) -> BoxFuture<'static, Signals> {
        let tty = self.handle.get_ref().clone();
        Box::pin(async {
            let lines = crate::blocking(CONTROL_DEADLINE, move || os::modem_lines(&tty)).await.flatten();
            let [dtr, rts, cts, dsr, cd, ri] = lines.map_or([None; 6], |lines| lines.map(Some));
            Signals { dtr, rts, cts, dsr, cd, ri }
        })
    }

    fn discard_unsent(&mut self) {
        // On a pty nothing is ever unsent, and clearing would drop committed bytes that the far end has yet to read.
        if self.unsent().is_ok_and(|unsent| unsent > 0) {
            let _ = self.port.clear(ClearBuffer::Output);
        }
    }
}
