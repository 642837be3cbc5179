//! Writes series straight to a page. Registering a large farm's with a recorder takes several times as long.

use metrics_exporter_prometheus::formatting::{write_help_line, write_type_line};
use std::fmt::{Display, Write};

pub struct Page(pub String);

pub struct Family<'a> {
    text: &'a mut String,
    name: String,
}

impl Page {
    fn family(&mut self, name: &str, kind: &str, help: &str) -> Family<'_> {
        let name = format!("dutbroker_{name}");
        write_help_line(&mut self.0, &name, None, None, help);
        write_type_line(&mut self.0, &name, None, None, kind);
        Family { text: &mut self.0, name }
    }

    pub fn gauge(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family(name, "gauge", help)
    }

    pub fn counter(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family(name, "counter", help)
    }
}

impl Family<'_> {
    /// Values are device names, kinds of incident and fixed words, none of which can hold what needs escaping.
    pub fn add(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.text.push_str(&self.name);
        for (index, (label, word)) in labels.iter().enumerate() {
            self.text.extend([if index == 0 { "{" } else { "," }, label, "=\"", word, "\""]);
        }
        let _ = writeln!(self.text, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }

    /// A series for each device for which `value` gives one.
    pub fn each<T, V: Display>(mut self, devices: &[(&str, T)], value: impl Fn(&T) -> Option<V>) {
        for (name, device) in devices {
            value(device).inspect(|value| self.add(&[("device", name)], value));
        }
    }

    /// Several series for each device, told apart by `label`.
    pub fn split<T, W: AsRef<str>, V: Display, I: IntoIterator<Item = (W, V)>>(
        mut self,
        devices: &[(&str, T)],
        label: &str,
        values: impl Fn(&T) -> I,
    ) {
        for (name, device) in devices {
            values(device)
                .into_iter()
                .for_each(|(word, value)| self.add(&[("device", name), (label, word.as_ref())], value));
        }
    }
}
