//! Preloaded into the broker, it makes one folder's disk fail, notes what is synced, or sets the clock back.
//!
//! `BAD_DISK="FOLDER CALL N once|always"` fails the Nth `write`, `sync` or `rename`; with `clock`, time steps back at the
//! Nth reading. `FOLDER.hit` is made when that happens. `FOLDER.synced` gets a file's length and path at each sync.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> *const c_void;
    fn __errno_location() -> *mut c_int;
}

static PLAN: LazyLock<Vec<String>> =
    LazyLock::new(|| std::env::var("BAD_DISK").unwrap().split(' ').map(String::from).collect());

fn file_of(descriptor: c_int) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{descriptor}")).ok().filter(|path| path.starts_with(&PLAN[0]))
}

fn is_due(call: &str) -> bool {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let past =
        (PLAN[1] == call).then(|| (CALLS.fetch_add(1, SeqCst) + 1).checked_sub(PLAN[2].parse().unwrap())).flatten();
    if past == Some(0) {
        std::fs::File::create(format!("{}.hit", PLAN[0])).unwrap();
    }
    past.is_some_and(|past| past == 0 || PLAN[3] == "always")
}

fn failure() -> c_int {
    const EIO: c_int = 5;
    unsafe { *__errno_location() = EIO };
    -1
}

fn sync(descriptor: c_int, real: extern "C" fn(c_int) -> c_int) -> c_int {
    let Some(path) = file_of(descriptor) else { return real(descriptor) };
    if is_due("sync") {
        return failure();
    }
    let line = format!("{} {}\n", path.metadata().map_or(0, |file| file.len()), path.display());
    let notes = std::fs::File::options().append(true).create(true).open(format!("{}.synced", PLAN[0]));
    notes.and_then(|mut notes| notes.write_all(line.as_bytes())).unwrap();
    0
}

/// Takes the place of a function of the C library, which the body gets as its first name.
macro_rules! replace {
    ($name:ident($($argument:ident: $kind:ty),*) -> $result:ty, |$real:ident| $body:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $kind),*) -> $result {
            const NEXT: isize = -1;
            type Real = extern "C" fn($($kind),*) -> $result;
            let $real = unsafe { std::mem::transmute::<*const c_void, Real>(dlsym(NEXT, concat!(stringify!($name), "\0").as_ptr().cast())) };
            $body
        }
    };
}

replace!(write(descriptor: c_int, bytes: *const c_void, count: usize) -> isize, |real| {
    if file_of(descriptor).is_some() && is_due("write") {
        real(descriptor, bytes, count / 2);
        return failure() as isize;
    }
    real(descriptor, bytes, count)
});
replace!(pwrite64(descriptor: c_int, bytes: *const c_void, count: usize, at: i64) -> isize, |real| {
    if file_of(descriptor).is_some() && is_due("write") { failure() as isize } else { real(descriptor, bytes, count, at) }
});
replace!(fsync(descriptor: c_int) -> c_int, |real| sync(descriptor, real));
replace!(fdatasync(descriptor: c_int) -> c_int, |real| sync(descriptor, real));
replace!(rename(from: *const c_char, to: *const c_char) -> c_int, |real| {
    let is_inside = unsafe { CStr::from_ptr(to) }.to_bytes().starts_with(PLAN[0].as_bytes());
    if is_inside && is_due("rename") { failure() } else { real(from, to) }
});
replace!(clock_gettime(clock: c_int, time: *mut [i64; 2]) -> c_int, |real| {
    const REALTIME: c_int = 0;
    let outcome = real(clock, time);
    if clock == REALTIME && is_due("clock") {
        unsafe { (*time)[0] -= 3600 };
    }
    outcome
});
