//! The top of the page: the verdict, what it rests on, and a line for each table.

use indexmap::IndexSet;
use itertools::Itertools;
use maud::{Markup, html};

use super::{Report, Reported, Topic, hosts, markup, section};
use crate::analysis::compare::FigureVerdict;
use crate::analysis::{Kind, Outcome, RecipeState, Verdict};
use crate::model::Options;
use crate::render::verdict::{notes_of_no_table, share_of_references};
use crate::render::{Tone, compare, history, overview};
use crate::table::Table;
use crate::text::{self, count};

/// How many remarks of one kind are spelt out.
const MOST_LISTED: usize = 10;
const MOST_WARNINGS: usize = 4;

/// `8 × NVIDIA H100, driver 580.1`, or the CPU of a machine without a GPU.
pub fn hardware(run: &Reported) -> String {
    let describe = |(_, run): (_, &crate::model::Run)| {
        let fact = |name: &str| run.facts.get(name).filter(|value| !value.is_none());
        match (fact("gpu.name"), fact("gpu.count")) {
            (Some(name), Some(count)) => Some(format!("{count} × {name}")),
            _ => Some(format!("{}, {} CPUs", fact("cpu.model")?, fact("cpu.count")?)),
        }
    };
    let kinds: IndexSet<String> = run.machines().into_iter().filter_map(describe).collect();
    let kind = match kinds.len() {
        0 => None,
        1 | 2 => Some(kinds.iter().join(" and ")),
        many => Some(format!("{many} kinds of machine")),
    };
    let hosts = Some(run.record.hosts.len()).filter(|hosts| *hosts > 0).map(|it| count(it, "host"));
    let mut text = hosts.into_iter().chain(kind).join(": ");
    let drivers: IndexSet<&str> =
        run.record.runs().iter().filter_map(|run| run.text_fact("gpu.driver")).collect();
    if (1..=3).contains(&drivers.len()) {
        text += &format!(", driver {}", drivers.iter().join(" and "));
    }
    text
}

pub fn write(report: &Report, title: &str) -> Markup {
    let latest = &report.runs[report.runs.len() - 1];
    let started = latest.record.run.started.strftime("%Y-%m-%d %H:%M UTC").to_string();
    let of_many = (report.runs.len() > 1)
        .then(|| format!("{}, the last of {} runs", latest.label, report.runs.len()));
    let about = [Some(hardware(latest)), Some(started), of_many].into_iter().flatten();
    let (outcome, sentence) = headline(report);
    html! {
        header {
            h1 { (title) }
            p { (about.filter(|part| !part.is_empty()).join(" · ")) }
            @if let Some(flags) = narrowing_flags(&latest.record.run.options) { p { "Run with " code { (flags) } } }
        }
        section id="verdict" class={ "verdict " (Tone::from(outcome).class()) } {
            h2 { strong { (outcome.name().to_uppercase()) } " " (sentence) }
            (details(report))
            div class="tiles" { (tiles(report)) }
        }
        (contents(report))
    }
}

/// The flags by which a run has tested less than its recipes do, or in another way.
fn narrowing_flags(options: &Options) -> Option<String> {
    let mut flags = Vec::new();
    flags.extend((!options.only.is_empty()).then(|| format!("--only {}", options.only.join(","))));
    flags.extend(options.no_telemetry.then(|| "--no-telemetry".to_owned()));
    flags.extend(options.repeat.map(|times| format!("--repeat {times}")));
    flags.extend(options.duration().map(|time| format!("--duration {}", text::duration(time))));
    flags.extend(options.within.map(|share| format!("--within {}", text::percent(share))));
    for (flag, values) in [("set", &options.set), ("fact", &options.fact)] {
        flags.extend(values.iter().map(|(name, value)| format!("--{flag} {name}={value}")));
    }
    (!flags.is_empty()).then(|| text::shorten(&flags.join(" "), 400).into_owned())
}

fn tables<'a>(report: &'a Report) -> impl Iterator<Item = &'a Table> {
    report.topics.iter().filter(|topic| !topic.is_gone).map(Topic::table)
}

