//! Starts an MPI program on several hosts through `srun` or `mpirun`, and checks that it did start.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{FleetHost, Participants, across_of, variables};
use crate::container::{Invocation, MpiTask};
use crate::error::{Error, Result};
use crate::exec::command::{environment, find_program, wrapped};
use crate::exec::image;
use crate::exec::launch::{self, Ready};
use crate::exec::work::Work;
use crate::machine::slurm;
use crate::model::Launcher;
use crate::plan::NodeId;
use crate::plan::action::{Across, Job, Run};
use crate::process::{self, Launch, Tool};
use crate::template::shell;
use crate::{files, text};

/// The variable by which each host knows a rendezvous's tasks among its processes.
const MARK: &str = "PIPE_TASKS";
/// What mpirun starts on each host to start the tasks. One that has lost its mpirun waits for ever.
const HELPERS: [&str; 3] = ["orted", "prted", "hydra_pmi_proxy"];
/// Each task leaves a file and reads its variables before it becomes the command. A launcher can
/// exit 0 having started none, and starts a task in /tmp if it cannot see the folder.
const START_TASK: &str =
    r#"cd "$1" && : >"$2/$(uname -n) $$" && . "$2.env" && shift 2 && exec "$@""#;

pub fn find_launcher(launcher: Launcher, job: &Job) -> Result<PathBuf> {
    let name = if launcher == Launcher::Srun { "srun" } else { "mpirun" };
    let path = match job.container {
        Some(_) => std::env::var("PATH").ok(),
        None => environment::value(job, "PATH"),
    };
    find_program(name, path.as_deref(), Path::new("/")).ok_or_else(|| {
        Error::lacking(format!("a step with `nodes` needs `{name}`, which is not on the PATH"))
            .help("--prelude can load it, as with 'module load openmpi'")
    })
}

/// The folder that the hosts of a rendezvous share, in its leader's record.
fn shared_folder(leaders_record: &Path, rendezvous: &str) -> PathBuf {
    leaders_record.join(format!("tasks-{rendezvous}"))
}

fn mark(shared_folder: &Path) -> String {
    text::digest(shared_folder.as_os_str().as_encoded_bytes())
}

/// A host's part in an MPI program. Dropping it ends any tasks that are left on this host, as the
/// launcher cannot when its own host has died.
pub struct Presence {
    folder: PathBuf,
}

impl Presence {
    /// Leaves this host's variables for its tasks. There is nothing to do for a step without MPI.
    pub fn announce(
        fleet_host: &FleetHost,
        run: &Run,
        leaders_record: &Path,
        rendezvous: &str,
    ) -> Result<Option<Presence>> {
        let across = across_of(run);
        if !across.is_mpi {
            return Ok(None);
        } else if !leaders_record.exists() {
            return Err(Error::failed(format!(
                "{} and {} do not share a store; point PIPE_CACHE at a shared folder on all hosts",
                fleet_host.host, across.hosts[0]
            )));
        }
        let presence = Presence { folder: shared_folder(leaders_record, rendezvous) };
        files::create_folder(&presence.folder)?;
        variables::save_for_host(&run.job, &presence.folder)?;
        Ok(Some(presence))
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        process::end_those_with(&format!("{MARK}={}", mark(&self.folder)), &HELPERS);
        let _ = files::remove_tree(&self.folder);
    }
}

pub struct MpiTasks<'a> {
    pub participants: &'a Participants<'a>,
    /// The launcher's words, for the record.
    pub launcher: String,
    /// Where each task leaves a file as it starts.
    started: PathBuf,
    count: usize,
}

