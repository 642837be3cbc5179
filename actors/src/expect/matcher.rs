//! Finds the first match in a stream, looking at each byte once and keeping a bounded window. No I/O.

use super::pattern::{Engine, Pattern};
use crate::text::Text;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::util::start;
use regex_automata::{Anchored, Input};
use serde::Serialize;
use std::ops::Range;
use std::sync::Arc;

const BEFORE_BYTES: usize = 200;
const LARGE_WINDOW: usize = 1024;
const CACHE_NEVER_FAILS: &str = "no limit is set on clearing the cache, and no byte ends a search";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Found {
    #[serde(rename = "match")]
    pub text: String,
    pub groups: Vec<Option<String>>,
    pub pattern_index: usize,
    pub before: String,
    /// The end of the match.
    pub cursor: u64,
    /// The number of its first byte.
    #[serde(skip)]
    pub first: u64,
    /// The match began before the window, so its start and groups are gone.
    #[serde(rename = "match_cut", skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Nothing,
    /// There is a match, and more input could change it.
    Tentative,
    Final,
}

pub struct Matcher {
    pattern: Arc<Pattern>,
    /// Add text here, then call `scan`.
    pub window: Text,
    keep: usize,
    scanned: usize,
    trimmed: bool,
    automaton: Option<(Cache, LazyStateID)>,
    /// Where the best match so far ends, and which pattern it is of.
    best: Option<(usize, usize)>,
    /// The same, if the text were to end here.
    at_end: Option<(usize, usize)>,
    /// Where the first match ended.
    best_since: usize,
    settled: bool,
}

impl Matcher {
    /// A match may be `keep` bytes long.
    pub fn new(pattern: Arc<Pattern>, keep: usize) -> Self {
        let keep = match &pattern.engine {
            Engine::Literal(finder) => finder.needle().len(),
            Engine::Regex(..) => keep,
        } + BEFORE_BYTES;
        let window = Text::default();
        Self {
            pattern,
            window,
            keep,
            scanned: 0,
            trimmed: false,
            automaton: None,
            best: None,
            at_end: None,
            best_since: 0,
            settled: false,
        }
    }

    pub fn has_unscanned(&self) -> bool {
        !self.settled && self.scanned < self.window.len()
    }

    /// The cursor at the end of the match so far.
    pub fn match_end(&self) -> Option<u64> {
        self.at_end.or(self.best).map(|(end, _)| self.window.cursor_at(end))
    }

    /// Whether the match so far holds only if the text ends here, as one that ends in `$` does.
    pub fn needs_end(&mut self) -> bool {
        self.at_end.is_some() && self.best.is_none() && !self.probe(can_grow)
    }

    /// Forgets the text up to `cursor`, and any match, and searches what follows afresh.
    pub fn restart_after(&mut self, cursor: u64) {
        self.window.drop_front(self.window.offset_at(cursor));
        (self.scanned, self.trimmed, self.best, self.at_end, self.settled) = (0, false, None, None, false);
    }

    /// Looks at up to `most` more bytes.
    pub fn scan(&mut self, most: usize) -> Verdict {
        if self.has_unscanned() {
            self.trim();
            let (pattern, end) = (self.pattern.clone(), self.window.len().min(self.scanned.saturating_add(most)));
            match &pattern.engine {
                Engine::Literal(finder) => {
                    let length = finder.needle().len();
                    let from = self.scanned.saturating_sub(length - 1);
                    self.best = finder.find(&self.window[from..end]).map(|start| (from + start + length, 0));
                    (self.scanned, self.settled) = (end, self.best.is_some());
                }
                Engine::Regex(dfa, _) => self.follow(dfa, end),
            }
        }
        match self.at_end.or(self.best) {
            None => Verdict::Nothing,
            Some(_) if self.settled => Verdict::Final,
            Some(_) => Verdict::Tentative,
        }
    }

    fn trim(&mut self) {
        if self.scanned > 2 * self.keep && self.best.is_none() {
            let surplus = self.window.boundary(self.scanned - self.keep);
            self.window.drop_front(surplus);
            (self.scanned, self.trimmed) = (self.scanned - surplus, true);
        }
    }

    fn follow(&mut self, dfa: &DFA, end: usize) {
        let (cache, state) = self.automaton.get_or_insert_with(|| (dfa.create_cache(), LazyStateID::default()));
        if self.scanned == 0 {
            *state = start_state(dfa, cache);
        }
        let (mut now, mut dead) = (*state, false);
        for (at, &byte) in (self.scanned..).zip(&self.window[self.scanned..end]) {
            now = dfa.next_state(cache, now, byte).expect(CACHE_NEVER_FAILS);
            if now.is_tagged() {
                // The automaton reports a match one byte after its end.
                if now.is_match() {
                    self.best_since = if self.best.is_some() { self.best_since } else { at };
                    self.best = Some((at, dfa.match_pattern(cache, now, 0).as_usize()));
                }
                dead = now.is_dead();
                if dead {
                    break;
                }
            }
        }
        (*state, self.scanned, self.at_end) = (now, end, None);
        // A match that keeps growing, or that a rival keeps in doubt, must not grow the window for ever.
        self.settled = self.best.is_some() && (dead || self.scanned > self.best_since + 2 * self.keep);
        if !dead && end == self.window.len() {
            self.look_past_end();
        }
    }

