//! Shows a bisection as one task for each question that it asks, in place of its many small runs.

use std::time::Instant;

use crate::analysis::bisect::{CommitLine, Turns};
use crate::exec::{Notice, Observer, TaskId};
use crate::model::Cell;
use crate::model::bisect::{Bisect, Purpose, short};
use crate::text::count;

/// No task of the engine's has this number.
const TASK: TaskId = TaskId::MAX;

pub struct Stages<'a> {
    observer: &'a dyn Observer,
    stage: Option<Stage>,
}

/// Rounds in a row that are about one commit.
struct Stage {
    purpose: Purpose,
    subject: usize,
    rounds: usize,
    started: Instant,
}

impl<'a> Stages<'a> {
    pub fn new(observer: &'a dyn Observer) -> Stages<'a> {
        Stages { observer, stage: None }
    }

    pub fn say(&self, message: &str) {
        self.observer.notice(Notice::Message(message.to_owned()));
    }

    pub fn begin_round(&mut self, bisect: &Bisect, line: &[String], turns: &Turns) {
        let Turns { purpose, subject, .. } = *turns;
        if let Some(stage) = &mut self.stage
            && (stage.purpose, stage.subject) == (purpose, subject)
        {
            stage.rounds += 1;
            return;
        }
        self.end_stage(bisect, line);
        let (label, doing) = match purpose {
            Purpose::Ends => {
                (format!("{}..{}", short(&line[0]), short(&line[subject])), "comparing the ends")
            }
            Purpose::Candidate => (bisect.describe(&line[subject]), "measuring"),
            Purpose::Parent => (bisect.describe(&line[subject]), "comparing it with its parent"),
        };
        self.observer.notice(Notice::Started { task: TASK, label, activity: doing.into() });
        self.stage = Some(Stage { purpose, subject, rounds: 1, started: Instant::now() });
    }

    pub fn end_stage(&mut self, bisect: &Bisect, line: &[String]) {
        let Some(stage) = self.stage.take() else { return };
        let standing = CommitLine::new(bisect, line).standing(stage.subject);
        let followed = bisect.followed.and_then(|figure| bisect.figures.get(figure));
        let answer = match (stage.purpose, standing.is_worse, followed) {
            (Purpose::Ends, Some(true), Some(figure)) => format!("{} is worse", figure.name()),
            (Purpose::Ends, Some(false), _) => "not worse".to_owned(),
            (_, Some(true), _) => "worse".to_owned(),
            (_, Some(false), _) => "good".to_owned(),
            (_, None, _) => "still open".to_owned(),
        };
        let left = count(standing.commits_left, "commit");
        let outcome = if bisect.is_broken(&line[stage.subject]) {
            "passed over".to_owned()
        } else {
            format!("{answer}, {left} left; {}", count(stage.rounds, "round"))
        };
        let outcome = Some((outcome, stage.started.elapsed()));
        self.observer.notice(Notice::Ended { task: TASK, outcome });
    }

    pub fn observe_turn<'b>(&'b self, commit: &'b str) -> impl Observer + 'b {
        let round = self.stage.as_ref().map_or(1, |stage| stage.rounds);
        OfTurn { observer: self.observer, commit: short(commit), round }
    }
}

impl Drop for Stages<'_> {
    fn drop(&mut self) {
        self.observer.notice(Notice::Ended { task: TASK, outcome: None });
    }
}

/// Puts what one run does into the stage's line.
struct OfTurn<'a> {
    observer: &'a dyn Observer,
    commit: &'a str,
    round: usize,
}

impl Observer for OfTurn<'_> {
    fn notice(&self, notice: Notice) {
        let OfTurn { observer, commit, round } = self;
        match notice {
            Notice::Started { label, activity, .. } => {
                let line = format!("round {round}, {commit}: {label}: {}", activity.doing);
                observer.notice(Notice::Output { task: TASK, line });
            }
            Notice::Waiting { reason, .. } => {
                observer.notice(Notice::Waiting { task: TASK, reason })
            }
            Notice::Failed(mut failure) => {
                let commit = Cell::Text((*commit).into());
                failure.label.variables.shift_insert(0, "commit".to_owned(), commit);
                observer.notice(Notice::Failed(failure));
            }
            Notice::Message(_) | Notice::Detail(_) | Notice::Printed(_) => observer.notice(notice),
            _ => {}
        }
    }
}
