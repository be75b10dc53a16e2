//! What a host is made of. Peers, runs and a `[spec]` are all compared on it, by [`Field::compare`].

mod fields;
mod requirement;
mod value;

pub use fields::FIELDS;
pub use requirement::{Relation, Requirement};
pub use value::Value;

use std::cmp::Ordering;

use super::{GpuHealth, NicHealth, Run};

/// Sizes that differ by less are one size, as firmware and the kernel keep a little for themselves.
const SIZE_TOLERANCE: f64 = 0.05;

/// One thing that is known of a host, or of each of its GPUs or ports.
pub struct Field {
    /// As in `[spec]`.
    pub name: &'static str,
    /// How a finding words a value, which stands for the `{}`.
    phrase: &'static str,
    unit: &'static str,
    pub measure: Measure,
    pub peers: Peers,
    pub weight: Weight,
    /// The check that also turns off the comparison with peers when it is off.
    pub check: Option<&'static str>,
    pub cause: &'static str,
    pub action: &'static str,
    source: Source,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    /// A number of which more is better.
    Amount,
    /// The same, within a tolerance.
    Size,
    Version,
    /// A name or a setting, which is only the same or another.
    Label,
}

/// Whose values should be the same.
#[derive(Clone, Copy, PartialEq)]
pub enum Peers {
    All,
    SameGpu,
    SameGpuAndCpu,
    /// The part at the same place in each host with the same GPU and CPU.
    SamePlace,
    /// The other GPUs of its host.
    Siblings,
    /// Other fields tell the same of peers, with the part that it comes from.
    None,
}

/// What it means to differ from one's peers.
#[derive(Clone, Copy, PartialEq)]
pub enum Weight {
    /// Real fleets differ in it with no harm, as after a repair.
    Harmless,
    Suspect,
    Fault,
}

#[derive(Clone, Copy)]
enum Source {
    /// Only the fact of the field's name, which also stands in where a run has no readings.
    Fact,
    Host(fn(&Run) -> Option<Value>),
    Gpu(fn(&Run, &GpuHealth) -> Option<Value>),
    /// Each port that is active.
    Nic(fn(&NicHealth) -> Option<Value>),
}

/// What a value belongs to.
#[derive(Clone, Copy)]
pub enum Owner<'a> {
    Host,
    Gpu(&'a GpuHealth),
    Nic(&'a NicHealth),
}

pub struct Entry<'a> {
    pub owner: Owner<'a>,
    pub value: Value,
}

impl Field {
    pub fn named(name: &str) -> Option<&'static Field> {
        FIELDS.iter().find(|field| field.name == name)
    }

    /// Each part of a run's host that should tell it, with the value if it does.
    fn parts<'a>(&self, run: &'a Run) -> Vec<(Owner<'a>, Option<Value>)> {
        let readings = run.health.iter().map(|health| &health.before);
        match self.source {
            Source::Fact => Vec::new(),
            Source::Host(read) => vec![(Owner::Host, read(run))],
            Source::Gpu(read) => {
                let gpus = readings.flat_map(|it| &it.gpus).filter(|gpu| !gpu.state.is_lost);
                gpus.map(|gpu| (Owner::Gpu(gpu), read(run, gpu))).collect()
            }
            Source::Nic(read) => {
                let nics = readings.flat_map(|it| &it.nics).filter(|nic| nic.port.is_active);
                nics.map(|nic| (Owner::Nic(nic), read(nic))).collect()
            }
        }
    }

    /// Its values on the host of a run. A part that does not tell it has no entry.
    pub fn entries<'a>(&self, run: &'a Run) -> Vec<Entry<'a>> {
        let entry = |(owner, value): (_, Option<Value>)| Some(Entry { owner, value: value? });
        let mut entries = Vec::from_iter(self.parts(run).into_iter().filter_map(entry));
        if entries.is_empty() {
            entries.extend(entry((Owner::Host, run.facts.get(self.name).and_then(Value::of_fact))));
        }
        entries
    }

    /// Its distinct values on these hosts, in order.
    pub fn values<'a>(&self, runs: impl IntoIterator<Item = &'a Run>) -> Vec<Value> {
        let entries = runs.into_iter().flat_map(|run| self.entries(run));
        let mut values = Vec::from_iter(entries.map(|entry| entry.value));
        values.sort_by(Value::order);
        values.dedup_by(|a, b| self.compare(a, b).is_eq());
        values
    }

    /// Whether the host tells it, and so does each of its parts that should.
    pub fn is_told_in_full(&self, run: &Run) -> bool {
        self.entries(run).len() >= self.parts(run).len().max(1)
    }

    /// How one of its values stands to another.
    pub fn compare(&self, own: &Value, other: &Value) -> Ordering {
        match (self.measure, own, other) {
            (Measure::Size, Value::Number(own), Value::Number(other))
                if (own - other).abs() <= SIZE_TOLERANCE * other.abs() =>
            {
                Ordering::Equal
            }
            _ => own.order(other),
        }
    }

    pub fn is_number(&self) -> bool {
        matches!(self.measure, Measure::Amount | Measure::Size)
    }

    /// `700 W`
    pub fn show(&self, value: &Value) -> String {
        format!("{value} {}", self.unit).trim_end().to_owned()
    }

    /// `power limit 700 W`
    pub fn describe(&self, value: &Value) -> String {
        self.phrase.replace("{}", &self.show(value))
    }
}
