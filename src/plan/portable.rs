//! What a portable build is for, in terms that a machine with no compiler can work out too.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{Context, NodeId, Plan};
use crate::error::Result;
use crate::model::bundle::BuildTarget;
use crate::recipe::Step;
use crate::secrets;
use crate::template::{self, Ref, Use};

/// Facts that say where a compiler is or which machine this is. `portable` promises that they do not
/// matter to the result. Of `gpu.devices`, only the architectures do.
const LOCAL_FACTS: [&str; 7] =
    ["cuda.home", "rocm.home", "gpu.devices", "gpu.driver", "host.name", "host.os", "host.kernel"];

impl Plan {
    pub fn build_target(&self, node: NodeId) -> Result<BuildTarget> {
        let mut values = BTreeMap::new();
        for (name, value) in self.variables(node) {
            values.insert(name, secrets::mask(&value.to_string()));
        }
        // Each with the recipe or suite in whose text it stands.
        let mut pending: Vec<(&Context, &Use)> = Vec::new();
        for each in self.all_used_by(node).into_iter().chain([node]) {
            pending
                .extend(self.uses_for_result(self.step(each).1).map(|used| (&self.context, used)));
        }
        for suite in self.context.suites() {
            pending.extend(
                suite.recipe.env.values().flat_map(|it| it.0.uses()).map(|used| (suite, used)),
            );
        }
        let mut seen = HashSet::new();
        while let Some((context, Use { target, .. })) = pending.pop() {
            let is_of_suite = !std::ptr::eq(context, &self.context);
            let (name, label) = match target {
                Ref::Fact(name) if !LOCAL_FACTS.contains(&name.as_str()) => (name, name.clone()),
                Ref::Name(name) if !context.recipe.params.contains_key(name.as_str()) => continue,
                Ref::Name(name) if is_of_suite => (name, format!("{}.{name}", context.recipe.name)),
                Ref::Name(name) => (name, name.clone()),
                _ => continue,
            };
            if !seen.insert(label.clone()) {
                continue;
            }
            let is_param = matches!(target, Ref::Name(_));
            if is_param
                && (!context.recipe.can_set(name)
                    || context.follows_facts(name)
                    || is_of_suite && !context.set.contains_key(name))
            {
                pending.extend(context.uses_for_param(name));
            } else {
                values.insert(
                    label,
                    secrets::mask_value(name, &context.look_up(target)?.to_string()),
                );
            }
        }
        let cpu_arch = std::env::consts::ARCH.to_owned();
        Ok(BuildTarget { cpu_arch, gpu_archs: self.gpu_architectures()?, values })
    }

    /// What a step's templates use, less those that only decide whether it runs.
    fn uses_for_result<'a>(&'a self, step: &'a Step) -> impl Iterator<Item = &'a Use> {
        let mut conditions: Vec<&Use> = step.requires().iter().flat_map(|it| it.uses()).collect();
        conditions.extend(step.when.iter().flat_map(|when| when.uses()));
        self.recipe()
            .uses_of(step)
            .filter(move |used| conditions.iter().all(|condition| condition.place != used.place))
    }

    fn gpu_architectures(&self) -> Result<BTreeSet<String>> {
        let facts = &self.context.facts;
        let Some(first) = facts.get("gpu.arch")?.as_str().map(String::from) else {
            return Ok(BTreeSet::new());
        };
        let devices = template::items(&facts.get("gpu.devices")?).unwrap_or_default();
        let all: BTreeSet<String> = devices
            .iter()
            .filter_map(|device| Some(device.get_attr("arch").ok()?.as_str()?.to_owned()))
            .collect();
        // Otherwise `--fact` describes another machine.
        Ok(if all.contains(&first) { all } else { BTreeSet::from([first]) })
    }
}
