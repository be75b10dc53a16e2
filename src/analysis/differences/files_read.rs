//! What differs among the files that the builds of two records have read.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::difference::{Difference, Kind, Rank, Subject};
use crate::record::{Record, files_read};
use crate::text;

/// More files than this in one folder are one difference.
const MOST_BY_NAME: usize = 3;
/// As in `/usr/include/c++`. The folders below are not told apart.
const FOLDER_DEPTH: usize = 3;

/// The hashes of each file. It has several if a fleet's hosts differ in it.
type Hashes = BTreeMap<String, BTreeSet<String>>;

fn load(record: &Record, recipes: &[&String]) -> Hashes {
    let hosts = record.hosts.iter().filter_map(|host| host.record.as_ref());
    let mut all = Hashes::new();
    for own in hosts.chain([record]) {
        for (path, hash) in recipes.iter().flat_map(|recipe| files_read::load(&own.folder, recipe))
        {
            all.entry(path).or_default().insert(hash);
        }
    }
    all
}

/// With another source a build reads other files, so then only those count that both have read.
pub fn between(
    old: &Record,
    new: &Record,
    recipes: &[&String],
    has_same_sources: bool,
) -> Vec<Difference> {
    let sides = [old, new].map(|record| load(record, recipes));
    if sides.iter().any(Hashes::is_empty) {
        return Vec::new();
    }
    // A build that was not watched has read files of which the record knows nothing.
    let mut builds = [old, new].into_iter().flat_map(Record::runs).flat_map(|run| &run.builds);
    let are_whole = has_same_sources && builds.all(|build| build.unwatched.is_none());
    let [old, new] = &sides;
    let mut by_folder: BTreeMap<&str, Vec<&String>> = BTreeMap::new();
    for path in BTreeSet::from_iter(old.keys().chain(new.keys())) {
        let is_in_both = old.contains_key(path) && new.contains_key(path);
        if old.get(path) != new.get(path) && (is_in_both || are_whole) {
            by_folder.entry(folder_of(path)).or_default().push(path);
        }
    }
    let mut differences = Vec::new();
    let mut add = |what, rank, [old, new]: [Option<String>; 2]| {
        differences.push(Difference {
            kind: Kind::File,
            subject: Subject::Work,
            rank,
            what,
            old,
            new,
        })
    };
    for (folder, paths) in by_folder {
        // A static library becomes a part of the program.
        let (archives, others): (Vec<_>, Vec<_>) =
            paths.into_iter().partition(|path| path.ends_with(".a"));
        for (paths, rank) in [(archives, Rank::Toolchain), (others, Rank::Surroundings)] {
            if paths.len() > MOST_BY_NAME {
                let what =
                    format!("{} in {folder}, read by builds", text::count(paths.len(), "file"));
                add(what, rank, [old, new].map(|side| names(side, &paths)));
                continue;
            }
            for path in paths {
                let hashes = [old, new].map(|side| Some(side.get(path)?.iter().join(", ")));
                add(format!("{path}, read by a build"), rank, hashes);
            }
        }
    }
    differences
}

fn folder_of(path: &str) -> &str {
    let end = path.match_indices('/').take(FOLDER_DEPTH + 1).last().map_or(0, |(at, _)| at);
    &path[..end.max(1).min(path.len())]
}

/// The names of those of the files that one side has read.
fn names(side: &Hashes, paths: &[&String]) -> Option<String> {
    let own = paths.iter().filter(|path| side.contains_key(**path));
    let names = Vec::from_iter(own.filter_map(|path| path.rsplit('/').next()));
    (!names.is_empty()).then(|| names.join(", "))
}
