//! Shows a plan: as the commands that would run, or as a graph for Graphviz.

use std::io::{self, Write};

use itertools::Itertools;
use petgraph::visit::EdgeRef;

use crate::exec::preview::Forecast;
use crate::model::{Grouping, RuntimeKind, Spec, step_label};
use crate::plan::action::{Container, Job, Run};
use crate::plan::{Action, Edge, NodeId, Plan};
use crate::template::shell;
use crate::{container, secrets, text};

pub fn write_text(
    out: &mut dyn Write,
    plan: &Plan,
    preview: &[(Forecast, Action)],
    runtime: RuntimeKind,
) -> io::Result<()> {
    let mut lines = vec![format!("# recipe {}", plan.recipe().name)];
    for (name, value) in plan.context.params() {
        let value = text::printable(&secrets::mask_value(&name, &value.to_string()));
        lines.push(format!("#   {name} = {}", text::shorten(&value, 200)));
    }
    for (node, (forecast, action)) in plan.graph.node_indices().zip(preview) {
        lines.push(format!("\n# {}: {}", plan.label(node), state(forecast, action)));
        let after = earlier_steps(plan, node);
        lines.extend((!after.is_empty()).then(|| format!("# after {}", after.join(", "))));
        if let Some(origin) = plan.origin(node) {
            lines.push(format!("# in a copy of {}", plan.label(origin)));
        }
        match action {
            Action::Clone(checkout) => {
                let revision = checkout.pinned.as_ref().unwrap_or(&checkout.revision);
                lines.push(shell::join(["git", "clone", &checkout.url, "."]));
                lines.push(shell::join(["git", "checkout", revision]));
                if checkout.submodules {
                    lines.push("git submodule update --init --recursive".to_owned());
                }
            }
            Action::Files(path) => {
                let path = crate::files::normalize(&plan.recipe().locate(path));
                lines.push(shell::join(["cp", "-r", &path.to_string_lossy(), "."]));
            }
            Action::Download(file) => {
                let command = shell::join(["curl", "-fLO", &file.url]);
                lines.push(format!("{command}  # SHA-256 {}", file.sha256));
            }
            _ => lines.extend(action.job().into_iter().flat_map(|job| job_lines(job, runtime))),
        }
    }
    for spec in plan.specs() {
        let sources = spec.derivation.as_ref().map(|derivation| derivation.tables.join(" and "));
        lines.push(format!(
            "\n# {}: a table from {} with the columns {}",
            spec.heading.step,
            sources.as_ref().unwrap_or(&spec.from),
            spec.heading.column_names(false).join(", ")
        ));
    }
    lines.extend(plan.context.not_checked().iter().map(|note| format!("\n# {note}")));
    lines.extend((!plan.skipped.is_empty()).then(String::new));
    lines.extend(plan.skipped.iter().map(|skip| {
        format!("# {}: left out, as {}", step_label(&skip.step, &skip.variables), skip.reason)
    }));
    lines.iter().try_for_each(|line| writeln!(out, "{}", spelt_out(&secrets::mask(line))))
}

