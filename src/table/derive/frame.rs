//! The rows of several tables, joined and grouped, as the expressions of a derived table see them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use minijinja::value::{Kwargs, Object, ValueKind};

use crate::error::Result;
use crate::model::{Cell, Heading, RowStatus, Spec};
use crate::table::{Keys, Row, Table};
use crate::template::{Expression, Ref, Value};

/// A table that is joined.
struct SourceTable {
    table: Table,
    /// For each row, its figures by the number of the execution that gave them.
    executions: Vec<BTreeMap<u32, Vec<Option<f64>>>>,
    /// The position of each of its keys among those of all the sources.
    places: Vec<usize>,
}

impl SourceTable {
    fn new(table: Table, all_keys: &IndexSet<String>) -> SourceTable {
        let positions: HashMap<&[Cell], usize> =
            table.rows.iter().map(|it| &*it.keys).zip(0..).collect();
        let mut executions = vec![BTreeMap::new(); table.rows.len()];
        for samples in table.samples.iter().filter(|it| it.status.is_ok() && it.execution > 0) {
            let rows = samples.rows.without_time();
            for index in 0..rows.len() {
                let Some(&row) = positions.get(rows.keys(index)) else { continue };
                let mut figures = Vec::from_iter(rows.values(index));
                rows.partial_metrics(index).for_each(|metric| figures[metric] = None);
                executions[row].insert(samples.execution, figures);
            }
        }
        let keys = table.heading.keys.iter();
        let places = keys.filter_map(|key| all_keys.get_index_of(&key.name)).collect();
        SourceTable { table, executions, places }
    }

    /// A row that is whole gives its median in a round that it was not planned to have, and for no round.
    fn figure(&self, row: usize, metric: usize, round: Option<u32>) -> Option<f64> {
        let summary = &self.table.rows[row];
        match round.and_then(|round| self.executions[row].get(&round)) {
            Some(figures) => figures[metric],
            None if summary.is_ok() && summary.gap(metric).is_none() => summary.median(metric),
            None => None,
        }
    }
}

/// A row of each source, where it has one with these keys.
#[derive(Clone)]
struct Joined {
    keys: Keys,
    rows: Vec<Option<usize>>,
    is_kept: bool,
}

pub struct Frame {
    spec: Spec,
    is_grouped: bool,
    sources: Vec<SourceTable>,
    /// The keys of all the sources.
    all_keys: IndexSet<String>,
    joined: Vec<Joined>,
    /// By the keys of the derived table: the positions in `joined` of the rows that make one of its own.
    groups: IndexMap<Keys, Vec<usize>>,
    /// The status of the rows that `at` has led to, where that is not ok.
    borrowed_status: Mutex<HashMap<usize, RowStatus>>,
    not_found: Mutex<Option<String>>,
}

impl Frame {
    pub fn new(
        spec: &Spec,
        is_grouped: bool,
        tables: Vec<Table>,
        filter: Option<&Expression>,
    ) -> Result<Frame> {
        let names = tables.iter().flat_map(|table| &table.heading.keys).map(|key| key.name.clone());
        let all_keys = IndexSet::from_iter(names);
        let sources =
            Vec::from_iter(tables.into_iter().map(|table| SourceTable::new(table, &all_keys)));
        let mut frame = Frame {
            spec: spec.clone(),
            is_grouped,
            joined: join(&sources, all_keys.len()),
            sources,
            all_keys,
            groups: IndexMap::new(),
            borrowed_status: Mutex::default(),
            not_found: Mutex::default(),
        };
        for position in 0..frame.joined.len() {
            let Some(filter) = filter.filter(|_| frame.fault(position).is_none()) else { continue };
            let scope = |target: &Ref| {
                let column = frame.column(position, &target.to_string(), None);
                Ok(column.unwrap_or_else(|| frame.constant(target)))
            };
            let is_kept = filter.holds(&scope).map_err(|error| error.during("`where`"))?;
            frame.joined[position].is_kept = is_kept;
        }
        frame.groups = frame.group();
        Ok(frame)
    }

