//! Layouts that a parser reads: JSON, and the CSV that a recipe's command prints.

use minijinja::Value;
use serde_json::Value as Json;

use super::grid::fields;
use super::rows::Builder;
use super::{Field, LogFile};
use crate::error::{Context, Error, Result};
use crate::table::number::{self, Number};
use crate::{limits, text};

/// How many brackets that open no JSON document are tried before the search ends.
const FALSE_STARTS: usize = 10_000;

/// Reads every JSON document in the log that has something at `pointer`.
pub(super) fn json(builder: &mut Builder, logs: &[LogFile], pointer: &str) -> Result<()> {
    let mut all = String::new();
    for log in logs {
        let overlong =
            log.each_line_up_to(limits::JSON_BYTES, builder.extractor.prefix.as_ref(), |line| {
                all.extend([line.body.unwrap_or(line.text), "\n"]);
                if all.len() > limits::JSON_BYTES { Err(too_large(log)) } else { Ok(()) }
            })?;
        if overlong.is_some() {
            return Err(too_large(log));
        }
    }
    let (mut rest, mut count, mut fault) = (all.as_str(), 0, None);
    let mut false_starts = 0..FALSE_STARTS;
    while let Some(start) = rest.find(['{', '[']) {
        let mut documents = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<Json>();
        let document = documents.next();
        let (before, after) = (&rest[..start], &rest[start + documents.byte_offset()..]);
        let opens_line = before.rsplit('\n').next().is_some_and(|start| start.trim().is_empty());
        let ends_line = after.lines().next().is_none_or(|end| end.trim().is_empty());
        match document {
            // Not the `[1]` of a note such as `[1] starting`.
            Some(Ok(document)) if document.is_object() || opens_line && ends_line => {
                match document.pointer(pointer) {
                    Some(Json::Array(items)) => {
                        items.iter().try_for_each(|each| item(builder, each, &mut count))?
                    }
                    Some(one) => item(builder, one, &mut count)?,
                    None => fault = Some(nothing_at(&document, pointer)),
                }
                rest = after;
            }
            // The objects inside a broken document must not pass for whole ones.
            Some(Err(error)) if opens_line && looks_like_json(&rest[start..]) => {
                let line =
                    all[..all.len() - rest.len() + start].matches('\n').count() + error.line();
                let cause = error.to_string();
                let cause = if error.is_eof() {
                    "it is cut off"
                } else {
                    cause.split(" at line").next().unwrap_or_default()
                };
                return Err(Error::failed(format!("the JSON is broken at line {line}: {cause}")));
            }
            _ if false_starts.next().is_none() => break,
            _ => rest = &rest[start + 1..],
        }
    }
    match fault.filter(|_| count == 0) {
        Some(fault) => Err(fault),
        None if rest.len() == all.len() || count == 0 && !all.contains('[') => {
            Err(Error::failed("no rows: the output holds no JSON"))
        }
        None => Ok(()),
    }
}

fn looks_like_json(text: &str) -> bool {
    let text = text.strip_prefix('[').unwrap_or(text).trim_start();
    text.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'))
}

fn too_large(log: &LogFile) -> Error {
    Error::failed(format!(
        "{} is over {} MiB, too large to read as JSON",
        log.name,
        limits::JSON_BYTES >> 20
    ))
    .help("reduce it with `extract.command`")
}

fn nothing_at(document: &Json, pointer: &str) -> Error {
    let parents = pointer.rmatch_indices('/').map(|(at, _)| &pointer[..at]);
    let (parent, found) =
        parents.filter_map(|path| Some((path, document.pointer(path)?))).next().unzip();
    let members =
        found.and_then(Json::as_object).into_iter().flat_map(|object| object.keys().take(30));
    let members: Vec<String> =
        members.map(|name| format!("{}/{name}", parent.unwrap_or_default())).collect();
    let error = Error::failed(format!("no rows: the JSON has nothing at `{pointer}`"));
    if members.is_empty() { error } else { error.help(format!("it has {}", members.join(", "))) }
}

fn item(builder: &mut Builder, item: &Json, count: &mut usize) -> Result<()> {
    *count += 1;
    let members: Vec<(String, &Json)> = match item {
        Json::Object(members) => {
            members.iter().map(|(name, value)| (name.clone(), value)).collect()
        }
        other => vec![("value".to_owned(), other)],
    };
    let names: Vec<String> = members.iter().map(|(name, _)| name.clone()).collect();
    let mut row = vec![Field::Absent; builder.wanted.len()];
    for (slot, (_, value)) in builder.slots_for(&names).into_iter().zip(members) {
        if let Some(slot) = slot {
            row[slot] = value.as_str().map_or_else(
                || Field::Value(nested(value)),
                |text| Field::Text(text.trim().into()),
            );
        }
    }
    builder.add(&mut row, *count, &|| {
        format!("item {count}: {}", text::shorten(&item.to_string(), 200))
    })
}

fn nested(json: &Json) -> Value {
    match json {
        Json::String(text) => match number::read(text, None) {
            Number::Whole(number) => number.into(),
            Number::Real(number) => number.into(),
            Number::Missing if !text.is_empty() => ().into(),
            _ => text.as_str().into(),
        },
        Json::Array(items) => items.iter().map(nested).collect(),
        Json::Object(members) => {
            Value::from_pairs(members.iter().map(|(name, each)| (name.as_str(), nested(each))))
        }
        plain => minijinja::value::Serde(plain).into(),
    }
}

pub(super) fn csv(builder: &mut Builder, logs: &[LogFile]) -> Result<()> {
    for log in logs {
        let cannot = || "the command's output is not CSV".to_owned();
        let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_reader(log.open()?);
        let names: Vec<String> =
            reader.headers().context(cannot)?.iter().map(String::from).collect();
        let slots = builder.slots_for(&names);
        for record in reader.records() {
            let record = record.context(cannot)?;
            let line = record.position().map_or(0, |position| position.line() as usize);
            let cells: Vec<&str> = record.iter().collect();
            let mut row = vec![Field::Absent; builder.wanted.len()];
            fields(&slots, &cells).for_each(|(slot, field)| row[slot] = field);
            builder.add(&mut row, line, &|| format!("{}:{line}: {}", log.name, cells.join(",")))?;
        }
    }
    Ok(())
}
