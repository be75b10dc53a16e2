//! Turns a recipe's TOML into typed values, and goes on past each mistake so that all can be
//! reported at once.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use super::reading::{self, place_of};
use crate::error::{Context, Error, Exit, Place, Result, Source};
use crate::limits;

pub const FORMAT: u32 = 1;

/// The text of a recipe file, in any Unicode encoding that has a byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let shown = path.display();
    if path.is_dir() {
        return Err(Error::usage(format!("{shown} is a folder, not a recipe file")));
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| {
            let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
            let decoded = decoder.strip_bom(true).utf8_passthru(true).build(file);
            decoded.take(limits::RECIPE_BYTES + 1).read_to_end(&mut bytes)
        })
        .cannot("read", path)
        .map_err(|error| error.with_exit(Exit::Usage))?;
    if bytes.len() as u64 > limits::RECIPE_BYTES {
        let most = crate::text::exact_bytes(limits::RECIPE_BYTES);
        return Err(Error::usage(format!(
            "{shown} is too large for a recipe: the limit is {most}"
        )));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = memchr::memchr_iter(b'\n', valid).count() + 1;
        Error::usage(format!("{shown}:{line}: this is not UTF-8 text"))
            .help("save the file as UTF-8")
    })
}

/// The mistakes that have been found in a recipe so far.
#[derive(Default)]
pub struct Mistakes {
    pub errors: Vec<Error>,
    /// The params, containers and steps that lost an entry, such as `step.bench`, so that its
    /// absence is no new mistake.
    pub damaged: Vec<String>,
}

impl Mistakes {
    /// Gives false if the step was known to be damaged.
    pub fn note_damaged_step(&mut self, name: &str) -> bool {
        let path = format!("step.{name}");
        let is_new = !self.damaged.contains(&path);
        self.damaged.extend(is_new.then_some(path));
        is_new
    }

    /// Reads the table at `path`. Serde stops at its first error, so the entry at fault is taken
    /// out and the rest is read again. None if the rest lacks a key that `T` needs, or if there are
    /// too many mistakes.
    pub fn read<T: DeserializeOwned>(&mut self, table: &mut DeTable, path: &[&str]) -> Option<T> {
        const WHOLE_TABLE: Range<usize> = 0..0;
        let affordable_readings = limits::RECIPE_BYTES as usize / reading::bytes().max(1);
        loop {
            let input =
                toml::de::Deserializer::from(toml::Spanned::new(WHOLE_TABLE, table.clone()));
            let error = match T::deserialize(input) {
                Ok(value) => return Some(value),
                Err(error) => error,
            };
            let fault = error.span().filter(|span| *span != WHOLE_TABLE)?;
            let mistake = reading::take_mistake().unwrap_or_else(|| reword(error.message()));
            // The key that is missing may be one that has been taken out.
            if !error.message().starts_with("missing field") || self.damaged.is_empty() {
                self.errors.push(mistake.at(&place_of(fault.clone())));
            }

            let mut path = Vec::from_iter(path.iter().map(|key| key.to_string()));
            let is_removed = remove_entry(table, &fault, &mut path);
            self.damaged.push(path[..path.len().min(2)].join("."));
            if !is_removed || self.damaged.len() > affordable_readings.min(limits::MISTAKES) {
                return None;
            }
        }
    }
}

pub(super) fn parse_toml(source: &Source) -> Result<DeTable<'_>> {
    let place_of = |range| Place { source: source.clone(), range };
    let (name, text) = (source.name(), source.inner());
    if text.trim().is_empty() {
        return Err(
            Error::usage(format!("{name} is empty")).help("`pipe new NAME` starts a recipe")
        );
    }
    let (table, errors) = DeTable::parse_recoverable(text);
    let mut lines = std::collections::HashSet::new();
    let errors = errors.iter().take(limits::MISTAKES).filter_map(|error| {
        let place = place_of(error.span().unwrap_or_default());
        let help = if error.message().contains("escape") {
            "write patterns in 'single quotes', where `\\` is plain"
        } else {
            "this file must be TOML"
        };
        let mistake = Error::usage(error.message()).at(&place).help(help);
        lines.insert(place.location()).then_some(mistake)
    });
    Error::gather(errors)?;
    if let Some(format) = table.get_ref().get("format")
        && format.get_ref().as_integer().is_some_and(|n| n.as_str() != FORMAT.to_string())
    {
        let error = Error::usage(format!("this pipe reads recipes of format {FORMAT} only"));
        return Err(error.help("a newer pipe may read this one").at(&place_of(format.span())));
    }
    Ok(table.into_inner())
}

/// Serde's messages, in the words of a recipe.
fn reword(message: &str) -> Error {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match (message.split(" `").next(), quoted.next()) {
        (Some("unknown field"), Some(key)) => Error::unknown("key", key, quoted),
        (Some("unknown variant"), Some(value)) => Error::unknown("value", value, quoted),
        (Some("missing field"), Some(key)) => Error::usage(format!("this needs the key `{key}`")),
        _ => {
            let message = message.replace("a sequence", "a list").replace("sequence", "list");
            let message = message.replace("a map", "a table").replace(": map", ": table");
            Error::usage(crate::text::shorten(&message.replace("u32", "a whole number"), 300))
        }
    }
}

/// Removes the innermost entry that holds `fault`, and gives its path.
fn remove_entry(table: &mut DeTable, fault: &Range<usize>, path: &mut Vec<String>) -> bool {
    let holds = |span: Range<usize>| span.start <= fault.start && fault.end <= span.end;
    let mut found = None;
    for (key, value) in table.iter_mut() {
        path.push(key.get_ref().to_string());
        let mut is_here = holds(key.span()) || holds(value.span());
        if let DeValue::Table(inner) = value.get_mut()
            && remove_entry(inner, fault, path)
        {
            return true;
        }
        // The span of `[[a]]` is its header alone.
        if let DeValue::Array(items) = value.get_ref() {
            is_here |= items.iter().any(|item| {
                let entries = item.get_ref().as_table().into_iter().flatten();
                holds(item.span()) || entries.into_iter().any(|(_, value)| holds(value.span()))
            });
        }
        if is_here {
            found = Some(key.clone());
            break;
        }
        path.pop();
    }
    let Some(found) = found else { return false };
    super::merge::take(table, found.get_ref());
    true
}
