//! Rows from the JSON documents in a log.

use itertools::Itertools;

use super::json_documents::{Broken, Documents, FoundDocument};
use super::rows::Builder;
use super::sources::Slot;
use super::unit_check::names_a_unit;
use super::{Field, LogFile, json_node};
use crate::error::{Error, Result};
use crate::template::Ref;
use crate::{limits, text};

/// Reads every document in the log that has something at `pointer`.
pub(super) fn read(builder: &mut Builder, log: &LogFile, pointer: &str) -> Result<()> {
    let text = read_text(log, builder)?;
    let (names, slots, around) = Default::default();
    let mut reader = JsonReader { builder, names, slots, around, count: 0 };
    let mut documents = Documents::new(&text);
    let (mut seen, mut has_empty_list) = (0, false);
    let (mut without_rows, mut other_broken, mut label_of_rows) = (None, None, "");
    while let Some(found) = documents.next() {
        seen += 1;
        super::obey_signals(seen)?;
        let document = match found {
            FoundDocument::Whole(document) => document,
            FoundDocument::Broken(broken) => {
                let follows_rows = !label_of_rows.is_empty() && documents.label == label_of_rows;
                if broken.is_surely_json || follows_rows || reader.might_hold_rows(&broken, pointer)
                {
                    return Err(broken_at(&text, &broken));
                }
                other_broken.get_or_insert(broken);
                continue;
            }
        };
        let earlier = reader.count;
        if reader.add_rows(document, pointer)? {
            has_empty_list = true;
        } else {
            for item in json_node::items(document) {
                reader.add_rows(item, pointer)?;
            }
            without_rows = Some(document);
        }
        if reader.count > earlier {
            label_of_rows = documents.label;
        }
    }
    match (other_broken, without_rows) {
        _ if reader.count > 0 => Ok(()),
        (Some(broken), _) => Err(broken_at(&text, &broken)),
        (_, Some(document)) => Err(nothing_at(document, pointer)),
        _ if has_empty_list => Ok(()),
        _ => Err(Error::failed("no rows: the output holds no JSON")),
    }
}

fn read_text(log: &LogFile, builder: &Builder) -> Result<String> {
    let too_large = || {
        let most = limits::JSON_BYTES >> 20;
        Error::failed(format!("{} is over {most} MiB, too large to read as JSON", log.name))
            .help("reduce it with `extract.command`")
    };
    let mut all = String::new();
    let overlong =
        log.scan(limits::JSON_BYTES, builder.extractor.prefix.as_ref(), None, |line| {
            all.extend([line.content(), "\n"]);
            if all.len() > limits::JSON_BYTES { Err(too_large()) } else { Ok(()) }
        })?;
    if overlong.is_some() { Err(too_large()) } else { Ok(all) }
}

struct JsonReader<'a, 'b> {
    builder: &'a mut Builder<'b>,
    /// The names of the latest item's members, and the slot that each fills.
    names: Vec<String>,
    slots: Vec<Option<Slot>>,
    /// The fields that the document gives to all of its rows.
    around: Vec<(Slot, Field<'static>)>,
    count: usize,
}

impl JsonReader<'_, '_> {
    /// Notes the units and objects around the rows, as in `{"unit": "ms", "rows": [...]}`. A number
    /// there is no field, as it could pass for that of a row which lacks its own.
    fn note_surroundings(&mut self, document: &str, pointer: &str) {
        self.around.clear();
        for (end, _) in pointer.match_indices('/') {
            let around = json_node::at(document, &pointer[..end]).unwrap_or_default();
            for (name, json) in json_node::members(around) {
                let name = super::field_name(&name);
                let Some(slot) = self.builder.slot(&name) else { continue };
                let is_unit = names_a_unit(&name) && json.starts_with('"');
                let param = (self.builder.setting.scope)(&Ref::Name(name));
                let hides_param = param.is_ok_and(|value| !value.is_undefined());
                if is_unit && !self.builder.is_used(slot)
                    || !hides_param && (is_unit || json.starts_with('{'))
                {
                    self.around.push((slot, Field::Value(json_node::value(json))));
                }
            }
        }
    }

    /// Adds the items of the list at `pointer`, or the one that is no list. False if nothing is there.
    fn add_rows(&mut self, document: &str, pointer: &str) -> Result<bool> {
        let Some(json) = json_node::at(document, pointer) else { return Ok(false) };
        self.note_surroundings(document, pointer);
        let items = if json.starts_with('[') { json_node::items(json) } else { vec![json] };
        items.into_iter().try_for_each(|item| self.item(item))?;
        Ok(true)
    }

    fn item(&mut self, item: &str) -> Result<()> {
        self.count += 1;
        let members = if item.starts_with('{') {
            json_node::members(item)
        } else {
            vec![("value".into(), item)]
        };
        if !members.iter().map(|(name, _)| name).eq(&self.names) {
            self.names = members.iter().map(|(name, _)| name.to_string()).collect();
            self.slots = self.builder.slots_for(&self.names);
        }
        let mut row = self.builder.empty_row();
        for (slot, field) in &self.around {
            row[*slot] = field.clone();
        }
        for (slot, (_, json)) in self.slots.iter().zip(members) {
            let Some(slot) = *slot else { continue };
            row[slot] = match json_node::string(json) {
                Some(text) => Field::Text(text.trim().to_owned().into()),
                None => Field::Value(json_node::value(json)),
            };
        }
        let quote = || {
            let start = text::printable(&text::shorten(item, 2000));
            let start = start.split_whitespace().join(" ");
            format!("item {}: {}", self.count, text::shorten(&start, 200))
        };
        self.builder.add(&mut row, self.count, &quote)
    }

    /// Whether a broken document names the member that rows are under, or a field that they have.
    fn might_hold_rows(&self, broken: &Broken, pointer: &str) -> bool {
        let pairs = broken.text.split('"').tuple_windows();
        let mut names =
            pairs.filter_map(|(name, after)| after.trim_start().starts_with(':').then_some(name));
        match pointer.split('/').nth(1) {
            Some(member) => names.any(|name| name == member),
            None => names.any(|name| {
                let slot = self.builder.slot(&super::field_name(name));
                slot.is_some_and(|slot| {
                    self.builder.word_slot(slot).is_some() || self.builder.is_key(slot)
                })
            }),
        }
    }
}

fn broken_at(log: &str, broken: &Broken) -> Error {
    let (before, after) = log.split_at(broken.at);
    let line = before.matches('\n').count() + 1;
    let rest = text::printable(&text::shorten(after.lines().next().unwrap_or_default(), 60));
    let place = if rest.is_empty() { rest } else { format!(", at `{rest}`") };
    Error::failed(format!("the JSON is broken at line {line}{place}: {}", broken.cause))
}

fn nothing_at(document: &str, pointer: &str) -> Error {
    let error = Error::failed(format!("no rows: the JSON has nothing at `{pointer}`"));
    for (end, _) in pointer.rmatch_indices('/') {
        let parent = &pointer[..end];
        let Some(found) = json_node::at(document, parent) else { continue };
        let members = json_node::members(found).into_iter().take(30);
        let members: Vec<String> = members.map(|(name, _)| format!("{parent}/{name}")).collect();
        if members.is_empty() {
            break;
        }
        return error.help(format!("it has {}", text::printable(&members.join(", "))));
    }
    error
}
