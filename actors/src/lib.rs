//! All of dutbroker that owns a device or state. It knows nothing of MCP, HTTP or the command line.
//!
//! ```text
//!   SessionRegistry ── spawns, watches and rebuilds ──┐
//!                                                     ▼
//!   per device:  UART actor | phone actor ── write queue ──▶ device
//!                      │ events
//!                      ├─▶ expect actor    pending waits
//!                      ├─▶ audit actor     hash chain on disk
//!                      └─▶ readers         by cursor
//! ```

pub mod activity;
pub mod audit;
pub mod board;
pub mod call;
pub mod console;
pub mod device;
pub mod directory;
pub mod error;
pub mod events;
pub mod expect;
mod fault;
pub mod framing;
#[cfg(feature = "faults")]
pub mod fuzz;
pub mod incidents;
pub mod leases;
pub mod os;
mod per_client;
pub mod phone;
pub mod registry;
mod supervise;
pub mod text;
mod threads;
pub mod transport;
pub mod uart;
pub mod web;
pub mod writes;
pub mod xmodem;

pub use error::{Code, Error, Result};

use std::io;
use std::time::Duration;

pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system has a source of randomness");
    bytes
}

/// `length` random bytes in hex, at most 32.
pub fn random_id(length: usize) -> String {
    hex::encode(&random_bytes::<32>()[..length])
}

/// Runs `work` off the async threads. After `deadline` it is left to itself, and its result is dropped there.
pub async fn blocking<T: Send + 'static>(
    deadline: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {} s", deadline.as_secs()));
    Ok(tokio::time::timeout(deadline, tokio::task::spawn_blocking(work)).await.map_err(late)??)
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases: 512, rng_seed, failure_persistence: None, ..Default::default() }
}
