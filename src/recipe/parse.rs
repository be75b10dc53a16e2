//! Turns a recipe's TOML into its typed form, and goes on past each mistake so that all can be reported at once.
//!
//! Serde stops at its first error, so the entry at fault is taken out and the table is read again.
//! Serde also passes no state down, so the files being read are held in a thread-local.

use std::cell::RefCell;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use serde::Deserialize;
use toml::de::{DeTable, DeValue};

use super::setting::Name;
use super::syntax::File;
use crate::error::{Context, Error, Exit, Place, Result, Source};
use crate::limits;
use crate::template::Use;

pub const FORMAT: u32 = 1;

pub struct Parsed {
    pub file: File,
    pub mistakes: Vec<Error>,
    /// The keys that each step has, in the order of `file.step`.
    pub step_keys: Vec<Vec<Name>>,
    /// The params, containers and steps that lost an entry, so that its absence is no new mistake.
    pub damaged: Vec<String>,
}

#[derive(Default)]
struct Reading {
    /// Each file with the offset at which its spans start.
    sources: Vec<(usize, Source)>,
    uses: Vec<Use>,
    /// The full form of the error that serde is passing up.
    mistake: Option<Error>,
}

thread_local! {
    static READING: RefCell<Option<Reading>> = const { RefCell::new(None) };
}

fn reading<T>(action: impl FnOnce(&mut Reading) -> T) -> T {
    READING.with_borrow_mut(|reading| action(reading.as_mut().expect("a recipe is being read")))
}

pub(super) fn begin() {
    READING.set(Some(Reading::default()));
}

/// Adds a file to the recipe being read, and gives the offset at which its spans must start.
pub(super) fn add_source(source: &Source) -> usize {
    reading(|reading| {
        let last = reading.sources.last();
        let offset = last.map_or(0, |(start, text)| start + text.inner().len() + 1);
        reading.sources.push((offset, source.clone()));
        offset
    })
}

pub(super) fn place_of(span: Range<usize>) -> Place {
    reading(|reading| {
        let position = reading.sources.partition_point(|(start, _)| *start <= span.start);
        let (offset, source) = &reading.sources[position - 1];
        Place { source: source.clone(), range: span.start - offset..span.end - offset }
    })
}

pub(super) fn note_mistake<E: serde::de::Error>(error: Error) -> E {
    reading(|reading| reading.mistake = Some(error));
    E::custom("")
}

pub(super) fn note_uses(uses: &[Use]) {
    reading(|reading| reading.uses.extend_from_slice(uses));
}

pub(super) fn uses_during<T>(read: impl FnOnce() -> T) -> (T, Vec<Use>) {
    let start = reading(|reading| reading.uses.len());
    (read(), reading(|reading| reading.uses.split_off(start)))
}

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

pub fn parse(mut table: DeTable, mut mistakes: Vec<Error>) -> Result<Parsed> {
    let mut damaged = Vec::new();
    // Each mistake costs a reading of the whole recipe.
    let bytes: usize =
        reading(|reading| reading.sources.iter().map(|(_, text)| text.inner().len()).sum());
    let most = (limits::RECIPE_BYTES as usize / bytes.max(1)).min(limits::MISTAKES);
    loop {
        let input = toml::de::Deserializer::from(toml::Spanned::new(0..0, table.clone()));
        let error = match File::deserialize(input) {
            Ok(file) => {
                return Ok(Parsed { file, mistakes, step_keys: step_keys(&table), damaged });
            }
            Err(error) => error,
        };
        let fault = error.span().unwrap_or_default();
        let noted = reading(|reading| reading.mistake.take());
        let mut mistake =
            noted.unwrap_or_else(|| reword(error.message())).at(&place_of(fault.clone()));
        // The key that is missing may be one that has been taken out.
        if error.message().starts_with("missing field") && !damaged.is_empty() {
            mistake.problems.clear();
        }
        mistakes.push(mistake);

        let mut path = Vec::new();
        if mistakes.len() > most || !remove_entry(&mut table, &fault, &mut path) {
            return Err(Error::gather(mistakes).expect_err("one has just been added"));
        }
        damaged.push(path[..path.len().min(2)].join("."));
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
    if let Some(language) = errors.first().and_then(|_| other_language(name, text)) {
        return Err(Error::usage(format!("{name} looks like {language}, but a recipe is TOML"))
            .help("`pipe new NAME` starts a recipe"));
    }
    let mut lines = std::collections::HashSet::new();
    let errors = errors.iter().take(limits::MISTAKES).filter_map(|error| {
        let place = place_of(error.span().unwrap_or_default());
        let mut mistake = Error::usage(error.message()).at(&place);
        if error.message().contains("escape") {
            mistake = mistake.help("write patterns in 'single quotes', where `\\` is plain");
        }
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

fn other_language(name: &str, text: &str) -> Option<&'static str> {
    let first =
        text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'))?;
    let is_mapping = first.split_once(':').is_some_and(|(key, _)| !key.contains(['=', '[']));
    if first.starts_with('{') || serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() {
        Some("JSON")
    } else if text.starts_with("#!") {
        Some("a script")
    } else if first == "---" || name.ends_with(".yaml") || name.ends_with(".yml") {
        Some("YAML")
    } else {
        (is_mapping && !text.lines().any(|line| line.starts_with("[step"))).then_some("YAML")
    }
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

fn step_keys(file: &DeTable) -> Vec<Vec<Name>> {
    let steps = file.get("step").and_then(|steps| steps.get_ref().as_table());
    let keys = |step: &toml::Spanned<DeValue>| {
        let keys = step.get_ref().as_table().into_iter().flat_map(DeTable::keys);
        keys.map(|key| Name { text: key.get_ref().to_string(), place: place_of(key.span()) })
            .collect()
    };
    steps.into_iter().flat_map(DeTable::values).map(keys).collect()
}
