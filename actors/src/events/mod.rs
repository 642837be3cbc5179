//! Each device's one stream of events: kept in a ring, written to the audit, read by cursor.

mod event;
mod follower;
mod journal;
mod read;
mod ring;

pub use event::*;
pub use follower::{Follower, TextStream};
pub use journal::Journal;
pub use read::{Content, Format, Page, ReadLimits, read};
