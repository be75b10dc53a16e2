//! What differed between two runs, other than their figures: the likely causes of a change.

mod difference;
mod files_read;
mod inventory;
mod software;
mod traits;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use crate::model::{Cell, HOST, Run, StepId};
use crate::record::Record;
use difference::Rank;
pub use difference::{Difference, Kind, Subject};
use software::Recorded;
use traits::{HOST_NAME, TAGS_OF, Traits};

/// The differences between two runs on one machine each, the likeliest cause first. Only recipes that
/// both have count, unless each has just one.
pub fn between(old: &Run, new: &Run) -> Vec<Difference> {
    between_fleets(&[old], &[new], None)
}

/// The same for records, of which either may be a fleet's, with what their builds have read.
pub fn between_records(old: &Record, new: &Record) -> Vec<Difference> {
    with_files_read(old, new, None)
}

/// What may explain a change in one recipe's figures: its own differences first, then the machine's.
pub fn in_recipe(old: &Record, new: &Record, recipe: &str) -> Vec<Difference> {
    let mut all = with_files_read(old, new, Some(recipe));
    // A program's bytes follow from its source, and so say something only if nothing else does.
    if has_other_source(&all) {
        all.retain(|it| it.kind == Kind::Fact || it.subject != Subject::Identity);
    }
    all.sort_by_key(|difference| difference.kind != Kind::Source);
    all
}

fn has_other_source(all: &[Difference]) -> bool {
    all.iter().any(|difference| difference.kind == Kind::Source)
}

fn with_files_read(old: &Record, new: &Record, only: Option<&str>) -> Vec<Difference> {
    let runs = [old.runs(), new.runs()];
    let mut all = between_fleets(&runs[0], &runs[1], only);
    let recipes = Vec::from_iter(compared_recipes(runs[0][0], runs[1][0], only));
    all.extend(files_read::between(old, new, &recipes, !has_other_source(&all)));
    all.extend(inventory::moved_gpus(old, new));
    fold_lone_packages(&mut all);
    all.sort_by_key(|difference| difference.rank);
    all
}

/// Two machines can differ in hundreds of packages that the measurement has no use for.
fn fold_lone_packages(all: &mut Vec<Difference>) {
    const MOST_BY_NAME: usize = 5;
    let is_lone = |it: &Difference| {
        it.kind == Kind::Package
            && it.rank > Rank::Software
            && (it.old.is_none() || it.new.is_none())
    };
    if all.iter().filter(|it| is_lone(it)).count() <= MOST_BY_NAME {
        return;
    }
    let lone = Vec::from_iter(all.extract_if(.., |it| is_lone(it)));
    let list = |version: fn(&Difference) -> &Option<String>| {
        let entry = |it: &Difference| {
            Some(format!("{} {}", it.what.strip_prefix("package ")?, version(it).as_ref()?))
        };
        Some(lone.iter().filter_map(entry).join(", ")).filter(|list| !list.is_empty())
    };
    let (old, new) = (list(|it| &it.old), list(|it| &it.new));
    let what = format!("{} packages that only one side has", lone.len());
    all.push(Difference { what, old, new, rank: Rank::Surroundings, ..lone[0].clone() });
}

/// The names of the recipes whose differences count.
fn compared_recipes<'a>(old: &'a Run, new: &'a Run, only: Option<&str>) -> IndexSet<&'a String> {
    let [old, new] =
        [old, new].map(|run| IndexSet::<_>::from_iter(run.recipes.iter().map(|it| &it.name)));
    if old.len() == 1 && new.len() == 1 {
        return &old | &new;
    }
    old.intersection(&new).copied().filter(|name| only.is_none_or(|only| *name == only)).collect()
}

fn between_fleets(old: &[&Run], new: &[&Run], only: Option<&str>) -> Vec<Difference> {
    let compared = compared_recipes(old[0], new[0], only);
    let has_several = compared.len() > 1 && old[0].recipes.len() > 1;
    let recipes = new.iter().flat_map(|run| &run.recipes);
    let derived: Vec<&String> = recipes.flat_map(|recipe| &recipe.derived).collect();
    let recorded = Recorded::by_both(old, new);
    let mut all = inventory::between(old, new);
    let [old, new] = [old, new].map(|runs| {
        let mut traits = Traits::default();
        for run in runs {
            traits.add_machine(run);
            for recipe in run.recipes.iter().filter(|one| compared.contains(&one.name)) {
                let suffix =
                    if has_several { format!(" in {}", recipe.name) } else { String::new() };
                traits.add_recipe(run, recipe, &suffix, &derived);
                // The recipes of a suite load the same libraries, and each is to be listed once.
                software::add(&mut traits, run, &recipe.name, &recorded);
            }
        }
        traits
    });
    all.extend(old.differences_to(&new));
    // Another commit has other tags as a matter of course.
    let moved_steps = all.iter().filter_map(|it| it.what.strip_prefix("commit of "));
    let their_tags = Vec::from_iter(moved_steps.map(|step| format!("{TAGS_OF}{step}")));
    all.retain(|it| !their_tags.contains(&it.what));
    all.sort_by_cached_key(|it| {
        // These come in the order in which they were seen, which is chance.
        let is_seen = matches!(it.kind, Kind::Program | Kind::Package | Kind::Library);
        (it.rank, it.kind, is_seen.then(|| it.what.clone()))
    });
    all
}

/// For `--by KEY`: the commit behind each of the key's values, or how each host is unlike the one
/// that is the baseline.
pub fn along(record: &Record, key: &str, baseline: Option<&str>) -> Vec<Difference> {
    let mut values: IndexMap<String, Run> = IndexMap::new();
    if key == HOST {
        let hosts = record.hosts.iter();
        values.extend(hosts.filter_map(|h| Some((h.name.clone(), h.record.as_ref()?.run.clone()))));
    }
    let points = record.run.specs().flat_map(|spec| {
        let at = spec.heading.keys.iter().position(|each| each.name == key);
        spec.points.iter().filter_map(move |point| point.keys.get(at?))
    });
    let moves_a_source = record.run.sources.iter().any(|each| each.id.variables.contains_key(key));
    for value in points.filter(|value| moves_a_source && **value != Cell::Missing) {
        let is_own = |id: &StepId| id.variables.get(key) == Some(value);
        values.entry(value.to_string()).or_insert_with(|| {
            let sources = record.run.sources.iter().filter(|source| is_own(&source.id));
            let (recipes, sources) = (record.run.recipes.clone(), sources.cloned().collect());
            Run { recipes, sources, ..Run::default() }
        });
    }
    let first = baseline.map_or(Some(0), |name| values.get_index_of(name));
    let Some((_, old)) = first.and_then(|first| values.shift_remove_index(first)) else {
        return Vec::new();
    };
    let of_value = |(value, new): (String, Run)| {
        let own = between(&old, &new).into_iter().filter(|each| each.what != HOST_NAME);
        own.map(move |each| Difference { what: format!("{} at {key}={value}", each.what), ..each })
    };
    values.into_iter().flat_map(of_value).collect()
}
