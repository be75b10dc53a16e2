//! The record of a run across a fleet: each host's own record, and the tables that join them.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};

use super::{Execution, Fault, Host, HostEnd, Record, Run, StepId, file_part, judge};
use crate::error::Exit;
use crate::hostlist::brief;
use crate::table::gates::Finding;
use crate::table::outliers::{self, HOST, HOSTS, Outlier};
use crate::table::{Cell, Point, Spec, Table};
use crate::text::count;

pub const INCOMPLETE: &str = "incomplete";
/// How many different warnings stand under a table.
const MOST_WARNINGS: usize = 12;

pub fn host_folder(record: &Path, host: &str) -> PathBuf {
    record.join("hosts").join(file_part(host))
}

impl Host {
    /// `fleet` is the run of the record in `folder`.
    pub(super) fn open(end: &HostEnd, fleet: &Run, folder: &Path) -> Host {
        let folder = host_folder(folder, &end.name);
        let opened = Record::open_alone(&folder);
        let is_whole = opened.as_ref().is_ok_and(|record| !record.is_incomplete());
        let is_cut_short = !is_whole && end.exit.is_none_or(|exit| exit > 128);
        let of_job =
            fleet.job.as_ref().and_then(|job| job.failure.as_ref()).filter(|_| is_cut_short);
        let failure = match (&end.failure, of_job, &opened) {
            (Some(own), Some(job), _) => Some(format!("{job} ({own})")),
            (Some(cause), ..) | (_, Some(cause), _) => Some(cause.clone()),
            (.., Err(error)) if !is_cut_short => Some(error.headline()),
            _ => None,
        };
        Host { name: end.name.clone(), record: opened.ok(), failure }
    }

    pub fn run(&self) -> Option<&Run> {
        self.record.as_ref().map(|record| &record.run)
    }

    pub fn has_run(&self, recipe: &str) -> bool {
        self.run().is_some_and(|run| run.recipes.iter().any(|own| own.name == recipe))
    }

    /// Whether it has done all that it had to, whatever the figures.
    pub fn is_ok(&self) -> bool {
        let is_ok = |run: &Run| {
            matches!(run.exit, Some(0 | 3))
                && run.faults.is_empty()
                && run.failures().next().is_none()
        };
        self.failure.is_none() && self.run().is_some_and(is_ok)
    }

    /// Why it lacks results, unless it has run to its end.
    fn shortcoming(&self) -> Option<&str> {
        let is_whole = self.record.as_ref().is_some_and(|record| !record.is_incomplete());
        self.failure.as_deref().or((!is_whole).then_some(INCOMPLETE))
    }

    fn spec_like(&self, other: &Spec) -> Option<(&Run, &Spec)> {
        let is_it = |spec: &&Spec| {
            spec.heading.recipe == other.heading.recipe && spec.heading.step == other.heading.step
        };
        self.run().and_then(|run| Some((run, run.specs().find(is_it)?)))
    }
}

impl Spec {
    /// The position of the key `hosts`, if the table's step runs across nodes.
    pub(super) fn hosts_key(&self) -> Option<usize> {
        self.heading.keys.iter().position(|key| key.name == HOSTS)
    }
}

impl Record {
    pub fn is_of_fleet(&self) -> bool {
        self.run.job.is_some() || !self.hosts.is_empty()
    }

    /// The exit status that the hosts, the job and these tables call for.
    pub fn fleet_exit(&self, tables: &[Table]) -> Exit {
        let ends = &self.run.hosts;
        let all_gave = |exit: &Exit| ends.iter().all(|end| end.exit == Some(exit.code()));
        match [Exit::Usage, Exit::Lacking].into_iter().find(all_gave) {
            _ if ends.is_empty() || self.run.job.iter().any(|job| job.failure.is_some()) => {
                Exit::Failed
            }
            Some(refusal) => refusal,
            None if self.hosts.iter().all(Host::is_ok) => judge(tables),
            None => Exit::Failed,
        }
    }

