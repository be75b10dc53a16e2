//! Runs recipes on many machines.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::describe;
use super::library::Loaded;
use super::node::HostRequest;
use super::pack::{Packing, gather};
use super::planning;
use super::run::{self, Request};
use crate::error::{Error, Exit, Problem, Result};
use crate::exec::{Engine, Finished, Launcher, Notice, Observer};
use crate::fleet::head::{self, FleetPlan};
use crate::fleet::{Cache, Payload, Ssh, Transport, slurm};
use crate::machine::facts::Facts;
use crate::machine::quiet::Quiet;
use crate::process::stop;
use crate::recipe::Verb;
use crate::record::{Record, Recorder};
use crate::store::Store;
use crate::{files, hostlist};

const USUAL_AT_ONCE: usize = 64;
const USUAL_PATIENCE: Duration = Duration::from_secs(60);

/// Where a run takes place, if not here.
pub struct FleetOptions {
    /// A list as `--hosts` takes it.
    pub hosts: Option<String>,
    pub slurm: bool,
    pub prelude: Vec<String>,
    pub program: Option<PathBuf>,
    pub parallel: Option<usize>,
    pub host_timeout: Option<Duration>,
    pub launcher: Option<Launcher>,
    pub ssh_config: Option<PathBuf>,
    pub nodes: Option<usize>,
    /// The options for sbatch, but for the nodes.
    pub sbatch: Vec<String>,
    pub detach: bool,
}

pub enum Ended {
    Finished(Box<Finished>),
    /// The job is left to itself.
    Submitted {
        job: String,
        folder: PathBuf,
    },
}

/// How the hosts are had.
enum Target {
    Ready(Box<dyn Transport>),
    Queue(slurm::BatchJob),
}

impl FleetOptions {
    fn target(&self) -> Result<Target> {
        let listed = self.hosts.as_deref().map(hostlist::parse).transpose();
        let listed = listed.map_err(|error| error.during("--hosts"))?;
        if !self.slurm {
            if self.nodes.is_some() || self.detach || !self.sbatch.is_empty() {
                return Err(Error::usage("the flags for a Slurm job need --slurm"));
            } else if self.launcher == Some(Launcher::Srun) {
                return Err(Error::usage("--launcher srun needs --slurm"));
            }
            let ssh = Ssh::new(listed.unwrap_or_default(), self.ssh_config.clone())?;
            return Ok(Target::Ready(Box::new(ssh)));
        }
        let (count, mut options) = (self.nodes, self.sbatch.clone());
        let Some(mut current) = slurm::Slurm::current()? else {
            let count = count.or(listed.as_ref().map(Vec::len));
            options.extend(count.map(|count| format!("--nodes={count}")));
            options.extend(listed.map(|hosts| {
                format!("--nodelist={}", hostlist::brief(hosts.iter().map(|host| &**host)))
            }));
            return Ok(Target::Queue(slurm::BatchJob { options }));
        };
        let job = &current.job;
        if let Some(option) =
            options.first().map(String::as_str).or(self.detach.then_some("--detach"))
        {
            let error =
                Error::usage(format!("{option} is for a new job, and this is inside job {job}"));
            return Err(error.help("run it outside the job to submit another"));
        }
        current.select(listed, count)?;
        Ok(Target::Ready(Box::new(current)))
    }

    fn most_at_once(&self, loaded: &[Loaded], hosts: Option<usize>) -> Result<usize> {
        let mut steps = loaded.iter().flat_map(|one| &one.recipe.steps);
        match (steps.find(|(_, step)| step.nodes.is_some()), self.parallel) {
            (Some((name, _)), Some(most)) if hosts.is_none_or(|hosts| most < hosts) => {
                Err(Error::usage(format!(
                    "step `{name}` runs across nodes, so --parallel cannot hold any host back"
                )))
            }
            (_, Some(most)) => Ok(most),
            (None, None) if !self.slurm => Ok(USUAL_AT_ONCE),
            _ => Ok(usize::MAX),
        }
    }

    fn program(&self, store: &Store) -> Result<Payload> {
        let executable = |path: &Path| match crate::exec::is_executable_format(path) {
            true => Payload::of(path),
            false => Err(Error::usage(format!("{} is not a program", path.display()))),
        };
        let named = self.program.as_deref().map(executable).transpose();
        let named = named.map_err(|error| error.during("--program").with_exit(Exit::Usage))?;
        let program = named.map_or_else(Payload::of_this_program, Ok)?;
        // Nodes that share this store then find it there.
        match self.slurm {
            true => program.copy_to(Cache::Programs.folder(store).join(&program.id)),
            false => Ok(program),
        }
    }
}

