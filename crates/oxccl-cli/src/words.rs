//! Numbers, times, sets and lines, as people read them.

use std::time::Duration;

/// "1 rank", "2 processes".
pub fn count(number: usize, noun: &str) -> String {
    let ending = if number == 1 {
        ""
    } else if noun.ends_with('s') {
        "es"
    } else {
        "s"
    };
    format!("{number} {noun}{ending}")
}

/// "1-4,7", from numbers in order. After `most` runs, it says how many numbers are left.
pub fn runs(numbers: &[usize], most: usize) -> String {
    let mut runs = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b));
    let name = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(usize::to_string).collect(),
    };
    let shown = runs.by_ref().take(most).map(name).collect::<Vec<_>>().join(",");
    match runs.flatten().count() {
        0 => shown,
        left => format!("{shown} and {left} more"),
    }
}

/// "rank 3", "ranks 1-4,7".
pub fn ranks(ranks: &[usize]) -> String {
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, runs(ranks, 4))
}

pub fn time(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{} ms", time.as_millis()),
        1..10 => format!("{:.1} s", time.as_secs_f64()),
        seconds @ 10..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// Three digits or more, with no exponent.
pub fn figure(value: f64) -> String {
    // A value that is rounded up to a power of ten gains a digit.
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - (value.abs() * 1.0005).log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 9.0) as usize)
}

/// In µs, ms or s.
pub fn microseconds(time: f64) -> String {
    let (scale, unit) = [(1e6, "s"), (1e3, "ms")].into_iter().find(|&(scale, _)| time >= scale).unwrap_or((1.0, "µs"));
    format!("{} {unit}", figure(time / scale))
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// The start of a communicator's ID.
pub fn short_id(id: u64) -> String {
    format!("{:08x}", id >> 32)
}

pub fn clip(text: &str, width: usize) -> String {
    match text.char_indices().nth(width) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

/// Breaks `text` at spaces into lines of at most `width` characters, where its words allow.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| line.chars().count() + word.chars().count() < width) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_and_times_stay_short() {
        assert_eq!(runs(&[1, 2, 3, 7, 9, 10, 12], 2), "1-3,7 and 3 more");
        assert_eq!([ranks(&[3]), ranks(&[0, 1, usize::MAX])], ["rank 3", "ranks 0-1,18446744073709551615"]);
        let times = [40, 1540, 75_000, 600_000, 7_500_000].map(Duration::from_millis).map(time);
        assert_eq!(times, ["40 ms", "1.5 s", "75 s", "10 min", "2 h 5 min"]);
        assert_eq!([0.0, 0.012345, 9.999, 2345.6].map(figure), ["0", "0.0123", "10.0", "2346"]);
        assert_eq!([0.5, 1234.0, 2e7].map(microseconds), ["0.500 µs", "1.23 ms", "20.0 s"]);
        assert_eq!([clip("äöü", 2), clip("äö", 2)], ["äö...", "äö"]);
    }
}
