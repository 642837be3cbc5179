//! Waiting for what a device prints.

mod actor;
mod echo;
mod explain;
mod matcher;
mod pattern;
mod wait;

pub(crate) use actor::{ExpectActor, Waits};
pub use matcher::Found;
pub use pattern::Pattern;
pub use wait::{Matched, WaitSpec};
pub(crate) use wait::{Source, Wait};
