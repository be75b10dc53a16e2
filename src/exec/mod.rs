//! Carries out a plan. It writes events to the record and tells an [`Observer`]; it prints nothing.

mod again;
mod build;
pub mod changes;
mod command;
mod conclude;
mod image;
mod memo;
pub mod pack;
mod preflight;
pub mod preview;
mod progress;
mod resolver;
mod run;
mod scheduler;
mod source;
mod used_trees;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use crate::error::{Error, Result};
use crate::machine::facts::Facts;
use crate::machine::quiet::Quiet;
use crate::model::{self, Event, RuntimeKind, StepId};
use crate::plan::action::Container;
use crate::plan::{Action, Bindings, NodeId, Plan};
use crate::process::stop;
use crate::record::Recorder;
use crate::record::snapshot::Snapshot;
use crate::store::index::{FEWEST_INDEXED, Index};
use crate::store::{Store, Tree};
pub use again::{Measure, settle};
pub use build::portable::{Answer as BuildAnswer, BuildExchange};
pub use command::environment::{build_variables, performance_variables};
pub use command::is_executable_format;
pub use conclude::{Finished, conclude};
pub use run::across::{Arrival, FleetHost, Instruction, InstructionKind, Peer, Report, TaskResult};
pub use run::output;
pub use source::fetch::Fetch;

use memo::Memo;
pub use progress::task::{Activity, Failure, Label, Notice, Observer, TaskId};
pub use resolver::{Bundles, Replay, Resolver};

#[derive(Clone, Default)]
pub struct Options {
    pub jobs: usize,
    pub fail_fast: bool,
    pub rebuild: bool,
    pub offline: bool,
    pub no_telemetry: bool,
    pub runtime: Option<RuntimeKind>,
    pub until: Option<model::Until>,
    /// The words that go before the command of each execution.
    pub wrap: Vec<String>,
    /// Steps' output is shown as it comes.
    pub verbose: bool,
}

/// Does the work that all the plans of one run share: it takes the quiet lock, fetches, builds and
/// measures. Questions that need no work go to its [`Resolver`].
pub struct Engine<'a> {
    pub resolver: Resolver,
    pub quiet: Quiet,
    pub observer: &'a dyn Observer,
    /// Present on a host of a fleet.
    pub fleet_host: Option<&'a FleetHost>,
    images: Memo<Container, Result<Arc<image::Prepared>>>,
    /// The commit of each URL and revision, so that all points of a run see the same.
    commits: Memo<(String, String), Result<String>>,
    /// Nothing more is to start: after `--fail-fast`, or when the record cannot be written.
    is_halted: AtomicBool,
}

impl std::ops::Deref for Engine<'_> {
    type Target = Resolver;

    fn deref(&self) -> &Resolver {
        &self.resolver
    }
}

impl<'a> Engine<'a> {
    pub fn new(
        store: Store,
        quiet: Quiet,
        facts: Arc<Facts>,
        options: Options,
        observer: &'a dyn Observer,
    ) -> Engine<'a> {
        Engine {
            resolver: Resolver::new(store, facts, options),
            quiet,
            observer,
            fleet_host: None,
            images: Memo::default(),
            commits: Memo::default(),
            is_halted: AtomicBool::new(false),
        }
    }

    /// Runs every step of the plan that the record does not yet have. Failures are in the record.
    pub fn run(&self, plan: &Plan, recorder: &Recorder) {
        let builds =
            plan.graph.node_weights().filter(|node| matches!(node.action, Action::Build(_)));
        let index =
            (builds.count() >= FEWEST_INDEXED).then(|| self.store.index(&plan.recipe().name));
        let work = Work {
            // A store that cannot be used says so at each step.
            index: index.and_then(Result::ok),
            engine: self,
            plan,
            recorder,
            snapshot: Snapshot::of(plan),
            history: recorder.with_run(|run| run::done::History::of(plan, run)),
            settled: plan.graph.node_indices().map(|_| OnceLock::new()).collect(),
            last_keys: OnceLock::new(),
            keys: Mutex::default(),
            noted: Mutex::default(),
            programs: Memo::default(),
            noted_programs: Mutex::default(),
            unfetched: Memo::default(),
            removals: Mutex::default(),
            shared_keys: Mutex::default(),
        };
        scheduler::run(&work);
        let mut keys = work.keys.into_inner().unwrap();
        keys.sort_unstable();
        if !keys.is_empty() {
            self.store.remember_keys(&plan.recipe().name, &keys);
        }
    }

    fn must_stop(&self) -> bool {
        self.is_halted.load(Ordering::Relaxed) || stop::requested().is_some()
    }

    fn emit(&self, recorder: &Recorder, event: Event) {
        if recorder.emit(event).is_err() {
            self.is_halted.store(true, Ordering::Relaxed);
        }
    }
}

