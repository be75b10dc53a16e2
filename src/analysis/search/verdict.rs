//! The findings of a search, made afresh from the hosts' records.

use std::collections::HashSet;

use indexmap::IndexSet;
use itertools::Itertools;

use super::evidence::Cause;
use super::map::FabricMap;
use super::standard::{Judged, Slow};
use super::state::{Knowledge, State};
use super::trials::{Origin, Trials, rail_of};
use super::words;
use crate::analysis::finding::{Finding, Kind, Severity, and_more};
use crate::analysis::groups::grouped_by;
use crate::analysis::machine::Machine;
use crate::analysis::part::Part;
use crate::analysis::peers::pairs;
use crate::analysis::remarks;
use crate::model::{HostGroup, Search, Topology};
use crate::table::Table;
use crate::text::{count, percent};

const ACTION: &str = "Check its cables and adapters, and retest";
/// Slow pairs that no part explains are suspect from this number on, if they are also this share of all.
const MANY_STRAYS: (usize, f64) = (3, 0.02);
/// A note tells of a longer way that gives less than this share of a shorter one.
const FAR_BEHIND: f64 = 0.75;
/// The fabric is suspect if a longer way loses more than this. Uplinks of half the width are a common design.
const FAR_LOSS: f64 = 0.55;

/// One search, with all that the record has of it.
pub struct Case<'a> {
    pub search: &'a Search,
    pub machines: &'a [Machine<'a>],
    pub topology: &'a Topology,
    /// Those that read its step.
    pub tables: Vec<&'a mut Table>,
    /// What has failed or missed a gate, each with its group.
    pub evidence: Vec<Finding>,
    pub within: Option<f64>,
}

pub fn judge(mut case: Case) -> (Vec<Finding>, FabricMap) {
    let Search { recipe, step, .. } = case.search;
    let runs = case.machines.iter().filter_map(|machine| machine.run);
    let executions = runs.flat_map(|run| &run.executions);
    let executions = executions.filter(|it| it.id.recipe == *recipe && it.id.step == *step);
    let tables = Vec::from_iter(case.tables.iter().map(|table| &**table));
    let trials = Trials::new(executions, &tables, &case.evidence);
    let present = case.machines.iter().filter(|machine| {
        machine.failure.is_none() && machine.run.is_some_and(|run| run.has_recipe(recipe))
    });
    let present = Vec::from_iter(present.map(|machine| machine.name.to_owned()));
    let Case { topology, within, .. } = case;
    let state = State::new(Knowledge { present: &present, topology, trials: &trials.all, within });

    let mut evidence = std::mem::take(&mut case.evidence);
    evidence.extend(slow_figures(&state.judged, &trials, &tables, within));
    let by_group = grouped_by(evidence, |finding| finding.group.clone().unwrap_or_default());
    let (mut findings, mut used) = (Vec::new(), HashSet::new());
    let blames = state.blames();
    for blame in &blames {
        let is_on_rail = |it: &Finding| {
            blame.rail.is_none() || it.kind == Kind::StepFailed || rail_of(&it.part) == blame.rail
        };
        let mut own = Vec::new();
        for trial in blame.edges.iter().filter(|it| it.is_bad).map(|it| it.trial).unique() {
            let of_trial = by_group.get(&trials.all[trial].hosts).into_iter().flatten().enumerate();
            for (position, finding) in of_trial.filter(|(_, finding)| is_on_rail(finding)) {
                used.insert((&trials.all[trial].hosts, position));
                own.push(finding.clone());
            }
        }
        findings.extend(words::findings(&state.layout, blame, own));
    }

    // A pair that has failed because one of its hosts was lost says nothing of the other.
    let is_lost =
        |name: &str| case.machines.iter().any(|it| it.name == name && it.failure.is_some());
    let mut rest = Vec::new();
    for (group, own) in &by_group {
        let unused = own.iter().enumerate().filter(|(at, _)| !used.contains(&(group, *at)));
        let telling =
            unused.filter(|(_, it)| it.kind != Kind::StepFailed || !group.names().any(is_lost));
        rest.extend(telling.map(|(_, finding)| finding.clone()));
    }
    let (strays, mut notes) = strays(rest, trials.all.len());
    findings.extend(pairs::assign(strays, &IndexSet::new()));
    findings.extend(untested(&case, &state));
    match far_behind(&state.judged) {
        Some(far) if far.loss > within.unwrap_or_default().max(FAR_LOSS) => {
            let finding = Finding::suspect(Kind::Outlier, far.text)
                .on(Part::Fabric("the uplinks".to_owned()))
                .action("Check the cables between the switches. If the fabric is built so, allow it with --within");
            findings.push(finding);
        }
        Some(far) => {
            notes.push(format!("{}. Unless the fabric is built so, its uplinks are bad", far.text))
        }
        None => {}
    }
    if present.len() == 2 {
        notes.push("two hosts are only one pair, whose speed is compared with nothing".to_owned());
    }

    let map = FabricMap::new(&tables, &state, &blames);
    let is_all_bad = blames.iter().any(|blame| blame.cause == Cause::Everything);
    if let Some(table) = case.tables.first_mut() {
        findings.extend(notes.into_iter().map(|note| remarks::warn(table, note)));
        let (pairs, rounds) =
            (count(trials.all.len(), "pair"), count(case.search.rounds.len(), "round"));
        let has_switches = topology.values().any(|it| !it.switches.is_empty());
        let how = if has_switches || is_all_bad { "" } else { ", with no topology" };
        table.add_note(format!("a search of {pairs} in {rounds}{how}"));
    }
    (findings.into_iter().map(|finding| finding.in_recipe(recipe)).collect(), map)
}

