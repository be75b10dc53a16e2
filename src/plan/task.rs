//! One task of a step with `mpi = false`, as its templates and its variables describe it.

use super::action::{Action, Job};
use super::{Bindings, NodeId, Plan, render};
use crate::error::{Error, Result};
use crate::recipe::{Step, TASK};
use crate::template::{Ref, Value};

pub struct TaskPlace<'a> {
    /// The position of its host.
    pub node_rank: usize,
    pub local_rank: usize,
    pub per_node: usize,
    /// Of each host.
    pub addresses: &'a [String],
    pub port: u16,
}

impl TaskPlace<'_> {
    /// What a plan shows of a task: the first, on hosts whose addresses are their names.
    /// None for a step that has no such tasks.
    pub(super) fn stand_in(step: &Step, values: &[Value]) -> Result<Option<Value>> {
        let mut variables = step.variable_names().zip(values);
        let hosts = variables.find(|(variable, _)| *variable == "hosts");
        let Some((_, hosts)) = hosts.filter(|_| step.sees_its_task()) else { return Ok(None) };
        let addresses = &crate::template::words(hosts)?;
        Ok(Some(TaskPlace { node_rank: 0, local_rank: 0, per_node: 1, addresses, port: 0 }.value()))
    }

    fn rank(&self) -> usize {
        self.node_rank * self.per_node + self.local_rank
    }

    fn count(&self) -> usize {
        self.addresses.len() * self.per_node
    }

    fn value(&self) -> Value {
        let addresses = self.addresses.iter().map(|address| Value::from(address.as_str()));
        minijinja::context! {
            rank => self.rank(),
            local_rank => self.local_rank,
            node_rank => self.node_rank,
            count => self.count(),
            addresses => Value::from_iter(addresses),
            port => self.port,
        }
    }

    /// By the names that `torchrun` gives them.
    pub fn variables(&self) -> [(&'static str, String); 7] {
        [
            ("RANK", self.rank().to_string()),
            ("LOCAL_RANK", self.local_rank.to_string()),
            ("GROUP_RANK", self.node_rank.to_string()),
            ("WORLD_SIZE", self.count().to_string()),
            ("LOCAL_WORLD_SIZE", self.per_node.to_string()),
            ("MASTER_ADDR", self.addresses[0].clone()),
            ("MASTER_PORT", self.port.to_string()),
        ]
    }
}

impl Plan {
    pub fn job_of_task(&self, node: NodeId, bindings: &Bindings, task: &TaskPlace) -> Result<Job> {
        let (recipe, step) = (self.recipe(), self.step(node).1);
        let of_point = self.scope(node, bindings);
        let scope = |target: &Ref| match target {
            Ref::Name(name) if name == TASK && !recipe.defines(step, name) => Ok(task.value()),
            _ => of_point(target),
        };
        match render::action(step, &scope, &self.selection, &self.context)? {
            Action::Run(run) => Ok(run.job),
            _ => Err(Error::usage("only a step with a command has tasks")),
        }
    }
}
