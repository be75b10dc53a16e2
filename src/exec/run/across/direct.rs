//! Tasks that find one another by address. Each host starts its own, from its own builds and in its
//! own environment, and sends their output to the leader.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::messages::Endpoints;
use super::{Inquiry, Participants, Report, TaskResult, across_of};
use crate::error::{Context, Error, Result};
use crate::exec::launch::{self, Ready};
use crate::exec::progress::task::Task;
use crate::exec::run::evidence::Evidence;
use crate::exec::run::folder::WorkFolder;
use crate::exec::run::libraries;
use crate::exec::run::turn::Turn;
use crate::exec::work::Work;
use crate::exec::{command, used_trees};
use crate::plan::action::{CommandLine, Job, Run};
use crate::plan::{Action, NodeId, TaskPlace};
use crate::process::{EndOn, Log};
use crate::store::usage::User;
use crate::template::shell::quote;
use crate::{files, secrets, text};

/// The most that one host's tasks can send to the leader, on each of stdout and stderr.
const MOST_OUTPUT_BYTES: u64 = 2 << 20;

pub struct DirectTasks<'a> {
    participants: &'a Participants<'a>,
    hosts: Vec<String>,
    point: String,
    endpoints: Endpoints,
    must_stop: Arc<AtomicBool>,
    pub first_command: String,
}

/// The same on every host, unlike the point's number.
fn point_name(work: &Work, node: NodeId) -> String {
    text::digest(format!("{:?}", work.plan.variables(node)))
}

pub fn prepare<'a>(
    participants: &'a Participants,
    work: &Work,
    node: NodeId,
    run: &Run,
    folder: &Path,
) -> Result<(Ready, DirectTasks<'a>)> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0));
    let address = listener.and_then(|listener| listener.local_addr());
    let endpoints = Endpoints {
        addresses: participants.peers.iter().map(|peer| peer.address.clone()).collect(),
        port: address.context(|| "cannot find a free port".to_owned())?.port(),
    };
    let jobs = local_jobs(work, node, run, 0, &endpoints)?;
    let first_command = secrets::mask(&jobs[0].commands[0].to_string());
    let ready = ready(work, node, run, jobs, folder)?;

    let point = point_name(work, node);
    participants.fleet_host.reset(&point);
    let must_stop = participants.fleet_host.stop_flag(&point);
    let hosts = across_of(run).hosts.clone();
    Ok((ready, DirectTasks { participants, hosts, point, endpoints, must_stop, first_command }))
}

impl DirectTasks<'_> {
    pub fn start(&self) -> &AtomicBool {
        self.participants.fleet_host.report(Report::Starting {
            rendezvous: self.participants.rendezvous.to_owned(),
            point: self.point.clone(),
            endpoints: self.endpoints.clone(),
        });
        &self.must_stop
    }

    /// Waits for the other hosts' tasks, and adds their output to the leader's `logs`.
    pub fn finish(&self, own: Result<()>, logs: &mut [Log; 2], inquiry: &Inquiry) -> Result<()> {
        let fleet_host = self.participants.fleet_host;
        let failure = own.as_ref().err().map(Error::headline);
        fleet_host.report_tasks(&self.point, failure, TaskResult::default());

        let mut results = fleet_host.results(&self.point, self.hosts.len())?;
        results.sort_by_key(|result| self.hosts.iter().position(|host| *host == result.host));
        results.iter_mut().for_each(|result| inquiry.add(result.laggards.take()));
        for (stream, log) in logs.iter_mut().enumerate() {
            let outputs = results.iter().map(|result| &result.output[stream]);
            for output in outputs.filter(|output| !output.is_empty()) {
                log.end_line()?;
                log.append(output.as_bytes())?;
            }
        }
        match fleet_host.first_failure(&self.point) {
            Some(cause) => Err(Error::failed(cause)),
            None => own,
        }
    }
}

/// Runs the tasks of a host that does not lead, and reports how they have ended.
pub fn follow(
    work: &Work,
    evidence: &Evidence,
    group: &[NodeId],
    turn: Turn,
    point: &str,
    endpoints: &Endpoints,
) {
    let fleet_host = work.engine.fleet_host.expect("this host is one of a fleet");
    let mut result = TaskResult::default();
    let outcome = match group.iter().find(|node| point_name(work, **node) == point) {
        Some(node) => execute(work, evidence, *node, turn, endpoints, &mut result),
        None => Err(Error::failed("its sweep lacks this point")),
    };
    let failure = outcome.err().map(|error| secrets::mask(&error.headline()));
    fleet_host.report_tasks(point, failure, result);
}

