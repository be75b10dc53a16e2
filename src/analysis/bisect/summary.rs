//! A bisection as a table and a sentence.

use itertools::Itertools;

use super::estimate::TrimmedMean;
use super::scale::Scale;
use crate::model::bisect::{Bisect, Change, Commit, Conclusion, Purpose, short};
use crate::model::{Cell, Heading, Key, KeyRole, RowStatus};
use crate::table::{Row, Table};
use crate::text::{count, percent};

/// The figure that was followed, or else the one that came nearest to being worse.
pub fn shown_figure(bisect: &Bisect) -> Option<usize> {
    let worsening = |figure: &usize| ends(bisect, *figure).map_or(f64::MIN, |(it, _)| it.mean);
    let worst =
        || (0..bisect.figures.len()).rev().max_by(|a, b| worsening(a).total_cmp(&worsening(b)));
    bisect.followed.filter(|figure| *figure < bisect.figures.len()).or_else(worst)
}

/// The difference between the ends that the user named.
fn ends(bisect: &Bisect, figure: usize) -> Option<(TrimmedMean, Scale)> {
    let (scale, first) = (Scale::new(bisect, figure), bisect.rounds.first()?);
    let rounds =
        bisect.rounds.iter().filter(|it| it.ends == first.ends && it.purpose != Purpose::Parent);
    let difference = |costs: Vec<f64>| Some(costs.last()? - costs.first()?);
    let differences = Vec::from_iter(rounds.filter_map(|round| difference(scale.costs(round)?)));
    Some((TrimmedMean::new(&differences)?, scale))
}

/// The commits that have values of a figure, with those values, in the order of history.
pub fn measured_commits(bisect: &Bisect, figure: usize) -> Vec<(&Commit, Vec<f64>)> {
    let mut all = Vec::new();
    for commit in &bisect.commits {
        let samples = bisect.samples().filter(|sample| sample.commit == commit.hash);
        let values = Vec::from_iter(samples.filter_map(|sample| sample.value(figure)));
        if !values.is_empty() {
            all.push((commit, values));
        }
    }
    all.sort_by_key(|(commit, _)| commit.position);
    all
}

/// One row for each commit that was measured. `name` is the record's.
pub fn table(bisect: &Bisect, name: &str) -> Option<Table> {
    let position = shown_figure(bisect)?;
    let figure = &bisect.figures[position];
    let mut rows = Vec::new();
    for (commit, values) in measured_commits(bisect, position) {
        let keys = [short(&commit.hash), &commit.subject].map(|text| Cell::Text(text.into()));
        let (row, samples) = (Row::new(&keys, 1, RowStatus::Ok), values.len());
        rows.push(Row { samples, executions: samples, values: vec![values], ..row });
    }
    let mut notes = Vec::from_iter((!figure.row.is_empty()).then(|| format!("at {}", figure.row)));
    for commit in &bisect.commits {
        if let Some(failure) = &commit.failure {
            notes.push(format!("{} was passed over: {failure}", bisect.describe(&commit.hash)));
        }
    }
    let heading = Heading {
        recipe: name.to_owned(),
        step: figure.table.clone(),
        keys: ["commit", "subject"].map(|name| Key { name: name.to_owned(), unit: None }).to_vec(),
        metrics: vec![crate::model::Metric { stats: Vec::new(), ..figure.metric.clone() }],
        ..Heading::default()
    };
    Some(Table { heading, roles: vec![KeyRole::Plain; 2], rows, notes, ..Table::default() })
}

/// `-8.1% (95% interval -9.0% to -7.2%, from 6 rounds)`
fn describe(change: Change) -> String {
    let signed = |fraction: f64| format!("{:+.1}%", (fraction * 1000.0).round() / 10.0 + 0.0);
    let [low, high] = change.interval.map(signed);
    let rounds = count(change.rounds, "round");
    format!("{} (95% interval {low} to {high}, from {rounds})", signed(change.size))
}

/// Says so if the commit that was found has clearly another effect than the whole range.
fn rest_of_the_change(bisect: &Bisect, figure: usize, own: Change) -> Option<String> {
    let (estimate, scale) = ends(bisect, figure)?;
    let whole = scale.change(estimate);
    let gap = (own.interval[0] - whole.interval[1]).max(whole.interval[0] - own.interval[1]);
    let size = whole.size * 100.0;
    (gap > 0.01)
        .then(|| format!("; the ends differ by {size:+.1}%, so other commits change it too"))
}

/// What the bisection has found.
pub fn sentence(bisect: &Bisect) -> String {
    let (Some(conclusion), Some(figure)) = (&bisect.conclusion, shown_figure(bisect)) else {
        return "the bisection has not come to an end".to_owned();
    };
    let name = bisect.figures[figure].name();
    let of_ends = match ends(bisect, figure) {
        Some((estimate, scale)) => {
            format!("{name} changes by {}", describe(scale.change(estimate)))
        }
        None => format!("{name} was measured too seldom"),
    };
    let within = percent(bisect.question.within);
    match conclusion {
        Conclusion::Found { commit, change, .. } => format!(
            "{} is the first worse commit: against its parent, {name} changes by {}{}",
            bisect.describe(commit),
            describe(*change),
            rest_of_the_change(bisect, figure, *change).unwrap_or_default()
        ),
        Conclusion::Candidates { commits } => format!(
            "the first worse commit is one of {}, of which only the last can be measured: {}",
            commits.len(),
            commits.iter().map(|commit| short(commit)).join(", ")
        ),
        Conclusion::EndsAlike => {
            format!("the bad end is not worse: no figure is worse by over {within}, and {of_ends}")
        }
        Conclusion::EndsUnclear => {
            format!("the noise hides whether the bad end is worse by over {within}: {of_ends}")
        }
        Conclusion::Undecided { first, last } => format!(
            "the ends differ, as {of_ends}, but no single commit was shown to cause it; \
             the likeliest are from {} to {}",
            short(first),
            short(last)
        ),
        Conclusion::InMerge { merge } => format!(
            "the merge {} makes {name} worse, but no commit of its branch was shown to cause it",
            bisect.describe(merge)
        ),
    }
}
