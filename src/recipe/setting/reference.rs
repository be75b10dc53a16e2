//! A table's `reference`, whose keys are the table's own keys and metrics.

use indexmap::IndexMap;
use serde::de::{Deserialize, Deserializer};

use super::{Dynamic, Name, placed};
use crate::error::{Error, Place, Result};
use crate::recipe::reading::{note_mistake, note_uses};
use crate::template::{self, Expression};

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