    /// A point that has failed has a row without the keys from its log. It is in each group that
    /// it could have given a row to.
    fn group(&self) -> IndexMap<Keys, Vec<usize>> {
        let place = |name: &String| self.all_keys.get_index_of(name);
        let places = Vec::from_iter(self.spec.heading.keys.iter().map(|key| place(&key.name)));
        let keys_of = |position: usize| {
            let cell = |place: &Option<usize>| Some(self.joined[position].keys[(*place)?].clone());
            Vec::from_iter(places.iter().map(|place| cell(place).unwrap_or(Cell::Missing)))
        };
        let is_vague = |position: &usize| {
            self.is_grouped
                && self.fault(*position).is_some()
                && keys_of(*position).contains(&Cell::Missing)
        };
        let (vague, plain): (Vec<usize>, Vec<usize>) = (0..self.joined.len()).partition(is_vague);
        let mut groups: IndexMap<Keys, Vec<usize>> = IndexMap::new();
        for position in plain {
            groups.entry(keys_of(position)).or_default().push(position);
        }
        for position in vague {
            let own = keys_of(position);
            let mut fitting = groups.iter_mut().filter(|(keys, _)| could_be(&own, keys)).peekable();
            if fitting.peek().is_some() {
                fitting.for_each(|(_, members)| members.push(position));
            } else {
                groups.insert(own, vec![position]);
            }
        }
        groups
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// A row that `where` leaves out is still there for `at`.
    pub fn shown_groups(&self) -> impl Iterator<Item = usize> {
        (0..self.groups.len()).filter(|group| self.is_grouped || !self.is_emptied(*group))
    }

    /// Whether `where` has left none of its rows.
    pub fn is_emptied(&self, group: usize) -> bool {
        self.kept(group).next().is_none()
    }

    fn kept(&self, group: usize) -> impl Iterator<Item = usize> {
        self.groups[group].iter().copied().filter(|position| self.joined[*position].is_kept)
    }

    pub fn keys(&self, group: usize) -> &Keys {
        self.groups.get_index(group).expect("the group exists").0
    }

    fn source_rows(&self, position: usize) -> impl Iterator<Item = (&SourceTable, usize)> {
        let rows = self.sources.iter().zip(&self.joined[position].rows);
        rows.filter_map(|(source, row)| Some((source, (*row)?)))
    }

    fn fault(&self, position: usize) -> Option<&RowStatus> {
        let mut rows = self.source_rows(position).map(|(source, row)| &source.table.rows[row]);
        rows.find(|row| !row.is_ok()).map(|row| &row.status)
    }

    fn own_fault(&self, group: usize) -> Option<&RowStatus> {
        self.groups[group].iter().find_map(|position| self.fault(*position))
    }

    /// That of the first row behind it that is not ok.
    pub fn status(&self, group: usize) -> RowStatus {
        let borrowed = || self.borrowed_status.lock().unwrap().get(&group).cloned();
        self.own_fault(group).cloned().or_else(borrowed).unwrap_or(RowStatus::Ok)
    }

    pub fn all_rounds(&self) -> BTreeSet<u32> {
        let rows = self.sources.iter().flat_map(|source| &source.executions);
        rows.flat_map(BTreeMap::keys).copied().collect()
    }

    pub fn has_round(&self, group: usize, round: u32) -> bool {
        let mut rows = self.groups[group].iter().flat_map(|position| self.source_rows(*position));
        rows.any(|(source, row)| source.executions[row].contains_key(&round))
    }

    pub fn first_row_not_found(&self) -> Option<String> {
        self.not_found.lock().unwrap().clone()
    }

    fn constant(&self, target: &Ref) -> Value {
        self.spec.gates.constants.get(&target.to_string()).cloned().unwrap_or(().into())
    }

    /// A log's `1.50` is shown as it was printed, but only the recipe's own text is no number.
    fn key_value(&self, cell: &Cell) -> Value {
        let number = cell.with_number_restored();
        let mut points = self.spec.points.iter();
        let is_text = number == *cell || points.any(|point| point.keys.contains(cell));
        (if is_text { cell } else { &number }).into()
    }

    /// A key or a metric of one joined row, or the metrics of the source of this name.
    fn column(&self, position: usize, name: &str, round: Option<u32>) -> Option<Value> {
        let Joined { keys, rows, .. } = &self.joined[position];
        if let Some(key) = self.all_keys.iter().position(|key| key == name) {
            return Some(self.key_value(&keys[key]));
        }
        let figure = |source: usize, metric: usize| {
            Value::from(
                rows[source].and_then(|row| self.sources[source].figure(row, metric, round)),
            )
        };
        let headings = || self.sources.iter().map(|source| &source.table.heading).enumerate();
        for (source, heading) in headings() {
            if let Some(metric) = heading.metrics.iter().position(|metric| metric.name == name) {
                return Some(figure(source, metric));
            }
        }
        let (source, heading) = headings().find(|(_, heading)| heading.step == name)?;
        let metrics = heading.metrics.iter().enumerate();
        Some(Value::from_pairs(metrics.map(|(at, it)| (it.name.clone(), figure(source, at)))))
    }

    /// The same of a group's rows, each as a list.
    fn columns(&self, group: usize, name: &str, round: u32) -> Option<Value> {
        let first = self.column(self.groups[group][0], name, Some(round))?;
        let each = self.kept(group).filter_map(|position| self.column(position, name, Some(round)));
        let values = Vec::from_iter(each);
        if first.kind() != ValueKind::Map {
            return Some(values.into());
        }
        let list = |metric: Value| {
            let figures = values.iter().map(|row| row.get_item(&metric).unwrap_or_default());
            (metric.to_string(), Value::from(Vec::from_iter(figures)))
        };
        Some(Value::from_pairs(first.try_iter().ok()?.map(list)))
    }

    /// The group that differs from this one only in the keys `given`, and in those that move with them.
    fn find(&self, group: usize, given: &[(String, Cell)]) -> Option<usize> {
        let heading: &Heading = &self.spec.heading;
        let mut wanted = self.keys(group).clone();
        let mut free = Vec::from_iter(given.iter().flat_map(|(key, _)| heading.moving_with(key)));
        for (name, cell) in given {
            let place = heading.keys.iter().position(|key| key.name == *name)?;
            wanted[place] = cell.clone();
            free.retain(|other| *other != place);
        }
        let fits = |keys: &Keys| {
            let is_alike = |place: usize| keys[place].agrees_with(&wanted[place]);
            (0..keys.len()).all(|place| free.contains(&place) || is_alike(place))
        };
        let only = || self.groups.keys().positions(fits).exactly_one().ok();
        self.groups.get_index_of(&wanted).or_else(only)
    }
}

/// Whether a row with these keys, of which some are not known, could be one with the `others`.
fn could_be(keys: &[Cell], others: &[Cell]) -> bool {
    keys.iter().zip(others).all(|(own, other)| *own == Cell::Missing || own == other)
}

/// Pairs the rows that agree in the keys that their tables share. A row with no partner stays.
fn join(sources: &[SourceTable], key_count: usize) -> Vec<Joined> {
    let blank = Joined {
        keys: vec![Cell::Missing; key_count],
        rows: vec![None; sources.len()],
        is_kept: true,
    };
    let (mut joined, mut known) = (Vec::<Joined>::new(), BTreeSet::new());
    for (index, SourceTable { table, places, .. }) in sources.iter().enumerate() {
        let shared = Vec::from_iter((0..places.len()).filter(|key| known.contains(&places[*key])));
        let shared_keys = |row: &Row| shared.iter().map(|key| row.keys[*key].clone()).collect_vec();
        let by_shared = table.rows.iter().map(shared_keys).zip(0..).into_group_map();
        let mut alone = BTreeSet::from_iter(0..table.rows.len());
        let with = |earlier: &Joined, row: usize| {
            let mut new = earlier.clone();
            new.rows[index] = Some(row);
            for (place, cell) in places.iter().zip(&table.rows[row].keys) {
                new.keys[*place] = cell.clone();
            }
            new
        };
        for earlier in std::mem::take(&mut joined) {
            let keys = Vec::from_iter(shared.iter().map(|key| earlier.keys[places[*key]].clone()));
            let Some(partners) = by_shared.get(&keys) else {
                joined.push(earlier);
                continue;
            };
            for row in partners {
                alone.remove(row);
                joined.push(with(&earlier, *row));
            }
        }
        joined.extend(alone.into_iter().map(|row| with(&blank, row)));
        known.extend(places.iter().copied());
    }
    joined
}

/// One round of executions, with the derived metrics that have been worked out so far.
#[derive(Clone)]
pub struct Round {
    frame: Arc<Frame>,
    number: u32,
    /// By metric, and then by group.
    metrics: Vec<Arc<Vec<Option<f64>>>>,
}

impl Round {
    pub fn new(frame: Arc<Frame>, number: u32) -> Round {
        Round { frame, number, metrics: Vec::new() }
    }

