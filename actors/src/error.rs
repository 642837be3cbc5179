//! The one error type. Its codes are part of the public contract.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidParam,
    DeviceNotFound,
    DeviceOffline,
    DeviceNotAllowed,
    DeviceBusy,
    WriteDisabled,
    QueueFull,
    RateLimited,
    Timeout,
    Cancelled,
    DeviceCrashed,
    EchoMismatch,
    WrongState,
    TextNotFound,
    AmbiguousTarget,
    StaleFrame,
    Unsupported,
    DeviceError,
    PlatformUnavailable,
    AuditUnavailable,
    Internal,
    Unauthorized,
    #[serde(rename = "WRITE_AMBIGUOUS")]
    WriteAmbiguous,
}

impl Code {
    /// `message` names the cause, then the remedy.
    pub fn because(self, message: impl Into<String>) -> Error {
        Error { code: self, message: message.into(), details: Map::new() }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error {
    pub code: Code,
    pub message: String,
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

impl Error {
    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        self.details.insert(key.into(), serde_json::json!(value));
        self
    }

    /// Adds a sentence to the message.
    pub fn and(mut self, sentence: impl AsRef<str>) -> Self {
        self.message = format!("{} {}", self.message, sentence.as_ref());
        self
    }

    pub fn cancelled() -> Self {
        Code::Cancelled.because("The call was cancelled.")
    }

    /// For a caller whose actor went away under it.
    pub fn restarted() -> Self {
        Code::Internal.because("The device's actor stopped and is being rebuilt. Check `effect`, then call again.")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Error {}

/// The name that a mistyped one most likely meant.
pub fn nearest<'a>(given: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = excerpt(given).to_lowercase();
    let score = |name: &str| strsim::jaro_winkler(&given, &name.to_lowercase());
    names.into_iter().max_by(|a, b| score(a).total_cmp(&score(b)))
}

/// As much of a caller's text as belongs in a message.
pub fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}
