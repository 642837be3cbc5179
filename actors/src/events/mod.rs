//! Each device's one stream of events: kept in a ring, written to the audit, read by cursor.

mod event;
mod follower;
mod frames;
mod journal;
mod read;
mod ring;
mod screen;
mod search;

pub use event::*;
pub use follower::{Follower, TextStream};
pub use frames::{await_silence, read_frames};
pub use journal::Journal;
pub use read::{Content, Format, Page, ReadLimits, read};
pub use screen::screen;
pub(crate) use search::cursor_before;
pub use search::{LinePattern, Search, line_pattern};
