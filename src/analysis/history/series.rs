//! Sorts the figures of records into series: one recipe with its settings, on one kind of machine.

use std::collections::BTreeMap;
use std::path::PathBuf;

use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;
use serde::Serialize;

use super::detect::Detected;
use crate::analysis::lineup::{self, Level};
use crate::analysis::tables::single::summarize;
use crate::model::{Cell, Key, Metric, Recipe, Run, RunState, label, tidy};
use crate::record::Record;
use crate::table::Table;

/// What the runs of a series have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Identity {
    pub recipe: String,
    /// The `--set` values, less any that chooses a commit.
    pub set: BTreeMap<String, String>,
    pub cpu: String,
    pub gpu: Option<String>,
    pub gpu_count: usize,
}

impl Identity {
    fn new(run: &Run, recipe: &Recipe) -> Identity {
        let own_sources = || run.sources.iter().filter(|source| source.id.recipe == recipe.name);
        // A revision can be the value itself, or such as `v{{ version }}`.
        let chooses_commit = |value: &str| {
            let mut revisions = own_sources().filter_map(|source| source.revision.as_deref());
            revisions.any(|revision| {
                revision == value
                    || value.len() > 2 && revision.contains(value) && !is_hash(revision)
            })
        };
        let of_suites = recipe.suites.iter().flat_map(|suite| &suite.set);
        let set = of_suites.chain(&recipe.set).filter(|(_, value)| !chooses_commit(value));
        Identity {
            recipe: recipe.name.clone(),
            set: set.map(|(name, value)| (name.clone(), value.clone())).collect(),
            cpu: run.text_fact("cpu.model").unwrap_or_default().to_owned(),
            gpu: run.text_fact("gpu.name").map(String::from),
            gpu_count: run.facts.get("gpu.count").and_then(|count| count.as_usize()).unwrap_or(0),
        }
    }

    /// `nccl algo=Ring`
    pub fn work(&self) -> String {
        format!("{} {}", self.recipe, label(&self.set)).trim_end().to_owned()
    }

    /// `8 × NVIDIA H100, AMD EPYC 9654`
    pub fn machine(&self) -> String {
        match &self.gpu {
            Some(gpu) => format!("{} × {gpu}, {}", self.gpu_count, self.cpu),
            None => self.cpu.clone(),
        }
    }
}

