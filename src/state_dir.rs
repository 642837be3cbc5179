//! The folder that one broker owns: its lock, the owner's token and the local sockets.

use anyhow::{Context, Result, bail};
use dutbroker_actors::audit::Layout;
use dutbroker_actors::os;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy)]
pub enum Socket {
    /// HTTP, for the command line.
    Api,
    /// One line of greeting, then MCP.
    Mcp,
}

pub struct StateDir {
    pub path: PathBuf,
    folder: File,
}

impl StateDir {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.into(), folder: File::open(path)? })
    }

    pub fn create(path: &Path) -> Result<Self> {
        let created = os::private_folder(path).and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o700)));
        created.and_then(|()| Self::open(path)).with_context(|| format!("state_dir {} cannot be used", path.display()))
    }

    pub fn layout(&self) -> Layout {
        Layout(self.path.clone())
    }

    /// A socket's address holds about 100 bytes, which a deep `state_dir` would exceed.
    pub fn socket(&self, socket: Socket) -> PathBuf {
        os::path_while_open(&self.folder).join(["api.sock", "mcp.sock"][socket as usize])
    }

    /// The lock lasts while the file is open. `Err(holder)` describes the broker that has it.
    pub fn try_lock(&self) -> io::Result<Result<File, String>> {
        let path = self.path.join("lock");
        let mut file = os::private_file().write(true).create(true).truncate(false).open(&path)?;
        match file.try_lock() {
            Ok(()) => write!(file, "{:10}", std::process::id()).map(|()| Ok(file)),
            Err(TryLockError::WouldBlock) => Ok(Err(format!("pid {}", fs::read_to_string(path)?.trim()))),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn lock(&self) -> Result<File> {
        match self.try_lock()? {
            Ok(lock) => Ok(lock),
            Err(holder) => bail!(
                "another broker ({holder}) is using {}. Use that one, stop it, or set another state_dir",
                self.path.display()
            ),
        }
    }

    pub fn token_path(&self) -> PathBuf {
        self.path.join("token")
    }

    /// Makes one at first start.
    pub fn owner_token(&self) -> Result<String> {
        let path = self.token_path();
        if !path.exists() {
            os::replace_file(&path, format!("{}\n", dutbroker_actors::random_id(32)).as_bytes())?;
        }
        crate::config::read_secret(&path).map_err(anyhow::Error::msg)
    }
}
