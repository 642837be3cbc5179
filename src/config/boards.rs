//! `[[board]]` entries.

use super::{Invalid, Source};
use dutbroker_actors::board::{BoardSpec, Switch, Throw};
use dutbroker_actors::console::{Rules, Step};
use dutbroker_actors::device::Labels;
use dutbroker_actors::uart::UartSpec;
use reqwest::Url;
use serde::Deserialize;
use std::collections::HashSet;
use std::time::Duration;
use toml::Spanned;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Board {
    pub name: Spanned<String>,
    #[serde(default)]
    uarts: Vec<Spanned<String>>,
    phone: Option<Spanned<String>>,
    #[serde(default)]
    labels: Labels,
    power: Option<Power>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Power {
    on: Movement,
    off: Movement,
    off_ms: Option<u16>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Movement {
    Url(Spanned<String>),
    Command(Spanned<Vec<String>>),
    Sequence(Spanned<String>),
}

impl Source {
    /// The message never has the URL, which may hold a password.
    pub(super) fn web_address<T>(&self, at: &Spanned<T>, url: &str) -> Result<Url, Invalid> {
        let url = url.trim().parse().ok().filter(|url: &Url| ["http", "https"].contains(&url.scheme()));
        url.ok_or_else(|| self.error(at, "that must be a URL that begins with http:// or https://"))
    }

    fn throw(&self, board: &Board, movement: &Movement, rules: &Rules) -> Result<Throw, Invalid> {
        match movement {
            Movement::Url(url) => self.web_address(url, url.get_ref()).map(Throw::Url),
            Movement::Command(words) if words.get_ref().is_empty() => {
                Err(self.error(words, "`command` is a program and its arguments"))
            }
            Movement::Command(words) => {
                Ok(Throw::Command { words: words.get_ref().clone(), folder: self.locate(".".as_ref()) })
            }
            Movement::Sequence(name) if board.uarts.is_empty() => {
                Err(self.error(name, "a sequence needs a port in `uarts`"))
            }
            Movement::Sequence(name) => rules
                .sequence(name.get_ref())
                .map(|sequence| Throw::Sequence(sequence.steps.clone()))
                .map_err(|error| self.error(name, error.message)),
        }
    }

    /// A console that switches its own board's power gets that as its `reset`, since it cannot queue behind itself.
    pub(super) fn boards(&self, uarts: &mut [UartSpec], rules: &Rules) -> Result<Vec<BoardSpec>, Invalid> {
        let (mut boards, mut taken) = (Vec::new(), HashSet::new());
        for board in &self.file.board {
            let consoles =
                board.uarts.iter().map(|name| (name, "uart", self.file.uart.iter().any(|uart| uart.name == *name)));
            let phone =
                board.phone.iter().map(|name| (name, "phone", self.file.phone.iter().any(|phone| phone.name == *name)));
            let mut members = Vec::new();
            for (name, kind, exists) in consoles.chain(phone) {
                if !exists || !taken.insert(name.get_ref()) {
                    return Err(
                        self.error(name, format!("{name} must be the name of a [[{kind}]] that is in no other board"))
                    );
                }
                members.push(name.to_string());
            }
            let switch = board.power.as_ref().map(|Power { on, off, off_ms }| {
                let rest = Duration::from_millis(off_ms.unwrap_or(2000).into());
                match (self.throw(board, on, rules)?, self.throw(board, off, rules)?) {
                    (on, off) if matches!(on, Throw::Sequence(_)) == matches!(off, Throw::Sequence(_)) => {
                        Ok(Switch { on, off, rest })
                    }
                    _ => Err(self.error(&board.name, "either both `on` and `off` are sequences, or neither is")),
                }
            });
            let switch = switch.transpose()?;
            if let Some(Switch { on: Throw::Sequence(on), off: Throw::Sequence(off), rest }) = &switch {
                let pause = Step { hold_ms: rest.as_millis() as _, ..Step::default() };
                let console = uarts.iter_mut().filter(|uart| uart.name == members[0] && uart.reset.is_none());
                console.for_each(|uart| uart.reset = Some([&off[..], &[pause], on].concat()));
            }
            boards.push(BoardSpec { name: board.name.to_string(), members, labels: board.labels.clone(), switch });
        }
        Ok(boards)
    }
}