/// One plan being carried out.
pub struct Work<'a> {
    engine: &'a Engine<'a>,
    plan: &'a Plan,
    recorder: &'a Recorder,
    index: Option<Index<'a>>,
    snapshot: Snapshot,
    history: run::done::History,
    settled: Vec<OnceLock<Settled>>,
    last_keys: OnceLock<HashMap<String, String>>,
    /// The label and key of each build that has a tree.
    keys: Mutex<Vec<(String, String)>>,
    /// The toolchains that the record already has.
    noted: Mutex<Vec<Arc<[model::Tool]>>>,
    programs: Memo<run::evidence::Lookup, Option<run::evidence::FoundProgram>>,
    /// The programs that the record has gained from this plan.
    noted_programs: Mutex<HashSet<model::Program>>,
    /// The files of each tree that were not fetched from Git LFS.
    unfetched: Memo<NodeId, Vec<String>>,
    removals: Mutex<Vec<used_trees::Removal>>,
    /// In a fleet, the name by which all hosts know each build.
    shared_keys: Mutex<HashMap<NodeId, String>>,
}

/// How a node has ended.
pub enum Settled {
    Made(Made),
    Ran,
    /// With what to tell those that depend on it.
    Failed(String),
}

/// The tree of a source or build.
#[derive(Clone)]
pub struct Made {
    pub tree: Tree,
    pub commit: Option<String>,
}

impl Work<'_> {
    fn id(&self, node: NodeId) -> StepId {
        step_id(self.plan, node)
    }

    fn emit(&self, event: Event) {
        self.engine.emit(self.recorder, event);
    }

    fn is_settled(&self, node: NodeId) -> bool {
        self.settled[node.index()].get().is_some()
    }

    fn made(&self, node: NodeId) -> Option<&Made> {
        match self.settled[node.index()].get()? {
            Settled::Made(made) => Some(made),
            _ => None,
        }
    }

    /// Calls `use_them` with the real folders and commits of the nodes that have been made.
    fn with_bindings<T>(&self, jobs: usize, use_them: impl FnOnce(&Bindings) -> T) -> T {
        let dir = |node| Some(self.made(node)?.tree.dir.display().to_string());
        use_them(&Bindings { dir: &dir, commit: &|node| self.made(node)?.commit.clone(), jobs })
    }

    fn action(&self, node: NodeId, jobs: usize) -> Result<Action> {
        self.with_bindings(jobs, |bindings| self.plan.action(node, bindings))
    }

    fn log_path(&self, name: &str) -> PathBuf {
        self.recorder.folder.join("logs").join(name)
    }

    /// Tells the user of a failure, and gives its line for the record.
    fn report(
        &self,
        node: NodeId,
        error: &Error,
        command: Option<&str>,
        logs: &[PathBuf],
    ) -> String {
        if stop::requested().is_none() {
            let label = &Label::of_step(&self.id(node));
            self.engine.observer.notice(Notice::Failed(Failure { label, error, command, logs }));
            self.tell_of_removals(node);
        }
        crate::secrets::mask(&error.headline())
    }

    fn settle(&self, node: NodeId, settled: Settled) {
        if matches!(settled, Settled::Failed(_)) {
            self.note_failure();
        }
        let _ = self.settled[node.index()].set(settled);
    }

    fn note_failure(&self) {
        self.engine.is_halted.fetch_or(self.engine.options.fail_fast, Ordering::Relaxed);
    }

    /// What keeps a node from running: the failure of something before it.
    fn obstacle(&self, node: NodeId) -> Option<String> {
        self.plan.earlier(node).find_map(|earlier| match self.settled[earlier.index()].get()? {
            Settled::Failed(cause) => Some(cause.clone()),
            _ => None,
        })
    }

    fn block(&self, node: NodeId, cause: String) {
        if stop::requested().is_none() {
            let reason = format!("not run, as {cause}");
            self.engine
                .observer
                .notice(Notice::Blocked { label: &self.plan.label(node), reason: &reason });
            self.emit(Event::Fault(model::Fault { id: self.id(node), reason, blocked: true }));
        }
        self.settle(node, Settled::Failed(cause));
    }

    fn failed(&self, node: NodeId) -> Settled {
        Settled::Failed(format!("`{}` failed", self.plan.label(node)))
    }
}

fn step_id(plan: &Plan, node: NodeId) -> StepId {
    StepId {
        recipe: plan.recipe().name.clone(),
        step: plan.step(node).0.to_owned(),
        point: plan.graph[node].point,
        variables: plan.variables(node),
    }
}
