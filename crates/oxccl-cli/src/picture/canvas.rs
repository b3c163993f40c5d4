//! Shapes and text, placed in pixels from the top left.

use plotters::coord::Shift;
use plotters::element::{Circle, DashedPathElement, Drawable, PathElement, PointCollection, Rectangle, Text};
use plotters::prelude::{DrawingArea, IntoDrawingArea, SVGBackend};
use plotters::style::text_anchor::{HPos, Pos, VPos};
use plotters::style::{Color as _, FontDesc, FontStyle};

use super::{Color, GREY, INK, WHITE};
use crate::terminal::printable;

const FAMILY: &str = "Helvetica, Arial, sans-serif";
/// plotters divides a font's size by this.
const FONT_SCALE: f64 = 1.24;

pub type Point = (i32, i32);

/// The SVG of what `paint` draws on a white page of `size`.
pub fn draw((width, height): Point, paint: impl FnOnce(&Canvas)) -> String {
    let mut svg = String::new();
    let canvas = Canvas(SVGBackend::with_string(&mut svg, (width as u32, height as u32)).into_drawing_area());
    canvas.fill([(0, 0), (width, height)], WHITE);
    paint(&canvas);
    // This closes the tags.
    drop(canvas);
    svg
}

pub struct Canvas<'a>(DrawingArea<SVGBackend<'a>, Shift>);

impl<'a> Canvas<'a> {
    /// One line, with its middle at the height of `at`. Any text is safe.
    pub fn text(&self, at: Point, text: &str, font: Font) {
        // The backend escapes markup, but not the characters that XML forbids.
        let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
        let weight = if font.is_bold { FontStyle::Bold } else { FontStyle::Normal };
        let style = FontDesc::new(FAMILY.into(), f64::from(font.size) * FONT_SCALE, weight).color(&font.color);
        self.add(Text::new(text, at, style.pos(Pos::new(font.anchor, VPos::Center))));
    }

    pub fn line(&self, points: &[Point], color: Color, width: u32) {
        self.add(PathElement::new(points, color.stroke_width(width)));
    }

    pub fn dashes(&self, points: &[Point], color: Color, width: u32) {
        self.add(DashedPathElement::new(points.to_vec(), 6, 4, color.stroke_width(width)));
    }

    /// A rectangle, from its top left to its bottom right.
    pub fn fill(&self, corners: [Point; 2], color: Color) {
        self.add(Rectangle::new(corners, color.filled()));
    }

    pub fn outline(&self, corners: [Point; 2], color: Color, width: u32) {
        self.add(Rectangle::new(corners, color.stroke_width(width)));
    }

    pub fn dot(&self, centre: Point, radius: i32, color: Color) {
        self.add(Circle::new(centre, radius, color.filled()));
    }

    fn add<E: Drawable<SVGBackend<'a>>>(&self, element: E)
    where
        for<'e> &'e E: PointCollection<'e, Point>,
    {
        self.0.draw(&element).expect("drawing into a string cannot fail");
    }
}

/// Text starts at its point, unless it is [`centred`](Self::centred) or set to the [`right`](Self::right).
#[derive(Clone, Copy)]
pub struct Font {
    /// In pixels.
    pub size: i32,
    pub color: Color,
    pub is_bold: bool,
    pub anchor: HPos,
}

impl Font {
    pub const BODY: Self = Self { size: 13, color: INK, is_bold: false, anchor: HPos::Left };
    pub const TITLE: Self = Self { size: 18, ..Self::HEADING };
    pub const HEADING: Self = Self { is_bold: true, ..Self::BODY };
    pub const SMALL: Self = Self { size: 11, color: GREY, ..Self::BODY };

    pub const fn centred(self) -> Self {
        Self { anchor: HPos::Center, ..self }
    }

    /// Text ends at its point.
    pub const fn right(self) -> Self {
        Self { anchor: HPos::Right, ..self }
    }

    pub const fn colored(self, color: Color) -> Self {
        Self { color, ..self }
    }

    /// A generous guess, since the viewer picks the typeface.
    pub fn width(self, text: &str) -> i32 {
        printable(text).chars().count() as i32 * self.size * if self.is_bold { 66 } else { 58 } / 100
    }

    /// How many characters fit in `width`, by the same guess.
    pub fn letters(self, width: i32) -> usize {
        (width * 100 / self.width(&"n".repeat(100))) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_add_markup_or_break_the_xml() {
        let svg = draw((9, 9), |canvas| canvas.text((0, 0), "<script>&\"\x1b\0\u{ffff}", Font::BODY));
        assert!(svg.contains("&lt;script&gt;&amp;&quot;\\u001b\\u0000\u{fffd}\n"), "{svg}");
        assert!(svg.starts_with("<svg ") && svg.ends_with("</svg>\n"), "{svg}");
    }
}
