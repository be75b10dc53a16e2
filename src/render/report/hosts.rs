//! The verdict by host: the table of what is wrong, and a map of the hosts and their GPUs.

use super::html::{self, Html, html};
use crate::analysis::{Assessment, GpuState, HostVerdict, Verdict};
use crate::render::Tone;
use crate::render::grid::{Column, Role};
use crate::render::verdict::lines::{self, Line};

/// In a larger map, only the hosts that did not pass have their names on them.
const MOST_NAMED: usize = 256;
const MOST_LINES: usize = 2000;

pub fn table(assessment: &Assessment) -> Html {
    let mut lines = lines::of(assessment);
    let more = lines.len().checked_sub(MOST_LINES).filter(|more| *more > 0);
    lines.truncate(MOST_LINES);
    if lines.is_empty() {
        return Html::default();
    }
    let mut columns = lines::columns(&lines);
    columns[0].role = Role::Prose;
    // A vendor knows a GPU by these.
    let identities =
        Column::text("serial number or UUID", Role::Optional, lines.iter().map(identity));
    if identities.cells.iter().any(|cell| !cell.is_empty()) {
        columns.push(identities);
    }
    html!(
        "<div class=\"findings\">{}{}</div>\n",
        html::table(&columns, &|_| ""),
        more.map(|more| html!(
            "<p class=\"dim\">and {} more, which <code>pipe show --format json</code> lists</p>",
            more
        )),
    )
}

fn identity(line: &Line) -> &str {
    let gpu = line.gpu.as_ref();
    gpu.and_then(|gpu| gpu.serial.as_deref().or(gpu.uuid.as_deref())).unwrap_or_default()
}

/// Nothing for one machine with at most one GPU.
pub fn map(assessment: &Assessment) -> Html {
    let hosts = &assessment.hosts;
    if hosts.len() < 2 && hosts.iter().all(|host| host.gpus.len() < 2) {
        return Html::default();
    }
    let tiles: Html = hosts.iter().map(|host| tile(host, assessment)).collect();
    let mut legend = Html::default();
    for verdict in [Verdict::Pass, Verdict::Suspect, Verdict::Unknown, Verdict::Fail] {
        if let hosts @ 1.. = hosts.iter().filter(|host| host.verdict == verdict).count() {
            legend += html!(
                r#"<span><i class="{}"></i>{} {}</span>"#,
                class(verdict),
                hosts,
                verdict.name()
            );
        }
    }
    if hosts.iter().any(|host| !host.gpus.is_empty()) {
        legend += html!(
            "<span>A square is a GPU. It is red if a finding names it, and empty if it was not measured.</span>"
        );
    }
    let size = if hosts.len() > 48 { "map dense" } else { "map" };
    html!("<div class=\"{}\">{}</div><div class=\"legend\">{}</div>\n", size, tiles, legend)
}

fn class(verdict: Verdict) -> &'static str {
    if verdict == Verdict::Unknown { "void" } else { Tone::from(verdict).class() }
}

fn tile(host: &HostVerdict, assessment: &Assessment) -> Html {
    let square = |state: &GpuState| match state.finding {
        Some(finding) => {
            html!(r#"<i class="bad" title="{}"></i>"#, assessment.findings[finding].text())
        }
        None if state.is_measured => html!("<i></i>"),
        None => html!(r#"<i class="idle"></i>"#),
    };
    let is_named = assessment.hosts.len() <= MOST_NAMED
        || host.verdict != Verdict::Pass
        || host.gpus.is_empty();
    html!(
        r#"<div class="{}" title="{}: {}">{}<span>{}</span></div>"#,
        class(host.verdict),
        host.name,
        host.reason,
        is_named.then(|| html!("<b>{}</b>", super::axis::clip(&host.name, 16))),
        Html::from_iter(host.gpus.iter().map(square)),
    )
}
