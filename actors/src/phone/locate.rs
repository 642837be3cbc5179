//! The one locator: which things on a screen a caller's words mean.

use super::Frame;
use super::layout::{Element, Layout, squeezed};
use super::rect::Rect;
use crate::error::{Code, Result, excerpt};
use dutbroker_ocr::Line;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::HashSet;

const MOST_HITS: usize = 200;
const MOST_CANDIDATES: usize = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum By {
    #[default]
    Auto,
    Text,
    Id,
    Desc,
    Ocr,
    Ref,
}

#[derive(Clone)]
pub struct Query {
    pub target: String,
    pub by: By,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Exact,
    OtherCase,
    /// An id or a ref, where a label was as likely meant.
    Name,
    Part,
}

pub struct Hit {
    /// In the display's own pixels.
    pub point: (u32, u32),
    pub frame: Frame,
    /// Why a tap would not reach it.
    pub obstacle: Option<String>,
    /// As a caller is shown it.
    pub shown: Value,
}

impl Hit {
    fn new(point: (u32, u32), frame: Frame, via: &str, mut shown: Value) -> Self {
        let [x, y] = frame.point(point);
        (shown["x"], shown["y"], shown["via"]) = (x.into(), y.into(), via.into());
        Self { point, frame, obstacle: None, shown }
    }

    /// `found` is `control`, or one of its labels.
    pub fn in_tree(layout: &Layout, point: (u32, u32), control: &Element, found: &Element) -> Self {
        let text = found.own_labels().next().map_or_else(|| layout.labels(control).join(" | "), squeezed);
        let mut shown = json!({"text": excerpt(&text), "bounds": layout.frame.rect(control.bounds)});
        for (key, value) in
            [("ref", &control.name), ("id", &found.id)].into_iter().filter(|(_, value)| !value.is_empty())
        {
            shown[key] = excerpt(value).into();
        }
        let is_disabled =
            layout.is_disabled(control) || found.control.is_some_and(|outer| layout.elements[outer].disabled);
        let obstacle = is_disabled.then(|| "It is disabled. Meet what it waits for first.".into());
        Self { obstacle, ..Self::new(point, layout.frame, "tree", shown) }
    }
}

/// `OK` is not in `Facebook`, nor `connected` in `disconnected`. Scripts without case have no spaces to go by.
fn begins_word(before: Option<char>, target: &str) -> bool {
    let is_cased = |character: char| character.is_lowercase() || character.is_uppercase();
    !(before.is_some_and(is_cased) && target.starts_with(is_cased))
}

/// Those that fit best.
fn best<T>(mut fits: Vec<(Fit, T)>) -> impl Iterator<Item = T> {
    let best = fits.iter().map(|(fit, _)| *fit).min();
    fits.retain(|(fit, _)| Some(*fit) == best);
    fits.into_iter().map(|(_, found)| found)
}

impl Query {
    pub fn new(target: &str, by: By) -> Result<Self> {
        match squeezed(target) {
            target if target.is_empty() => {
                Err(Code::InvalidParam.because("There is nothing to look for. Give some text."))
            }
            target => Ok(Self { target, by }),
        }
    }

    fn fit(&self, label: &str, lower_target: &str) -> Option<Fit> {
        // Flutter joins a control's labels with newlines.
        let fits =
            [label].into_iter().chain(label.lines()).map(squeezed).filter_map(|label| match label.to_lowercase() {
                _ if label == self.target => Some(Fit::Exact),
                lower if lower == lower_target => Some(Fit::OtherCase),
                lower => {
                    let is_word = |(at, _)| begins_word(lower[..at].chars().next_back(), lower_target);
                    lower.match_indices(lower_target).any(is_word).then_some(Fit::Part)
                }
            });
        fits.min()
    }

    fn fit_of(&self, element: &Element, lower_target: &str) -> Option<Fit> {
        let label = |label: &str| self.fit(label, lower_target);
        let is_id = element.id == self.target || element.short_id() == self.target;
        let is_ref = element.name == lower_target;
        match self.by {
            By::Auto => element.own_labels().filter_map(label).chain((is_id || is_ref).then_some(Fit::Name)).min(),
            By::Text => [&element.text, &element.hint].into_iter().filter_map(|text| label(text)).min(),
            By::Desc => label(&element.desc),
            By::Id if is_id => Some(Fit::Exact),
            By::Id => element.short_id().to_lowercase().contains(lower_target).then_some(Fit::Part),
            By::Ref => is_ref.then_some(Fit::Exact),
            By::Ocr => None,
        }
    }

    /// In the outline's order. Labels of one control are one hit.
    pub fn in_layout(&self, layout: &Layout) -> Vec<Hit> {
        let (lower, mut seen) = (self.target.to_lowercase(), HashSet::new());
        let visible = layout.elements.iter().enumerate().filter(|(_, element)| element.is_visible());
        let fits = visible.filter_map(|(index, element)| {
            Some((self.fit_of(element, &lower)?, (element.owner.unwrap_or(index), element)))
        });
        let distinct = best(fits.collect()).filter(|(control, _)| seen.insert(*control));
        let hit = |(control, found): (usize, &Element)| {
            let control = &layout.elements[control];
            match layout.aim(control, found.bounds) {
                Ok(point) => Hit::in_tree(layout, point, control, found),
                Err(cover) => Hit {
                    obstacle: Some(format!(
                        "It lies under `{}`. Scroll, or close what covers it.",
                        excerpt(&layout.labels(cover).join(" | "))
                    )),
                    ..Hit::in_tree(layout, control.bounds.centre(), control, found)
                },
            }
        };
        let (mut hits, mut points): (Vec<Hit>, _) = (distinct.take(MOST_HITS).map(hit).collect(), HashSet::new());
        hits.retain(|hit| points.insert(hit.point));
        hits
    }

