//! Where a console is.

use crate::error::{Code, Result};
use crate::os::{self, UsbIdentity};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Path(PathBuf),
    Usb(UsbSelector),
    /// `host:port`.
    Tcp(String),
    Rfc2217(String),
    Adb {
        server: String,
        serial: String,
    },
    Replay {
        path: PathBuf,
        speed: f64,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UsbSelector {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interface: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<String>,
}

impl UsbSelector {
    /// Selects `adapter` wherever it returns. Where its serial number is not its alone, its socket must tell.
    pub fn following(adapter: &UsbIdentity, present: &[(PathBuf, UsbIdentity)]) -> Self {
        let (serial, vid, pid) = (adapter.serial_number.clone(), Some(adapter.vid.clone()), Some(adapter.pid.clone()));
        let by_serial = Self { serial, interface: Some(adapter.interface), position: None, vid, pid };
        let unique =
            by_serial.serial.is_some() && present.iter().filter(|(_, usb)| by_serial.matches(usb)).count() == 1;
        Self { position: (!unique).then(|| adapter.position.clone()), ..by_serial }
    }

    fn matches(&self, usb: &UsbIdentity) -> bool {
        let same = |wanted: &Option<String>, actual: Option<&String>| {
            wanted.as_ref().is_none_or(|wanted| actual.is_some_and(|actual| actual.eq_ignore_ascii_case(wanted)))
        };
        same(&self.serial, usb.serial_number.as_ref())
            && same(&self.position, Some(&usb.position))
            && same(&self.vid, Some(&usb.vid))
            && same(&self.pid, Some(&usb.pid))
            && self.interface.is_none_or(|interface| interface == usb.interface)
    }

    fn pick(&self, present: Vec<(PathBuf, UsbIdentity)>) -> Result<PathBuf> {
        let mut found: Vec<_> = present.into_iter().filter(|(_, usb)| self.matches(usb)).collect();
        if found.len() > 1 {
            let choice =
                |(_, usb): &(_, UsbIdentity)| format!("position = \"{}\", interface = {}", usb.position, usb.interface);
            let choices = found.iter().map(choice).collect::<Vec<_>>().join("; or ");
            return Err(
                Code::DeviceError.because(format!("{} ports match {self}. Add to `usb`: {choices}.", found.len()))
            );
        }
        let absent = || Code::DeviceOffline.because(format!("No adapter matches {self}. Plug it in."));
        found.pop().map(|(path, _)| path).ok_or_else(absent)
    }
}

impl fmt::Display for UsbSelector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "usb {}", serde_json::json!(self))
    }
}

impl Target {
    /// `locate` places the path of a replay.
    pub fn from_url(url: &str, adb_server: &str, locate: impl Fn(&str) -> PathBuf) -> Option<Self> {
        let (scheme, rest) = url.split_once("://").filter(|(_, rest)| !rest.is_empty())?;
        // pyserial's options, such as `?ign_set_control`, come along when its URL is pasted.
        let (place, options) = rest.split_once('?').unwrap_or((rest, ""));
        let address = || Some(place.trim_end_matches('/')).filter(|address| is_address(address)).map(String::from);
        match scheme.to_lowercase().as_str() {
            "tcp" | "socket" => address().map(Self::Tcp),
            "rfc2217" => address().map(Self::Rfc2217),
            "adb" => Some(Self::Adb { server: adb_server.into(), serial: place.into() }),
            "replay" => {
                let speed = if options.is_empty() { 1.0 } else { options.strip_prefix("speed=")?.parse().ok()? };
                (0.01..=1e6).contains(&speed).then(|| Self::Replay { path: locate(place), speed })
            }
            _ => None,
        }
    }

    /// `None` for a port of this host.
    pub fn url(&self) -> Option<String> {
        match self {
            Self::Path(_) | Self::Usb(_) => None,
            Self::Tcp(address) => Some(format!("tcp://{address}")),
            Self::Rfc2217(address) => Some(format!("rfc2217://{address}")),
            Self::Adb { serial, .. } => Some(format!("adb://{serial}")),
            Self::Replay { path, .. } => Some(format!("replay://{}", path.display())),
        }
    }

    /// The device node that the target stands for at this moment. It blocks.
    pub fn locate(&self) -> Result<PathBuf> {
        match self {
            Self::Usb(selector) => selector.pick(os::usb_ports()),
            Self::Path(path) => path.canonicalize().map_err(|error| {
                Code::DeviceOffline.because(format!("{} is not there ({}). Plug it in.", path.display(), error.kind()))
            }),
            _ => Err(Code::Unsupported.because("It is no port of this host.")),
        }
    }
}

/// Whether `text` is a host and a port.
pub fn is_address(text: &str) -> bool {
    text.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adapter(node: &str, serial: Option<&str>, position: &str) -> (PathBuf, UsbIdentity) {
        let (vid, pid, serial_number) = ("0403".into(), "6001".into(), serial.map(String::from));
        let position = position.into();
        (
            node.into(),
            UsbIdentity { vid, pid, serial_number, manufacturer: None, product: None, interface: 0, position },
        )
    }

    #[test]
    fn an_adapter_with_its_own_serial_is_followed_to_another_node_and_socket() {
        let before = [adapter("ttyUSB0", Some("A1"), "1-1"), adapter("ttyUSB1", Some("B2"), "1-2")];
        let after = vec![adapter("ttyUSB0", Some("B2"), "1-2"), adapter("ttyUSB2", Some("A1"), "1-3")];
        assert_eq!(UsbSelector::following(&before[0].1, &before).pick(after), Ok("ttyUSB2".into()));
    }

    #[test]
    fn twins_are_told_apart_by_their_sockets() {
        for serial in [Some("0001"), None] {
            let twins = [adapter("ttyUSB0", serial, "1-1"), adapter("ttyUSB1", serial, "1-2")];
            let first = UsbSelector::following(&twins[0].1, &twins);
            assert_eq!(first.pick(vec![adapter("ttyUSB0", serial, "1-2")]).unwrap_err().code, Code::DeviceOffline);
            assert_eq!(first.pick(vec![twins[1].clone(), adapter("ttyUSB2", serial, "1-1")]), Ok("ttyUSB2".into()));
        }
    }

    #[test]
    fn a_selector_that_fits_twins_is_refused_with_the_choices() {
        let twins = vec![adapter("ttyUSB0", Some("0001"), "1-1"), adapter("ttyUSB1", Some("0001"), "1-2")];
        let error = UsbSelector { serial: Some("0001".into()), ..UsbSelector::default() }.pick(twins).unwrap_err();
        assert!(error.message.contains("position = \"1-1\"") && error.message.contains("position = \"1-2\""));
    }
}
