//! Sorts the figures of records into series.

use indexmap::IndexMap;

use super::counters::{PartCollector, Parts};
use super::detect::Detected;
use super::scope::{Scope, is_given_fewer_gpus};
use super::series::{Identity, Series, SeriesRun, TableHistory, TrackedFigure};
use crate::analysis::Part;
use crate::analysis::groups::{Groups, grouped_by};
use crate::analysis::lineup::{self, Level};
use crate::analysis::machine::Machine;
use crate::analysis::tables::single::summarize;
use crate::model::{Cell, Key, KeyRole, Metric, Recipe, Run, RunState, tidy};
use crate::record::Record;
use crate::table::{Row, Table};

/// The key that tells apart the GPUs of one serial number, by the start of their UUIDs.
const GPU: &str = "gpu";
const UUID_LENGTH: usize = 16;

/// Takes the figures out of records, which then need not be kept. They must come in order of time.
#[derive(Default)]
pub struct Collector {
    scope: Scope,
    series: IndexMap<Identity, Collected>,
    /// The part that each host of a fleet has in a series.
    of_hosts: IndexMap<(Identity, String), Collected>,
    parts: PartCollector,
}

/// What the records hold, before it is judged.
pub struct Collection {
    pub scope: Scope,
    /// Those that have a figure, with those of each host of a fleet.
    pub series: Vec<Series>,
    pub parts: Parts,
}

