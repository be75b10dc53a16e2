//! Turns a row's fields into its keys and values.

use minijinja::Value;

use super::{Extractor, Field, Setting};
use crate::error::{Error, Result};
use crate::table::number::{self, Number};
use crate::table::{Cell, Rows, units};
use crate::template::{Expression, Ref, describe};

/// A field's position in [`Builder::wanted`], and in every row.
type Slot = usize;

pub(super) struct Builder<'a> {
    pub extractor: &'a Extractor,
    pub setting: &'a Setting<'a>,
    /// The names of the fields that anything uses.
    pub wanted: Vec<String>,
    /// The fields that the log has, where only the log can tell, for messages.
    pub available: Vec<String>,
    keys: Vec<Slot>,
    /// For each metric: its field, and the fields that may hold its unit.
    metrics: Vec<(Slot, Vec<Slot>)>,
    asked: Vec<Slot>,
    computed: Vec<Slot>,
    pub rows: Rows,
    pub origins: Vec<usize>,
    /// How many rows `where` has left out.
    pub filtered: usize,
    pub gaps: Vec<String>,
}

impl<'a> Builder<'a> {
    pub fn new(extractor: &'a Extractor, setting: &'a Setting<'a>) -> Builder<'a> {
        let mut wanted: Vec<String> = Vec::new();
        let mut slot = |name: &str| {
            wanted.iter().position(|known| known == name).unwrap_or_else(|| {
                wanted.push(name.to_owned());
                wanted.len() - 1
            })
        };
        let heading = &extractor.heading;
        let keys = heading.keys.iter().map(|key| slot(&key.name)).collect();
        let has_one_unit =
            heading.metrics.iter().filter(|metric| metric.unit.is_some()).count() == 1;
        let shared_unit = has_one_unit && heading.keys.iter().all(|key| key.name != "unit");
        let metrics = heading.metrics.iter().map(|metric| {
            let units =
                [Some(format!("{}_unit", metric.name)), shared_unit.then(|| "unit".to_owned())];
            let units = units.into_iter().flatten().filter(|_| metric.unit.is_some());
            (slot(&metric.name), units.map(|name| slot(&name)).collect())
        });
        let metrics = metrics.collect();
        let asked = setting.asked.iter().map(|(name, _)| slot(name)).collect();
        let computed = extractor.fields.iter().map(|(name, _)| slot(name)).collect();
        let expressions = extractor.fields.iter().map(|(_, value)| value).chain(&extractor.filter);
        let uses = expressions.chain(extractor.values.iter().flatten()).flat_map(Expression::uses);
        for used in uses.chain(extractor.checks.iter().flat_map(|check| &check.uses)) {
            if let Ref::Name(name) = &used.target {
                slot(name);
            }
        }
        Builder {
            extractor,
            setting,
            wanted,
            available: Vec::new(),
            keys,
            metrics,
            asked,
            computed,
            rows: Rows::default(),
            origins: Vec::new(),
            filtered: 0,
            gaps: Vec::new(),
        }
    }

    pub fn slot(&self, name: &str) -> Option<Slot> {
        self.wanted.iter().position(|wanted| wanted == name)
    }

    /// Whether the field is read as a number by a metric.
    pub fn is_measured(&self, slot: Slot) -> bool {
        let name = Ref::Name(self.wanted[slot].clone());
        let by_metric = self.metrics.iter().zip(&self.extractor.values);
        by_metric.into_iter().any(|((own, _), value)| match value {
            Some(value) => value.uses().iter().any(|used| used.target == name),
            None => *own == slot,
        })
    }

    /// The metric that is this field as it stands.
    fn metric_of(&self, slot: Slot) -> Option<usize> {
        let index = self.metrics.iter().position(|(own, _)| *own == slot);
        index.filter(|index| self.extractor.values[*index].is_none())
    }

    pub fn unit_of(&self, slot: Slot) -> Option<&String> {
        self.extractor.heading.metrics[self.metric_of(slot)?].unit.as_ref()
    }

    /// Adds a row. `origin` is its line or item number, and `quote` shows it in a message.
    pub fn add(
        &mut self,
        row: &mut [Field],
        origin: usize,
        quote: &dyn Fn() -> String,
    ) -> Result<()> {
        let lengths = (self.rows.keys.len(), self.rows.values.len());
        let outcome = self.append(row);
        match outcome {
            Ok(true) => {
                self.rows.length += 1;
                self.origins.push(origin);
            }
            _ => {
                self.filtered += 1;
                self.rows.keys.truncate(lengths.0);
                self.rows.values.truncate(lengths.1);
            }
        }
        if let Some(explain) = self.setting.explain {
            explain(&self.explanation(row, &quote(), &outcome));
        }
        outcome.map(drop).map_err(|mut error| {
            error.problems[0].message += &format!("\n  {}", quote());
            error.with_exit(crate::error::Exit::Failed)
        })
    }

    fn append(&mut self, row: &mut [Field]) -> Result<bool> {
        let extractor = self.extractor;
        for (slot, (_, expression)) in self.computed.iter().zip(&extractor.fields) {
            row[*slot] = Field::Value(self.eval(expression, row, &self.computed)?);
        }
        if let Some(filter) = &extractor.filter
            && !self.eval(filter, row, &[])?.is_true()
        {
            return Ok(false);
        }
        for (slot, (name, asked)) in self.asked.iter().zip(self.setting.asked) {
            let found = if matches!(row[*slot], Field::Absent) {
                Cell::Missing
            } else {
                self.cell(row, *slot)?
            };
            if found != Cell::Missing && !found.agrees_with(asked) {
                let message = format!(
                    "the program measured {name}={found}, but was asked for {name}={asked}"
                );
                return Err(Error::failed(message));
            }
            row[*slot] = Field::Value(asked.into());
        }
        for check in &extractor.checks {
            if let Some(miss) = (check.miss)(&|target| self.look_up(target, row, &[]))? {
                return Err(Error::failed(miss));
            }
        }
        for index in 0..self.keys.len() {
            let cell = self.cell(row, self.keys[index])?;
            self.rows.keys.push(cell);
        }
        for index in 0..self.metrics.len() {
            let value = self.metric(row, index)?;
            self.rows.values.push(value.unwrap_or(f64::NAN));
        }
        Ok(true)
    }

    fn cell(&self, row: &[Field], slot: Slot) -> Result<Cell> {
        match &row[slot] {
            Field::Text(text) => Ok(Cell::read(text, self.extractor.decimal)),
            Field::Value(value) => Ok(value.into()),
            Field::Absent => {
                let value = (self.setting.scope)(&Ref::Name(self.wanted[slot].clone()))?;
                if value.is_undefined() { Err(self.no_field(slot)) } else { Ok((&value).into()) }
            }
        }
    }

    fn no_field(&self, slot: Slot) -> Error {
        Error::unknown("field", &self.wanted[slot], &self.available)
    }

    /// A metric's field in the metric's unit, if it is a number that came with a unit.
    fn converted(&self, row: &[Field], slot: Slot) -> Option<Result<Value>> {
        let index = self.unit_of(slot).and(self.metric_of(slot))?;
        let attached = match &row[slot] {
            Field::Text(text) => self.number(text, "").ok()?.1,
            Field::Value(value) if value.is_number() => None,
            Field::Value(value) => self.number(value.as_str()?.trim(), "").ok()?.1,
            Field::Absent => return None,
        };
        attached.or(self.captured_unit(row, index))?;
        Some(self.metric(row, index).map(Value::from))
    }

    fn captured_unit<'r>(&self, row: &'r [Field], metric: usize) -> Option<&'r str> {
        self.metrics[metric].1.iter().find_map(|slot| match &row[*slot] {
            Field::Text(text) => Some(&**text),
            Field::Value(value) => value.as_str(),
            Field::Absent => None,
        })
    }

    fn slot_of(&self, target: &Ref) -> Option<Slot> {
        if let Ref::Name(name) = target { self.slot(name) } else { None }
    }

    /// What an expression sees. The fields of `unfinished` are still being computed, and are converted
    /// only afterwards.
    fn look_up(&self, target: &Ref, row: &[Field], unfinished: &[Slot]) -> Result<Value> {
        let Some(slot) = self.slot_of(target) else { return (self.setting.scope)(target) };
        if !unfinished.contains(&slot)
            && let Some(converted) = self.converted(row, slot)
        {
            return converted;
        }
        match &row[slot] {
            Field::Absent => (self.setting.scope)(target),
            Field::Value(value) => Ok(value.clone()),
            Field::Text(text) => Ok(match number::read(text, self.extractor.decimal) {
                Number::Whole(number) => number.into(),
                Number::Real(number) if !self.keys.contains(&slot) => number.into(),
                Number::Missing if !self.keys.contains(&slot) => ().into(),
                _ => (&self.cell(row, slot)?).into(),
            }),
        }
    }

    fn eval(&self, expression: &Expression, row: &[Field], unfinished: &[Slot]) -> Result<Value> {
        let value = expression.eval(&|target| self.look_up(target, row, unfinished));
        // A field that is absent or ambiguous is the likelier cause, and the clearer one.
        value.map_err(|error| {
            let mut used = expression.uses().iter().filter_map(|used| self.slot_of(&used.target));
            let cause = used.find_map(|slot| match &row[slot] {
                Field::Text(text) => self.ambiguity(text),
                _ => self.cell(row, slot).err(),
            });
            cause.unwrap_or(error)
        })
    }

    fn ambiguity(&self, text: &str) -> Option<Error> {
        (number::read(text, self.extractor.decimal) == Number::Ambiguous).then(|| {
            Error::failed(format!("`{text}` reads differently with a decimal comma and a decimal point"))
                .help("say which the log has, with decimal = \".\" or decimal = \",\" in the extract step")
        })
    }

    fn metric(&self, row: &[Field], index: usize) -> Result<Option<f64>> {
        let (slot, metric) = (&self.metrics[index].0, &self.extractor.heading.metrics[index]);
        let computed =
            self.extractor.values[index].as_ref().map(|value| self.eval(value, row, &[]));
        let computed = computed.transpose()?.map(Field::Value);
        let (number, attached) = match computed.as_ref().unwrap_or(&row[*slot]) {
            Field::Absent => return Err(self.no_field(*slot)),
            Field::Text(text) => self.number(text, &metric.name)?,
            Field::Value(value) => match (value.as_str(), f64::try_from(value.clone())) {
                (Some(text), _) => self.number(text.trim(), &metric.name)?,
                (_, Ok(number)) if value.is_number() => (Some(number::tidy(number)), None),
                _ if value.is_none() || value.len() == Some(0) => (None, None),
                _ => {
                    return Err(Error::failed(format!(
                        "{} is {}, not a number",
                        metric.name,
                        describe(value)
                    )));
                }
            },
        };
        let captured = self.captured_unit(row, index);
        let number = number.filter(|number| number.is_finite());
        let (Some(value), Some(unit)) =
            (number, attached.or(captured).filter(|unit| !unit.is_empty()))
        else {
            return Ok(number);
        };
        match metric.unit.as_deref().map(|own| (own, units::factor(unit, own))) {
            Some((_, Some(1.0))) => Ok(number),
            Some((_, Some(factor))) => Ok(Some(number::tidy(value * factor))),
            Some((own, None)) => Err(Error::failed(format!(
                "{} has the unit `{unit}`, which cannot be converted to {own}",
                metric.name
            ))),
            None => Err(Error::failed(format!("{} is `{value}{unit}`, not a number", metric.name))
                .help("capture the number alone, or give the metric a `unit` to convert to")),
        }
    }

    /// A metric's text as a number, and the unit that may follow it.
    fn number<'t>(&self, text: &'t str, metric: &str) -> Result<(Option<f64>, Option<&'t str>)> {
        let read = |digits: &str| match number::read(digits, self.extractor.decimal) {
            Number::Whole(number) => Some(Some(number as f64)),
            Number::Real(number) => Some(Some(number)),
            Number::Missing => Some(None),
            _ => None,
        };
        if let Some(number) = read(text) {
            return Ok((number, None));
        }
        let digits = &text[..text.rfind(|c: char| c.is_ascii_digit()).map_or(0, |last| last + 1)];
        let unit = text[digits.len()..].trim();
        match read(digits) {
            Some(Some(number)) => Ok((Some(number), Some(unit))),
            _ if ["none", "null"].iter().any(|word| text.eq_ignore_ascii_case(word)) => {
                Ok((None, None))
            }
            _ => Err(self.ambiguity(digits).unwrap_or_else(|| {
                let shown = crate::text::shorten(text, 60);
                let help = match number::read(digits, None) {
                    Number::Text | Number::Missing => "a field that names a row belongs in `keys`",
                    _ => "it is one with the other `decimal`",
                };
                Error::failed(format!("{metric} is `{shown}`, not a number")).help(help)
            })),
        }
    }

    fn explanation(&self, row: &[Field], quote: &str, outcome: &Result<bool>) -> String {
        let fields = self.wanted.iter().zip(row).filter_map(|(name, field)| match field {
            Field::Absent => None,
            Field::Text(text) => Some((name, text.to_string())),
            Field::Value(value) => Some((name, Cell::from(value).to_string())),
        });
        let verdict = match outcome {
            Ok(true) => {
                let (heading, last) = (&self.extractor.heading, self.rows.len() - 1);
                let values =
                    heading.metrics.iter().zip(self.rows.values(last)).map(|(metric, value)| {
                        let unit = metric.unit.as_deref().unwrap_or_default();
                        (
                            &metric.name,
                            value.map_or("missing".into(), |value| format!("{value} {unit}")),
                        )
                    });
                let values =
                    crate::table::label(values.map(|(name, text)| (name, text.trim().to_owned())));
                format!(
                    "{} {values}",
                    heading.describe(self.rows.keys(last), 0..heading.keys.len())
                )
            }
            Ok(false) => "left out by `where`".to_owned(),
            Err(error) => error.headline(),
        };
        format!(
            "{quote}\n    fields: {}\n    row:    {}",
            crate::table::label(fields),
            verdict.trim()
        )
    }
}
