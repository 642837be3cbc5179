//! Draws each element's box and ref on a screenshot.

use super::layout::Layout;
use super::picture::Picture;
use embedded_graphics::mono_font::{MonoTextStyleBuilder, ascii::FONT_8X13_BOLD};
use embedded_graphics::pixelcolor::Rgb888;
use embedded_graphics::prelude::*;
use embedded_graphics::primitives::{PrimitiveStyle, Rectangle};
use embedded_graphics::text::{Baseline, Text};

const CONTROL: Rgb888 = Rgb888::new(200, 0, 90);
const OTHER: Rgb888 = Rgb888::new(0, 80, 200);

impl Picture {
    /// The picture must have the size of the layout's frame.
    pub fn annotate(&mut self, layout: &Layout) {
        for element in layout.listed().filter(|element| element.is_visible()) {
            let [left, top, right, bottom] = layout.frame.rect(element.bounds).map(|at| at as i32);
            let (corner, colour) = (Point::new(left, top), if element.is_control() { CONTROL } else { OTHER });
            let edge = Rectangle::with_corners(corner, Point::new(right - 1, bottom - 1));
            let Ok(()) = edge.into_styled(PrimitiveStyle::with_stroke(colour, 1)).draw(self);
            let style =
                MonoTextStyleBuilder::new().font(&FONT_8X13_BOLD).text_color(Rgb888::WHITE).background_color(colour);
            // Above a mere label, which it would otherwise hide.
            let baseline = if element.is_control() || top < 13 { Baseline::Top } else { Baseline::Bottom };
            let Ok(_) = Text::with_baseline(&element.name, corner, style.build(), baseline).draw(self);
        }
    }
}

impl OriginDimensions for Picture {
    fn size(&self) -> Size {
        Size::new(self.width, self.height)
    }
}

impl DrawTarget for Picture {
    type Color = Rgb888;
    type Error = std::convert::Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<Rgb888>>>(&mut self, pixels: I) -> Result<(), Self::Error> {
        let inside = self.bounding_box();
        for Pixel(Point { x, y }, colour) in pixels.into_iter().filter(|Pixel(point, _)| inside.contains(*point)) {
            let at = y as usize * self.width as usize + x as usize;
            self.pixels.as_chunks_mut().0[at] = [colour.r(), colour.g(), colour.b(), 255];
        }
        Ok(())
    }
}
