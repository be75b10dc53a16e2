//! Refuses a number that was not converted, if the log shows it in another unit than its metric has,
//! or than it had before.

use super::metrics::{Conversion, Measured};
use super::rows::Builder;
use super::sources::{Slot, SourceField};
use super::unit_watch::add_nested_units;
use super::{Field, Header, Layout};
use crate::error::{Error, Result};
use crate::table::units;
use crate::text::printable;

impl Builder<'_> {
    /// `measured` has each metric's value in the row.
    pub(super) fn check_units(&mut self, row: &[Field], measured: &[Measured]) -> Result<()> {
        for (index, Measured { value, unit }) in measured.iter().enumerate() {
            let is_watched = *unit != Conversion::Applied || self.metrics[index].has_fixed_unit;
            let Some(value) = value.filter(|value| *value != 0.0 && is_watched) else { continue };
            let passed_on = self.passed_on(row, index, value).map(|source| source.slot);
            for position in 0..self.metrics[index].sources.len() {
                let source = &self.metrics[index].sources[position];
                let slot = source.slot;
                let is_another_metric = self.metric_with_unit(slot).is_some_and(|it| it != index);
                if is_another_metric || passed_on.is_some_and(|taken| taken != slot) {
                    continue;
                }
                let in_fields = self.units_in_fields(row, source, index);
                let beside = row[source.word].as_text().unwrap_or_default();
                let beside = if *unit == Conversion::Thousands { "k" } else { beside };
                if *unit == Conversion::Thousands || self.agrees_with_metric(index, beside) {
                    self.check_unchanged(index, slot, "", beside)?;
                } else {
                    return Err(self.unlike_metric(index, slot, "", beside));
                }
                for (place, word) in &in_fields {
                    if !self.agrees_with_metric(index, word) {
                        return Err(self.unlike_metric(index, slot, place, word));
                    } else if !self.slot(place).is_some_and(|field| self.is_used(field)) {
                        self.check_unchanged(index, slot, place, word)?;
                    }
                }
                self.note_log_unit(slot, in_fields.first().map_or(beside, |(_, word)| word));
            }
        }
        Ok(())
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
        self.extractor.heading.metrics[index]
            .unit
            .as_deref()
            .filter(|_| self.metrics[index].is_unchanged)
    }

    fn agrees_with_metric(&self, index: usize, word: &str) -> bool {
        let Some(stated) =
            self.unit_as_it_stands(index).filter(|it| !word.is_empty() && *it != word)
        else {
            return true;
        };
        if self.metrics[index].has_fixed_unit {
            return true;
        } else if units::is_multiplier(word) {
            return stated.to_lowercase().starts_with(&word.to_lowercase());
        }
        // Some programs print MB and mean MiB.
        let is_binary = units::factor(word, &stated.replacen("iB", "B", 1)) == Some(1.0);
        !units::is_rescaled(word, stated) || is_binary && self.spells_out(word)
    }

    fn spells_out(&self, unit: &str) -> bool {
        let own = match &self.extractor.layout {
            Layout::Regex(pattern)
            | Layout::Header(Header { without_header: Some(pattern), .. }) => Some(pattern),
            _ => None,
        };
        let amount = unit.split('/').next().unwrap_or(unit);
        let mut patterns =
            own.into_iter().chain(&self.extractor.carry).chain(&self.extractor.carry_back);
        patterns.any(|pattern| pattern.source().contains(amount))
    }

    fn check_unchanged(&mut self, index: usize, slot: Slot, place: &str, word: &str) -> Result<()> {
        let stated = self.extractor.heading.metrics[index].unit.as_deref();
        let stated = stated.filter(|_| self.metrics[index].is_unchanged);
        match self.units.note(slot, place, word, stated) {
            Some(conflict) => Err(self.wrong_unit(index, slot, place, word, &conflict)),
            None => Ok(()),
        }
    }

    fn unlike_metric(&self, index: usize, slot: Slot, place: &str, word: &str) -> Error {
        let stated = self.unit_as_it_stands(index).unwrap_or_default();
        self.wrong_unit(index, slot, place, word, &format!("the metric is in {stated}"))
    }

    /// `place` is the field that has `word`, or empty if that stands beside the number.
    fn wrong_unit(
        &self,
        index: usize,
        slot: Slot,
        place: &str,
        word: &str,
        conflict: &str,
    ) -> Error {
        let (field, metric) = (self.name(slot), &self.extractor.heading.metrics[index].name);
        let unit = if word.is_empty() { "no unit".to_owned() } else { format!("the unit {word}") };
        let help = match (self.unit_as_it_stands(index), place) {
            (None, "") => format!(
                "capture the unit as (?<{field}_unit>\\S+), and make that a key, or give a metric whose value is `{field}` a `unit` to convert to"
            ),
            (None, _) => format!("give a metric whose value is `{field}` a `unit` to convert to"),
            (Some(stated), "") => format!(
                "to convert it, capture the unit as (?<{field}_unit>\\S+); or say which it is, as in field.{metric}_unit = \"'{word}'\" or \"'{stated}'\""
            ),
            (Some(stated), _) => format!(
                "to convert it, write field.{metric}_unit = \"{place}\"; if that is not its unit, field.{metric}_unit = \"'{stated}'\""
            ),
        };
        Error::failed(printable(&format!("{field} has {unit}, and {conflict}")))
            .help(printable(&help))
    }

    fn note_log_unit(&mut self, slot: Slot, word: &str) {
        let only = self.log_units.entry(slot).or_insert_with(|| Some(word.to_owned()));
        only.take_if(|only| only != word);
    }
}
