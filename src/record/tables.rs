//! The tables of a run, made from its record.

use std::collections::HashMap;

use super::{Execution, Run, Verdict, advice};
use crate::table::gates::Finding;
use crate::table::{Outcome, Spec, Table};

impl Run {
    /// Every table, judged by its gates. `within` makes the references a gate, in place of the run's
    /// own `--within`. Tables of steps across nodes are the fleet's, not one host's.
    pub fn tables(&self, within: Option<f64>) -> Vec<Table> {
        let within = within.or(self.options.within);
        let mut tables: Vec<Table> = self
            .specs()
            .filter(|spec| spec.hosts_key().is_none())
            .map(|spec| self.table(spec, within))
            .collect();
        if let (Some(last), Some(within)) = (tables.last_mut(), within)
            && self.specs().all(|spec| spec.gates.references.is_empty())
        {
            last.findings.push(Finding::without_references(within));
        }
        tables
    }

    pub fn specs(&self) -> impl Iterator<Item = &Spec> {
        self.recipes.iter().flat_map(|recipe| &recipe.tables)
    }

    /// The executions of the run step that a table reads.
    pub fn executions_of<'a>(&'a self, spec: &'a Spec) -> impl Iterator<Item = &'a Execution> {
        self.executions
            .iter()
            .filter(|each| each.id.recipe == spec.heading.recipe && each.id.step == spec.from)
    }

    pub fn table(&self, spec: &Spec, within: Option<f64>) -> Table {
        let positions: HashMap<usize, usize> =
            spec.points.iter().enumerate().map(|(at, point)| (point.point, at)).collect();
        let counted = self
            .executions_of(spec)
            .filter(|each| matches!(each.verdict, Verdict::Ok | Verdict::Failed));
        let outcome = |execution: &Execution| {
            Some(Outcome {
                point: *positions.get(&execution.id.point)?,
                execution: execution.execution,
                rows: execution.rows.get(&spec.heading.step).cloned().unwrap_or_default(),
                failure: (execution.verdict == Verdict::Failed)
                    .then(|| execution.failure.clone().unwrap_or("failed".into())),
            })
        };
        let faults = self
            .faults
            .iter()
            .filter(|fault| fault.id.recipe == spec.heading.recipe && fault.id.step == spec.from);
        let faults: HashMap<usize, &String> =
            faults.map(|fault| (fault.id.point, &fault.reason)).collect();
        let why_not_run = |position: usize| match faults.get(&spec.points[position].point) {
            Some(reason) => reason.to_string(),
            None => super::fleet::INCOMPLETE.to_owned(),
        };
        let mut table =
            Table::new(spec, &counted.filter_map(outcome).collect::<Vec<_>>(), &why_not_run);
        spec.gates.judge(&mut table, within);
        table.warnings.extend(spec.gpus.as_ref().and_then(|gpus| gpus.shortfall()));
        advice::add(&mut table, self, &self.executions_of(spec).collect::<Vec<_>>());
        table
    }
}
