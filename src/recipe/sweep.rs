//! The points of a sweep.

use std::collections::HashSet;

use super::setting::{Name, OrTable};
use super::syntax::Range;
use super::zipped;
use crate::error::{Error, Result};
use crate::template::{self, Scope, Value, describe};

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
            return Err(Error::usage(format!("the sweep has {item} twice"))
                .help("to run a point more than once, use `repeat`"));
        }
        Ok(row)
    };
    let rows = items.and_then(|items| items.into_iter().map(row).collect::<Result<Vec<_>>>());
    rows.map_err(|error| error.at(place))
}
