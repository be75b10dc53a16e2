//! How the machines of two runs differ in what they are made of.

use indexmap::IndexMap;
use itertools::Itertools;

use super::difference::{Difference, Kind, Rank, Subject};
use crate::analysis::machine::Machine;
use crate::model::Run;
use crate::model::inventory::{FIELDS, Field, Measure, Value, Weight};
use crate::record::Record;

/// A field differs if one side has a value that the other has nowhere.
pub fn between(old: &[&Run], new: &[&Run]) -> Vec<Difference> {
    let mut differences = Vec::new();
    for field in FIELDS {
        let [old, new] = [old, new].map(|runs| field.values(runs.iter().copied()));
        let is_within = |own: &[Value], other: &[Value]| {
            own.iter().all(|value| other.iter().any(|it| field.compare(value, it).is_eq()))
        };
        // A side that has no value may only not have read it. `gpu.count` tells of GPUs that are gone.
        if old.is_empty() || new.is_empty() || is_within(&old, &new) && is_within(&new, &old) {
            continue;
        }
        let [old, new] = [old, new].map(|values| values.iter().join(", "));
        differences.push(of_machine(rank(field), field.name.to_owned(), old, new));
    }
    differences
}

fn rank(field: &Field) -> Rank {
    match (field.measure, field.weight) {
        (Measure::Version, Weight::Harmless) => Rank::Surroundings,
        (Measure::Version, _) => Rank::Toolchain,
        _ => Rank::Hardware,
    }
}

/// The GPUs that both records have, on different hosts.
pub fn moved_gpus(old: &Record, new: &Record) -> Vec<Difference> {
    let [old, new] = [old, new].map(hosts_by_serial);
    let moved = old.into_iter().filter_map(|(serial, from)| {
        let to = (*new.get(&serial)?).filter(|to| Some(*to) != from)?;
        Some(of_machine(Rank::Hardware, format!("host of GPU {serial}"), from?.into(), to.into()))
    });
    moved.collect()
}

/// None for a number that several hosts have, as some virtual machines give every GPU the same.
fn hosts_by_serial(record: &Record) -> IndexMap<String, Option<&str>> {
    let mut hosts = IndexMap::new();
    for machine in Machine::all(record) {
        for serial in machine.gpus.iter().filter_map(|gpu| gpu.identity.serial.clone()) {
            hosts.entry(serial).or_insert(Some(machine.name)).take_if(|host| *host != machine.name);
        }
    }
    hosts
}

fn of_machine(rank: Rank, what: String, old: String, new: String) -> Difference {
    let (old, new) = (Some(old), Some(new));
    Difference { kind: Kind::Fact, subject: Subject::Machine, rank, what, old, new }
}
