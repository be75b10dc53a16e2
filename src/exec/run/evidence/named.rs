//! Finds the programs that a command names, also behind a launcher or in a wrapper script.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::exec::command::{environment, words};
use crate::files;
use crate::plan::action::{CommandLine, Job};
use crate::process::{Tool, program};

const MOST_WORDS: usize = 200;
const MOST_SCRIPT_BYTES: u64 = 64 << 10;

/// Programs whose arguments name the program that they start.
#[rustfmt::skip]
const LAUNCHERS: [&str; 22] = [
    "mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun", "srun", "numactl", "taskset", "hwloc-bind",
    "env", "nice", "ionice", "chrt", "timeout", "stdbuf", "time", "nohup", "setsid", "sudo", "xargs",
    "nsys", "ncu",
];

const PATH_CHANGERS: [&str; 8] =
    [".", "source", "module", "ml", "conda", "mamba", "micromamba", "spack"];

/// What the text of a command or script tells of the programs that it starts.
#[derive(Clone, Default)]
pub struct Named {
    /// Those that may name a program: the first of each command, the one that a launcher starts, and
    /// any path.
    pub words: Vec<String>,
    /// It may give itself another PATH, so that nobody can tell what its names mean.
    pub changes_path: bool,
}

/// `is_program` tells whether a word is one on the PATH.
pub fn in_command(command: &CommandLine, is_program: &dyn Fn(&str) -> bool) -> Named {
    let commands = words::commands(command);
    Named { changes_path: changes_path(&commands), words: in_commands(commands, is_program) }
}

fn changes_path(commands: &[Vec<String>]) -> bool {
    commands.iter().any(|words| {
        let first = words.iter().find(|word| !["then", "else", "do", "{"].contains(&word.as_str()));
        first.is_some_and(|word| PATH_CHANGERS.contains(&word.as_str()))
            || words.iter().any(|word| word.starts_with("PATH="))
    })
}

fn in_commands(commands: Vec<Vec<String>>, is_program: &dyn Fn(&str) -> bool) -> Vec<String> {
    let mut found = Vec::new();
    // Where the script's last `cd` has led.
    let mut folder = PathBuf::new();
    for words in commands {
        let first = words.iter().position(|word| {
            !word.contains('=') && !["exec", "then", "do", "time"].contains(&word.as_str())
        });
        if let [command, target] = &words[first.unwrap_or_default()..]
            && (command == "cd" || command == "pushd")
        {
            folder.push(target);
            continue;
        }
        let mut is_launching = false;
        for (index, word) in words.into_iter().enumerate() {
            let is_started = Some(index) == first || is_launching && is_program(&word);
            if is_started {
                is_launching =
                    LAUNCHERS.iter().any(|launcher| Path::new(&word).ends_with(launcher));
            }
            let is_script = words::has_script_ending(Path::new(&word));
            if word.contains('/') || is_script && !is_started {
                found.push(folder.join(word).display().to_string());
            } else if is_started {
                found.push(word);
            }
        }
    }
    found.truncate(MOST_WORDS);
    found
}

/// The words of a script are its interpreter, and what it hands over to by `exec` or with its own arguments.
pub fn in_script(script: &Path, is_program: &dyn Fn(&str) -> bool) -> Named {
    let Some(interpreter) = program::hashbang(script) else { return Named::default() };
    let mut commands = vec![interpreter];
    let mut has_other_path = false;
    if commands[0].iter().any(|word| word.ends_with("sh")) {
        let mut text = files::read_start(script, MOST_SCRIPT_BYTES).unwrap_or_default();
        has_other_path = changes_path(&words::commands(&CommandLine::Script(text.clone())));
        let folder = script.parent().unwrap_or(script).to_string_lossy();
        for own_folder in ["$(dirname \"$0\")", "$(dirname $0)", "${0%/*}"] {
            text = text.replace(own_folder, &folder);
        }
        let hands_over =
            |words: &Vec<String>| words.iter().any(|word| word == "exec" || word == "$@");
        commands.extend(words::commands(&CommandLine::Script(text)).into_iter().filter(hands_over));
    }
    Named { words: in_commands(commands, is_program), changes_path: has_other_path }
}

/// Asks the program's own loader, as `ldd` would, without the cost of that script.
pub fn linked_libraries(path: &Path, job: &Job, dir: &Path) -> Option<Vec<PathBuf>> {
    let (loader, real) = (program::loader(path)?, path.canonicalize().ok()?);
    let call = Tool::new(loader, ["--list".as_ref(), real.as_os_str()]);
    let call = call.with(|call| call.full_env(environment::for_run(&job.env)).dir(dir));
    let listing = call.within(Duration::from_secs(10)).run().ok()?;
    let path = |line: &str| {
        let path = line.rsplit("=> ").next()?.trim().rsplit_once(" (0x")?.0;
        path.contains('/').then(|| dir.join(path))
    };
    Some(listing.stdout.lines().filter_map(path).collect())
}
