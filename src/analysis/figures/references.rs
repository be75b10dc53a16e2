//! Sets a table's figures beside the published ones. With a limit they are a gate.

use std::collections::{HashMap, HashSet};
use std::f64::consts::SQRT_2;

use indexmap::IndexMap;

use super::{asserts, gaps};
use crate::analysis::finding::{Finding, Kind, Severity, and_more};
use crate::analysis::moves::{self, Moves};
use crate::analysis::noise::{LARGE_GAP, Noise, USUAL_LIMIT, exceeds, is_rounding};
use crate::analysis::remarks::{self, Gate};
use crate::model::{Cell, KeyRole, Reference, Spec, label};
use crate::table::Table;
use crate::template::Ref;
use crate::text::percent;

type ReferenceRow = IndexMap<String, Cell>;

/// Published figures come from other machines, and often from other programs.
const PUBLISHED_LIMIT: f64 = 0.10;

/// In a table of a few rows, a loss of so many standard errors counts, though few executions show them.
const SURE_SCORE: f64 = 8.0;

/// The limits that make a gate of a table's references.
#[derive(Clone, Copy)]
pub struct Limits {
    /// `--within`
    pub flag: Option<f64>,
    /// The `within` of the suite that uses the recipe. It gives way to `--within` and `--baseline`.
    pub of_suite: Option<f64>,
    /// How many hosts have such a table.
    pub hosts: usize,
}

impl Limits {
    pub fn for_one_host(flag: Option<f64>) -> Limits {
        Limits { flag, of_suite: None, hosts: 1 }
    }
}

fn gate(within: f64) -> Gate {
    Gate::new(format!("within {} of the reference", percent(within)))
}

/// The miss of `--within` on a run to which no reference applies.
pub fn none_applies(table: &mut Table, within: f64, is_fleet: bool) -> Vec<Finding> {
    let no_peer = if is_fleet { ", and no host or pair has a peer" } else { "" };
    gate(within)
        .close(table, &format!("no reference applies to this machine and these params{no_peer}"))
}

/// Gives the rows their references. `gpu_model` is the model that these were chosen for.
pub fn judge(
    spec: &Spec,
    table: &mut Table,
    limits: Limits,
    gpu_model: Option<&str>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for reference in &spec.gates.references {
        let matches = Matches::find(spec, reference, table, gpu_model);
        let within = limits.flag.or(limits.of_suite.filter(|_| !reference.is_baseline));
        let limit =
            within.unwrap_or(if reference.is_baseline { USUAL_LIMIT } else { PUBLISHED_LIMIT });
        let noise = (reference.is_baseline && within.is_none())
            .then(|| BaselineNoise::new(table, &matches.figures, limits.hosts));
        let mut gate = gate(limit);
        let (mut shown, mut unsure) = (Vec::new(), Vec::new());
        let mut miss = |line: String, finding: Finding| match within {
            Some(_) => gate.miss(line, finding),
            None => shown.push(finding),
        };

        if let Some(error) = &matches.error {
            let evidence = format!("a reference's `where` fails on {error}");
            let note = Finding::note(Kind::Reference, evidence);
            remarks::warn_of_each(table, [&note]);
            miss(error.clone(), note.in_table(table));
        }
        if let Some(evidence) = matches.unmeasured(spec, reference, table) {
            // Whether a published row was asked for is not known, but a baseline's hosts had it.
            let severity = if reference.is_baseline { Severity::Suspect } else { Severity::Note };
            let finding = Finding::new(Kind::Missing, severity, &evidence);
            remarks::warn_of_each(table, [&finding]);
            miss(evidence, finding.in_table(table));
        }
        for published in &matches.figures {
            let Published { row, metric, figure } = *published;
            table.rows[row].references.resize(spec.heading.metrics.len(), None);
            table.rows[row].references[metric] = Some(figure);
            let row = &table.rows[row];
            let shortfall =
                row.median(metric).map(|it| spec.heading.metrics[metric].shortfall(it, figure));
            let is_short = shortfall.is_none_or(|shortfall| exceeds(shortfall, limit));
            let may_be_noise = noise.as_ref().zip(shortfall).filter(|_| is_short);
            let may_be_noise =
                may_be_noise.is_some_and(|(it, by)| it.explains(table, published, by));
            if may_be_noise && row.samples == 1 {
                let note =
                    Finding::behind(Kind::Warning, table, row, metric, figure, "the reference");
                let evidence =
                    format!("{}, which may be noise: --repeat 3 would tell", note.evidence);
                unsure.push(Finding { severity: Severity::Note, evidence, ..note });
            }
            let is_behind = is_short && !may_be_noise;
            let finding = if is_behind {
                Some(Finding::behind(Kind::Reference, table, row, metric, figure, "the reference"))
            } else {
                gaps::in_figure(table, row, metric)
            };
            if let Some(finding) = finding {
                miss(finding.on_its_part(), finding);
            }
        }

        if let Some(source) = reference.source.as_ref().filter(|_| !matches.figures.is_empty()) {
            table.add_note(format!("reference: {source}"));
        }
        if within.is_some() {
            gate.count(matches.figures.len());
            findings.extend(gate.close(table, "no row has a published figure"));
        }
        findings.extend(shown);
        findings.extend(remarks::warn_of_first(table, unsure).into_iter().take(1));
    }
    findings
}

