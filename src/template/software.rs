//! What is installed where the steps run: on this machine, or in the image that `--image` names.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, RwLock};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::process::Tool;

/// Runs a command in an image. It gives nothing if the image lacks the program.
pub type RunInImage = Box<dyn Fn(Vec<String>) -> Result<Option<String>> + Send + Sync>;

static IMAGE: RwLock<Option<Image>> = RwLock::new(None);

struct Image {
    run: RunInImage,
    /// Each answer costs the start of a container.
    answers: Mutex<HashMap<Vec<String>, Result<String>>>,
}

/// Until this is dropped, the functions here answer for an image.
pub struct InImage(());

impl InImage {
    /// Fails if no container of the image starts.
    pub fn begin(run: RunInImage) -> Result<InImage> {
        run(["sh", "-c", ":"].map(String::from).to_vec())?;
        *IMAGE.write().unwrap() = Some(Image { run, answers: Mutex::default() });
        Ok(InImage(()))
    }
}

impl Drop for InImage {
    fn drop(&mut self) {
        *IMAGE.write().unwrap() = None;
    }
}

/// None if the steps run on this machine.
fn ask_image(words: &[&str]) -> Option<Result<String>> {
    let image = IMAGE.read().unwrap();
    let image = image.as_ref()?;
    let words = Vec::from_iter(words.iter().map(|word| word.to_string()));
    let ask = || {
        let output = (image.run)(words.clone())?;
        output.ok_or_else(|| Error::lacking(format!("the image has no `{}`", words[0])))
    };
    Some(image.answers.lock().unwrap().entry(words.clone()).or_insert_with(ask).clone())
}

fn path_in(answer: Result<String>) -> Option<PathBuf> {
    answer.ok()?.lines().next().map(PathBuf::from)
}

/// A variable that lists folders is the image's own. Any other is the caller's.
pub fn variable(name: &str) -> Option<String> {
    if ["PATH", "_HOME", "_ROOT", "_PREFIX"].iter().any(|end| name.ends_with(end))
        && let Some(all) = ask_image(&["cat", "/proc/self/environ"])
    {
        let all = all.ok()?;
        let value = all.split('\0').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
        return value.map(String::from);
    }
    std::env::var(name).ok()
}

pub fn first_existing(paths: &[PathBuf]) -> Option<PathBuf> {
    const SCRIPT: &str = r#"for path; do [ ! -e "$path" ] || { echo "$path"; break; }; done"#;
    let mut words = vec!["sh", "-c", SCRIPT, "sh"];
    words.extend(paths.iter().filter_map(|path| path.to_str()));
    let Some(answer) = ask_image(&words) else {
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
pub fn find_program(name: &str) -> Option<PathBuf> {
    const SCRIPT: &str = r#"case $1 in */*) folders=/ ;; *) folders=$PATH ;; esac
IFS=:
for folder in $folders; do
    if [ -f "$folder/$1" ] && [ -x "$folder/$1" ]; then exec readlink -f "$folder/$1"; fi
done"#;
    match ask_image(&["sh", "-c", SCRIPT, "sh", name]) {
        Some(answer) => path_in(answer),
        None => which::which(name).ok()?.canonicalize().ok(),
    }
}

/// What a program prints, if it succeeds.
pub fn output(program: &str, arguments: &[&str], limit: Duration) -> Result<String> {
    match ask_image(&[&[program], arguments].concat()) {
        Some(answer) => Ok(answer?.trim_end().to_owned()),
        None => match which::which(program) {
            Ok(path) if super::installed::may_run(&path) => {
                Tool::new(path, arguments.iter().map(OsStr::new)).within(limit).read()
            }
            _ => Err(Error::lacking(format!("`{program}` is not installed"))),
        },
    }
}
