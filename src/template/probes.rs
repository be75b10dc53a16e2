//! The functions by which an expression asks what is installed on this machine.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use minijinja::{Environment, Value};

use super::functions::invalid;
use super::software;
use crate::error::Result;

const NAMES: [&str; 6] =
    ["exists", "python_package", "find_program", "find_header", "find_library", "program_version"];

/// Looks at the package's metadata, as importing a large one takes seconds. The working folder is
/// left out of the search, as modules there are not installed, and may have come with the recipe.
const PYTHON_SCRIPT: &str = "\
import sys
sys.path = [folder for folder in sys.path if folder]
import importlib.metadata, importlib.util
try:
    print(importlib.metadata.version(sys.argv[1]))
except importlib.metadata.PackageNotFoundError:
    print('unknown' if importlib.util.find_spec(sys.argv[1]) else '')";

/// Whether the text of an expression calls one of these functions.
pub fn looks_at_machine(source: &str) -> bool {
    NAMES.iter().any(|name| source.contains(&format!("{name}(")))
}

pub(super) fn add_to(environment: &mut Environment) {
    environment.add_function("exists", |path: Value| {
        path.as_str().is_some_and(|path| software::first_existing(&[path.into()]).is_some())
    });
    environment.add_function("python_package", |name: &str| {
        python_package(name).map_err(|error| invalid(error.headline()))
    });
    environment.add_function("find_program", |name: &str| {
        Some(software::find_program(name)?.display().to_string())
    });
    environment.add_function("find_header", |name: &str| {
        find(name, &["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"], &["include"])
    });
    environment.add_function("find_library", |name: &str| {
        find(name, &["LIBRARY_PATH", "LD_LIBRARY_PATH"], &["lib64", "lib"])
    });
    environment.add_function("program_version", program_version);
}

/// The version of a package of `python3`, or nothing if either is absent.
fn python_package(name: &str) -> Result<String> {
    static KNOWN: Mutex<BTreeMap<String, Result<String>>> = Mutex::new(BTreeMap::new());
    let ask = || match software::find_program("python3") {
        Some(_) => {
            software::output("python3", &["-B", "-c", PYTHON_SCRIPT, name], Duration::from_secs(60))
        }
        None => Ok(String::new()),
    };
    KNOWN.lock().unwrap().entry(name.to_owned()).or_insert_with(ask).clone()
}

fn folders_in(variable: &str) -> Vec<PathBuf> {
    software::variable(variable)
        .map(|list| std::env::split_paths(&list).collect())
        .unwrap_or_default()
}

/// A file in the folders that `variables` list, or in `subfolders` of the prefixes that compilers and
/// CMake search.
fn find(name: &str, variables: &[&str], subfolders: &[&str]) -> Option<String> {
    let mut prefixes = [folders_in("CMAKE_PREFIX_PATH"), folders_in("CONDA_PREFIX")].concat();
    prefixes.extend(folders_in("PATH").iter().filter_map(|bin| bin.parent()).map(PathBuf::from));
    prefixes.extend(["/usr/local", "/usr"].map(PathBuf::from));
    let mut folders: Vec<PathBuf> = variables.iter().flat_map(|name| folders_in(name)).collect();
    let multiarch = format!("{}-linux-gnu", std::env::consts::ARCH);
    for prefix in prefixes {
        for subfolder in subfolders {
            folders.extend([prefix.join(subfolder), prefix.join(subfolder).join(&multiarch)]);
        }
    }
    let paths = Vec::from_iter(folders.iter().map(|folder| folder.join(name)));
    software::first_existing(&paths).map(|path| path.display().to_string())
}

/// The parts of the first number such as `12.8` that a program says to `--version`.
fn program_version(program: &str) -> Option<Vec<u64>> {
    static KNOWN: Mutex<BTreeMap<String, Option<Vec<u64>>>> = Mutex::new(BTreeMap::new());
    let ask = || {
        let said = software::output(program, &["--version"], Duration::from_secs(10)).ok()?;
        said.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|word| {
            let parts: Vec<u64> = word.split('.').map_while(|part| part.parse().ok()).collect();
            (parts.len() > 1).then_some(parts)
        })
    };
    KNOWN.lock().unwrap().entry(program.to_owned()).or_insert_with(ask).clone()
}
