//! Makes the tree of a build step, unless the store has one for its key.

pub mod key;
pub mod portable;
pub mod programs;
pub mod slots;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;

use super::command::environment;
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
use crate::store::key::Key;
use crate::store::usage::User;
use crate::store::{Found, Tree};
use crate::{files, limits, secrets};
use key::KeyMaker;
use slots::Ticket;

/// What the builds of one plan have in common.
pub struct Builds<'a> {
    key_maker: KeyMaker<'a>,
    /// The key that each label had in the last run.
    last_keys: HashMap<String, String>,
    /// By its label, the key of each build that has a tree.
    keys: Mutex<HashMap<String, String>>,
    /// In a fleet, the name by which all hosts know each build.
    shared_keys: Mutex<HashMap<NodeId, String>>,
}

impl<'a> Builds<'a> {
    pub fn new(work: &Work<'a>) -> Builds<'a> {
        Builds {
            key_maker: KeyMaker::new(&work.engine.resolver),
            last_keys: work.store().last_keys(&work.plan.recipe().name),
            keys: Mutex::default(),
            shared_keys: Mutex::default(),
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

    /// Notes and gives the name by which the hosts of a fleet know a build.
    fn share_key(&self, work: &Work, node: NodeId, key: &Key) -> String {
        let mut known = self.shared_keys.lock().unwrap();
        let shared = key.shared_id(|step| {
            let used = work.plan.used_by(node).find(|used| work.plan.step(*used).0 == step);
            let of_source = || Some(work.made(used?)?.tree.key().to_owned());
            used.and_then(|used| known.get(&used).cloned()).or_else(of_source).unwrap_or_default()
        });
        known.insert(node, shared.clone());
        shared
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
        label: record.id.label(),
        record,
        log: None,
        command: None,
        origin: BuildOrigin::default(),
    };
    let made = attempt.tree(ticket);
    let Attempt { label, mut record, log, command, .. } = attempt;

    let logs = Vec::from_iter(log.filter(|log| !log.is_empty()).map(|log| log.path));
    record.log = logs.first().map(|path| work.recorder.relative(path));
    match &made {
        Ok(_) => builds.keys.lock().unwrap().extend([(label, record.key.clone())]),
        Err(_) if stop::requested().is_some() => return work.failed(node),
        Err(error) => record.failure = Some(work.report(node, error, command.as_deref(), &logs)),
    }
    work.emit(Event::Build(record));
    made.map_or_else(|_| work.failed(node), |tree| Settled::Made(Made { tree, commit: None }))
}

/// The draft's removal frees room, so afterwards nobody could see why it has failed.
fn with_full_store(error: Error) -> Error {
    let error = error.during("the store's disk is full").with_exit(Exit::Lacking);
    error.help("`pipe cache collect --max-size SIZE` makes room, and PIPE_CACHE moves the store")
}

fn commands_of(build: &Build) -> Vec<String> {
    build.job.commands.iter().map(|command| secrets::mask(&command.to_string())).collect()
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
        let shared_key = exchange.map(|_| self.builds.share_key(work, self.node, &key));
        let tree = match exchange.zip(shared_key).filter(|_| self.planned.is_portable) {
            Some((exchange, shared_key)) => {
                portable::agree_with_fleet(self, exchange, &shared_key, &key, ticket)?
            }
            None => self.find_or_build(&key, ticket)?,
        };
        if self.planned.is_portable && self.record.origin.is_none() {
            self.record.origin = engine.resolver.store.origin_of(&tree).map(Box::new);
        }
        Ok(tree)
    }

    fn find(&self, key: &Key) -> Result<Found> {
        self.work.store().find_with(&key.id, &self.planned.outputs)
    }

    fn tell(&self, message: &str) {
        self.work.engine.tell(&self.label, message);
    }

    /// Even with --rebuild, a key is built once in a run.
    fn trusts_store(&self, key: &Key) -> bool {
        !self.work.options().rebuild
            || self.builds.keys.lock().unwrap().values().any(|built| *built == key.id)
    }

    /// What `pipe cache` calls it.
    fn store_label(&self) -> String {
        format!("{}: {}", self.work.plan.recipe().name, self.label)
    }

    fn find_or_build(&mut self, key: &Key, mut ticket: Ticket) -> Result<Tree> {
        let engine = self.work.engine;
        self.record.reason = match self.find(key)? {
            Found::Ready(tree) if self.trusts_store(key) => {
                engine.observer.notice(Notice::Cached { label: self.label.clone() });
                self.record.cached = true;
                return Ok(tree);
            }
            Found::Ready(_) => Some("as --rebuild asks".to_owned()),
            Found::Spoilt(fault) => Some(fault),
            Found::Absent => self
                .builds
                .last_keys
                .get(&self.label)
                .map(|last| engine.resolver.store.explain(key, last)),
        };

        let jobs = ticket.take(self.planned.is_parallel);
        stop::check()?;
        let activity = match self.record.reason.clone() {
            Some(reason) => Activity::again("rebuilding", reason),
            None => "building".into(),
        };
        let task = Task::start(engine, &self.label, activity);
        let _claim = task.claim(&[&key.id])?;
        if let Found::Ready(tree) = self.find(key)?
            && self.trusts_store(key)
        {
            (self.record.cached, self.record.reason) = (true, None);
            task.succeed("another step built the same");
            return Ok(tree);
        }
        let started = Instant::now();
        let tree = self.build(key, jobs, &task);
        self.record.seconds = (started.elapsed().as_secs_f64() * 1e3).round() / 1e3;
        tree.inspect(|_| task.succeed("built"))
    }

    fn key(&mut self) -> Result<Key> {
        let (work, engine) = (self.work, self.work.engine);
        let container = self.planned.job.container.as_deref();
        let image = container.map(|it| image::prepared(engine, it, work.recorder)).transpose()?;
        let image = image.as_ref().map(|prepared| prepared.image.id.as_str());
        let _hold = engine.share_machine(&self.label)?;
        let made = |node| work.made(node);
        let keyed =
            self.builds.key_maker.build_key(work.plan, self.node, self.planned, &made, image)?;
        if self.planned.is_portable {
            self.origin.tools = keyed.tools.clone();
            self.origin.image = image.map(String::from);
        }
        for tool in keyed.tools {
            if !work.recorder.with_run(|run| run.tools.contains(&tool)) {
                work.emit(Event::Tool(tool));
            }
        }
        self.record.inputs = keyed.inputs;
        Ok(keyed.key)
    }

    fn build(&mut self, key: &Key, jobs: usize, task: &Task) -> Result<Tree> {
        let work = self.work;
        let Action::Build(build) = work.action(self.node, jobs)? else {
            unreachable!("the node is a build")
        };
        self.record.commands = commands_of(&build);
        let (mut draft, outcome) = loop {
            let trees = used_trees::borrow(work, &[self.node], User::Build, task)?;
            let draft = work.store().draft(key)?;
            let filled = launch::fill_folder(work, self.node, &build.job, &draft.tree.dir);
            let outcome = filled.and_then(|()| self.run_commands(&build, &draft.tree.dir, task));
            // It may have seen another step's files. The next time it has those trees to itself.
            if trees.give_back()?.is_empty() || stop::requested().is_some() {
                break (draft, outcome.and_then(|()| used_trees::check_unchanged(work, self.node)));
            }
        };
        let folder = draft.tree.dir.clone();
        if build.is_portable {
            let own_name = work.engine.fleet_host.map(|fleet_host| fleet_host.host.clone());
            let os = work.engine.resolver.facts.real("host.os");
            draft.origin = Some(BuildOrigin {
                id: crate::text::digest(&draft.tree.id),
                host: own_name.unwrap_or_else(crate::machine::host_name),
                os: os.as_str().unwrap_or_default().to_owned(),
                at: jiff::Timestamp::now(),
                commands: self.record.commands.clone(),
                ..self.origin.clone()
            });
        }
        match outcome.and(launch::mask_written_files(&build.job, &folder)) {
            Ok(()) => draft.publish(&self.store_label(), &build.outputs),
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

    fn run_commands(&mut self, build: &Build, folder: &Path, task: &Task) -> Result<()> {
        let path = self.work.log_path(&format!("{}.log", self.record.id.file_stem()));
        let log = self.log.get_or_insert_with(|| Log::new(path));
        let started = Instant::now();
        for (command, shown) in build.job.commands.iter().zip(&self.record.commands) {
            self.command = Some(shown.clone());
            let mut ready = launch::ready(self.work, self.node, &build.job, command, folder)?;
            ready.launch.timeout =
                build.job.timeout.map(|limit| limit.saturating_sub(started.elapsed()));
            let logs = std::slice::from_mut(log);
            let (_, outcome) = ready.run(logs, EndOn::Signal, &mut |output| task.show(output))?;
            outcome?;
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
