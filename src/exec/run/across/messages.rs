//! What the hosts of a step across nodes and the head say to each other.

use serde::{Deserialize, Serialize};

use super::ras::Laggard;
use crate::model::{Grouping, HostGroup, Trial};

/// What a host tells the head. A rendezvous is one turn of the points that run together.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Arrived(Arrival),
    Searching(Box<Searching>),
    Locked {
        rendezvous: String,
        is_contested: bool,
    },
    Unable {
        rendezvous: String,
        cause: String,
    },
    /// The leader starts its own tasks of a point, and the other hosts are to start theirs.
    Starting {
        rendezvous: String,
        point: String,
        endpoints: Endpoints,
    },
    TasksEnded {
        rendezvous: String,
        result: TaskResult,
    },
    Led {
        rendezvous: String,
        outcome: TurnOutcome,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Arrival {
    pub rendezvous: String,
    pub recipe: String,
    /// The step's position in its recipe.
    pub step: usize,
    /// The leader first.
    pub hosts: Vec<String>,
    /// The sender's record, in which the tasks of an MPI program work if it leads.
    pub folder: String,
}

/// A host waits to be put in a group, at a step whose hosts the head chooses.
#[derive(Clone, Serialize, Deserialize)]
pub struct Searching {
    pub recipe: String,
    pub step: String,
    /// The step's position in its recipe.
    pub position: usize,
    pub grouping: Grouping,
    /// How far behind a pair may be, if the recipe or its suite says so.
    pub within: Option<f64>,
    pub clique: Option<String>,
    pub gpu_model: Option<String>,
    /// That of the round before, if this host has led it.
    pub trial: Option<Trial>,
}

impl Searching {
    /// What the head's answer has in place of a rendezvous.
    pub fn name(&self) -> String {
        format!("{}.{}", self.recipe, self.step)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ChosenGroup {
    /// From 1.
    pub round: usize,
    /// The leader first.
    pub hosts: HostGroup,
}

/// What the head tells a host.
#[derive(Clone, Serialize, Deserialize)]
pub struct Instruction {
    pub rendezvous: String,
    pub kind: InstructionKind,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum InstructionKind {
    /// Take the quiet lock. `folder` is the leader's record.
    Lock {
        folder: String,
    },
    Lead {
        peers: Vec<Peer>,
        is_contested: bool,
    },
    RunTasks {
        point: String,
        endpoints: Endpoints,
    },
    /// The point's tasks have failed on some host.
    StopTasks {
        point: String,
        cause: String,
    },
    /// For the leader, from another host.
    TasksEnded(TaskResult),
    Finished(TurnOutcome),
    /// With why it cannot take place, or go on.
    Cancelled(String),
    /// For a host that is searching. None once the search is over.
    Group(Option<ChosenGroup>),
}

/// A host, as it knows itself.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Peer {
    pub own_name: String,
    /// Where the tasks of other hosts can reach it.
    pub address: String,
    /// The same for two hosts only if they are one machine with one quiet lock.
    pub machine: String,
    /// Those that Slurm says it is under.
    pub switches: Vec<String>,
}

/// Where tasks find one another.
#[derive(Clone, Serialize, Deserialize)]
pub struct Endpoints {
    /// In the order of the hosts.
    pub addresses: Vec<String>,
    /// It was free on the first host a moment ago.
    pub port: u16,
}

/// How one host's tasks of one point have ended.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TaskResult {
    pub point: String,
    pub host: String,
    /// Stdout and stderr.
    pub output: [String; 2],
    pub failure: Option<String>,
    /// Present if they timed out, and NCCL's RAS has answered.
    pub laggards: Option<Vec<Laggard>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TurnOutcome {
    pub is_ok: bool,
    /// `--until` calls for another execution.
    pub is_unsettled: bool,
}
