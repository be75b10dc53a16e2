//! Lends a step the trees of the sources and builds that it uses, and takes back what it adds to them.

use super::Work;
use super::build::programs;
use super::progress::task::{Notice, Task};
use crate::error::{Error, Result};
use crate::plan::NodeId;
use crate::store::usage::{Usage, User};
use crate::text;

/// The trees that some points use at once.
pub struct UsedTrees<'a> {
    work: &'a Work<'a>,
    users: Vec<NodeId>,
    usages: Vec<(NodeId, Usage)>,
}

/// Something that a step added to a tree, and that later steps do not find there.
pub struct Removal {
    tree: NodeId,
    note: String,
}

impl Work<'_> {
    pub fn use_trees(&self, users: &[NodeId], kind: User, task: &Task) -> Result<UsedTrees<'_>> {
        let mut nodes: Vec<NodeId> =
            users.iter().flat_map(|user| self.plan.all_used_by(*user)).collect();
        nodes.retain(|node| self.made(*node).is_some());
        // Two points can have the same tree, such as a tag and the branch that it is on.
        nodes.sort_by_key(|node| self.made(*node).map(|made| &made.tree.id));
        nodes.dedup_by_key(|node| self.made(*node).map(|made| &made.tree.id));
        let trees: Vec<_> = nodes.iter().filter_map(|node| Some(&self.made(*node)?.tree)).collect();
        for user in users {
            self.check_fetched(*user)?;
        }
        let usages = self.engine.store.start_using(&trees, kind, &mut || {
            task.waiting("waiting for a folder that another step is writing in".to_owned())
        })?;
        let usages = nodes.into_iter().zip(usages).collect();
        Ok(UsedTrees { work: self, users: users.to_vec(), usages })
    }

    /// Refuses a step that names a file of which there is only a pointer. Reading it would fail, but
    /// a step that only asks for its size would go on.
    fn check_fetched(&self, node: NodeId) -> Result<()> {
        let Some(job) = self.plan.graph[node].action.job() else { return Ok(()) };
        for used in self.plan.all_used_by(node) {
            let Some(made) = self.made(used) else { continue };
            let store = &self.engine.store;
            for file in self.unfetched.get(used, || store.unfetched(&made.tree)) {
                if programs::names_file(job, &file) {
                    let step = self.plan.step(used).0;
                    let message = format!("{file} of `{step}` was not fetched from Git LFS");
                    return Err(Error::failed(message).help(
                        "install git-lfs; in a folder that `files` names, run `git lfs pull`",
                    ));
                }
            }
        }
        Ok(())
    }

    /// Fails a step that has changed a source or build, which the next would then use.
    pub fn check_trees_used(&self, node: NodeId) -> Result<()> {
        for used in self.plan.all_used_by(node) {
            let Some(made) = self.made(used) else { continue };
            if let Some(fault) = self.engine.store.fault_of(&made.tree) {
                let step = self.plan.step(used).0;
                return Err(Error::failed(format!("the folder of `{step}` has changed: {fault}"))
                    .help("to write in it, use `from`, which gives the step its own copy"));
            }
        }
        Ok(())
    }

    /// For a step that has failed, says once what it may have missed in the trees that it uses.
    pub fn tell_of_removals(&self, node: NodeId) {
        let used = self.plan.all_used_by(node);
        let mut removals = self.removals.lock().unwrap();
        for removal in removals.extract_if(.., |removal| used.contains(&removal.tree)) {
            self.engine.observer.notice(Notice::Message(&removal.note));
        }
    }
}

impl UsedTrees<'_> {
    /// Gives a warning for each tree in which steps that ran at once could see one another's files.
    pub fn give_back(self) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        let writer = self.work.plan.step(self.users[0]).0;
        for (tree, usage) in self.usages {
            let writes = usage.finish()?;
            let step = self.work.plan.step(tree).0;
            let first = writes.added.first().map(|path| text::printable(&path.to_string_lossy()));
            let what = first.as_deref().unwrap_or("a file");
            if writes.was_shared || first.is_some() && self.users.len() > 1 {
                warnings.push(format!(
                    "{what} was written in the folder of `{step}` while several steps used it; \
                     to write in it, use `from`, which gives the step its own copy"
                ));
            }
            let mut removals = self.work.removals.lock().unwrap();
            if first.is_some() && removals.iter().all(|removal| removal.tree != tree) {
                let note = format!(
                    "note: `{writer}` added {what} to the folder of `{step}`, and pipe removed it again; \
                     a build that is `from` `{step}` keeps what it makes"
                );
                removals.push(Removal { tree, note });
            }
        }
        Ok(warnings)
    }
}
