//! Turns a row's fields into its keys and values.

use itertools::Itertools;
use minijinja::Value;

use super::sources::{BESIDE, Measured, MetricInputs, Slot, Slots, UnitsSeen};
use super::{Extractor, Field, Setting, figure};
use crate::error::{Error, Exit, Result};
use crate::model::{Cell, Diagnosis, GPU_JOULES, Judged, Rows, label};
use crate::table::number::{self, Number};
use crate::template::{Expression, Ref};

pub(super) struct Builder<'a> {
    pub extractor: &'a Extractor,
    pub setting: &'a Setting<'a>,
    slots: Slots,
    /// The fields that the log has, where only the log can tell, for messages.
    pub available: Vec<String>,
    keys: Vec<Slot>,
    pub metrics: Vec<MetricInputs>,
    /// The fields `unit` and `units`, which do not say whose unit they are.
    pub shared_units: [Slot; 2],
    /// The field `time_unit`, which may be that of any time.
    pub time_unit: Slot,
    asked: Vec<Slot>,
    elapsed: Option<Slot>,
    /// The field `gpu_joules` and its unit, if the table uses it and no param has that name.
    energy: Option<[Slot; 2]>,
    /// The metrics of the present row so far.
    pub measured: Vec<Measured>,
    computed: Vec<Slot>,
    /// The fields that the recipe's expressions read.
    in_expressions: Vec<Slot>,
    pub units: UnitsSeen,
    /// What `units` held before this execution.
    pub earlier_units: &'a UnitsSeen,
    pub rows: Rows,
    pub origins: Vec<usize>,
    /// How many rows `where` has left out.
    pub filtered: usize,
    pub gaps: Vec<String>,
    has_broken_figure: bool,
    pub warnings: Vec<String>,
    pub diagnosis: Option<Diagnosis>,
}

