//! Refuses a number that was not converted, if the log shows it in another unit than its metric has,
//! or than it had before.

use std::collections::BTreeMap;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::Field;
use super::rows::Builder;
use super::sources::{Conversion, Measured, Slot, SourceField};
use crate::error::{Error, Result};
use crate::table::units;
use crate::text::printable;

/// A program that prints more different words than this after its numbers is printing names.
const MOST_WORDS: usize = 32;

impl Builder<'_> {
    pub(super) fn check_units(&mut self, row: &[Field]) -> Result<()> {
        for index in 0..self.measured.len() {
            let Measured { value, unit } = self.measured[index];
            let is_watched = unit != Conversion::Applied || self.metrics[index].has_fixed_unit;
            let Some(value) = value.filter(|value| *value != 0.0 && is_watched) else { continue };
            let passed_on = self.passed_on(row, index, value).map(|source| source.slot);
            for position in 0..self.metrics[index].sources.len() {
                let source = &self.metrics[index].sources[position];
                let slot = source.slot;
                let is_another_metric = self.metric_with_unit(slot).is_some_and(|it| it != index);
                if is_another_metric || passed_on.is_some_and(|taken| taken != slot) {
                    continue;
                }
                let beside = row[source.word].as_text().unwrap_or_default();
                for (place, word) in self.units_in_fields(row, source, index) {
                    self.check_agrees(index, slot, &place, &word)?;
                    if !self.slot(&place).is_some_and(|field| self.is_used(field)) {
                        self.check_unchanged(index, slot, &place, &word)?;
                    }
                }
                if unit == Conversion::Thousands {
                    self.check_unchanged(index, slot, "", "k")?;
                } else {
                    self.check_agrees(index, slot, "", beside)?;
                    self.check_unchanged(index, slot, "", beside)?;
                }
            }
        }
        Ok(())
    }

    /// What [`crate::model::Rows::units`] holds.
    pub fn unconverted_units(&self) -> BTreeMap<String, String> {
        let mut found = BTreeMap::new();
        for ((slot, _), words) in &self.units {
            let word = words.iter().find(|word| units::is_unit(word)).or(words.first());
            if let Some(word) = word.filter(|word| !word.is_empty()) {
                found.insert(self.name(*slot).to_owned(), crate::secrets::mask(word));
            }
        }
        found
    }

    /// The fields and nested members that may name the source's unit, each with that unit.
    fn units_in_fields(
        &self,
        row: &[Field],
        source: &SourceField,
        metric: usize,
    ) -> Vec<(String, String)> {
        let mut found = Vec::new();
        if let Field::Value(json) = &row[source.slot] {
            add_nested_units(json, self.name(source.slot), &mut found);
        }
        let is_taken = (0..self.metrics.len()).any(|index| self.shared_unit(row, index).is_some());
        let shared = self.shared_units.into_iter().filter(|_| !is_taken);
        let is_time =
            self.unit_as_it_stands(metric).is_some_and(|it| units::factor(it, "s").is_some());
        let own = source.unit_slot(row).or(is_time.then_some(self.time_unit));
        for slot in own.into_iter().chain(shared) {
            found.extend(row[slot].as_unit().map(|unit| (self.name(slot).into(), unit.into())));
        }
        found
    }

    /// The unit of a metric that takes a field as it stands.
    fn unit_as_it_stands(&self, index: usize) -> Option<&str> {
        let unit = self.extractor.heading.metrics[index].unit.as_deref();
        unit.filter(|_| self.metrics[index].is_unchanged)
    }

    /// The unit that the log must show for a field, unless the recipe says which the field has.
    pub fn expected_unit(&self, slot: Slot) -> Option<&str> {
        let mut metrics = self.metrics.iter();
        let index = metrics.position(|inputs| {
            inputs.is_unchanged && inputs.sources.iter().any(|source| source.slot == slot)
        })?;
        self.unit_as_it_stands(index).filter(|_| !self.metrics[index].has_fixed_unit)
    }

    fn check_agrees(&self, index: usize, slot: Slot, place: &str, word: &str) -> Result<()> {
        let Some(stated) = self.unit_as_it_stands(index) else { return Ok(()) };
        let agrees = if word.is_empty() || word == stated || self.metrics[index].has_fixed_unit {
            true
        } else if units::is_multiplier(word) {
            stated.to_lowercase().starts_with(&word.to_lowercase())
        } else {
            // Some programs print MB and mean MiB.
            let is_binary = units::factor(word, &stated.replacen("iB", "B", 1)) == Some(1.0);
            !units::is_rescaled(word, stated) || is_binary && self.spells_out(word)
        };
        if agrees {
            return Ok(());
        }
        Err(self.wrong_unit(index, slot, place, word, &format!("the metric is in {stated}")))
    }

    fn spells_out(&self, unit: &str) -> bool {
        let (extractor, amount) = (self.extractor, unit.split('/').next().unwrap_or(unit));
        let own = extractor.layout.pattern().into_iter().chain(extractor.layout.row_pattern());
        let mut patterns = own.chain(&extractor.carry).chain(&extractor.carry_back);
        patterns.any(|pattern| pattern.source().contains(amount))
    }

    fn check_unchanged(&mut self, index: usize, slot: Slot, place: &str, word: &str) -> Result<()> {
        let key = (slot, place.to_owned());
        let seen = self.units.get(&key).map_or(&[][..], Vec::as_slice);
        if seen.iter().any(|it| it == word) || seen.len() > MOST_WORDS && !units::is_unit(word) {
            return Ok(());
        }
        let stated = self.unit_as_it_stands(index);
        let Some(earlier) = seen.iter().find(|earlier| conflict(word, earlier, stated)) else {
            self.units.entry(key).or_default().push(word.to_owned());
            return Ok(());
        };
        let is_old = self.earlier_units.get(&key).is_some_and(|words| words.contains(earlier));
        let when = if is_old { "execution" } else { "line" };
        let theirs = if earlier.is_empty() { "none" } else { earlier };
        Err(self.wrong_unit(index, slot, place, word, &format!("an earlier {when} has {theirs}")))
    }

    /// `place` is the field that has `word`, or empty if that stands beside the number.
    fn wrong_unit(&self, index: usize, slot: Slot, place: &str, word: &str, why: &str) -> Error {
        let (field, metric) = (self.name(slot), &self.extractor.heading.metrics[index].name);
        let unit = if word.is_empty() { "no unit".to_owned() } else { format!("the unit {word}") };
        let help = match (self.unit_as_it_stands(index), place) {
            (None, "") => format!(
                "capture the unit as (?<{field}_unit>\\S+), and make that a key, or give a metric whose value is `{field}` a `unit` to convert to"
            ),
            (None, _) => format!("give a metric whose value is `{field}` a `unit` to convert to"),
            (Some(stated), "") => format!(
                "to convert it, capture the unit as {field}_unit; or say which it is, as in field.{metric}_unit = \"'{word}'\" or \"'{stated}'\""
            ),
            (Some(stated), _) => format!(
                "to convert it, write field.{metric}_unit = \"{place}\"; if that is not its unit, field.{metric}_unit = \"'{stated}'\""
            ),
        };
        Error::failed(printable(&format!("{field} has {unit}, and {why}"))).help(printable(&help))
    }
}

