//! `pipe check`

use std::path::PathBuf;

use crate::app::check::evaluate;
use crate::app::library::Library;
use crate::error::{Exit, Result};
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
            evaluate(&loaded.with_members()?).map(|()| recipe)
        });
        match checked {
            Ok(recipe) => {
                recipe.warnings.iter().for_each(|warning| render::say(render::diagnostic(warning)));
                let name = text::printable(&recipe.name);
                render::say(match recipe.warnings.len() {
                    0 => format!("{name}: ok"),
                    warnings => format!("{name}: ok, with {}", text::count(warnings, "warning")),
                });
            }
            Err(error) => {
                render::show_error(&error);
                exit = Exit::Usage;
            }
        }
    }
    Ok(exit)
}
