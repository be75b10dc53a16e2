//! Proposals for JSON: a row for each item of a list, or for each document.

use indexmap::IndexSet;
use itertools::Itertools;
use serde_json::Value as Json;

use super::names::{Names, Title, is_unit};
use super::{Proposal, ProposedMetric, Repeats, SampleLine, telling};
use crate::table::extract::field_name;

/// Fewer than of a table, as programs put far more in their JSON.
const MOST_METRICS: usize = 6;
const DEEPEST: usize = 3;
/// How many items are searched for members that the first lacks.
const ITEMS_SEARCHED: usize = 200;
/// Objects that hold what a program was told, and not what it found.
const SETTINGS: [&str; 5] = ["options", "config", "params", "parameters", "settings"];

pub fn proposals(log: &[SampleLine], names: &Names) -> Vec<Proposal> {
    let opens = |line: &&SampleLine| line.text.starts_with(['{', '[']);
    let documents_from = |first: &SampleLine| {
        let rest = log[first.number - 1..].iter().map(|line| line.text).join("\n");
        let documents = serde_json::Deserializer::from_str(&rest).into_iter::<Json>();
        let has_members = |json: &Json| json.is_object() || json[0].is_object();
        let documents: Vec<Json> = documents.map_while(Result::ok).filter(has_members).collect();
        (!documents.is_empty()).then_some((first.number, documents))
    };
    let Some((line, documents)) = log.iter().filter(opens).take(20).find_map(documents_from) else {
        return Vec::new();
    };
    let lists = leaves(&documents[0], &[]).into_iter().filter(|(_, list)| list[0].is_object());
    let escaped = |name: &&str| format!("/{}", name.replace('~', "~0").replace('/', "~1"));
    let mut pointers: Vec<String> =
        lists.map(|(path, _)| path.iter().map(escaped).collect()).collect();
    pointers.extend(documents[0].is_object().then(String::new));
    let mut proposals = Vec::new();
    for pointer in pointers {
        let mut items = Vec::new();
        for found in documents.iter().filter_map(|document| document.pointer(&pointer)) {
            match found {
                Json::Array(list) => items.extend(list),
                one => items.push(one),
            }
        }
        let layout = format!("{{ json = {} }}", toml::Value::from(pointer.as_str()));
        let proposal = propose_for_items(&items, names.clone());
        proposals.push(Proposal { layout, lines: vec![line], ..proposal });
    }
    proposals.retain(|proposal| !proposal.metrics.is_empty());
    proposals
}

/// All that is not an object below `json`, each with the names that lead to it.
fn leaves<'a>(json: &'a Json, path: &[&'a str]) -> Vec<(Vec<&'a str>, &'a Json)> {
    match json {
        Json::Object(_) if path.len() == DEEPEST => Vec::new(),
        Json::Object(members) => members
            .iter()
            .flat_map(|(name, member)| leaves(member, &[path, &[name.as_str()]].concat()))
            .collect(),
        leaf => vec![(path.to_vec(), leaf)],
    }
}

fn at<'a>(item: &'a Json, path: &[&str]) -> Option<&'a Json> {
    path.iter().try_fold(item, Json::get)
}

/// A member that looks like a result.
struct Candidate<'a> {
    path: Vec<&'a str>,
    title: Title,
    weight: f64,
    is_in_all: bool,
}

fn propose_for_items(items: &[&Json], mut names: Names) -> Proposal {
    let all_leaves = items.iter().take(ITEMS_SEARCHED).flat_map(|item| leaves(item, &[]));
    let mut paths: IndexSet<Vec<&str>> = all_leaves.map(|(path, _)| path).collect();
    let filter = paths.iter().find_map(|path| without_percentages(items, path));
    paths.retain(|path| path.first().is_some_and(|first| names.allows(&field_name(first))));
    let (mut results, mut others) = (Vec::new(), Vec::new());
    for path in paths {
        let cells: Vec<String> =
            items.iter().filter_map(|item| at(item, &path)).map(Json::to_string).collect();
        let is_name =
            |item: &&Json| at(item, &path).is_some_and(|leaf| leaf.is_string() || leaf.is_i64());
        match candidate(items, &path, &cells) {
            Some(candidate) => results.push(candidate),
            None if path.len() == 1 && items.iter().all(is_name) => others.push((path, cells)),
            None => {}
        }
    }
    results.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    if results.iter().any(|result| result.title.unit.is_some()) {
        results.retain(|result| result.title.better().is_some());
    }
    results.truncate(MOST_METRICS);

    // A name is a key also if there is only one item.
    let name = others.iter().position(|(path, _)| path[0] == "name");
    others[..name.map_or(0, |name| name + 1)].rotate_right(usize::from(name.is_some()));
    let cells: Vec<&[String]> = others.iter().map(|(_, cells)| &cells[..]).collect();
    let (mut keys, is_unique) = telling(&cells, items.len());
    if name.is_some() && keys.first() != Some(&0) {
        keys.insert(0, 0);
    }
    let mut proposal =
        Proposal { repeats: Repeats::unless(is_unique), filter, ..Proposal::default() };
    let title_of = |path: &[&str]| Title { words: field_name(&path.join(" ")), ..Title::default() };
    proposal.keys = keys.iter().map(|at| names.give(&title_of(&others[*at].0), "")).collect();
    for Candidate { path, title, weight, is_in_all } in results {
        let name = names.give(&title_of(&path), "value");
        let mut value = expression_for(&path, &names);
        let (parents, unit) = (&path[..path.len() - 1], title.unit.as_deref());
        let has_unit =
            |item: &&Json| at(item, parents).is_some_and(|it| it["unit"].as_str() == unit);
        if unit.is_some() && items.iter().any(has_unit) {
            let place = expression_for(&[parents, &["unit"]].concat(), &names);
            proposal.fields.push((format!("{name}_unit"), format!("{place} | default(none)")));
        }
        if !is_in_all {
            value += " | default(none)";
        }
        proposal.score += if is_unique { weight } else { weight / 2.0 };
        let value = (value != name).then_some(value);
        proposal.metrics.push(ProposedMetric { name, title, value });
    }
    proposal
}

