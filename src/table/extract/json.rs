//! Rows from the JSON documents in a log.

use std::sync::Arc;

use super::json_documents::{Broken, Documents, Found};
use super::rows::{Builder, Slot};
use super::{Field, LogFile, json_node};
use crate::error::{Error, Result};
use crate::table::units;
use crate::{limits, text};

/// Reads every document in the log that has something at `pointer`.
pub(super) fn read(builder: &mut Builder, log: &LogFile, pointer: &str) -> Result<()> {
    let text = Arc::new(text_of(log, builder)?);
    let (names, slots, units) = Default::default();
    let mut reader = Reader { builder, log: &text, names, slots, units, count: 0 };
    let mut documents = Documents::new(&text);
    let (mut seen, mut has_empty_list) = (0, false);
    let (mut without_rows, mut other_broken, mut label_of_rows) = (None, None, "");
    while let Some(found) = documents.next() {
        seen += 1;
        super::obey_signals(seen)?;
        let document = match found {
            Found::Whole(document) => document,
            Found::Broken(broken) => {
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
        match json_node::at(document, pointer) {
            Some(rows) => {
                reader.take_units(document, pointer);
                reader.rows(rows)?;
                has_empty_list = true;
            }
            None => {
                for item in json_node::items(document) {
                    let Some(rows) = json_node::at(item, pointer) else { continue };
                    reader.take_units(item, pointer);
                    reader.rows(rows)?;
                }
                without_rows = Some(document);
            }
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

fn text_of(log: &LogFile, builder: &Builder) -> Result<String> {
    let too_large = || {
        let most = limits::JSON_BYTES >> 20;
        Error::failed(format!("{} is over {most} MiB, too large to read as JSON", log.name))
            .help("reduce it with `extract.command`")
    };
    let mut all = String::new();
    let overlong =
        log.each_line_up_to(limits::JSON_BYTES, builder.extractor.prefix.as_ref(), |line| {
            all.extend([line.body.unwrap_or(line.text), "\n"]);
            if all.len() > limits::JSON_BYTES { Err(too_large()) } else { Ok(()) }
        })?;
    if overlong.is_some() { Err(too_large()) } else { Ok(all) }
}

struct Reader<'a, 'b> {
    builder: &'a mut Builder<'b>,
    log: &'a Arc<String>,
    /// The names of the latest item's members, and the slot that each fills.
    names: Vec<String>,
    slots: Vec<Option<Slot>>,
    /// The units that the document gives for all of its rows, each with its slot.
    units: Vec<(Slot, String)>,
    count: usize,
}

impl Reader<'_, '_> {
    /// Notes the units in the objects around the rows, as in `{"unit": "ms", "rows": [...]}`.
    fn take_units(&mut self, document: &str, pointer: &str) {
        self.units.clear();
        let metrics = &self.builder.extractor.heading.metrics;
        let fits = |unit: &str| {
            let mut stated = metrics.iter().map(|metric| metric.unit.as_deref());
            stated.any(|own| own.is_none_or(|own| units::convert(1.0, unit, own).is_some()))
        };
        for (end, _) in pointer.match_indices('/') {
            let around = json_node::at(document, &pointer[..end]).unwrap_or_default();
            for (name, json) in json_node::members(around) {
                let name = super::field_name(&name);
                if (name.ends_with("unit") || name.ends_with("units"))
                    && let Some(slot) = self.builder.slot(&name)
                    && let Some(unit) = json_node::string(json)
                    && !self.builder.is_used(slot)
                    && fits(&unit)
                {
                    self.units.push((slot, unit.into_owned()));
                }
            }
        }
    }

    /// Adds the items of a list, or the one that is no list.
    fn rows(&mut self, json: &str) -> Result<()> {
        if !json.starts_with('[') {
            return self.item(json);
        }
        json_node::items(json).into_iter().try_for_each(|item| self.item(item))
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
        for (slot, unit) in &self.units {
            row[*slot] = Field::Text(unit.as_str().into());
        }
        for (slot, (_, json)) in self.slots.iter().zip(members) {
            let Some(slot) = *slot else { continue };
            row[slot] = match json_node::string(json) {
                Some(text) if text.trim().len() < text.len() => {
                    Field::Text(text.trim().to_owned().into())
                }
                Some(text) => Field::Text(text),
                None => Field::Value(json_node::value(self.log, json)),
            };
        }
        let quote = || {
            let start = text::printable(&text::shorten(item, 2000));
            let start = start.split_whitespace().collect::<Vec<_>>().join(" ");
            format!("item {}: {}", self.count, text::shorten(&start, 200))
        };
        self.builder.add(&mut row, self.count, &quote)
    }

    /// Whether a broken document names the member that rows are under, or a field that they have.
    fn might_hold_rows(&self, broken: &Broken, pointer: &str) -> bool {
        let pieces: Vec<&str> = broken.text.split('"').collect();
        let is_name = |pair: &&[&str]| pair[1].trim_start().starts_with(':');
        let mut names = pieces.windows(2).filter(is_name).map(|pair| pair[0]);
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
    let line = memchr::memchr_iter(b'\n', &log.as_bytes()[..broken.at]).count() + 1;
    Error::failed(format!("the JSON is broken at line {line}: {}", broken.cause))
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
