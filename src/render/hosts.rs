//! What a run across a fleet says of its hosts: which failed, which stand out, and how they differ.

use console::style;
use indexmap::{IndexMap, IndexSet};

use super::Format;
use super::tables::View;
use crate::hostlist::brief;
use crate::machine::gpu::Throttle;
use crate::machine::telemetry::Sample;
use crate::record::differences::{self, Kind};
use crate::record::{Host, Record, Run};
use crate::table::outliers::{self, HOSTS};
use crate::table::{Cell, Row, Stat, Table};
use crate::text::{self, count};

/// How many hosts or causes of one kind are spelt out, and how many lines about each.
const MOST_LISTED: usize = 10;
const MOST_DETAILS: usize = 6;
/// A terminal gets a longer table in brief.
const MOST_ROWS: usize = 64;

/// The outliers' names, the worst first, each with a line for every table in which it stands out.
fn outliers(tables: &[Table]) -> IndexMap<&str, Vec<String>> {
    let mut all: Vec<_> = tables
        .iter()
        .flat_map(|table| table.outliers.iter().map(move |one| (table, one)))
        .collect();
    all.sort_by(|a, b| b.1.size.total_cmp(&a.1.size));
    let mut named: IndexMap<&str, Vec<String>> = IndexMap::new();
    for (table, outlier) in all {
        named.entry(&outlier.host).or_default().push(format!(
            "{}: {}",
            table.heading.name(),
            outlier.detail
        ));
    }
    named
}

/// Each cause of failure, with the hosts that have it.
fn failures(record: &Record) -> IndexMap<String, IndexSet<&str>> {
    let mut all: IndexMap<String, IndexSet<&str>> = IndexMap::new();
    for host in &record.hosts {
        let of_steps = host.run().into_iter().flat_map(Run::failures);
        for (id, cause) in of_steps.filter(|(id, _)| !id.variables.contains_key(HOSTS)) {
            all.entry(format!("{}: {cause}", id.step)).or_default().insert(&host.name);
        }
        if let Some(cause) = &host.failure {
            all.entry(cause.clone()).or_default().insert(&host.name);
        }
    }
    all
}

/// A line for each way in which steps across nodes went wrong, after the hosts that failed pairs have
/// in common. A step that did not run is named only if no host's failure explains it.
fn failures_across(record: &Record, is_explained: bool) -> Vec<(String, String)> {
    let runs = || record.hosts.iter().filter_map(Host::run);
    let not_run = runs().flat_map(|run| &run.faults).filter(|_| !is_explained);
    let all = runs()
        .flat_map(Run::failures)
        .chain(not_run.map(|fault| (&fault.id, fault.reason.as_str())));
    let mut causes: IndexMap<(&str, String), &str> = IndexMap::new();
    for (id, cause) in all {
        causes.extend(
            id.variables.get(HOSTS).map(|hosts| ((id.step.as_str(), hosts.to_string()), cause)),
        );
    }
    let mut lines = Vec::new();
    for step in causes.keys().map(|(step, _)| *step).collect::<IndexSet<_>>() {
        let bad: Vec<&str> =
            causes.keys().filter(|(own, _)| *own == step).map(|(_, hosts)| &**hosts).collect();
        let ran = runs().flat_map(|run| &run.executions).filter(|each| each.id.step == step);
        let ran = ran.filter_map(|each| Some(each.id.variables.get(HOSTS)?.to_string()));
        let tried: IndexSet<String> =
            ran.chain(bad.iter().map(|hosts| hosts.to_string())).collect();
        let cause = |hosts: &str| causes[&(step, hosts.to_owned())];
        // If all have failed, no host is to blame more than another.
        let common =
            if bad.len() < tried.len() { outliers::common_hosts(&bad, &tried) } else { Vec::new() };
        for (host, pairs, total) in &common {
            let first = bad[pairs[0]];
            let detail = format!(
                "{step}: {} of its {total} pairs failed; in {first}: {}",
                pairs.len(),
                cause(first)
            );
            lines.push((host.to_string(), detail));
        }
        let others = bad.iter().filter(|hosts| {
            !hosts.split(',').any(|own| common.iter().any(|(host, ..)| own == *host))
        });
        let mut by_cause: IndexMap<&str, Vec<&str>> = IndexMap::new();
        others.for_each(|hosts| by_cause.entry(cause(hosts)).or_default().push(hosts));
        for (cause, groups) in by_cause {
            let hosts: IndexSet<&str> = groups.iter().flat_map(|hosts| hosts.split(',')).collect();
            let pairs = if groups.len() > 1 {
                format!(" in {} pairs", groups.len())
            } else {
                String::new()
            };
            lines.push((brief(hosts), format!("{step}{pairs}: {cause}")));
        }
    }
    lines
}

/// Prints a run's tables. For a fleet, the outliers and the failed hosts come first.
pub fn print(record: &Record, tables: &[Table], view: &View) -> crate::error::Result<()> {
    let lines = lead(record, tables);
    if !lines.is_empty() {
        super::say(lines.join("\n") + "\n");
    }
    view.print(in_brief(tables, view).as_deref().unwrap_or(tables))
}