    fn look_past_end(&mut self) {
        let (end, mut at_end) = (self.scanned, None);
        let found_before = self.best.is_some();
        self.settled |= self.probe(|dfa, cache, state| {
            at_end = match_of(dfa, cache, |cache| dfa.next_eoi_state(cache, state).ok())?.1;
            if at_end.is_none() && !found_before {
                return Some(false);
            }
            // It is final if every possible next byte gives the same verdict and ends the search.
            for byte in next_bytes(dfa) {
                let (next, found) = match_of(dfa, cache, |cache| dfa.next_state(cache, state, byte).ok())?;
                if found != at_end || !is_spent(dfa, cache, next)? {
                    return Some(false);
                }
            }
            Some(true)
        });
        self.at_end = at_end.map(|index| (end, index));
    }

    /// Tries out transitions from the current state. If that clears the cache, the state is rebuilt and the answer is no.
    fn probe(&mut self, look: impl FnOnce(&DFA, &mut Cache, LazyStateID) -> Option<bool>) -> bool {
        let (Engine::Regex(dfa, _), Some((cache, state))) = (&self.pattern.engine, &mut self.automaton) else {
            return false;
        };
        look(dfa, cache, *state).unwrap_or_else(|| {
            let start = start_state(dfa, cache);
            let step = |state, &byte| dfa.next_state(cache, state, byte).expect(CACHE_NEVER_FAILS);
            *state = self.window[..self.scanned].iter().fold(start, step);
            false
        })
    }

    /// The match so far. Finding its start and groups in a large window is too slow for a device's thread.
    pub async fn found_aside(&self) -> Option<Found> {
        if self.window.len() <= LARGE_WINDOW || matches!(self.pattern.engine, Engine::Literal(_)) {
            return self.found();
        }
        let copy = Self { pattern: self.pattern.clone(), window: self.window.clone(), automaton: None, ..*self };
        tokio::task::spawn_blocking(move || copy.found()).await.ok()?
    }

    /// The match so far.
    pub fn found(&self) -> Option<Found> {
        let (end, pattern_index) = self.at_end.or(self.best)?;
        let (start, groups) = match &self.pattern.engine {
            Engine::Literal(finder) => (Some(end - finder.needle().len()), Vec::new()),
            Engine::Regex(_, regex) => {
                // The start of a trimmed window is not the start of a line.
                let input = Input::new(&*self.window).range(usize::from(self.trimmed)..end);
                let mut captures = regex.create_captures();
                regex.search_captures(&input, &mut captures);
                match captures.get_match().filter(|found| found.end() == end) {
                    Some(found) => {
                        let groups = captures.iter().skip(1).map(|group| group.map(|span| self.show(span.range())));
                        (Some(found.start()), groups.collect())
                    }
                    None => (None, Vec::new()),
                }
            }
        };
        let earliest = self.window.boundary_from(end.saturating_sub(self.keep - BEFORE_BYTES));
        let (cut, start) = match start {
            Some(start) if start >= earliest || self.pattern.raw => (false, start),
            _ => (true, earliest.min(end - 1)),
        };
        Some(Found {
            text: self.show(start..end),
            groups: if cut { Vec::new() } else { groups },
            pattern_index,
            before: self.show(self.window.boundary_from(start.saturating_sub(BEFORE_BYTES)).min(start)..start),
            cursor: self.window.cursor_at(end),
            first: self.window.cursor_at(start + 1),
            cut,
        })
    }

    fn show(&self, range: Range<usize>) -> String {
        match self.pattern.raw {
            true => BASE64_STANDARD.encode(&self.window[range]),
            false => self.window.string(range).into_owned(),
        }
    }
}

fn start_state(dfa: &DFA, cache: &mut Cache) -> LazyStateID {
    dfa.start_state(cache, &start::Config::new().anchored(Anchored::No)).expect(CACHE_NEVER_FAILS)
}

/// One byte of each kind that the automaton tells apart.
fn next_bytes(dfa: &DFA) -> impl Iterator<Item = u8> {
    dfa.byte_classes().representatives(..).filter_map(|unit| unit.as_u8())
}

/// The state that `step` reaches and the pattern that it reports. `None` if the cache was cleared on the way.
fn match_of(
    dfa: &DFA,
    cache: &mut Cache,
    step: impl FnOnce(&mut Cache) -> Option<LazyStateID>,
) -> Option<(LazyStateID, Option<usize>)> {
    let clears = cache.clear_count();
    let state = step(cache).filter(|_| cache.clear_count() == clears)?;
    Some((state, state.is_match().then(|| dfa.match_pattern(cache, state, 0).as_usize())))
}

