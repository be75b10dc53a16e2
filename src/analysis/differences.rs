//! What differed between two runs, other than their figures: the likely causes of a change.

use std::sync::LazyLock;

use indexmap::{IndexMap, IndexSet};
use minijinja::Value;
use regex::Regex;
use serde::Serialize;

use crate::model::{Cell, HOST, Recipe, Run, Stat, StepId};
use crate::record::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Fact,
    Recipe,
    Param,
    Source,
    Image,
    Tool,
    Variable,
    /// What a step's `record` found.
    Recorded,
    Program,
    Library,
}

/// What a difference is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// What differs between any two like machines: names, UUIDs, and the bytes of their builds.
    Identity,
    /// The machine and its environment, which every run records.
    Machine,
    /// What the run's steps have used, as far as they got.
    Work,
}

#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub kind: Kind,
    #[serde(skip)]
    pub subject: Subject,
    /// `gpu.driver`, `commit of src`, `$NCCL_ALGO`
    pub what: String,
    /// Absent where that run has no such thing.
    pub old: Option<String>,
    pub new: Option<String>,
}

const AFFINITY: &str = "CPU affinity";

/// What one run was like. A thing has several values if it varies over a sweep or a fleet.
#[derive(Default)]
struct Traits(IndexMap<Trait, IndexSet<String>>);

#[derive(PartialEq, Eq, Hash)]
struct Trait {
    kind: Kind,
    subject: Subject,
    what: String,
}

const HOST_NAME: &str = "host.name";

/// The differences between two runs on one machine each, the machine's first. Only recipes that
/// both have count, unless each has just one.
pub fn between(old: &Run, new: &Run) -> Vec<Difference> {
    between_fleets(&[old], &[new], None)
}

/// The same for records, of which either may be a fleet's.
pub fn between_records(old: &Record, new: &Record) -> Vec<Difference> {
    between_fleets(&old.runs(), &new.runs(), None)
}

/// What may explain a change in one recipe's figures: its own differences first, then the machine's.
pub fn in_recipe(old: &Record, new: &Record, recipe: &str) -> Vec<Difference> {
    let mut all = between_fleets(&old.runs(), &new.runs(), Some(recipe));
    // A program's bytes follow from its source, and so say something only if nothing else does.
    if all.iter().any(|difference| difference.kind == Kind::Source) {
        all.retain(|difference| difference.kind != Kind::Program);
    }
    all.sort_by_key(|difference| difference.kind != Kind::Source);
    all
}

fn between_fleets(old: &[&Run], new: &[&Run], only: Option<&str>) -> Vec<Difference> {
    let names = |run: &Run| IndexSet::<_>::from_iter(run.recipes.iter().map(|r| r.name.clone()));
    let (old_names, new_names) = (names(old[0]), names(new[0]));
    let (mut common, is_pair) =
        (&old_names & &new_names, old_names.len() == 1 && new_names.len() == 1);
    common.retain(|name| only.is_none_or(|only| name == only));
    let recipes = new.iter().flat_map(|run| &run.recipes);
    let derived: Vec<&String> = recipes.flat_map(|recipe| &recipe.derived).collect();
    let [old, new] = [old, new].map(|runs| {
        let mut traits = Traits::default();
        for run in runs {
            traits.add_machine(run);
            for recipe in run.recipes.iter().filter(|one| is_pair || common.contains(&one.name)) {
                let suffix =
                    if common.len() > 1 { format!(" in {}", recipe.name) } else { String::new() };
                traits.add_recipe(run, recipe, &suffix, &derived);
            }
        }
        traits
    });
    let mut differences = Vec::new();
    for name @ Trait { kind, subject, what } in
        old.0.keys().chain(new.0.keys()).collect::<IndexSet<_>>()
    {
        let (old, new) = (old.0.get(name), new.0.get(name));
        let is_unknown = what == AFFINITY && (old.is_none() || new.is_none());
        if old != new && !is_unknown && !(what == "host.memory_mib" && are_close(old, new)) {
            // Of a long list, only what the other side lacks.
            let [old, new] = [(old, new), (new, old)].map(|(own, other)| {
                let is_shown = |value: &&String| {
                    *kind != Kind::Library || other.is_none_or(|other| !other.contains(*value))
                };
                let shown: Vec<&str> = own?.iter().filter(is_shown).map(String::as_str).collect();
                (!shown.is_empty()).then(|| shown.join(", "))
            });
            differences.push(Difference {
                kind: *kind,
                subject: *subject,
                what: what.clone(),
                old,
                new,
            });
        }
    }
    differences.sort_by_key(|difference| difference.kind);
    differences
}