    /// The tables of all hosts as one, each judged by its gates and for outliers.
    pub(super) fn fleet_tables(&self, within: Option<f64>) -> Vec<Table> {
        let mut specs: IndexMap<String, Vec<&Spec>> = IndexMap::new();
        for spec in self.hosts.iter().filter_map(Host::run).flat_map(Run::specs) {
            specs.entry(spec.heading.name()).or_default().push(spec);
        }
        let rank =
            |spec: &Spec| self.run.recipes.iter().position(|r| r.name == spec.heading.recipe);
        let mut specs: Vec<&Spec> = specs.values().map(|all| most_common(all)).collect();
        specs.sort_by_key(|spec| rank(spec));
        let mut is_judged = false;
        let mut tables: Vec<Table> = Vec::new();
        for spec in specs {
            let mut table = match spec.hosts_key() {
                Some(key) => self.table_across(spec, key, within),
                None => self.table_by_host(spec, within),
            };
            let own = spec.gates.peers.as_ref().filter(|peers| peers.over == HOST);
            let limit = within.into_iter().chain(own.map(|peers| peers.within)).reduce(f64::min);
            let (found, judged) = outliers::find(&table, limit);
            table.outliers.extend(found);
            table.warnings.extend(outliers::far_ahead(&table));
            let gate = limit.and_then(|limit| outliers::gate(&table.outliers, judged, limit));
            is_judged |= gate.is_some() || !spec.gates.references.is_empty();
            let unjudged = own.map(|peers| Finding {
                gate: format!(
                    "each host within {} of its peers",
                    crate::text::percent(peers.within)
                ),
                judged: 0,
                misses: vec!["nothing to judge: no two hosts have the same row".to_owned()],
            });
            table.findings.extend(gate.or(unjudged));
            tables.push(table);
        }
        if let (Some(last), Some(within), false) = (tables.last_mut(), within, is_judged) {
            let mut finding = Finding::without_references(within);
            finding.misses[0] += ", and no host or pair has a peer";
            last.findings.push(finding);
        }
        tables
    }

    fn table_by_host(&self, usual: &Spec, within: Option<f64>) -> Table {
        let failed_row = |why: &str| {
            let point =
                Point { point: 0, keys: vec![Cell::Missing; usual.heading.keys.len()], repeat: 1 };
            Table::new(&Spec { points: vec![point], ..usual.clone() }, &[], &|_| why.to_owned())
        };
        let (mut parts, mut absent) = (Vec::new(), Vec::new());
        let (mut notes, mut warnings) = (Said::new(), Said::new());
        for host in &self.hosts {
            let mut table = match (host.spec_like(usual), host.shortcoming()) {
                (Some((run, spec)), _) if spec.heading == usual.heading => run.table(spec, within),
                (Some(_), _) => failed_row("its table has other columns than most hosts'"),
                (None, Some(why)) if host.run().is_none() => failed_row(why),
                (None, _) => {
                    absent.push(host);
                    continue;
                }
            };
            explain(&mut table, host.failure.as_deref());
            for (said, all) in
                [(&mut table.notes, &mut notes), (&mut table.warnings, &mut warnings)]
            {
                said.drain(..).for_each(|text| all.entry(text).or_default().push(&host.name));
            }
            parts.push((Cell::Text(host.name.as_str().into()), table));
        }
        let present = parts.len();
        let mut table = Table::stack(HOST, parts).expect("some host has the table");
        // The others tell of one host's state, which its own record shows.
        notes.retain(|_, hosts| 2 * hosts.len() > present);
        table.notes.extend(notes.into_keys());
        table.warnings = by_hosts(warnings);
        let left_out = |host: &Host| {
            let why = host.run().and_then(|run| run.left_out.get(&usual.heading.recipe));
            let why = why.map_or("its steps are left out there", String::as_str);
            let detail = format!("it lacks this table, which others have: {why}");
            Outlier { host: host.name.clone(), size: f64::INFINITY, detail }
        };
        if absent.len() <= present {
            table.outliers.extend(absent.into_iter().map(left_out));
        }
        table
    }