/// How a recipe reads the member at `path`.
fn expression_for(path: &[&str], names: &Names) -> String {
    let mut value = field_name(path[0]);
    for member in &path[1..] {
        if field_name(member) == *member && names.allows(member) {
            value += &format!(".{member}");
        } else {
            value += &format!("[{}]", Json::from(*member));
        }
    }
    value
}

fn candidate<'a>(items: &[&Json], path: &[&'a str], cells: &[String]) -> Option<Candidate<'a>> {
    let (last, parents) = path.split_last()?;
    let texts: Vec<&str> = cells.iter().map(String::as_str).collect();
    let is_in_all = cells.len() == items.len();
    // A member named by a number is one bin of a histogram.
    if texts.iter().all(|text| text.parse() == Ok(0.0))
        || !last.starts_with(char::is_alphabetic)
        || parents.iter().any(|parent| SETTINGS.contains(parent))
        || !is_in_all && !parents.is_empty()
    {
        return None;
    }
    let own = Title::parse(last);
    let parent = at(items.iter().find(|item| at(item, path).is_some())?, parents)?;
    let unit = unit_among(parent, last, &own);
    // `lat_ns.mean` is a time, though `mean` does not say so.
    let mut title = if own.better().is_some() { own } else { Title::parse(&path.join(" ")) };
    title.unit = unit.or(title.unit);
    let weight = title.weight(&texts);
    // Of `bw`, `bw_min` and `bw_max`, the plainest.
    let words = title.words.split('_').count().min(2);
    let is_extreme = matches!(title.words.rsplit('_').next(), Some("min" | "max"));
    let doubts = (words + 2 * usize::from(is_extreme)) as f64 / 10.0;
    let path = path.to_vec();
    (weight >= 1.0).then_some(Candidate { path, title, weight: weight - doubts, is_in_all })
}

/// A member's unit, as the others of its object tell it.
fn unit_among(object: &Json, member: &str, title: &Title) -> Option<String> {
    let kind = member.rsplit('_').next().filter(|kind| object.get(kind).is_none());
    let mut places = vec![format!("{member}_unit")];
    places.extend(kind.map(|kind| format!("{kind}_unit")));
    if member == "value" || title.is_statistic() || title.better().is_some() && title.unit.is_none()
    {
        places.push("unit".to_owned());
    }
    if let Some(unit) =
        places.iter().find_map(|name| object.get(name)?.as_str().filter(|it| is_unit(it)))
    {
        return Some(unit.to_owned());
    }
    // Where a rate is one over the mean, the statistics are seconds.
    let mean = object.get("mean")?.as_f64()?;
    let is_inverse =
        |json: &Json| json.as_f64().is_some_and(|rate| (rate * mean - 1.0).abs() < 1e-6);
    let (rate, _) = object
        .as_object()?
        .iter()
        .find(|(name, json)| Title::parse(name).better().is_some() && is_inverse(json))?;
    if member == rate {
        Some("ops/s".to_owned())
    } else {
        title.is_statistic().then(|| "s".to_owned())
    }
}

/// A `where` that leaves out the items whose member `path` says that their figures are ratios.
fn without_percentages(items: &[&Json], path: &[&str]) -> Option<String> {
    let [name] = path else { return None };
    let mut units = items.iter().filter_map(|item| item.get(name)?.as_str());
    let unit = units.find(|unit| ["%", "percent", "percentage"].contains(unit))?;
    let is_in_all = items.iter().all(|item| item.get(name).is_some_and(|own| own == unit));
    (name.ends_with("_unit") && !is_in_all)
        .then(|| format!("{} | default('') != '{unit}'", field_name(name)))
}
