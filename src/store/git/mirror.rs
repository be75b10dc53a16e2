//! A bare copy of a repository in the store, from which commits are checked out.

use std::path::{Path, PathBuf};

use super::{
    LocalRepository, ObjectFormat, UrlRewrites, ask, both_tag_and_branch, call, environment, words,
};
use crate::error::{Context, Result};
use crate::process::{Launch, Tool, stop};
use crate::store::Store;
use crate::store::runner::{Runner, with_retries};
use crate::{files, secrets, text};

/// What each version of git's protocol says if the two sides name their objects by different hashes.
const OTHER_FORMAT: [&str; 2] = ["mismatched algorithms", "repository's object format"];

pub struct Mirror {
    /// Its name for locks and leases.
    pub name: String,
    pub(super) dir: PathBuf,
    pub(super) url: String,
    redirects: UrlRewrites,
    /// The repository itself, if it is on this machine.
    pub local: Option<LocalRepository>,
}

/// The ref that holds what a local repository last said a revision means.
fn seen_ref(revision: &str) -> String {
    format!("refs/seen/{}", text::digest(revision))
}

/// All that fetch or discard need the mirror's name to be claimed.
impl Mirror {
    /// Each user has mirrors of their own, as git distrusts another's repository.
    pub fn open(store: &Store, url: &str) -> Result<Mirror> {
        let owner = format!("{} {}", secrets::without_credentials(url), crate::process::caller().0);
        let name = format!("{}.git", text::digest(owner));
        store.reserve(&name)?;
        let dir = store.root.join("git").join(&name);
        let redirects = UrlRewrites::rewriting(&store.redirects)
            .context(|| "cannot pass the mirrors to git".to_owned())?;
        Ok(Mirror { redirects, dir, name, url: url.to_owned(), local: LocalRepository::at(url) })
    }

    pub(super) fn shown_url(&self) -> String {
        secrets::without_credentials(&self.url).into_owned()
    }

    /// A long command, whose output goes to the step's log.
    pub(super) fn launch(&self, dir: &Path, arguments: &[&str]) -> Launch {
        let words = words(dir, &[&["-c", &self.redirects.setting], arguments].concat());
        Launch { env: environment(), ..Launch::plain(words) }
    }

    pub(super) fn ask(&self, arguments: &[&str]) -> Result<String> {
        self.call(arguments).read()
    }

    pub(super) fn call(&self, arguments: &[&str]) -> Tool {
        call(&self.dir, &[&["--git-dir=."], arguments].concat(), &self.with_uncommitted_objects())
    }

