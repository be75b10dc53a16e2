//! Answers questions about a plan on this machine: whether it can run, where its sources are, and
//! what its builds' keys are. It starts no step, takes no lock and reports no progress.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::bundle::{self, Offer, Packed};
use crate::container::{self, Runtime};
use crate::error::{Error, Result};
use crate::machine::facts::Facts;
use crate::model::{self, Options, StepId};
use crate::plan::action::Checkout;
use crate::plan::{Action, NodeId, Plan};
use crate::process::thread::cpu_count;
use crate::recipe::Recipe;
use crate::record;
use crate::store::Store;
use crate::store::git::{self, LocalRepository, Mirror};
use crate::store::key::Key;

/// What came with each recipe that is from a bundle, by the recipe's name.
pub type Bundles = HashMap<String, Arc<Packed>>;

pub struct Resolver {
    pub store: Store,
    pub facts: Arc<Facts>,
    pub options: Options,
    /// `--jobs`, or else the number of CPUs.
    pub jobs: usize,
    pub replay: Replay,
    pub bundles: Bundles,
    runtime: OnceLock<Result<Arc<dyn Runtime>>>,
}

impl Resolver {
    pub fn new(mut store: Store, facts: Arc<Facts>, options: Options) -> Resolver {
        store.redirects = options.mirrors.clone();
        Resolver {
            store,
            facts,
            jobs: options.jobs.map_or_else(cpu_count, usize::from),
            options,
            replay: Replay::default(),
            bundles: Bundles::new(),
            runtime: OnceLock::new(),
        }
    }

    pub fn bundle(&self, recipe: &Recipe) -> Option<&Packed> {
        self.bundles.get(&recipe.name).map(Arc::as_ref)
    }

    pub fn runtime(&self) -> Result<&dyn Runtime> {
        self.shared_runtime().map(Arc::as_ref)
    }

    pub fn shared_runtime(&self) -> Result<&Arc<dyn Runtime>> {
        let connect = || container::runtime(self.options.runtime).map(Arc::from);
        self.runtime.get_or_init(connect).as_ref().map_err(Error::clone)
    }

    /// A checkout, held to the commit of the run that is replayed.
    pub fn checkout(&self, checkout: &Checkout, id: &StepId) -> Checkout {
        let is_same = |old: &&model::Source| old.revision.as_ref() == Some(&checkout.revision);
        let Some(earlier) = self.replay.source(id).filter(is_same) else { return checkout.clone() };
        let mut checkout = Checkout { pinned: earlier.commit.clone(), ..checkout.clone() };
        // A path starts from the recipe, whose copy lies elsewhere. Any repository with the commit will do.
        if checkout.url.starts_with('/') {
            let here = std::env::current_dir().unwrap_or_default();
            let around_here = here.ancestors().map(|folder| folder.display().to_string());
            let mut places =
                [earlier.location.clone(), checkout.url.clone()].into_iter().chain(around_here);
            let has_commit = |place: &String| {
                let commit = earlier.commit.as_deref().unwrap_or_default();
                LocalRepository::at(place)
                    .is_some_and(|it| it.commit_of(commit).is_ok_and(|it| it.is_some()))
            };
            checkout.url = places.find(has_commit).unwrap_or(earlier.location.clone());
        }
        checkout
    }

    /// The key of a checkout, unless nothing on this machine has ever had its commit.
    pub fn checkout_key(&self, checkout: &Checkout, commit: &str) -> Option<Key> {
        let mirror = Mirror::open(&self.store, &checkout.url).ok()?;
        let tags = mirror.tags(&self.store, commit, self.options.offline)?;
        Some(git::tree_key(&checkout.url, commit, checkout.submodules, &tags))
    }

    /// A source's tree in the recipe's bundle, unless the run that is replayed had another commit.
    pub fn packed(
        &self,
        plan: &Plan,
        action: &Action,
        id: &StepId,
    ) -> Option<bundle::PackedSource<'_>> {
        let packed = self.bundle(plan.recipe())?.source(action)?;
        self.replay.source(id).is_none_or(|old| old.commit == packed.commit).then_some(packed)
    }

    /// Where the files of a `files` step are, and whether they are a record's or a bundle's copy.
    pub fn files_path(&self, plan: &Plan, path: &Path, id: &StepId) -> (PathBuf, bool) {
        let packed = || self.bundle(plan.recipe())?.files(path, plan.recipe());
        // `{{ recipe.dir }}/NAME` is the same path, though the recipe's copy lies elsewhere.
        let is_same = |old: &Path| {
            old == path || path.strip_prefix(&plan.recipe().dir).is_ok_and(|it| old.ends_with(it))
        };
        let earlier =
            self.replay.source(id).filter(|earlier| is_same(Path::new(&earlier.location)));
        match earlier.and_then(|earlier| earlier.copy.as_ref()) {
            Some(copy) => (self.replay.folder.join(copy), true),
            None if let Some(copy) = packed() => (copy, true),
            None => (plan.recipe().locate(path), record::snapshot::is_copy(&plan.recipe().dir)),
        }
    }

    /// What the recipe's bundle has for a build.
    pub fn packed_build(&self, plan: &Plan, node: NodeId) -> Offer<'_> {
        match self.bundle(plan.recipe()) {
            Some(bundle) if !self.options.rebuild => bundle.offer(plan, node),
            _ => Offer::Nothing,
        }
    }
}

/// What an earlier run used, to be used again in place of what the recipe would now resolve to.
#[derive(Clone, Default)]
pub struct Replay {
    /// The folder from which the sources' `copy` paths start.
    pub folder: PathBuf,
    pub sources: Vec<model::Source>,
    pub images: Vec<model::Image>,
}

impl Replay {
    pub fn from_record(record: &record::Record) -> Replay {
        let sources =
            record.run.sources.iter().filter(|source| source.failure.is_none()).cloned().collect();
        Replay { folder: record.folder.clone(), sources, images: record.run.images.clone() }
    }

    /// By the point's values, as its number may differ on another machine.
    pub fn source(&self, id: &StepId) -> Option<&model::Source> {
        let is_it = |old: &StepId| {
            old.recipe == id.recipe && old.step == id.step && old.variables == id.variables
        };
        self.sources.iter().find(|source| is_it(&source.id))
    }
}
