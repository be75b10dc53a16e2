//! What a run would find in the store, worked out without changing anything or using the network.

use std::collections::HashMap;

use super::build::key::KeyMaker;
use super::build::portable::packed_key;
use super::resolver::Resolver;
use super::{Made, image, step_id};
use crate::bundle::Offer;
use crate::error::Result;
use crate::plan::action::{Build, Checkout};
use crate::plan::{Action, Bindings, NodeId, Plan};
use crate::store::candidates::Stored;
use crate::store::git::Mirror;
use crate::store::key::Key;
use crate::store::local::Listing;
use crate::store::{Found, download};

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
pub fn preview(resolver: &Resolver, plan: &Plan) -> Result<Vec<(Forecast, Action)>> {
    let last_keys = resolver.store.last_keys(&plan.recipe().name);
    let key_maker = KeyMaker::new(resolver);
    let mut preview = Preview { resolver, plan, key_maker, last_keys, so_far: Vec::new() };
    for node in plan.graph.node_indices() {
        let is_remade = match plan.graph[node].action {
            Action::Clone(_) => {
                !resolver.options.offline && resolver.bundle(plan.recipe()).is_none()
            }
            Action::Build(_) => true,
            _ => false,
        };
        let forecast = match preview.forecast(node) {
            Ok(Forecast::Cached(_)) if is_remade && resolver.options.rebuild => {
                Forecast::Needed(Some("as --rebuild asks".to_owned()))
            }
            Ok(forecast) => forecast,
            Err(error) => Forecast::Unknown(error.headline()),
        };
        let dir = |used| Some(preview.made(used)?.tree.dir.display().to_string());
        let commit = |used: NodeId| match &plan.graph[used].action {
            Action::Clone(checkout) => {
                checkout.commit().or(Some(format!("@{}.commit@", plan.step(used).0)))
            }
            _ => None,
        };
        let jobs = resolver.jobs;
        let bindings = Bindings { dir: &dir, commit: &commit, jobs, ..Bindings::UNKNOWN };
        let action = plan.action(node, &bindings)?;
        preview.so_far.push((forecast, action));
    }
    Ok(preview.so_far)
}

struct Preview<'a> {
    resolver: &'a Resolver,
    plan: &'a Plan,
    key_maker: KeyMaker<'a>,
    last_keys: HashMap<String, String>,
    so_far: Vec<(Forecast, Action)>,
}

impl Preview<'_> {
    fn made(&self, node: NodeId) -> Option<&Made> {
        match &self.so_far.get(node.index())?.0 {
            Forecast::Cached(made) => Some(made),
            _ => None,
        }
    }

    fn find_build(&self, node: NodeId, key: &Key, build: &Build) -> Result<Forecast> {
        let last_key = self.last_keys.get(&self.plan.label(node)).map(String::as_str);
        Ok(match self.resolver.store.find_build(key, &build.outputs, last_key)?.stored {
            Stored::Fresh(tree, _) => Forecast::Cached(Made { tree, commit: None }),
            Stored::Needed(reason) => Forecast::Needed(reason),
        })
    }

    fn forecast(&self, node: NodeId) -> Result<Forecast> {
        let Preview { resolver, plan, .. } = *self;
        let id = step_id(plan, node);
        let (key, commit) = match &plan.graph[node].action {
            Action::Run(_) | Action::Serve(_) => return Ok(Forecast::Runs),
            Action::Build(build) => return self.forecast_build(node, build),
            action if let Some(packed) = resolver.packed(plan, action, &id) => {
                (packed.key, packed.commit)
            }
            Action::Download(file) => (download::tree_key(&file.url, &file.sha256), None),
            Action::Files(path) => {
                let (path, is_sifted) = resolver.files_path(plan, path, &id);
                (Listing::read(&path, is_sifted, &resolver.store)?.tree_key(), None)
            }
            Action::Clone(checkout) => {
                let Checkout { url, revision, .. } = &**checkout;
                let last_seen =
                    || Mirror::open(&resolver.store, url).ok()?.last_seen(revision).ok()?;
                let Some(commit) =
                    checkout.commit().or_else(|| resolver.options.offline.then(last_seen)?)
                else {
                    return Ok(Forecast::Unknown(format!("`{revision}` is looked up at each run")));
                };
                let Some(key) = resolver.checkout_key(checkout, &commit) else {
                    return Ok(Forecast::Needed(None));
                };
                (key, Some(commit))
            }
        };
        Ok(match resolver.store.find(&key.id)? {
            Found::Ready(tree) => Forecast::Cached(Made { tree, commit }),
            Found::Spoilt(fault) => Forecast::Needed(Some(fault)),
            Found::Absent => Forecast::Needed(None),
        })
    }

    fn forecast_build(&self, node: NodeId, build: &Build) -> Result<Forecast> {
        let Preview { resolver, plan, .. } = *self;
        if let Offer::Fits(packed, part) = resolver.packed_build(plan, node) {
            return Ok(match self.find_build(node, &packed_key(part), build)? {
                Forecast::Needed(_) => Forecast::Packed(packed.origin.host.clone()),
                cached => cached,
            });
        }
        if let Some(error) = &build.unplanned {
            return Err(error.clone());
        }
        if let Some(table) =
            plan.recipe().uses_of(plan.step(node).1).find_map(|it| it.target.table())
        {
            return Ok(Forecast::Unknown(format!("it uses the figures of `{table}`")));
        }
        let is_needed = |used: &NodeId| matches!(self.so_far[used.index()].0, Forecast::Needed(_));
        if let Some(used) = plan.used_by(node).find(is_needed) {
            let reason = format!("`{}` must be made first", plan.label(used));
            return Ok(Forecast::Needed(Some(reason)));
        } else if let Some(used) = plan.used_by(node).find(|used| self.made(*used).is_none()) {
            return Ok(Forecast::Unknown(format!("it depends on `{}`", plan.label(used))));
        }
        let image = match &build.job.container {
            Some(container) => match image::find_ready(resolver, container)? {
                Some(image) => Some(image.id),
                None => return Ok(Forecast::Unknown("its image is not ready".to_owned())),
            },
            None => None,
        };
        let made = |used| self.made(used);
        let keyed =
            self.key_maker.build_key(plan, node, build, &made, &|_| None, image.as_deref())?;
        self.find_build(node, &keyed.key, build)
    }
}
