//! `--retest`: runs again on the hosts that did not pass, and keeps the results of the others.

use indexmap::IndexMap;

use super::earlier::{Earlier, mismatch};
use super::fleet::FleetOptions;
use super::masked;
use super::request::RunRequest;
use crate::analysis::work::{asked, defects};
use crate::analysis::{Assessment, Kind, Verdict};
use crate::error::{Error, Exit, Result};
use crate::exec::Replay;
use crate::hostlist;
use crate::model::{HostEnd, KeyRole, Options, Retest, RunState, Source};
use crate::record::{Record, snapshot};
use crate::secrets::MASK;

/// With two partners, a slow pair tells which of its hosts is at fault.
const PARTNERS: usize = 2;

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

/// The address of each host that runs again, by its name. A list of hosts gives the addresses, and
/// leaves out the hosts that it lacks.
fn hosts_to_run(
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
    // A search compares pairs with one another, so a part of the fleet would be judged by another standard.
    if !old.run.searches.is_empty() {
        let all = assessment.hosts.iter().map(|host| &host.name);
        let lacking = all.clone().filter(|name| address(name).is_none());
        let lacking = Vec::from_iter(lacking.filter(|name| was_reached(assessment, name)));
        return match lacking.is_empty() {
            true => Ok(all.filter_map(with_address).collect()),
            false => Err(must_also_name(&hostlist::brief(lacking.into_iter().map(String::as_str)))),
        };
    }
    // A fault of the fabric is of no host, and has those that it concerns as its partners.
    let of_fabric = assessment.findings.iter().filter(|finding| finding.host.is_none());
    let bad =
        assessment.bad_hosts().map(|it| &it.name).chain(of_fabric.flat_map(|it| &it.partners));
    let mut again: IndexMap<String, String> = bad.filter_map(with_address).collect();
    if again.is_empty() {
        let bad = hostlist::brief(assessment.bad_hosts().map(|host| host.name.as_str()));
        return Err(Error::usage(format!(
            "--hosts names none of the hosts that did not pass: {bad}"
        )));
    }
    let mut steps = request.loaded.iter().flat_map(|one| one.recipe.steps.values());
    let has_steps_across = steps.any(|step| step.runs_across_nodes());
    let had_them = assessment.tables.iter().any(|table| table.key_with(KeyRole::Hosts).is_some());
    if has_steps_across && (had_them || assessment.tables.is_empty()) {
        // A host may be slow with only some of the others, so its partners come from its bad pairs.
        let bad = again.len();
        for finding in &assessment.findings {
            let present = finding.partners.iter().filter(|name| again.contains_key(*name)).count();
            let absent = finding.partners.iter().filter(|name| !again.contains_key(*name));
            let more = absent.filter_map(with_address).take(PARTNERS.saturating_sub(present));
            again.extend(Vec::from_iter(more));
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
