//! Reads the records of a history.

use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};

use super::planning;
use crate::analysis::history::{Collector, History, Objection, Scope, Series, SeriesRun};
use crate::analysis::{Criteria, Finding, Judgement, Verdict, assess, differences};
use crate::error::{Error, Exit, Result};
use crate::model::{Recipe, Run};
use crate::record::{self, Record};

pub struct HistoryRequest {
    /// A recipe's or a suite's name, or its file.
    pub recipe: Option<PathBuf>,
    pub results: PathBuf,
    /// Earlier runs are left out.
    pub since: Option<PathBuf>,
    pub scope: Scope,
    pub table: Option<String>,
    pub metrics: Vec<String>,
    pub within: f64,
    pub is_strict: bool,
}

pub struct Read {
    pub history: History,
    /// Why each record that was left out could not be read.
    pub unreadable: Vec<Error>,
}

pub fn read(request: &HistoryRequest) -> Result<Read> {
    let mut folders = record::folders_in(&request.results);
    if folders.is_empty() {
        return Err(Error::usage(format!("there is no run in {}", request.results.display()))
            .help("name the folder that holds the records with --results"));
    }
    if let Some(since) = &request.since {
        folders.drain(..position_of(since, &folders)?);
    }
    let (mut collector, mut unreadable) = (Collector::new(request.scope.clone()), Vec::new());
    let (mut recipes, mut hosts) = (IndexSet::new(), IndexSet::new());
    let file = request.recipe.as_ref().and_then(|file| file.canonicalize().ok());
    let is_wanted = |run: &Run, recipe: &Recipe| {
        request.recipe.as_deref().is_none_or(|name| is_named(name, file.as_deref(), run, recipe))
    };
    let mut is_latest_unread = false;
    for folder in &folders {
        let opened = Record::open(folder);
        is_latest_unread = opened.is_err();
        match opened {
            Ok(record) => {
                recipes.extend(record.run.recipes.iter().map(|recipe| recipe.name.clone()));
                hosts.extend(record.hosts.iter().map(|host| host.name.clone()));
                hosts.extend(record.run.text_fact("host.name").map(String::from));
                collector.add(&record, &is_wanted);
            }
            Err(error) => unreadable.push(error),
        }
    }
    let mut collection = collector.finish();
    if collection.series.iter().all(|it| it.host.is_some()) && collection.parts.all.is_empty() {
        return Err(match (request.recipe.as_ref().map(|name| stem(name)), &request.scope) {
            (Some(name), _) if !recipes.contains(&name) => {
                Error::unknown("recipe", &name, &recipes)
            }
            (_, Scope::Host(name)) if !hosts.contains(name) => Error::unknown("host", name, &hosts),
            (_, Scope::Serial(number)) => Error::usage(format!(
                "none of these runs has read a GPU with the serial {number}"
            ))
            .help("`pipe health` lists a host's serials. A run with --no-telemetry reads none"),
            _ => Error::failed("none of these runs gave a figure")
                .help("`pipe runs` says how each ended"),
        });
    }
    choose(&mut collection.series, request)?;
    if request.table.is_some() || !request.metrics.is_empty() {
        collection.parts.all.iter_mut().for_each(|part| part.gains.clear());
    }
    let mut history = History::new(collection, request.within, &between);
    history.is_strict = request.is_strict;
    if is_latest_unread {
        let text = "the latest record cannot be read".to_owned();
        history.objections.push(Objection::new(Verdict::Unknown, text));
    }
    let of_runs = objections_of_latest_runs(&history)?;
    history.objections.extend(of_runs);
    Ok(Read { history, unreadable })
}

