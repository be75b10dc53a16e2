//! Reads what NCCL's RAS says of a job: which ranks do not answer, or have fallen behind the others.

use std::collections::HashMap;

use regex::Regex;
use serde::{Deserialize, Serialize};

/// A rank that keeps the others waiting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Laggard {
    pub rank: usize,
    /// How many ranks its communicator has, if none has more.
    pub ranks: Option<usize>,
    /// Its host's IP address.
    pub address: String,
    /// By the driver's numbering.
    pub device: usize,
    /// How many operations it has launched. None if it does not answer.
    pub launched: Option<u64>,
}

/// An answer breaks off if its process ends, as it may once another host has ended its own.
pub fn is_whole(answer: &str) -> bool {
    answer.lines().any(|line| line == "Warnings")
}

/// From the answer to `VERBOSE STATUS`. Where some ranks do not answer, those that are behind may only be
/// waiting for them, and are left out.
pub fn laggards(answer: &str) -> Vec<Laggard> {
    let pattern = |source| Regex::new(source).expect("the pattern is valid");
    let summary = pattern(r"^ *(\d+) +\d+ +\d+ +[\d-]+ +(\d+) +\d+ +[A-Z]");
    let heading = pattern(r"^#(\d+)-\d+ \(\w+\) (\w+)");
    let launched = pattern(r"launched up to operation (\d+)|not launched any");
    let rank =
        pattern(r"^ +Rank (\d+) .*-- GPU (\d+)(?: \(NVML (\d+)\))? managed by .* on node (\S+)");
    let number = |found: &regex::Captures, at| found.get(at)?.as_str().parse::<usize>().ok();

    let (mut sizes, mut silent, mut behind) = (HashMap::new(), Vec::new(), Vec::new());
    let mut group = None;
    let mut is_incomplete = false;
    // A blank line ends the counts of one kind of operation.
    for block in answer.split("\n\n") {
        let (mut counts, mut listed) = (Vec::new(), Vec::new());
        for line in block.lines() {
            if let Some(found) = summary.captures(line) {
                sizes.insert(number(&found, 1), number(&found, 2));
            } else if let Some(found) = heading.captures(line) {
                (group, is_incomplete) = (number(&found, 1), &found[2] == "INCOMPLETE");
            }
            counts.extend(launched.captures(line).map(|it| number(&it, 1).unwrap_or(0) as u64));
            if let Some(found) = rank.captures(line)
                && let Some(rank) = number(&found, 1)
                && let Some(device) = number(&found, 3).or(number(&found, 2))
            {
                let ranks = sizes.get(&group).copied().flatten().filter(|_| group == Some(0));
                let (address, launched) = (found[4].to_owned(), counts.last().copied());
                listed.push(Laggard { rank, ranks, address, device, launched });
            }
        }
        if is_incomplete {
            silent.extend(listed);
        } else if let Some(least) = counts.into_iter().min() {
            behind.extend(listed.into_iter().filter(|it| it.launched == Some(least)));
        }
    }
    if silent.is_empty() { behind } else { silent }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SUMMARY: &str = "Communicators... (0.00s)\n=============\n\n\
        Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors\n    \
            #  in group  per comm  per node  per comm  in group\n    \
            0         1         4       7-8        32        32   RUNNING  MISMATCH\n\nErrors\n======\n\n";

    fn found(rest: &str) -> Vec<(usize, Option<usize>, usize, Option<u64>)> {
        let all = laggards(&format!("{SUMMARY}{rest}")).into_iter();
        all.map(|it| (it.rank, it.ranks, it.device, it.launched)).collect()
    }

    #[test]
    fn a_silent_rank_is_named_before_those_that_wait_for_it() {
        let silent = "#0-0 (00ab) INCOMPLETE\n  Missing communicator data from 1 rank\n  \
            Rank 21 -- GPU 0 (NVML 5) managed by process 77 on node 10.0.0.3\n\n";
        let behind = "Warnings\n========\n\n#0-0 (00ab) MISMATCH\n  \
            Communicator ranks have different AllReduce operation counts\n  \
            29 ranks have launched up to operation 60\n  2 ranks have launched up to operation 59\n  \
            Rank 8 -- GPU 0 managed by process 5 on node 10.0.0.2\n  \
            Rank 9 -- GPU 1 managed by process 6 on node 10.0.0.2\n\n";
        assert_eq!(found(&format!("{silent}{behind}")), [(21, Some(32), 5, None)]);
        assert_eq!(found(behind), [(8, Some(32), 0, Some(59)), (9, Some(32), 1, Some(59))]);
    }

    #[test]
    fn a_rank_that_is_ahead_is_not_named() {
        let counts = |own: u64| {
            format!(
                "#0-0 (00ab) MISMATCH\n  Communicator ranks have different AllGather operation counts\n  \
                 31 ranks have launched up to operation 60\n  \
                 Rank 3 has launched up to operation {own} -- GPU 3 managed by process 5 on node ::1\n\n"
            )
        };
        assert_eq!(found(&counts(59)), [(3, Some(32), 3, Some(59))]);
        assert_eq!(found(&counts(61)), []);
        assert_eq!(found(""), []);
    }
}
