//! A history as CSV and as JSON, at full precision.

use std::io::{self, Write};

use indexmap::IndexSet;
use itertools::Itertools;
use serde_json::{Value, json};

use super::parts;
use crate::analysis::history::{
    Change, Gain, History, PartHistory, Series, SeriesRun, Stay, TrackedFigure,
};
use crate::render::{grid, json};

const BEFORE_KEYS: [&str; 7] = ["time", "run", "commit", "host", "machine", "set", "table"];
const AFTER_KEYS: [&str; 3] = ["metric", "value", "unit"];

/// One line for each figure in each run, with a column for each key that any table has.
pub fn write_csv(out: &mut dyn Write, history: &History) -> io::Result<()> {
    let figures = history.series.iter().flat_map(Series::figures);
    let keys: IndexSet<&str> = figures.flat_map(|it| &it.keys).map(|(key, _)| &*key.name).collect();
    let of_keys = keys.iter().map(|key| {
        let is_taken = BEFORE_KEYS.contains(key) || AFTER_KEYS.contains(key);
        format!("{}{key}", if is_taken { "key." } else { "" })
    });
    let titles = BEFORE_KEYS.map(String::from).into_iter().chain(of_keys);
    let mut rows = Vec::new();
    for series in &history.series {
        let set = series.identity.set.iter().map(|(name, value)| format!("{name}={value}"));
        let (machine, set) = (series.identity.machine(), Vec::from_iter(set).join(" "));
        for (index, run) in series.runs.iter().enumerate() {
            let (time, commit, host) = (
                format!("{:.0}", run.time),
                run.commits.iter().join(" "),
                run.hosts.iter().join(" "),
            );
            for table in &series.tables {
                let name = series.name_of(table);
                for figure in &table.figures {
                    let before = [&time, &run.name, &commit, &host, &machine, &set, &name];
                    let mut row = before.map(String::clone).to_vec();
                    for name in &keys {
                        let own = figure.keys.iter().find(|(key, _)| key.name == *name);
                        row.push(own.map(|(_, cell)| cell.to_string()).unwrap_or_default());
                    }
                    row.push(figure.metric.name.clone());
                    row.push(figure.values[index].map(|it| it.to_string()).unwrap_or_default());
                    row.push(figure.metric.unit.clone().unwrap_or_default());
                    rows.push(row);
                }
            }
        }
    }
    grid::write_csv(out, titles.chain(AFTER_KEYS.map(String::from)).collect(), rows)
}

pub fn write_json(out: &mut dyn Write, history: &History, changes: &[Change]) -> io::Result<()> {
    let document = json!({
        "outcome": history.judgement().verdict,
        "summary": history.summary(),
        "changes": Value::from_iter(changes.iter().map(change)),
        "counts": Value::from_iter(parts::gains(history).map(gain)),
        "places": Value::from_iter(parts::stays(history).map(stay)),
        "series": Value::from_iter(history.series.iter().map(series)),
    });
    writeln!(out, "{document:#}")
}

fn gain((part, gain): (&PartHistory, &Gain)) -> Value {
    json!({
        "host": part.place().host,
        "part": part.place().part.to_string(),
        "serial": parts::serial(part.place()),
        "count": gain.counter.title,
        "rise": gain.size,
        "latest": gain.latest,
        "since": gain.since,
        "keeps_rising": gain.keeps_rising,
    })
}

fn stay(stay: &Stay) -> Value {
    json!({
        "host": stay.host,
        "part": stay.part.to_string(),
        "serial": parts::serial(stay),
        "first_run": stay.first_run,
        "last_run": stay.last_run,
    })
}

fn keys(figure: &TrackedFigure) -> Value {
    json::keys(figure.keys.iter().map(|(key, cell)| (key, cell)))
}

fn change(change: &Change) -> Value {
    json!({
        "run": change.run().name,
        "host": change.series.host,
        "table": change.series.name_of(change.table),
        "keys": keys(change.figure),
        "metric": change.figure.metric.name,
        "change": change.shift.size(),
        "kind": change.shift.shape,
        "verdict": change.verdict(),
        "regression": change.is_regression,
        "before": change.shift.before,
        "after": change.shift.after,
        "unit": change.figure.metric.unit,
        "series": change.series.identity,
        "differences": change.differences,
    })
}

fn series(series: &Series) -> Value {
    let run = |run: &SeriesRun| json!({ "name": run.name, "time": run.time, "hosts": run.hosts, "commits": run.commits });
    let mut figures = Vec::new();
    for table in &series.tables {
        figures.extend(table.figures.iter().map(|figure| {
            json!({
                "table": series.name_of(table),
                "keys": keys(figure),
                "metric": figure.metric.name,
                "unit": figure.metric.unit,
                "noise": figure.detected.noise,
                "values": figure.values,
            })
        }));
    }
    let mut document = json!(series.identity);
    document["runs"] = series.runs.iter().map(run).collect();
    document["figures"] = figures.into();
    document["ended"] = series.has_ended.into();
    document["warnings"] = series.warnings().into();
    document
}
