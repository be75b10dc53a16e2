//! `--retest`: runs again on the hosts that did not pass, and keeps the results of the others.

use super::earlier::{Earlier, mismatch};
use super::fleet::FleetOptions;
use super::masked;
use super::request::RunRequest;
use super::retest_hosts::hosts_to_run;
use crate::analysis::Assessment;
use crate::analysis::work::{asked, defects};
use crate::error::{Error, Exit, Result};
use crate::exec::Replay;
use crate::hostlist;
use crate::model::{HostEnd, Options, Retest, RunState, Source};
use crate::record::{Record, snapshot};
use crate::secrets::MASK;

fn refusal(run: &str, why: &str) -> Error {
    Error::usage(format!("cannot retest {run}: {why}"))
}

/// The options of a run that can be tested again.
pub fn options(old: &Record) -> Result<&Options> {
    if old.run.options.recipes.is_empty() {
        return Err(refusal(&old.name(), "`pipe run` of 0.2 or later did not make it")
            .help("`pipe show --bad-hosts` lists the hosts for a new run"));
    }
    Ok(&old.run.options)
}

/// Gives `request` all that decided what `old` measured, and refuses any other value that it has. The
/// limits that it has win, as they judge old and new results alike. `verb` is what is done with `old`.
pub fn take_options(old: &Record, request: &mut RunRequest, verb: &str) -> Result<()> {
    let then = options(old)?;
    let mismatch = |why: &str| mismatch(verb, &old.name(), why);
    let now = request.recorded_options();
    let differences = [
        ("only", differs(&now.only, &then.only)),
        ("assert", differs(&now.assert, &then.assert)),
        ("no-telemetry", differs(&now.no_telemetry, &then.no_telemetry)),
        ("repeat", differs(&now.repeat, &then.repeat)),
        ("duration", differs(&now.duration_s, &then.duration_s)),
        ("until", differs(&now.until, &then.until)),
        ("wrap", differs(&now.wrap, &then.wrap)),
        ("image", differs(&now.image, &then.image)),
        ("fact", now.fact.iter().any(|fact| !then.fact.contains(fact))),
        ("set", now.set.iter().any(|value| !then.set.contains(value))),
    ];
    if let Some((flag, _)) = differences.iter().find(|(_, differs)| *differs) {
        return Err(mismatch(&format!("its --{flag} differs")));
    }

    let given = std::mem::take(&mut request.options.set);
    for (param, value) in &then.set {
        let again = given.iter().rfind(|(name, _)| name == param).filter(|_| value.contains(MASK));
        let value = again.map_or(value, |(_, secret)| secret);
        check_unmasked(&format!("--set {param}"), [value])?;
        request.options.set.push((param.clone(), value.clone()));
    }
    request.take_earlier(then);
    let options = &mut request.options;
    options.wrap = masked::wrapper(&then.wrap, &options.wrap)?;
    options.fact.clone_from(&then.fact);
    options.assert.clone_from(&then.assert);
    options.no_telemetry = then.no_telemetry;
    options.locked |= then.locked;
    options.offline |= then.offline;
    check_recipes(old, request).map_err(|why| mismatch(&why))
}

/// Whether a flag is given now, and with another value.
fn differs<T: Default + PartialEq>(now: &T, then: &T) -> bool {
    *now != T::default() && now != then
}

/// Refuses to run with the mask in place of a secret.
pub fn check_unmasked<'a>(flag: &str, words: impl IntoIterator<Item = &'a String>) -> Result<()> {
    if words.into_iter().any(|word| word.contains(MASK)) {
        return Err(Error::usage(format!("the record does not keep the secret in `{flag}`"))
            .help("give that flag again"));
    }
    Ok(())
}