/// The outliers and the failed hosts, with what sets each apart.
fn lead(record: &Record, tables: &[Table]) -> Vec<String> {
    let (failed, odd) = (failures(record), outliers(tables));
    let is_usual = |host: &&Host| host.is_ok() && !odd.contains_key(host.name.as_str());
    let usual = typical(&record.hosts.iter().filter(is_usual).collect::<Vec<_>>());
    let unlike = |name: &str| {
        let run = record.hosts.iter().find(|host| host.name == name).and_then(Host::run);
        run.zip(usual)
            .filter(|(_, (other, _))| *other != name)
            .map(|(run, usual)| unlike(run, usual))
            .unwrap_or_default()
    };
    let mut of_failures: Vec<(String, Vec<String>)> = Vec::new();
    for (cause, hosts) in &failed {
        let differences = if hosts.len() == 1 { unlike(hosts[0]) } else { Vec::new() };
        of_failures
            .push((brief(hosts.iter().copied()), [vec![cause.clone()], differences].concat()));
    }
    for (hosts, cause) in failures_across(record, !failed.is_empty()) {
        of_failures.push((hosts.clone(), [vec![cause], unlike(&hosts)].concat()));
    }
    let of_outliers = odd.iter().enumerate().map(|(index, (host, details))| {
        let differences = if index < MOST_LISTED { unlike(host) } else { Vec::new() };
        (host.to_string(), [cut(details.clone(), 3), differences].concat())
    });

    let mut lines = Vec::new();
    for (word, entries) in
        [(style("outlier").yellow(), of_outliers.collect()), (style("failed ").red(), of_failures)]
    {
        let word = word.for_stderr().bold();
        for (hosts, details) in entries.iter().take(MOST_LISTED) {
            lines.push(format!("{word} {}", style(text::printable(hosts)).for_stderr().bold()));
            lines.extend(details.iter().map(|detail| format!("    {}", text::printable(detail))));
        }
        lines.extend(
            (entries.len() > MOST_LISTED)
                .then(|| format!("{word} and {} more", entries.len() - MOST_LISTED)),
        );
    }
    lines
}

fn cut(mut lines: Vec<String>, most: usize) -> Vec<String> {
    if lines.len() > most + 1 {
        let more = lines.split_off(most).len();
        lines.push(format!("and {more} more"));
    }
    lines
}

/// A host whose machine is of the most common kind, to hold the others against.
fn typical<'a>(healthy: &[&'a Host]) -> Option<(&'a str, &'a Run)> {
    let mut kinds: IndexMap<String, (usize, &Host)> = IndexMap::new();
    for (host, run) in healthy.iter().filter_map(|host| Some((host, host.run()?))) {
        let facts = ["gpu.name", "gpu.count", "gpu.driver", "cpu.model", "host.kernel"];
        kinds
            .entry(format!("{:?}", facts.map(|name| run.facts.get(name))))
            .or_insert((0, host))
            .0 += 1;
    }
    let (_, host) = kinds.values().rev().max_by_key(|(hosts, _)| *hosts)?;
    Some((&host.name, host.run()?))
}

/// How a host differs from a healthy one: in its state while measured, then in what it is made of.
fn unlike(run: &Run, (name, usual): (&str, &Run)) -> Vec<String> {
    let line = |what: &str, own: &str, other: &str| {
        format!(
            "differs: {what} is {}, and on {name} {}",
            text::shorten(own, 80),
            text::shorten(other, 80)
        )
    };
    let mut lines: Vec<String> = Vec::new();
    for ((what, own, least), (_, other, _)) in readings(run).into_iter().zip(readings(usual)) {
        if let Some((own, other)) =
            own.zip(other).filter(|(own, other)| (own - other).abs() >= least)
        {
            let (what, unit) = what.split_once(" in ").unwrap_or((what, ""));
            lines.push(line(what, &format!("{own:.0} {unit}"), &format!("{other:.0} {unit}")));
        }
    }
    let [own, other] = [run, usual].map(throttling);
    lines.extend((own != other).then(|| line("GPU throttling", &own, &other)));
    for difference in differences::between(usual, run) {
        // A build's bytes differ with its place, and a host that failed early has looked at less.
        let is_telling = match (difference.kind, &difference.old, &difference.new) {
            (Kind::Program, ..) => false,
            (Kind::Fact, ..) => !["host.name", "GPU UUIDs"].contains(&difference.what.as_str()),
            (Kind::Variable, ..) if !difference.what.contains(" of ") => true,
            (_, old, new) => old.is_some() && new.is_some(),
        };
        let [own, other] =
            [&difference.new, &difference.old].map(|value| value.as_deref().unwrap_or("absent"));
        lines.extend(is_telling.then(|| line(&difference.what, own, other)));
    }
    cut(lines, MOST_DETAILS)
}

