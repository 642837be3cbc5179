//! Gets a phone's screen as a picture that agrees with the coordinates that taps use.

use super::Phone;
use super::display::Display;
use super::handset::READ_DEADLINE;
use super::layout::Layout;
use super::picture::{Picture, Screenshot, ViewSettings};
use crate::call::Call;
use crate::error::{Code, Error, Result};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

const LARGEST_CAPTURE: usize = 80 << 20;

/// Bounds both the threads and the memory that image work takes.
static WORKERS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));

pub(super) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let worker = WORKERS.acquire().await;
    tokio::task::spawn_blocking(move || (work(), worker).0).await.map_err(|_| Error::restarted())?
}

pub struct Capture {
    pub picture: Picture,
    pub display: Display,
}

impl Capture {
    pub(super) fn screenshot(&self, view: ViewSettings, annotation: Option<&Layout>) -> Result<Screenshot> {
        let frame = self.display.frame(view.width);
        let mut small = self.picture.resized(frame.width, frame.height())?;
        let black = small.is_black();
        annotation.into_iter().for_each(|layout| small.annotate(layout));
        Ok(Screenshot { jpeg: small.jpeg(view.jpeg_quality)?, frame, screen_state: self.display.state, black })
    }
}

impl Phone {
    pub async fn screenshot(&self, call: &Call, view: ViewSettings) -> Result<Screenshot> {
        let deadline = READ_DEADLINE + self.platform.phone_settings().min_interval;
        let screenshot = self.look(call, deadline, async move |phone| {
            let capture = phone.capture().await?;
            off_thread(move || capture.screenshot(view, None)).await
        });
        screenshot.await.inspect(|screenshot| _ = self.serve(call, screenshot.frame))
    }

    /// A request that comes too soon after the last waits, so that nobody is served an old picture.
    pub(super) async fn capture(&self) -> Result<Arc<Capture>> {
        let paced = async {
            let mut last = self.last_capture.lock().await;
            let due = last.map(|last| last + self.platform.phone_settings().min_interval);
            if let Some(due) = due.filter(|due| *due > Instant::now()) {
                sleep_until(due).await;
            }
            *last = Some(Instant::now());
            drop(last);
            let (began, counters) = (Instant::now(), &self.device.counters);
            let capture = self.capture_now().await?;
            counters.captures.add(1);
            counters.capture_us.add(began.elapsed().as_micros() as usize);
            Ok(capture)
        };
        self.captures.get(self.era(), paced).await
    }

    async fn capture_now(&self) -> Result<Capture> {
        for _ in 0..3 {
            // Without an id, a foldable captures whichever of its displays it likes.
            let (picture, display) = if self.foldable.load(Relaxed) {
                let display = self.display().await?;
                (self.screencap(display.physical_id).await?, display)
            } else {
                tokio::try_join!(self.screencap(None), self.display())?
            };
            let is_wide = |width: u32, height: u32| width > height;
            match picture {
                Some(picture) if is_wide(picture.width, picture.height) == is_wide(display.width, display.height) => {
                    return Ok(Capture { picture, display });
                }
                _ => {}
            }
        }
        Err(Code::DeviceError.because("The capture does not fit the display, which may be rotating. Call again."))
    }

    /// `None` if it has learnt something about the phone that calls for another capture.
    async fn screencap(&self, display: Option<u64>) -> Result<Option<Picture>> {
        let png = self.compressed.load(Relaxed);
        let display = display.map(|id| format!(" -d {id}")).unwrap_or_default();
        let output =
            self.shell(&format!("screencap{}{display}", if png { " -p" } else { "" }), LARGEST_CAPTURE).await?;
        if output.code != 0 || output.stdout.is_empty() {
            let said = output.complaint();
            return Err(Code::DeviceError.because(format!(
                "The phone did not capture its screen: {said}. Unlock it, or leave the secure window."
            )));
        }
        if memchr::memmem::find(&output.stderr, b"Multiple displays").is_some() && !self.foldable.swap(true, Relaxed) {
            return Ok(None);
        }
        let decode =
            move || if png { Picture::from_png(&output.stdout).map(Some) } else { Picture::from_raw(output.stdout) };
        let picture = off_thread(decode).await?;
        self.compressed.fetch_or(picture.is_none(), Relaxed);
        Ok(picture)
    }
}
