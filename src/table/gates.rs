//! Gates: `assert`, `peers` and `reference`. A gate that finds nothing to judge is a miss.

use indexmap::IndexMap;
use minijinja::Value;
use serde::Serialize;

use super::{Better, Cell, Row, Stat, Table};
use crate::error::{Place, Result};
pub use crate::model::{Gates, Peers, Reference};
use crate::template::{Expression, Ref};
use crate::text::percent;

/// The verdict of one gate.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub gate: String,
    /// How many rows or values it judged.
    pub judged: usize,
    pub misses: Vec<String>,
}

impl Finding {
    fn new(gate: String) -> Finding {
        Finding { gate, judged: 0, misses: Vec::new() }
    }

    fn of_references(within: f64) -> Finding {
        Finding::new(format!("within {} of the reference", percent(within)))
    }

    /// The verdict of `--within` on a run to which no reference applies.
    pub fn without_references(within: f64) -> Finding {
        Finding::of_references(within)
            .or_nothing_judged("no reference applies to this machine and these params")
    }

    fn or_nothing_judged(mut self, why: &str) -> Finding {
        if self.judged == 0 && self.misses.is_empty() {
            self.misses.push(format!("nothing to judge: {why}"));
        }
        self
    }

    pub fn merge_into(self, all: &mut Vec<Finding>) {
        match all.iter_mut().find(|other| other.gate == self.gate) {
            Some(other) => {
                other.judged += self.judged;
                other.misses.extend(self.misses);
            }
            None => all.push(self),
        }
    }
}

/// So that a figure exactly at the limit passes, whatever the rounding.
fn exceeds(shortfall: f64, within: f64) -> bool {
    shortfall > within + 1e-12
}

impl Gates {
    pub fn is_empty(&self) -> bool {
        self.asserts.is_empty() && self.peers.is_none() && self.references.is_empty()
    }

    /// Gives the table its references and findings. With `within`, the references are a gate too.
    pub fn judge(&self, table: &mut Table, within: Option<f64>) {
        for source in &self.asserts {
            let finding = self.assert(table, source);
            table.findings.push(finding.or_nothing_judged("no row was measured"));
        }
        if let Some(peers) = self.peers.as_ref().filter(|peers| peers.over != "host") {
            table.findings.push(peers.judge(table));
        }
        for reference in &self.references {
            let finding = self.refer(table, reference, within);
            if within.is_some() {
                finding
                    .or_nothing_judged("no row has a published figure")
                    .merge_into(&mut table.findings);
            }
        }
    }

    fn value(&self, table: &Table, row: &Row, target: &Ref) -> Value {
        let (heading, name) = (&table.heading, target.to_string());
        let key = heading
            .keys
            .iter()
            .position(|key| key.name == name)
            .map(|index| (&row.keys[index]).into());
        let metric = heading.metrics.iter().zip(&row.values).find_map(|(metric, values)| {
            let columns = metric.columns().into_iter().chain([(metric.name.clone(), Stat::Median)]);
            columns
                .into_iter()
                .find(|(column, _)| *column == name)
                .map(|(_, stat)| stat.of(values).into())
        });
        let samples = (name == "samples").then(|| row.samples.into());
        key.or(metric)
            .or(samples)
            .or_else(|| self.constants.get(&name).cloned())
            .unwrap_or(().into())
    }

    fn assert(&self, table: &Table, source: &str) -> Finding {
        let mut finding = Finding::new(format!("assert {source}"));
        let expression = parse(source);
        for row in table.rows.iter().filter(|row| row.samples > 0) {
            finding.judged += 1;
            let scope = |target: &Ref| Ok(self.value(table, row, target));
            let detail = match expression
                .as_ref()
                .map_err(Clone::clone)
                .and_then(|test| Ok((test.holds(&scope)?, test)))
            {
                Ok((true, _)) => continue,
                Ok((false, test)) => {
                    let is_key = |name: &str| table.heading.keys.iter().any(|key| key.name == name);
                    let used = test.uses().iter().filter(|used| !is_key(&used.target.to_string()));
                    let shown =
                        used.map(|used| match Cell::from(&self.value(table, row, &used.target)) {
                            Cell::Missing => format!("{} is missing", used.target),
                            value => format!("{} is {value}", used.target),
                        });
                    shown.reduce(|all, next| format!("{all}, {next}")).unwrap_or("false".to_owned())
                }
                Err(error) => error.headline(),
            };
            finding.misses.push(format!("{}: {detail}", table.name_of(row)));
        }
        finding
    }