pub fn prepare<'a>(
    participants: &'a Participants,
    work: &Work,
    node: NodeId,
    run: &Run,
    folder: &Path,
) -> Result<(Ready, MpiTasks<'a>)> {
    let (job, across) = (&run.job, across_of(run));
    let launcher = participants.fleet_host.launcher.expect("preflight has looked for it");
    let program = find_launcher(launcher, job)?;
    let shared = shared_folder(&work.recorder.folder, participants.rendezvous);
    let started = shared.join(format!("started-{}", text::unique()));
    files::create_folder(&started)?;

    let MpiTask { mut launch, srun_options } = one_task(work, node, job, folder)?;
    let of_step = step_variables(job, &launch);
    variables::save_for_step(job, &of_step, &shared, &started.with_extension("env"))?;
    launch.env.retain(|(name, _)| {
        !slurm::is_of_step(name) || job.env.iter().any(|(own, _)| name == own.as_str())
    });
    launch.env.push((MARK.into(), mark(&shared).into()));

    describe_allocation(&mut launch, across, launcher);

    let hosts = host_names(participants, across);
    let mut words = vec![program.display().to_string()];
    match launcher {
        Launcher::Srun => {
            words.extend(options_of_srun(across, job).into_iter().chain(srun_options))
        }
        Launcher::Mpirun if is_open_mpi(&program, &launch) => {
            words.extend(options_of_open_mpi(&hosts, across, job, &of_step))
        }
        Launcher::Mpirun => words.extend(options_of_hydra(&hosts, across)),
    }
    let (launcher, count) = (shell::join(&words), across.task_count());
    let tasks = MpiTasks { participants, launcher, started, count };
    words.extend(["/bin/sh", "-c", START_TASK, "task"].map(String::from));
    words.extend([&launch.dir, &tasks.started, &launch.program].map(|it| it.display().to_string()));
    words.extend(launch.words.drain(1..));
    Ok((Ready::plain(Launch { program, words, ..launch }), tasks))
}

fn one_task(work: &Work, node: NodeId, job: &Job, folder: &Path) -> Result<MpiTask> {
    let command = wrapped(&job.commands[0], &work.options().wrap);
    let Some(container) = &job.container else {
        let launch = launch::ready(work, node, job, &command, folder)?.launch;
        return Ok(MpiTask { launch, srun_options: Vec::new() });
    };
    let (image, runtime) =
        (image::prepared(work.engine, container, work.recorder)?, work.engine.resolver.runtime()?);
    let workdir = files::normalize(&folder.join(&job.workdir));
    let invocation = Invocation {
        container,
        image: &image.image,
        words: image.words(&command, runtime)?,
        workdir: &workdir,
        folder: Some(folder),
        read_only: &launch::visible_paths(work, node),
        env: environment::in_container(&container.env, Some(job), false),
        stdin: job.stdin.clone(),
    };
    let mut task = runtime.mpi_task(&invocation, &work.recorder.folder)?;
    task.launch.dir = workdir.clone();
    task.launch.timeout = job.timeout;
    Ok(task)
}

/// What the step sets or unsets, as against what its host has anyway.
fn step_variables(job: &Job, launch: &Launch) -> Vec<(String, Option<String>)> {
    let mut variables = if job.container.is_none() { job.env.clone() } else { Vec::new() };
    for (name, value) in &launch.env {
        if std::env::var_os(name).as_ref() != Some(value)
            && let (Some(name), Some(value)) = (name.to_str(), value.to_str())
            && variables.iter().all(|(known, _)| known != name)
        {
            variables.push((name.to_owned(), Some(value.to_owned())));
        }
    }
    variables
}

fn is_in_slurm() -> bool {
    std::env::var_os("SLURM_JOB_ID").is_some()
}

/// What a host calls itself is how the others are likeliest to reach it, if that tells it apart.
fn host_names(participants: &Participants, across: &Across) -> Vec<String> {
    let peers = participants.peers.iter();
    let names: HashSet<&str> = peers.clone().map(|peer| peer.own_name.as_str()).collect();
    let machines: HashSet<&str> = peers.clone().map(|peer| peer.machine.as_str()).collect();
    if names.len() == machines.len() && !is_in_slurm() {
        peers.map(|peer| peer.own_name.clone()).collect()
    } else {
        across.hosts.clone()
    }
}

