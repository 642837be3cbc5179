//! Calls to the operating system that need more than the standard library.

mod files;
mod linux;
mod unchecked;

pub use files::*;
pub use linux::*;
pub use unchecked::*;
