//! The value of a key.

use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use itertools::Itertools;
use minijinja::value::{Enumerator, Object, ObjectRepr, Value, ValueKind};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::HostGroup;

/// Templates see it as a list.
impl Object for HostGroup {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, index: &Value) -> Option<Value> {
        self.0.get(index.as_usize()?).map(Value::from)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.0.len())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Cell {
    Missing,
    Flag(bool),
    Whole(i64),
    /// Finite, and never a whole number, so that equal numbers are equal cells.
    Real(f64),
    Text(Arc<str>),
}

/// The derived code would try each variant in turn and word an error for each that does not fit, which
/// takes longer than all the rest of reading a record.
impl<'de> Deserialize<'de> for Cell {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Cell, D::Error> {
        deserializer.deserialize_any(CellVisitor)
    }
}

struct CellVisitor;

impl de::Visitor<'_> for CellVisitor {
    type Value = Cell;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a number, text, true, false or null")
    }

    fn visit_unit<E>(self) -> Result<Cell, E> {
        Ok(Cell::Missing)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Cell, E> {
        Ok(Cell::Flag(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Cell, E> {
        Ok(Cell::Whole(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Cell, E> {
        Ok(number.try_into().map_or(Cell::Real(number as f64), Cell::Whole))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Cell, E> {
        Ok(Cell::Real(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Cell, E> {
        Ok(Cell::Text(text.into()))
    }
}

impl Eq for Cell {}

impl Hash for Cell {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Cell::Missing => state.write_u8(0),
            Cell::Flag(flag) => flag.hash(state),
            Cell::Whole(number) => number.hash(state),
            Cell::Real(number) => number.to_bits().hash(state),
            Cell::Text(text) => text.hash(state),
        }
    }
}

impl Cell {
    pub fn real(number: f64) -> Cell {
        let is_whole = number.fract() == 0.0 && number.abs() < 9e15;
        if is_whole { Cell::Whole(number as i64) } else { Cell::Real(number) }
    }

    pub fn number(&self) -> Option<f64> {
        match self {
            Cell::Whole(number) => Some(*number as f64),
            Cell::Real(number) => Some(*number),
            _ => None,
        }
    }
}

impl From<&Value> for Cell {
    fn from(value: &Value) -> Cell {
        match value.kind() {
            ValueKind::None | ValueKind::Undefined => Cell::Missing,
            ValueKind::Bool => Cell::Flag(value.is_true()),
            ValueKind::Number => match (value.as_i64(), f64::try_from(value.clone())) {
                (Some(number), _) => Cell::Whole(number),
                (_, Ok(number)) if number.is_finite() => Cell::real(number),
                _ => Cell::Missing,
            },
            _ if let Some(hosts) = value.downcast_object_ref::<HostGroup>() => {
                Cell::Text(hosts.to_string().into())
            }
            _ => {
                let words = crate::template::words(value).map(|words| words.join(" "));
                Cell::Text(words.unwrap_or_else(|_| value.to_string()).into())
            }
        }
    }
}

impl From<&Cell> for Value {
    fn from(cell: &Cell) -> Value {
        match cell {
            Cell::Missing => ().into(),
            Cell::Flag(flag) => (*flag).into(),
            Cell::Whole(number) => (*number).into(),
            Cell::Real(number) => (*number).into(),
            Cell::Text(text) => text.clone().into(),
        }
    }
}

impl Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Cell::Missing => Ok(()),
            Cell::Flag(flag) => flag.fmt(f),
            Cell::Whole(number) => number.fmt(f),
            Cell::Real(number) => number.fmt(f),
            Cell::Text(text) => f.write_str(text),
        }
    }
}

/// `m=1024 n=2048`, with long values cut short.
pub fn label(pairs: impl IntoIterator<Item = (impl Display, impl Display)>) -> String {
    let pair = |(name, value): (_, _)| {
        let value = crate::text::printable(&ToString::to_string(&value));
        format!("{name}={}", crate::text::shorten(&value, 40))
    };
    pairs.into_iter().map(pair).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_cell_is_read_back_from_json() {
        let text = r#"[null,true,-3,7,0.5,"8",18446744073709551615]"#;
        let expected = [
            Cell::Missing,
            Cell::Flag(true),
            Cell::Whole(-3),
            Cell::Whole(7),
            Cell::Real(0.5),
            Cell::Text("8".into()),
            Cell::Real(u64::MAX as f64),
        ];
        assert_eq!(serde_json::from_str::<Vec<Cell>>(text).unwrap(), expected);
        assert!(serde_json::from_str::<Cell>("[1]").is_err());
    }
}
