//! A run's record: a folder of plain files that explains each number and can run again.

pub mod files_read;
mod hosts;
mod reader;
pub mod snapshot;
mod stopped;
mod writer;

use std::path::PathBuf;

use crate::model::{Run, RunState, StepId};
use crate::text;
pub use hosts::{HostRecord, host_folder};
pub use reader::{all_folders, find, folders_in};
pub use stopped::set_aside;
pub use writer::Recorder;

/// Where records go without `--out`.
pub const RESULTS: &str = "results";

pub struct Record {
    pub folder: PathBuf,
    pub run: Run,
    /// A `pipe` is writing it now.
    pub is_live: bool,
    /// For a run across a fleet, each machine's own part.
    pub hosts: Vec<HostRecord>,
}

impl Record {
    /// The folder's name, by which users know the run.
    pub fn name(&self) -> String {
        self.folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn state(&self) -> RunState {
        RunState::from_run(&self.run, self.is_live)
    }

    /// Whether the run is still going, was stopped by a signal, or was killed.
    pub fn is_incomplete(&self) -> bool {
        !self.state().has_ended()
    }

    pub fn is_of_fleet(&self) -> bool {
        self.run.job.is_some() || !self.run.hosts.is_empty()
    }

    /// What ran on each machine that has a record. A fleet that has none gives its own.
    pub fn runs(&self) -> Vec<&Run> {
        let of_hosts: Vec<&Run> = self.hosts.iter().filter_map(HostRecord::run).collect();
        if of_hosts.is_empty() { vec![&self.run] } else { of_hosts }
    }
}

/// A name as part of a file's name: itself where that is safe, and still distinct where not.
pub fn file_part(name: &str) -> String {
    let slug = text::slug(name);
    let is_safe =
        !name.is_empty() && !name.starts_with(['.', '-']) && slug == name.replace('.', "_");
    if is_safe {
        name.to_owned()
    } else {
        format!("{}-{}", slug.trim_start_matches('-'), &text::digest(name)[..8])
    }
}

impl StepId {
    /// `RECIPE.STEP`, and for a swept step the point's number and values.
    pub fn file_stem(&self) -> String {
        let stem = format!("{}.{}", file_part(&self.recipe), file_part(&self.step));
        if self.variables.is_empty() {
            return stem;
        }
        let values = crate::model::label(&self.variables).replace(' ', ",");
        format!("{stem}.{}-{}", self.point + 1, text::slug(&crate::secrets::mask(&values)))
    }
}
