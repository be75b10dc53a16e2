//! A table: one row for each set of keys, with one value from each execution behind it.

use std::sync::Arc;

use indexmap::IndexSet;
use serde::Serialize;

use crate::model::{Better, Cell, Heading, Key, KeyRole, RowStatus, SharedRows, Spec, Stat};
use crate::template::Value;

/// What one execution gave to a table.
#[derive(Clone)]
pub struct Outcome {
    /// Its position in [`Spec::points`].
    pub point: usize,
    /// From 1 for each point. A warm-up, which only counts if it fails, is 0.
    pub execution: u32,
    pub rows: SharedRows,
    pub failure: Option<String>,
}

#[derive(Clone, Default)]
pub struct Table {
    pub heading: Heading,
    /// For each key.
    pub roles: Vec<KeyRole>,
    /// A search has chosen its groups of hosts, so another run can have others.
    pub has_chosen_groups: bool,
    pub rows: Vec<Row>,
    pub samples: Vec<Samples>,
    pub gates: Vec<GateResult>,
    /// What is printed under the table.
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

/// What one gate has judged, for people to read.
#[derive(Clone, Debug, Serialize)]
pub struct GateResult {
    pub gate: String,
    /// How many rows or values it judged.
    pub judged: usize,
    pub misses: Vec<String>,
}

/// The keys of one row.
pub type Keys = Vec<Cell>;

#[derive(Clone)]
pub struct Row {
    pub keys: Keys,
    /// For each metric, the values of the executions that have one.
    pub values: Vec<Vec<f64>>,
    /// How many executions gave this row.
    pub samples: usize,
    /// How many executions of its point went well, and so should have given it.
    pub executions: usize,
    /// The metrics that some of the lines lacked which an execution pooled into this row.
    pub partly_pooled: Vec<usize>,
    pub status: RowStatus,
    /// For each metric, the published figure. Empty if it has none.
    pub references: Vec<Option<f64>>,
    /// The model of the GPUs that it was measured on.
    pub gpu_model: Option<Arc<str>>,
}

impl Row {
    /// A row that has no value yet.
    pub fn new(keys: &[Cell], metrics: usize, status: RowStatus) -> Row {
        Row {
            keys: keys.into(),
            values: vec![Vec::new(); metrics],
            samples: 0,
            executions: 0,
            partly_pooled: Vec::new(),
            status,
            references: Vec::new(),
            gpu_model: None,
        }
    }

    pub fn is_ok(&self) -> bool {
        self.status.is_ok()
    }

    /// The values of the summary's columns for the metrics.
    pub fn figures(&self, heading: &Heading) -> impl Iterator<Item = Option<f64>> {
        let each = heading.metrics.iter().zip(&self.values);
        each.flat_map(|(metric, values)| {
            metric.columns().into_iter().map(|(_, stat)| stat.of(values))
        })
    }

    pub fn median(&self, metric: usize) -> Option<f64> {
        Stat::Median.of(&self.values[metric])
    }

    pub fn reference(&self, metric: usize) -> Option<f64> {
        self.references.get(metric).copied().flatten()
    }

    /// Says what is absent, if the metric has a value that stands for only a part of what was run.
    pub fn gap(&self, metric: usize) -> Option<String> {
        let (present, all) = (self.values[metric].len(), self.executions);
        if present > 0 && present < all {
            Some(format!("missing from {} of {all} executions", all - present))
        } else if self.partly_pooled.contains(&metric) {
            Some("missing from some of the lines that were pooled".to_owned())
        } else {
            None
        }
    }
}

/// The rows of one execution, in the order of its log.
#[derive(Clone)]
pub struct Samples {
    /// Keys that stand before each row's own, such as its host.
    pub leading: Vec<Cell>,
    pub rows: SharedRows,
    pub execution: u32,
    pub status: RowStatus,
}

impl Table {
    /// `why_not_run` explains a point, by its position, that lacks some of its executions.
    pub fn new(
        spec: &Spec,
        outcomes: &[Outcome],
        why_not_run: &dyn Fn(usize) -> Option<String>,
    ) -> Table {
        let mut samples = Vec::new();
        for outcome in outcomes.iter().filter(|outcome| !outcome.rows.is_empty()) {
            let status = match &outcome.failure {
                Some(cause) => {
                    RowStatus::Failed { failed: 1, ran: 1, cause: cause.as_str().into() }
                }
                None => RowStatus::Ok,
            };
            let (rows, execution) = (outcome.rows.clone(), outcome.execution);
            samples.push(Samples { leading: Vec::new(), rows, execution, status });
        }
        let mut table = Table {
            heading: spec.heading.clone(),
            roles: spec.key_roles(),
            samples,
            notes: Some(spec.note.clone()).into_iter().filter(|note| !note.is_empty()).collect(),
            ..Table::default()
        };
        let mut by_point: Vec<Vec<&Outcome>> = vec![Vec::new(); spec.points.len()];
        for outcome in outcomes {
            by_point[outcome.point].push(outcome);
        }
        for (position, (point, mut outcomes)) in spec.points.iter().zip(by_point).enumerate() {
            let status = status(&outcomes, point.repeat, || why_not_run(position));
            outcomes.retain(|outcome| outcome.failure.is_none() && outcome.execution > 0);
            let rows_before = table.rows.len();
            table.add_rows(&outcomes, &status);
            if table.rows.len() == rows_before {
                table.rows.push(Row::new(&point.keys, spec.heading.metrics.len(), status));
            }
        }
        table
    }