    pub fn add_metric(&mut self, figures: Vec<Option<f64>>) {
        self.metrics.push(Arc::new(figures));
    }

    pub fn figures(&self, group: usize) -> impl Iterator<Item = Option<f64>> {
        self.metrics.iter().map(move |metric| metric[group])
    }

    pub fn look_up(&self, group: usize, target: &Ref) -> Value {
        match target {
            Ref::Name(name) if let Some(column) = self.column(group, name) => column,
            Ref::At(..) => {
                let round = self.clone();
                Value::from_function(move |keys: Kwargs| round.other_row(group, &keys))
            }
            other => self.frame.constant(other),
        }
    }

    fn column(&self, group: usize, name: &str) -> Option<Value> {
        let (frame, heading) = (&self.frame, &self.frame.spec.heading);
        if let Some(key) = heading.keys.iter().position(|key| key.name == name) {
            return Some(frame.key_value(&frame.keys(group)[key]));
        }
        let of_sources = match frame.is_grouped {
            true => frame.columns(group, name, self.number),
            false => frame.column(frame.groups[group][0], name, Some(self.number)),
        };
        let mut earlier = heading.metrics.iter().zip(self.figures(group));
        let earlier =
            earlier.find(|(metric, _)| metric.name == name).map(|(_, it)| Value::from(it));
        // A source's column hides an earlier metric, and that hides the name of a table.
        match of_sources {
            Some(table) if table.kind() == ValueKind::Map => earlier.or(Some(table)),
            column => column.or(earlier),
        }
    }

