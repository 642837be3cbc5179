//! What can be known of a console by listening to it, and what to type at it. No I/O.

mod facade;
mod faults;
mod kernel;
mod listener;
mod posix;
mod profile;
mod rules;
mod tap;
mod typed;

pub(crate) use facade::{Console, Transfer, garbled_share};
pub(crate) use listener::TELLING_PROMPT;
pub(crate) use posix::{quote, split};
pub(crate) use profile::fits;
pub use profile::{EchoMode, IncidentRule, Profile, Sequence, State, Step};
pub use rules::Rules;
pub(crate) use tap::{Output, Tap};
pub(crate) use typed::is_echo_of;
