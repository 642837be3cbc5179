//! Draws the simulated phone's screen.

use super::apps::Widget;
use embedded_graphics::mono_font::{MonoTextStyle, iso_8859_1::FONT_10X20};
use embedded_graphics::pixelcolor::BinaryColor;
use embedded_graphics::prelude::*;
use embedded_graphics::text::{Baseline, Text};
use image::{Rgba, RgbaImage};

/// Screen pixels to one of the font's.
const ZOOM: u32 = 3;
const PAPER: Rgba<u8> = Rgba([245, 246, 250, 255]);
const BUTTON: Rgba<u8> = Rgba([205, 222, 255, 255]);
const INK: Rgba<u8> = Rgba([20, 24, 40, 255]);

pub fn paint((width, height): (u32, u32), widgets: &[Widget]) -> RgbaImage {
    let mut screen = Screen(RgbaImage::from_pixel(width, height, PAPER));
    for Widget { text, bounds: bounds @ [left, top, _, bottom], action } in widgets {
        if action.is_some() {
            screen.fill(*bounds, BUTTON);
        }
        let origin = Point::new(((left + 40) / ZOOM) as i32, ((top + bottom) / 2 / ZOOM) as i32);
        let style = MonoTextStyle::new(&FONT_10X20, BinaryColor::On);
        let Ok(_) = Text::with_baseline(text, origin, style, Baseline::Middle).draw(&mut screen);
    }
    screen.0
}

struct Screen(RgbaImage);

impl Screen {
    fn fill(&mut self, [left, top, right, bottom]: [u32; 4], colour: Rgba<u8>) {
        for y in top..bottom.min(self.0.height()) {
            (left..right.min(self.0.width())).for_each(|x| self.0.put_pixel(x, y, colour));
        }
    }
}

impl OriginDimensions for Screen {
    fn size(&self) -> Size {
        Size::new(self.0.width() / ZOOM, self.0.height() / ZOOM)
    }
}

impl DrawTarget for Screen {
    type Color = BinaryColor;
    type Error = std::convert::Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<BinaryColor>>>(&mut self, pixels: I) -> Result<(), Self::Error> {
        for Pixel(point, _) in pixels {
            let (x, y) = (point.x as u32 * ZOOM, point.y as u32 * ZOOM);
            self.fill([x, y, x + ZOOM, y + ZOOM], INK);
        }
        Ok(())
    }
}
