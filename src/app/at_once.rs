//! How many hosts of a fleet work at once. A step across nodes needs all of them.

use indexmap::IndexMap;

use super::library::Loaded;
use super::request::RunRequest;
use crate::error::{Error, Result};

const USUAL: usize = 64;

pub struct AtOnce {
    /// From `--parallel`.
    pub parallel: Option<u16>,
    /// How many there are, if that is known yet.
    pub hosts: Option<usize>,
}

impl AtOnce {
    fn holds_back(&self) -> bool {
        self.parallel.is_some_and(|most| self.hosts.is_none_or(|hosts| usize::from(most) < hosts))
    }

    /// With `--parallel`, drops the recipes across nodes that a suite uses only `when` they fit. It gives
    /// the reason for each.
    pub fn leave_out_what_needs_all(&self, request: &mut RunRequest) -> IndexMap<String, String> {
        if request.options.strict || !self.holds_back() {
            return IndexMap::new();
        }
        let can_go = |one: &mut Loaded| {
            let is_conditional = one.recipe.as_member().is_some_and(|member| member.when.is_some());
            is_conditional && one.bundle.is_none() && step_across_nodes(one).is_some()
        };
        let why = "it runs across nodes, and --parallel holds hosts back";
        let gone = request.loaded.extract_if(.., can_go);
        gone.map(|one| (one.recipe.name.clone(), why.to_owned())).collect()
    }

    pub fn most(&self, loaded: &[Loaded], is_slurm: bool) -> Result<usize> {
        match (loaded.iter().find_map(step_across_nodes), self.parallel) {
            (Some(name), _) if self.holds_back() => Err(Error::usage(format!(
                "step `{name}` runs across nodes, so --parallel cannot hold any host back"
            ))),
            (_, Some(most)) => Ok(most.into()),
            (None, None) if !is_slurm => Ok(USUAL),
            _ => Ok(usize::MAX),
        }
    }
}

fn step_across_nodes(Loaded { recipe, .. }: &Loaded) -> Option<&str> {
    let mut steps = recipe.steps.iter();
    steps
        .find(|(name, step)| recipe.offers(name) && step.runs_across_nodes())
        .map(|(name, _)| &**name)
}
