//! Every change to a device waits its turn in one queue, and is never repeated.
//!
//! ```text
//!   queued ──▶ started ──▶ committed                          effect done
//!      │          ├──────▶ failed, before a byte could leave  effect none
//!      │          └──────▶ failed, WRITE_AMBIGUOUS            effect maybe
//!      └─────────────────▶ failed                             effect none
//! ```

mod ledger;
mod ledger_file;
mod queue;
mod replay;
mod status;
mod ticket;
mod trace;

pub use ledger::{Key, Ledger};
pub(crate) use ledger_file::LedgerFile;
pub use queue::check_length;
pub use replay::{Claim, Fresh};
pub use status::{Effect, Phase, WriteStatus};
pub use ticket::{Intent, Ticket, Writes};
