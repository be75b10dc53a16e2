//! Runs a step's commands in its folder, on the host or in its container.

pub mod environment;

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Engine, Work};
use crate::container::{Instance, Invocation};
use crate::error::{Error, Result};
use crate::machine::quiet;
use crate::plan::action::{CommandLine, Job};
use crate::plan::{Action, NodeId};
use crate::process::{EndOn, Ended, Ending, Input, Launch, Log};
use crate::template::Ref;
use crate::{files, secrets};
use environment::Environment;

/// Without `--norc`, a bash that finds itself under sshd reads `~/.bashrc`.
pub const BASH: [&str; 7] = ["bash", "--norc", "-euo", "pipefail", "-O", "inherit_errexit", "-c"];
pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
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
        on_output: &mut dyn FnMut(&[u8]),
    ) -> Result<(Ended, Result<()>)> {
        let ended = self.launch.run(logs, end_on, on_output)?;
        let confirm = || self.container.as_ref().map_or(Ok(()), |container| container.finish());
        let outcome = ended.ending.check().and_then(|()| confirm());
        Ok((ended, outcome))
    }
}

/// The program that a step with this `PATH` would run under `name`.
pub fn find_program(name: &str, path: Option<&str>, dir: &Path) -> Option<PathBuf> {
    which::which_in(name, Some(path.unwrap_or(DEFAULT_PATH)), dir).ok()
}

/// A command on the host: directly where it can be, and otherwise through bash.
pub fn on_host(command: &CommandLine, dir: &Path, env: Environment) -> Result<Launch> {
    let path = env.iter().find(|(name, _)| name == "PATH").and_then(|(_, path)| path.to_str());
    let direct =
        command.plain_words().and_then(|words| Some((find_program(&words[0], path, dir)?, words)));
    // Bash also knows functions such as `module`, and runs a script that has no `#!`.
    let (program, words) = match (command, direct) {
        (CommandLine::Words(_), Some(direct)) => direct,
        (CommandLine::Script(_), Some((program, words)))
            if !words[0].contains('/') || is_executable_format(&program) =>
        {
            (program, words)
        }
        (CommandLine::Words(words), None) => {
            let fault = if !words[0].contains('/') {
                "is not on the PATH"
            } else if dir.join(&words[0]).exists() {
                "is not executable"
            } else {
                "does not exist"
            };
            let error = Error::failed(format!("the program `{}` {fault}", words[0]));
            return Err(if words[0].contains(' ') {
                error.help("in a list, write each word as a separate item")
            } else {
                error
            });
        }
        (CommandLine::Script(script), _) => {
            let bash = find_program("bash", path, dir).or_else(|| find_program("bash", None, dir));
            let bash = bash.ok_or_else(|| {
                Error::lacking("this command needs bash, which is not on the PATH")
            })?;
            (bash, through_bash(script))
        }
    };
    Ok(Launch::new(program, words, dir.to_owned(), env))
}

fn through_bash(script: &str) -> Vec<String> {
    BASH.into_iter().chain([script]).map(String::from).collect()
}

/// `command` as the arguments of the program that `--wrap` names, if it names one.
pub fn wrapped(command: &CommandLine, wrapper: &[String]) -> CommandLine {
    if wrapper.is_empty() {
        return command.clone();
    }
    let words = command.plain_words().unwrap_or_else(|| through_bash(&command.to_string()));
    CommandLine::Words([wrapper, &words].concat())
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

/// True also of a file that cannot be read, which is left to fail by itself.
pub fn is_executable_format(program: &Path) -> bool {
    use std::io::Read;
    let mut start = [0; 2];
    std::fs::File::open(program).and_then(|mut file| file.read_exact(&mut start)).is_err()
        || matches!(&start, b"#!" | b"\x7fE")
}

impl Engine<'_> {
    /// The caller's environment with `changes`, for a process that runs while we hold the quiet lock.
    pub fn environment(&self, changes: &[(String, Option<String>)]) -> Environment {
        self.marked(environment::of_run(changes))
    }

    fn marked(&self, mut env: Environment) -> Environment {
        env.push((quiet::HELD_BY_PARENT.into(), self.quiet.path.clone().into()));
        env
    }
}

