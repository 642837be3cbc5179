//! The data that describes a kind of console, a fault or a line sequence. `builtin.toml` and a config share this form.

use regex_automata::meta::Regex;
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Unknown,
    Booting,
    Bootloader,
    Login,
    Shell,
    Repl,
    Crashed,
}

impl State {
    pub fn name(self) -> &'static str {
        ["unknown", "booting", "bootloader", "login", "shell", "repl", "crashed"][self as usize]
    }

    pub fn takes_commands(self) -> bool {
        matches!(self, Self::Bootloader | Self::Shell | Self::Repl)
    }
}

/// A regular expression for one line. With `WHOLE`, it must match all of it.
#[derive(Clone)]
pub struct LinePattern<const WHOLE: bool = false> {
    pub(super) source: String,
    regex: Regex,
}

impl<const WHOLE: bool> LinePattern<WHOLE> {
    pub fn is_match(&self, line: &[u8]) -> bool {
        self.regex.is_match(line)
    }

    pub fn find<'a>(&self, line: &'a [u8]) -> Option<&'a [u8]> {
        self.regex.find(line).map(|found| &line[found.range()])
    }
}

impl<'de, const WHOLE: bool> Deserialize<'de> for LinePattern<WHOLE> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = String::deserialize(deserializer)?;
        let source = if WHOLE { format!("^(?:{written})$") } else { written };
        let config = Regex::config().dfa(false).onepass(false).nfa_size_limit(Some(1 << 20));
        match Regex::builder().configure(config).build(&source) {
            Ok(regex) if regex.is_match("") => Err(serde::de::Error::custom("the pattern matches an empty line")),
            Ok(regex) => Ok(Self { source, regex }),
            Err(error) => {
                Err(serde::de::Error::custom(error.syntax_error().map_or(error.to_string(), |e| e.to_string())))
            }
        }
    }
}

/// Whether an optional pattern is there and matches.
pub(crate) fn fits<const WHOLE: bool>(pattern: &Option<LinePattern<WHOLE>>, line: &[u8]) -> bool {
    pattern.as_ref().is_some_and(|pattern| pattern.is_match(line))
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EchoMode {
    #[default]
    Required,
    /// Checked if there is one.
    Optional,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Paste {
    pub begin: String,
    pub prompt: LinePattern<true>,
    pub end: String,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub name: String,
    #[serde(default = "shell")]
    pub state: State,
    pub prompt: Option<LinePattern<true>>,
    pub continuation: Option<LinePattern<true>>,
    #[serde(default)]
    pub closes_block: bool,
    pub activate: Option<LinePattern>,
    #[serde(default)]
    pub banners: Vec<LinePattern>,
    pub autoboot: Option<LinePattern>,
    #[serde(default = "key::<' '>")]
    pub interrupt: String,
    #[serde(default = "key::<'\\r'>")]
    pub enter: String,
    #[serde(default = "key::<'\\x03'>")]
    pub erase: String,
    #[serde(default)]
    pub echo: EchoMode,
    pub max_line: Option<usize>,
    #[serde(default)]
    pub posix: bool,
    pub wrap: Option<String>,
    pub ask_exit_code: Option<String>,
    pub paste: Option<Paste>,
    pub commands: Option<LinePattern>,
    pub final_line: Option<LinePattern<true>>,
    pub boot: Option<String>,
    pub reboot: Option<String>,
    pub prints_logs: Option<LinePattern>,
    pub restarts: Option<LinePattern>,
}

fn shell() -> State {
    State::Shell
}

fn key<const KEY: char>() -> String {
    KEY.into()
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IncidentRule {
    pub kind: String,
    pub pattern: LinePattern,
    /// It ends pending waits.
    #[serde(default)]
    pub fatal: bool,
    /// It is fatal, and no prompt can follow it. If one does, the line was only being displayed.
    #[serde(default)]
    pub halts: bool,
    /// Globs over device names. Without any, it holds for all.
    #[serde(default)]
    pub devices: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dtr: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rts: Option<bool>,
    /// Send BREAK for as long as the step lasts.
    #[serde(rename = "break", skip_serializing_if = "std::ops::Not::not")]
    pub breaks: bool,
    pub hold_ms: u16,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sequence {
    pub name: String,
    pub steps: Vec<Step>,
}
