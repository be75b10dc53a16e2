//! Judges records. [`assess`] is the one place that decides whether a run has passed: the exit status
//! and every output are functions of its result.

pub mod baseline;
pub mod bisect;
mod causes;
pub mod compare;
pub mod differences;
pub mod figures;
mod finding;
pub mod groups;
mod health;
pub mod history;
pub mod lineup;
mod machine;
mod merge;
mod moves;
mod noise;
mod part;
pub mod peers;
#[cfg(test)]
mod random;
mod remarks;
pub mod search;
mod tables;
mod verdict;
pub mod work;

use crate::error::Exit;
use crate::model::{RunState, Search};
use crate::record::Record;
use crate::table::Table;
use figures::log_units;
pub use finding::{Finding, Kind, NamedFigure, Severity};
use health::{checks, clocks, inventory, telemetry};
use machine::Machine;
pub use part::{Gpu, Part};
pub use tables::round::trial_of_round;
pub use tables::single::{assess_extracted, summarize};
use tables::{fleet, single};
pub use verdict::{GpuState, HostVerdict, Judgement, Outcome, RecipeState, RecipeVerdict, Verdict};
use work::{asked, defects, failures, unmeasured};

/// How strictly a run is judged.
#[derive(Clone, Copy, Default)]
pub struct Criteria {
    /// Makes published figures, and a fleet's hosts, a gate at this fraction.
    pub within: Option<f64>,
    /// What is suspect fails, and every recipe of a folder and every node of `--nodes all` is asked for.
    pub strict: bool,
}

pub struct Assessment {
    pub state: RunState,
    pub outcome: Outcome,
    /// The outcome as one sentence.
    pub summary: String,
    /// The exit status of the run itself.
    pub exit: Exit,
    pub hosts: Vec<HostVerdict>,
    pub recipes: Vec<RecipeVerdict>,
    /// The most serious first.
    pub findings: Vec<Finding>,
    pub tables: Vec<Table>,
    /// One for each search.
    pub fabrics: Vec<search::FabricMap>,
}

impl Assessment {
    /// The exit status of a command that only shows the run: 0, 1, 3 or 5.
    pub fn exit_when_shown(&self) -> Exit {
        match self.exit {
            Exit::Ok | Exit::Suspect | Exit::Bad => self.exit,
            _ => Exit::Failed,
        }
    }

    pub fn bad_hosts(&self) -> impl Iterator<Item = &HostVerdict> {
        self.hosts.iter().filter(|host| host.verdict != Verdict::Pass)
    }
}

/// Judges a run by the criteria that it was run with, and by those that are `given` now, which win.
pub fn assess(record: &Record, given: Criteria) -> Assessment {
    let own = &record.run.options;
    let criteria =
        Criteria { within: given.within.or(own.within), strict: given.strict || own.strict };
    let mut machines = Machine::all(record);
    if let Some(search) = &record.run.bisect {
        let tables = Vec::from_iter(bisect::table(search, &record.run.name));
        let assessment = verdict::conclude(record, &machines, tables, Vec::new(), criteria);
        let outcome = match search.conclusion {
            Some(crate::model::bisect::Conclusion::Found { .. }) => Outcome::Found,
            Some(_) => Outcome::Unresolved,
            None => assessment.outcome,
        };
        return Assessment { outcome, summary: bisect::sentence(search), ..assessment };
    }

    let (mut findings, in_searches) = failures::on_machines(&machines, &record.run);
    let mut tables = if record.is_of_fleet() {
        fleet::tables(record, &machines, criteria, &mut findings)
    } else {
        single::judge_all(&machines[0], criteria, &mut findings)
    };
    let failed =
        |it: &Search| in_searches.get(&(&*it.recipe, &*it.step)).cloned().unwrap_or_default();
    let fabrics =
        fleet::judge_searches(record, &machines, criteria, (&mut tables, &mut findings), &failed);
    findings.extend(tables.iter().flat_map(log_units::find_mixed));
    findings.extend(unmeasured::recipes(&machines, &tables, &findings, criteria));
    for machine in &machines {
        findings.extend(telemetry::judge_machine(machine));
        findings.extend(baseline::unjudged(machine, criteria.within));
    }
    checks::apply(&machines, &mut findings);
    findings.extend(inventory::judge(&machines, &findings));
    findings.extend(unmeasured::left_out_of_fleet(record));
    findings.extend(clocks::skewed(&record.run.hosts));
    findings.extend(failures::outside_machines(record, &findings));

    let mut findings = causes::one_for_each_fault(findings, &machines);
    findings.extend(defects::still_present(record, &machines, &findings));
    findings.extend(asked::left_out(record, &machines));
    // These have a verdict, and no part in any table.
    let kind = if criteria.strict { Kind::Unreachable } else { Kind::Unavailable };
    for (name, reason) in &record.run.unavailable {
        machines.push(Machine::unavailable(name));
        findings.push(Finding::suspect(kind, format!("not tested: {reason}")).on_host(name));
    }
    Assessment { fabrics, ..verdict::conclude(record, &machines, tables, findings, criteria) }
}
