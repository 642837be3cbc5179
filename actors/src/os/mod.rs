//! Calls to the operating system that need more than the standard library.

mod files;
mod ioctl;
mod linux;

pub use files::*;
pub use ioctl::*;
pub use linux::*;
