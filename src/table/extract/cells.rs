//! Splits a line into cells.

use std::borrow::Cow;

use csv_core::{ReadFieldResult, ReaderBuilder};

/// Stands for the separator, which can be of any length, where the CSV reader wants one byte.
const DELIMITER: &str = "\x1f";

pub struct Cells<'t> {
    pub all: Vec<Cow<'t, str>>,
    /// The text ends between double quotes, so that its last cell goes on in the next line.
    pub is_unfinished: bool,
}

/// A separator of several spaces stands for at least that many. With any other, double quotes work
/// as in CSV. White space around a cell does not count.
pub fn split<'t>(text: &'t str, separator: Option<&str>) -> Cells<'t> {
    let all = match separator {
        None => text.split_whitespace().map(Cow::from).collect(),
        Some(spaces) if spaces.len() > 1 && spaces.bytes().all(|byte| byte == b' ') => {
            phrases(text, spaces).map(Cow::from).collect()
        }
        Some(separator) if text.contains('"') => return split_quoted(text, separator),
        Some(separator) => text.split(separator).map(|cell| cell.trim().into()).collect(),
    };
    Cells { all, is_unfinished: false }
}

/// The parts of a line between which there are at least these spaces.
pub fn phrases<'t>(text: &'t str, spaces: &str) -> impl Iterator<Item = &'t str> {
    text.split(spaces).map(str::trim).filter(|phrase| !phrase.is_empty())
}

fn split_quoted(text: &str, separator: &str) -> Cells<'static> {
    let record = text.replace(separator, DELIMITER) + "\n";
    let mut reader = ReaderBuilder::new().delimiter(DELIMITER.as_bytes()[0]).build();
    let (mut all, mut rest, mut cell) = (Vec::new(), record.as_str(), vec![0; record.len()]);
    loop {
        rest = rest.trim_start_matches([' ', '\t']);
        let (result, read, written) = reader.read_field(rest.as_bytes(), &mut cell);
        let text = String::from_utf8_lossy(&cell[..written]).replace(DELIMITER, separator);
        all.push(text.trim().to_owned().into());
        rest = &rest[read..];
        if result != (ReadFieldResult::Field { record_end: false }) {
            let is_unfinished = result != ReadFieldResult::Field { record_end: true };
            return Cells { all, is_unfinished };
        }
    }
}

/// Whether the cells are a blank line or a rule.
pub fn is_rule(cells: &[Cow<str>]) -> bool {
    cells.iter().all(|cell| cell.chars().all(|c| "-=+|:_─━┼".contains(c)))
}