    /// What `at` gives.
    fn other_row(&self, group: usize, keys: &Kwargs) -> Result<Value, minijinja::Error> {
        let mut given = Vec::new();
        for name in keys.args() {
            given.push((name.to_owned(), Cell::from(&keys.get::<Value>(name)?)));
        }
        let found = self.frame.find(group, &given);
        match found {
            None => {
                self.frame.not_found.lock().unwrap().get_or_insert(crate::model::label(given));
            }
            Some(other) if let Some(status) = self.frame.own_fault(other) => {
                self.frame.borrowed_status.lock().unwrap().insert(group, status.clone());
            }
            Some(_) => {}
        }
        Ok(Value::from_object(OtherRow { round: self.clone(), group: found, like: group }))
    }
}

struct OtherRow {
    round: Round,
    group: Option<usize>,
    /// The row that asks. One that does not exist has its columns, each with a missing value.
    like: usize,
}

impl std::fmt::Debug for OtherRow {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("a row")
    }
}

impl Object for OtherRow {
    fn get_value(self: &Arc<Self>, name: &Value) -> Option<Value> {
        let column = self.round.column(self.group.unwrap_or(self.like), name.as_str()?);
        Some(match (self.group, column) {
            (Some(_), Some(column)) => column,
            (None, Some(table)) if table.kind() == ValueKind::Map => {
                Value::from_pairs(table.try_iter().ok()?.map(|metric| (metric.to_string(), ())))
            }
            _ => ().into(),
        })
    }
}
