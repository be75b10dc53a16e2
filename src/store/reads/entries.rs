//! What the names of a folder and its entries say about their part in a build.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use crate::process::tracer::{Access, Use};
use crate::store::own_folders::is_record;

/// The endings of what a search looks up by name. It may use all that a small folder has of these.
#[rustfmt::skip]
pub const LOOKED_UP: [&str; 15] = [
    "h", "hh", "hpp", "hxx", "cuh", "a", "so", "rlib", "rmeta", "pc", "cmake", "py", "pyc", "dist-info", "egg-info",
];

/// The endings of what is compiled or linked, and never searched for.
#[rustfmt::skip]
pub const SOURCES: [&str; 17] = [
    "c", "cc", "cpp", "cxx", "cu", "hip", "f", "F", "f90", "F90", "s", "S", "go", "rs", "java", "o", "mk",
];

/// The endings of what people keep beside their code: notes, recipes and results.
#[rustfmt::skip]
const NOTES: [&str; 16] = [
    "txt", "md", "log", "out", "err", "csv", "json", "toml", "html", "pdf", "png", "svg", "bundle", "bak", "orig", "tmp",
];

/// The endings of what a tool keeps from one run to the next.
const DATABASES: [&str; 8] = ["db", "sqlite", "sqlite3", "cache", "dat", "idx", "lock", "pid"];

/// The folders of a prefix that packages install into.
#[rustfmt::skip]
const OF_PREFIX: [&str; 10] = [
    "bin", "include", "lib", "lib32", "lib64", "share", "cmake", "pkgconfig", "site-packages", "dist-packages",
];
/// How far down from one of those packages still lie side by side, as in `lib/python3.12/site-packages`.
const SHARED_DEPTH: usize = 3;

pub fn ending(entry: &Path) -> Option<String> {
    Some(entry.extension()?.to_string_lossy().into_owned())
}

pub fn has_ending(entry: &Path, endings: &[&str]) -> bool {
    ending(entry).is_some_and(|it| endings.contains(&it.as_str()))
}

/// A program, a library or a GPU's kernel. Some file systems call every file executable.
pub fn is_program(file: &Path, is_executable: bool) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    has_ending(file, &["a", "so", "py", "ptx", "cubin", "fatbin"])
        || name.contains(".so.")
        || is_executable && !has_ending(file, &NOTES) && !has_ending(file, &DATABASES)
}

/// One of those, a header or a source.
pub fn is_code(file: &Path) -> bool {
    has_ending(file, &SOURCES)
        || has_ending(file, &LOOKED_UP)
        || is_program(file, file.metadata().is_ok_and(|it| super::can_be_run(&it)))
}

/// Whether a file lies where tools keep what they can do without.
pub fn is_in_cache(file: &Path) -> bool {
    let is_cache = |name: &OsStr| name.to_string_lossy().to_lowercase().ends_with("cache");
    file.iter().any(is_cache) || file.parent() == Some(&std::env::temp_dir())
}

pub fn is_log_or_database(file: &Path) -> bool {
    ending(file).is_none() || has_ending(file, &NOTES) || has_ending(file, &DATABASES)
}

pub fn is_part_of_prefix(folder: &Path) -> bool {
    OF_PREFIX.iter().any(|name| folder.ends_with(name))
}

/// Whether unrelated packages may be installed in a listed folder. `variables` are the build's.
pub fn is_search_place(folder: &Access, variables: &BTreeMap<String, String>) -> bool {
    let path = &*folder.path;
    let is_of_system = ["/usr", "/lib", "/lib64", "/etc"].iter().any(|top| path.starts_with(top));
    if is_of_system && !path.iter().any(|part| part == "src") || path == Path::new("/opt") {
        return true;
    }
    let is_prefix = || ["bin", "include", "lib"].iter().any(|name| path.join(name).is_dir());
    let is_on_a_path = || {
        let lists = variables.iter().filter(|(name, _)| name.ends_with("PATH"));
        let mut places = lists.flat_map(|(_, list)| std::env::split_paths(list));
        // cmake takes the folder above each one of the PATH for a prefix.
        places.any(|place| place == path || place.ends_with("bin") && place.parent() == Some(path))
    };
    let is_in_prefix = path.ancestors().take(SHARED_DEPTH).any(is_part_of_prefix);
    folder.usage == Use::Searched && (is_in_prefix || is_prefix() || is_on_a_path())
}

/// Hidden files, an editor's backups, notes and the records of runs.
pub fn is_clutter(entry: &Path) -> bool {
    let name = entry.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with(['.', '#'])
        || name.ends_with('~')
        || has_ending(entry, &NOTES)
        || is_record(entry)
        || crate::files::list(entry).any(|inner| is_record(&inner))
}

/// Whether Python runs this entry whenever it starts.
pub fn is_run_at_start(entry: &Path) -> bool {
    let is_in_site = entry.parent().is_some_and(|it| it.to_string_lossy().ends_with("-packages"));
    is_in_site && has_ending(entry, &["pth"])
        || entry.file_stem().is_some_and(|it| it == "sitecustomize" || it == "usercustomize")
}

/// Whether this is the metadata of a Python package that has entry points other than commands.
pub fn has_plugins(entry: &Path) -> bool {
    let text = fs::read_to_string(entry.join("entry_points.txt")).unwrap_or_default();
    let mut groups = text.lines().map(str::trim).filter(|line| line.starts_with('['));
    groups.any(|group| group != "[console_scripts]" && group != "[gui_scripts]")
}
