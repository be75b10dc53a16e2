//! `pipe run --resume` for a fleet that was stopped once a search had begun. Its rounds so far stand, and
//! all other steps run again.

use std::path::Path;

use super::earlier::mismatch;
use crate::analysis::work::defects;
use crate::analysis::{Criteria, assess};
use crate::error::{Error, Result};
use crate::model::{Event, Run, RunState};
use crate::record::{self, Record, Recorder};

/// The record, if it has a search.
pub fn find(run: &Path) -> Result<Option<Record>> {
    Ok(Some(Record::find(Some(run))?).filter(|record| !record.run.searches.is_empty()))
}

/// The hosts to ask a scheduler for. An error says why the run cannot go on.
pub fn hosts(record: &Record) -> Result<Vec<String>> {
    let name = record.name();
    let has_lost_its_job = record.run.job.as_ref().is_some_and(|job| job.failure.is_some());
    match record.state() {
        RunState::Running | RunState::Queued => {
            return Err(Error::usage(format!("{name} is still running")));
        }
        RunState::Done | RunState::Failed if !has_lost_its_job => {
            return Err(Error::usage(format!("cannot resume {name}: it has come to its end"))
                .help("--retest measures the hosts that did not pass"));
        }
        _ if record.run.retest.is_some() => {
            return Err(Error::usage(format!("cannot resume {name}: it is a retest"))
                .help("start that retest again"));
        }
        _ => {}
    }
    // After a resume that could not get its hosts, only the topology has their names.
    let names = Vec::from_iter(record.run.hosts.iter().map(|host| host.name.clone()));
    Ok(if names.is_empty() { record.run.topology.keys().cloned().collect() } else { names })
}

/// `now` is what a new run would start with.
pub(super) fn reopen(record: Record, now: &Run) -> Result<Recorder> {
    if record.run.bundle != now.bundle {
        return Err(mismatch("resume", &record.name(), "its recipes or sources have changed"));
    }
    let defects = defects::known_after(&record, &assess(&record, Criteria::default()));
    let mut own = Record::open_events(&record.folder)?;
    own.run.options.within = now.options.within;
    own.run.options.strict |= now.options.strict;
    let recorder = Recorder::resume(own)?;
    for host in &record.run.hosts {
        record::set_aside(&record::host_folder(&recorder.folder, &host.name))?;
    }
    recorder.emit(Event::Restart { defects })?;
    Ok(recorder)
}
