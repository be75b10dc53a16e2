//! What a key of a table stands for.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::{Cell, GPU_VARIABLES, Spec, StepId};

/// The key that a fleet adds to each host's rows.
pub const HOST: &str = "host";
/// The sweep variable, and so the key, of a step across nodes.
pub const HOSTS: &str = "hosts";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyRole {
    Host,
    /// A [`HostGroup`].
    Hosts,
    /// The number of a GPU.
    Gpu,
    /// The bus ID that `per_gpu` sets beside that number.
    BusId,
    Nic,
    /// It says what was measured, not where.
    Plain,
}

impl Spec {
    /// The role of each key. A field of a log that is only named like a sweep's key is plain.
    pub fn key_roles(&self) -> Vec<KeyRole> {
        let [device, bus_id] = GPU_VARIABLES;
        let mut roles = Vec::new();
        for (position, key) in self.heading.keys.iter().enumerate() {
            let is_swept = self.points.iter().all(|point| point.keys[position] != Cell::Missing);
            let name = key.name.as_str();
            roles.push(if name == HOSTS && is_swept {
                KeyRole::Hosts
            } else if name == device || name == "gpu" {
                KeyRole::Gpu
            } else if name == bus_id && self.heading.moving_with(device).contains(&position) {
                KeyRole::BusId
            } else if name == "nic" {
                KeyRole::Nic
            } else {
                KeyRole::Plain
            });
        }
        roles
    }

    /// The position of the key `hosts`, if the table's step runs across nodes.
    pub fn hosts_key(&self) -> Option<usize> {
        self.key_roles().iter().position(|role| *role == KeyRole::Hosts)
    }
}

/// The hosts that run one point of a step together. As a key, their names are joined by commas.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostGroup(pub Vec<String>);

impl HostGroup {
    /// The hosts in a key `host` or `hosts`.
    pub fn from_cell(cell: &Cell) -> HostGroup {
        HostGroup(cell.to_string().split(',').map(String::from).collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

impl Display for HostGroup {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0.join(","))
    }
}

impl StepId {
    /// None unless the step runs across nodes.
    pub fn hosts(&self) -> Option<HostGroup> {
        self.variables.get(HOSTS).map(HostGroup::from_cell)
    }
}