    fn refer(&self, table: &mut Table, reference: &Reference, within: Option<f64>) -> Finding {
        let limit = within.unwrap_or(f64::INFINITY);
        let mut finding = Finding::of_references(limit);
        let filter = reference.filter.as_deref().map(parse);
        let mut found = Vec::new();
        for (index, row) in table.rows.iter().enumerate().filter(|(_, row)| row.samples > 0) {
            let scope = |target: &Ref| Ok(self.value(table, row, target));
            match filter.as_ref().map(|test| test.as_ref().map_err(Clone::clone)?.holds(&scope)) {
                None | Some(Ok(true)) => {}
                Some(Ok(false)) => continue,
                Some(Err(error)) => {
                    finding.misses.push(format!("{}: {}", table.name_of(row), error.headline()))
                }
            }
            let is_for_row = |entry: &&IndexMap<String, Cell>| {
                let mut keys = table.heading.keys.iter().zip(&row.keys);
                keys.all(|(key, cell)| {
                    entry.get(&key.name).is_none_or(|wanted| wanted.agrees_with(cell))
                })
            };
            for entry in
                reference.entries.iter().filter(is_for_row).filter(|_| finding.misses.is_empty())
            {
                let figures =
                    table.heading.metrics.iter().map(|metric| entry.get(&metric.name)?.number());
                found.extend(
                    figures
                        .enumerate()
                        .filter_map(|(metric, figure)| Some((index, metric, figure?))),
                );
            }
        }
        table.warnings.extend(
            finding.misses.first().map(|miss| format!("a reference's `where` fails on {miss}")),
        );
        for &(row, position, figure) in &found {
            table.rows[row].references[position] = Some(figure);
            let (row, metric) = (&table.rows[row], &table.heading.metrics[position]);
            finding.judged += 1;
            let fault = match row.median(position) {
                Some(value) if !exceeds(metric.shortfall(value, figure), limit) => continue,
                Some(value) => format!(
                    "{}, {} of {}",
                    metric.show(value),
                    percent(value / figure),
                    metric.show(figure)
                ),
                None => "missing".to_owned(),
            };
            finding.misses.push(format!("{}: {} is {fault}", table.name_of(row), metric.name));
        }
        let note = reference
            .source
            .as_ref()
            .filter(|_| !found.is_empty())
            .map(|source| format!("reference: {source}"));
        table.notes.extend(
            note.filter(|note| !table.notes.contains(note)).into_iter().collect::<Vec<_>>(),
        );
        finding
    }
}

fn parse(source: &str) -> Result<Expression> {
    Expression::parse(source, &Place::whole("the record", source))
}

/// A row's metric beside the median of its peers: the rows that differ from it in one key only.
pub struct Standing {
    pub row: usize,
    pub metric: usize,
    pub median: f64,
    /// The fraction by which it is worse than the median. None if it has no value, unlike its peers.
    pub shortfall: Option<f64>,
}

/// Where each row stands among those that differ only in `over` and the keys zipped with it.
pub fn standings(table: &Table, over: &str) -> Vec<Standing> {
    let moving = table.heading.moving_with(over);
    let mut groups: IndexMap<Vec<&Cell>, Vec<usize>> = IndexMap::new();
    for (index, row) in table.rows.iter().enumerate().filter(|(_, row)| row.samples > 0) {
        let others = row.keys.iter().enumerate().filter(|(position, _)| !moving.contains(position));
        groups.entry(others.map(|(_, cell)| cell).collect()).or_default().push(index);
    }
    let mut all = Vec::new();
    for group in groups.values().filter(|group| group.len() > 1) {
        for (position, metric) in table.heading.metrics.iter().enumerate() {
            let values: Vec<Option<f64>> =
                group.iter().map(|row| table.rows[*row].median(position)).collect();
            let mut present: Vec<f64> = values.iter().flatten().copied().collect();
            // However many are dead, a rate of 0 is no measure for the living.
            if metric.better == Some(Better::Higher) && present.iter().any(|value| *value > 0.0) {
                present.retain(|value| *value != 0.0);
            }
            let Some(median) = Stat::Median.of(&present) else { continue };
            all.extend(group.iter().zip(values).map(|(&row, value)| Standing {
                row,
                metric: position,
                median,
                shortfall: value.map(|v| metric.shortfall(v, median)),
            }));
        }
    }
    all
}

impl Peers {
    /// Names each value of the key once, by its worst row.
    pub fn judge(&self, table: &Table) -> Finding {
        let mut finding = Finding::new(format!(
            "each {} within {} of the median",
            self.over,
            percent(self.within)
        ));
        let (heading, moving) = (&table.heading, table.heading.moving_with(&self.over));
        let size = |standing: &Standing| standing.shortfall.unwrap_or(f64::INFINITY);
        let mut behind: IndexMap<String, Vec<Standing>> = IndexMap::new();
        for standing in standings(table, &self.over) {
            finding.judged += 1;
            if exceeds(size(&standing), self.within) {
                let who = heading.describe(&table.rows[standing.row].keys, moving.iter().copied());
                behind.entry(who).or_default().push(standing);
            }
        }
        for (who, standings) in behind {
            let Some(worst) = standings.iter().max_by(|a, b| size(a).total_cmp(&size(b))) else {
                continue;
            };
            let (row, metric) = (&table.rows[worst.row], &heading.metrics[worst.metric]);
            let at = heading
                .describe(&row.keys, (0..row.keys.len()).filter(|key| !moving.contains(key)));
            let at = if at.is_empty() { at } else { format!(" at {at}") };
            let fault = match (row.median(worst.metric), worst.shortfall) {
                (Some(value), Some(by)) => {
                    format!("{}, {} worse than", metric.show(value), percent(by))
                }
                _ => "missing, beside".to_owned(),
            };
            let more = match standings.len() - 1 {
                0 => String::new(),
                more => format!(" (and {} more)", crate::text::count(more, "figure")),
            };
            let median = metric.show(worst.median);
            finding.misses.push(format!(
                "{who}: {}{at} is {fault} the median of {median}{more}",
                metric.name
            ));
        }
        for (position, metric) in heading.metrics.iter().enumerate().filter(|_| finding.judged > 0)
        {
            if table.rows.iter().all(|row| row.values[position].is_empty()) {
                finding.misses.push(format!("nothing to judge: no row has {}", metric.name));
            }
        }
        finding.or_nothing_judged(&format!("no two rows differ only in `{}`", self.over))
    }
}
