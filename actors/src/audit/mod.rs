//! The hash-chained record of every event. `docs/audit.md` gives the format.

mod actor;
mod chain;
mod checkpoint;
mod export;
#[cfg(feature = "faults")]
pub(crate) mod fuzz;
mod keeper;
mod packed;
mod reader;
mod record;
mod retention;
mod segment;
mod sequence;
mod skim;
mod store;
mod tail;
mod verify;
mod writer;

pub(crate) use actor::{AuditActor, Seal};
pub(crate) use chain::{Chain, Resume};
pub use checkpoint::{Checkpoint, Head, Heads};
pub use export::{ExportFormat, export};
pub(crate) use keeper::{Finish, Keeper};
pub(crate) use reader::{EventReader, walk_back};
pub(crate) use skim::Sieve;
pub use store::{AuditSettings, Layout, Policy, Store};
pub use verify::{Report, verify};

/// The chain of calls that name no device, of refusals and of checkpoints. No device can have this name.
pub const BROKER: &str = "_broker";
