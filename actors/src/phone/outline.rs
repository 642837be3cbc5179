//! A layout as a caller reads it: short lines, or JSON. Either is cut at an element.

use super::layout::{Element, Layout};
use serde_json::{Value, json};
use std::fmt::Write;

/// By the end of a class's name.
const ROLES: [(&str, &str); 7] = [
    ("Switch", "switch"),
    ("SwitchCompat", "switch"),
    ("ToggleButton", "switch"),
    ("CheckBox", "checkbox"),
    ("RadioButton", "radio"),
    ("SeekBar", "slider"),
    ("Spinner", "dropdown"),
];

impl Layout {
    /// `None` for mere text.
    fn role(&self, element: &Element) -> Option<&'static str> {
        let by_class = |member: &Element| ROLES.iter().find(|(class, _)| member.class.ends_with(class));
        match self.family(element).find_map(by_class) {
            _ if element.is_editable() => Some("input"),
            Some((_, role)) => Some(role),
            None if element.checkable => Some("toggle"),
            None if element.is_control() => Some("btn"),
            None if element.scrollable => Some("area"),
            None => element.class.contains("Image").then_some("img"),
        }
    }

    fn states(&self, element: &Element) -> impl Iterator<Item = &'static str> {
        let any = |has: fn(&Element) -> bool| self.family(element).any(has);
        let states = [
            ("checked", any(|it| it.checked)),
            ("unchecked", any(|it| it.checkable) && !any(|it| it.checked)),
            ("selected", any(|it| it.selected)),
            ("focused", any(|it| it.focused)),
            ("disabled", self.is_disabled(element)),
            ("password", element.password),
            ("scrollable", element.scrollable),
            ("offscreen", !element.is_visible()),
        ];
        states.into_iter().filter_map(|(state, holds)| holds.then_some(state))
    }

    /// `k3f9 switch 'Wi-Fi | Connected' checked @270,340`. JSON would double the cost of a double quote.
    fn line(&self, element: &Element) -> String {
        let labels = self.labels(element);
        if !element.is_visible() {
            return format!("offscreen '{}'", labels.join(" | "));
        }
        let mut line = element.name.clone();
        line.extend(self.role(element).into_iter().flat_map(|role| [" ", role]));
        if !labels.is_empty() {
            let _ = write!(line, " '{}'", labels.join(" | "));
        }
        if (labels.is_empty() || element.is_editable()) && !element.id.is_empty() {
            let _ = write!(line, " #{}", super::layout::squeezed(element.short_id()));
        }
        line.extend(self.states(element).flat_map(|state| [" ", state]));
        let ([x, y], [left, top, right, bottom]) =
            (self.frame.point(element.bounds.centre()), self.frame.rect(element.bounds));
        match element.scrollable || self.role(element) == Some("slider") {
            true => format!("{line} @{left},{top}-{right},{bottom}"),
            false => format!("{line} @{x},{y}"),
        }
    }

    /// Within `most` bytes, and the number of elements that had to be left out.
    pub fn outline(&self, most: usize) -> (String, usize) {
        let mut lines: Vec<String> = self.listed().map(|element| self.line(element)).collect();
        if lines.iter().map(|line| line.len() + 1).sum::<usize>() > most {
            lines = lines.into_iter().map(|line| shortened(&line, most / 2)).collect();
        }
        let (lines, left_out) = fitting(lines, most, String::len);
        (lines.join("\n"), left_out)
    }

    fn describe(&self, element: &Element, longest: usize) -> Value {
        let texts = [
            ("ref", &element.name),
            ("text", &element.text),
            ("desc", &element.desc),
            ("hint", &element.hint),
            ("id", &element.id),
        ];
        let mut fields: Value = texts
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(key, text)| (key, shortened(text, longest)))
            .collect();
        fields["class"] = element.class.as_str().into();
        fields["bounds"] = json!(self.frame.rect(element.bounds));
        for state in self.states(element).chain(element.clickable.then_some("clickable")) {
            fields[state] = true.into();
        }
        if let Some(owner) = element.owner {
            fields["owner"] = self.elements[owner].name.as_str().into();
        }
        fields
    }

    /// Like `outline`. Labels are elements of their own here, and name their `owner`.
    pub fn json(&self, most: usize) -> (Vec<Value>, usize) {
        let named = self.elements.iter().filter(|element| !element.name.is_empty());
        fitting(named.map(|element| self.describe(element, (most / 4).max(256))).collect(), most, |fields| {
            fields.to_string().len()
        })
    }
}

