//! Runs recipes on many machines.

use std::path::PathBuf;
use std::time::Duration;

use super::at_once::AtOnce;
use super::node::HostRequest;
use super::pack::gather;
use super::request::{RunRequest, engine, warn};
use super::{describe, planning, resume_fleet};
use crate::analysis::Criteria;
use crate::error::{Error, Exit, Result};
use crate::exec::{Finished, Notice, Observer};
use crate::fleet::kubernetes::{self, Kubernetes};
use crate::fleet::{
    FleetPlan, NodeCount, Payload, Ssh, Transport, run_until_settled, slurm, topology,
};
use crate::hostlist;
use crate::model::{Launcher, Placement};
use crate::process::stop;
use crate::record::{Record, Recorder};
use crate::store::Store;
use crate::store::collect::fleet::{Cache, CacheUse};

const USUAL_PATIENCE: Duration = Duration::from_secs(60);

/// Where a run takes place, if not here.
pub struct FleetOptions {
    /// With its paths as they were given, which is how messages name them.
    pub placement: Placement,
    /// That of the pods.
    pub image: Option<String>,
    pub nodes: Option<NodeCount>,
    pub selector: Option<String>,
    pub detach: bool,
}

pub enum FleetEnd {
    Finished(Box<Finished>),
    /// The job is left to itself.
    Submitted {
        job: String,
        folder: PathBuf,
    },
}

/// How the hosts are had.
enum HostSource {
    Ready(Box<dyn Transport>),
    Queue(slurm::BatchJob),
}

impl FleetOptions {
    /// Asks for just these hosts, however the hosts were chosen before.
    pub fn narrow_to(&mut self, hosts: &[String]) {
        self.placement.hosts = Some(hosts.join(","));
        self.nodes = None;
        self.selector = None;
    }

    /// The hosts that `--hosts` names, if it is given.
    pub fn listed_hosts(&self) -> Result<Option<Vec<String>>> {
        self.placement.hosts.as_deref().map(hostlist::parse).transpose()
    }

    /// The options for sbatch, but for the nodes.
    fn sbatch_options(&self) -> Vec<String> {
        let Placement { partition, account, time, gpus_per_node, sbatch, .. } = &self.placement;
        let mut options = Vec::new();
        for (name, value) in [
            ("partition", partition),
            ("account", account),
            ("time", time),
            ("gpus-per-node", gpus_per_node),
        ] {
            options.extend(value.iter().map(|value| format!("--{name}={value}")));
        }
        [options, sbatch.clone()].concat()
    }

    fn target(&self, hosts: Option<Vec<String>>, most_at_once: usize) -> Result<HostSource> {
        let placement = &self.placement;
        let transport: Box<dyn Transport> = if placement.slurm {
            let options = self.sbatch_options();
            let Some(mut current) = slurm::Slurm::current()? else {
                require("sbatch")?;
                let job = slurm::BatchJob::new(options, hosts, self.nodes, self.detach)?;
                return Ok(HostSource::Queue(job));
            };
            let for_new_job = options.first().map(String::as_str);
            if let Some(option) = for_new_job.or(self.detach.then_some("--detach")) {
                let job = &current.job;
                let message = format!("{option} is for a new job, and this is inside job {job}");
                return Err(Error::usage(message).help("run it outside the job to submit another"));
            }
            current.select(hosts, self.nodes.and_then(NodeCount::number))?;
            Box::new(current)
        } else if placement.kubernetes {
            require("kubectl")?;
            Box::new(Kubernetes::connect(kubernetes::Options {
                image: self.image.clone(),
                namespace: placement.namespace.clone(),
                hosts,
                selector: self.selector.clone(),
                count: self.nodes,
                gpus_per_node: placement.gpus_per_node.as_ref().and_then(|it| it.parse().ok()),
                pod_template: placement.pod_template.clone(),
                patience: self.patience(),
                most_at_once,
            })?)
        } else {
            Box::new(Ssh::new(hosts.unwrap_or_default(), placement.ssh_config.clone())?)
        };
        require(transport.program())?;
        Ok(HostSource::Ready(transport))
    }

