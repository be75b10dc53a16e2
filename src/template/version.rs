//! Versions such as `570.86.10`, which are ordered part by part.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr};

use super::invalid;

/// A list of its parts to an expression, and `12.8` in a text.
#[derive(Clone, Debug)]
pub struct Version {
    parts: Vec<u64>,
    text: String,
}

impl Version {
    /// The version at the start of a text, and the rest of that text.
    fn at_start(text: &str) -> Option<(Version, &str)> {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let digits = text[..end].trim_end_matches('.');
        let parts = digits.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
        Some((Version { parts, text: digits.to_owned() }, &text[digits.len()..]))
    }

    /// The first number with a dot in it, such as `12.8`.
    pub fn find(text: &str) -> Option<Version> {
        let words = text.split(|c: char| !c.is_ascii_digit() && c != '.');
        let mut versions = words.filter_map(Version::at_start).map(|(version, _)| version);
        versions.find(|version| version.parts.len() > 1)
    }

    /// A part that is absent counts as 0.
    fn order(&self, other: &Version) -> Ordering {
        let pairs = self.parts.iter().zip_longest(&other.parts).map(|pair| pair.or(&0, &0));
        pairs.fold(Ordering::Equal, |so_far, (own, other)| so_far.then(own.cmp(other)))
    }
}

impl Object for Version {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, index: &Value) -> Option<Value> {
        self.parts.get(index.as_usize()?).copied().map(Value::from)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.parts.len())
    }

    fn render(self: &Arc<Self>, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

pub fn is_version(value: &Value) -> bool {
    value.downcast_object_ref::<Version>().is_some()
}

/// The function `version`. A text that has no version in it gives a missing value.
pub fn version(value: Value) -> Result<Value, minijinja::Error> {
    if value.is_none() || is_version(&value) {
        return Ok(value);
    } else if value.as_str().is_none() && !value.is_integer() {
        let found = super::describe(&value);
        return Err(invalid(format!(
            "a version is a text in quotes, such as '12.10', not {found}"
        )));
    }
    let text = value.to_string();
    let whole = || Some(Version::at_start(text.trim().trim_start_matches('v'))?.0);
    Ok(Version::find(&text).or_else(whole).map_or(().into(), Value::from_object))
}

/// How two values are ordered as versions. One of them must be a version, or a text that starts with a
/// dotted number. The other can also be a whole number.
pub fn order(left: &Value, right: &Value) -> Option<Ordering> {
    let [left_text, right_text] = [left, right].map(|value| {
        let can_be_one = value.as_str().is_some() || value.is_integer() || is_version(value);
        can_be_one.then(|| value.to_string())
    });
    let (left_text, right_text) = left_text.zip(right_text)?;
    let (first, first_rest) = Version::at_start(&left_text)?;
    let (second, second_rest) = Version::at_start(&right_text)?;
    if is_version(left) || is_version(right) {
        Some(first.order(&second))
    } else if first.parts.len() > 1 || second.parts.len() > 1 {
        Some(first.order(&second).then(first_rest.cmp(second_rest)))
    } else {
        None
    }
}
