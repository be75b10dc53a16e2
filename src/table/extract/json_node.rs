//! Takes JSON apart one level at a time, so that what a recipe does not use is never built.

use std::borrow::Cow;
use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::Value;
use minijinja::value::{Enumerator, Object};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::table::number::{self, Number};

#[derive(Deserialize, PartialEq, Eq, Hash)]
struct BorrowedString<'t>(#[serde(borrow)] Cow<'t, str>);

/// The members of an object, each with its text. Anything else has none.
pub fn members(json: &str) -> Vec<(Cow<'_, str>, &str)> {
    let members: IndexMap<BorrowedString, &RawValue> =
        serde_json::from_str(json).unwrap_or_default();
    members.into_iter().map(|(name, value)| (name.0, value.get())).collect()
}

/// The text of each item of an array. Anything else has none.
pub fn items(json: &str) -> Vec<&str> {
    let items: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
    items.into_iter().map(RawValue::get).collect()
}

/// What a JSON pointer leads to.
pub fn at<'t>(mut json: &'t str, pointer: &str) -> Option<&'t str> {
    for token in pointer.split('/').skip(1) {
        json = if json.starts_with('[') {
            items(json).get(token.parse::<usize>().ok()?)?
        } else {
            let token = token.replace("~1", "/").replace("~0", "~");
            members(json).into_iter().find(|(name, _)| *name == token)?.1
        };
    }
    Some(json)
}

pub fn string(json: &str) -> Option<Cow<'_, str>> {
    if !json.starts_with('"') {
        return None;
    }
    // Half of a surrogate pair is valid JSON, but no text.
    Some(
        serde_json::from_str::<BorrowedString>(json)
            .map_or(json.trim_matches('"').into(), |name| name.0),
    )
}

/// What an expression sees of `json`. A string that holds a number is one.
pub fn value(json: &str) -> Value {
    if let Some(text) = string(json) {
        return match number::read(&text, None) {
            Number::Whole(number) => number.into(),
            Number::Real(number) => number.into(),
            Number::Missing if number::is_not_finite(&text) => f64::NAN.into(),
            Number::Missing if !text.is_empty() => ().into(),
            _ => (&*text).into(),
        };
    }
    match json {
        "true" => true.into(),
        "false" => false.into(),
        _ if json.starts_with('[') => items(json).into_iter().map(value).collect(),
        _ if json.starts_with('{') => {
            let members = members(json).into_iter();
            Value::from_object(JsonObject(
                members.map(|(name, json)| (name.into_owned(), value(json))).collect(),
            ))
        }
        _ if let Ok(whole) = json.parse::<i64>() => whole.into(),
        _ if let Ok(whole) = json.parse::<u64>() => whole.into(),
        _ => json.parse::<f64>().ok().into(),
    }
}

/// Unlike minijinja's own maps, it keeps its members in the order of the log.
#[derive(Debug)]
struct JsonObject(IndexMap<String, Value>);

impl Object for JsonObject {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.get(key.as_str()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.keys().map(Value::from).collect())
    }
}
