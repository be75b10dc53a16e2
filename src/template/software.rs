//! What is installed where the steps run: on this machine, or in the image that `--image` names.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use minijinja::Value;

use crate::error::{Error, Result};
use crate::process::Tool;

/// Runs a command in an image. It gives nothing if the image lacks the program.
pub type InImage = Box<dyn Fn(Vec<String>) -> Result<Option<String>> + Send + Sync>;

/// By default that of this machine, on which any program may be asked.
#[derive(Default)]
pub struct Software {
    image: OnceLock<InImage>,
    /// The only folders whose programs may run, with links resolved.
    allowed: Option<Vec<PathBuf>>,
    refused: Mutex<BTreeSet<PathBuf>>,
    /// By command. Each costs the start of a program, or of a container.
    answers: Mutex<HashMap<Vec<String>, Result<String>>>,
}

impl std::fmt::Debug for Software {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the installed software")
    }
}

impl minijinja::value::Object for Software {}

impl Software {
    /// For a command that only looks at a recipe. The user chooses the programs that may run, never
    /// the recipe: they lie in the folders of the PATH, in `named`, or in their `bin`.
    pub fn allowing_only(named: impl IntoIterator<Item = PathBuf>) -> Software {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let named = named.into_iter().flat_map(|folder| [folder.join("bin"), folder]);
        // A relative one would mean whatever lies where the command is typed.
        let all = std::env::split_paths(&path).chain(named).filter(|folder| folder.is_absolute());
        let allowed = all.filter_map(|folder| folder.canonicalize().ok()).collect();
        Software { allowed: Some(allowed), ..Software::default() }
    }

    /// What a scope gives for [`super::Ref::Software`].
    pub fn into_value(self: Arc<Software>) -> Value {
        Value::from_dyn_object(self)
    }

    /// Looks in an image in place of this machine, and fails if no container of it starts. This must
    /// come before the first question. Of two images the first counts.
    pub fn look_in(&self, image: InImage) -> Result<()> {
        image(owned(&["sh", "-c", ":"]))?;
        self.image.get_or_init(|| image);
        Ok(())
    }

    /// Whether the program at `path` may run. One that may not is noted.
    pub fn may_run(&self, path: &Path) -> bool {
        let Some(allowed) = &self.allowed else { return true };
        let is_allowed =
            |path: &Path| path.canonicalize().is_ok_and(|real| allowed.contains(&real));
        let may_run = is_allowed(path) || path.parent().is_some_and(is_allowed);
        if !may_run {
            self.refused.lock().unwrap().insert(path.to_owned());
        }
        may_run
    }

    /// The programs that a run would have asked.
    pub fn refused(&self) -> Vec<PathBuf> {
        self.refused.lock().unwrap().iter().cloned().collect()
    }

    fn ask_once(&self, words: &[&str], ask: impl FnOnce() -> Result<String>) -> Result<String> {
        self.answers.lock().unwrap().entry(owned(words)).or_insert_with(ask).clone()
    }

    /// None if the steps run on this machine.
    fn ask_image(&self, words: &[&str]) -> Option<Result<String>> {
        let run = self.image.get()?;
        let lacking = || Error::lacking(format!("the image has no `{}`", words[0]));
        Some(self.ask_once(words, || run(owned(words))?.ok_or_else(lacking)))
    }

    /// A variable that lists folders is the image's own. Any other is the caller's.
    pub fn variable(&self, name: &str) -> Option<String> {
        if ["PATH", "_HOME", "_ROOT", "_PREFIX"].iter().any(|end| name.ends_with(end))
            && let Some(all) = self.ask_image(&["cat", "/proc/self/environ"])
        {
            let all = all.ok()?;
            let value = all.split('\0').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
            return value.map(String::from);
        }
        std::env::var(name).ok()
    }

    pub fn first_existing(&self, paths: &[PathBuf]) -> Option<PathBuf> {
        const SCRIPT: &str = r#"for path; do [ ! -e "$path" ] || { echo "$path"; break; }; done"#;
        let mut words = vec!["sh", "-c", SCRIPT, "sh"];
        words.extend(paths.iter().filter_map(|path| path.to_str()));
        let Some(answer) = self.ask_image(&words) else {
            return paths.iter().find(|path| path.exists()).cloned();
        };
        // A recipe also asks for devices and for its own files, which its steps are given.
        let is_software = |path: &Path| {
            ["/usr", "/opt", "/bin", "/sbin", "/lib", "/lib64", "/etc"]
                .iter()
                .any(|it| path.starts_with(it))
        };
        path_in(answer).or_else(|| paths.iter().find(|it| !is_software(it) && it.exists()).cloned())
    }

    /// With every link resolved.
    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        const SCRIPT: &str = r#"case $1 in */*) folders=/ ;; *) folders=$PATH ;; esac
IFS=:
for folder in $folders; do
    if [ -f "$folder/$1" ] && [ -x "$folder/$1" ]; then exec readlink -f "$folder/$1"; fi
done"#;
        match self.ask_image(&["sh", "-c", SCRIPT, "sh", name]) {
            Some(answer) => path_in(answer),
            None => which::which(name).ok()?.canonicalize().ok(),
        }
    }

    /// What a program prints, if it succeeds.
    pub fn output(&self, program: &str, arguments: &[&str], limit: Duration) -> Result<String> {
        let words = [&[program], arguments].concat();
        if let Some(answer) = self.ask_image(&words) {
            return Ok(answer?.trim_end().to_owned());
        }
        self.ask_once(&words, || match which::which(program) {
            Ok(path) if self.may_run(&path) => {
                Tool::new(path, arguments.iter().map(OsStr::new)).within(limit).read()
            }
            _ => Err(Error::lacking(format!("`{program}` is not installed"))),
        })
    }
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| word.to_string()).collect()
}

fn path_in(answer: Result<String>) -> Option<PathBuf> {
    answer.ok()?.lines().next().map(PathBuf::from)
}
