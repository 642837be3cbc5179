//! Runs the binary, plays its boards, and talks to it as its clients do.

mod board;
mod lab;
mod stdio;
mod wire;

pub use board::Board;
pub use lab::Lab;
pub use serde_json::{Value, json};
pub use stdio::Stdio;
pub use wire::{Pump, Shell, Terminal, web_server};

use std::process::{Child, Output};
use std::time::{Duration, Instant};

/// Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A process that ends with the test.
pub struct Owned(pub Child);

impl Owned {
    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        until("the process has ended", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub trait Answer {
    fn data(self) -> Value;
    /// The error, which must have this code.
    fn error(self, code: &str) -> Value;
    fn str(&self) -> &str;
    fn says(&self, words: &str) -> bool;
}

impl Answer for Value {
    #[track_caller]
    fn data(mut self) -> Value {
        assert_eq!(self["ok"], true, "{self}");
        self["data"].take()
    }

    #[track_caller]
    fn error(mut self, code: &str) -> Value {
        assert_eq!((&self["ok"], &self["error"]["code"]), (&json!(false), &json!(code)), "{self}");
        self["error"].take()
    }

    #[track_caller]
    fn str(&self) -> &str {
        self.as_str().unwrap_or_else(|| panic!("{self} is no string"))
    }

    fn says(&self, words: &str) -> bool {
        self["message"].str().contains(words)
    }
}

/// Everything that a command printed.
pub fn said(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into()
}

/// Asserts that `$value` has these fields, whatever others it has.
#[macro_export]
macro_rules! assert_has {
    ($value:expr, $fields:tt) => {{
        let value: &serde_json::Value = &$value;
        for (key, expected) in serde_json::json!($fields).as_object().unwrap() {
            assert_eq!(&value[key], expected, "`{key}` of {value}");
        }
    }};
}
