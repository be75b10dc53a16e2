//! Makes a commit of a working tree as it is. The commit is in the mirror alone, so the user's
//! repository does not change, and the same content always gives the same commit.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{LocalRepository, Mirror, WORKTREE, ask, ask_paths, call, kept_files};
use crate::error::{Context, Error, Result};
use crate::files::{self, Readers};
use crate::process::thread;
use crate::store::own_folders::OwnFolders;
use crate::store::runner::Runner;
use crate::store::{Store, fingerprint};
use crate::text;

/// Few enough to fit a command line.
const PATHS_PER_CALL: usize = 200;

impl Mirror {
    /// The commit of the repository's `HEAD` with its uncommitted changes, which go to the log. With
    /// no changes it is `HEAD` itself.
    pub fn commit_work_tree(&self, store: &Store, run: Runner) -> Result<String> {
        let Some(local) = self.local.as_ref().filter(|local| local.has_work_tree()) else {
            let message = format!("{} has no working tree on this machine", self.shown_url());
            return Err(Error::failed(message)
                .help(format!("{WORKTREE} needs `clone` to be the path of a checkout")));
        };
        let head = self.look_up("HEAD", run)?.ok_or_else(|| {
            Error::failed(format!("{} has no commit yet", self.shown_url()))
                .help("a `files` step takes a folder as it is")
        })?;
        let tree = self.tree_on_disk(local, &head, &paths_to_read(local, &head, store)?)?;
        if tree == self.ask(&["rev-parse", &format!("{head}^{{tree}}")])? {
            return Ok(head);
        }
        let changed = self.changed_paths(&head, &tree)?;
        changed.iter().for_each(|path| files::learn_from_env_file(&local.dir.join(path)));
        let readers = changed.iter().map(|path| Readers::along(&local.dir, path));
        let commit = self.commit_tree(&tree, &head, readers.fold(Readers::ALL, Readers::and))?;
        self.log_changes(local, [&head, &commit], &changed, run)?;
        Ok(commit)
    }

    /// Logs a patch. Of a file that git does not track, or that fewer users may read than the log, it
    /// gives only the name and hash.
    fn log_changes(
        &self,
        local: &LocalRepository,
        [head, commit]: [&str; 2],
        changed: &[PathBuf],
        run: Runner,
    ) -> Result<()> {
        let tracked = BTreeSet::from_iter(ask_paths(
            &local.dir,
            &["ls-files", "-z", "--recurse-submodules"],
        )?);
        // The umask has decided who may read this file, as it does for the log.
        let of_log = Readers::at(&self.dir.join("description"));
        let is_shown = |path: &&PathBuf| {
            let is_deleted = local.dir.join(path).symlink_metadata().is_err();
            let is_open = Readers::along(&local.dir, path).and(of_log) == of_log;
            is_deleted || tracked.contains(*path) && is_open
        };
        let mut diff = |options: &[&str], paths: &[&str]| {
            let start = ["--git-dir=.", "--literal-pathspecs", "diff-tree", "-r"];
            let mut launch =
                self.launch(&self.dir, &[&start, options, &[head, commit, "--"], paths].concat());
            launch.env.extend(self.with_uncommitted_objects());
            run(launch)
        };
        diff(&["--raw"], &[])?;
        let shown = Vec::from_iter(changed.iter().filter(is_shown).filter_map(|it| it.to_str()));
        shown.chunks(PATHS_PER_CALL).try_for_each(|paths| diff(&["--patch"], paths))
    }

    /// The last such tree is used again if none of its files has been touched since.
    fn tree_on_disk(&self, local: &LocalRepository, head: &str, found: &OnDisk) -> Result<String> {
        let note = self.uncommitted_objects()?.join("last-tree");
        let state = found.stamps.as_ref().map(|stamps| text::digest(format!("{head}\n{stamps}")));
        let last = std::fs::read_to_string(&note).unwrap_or_default();
        if let Some((_, tree)) =
            last.split_once(' ').filter(|(then, _)| Some(*then) == state.as_deref())
        {
            return Ok(tree.to_owned());
        }
        let tree = self.write_tree(local, head, &found.paths)?;
        if let Some(state) = state {
            files::write_whole(&note, format!("{state} {tree}"))?;
        }
        Ok(tree)
    }

