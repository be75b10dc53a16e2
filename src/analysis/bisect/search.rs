//! Decides what a bisection measures next, and when it is done. `docs/internals/statistics.md`
//! gives the reasons.
//!
//! Commits are positions on one line of history: 0 is the good end. Each value is a cost, such as the
//! logarithm of a time, so that higher is worse and a difference is a relative change. Every decision
//! is worked out afresh from all the rounds, so a later round can put right what an earlier one
//! suggested, and a search that was stopped needs no other state.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use itertools::Itertools;

use super::estimate::TrimmedMean;

const FEWEST_ROUNDS: usize = 3;
pub const MOST_ROUNDS_OF_ENDS: usize = 50;
/// A commit that stays open for so long is neither as good as one end nor as bad as the other.
/// Within these bounds, the number is four times what the noise and the step should call for.
const MOST_ROUNDS_OF_COMMIT: RangeInclusive<f64> = 20.0..=100.0;
/// If so many suspects are no worse than their parents, the change is not one step.
const MOST_REFUTED: usize = 4;

/// The chances of error that the tests allow, at each of their many looks at the data.
const ENDS_DIFFER: f64 = 0.005;
const ENDS_ARE_ALIKE: f64 = 0.001;
const PAIR_DIFFERS: f64 = 0.01;

/// How likely a suspect must be for a comparison with its parent, and then for the blame.
const SUSPECTED: f64 = 0.9;
const BLAMED: f64 = 0.999;
/// The most that one round can say, as the logarithm of the odds. It bounds a wild execution's harm.
const MOST_EVIDENCE: f64 = 3.0;
/// A commit is worth measuring while it tells this share of what the best one would.
const WORTH_REPEATING: f64 = 0.1;

/// What one round measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Probe {
    Ends,
    /// A commit, with both ends.
    Candidate(usize),
    /// A suspect, and the last commit before it that can be measured.
    Pair {
        parent: usize,
        suspect: usize,
    },
}

pub struct Round {
    pub probe: Probe,
    /// One for each of [`Probe::commits`].
    pub costs: Vec<f64>,
}

#[derive(Debug, PartialEq)]
pub enum Ends {
    Worse,
    /// The bad end is not worse by more than the limit.
    Alike,
    Open,
    /// No more rounds are spent on it.
    Unclear,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Measure(Probe),
    /// The first worse commit is the last of these, or one of the others, which cannot be measured.
    Found(RangeInclusive<usize>),
    Undecided,
}

impl Probe {
    /// The commits of a round, the oldest first, where `last` is the bad end.
    pub fn commits(self, last: usize) -> Vec<usize> {
        match self {
            Probe::Ends => vec![0, last],
            Probe::Candidate(commit) => vec![0, commit, last],
            Probe::Pair { parent, suspect } => vec![parent, suspect],
        }
    }
}

/// Judges the differences between the ends of one figure, which is one of so many `figures`.
pub fn judge_ends(differences: &[f64], limit: f64, figures: usize) -> Ends {
    let Some(ends) = TrimmedMean::new(differences).filter(|it| it.rounds >= FEWEST_ROUNDS) else {
        return Ends::Open;
    };
    // So that a change exactly at the limit is within it, whatever the rounding.
    let limit = limit + 1e-5;
    if ends.mean > limit && ends.chance_above(0.0) < ENDS_DIFFER / figures as f64 {
        Ends::Worse
    } else if ends.chance_below(limit) < ENDS_ARE_ALIKE {
        Ends::Alike
    } else if ends.rounds >= MOST_ROUNDS_OF_ENDS {
        Ends::Unclear
    } else {
        Ends::Open
    }
}

/// A search whose ends are known to differ.
pub struct Search<'a> {
    rounds: &'a [Round],
    broken: &'a BTreeSet<usize>,
    /// The position of the bad end.
    last: usize,
    /// The step that is looked for: that between the ends, or a smaller one that would also count.
    step: f64,
    /// The difference between the ends, by all the rounds that have both.
    ends: TrimmedMean,
    /// The most rounds that are spent on one candidate. A suspect and its parent get half as many again.
    most_rounds: usize,
    /// For each commit, the chance that the first worse one is this or an earlier one.
    is_worse: Vec<f64>,
}

impl<'a> Search<'a> {
    /// `limit` is the largest change that counts as none.
    pub fn new(
        last: usize,
        rounds: &'a [Round],
        broken: &'a BTreeSet<usize>,
        limit: f64,
    ) -> Search<'a> {
        let with_ends = rounds.iter().filter(|round| !matches!(round.probe, Probe::Pair { .. }));
        let differences: Vec<f64> = with_ends.map(Round::difference).collect();
        let ends = TrimmedMean::new(&differences).expect("the ends have been measured");
        // A few rounds can agree by luck.
        let variance = ends.noise.powi(2) * (1.0 + 3.0 / ends.rounds as f64);
        let step = ends.mean.max(limit).min((2.0 * limit).max(2.0 * ends.noise));
        let evidence = |change: f64, variance: f64| {
            (step * (change - step / 2.0) / variance).clamp(-MOST_EVIDENCE, MOST_EVIDENCE)
        };

