//! Each GPU and port over the runs: where it has been, and which of its error counts keep rising.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::path::PathBuf;

use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;

use super::hosts::median_of_others;
use super::scope::{Scope, is_given_fewer_gpus, is_outlived};
use crate::analysis::Part;
use crate::analysis::machine::Machine;
use crate::model::{GpuHealth, NicHealth};
use crate::record::Record;

/// A count keeps rising if it has risen from one run to the next so often.
const FEWEST_RISES: usize = 3;
/// Errors that can stop are counted over so many runs, or over a day if that has more.
const LATEST_RUNS: usize = 6;
const DAY_SECONDS: f64 = 86_400.0;
/// Errors that all parts have are the fabric's way. One part stands out with so many times their rate.
const TIMES_THE_OTHERS: f64 = 10.0;
/// More than one error causes: an MI300 retires 16 pages for one.
const MUCH_DAMAGE: u64 = 20;

pub struct Counter {
    pub title: &'static str,
    pub action: &'static str,
    read: Read,
    kind: CounterKind,
}

enum Read {
    Gpu(fn(&GpuHealth) -> Option<u64>),
    Port(fn(&NicHealth) -> Option<u64>),
}

enum CounterKind {
    /// It stays with the part.
    Damage,
    /// A healthy part may have so many.
    Errors { per_day: f64 },
}

const MEMORY: &str = "Run burn-in, and replace the GPU if the count goes on rising";
const CABLE: &str = "Clean, reseat or replace its cable";

#[rustfmt::skip]
static COUNTERS: [Counter; 9] = [
    damage("remapped rows", |it| it.remap.uncorrectable),
    damage("uncorrected ECC errors", |it| it.ecc.lifetime_uncorrected.or(it.ecc.uncorrected)),
    errors("corrected ECC errors", 1000.0, MEMORY, Read::Gpu(|it| it.ecc.lifetime_corrected.or(it.ecc.corrected))),
    errors("PCIe replays", 1000.0, "Reseat the GPU and its riser", Read::Gpu(|it| it.pcie.replays)),
    errors("NVLink errors", 10.0, "Have the GPU or its baseboard serviced", Read::Gpu(|it| it.nvlink.errors)),
    errors("link losses", 1.0, CABLE, Read::Port(|it| it.counters.link_downed)),
    errors("link recoveries", 10.0, CABLE, Read::Port(|it| it.counters.link_error_recovery)),
    errors("symbol errors", 100.0, CABLE, Read::Port(|it| it.counters.symbol_error)),
    errors("receive errors", 100.0, CABLE, Read::Port(|it| it.counters.port_rcv_errors)),
];

const fn damage(title: &'static str, read: fn(&GpuHealth) -> Option<u64>) -> Counter {
    Counter { title, action: MEMORY, read: Read::Gpu(read), kind: CounterKind::Damage }
}

const fn errors(title: &'static str, per_day: f64, action: &'static str, read: Read) -> Counter {
    Counter { title, action, read, kind: CounterKind::Errors { per_day } }
}

/// The runs in a row in which a part was in one place.
pub struct Stay {
    pub host: String,
    pub part: Part,
    pub first_run: String,
    pub last_run: String,
}

/// What one count of a part has gained in the runs that it is judged by.
pub struct Gain {
    pub counter: &'static Counter,
    pub size: u64,
    pub latest: u64,
    /// The last run before its first rise.
    pub since: String,
    pub keeps_rising: bool,
}

impl Display for Gain {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Gain { counter, size, latest, since, .. } = self;
        write!(out, "{} rose by {size} since {since}, to {latest}", counter.title)
    }
}

pub struct PartHistory {
    /// The earliest first, and at least one.
    pub stays: Vec<Stay>,
    pub gains: Vec<Gain>,
}

impl PartHistory {
    pub fn place(&self) -> &Stay {
        &self.stays[self.stays.len() - 1]
    }
}

#[derive(Default)]
pub struct Parts {
    pub all: Vec<PartHistory>,
    /// The latest run that has read any of them, and the host there.
    pub latest: Option<(PathBuf, String)>,
    /// For a GPU that is followed, a later run of its host that did not find it.
    pub missed_by: Option<String>,
}

/// Takes the readings out of records, which must come in order of time.
#[derive(Default)]
pub struct PartCollector {
    runs: Vec<(String, Timestamp)>,
    /// A GPU is known by its UUID, and so is followed to another host.
    parts: IndexMap<String, Seen>,
    /// The part that was last seen in each slot of each host.
    slots: HashMap<(String, String), usize>,
    /// The names of the hosts in the scope.
    hosts: IndexSet<String>,
    latest: Option<(PathBuf, String)>,
    missed_by: Option<String>,
}