/// The memory that the kernel leaves over differs a little from boot to boot.
fn are_close(old: Option<&IndexSet<String>>, new: Option<&IndexSet<String>>) -> bool {
    let all = old.into_iter().chain(new).flatten().filter_map(|text| text.parse().ok());
    let spread = crate::table::stats::spread(&all.collect::<Vec<f64>>());
    old.is_some() && new.is_some() && spread.is_some_and(|spread| spread < 0.01)
}

/// For `--by KEY`: the commit behind each of the key's values, or how each host is unlike the one
/// that is the baseline.
pub fn along(record: &Record, key: &str, baseline: Option<&str>) -> Vec<Difference> {
    let mut values: IndexMap<String, Run> = IndexMap::new();
    if key == HOST {
        let hosts = record.hosts.iter();
        values.extend(hosts.filter_map(|h| Some((h.name.clone(), h.record.as_ref()?.run.clone()))));
    }
    let points = record.run.specs().flat_map(|spec| {
        let at = spec.heading.keys.iter().position(|each| each.name == key);
        spec.points.iter().filter_map(move |point| point.keys.get(at?))
    });
    let moves_a_source = record.run.sources.iter().any(|each| each.id.variables.contains_key(key));
    for value in points.filter(|value| moves_a_source && **value != Cell::Missing) {
        let is_own = |id: &StepId| id.variables.get(key) == Some(value);
        values.entry(value.to_string()).or_insert_with(|| {
            let sources = record.run.sources.iter().filter(|source| is_own(&source.id));
            let (recipes, sources) = (record.run.recipes.clone(), sources.cloned().collect());
            Run { recipes, sources, ..Run::default() }
        });
    }
    let first = baseline.map_or(Some(0), |name| values.get_index_of(name));
    let Some((_, old)) = first.and_then(|first| values.shift_remove_index(first)) else {
        return Vec::new();
    };
    let of_value = |(value, new): (String, Run)| {
        let own = between(&old, &new).into_iter().filter(|each| each.what != HOST_NAME);
        own.map(move |each| Difference { what: format!("{} at {key}={value}", each.what), ..each })
    };
    values.into_iter().flat_map(of_value).collect()
}

fn short(hash: &str) -> String {
    hash.trim_start_matches("sha256:").chars().take(12).collect()
}

/// `text` without the places of trees in a store, which differ whenever the store does.
fn without_store(text: &str) -> String {
    static TREE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"/[^:=]*?/trees/[0-9a-f]{16,}\.[0-9a-f]{8}").expect("the pattern is valid")
    });
    TREE.replace_all(text, "STORE").into_owned()
}

impl Traits {
    fn add(&mut self, kind: Kind, what: impl Into<String>, value: impl ToString) {
        let subject = match kind {
            Kind::Fact => Subject::Machine,
            Kind::Program => Subject::Identity,
            _ => Subject::Work,
        };
        self.add_about(subject, kind, what, value);
    }

    fn add_about(
        &mut self,
        subject: Subject,
        kind: Kind,
        what: impl Into<String>,
        value: impl ToString,
    ) {
        self.0
            .entry(Trait { kind, subject, what: what.into() })
            .or_default()
            .insert(value.to_string());
    }

