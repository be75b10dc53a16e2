//! Brings the hosts of a step across nodes together. This only decides; the head does the talking.
//!
//! Every host comes to each execution that it is part of. When all have come they take their quiet
//! locks, in an order that every run shares, so that two runs cannot each hold what the other needs.
//! The first host then launches the tasks, and all go their ways when it is done.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::wire::Identity;
use crate::exec::{Arrival, Call, Cue, Report};
use crate::hostlist::brief;

pub struct Meetings {
    names: Vec<String>,
    positions: HashMap<String, usize>,
    recipes: Vec<String>,
    identities: Vec<Identity>,
    /// The hosts that have ended, and whether by a failure.
    gone: HashMap<usize, bool>,
    open: IndexMap<String, Meeting>,
}

struct Meeting {
    /// The positions of its recipe and its step.
    rank: (Option<usize>, usize),
    /// The leader first.
    members: Vec<usize>,
    arrived: HashSet<usize>,
    /// The leader's record, which all must see.
    folder: String,
    /// Those that have yet to be asked to hold still, the next one last.
    unasked: Vec<usize>,
    is_contested: bool,
}

impl Meeting {
    fn is_gathering(&self) -> bool {
        self.arrived.len() < self.members.len()
    }
}

type Cues = Vec<(usize, Cue)>;

impl Meetings {
    pub fn new(names: Vec<String>, recipes: Vec<String>) -> Meetings {
        let positions = names.iter().cloned().zip(0..).collect();
        let identities = vec![Identity::default(); names.len()];
        Meetings {
            names,
            positions,
            recipes,
            identities,
            gone: HashMap::new(),
            open: IndexMap::new(),
        }
    }

    pub fn greet(&mut self, host: usize, identity: Identity) {
        self.identities[host] = identity;
    }

    pub fn hear(&mut self, host: usize, report: Report) -> Cues {
        let mut cues = match report {
            Report::Arrived(arrival) => self.arrive(host, arrival),
            Report::Holding { meeting, is_contested } => {
                self.open
                    .get_mut(&meeting)
                    .into_iter()
                    .for_each(|m| m.is_contested |= is_contested);
                self.go_on(&meeting)
            }
            Report::Unable { meeting, cause } => self.close(&meeting, Call::Off(cause)),
            Report::Led { meeting, outcome } => self.close(&meeting, Call::Over(outcome)),
        };
        cues.extend(self.break_deadlock());
        cues
    }

    pub fn leave(&mut self, host: usize, has_failed: bool) -> Cues {
        self.gone.insert(host, has_failed);
        let own = self.open.iter().filter(|(_, meeting)| meeting.members.contains(&host));
        let own: Vec<String> = own.map(|(name, _)| name.clone()).collect();
        let mut cues: Cues =
            own.iter().flat_map(|name| self.call_off_without(name, &[host])).collect();
        cues.extend(self.break_deadlock());
        cues
    }

    fn arrive(&mut self, host: usize, arrival: Arrival) -> Cues {
        let meeting = self.open.entry(arrival.meeting.clone()).or_insert_with(|| Meeting {
            rank: (self.recipes.iter().position(|name| *name == arrival.recipe), arrival.step),
            members: arrival
                .hosts
                .iter()
                .filter_map(|name| self.positions.get(name).copied())
                .collect(),
            arrived: HashSet::new(),
            folder: String::new(),
            unasked: Vec::new(),
            is_contested: false,
        });
        meeting.arrived.insert(host);
        if meeting.members.first() == Some(&host) {
            meeting.folder = arrival.folder;
        }
        let gone: Vec<usize> =
            meeting.members.iter().copied().filter(|each| self.gone.contains_key(each)).collect();
        if !gone.is_empty() {
            return self.call_off_without(&arrival.meeting, &gone);
        } else if meeting.is_gathering() {
            return Vec::new();
        }
        // Two names for one machine would wait for each other's lock.
        let machine = |host: &usize| &self.identities[*host].machine;
        meeting.unasked = meeting.members.clone();
        meeting.unasked.sort_by_key(|host| std::cmp::Reverse(machine(host)));
        meeting.unasked.dedup_by_key(|host| machine(host));
        self.go_on(&arrival.meeting)
    }

