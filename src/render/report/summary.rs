//! The top of the page: the verdict, what it rests on, and a line for each table.

use indexmap::{IndexMap, IndexSet};

use super::axis::extent;
use super::html::{self, Html, html};
use super::{Report, Reported, Topic, section};
use crate::error::Exit;
use crate::render::compare;
use crate::table::compare::{DEFAULT_WITHIN, Verdict};
use crate::table::{Row, Table};
use crate::text::{self, count};

/// How many faults of one kind are spelt out.
const MOST_LISTED: usize = 10;

/// A run's state in a word, and the class of its colour.
pub fn state(run: &Reported) -> (&'static str, &'static str) {
    match run.record.verdict(&run.tables) {
        _ if run.record.is_incomplete() => (run.record.state(), "bad"),
        Exit::Ok => ("ok", "good"),
        Exit::Wanting => ("wanting", "warn"),
        _ => ("failed", "bad"),
    }
}

/// `8 × NVIDIA H100, driver 580.1`, or the CPU of a machine without a GPU.
pub fn hardware(run: &Reported) -> String {
    let describe = |(_, run): (_, &crate::record::Run)| {
        let fact = |name: &str| run.facts.get(name).filter(|value| !value.is_none());
        match (fact("gpu.name"), fact("gpu.count")) {
            (Some(name), Some(count)) => Some(format!("{count} × {name}")),
            _ => Some(format!("{}, {} CPUs", fact("cpu.model")?, fact("cpu.count")?)),
        }
    };
    let kinds: IndexSet<String> = run.machines().into_iter().filter_map(describe).collect();
    let kind = match kinds.len() {
        0 | 1 => kinds.into_iter().next(),
        many => Some(format!("{many} kinds of machine")),
    };
    let hosts = Some(run.record.hosts.len()).filter(|hosts| *hosts > 0).map(|it| count(it, "host"));
    Vec::from_iter(hosts.into_iter().chain(kind)).join(": ")
}

pub fn of(report: &Report, title: &str) -> Html {
    let latest = &report.runs[report.runs.len() - 1];
    let started = latest.record.run.started.strftime("%Y-%m-%d %H:%M UTC").to_string();
    let of_many = (report.runs.len() > 1)
        .then(|| format!("{}, the last of {} runs", latest.label, report.runs.len()));
    let about = [Some(hardware(latest)), Some(started), of_many].into_iter().flatten();
    let (class, word, sentence) = headline(report);
    html!(
        "<header><h1>{}</h1><p>{}</p></header>\n\
         <section id=\"verdict\" class=\"verdict {}\"><h2><strong>{}</strong> {}</h2>\n{}\
         <div class=\"tiles\">{}</div></section>\n{}",
        title,
        Vec::from_iter(about.filter(|part| !part.is_empty())).join(" · "),
        class,
        word,
        sentence,
        details(report),
        tiles(report),
        contents(report),
    )
}

fn tables<'a>(report: &'a Report) -> impl Iterator<Item = &'a Table> + Clone {
    report.topics.iter().filter(|topic| !topic.is_gone).map(Topic::table)
}

/// The class, the verdict in a word, and what it means.
fn headline(report: &Report) -> (&'static str, &'static str, String) {
    let is_any = |word: &str| report.current.iter().any(|run| state(run).0 == word);
    let findings = tables(report).flat_map(|table| &table.findings);
    let missed = findings.clone().filter(|finding| !finding.misses.is_empty()).count();
    let [worse, gone] = [Verdict::Worse, Verdict::Gone].map(|it| report.comparison.count(it));
    match () {
        _ if is_any("running") => ("bad", "Running", "The run has not ended yet.".into()),
        _ if is_any("incomplete") => {
            ("bad", "Incomplete", "The run stopped before its end.".into())
        }
        _ if is_any("failed") => ("bad", "Failed", "Not every step ran and gave its rows.".into()),
        _ if missed > 0 => {
            ("warn", "Wanting", format!("Every step ran, but it missed {}.", count(missed, "gate")))
        }
        _ if worse + gone > 0 => {
            let parts =
                [(worse, "got worse"), (gone, "went missing")].into_iter().filter(|it| it.0 > 0);
            let parts = parts.map(|(figures, what)| format!("{} {what}", count(figures, "figure")));
            let parts = Vec::from_iter(parts).join(" and ");
            ("warn", "Worse", format!("Every step ran, but {parts} since the first run."))
        }
        _ => {
            let gates = if findings.count() > 0 { " and every gate held" } else { "" };
            match reservations(report).as_slice() {
                [] => ("good", "OK", format!("Every step ran{gates}.")),
                some => {
                    ("warn", "OK", format!("Every step ran{gates}. Note: {}.", some.join("; ")))
                }
            }
        }
    }
}

