//! Reads one line. The model gives the chances of each character for each narrow slice of it.

use crate::{Line, Pixels, input};
use anyhow::Result;
use rten::Model;
use rten_tensor::NdTensor;
use rten_tensor::prelude::*;

const HEIGHT: u32 = 48;
const WIDEST: u32 = 3200;
/// The model was trained on padded lines, and drops a last character that touches the edge.
const PADDING: u32 = 16;

pub fn read_line(model: &Model, alphabet: &[char], pixels: Pixels<'_>, bounds: [u32; 4]) -> Result<Line> {
    let [left, top, right, bottom] = bounds;
    let width = ((right - left) * HEIGHT).div_ceil(bottom - top).clamp(8, WIDEST);
    let padded = (width + PADDING).next_multiple_of(8);
    let output: NdTensor<f32, 3> =
        model.run_one(input::tensor(pixels, bounds, (width, HEIGHT), padded)?.into(), None)?.try_into()?;
    let [_, slices, classes] = output.shape();
    let (mut found, mut previous) = (Vec::new(), 0);
    for (slice, chances) in output.into_data().chunks(classes).enumerate() {
        let chance = chances.iter().copied().fold(0.0, f32::max);
        let class = chances.iter().position(|&other| other == chance).unwrap_or(0);
        // A character may span several slices. A blank stands between two that are the same.
        if class != 0 && class != previous {
            let centre = (slice as f32 + 0.5) * padded as f32 / slices as f32 / width as f32 * (right - left) as f32;
            found.push((alphabet.get(class).copied().unwrap_or('\u{fffd}'), chance, (left + centre as u32).min(right)));
        }
        previous = class;
    }
    let score = found.iter().map(|(_, chance, _)| chance).sum::<f32>() / found.len().max(1) as f32;
    let start = found.iter().take_while(|(character, ..)| *character == ' ').count();
    let end = found.iter().rposition(|(character, ..)| *character != ' ').map_or(start, |last| last + 1);
    let (text, centres) = found[start..end].iter().map(|&(character, _, centre)| (character, centre)).unzip();
    Ok(Line { text, score, bounds, centres })
}
