//! The programs, libraries and Python packages of a run's measurements, as traits.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::difference::{Kind, Rank, Subject};
use super::traits::{Shown, Trait, Traits, short, without_store};
use crate::model::{Program, Run};

/// A program that has used this share of the busiest one's CPU time has done a part of the work.
const WORKING_SHARE: f64 = 0.1;
/// One that has run for this long is not missed by the looks at a step's processes.
const SURELY_SEEN_MS: u64 = 500;

/// The libraries that nearly every program loads.
#[rustfmt::skip]
const OF_SYSTEM: [&str; 9] = [
    "ld", "ld-linux-x86-64", "ld-linux-aarch64", "libc", "libdl", "libpthread", "librt", "libutil", "libgcc_s",
];

/// The names of a step, a program of it and a library of that.
type Link<'a> = [&'a str; 3];

/// What both of two runs have recorded. Records of 0.1 have none of it.
pub struct Recorded<'a> {
    library_hashes: bool,
    packages: bool,
    /// For these, what was seen takes the place of what the loader had been expected to find.
    seen_links: HashSet<Link<'a>>,
}

impl<'a> Recorded<'a> {
    pub fn by_both(old: &[&'a Run], new: &[&'a Run]) -> Recorded<'a> {
        let both = |has: fn(&&Run) -> bool| old.iter().any(has) && new.iter().any(has);
        Recorded {
            library_hashes: both(|run| !run.library_hashes.is_empty()),
            packages: both(|run| !run.packages.is_empty()),
            seen_links: &seen_links(old) & &seen_links(new),
        }
    }
}

fn link<'a>(program: &'a Program, library: &'a str) -> Link<'a> {
    [&program.step, file_name(&program.path), library_name(library)]
}

/// Those that were seen to lead to one file. Where there are several, as in a sweep, some may have been missed.
fn seen_links<'a>(runs: &[&'a Run]) -> HashSet<Link<'a>> {
    let files_by_link = |was_seen: bool| {
        let mut files: HashMap<Link, HashSet<&String>> = HashMap::new();
        let programs = runs.iter().flat_map(|run| &run.programs);
        for program in programs.filter(|program| program.cpu_ms.is_some() == was_seen) {
            for path in &program.libraries {
                files.entry(link(program, path)).or_default().insert(path);
            }
        }
        files
    };
    let (mut seen, expected) = (files_by_link(true), files_by_link(false));
    seen.retain(|link, files| {
        files.len() == 1 && expected.get(link).is_none_or(|it| it.len() == 1)
    });
    seen.into_keys().collect()
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// `libblas` for `libblas.so.3.11.0`, and `libc` for `libc-2.28.so`.
fn library_name(path: &str) -> &str {
    let name = file_name(path);
    let name = name.split_once(".so").map_or(name, |(name, _)| name);
    let is_version = |rest: &str| {
        rest.contains('.') && rest.trim_start_matches('r').starts_with(|c: char| c.is_ascii_digit())
    };
    let version = name.match_indices('-').find(|(at, _)| is_version(&name[at + 1..]));
    let name = &name[..version.map_or(name.len(), |(at, _)| at)];
    name.split_once(".cpython").map_or(name, |(name, _)| name)
}

/// A file in a step's folder or in the store, whose bytes can differ with the place of its build.
fn is_built(path: &str) -> bool {
    Path::new(path).is_relative() || without_store(path) != path
}

fn file_trait(path: &str, hash: Option<&String>, rank: Rank, is_uncertain: bool) -> Trait {
    let (subject, rank) =
        if is_built(path) { (Subject::Identity, Rank::Identity) } else { (Subject::Work, rank) };
    let path = without_store(path);
    let (compared, text) = match hash {
        Some(hash) => (hash.clone(), format!("{path} [{}]", short(hash))),
        None => (path.clone(), path),
    };
    Trait::new(subject, rank, compared, Shown { text, is_uncertain })
}

