//! Works out what on a screen is a control, which labels are whose, and a name for each thing.

use super::Frame;
use super::rect::Rect;
use super::tree::{Node, Tree};
use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;

/// A control with more labels than this is a container, and they keep their own places.
const MOST_LABELS: usize = 6;
/// How far a tap is moved to reach a control, as a share of the screen's shorter side.
const SNAP_SHARE: u32 = 10;

pub struct Element {
    node: Node,
    /// The control that it is a label or a part of.
    pub owner: Option<usize>,
    /// Those that it owns.
    pub parts: Vec<usize>,
    /// Empty for mere layout.
    pub name: String,
}

impl Deref for Element {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

/// With each run of white space as one space.
pub fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Element {
    pub fn own_labels(&self) -> impl Iterator<Item = &str> {
        [&self.text, &self.desc, &self.hint].into_iter().map(|label| label.trim()).filter(|label| !label.is_empty())
    }

    pub fn is_control(&self) -> bool {
        self.clickable || self.is_editable() || self.class.ends_with("SeekBar")
    }

    pub fn is_visible(&self) -> bool {
        !self.hidden && self.bounds.area() > 0
    }

    fn matters(&self) -> bool {
        self.own_labels().next().is_some()
            || (self.is_visible() && (self.is_control() || self.checkable || self.scrollable))
    }
}

pub struct Layout {
    pub frame: Frame,
    /// One for each node of the tree.
    pub elements: Vec<Element>,
}

impl Layout {
    pub fn new(tree: &Tree, frame: Frame) -> Self {
        let element = |node: &Node| Element {
            node: Node { bounds: node.bounds.within(frame.native), ..node.clone() },
            owner: None,
            parts: Vec::new(),
            name: String::new(),
        };
        let mut layout = Self { frame, elements: tree.nodes.iter().map(element).collect() };
        layout.assign_owners();
        layout.assign_names();
        layout
    }

    fn assign_owners(&mut self) {
        // The control that a touch on each node would reach. A list takes the touches inside it.
        let mut reached: Vec<Option<usize>> = Vec::with_capacity(self.elements.len());
        for index in 0..self.elements.len() {
            let element = &self.elements[index];
            let inherited = element.parent.and_then(|parent| reached[parent]);
            reached.push(if element.is_control() { Some(index) } else { inherited }.filter(|_| !element.scrollable));
            let is_part = element.matters() && element.is_visible() && !element.is_control();
            if let Some(control) = reached[index].filter(|_| is_part) {
                self.elements[control].parts.push(index);
            }
        }
        for index in 0..self.elements.len() {
            let control = &self.elements[index];
            let toggles = control.parts.iter().filter(|&&part| self.elements[part].checkable).count();
            if control.parts.len() > MOST_LABELS
                || toggles + usize::from(control.checkable) > 1
                || self.is_huge(control)
            {
                self.elements[index].parts.clear();
            }
            for part in self.elements[index].parts.clone() {
                self.elements[part].owner = Some(index);
            }
        }
    }

    fn is_huge(&self, element: &Element) -> bool {
        2 * element.bounds.area() > u64::from(self.frame.native.0) * u64::from(self.frame.native.1)
    }

    /// A name is a hash of what the element is, so it finds it again after it has moved and finds nothing on another
    /// screen. Where labels do not tell elements apart, their place is hashed too.
    fn assign_names(&mut self) {
        let identity = |element: &Element| {
            let is_field = element.is_editable() && !element.id.is_empty();
            let labels = if is_field { Vec::new() } else { self.labels(element) };
            (hash((&element.class, &element.id, &labels)), is_field || !labels.is_empty())
        };
        let identities: Vec<_> =
            self.elements.iter().map(|element| element.matters().then(|| identity(element))).collect();
        let (mut twins, mut taken) = (HashMap::<u64, usize>::new(), HashSet::new());
        identities.iter().flatten().for_each(|(identity, _)| *twins.entry(*identity).or_default() += 1);
        for (index, (element, identity)) in self.elements.iter_mut().zip(identities).enumerate() {
            let Some((identity, telling)) = identity else { continue };
            let mut number = if telling && twins[&identity] == 1 { identity } else { hash((identity, element.bounds)) };
            while !taken.insert(short(number)) {
                number = hash((number, index));
            }
            element.name = short(number);
        }
    }

    /// The element, and then its parts.
    pub fn family<'a>(&'a self, element: &'a Element) -> impl Iterator<Item = &'a Element> + Clone {
        [element].into_iter().chain(element.parts.iter().map(|&part| &self.elements[part]))
    }

    /// Its own and its parts', each once.
    pub fn labels(&self, element: &Element) -> Vec<String> {
        let mut labels = Vec::new();
        for label in self.family(element).flat_map(Element::own_labels).map(squeezed) {
            if !labels.contains(&label) {
                labels.push(label);
            }
        }
        labels
    }

    /// What gets a line in the outline.
    pub fn listed(&self) -> impl Iterator<Item = &Element> {
        self.elements.iter().filter(|element| !element.name.is_empty() && element.owner.is_none())
    }

    /// The smallest control at the point, or else the nearest one within reach.
    fn control_near(&self, point: (u32, u32), reach: u32) -> Option<&Element> {
        let controls = self.elements.iter().rev().filter(|it| it.is_control() && it.is_visible() && !self.is_huge(it));
        let nearest = controls.min_by_key(|control| (control.bounds.distance(point), control.bounds.area()));
        nearest.filter(|control| control.bounds.distance(point) <= reach)
    }

    /// The middle of `control`, unless another control lies over that; then `otherwise`.
    pub fn aim(&self, control: &Element, otherwise: Rect) -> (u32, u32) {
        let is_clear = |point: &(u32, u32)| {
            self.control_near(*point, 0).is_none_or(|top| top.bounds.area() >= control.bounds.area())
        };
        let labels = control.parts.iter().map(|&part| self.elements[part].bounds);
        [control.bounds, otherwise]
            .into_iter()
            .chain(labels)
            .map(Rect::centre)
            .find(is_clear)
            .unwrap_or(otherwise.centre())
    }

    /// Where a tap that was meant for the control at or near `point` should land.
    pub fn snap(&self, (x, y): (u32, u32)) -> Option<((u32, u32), &Element)> {
        let control = self.control_near((x, y), self.frame.native.0.min(self.frame.native.1) / SNAP_SHARE)?;
        Some((self.aim(control, Rect([x, y, x, y])), control))
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Four letters and digits. The second is a digit, so that it is no word.
fn short(mut number: u64) -> String {
    let digit = |radix: u32| {
        let digit = char::from_digit((number % u64::from(radix)) as u32, radix);
        number /= u64::from(radix);
        digit
    };
    [36, 10, 36, 36].into_iter().filter_map(digit).collect()
}
