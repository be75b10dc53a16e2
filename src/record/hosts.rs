//! The hosts of a run across a fleet, each of which has a record of its own.

use std::path::{Path, PathBuf};

use super::{Record, file_part};
use crate::error::Exit;
use crate::model::{HostEnd, Run};

pub struct Host {
    pub name: String,
    /// Absent if nothing came back from it.
    pub record: Option<Record>,
    /// Why it did not finish.
    pub failure: Option<String>,
}

pub fn host_folder(record: &Path, host: &str) -> PathBuf {
    record.join("hosts").join(file_part(host))
}

impl Host {
    /// `fleet` is the run of the record in `folder`.
    fn open(end: &HostEnd, fleet: &Run, folder: &Path) -> Host {
        let opened = Record::open_alone(&host_folder(folder, &end.name));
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
        Host { name: end.name.clone(), record: opened.ok(), failure }
    }

    pub fn run(&self) -> Option<&Run> {
        self.record.as_ref().map(|record| &record.run)
    }
}

impl Record {
    pub(super) fn open_hosts(&mut self) {
        self.hosts =
            self.run.hosts.iter().map(|end| Host::open(end, &self.run, &self.folder)).collect();
    }
}
