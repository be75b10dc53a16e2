//! Chooses among the portable builds that a bundle holds.

use itertools::Itertools;

use super::archive::BundlePart;
use super::manifest::{Build, BuildTarget};
use super::open::Packed;
use crate::plan::{Action, NodeId, Plan};

/// What a bundle has for one point of a build.
pub enum Offer<'a> {
    Fits(&'a Build, &'a BundlePart),
    /// It has builds of that step, with why the first does not serve.
    Unfit(String),
    Nothing,
}

impl Packed {
    /// The steps of which it has builds.
    pub fn built_steps(&self) -> Vec<String> {
        self.builds().map(|(build, _)| build.step.clone()).collect()
    }

    pub fn offer(&self, plan: &Plan, node: NodeId) -> Offer<'_> {
        let is_portable = matches!(&plan.graph[node].action, Action::Build(it) if it.is_portable);
        let step = plan.step(node).0;
        let builds = self.builds().filter(|(build, _)| build.step == step).collect_vec();
        if !is_portable || builds.is_empty() {
            return Offer::Nothing;
        }
        let wanted = match plan.build_target(node) {
            Ok(wanted) => wanted,
            Err(error) => return Offer::Unfit(error.headline()),
        };
        match builds.iter().find(|(build, _)| misfit(&build.target, &wanted).is_none()) {
            Some((build, part)) => Offer::Fits(build, part),
            None => misfit(&builds[0].0.target, &wanted).map_or(Offer::Nothing, Offer::Unfit),
        }
    }
}

/// Why a build that was made for `packed` is not the one that is `wanted`.
fn misfit(packed: &BuildTarget, wanted: &BuildTarget) -> Option<String> {
    if packed.cpu_arch != wanted.cpu_arch {
        return Some(format!("it is for {}, not {}", packed.cpu_arch, wanted.cpu_arch));
    }
    if !packed.gpu_archs.is_empty()
        && let Some(other) = wanted.gpu_archs.difference(&packed.gpu_archs).next()
    {
        return Some(format!("it is for {}, not {other}", packed.gpu_archs.iter().join(" and ")));
    }
    let mut names = packed.values.keys().chain(wanted.values.keys());
    let name = names.find(|name| packed.values.get(*name) != wanted.values.get(*name))?;
    let [was, is] =
        [packed, wanted].map(|it| it.values.get(name).map_or("its default", String::as_str));
    Some(format!("it is for {name} = {was}, not {is}"))
}