/// A node's own variables describe a job of that node alone. mpirun reads its hosts from them, and
/// starts its helpers by srun.
fn describe_allocation(launch: &mut Launch, across: &Across, launcher: Launcher) {
    if !is_in_slurm() {
        return;
    }
    let (hosts, each) = (&across.hosts, across.tasks_per_node);
    let mut variables = vec![
        ("SLURM_NODELIST", hosts.join(",")),
        ("SLURM_JOB_NODELIST", hosts.join(",")),
        ("SLURM_JOB_NUM_NODES", hosts.len().to_string()),
    ];
    if launcher == Launcher::Mpirun {
        variables.push(("SLURM_TASKS_PER_NODE", format!("{each}(x{})", hosts.len())));
        variables.push(("SLURM_OVERLAP", "1".to_owned()));
        if let Some(count) = slurm::gpus_on_each(hosts) {
            // It starts no helper on its own host.
            let name = if hosts.len() > 2 { "SLURM_GPUS_PER_NODE" } else { "SLURM_GPUS" };
            variables.push((name, count.to_string()));
        }
    }
    launch.env.retain(|(name, _)| variables.iter().all(|(own, _)| name != own));
    launch.env.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
}

fn is_open_mpi(mpirun: &Path, launch: &Launch) -> bool {
    let call = Tool::new(mpirun, ["--version"]).with(|call| call.full_env(launch.env.clone()));
    let version = call.within(Duration::from_secs(30)).read().unwrap_or_default();
    version.contains("Open MPI") || version.contains("OpenRTE")
}

/// Hydra, of MPICH and Intel MPI, passes the whole environment on by itself.
fn options_of_hydra(hosts: &[String], across: &Across) -> Vec<String> {
    let (each, total) = (across.tasks_per_node.to_string(), across.task_count().to_string());
    ["-hosts", &hosts.join(","), "-ppn", &each, "-n", &total].map(String::from).to_vec()
}

fn options_of_open_mpi(
    hosts: &[String],
    across: &Across,
    job: &Job,
    of_step: &[(String, Option<String>)],
) -> Vec<String> {
    let slots = hosts.iter().map(|host| format!("{host}:{}", across.tasks_per_node));
    let (slots, total) = (Vec::from_iter(slots).join(","), across.task_count().to_string());
    let mut options = vec!["--host", &slots, "-n", &total];
    if environment::value(job, "OMPI_MCA_hwloc_base_binding_policy").is_none() {
        options.extend(["--bind-to", "none"]);
    }
    if process::caller().0 == 0 {
        options.push("--allow-run-as-root");
    }
    options.extend(["-x", MARK]);
    for (name, value) in of_step {
        if value.is_some() {
            options.extend(["-x", name]);
        }
    }
    options.into_iter().map(String::from).collect()
}

fn options_of_srun(across: &Across, job: &Job) -> Vec<String> {
    let mut options = vec![
        format!("--nodelist={}", across.hosts.join(",")),
        format!("--nodes={}", across.hosts.len()),
        format!("--ntasks={}", across.task_count()),
        format!("--ntasks-per-node={}", across.tasks_per_node),
    ];
    options
        .extend(["--overlap", "--whole", "--kill-on-bad-exit=1", "--export=ALL"].map(String::from));
    options.extend(slurm::gpu_options(&across.hosts));
    if !environment::is_set_by(job, "SLURM_CPU_BIND") {
        options.push("--cpu-bind=none".to_owned());
    }
    if environment::value(job, "SLURM_MPI_TYPE").is_none() && slurm::should_ask_for_pmix() {
        options.push("--mpi=pmix".to_owned());
    }
    options
}

impl MpiTasks<'_> {
    /// Fails unless every task has run, and every host has had one.
    pub fn check_started(&self) -> Result<()> {
        let entries = std::fs::read_dir(&self.started).into_iter().flatten().flatten();
        let files: Vec<String> =
            entries.map(|it| it.file_name().to_string_lossy().into()).collect();
        if files.len() != self.count {
            let (started, planned) = (files.len(), text::count(self.count, "task"));
            return Err(Error::failed(format!("the launcher started {started} of {planned}")));
        }
        let hosts: HashSet<&str> = files.iter().filter_map(|it| it.split(' ').next()).collect();
        let names = self.participants.peers.iter().map(|peer| peer.own_name.as_str());
        let absent: Vec<&str> = names.filter(|name| !hosts.contains(name)).collect();
        if !absent.is_empty() {
            let absent = absent.join(", ");
            return Err(Error::failed(format!("the launcher started no task on {absent}")));
        }
        Ok(())
    }
}
