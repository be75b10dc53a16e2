//! What one round of a search has shown, as its leader tells the head.

use super::single;
use crate::analysis::figures::references::Limits;
use crate::analysis::search::Trials;
use crate::model::{HostGroup, Recipe, Run, Spec, StepId, Trial};

/// `specs` and `points` are those of the round alone. A group that did not get to run has failed.
pub fn trial_of_round(run: &Run, specs: &[&Spec], points: &[StepId], hosts: HostGroup) -> Trial {
    let executions = run.executions.iter().filter(|execution| points.contains(&execution.id));
    let tables = specs.iter().map(|spec| (*spec).clone()).collect();
    let round = Run {
        recipes: vec![Recipe { tables, ..Recipe::default() }],
        executions: executions.cloned().collect(),
        ..Run::default()
    };
    let (mut tables, mut findings) = (Vec::new(), Vec::new());
    for spec in specs {
        let mut table = single::summarize(&round, spec);
        findings.extend(single::judge(spec, &mut table, Limits::for_one_host(None), None));
        tables.push(table);
    }
    let mut trials = Trials::new(&round.executions, &Vec::from_iter(&tables), &findings);
    trials.all.pop().unwrap_or(Trial { hosts, has_failed: true, ..Trial::default() })
}
