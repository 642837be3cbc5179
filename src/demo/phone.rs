//! The simulated phone's answers to Android's commands.

use super::apps::{Action, Apps, LAUNCHER};
use super::paint::paint;

pub const SERIAL: &str = "DEMO0001";

pub enum Outcome {
    Printed(Vec<u8>),
    Failed(String),
    LinkDropped,
}

#[derive(Default)]
pub struct Phone {
    apps: Apps,
    asleep: bool,
}

impl Phone {
    pub fn execute(&mut self, command: &str) -> Outcome {
        let words = shlex::split(command).unwrap_or_default();
        let text = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["screencap"] => return Outcome::Printed(self.capture()),
            ["dumpsys", "display"] => self.display(),
            ["dumpsys", "window"] => format!("  mCurrentFocus=Window{{1 u0 {}/.Main}}\n", self.apps.package),
            ["input", "tap", x, y] => match self.tap(x, y) {
                Some(Action::LooseCable) => return Outcome::LinkDropped,
                _ => String::new(),
            },
            ["input", "swipe", ..] => String::new(),
            ["input", "keyevent", code] => {
                self.press(code);
                String::new()
            }
            _ => return Outcome::Failed(format!("the simulated phone has no `{command}`\n")),
        };
        Outcome::Printed(text.into())
    }

    fn tap(&mut self, x: &str, y: &str) -> Option<Action> {
        let (x, y) = (x.parse().ok()?, y.parse().ok().filter(|_| !self.asleep)?);
        self.apps.tap(x, y)
    }

    fn press(&mut self, code: &str) {
        match code {
            "3" | "4" => self.apps.package = LAUNCHER,
            "26" => self.asleep = !self.asleep,
            "223" | "224" => self.asleep = code == "223",
            _ => {}
        }
    }

    fn display(&self) -> String {
        let ((width, height), rotation, state) =
            (self.apps.size(), u8::from(self.apps.landscape), if self.asleep { "OFF" } else { "ON" });
        format!(
            "  mOverrideDisplayInfo=DisplayInfo{{\"Built-in Screen\", real {width} x {height}, rotation {rotation}, state {state}}}\n"
        )
    }

    fn capture(&self) -> Vec<u8> {
        let (width, height) = self.apps.size();
        let pixels = if self.asleep {
            image::RgbaImage::new(width, height)
        } else {
            paint((width, height), &self.apps.widgets())
        };
        [[width, height, 1, 0].map(u32::to_le_bytes).as_flattened(), pixels.as_raw()].concat()
    }
}
