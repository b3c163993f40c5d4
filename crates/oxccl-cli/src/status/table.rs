//! Columns of text that is safe to print.

pub struct Table<const N: usize> {
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&str; N]) -> Self {
        Self { rows: vec![headings.map(String::from)] }
    }

    pub fn push(&mut self, row: [String; N]) {
        self.rows.push(row.map(|cell| printable(&cell)));
    }

    /// Leaves out a column with nothing under its heading.
    pub fn lines(&self) -> Vec<String> {
        let columns = (0..N).filter(|&column| self.rows[1..].iter().any(|row| !row[column].is_empty()));
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let columns: Vec<_> = columns.map(|column| (column, width(column))).collect();
        let line = |row: &[String; N]| {
            let pad = |cell: &str, width: usize| cell.to_owned() + &" ".repeat(width + 2 - cell.chars().count());
            columns.iter().map(|&(column, width)| pad(&row[column], width)).collect::<String>().trim_end().to_owned()
        };
        self.rows.iter().map(line).collect()
    }
}

/// With JSON's escapes for the characters that steer a terminal or turn text around.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => safe += &format!("\\u{:04x}", u32::from(character)),
            false => safe.push(character),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_after_escaping_and_empty_ones_go() {
        let mut table = Table::new(["A", "B", "C"]);
        table.push(["é\x1b", "", "x"].map(String::from));
        table.push(["\u{9b}", "", "\u{202e}"].map(String::from));
        assert_eq!(table.lines(), ["A        C", r"é\u001b  x", r"\u009b   \u202e"]);
    }
}
