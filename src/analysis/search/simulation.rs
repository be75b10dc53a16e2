//! Whole searches on made-up fabrics with planted faults. `docs/internals/search.md` has the rates that the long ones
//! print.

use std::collections::BTreeSet;

use super::evidence::Cause;
use super::rounds::next_round;
use super::state::{Knowledge, State};
use crate::analysis::random::Random;
use crate::model::{Better, HostGroup, Position, Topology, Trial, TrialFigure};

const NOISE: f64 = 0.02;
const RAILS: usize = 4;
const LEAVES_IN_A_POD: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// From one host to 2% of them.
    Hosts,
    Nic,
    /// Two cables of one host are swapped.
    Miscabled,
    /// The uplink of one leaf, on one rail.
    Rail,
    Leaf,
    Uplink,
    Hang,
    /// Bad hosts beside a bad uplink.
    Mixed,
    /// One host, in half of its trials.
    Fickle,
    /// No part is bad, but one pair in twenty is slow by chance.
    Congestion,
}

const STEADY: [Fault; 7] = {
    use Fault::*;
    [Hosts, Nic, Miscabled, Rail, Leaf, Uplink, Hang]
};

/// What is named: whether as hosts or as a set of them, which hosts, and on which rail.
type Named = BTreeSet<(bool, BTreeSet<usize>, Option<String>)>;

struct Fabric {
    fault: Fault,
    names: Vec<String>,
    /// Of each host. The names give no hint of it.
    leaves: Vec<usize>,
    topology: Topology,
    bad_hosts: BTreeSet<usize>,
    bad_leaf: usize,
    /// What the fault leaves of a figure.
    share: f64,
    random: Random,
}

impl Fabric {
    fn new(hosts: usize, has_topology: bool, fault: Fault, seed: u64) -> Fabric {
        let mut random = Random(seed);
        // At least three leaves: between two, no pair shows what a good uplink gives.
        let per_leaf = (hosts / 4).clamp(2, 32);
        let mut leaves = Vec::from_iter((0..hosts).map(|host| host / per_leaf));
        if seed % 2 == 1 {
            (1..hosts).for_each(|host| leaves.swap(host, random.below(host + 1)));
        }
        let names = Vec::from_iter((0..hosts).map(|host| format!("n{host}")));
        let position = |leaf: &usize| Position {
            switches: vec![format!("pod{}", leaf / LEAVES_IN_A_POD), format!("leaf{leaf}")],
            ..Position::default()
        };
        let known = names.iter().cloned().zip(leaves.iter().map(position));
        let topology = known.filter(|_| has_topology).collect();
        let count = match fault {
            Fault::Hosts | Fault::Mixed => 1 + random.below((hosts / 50).max(1)),
            Fault::Nic | Fault::Miscabled | Fault::Hang | Fault::Fickle => 1,
            _ => 0,
        };
        let bad_leaf = random.below(hosts / per_leaf);
        let drawn = std::iter::repeat_with(|| random.below(hosts));
        let bad_hosts = drawn.filter(|host| leaves[*host] != bad_leaf).take(count).collect();
        let share = 0.3 + 0.5 * random.uniform();
        Fabric { fault, names, leaves, topology, bad_hosts, bad_leaf, share, random }
    }

    fn rails(&self) -> Vec<Option<String>> {
        match self.fault {
            Fault::None | Fault::Nic | Fault::Miscabled | Fault::Rail => {
                (0..RAILS).map(nic).collect()
            }
            _ => vec![None],
        }
    }

    fn run(&mut self, hosts: HostGroup) -> Trial {
        let pair = [0, 1].map(|end| number(&hosts.0[end]));
        let has_bad_host = pair.iter().any(|host| self.bad_hosts.contains(host));
        let [a, b] = pair.map(|host| self.leaves[host]);
        let leaves_bad_leaf = (a == self.bad_leaf) != (b == self.bad_leaf);
        // A longer way is slower also in health: much so where the topology tells of it.
        let hops = usize::from(a != b) + usize::from(a / LEAVES_IN_A_POD != b / LEAVES_IN_A_POD);
        let healthy =
            400.0 * if self.topology.is_empty() { 0.99f64 } else { 0.8 }.powi(hops as i32);
        let luck = self.random.uniform();
        let mut figures = Vec::new();
        for (rail, nic) in self.rails().into_iter().enumerate() {
            let is_slow = match self.fault {
                Fault::None | Fault::Hang => false,
                Fault::Hosts => has_bad_host,
                Fault::Nic => has_bad_host && rail == 1,
                Fault::Miscabled => has_bad_host && rail < 2,
                Fault::Rail => leaves_bad_leaf && rail == 1,
                Fault::Leaf => a == self.bad_leaf || b == self.bad_leaf,
                Fault::Uplink => leaves_bad_leaf,
                Fault::Mixed => has_bad_host || leaves_bad_leaf,
                Fault::Fickle => has_bad_host && luck < 0.5,
                Fault::Congestion => luck < 0.05,
            };
            let level = if is_slow { healthy * self.share } else { healthy };
            let value = level * (1.0 + NOISE * self.random.normal());
            figures.push(TrialFigure {
                name: rail.to_string(),
                nic,
                value,
                better: Better::Higher,
            });
        }
        let has_failed = self.fault == Fault::Hang && has_bad_host;
        figures.retain(|_| !has_failed);
        Trial { hosts, has_failed, figures, ..Trial::default() }
    }

