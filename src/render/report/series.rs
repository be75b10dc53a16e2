//! One metric of one table over the report's runs, brought to the latest run's keys and unit.

use indexmap::IndexMap;
use itertools::Itertools;

use super::axis::extent;
use super::{Reported, Topic};
use crate::analysis::groups::grouped_by;
use crate::analysis::lineup::{self, Level};
use crate::model::{Cell, Heading, Metric};
use crate::render::direction;
use crate::table::Table;

/// The values of one run. A row that failed has none.
pub struct Trace<'a> {
    pub run: &'a Reported,
    pub rows: IndexMap<Vec<Cell>, Option<Level>>,
}

pub struct Plotted<'a> {
    pub heading: &'a Heading,
    /// The positions of the keys that are plotted. The others name machines, or a GPU's place in them.
    plotted: Vec<usize>,
    pub metric: &'a Metric,
    /// The earliest first. The last is the latest run's.
    pub traces: Vec<Trace<'a>>,
    /// The runs whose table does not line up with the latest.
    pub left_out: Vec<String>,
    /// Each value is the median of several machines.
    pub is_pooled: bool,
}

impl<'a> Plotted<'a> {
    pub fn new(topic: &Topic<'a>, metric: usize) -> Plotted<'a> {
        let heading = &topic.table().heading;
        let mut series = Plotted {
            heading,
            plotted: topic.table().common_keys(),
            metric: &heading.metrics[metric],
            traces: Vec::new(),
            left_out: Vec::new(),
            is_pooled: false,
        };
        for (run, table) in &topic.versions {
            match series.rows_of(table) {
                Some(rows) => {
                    series.is_pooled |=
                        rows.len() < table.rows.len() && !run.record.hosts.is_empty();
                    series.traces.push(Trace { run, rows });
                }
                None => series.left_out.push(run.label.clone()),
            }
        }
        series
    }

    fn rows_of(&self, table: &Table) -> Option<IndexMap<Vec<Cell>, Option<Level>>> {
        let (own, wanted) = (&table.heading, self.heading);
        let metric = own.metrics.iter().position(|metric| metric.name == self.metric.name)?;
        let factor = lineup::unit_factor(&own.metrics[metric].unit, &self.metric.unit)?;
        let mut places = vec![None; wanted.keys.len()];
        for key in &self.plotted {
            places[*key] = Some(own.keys.iter().position(|other| *other == wanted.keys[*key])?);
        }
        if table.common_keys().len() != self.plotted.len() {
            return None;
        }
        let mut groups = grouped_by(&table.rows, |row| -> Vec<Cell> {
            places.iter().map(|at| at.map_or(Cell::Missing, |at| row.keys[at].clone())).collect()
        });
        // A machine that gave no row at all is not a row of the fleet's.
        if groups.len() > 1 {
            groups.retain(|keys, _| keys.iter().any(|key| *key != Cell::Missing));
        }
        let levels =
            groups.into_iter().map(|(keys, rows)| (keys, Level::pooled(&rows, metric, factor)));
        Some(levels.collect())
    }

    pub fn latest(&self) -> &Trace<'a> {
        self.traces.last().expect("the latest table lines up with itself")
    }

    /// The runs to draw over one another: all of a few, else the first and the last.
    pub fn overlaid(&self) -> Vec<&Trace<'a>> {
        match self.traces.as_slice() {
            [first, _, _, _, .., last] => vec![first, last],
            few => few.iter().collect(),
        }
    }

    /// The keys of every row of the runs that are overlaid, in the latest run's order.
    pub fn keys(&self) -> Vec<&Vec<Cell>> {
        self.overlaid().into_iter().rev().flat_map(|trace| trace.rows.keys()).unique().collect()
    }

    pub fn values(&self) -> impl Iterator<Item = &Level> {
        self.overlaid().into_iter().flat_map(|trace| trace.rows.values().flatten())
    }

    /// The range of all that is drawn of the overlaid runs.
    pub fn extent(&self) -> (f64, f64) {
        extent(
            self.values().flat_map(|it| [it.range.0, it.range.1].into_iter().chain(it.reference)),
        )
    }

    /// The positions of the keys that are not the same in every row.
    pub fn varying(&self) -> Vec<usize> {
        let keys = self.keys();
        let varies = |at: &usize| !keys.iter().map(|it| &it[*at]).all_equal();
        (0..self.heading.keys.len()).filter(varies).collect()
    }

    /// A row's short name from the keys at `positions`: `fp16 · 4096×4096×4096 · causal=true`.
    pub fn name(&self, keys: &[Cell], positions: &[usize]) -> String {
        let is_zipped = |at: usize, next: usize| {
            keys[at].number().and(keys[next].number()).is_some()
                && self.heading.moving_with(&self.heading.keys[at].name).contains(&next)
        };
        let known: Vec<usize> =
            positions.iter().copied().filter(|at| keys[*at] != Cell::Missing).collect();
        let show = |at: &usize| self.heading.keys[*at].show(&keys[*at]);
        let part = |group: &[usize]| match (group, &self.heading.keys[group[0]]) {
            ([at], key) if !key.is_bytes() && !speaks_for_itself(&keys[*at]) => {
                format!("{}={}", key.name, show(at))
            }
            _ => group.iter().map(show).join("×"),
        };
        known.chunk_by(|a, b| is_zipped(*a, *b)).map(part).join(" · ")
    }

    /// `GB/s, higher is better`
    pub fn detail(&self) -> String {
        let pooled = self.is_pooled.then_some("median and range of the hosts");
        [self.metric.unit.as_deref(), direction(self.metric), pooled].iter().flatten().join(", ")
    }

    /// What is said when the pointer rests on a mark.
    pub fn tip(&self, trace: &Trace, keys: &[Cell], value: &Level) -> String {
        let run = (self.traces.len() > 1).then(|| trace.run.label.clone());
        let row = Some(self.heading.describe(keys, 0..keys.len())).filter(|row| !row.is_empty());
        [run, row, Some(self.metric.show(value.median))].iter().flatten().join(": ")
    }
}

fn speaks_for_itself(cell: &Cell) -> bool {
    let vague = ["true", "false", "yes", "no", "on", "off", "none", "auto"];
    matches!(cell, Cell::Text(text) if !vague.contains(&text.to_lowercase().as_str()))
}
