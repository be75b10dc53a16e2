//! The order in which modules may import one another, as `docs/internals/architecture.md` states it.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;
use regex::Regex;

use crate::sandbox::repository;

/// The modules from the top down, read from the manual. Each may import only those after it.
fn layers() -> Vec<String> {
    let page = std::fs::read_to_string(repository("docs/internals/architecture.md")).unwrap();
    let section = page.split("## Layers").nth(1).unwrap().split("\n## ").next().unwrap();
    let first_cells =
        section.lines().filter_map(|line| line.strip_prefix("| `")?.split(" |").next());
    first_cells
        .flat_map(|cell| cell.split(", "))
        .map(|name| name.trim_matches('`').to_owned())
        .collect()
}

fn rust_files(folder: &Path, found: &mut Vec<PathBuf>) {
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            rust_files(&path, found);
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            found.push(path);
        }
    }
}

struct Source {
    /// From `src/`.
    path: PathBuf,
    module: String,
    /// Without its comments.
    code: String,
}

fn sources() -> Vec<Source> {
    let (root, mut paths) = (PathBuf::from(repository("src")), Vec::new());
    rust_files(&root, &mut paths);
    let mut sources = Vec::new();
    for path in paths {
        let text = std::fs::read_to_string(&path).unwrap();
        let code = Vec::from_iter(text.lines().filter(|line| !line.trim_start().starts_with("//")))
            .join("\n");
        let path = path.strip_prefix(&root).unwrap().to_owned();
        let module = path.with_extension("").iter().next().unwrap().to_string_lossy().into_owned();
        if !["lib", "main"].contains(&module.as_str()) {
            sources.push(Source { path, module, code });
        }
    }
    sources
}

/// The first name of each path that starts at the crate's root, by `crate::` or by enough `super::`.
fn imports(source: &Source) -> Vec<String> {
    let depth = source.path.iter().count() - usize::from(source.path.ends_with("mod.rs"));
    let start = format!(r"(?:\bcrate::|(?:\bsuper::){{{depth}}})(\w+|\{{[^;]*\}};)");
    let (start, first_names) = (Regex::new(&start).unwrap(), Regex::new(r"[{,]\s*(\w+)").unwrap());
    let inner_lists = Regex::new(r"::\{[^{}]*\}").unwrap();
    let mut names = Vec::new();
    for found in start.captures_iter(&source.code) {
        let list = inner_lists.replace_all(&found[1], "");
        if list.starts_with('{') {
            names.extend(first_names.captures_iter(&list).map(|name| name[1].to_owned()));
        } else {
            names.push(list.into_owned());
        }
    }
    names
}

#[test]
fn a_module_imports_only_those_below_it() {
    let layers = layers();
    let rank = |module: &str| layers.iter().position(|layer| layer == module);
    let (mut upward, mut seen) = (Vec::new(), 0);
    for source in sources() {
        let own =
            rank(&source.module).unwrap_or_else(|| panic!("`{}` is in no layer", source.module));
        for import in imports(&source) {
            seen += usize::from(rank(&import).is_some());
            if rank(&import).is_some_and(|other| other < own) {
                upward.push(format!("{} imports {import}", source.path.display()));
            }
        }
    }
    assert!(seen > 500, "only {seen} imports were found");
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn only_the_command_line_knows_clap_and_nothing_below_render_prints() {
    let prints = Regex::new(r"\be?print(ln)?!\(|console::style").unwrap();
    for Source { path, module, code } in sources() {
        assert!(module == "cli" || !code.contains("clap::"), "{} uses clap", path.display());
        let is_test = path.ends_with("simulation.rs") || path.ends_with("tests.rs");
        let product = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let may_print = is_test || ["cli", "render"].contains(&module.as_str());
        assert!(may_print || !prints.is_match(product), "{} prints", path.display());
    }
}

/// `a::{b, c::{d, e}}` as `a::b`, `a::c::d` and `a::c::e`.
fn single_paths(tree: &str) -> Vec<String> {
    let innermost = Regex::new(r"([\w:]*)\{([^{}]*)\}").unwrap();
    let mut flat = tree.to_owned();
    while let Some(found) = innermost.captures(&flat) {
        let items = found[2].split(',').map(str::trim).filter(|item| !item.is_empty());
        let paths = Vec::from_iter(items.map(|item| format!("{}{item}", &found[1]))).join(",");
        flat = flat.replacen(&found[0], &paths, 1);
    }
    flat.split(',').map(|path| path.split(" as ").next().unwrap().trim().to_owned()).collect()
}

fn module_path(source: &Source) -> Vec<String> {
    let path = source.path.with_extension("");
    path.iter().map(|part| part.to_string_lossy().into()).filter(|part| part != "mod").collect()
}

/// All that the product's code in a file names in this crate, each from the crate's root.
fn named_paths(source: &Source) -> Vec<Vec<String>> {
    let product = source.code.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let pattern = Regex::new(r"\b(?:crate|super)(?:::\w+)*(?:::\{[^;]*\}|::\w+)").unwrap();
    let mut all = Vec::new();
    for path in pattern.find_iter(product).flat_map(|found| single_paths(found.as_str())) {
        let mut whole = module_path(source);
        for part in path.split("::") {
            match part {
                "crate" => whole.clear(),
                "super" => drop(whole.pop()),
                name => whole.push(name.to_owned()),
            }
        }
        all.push(whole);
    }
    all
}

#[test]
fn the_files_of_a_folder_import_one_another_in_no_circle() {
    let mut sources = sources();
    sources.retain(|it| !it.path.ends_with("simulation.rs") && !it.path.ends_with("tests.rs"));
    let modules = Vec::from_iter(sources.iter().map(module_path));
    let (mut names, mut edges) = (IndexSet::new(), Vec::new());
    for (source, own) in sources.iter().zip(&modules) {
        for other in named_paths(source) {
            // Where the two paths part, they name two files or folders that lie side by side.
            let fork = own.iter().zip(&other).position(|(a, b)| a != b);
            if let Some(fork) = fork.filter(|at| modules.iter().any(|it| *it == other[..=*at])) {
                let [from, to] =
                    [own, &other].map(|it| names.insert_full(it[..=fork].join("/")).0 as u32);
                edges.push((from, to));
            }
        }
    }
    assert!(edges.len() > 1000, "only {} imports were found", edges.len());
    let mut circles = tarjan_scc(&DiGraph::<(), ()>::from_edges(edges)).into_iter();
    let circle = circles.find(|group| group.len() > 1).unwrap_or_default();
    assert_eq!(Vec::from_iter(circle.iter().map(|it| &*names[it.index()])), [""; 0]);
}