    /// Adds the rows of one point, from those of its executions that went well.
    fn add_rows(&mut self, outcomes: &[&Outcome], status: &RowStatus) {
        let first = self.rows.len();
        let mut seen = IndexSet::new();
        for Outcome { rows, .. } in outcomes {
            for index in 0..rows.len() {
                let keys = rows.keys(index);
                let position = first + seen.insert_full(keys).0;
                if position == self.rows.len() {
                    let new = Row::new(keys, self.heading.metrics.len(), status.clone());
                    self.rows.push(Row { executions: outcomes.len(), ..new });
                }
                let row = &mut self.rows[position];
                row.samples += 1;
                row.partly_pooled.extend(rows.partial_metrics(index));
                for (values, value) in row.values.iter_mut().zip(rows.values(index)) {
                    values.extend(value);
                }
            }
        }
    }

    /// One table from several with the same columns, told apart by a new first key such as `host`.
    /// A part's misses and warnings get its value in front.
    pub fn stack(key: &str, role: KeyRole, parts: Vec<(Cell, Table)>) -> Option<Table> {
        let mut all = parts.first()?.1.with_rows(Vec::new());
        (all.gates, all.notes, all.warnings) = Default::default();
        all.heading.keys.insert(0, Key { name: key.to_owned(), unit: None });
        all.roles.insert(0, role);
        for (value, part) in parts {
            for mut row in part.rows {
                row.keys.insert(0, value.clone());
                all.rows.push(row);
            }
            for mut samples in part.samples {
                samples.leading.insert(0, value.clone());
                all.samples.push(samples);
            }
            for gate in part.gates {
                let misses = gate.misses.iter().map(|miss| format!("{value}: {miss}")).collect();
                all.add_gate(GateResult { misses, ..gate });
            }
            part.notes.into_iter().for_each(|note| all.add_note(note));
            all.warnings.extend(part.warnings.iter().map(|warning| format!("{value}: {warning}")));
        }
        Some(all)
    }

    /// The same table with other rows, and without its samples.
    pub fn with_rows(&self, rows: Vec<Row>) -> Table {
        Table {
            heading: self.heading.clone(),
            roles: self.roles.clone(),
            has_chosen_groups: self.has_chosen_groups,
            rows,
            samples: Vec::new(),
            gates: self.gates.clone(),
            notes: self.notes.clone(),
            warnings: self.warnings.clone(),
        }
    }

    /// Adds a gate's result, to that of the same gate if there is one.
    pub fn add_gate(&mut self, result: GateResult) {
        match self.gates.iter_mut().find(|other| other.gate == result.gate) {
            Some(other) => {
                other.judged += result.judged;
                other.misses.extend(result.misses);
            }
            None => self.gates.push(result),
        }
    }

    pub fn add_note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn has_reference(&self) -> bool {
        self.rows.iter().any(|row| !row.references.is_empty())
    }

    /// The rows that some execution gave.
    pub fn measured(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.samples > 0)
    }

    /// The position of the first key with this role.
    pub fn key_with(&self, role: KeyRole) -> Option<usize> {
        self.roles.iter().position(|own| *own == role)
    }

