//! Lends a step the trees of the sources and builds that it uses, and takes back what it adds to them.

use super::command::words;
use super::progress::task::Task;
use super::work::Work;
use crate::error::{Error, Result};
use crate::plan::NodeId;
use crate::store::usage::{self, Usage, User};
use crate::text;

/// The trees that some points use at once.
pub struct UsedTrees<'a> {
    work: &'a Work<'a>,
    users: Vec<NodeId>,
    usages: Vec<(NodeId, Usage)>,
}

pub fn borrow<'a>(
    work: &'a Work,
    users: &[NodeId],
    kind: User,
    task: &Task,
) -> Result<UsedTrees<'a>> {
    let mut used = Vec::from_iter(users.iter().flat_map(|user| work.trees_used_by(*user)));
    // Two points can have the same tree, such as a tag and the branch that it is on.
    used.sort_by_key(|(_, tree)| &tree.id);
    used.dedup_by_key(|(_, tree)| &tree.id);
    let (nodes, trees): (Vec<_>, Vec<_>) = used.into_iter().unzip();
    for user in users {
        check_fetched(work, *user)?;
    }
    let usages = usage::start_using(work.store(), &trees, kind, &mut || {
        task.waiting("waiting for a folder that another step is writing in".to_owned())
    })?;
    let usages = nodes.into_iter().zip(usages).collect();
    Ok(UsedTrees { work, users: users.to_vec(), usages })
}

/// Refuses a step that names a file of which there is only a pointer. Reading it would fail, but
/// a step that only asks for its size would go on.
fn check_fetched(work: &Work, node: NodeId) -> Result<()> {
    let Some(job) = work.plan.graph[node].action.job() else { return Ok(()) };
    for (used, tree) in work.trees_used_by(node) {
        for file in work.store().unfetched(tree) {
            if words::names_file(job, &file) {
                let step = work.plan.step(used).0;
                let message = format!("{file} of `{step}` was not fetched from Git LFS");
                return Err(Error::failed(message)
                    .help("install git-lfs; in a folder that `files` names, run `git lfs pull`"));
            }
        }
    }
    Ok(())
}

/// Fails a step that has changed a source or build, which the next would then use.
pub fn check_unchanged(work: &Work, node: NodeId) -> Result<()> {
    for (used, tree) in work.trees_used_by(node) {
        if let Some(fault) = work.store().fault_of(tree) {
            let step = work.plan.step(used).0;
            return Err(Error::failed(format!("the folder of `{step}` has changed: {fault}"))
                .help("to write in it, use `from`, which gives the step its own copy"));
        }
    }
    Ok(())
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

            if first.is_some() {
                let note = format!(
                    "note: `{writer}` added {what} to the folder of `{step}`, and pipe removed it again; \
                     a build that is `from` `{step}` keeps what it makes"
                );
                self.work.hint_at_failure(tree, note);
            }
        }
        Ok(warnings)
    }
}
