//! A build's key: what its result depends on, as far as that is known before it runs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::error::{Error, Result};
use crate::exec::Made;
use crate::exec::command::{environment, find_program};
use crate::exec::memo::Memo;
use crate::exec::resolver::Resolver;
use crate::plan::action::{Build, Container, Job};
use crate::plan::{Action, Bindings, NodeId, Plan};
use crate::store::key::{Common, Key, Parts};
use crate::store::local;
use crate::template::{Ref, Value};
use crate::{model, text};

/// A build's key, and what the record keeps of its parts.
pub struct Keyed {
    pub key: Key,
    pub tools: Vec<model::Tool>,
    /// The hash of each of its `inputs`.
    pub inputs: BTreeMap<String, String>,
}

/// What decides the part of a key that many builds share.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Toolset {
    /// The tools, and the step's own values of the variables that the caller's would otherwise give.
    Host {
        tools: Vec<String>,
        overrides: Vec<(String, Option<String>)>,
    },
    Image(String),
}

#[derive(Clone)]
struct Toolchain {
    common: Common,
    tools: Vec<model::Tool>,
}

/// Works out the keys of one plan's builds, and asks each of their `tools` for its version once.
pub struct KeyMaker<'a> {
    resolver: &'a Resolver,
    toolchains: Memo<Toolset, Result<Toolchain>>,
}

impl<'a> KeyMaker<'a> {
    pub fn new(resolver: &'a Resolver) -> KeyMaker<'a> {
        KeyMaker { resolver, toolchains: Memo::default() }
    }

    /// `made` gives the trees of the build's dependencies, and `image` is the ID of its container's.
    pub fn build_key<'m>(
        &self,
        plan: &Plan,
        node: NodeId,
        planned: &Build,
        made: &dyn Fn(NodeId) -> Option<&'m Made>,
        figures: &dyn Fn(&Ref) -> Option<Result<Value>>,
        image: Option<&str>,
    ) -> Result<Keyed> {
        // Folders keep their stand-ins here, so that a new dependency shows as that alone, and
        // `pipe.jobs` is always 1.
        let bindings =
            Bindings { commit: &|used| made(used)?.commit.clone(), figures, ..Bindings::UNKNOWN };
        let with_commits = plan.action(node, &bindings)?;
        let build = if let Action::Build(bound) = &with_commits { bound } else { planned };
        let job = &build.job;
        let mut parts = own_parts(job, build.is_portable);
        let origin = plan.origin(node);
        for used in plan.used_by(node) {
            let Some(Made { tree, .. }) = made(used) else { continue };
            let name = plan.step(used).0;
            let part =
                if origin == Some(used) { "from".to_owned() } else { format!("step {name}") };
            parts.add_tree(&part, name, tree);
        }

        let mut inputs = BTreeMap::new();
        for input in &build.inputs {
            let hash = local::hash_input(&self.resolver.store, input)?;
            parts.add(input.display().to_string(), &hash);
            inputs.insert(input.display().to_string(), hash);
        }
        // No tracer reaches into a container, which can see the recipe's folder.
        if image.is_some() && build.inputs.is_empty() && plan.names(node, &Ref::RecipeDir) {
            let listing = local::Listing::read(&plan.recipe().dir, false, &self.resolver.store)?;
            parts.add("the recipe's folder", listing.digest());
        }

        let toolset = match image {
            Some(id) => Toolset::Image(id.to_owned()),
            None => {
                let is_shared = |name: &str| name == "PATH" || environment::KEYED.contains(&name);
                let overrides = job.env.iter().filter(|(name, _)| is_shared(name));
                Toolset::Host { tools: job.tools.clone(), overrides: overrides.cloned().collect() }
            }
        };
        let toolchain = self.toolchains.get(toolset.clone(), || self.toolchain(job, &toolset))?;
        Ok(Keyed { key: Key::new(parts, toolchain.common), tools: toolchain.tools, inputs })
    }

    fn toolchain(&self, job: &Job, toolset: &Toolset) -> Result<Toolchain> {
        let Resolver { facts, store, .. } = self.resolver;
        let (mut parts, mut found) = (Parts::default(), Vec::new());
        parts.add("the CPU model", facts.real("cpu.model").to_string() + std::env::consts::ARCH);
        let gpus = facts.gpus_if_quick().ok();
        let architectures =
            gpus.map(|gpus| BTreeSet::from_iter(gpus.devices.iter().map(|device| &device.arch)));
        parts.add("the GPU architecture", text::json(&architectures));
        match toolset {
            Toolset::Image(id) => parts.add("the image", id),
            Toolset::Host { tools, overrides } => {
                parts.add("the OS", facts.real("host.os").to_string());
                add_variables(&mut parts, &environment::KEYED, overrides);
                let search = environment::value(job, "PATH");
                for name in tools.iter().filter(|name| !name.starts_with('.')) {
                    // One that lies in the folder of another step is covered by that step.
                    let Some(path) = find_program(name, search.as_deref(), Path::new("/")) else {
                        continue;
                    };
                    if !facts.software.may_run(&path) {
                        let shown = path.display();
                        return Err(Error::lacking(format!(
                            "only a run asks {shown} for its version"
                        )));
                    }
                    let (tool, said) = store
                        .fingerprints
                        .describe_tool(name.rsplit('/').next().unwrap_or(name), &path)?;
                    parts.add(name, format!("{} {said}", tool.sha256));
                    found.push(tool);
                }
            }
        }
        crate::process::stop::check()?;
        Ok(Toolchain { common: parts.into(), tools: found })
    }
}

/// The parts that the recipe alone decides.
fn own_parts(job: &Job, is_portable: bool) -> Parts {
    let mut parts = Parts::default();
    parts.add("the command", text::json(&job.commands));
    for (name, value) in &job.env {
        parts.add(format!("env.{name}"), text::json(value));
    }
    add_variables(&mut parts, &job.pass_env, &job.env);
    // Only the marker of a portable build says where it was made.
    if is_portable {
        parts.add("portable", "true");
    }
    if let Some(text) = &job.stdin {
        parts.add("stdin", text);
    }
    for (path, text) in &job.write {
        parts.add(format!("write.{}", path.display()), text);
    }
    if job.workdir != Path::new("") {
        parts.add("workdir", job.workdir.as_os_str().as_encoded_bytes());
    }
    if let Some(container) = job.container.as_deref() {
        let options =
            Container { image: String::new(), pinned: None, setup: None, ..container.clone() };
        parts.add("the container's options", text::json(&options));
    }
    parts
}

/// Those of the caller's that are set, and for which the step has no value of its `own`.
fn add_variables(parts: &mut Parts, names: &[impl AsRef<str>], own: &[(String, Option<String>)]) {
    for name in names.iter().map(AsRef::as_ref) {
        if own.iter().all(|(other, _)| other != name)
            && let Some(value) = std::env::var_os(name)
        {
            parts.add(format!("${name}"), value.as_encoded_bytes());
        }
    }
}
