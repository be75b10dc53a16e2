//! Values as users type them, for `--set` and `--fact`.

use itertools::Itertools;
use minijinja::value::{Serde, ValueKind};

use super::{Value, items};
use crate::error::{Error, Result};

/// Reads `text` as a value of the type of `like`. Without one, the text's own look decides.
pub fn read_as(text: &str, like: Option<&Value>) -> Result<Value> {
    let wrong = |wanted: &str| Error::usage(format!("expected {wanted}, found `{text}`"));
    let whole = text.trim().replace('_', "").parse::<i64>().ok().map(Value::from);
    let real = text.trim().parse::<f64>().ok().filter(|n| n.is_finite()).map(Value::from);
    let toml = || text.trim().parse::<toml::Value>().ok().map(|value| Value::from(Serde(value)));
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
        ValueKind::Number if like.is_integer() => whole.ok_or_else(|| match real {
            None => wrong("a whole number"),
            Some(_) => wrong("a whole number")
                .help("a default with a decimal point, such as 1.0, takes fractions"),
        }),
        ValueKind::Number => real.ok_or_else(|| wrong("a number")),
        ValueKind::Map => {
            toml().filter(|it| it.kind() == like.kind()).ok_or_else(|| wrong("a table"))
        }
        ValueKind::Seq | ValueKind::Iterable if text.trim_start().starts_with('[') => {
            toml().ok_or_else(|| wrong("a list such as [1, 2] or a,b"))
        }
        ValueKind::Seq | ValueKind::Iterable => {
            let first = items(like).and_then(|items| items.into_iter().next());
            let inner = first.as_ref().and_then(items);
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
    let listed = items(value).filter(|_| !choices.contains(value));
    let listed = listed.unwrap_or_else(|| vec![value.clone()]);
    let Some(odd) = listed.iter().find(|item| !item.is_none() && !choices.contains(item)) else {
        return Ok(());
    };
    let error = Error::usage(format!("`{odd}` is not a choice for `{name}`"));
    Err(error.help(format!("choose from {}", choices.iter().join(", "))))
}
