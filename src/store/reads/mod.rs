//! What a build has used outside the store. It is reused only while all of that is as it was.

mod entries;
mod ignored;
mod listing;
mod noting;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::fingerprint::{self, Fingerprints};
use crate::model::Tool;
use crate::text::{self, AnyPath};
use listing::{Listing, Words};
pub use noting::Observed;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reads {
    /// In the order of their first use.
    paths: Vec<Read>,
    /// The words by which it may have chosen among the entries of the folders that it listed.
    words: Words,
    /// Absent if the step sets its own PATH, which its key then covers.
    search: Option<Search>,
    /// The caller's home folder. Another user's files would take the place of those in it.
    home: Option<String>,
    /// The compilers and build tools that it ran.
    pub tools: Vec<Tool>,
    /// Why this is not all that it used.
    pub unwatched: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Read {
    path: AnyPath,
    /// Where it led, if it has a link in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    real: Option<AnyPath>,
    state: State,
    /// It counts only while it exists: a file that the build has written, or a link on the way to a folder of the PATH.
    /// But a program that it has installed must stay.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    may_go: bool,
}

#[derive(Clone, Serialize, Deserialize)]
enum State {
    Absent,
    Folder(Option<Listing>),
    File {
        content: Content,
        is_executable: bool,
        /// While this is the same, so is the content.
        stamp: Option<String>,
    },
    /// It changed while the build ran, so nobody knows what the build saw.
    Unsteady,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Content {
    Sha256(String),
    /// For a file that cannot be read, and a huge one that the build has not opened.
    SizeAndTime(u64, i64),
}

/// The caller's PATH, and the real file that it gave for each name that was used in one of its folders.
#[derive(Clone, Serialize, Deserialize)]
struct Search {
    path: String,
    programs: BTreeMap<String, Option<AnyPath>>,
}

/// One thing that is no longer as a build found it.
pub enum Change {
    Content(PathBuf),
    Gone(PathBuf),
    New(PathBuf),
    Link { path: PathBuf, target: PathBuf },
    Program { name: String, now: Option<PathBuf> },
}

impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let shown = |path: &Path| text::printable(&without_dots(path).to_string_lossy());
        match self {
            Change::Content(path) => write!(out, "{} changed", shown(path)),
            Change::Gone(path) => write!(out, "{} is gone", shown(path)),
            Change::New(path) => write!(out, "{} is new", shown(path)),
            Change::Link { path, target } => {
                write!(out, "{} now leads to {}", shown(path), shown(target))
            }
            Change::Program { name, now: Some(now) } => {
                write!(out, "the PATH now gives {} for {name}", shown(now))
            }
            Change::Program { name, now: None } => write!(out, "{name} is no longer on the PATH"),
        }
    }
}

/// gcc names its own files by way of `../../..`.
fn without_dots(path: &Path) -> PathBuf {
    let last = path.ancestors().find(|above| above.ends_with(".."));
    let plain =
        last.and_then(|last| Some(last.canonicalize().ok()?.join(path.strip_prefix(last).ok()?)));
    plain.as_deref().unwrap_or(path).components().collect()
}

impl Reads {
    /// All that differs here and now. The work is done as the items are taken.
    pub fn changes<'a>(
        &'a self,
        fingerprints: &'a Fingerprints,
    ) -> impl Iterator<Item = Change> + 'a {
        let of_programs = self.search.iter().flat_map(Search::changes);
        let of_paths = self.paths.iter().filter_map(|read| read.change(&self.words, fingerprints));
        let in_other_home =
            self.in_present_home().filter_map(|read| read.change(&self.words, fingerprints));
        // A file that was read under two names, by way of a link, has changed once.
        let mut changed = std::collections::HashSet::new();
        of_programs.chain(of_paths).chain(in_other_home).filter(move |change| match change {
            Change::Content(path) => changed.insert(path.canonicalize().unwrap_or(path.clone())),
            _ => true,
        })
    }

    /// Why the build would be made again, in a few words.
    pub fn why_stale(&self, fingerprints: &Fingerprints) -> Option<String> {
        let mut all = self.changes(fingerprints).map(|change| change.to_string()).unique();
        let first = all.next()?;
        let more = all.count();
        let (others, ending) = (text::count(more, "other path"), if more == 1 { "s" } else { "" });
        Some(if more == 0 { first } else { format!("{first}, and {others} differ{ending}") })
    }

    /// A hash that is the same on all machines that differ from the build's own in the same way.
    pub fn digest_of_changes(&self, fingerprints: &Fingerprints) -> Option<String> {
        let describe = |change: Change| match &change {
            Change::Content(path) | Change::New(path) => {
                format!("{change} {:?}", fingerprints.hash(path).ok())
            }
            _ => change.to_string(),
        };
        let all = Vec::from_iter(self.changes(fingerprints).map(describe));
        (!all.is_empty()).then(|| text::digest(all.join("\n")))
    }

    /// The same reads in the caller's home folder, if that is another than the build had.
    fn in_present_home(&self) -> impl Iterator<Item = Read> {
        let now = std::env::var("HOME").ok();
        let homes = self.home.clone().zip(now).filter(|(then, now)| then != now);
        homes.into_iter().flat_map(|(then, now)| {
            self.paths.iter().filter_map(move |read| {
                let path = Path::new(&now).join(read.path.strip_prefix(&then).ok()?);
                let real = path.canonicalize().ok().map(Into::into);
                // The files in a folder tell whether it is missed.
                if real.is_none() && matches!(read.state, State::Folder(_)) {
                    return None;
                }
                Some(Read { path: path.into(), real, ..read.clone() })
            })
        })
    }

    /// A short hash of each file that it used, by its path, with `~` for the home folder.
    pub fn files(&self) -> impl Iterator<Item = (String, String)> {
        self.paths.iter().filter(|read| !read.may_go).filter_map(|read| {
            let State::File { content, .. } = &read.state else { return None };
            let path = without_dots(&read.path);
            let in_home = self.home.as_ref().and_then(|home| path.strip_prefix(home).ok());
            let path = in_home.map_or(path.clone(), |rest| Path::new("~").join(rest));
            let hash = match content {
                Content::Sha256(hash) => hash.clone(),
                Content::SizeAndTime(..) => text::digest(text::json(content)),
            };
            Some((path.display().to_string(), hash.chars().take(12).collect()))
        })
    }

    /// Each program or library that it has put outside its folder, and whether that is still as it left it.
    pub fn installed<'a>(
        &'a self,
        fingerprints: &'a Fingerprints,
    ) -> impl Iterator<Item = (&'a Path, bool)> {
        let written = self.paths.iter().filter(|read| read.is_installed());
        written.map(|read| (&*read.path, read.change(&self.words, fingerprints).is_none()))
    }

    /// The programs and libraries among those, less the ones in caches.
    pub fn installed_programs(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter().filter(|read| read.is_installed_program()).map(|read| &*read.path)
    }

    /// How many paths it looked for in vain.
    pub fn absent_count(&self) -> usize {
        self.paths.iter().filter(|read| matches!(read.state, State::Absent)).count()
    }
}

