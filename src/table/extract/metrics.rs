//! A metric's value in one row. A number's unit belongs to its field: the number is converted to the
//! metric's unit where that can be done, and otherwise its unit must never change.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use minijinja::Value;
use regex::Regex;

use super::figure::{self, Figure};
use super::rows::{Builder, Slot};
use super::sources::Source;
use super::unit_watch::{Sighting, bare};
use super::{Field, Header, Layout};
use crate::error::{Error, Result};
use crate::table::units;
use crate::template::describe;
use crate::text::printable;

/// A metric's value in one row.
#[derive(Clone, Copy)]
pub(super) struct Measured {
    pub value: Option<f64>,
    unit: Unit,
}

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    /// The log gave one, and the value has been converted.
    Applied,
    /// The log gave only a `k`, which was taken for thousands of bytes a second.
    Thousands,
    Unapplied,
}

impl Builder<'_> {
    pub(super) fn measure(&self, row: &[Field], index: usize) -> Result<Measured> {
        let (metric, inputs) = (&self.extractor.heading.metrics[index], &self.metrics[index]);
        let computed = match &self.extractor.values[index] {
            Some(value) => Some(Field::Value(self.eval(value, row, &[])?)),
            None => None,
        };
        let field = computed.as_ref().unwrap_or(&row[inputs.own]);
        let figure = self.figure(field, inputs.own, &metric.name)?;
        let Some(number) = figure.number.filter(|number| number.is_finite()) else {
            return Ok(Measured { value: None, unit: Unit::Applied });
        };
        let with_unit = |value| Ok(Measured { value: Some(value), unit: Unit::Applied });
        let Some(own) = metric.unit.as_deref() else {
            return match figure.unit {
                None => Ok(Measured { value: Some(number), unit: Unit::Unapplied }),
                Some(_) if figure.is_duration => with_unit(number),
                Some("k") => with_unit(crate::model::tidy(number * 1000.0)),
                Some(unit) => {
                    let message =
                        format!("{} is `{number}{}`, not a number", metric.name, printable(unit));
                    let help =
                        "capture the number alone, or give the metric a `unit` to convert to";
                    Err(Error::failed(message).help(help))
                }
            };
        };
        let refuse = |unit: &str| {
            let (name, unit) = (&metric.name, printable(unit));
            Error::failed(format!(
                "{name} has the unit `{unit}`, which cannot be converted to {own}"
            ))
        };

        let source = self.passed_on(row, index, number);
        let of_source = source.and_then(|source| self.unit_seen(row, source, index));
        let of_metric = row[inputs.unit].as_unit().or_else(|| self.shared_unit(row, index));
        if let Some(attached) = figure.unit {
            let captured = of_source.as_deref().or(of_metric);
            if figure.is_duration
                && captured.is_some_and(|unit| units::factor(unit, "s") != Some(1.0))
            {
                return Err(Error::failed(format!(
                    "{} is a duration with a second unit",
                    metric.name
                )));
            }
            if units::is_multiplier(attached) {
                let beside = source.and_then(|source| row[source.word].as_unit());
                if let Some(unit) = captured.or(beside.filter(|word| units::is_unit(word))) {
                    let scaled = units::multiply(number, attached, "")
                        .filter(|_| !units::is_known(&format!("{attached}{unit}")));
                    let converted = match scaled {
                        Some(scaled) => units::convert(scaled, unit, own),
                        None => units::convert(number, &format!("{attached}{unit}"), own),
                    };
                    return with_unit(converted.ok_or_else(|| refuse(unit))?);
                }
                let value =
                    units::multiply(number, attached, own).ok_or_else(|| refuse(attached))?;
                // `12k` in MB/s is 0.012, and a bare `950` beside it must not pass for MB/s.
                let is_plain =
                    units::multiply(1.0, attached, own) == units::multiply(1.0, attached, "");
                return Ok(Measured {
                    value: Some(value),
                    unit: if is_plain { Unit::Applied } else { Unit::Thousands },
                });
            }
            let converted = units::convert(number, attached, own);
            return with_unit(converted.ok_or_else(|| refuse(attached))?);
        }
        if let Some(converted) = of_source.and_then(|unit| units::convert(number, &unit, own)) {
            return with_unit(converted);
        }
        match of_metric {
            Some(unit) => with_unit(units::convert(number, unit, own).ok_or_else(|| refuse(unit))?),
            None => Ok(Measured { value: Some(number), unit: Unit::Unapplied }),
        }
    }

    fn figure<'f>(&self, field: &'f Field, slot: Slot, name: &str) -> Result<Figure<'f>> {
        let value = match field {
            Field::Absent => return Err(self.no_field(slot)),
            Field::Refused(error) => return Err((**error).clone()),
            Field::Text(text) => return figure::read(text, self.extractor.decimal, name),
            Field::Value(value) => value,
        };
        if let Some(text) = value.as_str() {
            return figure::read(text.trim(), self.extractor.decimal, name);
        }
        match f64::try_from(value.clone()) {
            Ok(number) if value.is_number() => {
                Ok(Figure { number: Some(crate::model::tidy(number)), ..Figure::default() })
            }
            _ if value.is_none() || value.len() == Some(0) => Ok(Figure::default()),
            _ => Err(Error::failed(format!("{name} is {}, not a number", describe(value)))),
        }
    }

    /// A metric's field in the metric's unit, if it is a number that came with a unit.
    pub(super) fn converted(&self, row: &[Field], slot: Slot) -> Option<Result<Value>> {
        let index = self.metric_with_unit(slot)?;
        self.figure(&row[slot], slot, "").ok()?;
        match self.measure(row, index) {
            Ok(Measured { value: Some(value), unit }) if unit != Unit::Unapplied => {
                Some(Ok(value.into()))
            }
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        }
    }

    /// The metric that is this field as it stands, if it has a unit.
    fn metric_with_unit(&self, slot: Slot) -> Option<usize> {
        let index = self.metrics.iter().position(|inputs| inputs.own == slot)?;
        let has_unit = self.extractor.heading.metrics[index].unit.is_some();
        (has_unit && self.extractor.values[index].is_none()).then_some(index)
    }

    /// The source whose number the metric has taken with no arithmetic.
    fn passed_on(&self, row: &[Field], index: usize, number: f64) -> Option<&Source> {
        let inputs = Some(&self.metrics[index]).filter(|inputs| inputs.is_unchanged)?;
        if let [only] = inputs.sources.as_slice() {
            return Some(only);
        }
        inputs.sources.iter().find(|source| {
            // A metric's own field is not looked up, as that would measure the metric again.
            let mut value = self.value_of(row, source.slot, &[inputs.own]).unwrap_or_default();
            for member in &source.path {
                value = value.get_item(member).unwrap_or_default();
            }
            f64::try_from(value).is_ok_and(|value| crate::model::tidy(value) == number)
        })
    }

    /// The unit in which the metric `index` sees a source.
    fn unit_seen(&self, row: &[Field], source: &Source, index: usize) -> Option<String> {
        match self.metric_with_unit(source.slot).filter(|other| *other != index) {
            Some(other) => self.extractor.heading.metrics[other].unit.clone(),
            None => self.unit_given(row, source),
        }
    }

    /// The unit that the row gives for this source alone.
    fn unit_given(&self, row: &[Field], source: &Source) -> Option<String> {
        if let (Field::Value(field), Some(last)) = (&row[source.slot], source.path.last()) {
            let (mut parent, mut found) = (field.clone(), None);
            for member in &source.path {
                let names =
                    [format!("{last}_unit"), format!("{last}Unit"), "unit".into(), "units".into()];
                let unit_in =
                    |name: &String| Some(parent.get_attr(name).ok()?.as_str()?.trim().to_owned());
                found = names.iter().find_map(unit_in).or(found);
                parent = parent.get_item(member).unwrap_or_default();
            }
            if found.is_some() {
                return found;
            }
        }
        let of_kind = source.unit_of_kind.filter(|(kind, _)| matches!(row[*kind], Field::Absent));
        let unit = row[source.unit].as_unit().or_else(|| row[of_kind?.1].as_unit());
        unit.or_else(|| source.other_units.iter().find_map(|slot| row[*slot].as_unit()))
            .map(String::from)
    }

    /// The field `unit`, if it is meant for this metric. Of several metrics with units, it is meant
    /// for the one that takes the field `value`, or else for those that measure the same thing.
    fn shared_unit<'r>(&self, row: &'r [Field], index: usize) -> Option<&'r str> {
        let unit = row[self.shared_unit?].as_unit()?;
        let metrics = &self.extractor.heading.metrics;
        let (own, inputs) = (metrics[index].unit.as_deref()?, &self.metrics[index]);
        let stated = || metrics.iter().filter_map(|metric| metric.unit.as_deref());
        if stated().count() == 1 {
            return Some(unit);
        }
        let is_alike = |other: &&str| units::convert(1.0, unit, other).is_some();
        let takes_value = inputs.sources.iter().any(|source| self.name(source.slot) == "value");
        let is_meant = takes_value || stated().filter(is_alike).all(|other| other == own);
        (inputs.is_unchanged && is_alike(&own) && is_meant).then_some(unit)
    }

    /// Refuses a row in which a number that was not converted has another unit than before, or than
    /// its metric. `measured` has each metric's value, and the row's keys are the last that were added.
    pub(super) fn watch_units(&mut self, row: &[Field], measured: &[Measured]) -> Result<()> {
        let heading = &self.extractor.heading;
        let is_shared_taken =
            (0..measured.len()).any(|index| self.shared_unit(row, index).is_some());
        let shared = self.shared_unit.filter(|slot| !is_shared_taken && !self.is_used(*slot));
        let mut field = 0;
        for (index, metric) in heading.metrics.iter().enumerate() {
            for position in 0..self.metrics[index].sources.len() {
                field += 1;
                let inputs = &self.metrics[index];
                let source = &inputs.sources[position];
                let Measured { value: Some(value), unit } = measured[index] else {
                    continue;
                };
                let is_another_metric =
                    self.metric_with_unit(source.slot).is_some_and(|it| it != index);
                let unit_slots = [Some(source.unit), source.unit_of_kind.map(|(_, unit)| unit)];
                let mut unit_slots = unit_slots.iter().flatten().chain(&source.other_units);
                let is_handled = unit_slots.any(|slot| self.is_used(*slot));
                if value == 0.0 || unit == Unit::Applied || is_another_metric || is_handled {
                    continue;
                }
                let given = self.unit_given(row, source);
                let given = given.as_deref().or_else(|| row[shared?].as_unit());
                let given = if unit == Unit::Thousands { Some("k") } else { given };
                let word = given.or(row[source.word].as_text()).unwrap_or_default();
                if word.is_empty() && self.units.is_always_bare(field) {
                    continue;
                }
                let is_alone = inputs.is_unchanged && inputs.sources.len() == 1;
                let keys = &self.rows.keys[self.rows.keys.len() - heading.keys.len()..];
                let sighting = Sighting {
                    field,
                    word,
                    is_certain: given.is_some(),
                    stated: metric.unit.as_deref().filter(|_| is_alone),
                    row: if word.is_empty() {
                        0
                    } else {
                        foldhash::fast::FixedState::default().hash_one(keys)
                    },
                };
                let (slot, word) = (source.slot, bare(word));
                self.check_unit(row, slot, &sighting)?;
                match self.log_units.get_mut(&slot) {
                    Some(only) => drop(only.take_if(|only| only != word)),
                    None => drop(self.log_units.insert(slot, Some(word.to_owned()))),
                }
            }
        }
        Ok(())
    }

    fn check_unit(&mut self, row: &[Field], slot: Slot, sighting: &Sighting) -> Result<()> {
        let is_new = self.units.is_new(sighting.field, sighting.word);
        let mut conflict = self.units.note(sighting);
        let is_beside = !sighting.is_certain && sighting.word == bare(sighting.word);
        if let Some(stated) = sighting.stated.filter(|_| is_new && is_beside && conflict.is_none())
        {
            conflict = self.conflict_with_metric(slot, sighting.word, stated);
        }
        let (name, word) = (self.name(slot), bare(sighting.word));
        let Some(conflict) = conflict else {
            if is_new && let Some(other) = self.units.doubtful(sighting.field, word) {
                let warning = format!(
                    "{name} is in {other} in one row and in {word} in another; if that is right, capture the unit as a key"
                );
                self.warnings.push(warning);
            }
            return Ok(());
        };
        let error = if sighting.is_certain {
            Error::failed(printable(&format!("{name} has the unit {word}, and {conflict}")))
                .help(format!("give a metric whose value is `{name}` a `unit` to convert to"))
        } else {
            let taken = row[slot].as_text().unwrap_or(name);
            let unit = if word.is_empty() {
                "with no unit".to_owned()
            } else {
                format!("without its unit {word}")
            };
            Error::failed(printable(&format!("the pattern took `{taken}` {unit}, and {conflict}"))).help(
                format!("capture the unit too, as (?<{name}_unit>\\S+), and it is converted to the metric's"),
            )
        };
        Err(error)
    }

    /// A pattern that spells out a unit overrules the metric, as for a program that prints MB and
    /// means MiB. A larger difference than that gets a warning.
    fn conflict_with_metric(&mut self, slot: Slot, word: &str, stated: &str) -> Option<String> {
        let is_lost_multiplier =
            units::is_multiplier(word) && !stated.to_lowercase().starts_with(&word.to_lowercase());
        if !is_lost_multiplier && !units::is_rescaled(word, stated) {
            return None;
        } else if !self.spells_out(slot, word) {
            return Some(format!("the metric is in {stated}"));
        }
        let factor = units::factor(word, stated).unwrap_or(1.0);
        if !(0.1..10.0).contains(&factor) {
            let name = self.name(slot).to_owned();
            self.warnings.push(format!(
                "the log gives {name} in {word}, and it is shown in {stated} without conversion; \
                 to convert it, capture the unit as (?<{name}_unit>{word})"
            ));
        }
        None
    }

    fn spells_out(&self, slot: Slot, unit: &str) -> bool {
        static SYNTAX: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\\[a-zA-Z]|<[a-zA-Z0-9_]+>").expect("the pattern is valid")
        });
        let own = match &self.extractor.layout {
            Layout::Regex(pattern)
            | Layout::Header(Header { without_header: Some(pattern), .. }) => Some(pattern),
            _ => None,
        };
        let mut patterns =
            own.into_iter().chain(&self.extractor.carry).chain(&self.extractor.carry_back);
        patterns.any(|pattern| {
            let text = SYNTAX.replace_all(pattern.source(), " ").replace('\\', "");
            let mut words = text.split(|c: char| !c.is_alphabetic() && c != '/');
            pattern.groups().any(|group| group == self.name(slot))
                && words.any(|word| unit.split(' ').next() == Some(word))
        })
    }
}