/// A finding for each figure that is behind the pairs of its class, or absent. A limit makes them misses.
fn slow_figures(
    judged: &Judged,
    trials: &Trials,
    tables: &[&Table],
    within: Option<f64>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for Slow { trial, figure, standard } in &judged.slow {
        let Origin { table, row, metric } = trials.origins[*trial][*figure];
        let (table, row) = (tables[table], &tables[table].rows[row]);
        let finding = Finding::behind(Kind::Outlier, table, row, metric, *standard, "like pairs'");
        findings.push(finding.action(ACTION));
    }
    for (trial, usual) in &judged.lacking {
        let evidence = format!("it lacks {}, which most hosts have", usual.name);
        let (group, part) =
            (Some(trials.all[*trial].hosts.clone()), usual.nic.clone().map(Part::Nic));
        findings.push(Finding { group, part, ..Finding::suspect(Kind::Missing, evidence) });
    }
    findings.into_iter().map(|it| if within.is_some() { it.failing_a_gate() } else { it }).collect()
}

/// Of the findings that no part explains: those that stand, and a note of the others. A pair that was only
/// slow, and whose hosts were good with everybody else, has met with chance.
fn strays(mut all: Vec<Finding>, trials: usize) -> (Vec<Finding>, Vec<String>) {
    let groups = IndexSet::<HostGroup>::from_iter(all.iter().filter_map(|it| it.group.clone()));
    let times = groups.iter().flat_map(HostGroup::names).counts();
    let are_many =
        groups.len() >= MANY_STRAYS.0 && groups.len() as f64 > MANY_STRAYS.1 * trials as f64;
    let is_chance = |finding: &mut Finding| {
        let mut hosts = finding.group.iter().flat_map(HostGroup::names);
        finding.kind == Kind::Outlier
            && finding.severity == Severity::Suspect
            && !are_many
            && hosts.all(|host| times[host] == 1)
    };
    let by_chance = Vec::from_iter(all.extract_if(.., is_chance));
    let note = by_chance.first().map(|first| {
        let (pair, more) =
            (first.group.clone().unwrap_or_default(), and_more(by_chance.len() - 1, "figure"));
        format!("{pair} was slow once, and not again: {}{more}", first.on_its_part())
    });
    (all, Vec::from_iter(note))
}

fn untested(case: &Case, state: &State) -> Vec<Finding> {
    let names =
        HashSet::<&str>::from_iter(state.untested().into_iter().map(|it| state.layout.name(it)));
    let is_asked = |machine: &&Machine| {
        names.contains(machine.name) && machine.earlier_run.is_none() && machine.state.has_ended()
    };
    let evidence = format!("{}: it has had no pair with a good host", case.search.step);
    let finding = Finding::suspect(Kind::NotMeasured, evidence);
    case.machines.iter().filter(is_asked).map(|it| finding.clone().on_host(it.name)).collect()
}

struct FarBehind {
    /// By what fraction the far pairs' figure is lower. A latency that grows has no loss.
    loss: f64,
    text: String,
}

/// Only pairs of one distance are compared, so nothing else tells if all that are far apart are slow.
fn far_behind(judged: &Judged) -> Option<FarBehind> {
    let mut all = Vec::new();
    for (name, standards) in &judged.standards {
        for ((near, best), (far, own)) in standards.iter().cartesian_product(standards) {
            let is_alike =
                near.gpu_models == far.gpu_models && near.shares_clique == far.shares_clique;
            if is_alike && near.distance < far.distance {
                all.push((own.min(*best) / own.max(*best), (1.0 - own / best).max(0.0), name));
            }
        }
    }
    all.retain(|(share, ..)| *share < FAR_BEHIND);
    let (share, loss, name) =
        all.into_iter().min_by(|a, b| b.1.total_cmp(&a.1).then(a.0.total_cmp(&b.0)))?;
    let text = format!(
        "{name}: hosts that are far apart do only {} as well as neighbours",
        percent(share)
    );
    Some(FarBehind { loss, text })
}
