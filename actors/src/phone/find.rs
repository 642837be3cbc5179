//! Looks for a caller's words on the live screen, tree first, and taps them.

use super::locate::{By, Hit, Query};
use super::{Phone, ScreenState};
use crate::call::Call;
use crate::error::{Code, Error, Result, excerpt, nearest};
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;

pub const SEARCH_DEADLINE: Duration = super::sight::TREE_DEADLINE.saturating_add(super::ocr::OCR_DEADLINE);

#[derive(Default)]
pub struct Search {
    pub hits: Vec<Hit>,
    /// Why the tree could not be searched, though the pixels were.
    pub no_tree: Option<Error>,
    /// For a search that found nothing: how far it went, and what came closest.
    pub advice: String,
}

impl Phone {
    /// An error means that the screen could not be seen, never that the words are not on it.
    pub(super) async fn search(&self, query: &Query, width: u32) -> Result<Search> {
        let (mut search, mut labels) = (Search::default(), Vec::new());
        let by_ocr = query.by == By::Ocr || (query.by == By::Auto && self.ocr_models().is_ok());
        if query.by != By::Ocr {
            match self.layout(width).await {
                Ok(layout) => {
                    let query = query.clone();
                    (search.hits, labels) = super::capture::off_thread(move || {
                        let labels = layout.listed().filter(|it| it.is_visible()).flat_map(|it| layout.labels(it));
                        Ok((query.in_layout(&layout), labels.take(500).collect()))
                    })
                    .await?;
                }
                Err(error) if by_ocr && [Code::DeviceError, Code::DeviceBusy].contains(&error.code) => {
                    search.no_tree = Some(error)
                }
                Err(error) => return Err(error),
            }
        }
        if search.hits.is_empty() && by_ocr {
            let (lines, capture) = self.read_screen().await?;
            search.hits = query.in_lines(&lines, capture.display.frame(width));
            labels.extend(lines.iter().map(|line| line.text.clone()));
            if lines.is_empty() && capture.picture.is_black() {
                let black = "The capture is black: the screen is off (de_wake), or a secure window hides it from OCR.";
                if query.by == By::Ocr || search.no_tree.is_some() {
                    return Err(Code::DeviceError.because(black));
                }
                search.advice += &format!(" {black}");
            }
        } else if query.by == By::Auto {
            search.advice += " Only the tree was searched; `dutbroker setup ocr` adds text in pictures.";
        }
        let closest = nearest(&query.target, labels.iter().take(500).map(|label| excerpt(label)));
        if let Some(closest) = closest.filter(|_| ![By::Id, By::Ref].contains(&query.by)) {
            search.advice += &format!(" The closest is `{closest}`.");
        }
        Ok(search)
    }

    /// The search runs in the write's turn, so that no other caller changes the screen before the tap.
    pub async fn find_and_tap(
        &self,
        call: &Arc<Call>,
        query: Query,
        index: Option<usize>,
        width: u32,
    ) -> Result<Value> {
        self.act(call, SEARCH_DEADLINE, async move |phone, ticket| {
            let Search { hits, no_tree, advice } = phone.search(&query, width).await?;
            let (target, display) = (excerpt(&query.target), phone.display().await?);
            if display.state == ScreenState::Off {
                return Err(Code::WrongState.because("The screen is off. Call de_wake."));
            } else if let Some(error) = no_tree.filter(|_| hits.is_empty()) {
                return Err(error.and(format!("OCR did not find `{target}` either.{advice}")));
            } else if hits.is_empty() {
                let message = format!("`{target}` is not on the screen.{advice} Read de_ui_tree again, or scroll.");
                return Err(Code::TextNotFound.because(message));
            }
            let hit = query.choose(hits, index)?;
            if let Some(obstacle) = hit.obstacle {
                return Err(Code::WrongState
                    .because(format!("`{target}` was not tapped. {obstacle}"))
                    .with("target", hit.shown));
            }
            phone.touch(ticket, hit.frame, (hit.point, hit.point), Duration::ZERO).await.map(|()| hit.shown)
        })
        .await
    }
}
