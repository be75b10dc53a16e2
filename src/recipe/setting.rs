//! The kinds of value that a recipe's keys take, and how each is read from TOML and evaluated.

use std::marker::PhantomData;
use std::time::Duration;

use indexmap::IndexMap;
use serde::de::{self, Deserialize, Deserializer};

use super::parse::{note_mistake, note_uses, place_of, uses_during};
use super::syntax::ConditionTable;
use crate::error::{Error, Place, Result};
use crate::table::Pattern;
use crate::template::{self, Expression, Scope, Template, Use, Value, describe};
use crate::{limits, text};

/// A string that is no template, with its place.
#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub place: Place,
}

impl std::ops::Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl std::borrow::Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.text
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Name) -> bool {
        self.text == other.text
    }
}

impl Eq for Name {}

impl std::hash::Hash for Name {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

fn placed<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    input: D,
) -> Result<(T, Place), D::Error> {
    let spanned = toml::Spanned::<T>::deserialize(input)?;
    let place = place_of(spanned.span());
    Ok((spanned.into_inner(), place))
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Name, D::Error> {
        placed(input).map(|(text, place)| Name { text, place })
    }
}

impl<'de> Deserialize<'de> for Expression {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Expression, D::Error> {
        let (shape, place) = placed::<Shape<de::IgnoredAny>, D>(input)?;
        expression(shape, &place)
    }
}

fn expression<T, E: de::Error>(shape: Shape<T>, place: &Place) -> Result<Expression, E> {
    let Shape::Scalar(value) = shape else {
        return Err(E::custom("expected an expression in quotes"));
    };
    let source = template::word(&value).unwrap_or_default();
    let expression = Expression::parse(&source, place).map_err(note_mistake)?;
    note_uses(expression.uses());
    Ok(expression)
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Pattern, D::Error> {
        let source = Name::deserialize(input)?;
        Pattern::new(&source, &source.place).map_err(note_mistake)
    }
}

/// A part of a recipe, with all that its templates and expressions use.
#[derive(Default)]
pub struct Using<T> {
    pub inner: T,
    pub uses: Vec<Use>,
}

impl<T> std::ops::Deref for Using<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Using<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let (inner, uses) = uses_during(|| T::deserialize(input));
        Ok(Using { inner: inner?, uses })
    }
}

/// A TOML value by its outer form. Serde's untagged enums would lose the places inside it.
enum Shape<T> {
    Scalar(Value),
    List(Vec<Dynamic>),
    Table(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Shape<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(ShapeVisitor(PhantomData))
    }
}

