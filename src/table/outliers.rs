//! Names the hosts that stand out in a fleet's table: by their own rows, or by the pairs they are in.

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use crate::table::gates::Finding;
use crate::table::{Better, Cell, Metric, Row, Stat, Table};
use crate::text::{count, percent};

/// The key of a table that has rows from each host.
pub const HOST: &str = "host";
/// The key of a table whose step runs across nodes.
pub const HOSTS: &str = "hosts";

/// Without a limit from the user, how much worse than its peers an outlier is.
const USUAL_LIMIT: f64 = 0.05;
/// And by how many of their standard deviations, so that a noisy figure names nobody.
const DEVIATIONS: f64 = 5.0;
/// How much better than the median a host is, to cast doubt on the others.
const FAR_AHEAD: f64 = 0.25;
/// Fewer peers than this say too little of their scatter.
const ENOUGH_FOR_SCATTER: usize = 6;
/// From the median absolute deviation to the standard deviation, for normal noise.
const MAD_TO_DEVIATION: f64 = 1.4826;

#[derive(Clone)]
pub struct Outlier {
    /// A host, or two joined by a comma for a pair that no one host explains.
    pub host: String,
    /// The fraction by which its worst figure is worse. Infinite if that is missing.
    pub size: f64,
    pub detail: String,
}

/// What is wrong with one host or pair: the worst of it, and how many other figures are behind.
struct Flaw {
    size: f64,
    detail: String,
    others: usize,
}

/// The rows that measure the same thing, by the keys that say what.
pub type Groups<'a> = IndexMap<Vec<&'a Cell>, Vec<&'a Row>, RandomState>;

impl Table {
    /// The position of the key `host` or `hosts`.
    pub fn host_key(&self) -> Option<usize> {
        self.heading.keys.iter().position(|key| [HOST, HOSTS].contains(&key.name.as_str()))
    }

    /// The keys that say what a row measures, not where. A GPU's bus ID differs between like hosts.
    pub fn common_keys(&self) -> Vec<usize> {
        let is_common = |index: &usize| {
            ![HOST, HOSTS, "bus_id"].contains(&self.heading.keys[*index].name.as_str())
        };
        (0..self.heading.keys.len()).filter(is_common).collect()
    }

    pub fn peer_groups(&self) -> Groups<'_> {
        let (mut groups, common) = (Groups::default(), self.common_keys());
        for row in self.rows.iter().filter(|row| row.samples > 0) {
            groups.entry(common.iter().map(|key| &row.keys[*key]).collect()).or_default().push(row);
        }
        groups
    }
}

/// The outliers, the worst first, and how many figures had peers. With `within`, all that is worse
/// by more counts, however noisy.
pub fn find(table: &Table, within: Option<f64>) -> (Vec<Outlier>, usize) {
    let Some(key) = table.host_key() else { return (Vec::new(), 0) };
    let is_of_pairs = table.heading.keys[key].name == HOSTS;
    let (groups, common) = (table.peer_groups(), table.common_keys());
    let (mut flaws, mut judged) = (IndexMap::<String, Flaw>::new(), 0);
    let mut note = |who: &Cell, size: f64, detail: &dyn Fn() -> String| {
        let new = || Flaw { size, detail: detail(), others: 0 };
        let worse = |flaw: &mut Flaw| {
            flaw.others += 1;
            if size > flaw.size {
                (flaw.size, flaw.detail) = (size, detail());
            }
        };
        flaws.entry(who.to_string()).and_modify(worse).or_insert_with(new);
    };
    for group in groups.values().filter(|group| group.len() > 1) {
        let at = table.heading.describe(&group[0].keys, common.iter().copied());
        let at = if at.is_empty() { at } else { format!(" at {at}") };
        for (position, metric) in table.heading.metrics.iter().enumerate() {
            let values: Vec<Option<f64>> = group.iter().map(|row| row.median(position)).collect();
            let known: Vec<f64> = values.iter().flatten().copied().collect();
            let healthy = match known.as_slice() {
                _ if metric.better.is_none() => known,
                [a, b] => vec![if metric.shortfall(*a, *b) > 0.0 { *b } else { *a }],
                _ if is_of_pairs => {
                    among_better_hosts(group, key, position, metric).unwrap_or(known)
                }
                _ => known,
            };
            let Some(usual) = Stat::Median.of(&healthy) else { continue };
            let limit =
                within.unwrap_or_else(|| USUAL_LIMIT.max(DEVIATIONS * scatter(&healthy, usual)));
            judged += group.len();
            for (row, value) in group.iter().zip(values) {
                let size = value.map_or(f64::INFINITY, |value| metric.shortfall(value, usual));
                if size > limit + 1e-12 {
                    note(&row.keys[key], size, &|| describe(metric, &at, value, usual, size));
                }
            }
        }
    }
    for (who, example, lacking) in lacking_rows(table, key, &groups) {
        let example = table.heading.describe(&example.keys, common.iter().copied());
        let rows = count(lacking, "row");
        note(who, f64::INFINITY, &|| format!("it lacks {rows} that most have, such as {example}"));
    }

    let mut outliers: Vec<Outlier> = flaws.into_iter().map(Outlier::from).collect();
    if is_of_pairs {
        outliers = blame(
            outliers,
            &table
                .rows
                .iter()
                .filter(|row| row.samples > 0)
                .map(|row| row.keys[key].to_string())
                .collect(),
        );
    }
    outliers.sort_by(|a, b| b.size.total_cmp(&a.size));
    (outliers, judged)
}

