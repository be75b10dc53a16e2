//! Checks that this machine has what a plan needs, before anything runs.

use std::collections::HashSet;
use std::path::Path;

use itertools::Itertools;

use super::command::{environment, find_program};
use super::resolver::Resolver;
use super::run::across;
use super::{FleetHost, step_id};
use crate::bundle::Offer;
use crate::container;
use crate::error::{Error, Exit, Result};
use crate::plan::action::{Container, Job};
use crate::plan::{Action, Bindings, NodeId, Plan, PlanNode};
use crate::store::{Found, download};

/// Names all that is lacking at once, with exit 4. `fleet_host` is present on a host of a fleet.
pub fn preflight(resolver: &Resolver, plan: &Plan, fleet_host: Option<&FleetHost>) -> Result<()> {
    let mut check = Preflight {
        resolver,
        plan,
        fleet_host,
        faults: Vec::new(),
        tools: HashSet::new(),
        containers: HashSet::new(),
    };
    let mut unfit = Vec::new();
    for node in plan.graph.node_indices() {
        match resolver.packed_build(plan, node) {
            Offer::Fits(..) => continue,
            Offer::Unfit(reason) => {
                let name = plan.step(node).0;
                unfit.push(format!("the bundle's build of `{name}` is not used, as {reason}"))
            }
            Offer::Nothing => {}
        }
        check.node(node);
    }
    let mut faults = check.faults;
    faults.extend(check_wrapper(resolver, plan).err());
    let has_tree = |node: &PlanNode| node.action.makes_tree();
    if plan.graph.node_weights().any(has_tree) || !check.containers.is_empty() {
        faults.extend(resolver.store.prepare().err());
    }
    if !faults.is_empty() {
        faults.extend(unfit.into_iter().map(Error::lacking));
    }
    Error::gather(faults.into_iter().unique_by(Error::headline))
}

struct Preflight<'a> {
    resolver: &'a Resolver,
    plan: &'a Plan,
    fleet_host: Option<&'a FleetHost>,
    faults: Vec<Error>,
    /// Those that have been looked for, each with its PATH.
    tools: HashSet<(Option<String>, &'a str)>,
    containers: HashSet<&'a Container>,
}

impl<'a> Preflight<'a> {
    fn node(&mut self, node: NodeId) {
        let Preflight { resolver, plan, .. } = *self;
        let (action, (name, step)) = (&plan.graph[node].action, plan.step(node));
        if let Action::Build(build) = action
            && let Some(error) = &build.unplanned
        {
            return self.faults.push(error.clone().with_exit(Exit::Lacking));
        }
        let (heading, _) = plan.recipe().steps.get_key_value(name).expect("a node's step exists");
        let tools = step.job().and_then(|job| job.tools.as_ref());
        let place = tools.map_or(&heading.place, |tools| tools.place());
        let across = across::check(plan, node, self.fleet_host, || resolver.runtime());
        self.faults.extend(across.err().map(|error| error.at(place)));

        let scope = plan.scope(node, &Bindings::UNKNOWN);
        let of_builds =
            plan.recipe().build_requires.iter().filter(|_| matches!(action, Action::Build(_)));
        let mut conditions = of_builds.chain(step.requires());
        if let Err(error) = conditions.try_for_each(|it| plan.context.require(it, &scope)) {
            // It says in the recipe's words what the checks below would only repeat.
            return self.faults.push(error);
        }
        let job = action.job();
        if let Some(container) = job.and_then(|job| job.container.as_deref()) {
            if self.containers.insert(container) {
                let checked = resolver.runtime().and_then(|it| container::check(it, container));
                self.faults.extend(checked.err());
            }
            return;
        }
        let tools = match job {
            Some(job) => tools_on_host(job),
            None => match fetcher(resolver, plan, node) {
                Ok(program) => Vec::from_iter(program),
                Err(error) => return self.faults.push(error.at(place)),
            },
        };
        let path =
            job.map_or_else(|| std::env::var("PATH").ok(), |job| environment::value(job, "PATH"));
        for tool in tools {
            let is_on = |path| find_program(tool, path, Path::new("/")).is_some();
            let is_new = self.tools.insert((path.clone(), tool));
            if is_new && !is_on(path.as_deref()) && !(tool == "bash" && is_on(None)) {
                let message = format!("step `{name}` needs `{tool}`, which is not on the PATH");
                self.faults.push(Error::lacking(message).at(place));
            }
        }
    }
}

fn tools_on_host(job: &Job) -> Vec<&str> {
    let mut lines = job.commands.iter().chain(&job.prepare).chain(&job.cleanup);
    let needs_bash = lines.any(|line| line.plain_words().is_none());
    job.installed_tools.iter().map(String::as_str).chain(needs_bash.then_some("bash")).collect()
}

/// Looks for the program of `--wrap`, unless only a container or a step's own PATH can tell.
fn check_wrapper(resolver: &Resolver, plan: &Plan) -> Result<()> {
    let Some(program) = resolver.options.wrap.first() else { return Ok(()) };
    let has_callers_path = plan.graph.node_weights().any(|node| match &node.action {
        Action::Run(run) => {
            run.job.container.is_none() && !environment::is_set_by(&run.job, "PATH")
        }
        _ => false,
    });
    if has_callers_path && which::which(program).is_err() {
        return Err(Error::lacking(format!("--wrap needs `{program}`, which is not on the PATH")));
    }
    Ok(())
}

/// The program that a source needs, unless the store has it already.
fn fetcher(resolver: &Resolver, plan: &Plan, node: NodeId) -> Result<Option<&'static str>> {
    let (program, key) = match &plan.graph[node].action {
        action if resolver.packed(plan, action, &step_id(plan, node)).is_some() => return Ok(None),
        Action::Clone(checkout) => {
            let checkout = resolver.checkout(checkout, &step_id(plan, node));
            ("git", checkout.commit().and_then(|commit| resolver.checkout_key(&checkout, &commit)))
        }
        Action::Download(file) if download::needs_network(&file.url) => {
            ("curl", Some(download::tree_key(&file.url, &file.sha256)))
        }
        Action::Files(path) => {
            let (path, _) = resolver.files_path(plan, path, &step_id(plan, node));
            let absent = || Error::usage(format!("{} does not exist", crate::files::shown(&path)));
            return path.exists().then_some(None).ok_or_else(absent);
        }
        _ => return Ok(None),
    };
    let is_stored =
        || key.is_some_and(|key| matches!(resolver.store.find(&key.id), Ok(Found::Ready(_))));
    Ok((which::which(program).is_err() && !is_stored()).then_some(program))
}
