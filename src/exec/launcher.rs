//! Starts a step's command on several hosts through `srun` or `mpirun`, and checks that it did start.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::across::FleetHost;
use super::environment;
use super::job::find_program;
use crate::error::{Error, Result};
use crate::machine::slurm;
use crate::plan::action::{Job, Run};
use crate::process::{self, Launch, Tool};
use crate::template::shell;
use crate::{files, text};

/// The variable by which each host knows a rendezvous's tasks among its processes.
const MARK: &str = "PIPE_TASKS";
/// What mpirun starts on each host to start the tasks. One that has lost its mpirun waits for ever.
const HELPERS: [&str; 3] = ["orted", "prted", "hydra_pmi_proxy"];

/// Each task leaves a file before it becomes the command. A launcher can exit 0 having started
/// none, and starts a task in /tmp if it cannot see the folder.
const SIGN_IN: &str = r#"cd "$1" && : >"$2/$(uname -n) $$" && shift 2 && exec "$@""#;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Launcher {
    Srun,
    Mpirun,
}

impl Launcher {
    pub(super) fn find(self, job: &Job) -> Result<PathBuf> {
        let name = if self == Launcher::Srun { "srun" } else { "mpirun" };
        find_program(name, environment::value(job, "PATH").as_deref(), Path::new("/")).ok_or_else(
            || {
                Error::lacking(format!(
                    "a step with `nodes` needs `{name}`, which is not on the PATH"
                ))
                .help("--prelude can load it, as with 'module load openmpi'")
            },
        )
    }
}

/// The tasks of one rendezvous. Dropping it ends any that are left on this host, as the launcher
/// cannot when its own host has died.
pub(super) struct TaskMark(String);

impl TaskMark {
    pub(super) fn of(leaders_record: &str, rendezvous: &str) -> TaskMark {
        TaskMark(text::digest(format!("{leaders_record} {rendezvous}")))
    }
}

impl Drop for TaskMark {
    fn drop(&mut self) {
        process::end_those_with(&format!("{MARK}={}", self.0), &HELPERS);
    }
}

/// The hosts of a rendezvous, which all hold still while this one leads.
pub(super) struct Participants<'a> {
    pub fleet_host: &'a FleetHost,
    /// What each calls itself, which is how the others are likeliest to reach it.
    pub own_names: Vec<String>,
    pub machines: usize,
    pub is_contested: bool,
    pub tasks: TaskMark,
}

/// The folder in which the tasks of one execution sign in.
pub(super) struct Tasks {
    folder: PathBuf,
    tasks: usize,
    names: HashSet<String>,
}

