//! Android phones, through the adb server.

mod actor;
mod adb;
mod capture;
mod display;
mod handset;
mod input;
mod keys;
mod picture;
mod tracker;

pub(crate) use actor::PhoneActor;
pub use adb::AdbSettings;
pub(crate) use adb::Connection;
pub use display::{Frame, ScreenState};
pub use handset::{Phone, PhoneSnapshot, PhoneSpec};
pub use input::{Gesture, Point};
pub use keys::Key;
pub use picture::{Screenshot, ViewSettings};
pub(crate) use tracker::{Listed, PhonesSeen, Platform, Tracker};
