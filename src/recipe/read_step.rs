//! Reads a step's table into the structs of its verb. Their fields say which keys the verb takes.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde::de::{self, DeserializeOwned};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::keys::{DeriveKeys, FromKey, JobKeys, PointKeys, TableKeys, WhenKey};
use super::parse::Mistakes;
use super::reading::{folder_of, place_of};
use super::setting::{Name, Using};
use super::step::{Builder, Step, Verb};
use crate::error::{Error, Place};
use crate::limits;
use crate::template::Use;

type ReadVerb = fn(&mut StepReader) -> Option<Verb>;

/// Each reads all of its groups of keys before it gives up, so that no mistake hides another.
const VERBS: [(&str, ReadVerb); 10] = [
    ("clone", |step| step.source().map(Verb::Clone)),
    ("files", |step| step.source().map(Verb::Files)),
    ("download", |step| step.source().map(Verb::Download)),
    ("cmake", |step| step.build(Builder::Cmake)),
    ("make", |step| step.build(Builder::Make)),
    ("build", |step| step.build(Builder::Script)),
    ("run", |step| step.with_job().map(|(run, job)| Verb::Run(run, job))),
    ("serve", |step| step.with_job().map(|(service, job)| Verb::Serve(service, job))),
    ("extract", |step| step.extract()),
    ("derive", |step| step.derive()),
];

pub(super) fn has_verb(keys: &DeTable) -> bool {
    VERBS.iter().any(|(word, _)| keys.contains_key(*word))
}

/// The keys of each verb, as its reading of an empty table asks for them.
static KEYS: LazyLock<[(&str, Vec<&str>); VERBS.len()]> = LazyLock::new(|| {
    VERBS.map(|(word, read)| {
        let mut mistakes = Mistakes::default();
        let mut reader = StepReader::new("", DeTable::new(), &mut mistakes);
        read(&mut reader);
        (word, reader.asked)
    })
});

/// None for a step that has not exactly one verb.
pub fn read_step(name: &Name, table: &DeTable, mistakes: &mut Mistakes) -> Option<Step> {
    let verb_of = |key: &Spanned<DeString>| {
        let (word, read) = VERBS.into_iter().find(|(word, _)| key.get_ref() == word)?;
        Some((word, read, place_of(key.span())))
    };
    let verbs: Vec<_> = table.keys().filter_map(verb_of).collect();
    let mut reader = StepReader::new(name, table.clone(), mistakes);
    let [(word, read, verb_place)] = verbs.as_slice() else {
        for (_, read) in VERBS {
            read(&mut reader);
        }
        reader.refuse_the_rest("");
        // A step that has lost its verb to another mistake needs no second report.
        if mistakes.note_damaged_step(name) {
            mistakes.errors.push(match verbs.as_slice() {
                [(first, ..), (second, _, place), ..] => {
                    Error::usage(format!("step `{name}` has two verbs, `{first}` and `{second}`"))
                        .help("make them two steps, the second with `from`")
                        .at(place)
                }
                _ => Error::usage(format!("step `{name}` has no verb"))
                    .help(format!("give it one of {}", VERBS.map(|(word, _)| word).join(", ")))
                    .at(&name.place),
            });
        }
        return None;
    };
    let verb = read(&mut reader);
    reader.refuse_the_rest(word);
    let StepReader { when, from, points, mut uses, .. } = reader;
    let verb = verb?;
    sort_as_written(&mut uses, table);
    // Paths are relative to the file that has them.
    let place_of_paths = match &verb {
        Verb::Build(_, build, _) if let Some(inputs) = &build.inputs => inputs.place(),
        source if source.is_source() => verb_place,
        _ => &name.place,
    };
    Some(Step {
        folder: folder_of(place_of_paths),
        verb,
        verb_place: verb_place.clone(),
        when: when.when,
        from: from.from,
        after: points.after,
        sweep: points.sweep,
        uses,
        needs: Vec::new(),
        joins: Vec::new(),
        variables: Vec::new(),
    })
}

struct StepReader<'a, 'text> {
    name: &'a str,
    /// The entries that no struct has taken yet.
    rest: DeTable<'text>,
    mistakes: &'a mut Mistakes,
    /// The keys of the structs that have been read.
    asked: Vec<&'static str>,
    uses: Vec<Use>,
    when: WhenKey,
    from: FromKey,
    points: PointKeys,
}

