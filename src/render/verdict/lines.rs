//! The findings as the lines of the verdict's table, which every format shares. One fault is one line,
//! however many tables, GPUs or hosts show it.

use indexmap::IndexMap;

use crate::analysis::groups::grouped_by;
use crate::analysis::{Assessment, Finding, Gpu, Kind, Part, Verdict};
use crate::hostlist::brief;
use crate::render::grid::{Column, Role};
use crate::text::{count, printable};

/// From so many on, the GPUs of a host that have the same fault share a line.
const FEWEST_JOINED_GPUS: usize = 3;

/// The title of a column.
pub const PART: &str = "part";

#[derive(Clone)]
pub struct VerdictLine {
    /// None for what concerns the whole run.
    pub hosts: Vec<String>,
    pub verdict: Verdict,
    pub part: String,
    /// The GPU, if the line is about just one.
    pub gpu: Option<Gpu>,
    pub evidence: String,
    pub cause: String,
    pub action: String,
}

impl VerdictLine {
    pub fn host_list(&self) -> String {
        if self.hosts.is_empty() {
            "-".to_owned()
        } else {
            printable(&brief(self.hosts.iter().map(String::as_str)))
        }
    }
}

/// What findings of one part have in common if they are one fault.
#[derive(PartialEq, Eq, Hash)]
enum Fault<'a> {
    /// With the bad reading that explains them.
    Figures(Option<&'a str>),
    /// Steps that fail, recipes that do not run or lines that cannot be read, one after another.
    Work(Kind),
    Other(Kind, &'a str),
}

impl<'a> Fault<'a> {
    /// A figure that no reading explains goes with the first of its part, among `all`, that one does.
    fn new(finding: &'a Finding, all: &[&'a Finding]) -> Fault<'a> {
        match finding.kind {
            kind if kind.is_of_figures() => {
                let of_part = all.iter().copied().filter(|other| other.part == finding.part);
                let explained = [finding].into_iter().chain(of_part).find(|it| it.has_bad_reading);
                Fault::Figures(explained.and_then(|it| it.cause.as_deref()))
            }
            kind @ (Kind::StepFailed | Kind::NotMeasured | Kind::Unreadable) => Fault::Work(kind),
            kind => Fault::Other(kind, &finding.evidence),
        }
    }
}

/// The worst host first.
pub fn summarize(assessment: &Assessment) -> Vec<VerdictLine> {
    let serious = assessment.findings.iter().filter(|finding| finding.is_serious());
    let by_host = grouped_by(serious, |finding| finding.host.as_ref());
    // A figure with a title says by itself what was measured.
    let needs_table = |finding: &Finding| {
        let table = assessment.tables.iter().find(|it| Some(it.heading.name()) == finding.table);
        let metric = table
            .zip(finding.figure.as_ref())
            .and_then(|(table, figure)| table.heading.metrics.get(figure.position));
        assessment.tables.len() > 1 && metric.is_none_or(|metric| metric.title.is_none())
    };
    let mut lines: IndexMap<_, VerdictLine> = IndexMap::new();
    for findings in by_host.values() {
        for line in host_lines(findings, &needs_table) {
            let same = (line.verdict, line.part.clone(), line.evidence.clone(), line.cause.clone());
            if let Some(first) = lines.get_mut(&same) {
                first.hosts.extend(line.hosts);
                first.gpu = None;
            } else {
                lines.insert(same, line);
            }
        }
    }
    lines.into_values().collect()
}

/// `findings` has the most serious first.
fn host_lines(findings: &[&Finding], needs_table: &dyn Fn(&Finding) -> bool) -> Vec<VerdictLine> {
    let faults = grouped_by(findings.iter().copied(), |it| (&it.part, Fault::new(it, findings)));
    let mut alike: IndexMap<_, Vec<&[&Finding]>> = IndexMap::new();
    for (index, own) in faults.values().enumerate() {
        let lead = own[0];
        let apart = lead.gpu().and_then(|gpu| gpu.device).is_none().then_some(index);
        let kind = Some(lead.kind).filter(|kind| !kind.is_of_figures());
        alike.entry((apart, kind, &lead.action)).or_default().push(own);
    }

    let verdict = findings[0].verdict();
    let mut lines = Vec::new();
    for group in alike.values() {
        let devices = group.iter().filter_map(|own| own[0].gpu()?.device);
        let devices: std::collections::BTreeSet<usize> = devices.collect();
        if group.len() >= FEWEST_JOINED_GPUS && devices.len() == group.len() {
            let names: Vec<String> = devices.iter().map(usize::to_string).collect();
            let names = brief(names.iter().map(String::as_str));
            let part = format!("GPUs {}", names.trim_matches(['[', ']']));
            lines.push(VerdictLine { part, gpu: None, ..line(group[0], verdict, needs_table) });
        } else {
            lines.extend(group.iter().map(|own| line(own, verdict, needs_table)));
        }
    }
    lines
}

fn line(
    findings: &[&Finding],
    verdict: Verdict,
    needs_table: &dyn Fn(&Finding) -> bool,
) -> VerdictLine {
    let lead = findings[0];
    let others = findings.iter().map(|finding| 1 + finding.others).sum::<usize>() - 1;
    let mut evidence = match lead.kind {
        Kind::NotMeasured if others > 0 => {
            format!("{} (and {})", lead.evidence, count(others, "more recipe"))
        }
        _ => Finding { others, ..lead.clone() }.all_evidence(),
    };
    if let Some(table) =
        lead.table.as_ref().filter(|_| lead.kind.is_of_figures() && needs_table(lead))
    {
        evidence = format!("{table}: {evidence}");
    }
    let explained = findings.iter().find(|finding| finding.cause.is_some()).unwrap_or(&lead);
    VerdictLine {
        hosts: Vec::from_iter(lead.host.clone()),
        verdict,
        part: printable(&lead.part.as_ref().map(Part::to_string).unwrap_or_default()),
        gpu: lead.gpu().cloned(),
        evidence: printable(&evidence),
        cause: printable(explained.cause.as_deref().unwrap_or_default()),
        action: printable(explained.action.as_deref().unwrap_or_default()),
    }
}

/// The table's columns, less those that no line fills.
pub fn columns(lines: &[VerdictLine]) -> Vec<Column> {
    let verdicts =
        Column::text("verdict", Role::Value, lines.iter().map(|line| line.verdict.name()));
    let tones = lines.iter().map(|line| line.verdict.into());
    let mut columns = vec![
        Column::text("host", Role::Key, lines.iter().map(VerdictLine::host_list)),
        verdicts.in_tones(tones),
        Column::text(PART, Role::Value, lines.iter().map(|line| &line.part)),
        Column::text("evidence", Role::Prose, lines.iter().map(|line| &line.evidence)),
        Column::text("likely cause", Role::Prose, lines.iter().map(|line| &line.cause)),
        Column::text("action", Role::Prose, lines.iter().map(|line| &line.action)),
    ];
    columns.retain(Column::is_filled);
    columns
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_figures_of_one_gpu_have_a_line_for_each_bad_reading() {
        let slow = |cause: Option<&str>| Finding {
            cause: cause.map(String::from),
            has_bad_reading: cause.is_some(),
            ..Finding::suspect(Kind::Outlier, "it is slow").on(Part::gpu(Some(1), None))
        };
        let findings = [None, Some("a narrow link"), Some("heat"), Some("heat")].map(slow);
        let lines = host_lines(&findings.each_ref(), &|_| false);
        assert_eq!(Vec::from_iter(lines.iter().map(|line| &line.cause)), ["a narrow link", "heat"]);
    }
}
