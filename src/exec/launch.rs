//! Gets a step's commands ready to start in its folder, on the host or in its container.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::command::{environment, find_program, on_host};
use super::image;
use super::work::Work;
use crate::container::{Instance, Invocation};
use crate::error::{Error, Result};
use crate::plan::action::{CommandLine, Job};
use crate::plan::{Action, NodeId};
use crate::process::{EndOn, Ended, Ending, Input, Launch, Log};
use crate::template::Ref;
use crate::{files, secrets};

const CLEANUP_LIMIT: Duration = Duration::from_secs(300);

/// A command that is ready to start. Dropping it removes its container.
pub struct Ready {
    pub launch: Launch,
    container: Option<Box<dyn Instance>>,
}

impl Ready {
    /// A process with no container to remove.
    pub fn plain(launch: Launch) -> Ready {
        Ready { launch, container: None }
    }

    /// The process's end, and whether that is a success.
    pub fn run(
        &self,
        logs: &mut [Log],
        end_on: EndOn,
        on_start: &dyn Fn(i32),
        on_output: &mut dyn FnMut(&[u8]),
    ) -> Result<(Ended, Result<()>)> {
        let ended = self.launch.run_telling(logs, end_on, on_start, on_output)?;
        let confirm = || self.container.as_ref().map_or(Ok(()), |container| container.finish());
        let outcome = ended.ending.check().and_then(|()| confirm());
        Ok((ended, outcome))
    }
}

/// Once a step has ended, takes the secrets out of the files that its `write` made.
pub fn mask_written_files(job: &Job, folder: &Path) -> Result<()> {
    for (name, text) in &job.write {
        if secrets::mask_file(text) != *text
            && let Ok(now) = std::fs::read_to_string(folder.join(name))
        {
            files::write_inside(folder, name, &secrets::mask_file(&now))?;
        }
    }
    Ok(())
}

/// Fills a step's fresh folder: a copy of its `from` tree, and its `write` files.
pub fn fill_folder(work: &Work, node: NodeId, job: &Job, folder: &Path) -> Result<()> {
    let origin = work.origin(node);
    if let Some(origin) = origin {
        work.copies.make(origin, work.is_from_build(node), folder)?;
    }
    job.write.iter().try_for_each(|(path, text)| files::write_inside(folder, path, text))?;
    if job.workdir != Path::new("") && !folder.join(&job.workdir).is_dir() {
        if origin.is_some() {
            return Err(Error::failed(format!(
                "the `workdir` `{}` does not exist in the step's folder",
                job.workdir.display()
            )));
        }
        files::create_folder(&folder.join(&job.workdir))?;
    }
    Ok(())
}

pub fn ready(
    work: &Work,
    node: NodeId,
    job: &Job,
    command: &CommandLine,
    folder: &Path,
) -> Result<Ready> {
    let is_build = matches!(work.plan.graph[node].action, Action::Build(_));
    let workdir =
        if job.workdir == Path::new("") { folder.to_owned() } else { folder.join(&job.workdir) };
    let for_ccache = if is_build { environment::for_ccache(job, folder) } else { Vec::new() };
    if let Some(container) = &job.container {
        let image = image::prepared(work.engine, container, work.recorder)?;
        let runtime = work.engine.resolver.runtime()?;
        let variables = environment::in_container(&container.env, Some(job), !is_build);
        let (launch, instance) = runtime.create(&Invocation {
            container,
            image: &image.image,
            words: image.words(command, runtime)?,
            workdir: &workdir,
            folder: Some(folder),
            read_only: &visible_paths(work, node),
            env: [for_ccache, variables].concat(),
            stdin: job.stdin.clone(),
        })?;
        let launch = Launch { timeout: job.timeout, ..launch };
        return Ok(Ready { launch, container: Some(instance) });
    }
    // Preflight could not look in the folders of steps that had not been built.
    if let Some((_, path)) = job.env.iter().find(|(name, _)| name == "PATH") {
        let is_absent = |tool: &&String| find_program(tool, path.as_deref(), &workdir).is_none();
        if let Some(tool) = job.tools.iter().find(is_absent) {
            return Err(Error::failed(format!("`{tool}` is not on the step's PATH")));
        }
    }
    let quiet = &work.engine.quiet;
    let mut env = if is_build {
        environment::for_build(job, quiet)
    } else {
        environment::under_lock(&job.env, quiet)
    };
    env.push(("PWD".into(), workdir.clone().into()));
    let has_copy = is_build || work.origin(node).is_some();
    environment::hide_repositories_above(&mut env, &work.store().trees());
    if has_copy && let Some(parent) = folder.parent() {
        environment::hide_repositories_above(&mut env, parent);
    }
    env.extend(for_ccache.into_iter().map(|(name, value)| (name.into(), value.into())));
    let launch = on_host(command, &workdir, env)?;
    Ok(Ready::plain(Launch { stdin: (&job.stdin).into(), timeout: job.timeout, ..launch }))
}

/// What a container sees of the host besides its own folder.
pub fn visible_paths(work: &Work, node: NodeId) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(work.trees_used_by(node).map(|(_, tree)| tree.dir.clone()));
    if work.plan.names(node, &Ref::RecipeDir) {
        paths.push(work.plan.recipe().dir.clone());
    }
    if work.plan.names(node, &Ref::Program) {
        paths.extend(crate::process::program::own().map(PathBuf::from));
    }
    if let Action::Build(build) = &work.plan.graph[node].action {
        paths.extend(build.inputs.iter().filter(|input| input.exists()).cloned());
    }
    paths.sort();
    paths.dedup();
    paths
}

/// Runs the step's `prepare`. Its log is `STEM.prepare.log`.
pub fn prepare(work: &Work, node: NodeId, job: &Job, folder: &Path, stem: &str) -> Result<()> {
    let Some(command) = &job.prepare else { return Ok(()) };
    let log = work.log_path(&format!("{stem}.prepare.log"));
    let ready = ready(work, node, job, command, folder);
    run_aside(ready, &log, EndOn::Signal).map_err(|error| error.during("`prepare` failed"))
}

/// Runs the step's `cleanup`, even after a signal. Its log is `STEM.cleanup.log`.
pub fn clean_up(work: &Work, node: NodeId, job: &Job, folder: &Path, stem: &str) -> Result<()> {
    let Some(command) = &job.cleanup else { return Ok(()) };
    let log = work.log_path(&format!("{stem}.cleanup.log"));
    let mut ready = ready(work, node, job, command, folder);
    ready.iter_mut().for_each(|ready| ready.launch.timeout = Some(CLEANUP_LIMIT));
    run_aside(ready, &log, EndOn::NextSignal).map_err(|error| error.during("the cleanup failed"))
}

/// Runs a command that gives no figures. An error has the last lines of its log.
fn run_aside(ready: Result<Ready>, log: &Path, end_on: EndOn) -> Result<()> {
    let outcome = ready.and_then(|mut ready| {
        ready.launch.stdin = Input::Empty;
        match ready.run(&mut [Log::new(log.to_owned())], end_on, &|_| {}, &mut |_| {})? {
            (ended, _) if ended.ending == Ending::Interrupted => Err(Error::failed("interrupted")),
            (_, outcome) => outcome,
        }
    });
    outcome.map_err(|error| with_tail(error, log, 3))
}

/// Adds the last lines of a log to an error's message.
pub fn with_tail(mut error: Error, log: &Path, lines: usize) -> Error {
    for line in crate::process::tail(log, lines) {
        error.problems[0].message += &format!("\n  {line}");
    }
    error
}
