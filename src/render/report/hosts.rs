//! The verdict by host: the table of what is wrong, and a map of the hosts and their GPUs.

use super::html::{Html, html};
use crate::analysis::{Assessment, GpuState, HostVerdict, Verdict};
use crate::render::Tone;
use crate::render::grid::Role;
use crate::render::verdict::lines::{self, Line};
use crate::render::verdict::tie_numbers;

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
    let columns = lines::columns(&lines);
    let titles = columns.iter().map(|column| html!(r#"<th scope="col">{}</th>"#, column.title));
    let mut rows = Html::default();
    for (index, line) in lines.iter().enumerate() {
        let mut cells = Html::default();
        for column in &columns {
            let text = tie_numbers(&crate::text::shorten(&column.cells[index], 400));
            let class =
                if column.role == Role::Prose { "prose" } else { column.tone(index).class() };
            let identity = identity(line).filter(|_| column.title == lines::PART);
            cells += html!(r#"<td class="{}">{}{}</td>"#, class, text, identity);
        }
        rows += html!("<tr>{}</tr>\n", cells);
    }
    html!(
        "<div class=\"findings\"><table><thead><tr>{}</tr></thead><tbody>\n{}</tbody></table>{}</div>\n",
        Html::from_iter(titles),
        rows,
        more.map(|more| html!(
            "<p class=\"dim\">and {} more, which <code>pipe show --format json</code> lists</p>",
            more
        )),
    )
}

/// What a vendor knows a GPU by.
fn identity(line: &Line) -> Option<Html> {
    let gpu = line.gpu.as_ref()?;
    let serial = gpu.serial.as_ref().map(|serial| format!("serial {serial}"));
    Some(html!("<small>{}</small>", serial.or(gpu.uuid.clone())?))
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
