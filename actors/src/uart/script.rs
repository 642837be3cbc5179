//! Turns a command into the lines that a profile's console is to be given. No I/O.

use crate::console::{Profile, quote, split};
use crate::error::{Code, Result};

/// Lines this short wrap nowhere, which suits an editor that scrolls a long line instead.
const NARROW: usize = 40;

/// Words that a shell prints before and after the command's output.
#[derive(Clone)]
pub struct Markers {
    pub begin: String,
    pub end: String,
}

#[derive(Clone)]
pub struct Script {
    /// Each but the last is answered by a prompt for more.
    pub lines: Vec<String>,
    pub markers: Option<Markers>,
    /// The lines go in through the profile's paste mode.
    pub pasted: bool,
}

/// The commands that are run one after the other.
pub fn commands<'a>(profile: &Profile, text: &'a str) -> Vec<&'a str> {
    match profile.posix || profile.paste.is_some() {
        true => vec![text],
        false => text.lines().map(str::trim).filter(|line| !line.is_empty()).collect(),
    }
}

impl Script {
    /// `plain` leaves out the markers. `narrow` keeps lines short where the console can continue one.
    pub fn new(profile: &Profile, command: &str, max_line: usize, plain: bool, narrow: bool) -> Result<Self> {
        let id = crate::random_id(3);
        let markers = Markers { begin: format!("DUT{id}"), end: format!("DUT{id}:") };
        // The command goes in last, so that no part of it is taken for a placeholder.
        let wrap = |command: &str| {
            let wrap = profile.wrap.as_ref().filter(|_| !plain)?;
            Some(wrap.replace("{begin}", &markers.begin).replace("{end}", &markers.end).replace("{command}", command))
        };
        let is_typable = command.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        let (lines, marked, pasted) = match (wrap(&quote(command)).filter(|_| profile.posix), wrap(command)) {
            (Some(line), _) => {
                (split(&line, max_line.min(if narrow { NARROW } else { usize::MAX }).max(16)), true, false)
            }
            _ if profile.paste.is_some() && !is_typable => (command.lines().map(String::from).collect(), false, true),
            (_, Some(line)) if line.len() <= max_line && takes_a_suffix(command) => (vec![line], true, false),
            _ => (vec![command.into()], false, false),
        };
        if lines.iter().any(|line| line.contains(|key: char| key.is_control() && !(pasted && key == '\t'))) {
            return Err(Code::InvalidParam
                .because("This console would take a tab or control character as a key. Send keys with serial_send."));
        } else if let Some(length) = lines.iter().map(String::len).find(|&length| length > max_line) {
            return Err(too_long(length, max_line));
        }
        Ok(Self { lines, markers: marked.then_some(markers), pasted })
    }
}

pub fn too_long(length: usize, max_line: usize) -> crate::Error {
    Code::InvalidParam.because(format!(
        "A line has {length} bytes, and this console takes at most {max_line}. It was not run. Shorten it."
    ))
}

/// Whether `; more` can follow without changing what the command means.
fn takes_a_suffix(command: &str) -> bool {
    let balanced = ['\'', '"'].iter().all(|&quote| command.matches(quote).count() % 2 == 0);
    balanced && !command.contains('#') && !command.ends_with([';', '&', '|', '\\'])
}
