//! Brings the hosts of a step across nodes together. This only decides; the head does the talking.
//!
//! Every host comes to each execution that it is part of. When all have come they take their quiet
//! locks, in an order that every run shares, so that two runs cannot each hold what the other needs.
//! The first host then leads the execution, and all go on when it is done.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::search::{Rank, Searches};
use crate::exec::{Arrival, Instruction, InstructionKind, Peer, Report, TaskResult};
use crate::hostlist::brief;

#[derive(Default)]
pub struct Coordinator {
    names: Vec<String>,
    recipes: Vec<String>,
    identities: Vec<Peer>,
    /// The hosts that have ended, and whether by a failure.
    gone: HashMap<usize, bool>,
    open: IndexMap<String, Rendezvous>,
    pub searches: Searches,
}

#[derive(Default)]
struct Rendezvous {
    rank: Rank,
    /// The leader first.
    members: Vec<usize>,
    arrived: HashSet<usize>,
    /// The leader's record.
    folder: String,
    /// Those that have yet to be asked to take their lock, the next one last.
    unasked: Vec<usize>,
    is_contested: bool,
    /// The points whose tasks have been told to stop since they last started.
    stopped_points: HashSet<String>,
}

impl Rendezvous {
    fn is_gathering(&self) -> bool {
        self.arrived.len() < self.members.len()
    }
}

type Instructions = Vec<(usize, Instruction)>;

/// The same instruction for each of `hosts`.
fn instruct(hosts: &[usize], rendezvous: &str, kind: InstructionKind) -> Instructions {
    let instruction = Instruction { rendezvous: rendezvous.to_owned(), kind };
    hosts.iter().map(|host| (*host, instruction.clone())).collect()
}

impl Coordinator {
    pub fn new(names: Vec<String>, recipes: Vec<String>, searches: Searches) -> Coordinator {
        let identities = vec![Peer::default(); names.len()];
        Coordinator { names, recipes, identities, searches, ..Coordinator::default() }
    }

    pub fn greet(&mut self, host: usize, identity: Peer) {
        self.identities[host] = identity;
    }

    pub fn hear(&mut self, host: usize, report: Report) -> Instructions {
        let mut instructions = match report {
            Report::Arrived(arrival) => self.arrive(host, arrival),
            Report::Searching(at) => {
                let rank = (self.recipes.iter().position(|name| *name == at.recipe), at.position);
                self.searches.arrive(host, &self.names[host], rank, *at);
                Vec::new()
            }
            Report::Locked { rendezvous, is_contested } => {
                if let Some(open) = self.open.get_mut(&rendezvous) {
                    open.is_contested |= is_contested;
                }
                self.go_on(&rendezvous)
            }
            Report::Unable { rendezvous, cause } => {
                self.close(&rendezvous, InstructionKind::Cancelled(cause))
            }
            Report::Starting { rendezvous, point, endpoints } => {
                let mut others = Vec::new();
                if let Some(open) = self.open.get_mut(&rendezvous) {
                    open.stopped_points.remove(&point);
                    others.extend(open.members.iter().filter(|member| **member != host));
                }
                instruct(&others, &rendezvous, InstructionKind::RunTasks { point, endpoints })
            }
            Report::TasksEnded { rendezvous, result } => self.pass_on(&rendezvous, result),
            Report::Led { rendezvous, outcome } => {
                self.close(&rendezvous, InstructionKind::Finished(outcome))
            }
        };
        instructions.extend(self.break_deadlock());
        instructions
    }

    pub fn leave(&mut self, host: usize, has_failed: bool) -> Instructions {
        self.gone.insert(host, has_failed);
        self.searches.leave(host);
        let own = self.open.iter().filter(|(_, rendezvous)| rendezvous.members.contains(&host));
        let own: Vec<String> = own.map(|(name, _)| name.clone()).collect();
        let mut instructions: Instructions =
            own.iter().flat_map(|name| self.cancel_without(name, &[host])).collect();
        instructions.extend(self.break_deadlock());
        instructions
    }

    fn arrive(&mut self, host: usize, arrival: Arrival) -> Instructions {
        let position = |name| self.names.iter().position(|known| known == name);
        let rendezvous =
            self.open.entry(arrival.rendezvous.clone()).or_insert_with(|| Rendezvous {
                rank: (self.recipes.iter().position(|name| *name == arrival.recipe), arrival.step),
                members: arrival.hosts.iter().filter_map(position).collect(),
                ..Rendezvous::default()
            });
        rendezvous.arrived.insert(host);
        if rendezvous.members.first() == Some(&host) {
            rendezvous.folder = arrival.folder;
        }
        let mut gone = rendezvous.members.clone();
        gone.retain(|member| self.gone.contains_key(member));
        if !gone.is_empty() {
            return self.cancel_without(&arrival.rendezvous, &gone);
        } else if rendezvous.is_gathering() {
            return Vec::new();
        }
        // Two names for one machine would wait for each other's lock.
        let machine = |host: &usize| &self.identities[*host].machine;
        rendezvous.unasked = rendezvous.members.clone();
        rendezvous.unasked.sort_by_key(|host| std::cmp::Reverse(machine(host)));
        rendezvous.unasked.dedup_by_key(|host| machine(host));
        self.go_on(&arrival.rendezvous)
    }

    /// Asks the next host to take its lock, or once all have, the leader to begin.
    fn go_on(&mut self, name: &str) -> Instructions {
        let Some(rendezvous) = self.open.get_mut(name) else { return Vec::new() };
        if let Some(next) = rendezvous.unasked.pop() {
            let folder = rendezvous.folder.clone();
            return instruct(&[next], name, InstructionKind::Lock { folder });
        }
        let peers = rendezvous.members.iter().map(|host| self.identities[*host].clone()).collect();
        let is_contested = rendezvous.is_contested;
        instruct(&[rendezvous.members[0]], name, InstructionKind::Lead { peers, is_contested })
    }

