//! `pipe report`: one HTML page that needs no other file, no network and no script.

mod axis;
mod bars;
mod bisect;
mod chart;
mod curves;
mod duration;
mod fabric;
mod fleet;
mod history;
mod hosts;
mod inventory;
mod markup;
mod provenance;
mod section;
mod series;
mod summary;
mod telemetry;

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use maud::{DOCTYPE, PreEscaped, html};

use super::named::Named;
use crate::analysis::Assessment;
use crate::analysis::compare::{self, Compared, Comparison, DEFAULT_WITHIN, RunComparison};
use crate::analysis::history::{self as over_time, History};
use crate::model::{Run, Spec};
use crate::record::Record;
use crate::table::Table;
use crate::text;

/// One run in a report.
pub struct Reported {
    /// What the page calls it.
    pub label: String,
    pub record: Record,
    pub assessment: Assessment,
}

impl Reported {
    /// What ran on each machine, with the host's name if it is a fleet's.
    fn machines(&self) -> Vec<(Option<&str>, &Run)> {
        if self.record.hosts.is_empty() {
            return vec![(None, &self.record.run)];
        }
        self.record.hosts.iter().filter_map(|it| Some((Some(&*it.name), it.run()?))).collect()
    }

    /// Each table's spec by its name, from the first machine that has it.
    fn specs(&self) -> HashMap<String, &Spec> {
        let specs = self.machines().into_iter().rev().flat_map(|(_, run)| run.specs());
        specs.map(|spec| (spec.heading.name(), spec)).collect()
    }

    fn recipes(&self) -> IndexSet<&str> {
        let recipes = self.machines().into_iter().flat_map(|(_, run)| &run.recipes);
        recipes.chain(&self.record.run.recipes).map(|recipe| recipe.name.as_str()).collect()
    }
}

/// How the page judges changes.
pub struct PageTerms<'a> {
    /// A change of up to this counts as none. The default is that of `pipe compare` or `pipe history`.
    pub within: Option<f64>,
    pub is_strict: bool,
    /// With `--by`, the comparison within the one run.
    pub by_key: Option<&'a RunComparison>,
}

/// One table, in every run that has it.
struct Topic<'a> {
    /// Its element's id.
    anchor: String,
    /// The earliest first.
    versions: Vec<(&'a Reported, &'a Table)>,
    /// A later run of its whole recipe lacks it.
    is_gone: bool,
    /// What the findings of its latest run name.
    named: Named<'a>,
    spec: Option<&'a Spec>,
}

impl<'a> Topic<'a> {
    /// The latest run that has it.
    fn run(&self) -> &'a Reported {
        self.versions[self.versions.len() - 1].0
    }

    fn table(&self) -> &'a Table {
        self.versions[self.versions.len() - 1].1
    }
}

struct Report<'a> {
    /// The earliest first.
    runs: &'a [Reported],
    /// Those that are the last of some recipe or table, and so make the verdict.
    current: Vec<&'a Reported>,
    topics: Vec<Topic<'a>>,
    /// Each table's latest version against its first.
    comparison: Comparison,
    /// Why a table could not be compared.
    uncompared: Vec<String>,
    history: History,
    terms: &'a PageTerms<'a>,
}

impl<'a> Report<'a> {
    fn new(runs: &'a [Reported], terms: &'a PageTerms) -> Report<'a> {
        let mut versions: IndexMap<String, Vec<_>> = IndexMap::new();
        for run in runs.iter().rev() {
            for table in &run.assessment.tables {
                versions.entry(table.heading.name()).or_default().push((run, table));
            }
        }
        versions.values_mut().for_each(|versions| versions.reverse());
        let later =
            |run: &'a Reported| runs.iter().rev().take_while(move |it| !std::ptr::eq(*it, run));
        let mut specs_by_run = HashMap::new();
        let topic = |(at, versions): (usize, Vec<(&'a Reported, &'a Table)>)| {
            let (run, table) = versions[versions.len() - 1];
            let is_whole_recipe = |other: &Reported| {
                other.record.run.options.only.is_empty()
                    && other.recipes().contains(table.heading.recipe.as_str())
            };
            let is_gone = later(run).any(is_whole_recipe);
            let named = Named::in_table(table, &run.assessment);
            let specs = specs_by_run.entry(std::ptr::from_ref(run)).or_insert_with(|| run.specs());
            let spec = specs.get(&table.heading.name()).copied();
            Topic { anchor: format!("table-{}", at + 1), versions, is_gone, named, spec }
        };
        let topics: Vec<Topic> = versions.into_values().enumerate().map(topic).collect();
        let is_current = |run: &&'a Reported| {
            let is_repeated = |name| later(run).any(|other| other.recipes().contains(name));
            later(run).next().is_none()
                || topics.iter().any(|topic| !topic.is_gone && std::ptr::eq(topic.run(), *run))
                || !run.recipes().into_iter().all(is_repeated)
        };
        let current = runs.iter().filter(is_current).collect();

        let (mut compared, mut uncompared) = (Vec::new(), Vec::new());
        for topic in topics.iter().filter(|topic| topic.versions.len() > 1 || topic.is_gone) {
            let new = (!topic.is_gone).then(|| topic.table());
            match compare::between(&[topic.versions[0].1], new.as_slice()) {
                Ok(tables) => compared.extend(tables),
                Err(error) => uncompared.push(error.headline()),
            }
        }
        let comparison = Comparison::new(compared, terms.within.unwrap_or(DEFAULT_WITHIN));
        let mut history = history::judge(runs, terms.within.unwrap_or(over_time::DEFAULT_WITHIN));
        history.is_strict = terms.is_strict;
        Report { runs, current, topics, comparison, uncompared, history, terms }
    }

    /// The comparison that the page shows.
    fn changes(&self) -> &Comparison {
        self.terms.by_key.map_or(&self.comparison, |runs| &runs.comparison)
    }

    /// What the old side of that comparison is.
    fn old_side(&self) -> &str {
        let Some(runs) = self.terms.by_key else { return "the first run" };
        let baseline = runs.comparison.tables.iter().find_map(|it| it.baseline.as_deref());
        baseline.unwrap_or("the first value")
    }

    /// One table's part of that comparison.
    fn compared(&self, topic: &Topic) -> impl Iterator<Item = &Compared> {
        let name = topic.table().heading.name();
        self.changes().tables.iter().filter(move |table| table.heading.name() == name)
    }
}

/// The page for these runs, of which there is at least one, the earliest first.
pub fn page(runs: &[Reported], title: Option<&str>, terms: &PageTerms) -> String {
    let report = Report::new(runs, terms);
    let names: IndexSet<&str> = report.current.iter().map(|run| &*run.record.run.name).collect();
    let title = title.map_or_else(|| Vec::from_iter(names).join(", "), String::from);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) " · pipe report" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { main {
                div class="certificate" {
                    (summary::write(&report, &title))
                    @for run in report.current.iter().rev() { (inventory::write(run)) }
                }
                @for topic in &report.topics { (section::write(&report, topic)) }
                (provenance::runs(&report))
                @for run in report.current.iter().rev() { (provenance::evidence_section(run)) }
                footer {
                    "Made by pipe " (env!("CARGO_PKG_VERSION")) ". "
                    "A figure is the median of its executions, and times are in UTC."
                }
            } }
        }
    };
    // Marks of direction in users' text would turn round the figures that follow.
    page.0.replace(|c| c != '\n' && text::acts_on_terminal(c), " ") + "\n"
}
