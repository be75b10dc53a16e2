//! `pipe check`

use std::path::PathBuf;
use std::sync::Arc;

use super::recipes::{Library, Loaded};
use crate::error::{Exit, Result};
use crate::machine::facts::Facts;
use crate::plan::{Context, Plan, Selection};
use crate::template::Ref;
use crate::{render, text};

/// Report all the mistakes in recipes, on any machine. Changes nothing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  pipe check bench.toml recipes/")]
pub struct Arguments {
    /// A recipe file, a built-in recipe's name, or a folder
    #[arg(value_name = "RECIPE", required = true)]
    recipes: Vec<PathBuf>,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let (library, mut exit) = (Library::default(), Exit::Ok);
    for outcome in arguments.recipes.iter().flat_map(|name| library.each(name)) {
        let checked = outcome.and_then(|loaded| {
            let recipe = loaded.recipe.clone();
            loaded.with_members()?.iter().try_for_each(evaluate).map(|()| recipe)
        });
        match checked {
            Ok(recipe) => {
                recipe.warnings.iter().for_each(|warning| render::say(render::diagnostic(warning)));
                let warnings = (!recipe.warnings.is_empty())
                    .then(|| format!(", with {}", text::count(recipe.warnings.len(), "warning")));
                render::say(format!(
                    "{}: ok{}",
                    text::printable(&recipe.name),
                    warnings.unwrap_or_default()
                ));
            }
            Err(error) => {
                render::show_error(&error);
                exit = Exit::Usage;
            }
        }
    }
    Ok(exit)
}

/// Fills in the templates of a recipe that comes out the same on every machine, as only that finds
/// the mistakes in their values.
fn evaluate(loaded: &Loaded) -> Result<()> {
    let recipe = &loaded.recipe;
    let params = recipe.with_suites().flat_map(|recipe| recipe.params.values());
    let in_suites = recipe.suites().flat_map(|suite| {
        suite.members.values().flat_map(|member| &member.uses).chain(&suite.env.uses)
    });
    let in_params = params.flat_map(|param| param.default.uses()).chain(in_suites);
    let mut uses = recipe.steps.values().flat_map(|step| recipe.uses_of(step)).chain(in_params);
    if uses.any(|used| matches!(used.target, Ref::Fact(_) | Ref::Env(_))) {
        return Ok(());
    }
    let facts = Arc::new(Facts::default().elsewhere(Default::default()));
    match Plan::new(Context::new(recipe.clone(), facts, &[])?, &Selection::default()) {
        Err(error) if error.exit == Exit::Usage => Err(error),
        _ => Ok(()),
    }
}
