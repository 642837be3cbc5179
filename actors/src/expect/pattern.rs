//! What a wait looks for, compiled so that matching takes linear time.

use crate::error::{Code, Error, Result, excerpt};
use memchr::memmem::Finder;
use regex_automata::hybrid::dfa::DFA;
use regex_automata::meta;
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_syntax::hir::{Capture, Hir, HirKind, Look, Repetition};

const MOST_PATTERNS: usize = 32;
const LONGEST_PATTERN: usize = 4096;
const MOST_GROUPS: usize = 32;
const LARGEST_AUTOMATON: usize = 1 << 20;

pub struct Pattern {
    /// As the caller wrote them.
    pub sources: Vec<String>,
    /// Matches the bytes as they came, not clean text.
    pub raw: bool,
    pub(super) literal: bool,
    pub(super) engine: Engine,
}

pub(super) enum Engine {
    Literal(Box<Finder<'static>>),
    /// The automaton follows the stream and finds where a match ends. The regex then finds its start and groups.
    Regex(Box<DFA>, meta::Regex),
}

fn refuse(message: String) -> Error {
    Code::InvalidParam.because(message)
}

impl Pattern {
    /// `flags` are any of `i`, `m`, `s` and `x`.
    pub fn text(sources: Vec<String>, literal: bool, flags: &str) -> Result<Self> {
        if sources.is_empty() || sources.len() > MOST_PATTERNS {
            return Err(refuse(format!("Give between 1 and {MOST_PATTERNS} patterns, not {}.", sources.len())));
        }
        if let Some(flag) = flags.chars().find(|flag| !"imsx".contains(*flag)) {
            return Err(refuse(format!("`{flag}` is not a flag. Use any of i, m, s and x.")));
        }
        let trees = sources.iter().map(|source| parse(source, literal, flags)).collect::<Result<Vec<_>>>()?;
        let engine = match (trees.len(), trees[0].kind()) {
            (1, HirKind::Literal(literal)) => Engine::Literal(Finder::new(&literal.0).into_owned().into()),
            _ => compile(&trees).ok_or_else(|| {
                refuse("The pattern is too large once its repetitions are written out. Lower their counts.".into())
            })?,
        };
        Ok(Self { sources, raw: false, literal, engine })
    }

    pub fn bytes(needle: &[u8]) -> Result<Self> {
        if needle.is_empty() || needle.len() > LONGEST_PATTERN {
            return Err(refuse(format!("Wait for between 1 and {LONGEST_PATTERN} bytes, not {}.", needle.len())));
        }
        let engine = Engine::Literal(Finder::new(needle).into_owned().into());
        Ok(Self { sources: vec![hex::encode(needle)], raw: true, literal: true, engine })
    }
}

fn parse(source: &str, literal: bool, flags: &str) -> Result<Hir> {
    let shown = excerpt(source);
    if source.len() > LONGEST_PATTERN {
        return Err(refuse(format!("A pattern has {} bytes. Shorten it to {LONGEST_PATTERN}.", source.len())));
    }
    // Clean text has no carriage returns, so a caller's `\r\n` can only mean its line end.
    let source = match literal {
        true => regex_syntax::escape(source).replace("\r\n", "\n").replace('\r', "\n"),
        false => source.replace("\r\n", "\n").replace(r"\r\n", r"\n"),
    };
    let mut parser = regex_syntax::ParserBuilder::new();
    parser.case_insensitive(flags.contains('i')).multi_line(flags.contains('m'));
    parser.dot_matches_new_line(flags.contains('s')).ignore_whitespace(flags.contains('x') && !literal);
    let tree = parser.build().parse(&source).map_err(|error| {
        let error = error.to_string();
        let cause = error.rsplit("error: ").next().unwrap_or_default();
        refuse(format!("`{shown}` is not a valid pattern: {cause}. Fix it, or set literal=true to find it as it is."))
    })?;
    match tree.properties() {
        facts if facts.minimum_len() == Some(0) => Err(refuse(format!(
            "`{shown}` matches empty text, so it would match at once. Make it need at least one character."
        ))),
        facts if facts.explicit_captures_len() > MOST_GROUPS => {
            Err(refuse(format!("`{shown}` has more than {MOST_GROUPS} groups. Write some as (?:...).")))
        }
        _ => Ok(ascii_boundaries(tree)),
    }
}

/// A streaming automaton cannot decide a Unicode word boundary.
fn ascii_boundaries(tree: Hir) -> Hir {
    if !tree.properties().look_set().contains_word_unicode() {
        return tree;
    }
    let each = |trees: Vec<Hir>| trees.into_iter().map(ascii_boundaries).collect();
    match tree.into_kind() {
        HirKind::Look(Look::WordUnicodeNegate) => Hir::look(Look::WordAsciiNegate),
        HirKind::Look(Look::WordStartUnicode) => Hir::look(Look::WordStartAscii),
        HirKind::Look(Look::WordEndUnicode) => Hir::look(Look::WordEndAscii),
        HirKind::Look(Look::WordStartHalfUnicode) => Hir::look(Look::WordStartHalfAscii),
        HirKind::Look(Look::WordEndHalfUnicode) => Hir::look(Look::WordEndHalfAscii),
        HirKind::Repetition(inner) => Hir::repetition(Repetition { sub: ascii_boundaries(*inner.sub).into(), ..inner }),
        HirKind::Capture(inner) => Hir::capture(Capture { sub: ascii_boundaries(*inner.sub).into(), ..inner }),
        HirKind::Concat(trees) => Hir::concat(each(trees)),
        HirKind::Alternation(trees) => Hir::alternation(each(trees)),
        _ => Hir::look(Look::WordAscii),
    }
}

fn compile(trees: &[Hir]) -> Option<Engine> {
    let limit = Some(LARGEST_AUTOMATON);
    let config = thompson::Config::new().which_captures(WhichCaptures::None).nfa_size_limit(limit);
    let nfa = thompson::Compiler::new().configure(config).build_many_from_hir(trees).ok()?;
    let config = DFA::config().cache_capacity(LARGEST_AUTOMATON / 4).skip_cache_capacity_check(true);
    let dfa = DFA::builder().configure(config).build_from_nfa(nfa).ok()?;
    // It runs once, on a window, so nothing that is slow to build pays.
    let config = meta::Config::new().dfa(false).onepass(false).auto_prefilter(false);
    Some(Engine::Regex(dfa.into(), meta::Builder::new().configure(config).build_many_from_hir(trees).ok()?))
}