    fn add_machine(&mut self, run: &Run) {
        for (name, value) in run.facts.iter().filter(|(_, value)| !value.is_none()) {
            if name == HOST_NAME {
                self.add_about(Subject::Identity, Kind::Fact, name, value);
                continue;
            } else if name != "gpu.devices" {
                self.add(Kind::Fact, name, value);
                continue;
            }
            let devices = crate::template::items(value).unwrap_or_default();
            let uuid = |device: &Value| Some(device.get_attr("uuid").ok()?.as_str()?.to_owned());
            for uuid in devices.iter().filter_map(uuid) {
                self.add_about(
                    Subject::Identity,
                    Kind::Fact,
                    "GPU UUIDs",
                    crate::text::shorten(&uuid, 12),
                );
            }
        }
        let traces = run.executions.iter().flat_map(|execution| &execution.telemetry.gpus);
        if let Some(watts) = Stat::Min.of(&Vec::from_iter(traces.filter_map(|t| t.power_limit_w))) {
            self.add(Kind::Fact, "GPU power limit", format!("{watts:.0} W"));
        }
        for (name, value) in &run.variables {
            self.add_about(Subject::Machine, Kind::Variable, format!("${name}"), value);
        }
        for (name, value) in &run.build_variables {
            self.add(Kind::Variable, format!("${name} of builds"), value);
        }
        // An older record does not say, which is no difference.
        if let Some(cpus) = &run.cpu_affinity {
            self.add(Kind::Fact, AFFINITY, cpus);
        }
        if !run.options.wrap.is_empty() {
            self.add(Kind::Tool, "--wrap", crate::template::shell::join(&run.options.wrap));
        }
        self.add(Kind::Tool, "pipe", &run.pipe);
        for tool in &run.tools {
            let name = std::path::Path::new(&tool.name).file_name().unwrap_or_default();
            let shown = format!("{} [{}]", tool.version, short(&tool.sha256));
            self.add(Kind::Tool, name.to_string_lossy(), shown.trim_start());
        }
        for image in &run.images {
            let what = format!("image {}", image.name);
            // Runtimes differ in the ID that they give one image, but not in its digest.
            let digest = image.digest.as_ref().and_then(|digest| digest.rsplit('@').next());
            self.add(Kind::Image, &what, short(digest.unwrap_or(&image.id)));
            self.add(Kind::Image, "container runtime", &image.runtime);
            if let Some(id) = &image.setup_id {
                self.add(Kind::Image, format!("{what} after setup"), short(id));
            }
        }
    }

    fn add_recipe(&mut self, run: &Run, recipe: &Recipe, suffix: &str, derived: &[&String]) {
        let mut add = |kind, what: String, value: String| self.add(kind, what + suffix, value);
        add(
            Kind::Recipe,
            "recipe".to_owned(),
            format!("{} [{}]", recipe.name, short(&recipe.hash)),
        );
        for (name, value) in &recipe.params {
            let shown =
                value.as_str().map_or_else(|| serde_json::json!(value).to_string(), From::from);
            let origin = if derived.contains(&name) { " (from the machine)" } else { "" };
            add(Kind::Param, format!("param {name}{origin}"), shown);
        }
        for source in run.sources.iter().filter(|source| source.id.recipe == recipe.name) {
            for (what, hash) in [("commit", &source.commit), ("content", &source.content)] {
                if let Some(hash) = hash {
                    add(Kind::Source, format!("{what} of {}", source.id.step), short(hash));
                }
            }
        }
        for build in run.builds.iter().filter(|build| build.id.recipe == recipe.name) {
            for (path, hash) in &build.inputs {
                let name = path.rsplit('/').next().unwrap_or_default();
                add(Kind::Source, format!("input {name} of {}", build.id.step), short(hash));
            }
            for (name, value) in &build.variables_passed {
                add(Kind::Variable, format!("${name} of {}", build.id.step), value.clone());
            }
        }
        for execution in run.executions.iter().filter(|each| each.id.recipe == recipe.name) {
            for (name, value) in &execution.recorded {
                add(Kind::Recorded, name.clone(), value.clone());
            }
            for (name, path) in &execution.libraries {
                add(Kind::Recorded, name.clone(), without_store(path));
            }
            // The variables of a step across nodes name its hosts.
            if execution.id.hosts().is_some() {
                continue;
            }
            // The GPUs' names are among the facts.
            let set = execution.env.iter().filter(|(name, _)| !name.ends_with("_VISIBLE_DEVICES"));
            for (name, value) in set.filter_map(|(name, value)| Some((name, value.as_ref()?))) {
                add(
                    Kind::Variable,
                    format!("${name} of {}", execution.id.step),
                    without_store(value),
                );
            }
        }
        for program in run.programs.iter().filter(|program| program.recipe == recipe.name) {
            let name = program.path.rsplit('/').next().unwrap_or_default();
            add(Kind::Program, format!("program {name}"), short(&program.sha256));
            for library in &program.libraries {
                add(Kind::Library, format!("libraries of {name}"), without_store(library));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_place_of_a_store_is_no_difference() {
        let path = format!("/a b/v1/trees/{}.0123abcd/lib:/usr/lib", "f".repeat(32));
        assert_eq!(without_store(&format!("/opt/lib:{path}")), "/opt/lib:STORE/lib:/usr/lib");
    }
}
