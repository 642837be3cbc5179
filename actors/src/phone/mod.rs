//! Android phones, through the adb server.
//!
//! `tree`, `layout`, `outline`, `aim`, `locate`, `display` and `picture` do no I/O. The other files add methods to `Phone`.

mod actor;
mod adb;
mod agent;
mod aim;
mod annotate;
mod apps;
mod battery;
mod capture;
mod display;
mod find;
#[cfg(feature = "faults")]
pub(crate) mod fuzz;
mod handset;
mod input;
mod keys;
mod layout;
mod link;
mod locate;
mod logcat;
mod ocr;
mod outline;
mod picture;
mod rect;
mod shared;
mod sight;
mod tracker;
mod tree;
mod typing;
mod wait;

pub(crate) use actor::PhoneActor;
pub use adb::AdbSettings;
pub(crate) use adb::Connection;
pub use apps::Package;
pub use display::{Frame, ScreenState};
pub use handset::{Phone, PhoneSettings, PhoneSnapshot, PhoneSpec};
pub use input::{Gesture, Point};
pub use keys::Key;
pub use locate::{By, Query};
pub use picture::{Screenshot, ViewSettings};
pub use sight::Sight;
pub use tracker::attached_serials;
pub(crate) use tracker::{Listed, PhonesSeen, Platform, Tracker};
pub use typing::Typing;
