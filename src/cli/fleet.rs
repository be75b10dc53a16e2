//! `pipe run --hosts` and `pipe run --slurm`

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::bundle::{Packing, gather};
use super::node::Flags;
use super::recipes::Loaded;
use super::run::{Finished, Request, check_within, command_line};
use crate::error::{Error, Exit, Result};
use crate::exec::{Engine, Launcher, Observer};
use crate::fleet::head::{self, FleetPlan};
use crate::fleet::{Cache, Payload, Ssh, Transport, slurm};
use crate::machine::facts::Facts;
use crate::machine::quiet::Quiet;
use crate::process::stop;
use crate::recipe::Verb;
use crate::record::{self, Record, Recorder, Run};
use crate::render::progress::Progress;
use crate::render::tables::View;
use crate::store::Store;
use crate::template::shell;
use crate::{files, hostlist, render, secrets, text};

const USUAL_AT_ONCE: usize = 64;
const USUAL_PATIENCE: Duration = Duration::from_secs(60);

/// Where a run takes place, if not here.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Many machines")]
#[command(group(clap::ArgGroup::new("fleet").args(["hosts", "slurm"]).multiple(true).conflicts_with("resume")))]
pub struct Fleet {
    /// Run on each of these through ssh: a,b or node[01-64] or @FILE. With --slurm, the job's nodes
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    /// Run on each node of a Slurm job: a new one, or the one that this is in
    #[arg(long)]
    slurm: bool,
    /// Bash that prepares each node's environment, such as 'module load cuda'
    #[arg(long, value_name = "COMMAND", requires = "fleet")]
    prelude: Vec<String>,
    /// The pipe to run on the nodes, such as a static one [default: this one]
    #[arg(long, value_name = "FILE", requires = "fleet")]
    program: Option<PathBuf>,
    /// The most hosts at work at once [default: 64; all with Slurm, or for steps across nodes]
    #[arg(long, value_name = "N", requires = "fleet", value_parser = clap::value_parser!(u16).range(1..))]
    parallel: Option<u16>,
    /// Give up on a host that has not answered for this long [default: 60s]
    #[arg(long, value_name = "DURATION", requires = "fleet", value_parser = parse_patience)]
    host_timeout: Option<Duration>,
    /// What starts steps across nodes [default: srun with --slurm, else mpirun]
    #[arg(long, requires = "fleet", value_parser = launcher_parser())]
    launcher: Option<Launcher>,
    /// The config file for ssh [default: your own]
    #[arg(long, value_name = "FILE", requires = "hosts", conflicts_with = "slurm")]
    ssh_config: Option<PathBuf>,
    #[command(flatten)]
    job: Job,
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Slurm")]
#[group(requires = "slurm")]
struct Job {
    /// How many nodes [default: 1, or all of the job that this is in]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    nodes: Option<u16>,
    /// The job's partition
    #[arg(long, value_name = "NAME")]
    partition: Option<String>,
    /// The job's account
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// The job's time limit, as sbatch takes it: 30 is minutes, 2:00:00 two hours
    #[arg(long, value_name = "TIME")]
    time: Option<String>,
    /// The GPUs of each node: 8, or h100:8
    #[arg(long, value_name = "N")]
    gpus_per_node: Option<String>,
    /// Any other option for sbatch, such as --sbatch=--qos=high
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true, value_parser = parse_option)]
    sbatch: Vec<String>,
    /// Return once the job is queued; `pipe show` collects it later
    #[arg(long, conflicts_with = "junit")]
    detach: bool,
}

fn parse_patience(text: &str) -> Result<Duration, String> {
    let time = text::parse_duration(text)?;
    (time >= Duration::from_secs(1)).then_some(time).ok_or("it must be at least 1s".to_owned())
}

fn parse_option(text: &str) -> Result<String, String> {
    slurm::check_sbatch_option(text)?;
    Ok(text.to_owned())
}

fn launcher_parser() -> impl TypedValueParser<Value = Launcher> {
    PossibleValuesParser::new(["srun", "mpirun"]).map(|name| match name.as_str() {
        "srun" => Launcher::Srun,
        _ => Launcher::Mpirun,
    })
}

