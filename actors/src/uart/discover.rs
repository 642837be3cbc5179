//! The serial ports that callers may open without a `[[uart]]` entry.

use super::{Line, Pacing, UartSpec};
use crate::console::Rules;
use crate::directory::name_from;
use crate::error::{Code, Result, excerpt};
use crate::os::{self, UsbIdentity};
use crate::transport::{Target, UsbSelector};
use glob::{MatchOptions, Pattern};
use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The patterns of `serial.allow`.
#[derive(Clone, Default)]
pub struct Allowed(Vec<Pattern>);

#[derive(Clone)]
pub struct Discovered {
    pub name: String,
    /// As the pattern found it.
    pub path: PathBuf,
    /// With links resolved.
    pub node: PathBuf,
    pub usb: Option<UsbIdentity>,
}

impl Allowed {
    pub fn add(&mut self, pattern: &str) -> Result<(), String> {
        if !pattern.starts_with('/') {
            return Err("it must be an absolute path, such as \"/dev/ttyUSB*\"".into());
        }
        self.0.push(Pattern::new(pattern).map_err(|error| error.msg)?);
        Ok(())
    }

    /// The allowed ports that exist now. It blocks.
    pub fn present(&self) -> Vec<Discovered> {
        let paths = self.0.iter().filter_map(|pattern| glob::glob(pattern.as_str()).ok()).flatten().flatten();
        let devices = paths.filter(|path| path.metadata().is_ok_and(|file| file.file_type().is_char_device()));
        let mut nodes = BTreeMap::new();
        for path in devices {
            path.canonicalize().ok().map(|node| nodes.entry(node).or_insert(path));
        }
        let adapters = if nodes.is_empty() { Vec::new() } else { os::usb_ports() };
        let describe = |(node, path): (PathBuf, PathBuf)| {
            let usb = adapters.iter().find(|(at, _)| *at == node).map(|(_, usb)| usb.clone());
            let identity = match usb.as_ref().map(|usb| (UsbSelector::following(usb, &adapters), usb.interface)) {
                Some((UsbSelector { position: Some(id), .. } | UsbSelector { serial: Some(id), .. }, interface)) => {
                    format!("usb-{id}-if{interface}")
                }
                _ => path.strip_prefix("/dev").unwrap_or(&path).to_string_lossy().into_owned(),
            };
            Discovered { name: name_from(&identity), path, node, usb }
        };
        nodes.into_iter().map(describe).collect()
    }

    /// The port that a caller means by a name or a path. It blocks.
    pub fn find(&self, port: &str) -> Result<Option<Discovered>> {
        let path = Path::new(port);
        let node = path.is_absolute().then(|| path.canonicalize().ok()).flatten();
        let found = self.present().into_iter().find(|found| found.name == port || Some(&found.node) == node.as_ref());
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let could_be_allowed = !path.exists() && self.0.iter().any(|pattern| pattern.matches_with(port, options));
        if found.is_some() || !port.contains('/') || could_be_allowed {
            return Ok(found);
        }
        // The answer is the same whether or not such a file exists.
        Err(Code::DeviceNotAllowed.because(format!(
            "{} is not a serial port that may be opened. Choose one from serial_list_ports, \
             or have the owner add it to `serial.allow` or as a [[uart]].",
            excerpt(port)
        )))
    }
}

impl Discovered {
    pub fn spec(self, rules: Arc<Rules>) -> UartSpec {
        UartSpec {
            name: self.name,
            target: Target::Path(self.path),
            line: Line::default(),
            labels: BTreeMap::new(),
            login: None,
            pacing: Pacing::default(),
            rules,
            profile: None,
            reset: None,
            configured: false,
        }
    }
}
