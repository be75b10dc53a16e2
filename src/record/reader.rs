//! Finds and opens records.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{RESULTS, Record};
use crate::error::{Context, Error, Exit, Result};
use crate::files;
use crate::model::{EVENTS, Event, FORMAT, Run, SUMMARY};

/// What every format has.
#[derive(Deserialize)]
struct Versioned {
    #[serde(default)]
    format: u32,
}

/// What a run is found by.
#[derive(Deserialize)]
struct RunStart {
    #[serde(default)]
    started: jiff::Timestamp,
    #[serde(default)]
    name: String,
    #[serde(default)]
    recipes: Vec<RecipeName>,
}

#[derive(Deserialize)]
struct RecipeName {
    name: String,
}

/// What a record says before anything has run.
fn head(folder: &Path) -> Option<RunStart> {
    match File::open(folder.join(EVENTS)) {
        Ok(events) => serde_json::from_str(&BufReader::new(events).lines().next()?.ok()?).ok(),
        Err(_) => serde_json::from_slice(&fs::read(folder.join(SUMMARY)).ok()?).ok(),
    }
}

fn is_record(folder: &Path) -> bool {
    folder.join(EVENTS).exists() || folder.join(SUMMARY).exists()
}

/// The records under `results/`, the oldest first.
pub fn all_folders() -> Vec<PathBuf> {
    folders_in(Path::new(RESULTS))
}

/// The records in a folder, the oldest first.
pub fn folders_in(results: &Path) -> Vec<PathBuf> {
    let started = |folder: &PathBuf| Some(head(folder)?.started);
    let modified = |folder: &PathBuf| folder.metadata().ok()?.modified().ok()?.try_into().ok();
    let mut folders = Vec::from_iter(files::list(results).filter(|path| is_record(path)));
    folders.sort_by_cached_key(|folder| {
        (started(folder).or_else(|| modified(folder)), folder.clone())
    });
    folders
}

/// The folder that `name` means: a record's folder or its name, else the latest run of the recipe
/// of that name, and with no name the latest run of all.
pub fn find(name: Option<&Path>) -> Result<PathBuf> {
    let Some(name) = name.filter(|name| *name != Path::new("latest") || is_record(name)) else {
        let none = || {
            Error::usage(format!("there is no run in ./{RESULTS}"))
                .help("name a run's folder, or make one with `pipe run`")
        };
        return all_folders().pop().ok_or_else(none);
    };
    let parent = name.parent().filter(|_| name.ends_with(SUMMARY) || name.ends_with(EVENTS));
    let places = [
        parent.map_or(name.to_owned(), |parent| Path::new(".").join(parent)),
        Path::new(RESULTS).join(name),
    ];
    if let Some(folder) = places.iter().find(|folder| is_record(folder)) {
        return Ok(folder.clone());
    }
    let text = name.to_string_lossy();
    match latest_of_recipe(&text) {
        Some(found) => Ok(found),
        None if places.iter().any(|place| place.exists()) => Err(Error::usage(format!(
            "{text} is not a run's record: it has no {EVENTS} or {SUMMARY}"
        ))),
        None => {
            Err(Error::usage(format!("there is no run `{text}`")).help("`pipe runs` lists them"))
        }
    }
}

/// The latest run of this name, or else the latest that a recipe of this name was a part of.
fn latest_of_recipe(name: &str) -> Option<PathBuf> {
    let folders = all_folders();
    let latest = |is_it: &dyn Fn(RunStart) -> bool| {
        folders.iter().rfind(|folder| head(folder).is_some_and(is_it)).cloned()
    };
    latest(&|run| run.name == name)
        .or_else(|| latest(&|run| run.recipes.iter().any(|recipe| recipe.name == name)))
}

impl Record {
    pub fn find(name: Option<&Path>) -> Result<Record> {
        Record::open(&find(name)?)
    }

    /// Reads the summary of a run that has ended, and otherwise its events.
    pub fn open(folder: &Path) -> Result<Record> {
        let mut record = Record::open_alone(folder)?;
        record.open_hosts();
        Ok(record)
    }

    /// Whether a `pipe` is writing the record in `folder` now.
    pub fn is_being_written(folder: &Path) -> bool {
        !folder.join(SUMMARY).exists()
            && File::open(folder.join(EVENTS)).is_ok_and(|file| crate::lock::is_held(&file, 0))
    }

    /// Without the records of its hosts.
    pub fn open_alone(folder: &Path) -> Result<Record> {
        Record::open_from(folder, true)
    }