pub fn add(traits: &mut Traits, run: &Run, recipe: &str, recorded: &Recorded) {
    let programs =
        Vec::from_iter(run.programs.iter().filter(|it| it.recipe == recipe && !it.doubtful));
    let mut cpu_ms: HashMap<&str, u64> = HashMap::new();
    for program in &programs {
        *cpu_ms.entry(&program.sha256).or_default() += program.cpu_ms.unwrap_or_default();
    }
    let busiest = cpu_ms.values().copied().max().unwrap_or_default();
    let named = Vec::from_iter(programs.iter().filter(|program| program.cpu_ms.is_none()));
    let is_named = |program: &Program| named.iter().any(|it| it.sha256 == program.sha256);

    for program in &programs {
        let own_ms = cpu_ms[program.sha256.as_str()];
        let has_worked = if busiest == 0 {
            is_named(program)
        } else {
            own_ms as f64 >= WORKING_SHARE * busiest as f64
        };
        // A script has no CPU time of its own.
        let is_script = program.cpu_ms.is_none() && program.libraries.is_empty();
        let rank = if has_worked || is_script { Rank::Software } else { Rank::Surroundings };
        let is_uncertain =
            program.cpu_ms.is_some_and(|ms| ms < SURELY_SEEN_MS || !recorded.library_hashes);
        if program.cpu_ms.is_none() || !is_named(program) {
            let file = file_trait(&program.path, Some(&program.sha256), rank, is_uncertain);
            traits.merge(Kind::Program, format!("program {}", file_name(&program.path)), file);
        }
        for path in &program.libraries {
            let (name, hash) = (library_name(path), run.library_hashes.get(path));
            let was_seen = |same: &&Program| {
                same.sha256 == program.sha256
                    && same.step == program.step
                    && recorded.seen_links.contains(&link(same, path))
            };
            // A program that is named by a link has another name when it is seen.
            let is_settled = programs.iter().any(was_seen);
            if is_settled && program.cpu_ms.is_none() {
                continue;
            }
            // Python's modules, and the libraries that its packages bring, follow from their versions.
            let is_of_python = path.contains("-packages/") || path.contains("/lib-dynload/");
            let rank = match rank {
                _ if is_of_python => Rank::Surroundings,
                _ if OF_SYSTEM.contains(&name) => rank.max(Rank::Toolchain),
                rank => rank,
            };
            if recorded.library_hashes || program.cpu_ms.is_none() {
                let hash = hash.filter(|_| recorded.library_hashes);
                let file = file_trait(path, hash, rank, is_uncertain && !is_settled);
                traits.merge(Kind::Library, format!("library {name}"), file);
            }
        }
    }
    if recorded.packages {
        add_packages(traits, run, recipe, &programs);
    }
}

fn add_packages(traits: &mut Traits, run: &Run, recipe: &str, programs: &[&Program]) {
    let libraries = Vec::from_iter(programs.iter().flat_map(|program| &program.libraries));
    for packages in run.packages.iter().filter(|packages| packages.recipe == recipe) {
        for (name, version) in &packages.versions {
            let folder = format!("-packages/{}/", name.replace('-', "_"));
            let is_loaded = libraries.iter().any(|path| path.contains(&folder));
            let rank = if is_loaded { Rank::Software } else { Rank::Toolchain };
            let shown = Shown { text: version.clone(), is_uncertain: false };
            let package = Trait::new(Subject::Work, rank, version.clone(), shown);
            traits.merge(Kind::Package, format!("package {name}"), package);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::library_name;

    #[test]
    fn a_library_has_one_name_in_all_its_releases() {
        for (path, name) in [
            ("/usr/lib/libblas.so.3.11.0", "libblas"),
            ("/lib64/libc-2.28.so", "libc"),
            ("/usr/lib/libopenblasp-r0.3.21.so", "libopenblasp"),
            ("/lib/ld-linux-x86-64.so.2", "ld-linux-x86-64"),
            ("/usr/lib/libnvidia-ml.so.580.1", "libnvidia-ml"),
            ("/v/_ssl.cpython-311-x86_64-linux-gnu.so", "_ssl"),
        ] {
            assert_eq!(library_name(path), name);
        }
    }
}
