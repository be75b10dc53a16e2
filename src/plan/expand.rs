//! Expands each step into the points of its sweep, and joins them to the points that they need.

use std::collections::HashMap;
use std::ops::Range;

use super::{Bindings, Edge, NodeId, Plan, PlanNode, hosts};
use crate::error::{Error, Result};
use crate::limits;
use crate::model::Skip;
use crate::recipe::setting::PerGpu;
use crate::recipe::{Step, sweep_rows};
use crate::template::{self, Ref, Scope, Value};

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
        let mut nodes_of: Vec<Range<usize>> = Vec::with_capacity(wanted.len());
        for (position, (name, step)) in recipe.steps.iter().enumerate() {
            let first = self.graph.node_count();
            if wanted[position] && step.table().is_none() {
                self.add_step(position, &nodes_of).map_err(|error| error.at(&name.place))?;
            }
            nodes_of.push(first..self.graph.node_count());
        }
        for table in recipe.tables().filter(|table| wanted[table.position]) {
            self.add_table(table, &nodes_of).map_err(|error| error.at(&table.name.place))?;
        }
        Ok(())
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
    pub(super) fn lacks_a_need(&mut self, position: usize, nodes_of: &[Range<usize>]) -> bool {
        let mut needs = self.step_at(position).1.needs.iter();
        let absent = needs.find(|name| nodes_of[self.position_of(name)].is_empty());
        let reason = absent.map(|name| format!("it uses `{name}`, which is left out"));
        reason.map(|reason| self.skip(position, &[], reason)).is_some()
    }

    pub(super) fn position_of(&self, step: &str) -> usize {
        self.recipe().steps.get_index_of(step).expect("the recipe is checked")
    }

    fn add_step(&mut self, position: usize, nodes_of: &[Range<usize>]) -> Result<()> {
        if self.lacks_a_need(position, nodes_of) {
            return Ok(());
        }
        let recipe = self.context.recipe.clone();
        let step = &recipe.steps[position];
        let after = step.after.iter().map(|name| self.position_of(name));
        let (services, after): (Vec<_>, Vec<_>) =
            after.partition(|earlier| recipe.steps[*earlier].verb.is_service());
        let mut points = vec![Partial::default()];
        for earlier in step.needs.iter().map(|name| self.position_of(name)).chain(services) {
            points = self.join(step, points, earlier, nodes_of[earlier].clone())?;
        }
        let points = self.sweep(step, points)?;
        if points.is_empty() {
            self.skip(position, &[], "its sweep has no point here".to_owned());
            self.empty_sweeps.push(self.step_at(position).0.to_owned());
        }

        let first = self.graph.node_count();
        for Partial { values, uses } in points {
            let scope = self.context.scope(step, &values, &Bindings::UNKNOWN, |_| None);
            let action = match &step.when {
                Some(when) if !when.holds(&scope)? => Err(format!("`{}` is false", when.source)),
                _ => Ok(self.render(position, &scope)?),
            };
            drop(scope);
            match action {
                Err(reason) => self.skip(position, &values, reason),
                Ok(action) => {
                    let point = self.graph.node_count() - first;
                    let node =
                        self.graph.add_node(PlanNode { step: position, point, values, action });
                    for used in uses {
                        self.graph.add_edge(used, node, Edge::Uses);
                    }
                }
            }
        }
        let own = first..self.graph.node_count();
        after.into_iter().try_for_each(|earlier| {
            self.connect(nodes_of[earlier].clone(), own.clone(), Edge::After)
        })
    }

    /// The positions of the variables that two steps share, among the first `known` of `later`.
    fn shared(earlier: &Step, later: &Step, known: usize) -> Vec<(usize, usize)> {
        let position =
            |name| later.variables.iter().flatten().take(known).position(|other| other == name);
        earlier
            .variables
            .iter()
            .flatten()
            .enumerate()
            .filter_map(|(at, name)| Some((at, position(name)?)))
            .collect()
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
    fn join(
        &self,
        step: &Step,
        points: Vec<Partial>,
        earlier: usize,
        nodes: Range<usize>,
    ) -> Result<Vec<Partial>> {
        let earlier = self.step_at(earlier).1;
        let shared =
            Plan::shared(earlier, step, points.first().map_or(0, |point| point.values.len()));
        let is_new = |at: &usize| shared.iter().all(|(other, _)| other != at);
        let new: Vec<usize> =
            (0..earlier.variables.iter().flatten().count()).filter(is_new).collect();
        let index = self.index(nodes, &shared);
        let mut joined = Vec::new();
        for mut point in points {
            // Only a service can be absent here, and then its variables are switched off.
            if index.is_empty() {
                point.values.extend(new.iter().map(|_| Value::from(())));
                joined.push(point);
                continue;
            }
            let key: Vec<Value> = shared.iter().map(|(_, at)| point.values[*at].clone()).collect();
            for &node in index.get(&key).into_iter().flatten() {
                let mut point = point.clone();
                point.values.extend(new.iter().map(|at| self.graph[node].values[*at].clone()));
                point.uses.push(node);
                joined.push(point);
            }
            self.check_size(joined.len())?;
        }
        Ok(joined)
    }

    /// Joins each later node to each earlier one that agrees with it on the variables that both have.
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
            !self.graph[first].values[*a].is_none() && !self.graph[second].values[*b].is_none()
        });
        let index = self.index(earlier, &shared);
        for node in later.map(NodeId::new) {
            let key: Vec<Value> =
                shared.iter().map(|(_, at)| self.graph[node].values[*at].clone()).collect();
            for before in index.get(&key).into_iter().flatten() {
                self.graph.add_edge(*before, node, edge);
            }
            if self.graph.edge_count() > MOST_EDGES {
                return Err(Error::usage(format!(
                    "the plan has over {MOST_EDGES} dependencies between points"
                )));
            }
        }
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
                    let devices = template::items(&scope(&Ref::Fact("gpu.devices".into()))?)
                        .unwrap_or_default();
                    let row = |device: &Value| {
                        ["index", "bus_id"].map(|key| device.get_attr(key).unwrap_or_default())
                    };
                    Ok(devices.iter().map(|device| row(device).to_vec()).collect())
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
            return Err(Error::usage(format!(
                "the recipe has over {} points in all",
                limits::POINTS
            )));
        }
        Ok(())
    }
}
