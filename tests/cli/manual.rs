//! The docs' links lead somewhere, and their recipes, commands and messages are the real ones.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ignore::gitignore::GitignoreBuilder;
use regex::Regex;

use crate::sandbox::{Sandbox, repository};

pub fn page(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap()
}

/// The text under a heading of the second level.
pub fn section(path: &str, heading: &str) -> String {
    let text = page(path);
    let (_, rest) = text.split_once(&format!("\n## {heading}\n")).expect(heading);
    rest.split("\n## ").next().unwrap().to_owned()
}

/// The blocks of code that are marked with exactly this language.
pub fn blocks(text: &str, language: &str) -> Vec<String> {
    let start = format!("```{language}\n");
    text.split(&start).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

fn root() -> PathBuf {
    Path::new(&repository("")).canonicalize().unwrap()
}

/// The files with this ending that git does not ignore.
fn files(folder: &str, ending: &str) -> Vec<PathBuf> {
    let walk = ignore::WalkBuilder::new(root().join(folder)).require_git(false).build();
    let paths = walk.map(|entry| entry.unwrap().into_path());
    let found = Vec::from_iter(paths.filter(|path| path.extension() == Some(ending.as_ref())));
    assert!(!found.is_empty(), "no {ending} in {folder}");
    found
}

/// A page without its blocks of code.
fn prose(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap().split("```").step_by(2).collect()
}

/// The anchors that GitHub makes of a page's headings.
fn anchors(path: &Path) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for heading in prose(path).lines().filter(|line| line.starts_with('#')) {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        let name = words.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "");
        let mut names = [name.clone()].into_iter().chain((1..).map(|n| format!("{name}-{n}")));
        let free = names.find(|name| !found.contains(name)).unwrap();
        found.insert(free);
    }
    found
}

#[test]
fn every_relative_link_leads_somewhere_also_in_the_packaged_crate() {
    let manifest: toml::Table = page("Cargo.toml").parse().unwrap();
    let mut include = GitignoreBuilder::new(root());
    for pattern in manifest["package"]["include"].as_array().unwrap() {
        include.add_line(None, pattern.as_str().unwrap()).unwrap();
    }
    let include = include.build().unwrap();
    let is_packaged =
        |path: &Path| include.matched_path_or_any_parents(path, path.is_dir()).is_ignore();
    assert!(is_packaged(&root().join("README.md")) && !is_packaged(&root().join("tests")));

    let link = Regex::new(r"\]\(([^):#\s]*)(?:#([^)\s]+))?\)").unwrap();
    let mut dead = Vec::new();
    for from in files("", "md") {
        for found in link.captures_iter(&prose(&from)) {
            let to =
                if found[1].is_empty() { from.clone() } else { from.with_file_name(&found[1]) };
            let fault = match to.canonicalize() {
                Err(_) => "does not exist",
                Ok(to) if is_packaged(&from) && !is_packaged(&to) => "is not packaged",
                Ok(to) if found.get(2).is_some_and(|it| !anchors(&to).contains(it.as_str())) => {
                    "has no such heading"
                }
                Ok(_) => continue,
            };
            dead.push(format!("{}: {} {fault}", from.display(), &found[0][1..]));
        }
    }
    assert!(dead.is_empty(), "{}", dead.join("\n"));
}

#[test]
fn every_page_is_listed_and_every_page_that_the_code_names_exists() {
    let lists = page("README.md") + &page("CONTRIBUTING.md");
    for path in files("docs", "md") {
        let name = path.strip_prefix(root()).unwrap().display();
        assert!(lists.contains(&format!("]({name})")), "{name} is not listed");
    }
    let name = Regex::new(r"\bdocs/[\w/-]+\.md").unwrap();
    let code = [("src", "rs"), ("tests", "rs"), ("recipes", "toml"), ("examples", "toml")];
    for path in code.into_iter().flat_map(|(folder, ending)| files(folder, ending)) {
        let text = std::fs::read_to_string(&path).unwrap();
        for found in name.find_iter(&text).filter(|it| !text[..it.start()].ends_with('/')) {
            assert!(root().join(found.as_str()).exists(), "{path:?} names {}", found.as_str());
        }
    }
}

/// A block marked `toml,fragment` is not a whole recipe.
#[test]
fn every_recipe_in_the_docs_passes_check() {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!("cp -r '{}'/* .", repository("recipes")));
    let mut checked = 0;
    for path in files("docs", "md").into_iter().chain([root().join("README.md")]) {
        let found = blocks(&std::fs::read_to_string(&path).unwrap(), "toml");
        for block in found.iter().filter(|it| it.contains("[step.") || it.contains("[use.")) {
            checked += 1;
            let name = format!("doc-{}-{checked}.toml", path.file_stem().unwrap().display());
            sandbox.write(&name, block);
            sandbox.pipe(&format!("check {name}")).exits(0);
        }
    }
    assert!(checked > 10);
}

/// The figures, the host's name and any warnings differ from one machine to the next.
#[test]
fn the_readme_shows_the_real_output_of_its_recipe() {
    let (sandbox, readme) = (Sandbox::new(), page("README.md"));
    sandbox.write("copy.toml", &blocks(&readme, "toml")[0]);
    let console = &blocks(&readme, "console")[0];
    let (command, shown) = console.strip_prefix("$ pipe ").unwrap().split_once('\n').unwrap();
    // An execution that loses its turn on a busy machine can make the run suspect.
    let mut tries = (0..3).map(|_| sandbox.pipe(command));
    let ran = tries.find(|ran| ran.code != 5).unwrap().exits(0);

    let varying = Regex::new(r"(?m)^( *\d+) +[\d.]+ +[\d.]+%|\S+ passed$").unwrap();
    let lines = |text: &str| -> Vec<String> {
        let text = varying.replace_all(text, "$1");
        text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
    };
    let (table, verdict) = shown.split_once("\n\n").unwrap();
    assert_eq!(lines(&ran.stdout), lines(table));
    assert!(lines(&ran.stderr).contains(&lines(verdict)[0]), "{}", ran.stderr);
}

