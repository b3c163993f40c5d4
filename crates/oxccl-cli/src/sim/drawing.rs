//! A forecast as a picture: a bar for each algorithm's time, and another for its bandwidth.

use oxccl_sim::Row;

use super::report::Report;
use crate::picture::chart::{Bar, bars, bars_height};
use crate::picture::{Font, color_of, draw};
use crate::words::{count, figure, microseconds, wrap};

const WIDTH: i32 = 1000;
const MARGIN: i32 = 24;
const LINE: i32 = 19;

pub fn svg(report: &Report) -> String {
    let rows = &report.forecast.rows;
    let chart = |heading, figures: &dyn Fn(&Row) -> (f64, String)| {
        let bar = |row: &Row| {
            let (value, text) = figures(row);
            Bar {
                name: format!("{}{}", row.schedule, report.mark(row)),
                value,
                text,
                color: color_of(row.schedule.algorithm()),
            }
        };
        (heading, rows.iter().map(bar).collect::<Vec<_>>())
    };
    let mut charts = vec![chart("Predicted time (shorter is better)", &|row| {
        let steps = row.detail.as_ref().map_or(String::new(), |detail| format!(" in {}", count(detail.steps, "step")));
        let (time, bits) = (microseconds(row.seconds * 1e6), if row.keeps_bits { "" } else { ", other bits" });
        (row.seconds, format!("{time}{steps}{bits}"))
    })];
    if rows.iter().any(|row| report.bandwidths(row).1 > 0.0) {
        charts.push(chart("Predicted bus bandwidth, and the busiest link", &|row| {
            let (bus, detail) = (report.bandwidths(row).1, row.detail.as_ref());
            let link = detail.map(|detail| format!(", {} {:.0}% busy", detail.busiest, 100.0 * detail.busy_share));
            (bus, format!("{} GB/s{}", figure(bus), link.unwrap_or_default()))
        }));
    }

    let above = wrapped(&report.setting(), Font::BODY);
    let below = [
        wrapped(&[report.key()], Font::SMALL),
        wrapped(&report.verdict(), Font::BODY),
        wrapped(&report.notes, Font::SMALL),
    ];
    let (pitch, lines) = (bars_height(rows.len()) + LINE, above.len() + below.iter().map(Vec::len).sum::<usize>());
    draw((WIDTH, 2 * MARGIN + 32 + LINE * lines as i32 + pitch * charts.len() as i32), |canvas| {
        let write = |top: i32, lines: &[(String, Font)]| {
            lines.iter().zip(0..).for_each(|((line, font), at)| canvas.text((MARGIN, top + at * LINE), line, *font));
            top + LINE * lines.len() as i32
        };
        canvas.text((MARGIN, MARGIN + 6), &report.title(), Font::TITLE);
        let mut top = write(MARGIN + 34, &above);
        for (heading, chart) in &charts {
            bars(canvas, (MARGIN, top), WIDTH - 2 * MARGIN, heading, chart);
            top += pitch;
        }
        write(top, &below.concat());
    })
}

/// Each sentence on as many lines as the page needs.
fn wrapped(sentences: &[String], font: Font) -> Vec<(String, Font)> {
    let sentences = sentences.iter().filter(|sentence| !sentence.is_empty());
    sentences.flat_map(|sentence| wrap(sentence, font.letters(WIDTH - 2 * MARGIN))).map(|line| (line, font)).collect()
}