    fn truth(&self) -> Named {
        let leaf = BTreeSet::from_iter(
            (0..self.names.len()).filter(|it| self.leaves[*it] == self.bad_leaf),
        );
        let each = |hosts: &BTreeSet<usize>, rail: Option<String>| {
            Named::from_iter(hosts.iter().map(|host| (true, [*host].into(), rail.clone())))
        };
        match self.fault {
            Fault::Nic => each(&self.bad_hosts, nic(1)),
            Fault::Miscabled => &each(&self.bad_hosts, nic(0)) | &each(&self.bad_hosts, nic(1)),
            Fault::Rail => [(false, leaf, nic(1))].into(),
            // Only a topology tells the hosts of a bad leaf from as many bad hosts.
            Fault::Leaf if self.topology.is_empty() => each(&leaf, None),
            Fault::Leaf | Fault::Uplink => [(false, leaf, None)].into(),
            Fault::Mixed => &each(&self.bad_hosts, None) | &[(false, leaf, None)].into(),
            _ => each(&self.bad_hosts, None),
        }
    }

    /// What a whole search names, and in how many rounds.
    fn search(&mut self) -> (Named, usize) {
        let (names, topology) = (self.names.clone(), self.topology.clone());
        let nothing = Knowledge { present: &names, topology: &topology, trials: &[], within: None };
        let (mut trials, mut rounds) = (Vec::new(), 0);
        while let Some(round) = next_round(Knowledge { trials: &trials, ..nothing }, rounds) {
            let hosts = BTreeSet::from_iter(round.groups.iter().flat_map(HostGroup::names));
            assert_eq!(hosts.len(), 2 * round.groups.len(), "a host is twice in a round");
            trials.extend(round.groups.into_iter().map(|group| self.run(group)));
            rounds += 1;
        }
        let state = State::new(Knowledge { trials: &trials, ..nothing });
        let mut named = Named::new();
        for blame in state.blames() {
            let hosts = state.layout.group(&blame.cause.hosts(&state.layout));
            let is_host = matches!(blame.cause, Cause::Host(_));
            named.insert((is_host, hosts.names().map(number).collect(), blame.rail));
        }
        (named, rounds)
    }
}

fn nic(rail: usize) -> Option<String> {
    Some(format!("mlx5_{rail}"))
}

fn number(name: &str) -> usize {
    name[1..].parse().unwrap()
}

#[derive(Debug, Default)]
struct Tally {
    searches: usize,
    exact: usize,
    /// The searches that name a healthy host by itself.
    false_blames: usize,
    /// Those that took more than the three rounds of the survey.
    followed_up: usize,
    most_rounds: usize,
}

impl Tally {
    fn add(&mut self, mut fabric: Fabric) {
        let ((named, rounds), truth) = (fabric.search(), fabric.truth());
        let truly = BTreeSet::from_iter(truth.iter().filter(|it| it.0).map(|it| &it.1));
        self.searches += 1;
        self.exact += usize::from(named == truth);
        self.false_blames += usize::from(named.iter().any(|it| it.0 && !truly.contains(&it.1)));
        self.followed_up += usize::from(rounds > 3);
        self.most_rounds = self.most_rounds.max(rounds);
    }

    fn percent(&self, count: usize) -> f64 {
        100.0 * count as f64 / self.searches as f64
    }
}

/// `sizes` has each number of hosts with its number of searches.
fn check(sizes: &[(usize, u64)], is_wanted: fn(Fault) -> bool) {
    let others = [Fault::None, Fault::Mixed, Fault::Fickle, Fault::Congestion];
    let faults = STEADY.into_iter().chain(others).enumerate();
    for (number, fault) in faults.filter(|(_, fault)| is_wanted(*fault)) {
        for has_topology in [true, false] {
            let mut tally = Tally::default();
            for &(hosts, searches) in sizes {
                let first = (number * 10_000 + hosts) as u64 * 1000;
                let seeds = first..first + searches;
                seeds.for_each(|seed| tally.add(Fabric::new(hosts, has_topology, fault, seed)));
            }
            println!("{fault:?}, topology {has_topology}: {tally:?}");
            let least =
                if matches!(fault, Fault::Fickle | Fault::Congestion) { 70.0 } else { 97.0 };
            assert!(tally.percent(tally.exact) >= least);
            assert!(tally.percent(tally.false_blames) <= 1.0);
            // The run on all the good hosts comes on top.
            assert!(tally.most_rounds < 10);
            assert!(fault != Fault::None || tally.percent(tally.followed_up) < 0.5);
        }
    }
}

const UP_TO_4096: [(usize, u64); 7] =
    [(8, 200), (13, 100), (32, 100), (64, 100), (256, 60), (1024, 30), (4096, 10)];

#[test]
fn planted_faults_are_named_and_healthy_hosts_are_not() {
    check(&[(8, 40), (13, 20), (32, 20), (64, 16), (256, 4)], |_| true);
}

#[test]
#[ignore = "needs a minute: prints the rates in docs/internals/search.md"]
fn a_healthy_fabric_of_any_size_needs_no_more_than_the_survey() {
    check(&UP_TO_4096, |fault| fault == Fault::None);
}

#[test]
#[ignore = "prints the rates in docs/internals/search.md; only an optimised build tries the large fleets"]
fn planted_faults_are_named_at_any_size() {
    let sizes = if cfg!(debug_assertions) { &UP_TO_4096[..4] } else { &UP_TO_4096 };
    check(sizes, |fault| {
        STEADY.contains(&fault) || !cfg!(debug_assertions) && fault != Fault::None
    });
}
