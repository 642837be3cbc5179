//! Keeps a port to one user, by each of the three ways that serial programs have: `flock`, `TIOCEXCL` and lock files.

use crate::error::{Code, Error, Result};
use crate::os;
use dashmap::{DashMap, Entry};
use rustix::fs::{FlockOperation, flock};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const LOCK_FOLDER: &str = "/var/lock";
const SIGNATURE: &str = " dutbroker\n";

/// Device nodes that this process holds, and under which name. A second open would undo the first one's `TIOCEXCL`.
static HELD: LazyLock<DashMap<PathBuf, String>> = LazyLock::new(DashMap::new);

pub struct PortLock {
    node: PathBuf,
    file: Option<PathBuf>,
    /// A broker that was killed held the port last, so a `TIOCEXCL` on it may be a leftover.
    inherited: bool,
}

impl PortLock {
    /// Does not open the port, which would pulse its DTR under whoever has it.
    pub fn take(node: &Path, name: &str) -> Result<Self> {
        match HELD.entry(node.into()) {
            Entry::Occupied(held) => return Err(busy(node, format!("this broker, as {}", held.get()))),
            Entry::Vacant(free) => free.insert(name.into()),
        };
        let mut lock = Self { node: node.into(), file: None, inherited: false };
        if let Some(holder) = holder_of(node) {
            return Err(busy(node, holder));
        }
        let path = lock_file(node);
        lock.inherited =
            fs::read_to_string(&path).is_ok_and(|content| content.ends_with(SIGNATURE)) && is_younger(&path, node);
        let _ = fs::remove_file(&path);
        // Where the folder is not ours to write, the other two locks must do.
        if let Ok(mut file) = File::options().write(true).create_new(true).mode(0o644).open(&path) {
            let _ = write!(file, "{:10}{SIGNATURE}", std::process::id());
            lock.file = Some(path);
        }
        Ok(lock)
    }

    /// Checks the locks that show only once the port is open.
    pub fn check(&self, tty: &File) -> Result<()> {
        let claimed = os::is_exclusive(tty) && !self.inherited && !os::processes_with_open(&self.node).is_empty();
        if claimed || flock(tty, FlockOperation::NonBlockingLockExclusive).is_err() {
            return Err(self.refusal());
        }
        let _ = flock(tty, FlockOperation::Unlock);
        Ok(())
    }

    pub fn refusal(&self) -> Error {
        let holders: Vec<_> =
            os::processes_with_open(&self.node).into_iter().filter_map(os::describe_process).take(3).collect();
        busy(&self.node, if holders.is_empty() { "a process of another user".into() } else { holders.join(" or ") })
    }
}

fn lock_file(node: &Path) -> PathBuf {
    let device = node.strip_prefix("/dev").unwrap_or(node).to_string_lossy().replace('/', "_");
    Path::new(LOCK_FOLDER).join(format!("LCK..{device}"))
}

/// Who has locked `node`, as far as that shows without opening it.
pub fn holder_of(node: &Path) -> Option<String> {
    if let Some(pid) = os::flock_holder(node) {
        return Some(os::describe_process(pid).unwrap_or_else(|| "another process".into()));
    }
    // A broker that lives holds the flock too, so its lock file says nothing, whoever has its pid by now.
    let content = fs::read_to_string(lock_file(node)).ok().filter(|content| !content.ends_with(SIGNATURE))?;
    let holder = os::describe_process(content.split_whitespace().next()?.parse().ok()?)?;
    Some(format!("{holder}, through {}", lock_file(node).display()))
}

/// A lock file that is older than its node was for an earlier port of that name.
fn is_younger(lock_file: &Path, node: &Path) -> bool {
    let made = |path: &Path| path.metadata().ok().map(|file| (file.ctime(), file.ctime_nsec()));
    made(lock_file) >= made(node)
}

fn busy(node: &Path, holder: String) -> Error {
    Code::DeviceBusy.because(format!("{} is held by {holder}. Close it there first.", node.display()))
}

impl Drop for PortLock {
    fn drop(&mut self) {
        self.file.as_ref().map(fs::remove_file);
        HELD.remove(&self.node);
    }
}
