//! Warnings that need a recipe's templates to be filled in.

use std::path::{Path, PathBuf};

use super::action::Build;
use super::{Action, Plan};
use crate::error::Problem;
use crate::files::{self, normalize};

impl Plan {
    /// The recipe's own warnings, and one for each build whose `inputs` lack a path under
    /// `recipe.dir` that it names.
    pub fn warnings(&self) -> Vec<Problem> {
        let recipe = self.recipe();
        let mut warnings = recipe.warnings.clone();
        for (position, step) in recipe.steps.values().enumerate() {
            // The recipe has the warning for a build with no `inputs` at all.
            let Some(inputs) = &step.inputs else { continue };
            if recipe.use_of_own_folder(step).is_none() {
                continue;
            }
            let mut points = self.graph.node_weights().filter(|node| node.step == position);
            let uncovered = points.find_map(|node| match &node.action {
                Action::Build(build) => uncovered_path(build, &recipe.dir),
                _ => None,
            });
            if let Some(path) = uncovered {
                warnings.push(Problem {
                    message: format!(
                        "this build will not run again when {} changes",
                        files::shown(&path)
                    ),
                    help: Some("add it to `inputs`, or build `from` a `files` step".to_owned()),
                    place: Some(inputs.place().clone()),
                    is_warning: true,
                });
            }
        }
        warnings
    }
}

/// A path under `folder` that the build names, and that neither lies in an input nor holds one.
fn uncovered_path(build: &Build, folder: &Path) -> Option<PathBuf> {
    let job = &build.job;
    let mut texts: Vec<String> = job.commands.iter().map(ToString::to_string).collect();
    texts.extend(job.env.iter().filter_map(|(_, value)| value.clone()));
    texts.extend(job.write.iter().map(|(_, text)| text.clone()));
    texts.extend(job.stdin.clone());
    let start = folder.to_string_lossy();
    for text in &texts {
        for rest in text.split(&*start).skip(1) {
            let rest = rest.replace(['\'', '"'], "");
            let end = rest.find(|c: char| c.is_whitespace() || ";|&()<>:,*?[${".contains(c));
            let path =
                normalize(Path::new(&format!("{start}{}", &rest[..end.unwrap_or(rest.len())])));
            let is_related = |input: &PathBuf| path.starts_with(input) || input.starts_with(&path);
            if path.exists() && !build.inputs.iter().any(is_related) {
                return Some(path);
            }
        }
    }
    None
}