#[test]
fn the_tutorial_works_as_written() {
    let (sandbox, text) = (Sandbox::new(), page("docs/tutorial.md"));
    let file = Regex::new(r"`(\w+\.toml)`").unwrap();
    let parts = Vec::from_iter(text.split("```"));
    for pair in parts.chunks_exact(2) {
        if let Some(recipe) = pair[1].strip_prefix("toml\n") {
            sandbox.write(&file.captures_iter(pair[0]).last().unwrap()[1], recipe);
            continue;
        }
        for line in pair[1].strip_prefix("sh\n").unwrap().lines() {
            // These are real timings, so a figure may be suspect or worse.
            let ran = sandbox.pipe(line.strip_prefix("pipe ").unwrap());
            let is_worse = ran.code == 3 && line.starts_with("pipe compare");
            assert!(is_worse || [0, 5].contains(&ran.code), "{line}\n{}", ran.stderr);
        }
    }
    assert!(sandbox.path("report.html").exists());
}

#[test]
fn the_example_of_a_table_under_headings_reads_its_log() {
    let (sandbox, text) = (Sandbox::new(), page("docs/recipe-reference.md"));
    let (_, example) = text.split_once("### A table under headings").unwrap();
    let table = &blocks(example, "toml,fragment")[0];
    sandbox.write("r.toml", format!("[step.measure]\nrun = 'true'\n{table}"));
    sandbox.write("log", &blocks(example, "text")[0]);
    let ran = sandbox.pipe("extract r.toml log --format csv").exits(0);
    assert_eq!(ran.column("gpu_index"), ["0", "0"]);
    assert_eq!(ran.column("time_us"), ["12.5", "20.1"]);
}

/// The manual leaves the params to `pipe list NAME`.
#[test]
fn the_page_on_recipes_has_each_recipe_and_each_param_has_help() {
    let (sandbox, text) = (Sandbox::new(), page("docs/recipes.md"));
    let cells = text.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next());
    let listed = String::from_iter(cells);
    for recipe in sandbox.pipe("list --format csv").exits(0).column("recipe") {
        assert!(listed.contains(&format!("`{recipe}`")), "{recipe} is not listed");
        let is_on_request = page(&format!("recipes/{recipe}.toml")).contains("\non_request = true");
        assert_eq!(listed.contains(&format!("`{recipe}`*")), is_on_request, "{recipe}");
        let params = sandbox.pipe(&format!("list {recipe} --format csv")).exits(0);
        for (param, help) in params.column("param").iter().zip(params.column("help")) {
            assert!(!help.is_empty(), "{recipe} has no help for {param}");
        }
    }
}

/// Each message is said for one of these mistakes, or stands word for word in the code.
#[test]
fn the_common_errors_are_real_messages() {
    let sandbox = Sandbox::new();
    sandbox.write("repo/f", "");
    sandbox.commit("repo");
    let table = |printed: &str| {
        format!(
            "run = 'echo {printed}'\n[step.t]\nfrom = 'a'\nextract = 'rate (?<rate>\\S+)'\nmetric.rate.unit = 'GB/s'"
        )
    };
    let mut said = sandbox.pipe("run nccl --fact gpu.vendor=none").stderr;
    for (step, flags) in [
        ("run = 'true'\nrepeats = 3", ""),
        ("run = 'true'", "--set x=1"),
        ("run = 'true'\ntools = ['nvcc']\nenv.PATH = '/nowhere'", ""),
        ("run = './bench'", ""),
        ("run = 'yes | head -1'", ""),
        ("build = 'echo $MY_FLAGS'", ""),
        ("build = 'echo 1 >f'\n[step.b]\nrun = 'echo 22 >{{ step.a.dir }}/f'", ""),
        ("clone = 'repo'\ncheckout = 'v9'", ""),
        (&table("nothing"), ""),
        (&table("rate fast"), ""),
        (&table("rate 900 MB/s"), ""),
        (&table("rate 1; echo rate 2"), ""),
        (&table("rate 1"), "--out run"),
        (&table("rate 2"), "--resume run"),
    ] {
        sandbox.write("r.toml", format!("[step.a]\n{step}"));
        let recipe = if flags.starts_with("--resume") { "" } else { "r.toml" };
        said += &sandbox.pipe(&format!("run {recipe} {flags}")).stderr;
    }
    // Other tests expect the messages that only a fleet or a second `pipe` gives.
    for path in [files("src", "rs"), files("tests", "rs")].concat() {
        said += &std::fs::read_to_string(path).unwrap();
    }
    let text = page("docs/errors.md");
    let cells = text.lines().filter_map(|line| line.strip_prefix("| `")?.split("` | ").next());
    let messages = Vec::from_iter(cells.map(|cell| {
        cell.strip_prefix('`').map_or(cell, |cell| cell.strip_suffix('`').unwrap().trim_end())
    }));
    let unknown = Vec::from_iter(messages.iter().filter(|message| !said.contains(**message)));
    assert!(messages.len() > 20 && unknown.is_empty(), "{unknown:#?}");
}
