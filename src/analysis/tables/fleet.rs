//! The tables of a fleet: those of all its hosts as one, judged by their gates and for outliers.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::joined::{Joined, spec_like};
use super::{across, single};
use crate::analysis::Part;
use crate::analysis::figures::references::{self, Limits};
use crate::analysis::finding::{Finding, Kind};
use crate::analysis::groups::grouped;
use crate::analysis::machine::Machine;
use crate::analysis::{Criteria, merge, remarks, search};
use crate::hostlist::brief;
use crate::model::{Cell, Grouping, HOST, HostGroup, KeyRole, Point, RowStatus, Run, Search, Spec};
use crate::record::Record;
use crate::table::Table;
use crate::text::count;

/// How many different warnings stand under a table.
const MOST_WARNINGS: usize = 12;

pub fn tables(
    record: &Record,
    machines: &[Machine],
    criteria: Criteria,
    findings: &mut Vec<Finding>,
) -> Vec<Table> {
    let within = criteria.within;
    let mut is_judged = false;
    let mut tables = Vec::new();
    let all = usual_specs(record, machines);
    for &spec in &all {
        let of_suite =
            record.runs().iter().find_map(|run| run.membership(&spec.heading.recipe).within);
        let limits = Limits { flag: within, of_suite, hosts: machines.len() };
        let mut joined = match spec.hosts_key() {
            Some(key) => across::table(&record.run, machines, (spec, &all), key, limits),
            None => by_host(machines, spec, limits),
        };
        // A step on the good hosts, when there are none, or a search that has not begun.
        if joined.table.rows.is_empty() && spec.hosts_key().is_some() {
            continue;
        }
        let is_chosen =
            |root: &&Spec| record.run.search(&spec.heading.recipe, &root.from).is_some();
        joined.table.has_chosen_groups = spec.roots(&all).iter().any(is_chosen);
        let is_searched = search_behind(&record.run, spec, &all).is_some();
        is_judged |= is_searched
            || joined.judge_hosts(spec, limits)
            || !spec.gates.references.is_empty()
            || joined.table.has_reference();
        note_earlier_hosts(&mut joined.table, machines);
        let mut merged = merge::merged_by_part(joined.findings, &joined.table);
        // These keep their groups until the search is judged.
        findings.extend(merged.extract_if(.., |it| is_searched && search::is_against_a_group(it)));
        findings.extend(search::assign(merged, &groups_in(&joined.table), &record.run.topology));
        tables.push(joined.table);
    }
    if let (Some(last), Some(within), false) = (tables.last_mut(), within, is_judged) {
        findings.extend(references::none_applies(last, within, true));
    }
    // A gate that had nothing to judge has vouched for no host.
    let is_of_all = |finding: &mut Finding| {
        finding.kind == Kind::Gate
            && finding.host.is_none()
            && finding.group.is_none()
            && !matches!(finding.part, Some(Part::Fabric(_)))
    };
    for finding in Vec::from_iter(findings.extract_if(.., is_of_all)) {
        let reached = machines.iter().filter(|machine| machine.run.is_some());
        findings.extend(reached.map(|machine| finding.clone().on_host(machine.name)));
    }
    tables
}

/// The step with `nodes = "search"` that a table rests on.
fn search_behind<'a>(fleet: &Run, spec: &'a Spec, all: &[&'a Spec]) -> Option<&'a str> {
    let mut steps = spec.roots(all).into_iter().map(|root| root.from.as_str());
    steps.find(|step| fleet.is_searched(&spec.heading.recipe, step))
}

/// Judges each search by its tables, and by the `failures` of its step.
pub fn judge_searches(
    record: &Record,
    machines: &[Machine],
    criteria: Criteria,
    (tables, findings): (&mut [Table], &mut Vec<Finding>),
    failures: &dyn Fn(&Search) -> Vec<Finding>,
) -> Vec<search::FabricMap> {
    let (fleet, mut maps) = (&record.run, Vec::new());
    for own in fleet.searches.iter().filter(|search| search.grouping == Grouping::Search) {
        let all = usual_specs(record, machines);
        let is_own = |spec: &&&Spec| {
            spec.heading.recipe == own.recipe && search_behind(fleet, spec, &all) == Some(&own.step)
        };
        let names = Vec::from_iter(all.iter().filter(is_own).map(|spec| spec.heading.name()));
        let is_evidence = |finding: &mut Finding| {
            finding.group.is_some() && finding.table.as_ref().is_some_and(|it| names.contains(it))
        };
        let evidence = findings.extract_if(.., is_evidence).chain(failures(own)).collect();
        let (found, map) = search::judge(search::Case {
            search: own,
            machines,
            topology: &fleet.topology,
            tables: tables.iter_mut().filter(|it| names.contains(&it.heading.name())).collect(),
            evidence,
            within: criteria.within.or(own.within),
        });
        findings.extend(found);
        maps.push(map);
    }
    maps
}

/// For each table, the spec whose columns most hosts have, in the order of the recipes.
fn usual_specs<'a>(record: &Record, machines: &[Machine<'a>]) -> Vec<&'a Spec> {
    let mut kinds: IndexMap<String, Vec<(&Spec, usize)>> = IndexMap::new();
    for spec in machines.iter().filter_map(|machine| machine.run).flat_map(Run::specs) {
        let kinds = kinds.entry(spec.heading.name()).or_default();
        match kinds.iter_mut().find(|(other, _)| other.heading == spec.heading) {
            Some((_, hosts)) => *hosts += 1,
            None => kinds.push((spec, 1)),
        }
    }
    let most_common =
        kinds.values().filter_map(|kinds| kinds.iter().rev().max_by_key(|(_, hosts)| hosts));
    let mut specs: Vec<&Spec> = most_common.map(|(spec, _)| *spec).collect();
    specs.sort_by_key(|spec| {
        record.run.recipes.iter().position(|it| it.name == spec.heading.recipe)
    });
    specs
}