/// One long label, such as a whole document, must not crowd out the rest.
fn shortened(text: &str, longest: usize) -> String {
    if text.len() <= longest + 64 {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(longest), text.ceil_char_boundary(text.len() - 64));
    format!("{}… [{} bytes cut] …{}", &text[..head], tail - head, &text[tail..])
}

fn fitting<T>(mut items: Vec<T>, most: usize, size: impl Fn(&T) -> usize) -> (Vec<T>, usize) {
    let (mut used, count) = (0, items.len());
    let overflows = |item: &T| {
        used += size(item) + 1;
        used > most
    };
    items.truncate(items.iter().position(overflows).unwrap_or(count));
    let left_out = count - items.len();
    (items, left_out)
}

#[cfg(test)]
pub(super) mod tests {
    use super::super::tree::Tree;
    use super::*;

    pub fn layout(nodes: &str) -> Layout {
        let xml = format!("<hierarchy rotation='0'><node bounds='[0,0][1080,2400]'>{nodes}</node></hierarchy>");
        Layout::new(&Tree::parse(&xml).unwrap(), "f540.0.1080.2400".parse().unwrap())
    }

    pub const SETTINGS: &str = "<node scrollable='true' bounds='[0,0][1080,2000]'>\
        <node clickable='true' bounds='[0,0][1080,200]'><node bounds='[0,0][800,200]'>\
          <node text='Wi-Fi' bounds='[0,0][400,100]'/><node text='Not&#10;connected' bounds='[0,100][400,200]'/></node>\
          <node class='android.widget.Switch' checkable='true' checked='true' bounds='[900,0][1080,200]'/></node>\
        <node class='android.widget.EditText' resource-id='app:id/pin' password='true' focused='true' bounds='[0,200][1080,400]'/>\
        <node clickable='true' enabled='false' content-desc='Wi-Fi help' bounds='[0,400][200,600]'/>\
        <node text='Below' bounds='[0,0][0,0]'/></node>";

    #[test]
    fn labels_and_states_go_to_their_control_and_layout_is_dropped() {
        let (outline, left_out) = layout(SETTINGS).outline(1000);
        let expected = [
            "area scrollable @0,0-540,1000",
            "switch 'Wi-Fi | Not connected' checked @270,50",
            "input #pin focused password @270,150",
            "btn 'Wi-Fi help' disabled @50,250",
        ];
        assert_eq!(
            (outline.lines().take(4).map(|line| &line[5..]).collect::<Vec<_>>(), left_out),
            (expected.into(), 0)
        );
        assert!(outline.ends_with("\noffscreen 'Below'"));
    }

    #[test]
    fn a_long_outline_is_cut_at_an_element_and_a_long_label_in_its_middle() {
        let (outline, left_out) = layout(SETTINGS).outline(100);
        assert!(outline.ends_with("checked @270,50") && left_out == 3);
        let essay = format!("<node text='{}' bounds='[0,0][9,9]'/>{SETTINGS}", "字".repeat(9000));
        let (outline, left_out) = layout(&essay).outline(2000);
        assert!(outline.contains("bytes cut") && outline.len() <= 2000 && left_out == 0);
    }

    #[test]
    fn a_rows_button_is_not_taken_for_that_of_the_row_that_moves_into_its_place() {
        let first_button = |names: [&str; 2]| {
            let row = |(at, name)| {
                let bounds = format!("bounds='[0,{at}][90,{}]'", at + 50);
                format!(
                    "<node {bounds}><node text='{name}' {bounds}/><node text='Delete' clickable='true' {bounds}/></node>"
                )
            };
            layout(&[0, 100].into_iter().zip(names).map(row).collect::<String>()).elements[3].name.clone()
        };
        assert_ne!(first_button(["apples", "beans"]), first_button(["beans", "corn"]));
        assert_eq!(first_button(["apples", "beans"]), first_button(["apples", "corn"]));
    }

    #[test]
    fn a_ref_follows_a_unique_element_but_not_one_of_several_alike() {
        let refs = |top: u32| {
            let row = |(at, text)| format!("<node text='{text}' bounds='[0,{at}][90,{}]'/>", at + 50);
            let layout = layout(&(top..).step_by(100).zip(["Title", "Delete", "Delete"]).map(row).collect::<String>());
            layout.listed().map(|element| element.name.clone()).collect::<Vec<_>>()
        };
        let (before, after) = (refs(0), refs(30));
        assert!(before[0] == after[0] && before[1] != before[2] && !after.contains(&before[1]));
    }
}
