//! Keys that take a value of one type, or a template that gives one.

use std::marker::PhantomData;
use std::time::Duration;

use serde::de::{Deserialize, Deserializer};

use super::Dynamic;
use crate::error::{Error, Place, Result};
use crate::model::Grouping;
use crate::recipe::reading::note_mistake;
use crate::template::{self, Scope, Value, describe};
use crate::{limits, text};

/// A value of type `T`, or a template that gives one.
#[derive(Clone)]
pub struct Setting<T>(pub Box<Dynamic>, PhantomData<T>);

impl<T: FromValue> Setting<T> {
    pub fn get(&self, scope: Scope) -> Result<T> {
        T::from_value(&self.0.value(scope)?).map_err(|error| error.at(self.place()))
    }

    /// The value, if it is written out in full.
    pub fn fixed(&self) -> Option<T> {
        T::from_value(&self.0.fixed()?).ok()
    }

    pub fn place(&self) -> &Place {
        self.0.place()
    }
}

/// Evaluates a key that may be absent.
pub trait Optional<T> {
    fn get(&self, scope: Scope) -> Result<Option<T>>;

    fn get_or(&self, scope: Scope, default: T) -> Result<T> {
        Ok(self.get(scope)?.unwrap_or(default))
    }
}

impl<T: FromValue> Optional<T> for Option<Setting<T>> {
    fn get(&self, scope: Scope) -> Result<Option<T>> {
        self.as_ref().map(|setting| setting.get(scope)).transpose()
    }
}

impl<'de, T: FromValue> Deserialize<'de> for Setting<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let value = Dynamic::deserialize(input)?;
        if let Some(fixed) = value.fixed() {
            T::from_value(&fixed).map_err(|error| note_mistake(error.at(value.place())))?;
        }
        Ok(Setting(Box::new(value), PhantomData))
    }
}

pub trait FromValue: Sized {
    /// The JSON types that the schema allows. A template is always a string.
    const TYPES: &[&str];

    fn from_value(value: &Value) -> Result<Self>;
}

fn expected(wanted: &str, value: &Value) -> Error {
    Error::usage(format!("expected {wanted}, found {}", describe(value)))
}

impl FromValue for String {
    const TYPES: &[&str] = &["string", "number", "boolean", "array"];

    fn from_value(value: &Value) -> Result<String> {
        Ok(template::words(value)?.join(" "))
    }
}

impl FromValue for Vec<String> {
    const TYPES: &[&str] = &["array", "string"];

    fn from_value(value: &Value) -> Result<Vec<String>> {
        let items = template::items(value).ok_or_else(|| expected("a list", value))?;
        Ok(items.iter().map(template::words).collect::<Result<Vec<_>>>()?.concat())
    }
}

/// None, and the empty list that `{{ x if false }}` gives, both mean that there is no value.
impl<T: FromValue> FromValue for Option<T> {
    const TYPES: &[&str] = T::TYPES;

    fn from_value(value: &Value) -> Result<Option<T>> {
        let is_absent = value.is_none() || template::items(value).is_some_and(|all| all.is_empty());
        if is_absent { Ok(None) } else { T::from_value(value).map(Some) }
    }
}

impl FromValue for bool {
    const TYPES: &[&str] = &["boolean", "string"];

    fn from_value(value: &Value) -> Result<bool> {
        bool::try_from(value.clone()).map_err(|_| expected("true or false", value))
    }
}

impl FromValue for u32 {
    const TYPES: &[&str] = &["integer", "string"];

    fn from_value(value: &Value) -> Result<u32> {
        let most = limits::EXECUTIONS_PER_POINT;
        let number = u32::try_from(value.clone()).ok().filter(|n| value.is_number() && *n <= most);
        number.ok_or_else(|| expected(&format!("a whole number from 0 to {most}"), value))
    }
}

impl FromValue for Duration {
    const TYPES: &[&str] = &["string", "number"];

    fn from_value(value: &Value) -> Result<Duration> {
        text::parse_duration(&template::word(value)?).map_err(Error::usage)
    }
}

/// A fraction, written as `5%`.
pub struct Percent(pub f64);

impl FromValue for Percent {
    const TYPES: &[&str] = &["string"];

    fn from_value(value: &Value) -> Result<Percent> {
        text::parse_percent(&template::word(value)?).map(Percent).map_err(Error::usage)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum PerGpu {
    Off,
    InTurn,
    Together,
}

impl FromValue for PerGpu {
    const TYPES: &[&str] = &["string"];

    fn from_value(value: &Value) -> Result<PerGpu> {
        match value.as_str() {
            Some("off") => Ok(PerGpu::Off),
            Some("in-turn") => Ok(PerGpu::InTurn),
            Some("together") => Ok(PerGpu::Together),
            _ => Err(expected("'off', 'in-turn' or 'together'", value)),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Nodes {
    All,
    Pairs,
    First(usize),
    Chosen(Grouping),
}

impl FromValue for Nodes {
    const TYPES: &[&str] = &["string", "integer"];

    fn from_value(value: &Value) -> Result<Nodes> {
        let word = template::word(value)?;
        match (word.as_str(), word.parse()) {
            ("all", _) => Ok(Nodes::All),
            ("pairs", _) => Ok(Nodes::Pairs),
            ("search", _) => Ok(Nodes::Chosen(Grouping::Search)),
            ("good", _) => Ok(Nodes::Chosen(Grouping::Good)),
            (_, Ok(count @ 1..)) => Ok(Nodes::First(count)),
            _ => Err(expected("'all', 'pairs', 'search', 'good' or a number above 0", value)),
        }
    }
}