fn note_earlier_hosts(table: &mut Table, machines: &[Machine]) {
    for (run, hosts) in grouped(machines.iter().filter_map(|it| Some((it.earlier_run?, it.name)))) {
        table.add_note(format!("the rows of {} are from the earlier run {run}", brief(hosts)));
    }
}

fn groups_in(table: &Table) -> IndexSet<HostGroup> {
    let Some(key) = table.key_with(KeyRole::Hosts) else { return IndexSet::new() };
    table.measured().map(|row| HostGroup::from_cell(&row.keys[key])).collect()
}

fn by_host(machines: &[Machine], usual: &Spec, limits: Limits) -> Joined {
    let empty_row = |why: Option<&str>| {
        let point =
            Point { point: 0, keys: vec![Cell::Missing; usual.heading.keys.len()], repeat: 1 };
        Table::new(&Spec { points: vec![point], ..usual.clone() }, &[], &|_| why.map(String::from))
    };
    let having = machines.iter().filter(|machine| spec_like(machine, usual).is_some());
    let hosts_by_model = having.counts_by(Machine::gpu_model);

    let (mut parts, mut findings, mut lacking) = (Vec::new(), Vec::new(), Vec::new());
    let (mut notes, mut warnings) = (Remarks::new(), Remarks::new());
    for machine in machines {
        let mut table = match (spec_like(machine, usual), machine.run) {
            (Some((run, spec)), _) if spec.heading == usual.heading => {
                let has_peers = hosts_by_model[&machine.gpu_model()] > 1;
                let (mut table, own) =
                    single::judge_on_machine(machine, run, spec, limits, has_peers);
                findings.extend(own);
                if !has_peers && hosts_by_model.len() > 1 {
                    let note = "no other host has its GPU model, so it has no peer";
                    findings.push(remarks::warn(&mut table, note.to_owned()).on_host(machine.name));
                }
                table
            }
            (Some(_), _) => empty_row(Some("its table has other columns than most hosts'")),
            (None, None) => empty_row(None),
            (None, Some(run)) if run.membership(&usual.heading.recipe).optional => continue,
            (None, Some(run)) => {
                let why = run.left_out.get(&usual.heading.recipe);
                let why = why.map_or("its steps are left out there", String::as_str);
                let evidence = format!("it lacks this table, which others have: {why}");
                lacking
                    .push((run, Finding::suspect(Kind::Missing, evidence).on_host(machine.name)));
                continue;
            }
        };
        for row in &mut table.rows {
            if let RowStatus::Unfinished { reason: reason @ None, .. } = &mut row.status {
                *reason = machine.failure.map(Into::into);
            }
        }
        for note in table.notes.drain(..) {
            notes.entry(note).or_default().push(machine.name);
        }
        for warning in table.warnings.drain(..) {
            warnings.entry(warning).or_default().push(machine.name);
        }
        parts.push((Cell::Text(machine.name.into()), table));
    }

    let present = parts.len();
    let mut table = Table::stack(HOST, KeyRole::Host, parts).expect("some host has the table");
    table.roles.splice(1.., usual.key_roles());
    // The others tell of one host's state, which its own record shows.
    notes.retain(|_, hosts| 2 * hosts.len() > present);
    table.notes.extend(notes.into_keys());
    table.warnings = with_their_hosts(warnings);
    if lacking.len() > present {
        lacking.clear();
    }
    let mut joined = Joined { table, findings, lacking: Vec::new() };
    for (run, finding) in lacking {
        let finding = finding.in_table(&joined.table);
        // A recipe that is left out whole is told of by itself.
        if run.has_recipe(&usual.heading.recipe) {
            joined.findings.push(finding.clone());
        }
        joined.lacking.push(finding);
    }
    joined
}

/// Each note or warning, with the hosts that have it.
type Remarks<'a> = IndexMap<String, Vec<&'a str>>;

fn with_their_hosts(warnings: Remarks) -> Vec<String> {
    let mut lines = Vec::new();
    for (text, hosts) in warnings.iter().take(MOST_WARNINGS) {
        lines.push(format!("{}: {text}", brief(hosts.iter().copied())));
    }
    if warnings.len() > MOST_WARNINGS {
        let more = count(warnings.len() - MOST_WARNINGS, "more warning");
        lines.push(format!("{more} are in the hosts' own records"));
    }
    lines
}
