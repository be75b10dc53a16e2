//! Prints how a bisection has ended. Only the first worse commit's hash goes to stdout.

use console::style;

use super::{say, to_stdout};
use crate::analysis::Assessment;
use crate::analysis::bisect::{measured_commits, shown_figure};
use crate::error::Result;
use crate::files;
use crate::model::Stat;
use crate::model::bisect::{Bisect, Conclusion, short};
use crate::record::Record;
use crate::template::shell;
use crate::text::{count, printable};

pub fn print(record: &Record, assessment: &Assessment) -> Result<()> {
    let Some(bisect) = &record.run.bisect else { return Ok(()) };
    let folder = shell::quote(&files::shown(&record.folder)).to_string();
    let Some(conclusion) = &bisect.conclusion else {
        let rounds = count(bisect.rounds.len(), "round");
        say(format!("\nstopped after {rounds}, which are in {folder}; the same command goes on"));
        return Ok(());
    };
    say_commits(bisect, conclusion);
    say(format!("\n{}", style(printable(&assessment.summary)).for_stderr().bold()));
    if let Conclusion::Candidates { commits } = conclusion {
        for commit in commits {
            say(format!("  {commit}  {}", bisect.commit(commit).map_or("", |it| &it.subject)));
        }
    }
    let executions = count(bisect.samples().count(), "execution");
    say(format!("{executions} in all; `pipe report {folder}` plots them"));
    match conclusion {
        Conclusion::Found { commit, .. } => to_stdout(|out| writeln!(out, "{commit}")),
        _ => Ok(()),
    }
}

/// A line for each commit that was measured, with its median.
fn say_commits(bisect: &Bisect, conclusion: &Conclusion) {
    let Some(position) = shown_figure(bisect) else { return };
    let figure = &bisect.figures[position];
    say(format!("\n{}", printable(&figure.name())));
    for (commit, values) in measured_commits(bisect, position) {
        let median = printable(&figure.metric.show(Stat::Median.of(&values).unwrap_or_default()));
        let is_it =
            matches!(conclusion, Conclusion::Found { commit: it, .. } if *it == commit.hash);
        let (mark, hash, samples) =
            (if is_it { '>' } else { ' ' }, short(&commit.hash), values.len());
        say(format!("{mark} {hash}  {median:>14}  {samples:>3}×  {}", commit.subject));
    }
}
