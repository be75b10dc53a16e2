//! The lines of `events.jsonl`, and how they add up to a run.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Build, Execution, ExecutionStatus, Fault, HostEnd, Image, Job, Program, Run, Source, Tool,
};

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Event {
    /// The run with all that is known before it starts.
    Start(Box<Run>),
    Resume {
        at: Timestamp,
        /// A `--within` that holds from here on.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        within: Option<f64>,
        #[serde(default)]
        strict: bool,
    },
    Tool(Tool),
    Image(Image),
    Source(Source),
    Build(Build),
    Program(Program),
    Libraries {
        stamps: BTreeMap<String, String>,
        #[serde(default)]
        hashes: BTreeMap<String, String>,
    },
    Packages(super::Packages),
    Execution(Box<Execution>),
    /// The host has taken part in an execution that another has led.
    Followed {
        gpus: Vec<super::GpuTrace>,
    },
    Fault(Fault),
    /// The host's health after the measurements.
    Health(super::Readings),
    /// The state of the host in a round that has measured again.
    Round {
        readings: Option<Box<[super::Readings; 2]>>,
        gpu_problems: Vec<super::GpuProblem>,
    },
    /// A fleet's hosts, once they are known.
    Hosts {
        names: Vec<String>,
    },
    Unavailable {
        hosts: indexmap::IndexMap<String, String>,
    },
    Host(HostEnd),
    Job(Job),
    /// A fleet is resumed, and has its hosts anew.
    Restart {
        #[serde(default)]
        defects: Vec<super::Defect>,
    },
    Position {
        host: String,
        position: super::Position,
    },
    /// It has begun.
    Search(super::Search),
    #[serde(rename = "search_round")]
    SearchRound {
        recipe: String,
        step: String,
        round: super::SearchRound,
    },
    /// What a round of a search adds to a table of a host.
    Points {
        recipe: String,
        table: String,
        points: Vec<super::Point>,
    },
    Bisect {
        update: super::bisect::Update,
    },
    End {
        at: Timestamp,
        exit: u8,
        #[serde(default)]
        own_exit: Option<u8>,
    },
    /// From a later version of the same format.
    #[serde(other)]
    Unknown,
}

fn add_new<T: PartialEq>(all: &mut Vec<T>, item: T) {
    if !all.contains(&item) {
        all.push(item);
    }
}

impl Run {
    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Start(run) => *self = *run,
            // What kept steps from running gets another chance. What was measured stands.
            Event::Resume { within, strict, .. } => {
                self.options.within = within.or(self.options.within);
                self.options.strict |= strict;
                (self.ended, self.exit, self.own_exit) = (None, None, None);
                self.sources.retain(|source| source.failure.is_none());
                self.builds.retain(|build| build.failure.is_none());
                self.faults.clear();
                for execution in &mut self.executions {
                    if execution.not_measured && execution.verdict == ExecutionStatus::Failed {
                        execution.verdict = ExecutionStatus::Retried;
                    }
                }
            }
            Event::Tool(tool) => add_new(&mut self.tools, tool),
            Event::Image(image) => add_new(&mut self.images, image),
            Event::Source(source) => self.sources.push(source),
            Event::Build(build) => self.builds.push(build),
            Event::Program(program) => self.programs.push(program),
            Event::Libraries { stamps, hashes } => {
                self.libraries.extend(stamps);
                self.library_hashes.extend(hashes);
            }
            Event::Packages(packages) => add_new(&mut self.packages, packages),
            Event::Execution(execution) => self.executions.push(*execution),
            Event::Followed { gpus } => self.followed.extend(gpus),
            Event::Fault(fault) => self.faults.push(fault),
            Event::Health(readings) => self.health.get_or_insert_default().after = Some(readings),
            Event::Round { readings, gpu_problems } => {
                if let (Some(health), Some(readings)) = (&mut self.health, readings) {
                    health.rounds.push(*readings);
                }
                gpu_problems.into_iter().for_each(|it| add_new(&mut self.gpu_problems, it));
            }
            Event::Hosts { names } => {
                let unended = |name| HostEnd { name, ..HostEnd::default() };
                let earlier = self.retest.iter().flat_map(|retest| retest.hosts.clone());
                // A host that runs again takes the place of its earlier self.
                let hosts = earlier.chain(names.into_iter().map(unended));
                let by_name: indexmap::IndexMap<_, _> =
                    hosts.map(|host| (host.name.clone(), host)).collect();
                self.hosts = by_name.into_values().collect();
            }
            Event::Host(end) => {
                if let Some(host) = self.hosts.iter_mut().find(|host| host.name == end.name) {
                    *host = end;
                }
            }
            Event::Unavailable { hosts } => self.unavailable = hosts,
            Event::Job(job) => self.job = Some(job),
            Event::Restart { defects } => {
                (self.hosts, self.job) = (Vec::new(), None);
                self.defects_before_resume = defects;
            }
            Event::Position { host, position } => drop(self.topology.insert(host, position)),
            Event::Search(search) => self.searches.push(search),
            Event::SearchRound { recipe, step, round } => {
                let mut all = self.searches.iter_mut();
                if let Some(search) = all.find(|it| it.recipe == recipe && it.step == step) {
                    search.rounds.push(round);
                }
            }
            Event::Points { recipe, table, mut points } => {
                let own = self.recipes.iter_mut().filter(|it| it.name == recipe);
                let mut specs = own.flat_map(|recipe| &mut recipe.tables);
                if let Some(spec) = specs.find(|spec| spec.heading.step == table) {
                    spec.points.append(&mut points);
                }
            }
            Event::Bisect { update } => self.bisect.get_or_insert_default().apply(update),
            Event::End { at, exit, own_exit } => {
                (self.ended, self.exit, self.own_exit) = (Some(at), Some(exit), own_exit)
            }
            Event::Unknown => {}
        }
    }
}
