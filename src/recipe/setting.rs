//! The kinds of value that a recipe's keys take, and how each is read from TOML and evaluated.

mod assertion;
mod cases;
mod condition;
mod reference;
mod typed;

use std::marker::PhantomData;

use indexmap::IndexMap;
use serde::de::{self, Deserialize, Deserializer};

use super::reading::{note_mistake, note_uses, place_of, uses_during};
use crate::error::{Place, Result};
use crate::table::Pattern;
use crate::template::{self, Expression, Scope, Template, Use, Value};
pub use assertion::{AssertTable, Assertion};
pub use cases::{Case, CaseTable, read as read_cases};
pub use condition::{Condition, ConditionTable, Verification, VerifyTable};
pub use reference::Reference;
pub use typed::{FromValue, Nodes, Optional, PerGpu, Percent, Setting};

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
    /// A number or a boolean.
    Constant(Value, Place),
    List(Vec<Dynamic>, Place),
    Table(Box<IndexMap<Name, Dynamic>>, Place),
    /// `{ cases = [...] }`
    Cases(Vec<Case>, Place),
}

impl Dynamic {
    pub fn place(&self) -> &Place {
        match self {
            Dynamic::One(template) => &template.place,
            Dynamic::Constant(_, place) | Dynamic::Cases(_, place) => place,
            Dynamic::List(_, place) | Dynamic::Table(_, place) => place,
        }
    }

    pub fn value(&self, scope: Scope) -> Result<Value> {
        match self {
            Dynamic::One(template) => template.value(scope),
            Dynamic::Constant(value, _) => Ok(value.clone()),
            Dynamic::List(items, _) => items.iter().map(|item| item.value(scope)).collect(),
            Dynamic::Table(entries, _) => {
                let pairs =
                    entries.iter().map(|(key, item)| Ok((key.text.clone(), item.value(scope)?)));
                Ok(Value::from_pairs(pairs.collect::<Result<Vec<_>>>()?))
            }
            Dynamic::Cases(cases, _) => cases::choose(cases, scope),
        }
    }

    pub fn uses(&self) -> Vec<&Use> {
        match self {
            Dynamic::One(template) => template.uses().iter().collect(),
            Dynamic::Constant(..) => Vec::new(),
            Dynamic::List(items, _) => items.iter().flat_map(Dynamic::uses).collect(),
            Dynamic::Table(entries, _) => entries.values().flat_map(Dynamic::uses).collect(),
            Dynamic::Cases(cases, _) => cases.iter().flat_map(Case::uses).collect(),
        }
    }

    /// Whether any of it calls a function such as `find_program`.
    pub fn asks_software(&self) -> bool {
        let is_in = |place: &Place| {
            template::looks_at_machine(place.source.inner().get(place.range.clone()).unwrap_or(""))
        };
        match self {
            Dynamic::Cases(cases, _) => cases.iter().any(Case::asks_software),
            other => is_in(other.place()),
        }
    }

    /// The value, if it is written out in full.
    pub fn fixed(&self) -> Option<Value> {
        match self {
            Dynamic::One(template) => template.fixed(),
            Dynamic::Constant(value, _) => Some(value.clone()),
            Dynamic::List(items, _) => items.iter().map(Dynamic::fixed).collect(),
            Dynamic::Table(entries, _) => {
                let pairs =
                    entries.iter().map(|(key, item)| Some((key.text.clone(), item.fixed()?)));
                Some(Value::from_pairs(pairs.collect::<Option<Vec<_>>>()?))
            }
            Dynamic::Cases(..) => None,
        }
    }
}

impl<'de> Deserialize<'de> for Dynamic {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Dynamic, D::Error> {
        Ok(match OrTable::<IndexMap<Name, Dynamic>>::deserialize(input)? {
            OrTable::Plain(value) => value,
            OrTable::Table(ref entries, _) if let Some(list) = cases::list_in(entries) => {
                cases::read(list).map_err(note_mistake)?
            }
            OrTable::Table(entries, place) => Dynamic::Table(entries, place),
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
            Shape::Scalar(ref value) if let Some(source) = value.as_str() => {
                let template = Template::parse(source, &place).map_err(note_mistake)?;
                note_uses(template.uses());
                OrTable::Plain(Dynamic::One(template))
            }
            Shape::Scalar(value) => OrTable::Plain(Dynamic::Constant(value, place)),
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
            (Shape::Scalar(ref value), place) if let Some(source) = value.as_str() => {
                Pattern::new(source, &place).map(PatternOr::Pattern).map_err(note_mistake)
            }
            _ => Err(de::Error::custom("expected a pattern or a table")),
        }
    }
}

/// A list, which is executed directly, or a string, which is a bash script.
pub struct Command(pub Box<Dynamic>);

/// A command that does nothing.
impl Default for Command {
    fn default() -> Command {
        let script = Template::parse(":", &Place::whole("", ":")).expect("it is plain text");
        Command(Box::new(Dynamic::One(script)))
    }
}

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

/// A name, or a list of them that is not empty.
pub struct OneOrMore(pub Vec<Name>);

impl<'de> Deserialize<'de> for OneOrMore {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<OneOrMore, D::Error> {
        let items = match Dynamic::deserialize(input)? {
            Dynamic::List(items, _) if items.is_empty() => {
                return Err(de::Error::custom("expected a name, or a list of names"));
            }
            Dynamic::List(items, _) => items,
            one => vec![one],
        };
        let name = |item: &Dynamic| {
            Ok(Name { text: cases::plain_text(item)?, place: item.place().clone() })
        };
        items.iter().map(name).collect::<Result<_>>().map(OneOrMore).map_err(note_mistake)
    }
}
