//! `pipe plan`

use std::path::PathBuf;

use super::flags::{BuildFlags, PartFlags, ValueFlags};
use crate::app::library::{self, Library};
use crate::app::{check, planning};
use crate::error::{Error, Exit, Result};
use crate::exec::{Resolver, preview};
use crate::machine::facts::Facts;
use crate::model::{Options, RuntimeKind};
use crate::store::Store;
use crate::store::redirects::Redirects;
use crate::{render, secrets};

/// Print the commands that a run would execute, and what is cached. Changes nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe plan memory
  pipe plan nccl --fact gpu.vendor=nvidia --fact gpu.sm=90 --fact gpu.count=8
  pipe plan memory --format dot | dot -Tsvg > plan.svg
  pipe plan nccl --format toml")]
pub struct Arguments {
    /// A recipe file, a built-in recipe's name, or a folder
    #[arg(value_name = "RECIPE", required = true)]
    recipes: Vec<PathBuf>,
    #[command(flatten)]
    values: ValueFlags,
    #[command(flatten)]
    part: PartFlags,
    #[command(flatten)]
    pub build: BuildFlags,
    /// Commands as text, the steps as a graph for Graphviz, or the recipe as one file
    #[arg(long, value_enum, default_value_t)]
    format: PlanFormat,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum PlanFormat {
    #[default]
    Text,
    Dot,
    Toml,
}

pub fn run(arguments: Arguments, mirrors: Redirects) -> Result<Exit> {
    let options = Options { mirrors, ..arguments.build.into() };
    let options = arguments.values.added_to(arguments.part.added_to(options));
    if let PlanFormat::Toml = arguments.format {
        return print_as_one_file(&arguments.recipes, options.set.is_empty());
    }
    let (library, facts) =
        (Library::default(), planning::facts_for_looking(&options.set, &options.fact)?);
    let selection = (&options).into();
    let loaded = library.all(&arguments.recipes)?;
    loaded.iter().try_for_each(|one| check::downloads(&one.recipe))?;
    let bundles = library::bundles(&loaded);
    let planned = planning::plan(loaded, &facts, &options.set, &selection, &|_| Ok(()));
    warn_of_programs_not_asked(&facts);
    let planned = planned?;
    let mut resolver = Resolver::new(Store::read_only()?, facts, options.clone());
    resolver.bundles = bundles;
    let installed = || {
        RuntimeKind::ALL.iter().copied().find(|kind| crate::container::program_of(*kind).is_some())
    };
    let runtime = options.runtime.or_else(installed).unwrap_or(RuntimeKind::Docker);
    for (index, (_, plan)) in planned.plans.iter().enumerate() {
        plan.recipe().warnings.iter().for_each(|warning| render::say(render::diagnostic(warning)));
        render::to_stdout(|out| out.write_all(if index > 0 { b"\n" } else { b"" }))?;
        match arguments.format {
            PlanFormat::Dot => render::to_stdout(|out| render::plan::write_dot(out, plan))?,
            PlanFormat::Text | PlanFormat::Toml => {
                let preview = preview::preview(&resolver, plan)?;
                render::to_stdout(|out| render::plan::write_text(out, plan, &preview, runtime))?;
            }
        }
    }
    for (name, why) in &planned.left_out {
        render::say(format!("{name} is left out: {why}"));
    }
    Ok(Exit::Ok)
}

fn print_as_one_file(names: &[PathBuf], is_as_written: bool) -> Result<Exit> {
    let [name] = names else { return Err(Error::usage("--format toml takes one recipe")) };
    let library = Library::default();
    let text = library.one(name)?.recipe.as_one_file()?;
    if !is_as_written {
        render::say(render::warning("this is the recipe as it is written, without --set"));
    }
    secrets::learn_from_recipe(&text);
    let text = render::plan::spelt_out(&secrets::mask_recipe(&secrets::without_credentials(&text)));
    render::to_stdout(|out| out.write_all(text.as_bytes())).map(|()| Exit::Ok)
}

fn warn_of_programs_not_asked(facts: &Facts) {
    for program in facts.software.refused() {
        let program = crate::text::printable(&program.to_string_lossy());
        render::say(render::warning(&format!(
            "{program} is not on the PATH, so only a run asks it for its version. Here it has none"
        )));
    }
}