/// Whether nothing that follows `state` can give another match.
fn is_spent(dfa: &DFA, cache: &mut Cache, state: LazyStateID) -> Option<bool> {
    if state.is_dead() {
        return Some(true);
    }
    for byte in next_bytes(dfa) {
        if !match_of(dfa, cache, |cache| dfa.next_state(cache, state, byte).ok())?.0.is_dead() {
            return Some(false);
        }
    }
    Some(match_of(dfa, cache, |cache| dfa.next_eoi_state(cache, state).ok())?.1.is_none())
}

/// Whether one more byte could give a longer match.
fn can_grow(dfa: &DFA, cache: &mut Cache, state: LazyStateID) -> Option<bool> {
    for byte in next_bytes(dfa) {
        let (next, found) = match_of(dfa, cache, |cache| dfa.next_state(cache, state, byte).ok())?;
        if found.is_some() && !is_spent(dfa, cache, next)? {
            return Some(true);
        }
    }
    Some(false)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn matcher(patterns: &[&str], keep: usize) -> Matcher {
        Matcher::new(Pattern::text(patterns.iter().map(|p| p.to_string()).collect(), false, "m").unwrap().into(), keep)
    }

    /// Feeds `text` in pieces of `size`, and stops early only at a final match.
    fn search(matcher: &mut Matcher, text: &str, size: usize) -> Verdict {
        let (mut seq, mut verdict) = (0, Verdict::Nothing);
        for piece in text.as_bytes().chunks(size) {
            seq += piece.len() as u64;
            matcher.window.push(piece, seq);
            verdict = matcher.scan(usize::MAX);
            if verdict == Verdict::Final {
                break;
            }
        }
        verdict
    }

    #[test]
    fn a_match_is_final_unless_more_input_could_change_it() {
        for (pattern, text, verdict) in [
            ("login: ", "dut login: ", Verdict::Final),
            (r"\w+ login: ", "dut login: ", Verdict::Final),
            ("(yes|no)", "no", Verdict::Final),
            (r"temp=(\d+)", "temp=4", Verdict::Tentative),
            (r"temp=(\d+)", "temp=42\n", Verdict::Final),
            (r"temp=(\d+(\.\d+)?)", "temp=42.", Verdict::Tentative),
            ("# $", "~ # ", Verdict::Tentative),
            ("# $", "~ # ls", Verdict::Nothing),
            (r"\bOK\b", "温OK", Verdict::Tentative),
            (r"\bOK\b", "OKAY", Verdict::Nothing),
        ] {
            assert_eq!(search(&mut matcher(&[pattern], 100), text, 100), verdict, "{pattern} in {text}");
        }
    }

    #[test]
    fn the_window_stays_bounded_and_an_overlong_match_says_so() {
        let mut matcher = matcher(&["(?s)BEGIN(.*?)END"], 1000);
        assert_eq!(search(&mut matcher, &format!("BEGIN{}END", "x".repeat(100_000)), 512), Verdict::Final);
        let found = matcher.found().unwrap();
        assert!(matcher.window.len() < 4000 && found.cut && found.text.ends_with("xEND") && found.cursor == 100_008);
    }

    #[test]
    fn text_before_a_match_does_not_cut_it_short() {
        let mut matcher = matcher(&[r"temp=(\d+)"], 64);
        search(&mut matcher, &format!("{}temp=12345\n", ".".repeat(2041)), 2048);
        assert_eq!(matcher.found().unwrap().text, "temp=12345");
    }

    #[test]
    fn a_pattern_that_overflows_the_cache_still_matches() {
        let noise: String =
            (0..60_000u32).map(|n| if n.wrapping_mul(n).count_ones() % 2 == 0 { 'a' } else { 'b' }).collect();
        let mut matcher = matcher(&["a[ab]{24}!"], 100);
        assert_eq!(search(&mut matcher, &format!("{noise}a{}!", "b".repeat(24)), 7), Verdict::Final);
        assert!(matcher.automaton.as_ref().unwrap().0.clear_count() > 0);
        assert_eq!(matcher.found().unwrap().cursor, 60_026);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_chunking_gives_the_match_that_a_search_of_the_whole_text_gives(
            patterns in prop::collection::vec(prop::sample::select(vec![
                "ab", "a(b+)", r"(\d+)(\.\d+)?", "^b", "b$", "a.*1", "(?s)a.*?1", "ab|abb", "温(.)", r"(?-u:\b)1+(?-u:\b)", "\n\n",
            ]), 1..3),
            text in "[ab1.温\n ]{0,30}",
            size in 1..8usize,
        ) {
            let flagged: Vec<String> = patterns.iter().map(|pattern| format!("(?m){pattern}")).collect();
            let expected = regex_automata::meta::Regex::new_many(&flagged).unwrap().find(&text);
            let expected = expected.map(|m| (text[m.range()].to_owned(), m.end() as u64, m.pattern().as_usize()));
            let (mut whole, mut parts) = (matcher(&patterns, 100), matcher(&patterns, 100));
            search(&mut whole, &text, usize::MAX);
            search(&mut parts, &text, size);
            prop_assert_eq!(whole.found(), parts.found());
            prop_assert_eq!(parts.found().map(|found| (found.text, found.cursor, found.pattern_index)), expected);
        }
    }
}
