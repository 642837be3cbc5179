//! Finds the lines of text. The model marks each one's core, which is then grown back to its size.
//!
//! Text on a screen is level, so its boxes are upright.

use crate::{Pixels, input};
use anyhow::Result;
use rten::Model;
use rten_imageproc::{RetrievalMode, find_contours};
use rten_tensor::NdTensor;
use rten_tensor::prelude::*;

/// Screens are laid out by their shorter side, so their smallest text has much the same size at this width of it.
const SHORT_SIDE: f32 = 544.0;
const LONGEST_SIDE: f32 = 2048.0;
const STRIDE: f32 = 32.0;
/// The model's own settings: which pixels are text, how sure a box must be, and how far it is grown.
const THRESHOLD: f32 = 0.3;
const LEAST_SCORE: f32 = 0.5;
const UNCLIP: f32 = 1.6;
const MOST_LINES: usize = 500;

pub fn find_lines(model: &Model, pixels: Pixels<'_>) -> Result<Vec<[u32; 4]>> {
    let (across, down) = (pixels.width as f32, pixels.height as f32);
    let scale = (SHORT_SIDE / across.min(down)).min(LONGEST_SIDE / across.max(down));
    let [width, height] = [across, down].map(|side| ((side * scale / STRIDE).round().max(1.0) * STRIDE) as u32);
    let input = input::tensor(pixels, [0, 0, pixels.width, pixels.height], (width, height), width)?;
    let output: NdTensor<f32, 4> = model.run_one(input.into(), None)?.try_into()?;
    let chances = output.slice((0, 0));
    let mut lines = Vec::new();
    for contour in find_contours(chances.map(|&chance| chance > THRESHOLD).view(), RetrievalMode::External).iter() {
        let (xs, ys) = (contour.iter().map(|point| point.x as usize), contour.iter().map(|point| point.y as usize));
        let [left, top] = [xs.clone().min(), ys.clone().min()].map(Option::unwrap_or_default);
        let [right, bottom] = [xs.max(), ys.max()].map(|last| last.unwrap_or_default() + 1);
        let core = chances.slice((top..bottom, left..right));
        let (wide, high) = ((right - left) as f32, (bottom - top) as f32);
        if wide.min(high) < 3.0 || core.iter().sum::<f32>() < LEAST_SCORE * wide * high {
            continue;
        }
        let margin = wide * high * UNCLIP / (2.0 * (wide + high));
        let x = |at: f32| (at * across / width as f32).round().clamp(0.0, across) as u32;
        let y = |at: f32| (at * down / height as f32).round().clamp(0.0, down) as u32;
        lines.push([
            x(left as f32 - margin),
            y(top as f32 - margin),
            x(right as f32 + margin),
            y(bottom as f32 + margin),
        ]);
    }
    lines.retain(|[left, top, right, bottom]| left < right && top < bottom);
    lines.truncate(MOST_LINES);
    Ok(in_reading_order(lines))
}

/// A line is on the row of an earlier one if that one's height spans its middle.
fn in_reading_order(mut lines: Vec<[u32; 4]>) -> Vec<[u32; 4]> {
    lines.sort_by_key(|[_, top, _, bottom]| top + bottom);
    let (mut row, mut row_bottom, mut placed) = (0, 0, Vec::new());
    for line @ [left, top, _, bottom] in lines {
        if (top + bottom) / 2 >= row_bottom {
            (row, row_bottom) = (row + 1, bottom);
        }
        placed.push(((row, left), line));
    }
    placed.sort_unstable();
    placed.into_iter().map(|(_, line)| line).collect()
}