fn is_hash(revision: &str) -> bool {
    revision.len() >= 7 && revision.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// One run of a series.
#[derive(Clone)]
pub struct SeriesRun {
    pub name: String,
    pub folder: PathBuf,
    pub time: Timestamp,
    pub hosts: IndexSet<String>,
    pub commits: IndexSet<String>,
    /// The tables of which some row has failed or never ran.
    pub failed_tables: IndexSet<String>,
    /// With `--only`, the tables that it was asked for.
    pub only_tables: Option<IndexSet<String>>,
}

impl SeriesRun {
    fn new(record: &Record) -> SeriesRun {
        SeriesRun {
            name: record.name(),
            folder: record.folder.clone(),
            time: record.run.started,
            hosts: IndexSet::new(),
            commits: IndexSet::new(),
            failed_tables: IndexSet::new(),
            only_tables: (!record.run.options.only.is_empty()).then(IndexSet::new),
        }
    }
}

/// One metric of one row, over the runs of a series.
pub struct TrackedFigure {
    pub keys: Vec<(Key, Cell)>,
    /// As the latest run that has the figure describes it.
    pub metric: Metric,
    /// One for each run. It is absent where the run failed or lacks the figure.
    pub values: Vec<Option<f64>>,
    pub detected: Detected,
}

impl TrackedFigure {
    /// `size=8 GiB op=sum`
    pub fn row(&self) -> String {
        let known = self.keys.iter().filter(|(_, cell)| *cell != Cell::Missing);
        label(known.map(|(key, cell)| (&key.name, key.show(cell))))
    }
}

pub struct TableHistory {
    pub step: String,
    pub figures: Vec<TrackedFigure>,
}

pub struct Series {
    pub identity: Identity,
    /// The earliest first.
    pub runs: Vec<SeriesRun>,
    pub tables: Vec<TableHistory>,
    /// It is no longer run, and so is shown and not judged.
    pub has_ended: bool,
}

impl Series {
    /// `RECIPE.STEP`
    pub fn name_of(&self, table: &TableHistory) -> String {
        format!("{}.{}", self.identity.recipe, table.step)
    }

    pub fn figures(&self) -> impl Iterator<Item = &TrackedFigure> {
        self.tables.iter().flat_map(|table| &table.figures)
    }
}

/// Takes the figures out of records, which then need not be kept. They must come in order of time.
#[derive(Default)]
pub struct Collector(IndexMap<Identity, Collected>);

#[derive(Default)]
struct Collected {
    /// The suite that its latest run was of.
    suite: Option<String>,
    runs: Vec<SeriesRun>,
    /// By the table's step and the names of its keys.
    tables: IndexMap<(String, Vec<String>), Figures>,
}

/// By the row's keys and the metric's name.
type Figures = IndexMap<(Vec<Cell>, String), TrackedFigure>;

impl Collector {
    /// Adds the tables of those recipes that are `wanted`. A fleet gives the median of its like hosts.
    pub fn add(&mut self, record: &Record, wanted: &dyn Fn(&Run, &Recipe) -> bool) {
        if matches!(record.state(), RunState::Running | RunState::Queued) {
            return;
        }
        let mut alike: IndexMap<Identity, Vec<(&Run, &Recipe)>> = IndexMap::new();
        let mut runs = record.runs();
        // The hosts that a retest has kept are in the history already.
        let kept = record.hosts.iter().filter(|host| host.earlier_run.is_some());
        for kept in kept.filter_map(|host| host.run()) {
            runs.retain(|run| !std::ptr::eq(*run, kept));
        }
        for run in runs.into_iter().filter(|run| run.bisect.is_none()) {
            for recipe in run.recipes.iter().filter(|it| !it.tables.is_empty() && wanted(run, it)) {
                alike.entry(self.identity_for(run, recipe)).or_default().push((run, recipe));
            }
        }
        let measured = Vec::from_iter(alike.keys().map(|identity| identity.recipe.clone()));
        for name in asked_recipes(record, wanted).filter(|name| !measured.contains(name)) {
            self.add_gap(record, name);
        }
        self.add_dropped_recipes(record);
        for (identity, machines) in alike {
            let suite = machines[0].1.suites.last().map(|suite| suite.name.clone());
            let mut entry = SeriesRun::new(record);
            let mut tables: IndexMap<&str, Vec<Table>> = IndexMap::new();
            for (run, recipe) in machines {
                entry.hosts.extend(run.text_fact("host.name").map(String::from));
                let sources = run.sources.iter().filter(|source| source.id.recipe == recipe.name);
                entry.commits.extend(sources.filter_map(|source| source.commit.clone()));
                for spec in &recipe.tables {
                    tables.entry(&spec.heading.step).or_default().push(summarize(run, spec));
                }
            }
            let collected = self.0.entry(identity).or_default();
            collected.suite = suite;
            for (step, of_hosts) in &tables {
                if of_hosts.iter().flat_map(|table| &table.rows).any(|row| !row.is_ok()) {
                    entry.failed_tables.insert(step.to_string());
                }
                if let Some(asked) = &mut entry.only_tables {
                    asked.insert(step.to_string());
                }
                collected.add_table(of_hosts);
            }
            collected.runs.push(entry);
        }
    }

    /// A host that has lost a GPU stays in its series. One that was told to use fewer has not lost any.
    fn identity_for(&self, run: &Run, recipe: &Recipe) -> Identity {
        let own = Identity::new(run, recipe);
        let is_restricted = run.variables.keys().any(|name| name.ends_with("_VISIBLE_DEVICES"))
            || run.options.fact.iter().any(|(name, _)| name.starts_with("gpu."));
        let Some(host) = run.text_fact("host.name").filter(|_| !is_restricted) else { return own };
        let had_more = |(other, collected): &(&Identity, &Collected)| {
            (&other.recipe, &other.set, &other.cpu) == (&own.recipe, &own.set, &own.cpu)
                && other.gpu_count > own.gpu_count
                && (own.gpu.is_none() || other.gpu == own.gpu)
                && collected.runs.iter().any(|entry| entry.hosts.contains(host))
        };
        self.0.iter().find(had_more).map_or(own.clone(), |(earlier, _)| earlier.clone())
    }

    /// A run that never got to a recipe is a gap in that recipe's latest series.
    fn add_gap(&mut self, record: &Record, recipe: &str) {
        let own = self.0.iter_mut().filter(|(identity, _)| identity.recipe == recipe);
        let latest = own.map(|(_, it)| it).max_by_key(|it| it.runs.last().map(|entry| entry.time));
        if let Some(Collected { runs, tables, .. }) = latest {
            let failed_tables = tables.keys().map(|(step, _)| step.clone()).collect();
            runs.push(SeriesRun { failed_tables, only_tables: None, ..SeriesRun::new(record) });
        }
    }

    /// A run of a whole suite that no longer has one of its recipes has lost that recipe's figures.
    fn add_dropped_recipes(&mut self, record: &Record) {
        let run = &record.run;
        let suites =
            Vec::from_iter(run.recipes.iter().filter_map(|it| Some(&it.suites.last()?.name)));
        for (identity, collected) in self.0.iter_mut().filter(|_| run.options.only.is_empty()) {
            let is_asked =
                run.has_recipe(&identity.recipe) || run.left_out.contains_key(&identity.recipe);
            if !is_asked && collected.suite.as_ref().is_some_and(|name| suites.contains(&name)) {
                collected.runs.push(SeriesRun::new(record));
            }
        }
    }

    /// The series that have a figure.
    pub fn finish(self) -> Vec<Series> {
        let mut all = Vec::new();
        for (identity, Collected { runs, tables, .. }) in self.0 {
            let mut series = Series { identity, runs, tables: Vec::new(), has_ended: false };
            for ((step, _), figures) in
                tables.into_iter().filter(|(_, figures)| !figures.is_empty())
            {
                let mut figures: Vec<TrackedFigure> = figures.into_values().collect();
                figures.iter_mut().for_each(|figure| figure.values.resize(series.runs.len(), None));
                series.tables.push(TableHistory { step, figures });
            }
            if !series.tables.is_empty() {
                all.push(series);
            }
        }
        all
    }
}

/// The `wanted` recipes of a run that did not pass, and that may so have failed to reach them.
fn asked_recipes<'a>(
    record: &'a Record,
    wanted: &'a dyn Fn(&Run, &Recipe) -> bool,
) -> impl Iterator<Item = &'a String> {
    let run = &record.run;
    let has_no_answer = run.bisect.is_none() && !matches!(run.exit, Some(0));
    let recipes = run.recipes.iter().filter(move |recipe| has_no_answer && wanted(run, recipe));
    let is_left_out =
        |name: &&String| run.left_out.contains_key(*name) && !run.membership(name).optional;
    recipes.map(|recipe| &recipe.name).chain(run.members.keys().filter(is_left_out))
}

