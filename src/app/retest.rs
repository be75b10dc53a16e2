//! `--retest`: runs again on the hosts that did not pass, and keeps the results of the others.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::fleet::FleetOptions;
use super::run::Request;
use crate::analysis::{Assessment, Kind, Verdict};
use crate::error::{Error, Result};
use crate::model::{HostEnd, Retest, RunState};
use crate::record::{self, Record, snapshot};
use crate::{files, hostlist};

/// With two partners, a slow pair tells which of its hosts is at fault.
const PARTNERS: usize = 2;

/// What a new record takes over from the run that it tests again.
pub struct Earlier {
    pub retest: Retest,
    /// The folder of each host that does not run again.
    kept: Vec<(String, PathBuf)>,
}

impl Earlier {
    pub fn copy_hosts_to(&self, record: &Path) -> Result<()> {
        for (name, from) in &self.kept {
            let to = record::host_folder(record, name);
            files::create_folder(&to).and_then(|()| files::copy_tree(from, &to))?;
        }
        Ok(())
    }
}

/// The command lines that have led to a record, the first one first.
pub fn commands_of(old: &Record) -> Vec<Vec<String>> {
    let mut commands =
        old.run.retest.as_ref().map(|retest| retest.commands.clone()).unwrap_or_default();
    commands.push(old.run.command.clone());
    commands
}

/// Makes `request` a retest of `old`, of which some host has not passed, and narrows `fleet` to the hosts
/// that run again.
pub fn prepare(
    old: &Record,
    assessment: &Assessment,
    request: &mut Request,
    fleet: Option<&mut FleetOptions>,
) -> Result<()> {
    let refuse = |why: String| Error::usage(format!("cannot retest {}: {why}", old.name()));
    if matches!(assessment.state, RunState::Running | RunState::Queued) {
        return Err(refuse("it has not ended".to_owned()));
    } else if old.is_of_fleet() != fleet.is_some() {
        let place = if old.is_of_fleet() { "many machines" } else { "one machine" };
        return Err(refuse(format!("it ran on {place}, and this command does not")));
    }
    check_recipes(old, request).map_err(|why| {
        refuse(why).help("old and new results would not go together; start a new run")
    })?;
    request.baseline = request.baseline.take().or(old.run.options.baseline.clone());

    let mut retest = Retest { of: old.name(), commands: commands_of(old), hosts: Vec::new() };
    let mut kept = Vec::new();
    if let Some(fleet) = fleet.filter(|_| !old.hosts.is_empty()) {
        let again = hosts_to_run(assessment, request, fleet)?;
        for (end, host) in old.run.hosts.iter().zip(&old.hosts) {
            let earlier_run = end.earlier_run.clone().or(Some(old.name()));
            retest.hosts.push(HostEnd {
                earlier_run,
                failure: host.failure.clone(),
                ..end.clone()
            });
            if let Some(own) = host.record.as_ref().filter(|_| !again.contains_key(&host.name)) {
                kept.push((host.name.clone(), own.folder.clone()));
            }
        }
        for (name, reason) in
            old.run.unavailable.iter().filter(|(name, _)| !again.contains_key(*name))
        {
            let (failure, earlier_run) = (Some(reason.clone()), Some(old.name()));
            retest.hosts.push(HostEnd { name: name.clone(), exit: None, failure, earlier_run });
        }
        fleet.narrow_to(&Vec::from_iter(again.into_values()));
    }
    request.earlier = Some(Earlier { retest, kept });
    Ok(())
}

/// Says how the recipes or their params differ from those of the old run.
fn check_recipes(old: &Record, request: &Request) -> Result<(), String> {
    for recipe in &old.run.recipes {
        let Some(now) = request.loaded.iter().find(|one| one.recipe.name == recipe.name) else {
            return Err(format!("it also ran the recipe {}", recipe.name));
        };
        if snapshot::hash(&now.recipe) != recipe.hash {
            return Err(format!("the recipe {} has changed", recipe.name));
        }
    }
    let now = super::describe::fleet(&request.loaded, &request.values, Default::default());
    for recipe in now.recipes.iter().filter(|_| old.is_of_fleet()) {
        if old
            .run
            .recipes
            .iter()
            .any(|before| before.name == recipe.name && before.set != recipe.set)
        {
            return Err(format!("the --set values of {} differ", recipe.name));
        }
    }
    Ok(())
}

/// A result that hosts have together is dropped if one of them runs again. So no host may lose the
/// result on which it failed, and none may run without a partner.
fn check_shared_steps(assessment: &Assessment, again: &IndexMap<String, String>) -> Result<()> {
    let was_reached = |name: &str| {
        let mut own = assessment.findings.iter().filter(|it| it.host.as_deref() == Some(name));
        !own.any(|finding| finding.kind == Kind::Unreachable)
    };
    let mut left_out = Vec::from_iter(assessment.bad_hosts().map(|host| host.name.as_str()));
    left_out.retain(|name| !again.contains_key(*name) && was_reached(name));
    let lack = if !left_out.is_empty() {
        hostlist::brief(left_out)
    } else if again.len() == 1 && assessment.hosts.iter().any(|it| it.verdict == Verdict::Pass) {
        "a host that has passed, as a partner".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::usage(format!("the run has steps across nodes, so --hosts must also name {lack}"))
        .help("without --hosts, pipe chooses the hosts"))
}

/// The address of each host that runs again, by its name. A list of hosts gives the addresses, and
/// leaves out the hosts that it lacks.
fn hosts_to_run(
    assessment: &Assessment,
    request: &Request,
    fleet: &FleetOptions,
) -> Result<IndexMap<String, String>> {
    let listed = fleet.hosts.as_deref().map(hostlist::parse).transpose()?;
    let address = |name: &String| match &listed {
        Some(listed) => listed.iter().find(|host| hostlist::name_of(host) == name).cloned(),
        None => Some(name.clone()),
    };
    let with_address = |name: &String| Some((name.clone(), address(name)?));
    let mut again: IndexMap<String, String> =
        assessment.bad_hosts().filter_map(|it| with_address(&it.name)).collect();
    if again.is_empty() {
        let bad = hostlist::brief(assessment.bad_hosts().map(|host| host.name.as_str()));
        return Err(Error::usage(format!(
            "--hosts names none of the hosts that did not pass: {bad}"
        )));
    }
    let has_steps_across = request
        .loaded
        .iter()
        .flat_map(|one| one.recipe.steps.values())
        .any(|it| it.nodes.is_some());
    let had_them = assessment
        .tables
        .iter()
        .any(|table| table.key_with(crate::model::KeyRole::Hosts).is_some());
    if has_steps_across && (had_them || assessment.tables.is_empty()) {
        let passing = assessment.hosts.iter().filter(|host| host.verdict == Verdict::Pass);
        again.extend(passing.filter_map(|host| with_address(&host.name)).take(PARTNERS));
        check_shared_steps(assessment, &again)?;
    }
    Ok(again)
}
