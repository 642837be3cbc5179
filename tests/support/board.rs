//! The far end of a pty, played by the test.

use super::PATIENCE;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub struct Board {
    pub master: File,
    /// The broker's end. Holding it open keeps what is printed before the broker has it.
    pub port: File,
    /// Goes away with the board, as udev's links do.
    pub link: PathBuf,
    pub node: PathBuf,
}

impl Board {
    pub fn plug(link: &Path) -> Self {
        Self::open(link, true)
    }

    /// With a terminal's echo and line editing.
    pub fn plug_cooked(link: &Path) -> Self {
        Self::open(link, false)
    }

    fn open(link: &Path, raw: bool) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        unlockpt(&master).unwrap();
        let node = PathBuf::from(ptsname(&master, Vec::new()).unwrap().into_string().unwrap());
        let port = rustix::fs::open(&node, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
        let mut modes = tcgetattr(&port).unwrap();
        if raw {
            modes.make_raw();
        }
        tcsetattr(&port, OptionalActions::Now, &modes).unwrap();
        std::os::unix::fs::symlink(&node, link).unwrap();
        Self { master: master.into(), port: port.into(), link: link.into(), node }
    }

    pub fn print(&self, bytes: impl AsRef<[u8]>) {
        (&self.master).write_all(bytes.as_ref()).unwrap();
    }

    fn has_input(&self, patience: Duration) -> bool {
        let patience = patience.try_into().unwrap();
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&self.master, PollFlags::IN)], Some(&patience))).unwrap()
            > 0
    }

    /// Reads up to and including `end`.
    #[track_caller]
    pub fn read_until(&self, end: impl AsRef<[u8]>) -> Vec<u8> {
        let (mut bytes, mut byte) = (Vec::new(), [0]);
        while !bytes.ends_with(end.as_ref()) {
            assert!(self.has_input(PATIENCE), "the board got only {:?}", String::from_utf8_lossy(&bytes));
            (&self.master).read_exact(&mut byte).unwrap();
            bytes.extend(byte);
        }
        bytes
    }

    /// Asserts that exactly this is what the board gets next.
    #[track_caller]
    pub fn gets(&self, expected: &str) {
        assert_eq!(String::from_utf8_lossy(&self.read_until(expected)), expected);
    }

    /// All that has been sent to the board and not read yet. A mark from its own end shows where that stops.
    pub fn unread(&self) -> Vec<u8> {
        const MARK: &[u8] = b"<end of input>";
        let bytes = std::thread::scope(|scope| {
            scope.spawn(|| (&self.port).write_all(MARK).unwrap());
            self.read_until(MARK)
        });
        bytes.strip_suffix(MARK).unwrap().into()
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.link);
    }
}