/// `names` are the recipes as the command line has them.
pub fn run(
    fleet: &FleetOptions,
    mut request: Request,
    names: &[PathBuf],
    observer: &dyn Observer,
) -> Result<Ended> {
    let target = fleet.target()?;
    let carrier = match &target {
        Target::Ready(transport) => transport.program(),
        Target::Queue(_) => "sbatch",
    };
    let hosts = fleet.hosts.as_deref().map(hostlist::parse).transpose()?;
    which::which(carrier).map_err(|_| Error::lacking(format!("`{carrier}` is not on the PATH")))?;
    check_names(&mut request)?;
    let most_at_once = fleet.most_at_once(&request.loaded, hosts.map(|hosts| hosts.len()))?;

    let (bundle, store) = pack(&request, names, observer)?;
    let plan = FleetPlan {
        prelude: fleet.prelude.clone(),
        program: fleet.program(&store)?,
        bundle,
        recipes: request.loaded.iter().map(|one| one.recipe.name.clone()).collect(),
        options: serde_json::json!(HostRequest::of(&request)),
        launcher: fleet.launcher.or(Some(if fleet.slurm {
            Launcher::Srun
        } else {
            Launcher::Mpirun
        })),
        most_at_once,
        patience: fleet.host_timeout.unwrap_or(USUAL_PATIENCE),
    };
    let start = describe::fleet(&request.loaded, &request.values, request.recorded_options());
    let recorder = Recorder::create(request.options.out.as_deref(), start)?;
    match target {
        Target::Ready(mut transport) => {
            head::run(&plan, &mut *transport, &recorder, observer)?;
            Ok(Ended::Finished(run::conclude(recorder, request.criteria, None).into()))
        }
        Target::Queue(job) => {
            let (folder, patience) = (recorder.folder.clone(), 10 * plan.patience);
            let job = job.submit(plan, recorder)?;
            let watch = slurm::Watch::new(&job, &folder, observer, patience);
            if fleet.detach && stop::requested().is_none() {
                watch.until_accepted()?;
                return Ok(Ended::Submitted { job: job.to_string(), folder });
            }
            watch.until_ended()?;
            Ok(Ended::Finished(Finished::of(Record::open(&folder)?, request.criteria).into()))
        }
    }
}

/// Refuses a misspelt `--set`, `--only` or `--table` here, once, and drops the recipes that `--only`
/// leaves out.
fn check_names(request: &mut Request) -> Result<()> {
    request.values.check(&request.loaded)?;
    planning::keep_selected(&mut request.loaded, &request.selection.only)?;
    let (mut steps, mut names) = (Vec::new(), Vec::new());
    for one in &request.loaded {
        let recipe = &one.recipe.name;
        for (step, _) in one.recipe.steps.iter().filter(|(_, step)| step.verb == Verb::Extract) {
            steps.push(&step.text);
            names.extend([step.text.clone(), recipe.clone(), format!("{recipe}.{step}")]);
        }
    }
    if let Some(name) = request.table.as_ref().filter(|name| !names.contains(name)) {
        return Err(Error::unknown("table", name, steps));
    }
    planning::check_within(request.criteria.within, !steps.is_empty())
}

/// The recipes and their sources as one file. A bundle that the user names goes as it is.
fn pack(request: &Request, names: &[PathBuf], observer: &dyn Observer) -> Result<(Payload, Store)> {
    let facts = Arc::new(Facts::new(&request.values.fact)?);
    let quiet = Quiet::new("packing for a fleet", request.options.no_wait);
    let mut engine =
        Engine::new(Store::open()?, quiet, facts, request.options.build.for_engine(), observer);
    engine.resolver.bundles = super::library::bundles(&request.loaded);
    let cache = Cache::Bundles.folder(&engine.store);
    let bundle = match names {
        [name] if crate::bundle::is_bundle(name) => Payload::of(name)?,
        _ => {
            let packing = Packing { with_images: false, is_locked: request.options.locked };
            let contents = gather(&engine, &request.loaded, &request.values, packing)?;
            let (id, path) = (contents.id(), cache.join(contents.id()));
            if !Cache::has(&path) {
                Cache::clear_old(&engine.store);
                files::create_folder(&cache).and_then(|()| contents.write(&path))?;
            }
            Payload::named(id, &path)?
        }
    };
    Ok((bundle, engine.resolver.store))
}

/// The record, completed if its job has ended since anybody last looked.
pub fn collected(record: Record, observer: &dyn Observer) -> Result<Record> {
    if record.run.job.as_ref().is_none_or(|job| job.state.is_some()) {
        return Ok(record);
    }
    match slurm::collect(&record) {
        Ok(news) => news.into_iter().for_each(|line| observer.notice(Notice::Message(&line))),
        Err(error) => {
            let warning = Problem::warning(format!("cannot collect the job: {}", error.headline()));
            observer.notice(Notice::Warning(&warning));
        }
    }
    Record::open(&record.folder)
}
