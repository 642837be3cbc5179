//! What the simulated phone shows, and how it reacts.

use std::time::{Duration, Instant};

pub const LAUNCHER: &str = "demo.launcher";
pub const COUNTER: &str = "demo.counter";
pub const SEARCH: &str = "demo.search";
const SEARCH_TIME: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Open(&'static str),
    Count,
    Rotate,
    /// Counts, and drops the link before the tap is acknowledged.
    LooseCable,
    Crash,
    Reboot,
    /// Of the search field, or of the PIN field.
    Focus(usize),
    /// Its label is drawn, and is not in the tree.
    Claim,
}

pub struct Widget {
    pub text: String,
    /// Left, top, right, bottom.
    pub bounds: [u32; 4],
    pub action: Option<Action>,
}

pub const HINTS: [&str; 2] = ["Search here", "PIN"];
pub const PIN: usize = 1;

#[derive(Default)]
pub struct Apps {
    open: Option<&'static str>,
    pub landscape: bool,
    count: u32,
    pub fields: [String; 2],
    pub focus: Option<usize>,
    query: Option<(String, Instant)>,
    claimed: bool,
}

impl Apps {
    pub fn package(&self) -> &'static str {
        self.open.unwrap_or(LAUNCHER)
    }

    pub fn open(&mut self, package: &'static str) {
        (self.open, self.focus) = (Some(package), None);
    }

    pub fn stop(&mut self, package: &str) {
        if package == SEARCH {
            (self.fields, self.query, self.claimed) = Default::default();
        }
        if package == self.package() {
            self.open(LAUNCHER);
        }
    }

    pub fn size(&self) -> (u32, u32) {
        if self.landscape { (2400, 1080) } else { (1080, 2400) }
    }

    /// As Android does, an empty field shows its hint.
    fn field(&self, index: usize) -> (String, Option<Action>) {
        let shown = match &self.fields[index] {
            text if text.is_empty() => HINTS[index].into(),
            text if index == PIN => "•".repeat(text.chars().count()),
            text => text.clone(),
        };
        (shown, Some(Action::Focus(index)))
    }

    fn results(&self) -> Vec<(String, Option<Action>)> {
        match &self.query {
            None => Vec::new(),
            Some((_, since)) if since.elapsed() < SEARCH_TIME => vec![("Looking...".into(), None)],
            Some(_) if self.claimed => vec![("Coupon claimed".into(), None)],
            Some((query, _)) => {
                vec![(format!("1 result for {query}"), None), ("Get the coupon".into(), Some(Action::Claim))]
            }
        }
    }

    pub fn widgets(&self) -> Vec<Widget> {
        let rows: Vec<(String, Option<Action>)> = match self.package() {
            COUNTER => vec![
                (format!("Count: {}", self.count), None),
                ("Add one".into(), Some(Action::Count)),
                ("Add one on a loose cable".into(), Some(Action::LooseCable)),
                ("Crash".into(), Some(Action::Crash)),
            ],
            SEARCH => [self.field(0), self.field(PIN)].into_iter().chain(self.results()).collect(),
            _ => vec![
                ("Simulated phone".into(), None),
                ("Counter".into(), Some(Action::Open(COUNTER))),
                ("Rotate".into(), Some(Action::Rotate)),
                ("Search".into(), Some(Action::Open(SEARCH))),
                ("Reboot".into(), Some(Action::Reboot)),
            ],
        };
        let place = |(top, (text, action))| Widget { text, action, bounds: [60, top, self.size().0 - 60, top + 160] };
        (100..).step_by(200).zip(rows).map(place).collect()
    }

    pub fn tap(&mut self, x: u32, y: u32) -> Option<Action> {
        let is_hit = |Widget { bounds: [left, top, right, bottom], .. }: &Widget| {
            (*left..*right).contains(&x) && (*top..*bottom).contains(&y)
        };
        let action = self.widgets().into_iter().find(is_hit)?.action?;
        match action {
            Action::Open(package) => self.open(package),
            Action::Count | Action::LooseCable => self.count += 1,
            Action::Rotate => self.landscape = !self.landscape,
            Action::Crash => self.open(LAUNCHER),
            Action::Reboot => *self = Self::default(),
            Action::Focus(field) => self.focus = Some(field),
            Action::Claim => self.claimed = true,
        }
        Some(action)
    }

    /// Changes the focused field. The PIN field takes digits only.
    pub fn edit(&mut self, change: impl FnOnce(&mut String)) {
        if let Some(index) = self.focus {
            change(&mut self.fields[index]);
            self.fields[index].retain(|character| index != PIN || character.is_ascii_digit());
        }
    }

    pub fn submit(&mut self) {
        if self.focus == Some(0) {
            (self.query, self.claimed) = (Some((self.fields[0].clone(), Instant::now())), false);
        }
    }
}
