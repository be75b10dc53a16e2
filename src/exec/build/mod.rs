//! Makes the tree of a build step, unless the store has one for its key.

mod installed;
pub mod key;
pub mod portable;
pub mod slots;
mod watched;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;

use super::command::environment;
use super::originals::Originals;
use super::progress::notice::{Activity, Notice};
use super::progress::task::Task;
use super::work::{Settled, Work};
use super::{Made, image, launch, used_trees};
use crate::bundle::Offer;
use crate::error::{Error, Exit, Result};
use crate::model::{self, BuildOrigin, Event};
use crate::plan::action::Build;
use crate::plan::{Action, NodeId};
use crate::process::{EndOn, Log, stop};
use crate::record::files_read::{self, FilesRead};
use crate::store::Tree;
use crate::store::candidates::{Candidate, Stored};
use crate::store::key::Key;
use crate::store::reads::Reads;
use crate::store::usage::User;
use crate::template::Ref;
use crate::{files, limits, secrets, text};
pub use installed::Installed;
use key::KeyMaker;
use slots::Ticket;
use watched::Watcher;

/// What the builds of one plan have in common.
pub struct Builds<'a> {
    key_maker: KeyMaker<'a>,
    /// The key that each label had in the last run.
    last_keys: HashMap<String, String>,
    /// By its label, the key of each build that has a tree.
    keys: Mutex<HashMap<String, String>>,
    /// In a fleet, the name by which all hosts know each build.
    shared_keys: Mutex<HashMap<NodeId, String>>,
    /// The hash of each file outside the store that they have read.
    files_read: Mutex<FilesRead>,
    read_before_resume: FilesRead,
    pub installed: &'a Installed,
}

impl<'a> Builds<'a> {
    pub fn new(work: &Work<'a>, installed: &'a Installed) -> Builds<'a> {
        let before = files_read::load(&work.recorder.folder, &work.plan.recipe().name);
        // A resumed run with `--rebuild` keeps what it has rebuilt already.
        let recorded = work.recorder.with_run(|run| {
            let made = run.builds.iter().filter(|it| it.failure.is_none());
            Vec::from_iter(made.map(|it| it.key.clone()))
        });
        work.engine.made.lock().unwrap().extend(recorded);
        Builds {
            key_maker: KeyMaker::new(&work.engine.resolver),
            last_keys: work.store().last_keys(&work.plan.recipe().name),
            keys: Mutex::default(),
            shared_keys: Mutex::default(),
            files_read: Mutex::new(before.clone()),
            read_before_resume: before,
            installed,
        }
    }

    /// Leaves the keys in the store, so that the next run can say why it rebuilds.
    pub fn remember_keys(&self, work: &Work) {
        let keys = self.keys.lock().unwrap();
        if keys.iter().any(|(label, key)| self.last_keys.get(label) != Some(key)) {
            let older = self.last_keys.iter().filter(|(label, _)| !keys.contains_key(*label));
            let all = keys.iter().chain(older.take(limits::POINTS));
            work.store().remember_keys(&work.plan.recipe().name, all);
        }
    }

    /// The name by which the hosts of a fleet know a build before any has made it.
    fn shared_key(&self, work: &Work, node: NodeId, key: &Key) -> String {
        let known = self.shared_keys.lock().unwrap();
        key.shared_id(|step| {
            let used = work.plan.used_by(node).find(|used| work.plan.step(*used).0 == step);
            let of_source = || Some(work.made(used?)?.tree.key().to_owned());
            used.and_then(|used| known.get(&used).cloned()).or_else(of_source).unwrap_or_default()
        })
    }
}

pub fn make(
    work: &Work,
    builds: &Builds,
    node: NodeId,
    planned: &Build,
    ticket: Ticket,
) -> Settled {
    let id = work.id(node);
    let record = model::Build { id, commands: commands_of(planned), ..model::Build::default() };
    let mut attempt = Attempt {
        work,
        builds,
        node,
        planned,
        label: work.label(node).to_string(),
        record,
        log: None,
        command: None,
        started: None,
        origin: BuildOrigin::default(),
    };
    let made = attempt.tree(ticket);
    let Attempt { mut record, log, command, .. } = attempt;

    let logs = Vec::from_iter(log.filter(|log| !log.is_empty()).map(|log| log.path));
    record.log = logs.first().map(|path| work.recorder.relative(path));
    match &made {
        Ok(_) => {
            work.engine.made.lock().unwrap().insert(record.key.clone());
            builds.keys.lock().unwrap().insert(record.id.label(), record.key.clone());
        }
        Err(_) if stop::requested().is_some() => return work.failed(node),
        Err(error) => record.failure = Some(work.report(node, error, command.as_deref(), &logs)),
    }
    if !work.is_ahead() {
        work.emit(Event::Build(as_built_ahead(work, record)));
    } else if made.is_ok() && !record.cached {
        work.engine.built_ahead.lock().unwrap().insert(record.key.clone(), record);
    }
    made.map_or_else(|_| work.failed(node), |tree| Settled::Made(Made { tree, commit: None }))
}

