//! What only Linux has. A port to another system replaces this file and `ioctl.rs`.

use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub fn monotonic_us() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000 + now.tv_nsec as u64 / 1000
}

/// As `top` and profilers show it.
pub fn name_this_thread(name: &str) {
    let _ = fs::write("/proc/thread-self/comm", name);
}

/// Syncs the whole filesystem that `file` is on.
pub fn sync_filesystem(file: &File) -> io::Result<()> {
    Ok(rustix::fs::syncfs(file)?)
}

/// A path to `file` that is short, and that stops working when this process ends.
pub fn path_while_open(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

pub fn is_pty(device: &Path) -> bool {
    device.starts_with("/dev/pts")
}

/// Such as `minicom (pid 812)`. `None` if there is no such process.
pub fn describe_process(pid: u32) -> Option<String> {
    fs::read_to_string(format!("/proc/{pid}/comm")).ok().map(|name| format!("{} (pid {pid})", name.trim_end()))
}

fn process_ids() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn is_running(program: &str) -> bool {
    process_ids().filter_map(describe_process).any(|process| process.split(' ').next() == Some(program))
}

/// The process that holds a `flock` on `path`.
pub fn flock_holder(path: &Path) -> Option<u32> {
    /// Each port adds a lock, so reading the list anew for each of a thousand ports would take most of a second.
    static RECENT: parking_lot::Mutex<Option<(std::time::Instant, String)>> = parking_lot::Mutex::new(None);
    let file = fs::metadata(path).ok()?;
    let id = format!("{:02x}:{:02x}:{} ", rustix::fs::major(file.dev()), rustix::fs::minor(file.dev()), file.ino());
    let mut recent = RECENT.lock();
    recent.take_if(|(read, locks)| locks.len() < 1024 || read.elapsed().as_millis() > 20 || locks.contains(&id));
    let (_, locks) = recent
        .get_or_insert_with(|| (std::time::Instant::now(), fs::read_to_string("/proc/locks").unwrap_or_default()));
    // 1: FLOCK  ADVISORY  WRITE 812 00:05:421 0 EOF
    locks.match_indices(&id).find_map(|(at, _)| {
        match locks[..at].rsplit('\n').next()?.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "FLOCK", _, _, pid] => pid.parse().ok(),
            _ => None,
        }
    })
}

/// The other processes that have `path` open, as far as this user may know.
pub fn processes_with_open(path: &Path) -> Vec<u32> {
    let entries = |folder: String| fs::read_dir(folder).into_iter().flatten().flatten();

    let has_it =
        |pid: u32| entries(format!("/proc/{pid}/fd")).any(|fd| fd.path().read_link().is_ok_and(|to| to == path));
    process_ids().filter(|&pid| pid != std::process::id() && has_it(pid)).collect()
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct UsbIdentity {
    pub vid: String,
    pub pid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial_number: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manufacturer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub product: Option<String>,
    pub interface: u8,
    /// The bus and the chain of hub ports, such as `1-4.2`.
    pub position: String,
}

/// Who the USB adapter behind the device node `device` says it is.
pub fn usb_identity(device: &Path) -> Option<UsbIdentity> {
    let node =
        Path::new("/sys/class/tty").join(device.strip_prefix("/dev").ok()?).join("device").canonicalize().ok()?;
    let attribute = |folder: &Path, name: &str| {
        let value = fs::read(folder.join(name)).ok()?;
        Some(String::from_utf8_lossy(value.trim_ascii()).into_owned()).filter(|value| !value.is_empty())
    };
    // ttyACM hangs off the interface itself, and ttyUSB off a port below it.
    let (interface, number) = node.ancestors().take(2).find_map(|at| Some((at, attribute(at, "bInterfaceNumber")?)))?;
    let adapter = interface.parent()?;
    Some(UsbIdentity {
        vid: attribute(adapter, "idVendor")?,
        pid: attribute(adapter, "idProduct")?,
        serial_number: attribute(adapter, "serial"),
        manufacturer: attribute(adapter, "manufacturer"),
        product: attribute(adapter, "product"),
        interface: u8::from_str_radix(&number, 16).ok()?,
        position: adapter.file_name()?.to_string_lossy().into_owned(),
    })
}

/// Every USB serial port that is plugged in.
pub fn usb_ports() -> Vec<(PathBuf, UsbIdentity)> {
    let names = fs::read_dir("/sys/class/tty").into_iter().flatten().flatten().map(|entry| entry.file_name());
    // The many virtual consoles and built-in ports are `tty` or `ttyS` and a number.
    let built_in = |name: &str| matches!(name.trim_end_matches(|c: char| c.is_ascii_digit()), "tty" | "ttyS");
    let devices = names.filter(|name| !built_in(&name.to_string_lossy())).map(|name| Path::new("/dev").join(name));
    devices.filter_map(|device| usb_identity(&device).map(|identity| (device, identity))).collect()
}
