//! Carries out a plan. It writes events to the record and tells an [`Observer`]; it prints nothing.

mod again;
mod build;
pub mod changes;
mod command;
mod conclude;
mod copies;
mod image;
mod launch;
mod memo;
mod originals;
pub mod pack;
mod preflight;
pub mod preview;
mod progress;
mod resolver;
mod run;
mod scheduler;
mod source;
mod used_trees;
mod work;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::error::Result;
use crate::lock::Mode;
use crate::machine::facts::Facts;
use crate::machine::quiet::{Hold, Quiet};
use crate::model::{self, Event, Options, StepId};
use crate::plan::action::Container;
use crate::plan::{NodeId, Plan};
use crate::process::stop;
use crate::record::Recorder;
use crate::store::{Store, Tree};
pub use again::{Measure, settle};
pub use build::portable::{BuildAnswer, BuildExchange};
pub use command::environment::{build_variables, performance_variables};
pub use command::is_executable_format;
pub use conclude::{Finished, conclude};
use memo::Memo;
pub use run::across::{
    Arrival, ChosenGroup, FleetHost, Instruction, InstructionKind, Peer, Report, Searching,
    TaskResult,
};
pub use run::output;
pub use source::fetch::Fetch;

pub use preflight::preflight;
pub use progress::notice::{Activity, Failure, Label, Notice, Observer, TaskId};
pub use resolver::{Bundles, Replay, Resolver};

/// Does the work that all the plans of one run share: it takes the quiet lock, fetches, builds and
/// measures. Questions that need no work go to its [`Resolver`].
pub struct Engine<'a> {
    pub resolver: Resolver,
    pub quiet: Quiet,
    pub observer: &'a dyn Observer,
    /// Present on a host of a fleet.
    pub fleet_host: Option<&'a FleetHost>,
    images: Memo<Container, Result<Arc<image::Prepared>>>,
    /// The commit of each URL and revision, so that all points of a run see the same. Those
    /// that were looked up ahead of their plan's turn are kept apart.
    commits: Memo<(String, String, bool), Result<String>>,
    /// The keys of the sources and builds that this run has made, so that `--rebuild` makes each once.
    made: Mutex<HashSet<String>>,
    /// By its key, what the record is to say of each build that was made ahead of its plan's turn.
    built_ahead: Mutex<HashMap<String, model::Build>>,
    /// Nothing more is to start: after `--fail-fast`, or when the record cannot be written.
    is_halted: AtomicBool,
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
            made: Mutex::default(),
            built_ahead: Mutex::default(),
            is_halted: AtomicBool::new(false),
        }
    }

    /// Runs every step of the plans that the record does not yet have. Failures are in the record.
    /// `on_start` is told when a plan's turn has come.
    pub fn run(&self, plans: &[&Plan], recorder: &Recorder, on_start: &dyn Fn(&Plan)) {
        scheduler::run(self, plans, recorder, on_start);
    }

    /// Names all that this machine lacks for a plan, with exit 4.
    pub fn preflight(&self, plan: &Plan, fleet_host: Option<&FleetHost>) -> Result<()> {
        preflight(&self.resolver, plan, fleet_host)
    }

    /// Waits until nothing is being measured, before work such as hashing that has no task of its own.
    pub fn share_machine(&self, label: &str) -> Result<Hold> {
        let has_told = std::cell::Cell::new(false);
        self.quiet.hold(Mode::Shared, &|others| {
            if !has_told.replace(true) {
                self.tell(label, &format!("waiting for {others}"));
            }
        })
    }

    fn tell(&self, label: &str, message: &str) {
        self.observer.notice(Notice::Message(format!("{label}: {message}")));
    }

    fn halt(&self) {
        self.is_halted.store(true, Ordering::Relaxed);
    }

    fn must_stop(&self) -> bool {
        self.is_halted.load(Ordering::Relaxed) || stop::requested().is_some()
    }

    fn emit(&self, recorder: &Recorder, event: Event) {
        if recorder.emit(event).is_err() {
            self.halt();
        }
    }
}

/// The tree of a source or build.
#[derive(Clone)]
pub struct Made {
    pub tree: Tree,
    pub commit: Option<String>,
}

fn step_id(plan: &Plan, node: NodeId) -> StepId {
    StepId {
        recipe: plan.recipe().name.clone(),
        step: plan.step(node).0.to_owned(),
        point: plan.graph[node].point,
        variables: plan.variables(node),
    }
}
