//! How a UART is found and set up.

use crate::console::{Profile, Rules, Step};
use crate::device::Labels;
use crate::error::{Code, Result};
use crate::transport::Target;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub struct UartSpec {
    pub name: String,
    pub target: Target,
    pub line: Line,
    pub labels: Labels,
    pub login: Option<Login>,
    pub pacing: Pacing,
    pub rules: Arc<Rules>,
    /// Tried before the others.
    pub profile: Option<Arc<Profile>>,
    /// How its lines reset the board.
    pub reset: Option<Vec<Step>>,
    /// It has a `[[uart]]` entry, so it is opened at start.
    pub configured: bool,
}

impl UartSpec {
    pub fn password(&self) -> Option<&[u8]> {
        self.login.as_ref()?.password.as_deref().map(str::as_bytes)
    }
}

/// For a board that cannot take its input at the line's full rate.
#[derive(Clone, Copy, Default)]
pub struct Pacing {
    pub after_character: Duration,
    pub after_line: Duration,
    pub max_line: Option<usize>,
}

#[derive(Clone, PartialEq)]
pub struct Login {
    pub user: String,
    pub password: Option<String>,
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
#[derive(Clone, Copy, Default, Serialize)]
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
