//! The hosts of a search by number, with neighbours in the fabric next to one another.

use indexmap::{IndexMap, IndexSet};

use crate::model::{HostGroup, Position, Topology};

/// A host's number in a [`Layout`].
pub type Host = usize;

pub struct Layout {
    names: IndexSet<String>,
    /// The whole fabric first, which has no name.
    pub domains: Vec<Domain>,
    seats: Vec<Seat>,
}

/// The hosts under one switch, or in one NVLink clique.
pub struct Domain {
    /// Such as `switch leaf3`.
    pub name: Option<String>,
    pub hosts: Vec<Host>,
}

struct Seat {
    /// The domains that the host is in, from the whole fabric inwards.
    domains: Vec<usize>,
    clique: Option<usize>,
    gpu_model: usize,
}

/// What pairs must have in common for their figures to be compared.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Class {
    /// How many domains each host is in that the other is not, the lower number first.
    pub distance: [usize; 2],
    pub shares_clique: bool,
    pub gpu_models: [usize; 2],
}

impl Layout {
    pub fn new<'a>(hosts: impl IntoIterator<Item = &'a str>, topology: &Topology) -> Layout {
        let unknown = Position::default();
        let position = |name: &str| topology.get(name).unwrap_or(&unknown);
        let mut names = IndexSet::<String>::from_iter(hosts.into_iter().map(String::from));
        names.sort_by_cached_key(|name| (&position(name).switches, &position(name).clique));

        let mut domains = IndexMap::<Option<String>, Vec<Host>>::new();
        let (mut models, mut seats) = (IndexSet::new(), Vec::new());
        for (host, name) in names.iter().enumerate() {
            let Position { switches, clique, gpu_model } = position(name);
            let mut own = IndexSet::from([None]);
            own.extend(switches.iter().map(|name| Some(format!("switch {name}"))));
            own.extend(clique.iter().map(|name| Some(format!("NVLink clique {name}"))));
            let mut numbers = Vec::new();
            for domain in own {
                let entry = domains.entry(domain);
                numbers.push(entry.index());
                entry.or_default().push(host);
            }
            seats.push(Seat {
                clique: clique.as_ref().and(numbers.last().copied()),
                domains: numbers,
                gpu_model: models.insert_full(gpu_model).0,
            });
        }
        let domains = domains.into_iter().map(|(name, hosts)| Domain { name, hosts }).collect();
        Layout { names, domains, seats }
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn name(&self, host: Host) -> &str {
        &self.names[host]
    }

    pub fn group(&self, hosts: &[Host]) -> HostGroup {
        HostGroup(hosts.iter().map(|host| self.names[*host].clone()).collect())
    }

    pub fn find(&self, name: &str) -> Option<Host> {
        self.names.get_index_of(name)
    }

    /// None unless the group is a pair of its hosts.
    pub fn pair(&self, group: &HostGroup) -> Option<[Host; 2]> {
        let [a, b] = group.0.as_slice() else { return None };
        Some([self.find(a)?, self.find(b)?])
    }

    /// From the whole fabric inwards.
    pub fn domains_of(&self, host: Host) -> &[usize] {
        &self.seats[host].domains
    }

    /// The innermost domain that has both.
    pub fn meeting_point(&self, [a, b]: [Host; 2]) -> usize {
        let shared = self.domains_of(a).iter().rfind(|it| self.domains_of(b).contains(it));
        shared.copied().unwrap_or_default()
    }

    /// Whether the way between two hosts leads into or out of a domain.
    pub fn crosses(&self, [a, b]: [Host; 2], domain: usize) -> bool {
        self.domains_of(a).contains(&domain) != self.domains_of(b).contains(&domain)
    }

    pub fn class(&self, pair: [Host; 2]) -> Class {
        let [a, b] = pair.map(|host| &self.seats[host]);
        let shared = a.domains.iter().filter(|it| b.domains.contains(it)).count();
        let in_order = |a: usize, b: usize| [a.min(b), a.max(b)];
        Class {
            distance: in_order(a.domains.len() - shared, b.domains.len() - shared),
            shares_clique: a.clique.is_some() && a.clique == b.clique,
            gpu_models: in_order(a.gpu_model, b.gpu_model),
        }
    }
}
