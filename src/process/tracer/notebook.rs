//! Keeps the paths that a traced command uses, and tells its own files from those outside.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

use indexmap::IndexMap;
use itertools::Itertools;
use walkdir::WalkDir;

use super::{Access, Request, Trace, Use, Version, Written};
use crate::process::program;

/// As many links in a row as Linux follows.
const MOST_LINKS: usize = 40;

/// Programs that list a folder to learn whether it has a header, a library or a module.
const SEARCHERS: [&str; 7] = ["make", "gmake", "cmake", "python", "rustc", "pkg-config", "pkgconf"];

pub struct Notebook {
    /// The command's own folder, as it was given and with no links in it.
    own: [PathBuf; 2],
    /// Where each path in that folder leads, if to a place outside.
    exits: HashMap<PathBuf, Option<PathBuf>>,
    accesses: IndexMap<PathBuf, Access>,
    /// Uses that tell nothing when they come again, as most do. Bytes are quicker to look up than paths.
    settled: foldhash::HashMap<OsString, Use>,
    /// What was at each real path outside before the first attempt to write it.
    written: HashMap<PathBuf, Option<Version>>,
    own_written: HashSet<PathBuf>,
    /// The paths outside at which it has made a link, or to which it has moved something.
    placed: BTreeSet<PathBuf>,
    /// The entries of each folder outside when it was first listed.
    listed: HashMap<PathBuf, HashSet<OsString>>,
    programs: HashSet<PathBuf>,
    /// The own files that each process has opened. Those of a process that has listed no folder
    /// outside go when it ends.
    own_opened: HashMap<i32, Vec<PathBuf>>,
    listers: HashSet<i32>,
    /// The files that were opened in each folder that is to be reported.
    reported: HashMap<PathBuf, BTreeSet<PathBuf>>,
}

/// `path` with no links in the part of it that exists.
pub fn real_path(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => real_path(folder).join(name),
        _ => path.to_owned(),
    })
}

fn names_in(folder: &Path) -> impl Iterator<Item = OsString> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name())
}

/// These are not files, and mean something else to each process.
fn is_of_kernel(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|root| path.starts_with(root))
        && !path.starts_with("/dev/shm")
}

impl Notebook {
    pub fn new(request: &Request) -> Notebook {
        let own = &*request.own;
        let reported = request.reported.iter().map(|it| (it.to_path_buf(), BTreeSet::new()));
        Notebook {
            own: [own.to_owned(), real_path(own)],
            exits: HashMap::new(),
            accesses: IndexMap::new(),
            settled: Default::default(),
            written: HashMap::new(),
            own_written: HashSet::new(),
            placed: BTreeSet::new(),
            listed: HashMap::new(),
            programs: HashSet::new(),
            own_opened: HashMap::new(),
            listers: HashSet::new(),
            reported: reported.collect(),
        }
    }

    pub fn note_open(&mut self, pid: i32, path: &Path, flags: i32) {
        if flags & (libc::O_ACCMODE | libc::O_CREAT) != libc::O_RDONLY {
            self.note_write(path);
        }
        if flags & libc::O_PATH != 0 {
            self.note_use(pid, path, Use::LookedAt);
        } else if flags & libc::O_ACCMODE != libc::O_WRONLY {
            self.note_use(pid, path, Use::Opened);
        }
    }

    pub fn note_use(&mut self, pid: i32, given: &Path, usage: Use) {
        if self.settled.get(given.as_os_str()).is_some_and(|known| *known >= usage) {
            return;
        }
        let Some(path) = self.outside(given) else {
            if usage == Use::Opened && !is_of_kernel(given) {
                self.own_opened.entry(pid).or_default().push(given.to_owned());
            }
            if usage > Use::LookedAt && !self.reported.is_empty() {
                self.report(given);
            }
            return;
        };
        let is_direct = path == given;
        let first_use = |path: &PathBuf| Access::assumed(path.clone(), Use::LookedAt);
        let access = self.accesses.entry(path).or_insert_with_key(first_use);
        let is_folder = matches!(access.found, Some(Version::Folder { .. }));
        let is_listing = is_folder && usage == Use::Opened;
        if is_listing {
            self.listers.insert(pid);
            let folder = access.path.to_path_buf();
            self.listed.entry(folder).or_insert_with_key(|folder| names_in(folder).collect());
        }
        access.usage =
            access.usage.max(if is_listing && is_searcher(pid) { Use::Searched } else { usage });
        if is_direct && (!is_folder || usage == Use::LookedAt) {
            self.settled.insert(given.into(), usage);
        }
    }

