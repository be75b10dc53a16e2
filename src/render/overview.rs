//! A line for each table of a run: how it has gone, one figure with its range, and what was expected.

use indexmap::IndexSet;

use super::grid::{Column, Role};
use crate::analysis::{Assessment, Finding, NamedFigure, Verdict, peers};
use crate::model::{Cell, RowStatus, Stat};
use crate::record::Record;
use crate::table::{Row, Table};
use crate::text::{count, figure};

/// Whether the tables are too many or too long for people to read them first.
pub fn is_wanted(assessment: &Assessment) -> bool {
    !assessment.tables.is_empty() && (assessment.recipes.len() > 1 || assessment.hosts.len() > 1)
}

/// Those that are about this table, and above a note.
pub fn findings_of<'a>(
    table: &Table,
    assessment: &'a Assessment,
) -> impl Iterator<Item = &'a Finding> + use<'a> {
    let name = Some(table.heading.name());
    assessment.findings.iter().filter(move |it| it.table == name && it.is_serious())
}

/// How a table has gone.
pub fn verdict(table: &Table, assessment: &Assessment) -> Verdict {
    if table.rows.iter().any(has_failed) || table.gates.iter().any(|it| !it.misses.is_empty()) {
        return Verdict::Fail;
    }
    let of_rows = if table.rows.iter().all(Row::is_ok) { Verdict::Pass } else { Verdict::Unknown };
    findings_of(table, assessment).map(Finding::verdict).fold(of_rows, Verdict::max)
}

/// Whether work on it went wrong. That of a host which was lost is only unfinished.
pub fn has_failed(row: &Row) -> bool {
    !matches!(row.status, RowStatus::Ok | RowStatus::Unfinished { .. })
}

/// The line for the checks of the machines themselves, with its verdict, if the run had any.
pub fn health(record: &Record, assessment: &Assessment) -> Option<(Verdict, Line)> {
    let runs = record.runs();
    let all = || runs.iter().filter_map(|run| run.health.as_ref());
    all().next()?;
    let checks = IndexSet::<_>::from_iter(all().flat_map(|it| &it.checks).map(|check| &check.name));
    let expected = [
        (!checks.is_empty()).then(|| count(checks.len(), "check")),
        all().any(|it| !it.spec.is_empty()).then(|| "as the spec has it".to_owned()),
        (runs.len() > 1).then(|| "like its peers".to_owned()),
    ];
    let expected = Vec::from_iter(expected.into_iter().flatten()).join("; ");
    let of_machines =
        assessment.findings.iter().filter(|it| it.kind.is_of_health() || it.has_bad_reading);
    let verdict = of_machines.map(Finding::verdict).max().unwrap_or(Verdict::Pass);
    Some((verdict, Line { test: "health and inventory".to_owned(), expected, ..Line::default() }))
}

/// The one figure that stands for a table, in all the rows that have it.
struct Headline<'a> {
    table: &'a Table,
    metric: usize,
    rows: Vec<&'a Row>,
}

impl<'a> Headline<'a> {
    /// The row that the worst finding names, and otherwise the best one.
    fn choose(table: &'a Table, assessment: &Assessment) -> Option<Headline<'a>> {
        let metric = table.main_metric()?;
        let groups = peers::groups(table, &naming_keys(table));
        let each = groups.into_iter().map(|group| Headline {
            table,
            metric,
            rows: group.into_iter().map(|row| &table.rows[row]).collect(),
        });
        let named = findings_of(table, assessment).find_map(|finding| finding.figure.as_ref());
        let rank = |headline: &Headline| {
            let is_it =
                |row: &&Row| named.is_some_and(|it| it.keys == NamedFigure::keys_of(table, row));
            let median = Stat::Median.of(&headline.values())?;
            Some((
                headline.rows.iter().any(is_it),
                -table.heading.metrics[metric].shortfall(median, 1.0),
            ))
        };
        let ranked = each.filter_map(|headline| Some((rank(&headline)?, headline)));
        ranked.max_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|(_, it)| it)
    }

