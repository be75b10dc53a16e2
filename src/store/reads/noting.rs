//! Turns the traces of a build that has just ended into its [`Reads`].

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::Path;

use indexmap::IndexMap;

use super::entries;
use super::ignored::Ignored;
use super::listing::{Listing, Words};
use super::{Content, Read, Reads, Search, State, can_be_run};
use crate::error::Result;
use crate::files;
use crate::process::stop;
use crate::process::tracer::{Access, Use, Version, Written};
use crate::store::{Store, fingerprint};
use crate::text::AnyPath;

/// A larger file is hashed only if the build has opened it.
const HUGE_BYTES: u64 = 256 << 20;
/// How much of a build's own file is searched for words.
const MOST_TEXT_BYTES: u64 = 1 << 20;

/// What is known of a build's commands.
#[derive(Default)]
pub struct Observed {
    pub accesses: Vec<Access>,
    /// Its own files and its commands, in which it may name what it wants from a folder that it lists.
    pub own_files: Vec<AnyPath>,
    pub texts: Vec<String>,
    /// The variables that it ran with.
    pub variables: BTreeMap<String, String>,
}

impl Observed {
    /// The value of a variable, if the build had it from the caller.
    fn callers(&self, name: &str) -> Option<String> {
        std::env::var(name).ok().filter(|value| self.variables.get(name) == Some(value))
    }

    pub fn into_reads(self, store: &Store) -> Result<Reads> {
        let path = self.callers("PATH");
        let ignored = Ignored::new(&self.variables, &store.folders());
        let mut accesses: IndexMap<&Path, &Access> = IndexMap::new();
        for access in self.accesses.iter().filter(|it| !ignored.holds(it) && !is_by_product(it)) {
            let known = accesses.entry(&access.path).or_insert(access);
            if access.usage > known.usage {
                *known = access;
            }
        }
        let used: HashSet<&Path> = (accesses.values().filter(|access| access.found.is_some()))
            .flat_map(|access| access.path.ancestors().chain(access.real.ancestors()))
            .collect();

        let mut reads =
            Reads { home: self.callers("HOME").filter(|home| home != "/"), ..Reads::default() };
        let is_listed = |access: &Access| {
            access.usage > Use::LookedAt && matches!(access.found, Some(Version::Folder { .. }))
        };
        if accesses.values().any(|access| is_listed(access)) {
            self.add_words(&mut reads.words);
        }
        let can_list_plugins = used.iter().any(|path| path.ends_with("importlib/metadata"));
        reads.words.takes_plugins = accesses.keys().any(|path| path.ends_with("entry_points.txt"))
            // With no package to look into, the search for plugins leaves no other sign.
            || can_list_plugins && !used.iter().any(|path| entries::has_ending(path, &["dist-info"]));
        for access in accesses.values() {
            stop::check()?;
            let mut state = state_now(access, store);
            if let State::Folder(listing) = &mut state
                && is_listed(access)
            {
                let is_search_place = entries::is_search_place(access, &self.variables);
                *listing =
                    Some(Listing::take(access, is_search_place, &used, &ignored, &mut reads.words));
            }
            let is_linked = access.found.is_some() && access.real != access.path;
            let real = is_linked.then(|| access.real.clone());
            let may_go = access.written.is_some()
                || access.usage == Use::LookedAt && ignored.leads_to_path(&access.path);
            reads.paths.push(Read { path: access.path.clone(), real, state, may_go });
        }
        reads.search = path.map(|path| search(path, accesses.keys().copied()));
        Ok(reads)
    }

    fn add_words(&self, words: &mut Words) {
        let of_files =
            self.own_files.iter().flat_map(|path| files::read_start(path, MOST_TEXT_BYTES));
        for text in of_files.filter(|text| !text.contains('\0')).chain(self.texts.iter().cloned()) {
            words.add_text(&text);
        }
    }
}

/// A file that the build has written, and that says nothing of its result. If a log or a tool's database
/// counted, each build would outdate the others.
fn is_by_product(access: &Access) -> bool {
    match access.written {
        None => false,
        Some(_) if entries::is_code(&access.path) => false,
        Some(_) if access.usage == Use::LookedAt => true,
        Some(Written::Changed) => entries::is_log_or_database(&access.path),
        Some(Written::Created) => false,
    }
}

fn state_now(access: &Access, store: &Store) -> State {
    let path = &*access.path;
    let state = match fs::metadata(path) {
        Err(_) => State::Absent,
        Ok(folder) if folder.is_dir() => State::Folder(None),
        Ok(file) => {
            let is_hashed = access.usage > Use::LookedAt || file.len() < HUGE_BYTES;
            let hash = (is_hashed && file.is_file()).then(|| store.fingerprints.hash(path).ok());
            State::File {
                content: hash.flatten().map_or(Content::size_and_time(&file), Content::Sha256),
                is_executable: can_be_run(&file),
                stamp: fingerprint::settled_stamp(&file),
            }
        }
    };
    if Version::at(path) == access.found { state } else { State::Unsteady }
}

fn search<'a>(path: String, used: impl Iterator<Item = &'a Path>) -> Search {
    let folders: HashSet<&Path> = Search::folders(&path).collect();
    let in_folders =
        used.filter(|used| used.parent().is_some_and(|folder| folders.contains(folder)));
    let mut programs = BTreeMap::new();
    for name in in_folders.filter_map(|used| used.file_name()?.to_str()) {
        let find = || Some(Search::find(&path, name)?.canonicalize().ok()?.into());
        programs.entry(name.to_owned()).or_insert_with(find);
    }
    Search { path, programs }
}
