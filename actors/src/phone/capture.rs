//! Gets a phone's screen as a picture that agrees with the coordinates that taps use.

use super::Phone;
use super::display::Display;
use super::picture::{Picture, Screenshot, ViewSettings};
use crate::error::{Code, Error, Result};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use tokio::sync::Semaphore;

const LARGEST_CAPTURE: usize = 80 << 20;

/// Bounds both the threads and the memory that image work takes.
static WORKERS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));

async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let _worker = WORKERS.acquire().await;
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::restarted())?
}

impl Phone {
    pub(super) async fn take_screenshot(&self, view: ViewSettings) -> Result<Screenshot> {
        let (picture, display) = self.capture().await?;
        let frame = display.frame(view.width);
        off_thread(move || {
            let small = picture.resized(frame.width, frame.height())?;
            Ok(Screenshot {
                jpeg: small.jpeg(view.jpeg_quality)?,
                frame,
                screen_state: display.state,
                black: small.is_black(),
            })
        })
        .await
    }

    async fn capture(&self) -> Result<(Picture, Display)> {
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
                    return Ok((picture, display));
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
