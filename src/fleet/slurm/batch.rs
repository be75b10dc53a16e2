//! A run as a batch job. Its head runs inside the job, and writes the record that the submitting
//! `pipe` has begun. Whoever next finds the job ended adds how it ended.

use std::path::Path;
use std::time::{Duration, Instant};

use itertools::Itertools;
use regex::regex;

use super::job::{self, JobId, tool};
use super::{Slurm, nodes, shell_program};
use crate::error::{Context, Error, Exit, Result};
use crate::fleet::relay::ProgressFile;
use crate::fleet::transport::Reasons;
use crate::fleet::{FleetPlan, NodeCount, run_until_settled};
use crate::model::{self, Event};
use crate::process::{self, stop};
use crate::record::{Record, Recorder};
use crate::store::collect::fleet::CacheUse;
use crate::template::shell::quote;
use crate::{hostlist, text};

/// How long a job waits for the `pipe` that submitted it to let go of the record.
const HANDOVER_LIMIT: Duration = Duration::from_secs(300);

/// Refuses an option for `sbatch` with which one job would not run our script once, and return.
pub fn check_sbatch_option(option: &str) -> Result<(), &'static str> {
    let name = option.split('=').next().unwrap_or_default();
    if !name.starts_with('-') || name.contains(' ') {
        return Err("give one option as one word, such as --sbatch=--qos=high");
    }
    // sbatch also takes the start of a long option for the whole.
    let is_short_for = |long: &&str| name.len() > 3 && long.starts_with(name);
    let is_refused = ["--array", "--batch", "--wrap", "--wait"].iter().any(is_short_for)
        || ["--requeue", "--output", "--error", "-W"].contains(&name)
        || name.starts_with("-a");
    if is_refused { Err("pipe cannot follow a job with this option") } else { Ok(()) }
}

/// A job that is yet to be queued.
pub struct BatchJob {
    /// For `sbatch`.
    options: Vec<String>,
    /// The nodes that were asked for by `--nodes all` and cannot be had, with the reasons.
    unavailable: Reasons,
}

impl BatchJob {
    /// A job that `may_wait` is also queued for a node that is out of service.
    pub fn new(
        mut options: Vec<String>,
        mut named: Option<Vec<String>>,
        count: Option<NodeCount>,
        may_wait: bool,
    ) -> Result<BatchJob> {
        let mut unavailable = Reasons::new();
        if count == Some(NodeCount::All) {
            let (free, others) = nodes::find_free(&options, named.as_deref())?;
            (named, unavailable) = (Some(free), others);
        }
        let count = count.and_then(NodeCount::number).or(named.as_ref().map(Vec::len));
        options.extend(count.map(|count| format!("--nodes={count}")));
        if let Some(named) = named {
            // Given more nodes than it is asked for, a new Slurm chooses among them.
            if !may_wait && count >= Some(named.len()) {
                nodes::check_in_service(&options, &named)?;
            }
            options
                .push(format!("--nodelist={}", hostlist::brief(named.iter().map(String::as_str))));
        }
        Ok(BatchJob { options, unavailable })
    }

    /// Queues the plan, and hands the record over to the job.
    pub fn submit(&self, plan: FleetPlan, recorder: Recorder) -> Result<JobId> {
        let folder = &recorder.folder;
        if !self.unavailable.is_empty() {
            recorder.emit(Event::Unavailable { hosts: self.unavailable.clone() })?;
        }
        let id = match self.queue(plan, folder, &recorder.with_run(|run| run.name.clone())) {
            Ok(id) => id,
            Err(error) => return recorder.discard().and(Err(error.with_exit(Exit::Lacking))),
        };
        let job = model::Job { id: id.number.clone(), ..model::Job::default() };
        let noted = id.save_cluster(folder).and_then(|()| recorder.emit(Event::Job(job)));
        noted.inspect_err(|_| id.cancel())?;
        Ok(id)
    }

    fn queue(&self, plan: FleetPlan, folder: &Path, name: &str) -> Result<JobId> {
        let script = tempfile::NamedTempFile::new()
            .context(|| "cannot write the job's script".to_owned())?;
        std::fs::write(&script, job_script(plan, folder)?).cannot("write", script.path())?;
        let script = script.path().to_string_lossy();

        let mut words = vec![format!("--job-name=pipe-{}", text::slug(name))];
        words.extend(["--no-kill", "--export=ALL"].map(String::from));
        if !self.options.iter().any(|it| it == "-s" || it.starts_with("--oversubscribe")) {
            words.push("--exclusive".to_owned());
        }
        words.extend_from_slice(&self.options);
        let log = log_pattern(&folder.join(job::LOG));
        words.extend([format!("--output={log}"), format!("--error={log}")]);
        words.push("--open-mode=append".to_owned());
        words.extend(["--no-requeue", "--parsable", &script].map(String::from));
        let sbatch = tool("sbatch", &words)
            .with(|call| call.env_remove("SBATCH_ARRAY_INX").env_remove("SBATCH_WAIT"));

        let said = sbatch.read();
        let mut ids = ids_in(said.as_deref().unwrap_or_default());
        // sbatch can fail, or a site's wrapper mislead, although the job is in the queue.
        if ids.len() != 1
            && let Some(id) = find_by_script(&script)
        {
            return Ok(id);
        }
        let said = text::shorten(&said?, 200).into_owned();
        ids.pop().ok_or_else(|| Error::failed(format!("sbatch gave no job id, but `{said}`")))
    }
}

