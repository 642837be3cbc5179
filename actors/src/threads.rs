//! Where actors run. UARTs share no thread with JSON, images or the disk.

use actix::{Arbiter, ArbiterHandle};
use tokio::runtime::Builder;

/// Opening a thousand ports at once must not start a thousand threads, and a few stuck ones must not stop the rest.
const BLOCKING_THREADS: usize = 32;

pub struct Threads {
    uarts: Vec<ArbiterHandle>,
    audits: Vec<ArbiterHandle>,
    pub phones: ArbiterHandle,
    pub keeper: ArbiterHandle,
    next: usize,
}

pub fn thread(name: &'static str) -> ArbiterHandle {
    thread_with(name, || {})
}

fn thread_with(name: &'static str, when_idle: fn()) -> ArbiterHandle {
    let runtime = move || {
        crate::os::name_this_thread(name);
        let mut runtime = Builder::new_current_thread();
        runtime.enable_all().max_blocking_threads(BLOCKING_THREADS).thread_name(name).on_thread_park(when_idle);
        runtime.build().expect("a runtime can be built")
    };
    Arbiter::with_tokio_rt(runtime).handle()
}

impl Threads {
    pub fn start() -> Self {
        let count = std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 4));
        Self {
            uarts: (0..count).map(|_| thread_with("uart", crate::uart::nap)).collect(),
            audits: (0..count).map(|_| thread("audit")).collect(),
            phones: thread("phone"),
            keeper: thread("keeper"),
            next: 0,
        }
    }

    /// The threads for the next device and for its audit.
    pub fn assign(&mut self) -> (ArbiterHandle, ArbiterHandle) {
        self.next = (self.next + 1) % self.uarts.len();
        (self.uarts[self.next].clone(), self.audits[self.next].clone())
    }
}
