//! How a command line becomes a process on the host.

pub mod environment;
pub mod words;

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::plan::action::CommandLine;
use crate::process::Launch;
use environment::Environment;

/// Without `--norc`, a bash that finds itself under sshd reads `~/.bashrc`.
pub const BASH: [&str; 7] = ["bash", "--norc", "-euo", "pipefail", "-O", "inherit_errexit", "-c"];
pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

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

/// True also of a file that cannot be read, which is left to fail by itself.
pub fn is_executable_format(program: &Path) -> bool {
    use std::io::Read;
    let mut start = [0; 2];
    std::fs::File::open(program).and_then(|mut file| file.read_exact(&mut start)).is_err()
        || matches!(&start, b"#!" | b"\x7fE")
}
