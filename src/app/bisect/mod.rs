//! `pipe bisect`: measures the commits that `analysis::bisect` asks for, until it has an answer.

mod progress;
mod start;
mod turn;

use std::collections::HashMap;

use super::library::Loaded;
use crate::analysis::bisect::{CommitLine, Step, Turns};
use crate::error::{Error, Exit, Result};
use crate::exec::{self, Finished, Observer};
use crate::model::bisect::{self as model, Bisect, Conclusion, Round, Sample, Update, short};
use crate::model::{Event, Options};
use crate::process::stop;
use crate::record::Recorder;
use crate::store::git::History;
use crate::text;
use progress::Stages;
use turn::{Bench, Turn};

/// How often a commit that has given its figure before is tried, until it counts as broken.
const MOST_TRIES: usize = 3;

pub struct BisectRequest {
    pub loaded: Loaded,
    pub good: String,
    pub bad: String,
    /// The `clone` step, if the recipe has several.
    pub source: Option<String>,
    pub table: Option<String>,
    /// Empty for all.
    pub metrics: Vec<String>,
    pub within: f64,
    pub options: Options,
    pub out: Option<std::path::PathBuf>,
}

pub struct Ended {
    pub finished: Finished,
    /// What has kept it from a conclusion.
    pub error: Option<Error>,
}

/// An error means that nothing was measured.
pub fn run(request: BisectRequest, observer: &dyn Observer) -> Result<Ended> {
    let start = start::start(&request, observer)?;
    let in_range = start.history.between(&start.good, &start.bad)?;
    let mut bisection = Bisection {
        bench: Bench::new(&request, &start),
        recorder: &start.recorder,
        history: &start.history,
        positions: in_range.into_iter().zip(1..).collect(),
        progress: Stages::new(observer),
    };
    let outcome = bisection.search(&start.good, &start.bad).and_then(|conclusion| {
        let exit =
            if matches!(conclusion, Conclusion::Found { .. }) { Exit::Ok } else { Exit::Failed };
        bisection.note(Update::Conclusion(conclusion)).map(|()| exit)
    });
    drop(bisection);
    let exit = stop::requested().unwrap_or(*outcome.as_ref().unwrap_or_else(|error| &error.exit));
    let finished = exec::conclude(start.recorder, exit, jiff::Timestamp::now());
    Ok(Ended { finished, error: outcome.err() })
}

struct Bisection<'a> {
    bench: Bench<'a>,
    recorder: &'a Recorder,
    history: &'a History,
    /// Each commit's place in the whole range, from 1.
    positions: HashMap<String, usize>,
    progress: Stages<'a>,
}

impl Bisection<'_> {
    fn look<T>(&self, look: impl FnOnce(&Bisect) -> T) -> T {
        self.recorder
            .with_run(|run| look(run.bisect.as_ref().expect("the record is a bisection's")))
    }

    fn note(&self, update: Update) -> Result<()> {
        self.recorder.emit(Event::Bisect { update })
    }

    /// Searches the line from `good` to `bad`. If a merge on it is the first worse commit, it goes on
    /// in the branch that was merged.
    fn search(&mut self, good: &str, bad: &str) -> Result<Conclusion> {
        let conclusion = self.search_line(&self.history.line(good, bad)?)?;
        let Conclusion::Found { commit, parent, .. } = &conclusion else { return Ok(conclusion) };
        for tip in self.history.parents(commit)?.iter().filter(|other| *other != parent) {
            let Some(base) = self.history.merge_base(parent, tip)?.filter(|base| base != tip)
            else {
                continue;
            };
            self.progress.say(&format!("{} is a merge, so its branch is next", short(commit)));
            match self.search(&base, tip)? {
                Conclusion::EndsAlike => {}
                Conclusion::EndsUnclear | Conclusion::Undecided { .. } => {
                    return Ok(Conclusion::InMerge { merge: commit.clone() });
                }
                in_branch => return Ok(in_branch),
            }
        }
        Ok(conclusion)
    }

    fn search_line(&mut self, line: &[String]) -> Result<Conclusion> {
        loop {
            stop::check()?;
            match self.look(|bisect| CommitLine::new(bisect, line).step()) {
                Step::Follow(figure) => self.note(Update::Follow(figure))?,
                Step::Measure(turns) => {
                    turns.commits.iter().try_for_each(|at| self.note_commit(&line[*at], None))?;
                    let bisect = self.look(Bisect::clone);
                    self.progress.begin_round(&bisect, line, &turns);
                    self.measure(line, &turns)?;
                }
                Step::Done(conclusion) => {
                    self.progress.end_stage(&self.look(Bisect::clone), line);
                    return Ok(conclusion);
                }
            }
        }
    }

    fn note_commit(&self, hash: &str, failure: Option<String>) -> Result<()> {
        if failure.is_none() && self.look(|bisect| bisect.commit(hash).is_some()) {
            return Ok(());
        }
        self.note(Update::Commit(model::Commit {
            hash: hash.to_owned(),
            subject: text::shorten(&text::printable(&self.history.subject(hash)?), 60).into_owned(),
            position: self.positions.get(hash).copied().unwrap_or(0),
            failure,
        }))
    }

    /// One round. It is given up if one of its commits turns out to be broken.
    fn measure(&mut self, line: &[String], turns: &Turns) -> Result<()> {
        let mut taken = Vec::new();
        for &position in &turns.commits {
            match self.take_turn(&line[position])? {
                Some(turn) => taken.push((position, turn)),
                None => return Ok(()),
            }
        }
        taken.sort_by_key(|(position, _)| *position);

        let mut figures = self.look(|bisect| bisect.figures.clone());
        if figures.is_empty() {
            figures = taken[0].1.figures();
            figures.retain(|figure| taken[1].1.value(figure).is_some());
            if figures.is_empty() {
                return Err(Error::failed("the two ends have no figure in common"));
            }
            self.note(Update::Figures(figures.clone()))?;
        }
        let sample = |(position, turn): &(usize, Turn)| Sample {
            commit: line[*position].clone(),
            execution: turn.execution,
            values: figures.iter().map(|figure| turn.value(figure)).collect(),
        };
        self.note(Update::Round(Round {
            ends: [line[0].clone(), line[line.len() - 1].clone()],
            purpose: turns.purpose,
            samples: taken.iter().map(sample).collect(),
        }))
    }

    /// None if the commit does not give what the search needs, and is passed over from now on.
    fn take_turn(&mut self, commit: &str) -> Result<Option<Turn>> {
        let followed = self.look(|bisect| bisect.figures.get(bisect.followed?).cloned());
        let has_worked = self.look(|bisect| bisect.samples().any(|it| it.commit == commit));
        let mut failure = String::new();
        for _ in 0..if has_worked { MOST_TRIES } else { 1 } {
            let turn = self.bench.take_turn(commit, &self.progress.observe_turn(commit))?;
            let is_usable = match &followed {
                Some(figure) => turn.value(figure).is_some(),
                None => !turn.figures().is_empty(),
            };
            if is_usable {
                return Ok(Some(turn));
            }
            let wanted = followed.as_ref().map_or("figure".to_owned(), |figure| figure.name());
            failure = turn.failure.unwrap_or(format!("it gave no {wanted}"));
        }
        let question = self.look(|bisect| bisect.question.clone());
        for (end, name) in [(&question.good, "good"), (&question.bad, "bad")] {
            if end == commit {
                let message =
                    format!("the {name} end, {}, cannot be measured: {failure}", short(end));
                return Err(Error::failed(message).help("both ends must build and run"));
            }
        }
        self.note_commit(commit, Some(failure))?;
        Ok(None)
    }
}
