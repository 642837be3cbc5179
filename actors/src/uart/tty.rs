//! A serial port of this host, through tokio-serial.

use super::lock::PortLock;
use super::transport::Transport;
use super::{Line, Parity};
use crate::error::{Code, Error, Result};
use crate::os;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::termios::{self, ControlModes, OptionalActions};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_serial::{ClearBuffer, DataBits, FlowControl, SerialPort, SerialStream, StopBits};

pub struct Tty {
    stream: SerialStream,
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
        let stream = SerialStream::open(&builder(node, line)).map_err(|error| failed(&error))?;
        // A pty keeps TIOCEXCL when its user is killed, and only root could open it again.
        if os::is_pty(node) && !rustix::process::geteuid().is_root() {
            let _ = termios::ioctl_tiocnxcl(&probe);
        }
        Ok(Self { stream, _lock: lock })
    }
}

fn not_a_port(node: &Path) -> Error {
    Code::DeviceError.because(format!("{} is not a serial port. Name a tty device.", node.display()))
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
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }

    fn poll_write(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn unsent(&mut self) -> io::Result<usize> {
        Ok(self.stream.bytes_to_write()? as usize)
    }

    fn discard_unsent(&mut self) {
        // On a pty nothing is ever unsent, and clearing would drop committed bytes that the far end has yet to read.
        if self.unsent().is_ok_and(|unsent| unsent > 0) {
            let _ = self.stream.clear(ClearBuffer::Output);
        }
    }
}
