//! JSON that is parsed only as far as it is read, so that a large document costs little more than
//! its text.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::table::number::{self, Number};

#[derive(Deserialize, PartialEq, Eq, Hash)]
struct Name<'t>(#[serde(borrow)] Cow<'t, str>);

/// The members of an object, each with its text. Anything else has none.
pub fn members(json: &str) -> Vec<(Cow<'_, str>, &str)> {
    type Members<'t> = IndexMap<Name<'t>, &'t RawValue, foldhash::fast::RandomState>;
    let members: Members = serde_json::from_str(json).unwrap_or_default();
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
    Some(serde_json::from_str::<Name>(json).map_or(json.trim_matches('"').into(), |name| name.0))
}

/// What an expression sees of `json`, which is a part of `log`. A string that holds a number is one.
pub fn value(log: &Arc<String>, json: &str) -> Value {
    if let Some(text) = string(json) {
        return match number::read(&text, None) {
            Number::Whole(number) => number.into(),
            Number::Real(number) => number.into(),
            Number::Missing if !text.is_empty() => ().into(),
            _ => (&*text).into(),
        };
    }
    match json {
        "true" => true.into(),
        "false" => false.into(),
        _ if json.starts_with(['{', '[']) => Value::from_object(Node {
            log: log.clone(),
            span: span_in(log, json),
            children: OnceLock::new(),
        }),
        _ if let Ok(whole) = json.parse::<i64>() => whole.into(),
        _ if let Ok(whole) = json.parse::<u64>() => whole.into(),
        _ => json.parse::<f64>().ok().into(),
    }
}

pub fn span_in(log: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - log.as_ptr().addr();
    start..start + part.len()
}

/// An object or an array.
struct Node {
    log: Arc<String>,
    span: Range<usize>,
    children: OnceLock<Children>,
}

enum Children {
    Members(IndexMap<String, Range<usize>>),
    Items(Vec<Range<usize>>),
}

impl Node {
    fn text(&self) -> &str {
        &self.log[self.span.clone()]
    }

    fn children(&self) -> &Children {
        let span = |part| span_in(&self.log, part);
        self.children.get_or_init(|| {
            if self.text().starts_with('[') {
                return Children::Items(items(self.text()).into_iter().map(span).collect());
            }
            let members = members(self.text()).into_iter();
            Children::Members(members.map(|(name, json)| (name.into_owned(), span(json))).collect())
        })
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.text())
    }
}

impl Object for Node {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if self.text().starts_with('[') { ObjectRepr::Seq } else { ObjectRepr::Map }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let span = match self.children() {
            Children::Members(members) => members.get(key.as_str()?),
            Children::Items(items) => items.get(key.as_usize()?),
        };
        Some(value(&self.log, &self.log[span?.clone()]))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match self.children() {
            Children::Members(members) => {
                Enumerator::Values(members.keys().map(Value::from).collect())
            }
            Children::Items(items) => Enumerator::Seq(items.len()),
        }
    }
}
