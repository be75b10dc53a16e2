//! How `pipe` gets started on a host that has only a shell.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::files;
use crate::template::shell::quote;

/// A file for the nodes, which each keeps under its id and is sent only if it lacks it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Payload {
    pub id: String,
    pub path: PathBuf,
    pub length: u64,
}

impl Payload {
    pub fn of(path: &Path) -> Result<Payload> {
        Payload::named(files::hash_file(path)?, path)
    }

    pub fn named(id: String, path: &Path) -> Result<Payload> {
        let length = path.metadata().cannot("read", path)?.len();
        Ok(Payload { id, path: path.to_owned(), length })
    }

    /// The program that is running, even if its file has since been replaced.
    pub fn of_this_program() -> Result<Payload> {
        Payload::of(Path::new("/proc/self/exe"))
    }

    /// The same file at `path`, where a reader sees either none of it or all.
    pub fn copy_to(&self, path: PathBuf) -> Result<Payload> {
        if !super::Cache::has(&path) {
            files::create_folder(path.parent().unwrap_or(&path))?;
            let draft = path.with_extension(crate::text::unique());
            let copied =
                std::fs::copy(&self.path, &draft).and_then(|_| std::fs::rename(&draft, &path));
            copied.cannot("write", &path)?;
        }
        Ok(Payload { path, ..self.clone() })
    }
}

/// How far a host has come. The script announces each stage by a line of its own.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    Connecting,
    Prelude,
    Looking,
    Copying,
    Starting,
    Running,
}

impl Stage {
    /// A login script may have printed something before it, without ending its line.
    pub fn announced_by(line: &str) -> Option<Stage> {
        match line.rsplit_once("@pipe ")?.1 {
            "prelude" => Some(Stage::Prelude),
            "looking" => Some(Stage::Looking),
            "copying" => Some(Stage::Copying),
            "starting" => Some(Stage::Starting),
            _ => None,
        }
    }

    pub fn doing(self) -> &'static str {
        match self {
            Stage::Connecting => "connecting",
            Stage::Prelude => "running the prelude",
            Stage::Looking | Stage::Copying => "copying pipe",
            Stage::Starting => "starting pipe",
            Stage::Running => "running",
        }
    }
}

/// Finds the program beside the store, or reads it from the input, and executes it.
const START: &str = r#"
echo @pipe looking
cache=${PIPE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/pipe}/fleet-$(id -u)/programs
if [ ! -x "$cache/$id" ]; then
  mkdir -p "$cache" && draft=$(mktemp "$cache/draft.XXXXXX") || exit
  echo @pipe copying
  if ! { head -c "$length" >"$draft" && [ $(wc -c <"$draft") -eq "$length" ] && chmod 755 "$draft"; }; then
    rm -f "$draft"; exit 1
  fi
  mv -n "$draft" "$cache/$id" 2>/dev/null; rm -f "$draft"
fi
touch -c "$cache/$id" 2>/dev/null
echo @pipe starting
exec "$cache/$id" node
"#;

/// Runs `$1` with the link out of its reach. Meanwhile the link's end ends the whole group.
const PRELUDE: &str = r#"
echo @pipe prelude
exec 8<&0 9>&1 </dev/null >&2
{ read -r _ <&8; kill -TERM -- -$$ || kill -TERM $$; } 9>&- &
pipe_watcher=$! pipe_prelude=$1 pipe_start=$2
disown
set --
trap 'echo "exit $? from: $BASH_COMMAND"; exit 1' ERR
trap 'kill -KILL $pipe_watcher' EXIT
eval "$pipe_prelude" 8<&- 9>&-
trap - ERR
kill -KILL $pipe_watcher
while kill -0 $pipe_watcher 2>/dev/null; do :; done
exec /bin/sh -c "$pipe_start" <&8 >&9 8<&- 9>&-
"#;

/// What `sh` is given on its input. It is one command, so that the shell has read all of it before
/// anything else reads there. With `logs_in`, the prelude has the functions of a login shell.
pub fn script(program: &Payload, prelude: &[String], logs_in: bool) -> String {
    let start = format!("id={} length={}{START}", program.id, program.length);
    if prelude.is_empty() {
        return format!("{{ {start} }}");
    }
    let (flags, prelude) = (if logs_in { "-lc" } else { "-c" }, prelude.join("\n"));
    format!("exec bash {flags} {} prelude {} {}", quote(PRELUDE), quote(&prelude), quote(&start))
}
