//! From a recipe, params and facts to a DAG of commands. Planning runs no step and writes nothing.

pub mod action;
mod context;
mod expand;
mod hosts;
mod job;
mod portable;
mod render;
mod rounds;
mod spec;
mod table;
mod task;
mod turns;

use std::collections::BTreeSet;
use std::ops::Range;

use indexmap::IndexMap;
use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::error::{Error, Result};
use crate::model::{Cell, HostGroup, Skip, Spec, step_label};
use crate::recipe::{Recipe, Step};
use crate::template::{Ref, Value};
pub use action::Action;
pub use context::Context;
pub use hosts::needs_a_fleet;
pub use spec::derived as derived_spec;
pub use table::PlannedTable;
pub use task::TaskPlace;

pub type NodeId = NodeIndex;

/// One point of one step.
pub struct PlanNode {
    /// The step's position in the recipe.
    pub step: usize,
    /// The point's number within its step, from 0.
    pub point: usize,
    /// A value for each of the step's variables; none for one that is switched off.
    pub values: Vec<Value>,
    /// With stand-ins for what only a run can know. See [`Plan::action`].
    pub action: Action,
    /// The points of swept set-ups that it is one of or follows, each by a number of its own.
    pub set_ups: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Edge {
    /// The later node uses the earlier one's tree or service.
    Uses,
    /// The later node follows the earlier one, with which it agrees in their sweeps.
    After,
    /// The later node waits for this and every other point of the earlier one's step.
    AfterAll,
    /// The later node is a set-up, which would undo what the earlier one needs. A failure is no obstacle.
    InTurn,
}

/// Which part of a recipe to plan.
#[derive(Clone, Default)]
pub struct Selection {
    /// These steps, what they need and their tables. Empty for all.
    pub only: Vec<String>,
    /// In place of every run step's own `repeat`.
    pub repeat: Option<u32>,
    /// In place of every run step's own `duration`.
    pub duration: Option<std::time::Duration>,
    /// The machines of steps with `nodes`. Empty for this one alone.
    pub hosts: Vec<String>,
    /// Which of them this is, in a fleet.
    pub own_host: Option<String>,
    /// The number of a round of a search, and the hosts that this one is with in it.
    pub round: Option<(usize, HostGroup)>,
    /// The image of the steps that name no container.
    pub image: Option<String>,
}

pub struct Plan {
    pub context: Context,
    /// Every node comes after those that it depends on, but for the programs of `extract.command`
    /// and the edges that make set-ups take turns.
    pub graph: DiGraph<PlanNode, Edge>,
    pub tables: Vec<PlannedTable>,
    pub derived: Vec<Spec>,
    pub skipped: Vec<Skip>,
    /// The steps that are left out because their sweep has no point.
    pub empty_sweeps: Vec<String>,
    selection: Selection,
    /// The nodes of each step that has been expanded.
    nodes: Vec<Range<usize>>,
}

/// What the steps that have run turned out to be.
pub struct Bindings<'a> {
    pub dir: &'a dyn Fn(NodeId) -> Option<String>,
    pub commit: &'a dyn Fn(NodeId) -> Option<String>,
    /// The value of a [`Ref`] to a table's figures.
    pub figures: &'a dyn Fn(&Ref) -> Option<Result<Value>>,
    pub jobs: usize,
}

impl Bindings<'_> {
    /// Nothing has run: folders read `@STEP.dir@`, and commits are zeros, and figures are pending.
    pub const UNKNOWN: Bindings<'static> =
        Bindings { dir: &|_| None, commit: &|_| None, figures: &|_| None, jobs: 1 };
}

impl Plan {
    /// Fails with exit 4 if the machine does not meet `requires`, or if nothing is left to run.
    pub fn new(context: Context, selection: &Selection) -> Result<Plan> {
        context.check_requirements()?;
        let plan = Plan::unchecked(context, selection)?;
        let wanted = wanted_steps(plan.recipe(), &selection.only);

        let mut steps = plan.recipe().steps.values().zip(&wanted);
        let should_measure = steps.any(|(step, is_wanted)| *is_wanted && step.run().is_some());
        let measures = plan.graph.node_weights().any(|node| matches!(node.action, Action::Run(_)));
        let only_checks = plan.recipe().steps.is_empty() && plan.recipe().judges_hosts();
        if plan.graph.node_count() == 0 && !only_checks || should_measure && !measures {
            let why = |skip: &Skip| format!(": `{}` is left out, as {}", skip.step, skip.reason);
            let why = plan.skipped.first().map(why).unwrap_or_default();
            return Err(Error::lacking(format!("nothing is left to run{why}")));
        }
        Ok(plan)
    }

    /// As [`Plan::new`], but `requires` is passed over, and the plan may have nothing to run.
    pub fn unchecked(mut context: Context, selection: &Selection) -> Result<Plan> {
        context.count_hosts(&selection.hosts);
        let wanted = wanted_steps(&context.recipe, &selection.only);
        let mut plan = Plan {
            context,
            graph: DiGraph::default(),
            tables: Vec::new(),
            derived: Vec::new(),
            skipped: Vec::new(),
            empty_sweeps: Vec::new(),
            selection: selection.clone(),
            nodes: Vec::new(),
        };
        plan.expand(&wanted)?;
        plan.check_rounds()?;
        Ok(plan)
    }

    pub fn recipe(&self) -> &Recipe {
        &self.context.recipe
    }

    /// Its tables of both kinds, in the recipe's order.
    pub fn specs(&self) -> Vec<&Spec> {
        self.recipe().table_names().filter_map(|name| self.spec(name)).collect()
    }

