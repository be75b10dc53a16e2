//! What a retest's record takes over from the run that it tests again.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::exec::Replay;
use crate::model::{Retest, Source, Topology};
use crate::{files, record};

pub struct Earlier {
    pub retest: Retest,
    /// The folder of each host that does not run again.
    pub kept: Vec<(String, PathBuf)>,
    /// What its hosts have used, with the copies of `files` by their full paths.
    pub sources: Vec<Source>,
    pub bundle: Option<String>,
    pub topology: Topology,
}

impl Earlier {
    pub fn commits(&self) -> Replay {
        let clones = self.sources.iter().filter(|source| source.copy.is_none());
        Replay { sources: clones.cloned().collect(), ..Replay::default() }
    }

    pub fn commits_and_files(&self) -> Replay {
        Replay { sources: self.sources.clone(), ..Replay::default() }
    }

    /// Refuses to send the hosts anything but what the others have measured.
    pub fn check_bundle(&self, id: &str) -> Result<()> {
        if self.bundle.as_deref().is_none_or(|own| own == id) || self.kept.is_empty() {
            return Ok(());
        }
        let why = "its recipes or sources have changed, and its record cannot restore them";
        Err(mismatch("retest", &self.retest.of, why))
    }

    pub fn copy_hosts_to(&self, record: &Path) -> Result<()> {
        for (name, from) in &self.kept {
            let to = record::host_folder(record, name);
            files::create_folder(&to).and_then(|()| files::copy_tree(from, &to))?;
        }
        Ok(())
    }
}

pub fn mismatch(verb: &str, run: &str, why: &str) -> Error {
    Error::usage(format!("cannot {verb} {run}: {why}"))
        .help("old and new results would not go together; start a new run")
}
