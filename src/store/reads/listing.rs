//! Decides whether a new or lost entry in a folder that a build has listed would change that build.
//!
//! Python, cmake and make list a folder and then look for a name in the list, which no system call
//! shows. If every new entry counted there, any package that is installed would cause a rebuild. So in
//! a search place one counts if the build took all entries of its kind, or may have been looking for
//! its name. In any other folder, all but clutter counts.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::Metadata;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Change;
use super::entries::{self, LOOKED_UP, SOURCES, ending};
use super::ignored::Ignored;
use crate::files::{self, PYTHON_CACHE};
use crate::process::tracer::{Access, Use};
use crate::store::fingerprint;
use crate::text::AnyPath;

/// Stands for the ending of any pattern.
const ANY: &str = "*";

#[derive(Clone, Serialize, Deserialize)]
pub struct Listing {
    /// While this is the same, so are the entries.
    stamp: Option<String>,
    entries: BTreeSet<u32>,
    /// The entries that it did not use, but whose names alone may have decided something.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    noticed: Vec<AnyPath>,
    /// The build used every entry, as `cp -r` does.
    is_all_used: bool,
    /// The endings of which it used every entry, as `*.c` does.
    used_endings: Vec<String>,
    /// Unrelated packages may be installed in it.
    is_search_place: bool,
}

/// Words as short hashes, which give no secret away.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Words {
    hashes: BTreeSet<u32>,
    /// The build has asked Python for the entry points of all packages.
    pub takes_plugins: bool,
}

fn short_hash(bytes: &[u8]) -> u32 {
    let [a, b, c, d, ..] = *blake3::hash(bytes).as_bytes();
    u32::from_le_bytes([a, b, c, d])
}

fn pattern_hash(ending: &str) -> u32 {
    short_hash(format!("*.{ending}").as_bytes())
}

/// The name by which a build would ask for an entry: `numa` for `libnuma.so.1`, `yaml` for `yaml.py`
/// and `boost` for `Boost-1.74.0`.
fn plain_name(entry: &OsStr) -> String {
    let name = entry.to_string_lossy().to_lowercase();
    let name = name.split(['.', '-']).next().unwrap_or_default();
    name.strip_prefix("lib").filter(|rest| !rest.is_empty()).unwrap_or(name).to_owned()
}

fn entries_of(folder: &Path) -> impl Iterator<Item = PathBuf> {
    files::list(folder).filter(|entry| !entry.ends_with(PYTHON_CACHE))
}

fn name_hash(entry: &Path) -> u32 {
    short_hash(entry.file_name().unwrap_or_default().as_encoded_bytes())
}

impl Words {
    pub fn add_text(&mut self, text: &str) {
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
        for word in HashSet::<&str>::from_iter(words) {
            self.add_name(word.as_ref());
        }
        for rest in text.split("/*").skip(1) {
            let ending = rest
                .strip_prefix('.')
                .and_then(|rest| rest.split(|c: char| !c.is_alphanumeric()).next());
            self.hashes.extend([ending.unwrap_or_default(), ANY].map(pattern_hash));
        }
    }

    /// Whether the text has `/*.ENDING`, or for no ending a plain `/*`.
    fn has_pattern(&self, ending: &str) -> bool {
        self.hashes.contains(&pattern_hash(ending))
    }

    fn add_name(&mut self, name: &OsStr) {
        self.hashes.insert(short_hash(plain_name(name).as_bytes()));
    }

    /// Whether a search of the build's could end at this entry of a search place.
    fn would_find(&self, entry: &Path) -> bool {
        // The word `cmake` asks for nothing in `lib/cmake`.
        if entries::is_part_of_prefix(entry) && entry.is_dir() && !entry.is_symlink() {
            return entries_of(entry).any(|inner| self.would_find(&inner));
        }
        self.has_name_of(entry)
            || entries::is_run_at_start(entry)
            || self.takes_plugins && entries::has_plugins(entry)
    }

