//! Which hosts of a fleet a retest runs on.

use indexmap::IndexMap;

use super::fleet::FleetOptions;
use super::request::RunRequest;
use crate::analysis::{Assessment, HostVerdict, Kind};
use crate::error::{Error, Result};
use crate::hostlist;
use crate::model::Run;
use crate::record::{HostRecord, Record};

/// The address of each host that runs again, by its name. A list of hosts gives the addresses, and
/// leaves out the hosts that it lacks.
pub fn hosts_to_run(
    old: &Record,
    assessment: &Assessment,
    request: &RunRequest,
    fleet: &FleetOptions,
) -> Result<IndexMap<String, String>> {
    let listed = fleet.listed_hosts()?;
    let with_address = |host: &HostVerdict| {
        let address = match &listed {
            Some(listed) => listed.iter().find(|it| hostlist::name_of(it) == host.name)?,
            None => &host.name,
        };
        Some((host.name.clone(), address.clone()))
    };
    // Groups of hosts are judged against one another, and a fault can lie between any two. So a part
    // of the fleet can vouch for nothing.
    if has_work_across_nodes(old, assessment, request) {
        let unlisted = assessment.hosts.iter().filter(|host| with_address(host).is_none());
        let names = unlisted.map(|host| host.name.as_str());
        let lacking = Vec::from_iter(names.filter(|name| was_reached(assessment, name)));
        if !lacking.is_empty() {
            let lacking = hostlist::brief(lacking);
            let message =
                format!("the run has steps across nodes, so --hosts must also name {lacking}");
            return Err(Error::usage(message).help("without --hosts, all hosts run again"));
        }
        return Ok(assessment.hosts.iter().filter_map(with_address).collect());
    }
    let again = IndexMap::from_iter(assessment.bad_hosts().filter_map(with_address));
    if again.is_empty() {
        let bad = hostlist::brief(assessment.bad_hosts().map(|host| host.name.as_str()));
        return Err(Error::usage(format!(
            "--hosts names none of the hosts that did not pass: {bad}"
        )));
    }
    Ok(again)
}

/// A recipe can have such a step and leave it out. Only a run that has come far enough shows that.
fn has_work_across_nodes(old: &Record, assessment: &Assessment, request: &RunRequest) -> bool {
    let has_tried = |run: &Run| {
        let executed = run.executions.iter().map(|execution| &execution.id);
        executed.chain(run.faults.iter().map(|fault| &fault.id)).any(|id| id.hosts().is_some())
    };
    let mut steps = request.loaded.iter().flat_map(|one| one.recipe.steps.values());
    !old.run.searches.is_empty()
        || old.hosts.iter().filter_map(HostRecord::run).any(has_tried)
        || assessment.tables.is_empty() && steps.any(|step| step.runs_across_nodes())
}

fn was_reached(assessment: &Assessment, host: &str) -> bool {
    let mut own = assessment.findings.iter().filter(|it| it.host.as_deref() == Some(host));
    !own.any(|finding| matches!(finding.kind, Kind::Unreachable | Kind::Unavailable))
}