    /// What `--topology` says. It must know all the `hosts` that are named.
    fn switches(&self, hosts: &[String]) -> Result<topology::Switches> {
        let Some(path) = &self.placement.topology else { return Ok(Default::default()) };
        let switches = topology::read(path).map_err(|error| error.during("--topology"))?;
        let names = hosts.iter().map(|host| hostlist::name_of(host));
        let unknown = Vec::from_iter(names.filter(|name| !switches.contains_key(*name)));
        if !unknown.is_empty() {
            let (path, unknown) = (crate::files::shown(path), hostlist::brief(unknown));
            return Err(Error::usage(format!("--topology: {path} has no switch for {unknown}")));
        }
        Ok(switches)
    }

    fn patience(&self) -> Duration {
        self.placement.host_timeout_s.map_or(USUAL_PATIENCE, Duration::from_secs_f64)
    }

    fn launcher(&self) -> Option<Launcher> {
        self.placement.launcher.or(match self.placement {
            Placement { slurm: true, .. } => Some(Launcher::Srun),
            Placement { kubernetes: true, .. } => None,
            _ => Some(Launcher::Mpirun),
        })
    }

    fn program(&self, store: &Store) -> Result<Payload> {
        let program = match &self.placement.program {
            Some(path) if !crate::exec::is_executable_format(path) => {
                let path = path.display();
                return Err(Error::usage(format!("--program: {path} is not a program")));
            }
            Some(path) => Payload::hashed(path)
                .map_err(|error| error.during("--program").with_exit(Exit::Usage))?,
            None => Payload::this_program()?,
        };
        if self.placement.slurm {
            // Nodes that share this store then find it there.
            let path = Cache::Programs.folder(store).join(&program.id);
            if !Payload::hashed(&path).is_ok_and(|kept| kept.id == program.id) {
                program.copy_to(path)?;
            }
        }
        Ok(program)
    }
}

fn require(program: &str) -> Result<()> {
    let found = which::which(program);
    found.map(drop).map_err(|_| Error::lacking(format!("`{program}` is not on the PATH")))
}

pub fn run(
    fleet: &FleetOptions,
    mut request: RunRequest,
    observer: &dyn Observer,
) -> Result<FleetEnd> {
    let placement = &fleet.placement;
    let hosts = fleet.listed_hosts().map_err(|error| error.during("--hosts"))?;
    check_names(&mut request)?;
    observer.notice(Notice::EndsWithOverview);
    let at_once = AtOnce { parallel: placement.parallel, hosts: hosts.as_ref().map(Vec::len) };
    let left_out = at_once.leave_out_what_needs_all(&mut request);
    left_out.iter().for_each(|(name, why)| warn(observer, format!("{name} is left out, as {why}")));
    let most_at_once = at_once.most(&request.loaded, placement.slurm)?;
    let switches = fleet.switches(hosts.as_deref().unwrap_or_default())?;
    let target = fleet.target(hosts, most_at_once)?;
    let recorded_options = request.recorded_options();
    if placement.kubernetes {
        // It is the pods' image, so their steps need no container.
        request.options.image = None;
    }

    // A bundle that the user names needs no store here, and packing says what is wrong with one.
    let _cache = CacheUse::begin().ok();
    let (bundle, store) = pack(&request, observer)?;
    let plan = FleetPlan {
        prelude: placement.prelude.clone(),
        program: fleet.program(&store)?,
        bundle,
        recipes: request.loaded.iter().map(|one| one.recipe.name.clone()).collect(),
        options: serde_json::json!(HostRequest::new(&request.options)),
        no_wait: request.options.no_wait,
        round: None,
        launcher: fleet.launcher(),
        switches,
        most_at_once,
        patience: fleet.patience(),
    };
    let mut start = describe::fleet(&request.loaded, &request.options.set, recorded_options);
    start.left_out = left_out;
    start.bundle = Some(plan.bundle.id.clone());
    start.retest = request.earlier.as_ref().map(|earlier| earlier.retest.clone());
    start.topology.extend(request.earlier.iter().flat_map(|earlier| earlier.topology.clone()));
    let recorder = match request.resumed.take() {
        Some(record) => resume_fleet::reopen(record, &start)?,
        None => Recorder::create(request.out.as_deref(), start)?,
    };
    if let Some(earlier) = &request.earlier {
        earlier.copy_hosts_to(&recorder.folder)?;
    }
    match target {
        HostSource::Ready(mut transport) => {
            let finished = run_until_settled(&plan, &mut *transport, recorder, observer)?;
            Ok(FleetEnd::Finished(finished.into()))
        }
        HostSource::Queue(job) => {
            let (folder, patience) = (recorder.folder.clone(), 10 * plan.patience);
            let job = job.submit(plan, recorder)?;
            let watch = slurm::Watch::new(&job, &folder, observer, patience);
            if fleet.detach && stop::requested().is_none() {
                watch.until_accepted()?;
                return Ok(FleetEnd::Submitted { job: job.to_string(), folder });
            }
            watch.until_ended()?;
            let finished = Finished::judge(Record::open(&folder)?, Criteria::default());
            Ok(FleetEnd::Finished(finished.into()))
        }
    }
}