/// `text` with an escape, such as `\u{1b}`, for each character that could hide a command on a terminal.
pub fn spelt_out(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && !matches!(c, '\n' | '\t') || text::turns_direction(c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

fn earlier_steps(plan: &Plan, node: NodeId) -> Vec<&str> {
    let earlier = plan.needed_by(node).sorted_by_key(|earlier| plan.graph[*earlier].step);
    earlier.map(|earlier| plan.step(earlier).0).dedup().collect()
}

fn state(forecast: &Forecast, action: &Action) -> String {
    match (forecast, action) {
        (_, Action::Run(run)) => measurement(run),
        (Forecast::Runs, _) => "a service".to_owned(),
        (Forecast::Cached(made), _) => format!("cached in {}", made.tree.dir.display()),
        (Forecast::Packed(host), _) => format!("in the bundle, as built on {host}"),
        (Forecast::Needed(None), _) => "not cached".to_owned(),
        (Forecast::Needed(Some(reason)), _) => format!("not cached, {reason}"),
        (Forecast::Unknown(reason), _) => format!("unknown whether cached, as {reason}"),
    }
}

fn measurement(run: &Run) -> String {
    let parts = [
        Some(text::count(run.repeat as usize, "execution")),
        (run.warmup > 0).then(|| format!("after {}", text::count(run.warmup as usize, "warm-up"))),
        (!run.pause.is_zero()).then(|| format!("{} apart", text::duration(run.pause))),
        (run.retries > 0).then(|| format!("retries: {}", run.retries)),
        run.together.as_ref().map(|name| format!("with each other {name} at once")),
        run.across.as_ref().map(|across| {
            let tasks = text::count(across.tasks_per_node as usize, "task");
            let hosts = match across.grouping {
                Some(Grouping::Search) => "the pairs that a search chooses".to_owned(),
                Some(Grouping::Good) => "the good hosts".to_owned(),
                None => across.hosts.join(", "),
            };
            format!("{tasks} on each of {hosts}")
        }),
        (!run.is_exclusive).then(|| "beside other work".to_owned()),
    ];
    parts.into_iter().flatten().join(", ")
}

fn variable_lines(env: &[(String, Option<String>)]) -> impl Iterator<Item = String> {
    env.iter().map(|(name, value)| match value {
        Some(value) => format!("export {name}={}", shell::quote(&secrets::mask_value(name, value))),
        None => format!("unset {name}"),
    })
}

fn commented(title: &str, text: &str) -> impl Iterator<Item = String> {
    [format!("# {title}:")].into_iter().chain(text.lines().map(|line| format!("#   {line}")))
}

fn job_lines(job: &Job, runtime: RuntimeKind) -> Vec<String> {
    let mut lines: Vec<String> =
        job.container.iter().flat_map(|container| container_lines(container, runtime)).collect();
    lines.extend(job.timeout.map(|limit| format!("# timeout {}", text::duration(limit))));
    for (path, text) in &job.write {
        lines.extend(commented(&format!("with the file {}", path.display()), text));
    }
    lines.extend(job.stdin.iter().flat_map(|text| commented("stdin", text)));
    lines.extend(variable_lines(&job.env));
    lines.extend(
        job.workdir.iter().next().map(|_| shell::join(["cd", &job.workdir.to_string_lossy()])),
    );
    if let Some(command) = &job.prepare {
        lines.extend(["# untimed, each time".to_owned(), command.to_string(), "# then".to_owned()]);
    }
    lines.extend(job.commands.iter().map(|command| command.to_string()));
    if let Some(command) = &job.cleanup {
        lines.extend(["# and in any case".to_owned(), command.to_string()]);
    }
    lines
}

fn container_lines(container: &Container, runtime: RuntimeKind) -> Vec<String> {
    let flags = container::describe(runtime, container)
        .map_or_else(|error| format!("({})", error.headline()), shell::join);
    let pin = container.pinned.as_ref().map(|pin| format!(" ({pin})")).unwrap_or_default();
    let image = &container.image;
    let mut lines = vec![format!("# in the image {image}{pin}, by {} {flags}", runtime.name())];
    if let Some(setup) = &container.setup {
        lines.extend(commented("set up once, as root, by", &setup.to_string()));
    }
    lines.extend(variable_lines(&container.env));
    lines
}

pub fn write_dot(out: &mut dyn Write, plan: &Plan) -> io::Result<()> {
    let quoted = |text: &str| {
        let text = spelt_out(&secrets::mask(text));
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
    };
    writeln!(out, "digraph {} {{\n  rankdir=LR", quoted(&plan.recipe().name))?;
    for node in plan.graph.node_indices() {
        let shape = match plan.graph[node].action {
            Action::Build(_) => "box",
            Action::Run(_) => "ellipse",
            Action::Serve(_) => "component",
            _ => "folder",
        };
        writeln!(out, "  n{} [label={} shape={shape}]", node.index(), quoted(&plan.label(node)))?;
        for table in plan.tables_of(node) {
            writeln!(out, "  n{} -> t{}", node.index(), table.step)?;
        }
    }
    let position = |table: &str| plan.recipe().steps.get_index_of(table).unwrap_or_default();
    for Spec { heading, derivation, .. } in plan.specs() {
        let own = position(&heading.step);
        writeln!(out, "  t{own} [label={} shape=note]", quoted(&heading.step))?;
        for source in derivation.iter().flat_map(|derivation| &derivation.tables) {
            writeln!(out, "  t{} -> t{own}", position(source))?;
        }
    }
    for edge in plan.graph.edge_references() {
        let style = match edge.weight() {
            Edge::Uses => "",
            Edge::After | Edge::AfterAll => " [style=dashed]",
            Edge::InTurn => " [style=dotted]",
        };
        writeln!(out, "  n{} -> n{}{style}", edge.source().index(), edge.target().index())?;
    }
    writeln!(out, "}}")
}
