//! A table of the whole fleet, and the judging of its hosts against one another.

use std::collections::HashSet;

use crate::analysis::figures::gaps;
use crate::analysis::figures::references::Limits;
use crate::analysis::finding::{Finding, Kind};
use crate::analysis::machine::Machine;
use crate::analysis::merge;
use crate::analysis::peers::{doubt, outliers};
use crate::analysis::remarks::{self, Gate};
use crate::model::{HOST, HostGroup, Run, Spec};
use crate::table::Table;
use crate::text::percent;

/// A machine's own version of a table.
pub(super) fn spec_like<'a>(machine: &Machine<'a>, other: &Spec) -> Option<(&'a Run, &'a Spec)> {
    let is_it = |spec: &&Spec| {
        spec.heading.recipe == other.heading.recipe && spec.heading.step == other.heading.step
    };
    Some((machine.run?, machine.run?.specs().find(is_it)?))
}

/// A table of the whole fleet, with what has been found in it so far.
pub(super) struct Joined {
    pub table: Table,
    pub findings: Vec<Finding>,
    /// One for each host that lacks the table.
    pub lacking: Vec<Finding>,
}

impl Joined {
    /// Finds the outliers, which with a limit are a gate. It says whether that gate had anything to judge.
    pub fn judge_hosts(&mut self, spec: &Spec, limits: Limits) -> bool {
        let own = spec.gates.peers.as_ref().filter(|peers| peers.over == HOST);
        let of_recipes = limits.of_suite.into_iter().chain(own.map(|peers| peers.within));
        let limit = limits.flag.or(of_recipes.reduce(f64::min));
        let table = &mut self.table;
        let mut found = outliers::among_hosts(table, limit);
        self.findings.extend(doubt::notes(table, &found.standings));
        remarks::warn_of_each(table, &found.notes);
        self.findings.extend(found.notes.into_iter().map(|note| Finding { group: None, ..note }));
        let Some(limit) = limit else {
            self.findings.extend(found.behind);
            return false;
        };

        // What is absent or 0 on a host keeps it from being like its peers, whatever the rest says.
        found.behind.extend(gaps::in_table(table));
        let is_all_zero = |it: &&Finding| {
            it.figure.as_ref().is_some_and(|it| it.value == Some(0.0) && it.expected.is_none())
        };
        let zeros = self.findings.iter().filter(|it| it.kind == Kind::Outlier).filter(is_all_zero);
        let named: HashSet<_> = found.behind.iter().map(|finding| finding.host.clone()).collect();
        found.behind.extend(zeros.filter(|zero| !named.contains(&zero.host)).cloned());
        found.behind.append(&mut self.lacking);
        let has_judged = !found.standings.is_empty() || !found.behind.is_empty();
        if !has_judged && own.is_none() {
            return false;
        }

        let mut gate = Gate::new(format!("each host within {} of its peers", percent(limit)));
        gate.count(found.standings.len());
        let parts = merge::by_part(found.behind).map(|all| {
            let who = all[0].host.clone().or(all[0].group.as_ref().map(HostGroup::to_string));
            (who.unwrap_or_default(), all)
        });
        gate.misses_by_part(parts, table, Finding::on_its_part);
        self.findings.extend(gate.close(table, "no two hosts of one GPU model have the same row"));
        has_judged
    }
}