/// Whether two words are different units. A word that is not known is one if it takes the place of
/// the metric's unit.
fn conflict(one: &str, other: &str, stated: Option<&str>) -> bool {
    let both = [one, other];
    let is_stated = |word| stated.is_some_and(|stated| units::factor(word, stated) == Some(1.0));
    let are_units = both.into_iter().all(units::is_unit) || both.into_iter().any(is_stated);
    units::is_rescaled(one, other)
        || are_units && !both.contains(&"") && units::factor(one, other).is_none()
}

/// Adds each member at any depth of `json` whose name ends in `unit`: its path, and the unit.
fn add_nested_units(json: &Value, path: &str, found: &mut Vec<(String, String)>) {
    let Ok(children) = json.try_iter() else { return };
    for (position, child) in children.enumerate() {
        let (name, child) = match json.kind() {
            ValueKind::Map => (format!(".{child}"), json.get_item(&child).unwrap_or_default()),
            ValueKind::Seq => (format!("[{position}]"), child),
            _ => return,
        };
        match child.as_str() {
            Some(unit) if names_a_unit(&name) => found.push((path.to_owned() + &name, unit.into())),
            None if child.as_object().is_some() => {
                add_nested_units(&child, &(path.to_owned() + &name), found)
            }
            _ => {}
        }
    }
}

pub(super) fn names_a_unit(name: &str) -> bool {
    name.to_ascii_lowercase().trim_end_matches('s').ends_with("unit")
}