    /// A point's executions are in its leader's record. If that lacks the point, another host tells why.
    fn table_across(&self, usual: &Spec, key: usize, within: Option<f64>) -> Table {
        let positions: HashMap<&str, usize> =
            self.hosts.iter().map(|host| &*host.name).zip(0..).collect();
        let members = |point: &Point| -> Vec<usize> {
            point.keys[key]
                .to_string()
                .split(',')
                .filter_map(|name| positions.get(name).copied())
                .collect()
        };
        let owns = self.hosts.iter().map(|host| host.spec_like(usual));
        let owns: Vec<_> =
            owns.map(|own| own.filter(|(_, spec)| spec.heading == usual.heading)).collect();
        let mut points: Vec<(Vec<usize>, usize, &Point)> = Vec::new();
        for (index, own) in owns.iter().enumerate() {
            for point in own.iter().flat_map(|(_, spec)| &spec.points) {
                let members = members(point);
                if members.iter().find(|member| owns[**member].is_some()) == Some(&index) {
                    points.push((members, index, point));
                }
            }
        }
        points.sort_by(|a, b| a.0.cmp(&b.0));

        let mut spec = Spec { points: Vec::new(), ..usual.clone() };
        let mut joined = Run { options: self.run.options.clone(), ..Run::default() };
        let mut numbers = HashMap::new();
        for (point, (members, teller, own)) in points.into_iter().enumerate() {
            numbers.insert((teller, own.point), point);
            spec.points.push(Point { point, ..own.clone() });
            let failed = members.iter().map(|member| &self.hosts[*member]);
            if let Some(reason) = failed
                .filter_map(|host| Some(format!("{}: {}", host.name, host.failure.as_ref()?)))
                .next()
            {
                let id = StepId {
                    recipe: spec.heading.recipe.clone(),
                    step: spec.from.clone(),
                    point,
                    ..StepId::default()
                };
                joined.faults.push(Fault { id, reason, blocked: true });
            }
        }
        let explained: HashSet<usize> = joined.faults.iter().map(|fault| fault.id.point).collect();
        for (index, (run, own)) in
            owns.iter().enumerate().filter_map(|(index, own)| Some((index, (*own)?)))
        {
            let renumber = |id: &StepId| {
                let is_own = id.recipe == own.heading.recipe && id.step == own.from;
                Some(StepId {
                    point: *numbers.get(&(index, id.point)).filter(|_| is_own)?,
                    ..id.clone()
                })
            };
            let execution =
                |each: &Execution| renumber(&each.id).map(|id| Execution { id, ..each.clone() });
            joined.executions.extend(run.executions.iter().filter_map(execution));
            let faults = run
                .faults
                .iter()
                .filter_map(|each| renumber(&each.id).map(|id| Fault { id, ..each.clone() }));
            joined.faults.extend(faults.filter(|fault| !explained.contains(&fault.id.point)));
        }
        let mut table = joined.table(&spec, within);
        table.warnings.extend(self.unlike_variable().map(|name| {
            format!("${name} differs between the hosts, but all tasks get that of their first host")
        }));
        table
    }

    /// A variable that bears on performance and is not the same on all hosts.
    fn unlike_variable(&self) -> Option<&String> {
        let all = || self.hosts.iter().filter_map(Host::run).map(|run| &run.variables);
        let first = all().next()?;
        let differs = |name: &&String| all().any(|own| own.get(*name) != first.get(*name));
        let names: IndexSet<&String> = all().flat_map(IndexMap::keys).collect();
        names.into_iter().filter(|name| !name.ends_with("_VISIBLE_DEVICES")).find(differs)
    }
}

/// The spec whose columns most hosts have. A majority, if there is one, outlasts all the others.
fn most_common<'a>(specs: &[&'a Spec]) -> &'a Spec {
    let vote = |(leading, lead): (&'a Spec, usize), spec: &&'a Spec| match lead {
        0 => (*spec, 1),
        _ if spec.heading == leading.heading => (leading, lead + 1),
        _ => (leading, lead - 1),
    };
    specs.iter().fold((specs[0], 0), vote).0
}

/// Gives the rows that a host never finished the reason for that.
fn explain(table: &mut Table, failure: Option<&str>) {
    for row in &mut table.rows {
        if let (Some(start), Some(failure)) = (row.status.strip_suffix(INCOMPLETE), failure) {
            row.status = format!("{start}{failure}");
        }
    }
}

/// Each note or warning, with the hosts that have it.
type Said<'a> = IndexMap<String, Vec<&'a str>>;

fn by_hosts(warnings: Said) -> Vec<String> {
    let line =
        |(text, hosts): (&String, &Vec<&str>)| format!("{}: {text}", brief(hosts.iter().copied()));
    let more = warnings
        .len()
        .checked_sub(MOST_WARNINGS + 1)
        .map(|more| format!("{} are in the hosts' own records", count(more + 1, "more warning")));
    warnings.iter().take(MOST_WARNINGS).map(line).chain(more).collect()
}
