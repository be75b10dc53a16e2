//! Finds the programs that a build names, wherever it does so: as a command, after `time` or `xargs`,
//! in `CC=`, in a cmake define, in a variable, or in a script that it writes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::exec::command::{DEFAULT_PATH, environment, find_program, words};
use crate::exec::memo::Memo;
use crate::plan::action::Job;

/// Keyed wherever they are on the PATH, as a build can call any of them without saying so.
#[rustfmt::skip]
pub const COMPILERS: [&str; 13] = [
    "cc", "c++", "gcc", "g++", "clang", "clang++", "gfortran", "nvcc", "hipcc", "mpicc", "mpicxx", "as", "ld",
];
/// Tools that are asked for their version if a build names them, since a version manager's script can
/// stand in for them. No other word is ever run.
#[rustfmt::skip]
const BUILD_TOOLS: [&str; 10] = [
    "cargo", "rustc", "go", "javac", "cmake", "make", "ninja", "meson", "python", "python3",
];
pub const COMPILER_VARIABLES: [&str; 5] = ["CC", "CXX", "FC", "CUDACXX", "CUDAHOSTCXX"];
/// Besides scripts, files that tell a build tool what to do.
const BUILD_FILES: [&str; 2] = ["cmake", "mk"];

/// The programs that one build names.
#[derive(Default)]
pub struct NamedPrograms {
    /// Compilers and build tools, which are known by content and version.
    pub tools: BTreeSet<String>,
    /// All others, which are known by content alone.
    pub programs: BTreeMap<String, PathBuf>,
}

/// Remembers where each name leads on each PATH, as the builds of a sweep ask for the same.
#[derive(Default)]
pub struct ProgramFinder(Memo<(String, String), Option<PathBuf>>);

fn is_compiler_variable(name: &str) -> bool {
    let name = name.trim_start_matches(['"', '\'']).split(':').next().unwrap_or_default();
    COMPILER_VARIABLES.contains(&name) || name.ends_with("_COMPILER")
}

/// A word with a leading `~`, `$NAME` or `${NAME}` as the job would see it.
fn expanded(word: &str, job: &Job) -> String {
    let Some((start, rest)) = word.split_once('/') else { return word.into() };
    let name = if start == "~" { Some("HOME") } else { start.strip_prefix('$') };
    match name.and_then(|name| environment::value(job, name.trim_matches(['{', '}']))) {
        Some(value) => format!("{value}/{rest}"),
        None => word.into(),
    }
}

impl ProgramFinder {
    pub fn named_by(&self, job: &Job) -> NamedPrograms {
        let mut named = NamedPrograms::default();
        let texts = words::texts(job);
        let mut words = Vec::new();
        // Those that a command sets for itself.
        let mut further_paths = Vec::new();
        for text in &texts {
            for (name, value) in text.split_whitespace().filter_map(|it| it.split_once('=')) {
                let value = value.trim_start_matches(['"', '\'']);
                if name == "PATH" {
                    let folders = Vec::from_iter(value.split(':').map(|it| expanded(it, job)));
                    further_paths.push(folders.join(":"));
                } else if is_compiler_variable(name) {
                    let compiler = words::pieces(value).next().unwrap_or_default();
                    named.tools.insert(expanded(compiler, job));
                }
            }
            words.extend(words::pieces(text).map(|word| expanded(word, job)));
            let whole = text.split_once('=').map_or(text.as_str(), |(_, value)| value);
            words.extend(whole.starts_with('/').then_some(whole.into()));
        }
        named.tools.retain(|tool| tool.starts_with('/') || !tool.contains('/'));

        let path = environment::value(job, "PATH").unwrap_or(DEFAULT_PATH.to_owned());
        for word in words.iter().map(String::as_str) {
            if word.starts_with('/') {
                self.add_file(word, &mut named);
            } else if BUILD_TOOLS.contains(&word) {
                named.tools.insert(word.to_owned());
                named.tools.extend((word == "cargo").then(|| "rustc".to_owned()));
            } else if let Some(program) = self.find(&path, word) {
                let is_keyed = COMPILERS.contains(&word)
                    || named.tools.contains(word)
                    || job.tools.iter().any(|tool| tool == word);
                named.programs.extend((!is_keyed).then(|| (word.to_owned(), program)));
            }
        }
        for path in &further_paths {
            self.add_found(path, words.iter().map(String::as_str).chain(COMPILERS), &mut named);
        }
        named
    }

    /// Adds what an absolute path names: a program, a script, or a toolkit's folder with compilers.
    fn add_file(&self, word: &str, named: &mut NamedPrograms) {
        let path = Path::new(word);

        let ending = path.extension().and_then(|ending| ending.to_str()).unwrap_or_default();
        let is_script = words::has_script_ending(path) || BUILD_FILES.contains(&ending);
        let is_program = is_script && path.is_file() || find_program(word, None, path).is_some();
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        if !is_program && !name.is_empty() {
            self.add_found(&format!("{word}/bin"), COMPILERS.into_iter(), named);
        } else if is_program && (COMPILERS.contains(&name) || BUILD_TOOLS.contains(&name)) {
            named.tools.insert(word.to_owned());
        } else if is_program && !named.tools.contains(word) {
            named.programs.insert(word.to_owned(), path.to_owned());
        }
    }

    fn add_found<'a>(
        &self,
        path: &str,
        names: impl Iterator<Item = &'a str>,
        named: &mut NamedPrograms,
    ) {
        for program in names.filter_map(|name| self.find(path, name)) {
            named.programs.insert(program.display().to_string(), program);
        }
    }

    fn find(&self, path: &str, name: &str) -> Option<PathBuf> {
        if name.contains('/') {
            return None;
        }
        self.0.get((path.to_owned(), name.to_owned()), || {
            let folders = Vec::from_iter(path.split(':').filter(|folder| folder.starts_with('/')));
            find_program(name, Some(&folders.join(":")), Path::new("/"))
        })
    }
}
