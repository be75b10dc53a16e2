//! The values of params and sweeps: reading `--set` text, choices, and a sweep's rows.

use std::collections::HashSet;

use minijinja::value::{Serde, ValueKind};

use super::setting::{Name, OrTable};
use super::syntax::Range;
use super::zipped;
use crate::error::{Error, Result};
use crate::template::{self, Scope, Value, describe};

/// Reads `text` as a value of the type of `like`. Without one, the text's own look decides.
pub fn read_as(text: &str, like: Option<&Value>) -> Result<Value> {
    let wrong = |wanted: &str| Error::usage(format!("expected {wanted}, found `{text}`"));
    let whole = text.trim().replace('_', "").parse::<i64>().ok().map(Value::from);
    let real = text.trim().parse::<f64>().ok().filter(|n| n.is_finite()).map(Value::from);
    let toml = || text.trim().parse::<toml::Value>().ok().map(|value| Value::from(Serde(value)));
    let is_kind = |kind| move |value: &Value| value.kind() == kind;
    let Some(like) = like.filter(|like| !like.is_none()) else {
        let written =
            toml().filter(|value| matches!(value.kind(), ValueKind::Seq | ValueKind::Bool));
        let number = whole.or(real).filter(|number| number.to_string() == text);
        return Ok(number.or(written).unwrap_or_else(|| text.into()));
    };
    match like.kind() {
        ValueKind::Bool => match text.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true.into()),
            "false" | "no" | "off" | "0" => Ok(false.into()),
            _ => Err(wrong("true or false")),
        },
        ValueKind::Number if like.is_integer() => whole.ok_or_else(|| wrong("a whole number")),
        ValueKind::Number => real.ok_or_else(|| wrong("a number")),
        ValueKind::Map => toml().filter(is_kind(ValueKind::Map)).ok_or_else(|| wrong("a table")),
        ValueKind::Seq | ValueKind::Iterable if text.trim_start().starts_with('[') => {
            toml().ok_or_else(|| wrong("a list such as [1, 2] or a,b"))
        }
        ValueKind::Seq | ValueKind::Iterable => {
            let first = template::items(like).and_then(|items| items.into_iter().next());
            let inner = first.as_ref().and_then(template::items);
            let item = |item: &str| match &inner {
                Some(inner) => {
                    let parts = item.split('x').enumerate();
                    parts.map(|(index, part)| read_as(part.trim(), inner.get(index))).collect()
                }
                None => read_as(item, first.as_ref()),
            };
            text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(item).collect()
        }
        _ => Ok(text.into()),
    }
}

/// Checks a param's value against its choices. For a list, each item may be a choice.
pub fn check_choice(name: &str, value: &Value, choices: &[Value]) -> Result<()> {
    let items = template::items(value).filter(|_| !choices.contains(value));
    let items = items.unwrap_or_else(|| vec![value.clone()]);
    match items.iter().find(|item| !item.is_none() && !choices.contains(item)) {
        None => Ok(()),
        Some(odd) => {
            let choices: Vec<String> = choices.iter().map(Value::to_string).collect();
            Err(Error::usage(format!("`{odd}` is not a choice for `{name}`"))
                .help(format!("choose from {}", choices.join(", "))))
        }
    }
}

/// The points of one sweep key: for each, a value for each of the key's names.
pub fn sweep_rows(key: &Name, values: &OrTable<Range>, scope: Scope) -> Result<Vec<Vec<Value>>> {
    let (items, place) = match values {
        OrTable::Plain(list) => {
            let value = list.value(scope)?;
            let wrong =
                || Error::usage(format!("a sweep needs a list, found {}", describe(&value)));
            (template::items(&value).ok_or_else(wrong), list.place())
        }
        OrTable::Table(range, place) => {
            let (symbol, by) = match (&range.step, &range.factor) {
                (_, Some(factor)) => ("*", factor.value(scope)?),
                (Some(step), _) => ("+", step.value(scope)?),
                _ => ("+", Value::from(1)),
            };
            let (start, end) = (range.start.value(scope)?, range.end.value(scope)?);
            (template::series(&start, &end, symbol, &by), place)
        }
    };
    let width = zipped(key).count();
    let mut seen = HashSet::new();
    let row = |item: Value| {
        let row = match template::items(&item) {
            _ if width == 1 => vec![item.clone()],
            Some(row) if row.len() == width => row,
            _ => return Err(Error::usage(format!("`{key}` needs {width} values, found {item}"))),
        };
        // Points that print alike could not be told apart in a table.
        let words = row.iter().map(template::words).collect::<Result<Vec<_>>>()?;
        if !seen.insert(words) {
            return Err(
                Error::usage(format!("the sweep has {item} twice")).help("use `repeat` for that")
            );
        }
        Ok(row)
    };
    let rows = items.and_then(|items| items.into_iter().map(row).collect::<Result<Vec<_>>>());
    rows.map_err(|error| error.at(place))
}