    fn report(&mut self, path: &Path) {
        let Some(inner) = self.own.iter().find_map(|own| path.strip_prefix(own).ok()) else {
            return;
        };
        let path = self.own[0].join(inner);
        if let Some((_, opened)) = self.reported.iter_mut().find(|(it, _)| path.starts_with(it)) {
            opened.insert(path);
        }
    }

    /// The kernel itself opens a program's interpreter, so no call shows that.
    pub fn note_run(&mut self, pid: i32, path: &Path, working_folder: &Path) {
        self.note_use(pid, path, Use::Run);
        if !is_of_kernel(path)
            && path.is_file()
            && self.programs.insert(path.to_owned())
            && let Some(interpreter) = program::interpreter(path)
        {
            self.note_run(pid, &working_folder.join(interpreter), working_folder);
        }
    }

    pub fn note_write(&mut self, path: &Path) {
        match self.outside(path) {
            Some(path) => {
                _ = self
                    .written
                    .entry(real_path(&path))
                    .or_insert_with_key(|real| Version::at(real))
            }
            None => _ = self.own_written.insert(path.to_owned()),
        }
    }

    pub fn note_new_link(&mut self, path: &Path) {
        self.note_placing(path);
        self.exits.clear();
    }

    pub fn note_placing(&mut self, path: &Path) {
        self.note_write(path);
        let outside = self.outside(path);
        self.placed.extend(outside);
    }

    pub fn forget_process(&mut self, pid: i32) {
        if !self.listers.contains(&pid) {
            self.own_opened.remove(&pid);
        }
    }

    /// The path outside that `path` stands for.
    fn outside(&mut self, path: &Path) -> Option<PathBuf> {
        if !path.is_absolute() || is_of_kernel(path) {
            return None;
        } else if !self.is_own(path) {
            return Some(path.to_owned());
        } else if let Some(exit) = self.exits.get(path) {
            return exit.clone();
        }
        let exit = self.way_out(path.to_owned()).filter(|exit| !is_of_kernel(exit));
        self.exits.insert(path.to_owned(), exit.clone());
        exit
    }

    fn is_own(&self, path: &Path) -> bool {
        self.own.iter().any(|own| path.starts_with(own))
    }

    /// Follows a path of the own folder as far as a link or `..` leads out of it.
    fn way_out(&self, mut path: PathBuf) -> Option<PathBuf> {
        for _ in 0..MOST_LINKS {
            let Some(inner) = self.own.iter().find_map(|own| path.strip_prefix(own).ok()) else {
                return Some(path);
            };
            let (mut place, mut rest) = (self.own[1].clone(), inner.components());
            while self.is_own(&place) {
                match rest.next()? {
                    Component::ParentDir => _ = place.pop(),
                    part => place.push(part),
                }
                if let Ok(target) = fs::read_link(&place) {
                    place.pop();
                    place.push(target);
                    break;
                }
            }
            // The folders above have no links in them either.
            while rest.as_path().starts_with("..") && self.own[1].starts_with(&place) {
                place.pop();
                rest.next();
            }
            path = place.components().chain(rest).collect();
        }
        None
    }