/// The latest runs that did not pass for a reason that bears on their series.
fn objections_of_latest_runs(history: &History) -> Result<Vec<Objection>> {
    // By the record, and the host there that a scope is about.
    let mut by_run: IndexMap<(&Path, &str), Vec<&Series>> = IndexMap::new();
    for series in history.series.iter().filter(|series| !series.has_ended) {
        if let Some(latest) = series.runs.last() {
            let host = latest.hosts.first().filter(|_| history.scope != Scope::All);
            by_run.entry((&latest.folder, host.map_or("", |it| it))).or_default().push(series);
        }
    }
    // Records of `pipe health` have no series.
    if let Some((folder, host)) = history.parts.latest.as_ref().filter(|_| by_run.is_empty()) {
        by_run.insert((folder, host), Vec::new());
    }
    let mut objections = Vec::new();
    for ((folder, host), series) in by_run {
        let record = Record::open(folder)?;
        let is_of_series = |finding: &Finding| match (&finding.table, &finding.recipe) {
            _ if series.is_empty() => true,
            (Some(name), _) => {
                series.iter().any(|it| it.tables.iter().any(|table| it.name_of(table) == *name))
            }
            (None, Some(name)) => series.iter().any(|it| it.identity.recipe == *name),
            (None, None) => true,
        };
        let mut findings = assess(&record, Criteria::default()).findings;
        findings.retain(|finding| finding.exit() != Exit::Ok && is_of_series(finding));
        findings.retain(|finding| history.scope.has_finding(finding, host));
        if let Some(worst) = findings.first() {
            objections.push(Objection {
                judgement: Judgement::worst(findings.iter().map(Finding::judgement)),
                text: format!("{} did not pass: {}", record.name(), worst.on_its_part()),
            });
        }
    }
    Ok(objections)
}

fn between(series: &Series, old: &SeriesRun, new: &SeriesRun) -> Vec<differences::Difference> {
    let open = |run: &SeriesRun| match run.host_in_fleet() {
        Some(host) => Record::open(&record::host_folder(&run.folder, host)),
        None => Record::open(&run.folder),
    };
    match (open(old), open(new)) {
        (Ok(old), Ok(new)) => differences::in_recipe(&old, &new, &series.identity.recipe),
        _ => Vec::new(),
    }
}

fn stem(name: &Path) -> String {
    let name = name.file_name().unwrap_or_default().to_string_lossy();
    name.strip_suffix(".toml").unwrap_or(&name).to_owned()
}

/// `file` is the full path of `name`, if there is such a file.
fn is_named(name: &Path, file: Option<&Path>, run: &Run, recipe: &Recipe) -> bool {
    let (name, path) = (stem(name), recipe.path.as_deref().map(Path::new));
    recipe.name == name
        || run.name == name
        || recipe.suites.iter().any(|suite| suite.name == name)
        || file.is_some() && path == file
}

fn position_of(run: &Path, folders: &[PathBuf]) -> Result<usize> {
    let by_name = folders.iter().position(|folder| folder.file_name() == Some(run.as_os_str()));
    if let Some(position) = by_name {
        return Ok(position);
    } else if run == Path::new("latest") {
        return Ok(folders.len() - 1);
    }
    let wanted = record::find(Some(run))?.canonicalize().ok();
    let position = folders.iter().position(|folder| folder.canonicalize().ok() == wanted);
    position.ok_or_else(|| {
        Error::usage(format!("{} is not among the runs of this history", run.display()))
    })
}

/// Keeps only the table and the metrics that were asked for.
fn choose(all: &mut Vec<Series>, request: &HistoryRequest) -> Result<()> {
    if let Some(name) = &request.table {
        let steps: Vec<String> =
            all.iter().flat_map(|it| &it.tables).map(|it| it.step.clone()).collect();
        for series in all.iter_mut() {
            let recipe = &series.identity.recipe;
            series.tables.retain(|table| planning::names_table(name, recipe, &table.step));
        }
        if all.iter().all(|series| series.tables.is_empty()) {
            return Err(Error::unknown("table", name, steps));
        }
    }
    let known = all.iter().flat_map(Series::figures).map(|figure| &figure.metric);
    planning::check_metrics(&request.metrics, known)?;
    for series in all.iter_mut().filter(|_| !request.metrics.is_empty()) {
        for table in &mut series.tables {
            table.figures.retain(|figure| request.metrics.contains(&figure.metric.name));
        }
        series.tables.retain(|table| !table.figures.is_empty());
    }
    all.retain(|series| !series.tables.is_empty());
    Ok(())
}
