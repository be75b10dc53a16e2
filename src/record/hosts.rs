//! The hosts of a run across a fleet, each of which has a record of its own.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{Record, file_part};
use crate::error::Exit;
use crate::model::{HostEnd, HostGroup, Run};

pub struct HostRecord {
    pub name: String,
    /// Absent if nothing came back from it.
    pub record: Option<Record>,
    /// Why it did not finish.
    pub failure: Option<String>,
    /// The run that its results come from, if a retest has kept them.
    pub earlier_run: Option<String>,
}

pub fn host_folder(record: &Path, host: &str) -> PathBuf {
    record.join("hosts").join(file_part(host))
}

impl HostRecord {
    /// `fleet` is the run of the record in `folder`.
    fn open(end: &HostEnd, fleet: &Run, folder: &Path) -> HostRecord {
        let mut opened = Record::open_alone(&host_folder(folder, &end.name));
        if let Some(record) = opened.as_mut().ok().filter(|_| !fleet.searches.is_empty()) {
            super::stopped::add_finished_rounds(record, fleet);
        }
        let is_whole = opened.as_ref().is_ok_and(|record| !record.is_incomplete());
        let was_stopped = matches!(end.exit.map(Exit::from_code), None | Some(Exit::Signal(_)));
        let is_cut_short = !is_whole && was_stopped;
        let of_job =
            fleet.job.as_ref().and_then(|job| job.failure.as_ref()).filter(|_| is_cut_short);
        let failure = match (&end.failure, of_job, &opened) {
            (Some(own), Some(job), _) => Some(format!("{job} ({own})")),
            (Some(cause), ..) | (_, Some(cause), _) => Some(cause.clone()),
            (.., Err(error)) if !is_cut_short => Some(error.headline()),
            _ => None,
        };
        HostRecord {
            name: end.name.clone(),
            record: opened.ok(),
            failure,
            earlier_run: end.earlier_run.clone(),
        }
    }

    pub fn run(&self) -> Option<&Run> {
        self.record.as_ref().map(|record| &record.run)
    }
}

impl Record {
    pub(super) fn open_hosts(&mut self) {
        let open = |end| HostRecord::open(end, &self.run, &self.folder);
        self.hosts = self.run.hosts.iter().map(open).collect();
        let ran_now = self.run.hosts.iter().filter(|host| host.earlier_run.is_none());
        let ran_now: HashSet<&str> = ran_now.map(|host| host.name.as_str()).collect();
        for host in self.hosts.iter_mut().filter(|host| host.earlier_run.is_some()) {
            if let Some(record) = &mut host.record {
                drop_work_with(&ran_now, record);
            }
        }
    }
}

/// Forgets what a host has done together with any of `others`, which have been repaired since. A
/// retest of 0.1.0 ran steps across nodes on only some of the hosts.
fn drop_work_with(others: &HashSet<&str>, record: &mut Record) {
    let is_current = |group: Option<HostGroup>| {
        group.is_none_or(|it| !it.names().any(|name| others.contains(name)))
    };
    let run = &mut record.run;
    let had_failures = run.failures().next().is_some();
    run.executions.retain(|execution| is_current(execution.id.hosts()));
    run.faults.retain(|fault| is_current(fault.id.hosts()));
    for spec in run.recipes.iter_mut().flat_map(|recipe| &mut recipe.tables) {
        if let Some(key) = spec.hosts_key() {
            spec.points.retain(|point| is_current(Some(HostGroup::from_cell(&point.keys[key]))));
        }
    }
    if had_failures && run.failures().next().is_none() && run.exit == Some(Exit::Failed.code()) {
        run.exit = Some(Exit::Ok.code());
    }
}
