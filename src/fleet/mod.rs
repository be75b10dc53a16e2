//! Many machines: the same engine on each, reached through OpenSSH or Slurm.
//!
//! One process, the head, opens a link to each host: the input and output of `ssh` or `srun`. Over
//! it a shell script starts `pipe node`, which runs the recipes and sends its record back as it
//! grows. The head is the user's `pipe`, or with `sbatch` the job's first process.

mod boot;
mod coordinator;
pub mod head;

mod mirror;
pub mod node;
pub mod relay;
mod route;
mod session;
pub mod slurm;
mod wire;

pub use boot::Payload;
pub use route::Route;

use std::path::{Path, PathBuf};

use crate::store::Store;

/// The kinds of things that runs across a fleet keep beside a machine's store.
#[derive(Clone, Copy)]
pub enum Cache {
    Programs,
    Bundles,
    /// A node's records, until the head has them.
    Runs,
}

impl Cache {
    pub fn folder(self, store: &Store) -> PathBuf {
        // Each user has their own, and so executes no program that another has put there.
        store.base().join(format!("fleet-{}", crate::process::caller().0)).join(match self {
            Cache::Programs => "programs",
            Cache::Bundles => "bundles",
            Cache::Runs => "runs",
        })
    }

    /// Whether a file is there, which then counts as used.
    pub fn has(path: &Path) -> bool {
        let file = std::fs::File::open(path);
        file.map(|file| drop(file.set_modified(std::time::SystemTime::now()))).is_ok()
    }

    /// Removes what has not been used for a month. What cannot be removed only takes room.
    pub fn clear_old(store: &Store) {
        const MONTH: std::time::Duration = std::time::Duration::from_secs(30 * 86_400);
        let folders =
            [Cache::Programs, Cache::Bundles, Cache::Runs].map(|cache| cache.folder(store));
        for entry in folders.iter().flat_map(std::fs::read_dir).flatten().flatten() {
            let modified = entry.metadata().and_then(|metadata| metadata.modified());
            if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MONTH)) {
                let path = entry.path();
                let _ = std::fs::remove_file(&path).or_else(|_| std::fs::remove_dir_all(&path));
            }
        }
    }
}
