//! Expands each step into the points of its sweep, and joins them to the points that they need.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::{Bindings, Edge, NodeId, Plan, PlanNode, hosts, render};
use crate::error::{Error, Result};
use crate::limits;
use crate::model::{Skip, Spec};
use crate::recipe::keys::DeriveKeys;
use crate::recipe::setting::PerGpu;
use crate::recipe::{Step, sweep_rows};
use crate::template::{Scope, Value, unmet};

const MOST_EDGES: usize = 25 * limits::POINTS;

/// A point in the making: values for the step's first variables, and the nodes that it uses.
#[derive(Clone, Default)]
struct Partial {
    values: Vec<Value>,
    uses: Vec<NodeId>,
}

impl Plan {
    pub(super) fn expand(&mut self, wanted: &[bool]) -> Result<()> {
        let recipe = self.context.recipe.clone();
        let mut tables = recipe.tables().peekable();
        for (position, (name, step)) in recipe.steps.iter().enumerate() {
            let first = self.graph.node_count();
            let table = tables.next_if(|table| table.position == position);
            let added = match (table, step.derived()) {
                _ if !wanted[position] || self.lacks_a_need(position) => Ok(()),
                (Some(table), _) => self.add_table(table),
                (_, Some(table)) => self.add_derived(position, table),
                _ => self.add_step(position),
            };
            added.map_err(|error| error.at(&name.place))?;
            self.nodes.push(first..self.graph.node_count());
        }
        self.take_turns()
    }

    fn add_derived(&mut self, position: usize, table: &DeriveKeys) -> Result<()> {
        let (name, step) = self.step_at(position);
        if let Some(reason) = unmet(&step.when, &|target| self.context.look_up(target))? {
            self.skip(position, &[], reason);
            return Ok(());
        }
        let sources = Vec::from_iter(table.derive.0.iter().filter_map(|name| self.spec(name)));
        self.derived.push(super::spec::derived(&self.context, name, table, &sources)?);
        Ok(())
    }

    /// That of a table that is planned.
    pub fn spec(&self, table: &str) -> Option<&Spec> {
        let mut all = self.tables.iter().map(|table| &table.spec).chain(&self.derived);
        all.find(|spec| spec.heading.step == table)
    }

    pub(super) fn skip(&mut self, position: usize, values: &[Value], reason: String) {
        let (name, step) = self.step_at(position);
        self.skipped.push(Skip {
            step: name.to_owned(),
            variables: super::variables(step, values),
            reason,
        });
    }

    /// The step's first need that has no point, and is recorded as the reason to leave it out.
    fn lacks_a_need(&mut self, position: usize) -> bool {
        let mut needs = self.step_at(position).1.needs.iter();
        let absent = needs.find(|name| self.nodes_of(name).is_empty() && self.spec(name).is_none());
        let reason = absent.map(|name| format!("it uses `{name}`, which is left out"));
        reason.map(|reason| self.skip(position, &[], reason)).is_some()
    }

    pub(super) fn nodes_of(&self, step: &str) -> Range<usize> {
        self.nodes[self.recipe().steps.get_index_of(step).expect("the recipe is checked")].clone()
    }

