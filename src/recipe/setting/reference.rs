//! A table's `reference`, whose keys are the table's own keys and metrics.

use indexmap::IndexMap;
use serde::de::{Deserialize, Deserializer};

use super::cases::{expression_in, plain_text};
use super::{Dynamic, Name, placed};
use crate::error::{Error, Place, Result};
use crate::recipe::reading::note_mistake;
use crate::template::Expression;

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
        let source = table.shift_remove("source").as_ref().map(plain_text).transpose();
        let mut expression = |key| table.shift_remove(key).as_ref().map(expression_in).transpose();
        let source = source.map_err(note_mistake)?;
        let when = expression("when").map_err(note_mistake)?;
        let filter = expression("where").map_err(note_mistake)?;
        let row = |row: Dynamic| match row {
            Dynamic::Table(entries, _) => Ok(*entries),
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