/// What should give pause about a run in which all held.
fn reservations(report: &Report) -> Vec<String> {
    let some =
        |number: usize, noun: &str, rest: &str| (number > 0).then(|| count(number, noun) + rest);
    let named: IndexSet<&String> = report.topics.iter().flat_map(|it| it.named.keys()).collect();
    let is_short = against_references(tables(report)).is_some_and(|(_, is_short)| is_short);
    let all = [
        some(named.len(), "outlier", " in the fleet"),
        is_short.then(|| {
            format!("a published figure is missed by over {}", text::percent(DEFAULT_WITHIN))
        }),
        some(report.comparison.suspects().count(), "figure", " may have got worse"),
        some(report.uncompared.len(), "table", " could not be compared"),
        some(tables(report).map(|table| table.warnings.len()).sum(), "warning", ""),
    ];
    all.into_iter().flatten().collect()
}

/// All that went wrong, the gravest first.
fn details(report: &Report) -> Html {
    let mut groups: IndexMap<String, IndexMap<String, usize>> = IndexMap::new();
    let mut add = |heading: &str, item: String| {
        *groups.entry(heading.to_owned()).or_default().entry(item).or_default() += 1;
    };
    for run in &report.current {
        for host in &run.record.hosts {
            host.failure
                .iter()
                .for_each(|why| add("Hosts that failed", format!("{}: {why}", host.name)));
        }
        for (host, run) in run.machines() {
            let host = host.map(|name| format!("{name}: ")).unwrap_or_default();
            for (id, cause) in run.failures() {
                add("Steps that failed", format!("{host}{}.{}: {cause}", id.recipe, id.label()));
            }
        }
    }
    for topic in &report.topics {
        let name = topic.table().heading.name();
        for (host, detail) in &topic.named {
            add("Hosts that stand out", format!("{host}: {name}: {detail}"));
        }
    }
    for table in tables(report) {
        for finding in &table.findings {
            let heading = format!("{} missed: {}", table.heading.name(), finding.gate);
            finding.misses.iter().for_each(|miss| add(&heading, miss.clone()));
        }
    }
    let mut changes =
        Vec::from_iter(report.comparison.figures().filter(|it| it.1.verdict.is_wanting()));
    changes.sort_by(|a, b| {
        b.1.change.unwrap_or(0.0).abs().total_cmp(&a.1.change.unwrap_or(0.0).abs())
    });
    for (table, figure) in changes {
        let line = format!("{} ({})", compare::describe(table, figure), section::certainty(figure));
        add("Worse than in the first run", line);
    }
    report.uncompared.iter().for_each(|why| add("Not compared", why.clone()));
    for table in tables(report) {
        table
            .warnings
            .iter()
            .for_each(|text| add("Warnings", format!("{}: {text}", table.heading.name())));
    }
    for (_, run) in report.current.iter().flat_map(|run| run.machines().into_iter().take(1)) {
        run.left_out.iter().for_each(|(name, why)| add("Left out", format!("{name}: {why}")));
    }

    let group = |(heading, items): (String, IndexMap<String, usize>)| {
        let line = |(item, times): (String, usize)| {
            let item = text::shorten(&item, 400);
            if times > 1 { format!("{item} ({times} times)") } else { item.into_owned() }
        };
        let most = if heading == "Warnings" { 4 } else { MOST_LISTED };
        html!("<h3>{}</h3>{}", heading, html::list("faults", items.into_iter().map(line), most))
    };
    groups.into_iter().map(group).collect()
}

/// `99% to 104%` of the published figures, and whether one of them is missed by much.
fn against_references<'a>(tables: impl Iterator<Item = &'a Table>) -> Option<(String, bool)> {
    let figures = tables.flat_map(|table| {
        let metrics = table.heading.metrics.iter().enumerate();
        metrics.flat_map(move |(at, metric)| {
            table.rows.iter().filter_map(move |row| {
                let (value, figure) =
                    (row.median(at)?, row.references[at].filter(|it| *it != 0.0)?);
                Some((value / figure, metric.shortfall(value, figure)))
            })
        })
    });
    let figures = Some(Vec::from_iter(figures)).filter(|figures| !figures.is_empty())?;
    let (low, high) = extent(figures.iter().map(|figure| figure.0));
    let [low, high] = [low, high].map(|share| format!("{:.0}%", share * 100.0));
    let is_short = figures.iter().any(|figure| figure.1 > DEFAULT_WITHIN);
    Some((if low == high { low } else { format!("{low} to {high}") }, is_short))
}