    fn add_step(&mut self, position: usize) -> Result<()> {
        let recipe = self.context.recipe.clone();
        let step = &recipe.steps[position];
        let is_table = |name: &&str| recipe.steps[*name].verb.is_table();
        let mut points = vec![Partial::default()];
        let earlier = step.needs.iter().chain(&step.joins).map(String::as_str);
        for name in earlier.filter(|name| !is_table(name)) {
            points = self.join(step, points, name)?;
        }
        let points = self.sweep(step, points)?;
        if points.is_empty() {
            self.skip(position, &[], "its sweep has no point here".to_owned());
            self.empty_sweeps.push(self.step_at(position).0.to_owned());
        }

        let first = self.graph.node_count();
        let earlier_points = self.selection.round.as_ref().map_or(0, |(it, _)| it * points.len());
        for Partial { values, uses } in points {
            let scope = self.context.scope(step, &values, &Bindings::UNKNOWN, |_| None);
            if let Some(reason) = unmet(&step.when, &scope)? {
                drop(scope);
                self.skip(position, &values, reason);
                continue;
            }
            let action = self.render(position, &scope)?;
            drop(scope);
            let start = if action.grouping().is_some() { earlier_points } else { 0 };
            let point = start + self.graph.node_count() - first;
            let node = PlanNode { step: position, point, values, action, set_ups: Vec::new() };
            let node = self.graph.add_node(node);
            for used in uses {
                self.graph.add_edge(used, node, Edge::Uses);
            }
        }
        let own = first..self.graph.node_count();
        let after = step.after.iter().map(|name| &**name);
        for name in after.clone().filter(|name| !recipe.steps[*name].verb.is_service()) {
            self.connect(self.nodes_of(name), own.clone(), Edge::After)?;
        }
        let tables = after.chain(step.needs.iter().map(String::as_str)).filter(is_table);
        for run in tables.flat_map(|table| recipe.runs_behind(table)) {
            self.connect(self.nodes_of(run), own.clone(), Edge::AfterAll)?;
        }
        Ok(())
    }

    /// The positions of the variables that two steps share, among the first `known` of `later`.
    fn shared(earlier: &Step, later: &Step, known: usize) -> Vec<(usize, usize)> {
        let position = |name| later.variable_names().take(known).position(|other| other == name);
        let own = earlier.variable_names().enumerate();
        own.filter_map(|(at, name)| Some((at, position(name)?))).collect()
    }

    fn index(
        &self,
        nodes: Range<usize>,
        shared: &[(usize, usize)],
    ) -> HashMap<Vec<Value>, Vec<NodeId>> {
        let mut index: HashMap<_, Vec<_>> = HashMap::new();
        for node in nodes.map(NodeId::new) {
            let key = shared.iter().map(|(at, _)| self.graph[node].values[*at].clone()).collect();
            index.entry(key).or_default().push(node);
        }
        index
    }

    /// Pairs each point with each node of an earlier step that agrees with it.
    fn join(&self, step: &Step, points: Vec<Partial>, earlier: &str) -> Result<Vec<Partial>> {
        let (nodes, earlier) = (self.nodes_of(earlier), &self.recipe().steps[earlier]);
        let known = points.first().map_or(0, |point| point.values.len());
        let shared = Plan::shared(earlier, step, known);
        // The step's own variables come last, and none of them is taken on.
        let taken = Plan::shared(earlier, step, step.inherited_count());
        let new = Vec::from_iter(taken.iter().filter(|(_, at)| *at >= known).map(|(at, _)| *at));
        let new_values = |node: NodeId| {
            Vec::from_iter(new.iter().map(|at| self.graph[node].values[*at].clone()))
        };
        let is_used = earlier.run().is_none();
        let mut index = self.index(nodes, &shared);
        // Points of a run step that differ only in what is not taken on give one point.
        for nodes in index.values_mut().filter(|_| !is_used) {
            let mut seen = HashSet::new();
            nodes.retain(|node| seen.insert(new_values(*node)));
        }
        let mut joined = Vec::new();
        for mut point in points {
            // Only a step that it is after can be absent here. Its variables are then switched off.
            if index.is_empty() {
                point.values.extend(new.iter().map(|_| Value::from(())));
                joined.push(point);
                continue;
            }
            let key: Vec<Value> = shared.iter().map(|(_, at)| point.values[*at].clone()).collect();
            for &node in index.get(&key).into_iter().flatten() {
                let mut point = point.clone();
                point.values.extend(new_values(node));
                point.uses.extend(is_used.then_some(node));
                joined.push(point);
            }
            self.check_size(joined.len())?;
        }
        Ok(joined)
    }