    /// Gives a host's result to the leader. The first failure stops the point's tasks on all hosts.
    fn pass_on(&mut self, name: &str, result: TaskResult) -> Instructions {
        let Some(rendezvous) = self.open.get_mut(name) else { return Vec::new() };
        let (members, leader) = (&rendezvous.members, rendezvous.members[0]);
        let mut instructions = Vec::new();
        if let Some(failure) = &result.failure
            && rendezvous.stopped_points.insert(result.point.clone())
        {
            let (point, cause) = (result.point.clone(), format!("{}: {failure}", result.host));
            instructions = instruct(members, name, InstructionKind::StopTasks { point, cause });
        }
        instructions.extend(instruct(&[leader], name, InstructionKind::TasksEnded(result)));
        instructions
    }

    fn close(&mut self, name: &str, kind: InstructionKind) -> Instructions {
        let Some(rendezvous) = self.open.shift_remove(name) else { return Vec::new() };
        instruct(&Vec::from_iter(rendezvous.arrived), name, kind)
    }

    fn cancel_without(&mut self, name: &str, absent: &[usize]) -> Instructions {
        let has_failed = absent.iter().all(|host| self.gone.get(host) == Some(&true));
        let who = brief(absent.iter().map(|host| self.names[*host].as_str()));
        let what = if has_failed { "failed" } else { "did not come to this step" };
        self.close(name, InstructionKind::Cancelled(format!("{who} {what}")))
    }

    /// Hosts can have different plans, or skip a step after a failure. If then all wait, the earliest
    /// step is one that somebody has passed by, or a search whose round is over.
    fn break_deadlock(&mut self) -> Instructions {
        let waiting = self.open.values().filter(|rendezvous| rendezvous.is_gathering());
        let waiting: usize = waiting.map(|rendezvous| rendezvous.arrived.len()).sum();
        if waiting + self.searches.count_waiting() + self.gone.len() < self.names.len() {
            return Vec::new();
        }
        let earliest = self.open.iter().min_by_key(|(_, rendezvous)| rendezvous.rank);
        if let Some(search) = self.searches.earliest()
            && earliest.is_none_or(|(_, rendezvous)| search < rendezvous.rank)
        {
            return self.searches.advance(search, &self.names);
        }
        let Some((name, rendezvous)) = earliest else { return Vec::new() };
        let absent =
            rendezvous.members.iter().copied().filter(|host| !rendezvous.arrived.contains(host));
        self.cancel_without(&name.clone(), &absent.collect::<Vec<_>>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hosts `a`, `b` ... that are these machines.
    fn coordinator(machines: &[&str]) -> Coordinator {
        let names = ["a", "b", "c"][..machines.len()].iter().map(|name| name.to_string());
        let mut coordinator =
            Coordinator::new(names.collect(), vec!["r".into()], Searches::default());
        for (host, machine) in machines.iter().enumerate() {
            coordinator.greet(host, Peer { machine: machine.to_string(), ..Peer::default() });
        }
        coordinator
    }

    fn arrival(step: usize, hosts: &str) -> Report {
        Report::Arrived(Arrival {
            rendezvous: step.to_string(),
            recipe: "r".into(),
            step,
            hosts: hosts.split(',').map(String::from).collect(),
            folder: String::new(),
        })
    }

    fn said(instructions: Instructions) -> String {
        let line = |(host, instruction): &(usize, Instruction)| match &instruction.kind {
            InstructionKind::Lock { .. } => format!("{host} holds"),
            InstructionKind::Lead { peers, .. } => format!("{host} leads {}", peers.len()),
            InstructionKind::Cancelled(cause) => format!("{host}: {cause}"),
            _ => format!("{host} goes on"),
        };
        let lines: std::collections::BTreeSet<String> = instructions.iter().map(line).collect();
        Vec::from_iter(lines).join("; ")
    }

    #[test]
    fn each_machine_takes_its_lock_once_and_in_a_fixed_order_before_the_launch() {
        let mut all = coordinator(&["y", "x", "y"]);
        let holding = || Report::Locked { rendezvous: "0".into(), is_contested: false };
        assert_eq!(said(all.hear(0, arrival(0, "a,b,c"))), "");
        assert_eq!(said(all.hear(1, arrival(0, "a,b,c"))), "");
        assert_eq!(said(all.hear(2, arrival(0, "a,b,c"))), "1 holds");
        assert_eq!(said(all.hear(1, holding())), "0 holds");
        assert_eq!(said(all.hear(0, holding())), "0 leads 3");
    }

    #[test]
    fn nobody_waits_for_a_host_that_is_gone() {
        let mut all = coordinator(&["x", "y", "z"]);
        all.hear(0, arrival(0, "a,b,c"));
        assert_eq!(said(all.leave(2, true)), "0: c failed");
        assert_eq!(said(all.hear(1, arrival(0, "a,b,c"))), "1: c failed");
    }

    #[test]
    fn a_step_that_one_host_passes_by_is_called_off_and_the_next_takes_place() {
        let mut all = coordinator(&["x", "y"]);
        assert_eq!(said(all.hear(1, arrival(5, "a,b"))), "");
        assert_eq!(said(all.hear(0, arrival(2, "a,b"))), "0: b did not come to this step");
        assert_eq!(said(all.hear(0, arrival(5, "a,b"))), "0 holds");
    }
}
