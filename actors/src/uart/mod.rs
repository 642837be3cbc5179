//! Serial consoles.

mod actor;
mod console;
mod discover;
mod exchange;
mod link;
mod lock;
mod nap;
mod port;
mod spec;
mod transport;
mod tty;

pub(crate) use actor::UartActor;
pub use discover::{Allowed, Discovered};
pub use exchange::{Outgoing, Sent};
pub(crate) use nap::nap;
pub use port::{PortSnapshot, Uart};
pub use spec::{Line, LineRequest, Login, Parity, Target, UartSpec, UsbSelector};