impl Work<'_> {
    /// Fills a step's fresh folder: a copy of its `from` tree, and its `write` files.
    pub fn fill_folder(&self, node: NodeId, job: &Job, folder: &Path) -> Result<()> {
        let origin = self.plan.origin(node).and_then(|origin| self.made(origin));
        if let Some(origin) = origin {
            files::copy_tree(&origin.tree.dir, folder)?;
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
        &self,
        node: NodeId,
        job: &Job,
        command: &CommandLine,
        folder: &Path,
    ) -> Result<Ready> {
        let is_build = matches!(self.plan.graph[node].action, Action::Build(_));
        let workdir = if job.workdir == Path::new("") {
            folder.to_owned()
        } else {
            folder.join(&job.workdir)
        };
        let for_ccache = if is_build { environment::for_ccache(job, folder) } else { Vec::new() };
        let Some(container) = &job.container else {
            // Preflight could not look in the folders of steps that had not been built.
            if let Some(path) =
                job.env.iter().find(|(name, _)| name == "PATH").map(|(_, path)| path.as_deref())
                && let Some(tool) =
                    job.tools.iter().find(|tool| find_program(tool, path, &workdir).is_none())
            {
                return Err(Error::failed(format!("`{tool}` is not on the step's PATH")));
            }
            let mut env = if is_build {
                self.engine.marked(environment::of_build(job))
            } else {
                self.engine.environment(&job.env)
            };
            env.push(("PWD".into(), workdir.clone().into()));
            env.extend(for_ccache.into_iter().map(|(name, value)| (name.into(), value.into())));
            let launch = Launch {
                stdin: (&job.stdin).into(),
                timeout: job.timeout,
                ..on_host(command, &workdir, env)?
            };
            return Ok(Ready { launch, container: None });
        };
        let image = self.engine.image(container, self.recorder)?;
        let instance = self.engine.runtime()?.create(&Invocation {
            container,
            image: &image.image,
            words: image.words(command, self.engine.runtime()?)?,
            workdir: &workdir,
            folder: Some(folder),
            read_only: &self.visible_paths(node),
            env: [for_ccache, environment::in_container(&container.env, Some(job), !is_build)]
                .concat(),
            stdin: job.stdin.clone(),
        })?;
        Ok(Ready {
            launch: Launch { timeout: job.timeout, ..instance.launch() },
            container: Some(instance),
        })
    }

    /// What a container sees of the host besides its own folder.
    pub fn visible_paths(&self, node: NodeId) -> Vec<PathBuf> {
        let used = self.plan.all_used_by(node).into_iter().filter_map(|used| self.made(used));
        let mut paths: Vec<PathBuf> = used.map(|made| made.tree.dir.clone()).collect();
        let recipe = self.plan.recipe();
        paths.extend(
            recipe
                .uses_of(self.plan.step(node).1)
                .any(|used| used.target == Ref::RecipeDir)
                .then(|| recipe.dir.clone()),
        );
        if let Action::Build(build) = &self.plan.graph[node].action {
            paths.extend(build.inputs.iter().filter(|input| input.exists()).cloned());
        }
        paths.sort();
        paths.dedup();
        paths
    }

    /// Runs the step's `cleanup`, even after a signal. Its log is `STEM.cleanup.log`.
    pub fn clean_up(&self, node: NodeId, job: &Job, folder: &Path, stem: &str) -> Result<()> {
        let Some(command) = &job.cleanup else { return Ok(()) };
        let mut log = [Log::new(self.log_path(&format!("{stem}.cleanup.log")))];
        let mut clean = || {
            let mut ready = self.ready(node, job, command, folder)?;
            (ready.launch.stdin, ready.launch.timeout) = (Input::Empty, Some(CLEANUP_LIMIT));
            match ready.run(&mut log, EndOn::NextSignal, &mut |_| {})? {
                (ended, _) if ended.ending == Ending::Interrupted => {
                    Err(Error::failed("interrupted"))
                }
                (_, outcome) => outcome,
            }
        };
        clean().map_err(|mut error| {
            error.problems[0].message += &crate::process::tail(&log[0].path, 3)
                .iter()
                .map(|line| format!("\n  {line}"))
                .collect::<String>();
            error.during("the cleanup failed")
        })
    }
}
