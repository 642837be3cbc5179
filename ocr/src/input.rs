//! Part of a picture as a model's input.

use crate::Pixels;
use anyhow::Result;
use fast_image_resize::images::{Image, ImageRef};
use fast_image_resize::{FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer};
use rten_tensor::NdTensor;

/// `bounds` scaled to `width` by `height`, as planes of blue, green and red from -1 to 1, `padded` wide with zeros.
pub fn tensor(
    pixels: Pixels<'_>,
    [left, top, right, bottom]: [u32; 4],
    (width, height): (u32, u32),
    padded: u32,
) -> Result<NdTensor<f32, 4>> {
    let (source, mut scaled) = (
        ImageRef::new(pixels.width, pixels.height, pixels.bytes, PixelType::U8x4)?,
        Image::new(width, height, PixelType::U8x4),
    );
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::CatmullRom)).use_alpha(false);
    Resizer::new().resize(
        &source,
        &mut scaled,
        &options.crop(left.into(), top.into(), (right - left).into(), (bottom - top).into()),
    )?;
    let mut values = Vec::with_capacity(3 * (height * padded) as usize);
    for channel in [2, 1, 0] {
        for row in scaled.buffer().as_chunks::<4>().0.chunks(width as usize) {
            values.extend(row.iter().map(|pixel| f32::from(pixel[channel]) / 127.5 - 1.0));
            values.resize(values.len() + (padded - width) as usize, 0.0);
        }
    }
    Ok(NdTensor::from_data([1, 3, height as usize, padded as usize], values))
}