/// Each reading's name and unit, its value, and the least difference that is worth a word.
fn readings(run: &Run) -> [(&'static str, Option<f64>, f64); 4] {
    let telemetry = || run.executions.iter().map(|execution| &execution.telemetry);
    let over_gpus = |stat: Stat, read: fn(&Sample) -> Option<f64>| {
        let mut by_device: IndexMap<usize, Vec<f64>> = IndexMap::new();
        for trace in telemetry().flat_map(|telemetry| &telemetry.gpus) {
            by_device
                .entry(trace.device)
                .or_default()
                .extend(trace.samples.iter().filter_map(read));
        }
        stat.of(&by_device
            .values()
            .filter_map(|values| Stat::Median.of(values))
            .collect::<Vec<_>>())
    };
    let others: Vec<f64> = telemetry().filter_map(|each| each.other_cpu_cores).collect();
    [
        ("the slowest GPU's clock in MHz", over_gpus(Stat::Min, |sample| sample.clock_mhz), 50.0),
        (
            "the slowest GPU's memory clock in MHz",
            over_gpus(Stat::Min, |sample| sample.memory_clock_mhz),
            50.0,
        ),
        (
            "the hottest GPU's temperature in °C",
            over_gpus(Stat::Max, |sample| sample.temperature_c),
            10.0,
        ),
        ("the load of other processes in CPUs", Stat::Median.of(&others), 1.5),
    ]
}

fn throttling(run: &Run) -> String {
    let traces = run.executions.iter().flat_map(|execution| &execution.telemetry.gpus);
    let reasons = traces.flat_map(|trace| &trace.throttle).map(|reason| match reason {
        Throttle::PowerCap => "power cap",
        Throttle::Thermal => "thermal",
        Throttle::HardwareSlowdown => "hardware slowdown",
        Throttle::PowerBrake => "power brake",
        Throttle::Other(bit) => bit,
    });
    let reasons = Vec::from_iter(reasons.collect::<std::collections::BTreeSet<_>>());
    if reasons.is_empty() { "none".to_owned() } else { reasons.join(", ") }
}

/// `64 hosts (outlier: n07; failed: n[11-12])`, for a run's last line.
pub fn summary(record: &Record, tables: &[Table]) -> String {
    let failed: IndexSet<&str> = failures(record).into_values().flatten().collect();
    let failed =
        record.hosts.iter().map(|host| host.name.as_str()).filter(|name| failed.contains(name));
    let (pairs, odd): (Vec<&str>, Vec<&str>) =
        outliers(tables).into_keys().partition(|name| name.contains(','));
    let lists =
        [("outlier", brief(odd)), ("slow pair", pairs.join(" ")), ("failed", brief(failed))];
    let named = lists.iter().filter(|(_, hosts)| !hosts.is_empty());
    let named: Vec<String> =
        named.map(|(word, hosts)| format!("{word}: {}", text::shorten(hosts, 200))).collect();
    let named = if named.is_empty() { String::new() } else { format!(" ({})", named.join("; ")) };
    text::printable(&(count(record.hosts.len(), "host") + &named))
}

/// The tables as a terminal should show them, if some are too long for one: the median of all hosts,
/// then the rows of the outliers and the rows that failed.
fn in_brief(tables: &[Table], view: &View) -> Option<Vec<Table>> {
    let is_plain = view.format == Format::Table && !view.samples && view.table.is_none();
    let long_key = |table: &Table| table.host_key().filter(|_| table.rows.len() > MOST_ROWS);
    let shorten =
        |table: &Table| long_key(table).map_or_else(|| table.clone(), |key| shortened(table, key));
    (is_plain && console::user_attended() && tables.iter().any(|table| long_key(table).is_some()))
        .then(|| tables.iter().map(shorten).collect())
}

fn shortened(table: &Table, key: usize) -> Table {
    let common = table.common_keys();
    let median = |group: &Vec<&Row>| {
        let mut row = Row { samples: group.len(), status: "ok".to_owned(), ..group[0].clone() };
        (0..row.keys.len())
            .filter(|at| !common.contains(at))
            .for_each(|at| row.keys[at] = Cell::Missing);
        row.keys[key] = Cell::Text("(median)".into());
        for (metric, values) in row.values.iter_mut().enumerate() {
            *values = group.iter().filter_map(|row| row.median(metric)).collect();
        }
        row
    };
    let is_named = |row: &&Row| {
        let hosts = row.keys[key].to_string();
        let is_own = |name: &str| hosts == name || hosts.split(',').any(|host| host == name);
        !row.is_ok() || table.outliers.iter().take(MOST_LISTED).any(|outlier| is_own(&outlier.host))
    };
    let named = table.rows.iter().filter(is_named).take(MOST_ROWS).cloned();
    let mut short = Table {
        rows: table.peer_groups().values().map(median).chain(named).collect(),
        ..table.clone()
    };
    short.notes.push(format!(
        "this is the median over hosts, and rows that stand out; `pipe show --table {}` prints all {}",
        table.heading.name(),
        count(table.rows.len(), "row")
    ));
    short
}
