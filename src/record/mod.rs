//! A run's record: a folder of plain files that explains each number and can run again.

mod advice;
pub mod differences;
mod fleet;
mod reader;
pub mod snapshot;
mod tables;
mod writer;

use std::path::PathBuf;

use crate::error::Exit;
pub use crate::model::*;
use crate::table::Table;
use crate::text;
pub use fleet::host_folder;
pub use reader::{all_folders, find};
pub use writer::Recorder;

/// Where records go without `--out`.
pub const RESULTS: &str = "results";

pub struct Record {
    pub folder: PathBuf,
    pub run: Run,
    /// A `pipe` is writing it now.
    pub is_live: bool,
    /// For a run across a fleet, each machine's own part.
    pub hosts: Vec<Host>,
}

pub struct Host {
    pub name: String,
    /// Absent if nothing came back from it.
    pub record: Option<Record>,
    /// Why it did not finish.
    pub failure: Option<String>,
}

impl Record {
    /// Every table, judged by its gates. `within` stands in for the run's own `--within`.
    pub fn tables(&self, within: Option<f64>) -> Vec<Table> {
        match self.is_of_fleet() {
            true => self.fleet_tables(within.or(self.run.options.within)),
            false => self.run.tables(within),
        }
    }

    /// The folder's name, by which users know the run.
    pub fn name(&self) -> String {
        self.folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Whether the run is still going, was stopped by a signal, or was killed.
    pub fn is_incomplete(&self) -> bool {
        self.run.exit.is_none_or(|exit| exit > 128)
    }

    /// `ok`, `failed`, `wanting`, `running`, `submitted` or `incomplete`
    pub fn state(&self) -> &'static str {
        match self.run.exit {
            None if self.is_live => "running",
            None if self.run.job.as_ref().is_some_and(|job| job.state.is_none()) => "submitted",
            _ if self.is_incomplete() => "incomplete",
            Some(0) => "ok",
            Some(3) => "wanting",
            _ => "failed",
        }
    }

    /// How a command that shows these tables of the run should exit.
    pub fn verdict(&self, tables: &[Table]) -> Exit {
        let has_failed = self.is_of_fleet()
            && !matches!(self.fleet_exit(tables), Exit::Ok | Exit::Wanting)
            || !matches!(self.run.exit, Some(0 | 3))
            || self.run.failures().next().is_some();
        judge(tables).worst(if has_failed { Exit::Failed } else { Exit::Ok })
    }
}

/// The exit status that the tables alone call for.
pub fn judge(tables: &[Table]) -> Exit {
    if tables.iter().flat_map(|table| &table.rows).any(|row| !row.is_ok()) {
        Exit::Failed
    } else if tables
        .iter()
        .flat_map(|table| &table.findings)
        .any(|finding| !finding.misses.is_empty())
    {
        Exit::Wanting
    } else {
        Exit::Ok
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
        let values = crate::table::label(&self.variables).replace(' ', ",");
        format!("{stem}.{}-{}", self.point + 1, text::slug(&crate::secrets::mask(&values)))
    }
}