    fn parse(&self, name: &str) -> Result<Option<String>> {
        if !self.dir.exists() {
            return Ok(None);
        }
        let found = self.ask(&["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")]);
        stop::check().map(|()| found.ok())
    }

    pub fn has(&self, commit: &str) -> Result<bool> {
        Ok(self.parse(commit)?.as_deref() == Some(commit))
    }

    /// The commit that a revision names in the repository now.
    pub fn look_up(&self, revision: &str, run: Runner) -> Result<Option<String>> {
        let Some(local) = &self.local else {
            self.update(revision, run)?;
            return self.fetched(revision);
        };
        let Some(commit) = local.commit_of(revision)? else { return Ok(None) };
        self.fetch_commit(&commit, run)?;
        self.ask(&["update-ref", &seen_ref(revision), &commit])?;
        Ok(Some(commit))
    }

    /// The commit that a revision named when the repository was last asked.
    pub fn last_seen(&self, revision: &str) -> Result<Option<String>> {
        let Some(local) = &self.local else { return self.fetched(revision) };
        for name in [seen_ref(revision), format!("refs/heads/{revision}")] {
            if let Some(commit) = self.parse(&name)? {
                return Ok(Some(commit));
            }
        }
        local.commit_of(revision)
    }

    /// The commit that a revision names among the refs that have been fetched.
    fn fetched(&self, revision: &str) -> Result<Option<String>> {
        if let Some(suffix) = after_head(revision) {
            return self.parse(&format!("refs/remote-head{suffix}"));
        }
        let tag = self.parse(&format!("refs/tags/{revision}"))?;
        match (tag, self.parse(&format!("refs/heads/{revision}"))?) {
            (Some(tag), Some(branch)) if tag != branch => {
                Err(both_tag_and_branch(revision, &self.shown_url()))
            }
            (None, None) => match revision.strip_prefix("origin/") {
                Some(branch) => self.parse(&format!("refs/heads/{branch}")),
                None => self.parse(revision),
            },
            (tag, branch) => Ok(tag.or(branch)),
        }
    }

    /// Gets a commit, and the tags that `git describe` would want, if the repository gives it.
    pub fn fetch_commit(&self, commit: &str, run: Runner) -> Result<()> {
        let wanted = format!("{commit}:refs/kept/{commit}");
        let format = ObjectFormat::for_commit(commit);
        if let Some(local) = self.local.as_ref().filter(|local| local.is_partial()) {
            // This has it get all the commit's files in one request, which git does not do while it
            // serves a fetch.
            let empty_tree = ask(&local.dir, &["hash-object", "-t", "tree", "/dev/null"])?;
            run(self.launch(&local.dir, &["diff-tree", "-r", "--shortstat", &empty_tree, commit]))?;
            // Its history would take a request to its own remote for each version of each file.
            return self.fetch(&self.fetching(&["--depth=1"], &[&wanted]), format, run);
        }
        self.update(commit, run)?;
        if self.has(commit)? {
            return Ok(());
        }
        // No branch or tag leads to it. Not every server gives such a commit.
        let _ = self.fetch_once(&self.fetching(&[], &[&wanted]), format, run);
        stop::check()
    }

    /// Brings all branches and tags up to date, and whatever else `revision` needs.
    fn update(&self, revision: &str, run: Runner) -> Result<()> {
        let base = revision.split(['~', '^']).next().unwrap_or_default();
        let of_base = format!("+{base}:{base}");
        let mut wanted = vec!["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"];
        let is_branch_or_tag = base.starts_with("refs/heads/") || base.starts_with("refs/tags/");
        if after_head(revision).is_some() {
            wanted.push("+HEAD:refs/remote-head");
        } else if base.starts_with("refs/") && !is_branch_or_tag {
            wanted.push(&of_base);
        }
        self.fetch(&self.fetching(&[], &wanted), ObjectFormat::for_commit(revision), run)
    }

    /// The command that fetches these refs.
    fn fetching(&self, options: &[&str], wanted: &[&str]) -> Launch {
        // Without --update-shallow, git passes over the refs of a shallow repository, and succeeds.
        let fetch = "-c protocol.version=2 --git-dir=. fetch --progress --prune --force --no-tags --update-shallow";
        let fetch = Vec::from_iter(fetch.split(' '));
        self.launch(&self.dir, &[&fetch, options, &["--", &self.url], wanted].concat())
    }

    /// Fetches, and starts afresh if the mirror is what stands in the way. `likely` is the format
    /// that a new mirror is tried with first.
    fn fetch(&self, command: &Launch, likely: ObjectFormat, run: Runner) -> Result<()> {
        let mut outcome = self.fetch_once(command, likely, run);
        // A fetch that was killed leaves locks behind, and a full disk leaves broken objects.
        if outcome.is_err() && (git_said(&outcome, ".lock") || self.is_damaged()?) {
            self.discard()?;
            outcome = self.fetch_once(command, likely, run);
        }
        if OTHER_FORMAT.iter().any(|words| git_said(&outcome, words)) {
            let was_sha256 = self.ask(&["rev-parse", "--show-object-format"])? == "sha256";
            let other = if was_sha256 { ObjectFormat::Sha1 } else { ObjectFormat::Sha256 };
            self.discard()?;
            outcome = self.fetch_once(command, other, run);
        }
        outcome.map_err(|error| error.during(format!("cannot fetch {}", self.shown_url())))
    }

    fn is_damaged(&self) -> Result<bool> {
        let checked = self.ask(&["fsck", "--connectivity-only", "--no-dangling"]);
        stop::check().map(|()| self.dir.exists() && checked.is_err())
    }

    pub fn discard(&self) -> Result<()> {
        files::remove_tree(&self.dir)
    }

    fn fetch_once(&self, command: &Launch, format: ObjectFormat, run: Runner) -> Result<()> {
        if !self.dir.exists() {
            files::make_new(&self.dir, |draft| {
                let init = ["init", "--quiet", "--bare", "--template=", &draft.to_string_lossy()];
                call(Path::new("/"), &init, &[format.variable()]).read()
            })?;
        }
        files::write_whole(&self.dir.join("description"), self.shown_url())?;
        with_retries(command, run)
    }
}

fn git_said(outcome: &Result<()>, words: &str) -> bool {
    outcome.as_ref().is_err_and(|error| error.to_string().contains(words))
}

/// For `HEAD`, by any of its names, what follows it: `~2` of `HEAD~2`.
fn after_head(revision: &str) -> Option<&str> {
    let rest = ["HEAD", "origin/HEAD", "@"].iter().find_map(|name| revision.strip_prefix(name))?;
    (rest.is_empty() || rest.starts_with(['~', '^'])).then_some(rest)
}