#[derive(Default)]
struct Seen {
    stays: Vec<Stay>,
    slot: (String, String),
    runs: Vec<usize>,
    /// For each counter, the runs that could read it, with its value.
    counts: [Vec<(usize, u64)>; COUNTERS.len()],
}

impl PartCollector {
    pub fn add(&mut self, record: &Record, machines: &[&Machine], scope: &Scope) {
        let read = Vec::from_iter(machines.iter().filter_map(|it| Some((it, it.health()?))));
        if read.is_empty() {
            return;
        }
        self.runs.push((record.name(), record.run.started));
        for (machine, (run, health)) in read {
            let (host, readings) = (machine.name, health.last());
            if scope.has_machine(machine) {
                self.hosts.insert(host.to_owned());
                self.latest = Some((record.folder.clone(), host.to_owned()));
                self.missed_by = None;
            } else if self.latest.as_ref().is_some_and(|(_, last)| last == host)
                && !is_given_fewer_gpus(run)
            {
                self.missed_by = Some(record.name());
            }
            for gpu in readings.gpus.iter().filter(|gpu| !gpu.state.is_lost) {
                let device = &gpu.device;
                let in_slot = || format!("{host} {} {:?}", device.bus_id, device.serial);
                let name = device.uuid.clone().unwrap_or_else(in_slot);
                self.see(name, host, &device.bus_id, Part::Gpu(gpu.into()), |read| match read {
                    Read::Gpu(read) => read(gpu),
                    Read::Port(_) => None,
                });
            }
            for nic in &readings.nics {
                let (label, part) = (nic.nic.label(), Part::Nic(nic.nic.label()));
                self.see(format!("{host} {label}"), host, &label, part, |read| match read {
                    Read::Port(read) => read(nic),
                    Read::Gpu(_) => None,
                });
            }
        }
    }

    fn see(
        &mut self,
        name: String,
        host: &str,
        slot: &str,
        part: Part,
        count: impl Fn(&Read) -> Option<u64>,
    ) {
        let (run, slot) = (self.runs.len() - 1, (host.to_owned(), slot.to_owned()));
        let entry = self.parts.entry(name);
        self.slots.insert(slot.clone(), entry.index());
        let (seen, last_run) = (entry.or_default(), self.runs[run].0.clone());
        // One machine can be named twice in a fleet.
        if seen.runs.last() == Some(&run) {
            return;
        }
        let earlier = seen.stays.pop_if(|_| seen.slot == slot);
        let first_run = earlier.map_or(last_run.clone(), |stay| stay.first_run);
        seen.stays.push(Stay { host: host.to_owned(), part, first_run, last_run });
        seen.slot = slot;
        seen.runs.push(run);
        for (counts, counter) in seen.counts.iter_mut().zip(&COUNTERS) {
            counts.extend(count(&counter.read).map(|count| (run, count)));
        }
    }

    /// The parts in the scope. Those that have been replaced, or are no longer read, are left out
    /// unless they are asked for.
    pub fn finish(self, scope: &Scope) -> Parts {
        let PartCollector { runs, parts, slots, hosts, latest, missed_by } = self;
        let times = Vec::from_iter(runs.iter().map(|(_, time)| *time));
        let mut gains = Vec::from_iter(parts.values().map(|_| Vec::new()));
        for (index, counter) in COUNTERS.iter().enumerate() {
            let counts = Vec::from_iter(parts.values().map(|seen| &seen.counts[index][..]));
            for (gains, gain) in gains.iter_mut().zip(counter.judge(&counts, &runs)) {
                gains.extend(gain);
            }
        }
        let mut all = Vec::new();
        for (index, (seen, gains)) in parts.into_values().zip(gains).enumerate() {
            let part = PartHistory { stays: seen.stays, gains };
            let is_in_place = slots[&seen.slot] == index;
            let is_wanted = match (scope, &part.place().part) {
                (Scope::All, _) => {
                    let own = Vec::from_iter(seen.runs.iter().map(|run| times[*run]));
                    is_in_place && !is_outlived(&own, &times)
                }
                (Scope::Host(_), _) => is_in_place && hosts.contains(&part.place().host),
                (Scope::Serial(_), Part::Gpu(gpu)) => scope.has_gpu(gpu),
                (Scope::Serial(_), _) => false,
            };
            all.extend(is_wanted.then_some(part));
        }
        Parts { all, latest, missed_by }
    }
}

