//! One plan being carried out: how each of its nodes has ended so far.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use indexmap::IndexMap;

use super::copies::Copies;
use super::memo::Memo;
use super::progress::notice::{Failure, Label, Notice};
use super::{Engine, Made, step_id};
use crate::analysis;
use crate::error::{Error, Result};
use crate::model::{self, Event, Options, StepId};
use crate::plan::{Action, Bindings, NodeId, Plan};
use crate::process::stop;
use crate::record::Recorder;
use crate::store::{Store, Tree};
use crate::table::Table;
use crate::template::{Ref, Value};

pub struct Work<'a> {
    pub engine: &'a Engine<'a>,
    pub plan: &'a Plan,
    pub recorder: &'a Recorder,
    pub copies: Copies,
    pass: Pass,
    settled: Vec<OnceLock<Settled>>,
    /// By source or build, what to tell the next step that uses it and fails.
    hints: Mutex<IndexMap<NodeId, String>>,
    /// The tables that later steps use, by name.
    tables: Memo<String, Arc<Table>>,
}

/// The part that a work has in its run.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    /// The run has no other plan.
    Only,
    /// One of several plans.
    InTurn,
    /// It only fills the store before the plan's turn, and records nothing. An earlier plan may yet change
    /// what a source has or a build reads, so the turn checks each again, and retries what has failed.
    Ahead,
}

/// How a node has ended.
pub enum Settled {
    Made(Made),
    Ran,
    /// With what to tell those that depend on it.
    Failed(String),
}

impl<'a> Work<'a> {
    pub fn new(engine: &'a Engine, plan: &'a Plan, recorder: &'a Recorder) -> Work<'a> {
        let settled = plan.graph.node_indices().map(|_| OnceLock::new()).collect();
        let (copies, hints, tables) = Default::default();
        Work { engine, plan, recorder, copies, pass: Pass::Only, settled, hints, tables }
    }

    pub fn in_pass(self, pass: Pass) -> Work<'a> {
        Work { pass, ..self }
    }

    pub fn is_ahead(&self) -> bool {
        self.pass == Pass::Ahead
    }

    /// What the progress calls a node.
    pub fn label(&self, node: NodeId) -> Label {
        let mut label = Label::for_step(&self.id(node));
        if self.pass != Pass::Only && self.plan.graph[node].action.makes_tree() {
            label.name = format!("{}.{}", self.plan.recipe().name, label.name);
        }
        label
    }

    /// The same work with another plan that has the same nodes, and with the trees that are made so far.
    pub fn with_plan<'b>(&'b self, plan: &'b Plan) -> Work<'b> {
        let work = Work::new(self.engine, plan, self.recorder);
        for node in plan.graph.node_indices() {
            if let Some(made) = self.made(node) {
                work.settle(node, Settled::Made(made.clone()));
            }
        }
        work
    }