    /// From its events alone, to which a resumed run adds. After a full disk, the summary can have more.
    pub fn open_events(folder: &Path) -> Result<Record> {
        Record::open_from(folder, false)
    }

    fn open_from(folder: &Path, may_use_summary: bool) -> Result<Record> {
        let read = || {
            let folder = fs::canonicalize(folder).cannot("find", folder)?;
            let (events, summary) = (folder.join(EVENTS), folder.join(SUMMARY));
            // Before reading, so that a run that ends meanwhile is not taken for a killed one.
            let is_live = Record::is_being_written(&folder);
            let has_summary = may_use_summary && summary.exists();
            let run = if has_summary { read_summary(&summary) } else { read_events(&events) }?;
            check(&run)?;
            Ok(Record { is_live: is_live && run.exit.is_none(), folder, run, hosts: Vec::new() })
        };
        read().map_err(|error: Error| {
            error
                .during(format!("cannot open the run {}", files::shown(folder)))
                .with_exit(Exit::Usage)
        })
    }
}

fn parse<'a, T: Deserialize<'a>>(text: &'a [u8], place: &str) -> Result<T> {
    serde_json::from_slice(text).map_err(|error| match error {
        _ if text.trim_ascii().is_empty() => Error::failed(format!("{place} is empty")),
        _ if error.is_eof() => Error::failed(format!("{place} is cut off")),
        _ => Error::failed(format!("{place} is damaged: {error}")),
    })
}

/// Comes before all else, as a later format may not parse.
fn check_format(text: &[u8], place: &str) -> Result<()> {
    match parse::<Versioned>(text, place)?.format {
        1..=FORMAT => Ok(()),
        0 => Err(Error::failed("it states no format, so it is not a record of pipe's")),
        format => Err(Error::failed(format!(
            "it has format {format}, and this pipe reads up to format {FORMAT}"
        ))
        .help("a newer pipe reads it")),
    }
}

fn read_summary(path: &Path) -> Result<Run> {
    let text = fs::read(path).cannot("read", path)?;
    check_format(&text, SUMMARY).and_then(|()| parse(&text, SUMMARY)).map_err(|mut error| {
        if path.with_file_name(EVENTS).exists() {
            let help = format!("without that file, the run is read from its {EVENTS}");
            error.problems[0].help.get_or_insert(help);
        }
        error
    })
}

fn read_events(path: &Path) -> Result<Run> {
    let text = fs::read(path).cannot("read", path)?;
    let first = text.split(|byte| *byte == b'\n').next().unwrap_or_default();
    check_format(first, EVENTS)?;
    let mut run = Run::default();
    // A last line without its end was being written when the run was killed.
    for (index, line) in text.split_inclusive(|byte| *byte == b'\n').enumerate() {
        if index == 0 || line.ends_with(b"\n") {
            run.apply(parse::<Event>(line, &format!("{EVENTS}:{}", index + 1))?);
        }
    }
    Ok(run)
}

/// Refuses a record whose rows do not fit its tables, or whose paths lead out of it.
fn check(run: &Run) -> Result<()> {
    if run.recipes.is_empty() {
        return Err(Error::failed("it names no recipe"));
    }
    for spec in run.recipes.iter().flat_map(|recipe| &recipe.tables) {
        let heading = &spec.heading;
        let own = run.executions.iter().filter(|execution| execution.id.recipe == heading.recipe);
        let mut rows = own.filter_map(|execution| execution.rows.get(&heading.step));
        if rows.any(|rows| !rows.fit(heading))
            || spec.points.iter().any(|point| point.keys.len() != heading.keys.len())
        {
            let name = heading.name();
            return Err(Error::failed(format!("the rows of {name} do not fit its columns")));
        }
    }
    let of_executions = run
        .executions
        .iter()
        .flat_map(|each| [&each.stdout, &each.stderr].into_iter().chain(&each.folder));
    let of_sources = run.sources.iter().flat_map(|source| source.copy.iter().chain(&source.log));
    let of_builds = run.builds.iter().flat_map(|build| &build.log);
    let of_recipes = run.recipes.iter().map(|recipe| &recipe.copy);
    let mut paths = of_executions.chain(of_sources).chain(of_builds).chain(of_recipes);
    match paths.find(|path| files::inner_path(path).is_err()) {
        Some(path) => Err(Error::failed(format!("it names a file outside its folder, {path}"))),
        None => Ok(()),
    }
}