    /// Asks the next host to hold still, or once all do, the leader to launch.
    fn go_on(&mut self, name: &str) -> Cues {
        let Some(meeting) = self.open.get_mut(name) else { return Vec::new() };
        let cue = |call| Cue { meeting: name.to_owned(), call };
        if let Some(next) = meeting.unasked.pop() {
            return vec![(next, cue(Call::Hold { folder: meeting.folder.clone() }))];
        }
        let identities = meeting.members.iter().map(|host| &self.identities[*host]);
        let own_names = identities.clone().map(|identity| identity.name.clone()).collect();
        let machines = identities.map(|identity| &identity.machine).collect::<HashSet<_>>().len();
        let is_contested = meeting.is_contested;
        vec![(meeting.members[0], cue(Call::Lead { own_names, machines, is_contested }))]
    }

    fn close(&mut self, name: &str, call: Call) -> Cues {
        let arrived = self.open.shift_remove(name).into_iter().flat_map(|meeting| meeting.arrived);
        arrived.map(|host| (host, Cue { meeting: name.to_owned(), call: call.clone() })).collect()
    }

    fn call_off_without(&mut self, name: &str, absent: &[usize]) -> Cues {
        let has_failed = absent.iter().all(|host| self.gone.get(host) == Some(&true));
        let who = brief(absent.iter().map(|host| self.names[*host].as_str()));
        let what = if has_failed { "failed" } else { "did not come to this step" };
        self.close(name, Call::Off(format!("{who} {what}")))
    }

    /// Hosts can have different plans, or skip a step after a failure. If then all wait, the earliest
    /// step is one that somebody has passed by.
    fn break_deadlock(&mut self) -> Cues {
        let waiting = self.open.values().filter(|meeting| meeting.is_gathering());
        let waiting: usize = waiting.map(|meeting| meeting.arrived.len()).sum();
        let earliest = self.open.iter().min_by_key(|(_, meeting)| meeting.rank);
        let Some((name, meeting)) =
            earliest.filter(|_| waiting + self.gone.len() >= self.names.len())
        else {
            return Vec::new();
        };
        let absent = meeting.members.iter().copied().filter(|host| !meeting.arrived.contains(host));
        self.call_off_without(&name.clone(), &absent.collect::<Vec<_>>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hosts `a`, `b` ... that are these machines.
    fn meetings(machines: &[&str]) -> Meetings {
        let names = ["a", "b", "c"][..machines.len()].iter().map(|name| name.to_string());
        let mut meetings = Meetings::new(names.collect(), vec!["r".into()]);
        for (host, machine) in machines.iter().enumerate() {
            meetings
                .greet(host, Identity { name: machine.to_string(), machine: machine.to_string() });
        }
        meetings
    }

    fn arrival(step: usize, hosts: &str) -> Report {
        Report::Arrived(Arrival {
            meeting: step.to_string(),
            recipe: "r".into(),
            step,
            hosts: hosts.split(',').map(String::from).collect(),
            folder: String::new(),
        })
    }

    fn said(cues: Cues) -> String {
        let line = |(host, cue): &(usize, Cue)| match &cue.call {
            Call::Hold { .. } => format!("{host} holds"),
            Call::Lead { machines, .. } => format!("{host} leads {machines}"),
            Call::Over(_) => format!("{host} goes"),
            Call::Off(cause) => format!("{host}: {cause}"),
        };
        let lines: std::collections::BTreeSet<String> = cues.iter().map(line).collect();
        Vec::from_iter(lines).join("; ")
    }

    #[test]
    fn each_machine_holds_still_once_and_in_a_fixed_order_before_the_launch() {
        let mut all = meetings(&["y", "x", "y"]);
        let holding = || Report::Holding { meeting: "0".into(), is_contested: false };
        assert_eq!(said(all.hear(0, arrival(0, "a,b,c"))), "");
        assert_eq!(said(all.hear(1, arrival(0, "a,b,c"))), "");
        assert_eq!(said(all.hear(2, arrival(0, "a,b,c"))), "1 holds");
        assert_eq!(said(all.hear(1, holding())), "0 holds");
        assert_eq!(said(all.hear(0, holding())), "0 leads 2");
    }

    #[test]
    fn nobody_waits_for_a_host_that_is_gone() {
        let mut all = meetings(&["x", "y", "z"]);
        all.hear(0, arrival(0, "a,b,c"));
        assert_eq!(said(all.leave(2, true)), "0: c failed");
        assert_eq!(said(all.hear(1, arrival(0, "a,b,c"))), "1: c failed");
    }

    #[test]
    fn a_step_that_one_host_passes_by_is_called_off_and_the_next_takes_place() {
        let mut all = meetings(&["x", "y"]);
        assert_eq!(said(all.hear(1, arrival(5, "a,b"))), "");
        assert_eq!(said(all.hear(0, arrival(2, "a,b"))), "0: b did not come to this step");
        assert_eq!(said(all.hear(0, arrival(5, "a,b"))), "0 holds");
    }
}