/// The worst of the current runs' outcomes and the verdict on their changes.
fn headline(report: &Report) -> (Outcome, String) {
    let rank = |outcome: Outcome| match outcome {
        Outcome::Ended(verdict) => (false, verdict),
        _ => (true, Verdict::Fail),
    };
    let of_runs = report.current.iter().map(|run| &run.assessment);
    let worst = of_runs.max_by_key(|it| rank(it.outcome)).expect("a report has a run");
    let (of_changes, why) = verdict_on_changes(report);
    if rank(Outcome::Ended(of_changes)) > rank(worst.outcome) {
        (Outcome::Ended(of_changes), why)
    } else {
        (worst.outcome, worst.summary.clone())
    }
}

/// As `pipe history` gives it for enough runs, and as `pipe compare` does for fewer or with `--by`.
fn verdict_on_changes(report: &Report) -> (Verdict, String) {
    if !report.history.series.is_empty() || !report.history.objections.is_empty() {
        return (report.history.judgement().verdict, report.history.summary());
    }
    let comparison = report.changes();
    let suspects = comparison.figures().filter(|(table, figure)| {
        !figure.verdict.is_loss()
            && comparison.weight(table, figure, report.terms.is_strict) != Verdict::Pass
    });
    let mut parts = Vec::new();
    for (number, noun, what) in [
        (comparison.count(FigureVerdict::Worse), "figure", "got worse"),
        (comparison.count(FigureVerdict::Gone), "figure", "went missing"),
        (suspects.count(), "figure", "may have got worse"),
        (report.uncompared.len(), "table", "could not be compared"),
    ] {
        parts.extend((number > 0).then(|| format!("{} {what}", count(number, noun))));
    }
    let sentence = format!("{} since {}", parts.join(" and "), report.old_side());
    match report.terms.by_key {
        Some(runs) => {
            let failure = runs.failures.first().map(|failure| failure.text.clone());
            let nothing = parts.is_empty().then(|| "nothing was compared".to_owned());
            (runs.judgement().verdict, failure.or(nothing).unwrap_or(sentence))
        }
        None if report.uncompared.is_empty() => {
            (comparison.verdict(report.terms.is_strict), sentence)
        }
        None => (comparison.verdict(report.terms.is_strict).max(Verdict::Unknown), sentence),
    }
}

