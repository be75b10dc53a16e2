//! Proposals for JSON: a row for each item of a list, or for each document.

use serde_json::Value as Json;

use super::names::{Names, Title};
use super::{Line, Metric, Proposal, telling};
use crate::table::extract::field_name;

/// Fewer than of a table, as programs put far more in their JSON.
const MOST_METRICS: usize = 6;
const DEEPEST: usize = 3;

pub fn proposals(log: &[Line], names: &Names) -> Vec<Proposal> {
    let opens = |line: &&Line| line.text.starts_with(['{', '[']);
    let documents_from = |first: &Line| {
        let rest: Vec<&str> = log[first.number - 1..].iter().map(|line| line.text).collect();
        let rest = rest.join("\n");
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
    let proposal = |pointer: String| {
        let found = documents.iter().filter_map(|document| document.pointer(&pointer));
        let items = found.flat_map(|found| match found {
            Json::Array(items) => items.iter().collect(),
            one => vec![one],
        });
        let layout = format!("{{ json = {} }}", toml::Value::from(pointer.as_str()));
        Proposal {
            layout,
            lines: vec![line],
            ..of_items(&items.collect::<Vec<_>>(), names.clone())
        }
    };
    pointers.into_iter().map(proposal).filter(|found| !found.metrics.is_empty()).collect()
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

fn of_items(items: &[&Json], mut names: Names) -> Proposal {
    let (mut results, mut others) = (Vec::new(), Vec::new());
    for (path, leaf) in leaves(items[0], &[]) {
        let at = |item: &&Json| Some(path.iter().try_fold(*item, Json::get)?.to_string());
        let cells: Option<Vec<String>> = items.iter().map(at).collect();
        let Some(cells) = cells.filter(|_| names.allows(&field_name(path[0]))) else { continue };
        let texts: Vec<&str> = cells.iter().map(String::as_str).collect();
        let own = Title::of(path[path.len() - 1]);
        // `lat_ns.mean` is a time, though `mean` does not say so.
        let title = if own.better().is_some() { own } else { Title::of(&path.join(" ")) };
        // A member named by a number is one bin of a histogram.
        let is_unused = texts.iter().all(|text| text.parse() == Ok(0.0))
            || !path[path.len() - 1].starts_with(char::is_alphabetic);
        match title.weight(&texts) {
            weight if weight >= 1.0 && !is_unused => {
                // Of `bw`, `bw_min` and `bw_max`, the plainest.
                let words = title.words.split('_').count().min(2);
                let is_extreme = matches!(title.words.rsplit('_').next(), Some("min" | "max"));
                let doubts = words + 2 * usize::from(is_extreme);
                results.push((weight - doubts as f64 / 10.0, path, title));
            }
            _ if path.len() == 1 && (leaf.is_string() || leaf.is_i64()) => {
                others.push((path, cells))
            }
            _ => {}
        }
    }
    results.sort_by(|a, b| b.0.total_cmp(&a.0));
    results.truncate(MOST_METRICS);

    let cells: Vec<&[String]> = others.iter().map(|(_, cells)| &cells[..]).collect();
    let (keys, is_unique) = telling(&cells, items.len());
    let mut proposal = Proposal { is_pooled: !is_unique, ..Proposal::default() };
    let title_of = |path: &[&str]| Title { words: field_name(&path.join(" ")), unit: None };
    proposal.keys = keys.iter().map(|at| names.give(&title_of(&others[*at].0), "")).collect();
    for (weight, path, title) in results {
        let name = names.give(&title_of(&path), "value");
        let member = |name: &&str| match field_name(name) == *name && names.allows(name) {
            true => format!(".{name}"),
            false => format!("[{}]", Json::from(*name)),
        };
        let value = field_name(path[0]) + &path[1..].iter().map(member).collect::<String>();
        proposal.score += if is_unique { weight } else { weight / 2.0 };
        proposal.metrics.push(Metric { value: (value != name).then_some(value), name, title });
    }
    proposal
}
