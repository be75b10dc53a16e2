//! Warnings that need a recipe's templates to be filled in.

use std::collections::BTreeMap;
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
        let mut uncovered = BTreeMap::new();
        for node in self.graph.node_weights() {
            let Action::Build(build) = &node.action else { continue };
            let step = &recipe.steps[node.step];
            for path in uncovered_paths(build, &recipe.dir) {
                let is_told = if recipe.use_of_own_folder(step).is_some() {
                    // The recipe has the warning for a build with no `inputs` at all.
                    step.inputs().is_some()
                } else {
                    // The recipe may lie in a home folder, beside toolkits. Programs are in the key.
                    path == recipe.dir || path.is_file() && which::which(&path).is_err()
                };
                if is_told {
                    uncovered.entry(node.step).or_insert(path);
                }
            }
        }

        let mut warnings = recipe.warnings.clone();
        for (position, path) in uncovered {
            let (name, step) = recipe.steps.get_index(position).expect("the step exists");
            let place = step.inputs().map_or(&name.place, |inputs| inputs.place());
            warnings.push(Problem {
                message: format!(
                    "this build will not run again when {} changes",
                    files::shown(&path)
                ),
                help: Some("add it to `inputs`, or build `from` a `files` step".to_owned()),
                place: Some(place.clone()),
                is_warning: true,
            });
        }
        warnings
    }
}

/// The paths under `folder` that the build names, and that neither lie in an input nor hold one.
fn uncovered_paths(build: &Build, folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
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
            if path.starts_with(folder) && path.exists() && !build.inputs.iter().any(is_related) {
                paths.push(path);
            }
        }
    }
    paths
}