/// What one machine has measured of one recipe.
struct Measured<'a> {
    machine: &'a Machine<'a>,
    run: &'a Run,
    recipe: &'a Recipe,
    tables: Vec<Table>,
}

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
    pub fn new(scope: Scope) -> Collector {
        Collector { scope, ..Collector::default() }
    }

    /// Adds the tables of those recipes that are `wanted`. A fleet gives the median of its like hosts.
    pub fn add(&mut self, record: &Record, wanted: &dyn Fn(&Run, &Recipe) -> bool) {
        if matches!(record.state(), RunState::Running | RunState::Queued)
            || record.run.bisect.is_some()
        {
            return;
        }
        let mut machines = Machine::all(record);
        // The hosts that a retest has kept are in the history already.
        machines.retain(|machine| machine.earlier_run.is_none());
        let is_wanted = |run: &Run| run.recipes.iter().any(|recipe| wanted(run, recipe));
        let read = Vec::from_iter(machines.iter().filter(|it| it.run.is_some_and(is_wanted)));
        self.parts.add(record, &read, &self.scope);

        let mut alike: IndexMap<Identity, Vec<Measured>> = IndexMap::new();
        for machine in &machines {
            let Some(run) = machine.run else { continue };
            for recipe in run.recipes.iter().filter(|it| !it.tables.is_empty() && wanted(run, it)) {
                let tables = recipe.tables.iter().map(|spec| summarize(run, spec)).collect();
                let own = Measured { machine, run, recipe, tables };
                let identity = self.identity_for(&own);
                let host = (identity.clone(), machine.name.to_owned());
                let is_in_fleet = machines.len() > 1 || self.of_hosts.contains_key(&host);
                if is_in_fleet && !matches!(self.scope, Scope::Serial(_)) {
                    let scope = Scope::Host(machine.name.to_owned());
                    self.of_hosts.entry(host).or_default().add_run(record, &[&own], &scope);
                }
                if self.scope.has_machine(machine) {
                    alike.entry(identity).or_default().push(own);
                }
            }
        }
        let followed = machines.iter().find(|machine| self.scope.has_machine(machine));
        let mut blank = SeriesRun::new(record);
        match (&self.scope, followed) {
            (Scope::All, _) => {}
            (_, Some(machine)) => drop(blank.hosts.insert(machine.name.to_owned())),
            (_, None) => return,
        }
        let measured = Vec::from_iter(alike.keys().map(|identity| identity.recipe.clone()));
        for name in asked_recipes(record, wanted).filter(|name| !measured.contains(name)) {
            self.add_gap(&blank, name);
        }
        self.add_dropped_recipes(&record.run, &blank);
        for (identity, machines) in alike {
            let collected = self.series.entry(identity).or_default();
            collected.add_run(record, &Vec::from_iter(&machines), &self.scope);
        }
    }

    /// A host that has lost a GPU stays in its series, and so does a followed GPU in any host.
    fn identity_for(&self, Measured { machine, run, recipe, .. }: &Measured) -> Identity {
        let own = Identity::new(run, recipe);
        if matches!(self.scope, Scope::Serial(_)) {
            return Identity { cpu: String::new(), gpu_count: 1, ..own };
        } else if is_given_fewer_gpus(run) {
            return own;
        }
        let had_more = |(other, collected): &(&Identity, &Collected)| {
            (&other.recipe, &other.set, &other.cpu) == (&own.recipe, &own.set, &own.cpu)
                && other.gpu_count > own.gpu_count
                && (own.gpu.is_none() || other.gpu == own.gpu)
                && collected.runs.iter().any(|entry| entry.hosts.contains(machine.name))
        };
        self.series.iter().find(had_more).map_or(own.clone(), |(earlier, _)| earlier.clone())
    }

    /// A run that never got to a recipe is a gap in that recipe's latest series.
    fn add_gap(&mut self, blank: &SeriesRun, recipe: &str) {
        let own = self.series.iter_mut().filter(|(identity, _)| identity.recipe == recipe);
        let latest = own.map(|(_, it)| it).max_by_key(|it| it.runs.last().map(|entry| entry.time));
        if let Some(Collected { runs, tables, .. }) = latest {
            let failed_tables = tables.keys().map(|(step, _)| step.clone()).collect();
            runs.push(SeriesRun { failed_tables, only_tables: None, ..blank.clone() });
        }
    }

    /// A run of a whole suite that no longer has one of its recipes has lost that recipe's figures.
    fn add_dropped_recipes(&mut self, run: &Run, blank: &SeriesRun) {
        let suites =
            Vec::from_iter(run.recipes.iter().filter_map(|it| Some(&it.suites.last()?.name)));
        for (identity, collected) in self.series.iter_mut().filter(|_| run.options.only.is_empty())
        {
            let is_asked =
                run.has_recipe(&identity.recipe) || run.left_out.contains_key(&identity.recipe);
            if !is_asked && collected.suite.as_ref().is_some_and(|name| suites.contains(&name)) {
                collected.runs.push(blank.clone());
            }
        }
    }

    pub fn finish(self) -> Collection {
        let whole = self.series.into_iter().map(|(identity, it)| (identity, None, it));
        let of_hosts =
            self.of_hosts.into_iter().map(|((identity, host), it)| (identity, Some(host), it));
        let mut all = Vec::new();
        for (identity, host, Collected { runs, tables, .. }) in whole.chain(of_hosts) {
            let mut series = Series { identity, host, runs, tables: Vec::new(), has_ended: false };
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
        Collection { series: all, parts: self.parts.finish(&self.scope), scope: self.scope }
    }
}

/// The `wanted` recipes of a run that did not pass, and that may so have failed to reach them.
fn asked_recipes<'a>(
    record: &'a Record,
    wanted: &'a dyn Fn(&Run, &Recipe) -> bool,
) -> impl Iterator<Item = &'a String> {
    let run = &record.run;
    let has_no_answer = !matches!(run.exit, Some(0));
    let recipes = run.recipes.iter().filter(move |recipe| has_no_answer && wanted(run, recipe));
    let is_left_out =
        |name: &&String| run.left_out.contains_key(*name) && !run.membership(name).optional;
    recipes.map(|recipe| &recipe.name).chain(run.members.keys().filter(is_left_out))
}

/// Rows by their keys, which are the same on like hosts.
type Rows<'a> = (Vec<Key>, Groups<Vec<Cell>, &'a Row>);

/// The rows of one table, as each of its hosts has it.
fn rows_of_hosts<'a>(tables: &[&'a Table]) -> Rows<'a> {
    let (heading, common) = (&tables[0].heading, tables[0].common_keys());
    let alike = tables.iter().filter(|table| table.heading == *heading);
    let rows = grouped_by(alike.flat_map(|table| &table.rows), |row| {
        common.iter().map(|key| row.keys[*key].clone()).collect()
    });
    (common.iter().map(|key| heading.keys[*key].clone()).collect(), rows)
}