        // Each round speaks for or against a stretch of commits, and is added at the stretch's ends.
        let mut changes = vec![0.0; last + 2];
        for round in rounds {
            let (first, end, weight) = match (round.probe, round.costs.as_slice()) {
                (Probe::Candidate(commit), [good, own, bad]) => {
                    // Both ends tell how fast the machine was in this round.
                    let baseline = (good + bad - ends.mean) / 2.0;
                    (1, commit, evidence(own - baseline, 0.75 * variance))
                }
                (Probe::Pair { parent, suspect }, _) => {
                    (parent + 1, suspect, evidence(round.difference(), variance))
                }
                _ => continue,
            };
            changes[first] += weight;
            changes[end + 1] -= weight;
        }
        let log_odds = running_sums(changes[1..=last].iter().copied());
        let highest = log_odds.iter().copied().fold(f64::MIN, f64::max);
        let sums = running_sums(log_odds.iter().map(|it| (it - highest).exp()));
        let is_worse =
            [0.0].into_iter().chain(sums.iter().map(|sum| sum / sums[last - 1])).collect();
        let (fewest, most) = MOST_ROUNDS_OF_COMMIT.into_inner();
        let most_rounds = (30.0 * variance / step.powi(2)).clamp(fewest, most) as usize;
        Search { rounds, broken, last, step, ends, most_rounds, is_worse }
    }

    pub fn next(&self) -> Next {
        let (parent, suspect) = self.likeliest_pair();
        let chance = self.is_worse[suspect] - self.is_worse[parent];
        if (parent, suspect) == (0, self.last) {
            return Next::Found(1..=suspect);
        }
        let counts = self.rounds.iter().counts_by(|round| round.probe);
        let suspects = counts.keys().filter(|probe| matches!(probe, Probe::Pair { .. })).count();
        // The ends may have differed only by luck.
        if suspects > MOST_REFUTED || self.ends.mean <= 0.0 {
            return Next::Undecided;
        }
        if chance < SUSPECTED
            && let Some(candidate) = self.best_candidate(&counts)
        {
            return Next::Measure(Probe::Candidate(candidate));
        }

        let pair = Probe::Pair { parent, suspect };
        let estimate = self.estimate_of(pair).filter(|it| it.rounds >= FEWEST_ROUNDS);
        if let Some(estimate) = estimate
            && chance >= BLAMED
            && estimate.mean > self.step / 4.0
            && estimate.chance_above(0.0) < PAIR_DIFFERS
        {
            Next::Found(parent + 1..=suspect)
        } else if counts.get(&pair).is_some_and(|count| *count >= self.most_rounds * 3 / 2) {
            Next::Undecided
        } else {
            Next::Measure(pair)
        }
    }

    /// From after the last commit that seems good, to the first that seems worse.
    pub fn commits_left(&self) -> RangeInclusive<usize> {
        let (mut good, mut worse) = (0, self.last);
        for commit in self.rounds.iter().flat_map(|round| round.probe.commits(self.last)) {
            match self.seems_worse(commit) {
                Some(true) => worse = worse.min(commit),
                Some(false) => good = good.max(commit),
                None => {}
            }
        }
        good + 1..=worse
    }

    /// Whether a commit seems worse than the good end. None while that is open.
    pub fn seems_worse(&self, commit: usize) -> Option<bool> {
        let chance = self.is_worse[commit];
        (chance.max(1.0 - chance) > SUSPECTED).then_some(chance > 0.5)
    }

    pub fn estimate_of(&self, probe: Probe) -> Option<TrimmedMean> {
        let own = self.rounds.iter().filter(|round| round.probe == probe);
        TrimmedMean::new(&Vec::from_iter(own.map(Round::difference)))
    }

    /// The two neighbours among the commits that can be measured between which the step most likely is.
    fn likeliest_pair(&self) -> (usize, usize) {
        let usable = (0..=self.last).filter(|it| !self.broken.contains(it));
        let chance = |&(older, newer): &(usize, usize)| self.is_worse[newer] - self.is_worse[older];
        let best = usable.tuple_windows().max_by(|a, b| chance(a).total_cmp(&chance(b)));
        best.unwrap_or((0, self.last))
    }

    /// The commit that is as likely to be worse as not. One that is built already is preferred.
    fn best_candidate(&self, counts: &HashMap<Probe, usize>) -> Option<usize> {
        let count = |commit: usize| counts.get(&Probe::Candidate(commit)).copied().unwrap_or(0);
        let doubt = |commit: usize| self.is_worse[commit].min(1.0 - self.is_worse[commit]);
        let by_doubt = |a: &usize, b: &usize| doubt(*a).total_cmp(&doubt(*b));
        let usable = (1..self.last).filter(|it| !self.broken.contains(it));
        let least_doubt = WORTH_REPEATING * doubt(usable.clone().max_by(by_doubt)?);
        let open = usable.filter(|it| count(*it) < self.most_rounds && doubt(*it) > least_doubt);
        let best = open.clone().max_by(by_doubt)?;
        let built = open.filter(|commit| count(*commit) > 0).max_by(by_doubt);
        Some(built.unwrap_or(best))
    }
}

impl Round {
    /// How much worse its newest commit was than its oldest.
    fn difference(&self) -> f64 {
        self.costs[self.costs.len() - 1] - self.costs[0]
    }
}

fn running_sums(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut sum = 0.0;
    let add = |value| {
        sum += value;
        sum
    };
    values.map(add).collect()
}

/// The order in which a round takes its commits, given how many like it there have been. Each commit
/// comes in each place as often. A new candidate comes first, so that its build is not inside the round.
pub fn turns(probe: Probe, last: usize, earlier: usize) -> Vec<usize> {
    let mut commits = probe.commits(last);
    let shift = (earlier + 1) % commits.len();
    commits.rotate_left(shift);
    commits
}
