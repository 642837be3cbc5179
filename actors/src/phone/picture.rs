//! Turns a screen capture into a screenshot. It is slow work, for blocking threads.

use super::{Frame, ScreenState};
use crate::error::{Code, Error, Result};
use fast_image_resize::images::{Image, ImageRef};
use fast_image_resize::{FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer};
use image::{DynamicImage, ImageFormat};
use jpeg_encoder::{ColorType, Encoder};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ViewSettings {
    pub width: u32,
    pub jpeg_quality: u8,
    /// The most bytes of an outline.
    pub tree_max: usize,
}

pub struct Screenshot {
    pub jpeg: Vec<u8>,
    pub frame: Frame,
    pub screen_state: ScreenState,
    /// Every pixel is black, as it is when the screen is off or a window forbids capture.
    pub black: bool,
}

/// Four bytes a pixel: red, green, blue, and one that is ignored.
pub struct Picture {
    pub width: u32,
    pub height: u32,
    pub pixels: Vec<u8>,
}

fn unreadable(why: impl std::fmt::Display) -> Error {
    Code::DeviceError.because(format!("The phone's screen capture cannot be read: {why}. Call again."))
}

impl Picture {
    pub fn from_png(png: &[u8]) -> Result<Self> {
        let image = image::load_from_memory_with_format(png, ImageFormat::Png)
            .map(DynamicImage::into_rgba8)
            .map_err(unreadable)?;
        Ok(Self { width: image.width(), height: image.height(), pixels: image.into_raw() })
    }

    /// From plain `screencap`: width, height, format and, since Android 9, a colour space. `None` for an unknown format.
    pub fn from_raw(mut raw: Vec<u8>) -> Result<Option<Self>> {
        let Some(&[width, height, format]) = raw.as_chunks().0.first_chunk() else {
            return Err(unreadable("it is empty"));
        };
        let [width, height, format] = [width, height, format].map(u32::from_le_bytes);
        // Android's PixelFormat: RGBA_8888, RGBX_8888, RGB_888, RGB_565, BGRA_8888 and RGBA_1010102.
        let depth = match format {
            1 | 2 | 5 | 43 => 4,
            3 => 3,
            4 => 2,
            _ => return Ok(None),
        };
        let length = u128::from(width) * u128::from(height) * depth;
        let header = (raw.len() as u128).checked_sub(length).filter(|header| length > 0 && [12, 16].contains(header));
        raw.drain(
            ..header.ok_or_else(|| unreadable(format!("{} bytes are not {width} by {height} pixels", raw.len())))?
                as usize,
        );
        let pixels = match format {
            3 => convert(&raw, |[r, g, b]| [r, g, b]),
            4 => convert(&raw, |pixel| channels(u16::from_le_bytes(pixel).into(), [(11, 5), (5, 6), (0, 5)])),
            5 => convert(&raw, |[b, g, r, _]| [r, g, b]),
            43 => convert(&raw, |pixel| channels(u32::from_le_bytes(pixel), [(0, 10), (10, 10), (20, 10)])),
            _ => raw,
        };
        Ok(Some(Self { width, height, pixels }))
    }

    pub fn resized(&self, width: u32, height: u32) -> Result<Self> {
        let source = ImageRef::new(self.width, self.height, &self.pixels, PixelType::U8x4).map_err(unreadable)?;
        let mut target = Image::new(width, height, PixelType::U8x4);
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Hamming)).use_alpha(false);
        Resizer::new().resize(&source, &mut target, &options).map_err(unreadable)?;
        Ok(Self { width, height, pixels: target.into_vec() })
    }

    pub fn is_black(&self) -> bool {
        self.pixels.as_chunks().0.iter().all(|&[r, g, b, _]| r | g | b == 0)
    }

    pub fn jpeg(&self, quality: u8) -> Result<Vec<u8>> {
        let mut jpeg = Vec::new();
        let encoder = Encoder::new(&mut jpeg, quality);
        encoder.encode(&self.pixels, self.width as u16, self.height as u16, ColorType::Rgba).map_err(unreadable)?;
        Ok(jpeg)
    }
}

fn convert<const DEPTH: usize>(raw: &[u8], colour: impl Fn([u8; DEPTH]) -> [u8; 3]) -> Vec<u8> {
    raw.as_chunks().0.iter().map(|&pixel| colour(pixel)).flat_map(|[r, g, b]| [r, g, b, 255]).collect()
}

/// Red, green and blue from their `(shift, bits)` in `pixel`.
fn channels(pixel: u32, fields: [(u32, u32); 3]) -> [u8; 3] {
    fields.map(|(shift, bits)| ((pixel >> shift) % (1 << bits) * 255 / ((1 << bits) - 1)) as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn raw(header: &[u32], pixel: &[u8]) -> Vec<u8> {
        [header.iter().flat_map(|word| word.to_le_bytes()).collect(), pixel.repeat(6)].concat()
    }

    #[test]
    fn every_pixel_format_and_both_headers_give_the_same_colour() {
        for (format, yellow) in [
            (1, &[255, 255, 0, 255][..]),
            (2, &[255, 255, 0, 0]),
            (3, &[255, 255, 0]),
            (4, &[0xe0, 0xff]),
            (5, &[0, 255, 255, 255]),
            (43, &[0xff, 0xff, 0x0f, 0xc0]),
        ] {
            for header in [&[2, 3, format][..], &[2, 3, format, 1]] {
                let picture = Picture::from_raw(raw(header, yellow)).unwrap().unwrap();
                assert_eq!(
                    (picture.pixels.len(), &picture.pixels[20..23]),
                    (24, &[255, 255, 0][..]),
                    "format {format}"
                );
            }
        }
    }

    #[test]
    fn a_short_or_absurd_capture_is_an_error() {
        for header in [&[][..], &[2, 4, 1, 1], &[u32::MAX, u32::MAX, 1, 1], &[0, 0, 1]] {
            let capture = if header.is_empty() { Vec::new() } else { raw(header, &[0; 4]) };
            assert!(Picture::from_raw(capture).is_err());
        }
    }
}
