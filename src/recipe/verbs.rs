//! The verbs of steps, and which keys go with each.

use super::Verb;
use super::setting::Name;
use crate::error::{Error, Result};

pub const VERBS: [(&str, Verb); 9] = [
    ("clone", Verb::Clone),
    ("files", Verb::Files),
    ("download", Verb::Download),
    ("cmake", Verb::Cmake),
    ("make", Verb::Make),
    ("build", Verb::Build),
    ("run", Verb::Run),
    ("serve", Verb::Serve),
    ("extract", Verb::Extract),
];

pub fn verb_of(name: &Name, written: &[Name]) -> Result<Verb> {
    let mut verbs = written.iter().filter_map(|key| {
        VERBS.iter().find(|(word, _)| *word == &**key).map(|(_, verb)| (key, *verb))
    });
    match (verbs.next(), verbs.next()) {
        (Some((_, verb)), None) => Ok(verb),
        (Some((first, _)), Some((second, _))) => {
            Err(Error::usage(format!("step `{name}` has two verbs, `{first}` and `{second}`"))
                .help("make them two steps, the second with `from`")
                .at(&second.place))
        }
        (None, _) => Err(Error::usage(format!("step `{name}` has no verb"))
            .help(format!("give it one of {}", VERBS.map(|(word, _)| word).join(", ")))
            .at(&name.place)),
    }
}

pub fn takes(verb: Verb, key: &str) -> bool {
    let has_command = verb.is_build() || matches!(verb, Verb::Run | Verb::Serve);
    match key {
        "when" => true,
        "after" | "sweep" => verb != Verb::Extract,
        "from" => !verb.is_source(),
        "checkout" | "submodules" => verb == Verb::Clone,
        "sha256" => verb == Verb::Download,
        "targets" => verb == Verb::Cmake,
        "env" | "stdin" | "timeout" | "container" | "workdir" | "write" | "tools" | "pass_env" => {
            has_command
        }
        "requires" => has_command,
        "warn" | "libraries" | "gpus" => verb == Verb::Run,
        "outputs" | "inputs" | "portable" => verb.is_build(),
        "cleanup" => matches!(verb, Verb::Run | Verb::Serve),
        "ready" => verb == Verb::Serve,
        "duration" => verb == Verb::Run,
        "repeat" | "warmup" | "pause" | "retries" | "expect" | "reject" | "record"
        | "exclusive" | "together" | "per_gpu" | "nodes" | "tasks_per_node" | "mpi" => {
            verb == Verb::Run
        }
        _ => VERBS.iter().any(|(word, _)| *word == key) || verb == Verb::Extract,
    }
}
