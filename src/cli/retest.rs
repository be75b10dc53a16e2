//! `pipe run --retest`: puts the flags of the run that is tested again before those that are given now.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use indexmap::IndexMap;

use crate::app::retest;
use crate::error::{Error, Result};
use crate::record::Record;
use crate::secrets::MASK;

/// What belonged to the old run alone. The record has its baseline, and names its nodes.
const NOT_REPEATED: [&str; 12] = [
    "out", "junit", "format", "table", "samples", "detach", "resume", "retest", "baseline",
    "nodes", "selector", "rebuild",
];

/// These decide what is checked, which must be the same for the hosts that are kept and the others.
const UNCHANGEABLE: [&str; 3] = ["assert", "no-telemetry", "only"];

/// The arguments of `pipe run` in a command line, of which some may be missing.
fn given(program: &Command, words: &[impl Into<OsString> + Clone]) -> Option<ArgMatches> {
    let mut matches =
        program.clone().ignore_errors(true).try_get_matches_from(words.to_vec()).ok()?;
    matches.remove_subcommand().filter(|(name, _)| name == "run").map(|(_, matches)| matches)
}

fn is_given(matches: &ArgMatches, flag: &Arg) -> bool {
    matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
}

/// The command line with what `--retest` takes over. Any other stays as it is.
pub fn with_earlier_flags(
    program: fn() -> Command,
    mut words: Vec<OsString>,
) -> Result<Vec<OsString>> {
    if !words.iter().any(|word| word.as_encoded_bytes().starts_with(b"--retest")) {
        return Ok(words);
    }
    let mut program = program();
    program.build();
    let Some(now) = given(&program, &words) else { return Ok(words) };
    let Some(name) = now.get_one::<PathBuf>("retest") else { return Ok(words) };
    let old = Record::find(Some(name))?;
    let run = program.find_subcommand("run").expect("the command exists");

    let mut earlier: IndexMap<&clap::Id, (&Arg, Vec<String>)> = IndexMap::new();
    for (index, command) in retest::commands_of(&old).iter().enumerate() {
        let Some(then) = given(&program, command) else {
            return Err(Error::usage(format!(
                "cannot retest {}: `pipe run` did not make it",
                old.name()
            )));
        };
        for flag in run.get_arguments().filter(|flag| is_given(&then, flag)) {
            let long = flag.get_long().unwrap_or_default();
            // A retest's own list of hosts chose among the bad ones, for that time only.
            if NOT_REPEATED.contains(&long) || long == "hosts" && index > 0 {
                continue;
            }
            let (_, own) = earlier.entry(flag.get_id()).or_insert((flag, Vec::new()));
            if !is_assignment(flag) {
                own.clear();
            }
            own.extend(written(flag, &then));
        }
    }
    for flag in run.get_arguments().filter(|flag| is_given(&now, flag)) {
        let long = flag.get_long().unwrap_or_default();
        let then = earlier.get(flag.get_id()).map(|(_, words)| words);
        if UNCHANGEABLE.contains(&long) && then != Some(&written(flag, &now)) {
            return Err(Error::usage(format!(
                "cannot retest {}: its --{long} differs",
                old.name()
            ))
            .help("old and new results would not go together; start a new run"));
        }
    }
    earlier.retain(|_, (flag, _)| is_assignment(flag) || !is_given(&now, flag));

    let set_now: Vec<&(String, String)> = now.get_many("set").into_iter().flatten().collect();
    let mut added: Vec<String> = earlier.into_values().flat_map(|(_, words)| words).collect();
    added.retain(|word| {
        set_now.iter().all(|(name, _)| !word.starts_with(&format!("--set={name}=")))
    });
    if let Some(word) = added.iter().find(|word| word.contains(MASK)) {
        return Err(Error::usage(format!("the record does not keep the secret in `{word}`"))
            .help("give that flag again"));
    }
    let position = words.iter().position(|word| word == "run").unwrap_or_default() + 1;
    words.splice(position..position, added.into_iter().map(OsString::from));
    Ok(words)
}

/// Whether each use of the flag gives one name a value, so that later uses add to earlier ones.
fn is_assignment(flag: &Arg) -> bool {
    matches!(flag.get_long(), Some("set" | "fact"))
}

/// The words that give a flag what it had.
fn written(flag: &Arg, matches: &ArgMatches) -> Vec<String> {
    let values = matches
        .get_raw(flag.get_id().as_str())
        .into_iter()
        .flatten()
        .map(|it| it.to_string_lossy());
    match (flag.get_long(), flag.get_action()) {
        (Some(long), ArgAction::SetTrue) => vec![format!("--{long}")],
        (Some(long), _) => values.map(|value| format!("--{long}={value}")).collect(),
        (None, _) => values.map(String::from).collect(),
    }
}
