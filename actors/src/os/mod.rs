//! Calls to the operating system that need more than the standard library.

mod files;
mod linux;

pub use files::*;
pub use linux::*;
