//! Reads the text on a screenshot with PP-OCR's models: one finds the lines, and another reads each.
//!
//! It is a crate of its own because the runtime is slow to compile, and of no use unoptimised.

mod detect;
mod input;
mod recognise;

use anyhow::{Context, Result};
use rayon::prelude::*;
use rten::{Model, ModelOptions};
use std::path::Path;

/// As the `rapidocr` wheel names them.
pub const MODEL_FILES: [&str; 2] = ["PP-OCRv6_det_small.onnx", "PP-OCRv6_rec_small.onnx"];
const LEAST_SCORE: f32 = 0.5;

/// Four bytes a pixel: red, green, blue, and one that is ignored.
#[derive(Clone, Copy)]
pub struct Pixels<'a> {
    pub width: u32,
    pub height: u32,
    pub bytes: &'a [u8],
}

#[derive(Clone, Debug)]
pub struct Line {
    pub text: String,
    pub score: f32,
    /// Left, top, right, bottom.
    pub bounds: [u32; 4],
    /// The x of each character's middle.
    pub centres: Vec<u32>,
}

pub struct Engine {
    detector: Model,
    recogniser: Model,
    alphabet: Vec<char>,
}

impl Engine {
    pub fn load(folder: &Path) -> Result<Self> {
        let load = |name: &str| {
            ModelOptions::with_all_ops()
                .prepack_weights(true)
                .load_file(folder.join(name))
                .with_context(|| name.to_owned())
        };
        let (detector, recogniser) = (load(MODEL_FILES[0])?, load(MODEL_FILES[1])?);
        let listed = recogniser.metadata().get("character").context("the recognition model lists no characters")?;
        // The first class is CTC's blank, and the last is a space.
        let alphabet = [' ']
            .into_iter()
            .chain(listed.lines().map(|line| line.chars().next().unwrap_or(' ')))
            .chain([' '])
            .collect();
        Ok(Self { detector, recogniser, alphabet })
    }

    /// In reading order. It uses every core.
    pub fn read(&self, pixels: Pixels<'_>) -> Result<Vec<Line>> {
        let places = detect::find_lines(&self.detector, pixels)?;
        let read = |bounds: &[u32; 4]| recognise::read_line(&self.recogniser, &self.alphabet, pixels, *bounds);
        let mut lines =
            rten::thread_pool().run(|| places.par_iter().with_max_len(1).map(read).collect::<Result<Vec<Line>>>())?;
        lines.retain(|line| line.score >= LEAST_SCORE && !line.text.is_empty());
        Ok(lines)
    }
}