impl<'a> Builder<'a> {
    pub fn new(
        extractor: &'a Extractor,
        setting: &'a Setting<'a>,
        earlier_units: &'a UnitsSeen,
    ) -> Builder<'a> {
        let (heading, mut slots) = (&extractor.heading, Slots::default());
        let keys: Vec<Slot> = heading.keys.iter().map(|key| slots.add(&key.name)).collect();
        let metrics = (0..heading.metrics.len())
            .map(|index| MetricInputs::new(extractor, index, &mut slots))
            .collect();
        let shared_units = [slots.add("unit"), slots.add("units")];
        let time_unit = slots.add("time_unit");
        let asked = setting.asked.iter().map(|(name, _)| slots.add(name)).collect();
        let elapsed = extractor.elapsed.as_ref().map(|name| slots.add(name));
        let computed = extractor.fields.iter().map(|(name, _)| slots.add(name)).collect();
        let expressions = extractor.fields.iter().map(|(_, value)| value).chain(&extractor.filter);
        let uses = expressions.chain(extractor.values.iter().flatten()).flat_map(Expression::uses);
        let mut in_expressions = Vec::new();
        for used in uses.chain(extractor.checks.iter().flat_map(|check| &check.uses)) {
            if let Ref::Name(name) = &used.target {
                in_expressions.push(slots.add(name));
            }
        }
        let is_free = |_: &Slot| {
            (setting.scope)(&Ref::Name(GPU_JOULES.into())).is_ok_and(|value| value.is_undefined())
        };
        let energy = slots.0.get_index_of(GPU_JOULES).filter(is_free);
        let energy = energy.map(|slot| [slot, slots.add(&format!("{GPU_JOULES}_unit"))]);
        Builder {
            energy,
            measured: Vec::new(),
            extractor,
            setting,
            slots,
            available: Vec::new(),
            keys,
            metrics,
            shared_units,
            time_unit,
            asked,
            elapsed,
            computed,
            in_expressions,
            units: earlier_units.clone(),
            earlier_units,
            rows: Rows::default(),
            origins: Vec::new(),
            filtered: 0,
            gaps: Vec::new(),
            has_broken_figure: false,
            warnings: Vec::new(),
            diagnosis: None,
        }
    }

    pub fn slot(&self, name: &str) -> Option<Slot> {
        self.slots.0.get_index_of(name)
    }

    pub fn name(&self, slot: Slot) -> &str {
        &self.slots.0[slot]
    }

    pub fn empty_row(&self) -> Vec<Field<'static>> {
        vec![Field::Absent; self.slots.0.len()]
    }

    pub fn is_key(&self, slot: Slot) -> bool {
        self.keys.contains(&slot)
    }

    /// Whether the recipe itself does something with the field.
    pub fn is_used(&self, slot: Slot) -> bool {
        self.is_key(slot) || self.elapsed == Some(slot) || self.in_expressions.contains(&slot)
    }

    /// The slot for the word beside the field, if a metric reads the field as a number.
    pub fn word_slot(&self, slot: Slot) -> Option<Slot> {
        let mut sources = self.metrics.iter().flat_map(|inputs| &inputs.sources);
        sources.find(|source| source.slot == slot).map(|source| source.word)
    }

    /// Adds a row. `origin` is its line or item number, and `quote` shows it in a message.
    pub fn add(
        &mut self,
        row: &mut [Field],
        origin: usize,
        quote: &dyn Fn() -> String,
    ) -> Result<()> {
        let (keys, values) = (self.rows.keys.len(), self.rows.values.len());
        let outcome = self.append(row);
        if let Ok(true) = outcome {
            self.rows.length += 1;
            self.origins.push(origin);
            self.note_broken_figure(row, quote);
        } else {
            self.filtered += 1;
            self.rows.keys.truncate(keys);
            self.rows.values.truncate(values);
        }
        if let Some(explain) = self.setting.explain {
            explain(&self.explanation(row, &quote(), &outcome));
        }
        if let Err(error) = outcome {
            return Err(super::quoting(error, &quote()).with_exit(Exit::Failed));
        }
        super::obey_signals(self.rows.length + self.filtered)
    }

    /// Tells of the first broken figure.
    fn note_broken_figure(&mut self, row: &[Field], quote: &dyn Fn() -> String) {
        if self.has_broken_figure {
            return;
        }
        let mut missing = self.measured.iter().positions(|measured| measured.value.is_none());
        if let Some(metric) = missing.find(|metric| self.is_broken(row, *metric)) {
            let name = &self.extractor.heading.metrics[metric].name;
            self.gaps.push(format!("{name} is missing, as it is no finite number: {}", quote()));
            self.has_broken_figure = true;
        }
    }

    /// Whether a metric is `nan` or `inf`, or is computed from one. Unlike `N/A`, it was meant to be there.
    fn is_broken(&self, row: &[Field], metric: usize) -> bool {
        let is_not_finite = |field: &Field| match field {
            Field::Value(value) if value.is_number() => {
                f64::try_from(value.clone()).is_ok_and(|number| !number.is_finite())
            }
            other => other.as_text().is_some_and(number::is_not_finite),
        };
        let computed = self.extractor.values[metric].as_ref();
        let computed = computed.and_then(|value| self.eval(value, row, &[]).ok());
        computed.is_some_and(|value| is_not_finite(&Field::Value(value)))
            || self.metrics[metric].sources.iter().any(|source| is_not_finite(&row[source.slot]))
    }

    /// Whether `where` keeps the row.
    fn append(&mut self, row: &mut [Field]) -> Result<bool> {
        let extractor = self.extractor;
        self.measured.clear();
        if let Some([joules, unit]) = self.energy.filter(|it| matches!(row[it[0]], Field::Absent)) {
            (row[joules], row[unit]) =
                (Field::Value(self.setting.gpu_joules.into()), Field::Text("J".into()));
        }
        for (slot, (_, expression)) in self.computed.iter().zip(&extractor.fields) {
            row[*slot] = Field::Value(self.eval(expression, row, &self.computed)?);
        }
        if let Some(filter) = &extractor.filter
            && !self.eval(filter, row, &[])?.is_true()
        {
            return Ok(false);
        }
        for (slot, (name, asked)) in self.asked.iter().zip(self.setting.asked) {
            let found = match &row[*slot] {
                Field::Text(text) if *asked != Cell::Text((**text).into()) => {
                    Cell::read(text, extractor.decimal)
                }
                Field::Absent => Cell::Missing,
                _ => self.cell(row, *slot)?,
            };
            if found != Cell::Missing && !found.agrees_with(asked) {
                let message = format!(
                    "the program measured {name}={found}, but was asked for {name}={asked}"
                );
                return Err(Error::failed(crate::text::printable(&message)));
            }
            row[*slot] = Field::Value(asked.into());
        }
        for check in &extractor.checks {
            match (check.judge)(&|target| self.look_up(target, row, &[]))? {
                Judged::Missed((message, diagnosis)) => {
                    self.diagnosis = Some(diagnosis);
                    return Err(Error::failed(message));
                }
                Judged::NotChecked(note) if !self.warnings.contains(&note) => {
                    self.warnings.push(note)
                }
                Judged::NotChecked(_) | Judged::Holds => {}
            }
        }
        for slot in &self.keys {
            self.rows.keys.push(self.cell(row, *slot)?);
        }
        for index in 0..self.metrics.len() {
            let measured = self.measure(row, index)?;
            self.rows.values.push(measured.value.unwrap_or(f64::NAN));
            self.measured.push(measured);
        }
        self.check_units(row)?;
        if let Some(slot) = self.elapsed {
            let cell = self.cell(row, slot)?.with_number_restored();
            let seconds = cell.number().filter(|seconds| seconds.is_finite() && *seconds >= 0.0);
            let wrong =
                || Error::failed(format!("`{}` must be a number of seconds", self.name(slot)));
            self.rows.elapsed.push(seconds.ok_or_else(wrong)?);
        }
        Ok(true)
    }

    fn cell(&self, row: &[Field], slot: Slot) -> Result<Cell> {
        match &row[slot] {
            Field::Text(text) => Ok(Cell::read_key(text, self.extractor.decimal)),
            Field::Value(value) => Ok(value.into()),
            Field::Refused(error) => Err((**error).clone()),
            Field::Absent => {
                let value = (self.setting.scope)(&Ref::Name(self.name(slot).to_owned()))?;
                if value.is_undefined() { Err(self.no_field(slot)) } else { Ok((&value).into()) }
            }
        }
    }

    pub fn no_field(&self, slot: Slot) -> Error {
        Error::unknown("field", self.name(slot), &self.available)
    }

    fn field_slot(&self, target: &Ref) -> Option<Slot> {
        if let Ref::Name(name) = target { self.slot(name) } else { None }
    }

    fn look_up(&self, target: &Ref, row: &[Field], unfinished: &[Slot]) -> Result<Value> {
        match self.field_slot(target) {
            Some(slot) if !matches!(row[slot], Field::Absent) => {
                self.field_value(row, slot, unfinished)
            }
            Some(slot) if let Some(earlier) = self.earlier_metric(row, slot) => {
                Ok(self.measured[earlier].value.into())
            }
            _ => (self.setting.scope)(target),
        }
    }

    /// The metric of a slot's name that has been worked out in this row, unless a field hides it.
    pub fn earlier_metric(&self, row: &[Field], slot: Slot) -> Option<usize> {
        let mut done = self.metrics[..self.measured.len()].iter();
        done.position(|inputs| inputs.own == slot).filter(|_| matches!(row[slot], Field::Absent))
    }

    /// What an expression sees of a field. Those of `unfinished` are still being computed, and are
    /// converted only afterwards.
    pub fn field_value(&self, row: &[Field], slot: Slot, unfinished: &[Slot]) -> Result<Value> {
        if !unfinished.contains(&slot)
            && let Some(converted) = self.converted(row, slot)
        {
            return converted;
        }
        let text = match &row[slot] {
            Field::Absent => return Ok(Value::UNDEFINED),
            Field::Refused(error) => return Err((**error).clone()),
            Field::Value(value) => return Ok(value.clone()),
            Field::Text(text) => text,
        };
        Ok(match number::read(text, self.extractor.decimal) {
            Number::Whole(number) => number.into(),
            Number::Real(number) if !self.is_key(slot) => number.into(),
            Number::Missing if !self.is_key(slot) => ().into(),
            _ => (&Cell::read(text, self.extractor.decimal)).into(),
        })
    }

    pub fn eval(
        &self,
        expression: &Expression,
        row: &[Field],
        unfinished: &[Slot],
    ) -> Result<Value> {
        let error = match expression.eval(&|target| self.look_up(target, row, unfinished)) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        // A field that is absent or ambiguous is the likelier cause, and the clearer one.
        let mut used = expression.uses().iter().filter_map(|used| self.field_slot(&used.target));
        let cause = used.find_map(|slot| match &row[slot] {
            Field::Text(text) => figure::ambiguity(text, self.extractor.decimal),
            _ => self.cell(row, slot).err(),
        });
        Err(cause.unwrap_or(error))
    }

    fn explanation(&self, row: &[Field], quote: &str, outcome: &Result<bool>) -> String {
        let mut fields = Vec::new();
        for (slot, field) in row.iter().enumerate() {
            let shown = match field {
                _ if self.name(slot).ends_with(BESIDE) => continue,
                Field::Absent | Field::Refused(_) => continue,
                Field::Text(text) => text.to_string(),
                Field::Value(value) => Cell::from(value).to_string(),
            };
            fields.push((self.name(slot), shown));
        }
        let verdict = match outcome {
            Ok(true) => self.last_row(),
            Ok(false) => "left out by `where`".to_owned(),
            Err(error) => error.headline(),
        };
        format!("{quote}\n    fields: {}\n    row:    {}", label(fields), verdict.trim())
    }

    fn last_row(&self) -> String {
        let (heading, last) = (&self.extractor.heading, self.rows.len() - 1);
        let mut values = Vec::new();
        for (metric, value) in heading.metrics.iter().zip(self.rows.values(last)) {
            let unit = metric.unit.as_deref().unwrap_or_default();
            let shown = value.map_or("missing".into(), |value| format!("{value} {unit}"));
            values.push((&metric.name, shown.trim().to_owned()));
        }
        let keys = heading.describe(self.rows.keys(last), 0..heading.keys.len());
        format!("{keys} {}", label(values))
    }
}
