//! Parses the XML that `uiautomator dump` and uiautomator2's server print.

use super::rect::Rect;
use crate::error::{Code, Error, Result, excerpt};
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

const MOST_NODES: usize = 20_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Always an earlier node.
    pub parent: Option<usize>,
    pub class: String,
    pub id: String,
    pub text: String,
    pub desc: String,
    pub hint: String,
    pub bounds: Rect,
    pub clickable: bool,
    pub checkable: bool,
    pub checked: bool,
    pub disabled: bool,
    pub focused: bool,
    pub scrollable: bool,
    pub password: bool,
    pub selected: bool,
    pub hidden: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Tree {
    pub rotation: u8,
    /// In document order.
    pub nodes: Vec<Node>,
}

fn unreadable(why: impl ToString) -> Error {
    let why = why.to_string();
    Code::DeviceError
        .because(format!("The phone's UI tree cannot be read: {}. Call again, or use de_ocr.", excerpt(&why)))
}

impl Node {
    fn read(tag: &BytesStart<'_>, parent: Option<usize>) -> Result<Self> {
        let mut node = Self { parent, ..Self::default() };
        for attribute in tag.attributes().with_checks(false) {
            let attribute = attribute.map_err(unreadable)?;
            let yes = attribute.value == "true";
            // Old releases write an emoji as two references that are no characters.
            let text = || attribute.normalized_value(XmlVersion::Implicit1_0).unwrap_or(attribute.value.clone()).into();
            match attribute.key.0 {
                "class" => node.class = text(),
                "resource-id" => node.id = text(),
                "text" => node.text = text(),
                "content-desc" => node.desc = text(),
                "hint" => node.hint = text(),
                "bounds" => node.bounds = Rect::parse(&attribute.value).unwrap_or_default(),
                "clickable" | "long-clickable" => node.clickable |= yes,
                "checkable" => node.checkable = yes,
                "checked" => node.checked = yes,
                "enabled" => node.disabled = !yes,
                "focused" => node.focused = yes,
                "scrollable" => node.scrollable = yes,
                "password" => node.password = yes,
                "selected" => node.selected = yes,
                "visible-to-user" => node.hidden = !yes,
                _ => {}
            }
        }
        Ok(node)
    }

    pub fn is_editable(&self) -> bool {
        self.password || ["EditText", "AutoCompleteTextView"].iter().any(|class| self.class.contains(class))
    }

    /// The part of its resource id after the package.
    pub fn short_id(&self) -> &str {
        self.id.rsplit_once(":id/").map_or(&self.id, |(_, name)| name)
    }
}

impl Tree {
    /// What precedes and follows the document is passed over.
    pub fn parse(output: &str) -> Result<Self> {
        let start = output.find("<hierarchy").ok_or_else(|| unreadable("it is not a hierarchy"))?;
        let (mut reader, mut tree, mut open) = (Reader::from_str(&output[start..]), Self::default(), Vec::new());
        loop {
            let event = reader.read_event().map_err(unreadable)?;
            match &event {
                Event::Start(tag) | Event::Empty(tag) if tag.name().0 == "hierarchy" => {
                    let rotation = tag.try_get_attribute("rotation").map_err(unreadable)?;
                    tree.rotation = rotation.and_then(|rotation| rotation.value.parse().ok()).unwrap_or(0);
                    if matches!(event, Event::Empty(_)) {
                        return Ok(tree);
                    }
                }
                Event::Start(_) | Event::Empty(_) if tree.nodes.len() == MOST_NODES => {
                    return Err(unreadable(format!("it has over {MOST_NODES} nodes")));
                }
                Event::Start(tag) | Event::Empty(tag) => {
                    tree.nodes.push(Node::read(tag, open.last().copied())?);
                    if matches!(event, Event::Start(_)) {
                        open.push(tree.nodes.len() - 1);
                    }
                }
                Event::End(_) if open.pop().is_none() => return Ok(tree),
                Event::Eof => return Err(unreadable("it is cut short")),
                _ => {}
            }
        }
    }

    /// The bounds of its windows.
    pub fn windows(&self) -> Vec<Rect> {
        self.nodes.iter().filter(|node| node.parent.is_none()).map(|node| node.bounds).collect()
    }

    /// Where typed text would go.
    pub fn focused_field(&self) -> Option<&Node> {
        self.nodes.iter().find(|node| node.focused && node.is_editable())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_is_read_from_amid_other_output() {
        let output = "WARNING: linker\n<?xml version='1.0' ?><hierarchy rotation=\"1\"><node bounds=\"[-5,0][9,9]\">\
            <node text=\"a&amp;b&#10;你\" enabled=\"false\"/></node></hierarchy>UI hierchary dumped to: x";
        let Tree { rotation, nodes } = Tree::parse(output).unwrap();
        assert_eq!((rotation, nodes[0].bounds), (1, Rect([0, 0, 9, 9])));
        assert_eq!((nodes[1].text.as_str(), nodes[1].parent, nodes[1].disabled), ("a&b\n你", Some(0), true));
    }

    #[test]
    fn garbage_and_a_cut_or_endless_tree_are_errors() {
        let endless = format!("<hierarchy>{}", "<node>".repeat(1_000_000));
        for output in ["", "\0\u{1}", "<hierarchy><node text=\"a", "<hierarchy><node></node>", &endless] {
            assert_eq!(Tree::parse(output).unwrap_err().code, Code::DeviceError);
        }
    }
}