    /// The positions of the keys that have none of these roles.
    pub fn keys_without(&self, roles: &[KeyRole]) -> Vec<usize> {
        (0..self.roles.len()).filter(|key| !roles.contains(&self.roles[*key])).collect()
    }

    /// The position of the key `host` or `hosts` of a fleet's table.
    pub fn host_key(&self) -> Option<usize> {
        self.key_with(KeyRole::Host).or(self.key_with(KeyRole::Hosts))
    }

    /// The values of its key `hosts`, if it has that.
    pub fn groups(&self) -> IndexSet<&Cell> {
        let key = self.key_with(KeyRole::Hosts);
        self.rows.iter().filter_map(|row| Some(&row.keys[key?])).collect()
    }

    /// The keys that are the same on like hosts. A GPU's bus ID is not.
    pub fn common_keys(&self) -> Vec<usize> {
        self.keys_without(&[KeyRole::Host, KeyRole::Hosts, KeyRole::BusId])
    }

    /// The metric that matters most: one that is not 0 throughout, then a rate, then one with a
    /// published figure, then the first.
    pub fn main_metric(&self) -> Option<usize> {
        let rank = |metric: &usize| {
            let says_something =
                self.rows.iter().flat_map(|row| &row.values[*metric]).any(|value| *value != 0.0);
            let is_rate = self.heading.metrics[*metric].better == Some(Better::Higher);
            let is_published = self.rows.iter().any(|row| row.reference(*metric).is_some());
            (says_something, is_rate, is_published)
        };
        (0..self.heading.metrics.len()).rev().max_by_key(rank)
    }

    /// A row as a template sees it. A metric's own name gives its median.
    pub fn as_value(&self, row: &Row) -> Value {
        let keys = self.heading.keys.iter().zip(&row.keys);
        let mut columns = Vec::from_iter(keys.map(|(key, cell)| (key.name.clone(), cell.into())));
        for (position, metric) in self.heading.metrics.iter().enumerate() {
            for (name, stat) in
                [(metric.name.clone(), Stat::Median)].into_iter().chain(metric.columns())
            {
                let figure = stat.of(&row.values[position]).filter(|_| row.gap(position).is_none());
                columns.push((name, Value::from(&figure.map_or(Cell::Missing, Cell::real))));
            }
        }
        columns.push(("samples".to_owned(), row.samples.into()));
        Value::from_pairs(columns)
    }

    /// The first row that is best in the first column of the first metric, if any has a figure there.
    pub fn best_row(&self) -> Option<&Row> {
        let sign = if self.heading.metrics.first()?.better? == Better::Higher { -1.0 } else { 1.0 };
        let figure = |row: &Row| row.figures(&self.heading).next()?;
        let ranked = self.rows.iter().filter_map(|row| Some((figure(row)? * sign, row)));
        ranked.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, row)| row)
    }

    /// A row's keys for a message, or `the row` if it has none.
    pub fn name_of(&self, row: &Row) -> String {
        let name = self.heading.describe(&row.keys, 0..row.keys.len());
        if name.is_empty() { "the row".to_owned() } else { name }
    }

    /// ` at size=8 GiB` for the keys at these positions, or nothing if there is none.
    pub fn place_of(&self, row: &Row, keys: impl IntoIterator<Item = usize>) -> String {
        let place = self.heading.describe(&row.keys, keys);
        if place.is_empty() { place } else { format!(" at {place}") }
    }
}

fn status(
    outcomes: &[&Outcome],
    planned: u32,
    why_not_run: impl Fn() -> Option<String>,
) -> RowStatus {
    let measured = || outcomes.iter().filter(|outcome| outcome.execution > 0);
    let ran = measured().count() as u32;
    let causes: Vec<&str> = measured().filter_map(|outcome| outcome.failure.as_deref()).collect();
    if let Some(first) = causes.first() {
        RowStatus::Failed { failed: causes.len() as u32, ran, cause: (*first).into() }
    } else if let Some(cause) = outcomes.iter().find_map(|outcome| outcome.failure.as_deref()) {
        RowStatus::WarmUpFailed { cause: cause.into() }
    } else if ran < planned.max(1) {
        RowStatus::Unfinished { ran, planned, reason: why_not_run().map(Arc::from) }
    } else {
        RowStatus::Ok
    }
}