    pub fn step(&self, node: NodeId) -> (&str, &Step) {
        self.step_at(self.graph[node].step)
    }

    fn step_at(&self, position: usize) -> (&str, &Step) {
        let (name, step) = self.recipe().steps.get_index(position).expect("a node's step exists");
        (name, step)
    }

    /// The node's sweep variables that have a value.
    pub fn variables(&self, node: NodeId) -> IndexMap<String, Cell> {
        variables(self.step(node).1, &self.graph[node].values)
    }

    /// Whether a template of the node's step uses this.
    pub fn names(&self, node: NodeId, target: &Ref) -> bool {
        self.recipe().uses_of(self.step(node).1).any(|used| used.target == *target)
    }

    /// `gemm[m=1024 n=1024]`
    pub fn label(&self, node: NodeId) -> String {
        step_label(self.step(node).0, &self.variables(node))
    }

    pub fn earlier(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.graph.neighbors_directed(node, Direction::Incoming)
    }

    /// Those of the earlier nodes whose failure keeps it from running.
    pub fn needed_by(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.joined_to(node, |edge| edge != Edge::InTurn)
    }

    /// The nodes whose trees or services `node` uses itself.
    pub fn used_by(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.joined_to(node, |edge| edge == Edge::Uses)
    }

    fn joined_to(&self, node: NodeId, by: fn(Edge) -> bool) -> impl Iterator<Item = NodeId> {
        use petgraph::visit::EdgeRef;
        let edges = self.graph.edges_directed(node, Direction::Incoming);
        edges.filter(move |edge| by(*edge.weight())).map(|edge| edge.source())
    }

    /// Those, and the ones that they use in turn, earliest first.
    pub fn all_used_by(&self, node: NodeId) -> Vec<NodeId> {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![node]);
        while let Some(next) = pending.pop() {
            pending.extend(self.used_by(next).filter(|used| seen.insert(*used)));
        }
        Vec::from_iter(seen)
    }

    /// The services that must be alive for a node, those that others need first.
    pub fn services_of(&self, node: NodeId) -> Vec<NodeId> {
        let mut services = self.all_used_by(node);
        services.retain(|used| matches!(self.graph[*used].action, Action::Serve(_)));
        services
    }

    /// What a node of a run step does, with stand-ins for what only a run can know.
    pub fn run(&self, node: NodeId) -> &action::Run {
        match &self.graph[node].action {
            Action::Run(run) => run,
            _ => unreachable!("the node is a run step"),
        }
    }

    /// The node whose tree this one starts from.
    pub fn origin(&self, node: NodeId) -> Option<NodeId> {
        let from = self.step(node).1.from.as_deref()?;
        self.used_by(node).find(|used| self.step(*used).0 == from)
    }

    /// What the node does, given what its dependencies turned out to be.
    pub fn action(&self, node: NodeId, bindings: &Bindings) -> Result<Action> {
        self.render(self.graph[node].step, &self.scope(node, bindings))
    }

    fn render(&self, position: usize, scope: crate::template::Scope) -> Result<Action> {
        let (name, step) = self.step_at(position);
        match render::action(step, scope, &self.selection, &self.context) {
            // Such as a command with the path of a compiler that this machine lacks.
            Err(error) if self.context.packed_steps.iter().any(|packed| packed == name) => {
                let build = action::Build {
                    is_portable: true,
                    unplanned: Some(error),
                    ..Default::default()
                };
                Ok(Action::Build(Box::new(build)))
            }
            rendered => rendered,
        }
    }

    /// The names that the node's templates see. Any other is undefined.
    pub fn scope<'a>(
        &'a self,
        node: NodeId,
        bindings: &'a Bindings,
    ) -> impl Fn(&Ref) -> Result<Value> + 'a {
        let used = move |name: &str| self.used_by(node).find(|used| self.step(*used).0 == name);
        self.context.scope(self.step(node).1, &self.graph[node].values, bindings, used)
    }
}

fn variables(step: &Step, values: &[Value]) -> IndexMap<String, Cell> {
    let pairs = step.variables.iter().flatten().zip(values).filter(|(_, value)| !value.is_none());
    pairs.map(|(name, value)| (name.clone(), value.into())).collect()
}

/// For each step, whether `only` names it, or a step that needs it, or the run steps of this table.
/// Without `only`, a suite's own goes.
fn wanted_steps(recipe: &Recipe, only: &[String]) -> Vec<bool> {
    let mut only: Vec<&str> = only.iter().map(String::as_str).collect();
    if only.iter().any(|name| recipe.offers(name)) {
        only.retain(|name| recipe.offers(name));
    }
    if let Some(member) = recipe.as_member().filter(|_| only.is_empty()) {
        only.extend(member.only.iter().map(|name| &**name));
    }
    let is_named = |name: &str| only.contains(&name);
    let is_chosen = |(name, step): (&crate::recipe::setting::Name, &Step)| {
        only.is_empty()
            || is_named(name)
            || step.verb.is_table() && recipe.runs_behind(name).into_iter().all(is_named)
    };
    let mut wanted: Vec<bool> = recipe.steps.iter().map(is_chosen).collect();
    for (position, step) in recipe.steps.values().enumerate().rev().filter(|_| !only.is_empty()) {
        let needs = step.needs.iter().chain(&step.joins);
        for earlier in needs.filter_map(|name| recipe.steps.get_index_of(name.as_str())) {
            wanted[earlier] |= wanted[position];
        }
    }
    wanted
}