struct ShapeVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> de::Visitor<'de> for ShapeVisitor<T> {
    type Value = Shape<T>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a string, number, boolean, list or table")
    }

    fn visit_bool<E>(self, value: bool) -> Result<Shape<T>, E> {
        Ok(Shape::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Shape<T>, E> {
        Ok(Shape::Scalar(value.into()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Shape<T>, E> {
        let finite = value.is_finite().then(|| Shape::Scalar(value.into()));
        finite.ok_or_else(|| E::custom("expected a finite number"))
    }

    fn visit_str<E>(self, value: &str) -> Result<Shape<T>, E> {
        Ok(Shape::Scalar(value.into()))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Shape<T>, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(Shape::List)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, entries: A) -> Result<Shape<T>, A::Error> {
        T::deserialize(de::value::MapAccessDeserializer::new(entries)).map(Shape::Table)
    }
}

/// Any TOML value, in which each string is a template.
#[derive(Clone, Debug)]
pub enum Dynamic {
    One(Template),
    List(Vec<Dynamic>, Place),
    Table(Vec<(Name, Dynamic)>, Place),
}

impl Dynamic {
    pub fn place(&self) -> &Place {
        match self {
            Dynamic::One(template) => &template.place,
            Dynamic::List(_, place) | Dynamic::Table(_, place) => place,
        }
    }

    pub fn value(&self, scope: Scope) -> Result<Value> {
        match self {
            Dynamic::One(template) => template.value(scope),
            Dynamic::List(items, _) => items.iter().map(|item| item.value(scope)).collect(),
            Dynamic::Table(entries, _) => {
                let pairs =
                    entries.iter().map(|(key, item)| Ok((key.text.clone(), item.value(scope)?)));
                Ok(Value::from_pairs(pairs.collect::<Result<Vec<_>>>()?))
            }
        }
    }

    pub fn uses(&self) -> Vec<&Use> {
        match self {
            Dynamic::One(template) => template.uses().iter().collect(),
            Dynamic::List(items, _) => items.iter().flat_map(Dynamic::uses).collect(),
            Dynamic::Table(entries, _) => {
                entries.iter().flat_map(|(_, item)| item.uses()).collect()
            }
        }
    }

    /// The value, if it is written out in full.
    pub fn fixed(&self) -> Option<Value> {
        match self {
            Dynamic::One(template) => template.fixed(),
            Dynamic::List(items, _) => items.iter().map(Dynamic::fixed).collect(),
            Dynamic::Table(entries, _) => {
                let pairs =
                    entries.iter().map(|(key, item)| Some((key.text.clone(), item.fixed()?)));
                Some(Value::from_pairs(pairs.collect::<Option<Vec<_>>>()?))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Dynamic {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Dynamic, D::Error> {
        Ok(match OrTable::<IndexMap<Name, Dynamic>>::deserialize(input)? {
            OrTable::Plain(value) => value,
            OrTable::Table(entries, place) => Dynamic::Table(entries.into_iter().collect(), place),
        })
    }
}

/// A plain value, or a table with known keys.
pub enum OrTable<T> {
    Plain(Dynamic),
    Table(Box<T>, Place),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OrTable<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let (shape, place) = placed(input)?;
        Ok(match shape {
            Shape::Table(table) => OrTable::Table(table, place),
            Shape::List(items) => OrTable::Plain(Dynamic::List(items, place)),
            Shape::Scalar(value) => {
                let template = match value.as_str() {
                    Some(source) => Template::parse(source, &place).map_err(note_mistake)?,
                    None => Template::constant(value, &place),
                };
                note_uses(template.uses());
                OrTable::Plain(Dynamic::One(template))
            }
        })
    }
}

/// A pattern, or a table with known keys.
pub enum PatternOr<T> {
    Pattern(Pattern),
    Table(Box<T>),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for PatternOr<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match placed(input)? {
            (Shape::Table(table), _) => Ok(PatternOr::Table(table)),
            (Shape::Scalar(value), place) if value.as_str().is_some() => {
                Pattern::new(&value.to_string(), &place)
                    .map(PatternOr::Pattern)
                    .map_err(note_mistake)
            }
            _ => Err(de::Error::custom("expected a pattern or a table")),
        }
    }
}

/// An expression that must be true, written alone or as `{ test, message }`.
#[derive(Clone)]
pub struct Condition {
    pub test: Expression,
    pub message: Option<Setting<String>>,
}

impl Condition {
    pub fn uses(&self) -> impl Iterator<Item = &Use> {
        self.test.uses().iter().chain(self.message.iter().flat_map(|message| message.0.uses()))
    }

    /// What to say of it if it is false, or None if it holds.
    pub fn miss(&self, scope: Scope) -> Result<Option<String>> {
        if self.test.holds(scope)? {
            return Ok(None);
        }
        // The message may use a value that is missing, which is then why the test is not true.
        if let Some(Ok(message)) = self.message.as_ref().map(|message| message.get(scope)) {
            return Ok(Some(message.split_whitespace().collect::<Vec<_>>().join(" ")));
        }
        let mut message = format!("it needs {}", self.test.source);
        for (index, used) in self.test.uses().iter().enumerate() {
            let link = if index == 0 { "but" } else { "and" };
            message += &match scope(&used.target) {
                Ok(value) if !value.is_none() && !value.is_undefined() => {
                    format!(", {link} {} is {value}", used.target)
                }
                _ => format!(", {link} {} has no value", used.target),
            };
        }
        Ok(Some(message))
    }

    /// Fails with exit 4 if it is false.
    pub fn require(&self, scope: Scope) -> Result<()> {
        match self.miss(scope)? {
            // The recipe's own words need no excerpt of the expression.
            Some(message) if self.message.is_some() => Err(Error::lacking(message)),
            Some(message) => Err(Error::lacking(message).at(&self.test.place)),
            None => Ok(()),
        }
    }
}

impl<'de> Deserialize<'de> for Condition {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Condition, D::Error> {
        match placed::<Shape<ConditionTable>, D>(input)? {
            (Shape::Table(ConditionTable { test, message }), _) => {
                Ok(Condition { test, message: Some(message) })
            }
            (shape, place) => Ok(Condition { test: expression(shape, &place)?, message: None }),
        }
    }
}

/// A list, which is executed directly, or a string, which is a bash script.
pub struct Command(pub Box<Dynamic>);

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Command, D::Error> {
        let command = Dynamic::deserialize(input)?;
        match (&command, command.fixed()) {
            (Dynamic::List(items, _), _) if !items.is_empty() => {}
            (Dynamic::One(_), None) => {}
            (_, Some(text)) if text.as_str().is_some_and(|text| !text.trim().is_empty()) => {}
            _ => return Err(de::Error::custom("expected a command: a string or a list of words")),
        }
        Ok(Command(Box::new(command)))
    }
}

/// Published figures, and where they apply.
pub struct Reference {
    pub when: Option<Expression>,
    pub filter: Option<Expression>,
    pub source: Option<String>,
    /// Each entry gives figures by metric, and in `rows` also the keys of their row.
    pub entries: Vec<IndexMap<Name, Dynamic>>,
    pub place: Place,
}

impl<'de> Deserialize<'de> for Reference {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Reference, D::Error> {
        let (mut table, place) = placed::<IndexMap<Name, Dynamic>, D>(input)?;
        let mut text = |key: &str| {
            let Some(entry) = table.shift_remove(key) else { return Ok(None) };
            let wrong = || Error::usage("expected plain text, without `{{ }}`").at(entry.place());
            let text = template::word(&entry.fixed().ok_or_else(wrong)?).map_err(|_| wrong())?;
            Ok(Some((text, entry.place().clone())))
        };
        let source = text("source").map_err(note_mistake)?.map(|(text, _)| text);
        let mut expression = |key| {
            let parsed = text(key)?.map(|(source, place)| Expression::parse(&source, &place));
            Ok(parsed.transpose()?.inspect(|expression| note_uses(expression.uses())))
        };
        let when = expression("when").map_err(note_mistake)?;
        let filter = expression("where").map_err(note_mistake)?;
        let row = |row: Dynamic| match row {
            Dynamic::Table(entries, _) => Ok(entries.into_iter().collect()),
            other => Err(note_mistake(Error::usage("expected a table").at(other.place()))),
        };
        let mut entries = match table.shift_remove("rows") {
            Some(Dynamic::List(rows, _)) => rows.into_iter().map(row).collect::<Result<_, _>>()?,
            Some(other) => vec![row(other)?],
            None => Vec::new(),
        };
        entries.extend((!table.is_empty()).then_some(table));
        Ok(Reference { when, filter, source, entries, place })
    }
}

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
}

impl FromValue for Nodes {
    const TYPES: &[&str] = &["string", "integer"];

    fn from_value(value: &Value) -> Result<Nodes> {
        let word = template::word(value)?;
        match (word.as_str(), word.parse()) {
            ("all", _) => Ok(Nodes::All),
            ("pairs", _) => Ok(Nodes::Pairs),
            (_, Ok(count @ 1..)) => Ok(Nodes::First(count)),
            _ => Err(expected("'all', 'pairs' or a number above 0", value)),
        }
    }
}
