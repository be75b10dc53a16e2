//! Numbers as programs print them.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::model::Cell;
use crate::template::{Value, describe};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum Decimal {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Whole(i64),
    Real(f64),
    Missing,
    /// It has a comma that may be a decimal sign.
    Ambiguous,
    Text,
}

pub fn read(text: &str, decimal: Option<Decimal>) -> Number {
    if decimal != Some(Decimal::Comma) {
        if let Ok(whole) = text.parse() {
            return Number::Whole(whole);
        }
        if let Ok(real) = text.parse::<f64>() {
            return if real.is_finite() { Number::Real(real) } else { Number::Missing };
        }
    }
    let unsigned = text.trim_start_matches(['-', '+']);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == ',') {
        let words = ["", "n/a", "na", "[n/a]", "nan", "inf", "infinity", "nan(ind)"];
        return match text.strip_prefix('\u{2212}') {
            Some(rest) if !rest.starts_with('\u{2212}') => read(&format!("-{rest}"), decimal),
            _ if words.iter().any(|word| unsigned.eq_ignore_ascii_case(word)) => Number::Missing,
            _ => Number::Text,
        };
    }
    match (decimal, grouped(text, ',', '.'), grouped(text, '.', ',')) {
        (Some(Decimal::Point), point, _) => point,
        (Some(Decimal::Comma), _, comma) => comma,
        (None, point, Number::Text) => point,
        (None, _, _) => Number::Ambiguous,
    }
}

/// The number that an expression has given, unless it is missing. `name` is for a message.
pub fn of_value(value: &Value, name: &str) -> Result<Option<f64>> {
    match f64::try_from(value.clone()) {
        Ok(number) if value.is_number() => Ok(Some(number)),
        _ if value.is_none() || value.len() == Some(0) => Ok(None),
        _ => Err(Error::failed(format!("{name} is {}, not a number", describe(value)))),
    }
}

/// Whether it is what a program prints after a computation that went wrong, such as `-nan` or `inf`.
pub fn is_not_finite(text: &str) -> bool {
    text.trim().trim_end_matches("(ind)").parse::<f64>().is_ok_and(|number| !number.is_finite())
}

/// Reads a number whose whole part may have `separator` between groups of three digits.
fn grouped(text: &str, separator: char, point: char) -> Number {
    let (whole, fraction) = text.split_at(text.find([point, 'e', 'E']).unwrap_or(text.len()));
    let mut groups = whole.trim_start_matches(['-', '+']).split(separator);
    let first = groups.next().unwrap_or_default();
    let is_grouped = (1..=3).contains(&first.len()) && !first.starts_with('0');
    if fraction.contains(separator) || !groups.all(|group| is_grouped && group.len() == 3) {
        return Number::Text;
    }
    let plain = whole.replace(separator, "") + &fraction.replace(point, ".");
    match (plain.parse(), plain.parse::<f64>()) {
        (Ok(whole), _) => Number::Whole(whole),
        (_, Ok(real)) if real.is_finite() => Number::Real(real),
        _ => Number::Text,
    }
}

/// Whether it is digits with one point among them and 0 at the end.
fn has_last_zero(text: &str) -> bool {
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let parts = text.split_once('.');
    parts.is_some_and(|(whole, fraction)| {
        is_digits(whole) && is_digits(fraction) && fraction.ends_with('0')
    })
}

impl Cell {
    /// A field of a log as a key: a number if it looks like one.
    pub fn read(text: &str, decimal: Option<Decimal>) -> Cell {
        match read(text, decimal) {
            Number::Whole(number) => Cell::Whole(number),
            // Digits alone are an identifier too long for a number, and `12e45` is likelier a hash.
            Number::Real(number) if text.contains(['.', ',', '+', '-']) => Cell::real(number),
            _ if text.is_empty() => Cell::Missing,
            _ => Cell::Text(text.into()),
        }
    }

    /// The same, but `3.10` stays text. As a number it would be shown as 3.1, which is another version.
    pub fn read_key(text: &str, decimal: Option<Decimal>) -> Cell {
        match Cell::read(text, decimal) {
            Cell::Real(_) if has_last_zero(text) && decimal != Some(Decimal::Comma) => {
                Cell::Text(text.into())
            }
            cell => cell,
        }
    }

    /// The number of a key that [`Cell::read_key`] has kept as text, and any other as it is.
    pub fn with_number_restored(&self) -> Cell {
        match self {
            Cell::Text(text) if has_last_zero(text) => Cell::read(text, None),
            other => other.clone(),
        }
    }

    /// Whether both say the same, though one may be text: `8` and `"8"`, or `true` and `"True"`.
    pub fn agrees_with(&self, other: &Cell) -> bool {
        match (self, other) {
            _ if self == other => true,
            (Cell::Flag(flag), Cell::Whole(number)) | (Cell::Whole(number), Cell::Flag(flag)) => {
                i64::from(*flag) == *number
            }
            (Cell::Text(text), Cell::Flag(flag)) | (Cell::Flag(flag), Cell::Text(text)) => {
                text.eq_ignore_ascii_case(&flag.to_string())
            }
            (Cell::Text(text), cell) | (cell, Cell::Text(text)) => Cell::read(text, None) == *cell,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Number::*;
    use super::*;

    #[test]
    fn numbers_are_read_only_where_there_is_no_doubt() {
        let cases = [
            ("1,234.5", None, Real(1234.5)),
            ("1,234,567", None, Whole(1_234_567)),
            ("1e+06", None, Real(1e6)),
            ("\u{2212}2.5", None, Real(-2.5)),
            ("1,234", None, Ambiguous),
            ("0,5", None, Ambiguous),
            ("1.234,5", None, Ambiguous),
            ("1,234", Some(Decimal::Point), Whole(1234)),
            ("1,23", Some(Decimal::Point), Text),
            ("1,234", Some(Decimal::Comma), Real(1.234)),
            ("1.234,5", Some(Decimal::Comma), Real(1234.5)),
            ("1.5", Some(Decimal::Comma), Text),
            ("1.2.3", None, Text),
            ("1.234.567", None, Ambiguous),
            ("12abc", None, Text),
            ("-nan", None, Missing),
            ("inf", Some(Decimal::Comma), Missing),
            ("N/A", None, Missing),
            ("-", None, Missing),
        ];
        for (text, decimal, expected) in cases {
            assert_eq!(read(text, decimal), expected, "{text}");
        }
    }
}