    /// Joins each later node to each earlier one that agrees with it on the variables that both have,
    /// or with [`Edge::AfterAll`] to all.
    pub(super) fn connect(
        &mut self,
        earlier: Range<usize>,
        later: Range<usize>,
        edge: Edge,
    ) -> Result<()> {
        if earlier.is_empty() || later.is_empty() {
            return Ok(());
        }
        let [first, second] = [&earlier, &later].map(|nodes| NodeId::new(nodes.start));
        let mut shared = Plan::shared(self.step(first).1, self.step(second).1, usize::MAX);
        shared.retain(|(a, b)| {
            let values = [&self.graph[first].values[*a], &self.graph[second].values[*b]];
            edge != Edge::AfterAll && values.iter().all(|value| !value.is_none())
        });
        let index = self.index(earlier, &shared);
        for node in later.map(NodeId::new) {
            let key: Vec<Value> =
                shared.iter().map(|(_, at)| self.graph[node].values[*at].clone()).collect();
            if !index.contains_key(&key) && self.is_set_up_for(first, node) {
                let (label, set_up) = (self.label(node), self.step(first).0);
                let error = Error::usage(format!("no point of `{set_up}` sets up `{label}`"));
                let help =
                    format!("leave out this step's own sweep, and it takes on that of `{set_up}`");
                return Err(error.help(help));
            }
            for before in index.get(&key).into_iter().flatten() {
                self.add_edge(*before, node, edge)?;
            }
        }
        Ok(())
    }

    /// Whether the first node's step runs only to prepare for others, such as the second.
    fn is_set_up_for(&self, earlier: NodeId, later: NodeId) -> bool {
        let (name, step) = self.step(earlier);
        let has_table =
            self.recipe().tables().any(|table| table.step.from.as_deref() == Some(name));
        let is_swept_by_both = step.variable_names().any(|name| self.step(later).1.sweeps(name));
        step.run().is_some() && !has_table && self.step(later).1.verb.is_live() && is_swept_by_both
    }

    pub(super) fn add_edge(&mut self, earlier: NodeId, later: NodeId, edge: Edge) -> Result<()> {
        if self.graph.edge_count() >= MOST_EDGES {
            let message = format!("the plan has over {MOST_EDGES} dependencies between points");
            return Err(Error::usage(message));
        }
        self.graph.add_edge(earlier, later, edge);
        Ok(())
    }

    /// Multiplies the points by the step's own variables.
    fn sweep(&self, step: &Step, mut points: Vec<Partial>) -> Result<Vec<Partial>> {
        let mut multiply = |rows: &dyn Fn(Scope) -> Result<Vec<Vec<Value>>>| {
            let mut product = Vec::new();
            for point in &points {
                let rows =
                    rows(&self.context.scope(step, &point.values, &Bindings::UNKNOWN, |_| None))?;
                self.check_size(product.len() + rows.len())?;
                let extend = |row: Vec<Value>| Partial {
                    values: [point.values.clone(), row].concat(),
                    uses: point.uses.clone(),
                };
                product.extend(rows.into_iter().map(extend));
            }
            points = product;
            Ok::<_, Error>(())
        };
        if let Some(nodes) = step.run().and_then(|run| run.nodes.as_ref()) {
            multiply(&|scope| {
                let groups = hosts::groups(nodes.get(scope)?, &self.selection)?;
                Ok(groups.into_iter().map(|group| vec![group]).collect())
            })?;
        }
        if let Some(per_gpu) = step.run().and_then(|run| run.per_gpu.as_ref()) {
            multiply(&|scope| match per_gpu.get(scope)? {
                PerGpu::Off => Ok(vec![vec![().into(), ().into()]]),
                _ => {
                    let row = |device: &Value| {
                        ["index", "bus_id"].map(|key| device.get_attr(key).unwrap_or_default())
                    };
                    Ok(render::gpus(scope)?.iter().map(|device| row(device).to_vec()).collect())
                }
            })?;
        }
        for (key, values) in &step.sweep {
            multiply(&|scope| sweep_rows(key, values, scope))?;
        }
        self.check_size(points.len())?;
        Ok(points)
    }

    fn check_size(&self, more: usize) -> Result<()> {
        if self.graph.node_count() + self.skipped.len() + more > limits::POINTS {
            let message = format!("the recipe has over {} points in all", limits::POINTS);
            return Err(Error::usage(message));
        }
        Ok(())
    }
}
