//! The groups of machines on which a step with `nodes` executes.

use itertools::Itertools;

use super::Selection;
use crate::error::{Error, Result};
use crate::model::HostGroup;
use crate::recipe::setting::Nodes;
use crate::template::Value;

pub fn needs_a_fleet() -> Error {
    Error::lacking("it runs across nodes, so it needs --hosts, --slurm or --kubernetes")
}

/// The values of `hosts`. A host of a fleet gets only the pairs that it is in.
pub(super) fn groups(nodes: Nodes, selection: &Selection) -> Result<Vec<Value>> {
    let alone = [crate::machine::host_name()];
    let hosts = if selection.hosts.is_empty() { &alone[..] } else { &selection.hosts };
    let groups: Vec<Vec<String>> = match nodes {
        Nodes::All => vec![hosts.to_vec()],
        Nodes::First(count) if count <= hosts.len() => vec![hosts[..count].to_vec()],
        Nodes::Pairs if hosts.len() > 1 => {
            let own = hosts.iter().position(|host| Some(host) == selection.own_host.as_ref());
            let pairs = pairs(hosts.len(), own).into_iter();
            pairs.map(|pair| pair.map(|index| hosts[index].clone()).to_vec()).collect()
        }
        Nodes::Chosen(_) if hosts.len() > 1 => match &selection.round {
            Some((_, group)) => vec![group.0.clone()],
            // Any host may have to lead, so each checks that it could.
            None => {
                let own = selection.own_host.as_ref().unwrap_or(&hosts[0]);
                let others = hosts.iter().filter(|host| *host != own).take(1);
                vec![[own].into_iter().chain(others).cloned().collect()]
            }
        },
        _ if selection.hosts.is_empty() => return Err(needs_a_fleet()),
        _ => {
            let message = format!("this step needs more machines than the {} given", hosts.len());
            return Err(Error::lacking(message));
        }
    };
    Ok(groups.into_iter().map(|group| Value::from_object(HostGroup(group))).collect())
}

/// All pairs, or those with `own`, in the rounds of a round-robin tournament. When every host takes
/// its pairs in this order, all are busy all the time, and none waits for another in a circle.
fn pairs(count: usize, own: Option<usize>) -> Vec<[usize; 2]> {
    let mut pairs: Vec<[usize; 2]> = match own {
        Some(own) => {
            (0..count).filter(|other| *other != own).map(|b| [own.min(b), own.max(b)]).collect()
        }
        None => (0..count).array_combinations().take(crate::limits::POINTS + 1).collect(),
    };
    pairs.sort_by_key(|pair| round(count, *pair));
    pairs
}

fn round(count: usize, [a, b]: [usize; 2]) -> usize {
    let rounds = count.next_multiple_of(2) - 1;
    (if b == rounds { 2 * a } else { a + b }) % rounds
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_fall_into_the_fewest_rounds_and_no_host_is_twice_in_one() {
        for count in 2..20 {
            let all = pairs(count, None);
            assert_eq!(all.len(), count * (count - 1) / 2);
            let rounds: Vec<_> =
                all.chunk_by(|a, b| round(count, *a) == round(count, *b)).collect();
            assert_eq!(rounds.len(), count - 1 + count % 2);
            for round in rounds {
                let hosts: std::collections::HashSet<_> = round.iter().flatten().collect();
                assert_eq!(hosts.len(), 2 * round.len());
            }
            for own in 0..count {
                let with_own = all.iter().copied().filter(|pair| pair.contains(&own));
                assert_eq!(pairs(count, Some(own)), with_own.collect::<Vec<_>>());
            }
        }
    }
}