/// `2 worse, 30 same`
fn tally(verdicts: impl Iterator<Item = Verdict> + Clone) -> Vec<(Verdict, String)> {
    let of = |verdict: Verdict| {
        let figures =
            Some(verdicts.clone().filter(|it| *it == verdict).count()).filter(|it| *it > 0)?;
        Some((verdict, format!("{figures} {}", verdict.name())))
    };
    Verdict::ALL.into_iter().filter_map(of).collect()
}

fn tiles(report: &Report) -> Html {
    let tile = |class: &str, figure: &str, words: &str| {
        html!(r#"<div><b class="{}">{}</b><span>{}</span></div>"#, class, figure, words)
    };
    let part_of = |part: usize, all: usize, class: &str, words: &str| {
        tile(if part < all { class } else { "" }, &format!("{part} of {all}"), words)
    };
    let rows = || tables(report).flat_map(|table| &table.rows);
    let mut all = part_of(
        rows().filter(|row| row.is_ok()).count(),
        rows().count(),
        "bad",
        "rows measured in full",
    );
    all += match against_references(tables(report)) {
        Some((range, is_short)) => {
            tile(if is_short { "warn" } else { "" }, &range, "of the published figures")
        }
        None => tile("dim", "no", "published figures apply"),
    };
    let gates = tables(report).flat_map(|table| &table.findings);
    all += match gates.clone().count() {
        0 => tile("dim", "no", "gates judged this run"),
        total => {
            part_of(gates.filter(|it| it.misses.is_empty()).count(), total, "warn", "gates held")
        }
    };
    let verdicts = Vec::from_iter(report.comparison.figures().map(|(_, figure)| figure.verdict));
    if !verdicts.is_empty() {
        let others = tally(verdicts.iter().copied().filter(|it| *it != Verdict::Worse));
        let others = Vec::from_iter(others.into_iter().map(|(_, words)| words)).join(", ");
        let worse = report.comparison.count(Verdict::Worse);
        let words = ["than the first run", &others].join(if others.is_empty() { "" } else { "; " });
        all += tile(if worse > 0 { "warn" } else { "" }, &format!("{worse} worse"), &words);
    }
    all
}

/// The range of the metric that matters most: one with a published figure, else the first rate.
fn key_figure(table: &Table) -> Option<String> {
    let (metrics, rows) = (&table.heading.metrics, &table.rows);
    let has = |test: &dyn Fn(&Row, usize) -> bool, at: usize| rows.iter().any(|row| test(row, at));
    let rank = |at: &usize| {
        let is_rate = metrics[*at].better == Some(crate::table::Better::Higher);
        let is_informative = has(&|row, at| row.median(at).is_some_and(|it| it != 0.0), *at);
        (is_informative, has(&|row, at| row.references[at].is_some(), *at), is_rate)
    };
    let at = (0..metrics.len()).rev().max_by_key(rank)?;
    let medians = Some(Vec::from_iter(rows.iter().filter_map(|row| row.median(at))));
    let (low, high) = extent(medians.filter(|medians| !medians.is_empty())?);
    let [low, high] = [low, high].map(super::bars::short);
    let range = if low == high { low } else { format!("{low} to {high}") };
    Some(format!(
        "{} {range} {}",
        metrics[at].name,
        metrics[at].unit.as_deref().unwrap_or_default()
    ))
}

/// A line for each table, which leads to it. One table needs none.
fn contents(report: &Report) -> Html {
    let is_compared = report.comparison.figures().next().is_some();
    let line = |topic: &Topic| {
        let (table, (word, class)) = (topic.table(), section::state(report, topic));
        let verdicts = Vec::from_iter(section::figures(report, topic).map(|(_, it)| it.verdict));
        let changes = tally(verdicts.into_iter()).into_iter().map(|(verdict, words)| {
            html!(r#"<span class="{}">{}</span> "#, section::class_of(verdict), words)
        });
        let (range, is_short) = against_references([table].into_iter()).unwrap_or_default();
        html!(
            "<tr><td><a href=\"#{}\">{}</a></td><td><span class=\"pill {}\">{}</span></td>\
             <td>{}</td><td class=\"{}\">{}</td>{}</tr>\n",
            topic.anchor,
            table.heading.name(),
            class,
            word,
            key_figure(table),
            if is_short { "warn" } else { "" },
            range,
            is_compared.then(|| html!(r#"<td class="tally">{}</td>"#, Html::from_iter(changes))),
        )
    };
    if report.topics.len() < 2 {
        return Html::default();
    }
    html!(
        "<nav class=\"grid\"><table><thead><tr><th>table</th><th>state</th><th>figures</th>\
         <th>{}</th>{}</tr></thead><tbody>\n{}</tbody></table></nav>\n",
        against_references(tables(report)).map(|_| "of published"),
        is_compared.then(|| html!("<th>since the first run</th>")),
        Html::from_iter(report.topics.iter().map(line)),
    )
}
