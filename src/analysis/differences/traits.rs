//! What a run was like, as named values that can be set against another's.

use std::sync::LazyLock;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use regex::Regex;

use super::difference::{Difference, Kind, Rank, Subject};
use crate::analysis::machine::listed_gpus;
use crate::model::inventory::Field;
use crate::model::{Recipe, Run};
use crate::text::shorten;

pub const HOST_NAME: &str = "host.name";
pub const TAGS_OF: &str = "tags of ";
const AFFINITY: &str = "CPU affinity";

#[derive(Default)]
pub struct Traits(IndexMap<(Kind, String), Trait>);

pub struct Trait {
    subject: Subject,
    rank: Rank,
    /// By the text that is compared. There are several if it varies over a sweep or a fleet.
    values: IndexMap<String, Shown>,
}

pub struct Shown {
    pub text: String,
    /// If the other run lacks it, that may be only because nobody saw it there.
    pub is_uncertain: bool,
}

impl Trait {
    pub fn new(subject: Subject, rank: Rank, compared: String, shown: Shown) -> Trait {
        Trait { subject, rank, values: IndexMap::from([(compared, shown)]) }
    }

    fn lacked_by(&self, other: Option<&Trait>) -> Vec<&Shown> {
        let is_lacked =
            |value: &String| other.is_none_or(|other| !other.values.contains_key(value));
        self.values.iter().filter(|(value, _)| is_lacked(value)).map(|(_, shown)| shown).collect()
    }

    fn shown(&self) -> String {
        self.values.values().map(|shown| &shown.text).join(", ")
    }
}

pub fn short(hash: &str) -> String {
    hash.trim_start_matches("sha256:").chars().take(12).collect()
}

/// `text` without the places of trees in a store, which differ whenever the store does.
pub fn without_store(text: &str) -> String {
    static TREE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"/[^:=]*?/trees/[0-9a-f]{16,}\.[0-9a-f]{8}").expect("the pattern is valid")
    });
    TREE.replace_all(text, "STORE").into_owned()
}

impl Traits {
    /// All that differs.
    pub fn differences_to(&self, new: &Traits) -> Vec<Difference> {
        let mut differences = Vec::new();
        for name in IndexSet::<_>::from_iter(self.0.keys().chain(new.0.keys())) {
            let sides = [self.0.get(name), new.0.get(name)];
            let [lost, gained] = [(sides[0], sides[1]), (sides[1], sides[0])]
                .map(|(own, other)| own.map(|own| own.lacked_by(other)).unwrap_or_default());
            let is_replaced = !lost.is_empty() && !gained.is_empty();
            let is_same = !is_replaced && lost.iter().chain(&gained).all(|it| it.is_uncertain);
            let weightier = sides.into_iter().flatten().min_by_key(|side| side.rank);
            if let Some(&Trait { subject, rank, .. }) = weightier.filter(|_| !is_same) {
                let [old, new] = sides.map(|side| side.map(Trait::shown));
                let (kind, what) = name.clone();
                differences.push(Difference { kind, subject, rank, what, old, new });
            }
        }
        differences
    }

    /// Adds to what is known of a thing.
    pub fn merge(&mut self, kind: Kind, what: String, further: Trait) {
        let Some(known) = self.0.get_mut(&(kind, what.clone())) else {
            self.0.insert((kind, what), further);
            return;
        };
        if further.rank < known.rank {
            (known.rank, known.subject) = (further.rank, further.subject);
        }
        for (compared, shown) in further.values {
            let is_uncertain = shown.is_uncertain;
            known.values.entry(compared).or_insert(shown).is_uncertain &= is_uncertain;
        }
    }

    fn add(&mut self, kind: Kind, what: impl Into<String>, value: impl ToString) {
        let subject = if kind == Kind::Fact { Subject::Machine } else { Subject::Work };
        self.add_about(subject, kind, what, value);
    }

    fn add_about(
        &mut self,
        subject: Subject,
        kind: Kind,
        what: impl Into<String>,
        value: impl ToString,
    ) {
        let what = what.into();
        let rank = match kind {
            _ if subject == Subject::Identity => Rank::Identity,
            Kind::Fact
                if what == AFFINITY || what.starts_with("gpu.") || what.starts_with("cpu.") =>
            {
                Rank::Hardware
            }
            Kind::Fact if what.starts_with("host.") => Rank::Surroundings,
            Kind::Tool if what == "pipe" => Rank::Surroundings,
            Kind::Fact | Kind::Tool if what != "--wrap" => Rank::Toolchain,
            Kind::Image | Kind::Recorded => Rank::Software,
            _ => Rank::Request,
        };
        // An older record does not say, which is no difference.
        let is_uncertain = what == AFFINITY || what.starts_with(TAGS_OF);
        let shown = Shown { text: value.to_string(), is_uncertain };
        self.merge(kind, what, Trait::new(subject, rank, value.to_string(), shown));
    }

    pub fn add_machine(&mut self, run: &Run) {
        // The inventory has its own comparison.
        let facts = run.facts.iter().filter(|(name, _)| Field::named(name).is_none());
        for (name, value) in facts.filter(|(_, value)| !value.is_none()) {
            match name.as_str() {
                HOST_NAME => self.add_about(Subject::Identity, Kind::Fact, name, value),
                "gpu.devices" => {
                    for uuid in listed_gpus(run).into_iter().filter_map(|gpu| gpu.identity.uuid) {
                        self.add_about(
                            Subject::Identity,
                            Kind::Fact,
                            "GPU UUIDs",
                            shorten(&uuid, 12),
                        );
                    }
                }
                _ => self.add(Kind::Fact, name, value),
            }
        }
        for (name, value) in &run.variables {
            self.add_about(Subject::Machine, Kind::Variable, format!("${name}"), value);
        }
        for (name, value) in &run.build_variables {
            self.add(Kind::Variable, format!("${name} of builds"), value);
        }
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

    pub fn add_recipe(&mut self, run: &Run, recipe: &Recipe, suffix: &str, derived: &[&String]) {
        let mut add = |kind, what: String, value: String| self.add(kind, what + suffix, value);
        let version = format!("{} [{}]", recipe.name, short(&recipe.hash));
        add(Kind::Recipe, "recipe".to_owned(), version);
        for (name, value) in &recipe.params {
            let shown =
                value.as_str().map_or_else(|| serde_json::json!(value).to_string(), From::from);
            let origin = if derived.contains(&name) { " (from the machine)" } else { "" };
            add(Kind::Param, format!("param {name}{origin}"), shown);
        }
        for source in run.sources.iter().filter(|source| source.id.recipe == recipe.name) {
            let hashes =
                [("commit", &source.commit), ("content", &source.content), ("tags", &source.tags)];
            for (what, hash) in hashes {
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
                let what = format!("${name} of {}", execution.id.step);
                add(Kind::Variable, what, without_store(value));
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