    fn values(&self) -> Vec<f64> {
        self.rows.iter().filter_map(|row| row.median(self.metric)).collect()
    }

    /// `memory bandwidth, Triad`, with only the keys that tell it from the table's other rows.
    fn name(&self) -> String {
        let (heading, own) = (&self.table.heading, &self.rows[0].keys);
        let metric = &heading.metrics[self.metric];
        let mut words =
            vec![metric.title.clone().unwrap_or(format!("{} {}", heading.name(), metric.name))];
        let varies = |key: &usize| self.table.measured().any(|row| row.keys[*key] != own[*key]);
        let keys = naming_keys(self.table).into_iter().filter(varies);
        words.extend(keys.map(|key| heading.keys[key].show(&own[key])));
        words.join(", ")
    }

    fn median(&self) -> Option<String> {
        Some(self.table.heading.metrics[self.metric].show(Stat::Median.of(&self.values())?))
    }

    fn range(&self) -> Option<String> {
        let [low, high] = [Stat::Min, Stat::Max].map(|stat| stat.of(&self.values()).map(figure));
        (low != high).then_some(format!("{} to {}", low?, high?))
    }

    fn reference(&self) -> Option<String> {
        let all = self.rows.iter().filter_map(|row| row.reference(self.metric));
        Some(format!("ref {}", figure(Stat::Median.over(all)?)))
    }
}

/// The keys whose values say what was measured, such as `Triad` or `1 GiB`. Rows that differ only in
/// plain numbers, hosts or GPUs make one range.
fn naming_keys(table: &Table) -> Vec<usize> {
    let mut keys = table.common_keys();
    keys.retain(|key| {
        table.heading.keys[*key].is_bytes()
            || table.rows.iter().any(|row| matches!(row.keys[*key], Cell::Text(_)))
    });
    keys
}

/// What is said of one table. A part that does not apply is empty.
#[derive(Default)]
pub struct Line {
    pub test: String,
    pub median: String,
    pub range: String,
    pub expected: String,
}

impl Line {
    pub fn new(table: &Table, assessment: &Assessment) -> Line {
        let headline = Headline::choose(table, assessment);
        let headline = headline.as_ref();
        let gates = table.gates.iter().filter(|it| it.judged > 0).map(|it| it.gate.clone());
        let expected = headline.and_then(Headline::reference).into_iter().chain(gates);
        Line {
            test: headline.map_or_else(|| table.heading.name(), Headline::name),
            median: headline.and_then(Headline::median).unwrap_or_default(),
            range: headline.and_then(Headline::range).unwrap_or_default(),
            expected: Vec::from_iter(expected).join("; "),
        }
    }
}

pub fn columns(record: &Record, assessment: &Assessment) -> Vec<Column> {
    let (mut lines, mut verdicts, mut tables) = (Vec::new(), Vec::new(), Vec::new());
    if let Some((verdict, line)) = health(record, assessment) {
        lines.push(line);
        verdicts.push(verdict);
        tables.push(String::new());
    }
    for table in &assessment.tables {
        lines.push(Line::new(table, assessment));
        verdicts.push(verdict(table, assessment));
        tables.push(table.heading.name());
    }
    let mut columns = vec![
        Column::text("", Role::Value, verdicts.iter().map(|it| it.name()))
            .in_tones(verdicts.iter().map(|it| (*it).into())),
        Column::text("test", Role::Prose, lines.iter().map(|line| &line.test)),
        Column::figures("median", Role::Value, lines.iter().map(|line| &line.median)),
        Column::figures("range", Role::Value, lines.iter().map(|line| &line.range)),
        Column::text("expected", Role::Prose, lines.iter().map(|line| &line.expected)),
        Column::text("table", Role::Optional, tables),
    ];
    columns.retain(Column::is_filled);
    columns
}
