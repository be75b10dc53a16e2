//! What stands under a table: its gates' misses and its warnings. They are made from findings, so that
//! the table and the verdict agree.

use indexmap::IndexSet;

use super::finding::{Finding, Kind, and_more};
use super::merge;
use crate::table::{GateResult, Table};

/// One gate, as it judges a table.
pub struct Gate {
    result: GateResult,
    findings: Vec<Finding>,
}

impl Gate {
    pub fn new(name: String) -> Gate {
        let result = GateResult { gate: name, judged: 0, misses: Vec::new() };
        Gate { result, findings: Vec::new() }
    }

    pub fn count(&mut self, judged: usize) {
        self.result.judged += judged;
    }

    /// `line` is how the table's list of gates tells it.
    pub fn miss(&mut self, line: String, finding: Finding) {
        self.result.misses.push(line);
        self.findings.push(finding.failing_a_gate());
    }

    /// The misses of each host or part get one line, which starts with its name. `tell` words the worst.
    pub fn misses_by_part(
        &mut self,
        parts: impl IntoIterator<Item = (String, Vec<Finding>)>,
        table: &Table,
        tell: fn(&Finding) -> String,
    ) {
        let main = table.main_metric();
        for (who, all) in parts {
            let worst = merge::merged(all.clone(), main);
            self.result.misses.extend(worst.map(|worst| format!("{who}: {}", tell(&worst))));
            self.findings.extend(all.into_iter().map(Finding::failing_a_gate));
        }
    }

    pub fn nothing_to_judge(&mut self, why: &str, table: &Table) {
        let line = format!("nothing to judge: {why}");
        // What kept the rows from being measured is the finding then.
        if table.measured().next().is_none() && table.rows.iter().any(|row| !row.is_ok()) {
            return self.result.misses.push(line);
        }
        let evidence = format!("the gate `{}` has {line}", self.result.gate);
        self.miss(line, Finding::suspect(Kind::Gate, evidence).in_table(table));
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

/// A note that is also a warning under the table.
pub fn warn(table: &mut Table, warning: String) -> Finding {
    let note = Finding::note(Kind::Warning, warning);
    warn_of_each(table, [&note]);
    note.in_table(table)
}

/// Puts a warning under the table for each of these findings that says something new.
pub fn warn_of_each<'a>(table: &mut Table, findings: impl IntoIterator<Item = &'a Finding>) {
    let mut all = IndexSet::<String>::from_iter(table.warnings.drain(..));
    all.extend(findings.into_iter().map(Finding::text));
    table.warnings.extend(all);
}

/// Puts one warning under the table for findings of one kind: the first, and the number of the others.
pub fn warn_of_first(table: &mut Table, findings: Vec<Finding>) -> Vec<Finding> {
    let tell = |first: &Finding| first.on_its_part() + &and_more(findings.len() - 1, "figure");
    table.warnings.extend(findings.first().map(tell));
    findings
}
