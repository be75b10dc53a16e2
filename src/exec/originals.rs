//! Fails a step that reads a file of a build, where it was meant to read the changed copy that `from` gave.
//!
//! Not every path in a copy can be rewritten. An optimising compiler, for one, cuts a path into pieces.

use std::path::{Path, PathBuf};

use super::command::words;
use super::work::Work;
use crate::error::{Error, Result};
use crate::files::{self, relocate};
use crate::plan::NodeId;
use crate::store::Tree;
use crate::text;

/// The builds that a step has copies of, and that nothing tells it to read.
#[derive(Default)]
pub struct Originals(Vec<Original>);

struct Original {
    step: String,
    folder: PathBuf,
    step_of_copy: String,
    copy: PathBuf,
}

impl Originals {
    /// `folder` is the step's own. The builds that it uses may be copies too.
    pub fn of(work: &Work, node: NodeId, folder: &Path) -> Originals {
        let used = work.trees_used_by(node).map(|(used, tree)| (used, &*tree.dir));
        let copies = Vec::from_iter(used.chain([(node, folder)]));
        let mut all = Vec::new();
        for &(owner, copy) in &copies {
            let mut heir = owner;
            while work.is_from_build(heir)
                && let Some((origin, tree)) = work.plan.origin(heir).zip(work.origin(heir))
            {
                if !copies.iter().any(|(user, _)| names(work, *user, origin, tree)) {
                    all.push(Original {
                        step: work.plan.step(origin).0.to_owned(),
                        folder: tree.dir.clone(),
                        step_of_copy: work.plan.step(owner).0.to_owned(),
                        copy: copy.to_owned(),
                    });
                }
                heir = origin;
            }
        }
        Originals(all)
    }

    pub fn folders(&self) -> Vec<&Path> {
        let all = self.0.iter().map(|original| &*original.folder);
        Vec::from_iter(std::collections::BTreeSet::from_iter(all))
    }

    /// `opened` are the files in those folders that the step has opened.
    pub fn check(&self, opened: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        for path in opened {
            // Python reads no source whose bytecode it has.
            let path = files::source_of_bytecode(&path).unwrap_or(path);
            self.0.iter().try_for_each(|original| original.check(&path))?;
        }
        Ok(())
    }
}

/// Whether `user` has the folder of `used` in its own text, as `step.NAME.dir` puts it there.
fn names(work: &Work, user: NodeId, used: NodeId, tree: &Tree) -> bool {
    if !work.plan.used_by(user).any(|each| each == used) {
        return false;
    }
    let Ok(action) = work.action(user, work.jobs()) else { return false };
    action.job().into_iter().flat_map(words::texts).any(|text| text.contains(&tree.id))
}

impl Original {
    fn check(&self, path: &Path) -> Result<()> {
        let Original { step, folder, step_of_copy, copy } = self;
        let Ok(name) = path.strip_prefix(folder) else { return Ok(()) };
        if name.ancestors().any(files::is_git_folder) || !relocate::is_changed(folder, copy, name) {
            return Ok(());
        }
        let name = text::printable(&name.to_string_lossy());
        let message = format!(
            "it read {name} in the folder of `{step}`, and not the copy that `{step_of_copy}` has changed"
        );
        Err(Error::failed(message).help(format!(
            "a program that `{step}` made has that folder's path in it. Make the program anew in \
             `{step_of_copy}`, or have it use a relative path"
        )))
    }
}
