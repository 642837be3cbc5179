//! Works out what on a screen is a control, which labels are whose, and a name for each thing.

use super::Frame;
use super::tree::{Node, Tree};
use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::{Deref, Range};

/// A control with more labels than this is a container, and they keep their own places.
const MOST_LABELS: usize = 6;

pub struct Element {
    node: Node,
    /// Its own index and those of all inside it.
    pub span: Range<usize>,
    /// The area of its window.
    pub window: u64,
    /// The control that a touch on it would reach. A list takes the touches inside it.
    pub control: Option<usize>,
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
        let element = |(index, node): (usize, &Node)| Element {
            span: index..index + 1,
            window: node.bounds.area(),
            control: None,
            node: Node { bounds: node.bounds.within(frame.native), ..node.clone() },
            owner: None,
            parts: Vec::new(),
            name: String::new(),
        };
        let mut layout = Self { frame, elements: tree.nodes.iter().enumerate().map(element).collect() };
        layout.assign_owners();
        layout.assign_names();
        layout
    }

    fn assign_owners(&mut self) {
        for index in (0..self.elements.len()).rev() {
            if let Some(parent) = self.elements[index].parent {
                self.elements[parent].span.end = self.elements[parent].span.end.max(self.elements[index].span.end);
            }
        }
        for index in 0..self.elements.len() {
            let element = &self.elements[index];
            let parent = element.parent.map(|parent| &self.elements[parent]);
            let control = if element.is_control() { Some(index) } else { parent.and_then(|parent| parent.control) };
            let (control, window) = (control.filter(|_| !element.scrollable), parent.unwrap_or(element).window);
            if let Some(control) =
                control.filter(|_| element.matters() && element.is_visible() && !element.is_control())
            {
                self.elements[control].parts.push(index);
            }
            (self.elements[index].control, self.elements[index].window) = (control, window);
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

    pub fn is_huge(&self, element: &Element) -> bool {
        2 * element.bounds.area() > u64::from(self.frame.native.0) * u64::from(self.frame.native.1)
    }

    /// A name is a hash of what the element is, so it finds it again after it has moved and finds nothing on another
    /// screen. One without a label is also known by its place, and one of several alike by that and its row.
    fn assign_names(&mut self) {
        let identity = |element: &Element| {
            let is_field = element.is_editable() && !element.id.is_empty();
            let labels = if is_field { Vec::new() } else { self.labels(element) };
            (hash((&element.class, &element.id, &labels)), is_field || !labels.is_empty())
        };
        let identities: Vec<_> =
            self.elements.iter().map(|element| element.matters().then(|| identity(element))).collect();
        let rows = self.rows();
        let (mut twins, mut taken) = (HashMap::<u64, usize>::new(), HashSet::new());
        identities.iter().flatten().for_each(|(identity, _)| *twins.entry(*identity).or_default() += 1);
        for (index, (element, identity)) in self.elements.iter_mut().zip(identities).enumerate() {
            let Some((identity, telling)) = identity else { continue };
            let mut number = match twins[&identity] {
                1 if telling => identity,
                1 => hash((identity, element.bounds)),
                _ => hash((identity, element.bounds, rows[index])),
            };
            while !taken.insert(short(number)) {
                number = hash((number, index));
            }
            element.name = short(number);
        }
    }

    /// For each element, a hash of the labels in the nearest one around it that has others besides.
    fn rows(&self) -> Vec<u64> {
        let mut inside: Vec<u64> =
            self.elements.iter().map(|it| it.own_labels().map(hash).fold(0, u64::wrapping_add)).collect();
        for (index, element) in self.elements.iter().enumerate().rev() {
            element.parent.into_iter().for_each(|parent| inside[parent] = inside[parent].wrapping_add(inside[index]));
        }
        let mut rows = Vec::with_capacity(inside.len());
        for (index, element) in self.elements.iter().enumerate() {
            let row = element
                .parent
                .map(|parent| if inside[parent] == inside[index] { rows[parent] } else { inside[parent] });
            rows.push(row.unwrap_or(0));
        }
        rows
    }

    pub fn is_disabled(&self, element: &Element) -> bool {
        element.disabled || self.family(element).any(|part| part.checkable && part.disabled)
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
