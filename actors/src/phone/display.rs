//! What `dumpsys` says of the screen, and the coordinates that callers see it in. No I/O.

use super::Point;
use super::rect::Rect;
use crate::error::{Code, Error, Result, excerpt};
use serde::{Serialize, Serializer};
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ScreenState {
    On,
    Off,
    #[default]
    Unknown,
}

/// The default display as apps and `input` see it: rotated, and with any size override.
#[derive(Clone, Debug, PartialEq)]
pub struct Display {
    pub width: u32,
    pub height: u32,
    pub rotation: u8,
    pub state: ScreenState,
    /// What `screencap -d` takes.
    pub physical_id: Option<u64>,
}

/// The word after `label` in `text`.
fn after<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    text.split_once(label)?.1.split([',', '}', '"', '\n']).next().map(str::trim)
}

impl Display {
    /// From `dumpsys display`, which lists the default display first:
    /// `mOverrideDisplayInfo=DisplayInfo{"Built-in Screen", …, real 1080 x 2400, …, rotation 0, state ON, …}`
    pub fn parse(dump: &str) -> Option<Self> {
        let line = |label| dump.lines().find(|line| line.trim_start().starts_with(label));
        let (base, current) = (line("mBaseDisplayInfo=DisplayInfo"), line("mOverrideDisplayInfo=DisplayInfo"));
        let info = current.or(base)?;
        let (width, height) = after(info, ", real ")?.split_once(" x ")?;
        let side = |digits: &str| digits.parse().ok().filter(|side| (1..=16384).contains(side));
        Some(Self {
            width: side(width)?,
            height: side(height)?,
            rotation: after(info, ", rotation ")?.parse().ok()?,
            // The override is the window manager's copy, whose state can lag.
            state: match after(base.unwrap_or(info), ", state ") {
                Some("ON" | "VR" | "ON_SUSPEND") => ScreenState::On,
                Some("OFF" | "DOZE" | "DOZE_SUSPEND") => ScreenState::Off,
                _ => ScreenState::Unknown,
            },
            physical_id: after(info, "uniqueId \"local:").and_then(|id| id.parse().ok()),
        })
    }

    /// How it looks in a screenshot at most `widest` wide.
    pub fn frame(&self, widest: u32) -> Frame {
        Frame { native: (self.width, self.height), rotation: self.rotation, width: self.width.min(widest) }
    }
}

/// The package and activity that have the focus, from `dumpsys window`.
pub fn foreground(dump: &str) -> Option<(String, String)> {
    // mCurrentFocus=Window{8764049 u0 com.app/com.app.Main}. It is null, or names no app, while a popup or the shade is up.
    let component = |label: &str| {
        let values = dump.lines().filter_map(|line| line.trim_start().strip_prefix(label));
        values.flat_map(|value| value.split([' ', '}'])).find_map(|word| word.split_once('/'))
    };
    let (package, activity) = component("mCurrentFocus=").or_else(|| component("mFocusedApp="))?;
    Some((package.into(), if activity.starts_with('.') { format!("{package}{activity}") } else { activity.into() }))
}

pub fn stale() -> Error {
    Code::StaleFrame
        .because("The screen has been rotated or resized since that screenshot. Take a new one and choose again.")
}

/// The coordinates of a screenshot. Its text form says all there is to it, so it needs no table and never expires.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame {
    pub(super) native: (u32, u32),
    rotation: u8,
    pub width: u32,
}

impl Frame {
    pub fn height(&self) -> u32 {
        ((f64::from(self.native.1) / self.scale()).round() as u32).max(1)
    }

    fn scale(&self) -> f64 {
        f64::from(self.native.0) / f64::from(self.width)
    }

    /// Where a point of the display is in the screenshot.
    pub(super) fn point(&self, (x, y): (u32, u32)) -> [u32; 2] {
        [(x, self.width), (y, self.height())].map(|(at, side)| ((f64::from(at) / self.scale()) as u32).min(side - 1))
    }

    pub(super) fn rect(&self, rect: Rect) -> [u32; 4] {
        rect.0.map(|at| (f64::from(at) / self.scale()).round() as u32)
    }

    /// Refuses a frame that no longer shows `display`.
    pub fn check(&self, display: &Display) -> Result<()> {
        let now = display.frame(self.width);
        ((now.native, now.rotation) == (self.native, self.rotation)).then_some(()).ok_or_else(stale)
    }

    /// A command that succeeds only while this is the display's frame. It reads what `Display::parse` does.
    pub(super) fn test_command(&self) -> String {
        let ((width, height), rotation) = (self.native, self.rotation);
        // With the shell's own words only, since each process costs more than the test.
        let find = "IFS='\n'; set -f; for l in $(dumpsys display); do case $l in *mOverrideDisplayInfo=DisplayInfo*) break;; esac; done";
        format!("{find}; case $l in *\", real {width} x {height},\"*\" rotation {rotation},\"*) ;; *) false;; esac")
    }

    pub fn to_native(self, Point { x, y }: Point) -> Result<(u32, u32)> {
        let (width, height) = (self.width, self.height());
        if !(0.0..f64::from(width)).contains(&x) || !(0.0..f64::from(height)).contains(&y) {
            let message =
                format!("({x}, {y}) is off the screen. Use the screenshot's coordinates: {width} by {height}.");
            return Err(Code::InvalidParam.because(message));
        }
        let native = |value: f64, side: u32| ((value * self.scale()).round() as u32).min(side - 1);
        Ok((native(x, self.native.0), native(y, self.native.1)))
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "f{}.{}.{}.{}", self.width, self.rotation, self.native.0, self.native.1)
    }
}

impl Serialize for Frame {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromStr for Frame {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text
            .strip_prefix('f')
            .and_then(|rest| rest.split('.').map(|n| n.parse().ok()).collect::<Option<Vec<u32>>>());
        match numbers.as_deref() {
            Some(&[width @ 1..=16384, rotation @ 0..4, across @ 1..=16384, down @ 1..=16384]) => {
                Ok(Self { native: (across, down), rotation: rotation as u8, width })
            }
            _ => Err(Code::InvalidParam
                .because(format!("`{}` is not a frame. Pass the one from de_screenshot.", excerpt(text)))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_override_gives_the_size_and_the_base_gives_the_state() {
        let dump = "  Display 0:\n    mBaseDisplayInfo=DisplayInfo{\"Built-in Screen\", displayId 0, real 1440 x 3120, \
            rotation 0, state OFF, uniqueId \"local:46\"}\n    mOverrideDisplayInfo=DisplayInfo{\"Built-in Screen\", \
            displayId 0, real 2340 x 1080, largest app 2340 x 2200, rotation 3, state ON, uniqueId \"local:46\", app 1 x 2}\n";
        let expected =
            Display { width: 2340, height: 1080, rotation: 3, state: ScreenState::Off, physical_id: Some(46) };
        assert_eq!(Display::parse(dump), Some(expected));
        assert_eq!(Display::parse("Can't find service: display"), None);
    }

    #[test]
    fn the_focused_app_stands_in_when_a_popup_has_the_focus() {
        let dump = "  mCurrentFocus=null\n  mCurrentFocus=Window{1 u0 PopupWindow:9}\n  \
            mFocusedApp=ActivityRecord{2 u0 com.app/.Main t7}\n";
        assert_eq!(foreground(dump), Some(("com.app".into(), "com.app.Main".into())));
    }
}