impl Participants<'_> {
    /// Makes `launch` start its command on all hosts. Gives the launcher's words for the record.
    pub(super) fn spread(
        &self,
        launch: &mut Launch,
        run: &Run,
        record: &Path,
    ) -> Result<(String, Tasks)> {
        let (hosts, each) = run.across.as_ref().expect("the step has `nodes`");
        let program = self.fleet_host.launcher.find(&run.job)?;
        launch.env.retain(|(name, _)| {
            !slurm::is_of_step(name) || run.job.env.iter().any(|(own, _)| name == &**own)
        });
        launch.env.extend(slurm::gpus_for_step(hosts).map(|(name, n)| (name.into(), n.into())));
        launch.env.push((MARK.into(), self.tasks.0.clone().into()));
        let mut words = vec![program.display().to_string()];
        words.extend(match self.fleet_host.launcher {
            Launcher::Srun => srun_options(hosts, *each, &run.job),
            Launcher::Mpirun => self.mpirun_options(&program, hosts, *each, &run.job, launch),
        });
        let shown = shell::join(&words);

        let started = Tasks {
            folder: record.join(format!("started-{}", text::unique())),
            tasks: hosts.len() * *each as usize,
            names: self.own_names.iter().cloned().collect(),
        };
        files::create_folder(&started.folder)?;
        words.extend(["/bin/sh", "-c", SIGN_IN, "task"].map(String::from));
        words.extend(
            [&launch.dir, &started.folder, &launch.program].map(|path| path.display().to_string()),
        );
        words.extend(launch.words.drain(1..));
        (launch.program, launch.words) = (program, words);
        Ok((shown, started))
    }

    fn mpirun_options(
        &self,
        program: &Path,
        hosts: &[String],
        each: u32,
        job: &Job,
        launch: &mut Launch,
    ) -> Vec<String> {
        let is_in_slurm = std::env::var_os("SLURM_JOB_ID").is_some();
        let are_distinct = self.own_names.iter().collect::<HashSet<_>>().len() == self.machines;
        let hosts = if are_distinct && !is_in_slurm { &self.own_names } else { hosts };
        let total = hosts.len() * each as usize;
        if is_in_slurm {
            // mpirun reads the allocation from these, and starts its helpers by srun.
            let allocation = [
                ("SLURM_NODELIST", hosts.join(",")),
                ("SLURM_TASKS_PER_NODE", format!("{each}(x{})", hosts.len())),
                ("SLURM_OVERLAP", "1".to_owned()),
            ];
            launch.env.extend(allocation.map(|(name, value)| (name.into(), value.into())));
        }
        let split = |text: String| text.split(' ').map(String::from).collect::<Vec<_>>();
        let version =
            Tool::new(program, ["--version"]).with(|call| call.full_env(launch.env.clone()));
        let version = version.within(Duration::from_secs(30)).read().unwrap_or_default();
        if !["Open MPI", "OpenRTE"].iter().any(|name| version.contains(name)) {
            // Hydra, of MPICH and Intel MPI, passes the whole environment on by itself.
            return split(format!("-hosts {} -ppn {each} -n {total}", hosts.join(",")));
        }
        let slots: Vec<String> = hosts.iter().map(|host| format!("{host}:{each}")).collect();
        let mut options = split(format!("--host {} -n {total}", slots.join(",")));
        if environment::value(job, "OMPI_MCA_hwloc_base_binding_policy").is_none() {
            options.extend(["--bind-to", "none"].map(String::from));
        }
        options.extend((process::caller().0 == 0).then(|| "--allow-run-as-root".to_owned()));
        let performance = environment::performance_variables();
        let is_passed = |name: &&str| {
            job.env.iter().any(|(own, _)| own == name)
                || ["PATH", "LC_NUMERIC", environment::DEVICE_ORDER, MARK].contains(name)
                || performance.contains_key(*name) && !name.ends_with("_VISIBLE_DEVICES")
        };
        let names = launch.env.iter().filter_map(|(name, _)| name.to_str()).filter(is_passed);
        options.extend(names.flat_map(|name| ["-x", name]).map(String::from));
        options
    }
}

fn srun_options(hosts: &[String], each: u32, job: &Job) -> Vec<String> {
    let (count, list) = (hosts.len(), hosts.join(","));
    let options = format!(
        "--nodelist={list} --nodes={count} --ntasks={} --ntasks-per-node={each} --overlap --whole \
         --kill-on-bad-exit=1 --export=ALL",
        count * each as usize
    );
    let pmix = (environment::value(job, "SLURM_MPI_TYPE").is_none()
        && slurm::should_ask_for_pmix())
    .then_some("--mpi=pmix");
    options.split(' ').chain(pmix).map(String::from).collect()
}

impl Tasks {
    /// Fails unless every task has run, and every host has had one.
    pub(super) fn check_started(&self) -> Result<()> {
        let entries = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let signed: Vec<String> =
            entries.map(|entry| entry.file_name().to_string_lossy().into()).collect();
        let names: HashSet<&str> =
            signed.iter().filter_map(|name| name.split(' ').next()).collect();
        let mut absent: Vec<&str> =
            self.names.iter().map(String::as_str).filter(|name| !names.contains(name)).collect();
        absent.sort_unstable();
        match absent.as_slice() {
            _ if signed.len() != self.tasks => Err(Error::failed(format!(
                "the launcher started {} of {}",
                signed.len(),
                text::count(self.tasks, "task")
            ))),
            [] => Ok(()),
            _ => {
                Err(Error::failed(format!("the launcher started no task on {}", absent.join(", "))))
            }
        }
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        let _ = files::remove_tree(&self.folder);
    }
}
