//! A retest must measure all that the first run asked for. Hiding a GPU or removing a library is no repair.

use indexmap::{IndexMap, IndexSet};

use crate::analysis::finding::and_more;
use crate::analysis::machine::Machine;
use crate::analysis::{Assessment, Finding, Kind};
use crate::model::{KeyRole, Run};
use crate::record::Record;

/// Each table of a run, also for each of its GPUs and methods. Other keys may follow from facts that a
/// repair changes.
fn planned(run: &Run) -> IndexSet<String> {
    let mut all = IndexSet::from_iter(run.specs().map(|spec| spec.heading.name()));
    for spec in run.specs().filter(|spec| spec.hosts_key().is_none()) {
        let (heading, roles) = (&spec.heading, spec.key_roles());
        for (key, role) in roles.into_iter().enumerate() {
            if role == KeyRole::Gpu || heading.method.as_ref() == Some(&heading.keys[key].name) {
                let places = spec.points.iter().map(|point| heading.describe(&point.keys, [key]));
                let places = places.filter(|place| !place.is_empty());
                all.extend(places.map(|place| format!("{} at {place}", heading.name())));
            }
        }
    }
    all
}

/// A lone machine is the same one whatever it is called now.
fn name_of<'a>(machine: &Machine<'a>, record: &Record) -> &'a str {
    if record.is_of_fleet() { machine.name } else { "" }
}

/// What this run and those before it have asked of each host that did not pass.
pub fn so_far(record: &Record, assessment: &Assessment) -> IndexMap<String, IndexSet<String>> {
    let bad = IndexSet::<&str>::from_iter(assessment.bad_hosts().map(|host| host.name.as_str()));
    let mut asked = record.run.retest.as_ref().map(|it| it.asked.clone()).unwrap_or_default();
    for machine in Machine::all(record).iter().filter(|machine| bad.contains(machine.name)) {
        let own = asked.entry(name_of(machine, record).to_owned()).or_default();
        own.extend(machine.run.into_iter().flat_map(planned));
    }
    asked
}

/// A finding for each host on which a retest has left out some of that.
pub(in crate::analysis) fn left_out(record: &Record, machines: &[Machine]) -> Vec<Finding> {
    let Some(retest) = &record.run.retest else { return Vec::new() };
    let finding = |machine: &Machine| {
        let (asked, now) = (retest.asked.get(name_of(machine, record))?, planned(machine.run?));
        let mut lacking = asked.difference(&now);
        let (first, more) = (lacking.next()?, and_more(lacking.count(), "part"));
        let evidence = format!("the retest has left out {first}{more}");
        let action = format!(
            "Give it the GPUs and libraries that it had in {}, or start a new run",
            retest.of
        );
        Some(Finding::suspect(Kind::NotMeasured, evidence).action(action).on_host(machine.name))
    };
    machines.iter().filter(|machine| machine.failure.is_none()).filter_map(finding).collect()
}