#[derive(Clone, Copy)]
struct Published {
    row: usize,
    metric: usize,
    figure: f64,
}

impl Published {
    fn move_since(&self, table: &Table) -> Option<f64> {
        let now = table.rows[self.row].median(self.metric)?;
        moves::size(&table.heading.metrics[self.metric], self.figure, now)
    }
}

/// What a table shows of the noise between it and a baseline.
struct BaselineNoise {
    /// For each metric, the moves of its rows and the noise of one execution.
    by_metric: Vec<(Option<Moves>, Option<Noise>)>,
    /// How many figures are judged, on all hosts.
    figures: usize,
}

impl BaselineNoise {
    fn new(table: &Table, figures: &[Published], hosts: usize) -> BaselineNoise {
        let metrics = table.heading.metrics.len();
        let of_metric = |metric: usize| {
            let own = figures.iter().filter(|figure| figure.metric == metric);
            let moves = Vec::from_iter(own.filter_map(|figure| figure.move_since(table)));
            let repeats = table.rows.iter().map(|row| row.values[metric].as_slice());
            (Moves::new(&moves, hosts * metrics), Noise::from_repeats(repeats))
        };
        BaselineNoise {
            by_metric: (0..metrics).map(of_metric).collect(),
            figures: hosts * figures.len(),
        }
    }

    /// A few figures from one execution show no noise, so only a large loss counts among them.
    fn explains(&self, table: &Table, published: &Published, shortfall: f64) -> bool {
        let row = &table.rows[published.row];
        let values = &row.values[published.metric];
        let Some(size) = published.move_since(table) else { return false };
        if row.median(published.metric).is_some_and(|it| is_rounding(it, published.figure)) {
            return true;
        }
        let (moves, repeats) = &self.by_metric[published.metric];
        let noise = Noise::largest([*repeats, Noise::from_repeats([values.as_slice()])]);
        // The baseline is taken to be as noisy as this run.
        let noise = noise.map(|it| it.in_median(values.len()).times(SQRT_2));
        let by_repeats = noise.map(|noise| {
            let is_large = noise.score(size) > SURE_SCORE;
            is_large && moves.is_none()
                || noise.with_heavy_tails(values.len()).rules_out(size, self.figures)
        });
        let by_rows = moves.as_ref().map(|moves| {
            moves.stands_out(size) || moves.shared(USUAL_LIMIT).is_some_and(|shared| shared > 0.0)
        });
        match (by_repeats, by_rows) {
            (None, None) => !exceeds(shortfall, LARGE_GAP),
            _ => by_repeats != Some(true) && by_rows != Some(true),
        }
    }
}

/// Which rows a reference has figures for.
#[derive(Default)]
struct Matches {
    figures: Vec<Published>,
    /// The positions of the entries whose keys some row has.
    used: HashSet<usize>,
    /// The first row on which `where` could not be evaluated, and why.
    error: Option<String>,
}

