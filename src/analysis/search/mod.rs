//! Finds the bad host, NIC, rail or switch of a fabric in a few rounds of pairs. The choice of pairs and
//! the verdict are functions of the topology and the trials alone. `docs/internals/search.md` gives the rules.

mod all_pairs;
mod evidence;
mod explain;
mod follow_up;
mod layout;
mod map;
mod pairing;
mod rounds;
mod sides;
#[cfg(test)]
mod simulation;
mod standard;
mod state;
mod switches;
mod trials;
mod verdict;
mod words;

pub(super) use all_pairs::assign;
pub use map::{FabricMap, Leaf};
pub use rounds::{NextRound, good_hosts, next_round};
pub use state::Knowledge;
pub(super) use trials::{Trials, is_against_a_group};
pub(super) use verdict::{Case, judge};
