//! Reads a metric's text: a number, with the unit that may be attached to it.

use std::sync::LazyLock;

use regex::Regex;

use crate::error::{Error, Result};
use crate::table::number::{self, Decimal, Number};
use crate::table::pattern::regex;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct PrintedFigure<'t> {
    /// Absent for `N/A` and the like.
    pub number: Option<f64>,
    pub unit: Option<&'t str>,
    /// It was written in hours, minutes and seconds, and is now in seconds.
    pub is_duration: bool,
}

impl PrintedFigure<'_> {
    pub fn plain(number: Option<f64>) -> Self {
        PrintedFigure { number, unit: None, is_duration: false }
    }
}

/// `name` is the metric's, for a message.
pub(super) fn read<'t>(
    text: &'t str,
    decimal: Option<Decimal>,
    name: &str,
) -> Result<PrintedFigure<'t>> {
    if let Some(number) = bare_number(text, decimal) {
        return Ok(PrintedFigure::plain(number));
    } else if let Some(seconds) = duration(text, decimal) {
        return Ok(PrintedFigure { number: Some(seconds), unit: Some("s"), is_duration: true });
    } else if ["none", "null"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(PrintedFigure::plain(None));
    }
    let digits = &text[..text.rfind(|c: char| c.is_ascii_digit()).map_or(0, |last| last + 1)];
    if let Some(Some(number)) = bare_number(digits, decimal) {
        let unit = Some(text[digits.len()..].trim());
        return Ok(PrintedFigure { number: Some(number), unit, is_duration: false });
    }
    Err(ambiguity(digits, decimal).unwrap_or_else(|| {
        let shown = crate::text::printable(&crate::text::shorten(text, 60));
        let help = match number::read(digits, None) {
            Number::Text | Number::Missing => "a field that names a row belongs in `keys`",
            _ => "it is one with the other `decimal`",
        };
        Error::failed(format!("{name} is `{shown}`, not a number")).help(help)
    }))
}

pub(super) fn ambiguity(text: &str, decimal: Option<Decimal>) -> Option<Error> {
    if number::read(text, decimal) != Number::Ambiguous {
        return None;
    }
    let message = format!("`{text}` reads differently with a decimal comma and a decimal point");
    let help = "say which the log has, with decimal = \".\" or decimal = \",\" in the extract step";
    Some(Error::failed(message).help(help))
}

/// The outer option says whether it is a number at all, and the inner whether it is not missing.
fn bare_number(text: &str, decimal: Option<Decimal>) -> Option<Option<f64>> {
    static GROUPED: LazyLock<Regex> = LazyLock::new(|| {
        regex("^[-+]?[1-9][0-9]{0,2}(?:[_'’\u{a0}\u{2009}\u{202f}][0-9]{3})+(?:[.,][0-9]+)?$")
    });
    static FORTRAN: LazyLock<Regex> =
        LazyLock::new(|| regex(r"^[-+]?[0-9]*\.[0-9]*[dD][-+]?[0-9]+$"));
    let number = match number::read(text, decimal) {
        Number::Text if FORTRAN.is_match(text) => {
            number::read(&text.replace(['d', 'D'], "e"), decimal)
        }
        Number::Text if GROUPED.is_match(text) => {
            let is_separator = |c: char| !c.is_ascii() || c == '_' || c == '\'';
            number::read(&text.replace(is_separator, ""), decimal)
        }
        number => number,
    };
    match number {
        Number::Whole(number) => Some(Some(number as f64)),
        Number::Real(number) => Some(Some(number)),
        Number::Missing => Some(None),
        Number::Ambiguous | Number::Text => None,
    }
}

/// The seconds of `1m2.5s`, `1h 30m`, `1:02.5`, `1:02:03` or `2-01:02:03`.
fn duration(text: &str, decimal: Option<Decimal>) -> Option<f64> {
    static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"^(?:(?:(?<d>[0-9]+)-)?(?<h>[0-9]+):)?(?<m>[0-9]+):(?<s>[0-5][0-9](?:[.,][0-9]+)?)$")
    });
    static LETTERS: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"^(?:(?<d>[0-9]+)d ?)?(?:(?<h>[0-9]+)h ?)?(?:(?<m>[0-9]+)m(?:in)? ?)?(?:(?<s>[0-9]+(?:[.,][0-9]+)?)s)?$",
        )
    });
    let found = CLOCK.captures(text).or_else(|| LETTERS.captures(text))?;
    let (mut seconds, mut parts) = (0.0, 0);
    for (name, scale) in [("d", 86_400.0), ("h", 3600.0), ("m", 60.0), ("s", 1.0)] {
        if let Some(part) = found.name(name) {
            // Seconds have no thousands, so a comma among them is a decimal sign.
            let is_allowed = decimal != Some(Decimal::Point) || !part.as_str().contains(',');
            let part =
                part.as_str().replace(',', ".").parse::<f64>().ok().filter(|_| is_allowed)?;
            seconds += scale * part;
            parts += 1;
        }
    }
    // `5m` alone may as well be metres or millions.
    (parts > 1).then(|| crate::model::tidy(seconds))
}
