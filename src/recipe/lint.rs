//! Things that a recipe can say, but that are likely or sure to mislead.

use std::sync::LazyLock;

use regex::Regex;

use super::setting::{Command, Dynamic};
use super::{Recipe, Step};
use crate::error::{Error, Place, Problem};

pub fn warnings(recipe: &Recipe) -> Vec<Problem> {
    recipe.steps.values().flat_map(Step::commands).filter_map(script).flat_map(traps).collect()
}

/// A command that is a script, as it is written in its file.
fn script(command: &Command) -> Option<(&str, &Place)> {
    let Dynamic::One(template) = &*command.0 else { return None };
    let place = &template.place;
    Some((&place.source.inner()[place.range.clone()], place))
}

/// Where a script has a command that misleads under `pipefail` and `errexit`.
fn traps((script, place): (&str, &Place)) -> Vec<Problem> {
    let mut found = Vec::new();
    let mut start = 0;
    for command in script.split(['|', ';', '&', '\n', '(', ')']) {
        let is_piped = script[..start].ends_with('|') && !script[..start].ends_with("||");
        let body = command.trim_start_matches([' ', '\t', '"', '\'']);
        let at = start + command.len() - body.len();
        start += command.len() + 1;
        let mut words = body.trim_end_matches(['"', '\'']).split_whitespace();
        let is_quiet = |word: &str| {
            word == "--quiet"
                || word.starts_with('-') && !word.starts_with("--") && word.contains('q')
        };
        let (message, help) = match words.next() {
            Some("head") if is_piped => (
                "`| head` closes its input early, which fails the step with exit 141",
                "`| sed -n 1,10p` reads to the end",
            ),
            Some("grep") if is_piped && words.any(is_quiet) => (
                "`| grep -q` closes its input early, which fails the step with exit 141",
                "use `expect`, or `| grep PATTERN >/dev/null`",
            ),
            Some("wait") if words.next().is_none() => (
                "a bare `wait` succeeds even if a background job failed",
                "wait for each job by its id, or run the jobs with `together`",
            ),
            _ => continue,
        };
        let (help, place) = (Some(help.to_owned()), Some(place.within(script, at..at + 4)));
        found.push(Problem { help, place, ..Problem::warning(message) });
    }
    found
}

/// Refuses each `wait` that would hide the failure of a background job from a recipe's tables.
pub fn mistakes(recipe: &Recipe) -> Vec<Error> {
    // A `wait` for no job in particular, or for several, gives no status or only the last one's.
    static BLIND_WAIT: LazyLock<Regex> = LazyLock::new(|| {
        let start = r#"(?:[;&({\n]|\\n|\bthen|\bdo)[ \t]*"#;
        let several =
            r#"[ \t]+"?\$(?:\(jobs -p\)|\{\w+\[[@*]\]\})"?|(?:[ \t]+"?[$%][\w!{}]+"?){2,}"#;
        let end = r#"(?:[ \t]+2>[^\s;|]+)?[ \t]*(?:[;)#\n]|&&|\\n|['"]*$)"#;
        Regex::new(&format!("{start}(wait)(?:{several})?{end}")).expect("the pattern is valid")
    });
    let mut found = Vec::new();
    if recipe.steps.values().all(|step| step.table().is_none()) {
        return found;
    }
    let steps = recipe.steps.values().filter(|step| !step.verb.is_service());
    for (script, place) in steps.filter_map(|step| script(step.commands().first()?)) {
        for wait in BLIND_WAIT.captures_iter(script).filter_map(|found| found.get(1)) {
            let error = Error::usage("this `wait` succeeds even if a background job failed").help(
                "wait for each job by its id, or run the jobs with `together`. \
                 `wait || true` says that their failure does not matter",
            );
            found.push(error.at(&place.within(script, wait.range())));
        }
    }
    found
}
