//! Each device's one stream of events: kept in a ring, written to the audit, read by cursor.

mod event;
mod follower;
mod frames;
mod history;
mod journal;
mod line_pattern;
mod read;
mod ring;
mod screen;
mod search;
mod viewer;

pub use event::*;
pub use follower::{Follower, TextStream};
pub use frames::{await_silence, read_frames};
pub use history::Query;
pub use journal::Journal;
pub use line_pattern::{LinePattern, line_pattern};
pub use read::{Content, Format, Page, ReadLimits, read};
pub use screen::screen;
pub use search::Search;
pub(crate) use search::cursor_before;
pub use viewer::Viewer;
