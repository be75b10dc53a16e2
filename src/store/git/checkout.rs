//! Fills a tree with one commit of a mirror, its submodules and its files in Git LFS.

use std::path::Path;

use super::{Mirror, ObjectFormat, UrlRewrites, ask};
use crate::error::{Context, Result};
use crate::process::stop;
use crate::store::lfs;
use crate::store::runner::{Runner, with_retries};

/// A checkout has this file once git-lfs has given it all that it can.
const LFS_PULLED: &str = ".git/pipe-lfs-pulled";

impl Mirror {
    /// Fills the empty folder `tree` with a repository of its own at `commit`.
    pub fn check_out(&self, commit: &str, tree: &Path, run: Runner) -> Result<()> {
        let mirror = self.dir.to_string_lossy();
        let arguments = ["clone", "--quiet", "--no-checkout", "--template=", "--origin=origin"];
        let mut clone = self.launch(tree, &[&arguments[..], &["--", &mirror, "."]].concat());
        clone.env.push(ObjectFormat::for_commit(commit).variable());
        run(clone)?;
        let uncommitted = self.uncommitted(commit)?;
        let committed = uncommitted.as_ref().map_or(commit, |changes| &changes.parent);
        // A clone of a shallow mirror has only what its branches and tags lead to.
        if ask(tree, &["cat-file", "-e", committed]).is_err() {
            let fetch = ["-c", "protocol.version=2", "fetch", "--quiet", "--update-shallow"];
            run(self.launch(tree, &[&fetch[..], &["origin", committed]].concat()))?;
        }
        uncommitted.iter().try_for_each(|changes| changes.copy_objects_to(tree))?;
        ask(tree, &["remote", "set-url", "origin", &self.shown_url()])?;
        let checkout = ["-c", "advice.detachedHead=false", "checkout", "--quiet", "--force"];
        run(self.launch(tree, &[&checkout[..], &["--detach", commit]].concat()))?;
        uncommitted.iter().try_for_each(|changes| changes.restrict_files_in(tree))
    }

    /// Adds the submodules to a tree that is checked out.
    pub fn add_submodules(&self, tree: &Path, run: Runner) -> Result<()> {
        let update = ["submodule", "update", "--init", "--recursive", "--force", "--progress"];
        self.run_with_login(tree, &update, run)
            .map_err(|error| error.during("cannot fetch the submodules"))
    }

    /// Whether another checkout could have files of Git LFS that this one lacks.
    pub fn can_add_lfs_files(tree: &Path) -> bool {
        !tree.join(LFS_PULLED).exists() && which::which("git-lfs").is_ok()
    }

    /// Has git-lfs replace the pointers of a checkout, whatever the user's config says. What it cannot
    /// get stays a pointer, since the recipe may not need it.
    pub fn add_lfs_files(&self, tree: &Path, run: Runner) -> Result<()> {
        if !Mirror::can_add_lfs_files(tree) || lfs::pointers(tree)?.is_empty() {
            return Ok(());
        }
        let pull = "git lfs install --local --skip-repo && git lfs pull";
        let pulled = run(self.launch(tree, &["lfs", "install", "--local", "--skip-repo"]))
            .and_then(|()| self.run_with_login(tree, &["lfs", "pull"], run))
            .and_then(|()| {
                self.run_with_login(tree, &["submodule", "foreach", "--recursive", pull], run)
            });
        if pulled.is_ok() {
            crate::files::write_whole(&tree.join(LFS_PULLED), "")?;
        }
        stop::check()
    }

    fn run_with_login(&self, tree: &Path, command: &[&str], run: Runner) -> Result<()> {
        // The recipe's author chose this repository, and can run any command anyway.
        let mut arguments = vec!["-c", "protocol.file.allow=always"];
        // Credentials go with the call alone, so that no file of the tree holds them.
        let site = |url: &str| url.split_inclusive('/').take(3).collect::<String>();
        let (public, own) = (site(&self.shown_url()), site(&self.url));
        let login = UrlRewrites::rewriting((public != own).then_some((&public, &own)));
        let login = login.context(|| "cannot pass the login to git".to_owned())?;
        arguments.extend(["-c", &login.setting]);
        arguments.extend(command);
        with_retries(&self.launch(tree, &arguments), run)
    }
}
