//! Git mirrors, and checkouts from them, through the `git` program so that the user's config applies.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Store;
use super::key::Key;
use super::runner::{Runner, with_retries};
use crate::error::{Error, Result};
use crate::process::{Launch, Tool, stop};
use crate::{files, secrets, text};

pub struct Mirror {
    /// Its name for locks and leases.
    pub name: String,
    dir: PathBuf,
    url: String,
}

pub fn tree_key(url: &str, commit: &str, submodules: bool) -> Key {
    let url = secrets::without_credentials(url);
    Key::of(&[("url", &url), ("commit", commit), ("submodules", &submodules.to_string())])
}

/// The caller's environment, less what would point git at another repository or make it ask.
fn environment() -> Vec<(OsString, OsString)> {
    let foreign = [
        "GIT_DIR",
        "GIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_OBJECT_DIRECTORY",
        "GIT_COMMON_DIR",
        "GIT_NAMESPACE",
    ];
    let quiet = [
        ("GIT_TERMINAL_PROMPT", "0"),
        ("GIT_ASKPASS", ""),
        ("SSH_ASKPASS", ""),
        ("SSH_ASKPASS_REQUIRE", "never"),
        ("GCM_INTERACTIVE", "never"),
        ("LC_ALL", "C"),
    ];
    let inherited =
        std::env::vars_os().filter(|(name, _)| !foreign.iter().any(|each| name == each));
    inherited.chain(quiet.map(|(name, value)| (name.into(), value.into()))).collect()
}

fn words(dir: &Path, arguments: &[&str]) -> Vec<String> {
    let settings = [
        "gc.auto=0",
        "maintenance.auto=false",
        "http.lowSpeedLimit=1",
        "http.lowSpeedTime=120",
        "core.hooksPath=/dev/null",
        "core.autocrlf=false",
        "safe.bareRepository=all",
    ];
    let start = ["git", "-C", &dir.to_string_lossy()].map(String::from);
    let settings = settings.into_iter().flat_map(|setting| ["-c", setting]);
    start.into_iter().chain(settings.chain(arguments.iter().copied()).map(String::from)).collect()
}

fn launch(dir: &Path, arguments: &[&str]) -> Launch {
    Launch { env: environment(), ..Launch::plain(words(dir, arguments)) }
}

fn ask(dir: &Path, arguments: &[&str]) -> Result<String> {
    Tool::new("git", &words(dir, arguments)[1..]).with(|call| call.full_env(environment())).read()
}

/// Whether `url` is a working tree on this machine with edits that no commit has.
pub fn has_edits(url: &str) -> bool {
    let status = ["--no-optional-locks", "status", "--porcelain", "--untracked-files=no"];
    Path::new(url).join(".git").exists()
        && ask(Path::new(url), &status).is_ok_and(|said| !said.trim().is_empty())
}

impl Store {
    /// Each user has mirrors of their own, as git distrusts another's repository.
    pub fn mirror(&self, url: &str) -> Result<Mirror> {
        let owner = format!("{} {}", secrets::without_credentials(url), crate::process::caller().0);
        let name = format!("{}.git", text::digest(owner));
        self.reserve(&name)?;
        Ok(Mirror { dir: self.root.join("git").join(&name), name, url: url.to_owned() })
    }
}

/// All but `commit_of` need the mirror's name to be claimed.
impl Mirror {
    fn shown_url(&self) -> String {
        secrets::without_credentials(&self.url).into_owned()
    }

    /// The commit that a revision names in the mirror as it now is.
    pub fn commit_of(&self, revision: &str) -> Result<Option<String>> {
        let parse = |name: &str| {
            let name = format!("{name}^{{commit}}");
            let found = ask(
                &self.dir,
                &["--git-dir=.", "rev-parse", "--verify", "--quiet", "--end-of-options", &name],
            );
            stop::check().map(|()| found.ok())
        };
        if !self.dir.exists() {
            return Ok(None);
        }
        if let Some(rest) = revision
            .strip_prefix("HEAD")
            .filter(|rest| rest.is_empty() || rest.starts_with(['~', '^']))
        {
            return parse(&format!("refs/remote-head{rest}"));
        }
        match (parse(&format!("refs/tags/{revision}"))?, parse(&format!("refs/heads/{revision}"))?)
        {
            (Some(tag), Some(branch)) if tag != branch => Err(Error::failed(format!(
                "`{revision}` is both a tag and a branch of {}",
                self.shown_url()
            ))
            .help(format!("write refs/tags/{revision} or refs/heads/{revision}"))),
            (None, None) => parse(revision.strip_prefix("origin/").unwrap_or(revision)),
            (tag, branch) => Ok(tag.or(branch)),
        }
    }