impl Read {
    fn is_installed(&self) -> bool {
        self.may_go && matches!(self.state, State::File { .. }) && entries::is_code(&self.path)
    }

    fn is_installed_program(&self) -> bool {
        let State::File { is_executable, .. } = self.state else { return false };
        self.may_go
            && entries::is_program(&self.path, is_executable)
            && !entries::is_in_cache(&self.path)
    }

    fn change(&self, words: &Words, fingerprints: &Fingerprints) -> Option<Change> {
        let path = self.path.to_path_buf();
        let now = match (&self.state, fs::metadata(&path)) {
            (State::Absent, now) => return now.is_ok().then_some(Change::New(path)),
            (State::Unsteady, _) => return Some(Change::Content(path)),
            (_, Err(_)) => {
                return (!self.may_go || self.is_installed_program()).then_some(Change::Gone(path));
            }
            (_, Ok(now)) => now,
        };
        match &self.state {
            State::File { stamp: Some(stamp), .. } if *stamp == fingerprint::stamp(&now) => None,
            State::File { content, is_executable, .. } if now.is_file() => {
                let is_same =
                    *is_executable == can_be_run(&now) && content.is_at(&path, &now, fingerprints);
                if is_same { self.new_target() } else { Some(Change::Content(path)) }
            }
            State::Folder(listing) if now.is_dir() => {
                self.new_target().or_else(|| listing.as_ref()?.change(&path, &now, words))
            }
            _ => Some(Change::Content(path)),
        }
    }

    /// A program finds its other files from where it really is, so the same content is not enough.
    fn new_target(&self) -> Option<Change> {
        let then = self.real.as_deref()?;
        let target = self.path.canonicalize().ok().filter(|now| now != then)?;
        Some(Change::Link { path: self.path.to_path_buf(), target })
    }
}

impl Content {
    fn is_at(&self, path: &Path, now: &Metadata, fingerprints: &Fingerprints) -> bool {
        match self {
            Content::Sha256(hash) => fingerprints.hash(path).is_ok_and(|now| now == *hash),
            Content::SizeAndTime(..) => *self == Content::size_and_time(now),
        }
    }

    fn size_and_time(file: &Metadata) -> Content {
        Content::SizeAndTime(file.len(), crate::files::modified_ns(file))
    }
}

fn can_be_run(file: &Metadata) -> bool {
    file.mode() & 0o111 != 0
}

impl Search {
    /// On the same PATH, the paths that were tried tell all.
    fn changes(&self) -> impl Iterator<Item = Change> {
        let path = std::env::var("PATH").unwrap_or_default();
        let programs = (path != self.path).then_some(&self.programs).into_iter().flatten();
        programs.filter_map(move |(name, then)| {
            let now = Search::find(&path, name);
            let real = now.as_ref().and_then(|now| now.canonicalize().ok());
            (real.as_deref() != then.as_deref())
                .then(|| Change::Program { name: text::printable(name), now })
        })
    }

    fn folders(path: &str) -> impl Iterator<Item = &Path> {
        path.split(':').map(Path::new).filter(|folder| folder.is_absolute())
    }

    fn find(path: &str, name: &str) -> Option<PathBuf> {
        let is_program =
            |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && can_be_run(&it));
        Search::folders(path).map(|folder| folder.join(name)).find(is_program)
    }
}