    pub fn finish(&mut self) -> Trace {
        if self.programs.iter().any(|program| is_gcc_itself(program)) {
            self.add_links_to_headers();
        }
        // An attempt that has left a file as it was, such as `mkdir -p`, does not make it the command's.
        let made: HashSet<&PathBuf> = (self.written.iter())
            .filter(|(path, before)| before.is_none() || Version::at(path) != **before)
            .map(|(path, _)| path)
            .collect();
        let made_above = |path: &Path| {
            path.ancestors().find(|above| made.contains(&above.to_path_buf())).map(Path::to_owned)
        };
        let how_written = |made: &Path| match self.written[made] {
            None => Written::Created,
            Some(_) => Written::Changed,
        };
        let mut accesses = Vec::new();
        for (path, mut access) in std::mem::take(&mut self.accesses) {
            // A link that the command has made may be gone, and what it led to still counts.
            if made_above(&path).is_some() {
                access.path = access.real.clone();
            }
            // cargo makes its folder, and then looks there in vain for the user's settings.
            let was_in_vain = |folder: PathBuf| {
                folder.is_dir() && access.found.is_none() && !access.real.exists()
            };
            let made = made_above(&access.real);
            let mut counts = made.clone().is_none_or(was_in_vain);
            // What it fetches only once, a later build would read as it is by then.
            if let Some(made) =
                made.filter(|_| access.usage > Use::LookedAt && access.real.is_file())
            {
                access.written = Some(how_written(&made));
                access.found = Version::at(&access.real);
                counts = true;
            }
            if let Some(then) = self.listed.get(&path) {
                let is_gained = |name: &OsString| {
                    !then.contains(name) && !self.written.contains_key(&access.real.join(name))
                };
                let gained = names_in(&path).filter(is_gained);
                access.gained = gained.map(|name| access.path.join(name).into()).collect();
            }
            if counts && !self.is_own(&access.real) && !is_of_kernel(&access.real) {
                accesses.push(access);
            }
        }
        for file in made.iter().filter(|path| path.is_file() && !self.is_own(path)).sorted() {
            let written = Some(how_written(file));
            accesses.push(Access { written, ..Access::assumed(file.to_path_buf(), Use::LookedAt) });
        }
        // No call has named the files of a folder that was moved, and `made` has no links.
        for place in &self.placed {
            let entries = WalkDir::new(place).follow_root_links(false).into_iter().flatten();
            for entry in entries
                .filter(|it| it.path_is_symlink() || it.depth() > 0 && it.file_type().is_file())
            {
                let access = Access::assumed(entry.into_path(), Use::LookedAt);
                accesses.push(Access { written: Some(Written::Created), ..access });
            }
        }
        let of_listers = self.listers.iter().filter_map(|pid| self.own_opened.get(pid)).flatten();
        let mut texts = BTreeSet::from_iter(
            HashSet::<&PathBuf>::from_iter(of_listers).into_iter().flat_map(fs::canonicalize),
        );
        if !texts.is_empty() {
            for written in self.own_written.iter().flat_map(fs::canonicalize) {
                texts.remove(&written);
            }
        }
        let read_by_listers = texts.into_iter().map(Into::into).collect();
        let reported = self.reported.values().flatten().cloned().map(Into::into).collect();
        Trace { accesses, read_by_listers, reported, ..Trace::default() }
    }

    /// gcc opens a system header by its real path if that is the shorter, and the filter hides how it
    /// came by that path. So each such link in a folder that was searched counts as used.
    fn add_links_to_headers(&mut self) {
        let opened = self.accesses.values().filter(|access| access.usage == Use::Opened);
        let used: HashSet<&Path> = opened.flat_map(|access| access.real.ancestors()).collect();
        let folders =
            self.accesses.values().filter(|it| matches!(it.found, Some(Version::Folder { .. })));
        let entries = folders.flat_map(|folder| fs::read_dir(&*folder.path)).flatten().flatten();
        let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        let is_followed = |link: &PathBuf| {
            let real = real_path(link);
            real.as_os_str().len() < link.as_os_str().len() && used.contains(&*real)
        };
        for link in Vec::from_iter(links.map(|entry| entry.path()).filter(is_followed)) {
            self.note_use(0, &link, Use::LookedAt);
        }
    }
}

fn is_searcher(pid: i32) -> bool {
    let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    SEARCHERS.iter().any(|start| name.starts_with(start))
}

/// `cc1` and `cc1plus`, which the `gcc` and `g++` commands start.
fn is_gcc_itself(program: &Path) -> bool {
    program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"cc1"))
}
