//! Which hosts of a fleet a retest runs on.

use indexmap::{IndexMap, IndexSet};

use super::fleet::FleetOptions;
use super::request::RunRequest;
use crate::analysis::{Assessment, Finding, Kind, Verdict};
use crate::error::{Error, Result};
use crate::hostlist;
use crate::model::{HostGroup, Run, StepId};
use crate::record::Record;

/// With two partners, a slow pair tells which of its hosts is at fault.
const PARTNERS: usize = 2;

/// A result that hosts have together is dropped if one of them runs again. So no host may lose the
/// result on which it failed, and none may run without a partner.
fn check_shared_steps(assessment: &Assessment, again: &IndexMap<String, String>) -> Result<()> {
    let mut left_out = Vec::from_iter(assessment.bad_hosts().map(|host| host.name.as_str()));
    left_out.retain(|name| !again.contains_key(*name) && was_reached(assessment, name));
    let lack = if !left_out.is_empty() {
        hostlist::brief(left_out)
    } else if again.len() == 1 && assessment.hosts.iter().any(|it| it.verdict == Verdict::Pass) {
        "a host that has passed, as a partner".to_owned()
    } else {
        return Ok(());
    };
    Err(must_also_name(&lack))
}

fn must_also_name(lack: &str) -> Error {
    Error::usage(format!("the run has steps across nodes, so --hosts must also name {lack}"))
        .help("without --hosts, pipe chooses the hosts")
}

fn was_reached(assessment: &Assessment, host: &str) -> bool {
    let mut own = assessment.findings.iter().filter(|it| it.host.as_deref() == Some(host));
    !own.any(|finding| matches!(finding.kind, Kind::Unreachable | Kind::Unavailable))
}

fn runs_of_hosts(old: &Record) -> impl Iterator<Item = &Run> {
    old.hosts.iter().filter_map(|host| Some(&host.record.as_ref()?.run))
}

/// The groups of hosts on which a step across nodes has failed or did not run.
fn unfinished_groups(old: &Record) -> IndexSet<HostGroup> {
    let mut groups = IndexSet::new();
    for run in runs_of_hosts(old) {
        let steps = run.failures().map(|(id, _)| id).chain(run.faults.iter().map(|it| &it.id));
        groups.extend(steps.filter_map(StepId::hosts));
    }
    groups
}

/// The address of each host that runs again, by its name. A list of hosts gives the addresses, and
/// leaves out the hosts that it lacks.
pub fn hosts_to_run(
    old: &Record,
    assessment: &Assessment,
    request: &RunRequest,
    fleet: &FleetOptions,
) -> Result<IndexMap<String, String>> {
    let listed = fleet.listed_hosts()?;
    let address = |name: &String| match &listed {
        Some(listed) => listed.iter().find(|host| hostlist::name_of(host) == name).cloned(),
        None => Some(name.clone()),
    };
    let with_address = |name: &String| Some((name.clone(), address(name)?));
    let require = |hosts: Vec<&String>| {
        let lacking = hosts.into_iter().filter(|name| address(name).is_none());
        let lacking = Vec::from_iter(lacking.filter(|name| was_reached(assessment, name)));
        match lacking.is_empty() {
            true => Ok(()),
            false => Err(must_also_name(&hostlist::brief(lacking.into_iter().map(String::as_str)))),
        }
    };
    // A search compares pairs with one another, so a part of the fleet would be judged by another standard.
    // So would it after a fault of the fabric, which is of no host and has partners.
    let is_of_fabric = |finding: &Finding| finding.host.is_none() && !finding.partners.is_empty();
    if !old.run.searches.is_empty() || assessment.findings.iter().any(is_of_fabric) {
        let all = assessment.hosts.iter().map(|host| &host.name);
        require(all.clone().collect())?;
        return Ok(all.filter_map(with_address).collect());
    }
    let bad = assessment.bad_hosts().map(|host| &host.name);
    let mut again: IndexMap<String, String> = bad.filter_map(with_address).collect();
    if again.is_empty() {
        let bad = hostlist::brief(assessment.bad_hosts().map(|host| host.name.as_str()));
        return Err(Error::usage(format!(
            "--hosts names none of the hosts that did not pass: {bad}"
        )));
    }
    let mut steps = request.loaded.iter().flat_map(|one| one.recipe.steps.values());
    let has_steps_across = steps.any(|step| step.runs_across_nodes());
    let unfinished = unfinished_groups(old);
    let had_them = !unfinished.is_empty()
        || runs_of_hosts(old).flat_map(|run| &run.executions).any(|it| it.id.hosts().is_some());
    if has_steps_across && (had_them || assessment.tables.is_empty()) {
        // A host may be slow with only some of the others, so its partners come from its bad pairs.
        let bad = again.len();
        for finding in &assessment.findings {
            let present = finding.partners.iter().filter(|name| again.contains_key(*name)).count();
            let absent = finding.partners.iter().filter(|name| !again.contains_key(*name));
            let more = absent.filter_map(with_address).take(PARTNERS.saturating_sub(present));
            again.extend(Vec::from_iter(more));
            if !finding.partners.iter().any(|name| again.contains_key(name)) {
                require(Vec::from_iter(finding.partners.first()))?;
            }
        }
        // The other hosts of a large group that never had a result have not been tested in it.
        for group in unfinished.iter().filter(|group| group.0.len() > 2) {
            require(group.0.iter().collect())?;
            again.extend(group.0.iter().filter_map(with_address));
        }
        let passing = assessment.hosts.iter().filter(|host| host.verdict == Verdict::Pass);
        for (name, address) in passing.filter_map(|host| with_address(&host.name)) {
            if again.len() < bad + PARTNERS {
                again.insert(name, address);
            }
        }
        // Each pair then has the name that it had.
        again.sort_by_cached_key(|name, _| assessment.hosts.iter().position(|it| it.name == *name));
        check_shared_steps(assessment, &again)?;
    }
    Ok(again)
}
