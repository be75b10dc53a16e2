//! Finds the programs that a build names, wherever it does so: as a command, after `time` or `xargs`,
//! in `CC=`, in a cmake define, in a variable, or in a script that it writes.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock};

use crate::exec::command::{DEFAULT_PATH, environment, find_program};
use crate::exec::memo::Memo;
use crate::exec::run::evidence;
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

/// Those of the caller's variables that name a program other than a compiler, and that are set.
static TOOL_VARIABLES: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let names = ["AR", "AS", "CPP", "LD", "NVCC_CCBIN"].into_iter();
    names.filter(|name| std::env::var_os(name).is_some()).collect()
});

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
    /// By their PATH. None stands for the caller's.
    searches: Memo<Option<String>, Arc<Search>>,
    /// Whether each absolute path is a program or a script.
    is_program: Memo<String, bool>,
}

/// The programs on one PATH.
struct Search {
    path: String,
    /// Each name in its folders, with the program once it has been looked for.
    names: foldhash::HashMap<String, OnceLock<Option<PathBuf>>>,
}

impl Search {
    fn new(path: String) -> Search {
        let folders = path.split(':').filter(|folder| folder.starts_with('/'));
        let entries = folders.flat_map(std::fs::read_dir).flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        Search { names: names.map(|name| (name, OnceLock::new())).collect(), path }
    }

    fn find(&self, name: &str) -> Option<PathBuf> {
        let program = self.names.get(name)?;
        program.get_or_init(|| find_program(name, Some(&self.path), Path::new("/"))).clone()
    }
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
    for name in own.chain(passed).chain(TOOL_VARIABLES.iter().copied()) {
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
fn expanded<'a>(word: &'a str, job: &Job) -> Cow<'a, str> {
    let Some((start, rest)) = word.split_once('/') else { return word.into() };
    let name = if start == "~" { Some("HOME") } else { start.strip_prefix('$') };
    match name.and_then(|name| environment::value(job, name.trim_matches(['{', '}']))) {
        Some(value) => format!("{value}/{rest}").into(),
        None => word.into(),
    }
}

impl Finder {
    pub fn named_by(&self, job: &Job) -> Named {
        let mut named = Named::default();
        let texts = texts(job);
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
                    let compiler = value.split(is_separator).next().unwrap_or_default();
                    named.tools.insert(expanded(compiler, job).into_owned());
                }
            }
            words.extend(text.split(is_separator).map(|word| expanded(word, job)));
            let whole = text.split_once('=').map_or(text.as_str(), |(_, value)| value);
            words.extend(whole.starts_with('/').then_some(whole.into()));
        }
        named.tools.retain(|tool| tool.starts_with('/') || !tool.contains('/'));

        let own_path = job.env.iter().find(|(name, _)| name == "PATH");
        let search = self.search(own_path.map(|(_, path)| path.as_deref().unwrap_or(DEFAULT_PATH)));
        for word in words.iter().map(|word| &**word) {
            if word.starts_with('/') {
                self.add_file(word, &mut named);
            } else if BUILD_TOOLS.contains(&word) {
                named.tools.insert(word.to_owned());
                named.tools.extend((word == "cargo").then(|| "rustc".to_owned()));
            } else if let Some(program) = search.find(word) {
                let is_keyed = COMPILERS.contains(&word)
                    || named.tools.contains(word)
                    || job.tools.iter().any(|tool| tool == word);
                named.programs.extend((!is_keyed).then(|| (word.to_owned(), program)));
            }
        }
        for path in &further_paths {
            self.add_found(path, words.iter().map(|word| &**word).chain(COMPILERS), &mut named);
        }
        named
    }

    /// Adds what an absolute path names: a program, a script, or a toolkit's folder with compilers.
    fn add_file(&self, word: &str, named: &mut Named) {
        let path = Path::new(word);
        let is_program = self.is_program.get(word.to_owned(), || {
            let ending = path.extension().and_then(|ending| ending.to_str()).unwrap_or_default();
            let is_script = evidence::SCRIPTS.contains(&ending) || BUILD_FILES.contains(&ending);
            is_script && path.is_file() || find_program(word, None, path).is_some()
        });
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        if !is_program && !name.is_empty() {
            self.add_found(&format!("{word}/bin"), COMPILERS.into_iter(), named);
        } else if is_program && (COMPILERS.contains(&name) || BUILD_TOOLS.contains(&name)) {
            named.tools.insert(word.to_owned());
        } else if is_program && !named.tools.contains(word) {
            named.programs.insert(word.to_owned(), path.to_owned());
        }
    }

    fn add_found<'a>(&self, path: &str, names: impl Iterator<Item = &'a str>, named: &mut Named) {
        let search = self.search(Some(path));
        for program in names.filter_map(|name| search.find(name)) {
            named.programs.insert(program.display().to_string(), program);
        }
    }

    fn search(&self, path: Option<&str>) -> Arc<Search> {
        self.searches.get(path.map(String::from), || {
            let path = path.map(String::from).or_else(|| std::env::var("PATH").ok());
            Arc::new(Search::new(path.unwrap_or(DEFAULT_PATH.to_owned())))
        })
    }
}
