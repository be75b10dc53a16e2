//! What builds have put outside their folders, as `make install` does. Builds that share such a place
//! replace one another's files, and a measurement would then run another build than its own.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;

use petgraph::visit::{Dfs, Reversed, Walker};

use crate::error::Result;
use crate::exec::work::Work;
use crate::plan::NodeId;
use crate::store::Tree;
use crate::store::reads::{Change, Reads};
use crate::text;

/// Each of a run's builds that has installed something, by its recipe and node.
#[derive(Default)]
pub struct Installed(Mutex<HashMap<(String, NodeId), Installer>>);

struct Installer {
    label: String,
    key: String,
    reads: Reads,
    /// None for a cached build.
    ended: Option<Instant>,
    /// Why nobody knows whose file is in place.
    clash: Option<String>,
}

fn shown(path: &Path) -> String {
    text::printable(&path.to_string_lossy())
}

impl Installed {
    /// `started` is None for a cached build.
    pub fn note(
        &self,
        work: &Work,
        build: NodeId,
        (tree, reads): (&Tree, &Reads),
        started: Option<Instant>,
    ) -> Result<()> {
        if reads.installed(&work.store().fingerprints).next().is_none() {
            return Ok(());
        }
        let mut builds = self.0.lock().unwrap();
        let (key, ended) = (tree.key().to_owned(), started.map(|_| Instant::now()));
        let label = work.plan.label(build).to_string();
        let mut own = Installer { label, key, reads: reads.clone(), ended, clash: None };
        let programs = HashSet::<&Path>::from_iter(reads.installed_programs());
        // A build's files are looked at when it ends, so each may have taken the other's for its own.
        for beside in builds.values_mut().filter(|it| started.is_some() && it.ended > started) {
            let Some(path) = beside.reads.installed_programs().find(|it| programs.contains(it))
            else {
                continue;
            };
            let (first, second) = (&beside.label, &own.label);
            own.clash = Some(format!("`{first}` and `{second}` both installed {}", shown(path)));
            beside.clash.clone_from(&own.clash);
            work.store().forget(&beside.key)?;
            work.store().forget(&own.key)?;
        }
        builds.insert((work.plan.recipe().name.clone(), build), own);
        Ok(())
    }

    /// Why `node` must not run: a file is not as the builds before it have left or found it.
    pub fn obstacle(&self, work: &Work, node: NodeId) -> Option<String> {
        let all = self.0.lock().unwrap();
        let of_plan = all.iter().filter(|((recipe, _), _)| *recipe == work.plan.recipe().name);
        let builds = HashMap::<_, _>::from_iter(of_plan.map(|((_, build), it)| (*build, it)));
        if builds.is_empty() {
            return None;
        }
        let graph = Reversed(&work.plan.graph);
        let earlier = Vec::from_iter(Dfs::new(graph, node).iter(graph));
        let installers = earlier.iter().filter_map(|build| builds.get(build).copied());
        let has_installing_sibling = |build: &&NodeId| {
            let step = work.plan.graph[**build].step;
            !builds.contains_key(build) && builds.keys().any(|it| work.plan.graph[*it].step == step)
        };
        let cause = (installers.clone().find_map(|it| it.clash.clone()))
            .or_else(|| replaced(work, installers))
            .or_else(|| {
                earlier.iter().filter(has_installing_sibling).find_map(|it| outdated(work, *it))
            })?;
        Some(format!("{cause}. Install into the build's own folder"))
    }
}

/// A file that is not as any of these builds has left it.
fn replaced<'a>(work: &Work, builds: impl Iterator<Item = &'a Installer>) -> Option<String> {
    let mut files = BTreeMap::new();
    for installer in builds {
        for (path, is_as_left) in installer.reads.installed(&work.store().fingerprints) {
            files.entry(path).or_insert((&installer.label, false)).1 |= is_as_left;
        }
    }
    let (path, (build, _)) = files.into_iter().find(|(_, (_, is_as_left))| !is_as_left)?;
    Some(format!("{} has been replaced since `{build}` installed it", shown(path)))
}

/// A build can find that all is in place, as pip does, before another point of its sweep replaces that.
fn outdated(work: &Work, build: NodeId) -> Option<String> {
    let reads = work.store().reads_of(work.made(build)?.tree.key())?;
    let mut changes = reads.changes(&work.store().fingerprints);
    let change = changes.find(|it| matches!(it, Change::Content(_) | Change::Gone(_)))?;
    Some(format!("`{}` is outdated by another point of its step: {change}", work.plan.label(build)))
}
