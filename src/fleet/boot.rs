//! How `pipe` gets started on a host that has only a shell.

use super::Payload;
use super::transport::Shell;
use crate::template::shell::quote;

/// How far a host has come. The script announces each stage by a line of its own.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum BootStage {
    Connecting,
    Login,
    Prelude,
    Looking,
    Copying,
    Starting,
    Running,
}

impl BootStage {
    /// A login script may have printed something before it, without ending its line.
    pub fn announced_by(line: &str) -> Option<BootStage> {
        match line.rsplit_once("@pipe ")?.1 {
            "login" => Some(BootStage::Login),
            "prelude" => Some(BootStage::Prelude),
            "looking" => Some(BootStage::Looking),
            "copying" => Some(BootStage::Copying),
            "starting" => Some(BootStage::Starting),
            _ => None,
        }
    }

    pub fn doing(self) -> &'static str {
        match self {
            BootStage::Connecting => "connecting",
            BootStage::Login => "running the login scripts",
            BootStage::Prelude => "running the prelude",
            BootStage::Looking | BootStage::Copying => "copying pipe",
            BootStage::Starting => "starting pipe",
            BootStage::Running => "running",
        }
    }
}

/// Finds the program beside the store, or reads it from the input, and executes it. A shell has no
/// sure way to hash a file, so the program shows that it is whole by telling its own hash.
const START: &str = r#"
echo @pipe looking
cache=${PIPE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/pipe}/fleet-$(id -u)/programs
is_whole() { [ "$(ulimit -c 0; "$cache/$id" node --hash </dev/null)" = "$id" ]; } 2>/dev/null
if ! is_whole; then
  (umask 077; mkdir -p "$cache") && draft=$(mktemp "$cache/draft.XXXXXX") || exit
  echo @pipe copying
  if ! { head -c "$length" >"$draft" && [ $(wc -c <"$draft") -eq "$length" ] && chmod 755 "$draft"; }; then
    rm -f "$draft"; exit 1
  fi
  mv -n "$draft" "$cache/$id" 2>/dev/null
  [ ! -e "$draft" ] || is_whole || mv -f "$draft" "$cache/$id"
  rm -f "$draft"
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
trap 'pipe_status=$?; [[ $BASH_COMMAND == return* ]] || echo "exit $pipe_status from: $BASH_COMMAND"; exit 1' ERR
trap 'kill -KILL $pipe_watcher' EXIT
eval "$pipe_prelude" 8<&- 9>&-
trap - ERR
kill -KILL $pipe_watcher
while kill -0 $pipe_watcher 2>/dev/null; do :; done
exec /bin/sh -c "$pipe_start" <&8 >&9 8<&- 9>&-
"#;

/// Gives a shell that has not logged in the site's functions, such as `module`. Its variables stay.
pub const SITE_FUNCTIONS: &str = r#"
if ! declare -F module >/dev/null && [ -r /etc/profile ]; then
  pipe_variables=$(export -p)
  . /etc/profile </dev/null >&2
  eval "$pipe_variables" 2>/dev/null
fi
"#;

/// What the shell is given on its input. It is one command, so that the shell has read all of it
/// before anything else reads there.
pub fn script(program: &Payload, prelude: &[String], shell: &Shell) -> String {
    let start = format!("{}\nid={} length={}{START}", shell.setup, program.id, program.length);
    if prelude.is_empty() {
        return format!("{{ {start} }}");
    }
    let (flags, functions) = if shell.logs_in { ("-lc", "") } else { ("-c", SITE_FUNCTIONS) };
    let words = [format!("{functions}{PRELUDE}"), "prelude".to_owned(), prelude.join("\n"), start];
    let words = words.map(|word| quote(&word).into_owned()).join(" ");
    format!("{{ echo @pipe login; exec bash {flags} {words}; }}")
}
