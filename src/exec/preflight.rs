//! Checks that this machine has what a plan needs, before anything runs.

use std::collections::HashSet;
use std::path::Path;

use super::command::{environment, find_program};
use super::{FleetHost, Resolver, step_id};
use crate::bundle::Offer;
use crate::container;
use crate::error::{Error, Result};
use crate::plan::{Action, Bindings, NodeId, Plan};
use crate::store::{Found, download, git};

impl Resolver {
    /// Names all that is lacking at once, with exit 4. `fleet_host` is present on a host of a fleet.
    pub fn preflight(&self, plan: &Plan, fleet_host: Option<&FleetHost>) -> Result<()> {
        let (mut faults, mut looked_for, mut containers) =
            (Vec::new(), HashSet::new(), HashSet::new());
        let mut unfit = Vec::new();
        for node in plan.graph.node_indices() {
            let (action, (name, step)) = (&plan.graph[node].action, plan.step(node));
            match self.packed_build(plan, node) {
                Offer::Fits(..) => continue,
                Offer::Unfit(reason) => {
                    unfit.push(format!("the bundle's build of `{name}` is not used, as {reason}"))
                }
                Offer::Nothing => {}
            }
            if let Action::Build(build) = action
                && let Some(error) = &build.unplanned
            {
                faults.push(error.clone().with_exit(crate::error::Exit::Lacking));
                continue;
            }
            let place =
                plan.recipe().steps.get_index(plan.graph[node].step).map(|(name, _)| &name.place);
            let place = step
                .tools
                .as_ref()
                .map(|tools| tools.place())
                .or(place)
                .expect("a node's step exists");
            faults.extend(
                crate::exec::run::across::check(plan, node, fleet_host, || self.runtime())
                    .map_err(|error| error.at(place))
                    .err(),
            );
            let scope = plan.scope(node, &Bindings::UNKNOWN);
            let of_builds =
                plan.context.recipe.build_requires.iter().filter(|_| step.verb.is_build());
            if let Err(error) =
                of_builds.chain(&step.requires).try_for_each(|it| it.require(&scope))
            {
                // It says in the recipe's words what the checks below would only repeat.
                faults.push(error);
                continue;
            }
            let job = action.job();
            if let Some(container) = job.and_then(|job| job.container.as_deref()) {
                if containers.insert(container) {
                    faults.extend(
                        self.runtime()
                            .and_then(|runtime| container::check(runtime, container))
                            .err(),
                    );
                }
                continue;
            }
            let needs_bash = job.is_some_and(|job| {
                job.commands.iter().chain(&job.cleanup).any(|line| {
                    !looked_for.contains(&(None, "bash")) && line.plain_words().is_none()
                })
            });
            let fetcher = self.fetcher(plan, node).unwrap_or_else(|error| {
                faults.push(error.at(place));
                None
            });
            let tools = job
                .iter()
                .flat_map(|job| &job.installed_tools)
                .map(String::as_str)
                .chain(fetcher)
                .chain(needs_bash.then_some("bash"));
            let own_path = job
                .and_then(|job| job.env.iter().find(|(name, _)| name == "PATH"))
                .map(|(_, path)| path);
            for tool in tools
                .filter(|tool| looked_for.insert((own_path.filter(|_| *tool != "bash"), *tool)))
            {
                let path = job.map_or_else(
                    || std::env::var("PATH").ok(),
                    |job| environment::value(job, "PATH"),
                );

                let find = |path| find_program(tool, path, Path::new("/"));
                if find(path.as_deref()).or_else(|| find(None).filter(|_| tool == "bash")).is_none()
                {
                    faults.push(
                        Error::lacking(format!(
                            "step `{name}` needs `{tool}`, which is not on the PATH"
                        ))
                        .at(place),
                    );
                }
            }
        }
        faults.extend(self.check_wrapper(plan).err());
        if plan.graph.node_indices().any(|node| plan.step(node).1.verb.has_tree())
            || !containers.is_empty()
        {
            faults.extend(self.store.prepare().err());
        }
        if !faults.is_empty() {
            faults.extend(unfit.into_iter().map(Error::lacking));
        }
        let mut said = HashSet::new();
        faults.retain(|error| said.insert(error.headline()));
        Error::gather(faults)
    }

    /// Looks for the program of `--wrap`, unless only a container or a step's own PATH can tell.
    fn check_wrapper(&self, plan: &Plan) -> Result<()> {
        let Some(program) = self.options.wrap.first() else { return Ok(()) };
        let has_callers_path = plan.graph.node_weights().any(|node| match &node.action {
            Action::Run(run) => {
                run.job.container.is_none() && run.job.env.iter().all(|(name, _)| name != "PATH")
            }
            _ => false,
        });
        if has_callers_path && which::which(program).is_err() {
            return Err(Error::lacking(format!(
                "--wrap needs `{program}`, which is not on the PATH"
            )));
        }
        Ok(())
    }

    /// The program that a source needs, unless the store has it already.
    fn fetcher(&self, plan: &Plan, node: NodeId) -> Result<Option<&'static str>> {
        let (program, key) = match &plan.graph[node].action {
            action if self.packed(plan, action, &step_id(plan, node)).is_some() => return Ok(None),
            Action::Clone(checkout) => {
                let checkout = self.checkout(checkout, &step_id(plan, node));
                (
                    "git",
                    checkout
                        .commit()
                        .map(|commit| git::tree_key(&checkout.url, &commit, checkout.submodules)),
                )
            }
            Action::Download(file) if download::needs_network(&file.url) => {
                ("curl", Some(download::tree_key(&file.url, &file.sha256)))
            }
            Action::Files(path) => {
                let (path, _) = self.files_path(plan, path, &step_id(plan, node));
                let absent =
                    || Error::usage(format!("{} does not exist", crate::files::shown(&path)));
                return path.exists().then_some(None).ok_or_else(absent);
            }
            _ => return Ok(None),
        };
        let is_stored =
            || key.is_some_and(|key| matches!(self.store.find(&key.id), Ok(Found::Ready(_))));
        Ok((which::which(program).is_err() && !is_stored()).then_some(program))
    }
}
