//! A simulated board's end of its pty.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use std::fs::File;
use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

const LONGEST_LINE: usize = 1023;
const CTRL_C: u8 = 3;

pub struct Terminal {
    master: File,
    after_return: bool,
}

impl Terminal {
    /// Also returns the end that the broker opens.
    pub fn open() -> io::Result<(Self, File)> {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        unlockpt(&master)?;
        let port = rustix::fs::open(
            ptsname(&master, Vec::new())?,
            OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        let mut modes = tcgetattr(&port)?;
        modes.make_raw();
        tcsetattr(&port, OptionalActions::Now, &modes)?;
        Ok((Self { master: master.into(), after_return: false }, port.into()))
    }

    pub fn print(&mut self, text: &str) -> io::Result<()> {
        self.master.write_all(text.replace('\n', "\r\n").as_bytes())
    }

    /// `None` if no key came in time.
    pub fn key(&mut self, patience: Option<Duration>) -> io::Result<Option<u8>> {
        let patience = patience.and_then(|patience| Timespec::try_from(patience).ok());
        if rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&self.master, PollFlags::IN)], patience.as_ref()))? == 0
        {
            return Ok(None);
        }
        let mut key = [0];
        self.master.read_exact(&mut key).map(|()| Some(key[0]))
    }

    /// Returns false if Ctrl-C cut the pause short.
    pub fn pause(&mut self, length: Duration) -> io::Result<bool> {
        let end = Instant::now() + length;
        while let Some(key) = self.key(Some(end.saturating_duration_since(Instant::now())))? {
            if key == CTRL_C {
                return self.print("^C\n").map(|()| false);
            }
        }
        Ok(true)
    }

    /// Reads a line with the usual editing keys. `None` after Ctrl-C.
    pub fn line(&mut self, prompt: &str, echo: bool) -> io::Result<Option<String>> {
        self.print(prompt)?;
        let mut line = Vec::new();
        loop {
            let key = self.key(None)?.unwrap_or_default();
            let (before, after_return) = (line.len(), std::mem::replace(&mut self.after_return, key == b'\r'));
            match key {
                b'\n' if after_return => {}
                b'\r' | b'\n' => return self.print("\n").map(|()| Some(String::from_utf8_lossy(&line).into())),
                CTRL_C => return self.print("^C\n").map(|()| None),
                0x08 | 0x7f => line.truncate(before.saturating_sub(1)),
                0x15 => line.clear(),
                0x20.. if before < LONGEST_LINE => line.push(key),
                _ => {}
            }
            if echo {
                self.master.write_all(
                    &line.get(before..).map_or_else(|| b"\x08 \x08".repeat(before - line.len()), Vec::from),
                )?;
            }
        }
    }
}
