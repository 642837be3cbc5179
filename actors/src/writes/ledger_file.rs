//! Keeps a device's ledger in `state_dir/writes/DEVICE.jsonl`, so that start-up need not read a day of audit.

use super::Ledger;
use super::ledger::Line;
use crate::os::{private_file, replace_file};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct LedgerFile {
    path: PathBuf,
    /// Absent until the file has been written whole, which also clears away a torn line.
    file: Option<Arc<File>>,
    lines: usize,
    behind: bool,
}

impl LedgerFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None, lines: 0, behind: false }
    }

    pub fn load(path: &Path) -> io::Result<Ledger> {
        let bytes = crate::os::read_if_present(path)?.unwrap_or_default();
        let lines = bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        Ok(Ledger::restore(lines, jiff::Timestamp::now().as_second()))
    }

    /// Writes what has changed. Returns the file if it needs a sync.
    pub fn save(&mut self, ledger: &Ledger) -> io::Result<Option<Arc<File>>> {
        let changed = ledger.take_lines(false);
        if changed.is_empty() && !self.behind {
            return Ok(None);
        }
        self.behind = true;
        let file = match self.file.take().filter(|_| self.lines < 4 * ledger.len() + 1024) {
            Some(file) => {
                (&*file).write_all(&encode(&changed)?)?;
                self.lines += changed.len();
                file
            }
            None => {
                let all = ledger.take_lines(true);
                replace_file(&self.path, &encode(&all)?)?;
                self.lines = all.len();
                Arc::new(private_file().append(true).open(&self.path)?)
            }
        };
        (self.file, self.behind) = (Some(file.clone()), false);
        Ok(Some(file))
    }
}

fn encode(lines: &[Line]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for line in lines {
        serde_json::to_writer(&mut bytes, line)?;
        bytes.push(b'\n');
    }
    Ok(bytes)
}
