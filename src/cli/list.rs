//! `pipe list`

use std::io::{self, Write};
use std::path::PathBuf;

use console::style;
use itertools::Itertools;

use super::flags::ValueFlags;
use crate::app::library::{self, Library, Loaded};
use crate::app::planning;
use crate::error::{Error, Exit, Result};
use crate::exec::Resolver;
use crate::model::Metric;
use crate::plan::{Context, Plan, Selection};
use crate::recipe::Recipe;
use crate::render::grid::{self, Column, Role};
use crate::render::{self, Format, Tone};
use crate::store::Store;
use crate::{secrets, text};

/// List recipes and whether they fit this machine, or show one recipe's params
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pipe list\n  pipe list nccl --fact gpu.vendor=nvidia --fact gpu.sm=90 --fact gpu.count=8\n  pipe list my-recipes/"
)]
pub struct Arguments {
    /// A recipe file, a built-in recipe's name, or a folder [default: the built-in recipes]
    #[arg(value_name = "RECIPE", default_value = "all", hide_default_value = true)]
    recipe: PathBuf,
    #[command(flatten)]
    values: ValueFlags,
    /// How to print the recipes, or one recipe's params
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let values = arguments.values;
    let (library, facts) =
        (Library::default(), planning::facts_for_looking(&values.set, &values.fact)?);
    let (loaded, errors): (Vec<Loaded>, Vec<Error>) =
        library.each(&arguments.recipe).into_iter().partition_result();
    let mut resolver = Resolver::new(Store::read_only()?, facts.clone(), Default::default());
    resolver.bundles = library::bundles(&loaded);
    let context = |loaded: &Loaded| loaded.context(&facts, &values.set);
    let check_fit = |loaded: &Loaded| {
        for one in loaded.clone().with_members()? {
            let context = context(&one)?;
            if context.membership()?.is_some_and(|membership| membership.optional) {
                continue;
            }
            let checked = context
                .check_suites()
                .and_then(|()| Plan::new(context, &Selection::default()))
                .and_then(|plan| crate::exec::preflight(&resolver, &plan, None));
            match checked {
                Err(error) if one.recipe.suite.is_some() => {
                    return Err(error.during(&one.recipe.name));
                }
                other => other?,
            }
        }
        Ok(())
    };
    if errors.is_empty() {
        let members = loaded.iter().flat_map(|one| one.clone().with_members()).flatten();
        planning::check_set(&values.set, &Vec::from_iter(members.chain(loaded.clone())))?;
    }
    match loaded.as_slice() {
        [] => {}
        [one] if !one.is_optional => {
            let (context, fit) = (context(one)?, check_fit(one));
            let params = params(&context);
            let fit = fit_text(one, &fit);
            match arguments.format {
                Format::Table => {
                    render::to_stdout(|out| describe(out, &one.recipe, &fit, &params))?
                }
                format => grid::print(&grid::from_rows(PARAM_COLUMNS, &params), format)?,
            }
        }
        many => {
            let fits: Vec<Result<()>> = many.iter().map(check_fit).collect();
            let tones = fits.iter().map(|fit| if fit.is_ok() { Tone::Good } else { Tone::Dim });
            let fits = many.iter().zip(&fits).map(|(one, fit)| fit_text(one, fit));
            let descriptions = many.iter().map(|one| &one.recipe.description);
            let columns = [
                Column::text("recipe", Role::Key, many.iter().map(|one| &one.recipe.name)),
                Column::text("description", Role::Prose, descriptions),
                Column::text("fits", Role::Prose, fits).in_tones(tones),
            ];
            grid::print(&columns, arguments.format)?;
        }
    }
    Error::gather(errors).map(|()| Exit::Ok)
}

fn fit_text(loaded: &Loaded, fit: &Result<()>) -> String {
    match fit {
        Ok(()) if loaded.recipe.on_request => "yes, on request".to_owned(),
        Ok(()) => "yes".to_owned(),
        Err(error) => format!("no: {}", error.headline()),
    }
}

const PARAM_COLUMNS: [(&str, Role); 4] =
    [("param", Role::Key), ("value", Role::Value), ("help", Role::Prose), ("choices", Role::Prose)];

const NO_VALUE: &str = "(no value on this machine)";

/// A param, as a cell for each of those columns.
type Shown = [String; 4];

fn params(context: &Context) -> Vec<Shown> {
    let values = context.params();
    let all = context.recipe.settable().map(|(name, param)| {
        let value = match values.get(&**name).filter(|value| !value.is_none()) {
            Some(value) => serde_json::json!(value).to_string(),
            None => NO_VALUE.to_owned(),
        };
        let choices = param.choices.iter().flatten().filter_map(|choice| choice.fixed()).join(", ");
        let is_public = param.secret == Some(false);
        let value = if is_public || value == NO_VALUE {
            secrets::mask(&value)
        } else {
            secrets::mask_value(name, &value)
        };
        [name.text.clone(), value, param.help.clone(), choices]
    });
    all.collect()
}

fn describe(out: &mut dyn Write, recipe: &Recipe, fit: &str, params: &[Shown]) -> io::Result<()> {
    let (name, description) = (text::printable(&recipe.name), text::printable(&recipe.description));
    writeln!(out, "{}", format!("{}  {description}", style(name).bold()).trim_end())?;
    writeln!(out, "fits this machine: {}", text::printable(fit))?;
    for (name, member) in &recipe.members {
        let other_name = member.recipe.as_ref().map(|recipe| format!(" ({recipe})"));
        let line = format!("uses {name}{}", other_name.unwrap_or_default());
        writeln!(out, "{}", text::printable(&line))?;
    }
    for (name, heading) in recipe.headings() {
        let with_unit = |metric: &Metric| match &metric.unit {
            Some(unit) => format!("{} ({})", metric.name, text::printable(unit)),
            None => metric.name.clone(),
        };
        writeln!(out, "table {name}: {}", heading.metrics.iter().map(with_unit).join(", "))?;
    }
    if !params.is_empty() {
        writeln!(out, "\nparams; --set NAME=VALUE changes one:")?;
    }
    for [name, value, help, choices] in params {
        writeln!(out, "  {} = {}", style(name).bold(), text::printable(value))?;
        for (start, line) in [("", help), ("one of ", choices)] {
            if !line.is_empty() {
                writeln!(out, "      {start}{}", text::printable(line))?;
            }
        }
    }
    Ok(())
}
