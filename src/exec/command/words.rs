//! Reads shell text for the programs, files and variables that it may name. It errs towards too many,
//! as a word that is missed can leave a build stale.

use std::path::Path;

use super::environment;
use crate::plan::action::{CommandLine, Job};

const SCRIPT_ENDINGS: [&str; 9] = ["sh", "bash", "py", "pl", "rb", "js", "jl", "lua", "jar"];
/// The caller's variables that name a program other than a compiler.
const TOOL_VARIABLES: [&str; 5] = ["AR", "AS", "CPP", "LD", "NVCC_CCBIN"];

pub fn has_script_ending(path: &Path) -> bool {
    path.extension().is_some_and(|ending| SCRIPT_ENDINGS.iter().any(|known| ending == *known))
}

/// The words of each command of a line, without their quotes.
pub fn commands(line: &CommandLine) -> Vec<Vec<String>> {
    if let Some(words) = line.plain_words() {
        return vec![words];
    }
    let script = line.to_string();
    script
        .split(['\n', ';', '|', '&', '(', ')'])
        .map(|part| shlex::Shlex::new(part).collect())
        .collect()
}

/// Cuts finer than the shell does, so that the `gcc` of `CC=gcc` or `sh -c "gcc a.c"` shows.
pub fn pieces(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || ";|&()<>\"'`=,:".contains(c))
}

/// The name in each `$NAME` and `${NAME}`.
pub fn variables(text: &str) -> impl Iterator<Item = &str> {
    let ends_name = |c: char| !c.is_alphanumeric() && c != '_';
    let after_dollars = text.split('$').skip(1).map(|rest| rest.trim_start_matches('{'));
    after_dollars
        .filter_map(move |rest| rest.split(ends_name).next())
        .filter(|name| !name.is_empty())
}

/// A job's texts: its commands and their arguments, its variables, its input and its files.
pub fn texts(job: &Job) -> Vec<String> {
    let mut texts = Vec::new();
    for command in &job.commands {
        match command {
            CommandLine::Words(words) => texts.extend(words.iter().cloned()),
            CommandLine::Script(script) => {
                texts.push(script.clone());
                // A path with a space in it is whole only as a word of the shell.
                if script.contains(['"', '\'', '\\']) {
                    texts.extend(shlex::Shlex::new(script).filter(|word| word.contains(' ')));
                }
            }
        }
    }
    let own = job.env.iter().map(|(name, _)| name.as_str());
    let passed = job.pass_env.iter().map(String::as_str);
    for name in own.chain(passed).chain(TOOL_VARIABLES) {
        // The job's PATH is searched as such.
        if let Some(value) = environment::value(job, name).filter(|_| name != "PATH") {
            texts.push(format!("{name}={value}"));
        }
    }
    texts.extend(job.stdin.clone());
    texts.extend(job.write.iter().map(|(_, text)| text.clone()));
    texts
}

/// Whether a job has a word that ends in the name of `file`.
pub fn names_file(job: &Job, file: &str) -> bool {
    let name = Path::new(file).file_name();
    let is_it = |word: &str| Path::new(word).file_name() == name;
    texts(job).iter().any(|text| is_it(text) || pieces(text).any(is_it))
}
