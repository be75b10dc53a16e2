//! Finds the logs of a run.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use crate::error::{Error, Result};
use crate::exec::Label;
use crate::model::{HOST, HOSTS, HostGroup, StepId, label};
use crate::record::{self, Record};

pub struct Log {
    pub step: Label,
    pub path: PathBuf,
    pub has_failed: bool,
}

/// A step, or some of its points, as a user names them: `gemm` or `gemm[m=8]`.
struct Wanted<'a> {
    step: &'a str,
    values: &'a str,
}

impl<'a> Wanted<'a> {
    fn parse(text: &'a str) -> Wanted<'a> {
        let (step, rest) = text.split_once('[').unwrap_or((text, ""));
        Wanted { step, values: rest.strip_suffix(']').unwrap_or(rest) }
    }

    /// `host=a` is also in `hosts=a,b`.
    fn matches(&self, step: &Label) -> bool {
        let mut pairs: Vec<String> = step.variables.iter().map(|pair| label([pair])).collect();
        if let Some(hosts) = step.variables.get(HOSTS) {
            pairs.extend(HostGroup::from_cell(hosts).names().map(|host| label([(HOST, host)])));
        }
        // A value may have spaces in it.
        let words: HashSet<&str> = pairs.iter().flat_map(|pair| pair.split_whitespace()).collect();
        step.name == self.step && self.values.split_whitespace().all(|word| words.contains(word))
    }
}

/// The run and the step that two arguments mean. One alone is a step of the latest run, unless it
/// names a run.
pub fn run_and_step(
    first: Option<String>,
    second: Option<String>,
) -> Result<(Record, Option<String>)> {
    let is_step = |name: &String| {
        if second.is_some() || Path::new(name).is_dir() {
            return false;
        }
        let wanted = Wanted::parse(name);
        let is_in_latest = Record::find(None)
            .is_ok_and(|latest| all(&latest).iter().any(|it| wanted.matches(&it.step)));
        is_in_latest || !name.contains('/') && record::find(Some(name.as_ref())).is_err()
    };
    let (run, step) =
        if first.as_ref().is_some_and(is_step) { (None, first) } else { (first, second) };
    Ok((Record::find(run.as_deref().map(Path::new))?, step))
}

/// The logs of one step, or of all.
pub fn find(record: &Record, step: Option<&str>) -> Result<Vec<Log>> {
    let mut logs = all(record);
    let Some(step) = step else { return Ok(logs) };
    let known: IndexSet<String> = logs.iter().map(|log| log.step.name.clone()).collect();
    logs.retain(|log| Wanted::parse(step).matches(&log.step));
    if logs.is_empty() {
        return Err(Error::unknown("step with a log", step, known).during(record.name()));
    }
    Ok(logs)
}

/// Each log that has anything in it.
fn all(record: &Record) -> Vec<Log> {
    let (run, mut logs) = (&record.run, Vec::new());
    let mut add = |id: &StepId, path: Option<&String>, failure: &Option<String>| {
        if let Some(path) = path {
            let path = record.folder.join(path);
            logs.push(Log { step: Label::for_step(id), path, has_failed: failure.is_some() });
        }
    };
    run.sources.iter().for_each(|source| add(&source.id, source.log.as_ref(), &source.failure));
    run.builds.iter().for_each(|build| add(&build.id, build.log.as_ref(), &build.failure));
    for execution in &run.executions {
        add(&execution.id, Some(&execution.stdout), &execution.failure);
        add(&execution.id, Some(&execution.stderr), &execution.failure);
    }
    let known: HashSet<PathBuf> = logs.iter().map(|log| log.path.clone()).collect();
    logs.extend(without_events(record, &known));

    for host in &record.hosts {
        for mut log in host.record.iter().flat_map(all) {
            log.step.add_host(&host.name);
            logs.push(log);
        }
    }
    logs.retain(|log| log.path.metadata().is_ok_and(|file| file.len() > 0));
    logs
}

/// The logs of services, cleanups, links to hosts and steps that were killed, which only their files'
/// names tell apart.
fn without_events(record: &Record, known: &HashSet<PathBuf>) -> Vec<Log> {
    let files = std::fs::read_dir(record.folder.join("logs")).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> =
        files.map(|entry| entry.path()).filter(|path| !known.contains(path)).collect();
    paths.sort();

    let mut logs = Vec::new();
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut recipes = record.run.recipes.iter();
        let rest = recipes
            .find_map(|recipe| name.strip_prefix(&format!("{}.", record::file_part(&recipe.name))));
        let step = rest.unwrap_or(&name).split('.').next().unwrap_or_default();
        let is_link_of = |host: &str| name == format!("{}.log", record::file_part(host));
        let has_failed = record.run.failures().any(|(id, _)| id.step == step)
            || record.run.job.iter().any(|job| step == "slurm" && job.failure.is_some())
            || record.hosts.iter().any(|host| host.failure.is_some() && is_link_of(&host.name));
        logs.push(Log { step: Label::named(step), path, has_failed });
    }
    logs
}
