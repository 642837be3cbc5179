//! The calls that no safe crate offers. All the project's `unsafe` is here.
#![allow(unsafe_code)]

use serde::Serialize;
use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use tokio::io::unix::AsyncFd;

/// The size of `struct serial_icounter_struct`, which is the largest that any request here reads or writes.
type Argument = [c_int; 20];

/// A driver that lacks the request fails as `Unsupported`.
fn ioctl(file: &impl AsFd, request: libc::Ioctl, first: c_int) -> io::Result<Argument> {
    let mut argument: Argument = [first; _];
    // SAFETY: the descriptor is borrowed, and each request below ignores its argument or takes a pointer to at most that many ints.
    if unsafe { libc::ioctl(file.as_fd().as_raw_fd(), request, argument.as_mut_ptr()) } == 0 {
        return Ok(argument);
    }
    Err(match io::Error::last_os_error() {
        error if matches!(error.raw_os_error(), Some(libc::ENOTTY | libc::EINVAL)) => io::ErrorKind::Unsupported.into(),
        error => error,
    })
}

/// Whether someone has claimed the terminal with `TIOCEXCL`, which does not stop root from opening it.
pub fn is_exclusive(tty: &impl AsFd) -> bool {
    ioctl(tty, libc::TIOCGEXCL, 0).is_ok_and(|[set, ..]| set != 0)
}

/// DTR, RTS, CTS, DSR, CD and RI.
pub fn modem_lines(tty: &impl AsFd) -> io::Result<[bool; 6]> {
    let [bits, ..] = ioctl(tty, libc::TIOCMGET, 0)?;
    Ok([libc::TIOCM_DTR, libc::TIOCM_RTS, libc::TIOCM_CTS, libc::TIOCM_DSR, libc::TIOCM_CD, libc::TIOCM_RI]
        .map(|bit| bits & bit != 0))
}

/// Both change at once, which the reset circuits of ESP32 boards depend on.
pub fn set_modem_lines(tty: &impl AsFd, dtr: Option<bool>, rts: Option<bool>) -> io::Result<()> {
    let [bits, ..] = ioctl(tty, libc::TIOCMGET, 0)?;
    let set = |bits, (bit, on): (c_int, Option<bool>)| on.map_or(bits, |on| if on { bits | bit } else { bits & !bit });
    ioctl(tty, libc::TIOCMSET, [(libc::TIOCM_DTR, dtr), (libc::TIOCM_RTS, rts)].into_iter().fold(bits, set)).map(drop)
}

pub fn set_break(tty: &impl AsFd, on: bool) -> io::Result<()> {
    ioctl(tty, if on { libc::TIOCSBRK } else { libc::TIOCCBRK }, 0).map(drop)
}

#[derive(Clone, Copy, Serialize)]
pub struct LineErrors {
    pub framing: u32,
    /// In the adapter.
    pub overrun: u32,
    pub parity: u32,
    /// In the kernel.
    pub buffer_overrun: u32,
}

pub fn line_errors(tty: &impl AsFd) -> io::Result<LineErrors> {
    let [_cts, _dsr, _rng, _dcd, _rx, _tx, framing, overrun, parity, _brk, buffer_overrun, ..] =
        ioctl(tty, libc::TIOCGICOUNT, 0)?.map(c_int::cast_unsigned);
    Ok(LineErrors { framing, overrun, parity, buffer_overrun })
}

pub fn unsent_on_socket(socket: &impl AsFd) -> io::Result<usize> {
    ioctl(socket, libc::SIOCOUTQNSD as libc::Ioctl, 0).map(|[count, ..]| count as usize)
}

/// Has the runtime say when `file` can be read or written.
pub fn watched(file: File) -> io::Result<AsyncFd<Arc<File>>> {
    // SAFETY: a shared `File` keeps its descriptor open and unchanged for as long as any share of it lives.
    unsafe { AsyncFd::register(Arc::new(file)) }.map_err(io::Error::from)
}

/// glibc would give each thread a heap of its own, and each would keep the room of the largest picture that it had.
pub fn share_heaps() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and only sets a number.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 4);
    }
}
