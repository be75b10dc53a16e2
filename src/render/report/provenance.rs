//! Where the figures come from: the runs, what differed between them, and each one's evidence.

use indexmap::{IndexMap, IndexSet};
use maud::{Markup, html};
use minijinja::Value;

use super::inventory::Serials;
use super::{Report, Reported, markup, summary};
use crate::analysis::differences;
use crate::model::Run;
use crate::render::Tone;
use crate::render::grid::{Column, Role};
use crate::template::shell;
use crate::text::{self, count};

/// The most values of one thing that are listed, and the most things of one kind.
const MOST_VALUES: usize = 6;
const MOST_ENTRIES: usize = 60;

fn started(run: &Run) -> String {
    run.started.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

fn took(run: &Run) -> Option<String> {
    run.duration().map(text::duration)
}

/// With several runs, a line for each, and what changed from the first of a recipe to its last.
pub fn runs(report: &Report) -> Markup {
    if report.runs.len() < 2 {
        return Markup::default();
    }
    let runs: Vec<&Reported> = report.runs.iter().rev().collect();
    let column = |title, role, cell: &dyn Fn(&Reported) -> String| {
        Column::text(title, role, runs.iter().map(|run| cell(run)))
    };
    let host =
        |run: &Reported| run.record.run.facts.get("host.name").map(shown).unwrap_or_default();
    let warnings =
        |run: &Reported| run.assessment.tables.iter().map(|it| it.warnings.len()).sum::<usize>();
    let columns = [
        column("run", Role::Key, &|run| run.label.clone()),
        column("started", Role::Value, &|run| started(&run.record.run)),
        column("took", Role::Value, &|run| took(&run.record.run).unwrap_or_default()),
        column("host", Role::Value, &host),
        column("machine", Role::Prose, &summary::hardware),
        column("warnings", Role::Value, &|run| warnings(run).to_string()),
        column("outcome", Role::Value, &|run| run.assessment.outcome.name().to_owned()),
    ];
    let class_of = |index: usize| match Tone::from(runs[index].assessment.outcome) {
        Tone::Bad => "failed",
        Tone::Warn => "named",
        _ => "",
    };
    let changes = |new: &&Reported| {
        let old = report.runs.iter().find(|old| !old.recipes().is_disjoint(&new.recipes()));
        let old = old.filter(|old| !std::ptr::eq(*old, *new))?;
        let all = differences::between_records(&old.record, &new.record);
        let side = |side: &Option<String>| side.clone().unwrap_or("-".to_owned());
        let columns = [
            Column::text("what", Role::Key, all.iter().map(|it| &it.what)),
            Column::text(&old.label, Role::Prose, all.iter().map(|it| side(&it.old))),
            Column::text(&new.label, Role::Prose, all.iter().map(|it| side(&it.new))),
        ];
        Some(html! {
            h3 { "What differs between " (old.label) " and " (new.label) }
            @if all.is_empty() {
                p class="dim" { "Nothing that the records hold." }
            } @else {
                (markup::table(&columns, &|_| ""))
            }
        })
    };
    html! {
        section id="runs" {
            h2 { "Runs" }
            (markup::table(&columns, &class_of))
            (markup::join(report.current.iter().filter_map(changes)))
        }
    }
}

fn shown(value: &Value) -> String {
    value.as_str().map_or_else(|| serde_json::json!(value).to_string(), String::from)
}

/// Each thing that one machine's run recorded, as its kind, name and value.
fn evidence(run: &Run) -> Vec<(String, String, String)> {
    let mut all = Vec::new();
    let mut add =
        |kind: &str, name: &str, value: String| all.push((kind.into(), name.into(), value));
    for (name, value) in
        run.facts.iter().filter(|(name, it)| !it.is_none() && *name != "gpu.devices")
    {
        let is_given = run.options.fact.iter().any(|(given, _)| given == name);
        add("Machine", name, shown(value) + if is_given { " (given by --fact)" } else { "" });
    }
    for recipe in &run.recipes {
        let kind = format!("Recipe {}", recipe.name);
        add(&kind, "description", recipe.description.clone());
        add(&kind, "hash of its text", recipe.hash.clone());
        for (name, value) in &recipe.params {
            let origin = if recipe.set.contains_key(name) { " (given by --set)" } else { "" };
            add(&kind, name, shown(value) + origin);
        }
        for skip in &recipe.skipped {
            let label = crate::model::step_label(&skip.step, &skip.variables);
            add(&kind, &label, format!("left out, as {}", skip.reason));
        }
    }
    for source in &run.sources {
        let which = source.commit.iter().chain(&source.content).map(|hash| format!(" at {hash}"));
        add("Sources", &source.id.label(), source.location.clone() + &String::from_iter(which));
    }
    for image in &run.images {
        add("Images", &image.name, image.digest.clone().unwrap_or(image.id.clone()));
    }
    for tool in &run.tools {
        let which = if tool.version.is_empty() { &tool.path } else { &tool.version };
        add("Tools", &tool.name, which.clone());
    }
    for program in run.programs.iter().filter(|program| program.cpu_ms != Some(0)) {
        let name = program.path.rsplit('/').next().unwrap_or_default();
        add("Programs", name, format!("SHA-256 {}", program.sha256));
    }
    for (name, value) in run.executions.iter().flat_map(|execution| &execution.recorded) {
        add("Programs", name, value.clone());
    }
    for (name, value) in &run.variables {
        add("Environment", name, value.clone());
    }
    for build in &run.builds {
        add("Commands", &build.id.label(), build.commands.join(" && "));
    }
    for execution in &run.executions {
        add("Commands", &execution.id.label(), execution.command.clone());
    }
    all
}

/// For each value of a thing, the hosts that have it.
type HostsByValue<'a> = IndexMap<String, IndexSet<Option<&'a str>>>;

/// The evidence of a run that makes the verdict.
pub fn evidence_section(reported: &Reported) -> Markup {
    let (run, machines) = (&reported.record.run, reported.machines());
    let mut kinds: IndexMap<String, IndexMap<String, HostsByValue>> = IndexMap::new();
    let own = [
        ("record", Some(reported.record.name())),
        ("command", Some(shell::join(&run.command))),
        ("started", Some(started(run) + " UTC")),
        ("took", took(run)),
        ("exit status", run.exit.map(|exit| exit.to_string())),
        ("pipe", Some(run.pipe.clone())),
    ];
    let own = own.into_iter().filter_map(|(name, value)| Some(("Run".into(), name.into(), value?)));
    let of_machines =
        machines.iter().flat_map(|(host, run)| evidence(run).into_iter().map(|it| (*host, it)));
    for (host, (kind, name, value)) in own.map(|it| (None, it)).chain(of_machines) {
        // A fleet's hosts are named in its tables.
        if !value.is_empty() && (host.is_none() || name != "host.name") {
            let values = kinds.entry(kind).or_default().entry(name).or_default();
            values.entry(value).or_default().insert(host);
        }
    }

    html! {
        section class="evidence" {
            h2 { "Provenance " small { (reported.label) } }
            @for (kind, entries) in kinds {
                @let more = entries.len().saturating_sub(MOST_ENTRIES);
                h3 { (kind) }
                dl {
                    @for (name, values) in entries.into_iter().take(MOST_ENTRIES) {
                        dt { (name) }
                        (definitions(values, machines.len()))
                    }
                    @if more > 0 { dt {} dd { em { "and " (more) " more in the record" } } }
                }
            }
            @let serials = Serials::new(reported);
            @if !serials.fit_the_certificate() { (serials.write()) }
        }
    }
}

/// The most common value first, each with its hosts unless all `machines` have it.
fn definitions(mut values: HostsByValue, machines: usize) -> Markup {
    values.sort_by(|_, a, _, b| b.len().cmp(&a.len()));
    html! {
        @for (value, hosts) in values.iter().take(MOST_VALUES) {
            @let names = Vec::from_iter(hosts.iter().flatten().copied());
            dd {
                (text::shorten(value, 600))
                @if !names.is_empty() && names.len() != machines {
                    " " em { "on " (if names.len() > 4 { count(names.len(), "host") } else { names.join(", ") }) }
                }
            }
        }
        @if values.len() > MOST_VALUES { dd { em { "and " (values.len() - MOST_VALUES) " more" } } }
    }
}