    /// Writes the tree of `head` with each of `paths` as it is on disk.
    fn write_tree(&self, local: &LocalRepository, head: &str, paths: &[PathBuf]) -> Result<String> {
        let scratch = tempfile::tempdir().context(super::no_temporary_file)?;
        let list = scratch.path().join("paths");
        let names = paths.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat());
        std::fs::write(&list, names.collect::<Vec<u8>>()).cannot("write", &list)?;
        let variables: [(OsString, OsString); 2] = [
            ("GIT_INDEX_FILE".into(), scratch.path().join("index").into()),
            ("GIT_OBJECT_DIRECTORY".into(), self.uncommitted_objects()?.into()),
        ];
        let git = |arguments: &[&str]| {
            let plain = "-c core.sparseCheckout=false -c core.splitIndex=false";
            let all: Vec<&str> = plain.split(' ').chain(arguments.iter().copied()).collect();
            call(&local.dir, &all, &variables)
        };
        git(&["read-tree", head]).read()?;
        git(&["update-index", "--add", "--remove", "--replace", "-z", "--stdin"])
            .with(|call| call.stdin_path(&list))
            .read()?;
        git(&["write-tree"]).read()
    }

    fn commit_tree(&self, tree: &str, parent: &str, readers: Readers) -> Result<String> {
        let date = self.ask(&["log", "-1", "--no-show-signature", "--format=%ct +0000", parent])?;
        let mut variables = self.with_uncommitted_objects();
        for role in ["AUTHOR", "COMMITTER"] {
            for (part, value) in
                [("NAME", "pipe"), ("EMAIL", "pipe"), ("DATE", &format!("@{date}"))]
            {
                variables.push((format!("GIT_{role}_{part}").into(), value.into()));
            }
        }
        let message = super::uncommitted::commit_message(readers);
        let command = ["--git-dir=.", "commit-tree", "--no-gpg-sign", "-m", &message];
        call(&self.dir, &[&command[..], &["-p", parent, tree]].concat(), &variables).read()
    }
}

struct OnDisk {
    paths: Vec<PathBuf>,
    /// It changes whenever one of the files does. None while one has only just changed.
    stamps: Option<String>,
}

impl OnDisk {
    fn add(&mut self, path: PathBuf, metadata: Option<&Metadata>) {
        let stamp = metadata.map_or(Some("absent".to_owned()), fingerprint::settled_stamp);
        let stamps = self.stamps.take().zip(stamp);
        self.stamps = stamps.map(|(all, own)| all + &format!("{path:?} {own}\n"));
        self.paths.push(path);
    }
}

/// Every path that `head` has or that git would keep. A submodule that is as `head` says is left as
/// it is; of any other repository inside, the files are taken one by one.
fn paths_to_read(local: &LocalRepository, head: &str, store: &Store) -> Result<OnDisk> {
    let root = &local.dir;
    let committed = ask_paths(root, &["ls-tree", "-r", "-z", "--name-only", head])?;
    let mut pending = kept_files(root)?;
    // Bytes are quicker to compare than paths.
    let committed = foldhash::HashSet::from_iter(committed.iter().map(|path| path.as_os_str()));
    pending.extend(committed.iter().map(PathBuf::from));

    let mut own_folders = OwnFolders::new(store);
    let mut found = OnDisk { paths: Vec::new(), stamps: Some(String::new()) };
    while !pending.is_empty() {
        let mut paths = std::mem::take(&mut pending);
        paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        paths.dedup_by(|a, b| a.as_os_str() == b.as_os_str());
        paths.retain(|path| committed.contains(path.as_os_str()) || !own_folders.hold(root, path));
        let states = thread::map_in_batches(&paths, |path| root.join(path).symlink_metadata().ok());
        for (path, metadata) in paths.into_iter().zip(states) {
            let is_committed = committed.contains(path.as_os_str());
            let is_folder = metadata.as_ref().is_some_and(Metadata::is_dir);
            if !is_folder || !root.join(&path).join(".git").exists() {
                // A new folder is here only as a submodule that is not checked out.
                if is_committed || !is_folder {
                    found.add(path, metadata.as_ref());
                }
            } else if !is_committed || has_changed(root, head, &path) {
                pending.extend(kept_files(&root.join(&path))?.iter().map(|inner| path.join(inner)));
            }
        }
    }
    Ok(found)
}

fn has_changed(root: &Path, head: &str, submodule: &Path) -> bool {
    let diff = ["--no-optional-locks", "diff", "--quiet", "--ignore-submodules=none", head, "--"];
    ask(root, &[&diff[..], &[&submodule.to_string_lossy()]].concat()).is_err()
}
