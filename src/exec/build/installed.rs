//! What builds have put outside their folders, as `make install` does. Builds that share such a place
//! replace one another's files, and a measurement would then run another build than its own.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use petgraph::visit::{Dfs, Reversed, Walker};

use crate::exec::work::Work;
use crate::plan::NodeId;
use crate::store::reads::Reads;
use crate::text;

/// What is known of each of a plan's builds that has installed something.
#[derive(Default)]
pub struct Installed(Mutex<HashMap<NodeId, Reads>>);

impl Installed {
    pub fn note(&self, work: &Work, build: NodeId, reads: &Reads) {
        if reads.installed(&work.store().fingerprints).next().is_some() {
            self.0.lock().unwrap().insert(build, reads.clone());
        }
    }

    /// Why `node` must not run: a file is not as any of the builds before it has left it.
    pub fn obstacle(&self, work: &Work, node: NodeId) -> Option<String> {
        let builds = self.0.lock().unwrap();
        if builds.is_empty() {
            return None;
        }
        let earlier = Reversed(&work.plan.graph);
        let mut files = BTreeMap::new();
        for build in Dfs::new(earlier, node).iter(earlier) {
            let Some(reads) = builds.get(&build) else { continue };
            for (path, is_as_left) in reads.installed(&work.store().fingerprints) {
                files.entry(path).or_insert((build, false)).1 |= is_as_left;
            }
        }
        let (path, (build, _)) = files.into_iter().find(|(_, (_, is_as_left))| !is_as_left)?;
        let (path, build) = (text::printable(&path.to_string_lossy()), work.plan.label(build));
        Some(format!(
            "{path} has been replaced since `{build}` installed it. Install into the build's own folder"
        ))
    }
}