/// A build that this run has made before its plan's turn is recorded as made, with its log, and not as cached.
fn as_built_ahead(work: &Work, record: model::Build) -> model::Build {
    match work.engine.built_ahead.lock().unwrap().remove(&record.key).filter(|_| record.cached) {
        Some(model::Build { cached, reason, seconds, log, commands, .. }) => {
            model::Build { cached, reason, seconds, log, commands, ..record }
        }
        None => record,
    }
}

/// The draft's removal frees room, so afterwards nobody could see why it has failed.
fn with_full_store(error: Error) -> Error {
    let error = error.during("the store's disk is full").with_exit(Exit::Lacking);
    error.help("`pipe cache collect --max-size SIZE` makes room, and PIPE_CACHE moves the store")
}

fn commands_of(build: &Build) -> Vec<String> {
    build.job.commands.iter().map(|command| secrets::mask(&command.to_string())).collect()
}

/// A build's tree, and what it has read.
#[derive(Clone)]
struct Built {
    tree: Tree,
    reads: Reads,
}

struct Attempt<'a> {
    work: &'a Work<'a>,
    builds: &'a Builds<'a>,
    node: NodeId,
    planned: &'a Build,
    label: String,
    record: model::Build,
    log: Option<Log>,
    /// The command that ran last.
    command: Option<String>,
    /// When its commands began, if they have run.
    started: Option<Instant>,
    /// What a portable build will say of itself, as far as that is known before it is made.
    origin: BuildOrigin,
}