/// Where Slurm puts its own messages, such as that of a time limit. It drops each backslash from a
/// path, so it cannot write to one that has any. The job's script opens the log for itself.
fn log_pattern(log: &Path) -> String {
    let path = log.to_string_lossy();
    if path.contains('\\') { "/dev/null".to_owned() } else { path.replace('%', "%%") }
}

fn job_script(mut plan: FleetPlan, folder: &Path) -> Result<String> {
    // The record's folder is the one place that the first node must see.
    plan.program = plan.program.copy_to(folder.join(job::FILES).join("pipe"))?;
    plan.bundle = plan.bundle.copy_to(folder.join(job::FILES).join("bundle"))?;
    let shell = shell_program(!plan.prelude.is_empty());
    let program = quote(&plan.program.path.to_string_lossy()).into_owned();
    let record = quote(&folder.to_string_lossy()).into_owned();
    let log = quote(&folder.join(job::LOG).to_string_lossy()).into_owned();
    // The plan can hold secrets, so Slurm keeps it and the record does not.
    let plan = text::json(&plan) + "\n";
    Ok(format!("#!{shell}\nexec {program} node --head {record} >>{log} 2>&1 <<'END'\n{plan}END\n"))
}

/// The jobs that sbatch's output names, among whatever a site has it print besides.
fn ids_in(output: &str) -> Vec<JobId> {
    let pattern =
        regex!(r"(?m)^\s*(?:Submitted batch job )?([0-9]+)(?:(?:;| on cluster )(\S+))?\s*$");
    let ids = pattern.captures_iter(output).map(|found| JobId {
        number: found[1].to_owned(),
        cluster: found.get(2).map(|name| name.as_str().to_owned()),
    });
    ids.dedup().collect()
}

fn find_by_script(script: &str) -> Option<JobId> {
    let user = format!("--user={}", process::caller().0);
    let queue = tool("squeue", &["--noheader", "--all", "--format=%i|%o", &user]).read().ok()?;
    let mut jobs = queue.lines().filter_map(|line| line.split_once('|'));
    let (number, _) = jobs.find(|(_, command)| command.trim() == script)?;
    Some(JobId { number: number.trim().to_owned(), cluster: None })
}

/// The job's first process: runs the plan on its input, and finishes the record in `folder`.
pub fn lead(folder: &Path) -> Result<Exit> {
    let plan: FleetPlan =
        serde_json::from_reader(std::io::stdin()).context(|| "cannot read the job".to_owned())?;
    let mut slurm = Slurm::current()?.ok_or_else(|| Error::usage("this is no Slurm job"))?;
    let recorder = Recorder::resume(await_handover(folder, &slurm.job)?)?;
    let progress = ProgressFile::create(&folder.join(job::PROGRESS), &recorder.folder)?;
    // Without a store here, the head only passes on no portable build.
    let _cache = CacheUse::begin().ok();
    let finished = run_until_settled(&plan, &mut slurm, recorder, &progress)?;
    // Nobody may come to collect, and this is large.
    let _ = std::fs::remove_file(&plan.bundle.path);
    finished.exit()
}

fn await_handover(folder: &Path, job: &str) -> Result<Record> {
    let deadline = Instant::now() + HANDOVER_LIMIT;
    while Instant::now() < deadline {
        let record = Record::open(folder)?;
        match &record.run.job {
            Some(own) if own.id != job || !record.hosts.is_empty() => {
                return Err(Error::failed(format!("{} has had its job already", folder.display())));
            }
            Some(_) if !record.is_live => return Ok(record),
            _ => stop::sleep(Duration::from_millis(200))?,
        }
    }
    Err(Error::failed("the record was never handed over"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_found_among_what_a_site_prints() {
        for (output, id) in [
            ("77", "77"),
            ("77;east", "77 on east"),
            ("Project lab has 500 hours left\n77\nThank you", "77"),
            ("Submitted batch job 77 on cluster east\n", "77 on east"),
        ] {
            assert_eq!(Vec::from_iter(ids_in(output).iter().map(JobId::to_string)), [id]);
        }
        assert_eq!(ids_in("500 hours left"), []);
    }

    #[test]
    fn short_and_shortened_options_are_refused_like_the_long_ones() {
        for option in ["--array=1-3", "--arr=1-3", "-a1-3", "-W", "--wait", "--wra=x", "x.sh"] {
            assert!(check_sbatch_option(option).is_err(), "{option}");
        }
        for option in ["--account=a", "-Alab", "--wait-all-nodes=1", "-Meast", "--clusters=east"] {
            assert!(check_sbatch_option(option).is_ok(), "{option}");
        }
    }
}