    fn has_name_of(&self, path: &Path) -> bool {
        let name = plain_name(path.file_name().unwrap_or_default());
        !name.is_empty() && self.hashes.contains(&short_hash(name.as_bytes()))
    }
}

impl Listing {
    /// `used` has all paths that the build found, and the folders above them. The names of the entries
    /// among them join `words`, as one of the same name in another folder could take their place.
    pub fn take(
        folder: &Access,
        is_search_place: bool,
        used: &HashSet<&Path>,
        ignored: &Ignored,
        words: &mut Words,
    ) -> Listing {
        let settled = folder.path.metadata().ok().filter(|_| folder.gained.is_empty());
        let stamp = settled.as_ref().and_then(fingerprint::settled_stamp);
        let gained = HashSet::<&Path>::from_iter(folder.gained.iter().map(|path| &**path));
        let (mut hashes, mut by_ending, mut unused) =
            (BTreeSet::new(), BTreeMap::new(), Vec::new());
        for entry in entries_of(&folder.path).filter(|entry| !gained.contains(&**entry)) {
            hashes.insert(name_hash(&entry));
            let name = entry.file_name().unwrap_or_default();
            let is_used = used.contains(&*entry) || used.contains(&*folder.real.join(name));
            if is_used {
                words.add_name(name);
            }
            if is_used || !ignored.has_tree_of(&entry) {
                *by_ending.entry(ending(&entry)).or_insert(true) &= is_used;
                unused.extend((!is_used).then_some(entry));
            }
        }
        let has_unused = by_ending.values().any(|is_used| !is_used);
        let was_taken = |ending: &Option<String>| match ending {
            _ if folder.usage != Use::Searched => true,
            Some(ending) if LOOKED_UP.contains(&ending.as_str()) => words.has_pattern(ending),
            // A number is the version of a library.
            Some(ending) => ending.parse::<u32>().is_err(),
            None => words.has_pattern(""),
        };
        by_ending.retain(|ending, is_used| *is_used && was_taken(ending));
        // An empty folder shows nothing of what is wanted from it.
        let is_asked_for = words.has_name_of(&folder.path)
            && (folder.usage != Use::Searched || words.has_pattern(ANY));
        let is_all_used =
            if hashes.is_empty() { is_asked_for } else { !has_unused && !by_ending.is_empty() };
        let mut listing = Listing {
            stamp,
            entries: hashes,
            noticed: Vec::new(),
            is_all_used,
            used_endings: by_ending.into_keys().flatten().collect(),
            is_search_place,
        };
        unused.retain(|entry| listing.would_take(entry, words));
        let names = unused.iter().filter_map(|entry| entry.file_name());
        listing.noticed = names.map(|name| PathBuf::from(name).into()).collect();
        listing
    }

    /// The first entry that the folder has gained or lost, and that the build might care for.
    pub fn change(&self, folder: &Path, now: &Metadata, words: &Words) -> Option<Change> {
        if self.stamp == Some(fingerprint::stamp(now)) {
            return None;
        }
        let new = entries_of(folder).filter(|entry| !self.entries.contains(&name_hash(entry)));
        let new = new.filter(|entry| self.would_take(entry, words)).min();
        let noticed = self.noticed.iter().map(|name| folder.join(&**name));
        let lost = || noticed.filter(|entry| entry.symlink_metadata().is_err()).min();
        new.map(Change::New).or_else(|| lost().map(Change::Gone))
    }

    fn would_take(&self, entry: &Path, words: &Words) -> bool {
        let ending = ending(entry);
        if self.is_all_used || ending.as_ref().is_some_and(|it| self.used_endings.contains(it)) {
            return true;
        }
        if self.is_search_place {
            return entries::has_ending(entry, &SOURCES) || words.would_find(entry);
        }
        !entries::is_clutter(entry)
            || words.has_name_of(entry)
            || ending.is_some_and(|it| words.has_pattern(&it))
    }
}
