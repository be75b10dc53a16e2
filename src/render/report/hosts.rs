//! The verdict by host: the table of what is wrong, and a map of the hosts and their GPUs.

use maud::{Markup, html};

use crate::analysis::{Assessment, GpuState, HostVerdict, Verdict};
use crate::render::Tone;
use crate::render::grid::{Column, Role};
use crate::render::verdict::lines::{self, VerdictLine};
use crate::render::verdict::tie_numbers;

/// In a larger map, only the hosts that did not pass have their names on them.
const MOST_NAMED: usize = 256;
const MOST_LINES: usize = 2000;

pub fn table(assessment: &Assessment) -> Markup {
    let mut lines = lines::summarize(assessment);
    let more = lines.len().checked_sub(MOST_LINES).filter(|more| *more > 0);
    lines.truncate(MOST_LINES);
    if lines.is_empty() {
        return Markup::default();
    }
    let columns = lines::columns(&lines);
    html! {
        div class="findings" {
            table {
                thead { tr { @for column in &columns { th scope="col" { (column.title) } } } }
                tbody { @for (index, line) in lines.iter().enumerate() {
                    tr { @for column in &columns { (cell(column, index, line)) } }
                } }
            }
            @if let Some(more) = more {
                p class="dim" {
                    "and " (more) " more, which " code { "pipe show --format json" } " lists"
                }
            }
        }
    }
}

fn cell(column: &Column, index: usize, line: &VerdictLine) -> Markup {
    let class = if column.role == Role::Prose { "prose" } else { column.tone(index).class() };
    let identity = identity(line).filter(|_| column.title == lines::PART);
    html! {
        td class=(class) {
            (tie_numbers(&crate::text::shorten(&column.cells[index], 400)))
            @if let Some(identity) = identity { small { (identity) } }
        }
    }
}

/// What a vendor knows a GPU by.
fn identity(line: &VerdictLine) -> Option<String> {
    let gpu = line.gpu.as_ref()?;
    gpu.serial.as_ref().map(|serial| format!("serial {serial}")).or(gpu.uuid.clone())
}

/// Nothing for one machine with at most one GPU.
pub fn map(assessment: &Assessment) -> Markup {
    let hosts = &assessment.hosts;
    if hosts.len() < 2 && hosts.iter().all(|host| host.gpus.len() < 2) {
        return Markup::default();
    }
    html! {
        div class=(if hosts.len() > 48 { "map dense" } else { "map" }) {
            @for host in hosts { (tile(host, assessment)) }
        }
        div class="legend" {
            @for verdict in [Verdict::Pass, Verdict::Suspect, Verdict::Unknown, Verdict::Fail] {
                @let count = hosts.iter().filter(|host| host.verdict == verdict).count();
                @if count > 0 { span { i class=(class(verdict)) {} (count) " " (verdict.name()) } }
            }
            @if hosts.iter().any(|host| !host.gpus.is_empty()) {
                span {
                    "A square is a GPU. It is red if a finding names it, and empty if it was not measured."
                }
            }
        }
    }
}

fn class(verdict: Verdict) -> &'static str {
    if verdict == Verdict::Unknown { "void" } else { Tone::from(verdict).class() }
}

fn tile(host: &HostVerdict, assessment: &Assessment) -> Markup {
    let square = |state: &GpuState| match state.finding {
        Some(finding) => html! { i class="bad" title=(assessment.findings[finding].text()) {} },
        None if state.is_measured => html! { i {} },
        None => html! { i class="idle" {} },
    };
    let is_named = assessment.hosts.len() <= MOST_NAMED
        || host.verdict != Verdict::Pass
        || host.gpus.is_empty();
    html! {
        div class=(class(host.verdict)) title={ (host.name) ": " (host.reason) } {
            @if is_named { b { (super::axis::clip(&host.name, 16)) } }
            span { @for state in &host.gpus { (square(state)) } }
        }
    }
}