impl From<(String, Flaw)> for Outlier {
    fn from((host, Flaw { size, detail, others }): (String, Flaw)) -> Outlier {
        let more = if others > 0 {
            format!(" (and {})", count(others, "more figure"))
        } else {
            String::new()
        };
        Outlier { host, size, detail: detail + &more }
    }
}

/// The figures of the pairs within the better half of the hosts. The median of all pairs is no
/// measure, as a few bad hosts are in most of them: two of four are in five of six.
fn among_better_hosts(
    group: &[&Row],
    key: usize,
    position: usize,
    metric: &Metric,
) -> Option<Vec<f64>> {
    let pair = |row: &&Row| Some((row.keys[key].to_string(), row.median(position)?));
    let pairs: Vec<(String, f64)> = group.iter().filter_map(pair).collect();
    let mut of_host: IndexMap<&str, Vec<f64>> = IndexMap::new();
    for (hosts, value) in &pairs {
        hosts.split(',').for_each(|host| of_host.entry(host).or_default().push(*value));
    }
    let sign = if metric.better == Some(Better::Higher) { -1.0 } else { 1.0 };
    let rank = |(host, values): (_, Vec<f64>)| Some((host, sign * Stat::Mean.of(&values)?));
    let mut ranked: IndexMap<&str, f64> = of_host.into_iter().filter_map(rank).collect();
    ranked.sort_by(|_, a, _, b| a.total_cmp(b));
    ranked.truncate(ranked.len().div_ceil(2).max(2));
    let within =
        pairs.iter().filter(|(hosts, _)| hosts.split(',').all(|it| ranked.contains_key(it)));
    Some(within.map(|(_, value)| *value).collect()).filter(|all: &Vec<f64>| !all.is_empty())
}

/// A warning of the host that is furthest ahead of the median, if that is so far that most may be slow.
pub fn far_ahead(table: &Table) -> Option<String> {
    let key = table.host_key()?;
    let mut best: Option<(f64, &Row, &Metric)> = None;
    for group in table.peer_groups().values().filter(|group| group.len() > 2) {
        for (position, metric) in table.heading.metrics.iter().enumerate() {
            let known = || group.iter().filter_map(|row| Some((*row, row.median(position)?)));
            let values: Vec<f64> = known().map(|(_, value)| value).collect();
            let Some(usual) = Stat::Median.of(&values) else { continue };
            let limit = FAR_AHEAD.max(DEVIATIONS * scatter(&values, usual));
            for (row, value) in known() {
                let lead = -metric.shortfall(value, usual);
                if lead > best.map_or(limit, |best| best.0.max(limit)) {
                    best = Some((lead, row, metric));
                }
            }
        }
    }
    let (lead, row, metric) = best.filter(|_| table.heading.keys[key].name == HOST)?;
    let lead = if lead.is_finite() { percent(lead) } else { "far".to_owned() };
    Some(format!(
        "{}: {} is {lead} better than the median, so most hosts may be slow; `assert` sets a floor",
        table.name_of(row),
        metric.name
    ))
}

/// The values' standard deviation as a fraction of `usual`, unmoved by the outliers themselves.
fn scatter(values: &[f64], usual: f64) -> f64 {
    let distances: Vec<f64> = values.iter().map(|value| (value - usual).abs()).collect();
    let typical = Stat::Median.of(&distances).filter(|_| values.len() >= ENOUGH_FOR_SCATTER);
    typical
        .map(|mad| MAD_TO_DEVIATION * mad / usual.abs())
        .filter(|part| part.is_finite())
        .unwrap_or(0.0)
}

