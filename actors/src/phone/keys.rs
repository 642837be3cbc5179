//! Android's key codes by name.

use crate::error::{Code, Error, Result, excerpt, nearest};
use std::str::FromStr;

/// From `android.view.KeyEvent`, with a few everyday names beside its own.
#[rustfmt::skip]
const KEYS: &[(&str, u16)] = &[
    ("home", 3), ("back", 4), ("call", 5), ("endcall", 6), ("star", 17), ("pound", 18), ("dpad_up", 19), ("up", 19),
    ("dpad_down", 20), ("down", 20), ("dpad_left", 21), ("left", 21), ("dpad_right", 22), ("right", 22),
    ("dpad_center", 23), ("center", 23), ("volume_up", 24), ("volume_down", 25), ("power", 26), ("camera", 27),
    ("comma", 55), ("period", 56), ("tab", 61), ("space", 62), ("enter", 66), ("del", 67), ("delete", 67),
    ("backspace", 67), ("menu", 82), ("notification", 83), ("search", 84), ("media_play_pause", 85), ("media_stop", 86),
    ("media_next", 87), ("media_previous", 88), ("page_up", 92), ("page_down", 93), ("escape", 111),
    ("forward_del", 112), ("move_home", 122), ("move_end", 123), ("volume_mute", 164), ("settings", 176),
    ("app_switch", 187), ("recent", 187), ("recents", 187), ("brightness_down", 220), ("brightness_up", 221),
    ("sleep", 223), ("wakeup", 224), ("cut", 277), ("copy", 278), ("paste", 279),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Key(pub u16);

impl FromStr for Key {
    type Err = Error;

    /// A name in any case, with or without `KEYCODE_`; one letter or digit; or a code from 10 up.
    fn from_str(given: &str) -> Result<Self> {
        let lower = given.trim().to_lowercase().replace(['-', ' '], "_");
        let name = lower.strip_prefix("keycode_").unwrap_or(&lower);
        let code = match *name.as_bytes() {
            [digit @ b'0'..=b'9'] => Some(7 + u16::from(digit - b'0')),
            [letter @ b'a'..=b'z'] => Some(29 + u16::from(letter - b'a')),
            _ => KEYS
                .iter()
                .find(|key| key.0 == name)
                .map(|key| key.1)
                .or(name.parse().ok().filter(|code| (10..=340).contains(code))),
        };
        code.map(Self).ok_or_else(|| {
            let (given, guess) = (excerpt(given), nearest(name, KEYS.iter().map(|key| key.0)).unwrap_or_default());
            Code::InvalidParam
                .because(format!("`{given}` is not a key. Did you mean `{guess}`? Others: back, home, recent, enter."))
        })
    }
}
