//! What a run would find in the store, worked out without changing anything or using the network.

use super::{Made, Resolver, step_id};
use crate::bundle::Offer;
use crate::error::Result;
use crate::plan::{Action, Bindings, NodeId, Plan};
use crate::store::key::Key;
use crate::store::local::Listing;
use crate::store::{Found, download, git};

#[derive(Clone)]
pub enum Forecast {
    Cached(Made),
    /// It would be made, for this reason if it has been made before.
    Needed(Option<String>),
    /// A build that would be unpacked from the bundle, with the host that made it.
    Packed(String),
    Unknown(String),
    /// A measurement or service, which is never cached.
    Runs,
}

/// A forecast for each node, and its action with the folders that are known.
pub fn preview(engine: &Resolver, plan: &Plan) -> Result<Vec<(Forecast, Action)>> {
    let last_keys = engine.store.last_keys(&plan.recipe().name);
    let mut all: Vec<(Forecast, Action)> = Vec::new();
    for node in plan.graph.node_indices() {
        let made = |node: NodeId| match &all.get(node.index())?.0 {
            Forecast::Cached(made) => Some(made),
            _ => None,
        };
        let find = |key: &Key, commit, outputs: &[_]| {
            Ok(match engine.store.find_with(&key.id, outputs)? {
                Found::Ready(tree) => Forecast::Cached(Made { tree, commit }),
                Found::Spoilt(fault) => Forecast::Needed(Some(fault)),
                Found::Absent => Forecast::Needed(
                    last_keys.get(&plan.label(node)).map(|last| engine.store.explain(key, last)),
                ),
            })
        };
        let forecast = || match &plan.graph[node].action {
            Action::Run(_) | Action::Serve(_) => Ok(Forecast::Runs),
            action if let Some(packed) = engine.packed(plan, action, &step_id(plan, node)) => {
                find(&packed.key, packed.commit, &[])
            }
            Action::Download(file) => find(&download::tree_key(&file.url, &file.sha256), None, &[]),
            Action::Files(path) => {
                let (path, is_sifted) = engine.files_path(plan, path, &step_id(plan, node));
                find(&Listing::of(&path, is_sifted, &engine.store)?.tree_key(), None, &[])
            }
            Action::Clone(checkout) => {
                let last_seen = || {
                    engine.store.mirror(&checkout.url).ok()?.last_seen(&checkout.revision).ok()?
                };
                match checkout.commit().or_else(|| engine.options.offline.then(last_seen)?) {
                    Some(commit) => find(
                        &git::tree_key(&checkout.url, &commit, checkout.submodules),
                        Some(commit),
                        &[],
                    ),
                    None => Ok(Forecast::Unknown(format!(
                        "`{}` is looked up at each run",
                        checkout.revision
                    ))),
                }
            }
            Action::Build(build)
                if let Offer::Fits(packed, part) = engine.packed_build(plan, node) =>
            {
                match find(&crate::exec::build::portable::packed_key(part), None, &build.outputs)? {
                    Forecast::Needed(_) => Ok(Forecast::Packed(packed.origin.host.clone())),
                    cached => Ok(cached),
                }
            }
            Action::Build(build) if let Some(error) = &build.unplanned => Err(error.clone()),
            Action::Build(build) => {
                let lacking: Vec<NodeId> =
                    plan.used_by(node).filter(|used| made(*used).is_none()).collect();
                let is_needed = |used: &&NodeId| matches!(all[used.index()].0, Forecast::Needed(_));
                if let Some(used) = lacking.iter().find(is_needed) {
                    return Ok(Forecast::Needed(Some(format!(
                        "`{}` is not in the store",
                        plan.label(*used)
                    ))));
                } else if let Some(used) = lacking.first() {
                    return Ok(Forecast::Unknown(format!("it depends on `{}`", plan.label(*used))));
                }
                let image = match build
                    .job
                    .container
                    .as_ref()
                    .map(|container| engine.image_if_ready(container))
                    .transpose()?
                {
                    Some(None) => {
                        return Ok(Forecast::Unknown("its image is not ready".to_owned()));
                    }
                    image => image.flatten().map(|image| image.id),
                };
                find(
                    &engine.build_key(plan, node, &made, image.as_deref(), &|| Ok(None))?.key,
                    None,
                    &build.outputs,
                )
            }
        };
        let forecast = match forecast()
            .unwrap_or_else(|error: crate::error::Error| Forecast::Unknown(error.headline()))
        {
            Forecast::Cached(_) if engine.options.rebuild && plan.step(node).1.verb.is_build() => {
                Forecast::Needed(Some("as --rebuild asks".to_owned()))
            }
            forecast => forecast,
        };
        let dir = |node| Some(made(node)?.tree.dir.display().to_string());
        let commit = |used: NodeId| match &plan.graph[used].action {
            Action::Clone(checkout) => {
                checkout.commit().or(Some(format!("@{}.commit@", plan.step(used).0)))
            }
            _ => None,
        };
        let action =
            plan.action(node, &Bindings { dir: &dir, commit: &commit, jobs: engine.options.jobs })?;
        all.push((forecast, action));
    }
    Ok(all)
}
