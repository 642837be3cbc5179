//! Reads the text on a phone's screen, one screen at a time for the whole broker, and never the same one twice.

use super::capture::Capture;
use super::{Frame, Phone, ViewSettings};
use crate::call::Call;
use crate::error::{Code, Error, Result};
use dutbroker_ocr::{Engine, Line, MODEL_FILES, Pixels};
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Mutex;

pub const OCR_DEADLINE: Duration = Duration::from_secs(60);

/// It uses every core, so there is nothing to gain from two. It is loaded at first use.
static ENGINE: Mutex<Option<(PathBuf, Engine)>> = Mutex::const_new(None);

/// A digest of the pixels last read, and their text.
pub type LastRead = Mutex<Option<([u8; 32], Arc<Vec<Line>>)>>;

fn read(engine: &mut Option<(PathBuf, Engine)>, folder: &Path, capture: &Capture) -> Result<Vec<Line>> {
    let failed = |error| {
        let message = format!("The OCR models in {} do not work: {error:#}.", folder.display());
        Code::Unsupported.because(message).and("Run `dutbroker setup ocr` on the broker's host.")
    };
    let (_, engine) = match engine {
        Some(loaded) if loaded.0 == folder => loaded,
        _ => engine.insert((folder.into(), Engine::load(folder).map_err(failed)?)),
    };
    let (picture, display) = (&capture.picture, &capture.display);
    let mut lines =
        engine.read(Pixels { width: picture.width, height: picture.height, bytes: &picture.pixels }).map_err(failed)?;
    // With a size override, the capture need not be of the size that taps use.
    let (x, y) = (|at: u32| at * display.width / picture.width, |at: u32| at * display.height / picture.height);
    for Line { bounds: [left, top, right, bottom], centres, .. } in &mut lines {
        [*left, *top, *right, *bottom] = [x(*left), y(*top), x(*right), y(*bottom)];
        centres.iter_mut().for_each(|centre| *centre = x(*centre));
    }
    Ok(lines)
}

impl Phone {
    pub(super) fn ocr_models(&self) -> Result<PathBuf> {
        let folder = self.platform.phone_settings().ocr_models;
        folder.filter(|folder| MODEL_FILES.iter().all(|name| folder.join(name).is_file())).ok_or_else(|| {
            Code::Unsupported.because("OCR has no models. Run `dutbroker setup ocr` on the broker's host.")
        })
    }

    pub(super) async fn read_screen(&self) -> Result<(Arc<Vec<Line>>, Arc<Capture>)> {
        let (folder, capture) = (self.ocr_models()?, self.capture().await?);
        let own = capture.clone();
        let digest = super::capture::off_thread(move || {
            let size = [own.display.width, own.display.height].map(u32::to_le_bytes);
            Ok(Sha256::new_with_prefix(size.as_flattened()).chain_update(&own.picture.pixels).finalize().into())
        });
        let (digest, mut last) = (digest.await?, self.last_read.lock().await);
        if let Some((_, lines)) = last.as_ref().filter(|(last, _)| *last == digest) {
            return Ok((lines.clone(), capture));
        }
        let (mut engine, own) = (ENGINE.lock().await, capture.clone());
        let reading = tokio::task::spawn_blocking(move || read(&mut engine, &folder, &own));
        let lines = Arc::new(reading.await.map_err(|_| Error::restarted())??);
        metrics::counter!("dutbroker_ocr_reads_total").increment(1);
        *last = Some((digest, lines.clone()));
        Ok((lines, capture))
    }

    /// The lines as a caller is shown them, their frame, and whether the screen is black.
    pub async fn ocr(&self, call: &Call, view: ViewSettings) -> Result<(Vec<serde_json::Value>, Frame, bool)> {
        let (lines, capture) = self.look(call, OCR_DEADLINE, async |phone| phone.read_screen().await).await?;
        let frame = self.serve(call, capture.display.frame(view.width));
        let shown = |Line { text, score, bounds, .. }: &Line| {
            let (score, place) = ((f64::from(*score) * 100.0).round() / 100.0, frame.rect(super::rect::Rect(*bounds)));
            serde_json::json!({"text": text, "score": score, "box": place})
        };
        Ok((lines.iter().map(shown).collect(), frame, lines.is_empty() && capture.picture.is_black()))
    }
}