/// Makes `request` a retest of `old`, and narrows `fleet` to the hosts that run again. It gives false
/// if there is none, as all have passed.
pub fn prepare(
    old: &Record,
    assessment: &Assessment,
    request: &mut RunRequest,
    fleet: Option<&mut FleetOptions>,
) -> Result<bool> {
    let name = old.name();
    if matches!(assessment.state, RunState::Running | RunState::Queued) {
        return Err(refusal(&name, "it has not ended"));
    } else if old.is_of_fleet() != fleet.is_some() {
        let place = if old.is_of_fleet() { "many machines" } else { "one machine" };
        return Err(refusal(&name, &format!("it ran on {place}, and this command does not")));
    }
    let listed = fleet.as_ref().and_then(|fleet| fleet.placement.hosts.as_deref());
    if listed != old.run.options.placement.hosts.as_deref() && !assessment.hosts.is_empty() {
        let listed = listed.map(hostlist::parse).transpose()?.unwrap_or_default();
        let is_known =
            |host: &&String| assessment.hosts.iter().any(|it| it.name == hostlist::name_of(host));
        if let Some(stranger) = listed.iter().find(|host| !is_known(host)) {
            return Err(refusal(&name, &format!("{stranger} was not among its hosts")));
        }
    }
    if assessment.exit == Exit::Ok && assessment.bad_hosts().next().is_none() {
        return Ok(false);
    }

    let defects = defects::known_after(old, assessment);
    let mut retest =
        Retest { of: name, hosts: Vec::new(), defects, asked: asked::so_far(old, assessment) };
    let mut kept = Vec::new();
    if let Some(fleet) = fleet.filter(|_| !old.hosts.is_empty()) {
        let again = hosts_to_run(old, assessment, request, fleet)?;
        for (end, host) in old.run.hosts.iter().zip(&old.hosts) {
            let earlier_run = end.earlier_run.clone().or(Some(old.name()));
            let failure = host.failure.clone();
            retest.hosts.push(HostEnd { earlier_run, failure, ..end.clone() });
            if let Some(own) = host.record.as_ref().filter(|_| !again.contains_key(&host.name)) {
                kept.push((host.name.clone(), own.folder.clone()));
            }
        }
        for (name, reason) in old.run.unavailable.clone() {
            if !again.contains_key(&name) {
                let (failure, earlier_run) = (Some(reason), Some(old.name()));
                retest.hosts.push(HostEnd { name, failure, earlier_run, ..HostEnd::default() });
            }
        }
        fleet.narrow_to(&Vec::from_iter(again.into_values()));
    }
    request.replay = masked::replay(old, &request.loaded, request.options.no_wait)?;
    let (sources, bundle) = (sources_of_hosts(old), old.run.bundle.clone());
    request.earlier =
        Some(Earlier { retest, kept, sources, bundle, topology: old.run.topology.clone() });
    Ok(true)
}

/// Each source once, from the first host that had it.
fn sources_of_hosts(old: &Record) -> Vec<Source> {
    let mut all: Vec<Source> = Vec::new();
    for own in old.hosts.iter().filter_map(|host| host.record.as_ref()) {
        for source in Replay::from_record(own).sources {
            let copy = source.copy.as_ref().map(|copy| own.folder.join(copy).display().to_string());
            if all.iter().all(|known| known.id != source.id) {
                all.push(Source { copy, ..source });
            }
        }
    }
    all
}

/// Says how the recipes differ from those of the old run.
fn check_recipes(old: &Record, request: &RunRequest) -> Result<(), String> {
    for recipe in &old.run.recipes {
        let Some(now) = request.loaded.iter().find(|one| one.recipe.name == recipe.name) else {
            return Err(format!("it ran the recipe {}", recipe.name));
        };
        if snapshot::hash(&now.recipe) != recipe.hash {
            return Err(format!("the recipe {} has changed", recipe.name));
        }
    }
    let is_new =
        |name: &&String| !old.run.has_recipe(name) && !old.run.left_out.contains_key(*name);
    // With --only, a run has just the recipes that have those steps.
    let mut names = request.loaded.iter().map(|one| &one.recipe.name);
    match names.find(is_new).filter(|_| old.run.options.only.is_empty()) {
        Some(name) => Err(format!("it did not run the recipe {name}")),
        None => Ok(()),
    }
}