/// Refuses a misspelt `--set`, `--only` or `--table` here, once, and drops the recipes that `--only`
/// leaves out.
fn check_names(request: &mut RunRequest) -> Result<()> {
    planning::check_set(&request.options.set, &request.loaded)?;
    for expression in &request.options.assert {
        crate::recipe::health::assertion(expression)?;
    }
    planning::keep_selected(&mut request.loaded, &request.options.only)?;
    let recipes = request.loaded.iter().map(|one| &*one.recipe);
    let tables = planning::tables_called(request.table.as_deref(), recipes)?;
    planning::check_within(request.options.within, !tables.is_empty())
}

/// The recipes and their sources as one file. A bundle that the user names goes as it is.
fn pack(request: &RunRequest, observer: &dyn Observer) -> Result<(Payload, Store)> {
    let mut engine = engine("packing for a fleet", &request.loaded, &request.options, observer)?;
    let cache = Cache::Bundles.folder(&engine.resolver.store);
    let bundle = match request.options.recipes.as_slice() {
        [name] if crate::bundle::is_bundle(name) => Payload::hashed(name)?,
        _ => {
            engine.resolver.replay = request.replay.clone();
            if let Some(earlier) = &request.earlier {
                engine.resolver.replay = earlier.commits();
                // A record's copy of `files` has its secrets masked, so the originals come first.
                let with_own_files = gather(&engine, &request.loaded, &request.options, false);
                if !with_own_files
                    .is_ok_and(|contents| earlier.check_bundle(&contents.id()).is_ok())
                {
                    engine.resolver.replay = earlier.commits_and_files();
                }
            }
            let contents = gather(&engine, &request.loaded, &request.options, false)?;
            let (id, path) = (contents.id(), cache.join(contents.id()));
            let hold = engine.share_machine("the bundle")?;
            let is_kept = Cache::has(&path);
            drop(hold);
            if !is_kept {
                Cache::keep(&path, |draft| contents.write(draft).map(drop))?;
            }
            Payload::named(id, &path)?
        }
    };
    request.earlier.iter().try_for_each(|earlier| earlier.check_bundle(&bundle.id))?;
    Ok((bundle, engine.resolver.store))
}

/// The record, completed if its job has ended since anybody last looked.
pub fn collected(record: Record, observer: &dyn Observer) -> Result<Record> {
    if record.run.job.as_ref().is_none_or(|job| job.state.is_some()) {
        return Ok(record);
    }
    match slurm::collect(&record) {
        Ok(news) => news.into_iter().for_each(|line| observer.notice(Notice::Message(line))),
        Err(error) => warn(observer, format!("cannot collect the job: {}", error.headline())),
    }
    Record::open(&record.folder)
}
