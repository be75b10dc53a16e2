//! Tells the lines with which a program shows its progress from those with its results.

use std::collections::HashSet;
use std::io::Read;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::SampleLine;
use super::tokens::TokenKind;
use crate::error::{Context, Result};
use crate::table::extract::LogFile;
use crate::table::pattern::regex;

const BYTES_READ: u64 = 16 << 20;

/// The numbers of the lines that a terminal would have drawn over, after a carriage return.
pub fn overwritten(log: &LogFile) -> Result<HashSet<usize>> {
    let mut bytes = Vec::new();
    log.open()?
        .take(BYTES_READ)
        .read_to_end(&mut bytes)
        .context(|| format!("cannot read {}", log.name))?;
    let (text, mut found, mut number) = (String::from_utf8_lossy(&bytes), HashSet::new(), 0);
    // With no newline at all, carriage returns end the lines.
    if !text.contains('\n') {
        return Ok(found);
    }
    for line in text.lines() {
        let parts: Vec<&str> = line.split('\r').collect();
        let last = parts.iter().rposition(|part| !part.trim().is_empty()).unwrap_or(0);
        found.extend(number + 1..=number + last);
        number += parts.len();
    }
    Ok(found)
}

/// Whether the line has a bar, a time that is left, or the word for it.
pub fn shows_progress(text: &str) -> bool {
    static SIGNS: LazyLock<Regex> = LazyLock::new(|| {
        let source = r"(?i-u)\b(?:eta|progress|remaining)\b|% ?(?:\||done|complete)|\[ *[\d.]+%\]|\[[=#]+>? +\]";
        regex(source)
    });
    SIGNS.is_match(text)
}

/// Whether lines of one form count up to an end, in percent or as `3/10`. Ten steps of a run are
/// progress, but the ten cases of a suite, each with its name, are results.
pub fn counts_up(lines: &[&SampleLine]) -> bool {
    let tokens = &lines[0].tokens;
    let is_fixed = |index: usize| lines.iter().map(|line| line.tokens[index].text).all_equal();
    let rises = |index: usize| {
        let number = |line: &SampleLine| line.tokens[index].text.parse::<f64>().ok();
        lines.windows(2).all(|pair| number(pair[0]) < number(pair[1]))
    };
    let has_names =
        (0..tokens.len()).any(|index| tokens[index].kind == TokenKind::Word && !is_fixed(index));
    let is_counter = |index: usize| match &tokens[index + 1..] {
        [sign, ..] if sign.text == "%" => {
            tokens[..index].iter().all(|it| it.kind != TokenKind::Number)
        }
        [sign, end, ..] => {
            ["/", "of"].contains(&sign.text) && end.kind == TokenKind::Number && is_fixed(index + 2)
        }
        _ => false,
    };
    let mut numbers = tokens.iter().positions(|token| token.kind == TokenKind::Number);
    lines.len() > 1 && !has_names && numbers.any(|index| is_counter(index) && rises(index))
}
