//! A metric's value in one row, converted from the unit that its field has.

use minijinja::Value;

use super::Field;
use super::figure::{self, PrintedFigure};
use super::rows::Builder;
use super::sources::{Conversion, Measured, Slot, SourceField};
use crate::error::{Error, Result};
use crate::table::{number, units};
use crate::text::printable;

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
            return Ok(Measured { value: None, unit: Conversion::Applied });
        };
        let with_unit = |value| Ok(Measured { value: Some(value), unit: Conversion::Applied });
        let Some(own) = metric.unit.as_deref() else {
            return match figure.unit {
                None => Ok(Measured { value: Some(number), unit: Conversion::Unapplied }),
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
            Error::failed(format!("{name} has the unit `{unit}`, which cannot be converted to {own}"))
                .help(format!("give the metric a unit of that kind, or capture the number alone and its whole unit as {name}_unit"))
        };

        let source = self.passed_on(row, index, number);
        let named = source.and_then(|source| self.unit_seen(row, source, index));
        let named = named.or(row[inputs.unit].as_unit()).or_else(|| self.shared_unit(row, index));
        let (number, unit) = match (figure.unit, named) {
            (None, None) => {
                return Ok(Measured { value: Some(number), unit: Conversion::Unapplied });
            }
            (Some(_), Some(named))
                if figure.is_duration && units::factor(named, "s") != Some(1.0) =>
            {
                let message = format!("{} is a duration with a second unit", metric.name);
                return Err(Error::failed(message));
            }
            (Some(letter), Some(named)) if units::is_multiplier(letter) => {
                let prefixed = format!("{letter}{named}");
                match units::multiply(number, letter, "") {
                    Some(number) if !units::is_known(&prefixed) => (number, named.to_owned()),
                    _ => (number, prefixed),
                }
            }
            (Some(letter), None) if units::is_multiplier(letter) => {
                let value = units::multiply(number, letter, own).ok_or_else(|| refuse(letter))?;
                // `12k` in MB/s is 0.012, and a bare `950` beside it must not pass for MB/s.
                let is_plain =
                    units::multiply(1.0, letter, own) == units::multiply(1.0, letter, "");
                let beside = source.and_then(|source| row[source.word].as_unit());
                let is_own = |word: &str| is_plain && units::factor(word, own) == Some(1.0);
                if beside.is_some_and(|word| units::is_unit(word) && !is_own(word)) {
                    return Err(refuse(letter));
                }
                let unit = if is_plain { Conversion::Applied } else { Conversion::Thousands };
                return Ok(Measured { value: Some(value), unit });
            }
            (Some(unit), _) | (None, Some(unit)) => (number, unit.to_owned()),
        };
        with_unit(units::convert(number, &unit, own).ok_or_else(|| refuse(&unit))?)
    }

    fn figure<'f>(&self, field: &'f Field, slot: Slot, name: &str) -> Result<PrintedFigure<'f>> {
        let value = match field {
            Field::Absent => return Err(self.no_field(slot)),
            Field::Refused(error) => return Err((**error).clone()),
            Field::Text(text) => return figure::read(text, self.extractor.decimal, name),
            Field::Value(value) => value,
        };
        if let Some(text) = value.as_str() {
            return figure::read(text.trim(), self.extractor.decimal, name);
        }
        Ok(PrintedFigure::plain(number::of_value(value, name)?.map(crate::model::tidy)))
    }

    /// A metric's field in the metric's unit, if it is a number that came with a unit.
    pub(super) fn converted(&self, row: &[Field], slot: Slot) -> Option<Result<Value>> {
        let index = self.metric_with_unit(slot)?;
        self.figure(&row[slot], slot, "").ok()?;
        match self.measure(row, index) {
            Ok(Measured { value: Some(value), unit }) if unit != Conversion::Unapplied => {
                Some(Ok(value.into()))
            }
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        }
    }

    /// The metric that is this field as it stands, if it has a unit.
    pub(super) fn metric_with_unit(&self, slot: Slot) -> Option<usize> {
        let index = self.metrics.iter().position(|inputs| inputs.own == slot)?;
        let has_unit = self.extractor.heading.metrics[index].unit.is_some();
        (has_unit && self.extractor.values[index].is_none()).then_some(index)
    }

    /// The source whose number the metric has taken with no arithmetic.
    pub(super) fn passed_on(
        &self,
        row: &[Field],
        index: usize,
        number: f64,
    ) -> Option<&SourceField> {
        let inputs = Some(&self.metrics[index]).filter(|inputs| inputs.is_unchanged)?;
        if let [only] = inputs.sources.as_slice() {
            return Some(only);
        }
        inputs.sources.iter().find(|source| {
            // A metric's own field is not looked up, as that would measure the metric again.
            let value = self.field_value(row, source.slot, &[inputs.own]).unwrap_or_default();
            f64::try_from(value).is_ok_and(|value| crate::model::tidy(value) == number)
        })
    }

    /// The unit in which the metric `index` sees a source.
    fn unit_seen<'r>(
        &'r self,
        row: &'r [Field],
        source: &SourceField,
        index: usize,
    ) -> Option<&'r str> {
        let metric = self.metric_with_unit(source.slot).or(self.earlier_metric(row, source.slot));
        match metric.filter(|other| *other != index) {
            Some(other) => self.extractor.heading.metrics[other].unit.as_deref(),
            None => row[source.unit_slot(row)?].as_unit(),
        }
    }

    /// The field `unit`, if this is the only metric with a unit, or the only one of its kind.
    pub(super) fn shared_unit<'r>(&self, row: &'r [Field], index: usize) -> Option<&'r str> {
        let [slot, _] = self.shared_units;
        let unit = row[slot].as_unit().filter(|_| !self.is_key(slot))?;
        let metrics = &self.extractor.heading.metrics;
        let own = metrics[index].unit.as_deref()?;
        let stated = || metrics.iter().filter_map(|metric| metric.unit.as_deref());
        let is_alike = |other: &&str| units::convert(1.0, unit, other).is_some();
        let is_only_alike = || {
            self.metrics[index].is_unchanged
                && is_alike(&own)
                && stated().filter(is_alike).count() == 1
        };
        (stated().count() == 1 || is_only_alike()).then_some(unit)
    }
}
