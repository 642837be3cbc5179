//! What can be known of a console by listening to it. No I/O.

use crate::text::{Cleaner, Text};
use regex_automata::meta::Regex;
use std::sync::LazyLock;

const TAIL_BYTES: usize = 1024;
const TAIL_LINES: usize = 10;

/// Kernel messages may follow a prompt without answering it.
static PASSWORD_PROMPT: LazyLock<Regex> = LazyLock::new(|| {
    let prompt = r"(?i-u:pass ?(?:word|phrase|code)|\bpin\b)|密码|口令";
    Regex::new(&format!(r"(?:{prompt})[^\n]{{0,80}}[:：>] ?(?:\[ *[0-9]+\.[0-9]+\][^\n]*\n)*\z")).expect("it is valid")
});

#[derive(Default)]
pub struct Console {
    cleaner: Cleaner,
    recent: Text,
}

impl Console {
    /// `seq` is the number of the first of `bytes`.
    pub fn hear(&mut self, bytes: &[u8], seq: u64) {
        if self.recent.len() > 2 * TAIL_BYTES {
            self.recent.drop_front(self.recent.boundary(self.recent.len() - TAIL_BYTES));
        }
        self.cleaner.feed(bytes, seq, &mut self.recent);
    }

    pub fn reconnected(&mut self) {
        self.cleaner = Cleaner::default();
    }

    pub fn tail(&self) -> String {
        let text = self.recent.before(self.recent.len(), TAIL_BYTES);
        let start = text.trim_end().rmatch_indices('\n').nth(TAIL_LINES - 1).map_or(0, |(newline, _)| newline + 1);
        text[start..].into()
    }

    pub fn asks_for_password(&self) -> bool {
        PASSWORD_PROMPT.is_match(&self.recent[self.recent.len().saturating_sub(TAIL_BYTES)..])
    }
}