    /// OCR is unsure of spaces, so they do not count. A part of a line is placed by its own characters.
    pub fn in_lines(&self, lines: &[Line], frame: Frame) -> Vec<Hit> {
        let fold = |character: char| character.to_lowercase().next().unwrap_or(character);
        let wanted: Vec<char> = self.target.chars().filter(|character| *character != ' ').map(fold).collect();
        let mut fits = Vec::new();
        for line in lines {
            let whole: Vec<char> = line.text.chars().map(fold).collect();
            let (places, characters): (Vec<usize>, Vec<char>) =
                whole.iter().copied().enumerate().filter(|(_, character)| *character != ' ').unzip();
            let fit = if characters == wanted { Fit::Exact } else { Fit::Part };
            let is_word = |at: usize| begins_word(whole[..places[at]].last().copied(), &self.target);
            for (at, _) in
                characters.windows(wanted.len()).enumerate().filter(|&(at, part)| part == wanted && is_word(at))
            {
                let [first, last] = [at, at + wanted.len() - 1].map(|at| line.centres[places[at]]);
                let point = (first.midpoint(last), Rect(line.bounds).centre().1);
                let shown = json!({"text": line.text, "bounds": frame.rect(Rect(line.bounds))});
                fits.push((fit, Hit::new(point, frame, "ocr", shown)));
            }
        }
        best(fits).collect()
    }

    /// The one that is meant, of at least one.
    pub fn choose(&self, mut hits: Vec<Hit>, index: Option<usize>) -> Result<Hit> {
        let (count, target) = (hits.len(), excerpt(&self.target));
        let error = match index {
            None if count == 1 => return Ok(hits.remove(0)),
            Some(index) if index < count => return Ok(hits.remove(index)),
            None => Code::AmbiguousTarget.because(format!("{count} things match `{target}`, so none was tapped.")),
            Some(index) => {
                Code::InvalidParam.because(format!("{count} things match `{target}`, so there is no index {index}."))
            }
        };
        let numbered = |(index, Hit { mut shown, .. })| {
            shown["index"] = json!(index);
            shown
        };
        let candidates: Vec<Value> = hits.into_iter().take(MOST_CANDIDATES).enumerate().map(numbered).collect();
        Err(error.and("Pass the `index` of one of the candidates, counted from 0.").with("candidates", candidates))
    }
}

#[cfg(test)]
mod tests {
    use super::super::outline::tests::{SETTINGS, layout};
    use super::*;

    fn points(nodes: &str, target: &str, by: By) -> Vec<(u32, u32)> {
        Query::new(target, by).unwrap().in_layout(&layout(nodes)).iter().map(|hit| hit.point).collect()
    }

    #[test]
    fn exact_beats_part_and_a_label_stands_for_its_control() {
        assert_eq!(points(SETTINGS, "wi-fi", By::Auto), [(540, 100)]);
        assert_eq!(points(SETTINGS, "Wi-", By::Auto), [(540, 100), (100, 500)]);
        assert_eq!(points(SETTINGS, "Wi-Fi", By::Desc), [(100, 500)]);
        assert_eq!(points(SETTINGS, "pin", By::Id), [(540, 300)]);
        assert_eq!(points(SETTINGS, "nnected", By::Auto), []);
        assert_eq!(points(SETTINGS, "Below", By::Auto), []);
    }

    #[test]
    fn a_button_in_the_middle_of_a_row_does_not_get_the_rows_tap() {
        let row = "<node clickable='true' bounds='[0,0][1000,200]'><node text='Photo' bounds='[0,0][200,200]'/>\
            <node text='Delete' clickable='true' bounds='[400,0][600,200]'/></node>";
        assert_eq!(points(row, "Photo", By::Auto), [(100, 100)]);
    }

    #[test]
    fn a_row_under_a_bar_is_tapped_where_it_shows_or_not_at_all() {
        for (bar_top, point, hidden) in [(50, (500, 25), false), (0, (500, 100), true)] {
            let nodes = format!(
                "<node text='Item' clickable='true' bounds='[0,0][1000,200]'/><node text='Buy' clickable='true' bounds='[0,{bar_top}][1080,400]'/>"
            );
            let hit = Query::new("Item", By::Auto).unwrap().in_layout(&layout(&nodes)).remove(0);
            assert_eq!((hit.point, hit.obstacle.is_some()), (point, hidden));
        }
    }

    #[test]
    fn part_of_a_read_line_is_placed_by_its_characters() {
        let line = Line {
            text: "取消 确定".into(),
            score: 1.0,
            bounds: [0, 0, 500, 40],
            centres: vec![50, 100, 250, 400, 450],
        };
        let hits = Query::new("确定", By::Ocr).unwrap().in_lines(&[line], layout("").frame);
        assert_eq!(hits.iter().map(|hit| hit.point).collect::<Vec<_>>(), [(425, 20)]);
    }
}
