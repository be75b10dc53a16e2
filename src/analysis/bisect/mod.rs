//! Finds the first worse commit by a noisy figure. This only decides; `app::bisect` measures.

mod estimate;
mod scale;
mod search;
#[cfg(test)]
mod simulation;
mod summary;

use std::collections::{BTreeSet, HashMap};

use crate::model::bisect::{self as model, Bisect, Conclusion, Purpose};
use estimate::TrimmedMean;
use scale::Scale;
use search::{Ends, Next, Probe, Round, Search};
pub use summary::{measured_commits, sentence, shown_figure, table};

/// One line of history, on which each commit is a parent of the next. The first is the good end.
pub struct CommitLine<'a> {
    bisect: &'a Bisect,
    commits: &'a [String],
}

pub enum Step {
    Measure(Turns),
    /// This figure is worse at the bad end.
    Follow(usize),
    Done(Conclusion),
}

/// A round that is to be measured.
pub struct Turns {
    pub purpose: Purpose,
    /// The commit that it is about. For the ends, that is the bad one.
    pub subject: usize,
    /// Positions on the line, in the order of their turns.
    pub commits: Vec<usize>,
}

/// How far a search has come.
pub struct Standing {
    /// None while that is open.
    pub is_worse: Option<bool>,
    pub commits_left: usize,
}

impl<'a> CommitLine<'a> {
    pub fn new(bisect: &'a Bisect, commits: &'a [String]) -> CommitLine<'a> {
        CommitLine { bisect, commits }
    }

    pub fn step(&self) -> Step {
        if [0, self.last()].iter().any(|end| self.bisect.is_broken(&self.commits[*end])) {
            return Step::Done(Conclusion::EndsUnclear);
        }
        let figure = match self.worse_figure() {
            Ok(figure) if self.bisect.followed.is_none() => return Step::Follow(figure),
            Ok(figure) => figure,
            Err(Ends::Alike) => return Step::Done(Conclusion::EndsAlike),
            Err(Ends::Unclear) => return Step::Done(Conclusion::EndsUnclear),
            Err(_) => return self.measure(Probe::Ends),
        };
        self.with_search(figure, |search, scale| match search.next() {
            Next::Measure(probe) => self.measure(probe),
            Next::Found(found) if found.start() < found.end() => {
                Step::Done(Conclusion::Candidates { commits: self.commits[found].to_vec() })
            }
            Next::Found(found) => {
                let (parent, suspect) = (found.end() - 1, *found.end());
                let estimate = search.estimate_of(Probe::Pair { parent, suspect });
                let estimate = estimate.or(search.estimate_of(Probe::Ends));
                Step::Done(Conclusion::Found {
                    commit: self.commits[suspect].clone(),
                    parent: self.commits[parent].clone(),
                    change: scale.change(estimate.expect("the ends have been measured")),
                })
            }
            Next::Undecided => {
                let left = search.commits_left();
                let [first, last] = [left.start(), left.end()].map(|at| self.commits[*at].clone());
                Step::Done(Conclusion::Undecided { first, last })
            }
        })
    }

    pub fn standing(&self, commit: usize) -> Standing {
        match self.worse_figure() {
            Ok(figure) => self.with_search(figure, |search, _| Standing {
                is_worse: search.seems_worse(commit),
                commits_left: search.commits_left().count(),
            }),
            Err(ends) => Standing {
                is_worse: (ends == Ends::Alike).then_some(false),
                commits_left: self.last(),
            },
        }
    }

    fn last(&self) -> usize {
        self.commits.len() - 1
    }

    /// The rounds of this line, each with what it measured.
    fn rounds(&self) -> Vec<(Probe, &'a model::Round)> {
        let positions: HashMap<&String, usize> = self.commits.iter().zip(0..).collect();
        let ends = [self.commits[0].clone(), self.commits[self.last()].clone()];
        let mut rounds = Vec::new();
        for round in self.bisect.rounds.iter().filter(|round| round.ends == ends) {
            let at = round.samples.iter().filter_map(|sample| positions.get(&sample.commit));
            let probe = match (round.purpose, Vec::from_iter(at.copied()).as_slice()) {
                (Purpose::Ends, [_, _]) => Probe::Ends,
                (Purpose::Candidate, &[_, commit, _]) => Probe::Candidate(commit),
                (Purpose::Parent, &[parent, suspect]) => Probe::Pair { parent, suspect },
                _ => continue,
            };
            rounds.push((probe, round));
        }
        rounds
    }

    /// Of the figures that are worse at the bad end, the one that is most clearly so.
    fn worse_figure(&self) -> Result<usize, Ends> {
        let mut rounds = self.rounds();
        rounds.retain(|(probe, _)| *probe == Probe::Ends);
        let figures = match self.bisect.followed {
            Some(figure) => figure..figure + 1,
            None => 0..self.bisect.figures.len(),
        };
        let mut verdict = if rounds.is_empty() { Ends::Open } else { Ends::Alike };
        let mut clearest: Option<(usize, f64)> = None;
        for figure in figures.clone() {
            let scale = Scale::new(self.bisect, figure);
            let costs = rounds.iter().filter_map(|(_, round)| scale.costs(round));
            let differences = Vec::from_iter(costs.map(|costs| costs[1] - costs[0]));
            match search::judge_ends(&differences, scale.limit, figures.len() * scale.tails) {
                Ends::Worse => {
                    let clarity =
                        TrimmedMean::new(&differences).map_or(0.0, |it| it.mean / it.error());
                    if clearest.is_none_or(|(_, best)| clarity > best) {
                        clearest = Some((figure, clarity));
                    }
                }
                Ends::Alike => {}
                // A figure that most rounds lack would stay open for ever.
                Ends::Open if rounds.len() < search::MOST_ROUNDS_OF_ENDS => verdict = Ends::Open,
                Ends::Open | Ends::Unclear => verdict = Ends::Unclear,
            }
        }
        clearest.map(|(figure, _)| figure).ok_or(verdict)
    }

    fn with_search<T>(&self, figure: usize, look: impl FnOnce(&Search, &Scale) -> T) -> T {
        let scale = Scale::new(self.bisect, figure);
        let with_costs = |(probe, round)| Some(Round { probe, costs: scale.costs(round)? });
        let rounds = Vec::from_iter(self.rounds().into_iter().filter_map(with_costs));
        let positions = 0..self.commits.len();
        let broken = positions.filter(|at| self.bisect.is_broken(&self.commits[*at]));
        look(&Search::new(self.last(), &rounds, &BTreeSet::from_iter(broken), scale.limit), &scale)
    }

    fn measure(&self, probe: Probe) -> Step {
        let earlier = self.rounds().iter().filter(|(other, _)| *other == probe).count();
        let (purpose, subject) = match probe {
            Probe::Ends => (Purpose::Ends, self.last()),
            Probe::Candidate(commit) => (Purpose::Candidate, commit),
            Probe::Pair { suspect, .. } => (Purpose::Parent, suspect),
        };
        Step::Measure(Turns {
            purpose,
            subject,
            commits: search::turns(probe, self.last(), earlier),
        })
    }
}