impl Attempt<'_> {
    fn tree(&mut self, ticket: Ticket) -> Result<Tree> {
        let (work, engine) = (self.work, self.work.engine);
        match engine.resolver.packed_build(work.plan, self.node) {
            Offer::Fits(build, part) => {
                return portable::unpack_from_bundle(self, &build.origin, part);
            }
            Offer::Unfit(reason) => {
                self.tell(&format!("the bundle's build is not used, as {reason}"))
            }
            Offer::Nothing => {}
        }
        let key = self.key()?;
        self.record.key.clone_from(&key.id);
        self.record.variables_passed = environment::passed_variables(&self.planned.job);

        let exchange = engine.fleet_host.and_then(|host| host.builds.as_deref());
        let shared_key = exchange.map(|_| self.builds.shared_key(work, self.node, &key));
        let Built { tree, reads } = match exchange.zip(shared_key.clone()) {
            Some((exchange, shared_key)) if self.planned.is_portable => {
                portable::agree_with_fleet(self, exchange, shared_key, &key, ticket)?
            }
            _ => self.find_or_build(&key, ticket)?,
        };
        self.record.key = tree.key().to_owned();
        if self.planned.is_portable && self.record.origin.is_none() {
            self.record.origin = engine.resolver.store.origin_of(&tree).map(Box::new);
        }
        self.note_reads(&reads)?;
        self.builds.installed.note(work, self.node, (&tree, &reads), self.started)?;
        if let Some(shared_key) = shared_key {
            let mut known = self.builds.shared_keys.lock().unwrap();
            known.insert(self.node, shared_key + &self.record.read);
        }
        Ok(tree)
    }

    fn note_reads(&mut self, reads: &Reads) -> Result<()> {
        if let Some(reason) = &reads.unwatched {
            self.tell(&format!(
                "it ran unwatched, as {reason}. Name the files and programs that it needs in `inputs` and `tools`"
            ));
        }
        self.record.unwatched.clone_from(&reads.unwatched);
        self.note_tools(&reads.tools);
        let files =
            FilesRead::from_iter(reads.files().map(|(path, hash)| (secrets::mask(&path), hash)));
        if !files.is_empty() {
            self.record.read = text::digest(text::json(&files));
        }
        if self.work.is_ahead() {
            return Ok(());
        }
        self.check_same_as_before_resume(&files)?;
        let mut all = self.builds.files_read.lock().unwrap();
        if files.iter().all(|(path, hash)| all.get(path) == Some(hash)) {
            return Ok(());
        }
        all.extend(files);
        files_read::save(&self.work.recorder.folder, &self.record.id.recipe, &all)
    }

    /// One row must not mix the figures of two programs.
    fn check_same_as_before_resume(&self, files: &FilesRead) -> Result<()> {
        let (own, before) = (&self.record, &self.builds.read_before_resume);
        let is_measured = |it: &model::Execution| it.id.recipe == own.id.recipe && it.ran_well;
        let recorder = self.work.recorder;
        if before.is_empty() || !recorder.with_run(|run| run.executions.iter().any(is_measured)) {
            return Ok(());
        }
        let is_other_build =
            |it: &model::Build| it.id == own.id && it.key != own.key && it.read != own.read;
        let changed =
            files.iter().find(|(path, hash)| before.get(*path).is_some_and(|then| then != *hash));
        let cause = match changed {
            Some((path, _)) => format!("{} changed", text::printable(path)),
            None if recorder.with_run(|run| run.builds.iter().any(is_other_build)) => {
                own.reason.clone().unwrap_or("it reads other files".to_owned())
            }
            None => return Ok(()),
        };
        Err(Error::failed(format!("it is not the build from before the resume: {cause}"))
            .help("restore that and resume again, or start a new run"))
    }

    fn note_tools(&self, tools: &[model::Tool]) {
        for tool in tools {
            if !self.work.recorder.with_run(|run| run.tools.contains(tool)) {
                self.work.emit(Event::Tool(tool.clone()));
            }
        }
    }

    /// The build's place in the store. The caller shares the quiet lock.
    fn find(&self, key: &Key) -> Result<Candidate> {
        let last = self.builds.last_keys.get(&self.record.id.label()).map(String::as_str);
        self.work.store().find_build(key, &self.planned.outputs, last)
    }

    /// The same, without a build that `--rebuild` refuses. Even then, each is made once in a run.
    fn find_usable(&self, key: &Key) -> Result<Candidate> {
        let mut candidate = self.find(key)?;
        let is_of_this_run = || self.work.engine.made.lock().unwrap().contains(&candidate.key.id);
        if matches!(candidate.stored, Stored::Fresh(..))
            && self.work.options().rebuild
            && !is_of_this_run()
        {
            candidate.stored = Stored::Needed(Some("as --rebuild asks".to_owned()));
        }
        Ok(candidate)
    }

    fn tell(&self, message: &str) {
        self.work.engine.tell(&self.label, message);
    }

    /// What `pipe cache` calls it.
    fn store_label(&self) -> String {
        format!("{}: {}", self.work.plan.recipe().name, self.record.id.label())
    }

    fn find_or_build(&mut self, key: &Key, mut ticket: Ticket) -> Result<Built> {
        let engine = self.work.engine;
        let candidate =
            engine.share_machine(&self.label).and_then(|_hold| self.find_usable(key))?;
        self.record.reason = match candidate.stored {
            Stored::Fresh(tree, reads) => {
                if !self.work.is_ahead()
                    && !engine.built_ahead.lock().unwrap().contains_key(tree.key())
                {
                    engine.observer.notice(Notice::Cached { label: self.label.clone() });
                }
                self.record.cached = true;
                return Ok(Built { tree, reads: *reads });
            }
            Stored::Needed(reason) => reason,
        };

        let jobs = ticket.take(self.planned.is_parallel);
        stop::check()?;
        let activity = match self.record.reason.clone() {
            Some(reason) => Activity::again("rebuilding", reason),
            None => "building".into(),
        };
        let task = Task::start(engine, &self.label, activity);
        let _claim = task.claim(&[&key.id])?;
        let candidate = self.find_usable(key)?;
        if let Stored::Fresh(tree, reads) = candidate.stored {
            (self.record.cached, self.record.reason) = (true, None);
            task.succeed("another step built the same");
            return Ok(Built { tree, reads: *reads });
        }
        let started = *self.started.insert(Instant::now());
        let tree = self.build(&candidate.key, jobs, &task);
        self.record.seconds = (started.elapsed().as_secs_f64() * 1e3).round() / 1e3;
        tree.inspect(|_| {
            // Another step may be waiting for the claim.
            engine.made.lock().unwrap().insert(candidate.key.id.clone());
            task.succeed("built");
        })
    }

    fn key(&mut self) -> Result<Key> {
        let Attempt { work, builds, node, planned, .. } = *self;
        let engine = work.engine;
        let container = planned.job.container.as_deref();
        let image = container.map(|it| image::prepared(engine, it, work.recorder)).transpose()?;
        let image = image.as_ref().map(|prepared| prepared.image.id.as_str());
        let _hold = engine.share_machine(&self.label)?;
        let made = |node| work.made(node);
        let figures = |it: &Ref| work.figures(it);
        let keyed = builds.key_maker.build_key(work.plan, node, planned, &made, &figures, image)?;
        if planned.is_portable {
            self.origin.tools = keyed.tools.clone();
            self.origin.image = image.map(String::from);
        }
        self.note_tools(&keyed.tools);
        self.record.inputs = keyed.inputs;
        Ok(keyed.key)
    }

    fn build(&mut self, key: &Key, jobs: usize, task: &Task) -> Result<Built> {
        let work = self.work;
        let Action::Build(build) = work.action(self.node, jobs)? else {
            unreachable!("the node is a build")
        };
        self.record.commands = commands_of(&build);
        let mut watcher = Watcher::default();
        let (mut draft, outcome) = loop {
            let trees = used_trees::borrow(work, &[self.node], User::Build, task)?;
            let draft = work.store().draft(key)?;
            let was_traced = watcher.abort_reason().is_none();
            let outcome = launch::fill_folder(work, self.node, &build.job, &draft.tree.dir)
                .and_then(|()| self.run_commands(&build, &draft.tree.dir, &mut watcher, task));
            // It may have seen another step's files. The next time it has those trees to itself.
            let had_trees_alone = trees.give_back()?.is_empty();
            match watcher.abort_reason().filter(|_| was_traced) {
                _ if stop::requested().is_some() => break (draft, outcome),
                Some(reason) => self.tell(&format!("starting again, as {reason}")),
                None if had_trees_alone => {
                    let checked =
                        outcome.and_then(|()| used_trees::check_unchanged(work, self.node));
                    break (draft, checked);
                }
                None => {}
            }
        };
        let folder = draft.tree.dir.clone();
        let masked = outcome.and(launch::mask_written_files(&build.job, &folder));
        match masked.and_then(|()| watcher.finish(&work.engine.resolver, &build.job)) {
            Ok(reads) => {
                draft.origin = build.is_portable.then(|| self.origin_of(&draft.tree, &reads));
                draft.reads = reads.clone();
                Ok(Built { tree: draft.publish(&self.store_label(), &build.outputs)?, reads })
            }
            Err(error) if stop::requested().is_some() => Err(error),
            Err(error) if files::is_nearly_full(&folder) => Err(with_full_store(error)),
            Err(mut error) => {
                draft.keep();
                error.problems[0]
                    .help
                    .get_or_insert(format!("its folder is kept at {}", folder.display()));
                Err(error)
            }
        }
    }

    fn origin_of(&self, tree: &Tree, reads: &Reads) -> BuildOrigin {
        let engine = self.work.engine;
        let own_name = engine.fleet_host.map(|fleet_host| fleet_host.host.clone());
        let declared = &self.origin.tools;
        let further = reads.tools.iter().filter(|tool| !declared.contains(tool));
        BuildOrigin {
            id: text::digest(&tree.id),
            host: own_name.unwrap_or_else(crate::machine::host_name),
            os: engine.resolver.facts.real("host.os").as_str().unwrap_or_default().to_owned(),
            at: jiff::Timestamp::now(),
            commands: self.record.commands.clone(),
            tools: declared.iter().chain(further).cloned().collect(),
            image: self.origin.image.clone(),
        }
    }

    fn run_commands(
        &mut self,
        build: &Build,
        folder: &Path,
        watcher: &mut Watcher,
        task: &Task,
    ) -> Result<()> {
        let path = self.work.log_path(&format!("{}.log", self.record.id.file_stem()));
        let log = self.log.get_or_insert_with(|| Log::new(path));
        let originals = Originals::of(self.work, self.node, folder);
        let started = Instant::now();
        for (command, shown) in build.job.commands.iter().zip(&self.record.commands) {
            self.command = Some(shown.clone());
            let mut ready = launch::ready(self.work, self.node, &build.job, command, folder)?;
            ready.launch.timeout =
                build.job.timeout.map(|limit| limit.saturating_sub(started.elapsed()));
            let show = &mut |output: &[u8]| task.show(output);
            match build.job.container {
                None => watcher.run(self.work.store(), &ready.launch, &originals, log, show)?,
                Some(_) => ready.run(std::slice::from_mut(log), EndOn::Signal, &|_| {}, show)?.1?,
            }
        }
        match build.outputs.iter().find(|output| !folder.join(output).exists()) {
            Some(absent) => Err(Error::failed(format!(
                "the build did not make its output {}",
                absent.display()
            ))),
            None => Ok(()),
        }
    }
}