/// The rows of the GPUs in the scope, whatever their numbers on this machine.
fn rows_of_gpus<'a>(table: &'a Table, measured: &Measured, scope: &Scope) -> Rows<'a> {
    let Measured { machine, run, recipe, .. } = measured;
    let plain = table.keys_without(&[KeyRole::Host, KeyRole::Gpu, KeyRole::BusId]);
    let mut rows: Groups<Vec<Cell>, &Row> = Groups::default();
    for row in &table.rows {
        let gpu = match (Part::in_row(table, row), &machine.gpus[..]) {
            (Some(Part::Gpu(gpu)), _) => machine.find_gpu(&gpu),
            (None, [only]) if run.gpu_recipes.contains(&recipe.name) => Some(only),
            _ => None,
        };
        let Some(gpu) = gpu.map(|it| &it.identity).filter(|it| scope.has_gpu(it)) else { continue };
        let name = gpu.uuid.as_deref().or(gpu.bus_id.as_deref()).unwrap_or_default();
        let name = Cell::Text(String::from_iter(name.chars().take(UUID_LENGTH)).into());
        let cells = [name].into_iter().chain(plain.iter().map(|key| row.keys[*key].clone()));
        rows.entry(cells.collect()).or_default().push(row);
    }
    let keys = plain.iter().map(|key| table.heading.keys[*key].clone());
    ([Key { name: GPU.to_owned(), unit: None }].into_iter().chain(keys).collect(), rows)
}

impl Collected {
    fn add_run(&mut self, record: &Record, machines: &[&Measured], scope: &Scope) {
        let is_of_one_host = *scope != Scope::All && record.is_of_fleet();
        let mut entry = SeriesRun { is_of_one_host, ..SeriesRun::new(record) };
        let mut steps: IndexMap<&str, Vec<&Table>> = IndexMap::new();
        for Measured { machine, run, recipe, tables } in machines {
            entry.hosts.insert(machine.name.to_owned());
            let sources = run.sources.iter().filter(|source| source.id.recipe == recipe.name);
            entry.commits.extend(sources.filter_map(|source| source.commit.clone()));
            // What hosts measure together is in the record of the first, and says little of that one.
            let is_own = |table: &&Table| table.key_with(KeyRole::Hosts).is_none();
            for table in tables.iter().filter(|table| *scope == Scope::All || is_own(table)) {
                steps.entry(&table.heading.step).or_default().push(table);
            }
        }
        self.suite = machines[0].recipe.suites.last().map(|suite| suite.name.clone());
        for (step, tables) in &steps {
            if tables.iter().flat_map(|table| &table.rows).any(|row| !row.is_ok()) {
                entry.failed_tables.insert(step.to_string());
            }
            if let Some(asked) = &mut entry.only_tables {
                asked.insert(step.to_string());
            }
            let rows = match scope {
                Scope::Serial(_) => rows_of_gpus(tables[0], machines[0], scope),
                _ => rows_of_hosts(tables),
            };
            self.add_table(tables[0], rows);
        }
        self.runs.push(entry);
    }

    /// Adds one table of the next run.
    fn add_table(&mut self, Table { heading, .. }: &Table, (keys, rows): Rows) {
        let names = keys.iter().map(|key| key.name.clone()).collect();
        let figures = self.tables.entry((heading.step.clone(), names)).or_default();
        for (cells, rows) in rows {
            for (position, metric) in heading.metrics.iter().enumerate() {
                let Some(level) = Level::pooled(&rows, position, 1.0) else { continue };
                let name = (cells.clone(), metric.name.clone());
                let figure = figures.entry(name).or_insert_with(|| TrackedFigure {
                    keys: keys.iter().cloned().zip(cells.clone()).collect(),
                    metric: metric.clone(),
                    values: Vec::new(),
                    detected: Detected::default(),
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
