//! A step: the keys that all have, and its verb with the keys of that.

use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;

use super::keys::{
    BuildKeys, CloneKeys, CmakeKeys, DeriveKeys, DownloadKeys, FilesKeys, JobKeys, MakeKeys,
    RunKeys, ScriptKeys, ServeKeys, TableKeys,
};
use super::setting::{Command, Condition, Name, OrTable, Setting};
use super::syntax::Range;
use crate::error::Place;
use crate::model::{GPU_VARIABLES, HOSTS};
use crate::template::{Expression, Use};

pub struct Step {
    pub verb: Verb,
    /// Where the verb is written.
    pub verb_place: Place,
    pub when: Option<Expression>,
    pub from: Option<Name>,
    pub after: Vec<Name>,
    pub sweep: IndexMap<Name, OrTable<Range>>,
    /// What its own templates and expressions use, in the order in which they are written.
    pub uses: Vec<Use>,
    /// The folder of the file that has the step's paths, from the recipe's folder.
    pub folder: PathBuf,
    /// The steps that it cannot do without: `from`, `derive`, and those that its templates use.
    pub needs: Vec<String>,
    /// The steps whose points it takes on without needing them: the services that it is after, however
    /// indirectly, and the swept run steps in its `after`.
    pub joins: Vec<String>,
    /// Its sweep variables, inherited ones first, in groups that are zipped together.
    pub variables: Vec<Vec<String>>,
}

pub enum Verb {
    Clone(CloneKeys),
    Files(FilesKeys),
    Download(DownloadKeys),
    Build(Builder, BuildKeys, Box<JobKeys>),
    Run(Arc<RunKeys>, Box<JobKeys>),
    Serve(Box<ServeKeys>, Box<JobKeys>),
    Extract(Arc<TableKeys>),
    Derive(Box<DeriveKeys>),
}

pub enum Builder {
    Cmake(CmakeKeys),
    Make(MakeKeys),
    Script(ScriptKeys),
}

impl Verb {
    pub fn is_source(&self) -> bool {
        matches!(self, Verb::Clone(_) | Verb::Files(_) | Verb::Download(_))
    }

    pub fn is_build(&self) -> bool {
        matches!(self, Verb::Build(..))
    }

    pub fn is_service(&self) -> bool {
        matches!(self, Verb::Serve(..))
    }

    /// Whether it is a run step or a service.
    pub fn is_live(&self) -> bool {
        matches!(self, Verb::Run(..) | Verb::Serve(..))
    }

    pub fn is_table(&self) -> bool {
        matches!(self, Verb::Extract(_) | Verb::Derive(_))
    }

    /// Whether the step leaves a tree in the store.
    pub fn has_tree(&self) -> bool {
        self.is_source() || self.is_build()
    }
}

impl Step {
    pub fn job(&self) -> Option<&JobKeys> {
        match &self.verb {
            Verb::Build(.., job) | Verb::Run(_, job) | Verb::Serve(_, job) => Some(job),
            _ => None,
        }
    }

    pub fn build(&self) -> Option<&BuildKeys> {
        if let Verb::Build(_, build, _) = &self.verb { Some(build) } else { None }
    }

    pub fn run(&self) -> Option<&Arc<RunKeys>> {
        if let Verb::Run(run, _) = &self.verb { Some(run) } else { None }
    }

    pub fn service(&self) -> Option<&ServeKeys> {
        if let Verb::Serve(service, _) = &self.verb { Some(service) } else { None }
    }

    pub fn table(&self) -> Option<&Arc<TableKeys>> {
        if let Verb::Extract(table) = &self.verb { Some(table) } else { None }
    }

    pub fn derived(&self) -> Option<&DeriveKeys> {
        if let Verb::Derive(derived) = &self.verb { Some(derived) } else { None }
    }

    pub fn container(&self) -> Option<&Setting<Option<String>>> {
        self.job()?.container.as_ref()
    }

    pub fn portable(&self) -> Option<&Setting<bool>> {
        self.build()?.portable.as_ref()
    }

    pub fn requires(&self) -> &[Condition] {
        self.job().map_or(&[], |job| &job.requires)
    }

    pub fn runs_across_nodes(&self) -> bool {
        self.run().is_some_and(|run| run.nodes.is_some())
    }

    /// Whether its templates see [`super::TASK`].
    pub fn sees_its_task(&self) -> bool {
        self.run().is_some_and(|run| run.mpi == Some(false))
    }

    pub fn variable_names(&self) -> impl Iterator<Item = &str> {
        self.variables.iter().flatten().map(String::as_str)
    }

    pub fn has_variable(&self, name: &str) -> bool {
        self.variable_names().any(|variable| variable == name)
    }

    /// Whether its own `sweep` has this variable.
    pub fn sweeps(&self, name: &str) -> bool {
        self.sweep.keys().flat_map(|key| zipped(key)).any(|variable| variable == name)
    }

    /// How many of its variables it takes on from other steps.
    pub fn inherited_count(&self) -> usize {
        let of_places = self.run().map_or(0, |run| {
            usize::from(run.nodes.is_some())
                + run.per_gpu.as_ref().map_or(0, |_| GPU_VARIABLES.len())
        });
        let swept = self.sweep.keys().flat_map(|key| zipped(key)).count();
        self.variable_names().count() - swept - of_places
    }

    /// The commands that the recipe writes out: the verb's, then `prepare` and `cleanup`.
    pub fn commands(&self) -> Vec<&Command> {
        let (command, cleanup) = match &self.verb {
            Verb::Build(Builder::Script(script), ..) => (&script.build, &None),
            Verb::Run(run, _) => (&run.run, &run.cleanup),
            Verb::Serve(service, _) => (&service.serve, &service.cleanup),
            _ => return Vec::new(),
        };
        let prepare = self.run().and_then(|run| run.prepare.as_ref());
        std::iter::once(command).chain(prepare).chain(cleanup).collect()
    }

    /// Leaves only what decides the step's points on one machine, and their containers.
    pub fn drop_commands(&mut self, tables: &[String]) {
        self.needs.retain(|name| !tables.contains(name));
        self.after.retain(|name| !tables.contains(&name.text));
        if self.runs_across_nodes() {
            self.variables.retain(|group| *group != [HOSTS]);
        }
        let job = Box::new(JobKeys { container: self.container().cloned(), ..JobKeys::default() });
        self.verb = match &self.verb {
            Verb::Build(..) => {
                Verb::Build(Builder::Script(ScriptKeys::default()), BuildKeys::default(), job)
            }
            Verb::Run(run, _) => {
                let run = RunKeys { per_gpu: run.per_gpu.clone(), ..RunKeys::default() };
                Verb::Run(Arc::new(run), job)
            }
            Verb::Serve(..) => Verb::Serve(Box::default(), job),
            _ => return,
        };
    }

    /// Makes the step unconditional.
    pub fn drop_when(&mut self) {
        let Some(when) = self.when.take() else { return };
        let is_its = |used: &Use| when.uses().iter().any(|own| own.place == used.place);
        self.uses.retain(|used| !is_its(used));
    }
}

impl RunKeys {
    /// Whether a group of the step's variables says where it runs, or has the variable `together`.
    pub fn is_side_by_side(&self, group: &[String], together: Option<&String>) -> bool {
        group[0] == HOSTS
            || self.per_gpu.is_some() && group[0] == GPU_VARIABLES[0]
            || together.is_some_and(|name| group.contains(name))
    }
}

/// The names in a sweep's key, such as `"m,n,k"`.
pub fn zipped(key: &str) -> impl Iterator<Item = &str> {
    key.split(',').map(str::trim)
}
