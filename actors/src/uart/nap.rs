//! Lets the UART threads gather their work. Waking for each chunk of each port costs more than reading it.
//!
//! A thread that has run out of work naps for a moment before it looks for more, unless someone is waiting for it.

use crate::os::monotonic_us;
use parking_lot::{Condvar, Mutex};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

/// Also how late an event's time can be. At 3 Mbaud it is 2,400 bytes, well within a tty's buffers.
const NAP: Duration = Duration::from_millis(8);
const ALERT_US: u64 = 100_000;

static ALERT_UNTIL: AtomicU64 = AtomicU64::new(0);
static NAPPING: Mutex<()> = Mutex::new(());
static ALARM: Condvar = Condvar::new();

pub fn nap() {
    let mut napping = NAPPING.lock();
    if ALERT_UNTIL.load(SeqCst) < monotonic_us() {
        ALARM.wait_for(&mut napping, NAP);
    }
}

/// Ends any nap, and allows none for a while.
pub fn stay_alert() {
    let now = monotonic_us();
    if ALERT_UNTIL.swap(now + ALERT_US, SeqCst) <= now {
        let _napping = NAPPING.lock();
        ALARM.notify_all();
    }
}