/// What the verdict rests on, the most serious first.
fn details(report: &Report) -> Markup {
    let (mut details, mut warnings, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
    for run in report.current.iter().rev() {
        let own = [hosts::table(&run.assessment), hosts::map(&run.assessment)];
        if report.current.len() > 1 && own.iter().any(|part| !part.0.is_empty()) {
            details.push(html! { h3 { (run.label) } });
        }
        details.extend(own);
        warnings.extend(notes_of_no_table(&run.assessment));
        for recipe in &run.assessment.recipes {
            if let RecipeState::LeftOut(reason) = &recipe.state {
                left_out.push(format!("{}: {reason}", recipe.name));
            }
        }
    }
    // A lone table has its warnings right below.
    for table in tables(report).filter(|_| report.topics.len() > 1) {
        warnings
            .extend(table.warnings.iter().map(|text| format!("{}: {text}", table.heading.name())));
    }
    let mut losses = Vec::from_iter(
        report.changes().figures().filter(|(_, it)| it.verdict.is_loss() || it.is_suspect),
    );
    losses.sort_by(|a, b| compare::size(b.1).total_cmp(&compare::size(a.1)));
    let losses = losses.into_iter().map(|(table, figure)| {
        format!("{} ({})", compare::describe(table, figure), section::certainty(figure))
    });

    let worse_than = format!("Worse than in {}", report.old_side());
    let counts = history::parts::lists(&report.history).into_iter();
    for (heading, items, most) in
        counts.map(|(heading, lines)| (heading, lines, MOST_LISTED)).chain([
            (worse_than.as_str(), losses.collect(), MOST_LISTED),
            ("Not compared", report.uncompared.clone(), MOST_LISTED),
            ("Warnings", warnings, MOST_WARNINGS),
            ("Left out", left_out, MOST_LISTED),
        ])
    {
        if !items.is_empty() {
            let items = items.iter().map(|item| markup::message(&text::shorten(item, 400)));
            details.push(html! { h3 { (heading) } (markup::list("faults", items, most)) });
        }
    }
    markup::join(details)
}

fn tiles(report: &Report) -> Markup {
    let tile = |class: &str, figure: &str, words: &str| {
        html! { div { b class=(class) { (figure) } span { (words) } } }
    };
    let part_of = |part: usize, all: usize, class: &str, words: &str| {
        tile(if part < all { class } else { "" }, &format!("{part} of {all}"), words)
    };
    let hosts = || report.current.iter().flat_map(|run| &run.assessment.hosts);
    let rows = || tables(report).flat_map(|table| &table.rows);
    let mut all = Vec::new();
    if report.current.iter().any(|run| run.assessment.hosts.len() > 1) {
        let passed = hosts().filter(|host| host.verdict == Verdict::Pass).count();
        all.push(part_of(passed, hosts().count(), "bad", "hosts passed"));
    }
    let measured = rows().filter(|row| row.is_ok()).count();
    all.push(part_of(measured, rows().count(), "bad", "rows measured in full"));
    if let Some(range) = share_of_references(&Vec::from_iter(tables(report))) {
        let topics = report.topics.iter().filter(|topic| !topic.is_gone);
        let is_short = topics
            .flat_map(|topic| overview::findings_of(topic.table(), &topic.run().assessment))
            .any(|finding| finding.kind == Kind::Reference);
        all.push(tile(if is_short { "warn" } else { "" }, &range, "of the published figures"));
    }
    let verdicts = Vec::from_iter(report.changes().figures().map(|(_, figure)| figure.verdict));
    if !verdicts.is_empty() {
        let others =
            compare::counted(verdicts.into_iter().filter(|it| *it != FigureVerdict::Worse));
        let others = others.into_iter().map(|(_, words)| words).join(", ");
        let worse = report.changes().count(FigureVerdict::Worse);
        let gap = if others.is_empty() { "" } else { "; " };
        let words = format!("than {}{gap}{others}", report.old_side());
        all.push(tile(if worse > 0 { "warn" } else { "" }, &format!("{worse} worse"), &words));
    }
    markup::join(all)
}

/// A line for each table, which leads to it. One table needs none, unless it is a fleet's.
fn contents<'a>(report: &'a Report<'a>) -> Markup {
    let is_compared = report.changes().figures().next().is_some();
    let line = |topic: &'a Topic<'a>| {
        let (table, (word, tone)) = (topic.table(), section::state(report, topic));
        let verdicts = section::figures(report, topic).map(|(_, it)| it.verdict);
        let overview::Line { test, median, range, expected } =
            overview::Line::new(table, &topic.run().assessment);
        html! {
            tr {
                td { span class={ "pill " (tone.class()) } { (word) } }
                td class="prose" { a href={ "#" (topic.anchor) } { (test) } }
                td class="n" { (median) }
                td class="n" { (range) }
                td class="prose" { (expected) }
                @if is_compared {
                    td class="tally" { @for (verdict, words) in compare::counted(verdicts) {
                        span class=(Tone::from(verdict).class()) { (words) } " "
                    } }
                }
            }
        }
    };
    html! {
        @if report.topics.len() > 1 || report.current.iter().any(|run| overview::is_wanted(&run.assessment)) {
            nav class="grid" { table {
                thead { tr {
                    th {} th { "test" } th class="n" { "median" } th class="n" { "range" } th { "expected" }
                    @if is_compared { th { "since " (report.old_side()) } }
                } }
                tbody {
                    @for (verdict, line) in report.current.iter().filter_map(|run| overview::health(&run.record, &run.assessment)) {
                        tr {
                            td { span class={ "pill " (Tone::from(verdict).class()) } { (verdict.name()) } }
                            td class="prose" { (line.test) } td {} td {} td class="prose" { (line.expected) }
                        }
                    }
                    @for topic in &report.topics { (line(topic)) }
                }
            } }
        }
    }
}