    /// Brings all branches and tags up to date, and whatever else `revision` needs.
    pub fn update(&self, revision: &str, run: Runner) -> Result<()> {
        let base = revision.split(['~', '^']).next().unwrap_or_default();
        let mut wanted =
            vec!["+refs/heads/*:refs/heads/*".to_owned(), "+refs/tags/*:refs/tags/*".to_owned()];
        if base == "HEAD" {
            wanted.push("+HEAD:refs/remote-head".to_owned());
        } else if base.starts_with("refs/")
            && !base.starts_with("refs/heads/")
            && !base.starts_with("refs/tags/")
        {
            wanted.push(format!("+{base}:{base}"));
        }
        match self.fetch(&wanted, run) {
            // A fetch that was killed leaves locks behind, and a full disk leaves broken objects.
            Err(error) if error.to_string().contains(".lock") || self.is_damaged()? => {
                self.discard()?;
                self.fetch(&wanted, run)
            }
            outcome => outcome,
        }
        .map_err(|error| error.during(format!("cannot fetch {}", self.shown_url())))
    }

    fn is_damaged(&self) -> Result<bool> {
        let checked =
            ask(&self.dir, &["--git-dir=.", "fsck", "--connectivity-only", "--no-dangling"]);
        stop::check().map(|()| self.dir.exists() && checked.is_err())
    }

    /// Asks for a commit that no branch or tag leads to. Not every server gives one.
    pub fn fetch_commit(&self, commit: &str, run: Runner) -> Result<()> {
        let _ = self.fetch(&[format!("{commit}:refs/kept/{commit}")], run);
        stop::check()
    }

    pub fn discard(&self) -> Result<()> {
        files::remove_tree(&self.dir)
    }

    fn fetch(&self, wanted: &[String], run: Runner) -> Result<()> {
        if !self.dir.exists() {
            files::make_new(&self.dir, |draft| {
                ask(
                    Path::new("/"),
                    &["init", "--quiet", "--bare", "--template=", &draft.to_string_lossy()],
                )
            })?;
        }
        files::write_whole(&self.dir.join("description"), self.shown_url())?;
        let mut arguments = vec![
            "--git-dir=.",
            "fetch",
            "--progress",
            "--prune",
            "--force",
            "--no-tags",
            "--",
            &self.url,
        ];
        arguments.extend(wanted.iter().map(String::as_str));
        with_retries(&launch(&self.dir, &arguments), run)
    }

    /// Fills the empty folder `tree` with a repository of its own at `commit`.
    pub fn check_out(&self, commit: &str, tree: &Path, run: Runner) -> Result<()> {
        run(launch(
            tree,
            &[
                "clone",
                "--quiet",
                "--no-checkout",
                "--template=",
                "--origin=origin",
                "--",
                &self.dir.to_string_lossy(),
                ".",
            ],
        ))?;
        ask(tree, &["remote", "set-url", "origin", &self.shown_url()])?;
        run(launch(
            tree,
            &[
                "-c",
                "advice.detachedHead=false",
                "checkout",
                "--quiet",
                "--force",
                "--detach",
                commit,
            ],
        ))
    }

    /// Adds the submodules to a tree that is checked out.
    pub fn add_submodules(&self, tree: &Path, run: Runner) -> Result<()> {
        // The recipe's author chose this repository, and can run any command anyway.
        let mut arguments = vec!["-c", "protocol.file.allow=always"];
        // Credentials go with the call alone, so that no file of the tree holds them.
        let site = |url: &str| url.split_inclusive('/').take(3).collect::<String>();
        let rewrite = format!("url.{}.insteadOf={}", site(&self.url), site(&self.shown_url()));
        if self.url != self.shown_url() {
            arguments.extend(["-c", &rewrite]);
        }
        arguments.extend(["submodule", "update", "--init", "--recursive", "--force", "--progress"]);
        with_retries(&launch(tree, &arguments), run)
            .map_err(|error| error.during("cannot fetch the submodules"))
    }
}