impl Matches {
    fn find(spec: &Spec, reference: &Reference, table: &Table, gpu_model: Option<&str>) -> Matches {
        let index = RowIndex::new(spec, &reference.entries);
        let filter = reference.filter.as_deref().map(asserts::parse);
        let mut matches = Matches::default();
        for (position, row) in table.rows.iter().enumerate().filter(|(_, row)| row.samples > 0) {
            let entries = index.entries_for(&row.keys);
            matches.used.extend(&entries);
            let scope = |target: &Ref| Ok(asserts::value(spec, table, row, target));
            match filter
                .as_ref()
                .map_or(Ok(true), |test| test.as_ref().map_err(Clone::clone)?.holds(&scope))
            {
                Ok(true) if row.gpu_model.as_deref() == gpu_model => {}
                Ok(_) => continue,
                Err(error) => {
                    matches.error = Some(format!("{}: {}", table.name_of(row), error.headline()));
                    break;
                }
            }
            for entry in entries.into_iter().map(|entry| &reference.entries[entry]) {
                for (metric, about) in spec.heading.metrics.iter().enumerate() {
                    if let Some(figure) = entry.get(&about.name).and_then(Cell::number) {
                        matches.figures.push(Published { row: position, metric, figure });
                    }
                }
            }
        }
        matches
    }

    /// Names the published rows that the table lacks. One that no point of the sweep could give was
    /// not asked for, and a failed point is told of elsewhere.
    fn unmeasured(&self, spec: &Spec, reference: &Reference, table: &Table) -> Option<String> {
        if self.error.is_some() || table.rows.iter().any(|row| !row.is_ok()) {
            return None;
        }
        let could_give = |planned: &[Cell], entry: &ReferenceRow| {
            let agrees = |key: usize| match entry.get(&spec.heading.keys[key].name) {
                // A host with fewer GPUs than the baseline's has not chosen to have fewer.
                _ if reference.is_baseline && table.roles[key] == KeyRole::Gpu => true,
                Some(wanted) => planned[key] == Cell::Missing || wanted.agrees_with(&planned[key]),
                None => true,
            };
            (0..planned.len()).all(agrees)
        };
        let unused =
            reference.entries.iter().enumerate().filter(|(entry, _)| !self.used.contains(entry));
        let lacking: Vec<&ReferenceRow> = unused
            .map(|(_, entry)| entry)
            .filter(|entry| spec.points.iter().any(|point| could_give(&point.keys, entry)))
            .collect();
        let first = lacking.first()?;
        let keys = spec.heading.keys.iter();
        let keys = label(keys.filter_map(|key| Some((&key.name, key.show(first.get(&key.name)?)))));
        let others = and_more(lacking.len() - 1, "figure");
        Some(format!("{keys} has a reference, and was not measured{others}"))
    }
}

/// Finds the entries for a row without going through them all.
struct RowIndex<'a> {
    spec: &'a Spec,
    entries: &'a [ReferenceRow],
    /// For each set of keys that entries give, the entries by their values of those keys.
    by_keys: HashMap<Vec<usize>, HashMap<Vec<Cell>, Vec<usize>>>,
}

impl<'a> RowIndex<'a> {
    fn new(spec: &'a Spec, entries: &'a [ReferenceRow]) -> RowIndex<'a> {
        let mut index = RowIndex { spec, entries, by_keys: HashMap::new() };
        for (position, entry) in entries.iter().enumerate() {
            let keys = spec.heading.keys.iter().enumerate();
            let (keys, cells) =
                keys.filter_map(|(at, key)| Some((at, plain(entry.get(&key.name)?)))).unzip();
            index.by_keys.entry(keys).or_default().entry(cells).or_default().push(position);
        }
        index
    }

    fn entries_for(&self, row: &[Cell]) -> Vec<usize> {
        let mut found: Vec<usize> = Vec::new();
        for (keys, entries) in &self.by_keys {
            let cells: Vec<Cell> = keys.iter().map(|key| plain(&row[*key])).collect();
            found.extend(entries.get(&cells).into_iter().flatten());
        }
        found.retain(|entry| {
            let mut keys = self.spec.heading.keys.iter().zip(row);
            keys.all(|(key, cell)| {
                self.entries[*entry].get(&key.name).is_none_or(|it| it.agrees_with(cell))
            })
        });
        found.sort_unstable();
        found
    }
}

/// One form for all the cells that can agree, such as `8` and `"8"`, or `1`, `true` and `"True"`.
fn plain(cell: &Cell) -> Cell {
    match cell {
        Cell::Flag(flag) => Cell::Whole(i64::from(*flag)),
        Cell::Text(text) => match text.to_lowercase().parse::<bool>() {
            Ok(flag) => Cell::Whole(i64::from(flag)),
            Err(_) => Cell::read(text, None),
        },
        other => other.clone(),
    }
}
