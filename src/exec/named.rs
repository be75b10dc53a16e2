//! Finds the programs that a build names, wherever it does so: as a command, after `time` or `xargs`,
//! in `CC=`, in a cmake define, in a variable, or in a script that it writes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::job::{DEFAULT_PATH, find_program};
use super::memo::Memo;
use super::{environment, programs};
use crate::plan::action::{CommandLine, Job};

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
pub struct Named {
    /// Compilers and build tools, which are known by content and version.
    pub tools: BTreeSet<String>,
    /// All others, which are known by content alone.
    pub programs: BTreeMap<String, PathBuf>,
}

/// Remembers what is where, as thousands of builds can ask for the same.
#[derive(Default)]
pub struct Finder {
    /// The names in the folders of each PATH.
    on_path: Memo<String, Arc<HashSet<String>>>,
    /// The program for each word, under each PATH.
    found: Memo<(String, String), Option<PathBuf>>,
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || ";|&()<>\"'`=,:".contains(c)
}

/// A job's texts: its commands and their arguments, its variables, its input and its files.
fn texts(job: &Job) -> Vec<String> {
    let mut texts = Vec::new();
    for command in &job.commands {
        match command {
            CommandLine::Words(words) => texts.extend(words.iter().cloned()),
            CommandLine::Script(script) => {
                texts.push(script.clone());
                // A path with a space in it is whole only as a word of the shell.
                if script.contains(['"', '\'', '\\']) {
                    texts.extend(shlex::Shlex::new(script).filter(|word| word.contains(' ')));
                }
            }
        }
    }
    let own = job.env.iter().map(|(name, _)| name.as_str());
    let passed = job.pass_env.iter().map(String::as_str);
    for name in own.chain(passed).chain(["AR", "AS", "CPP", "LD", "NVCC_CCBIN"]) {
        // The job's PATH is searched as such.
        if let Some(value) = environment::value(job, name).filter(|_| name != "PATH") {
            texts.push(format!("{name}={value}"));
        }
    }
    texts.extend(job.stdin.clone());
    texts.extend(job.write.iter().map(|(_, text)| text.clone()));
    texts
}

/// Whether a job has a word that ends in the name of `file`.
pub fn names_file(job: &Job, file: &str) -> bool {
    let name = Path::new(file).file_name();
    let is_it = |word: &str| Path::new(word).file_name() == name;
    texts(job).iter().any(|text| is_it(text) || text.split(is_separator).any(is_it))
}

fn is_compiler_variable(name: &str) -> bool {
    let name = name.trim_start_matches(['"', '\'']).split(':').next().unwrap_or_default();
    COMPILER_VARIABLES.contains(&name) || name.ends_with("_COMPILER")
}

/// A word with a leading `~`, `$NAME` or `${NAME}` as the job would see it.
fn expanded(word: &str, job: &Job) -> String {
    let Some((start, rest)) = word.split_once('/') else { return word.to_owned() };
    let name = if start == "~" { Some("HOME") } else { start.strip_prefix('$') };
    match name.and_then(|name| environment::value(job, name.trim_matches(['{', '}']))) {
        Some(value) => format!("{value}/{rest}"),
        None => word.to_owned(),
    }
}

impl Finder {
    pub fn named_by(&self, job: &Job) -> Named {
        let mut named = Named::default();
        let mut words = BTreeSet::new();
        let mut paths = vec![environment::value(job, "PATH").unwrap_or(DEFAULT_PATH.to_owned())];
        for text in texts(job) {
            for (name, value) in text.split_whitespace().filter_map(|it| it.split_once('=')) {
                let value = value.trim_start_matches(['"', '\'']);
                if name == "PATH" {
                    paths.push(
                        Vec::from_iter(value.split(':').map(|it| expanded(it, job))).join(":"),
                    );
                } else if is_compiler_variable(name) {
                    named
                        .tools
                        .extend(value.split(is_separator).next().map(|it| expanded(it, job)));
                }
            }
            words.extend(text.split(is_separator).map(|word| expanded(word, job)));
            let whole = text.split_once('=').map_or(&*text, |(_, value)| value);
            words.extend(whole.starts_with('/').then(|| whole.to_owned()));
        }
        named.tools.retain(|tool| tool.starts_with('/') || !tool.contains('/'));
        named
            .tools
            .extend(BUILD_TOOLS.iter().filter(|it| words.contains(**it)).map(|it| it.to_string()));
        if words.contains("cargo") {
            named.tools.insert("rustc".to_owned());
        }

        let (files, names): (Vec<_>, Vec<_>) = words.iter().partition(|word| word.contains('/'));
        for file in files.into_iter().filter(|file| file.starts_with('/')) {
            self.add_file(file, &mut named);
        }
        for name in &names {
            let is_keyed = COMPILERS.contains(&name.as_str())
                || named.tools.contains(*name)
                || job.tools.contains(name);
            if let Some(program) = self.find(name, &paths[0]).filter(|_| !is_keyed) {
                named.programs.insert(name.to_string(), program);
            }
        }
        // A PATH that a command sets for itself.
        for path in &paths[1..] {
            for name in names.iter().map(|name| name.as_str()).chain(COMPILERS) {
                if let Some(program) = self.find(name, path) {
                    named.programs.insert(program.display().to_string(), program);
                }
            }
        }
        named
    }

    /// Adds what an absolute path names: a program, a script, or a toolkit's folder with compilers.
    fn add_file(&self, word: &str, named: &mut Named) {
        let path = Path::new(word);
        let ending = path.extension().and_then(|ending| ending.to_str()).unwrap_or_default();
        let is_script = programs::SCRIPTS.contains(&ending) || BUILD_FILES.contains(&ending);
        let program = self.found.get((word.to_owned(), String::new()), || {
            let is_program =
                is_script && path.is_file() || find_program(word, None, path).is_some();
            is_program.then(|| path.to_owned())
        });
        if let Some(program) = program {
            let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            if COMPILERS.contains(&name) || BUILD_TOOLS.contains(&name) {
                named.tools.insert(word.to_owned());
            } else if !named.tools.contains(word) {
                named.programs.insert(word.to_owned(), program);
            }
        } else if word != "/" {
            for compiler in COMPILERS.iter().filter_map(|it| self.find(it, &format!("{word}/bin")))
            {
                named.programs.insert(compiler.display().to_string(), compiler);
            }
        }
    }

    fn find(&self, name: &str, path: &str) -> Option<PathBuf> {
        let names = self.on_path.get(path.to_owned(), || {
            let folders = path.split(':').filter(|folder| folder.starts_with('/'));
            let entries = folders.flat_map(std::fs::read_dir).flatten().flatten();
            Arc::new(entries.filter_map(|entry| entry.file_name().into_string().ok()).collect())
        });
        if !names.contains(name) {
            return None;
        }
        let key = (name.to_owned(), path.to_owned());
        self.found.get(key, || find_program(name, Some(path), Path::new("/")))
    }
}
