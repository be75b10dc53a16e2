//! `pipe bundle`

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::recipes::{Library, Loaded, Values};
use crate::bundle;
use crate::container::Kind;
use crate::error::{Error, Exit, Result};
use crate::exec::pack::Contents;
use crate::exec::{self, Engine, Notice};
use crate::machine::facts::Facts;
use crate::machine::quiet::Quiet;
use crate::render::progress::Progress;
use crate::store::Store;
use crate::template::shell;
use crate::{render, secrets, text};

/// Pack recipes and their sources into one file, which `pipe run` runs with no network
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe bundle nccl hbm -o gpu.bundle     where there is a network; it needs no GPU
  pipe run gpu.bundle                    where there is none
  pipe run gpu.bundle/hbm                one of its recipes
  pipe bundle gemm-hipblaslt --images -o amd.bundle")]
pub struct Arguments {
    /// A recipe file, a built-in recipe's name, `all`, or a folder
    #[arg(value_name = "RECIPE", required = true)]
    recipes: Vec<PathBuf>,
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    out: PathBuf,
    /// Also pack the images of containers, as they are after their `setup`
    #[arg(long)]
    images: bool,
    #[command(flatten)]
    values: Values,
    /// Refuse a branch, tag or image that `pipe pin` has not pinned
    #[arg(long)]
    locked: bool,
    /// Use no network: branches and tags are as last seen
    #[arg(long)]
    offline: bool,
    /// The container runtime that has or pulls the images [default: the first that works]
    #[arg(long, value_enum, requires = "images")]
    runtime: Option<Kind>,
}

/// How to bundle.
#[derive(Clone, Copy, Default)]
pub struct Packing {
    pub with_images: bool,
    pub is_locked: bool,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let Arguments { recipes, out, images, values, locked, offline, runtime } = arguments;
    check_target(&out)?;
    let library = Library::default();
    let loaded = library.all(&recipes)?;
    let facts = Arc::new(Facts::new(&values.fact)?);
    let options = exec::Options { jobs: 1, offline, runtime, ..exec::Options::default() };
    let contents = Progress::during(|progress| {
        let mut engine =
            Engine::new(Store::open()?, Quiet::new("bundle", false), facts, options, progress);
        engine.resolver.bundles = super::recipes::bundles(&loaded);
        let packing = Packing { with_images: images, is_locked: locked };
        gather(&engine, &loaded, &values, packing)?.write(&out)
    })?;

    render::say("");
    contents.iter().for_each(|line| render::say(format!("  {}", text::printable(line))));
    let has_container = |one: &&Loaded| one.recipe.steps.values().any(|it| it.container.is_some());
    for one in loaded.iter().filter(has_container).filter(|_| !images) {
        let name = &one.recipe.name;
        render::say(render::warning(&format!(
            "{name} can use an image, which only --images packs"
        )));
    }
    let is_secret = |(name, value): &&(String, String)| secrets::mask_value(name, value) != *value;
    for (name, _) in values.set.iter().filter(is_secret) {
        render::say(render::warning(&format!(
            "the bundle does not keep the secret in `{name}`; if a step needs it, give it to `pipe run`"
        )));
    }
    let size = text::rounded_bytes(out.metadata().map_or(0, |file| file.len()));
    let name = out.to_string_lossy();
    render::say(format!("wrote {name} ({size}); `pipe run {}` runs it", shell::quote(&name)));
    Ok(Exit::Ok)
}

/// Fetches all that the recipes need on any machine that they fit.
pub fn gather<'a>(
    engine: &'a Engine<'a>,
    loaded: &[Loaded],
    values: &Values,
    packing: Packing,
) -> Result<Contents<'a>> {
    values.check(loaded)?;
    let mut all_needs = Vec::new();
    for one in loaded {
        let (recipe, set) = (&one.recipe, one.set(&values.set));
        let (facts, with_images) = (&engine.facts, packing.with_images);
        let needs = bundle::needs(recipe, facts, &values.fact, &set, one.is_optional, with_images)
            .map_err(|error| error.during(format!("cannot bundle {}", recipe.name)))?;
        for warning in &needs.warnings {
            let line = render::warning(&format!("{}: {warning}", recipe.name));
            engine.observer.notice(Notice::Message(&line));
        }
        if packing.is_locked {
            needs.sources.iter().chain(&needs.contained).try_for_each(super::pin::check_locked)?;
        }
        all_needs.push(needs);
    }
    Contents::gather(engine, all_needs)
}

/// Refuses, before any work is done, to write over what is not a bundle.
fn check_target(out: &Path) -> Result<()> {
    let is_empty_file = out.metadata().is_ok_and(|file| file.is_file() && file.len() == 0);
    let folder = out.parent().filter(|folder| !folder.as_os_str().is_empty());
    match folder {
        Some(folder) if !folder.is_dir() => {
            Err(Error::usage(format!("there is no folder {}", folder.display())))
        }
        _ if out.exists() && !is_empty_file && !bundle::is_bundle(out) => {
            Err(Error::usage(format!("{} exists and is not a bundle", out.display()))
                .help("give -o the name of a new file"))
        }
        _ => Ok(()),
    }
}
