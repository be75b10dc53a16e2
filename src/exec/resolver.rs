//! Answers questions about a plan on this machine: whether it can run, where its sources are, and
//! what its builds' keys are. It starts no step, takes no lock and reports no progress.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::Options;
use super::build::key;
use super::memo::Memo;
use crate::bundle::Packed;
use crate::container::Runtime;
use crate::error::Result;
use crate::machine::facts::Facts;
use crate::model::{self, StepId};
use crate::recipe::Recipe;
use crate::record;
use crate::store::Store;

/// What came with each recipe that is from a bundle, by the recipe's name.
pub type Bundles = HashMap<String, Arc<Packed>>;

pub struct Resolver {
    pub store: Store,
    pub facts: Arc<Facts>,
    pub options: Options,
    pub replay: Replay,
    pub bundles: Bundles,
    pub runtime: OnceLock<Result<Arc<dyn Runtime>>>,
    pub toolchains: Memo<key::Surroundings, Result<key::Toolchain>>,
    pub finder: crate::exec::build::programs::Finder,
    /// The hashes of the programsthat builds name.
    pub program_hashes: Memo<PathBuf, Result<String>>,
}

impl Resolver {
    pub fn new(store: Store, facts: Arc<Facts>, options: Options) -> Resolver {
        Resolver {
            store,
            facts,
            options,
            replay: Replay::default(),
            bundles: Bundles::new(),
            runtime: OnceLock::new(),
            toolchains: Memo::default(),
            finder: Default::default(),
            program_hashes: Memo::default(),
        }
    }

    pub fn bundle(&self, recipe: &Recipe) -> Option<&Packed> {
        self.bundles.get(&recipe.name).map(Arc::as_ref)
    }
}

/// What an earlier run used, to be used again in place of what the recipe would now resolve to.
#[derive(Default)]
pub struct Replay {
    /// The folder from which the sources' `copy` paths start.
    pub folder: PathBuf,
    pub sources: Vec<model::Source>,
    pub images: Vec<model::Image>,
}

impl Replay {
    pub fn of(record: &record::Record) -> Replay {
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
