//! A regular expression that never matches beyond one line, so that many lines can be searched in one go.

use crate::error::{Code, Error, Result, excerpt};
use regex_automata::meta::{self, Regex};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{
    Class, ClassBytes, ClassBytesRange, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look, Repetition,
};

pub type LinePattern = Regex;

fn unusable(why: impl ToString) -> Error {
    let why = why.to_string();
    Code::InvalidParam.because(format!(
        "The pattern cannot be used: {}. Correct it.",
        excerpt(why.lines().last().unwrap_or_default())
    ))
}

fn within_line(pattern: Hir) -> Result<Hir> {
    let all = |parts: Vec<Hir>| parts.into_iter().map(within_line).collect::<Result<Vec<Hir>>>();
    Ok(match pattern.into_kind() {
        HirKind::Empty => Hir::empty(),
        HirKind::Literal(literal) if literal.0.contains(&b'\n') => {
            return Err(unusable("it is for one line, so use $ and not \\n"));
        }
        HirKind::Literal(literal) => Hir::literal(literal.0),
        HirKind::Class(mut class) => {
            match &mut class {
                Class::Unicode(class) => class.difference(&ClassUnicode::new([ClassUnicodeRange::new('\n', '\n')])),
                Class::Bytes(class) => class.difference(&ClassBytes::new([ClassBytesRange::new(b'\n', b'\n')])),
            }
            Hir::class(class)
        }
        HirKind::Look(Look::Start) => Hir::look(Look::StartLF),
        HirKind::Look(Look::End) => Hir::look(Look::EndLF),
        HirKind::Look(look) => Hir::look(look),
        HirKind::Repetition(repetition) => {
            Hir::repetition(Repetition { sub: within_line(*repetition.sub)?.into(), ..repetition })
        }
        HirKind::Capture(capture) => within_line(*capture.sub)?,
        HirKind::Concat(parts) => Hir::concat(all(parts)?),
        HirKind::Alternation(parts) => Hir::alternation(all(parts)?),
    })
}

pub(super) fn parse(pattern: &str, ignore_case: bool) -> Result<Hir> {
    within_line(
        ParserBuilder::new().case_insensitive(ignore_case).utf8(false).build().parse(pattern).map_err(unusable)?,
    )
}

pub(super) fn compile(pattern: &Hir) -> Result<LinePattern> {
    let limits = meta::Config::new().nfa_size_limit(Some(1 << 20)).utf8_empty(false);
    Regex::builder().configure(limits).build_from_hir(pattern).map_err(|_| unusable("it is too large"))
}

pub fn line_pattern(pattern: &str) -> Result<LinePattern> {
    compile(&parse(pattern, false)?)
}
