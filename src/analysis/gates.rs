//! The gates `assert` and `peers`. A gate that finds nothing to judge is a miss, and so is a figure
//! that some executions lack.

use indexmap::IndexMap;
use minijinja::Value;

use super::finding::{self, Finding, Kind};
use super::outliers;
use super::peers::{self, Rank, Standing};
use super::{doubt, merge};
use crate::error::{Place, Result};
use crate::model::{Assert, AssertSeverity, Cell, HOST, Peers, Spec, Stat};
use crate::table::{GateResult, Row, Table};
use crate::template::{Expression, Ref, Template};
use crate::text::{count, percent};

/// One gate, as it judges a table.
pub struct Gate {
    result: GateResult,
    findings: Vec<Finding>,
}

impl Gate {
    pub fn new(name: String) -> Gate {
        Gate {
            result: GateResult { gate: name, judged: 0, misses: Vec::new() },
            findings: Vec::new(),
        }
    }

    pub fn count(&mut self, judged: usize) {
        self.result.judged += judged;
    }

    /// `line` is how the table's list of gates tells it.
    pub fn miss(&mut self, line: String, findings: impl IntoIterator<Item = Finding>) {
        self.result.misses.push(line);
        self.findings.extend(findings.into_iter().map(Finding::failing_a_gate));
    }

    pub fn nothing_to_judge(&mut self, why: &str, table: &Table) {
        let evidence = format!("the gate `{}` has nothing to judge: {why}", self.result.gate);
        // Where no row was measured, the finding is what kept it from being so.
        let is_news = table.measured().next().is_some();
        let finding = Finding::suspect(Kind::Gate, evidence).of_table(table);
        self.miss(format!("nothing to judge: {why}"), is_news.then_some(finding));
    }

    /// Adds its result to the table. `why_idle` is the reason, if it has judged nothing.
    pub fn close(mut self, table: &mut Table, why_idle: &str) -> Vec<Finding> {
        if self.result.judged == 0 && self.result.misses.is_empty() {
            self.nothing_to_judge(why_idle, table);
        }
        table.add_gate(self.result);
        self.findings
    }
}

/// Judges by the gates that need no other host and no `--within`.
pub fn judge(spec: &Spec, table: &mut Table) -> Vec<Finding> {
    let mut findings = Vec::new();
    for each in &spec.gates.asserts {
        findings.extend(assert(spec, table, each));
    }
    if let Some(peers) = spec.gates.peers.as_ref().filter(|peers| peers.over != HOST) {
        let (gate, standings) = among_peers(peers, table);
        let note = outliers::ahead(table, &standings);
        findings.extend(doubt::notes(table, &standings));
        let why_idle = format!("no two rows differ only in `{}`", peers.over);
        findings.extend(gate.close(table, &why_idle));
        table.warnings.extend(note.as_ref().map(Finding::text));
        findings.extend(note);
    }
    findings
}

pub fn parse(source: &str) -> Result<Expression> {
    Expression::parse(source, &Place::whole("the record", source))
}

/// The metric and the statistic that a name in an expression means.
fn column(table: &Table, name: &str) -> Option<(usize, Stat)> {
    for (position, metric) in table.heading.metrics.iter().enumerate() {
        let own = metric.columns().into_iter().find(|(column, _)| column == name);
        if let Some(stat) =
            own.map(|(_, stat)| stat).or((metric.name == name).then_some(Stat::Median))
        {
            return Some((position, stat));
        }
    }
    None
}

/// What a name means in an expression about a row. A figure with a gap is missing.
pub fn value(spec: &Spec, table: &Table, row: &Row, target: &Ref) -> Value {
    let name = target.to_string();
    if let Some(key) = table.heading.keys.iter().position(|key| key.name == name) {
        // A log's `1.50` is shown as it was printed, but only the recipe's own text is no number.
        let cell = &row.keys[key];
        let number = cell.with_number_restored();
        let is_swept = || spec.points.iter().any(|point| point.keys.contains(cell));
        (if number == *cell || is_swept() { cell } else { &number }).into()
    } else if let Some((metric, stat)) = column(table, &name) {
        stat.of(&row.values[metric]).filter(|_| row.gap(metric).is_none()).into()
    } else if name == "samples" {
        row.samples.into()
    } else {
        spec.gates.constants.get(&name).cloned().unwrap_or(().into())
    }
}