impl Collected {
    /// Adds one table of the next run, as each of its hosts has it.
    fn add_table(&mut self, of_hosts: &[Table]) {
        let (heading, common) = (&of_hosts[0].heading, of_hosts[0].common_keys());
        let alike = of_hosts.iter().filter(|table| table.heading == *heading);
        let rows = lineup::group(alike.flat_map(|table| &table.rows), |row| {
            common.iter().map(|key| row.keys[*key].clone()).collect()
        });
        let names = common.iter().map(|key| heading.keys[*key].name.clone()).collect();
        let figures = self.tables.entry((heading.step.clone(), names)).or_default();
        for (cells, rows) in rows {
            for (position, metric) in heading.metrics.iter().enumerate() {
                let Some(level) = Level::pooled(&rows, position, 1.0) else { continue };
                let keys = common.iter().map(|key| heading.keys[*key].clone());
                let figure =
                    figures.entry((cells.clone(), metric.name.clone())).or_insert_with(|| {
                        TrackedFigure {
                            keys: keys.zip(cells.clone()).collect(),
                            metric: metric.clone(),
                            values: Vec::new(),
                            detected: Detected::default(),
                        }
                    });
                if figure.metric != *metric {
                    figure.change_to(metric);
                }
                figure.values.resize(self.runs.len(), None);
                figure.values.push(Some(level.median));
            }
        }
    }
}

impl TrackedFigure {
    /// Earlier values in a unit that cannot be converted become gaps.
    fn change_to(&mut self, metric: &Metric) {
        let factor = lineup::unit_factor(&self.metric.unit, &metric.unit);
        for value in &mut self.values {
            *value = value.zip(factor).map(|(value, factor)| tidy(value * factor));
        }
        self.metric = metric.clone();
    }
}