fn execute(
    work: &Work,
    evidence: &Evidence,
    node: NodeId,
    turn: Turn,
    endpoints: &Endpoints,
    result: &mut TaskResult,
) -> Result<()> {
    let fleet_host = work.engine.fleet_host.expect("this host is one of a fleet");
    let Action::Run(run) = work.action(node, work.jobs())? else {
        unreachable!("the node is a run step")
    };
    let id = work.id(node);
    let folder =
        WorkFolder::new(work, node, &format!("{}.{}", id.file_stem(), turn.in_file_name()));
    let stem = &folder.stem;
    let mut logs =
        ["stdout", "stderr"].map(|end| Log::new(work.log_path(&format!("{stem}.{end}"))));
    logs.iter_mut().try_for_each(|log| log.append(&[]))?;
    let task = Task::start(work.engine, &id.label(), "running");
    let trees = used_trees::borrow(work, &[node], User::Run, &task)?;
    folder.fill(work, &run.job)?;
    evidence.note_job(node, &run.job, &folder.path)?;

    let node_rank = across_of(&run).hosts.iter().position(|host| *host == fleet_host.host);
    let jobs = local_jobs(work, node, &run, node_rank.unwrap_or_default(), endpoints)?;
    let ready = ready(work, node, &run, jobs, &folder.path)?;
    let must_stop = fleet_host.stop_flag(&point_name(work, node));
    let inquiry = Inquiry::new(&run, work.log_path(&format!("{stem}.ras.log")));
    let end_on = EndOn::Examined(&must_stop, &|| inquiry.ask(&must_stop));
    let ran = ready.run(&mut logs, end_on, &|_| {}, &mut |output| task.show(output));
    result.laggards = inquiry.own_answer();
    drop(ready);

    let mut outcome = ran.and_then(|(_, outcome)| outcome);
    outcome = outcome.and_then(|()| used_trees::check_unchanged(work, node));
    if !run.libraries.is_empty() {
        outcome = outcome.and(libraries::check(&run, &folder.path, &mut Default::default()));
    }
    outcome = outcome.and(launch::clean_up(work, node, &run.job, &folder.path, stem));
    outcome = outcome.and(launch::mask_written_files(&run.job, &folder.path));
    folder.tidy(work);
    // The next step that uses a tree fails if what this one has added cannot be removed by then.
    let _ = trees.give_back();
    for (log, output) in logs.iter().zip(&mut result.output) {
        match read_output(&log.path) {
            Ok(text) => *output = text,
            Err(error) => outcome = outcome.and(Err(error)),
        }
    }
    outcome
}

fn read_output(log: &Path) -> Result<String> {
    if log.metadata().cannot("read", log)?.len() > MOST_OUTPUT_BYTES {
        let most = text::exact_bytes(MOST_OUTPUT_BYTES);
        return Err(Error::failed(format!("its tasks printed over {most}")));
    }
    Ok(String::from_utf8_lossy(&std::fs::read(log).cannot("read", log)?).into_owned())
}

/// The job of each of one host's tasks.
fn local_jobs(
    work: &Work,
    node: NodeId,
    run: &Run,
    node_rank: usize,
    endpoints: &Endpoints,
) -> Result<Vec<Job>> {
    let per_node = across_of(run).tasks_per_node as usize;
    let mut jobs = Vec::new();
    for local_rank in 0..per_node {
        let (addresses, port) = (&endpoints.addresses, endpoints.port);
        let place = TaskPlace { node_rank, local_rank, per_node, addresses, port };
        let mut job = work
            .with_bindings(work.jobs(), |bindings| work.plan.job_of_task(node, bindings, &place))?;
        job.commands[0] = command::wrapped(&job.commands[0], &work.options().wrap);
        for (name, value) in place.variables() {
            if !command::environment::is_set_by(&job, name) {
                job.env.push((name.to_owned(), Some(value)));
            }
        }
        jobs.push(job);
    }
    Ok(jobs)
}

/// One process for all of a host's tasks, so that they share a container if they have one.
fn ready(work: &Work, node: NodeId, run: &Run, mut jobs: Vec<Job>, folder: &Path) -> Result<Ready> {
    for (path, text) in &jobs[0].write {
        files::write_inside(folder, path, text)?;
    }
    let command = match jobs.as_slice() {
        [only] => only.commands[0].clone(),
        many => CommandLine::Script(script_of_all(many)),
    };
    let job = &mut jobs[0];
    if !run.libraries.is_empty() {
        job.env.extend(libraries::tracing_variables(folder));
    }
    launch::ready(work, node, job, &command, folder)
}

/// Starts every job's command in the first one's environment, and ends as soon as one fails.
fn script_of_all(jobs: &[Job]) -> String {
    let mut script = "trap 'exit 1' USR1\nexec 3<&0\n".to_owned();
    for (local_rank, job) in jobs.iter().enumerate() {
        let mut command = String::new();
        for (name, value) in job.env.iter().filter(|entry| !jobs[0].env.contains(entry)) {
            command += &match value {
                Some(value) => format!("export {}\n", quote(&format!("{name}={value}"))),
                None => format!("unset {}\n", quote(name)),
            };
        }
        command += &job.commands[0].to_string();
        let input = if local_rank == 0 { "<&3" } else { "" };
        // On the left of `||`, the command itself would no longer stop at its first error.
        script += &format!(
            "{{ (\n{command}\n) {input} &\n\
             wait $! || {{ echo \"local task {local_rank}: exit $?\" >&2; kill -USR1 $$; }}; }} &\n"
        );
    }
    script + "wait"
}