impl Job {
    /// The options for sbatch, but for the nodes.
    fn options(&self) -> Vec<String> {
        let named = [
            ("partition", &self.partition),
            ("account", &self.account),
            ("time", &self.time),
            ("gpus-per-node", &self.gpus_per_node),
        ];
        let named =
            named.iter().filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
        named.chain(self.sbatch.clone()).collect()
    }
}

/// How the hosts are had.
enum Target {
    Ready(Box<dyn Transport>),
    Queue(slurm::BatchJob),
}

impl Fleet {
    pub fn is_wanted(&self) -> bool {
        self.slurm || self.hosts.is_some()
    }

    fn target(&self) -> Result<Target> {
        let listed = self.hosts.as_deref().map(hostlist::parse).transpose();
        let listed = listed.map_err(|error| error.during("--hosts"))?;
        if !self.slurm {
            if self.job.nodes.is_some() || self.job.detach || !self.job.options().is_empty() {
                return Err(Error::usage("the flags for a Slurm job need --slurm"));
            } else if self.launcher == Some(Launcher::Srun) {
                return Err(Error::usage("--launcher srun needs --slurm"));
            }
            let ssh = Ssh::new(listed.unwrap_or_default(), self.ssh_config.clone())?;
            return Ok(Target::Ready(Box::new(ssh)));
        }
        let (count, mut options) = (self.job.nodes.map(usize::from), self.job.options());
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
            options.first().map(String::as_str).or(self.job.detach.then_some("--detach"))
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
        match (steps.find(|(_, step)| step.nodes.is_some()), self.parallel.map(usize::from)) {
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

    /// `names` are the recipes as the command line has them.
    pub fn run(&self, mut request: Request, names: &[PathBuf], view: &View) -> Result<Exit> {
        let target = self.target()?;
        let carrier = match &target {
            Target::Ready(transport) => transport.program(),
            Target::Queue(_) => "sbatch",
        };
        let hosts = self.hosts.as_deref().map(hostlist::parse).transpose()?.unwrap_or_default();
        which::which(carrier)
            .map_err(|_| Error::lacking(format!("`{carrier}` is not on the PATH")))?;
        check_names(&mut request, view)?;
        let most_at_once =
            self.most_at_once(&request.loaded, Some(hosts.len()).filter(|n| *n > 0))?;
        let patience = self.host_timeout.unwrap_or(USUAL_PATIENCE);

        let finished = Progress::during(|progress| {
            let (bundle, store) = pack(&request, names, progress)?;
            let plan = FleetPlan {
                prelude: self.prelude.clone(),
                program: self.program(&store)?,
                bundle,
                recipes: request.loaded.iter().map(|one| one.recipe.name.clone()).collect(),
                options: serde_json::json!(Flags::of(&request)),
                launcher: self.launcher.unwrap_or(if self.slurm {
                    Launcher::Srun
                } else {
                    Launcher::Mpirun
                }),
                most_at_once,
                patience,
            };
            let recorder = Recorder::create(request.manner.out.as_deref(), describe(&request))?;
            match target {
                Target::Ready(mut transport) => {
                    head::run(&plan, &mut *transport, &recorder, progress)?;
                    let (record, tables, exit) =
                        recorder.finish_fleet(stop::requested().unwrap_or(Exit::Ok), None)?;
                    Ok(Some(Finished { record, tables, exit }))
                }
                Target::Queue(job) => self.queue(plan, &job, recorder, progress),
            }
        })?;
        let Some(mut finished) = finished else { return Ok(Exit::Ok) };
        finished.save_junit(request.manner.junit.as_deref());
        finished.print(view)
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

    /// Gives nothing if the job is left to itself.
    fn queue(
        &self,
        plan: FleetPlan,
        job: &slurm::BatchJob,
        recorder: Recorder,
        progress: &Progress,
    ) -> Result<Option<Finished>> {
        let (folder, patience) = (recorder.folder.clone(), 10 * plan.patience);
        let job = job.submit(plan, recorder)?;
        let watch = slurm::Watch::new(&job, &folder, progress, patience);
        if self.job.detach && stop::requested().is_none() {
            watch.until_accepted()?;
            let shown = files::shown(&folder);
            progress.line(format!(
                "submitted job {job}; `pipe show {}` collects it",
                shell::quote(&shown)
            ));
            return Ok(None);
        }
        watch.until_ended()?;
        let record = Record::open(&folder)?;
        let tables = record.tables(None);
        Ok(Some(Finished { exit: record.fleet_exit(&tables), record, tables }))
    }
}

/// Refuses a misspelt `--set`, `--only` or `--table` here, once, and drops the recipes that
/// `--only` leaves out.
fn check_names(request: &mut Request, view: &View) -> Result<()> {
    request.values.check(&request.loaded)?;
    let (only, loaded) = (&request.selection.only, &mut request.loaded);
    let steps = || loaded.iter().flat_map(|one| &one.recipe.steps);
    let unknown = only.iter().filter(|name| steps().all(|(step, _)| step.text != **name));
    Error::gather(unknown.map(|name| Error::unknown("step", name, steps().map(|(step, _)| step))))?;
    let mut tables = Vec::new();
    for one in loaded.iter() {
        let (recipe, steps) = (&one.recipe.name, one.recipe.steps.iter());
        for (step, _) in steps.filter(|(_, step)| step.verb == Verb::Extract) {
            tables.extend([step.text.clone(), recipe.clone(), format!("{recipe}.{step}")]);
        }
    }
    if let Some(name) = view.table.as_ref().filter(|name| !tables.contains(name)) {
        return Err(Error::unknown("table", name, tables.iter().step_by(3)));
    }
    check_within(request.within, !tables.is_empty())?;
    loaded.retain(|one| {
        only.is_empty() || only.iter().any(|name| one.recipe.steps.contains_key(name.as_str()))
    });
    Ok(())
}

/// The recipes and their sources as one file. A bundle that the user names goes as it is.
fn pack(request: &Request, names: &[PathBuf], observer: &dyn Observer) -> Result<(Payload, Store)> {
    let facts = Arc::new(Facts::new(&request.values.fact)?);
    let quiet = Quiet::new("packing for a fleet", request.manner.no_wait);
    let mut engine =
        Engine::new(Store::open()?, quiet, facts, request.manner.building.options(), observer);
    engine.resolver.bundles = super::recipes::bundles(&request.loaded);
    let cache = Cache::Bundles.folder(&engine.store);
    let bundle = match names {
        [name] if crate::bundle::is_bundle(name) => Payload::of(name)?,
        _ => {
            let packing = Packing { with_images: false, is_locked: request.manner.locked };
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

/// What the fleet's own record says. All that depends on a machine is in its host's.
fn describe(request: &Request) -> Run {
    let recipe = |one: &Loaded| record::Recipe {
        name: one.recipe.name.clone(),
        description: one.recipe.description.clone(),
        path: one.path.as_ref().map(|path| path.display().to_string()),
        hash: record::snapshot::hash(&one.recipe),
        set: (one.set(&request.values.set).into_iter())
            .filter_map(|(name, value)| Some((one.recipe.param_set_by(&name)?.to_owned(), value)))
            .map(|(name, value)| (name.clone(), secrets::mask_value(&name, &value)))
            .collect(),
        ..record::Recipe::default()
    };
    Run {
        format: record::FORMAT,
        pipe: env!("CARGO_PKG_VERSION").to_owned(),
        name: super::recipes::run_name(request.loaded.iter().map(|one| &*one.recipe)),
        command: command_line(),
        started: jiff::Timestamp::now(),
        options: request.options(),
        recipes: request.loaded.iter().map(recipe).collect(),
        ..Run::default()
    }
}

/// The record, completed if its job has ended since anybody last looked.
pub fn collected(record: Record) -> Result<Record> {
    if record.run.job.as_ref().is_none_or(|job| job.state.is_some()) {
        return Ok(record);
    }
    match slurm::collect(&record) {
        Ok(news) => news.into_iter().for_each(render::say),
        Err(error) => {
            render::say(render::warning(&format!("cannot collect the job: {}", error.headline())))
        }
    }
    Record::open(&record.folder)
}