impl Counter {
    /// `parts` has each part's counts, after the positions of their `runs`.
    fn judge(
        &'static self,
        parts: &[&[(usize, u64)]],
        runs: &[(String, Timestamp)],
    ) -> Vec<Option<Gain>> {
        let trends = Vec::from_iter(parts.iter().map(|counts| self.trend(counts, runs)));
        let mut rates = Vec::from_iter(trends.iter().flatten().map(|trend| trend.per_day));
        rates.sort_by(f64::total_cmp);
        let gain = |trend: Option<Trend>| {
            let Trend { size, rises, per_day: rate, latest } = trend?;
            let is_often = rises.len() >= FEWEST_RISES;
            let keeps_rising = match self.kind {
                CounterKind::Damage => is_often || size >= MUCH_DAMAGE,
                CounterKind::Errors { per_day } => {
                    let usual = median_of_others(&rates, rate).unwrap_or(0.0);
                    is_often && rate > per_day.max(TIMES_THE_OTHERS * usual)
                }
            };
            let since = runs[*rises.first()?].0.clone();
            Some(Gain { counter: self, size, latest, since, keeps_rising })
        };
        trends.into_iter().map(gain).collect()
    }

    fn trend(&self, mut counts: &[(usize, u64)], runs: &[(String, Timestamp)]) -> Option<Trend> {
        let &[_, .., (last, latest)] = counts else { return None };
        let age = |run: usize| runs[last].1.duration_since(runs[run].1).as_secs_f64() / DAY_SECONDS;
        if matches!(self.kind, CounterKind::Errors { .. }) {
            let older = counts.partition_point(|(run, _)| age(*run) > 1.0);
            counts = &counts[older.min(counts.len().saturating_sub(LATEST_RUNS))..];
        }
        // A count that has fallen was reset.
        let rises = counts.windows(2).filter(|pair| pair[1].1 > pair[0].1);
        let size = rises.clone().map(|pair| pair[1].1 - pair[0].1).fold(0, u64::saturating_add);
        let per_day = size as f64 / age(counts[0].0).max(1.0);
        Some(Trend { size, rises: rises.map(|pair| pair[0].0).collect(), per_day, latest })
    }
}

struct Trend {
    size: u64,
    /// The runs after which it rose.
    rises: Vec<usize>,
    per_day: f64,
    latest: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the first part's count keeps rising, in runs that are `hours` apart.
    fn keeps_rising(title: &str, hours: i64, parts: &[&[u64]]) -> bool {
        let time = |run| Timestamp::from_second(run as i64 * hours * 3600).unwrap();
        let runs = Vec::from_iter((0..parts[0].len()).map(|run| (run.to_string(), time(run))));
        let numbered = |counts: &&[u64]| Vec::from_iter(counts.iter().copied().enumerate());
        let parts = Vec::from_iter(parts.iter().map(numbered));
        let counter = COUNTERS.iter().find(|counter| counter.title == title).unwrap();
        let gains = counter.judge(&Vec::from_iter(parts.iter().map(Vec::as_slice)), &runs);
        gains[0].as_ref().is_some_and(|gain| gain.keeps_rising)
    }

    #[test]
    fn damage_counts_if_it_returns_or_is_large() {
        let rises = |counts| keeps_rising("remapped rows", 168, &[counts]);
        assert!(rises(&[0, 1, 1, 2, 3, 3, 3, 3, 3, 3, 3]) && rises(&[2, 42]));
        assert!(!rises(&[40, 40, 40]) && !rises(&[0, 0, 1, 1, 1, 2]));
    }

    #[test]
    fn errors_count_while_they_go_on_and_are_unlike_the_other_parts() {
        let rises = |hours, parts| keeps_rising("symbol errors", hours, parts);
        assert!(rises(24, &[&[0, 900, 1800, 2700], &[0, 0, 3, 3]]));
        assert!(rises(24, &[&[0, 900, 1800, 5, 900]]), "with a reboot");
        assert!(rises(1, &[&[0, 90, 90, 90, 180, 180, 180, 270, 270, 270]]));
        assert!(!rises(24, &[&[0, 900, 1800, 2700], &[0, 400, 800, 1200]]), "as the others do");
        assert!(!rises(168, &[&[0, 90, 180, 270]]), "slowly");
        assert!(!rises(24, &[&[0, 0, 60000, 60000]]), "once");
        assert!(!rises(24, &[&[0, 900, 1800, 2700, 2700, 2700, 2700]]), "before a repair");
    }
}
