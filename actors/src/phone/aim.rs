//! Where to touch so that the touch reaches what it is meant for.

use super::layout::{Element, Layout};
use super::rect::Rect;

/// How far a tap is moved to reach a control, as a share of the screen's shorter side.
const SNAP_SHARE: u32 = 10;

impl Layout {
    fn controls(&self) -> impl DoubleEndedIterator<Item = &Element> {
        self.elements.iter().filter(|element| element.is_control() && element.is_visible())
    }

    /// A tree has no order of drawing. A smaller window, or a later control that has a label of its own, is on top.
    fn covers(&self, other: &Element, target: &Element) -> bool {
        let is_above = if other.window == target.window {
            other.span.start >= target.span.end
        } else {
            other.window < target.window
        };
        is_above
            && !self.is_huge(other)
            && self.labels(other).first().is_some_and(|label| !self.labels(target).contains(label))
    }

    /// The middle of `target`, or else a part of it that no other control lies over. The error is what hides it all.
    pub fn aim(&self, target: &Element, label: Rect) -> Result<(u32, u32), &Element> {
        let ([left, top, right, bottom], (x, y)) = (target.bounds.0, target.bounds.centre());
        let (across, down) = (right.saturating_sub(left) / 8, bottom.saturating_sub(top) / 8);
        let edges = [
            (x, top + down),
            (x, bottom - down.max(1).min(bottom)),
            (left + across, y),
            (right - across.max(1).min(right), y),
        ];
        let labels = target.parts.iter().map(|&part| self.elements[part].bounds.centre());
        let points = [(x, y), label.centre()].into_iter().chain(labels).chain(edges);
        let others = |point| {
            self.controls()
                .filter(move |other| other.bounds.distance(point) == 0 && !other.span.contains(&target.span.start))
        };
        let cover = |point| others(point).find(|other| self.covers(other, target));
        let is_clear = |&point: &(u32, u32)| others(point).all(|other| other.bounds.area() >= target.bounds.area());
        let mut open = points.filter(|&point| cover(point).is_none());
        open.clone().find(is_clear).or(open.next()).map_or_else(|| cover((x, y)).map_or(Ok((x, y)), Err), Ok)
    }

    /// Where a tap that was meant for the control at or near the point should land.
    pub fn snap(&self, (x, y): (u32, u32)) -> Option<((u32, u32), &Element)> {
        // A backdrop is no aim, unless it has a name.
        let controls =
            self.controls().rev().filter(|control| !self.is_huge(control) || control.own_labels().next().is_some());
        let control = controls.min_by_key(|control| (control.bounds.distance((x, y)), control.bounds.area()))?;
        let ([left, top, right, bottom], reach) =
            (control.bounds.0, self.frame.native.0.min(self.frame.native.1) / SNAP_SHARE);
        let point = match self.is_huge(control) || control.class.ends_with("SeekBar") {
            // Here it matters where the touch is.
            true => (x.clamp(left, right - 1), y.clamp(top, bottom - 1)),
            false => self.aim(control, control.bounds).ok()?,
        };
        (control.bounds.distance((x, y)) <= reach).then_some((point, control))
    }
}
