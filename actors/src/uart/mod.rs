//! Serial consoles.

mod actor;
mod control;
mod dialogue;
mod discover;
mod erase;
mod exchange;
mod lend;
mod link;
mod nap;
mod port;
mod query;
mod reach;
mod run;
mod script;
mod spec;
mod transfer;

pub(crate) use actor::UartActor;
pub use control::Adjustment;
pub use discover::{Allowed, Discovered};
pub use exchange::{Outgoing, Sent};
pub(crate) use nap::nap;
pub use port::{PortSnapshot, Uart};
pub use spec::{Line, LineRequest, Login, Pacing, Parity, UartSpec};
