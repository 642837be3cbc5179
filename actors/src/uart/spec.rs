//! How a UART is found and set up.

use crate::device::Labels;
use crate::error::{Code, Result};
use crate::os::{self, UsbIdentity};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, PartialEq)]
pub struct UartSpec {
    pub name: String,
    pub target: Target,
    pub line: Line,
    pub labels: Labels,
    pub login: Option<Login>,
    /// It has a `[[uart]]` entry, so it is opened at start.
    pub configured: bool,
}

impl UartSpec {
    pub fn password(&self) -> Option<&[u8]> {
        self.login.as_ref()?.password.as_deref().map(str::as_bytes)
    }
}

#[derive(Clone, PartialEq)]
pub struct Login {
    pub user: String,
    pub password: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Path(PathBuf),
    Usb(UsbSelector),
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
    /// The device node that the target stands for at this moment. It blocks.
    pub fn locate(&self) -> Result<PathBuf> {
        match self {
            Self::Usb(selector) => selector.pick(os::usb_ports()),
            Self::Path(path) => path.canonicalize().map_err(|error| {
                Code::DeviceOffline.because(format!("{} is not there ({}). Plug it in.", path.display(), error.kind()))
            }),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Parity {
    #[default]
    None,
    Even,
    Odd,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Line {
    pub baud_rate: u32,
    pub data_bits: u8,
    pub stop_bits: u8,
    pub parity: Parity,
    pub rtscts: bool,
}

impl Default for Line {
    fn default() -> Self {
        Self { baud_rate: 115_200, data_bits: 8, stop_bits: 1, parity: Parity::None, rtscts: false }
    }
}

impl Line {
    pub fn wire_time(&self, bytes: usize) -> Duration {
        let bits = 1 + self.data_bits + self.stop_bits + u8::from(self.parity != Parity::None);
        Duration::from_secs_f64(bytes as f64 * f64::from(bits) / f64::from(self.baud_rate))
    }
}

impl fmt::Display for Line {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parity = ["N", "E", "O"][self.parity as usize];
        let flow = if self.rtscts { " rtscts" } else { "" };
        write!(formatter, "{} {}{parity}{}{flow}", self.baud_rate, self.data_bits, self.stop_bits)
    }
}

/// The line settings that someone asked for. The others stay as they are.
#[derive(Clone, Copy, Default)]
pub struct LineRequest {
    pub baud_rate: Option<u32>,
    pub data_bits: Option<u8>,
    pub stop_bits: Option<u8>,
    pub parity: Option<Parity>,
    pub rtscts: Option<bool>,
}

impl LineRequest {
    pub fn over(self, line: Line) -> Result<Line> {
        let line = Line {
            baud_rate: self.baud_rate.unwrap_or(line.baud_rate),
            data_bits: self.data_bits.unwrap_or(line.data_bits),
            stop_bits: self.stop_bits.unwrap_or(line.stop_bits),
            parity: self.parity.unwrap_or(line.parity),
            rtscts: self.rtscts.unwrap_or(line.rtscts),
        };
        let problem = match () {
            _ if !(50..=20_000_000).contains(&line.baud_rate) => "baud_rate must be from 50 to 20000000.",
            _ if !(5..=8).contains(&line.data_bits) => "data_bits must be from 5 to 8.",
            _ if !(1..=2).contains(&line.stop_bits) => "stop_bits must be 1 or 2.",
            _ => return Ok(line),
        };
        Err(Code::InvalidParam.because(problem))
    }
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