    pub fn store(&self) -> &'a Store {
        &self.engine.resolver.store
    }

    pub fn jobs(&self) -> usize {
        self.engine.resolver.jobs
    }

    pub fn options(&self) -> &'a Options {
        &self.engine.resolver.options
    }

    pub fn id(&self, node: NodeId) -> StepId {
        step_id(self.plan, node)
    }

    pub fn emit(&self, event: Event) {
        if !self.is_ahead() {
            self.engine.emit(self.recorder, event);
        }
    }

    pub fn is_settled(&self, node: NodeId) -> bool {
        self.settled[node.index()].get().is_some()
    }

    pub fn made(&self, node: NodeId) -> Option<&Made> {
        match self.settled[node.index()].get()? {
            Settled::Made(made) => Some(made),
            _ => None,
        }
    }

    /// The sources and builds that a node uses, directly or not, and their trees.
    pub fn trees_used_by(&self, node: NodeId) -> impl Iterator<Item = (NodeId, &Tree)> {
        let used = self.plan.all_used_by(node).into_iter();
        used.filter_map(|used| Some((used, &self.made(used)?.tree)))
    }

    /// Calls `use_them` with the real folders and commits of the nodes that have been made.
    pub fn with_bindings<T>(&self, jobs: usize, use_them: impl FnOnce(&Bindings) -> T) -> T {
        let dir = |node| Some(self.made(node)?.tree.dir.display().to_string());
        let commit = |node| self.made(node)?.commit.clone();
        use_them(&Bindings { dir: &dir, commit: &commit, figures: &|it| self.figures(it), jobs })
    }

    /// A table's rows or its best row, for a step that has waited for all of it.
    pub fn figures(&self, wanted: &Ref) -> Option<Result<Value>> {
        let (name, spec) = wanted.table().and_then(|name| Some((name, self.plan.spec(name)?)))?;
        let summarize = || Arc::new(self.recorder.with_run(|run| analysis::summarize(run, spec)));
        let table = self.tables.get(name.to_owned(), summarize);
        let lacking = |what: String| Err(Error::failed(format!("the table `{name}` {what}")));
        Some(match (table.rows.iter().find(|row| !row.is_ok()), wanted) {
            (Some(_), _) if spec.hosts_key().is_some() => {
                lacking("is whole only on a host that has led all its points".to_owned())
            }
            (Some(row), _) => lacking(format!("is not whole: {}", row.status)),
            (None, Ref::StepBest(_, column)) => match (table.best_row(), column) {
                (None, _) => lacking("has no figure, and so no best row".to_owned()),
                (Some(row), Some(name)) => {
                    Ok(table.as_value(row).get_attr(name).unwrap_or_default())
                }
                (Some(row), None) => Ok(table.as_value(row)),
            },
            (None, _) => Ok(table.rows.iter().map(|row| table.as_value(row)).collect()),
        })
    }

    pub fn action(&self, node: NodeId, jobs: usize) -> Result<Action> {
        self.with_bindings(jobs, |bindings| self.plan.action(node, bindings))
    }

    /// The tree that a node's `from` names.
    pub fn origin(&self, node: NodeId) -> Option<&Tree> {
        Some(&self.made(self.plan.origin(node)?)?.tree)
    }

    pub fn is_from_build(&self, node: NodeId) -> bool {
        self.plan
            .origin(node)
            .is_some_and(|origin| matches!(self.plan.graph[origin].action, Action::Build(_)))
    }

    pub fn log_path(&self, name: &str) -> PathBuf {
        self.recorder.folder.join("logs").join(name)
    }

    /// Tells the user of a failure, and gives its line for the record.
    pub fn report(
        &self,
        node: NodeId,
        error: &Error,
        command: Option<&str>,
        logs: &[PathBuf],
    ) -> String {
        if stop::requested().is_none() && !self.is_ahead() {
            let (label, command) = (self.label(node), command.map(String::from));
            let failure = Failure { label, error: error.clone(), command, logs: logs.to_vec() };
            self.engine.observer.notice(Notice::Failed(failure));
            let used = self.plan.all_used_by(node);
            let mut hints = self.hints.lock().unwrap();
            for (_, hint) in hints.extract_if(.., |tree, _| used.contains(tree)) {
                self.engine.observer.notice(Notice::Message(hint));
            }
        }
        crate::secrets::mask(&error.headline())
    }

    pub fn settle(&self, node: NodeId, settled: Settled) {
        if matches!(settled, Settled::Failed(_)) {
            self.note_failure();
        }
        let _ = self.settled[node.index()].set(settled);
    }

    /// For a node whose failures have been noted as they came, or are from before a resume.
    pub fn settle_as_failed(&self, node: NodeId) {
        let _ = self.settled[node.index()].set(self.failed(node));
    }

    pub fn hint_at_failure(&self, tree: NodeId, hint: String) {
        self.hints.lock().unwrap().entry(tree).or_insert(hint);
    }

    /// What to tell those that depend on a node, if it has failed.
    pub fn failure(&self, node: NodeId) -> Option<String> {
        match self.settled[node.index()].get()? {
            Settled::Failed(cause) => Some(cause.clone()),
            _ => None,
        }
    }

    pub fn note_failure(&self) {
        if self.options().fail_fast && !self.is_ahead() {
            self.engine.halt();
        }
    }

    /// What keeps a node from running: the failure of something before it.
    pub fn obstacle(&self, node: NodeId) -> Option<String> {
        self.plan.needed_by(node).find_map(|earlier| self.failure(earlier))
    }

    pub fn block(&self, node: NodeId, cause: String) {
        if stop::requested().is_none() && !self.is_ahead() {
            let reason = format!("not run, as {cause}");
            let label = self.label(node).to_string();
            self.engine.observer.notice(Notice::Blocked { label, reason: reason.clone() });
            self.emit(Event::Fault(model::Fault { id: self.id(node), reason, blocked: true }));
        }
        self.settle(node, Settled::Failed(cause));
    }

    pub fn failed(&self, node: NodeId) -> Settled {
        Settled::Failed(format!("`{}` failed", self.plan.label(node)))
    }
}
