//! `pipe list`

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use console::{Style, style};

use super::plan::Unobserved;
use super::recipes::{Library, Loaded};
use crate::error::{Error, Exit, Result};
use crate::exec::{Engine, Options};
use crate::machine::facts::Facts;
use crate::machine::quiet::Quiet;
use crate::plan::{Context, Plan, Selection};
use crate::recipe::Verb;
use crate::render::grid::{self, Column, Role};
use crate::render::{self, Format};
use crate::store::Store;
use crate::template::Value;
use crate::{secrets, text};

/// List recipes and whether they fit this machine, or show one recipe's params
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pipe list\n  pipe list nccl\n  pipe list my-recipes/")]
pub struct Arguments {
    /// A recipe file, a built-in recipe's name, or a folder [default: the built-in recipes]
    #[arg(value_name = "RECIPE", default_value = "all", hide_default_value = true)]
    recipe: PathBuf,
    /// Use this value in place of a fact of the machine, such as gpu.count=8
    #[arg(long, value_name = "NAME=VALUE", value_parser = super::assignment)]
    fact: Vec<(String, String)>,
    /// How to print a list of recipes
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let (library, facts) = (Library::default(), Arc::new(Facts::new(&arguments.fact)?));
    let engine = Engine::new(
        Store::read_only()?,
        Quiet::new("", true),
        facts.clone(),
        Options::default(),
        &Unobserved,
    );
    let context = |loaded: &Loaded| Context::new(loaded.recipe.clone(), facts.clone(), &[]);
    let fit = |loaded: &Loaded| {
        let plan = context(loaded).and_then(|context| Plan::new(context, &Selection::default()));
        plan.and_then(|plan| engine.preflight(&plan))
            .map_or_else(|error| format!("no: {}", error.headline()), |()| "yes".to_owned())
    };
    let (loaded, errors): (Vec<_>, Vec<_>) =
        library.each(&arguments.recipe).into_iter().partition(Result::is_ok);
    match loaded.into_iter().flatten().collect::<Vec<Loaded>>().as_slice() {
        [] => {}
        [one] if !one.is_optional && arguments.format == Format::Table => {
            let context = context(one)?;
            render::to_stdout(|out| describe(out, &context, &fit(one)))?;
        }
        many => {
            let style =
                |fit: &str| if fit == "yes" { Style::new().green() } else { Style::new().dim() };
            let columns = [
                Column::text("recipe", Role::Key, many.iter().map(|one| &one.recipe.name)),
                Column::text(
                    "description",
                    Role::Prose,
                    many.iter().map(|one| &one.recipe.description),
                ),
                Column { style, ..Column::text("fits", Role::Prose, many.iter().map(fit)) },
            ];
            render::to_stdout(|out| grid::write_as(out, &columns, arguments.format))?;
        }
    }
    Error::gather(errors.into_iter().filter_map(Result::err)).map(|()| Exit::Ok)
}

fn describe(out: &mut dyn Write, context: &Context, fit: &str) -> io::Result<()> {
    let (recipe, values) = (&context.recipe, context.params());
    writeln!(
        out,
        "{}  {}",
        style(text::printable(&recipe.name)).bold(),
        text::printable(&recipe.description)
    )?;
    writeln!(out, "fits this machine: {}", text::printable(fit))?;
    let tables: Vec<&str> = recipe
        .steps
        .iter()
        .filter(|(_, step)| step.verb == Verb::Extract)
        .map(|(name, _)| &**name)
        .collect();
    writeln!(
        out,
        "tables: {}",
        if tables.is_empty() { "none".to_owned() } else { tables.join(", ") }
    )?;
    if !recipe.params.is_empty() {
        writeln!(out, "\nparams, with their values here; --set NAME=VALUE changes one:")?;
    }
    let toml = |value: &Value| serde_json::json!(value).to_string();
    for (name, param) in &recipe.params {
        let written =
            || param.default.place().source.inner()[param.default.place().range.clone()].to_owned();
        let value = values.get(&**name).filter(|value| !value.is_none()).map_or_else(written, toml);
        writeln!(
            out,
            "  {} = {}",
            style(name).bold(),
            text::printable(&secrets::mask_value(name, &value))
        )?;
        let choices: Vec<String> = param
            .choices
            .iter()
            .flatten()
            .filter_map(|choice| Some(choice.fixed()?.to_string()))
            .collect();
        let choices = (!choices.is_empty()).then(|| format!("one of {}", choices.join(", ")));
        for line in [Some(param.help.clone()), choices]
            .into_iter()
            .flatten()
            .filter(|line| !line.is_empty())
        {
            writeln!(out, "      {}", text::printable(&line))?;
        }
    }
    Ok(())
}
