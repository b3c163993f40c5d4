//! The picture: the tree, the matrix in colours with its legend, and the advice.

use oxccl_topo::Label;

use super::overview::Overview;
use super::tree::Tree;
use crate::picture::{BLUE, Canvas, Color, Font, GREEN, ORANGE, PALE, Point, RED, draw, tint};
use crate::words::{clip, wrap};

const MARGIN: i32 = 24;
const LEAST_WIDTH: i32 = 640;
const LINE: i32 = 19;
const CELL: Point = (48, 22);
/// From a part's top to what is under its heading.
const HEADING: i32 = 44;

pub fn svg(overview: &Overview, tree: &Tree) -> String {
    let title = format!("A host with {}", overview.devices());
    let guess = if overview.is_inferred() { ". The bridges and switches are inferred from its labels." } else { "" };
    let source = format!("From {}{guess}", clip(&overview.source, 160));
    let matrix = Matrix::new(overview);
    let widths = [LEAST_WIDTH, tree.size().0, matrix.size().0, Font::SMALL.width(&source)];
    let width = widths.into_iter().max().unwrap_or(0);
    let letters = Font::BODY.letters(width).min(130);
    let mut advice: Vec<_> = overview.advice.iter().map(|advice| (RED, wrap(&advice.text, letters))).collect();
    if advice.is_empty() {
        advice.push((GREEN, wrap(overview.verdict(), letters)));
    }
    let tree_top = MARGIN + 52 + overview.caveat().map_or(0, |_| LINE);
    let matrix_top = tree_top + tree.size().1;
    let advice_top = matrix_top + matrix.size().1;
    let advice_height = advice.iter().map(|(_, lines)| LINE * lines.len() as i32 + 6).sum::<i32>();
    draw((width + 2 * MARGIN, advice_top + HEADING + advice_height + MARGIN), |canvas| {
        canvas.text((MARGIN, MARGIN + 4), &title, Font::TITLE);
        canvas.text((MARGIN, MARGIN + 26), &source, Font::SMALL);
        if let Some(caveat) = overview.caveat() {
            canvas.text((MARGIN, MARGIN + 26 + LINE), caveat, Font::HEADING.colored(RED));
        }
        tree.paint(canvas, (MARGIN, tree_top));
        matrix.paint(canvas, matrix_top);
        canvas.text((MARGIN, advice_top + HEADING - 16), "Advice", Font::HEADING);
        let mut y = advice_top + HEADING + LINE / 2;
        for (color, lines) in &advice {
            canvas.dot((MARGIN + 4, y), 3, *color);
            for line in lines {
                canvas.text((MARGIN + 16, y), line, Font::BODY);
                y += LINE;
            }
            y += 6;
        }
    })
}

struct Matrix<'a> {
    columns: usize,
    rows: Vec<(&'a str, Vec<Label>)>,
    legend: Vec<(Label, String)>,
    /// The width of the rows' names.
    names: i32,
}

impl<'a> Matrix<'a> {
    fn new(overview: &'a Overview) -> Self {
        let rows = overview.rows();
        let names = rows.iter().map(|(name, _)| Font::BODY.width(name) + 10).max().unwrap_or(0);
        Self { columns: overview.gpus.len(), rows, legend: overview.legend(), names }
    }

    fn legend_left(&self) -> i32 {
        self.names + CELL.0 * self.columns as i32 + 28
    }

    /// With a lone GPU or none there is nothing to show.
    fn size(&self) -> Point {
        let Some(meanings) = self.legend.iter().map(|(_, meaning)| Font::SMALL.width(meaning)).max() else {
            return (0, 0);
        };
        let rows = self.rows.len().max(self.legend.len()) as i32;
        (self.legend_left() + CELL.0 + 8 + meanings, HEADING + CELL.1 * (rows + 1) + 6)
    }

    fn paint(&self, canvas: &Canvas, top: i32) {
        if self.legend.is_empty() {
            return;
        }
        canvas.text((MARGIN, top + HEADING - 16), "What lies between two devices", Font::HEADING);
        let left = |column: usize| MARGIN + self.names + CELL.0 * column as i32;
        let row_top = |row: usize| top + HEADING + CELL.1 * (row as i32 + 1);
        for (column, (name, _)) in self.rows[..self.columns].iter().enumerate() {
            canvas.text((left(column) + CELL.0 / 2, row_top(0) - CELL.1 / 2), name, Font::SMALL.centred());
        }
        for (row, (name, labels)) in self.rows.iter().enumerate() {
            // A gap sets the NICs apart.
            let y = row_top(row) + if row < self.columns { 0 } else { 6 };
            canvas.text((left(0) - 8, y + CELL.1 / 2), name, Font::BODY.right());
            labels.iter().enumerate().for_each(|(column, &label)| cell(canvas, (left(column), y), label));
        }
        for (row, (label, meaning)) in self.legend.iter().enumerate() {
            let (x, y) = (MARGIN + self.legend_left(), row_top(row));
            cell(canvas, (x, y), *label);
            canvas.text((x + CELL.0 + 8, y + CELL.1 / 2), meaning, Font::SMALL);
        }
    }
}

fn cell(canvas: &Canvas, (x, y): Point, label: Label) {
    canvas.fill([(x + 1, y + 1), (x + CELL.0 - 1, y + CELL.1 - 1)], color(label));
    if label != Label::Same {
        canvas.text((x + CELL.0 / 2, y + CELL.1 / 2), &label.to_string(), Font { size: 11, ..Font::BODY }.centred());
    }
}

/// Cool is near, and warm is far.
fn color(label: Label) -> Color {
    match label {
        Label::Same => PALE,
        Label::NvLink(count) => tint(GREEN, 0.3 + 0.3 * f64::from(count.min(12)) / 12.0),
        Label::Pix => tint(BLUE, 0.4),
        Label::Pxb => tint(BLUE, 0.2),
        Label::Phb => tint(ORANGE, 0.2),
        Label::Node => tint(ORANGE, 0.45),
        Label::Sys => tint(RED, 0.45),
    }
}
