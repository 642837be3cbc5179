//! What the simulated phone shows, and how it reacts.

pub const LAUNCHER: &str = "demo.launcher";
const COUNTER: &str = "demo.counter";

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Open(&'static str),
    Count,
    Rotate,
    /// Counts, and drops the link before the tap is acknowledged.
    LooseCable,
}

pub struct Widget {
    pub text: String,
    /// Left, top, right, bottom.
    pub bounds: [u32; 4],
    pub action: Option<Action>,
}

pub struct Apps {
    pub package: &'static str,
    pub landscape: bool,
    count: u32,
}

impl Default for Apps {
    fn default() -> Self {
        Self { package: LAUNCHER, landscape: false, count: 0 }
    }
}

impl Apps {
    pub fn size(&self) -> (u32, u32) {
        if self.landscape { (2400, 1080) } else { (1080, 2400) }
    }

    pub fn widgets(&self) -> Vec<Widget> {
        let rows: Vec<(String, Option<Action>)> = match self.package {
            COUNTER => vec![
                (format!("Count: {}", self.count), None),
                ("Add one".into(), Some(Action::Count)),
                ("Add one on a loose cable".into(), Some(Action::LooseCable)),
            ],
            _ => vec![
                ("Simulated phone".into(), None),
                ("Counter".into(), Some(Action::Open(COUNTER))),
                ("Rotate".into(), Some(Action::Rotate)),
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
            Action::Open(package) => self.package = package,
            Action::Count | Action::LooseCable => self.count += 1,
            Action::Rotate => self.landscape = !self.landscape,
        }
        Some(action)
    }
}