fn describe(metric: &Metric, at: &str, value: Option<f64>, usual: f64, size: f64) -> String {
    let how = match value.map(|value| metric.show(value)) {
        None => "missing, beside".to_owned(),
        Some(value) if size.is_infinite() => format!("{value}, beside"),
        Some(value) if metric.better.is_none() => format!("{value}, {} off", percent(size)),
        Some(value) => format!("{value}, {} worse than", percent(size)),
    };
    format!("{}{at} is {how} its peers' {}", metric.name, metric.show(usual))
}

/// Each host that has not failed but lacks rows that most have, as one that has lost a GPU does.
fn lacking_rows<'a>(
    table: &'a Table,
    key: usize,
    groups: &Groups<'a>,
) -> Vec<(&'a Cell, &'a Row, usize)> {
    let mut is_whole: IndexMap<&Cell, bool, RandomState> = IndexMap::default();
    table
        .rows
        .iter()
        .for_each(|row| *is_whole.entry(&row.keys[key]).or_insert(true) &= row.is_ok());
    is_whole.retain(|_, is_whole| *is_whole);
    let mut lacking: IndexMap<&Cell, (&Row, usize)> = IndexMap::new();
    for group in groups.values().filter(|group| 2 * group.len() > is_whole.len()) {
        let present: IndexSet<&Cell, RandomState> =
            group.iter().map(|row| &row.keys[key]).collect();
        for host in is_whole.keys().filter(|host| !present.contains(*host)) {
            lacking.entry(host).or_insert((group[0], 0)).1 += 1;
        }
    }
    lacking.into_iter().map(|(host, (example, rows))| (host, example, rows)).collect()
}

/// Hosts that explain the pairs in `bad`, each with the positions of its bad pairs and the number of
/// all its pairs. A host does if it is in at least two, and they are most of its pairs.
pub fn common_hosts<'a>(
    bad: &[&'a str],
    all: &IndexSet<String>,
) -> Vec<(&'a str, Vec<usize>, usize)> {
    let mut totals: IndexMap<&str, usize> = IndexMap::new();
    all.iter()
        .flat_map(|pair| pair.split(','))
        .for_each(|host| *totals.entry(host).or_default() += 1);
    let mut own: IndexMap<&str, Vec<usize>> = IndexMap::new();
    for (index, pair) in bad.iter().enumerate() {
        pair.split(',').for_each(|host| own.entry(host).or_default().push(index));
    }
    own.sort_by_cached_key(|_, pairs| std::cmp::Reverse(pairs.len()));
    let (mut found, mut is_explained) = (Vec::new(), vec![false; bad.len()]);
    for (host, pairs) in own {
        // Its pairs with a host that is already blamed say nothing of it.
        let open = pairs.iter().filter(|pair| !is_explained[**pair]).count();
        if open >= 2 && 2 * open > totals[host] - (pairs.len() - open) {
            pairs.iter().for_each(|pair| is_explained[*pair] = true);
            found.push((host, pairs, totals[host]));
        }
    }
    found
}

/// Puts the hosts that slow pairs have in common in place of those pairs.
fn blame(slow: Vec<Outlier>, all: &IndexSet<String>) -> Vec<Outlier> {
    let common = common_hosts(&slow.iter().map(|pair| pair.host.as_str()).collect::<Vec<_>>(), all);
    let of_host = |(host, pairs, total): &(&str, Vec<usize>, usize)| {
        let worst =
            pairs.iter().map(|pair| &slow[*pair]).max_by(|a, b| a.size.total_cmp(&b.size))?;
        let detail = format!(
            "{} of its {total} pairs are slow; in {}, {}",
            pairs.len(),
            worst.host,
            worst.detail
        );
        Some(Outlier { host: host.to_string(), size: worst.size, detail })
    };
    let is_explained = |pair: &&Outlier| {
        pair.host.split(',').any(|own| common.iter().any(|(host, ..)| own == *host))
    };
    common
        .iter()
        .filter_map(of_host)
        .chain(slow.iter().filter(|pair| !is_explained(pair)).cloned())
        .collect()
}

/// The gate that no host is worse than its peers by more than `within`. None if none has a peer.
pub fn gate(outliers: &[Outlier], judged: usize, within: f64) -> Option<Finding> {
    (judged > 0 || !outliers.is_empty()).then(|| Finding {
        gate: format!("each host within {} of its peers", percent(within)),
        judged,
        misses: outliers.iter().map(|each| format!("{}: {}", each.host, each.detail)).collect(),
    })
}

#[cfg(test)]
mod tests;
