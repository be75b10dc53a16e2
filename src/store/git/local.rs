//! Repositories on this machine, which are asked directly what a revision means and what they keep.

use std::path::{Path, PathBuf};

use super::{ask, ask_paths, both_tag_and_branch, call};
use crate::error::{Error, Result};
use crate::process::stop;

pub struct LocalRepository {
    pub(super) dir: PathBuf,
}

pub fn is_in_work_tree(folder: &Path) -> bool {
    let real = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    real.ancestors().any(|above| above.join(".git").exists())
}

/// The files below a folder of a working tree that git tracks or would add, by path from there. A
/// submodule, another repository and a link are each one entry. A tracked file may be absent.
pub fn kept_files(folder: &Path) -> Result<Vec<PathBuf>> {
    ask_paths(folder, &["ls-files", "-z", "--cached", "--others", "--exclude-standard"])
}

impl LocalRepository {
    /// The repository that `url` names, if that is a folder on this machine.
    pub fn at(url: &str) -> Option<LocalRepository> {
        let dir = Path::new(url.strip_prefix("file://").unwrap_or(url));
        let is_bare = || dir.join("HEAD").is_file() && dir.join("objects").is_dir();
        let is_repository = dir.is_absolute() && (dir.join(".git").exists() || is_bare());
        is_repository.then(|| LocalRepository { dir: dir.to_owned() })
    }

    pub fn has_work_tree(&self) -> bool {
        self.dir.join(".git").exists()
    }

    /// Whether it has edits that no commit has.
    pub fn has_edits(&self) -> bool {
        let status = ["--no-optional-locks", "status", "--porcelain", "--untracked-files=no"];
        self.has_work_tree() && ask(&self.dir, &status).is_ok_and(|said| !said.trim().is_empty())
    }

    /// The commit that `git rev-parse` gives for a revision.
    pub fn commit_of(&self, revision: &str) -> Result<Option<String>> {
        if let Some(tag) = self.peeled(&format!("refs/tags/{revision}"))?
            && self.peeled(&format!("refs/heads/{revision}"))?.is_some_and(|branch| branch != tag)
        {
            return Err(both_tag_and_branch(revision, &self.dir.to_string_lossy()));
        }
        let found = self.peeled(revision)?;
        // A copy that stands in for a server has no `origin/main`, and a clone of it would.
        if found.is_none()
            && let Some(branch) = revision.strip_prefix("origin/")
            && ask(&self.dir, &["for-each-ref", "--count=1", "refs/remotes/origin"])?.is_empty()
        {
            return self.peeled(branch);
        }
        Ok(found)
    }

    /// In two steps, since `:/TEXT` would take `^{commit}` for a part of its text.
    fn peeled(&self, revision: &str) -> Result<Option<String>> {
        match self.object(revision)? {
            Some(object) => self.object(&format!("{object}^{{commit}}")),
            None => Ok(None),
        }
    }

    fn object(&self, revision: &str) -> Result<Option<String>> {
        let no_fetch = [("GIT_NO_LAZY_FETCH".into(), "1".into())];
        let output =
            call(&self.dir, &["rev-parse", "--verify", "--quiet", revision], &no_fetch).run()?;
        let name = output.stdout.trim();
        match output.code {
            // `^main` comes back as `^HASH`, which names no commit.
            Some(0) => Ok(name.bytes().all(|byte| byte.is_ascii_hexdigit()).then(|| name.into())),
            Some(1) => Ok(None),
            // Such as an upstream that is not set. A name below `refs/` is only a guess of ours.
            _ if revision.starts_with("refs/") => stop::check().map(|()| None),
            _ => Err(Error::failed(format!("{}: {}", self.dir.display(), output.complaint()))),
        }
    }

    /// Whether it lacks objects that it would get from its own remote when it needs them.
    pub(super) fn is_partial(&self) -> bool {
        let keys = r"^(remote\..*\.promisor|extensions\.partialclone)$";
        ask(&self.dir, &["config", "--local", "--get-regexp", keys]).is_ok()
    }
}
