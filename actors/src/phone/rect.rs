//! A place on a screen.

/// Left, top, right and bottom, in the display's own pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Rect(pub [u32; 4]);

impl Rect {
    /// From `[0,84][1080,231]`. What lies left of or above the screen is cut off.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(['[', ']', ',']).filter(|part| !part.is_empty());
        let mut next = || numbers.next()?.parse::<i32>().ok().map(|number| number.max(0) as u32);
        Some(Self([next()?, next()?, next()?, next()?]))
    }

    pub fn area(self) -> u64 {
        let [left, top, right, bottom] = self.0;
        u64::from(right.saturating_sub(left)) * u64::from(bottom.saturating_sub(top))
    }

    pub fn centre(self) -> (u32, u32) {
        let [left, top, right, bottom] = self.0;
        (left.midpoint(right), top.midpoint(bottom))
    }

    /// The part that is on a screen of this size.
    pub fn within(self, (width, height): (u32, u32)) -> Self {
        let [left, top, right, bottom] = self.0;
        Self([left.min(width), top.min(height), right.min(width), bottom.min(height)])
    }

    /// Zero for a point inside.
    pub fn distance(self, (x, y): (u32, u32)) -> u32 {
        let [left, top, right, bottom] = self.0;
        let apart = |at: u32, from: u32, to: u32| from.saturating_sub(at).max((at + 1).saturating_sub(to));
        apart(x, left, right).max(apart(y, top, bottom))
    }
}
