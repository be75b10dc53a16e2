//! `--prelude` in a run on this machine. Bash takes the process's place, runs the prelude, and
//! starts `pipe` again, so that limits and the umask hold as well as variables.

use std::os::unix::process::CommandExt;
use std::process::Command;

use super::boot::SITE_FUNCTIONS;
use crate::error::{Error, Result};
use crate::process::guard;

/// The id of the process in which the prelude has run.
const MARK: &str = "PIPE_PRELUDE_OF";

const SCRIPT: &str = r#"
pipe_folder=$PWD pipe_prelude=$1 pipe_words=("${@:2}")
set --
trap 'echo "pipe: the prelude failed, so nothing ran" >&2; exit 4' EXIT
trap 'pipe_status=$?; [[ $BASH_COMMAND == return* ]] || echo "exit $pipe_status from: $BASH_COMMAND" >&2; exit' ERR
eval "$pipe_prelude" </dev/null >&2
cd "$pipe_folder"
exec "${pipe_words[@]}"
"#;

/// Runs the prelude, if there is one, and splits the process as every run does.
pub fn enter(prelude: &[String]) -> Result<()> {
    if prelude.is_empty() {
        return guard::enter();
    }
    run_here(prelude)?;
    guard::enter_on_node()
}

/// Returns only once the prelude has run.
fn run_here(prelude: &[String]) -> Result<()> {
    let id = std::process::id().to_string();
    if std::env::var(MARK).is_ok_and(|marked| marked == id) {
        return Ok(());
    }
    let program = crate::process::program::own()?;
    let script = format!("{SITE_FUNCTIONS}{SCRIPT}");
    let error = Command::new("bash")
        .args(["--norc", "-c", &script, "prelude", &prelude.join("\n")])
        .arg(program)
        .args(std::env::args_os().skip(1))
        .env(MARK, id)
        .exec();
    Err(Error::lacking(format!("--prelude needs bash: {error}")))
}