impl<'a, 'text> StepReader<'a, 'text> {
    fn new(name: &'a str, rest: DeTable<'text>, mistakes: &'a mut Mistakes) -> Self {
        let (asked, uses, when, from, points) = Default::default();
        let mut reader = StepReader { name, rest, mistakes, asked, uses, when, from, points };
        reader.when = reader.take().unwrap_or_default();
        reader
    }

    /// Takes the entries that are fields of `T`.
    fn take<T: DeserializeOwned>(&mut self) -> Option<T> {
        let fields = field_names::<T>();
        self.asked.extend(fields);
        let entries = std::mem::take(&mut self.rest).into_iter();
        let (mut own, rest) = entries.partition(|(key, _)| fields.contains(&&**key.get_ref()));
        self.rest = rest;
        let read: Using<T> = self.mistakes.read(&mut own, &["step", self.name])?;
        self.uses.extend(read.uses);
        Some(read.inner)
    }

    fn source<T: DeserializeOwned>(&mut self) -> Option<T> {
        self.points = self.take().unwrap_or_default();
        self.take()
    }

    fn extract(&mut self) -> Option<Verb> {
        self.from = self.take().unwrap_or_default();
        let (own, columns) = self.take().zip(self.take())?;
        Some(Verb::Extract(Arc::new(TableKeys { columns, ..own })))
    }

    fn derive(&mut self) -> Option<Verb> {
        let (own, columns) = self.take().zip(self.take())?;
        Some(Verb::Derive(Box::new(DeriveKeys { columns, ..own })))
    }

    fn with_job<T: DeserializeOwned>(&mut self) -> Option<(T, Box<JobKeys>)> {
        self.from = self.take().unwrap_or_default();
        self.points = self.take().unwrap_or_default();
        self.take().zip(self.take())
    }

    fn build<T: DeserializeOwned>(&mut self, builder: fn(T) -> Builder) -> Option<Verb> {
        let ((own, job), build) = self.with_job().zip(self.take())?;
        Some(Verb::Build(builder(own), build, job))
    }

    /// Reports each entry that is left, as a key of other verbs than `verb`, or of none.
    fn refuse_the_rest(&mut self, verb: &str) {
        let room = limits::MISTAKES.saturating_sub(self.mistakes.errors.len());
        for written in self.rest.keys().take(room) {
            let key: &str = written.get_ref();
            let takers = KEYS.iter().filter(|(_, keys)| keys.contains(&key));
            let takers: Vec<&str> = takers.map(|(word, _)| *word).collect();
            let error = if takers.is_empty() {
                self.mistakes.note_damaged_step(self.name);
                Error::unknown("key", key, KEYS.iter().flat_map(|(_, keys)| keys))
            } else {
                Error::usage(format!("a `{verb}` step has no key `{key}`"))
                    .help(format!("it is a key of {} steps", takers.join(", ")))
            };
            self.mistakes.errors.push(error.at(&place_of(written.span())));
        }
    }
}

/// The order of what a step uses decides that of its inherited sweep variables.
fn sort_as_written(uses: &mut [Use], table: &DeTable) {
    let start = |place: &Place| (Arc::as_ptr(&place.source), place.range.start);
    let mut ranks = BTreeMap::new();
    let mut pending: Vec<&Spanned<DeValue>> = table.values().rev().collect();
    while let Some(item) = pending.pop() {
        match item.get_ref() {
            DeValue::Table(inner) => pending.extend(inner.values().rev()),
            DeValue::Array(items) => pending.extend(items.iter().rev()),
            _ => drop(ranks.insert(start(&place_of(item.span())), ranks.len())),
        }
    }
    uses.sort_by_key(|used| ranks.range(..=start(&used.place)).next_back().map(|(_, rank)| *rank));
}

/// The keys of a struct. Its derived `Deserialize` tells them to any deserializer that it is given.
fn field_names<T: DeserializeOwned>() -> &'static [&'static str] {
    struct Listener<'a>(&'a mut &'static [&'static str]);

    impl<'de> de::Deserializer<'de> for Listener<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: de::Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("there is no input"))
        }

        fn deserialize_struct<V: de::Visitor<'de>>(
            self,
            _: &'static str,
            fields: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = fields;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut fields: &[&str] = &[];
    let _ = T::deserialize(Listener(&mut fields));
    fields
}