/// An `assert` that can only make a host suspect is no gate, and its misses are warnings of the table.
fn assert(spec: &Spec, table: &mut Table, assert: &Assert) -> Vec<Finding> {
    let expression = parse(&assert.test);
    let misses = table.measured().filter_map(|row| miss(spec, table, row, assert, &expression));
    if assert.severity == AssertSeverity::Suspect {
        let findings: Vec<Finding> = misses.map(|(_, finding)| finding).collect();
        let warning = findings.first().map(|first| first.on_its_part() + &more(findings.len() - 1));
        table.warnings.extend(warning);
        return findings;
    }
    let mut gate = Gate::new(format!("assert {}", assert.test));
    gate.count(table.measured().count());
    misses.for_each(|(line, finding)| gate.miss(line, [finding]));
    gate.close(table, "no row was measured")
}

/// The line and the finding for a row that fails an `assert`.
fn miss(
    spec: &Spec,
    table: &Table,
    row: &Row,
    assert: &Assert,
    expression: &Result<Expression>,
) -> Option<(String, Finding)> {
    let scope = |target: &Ref| Ok(value(spec, table, row, target));
    let detail = match expression {
        Ok(test) => match test.holds(&scope) {
            Ok(true) => return None,
            Ok(false) => used_values(spec, table, row, test),
            Err(error) => error.headline(),
        },
        Err(error) => error.headline(),
    };
    // A template may use a value that is missing, which is then why the test is not true.
    let fill = |source: &Option<String>| {
        let source = source.as_deref()?;
        Template::parse(source, &Place::whole("the record", source)).ok()?.text(&scope).ok()
    };
    let place = finding::place(table, row);
    let evidence = match fill(&assert.message) {
        Some(message) if place.is_empty() => message,
        Some(message) => format!("{message},{place}"),
        None => format!("{detail}{place}, which fails `{}`", assert.test),
    };
    let finding =
        Finding { action: fill(&assert.action), ..Finding::suspect(Kind::Gate, evidence) };
    let mut used = expression.iter().flat_map(|test| test.uses());
    let finding = match used.find_map(|used| column(table, &used.target.to_string())) {
        Some((metric, _)) => finding.of_figure(table, row, metric, None),
        None => finding.of_row(table, row),
    };
    Some((format!("{}: {detail}", table.name_of(row)), finding))
}

/// `rate is 85, floor is 90`
fn used_values(spec: &Spec, table: &Table, row: &Row, test: &Expression) -> String {
    let mut parts = indexmap::IndexSet::new();
    for used in test.uses() {
        let name = used.target.to_string();
        if table.heading.keys.iter().any(|key| key.name == name) {
            continue;
        }
        let gap = column(table, &name).and_then(|(metric, _)| row.gap(metric));
        parts.insert(match Cell::from(&value(spec, table, row, &used.target)) {
            Cell::Missing => format!("{name} is {}", gap.as_deref().unwrap_or("missing")),
            value => format!("{name} is {value}"),
        });
    }
    if parts.is_empty() { "false".to_owned() } else { Vec::from_iter(parts).join(", ") }
}

/// Names each value of the key once, by its worst row.
fn among_peers(peers: &Peers, table: &Table) -> (Gate, Vec<Standing>) {
    let mut gate =
        Gate::new(format!("each {} within {} of its peers", peers.over, percent(peers.within)));
    let moving = table.heading.moving_with(&peers.over);
    let shared: Vec<usize> = (0..table.roles.len()).filter(|key| !moving.contains(key)).collect();
    let standings = peers::standings(table, &shared, Some(peers.within));
    gate.count(standings.len());

    let mut behind: IndexMap<String, Vec<Finding>> = IndexMap::new();
    for standing in &standings {
        if let Some(finding) = miss_among_peers(table, standing) {
            let who =
                table.heading.describe(&table.rows[standing.row].keys, moving.iter().copied());
            behind.entry(who).or_default().push(finding);
        }
    }
    let main = table.main_metric();
    for (who, findings) in behind {
        let worst = merge::merged(findings.clone(), main).map(|worst| worst.all_evidence());
        gate.miss(format!("{who}: {}", worst.unwrap_or_default()), findings);
    }
    for (position, metric) in table.heading.metrics.iter().enumerate() {
        if !standings.is_empty() && table.rows.iter().all(|row| row.values[position].is_empty()) {
            gate.nothing_to_judge(&format!("no row has {}", metric.name), table);
        }
    }
    (gate, standings)
}

fn miss_among_peers(table: &Table, standing: &Standing) -> Option<Finding> {
    if standing.rank == Rank::Behind {
        return Some(outliers::finding_of(table, standing));
    }
    super::absence::of_figure(table, &table.rows[standing.row], standing.metric)
}

/// `3 more figures`, for a list that is cut short.
pub fn more(figures: usize) -> String {
    if figures == 0 { String::new() } else { format!(" (and {})", count(figures, "more figure")) }
}
