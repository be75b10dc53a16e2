//! The functions by which an expression asks what is installed on this machine.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use minijinja::{Environment, Value};

use super::invalid;
use super::software::Software;
use super::version::Version;
use crate::error::Result;

/// Each is given the [`Software`] before the arguments that the recipe writes.
#[rustfmt::skip]
pub(super) const NAMES: [&str; 7] = [
    "exists", "first_existing", "python_package", "find_program", "find_header", "find_library",
    "program_version",
];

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
    let is_called =
        |name| source.split(name).skip(1).any(|rest| rest.trim_start().starts_with('('));
    NAMES.into_iter().any(is_called)
}

pub(super) fn add_to(environment: &mut Environment) {
    environment.add_function("exists", |software: &Value, path: Value| {
        let exists = |path: &str| software_in(software).first_existing(&[path.into()]).is_some();
        path.as_str().is_some_and(exists)
    });
    environment.add_function("first_existing", |software: &Value, list: Value| {
        let wrong = || invalid("`first_existing` takes a list of paths".to_owned());
        let paths = super::items(&list).ok_or_else(wrong)?;
        let paths = Vec::from_iter(paths.iter().filter_map(Value::as_str).map(PathBuf::from));
        let found = software_in(software).first_existing(&paths);
        Ok::<_, minijinja::Error>(found.map(|path| path.display().to_string()))
    });
    environment.add_function("python_package", |software: &Value, name: &str| {
        python_package(&software_in(software), name).map_err(|error| invalid(error.headline()))
    });
    environment.add_function("find_program", |software: &Value, name: &str| {
        Some(software_in(software).find_program(name)?.display().to_string())
    });
    environment.add_function("find_header", |software: &Value, name: &str| {
        let variables = ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"];
        find(&software_in(software), name, &variables, &["include"])
    });
    environment.add_function("find_library", |software: &Value, name: &str| {
        let variables = ["LIBRARY_PATH", "LD_LIBRARY_PATH"];
        find(&software_in(software), name, &variables, &["lib64", "lib"])
    });
    environment.add_function("program_version", |software: &Value, program: &str| {
        program_version(&software_in(software), program)
    });
}

/// A scope with no software, such as that of a stored `assert`, means this machine's.
fn software_in(value: &Value) -> Arc<Software> {
    value.downcast_object().unwrap_or_default()
}

/// The version of a package of `python3`, or nothing if either is absent.
pub fn python_package(software: &Software, name: &str) -> Result<String> {
    if software.find_program("python3").is_none() {
        return Ok(String::new());
    }
    software.output("python3", &["-B", "-c", PYTHON_SCRIPT, name], Duration::from_secs(60))
}

/// A file in the folders that `variables` list, or in `subfolders` of the prefixes that compilers and
/// CMake search.
fn find(
    software: &Software,
    name: &str,
    variables: &[&str],
    subfolders: &[&str],
) -> Option<String> {
    let folders_in = |variable: &str| {
        let list = software.variable(variable);
        Vec::from_iter(list.iter().flat_map(std::env::split_paths))
    };
    let mut prefixes = [folders_in("CMAKE_PREFIX_PATH"), folders_in("CONDA_PREFIX")].concat();
    prefixes.extend(folders_in("PATH").iter().filter_map(|bin| bin.parent()).map(PathBuf::from));
    prefixes.extend(["/usr/local", "/usr"].map(PathBuf::from));
    let mut folders: Vec<PathBuf> = variables.iter().flat_map(|name| folders_in(name)).collect();
    let multiarch = format!("{}-linux-gnu", std::env::consts::ARCH);
    for (prefix, subfolder) in prefixes.iter().cartesian_product(subfolders) {
        folders.extend([prefix.join(subfolder), prefix.join(subfolder).join(&multiarch)]);
    }
    let paths = Vec::from_iter(folders.iter().map(|folder| folder.join(name)));
    software.first_existing(&paths).map(|path| path.display().to_string())
}

/// The first number such as `12.8` that a program says to `--version`.
fn program_version(software: &Software, program: &str) -> Option<Value> {
    let said = software.output(program, &["--version"], Duration::from_secs(10)).ok()?;
    Version::find(&said).map(Value::from_object)
}
