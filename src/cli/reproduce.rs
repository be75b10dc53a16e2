//! `pipe reproduce`: runs a record again from its own folder, and compares the two.

use std::path::{Path, PathBuf};

use super::compare::Terms;
use super::recipes::{Loaded, Values};
use super::resume;
use super::run::{self, Manner, Request};
use crate::error::{Error, Exit, Place, Result};
use crate::exec::Replay;
use crate::recipe::Recipe;
use crate::record::{self, Record, snapshot};
use crate::render::junit::Junit;
use crate::render::tables::View;
use crate::render::{self, say, verdict};
use crate::secrets::MASK;
use crate::template::{Ref, shell};
use crate::{files, text};

/// Run a record again with the same commits, images and params, and compare the two
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe reproduce results/20260101-120000-nccl
  pipe reproduce their-run --repeat 5 --within 3% --format markdown")]
pub struct Arguments {
    /// A record's folder or name, a recipe's name for its latest run, or `latest`
    run: PathBuf,
    #[command(flatten)]
    values: Values,
    /// Execute every run step this many times [default: as in that run]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    repeat: Option<u32>,
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    terms: Terms,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let Arguments { run, values, repeat, mut manner, terms } = arguments;
    let old = Record::find(Some(&run))?;
    check(&old)?;
    let old_tables = old.tables(None);
    terms.check(old_tables.iter())?;
    let (options, junit) = (&old.run.options, manner.junit.clone());
    let installed = options.runtime.filter(|kind| which::which(kind.name()).is_ok());
    manner.building.runtime = manner.building.runtime.or(installed);
    let loaded: Vec<Loaded> =
        old.run.recipes.iter().map(|recipe| load(&old, recipe, &values)).collect::<Result<_>>()?;
    let mut selection = resume::selection(options, &loaded);
    selection.repeat = repeat.or(selection.repeat);
    manner.wrap.get_or_insert(options.wrap.clone());
    let request = Request {
        values: Values {
            set: resume::explicit_params(&old, &loaded, values.set)?,
            fact: [options.fact.clone(), values.fact].concat(),
        },
        loaded,
        selection,
        within: options.within,
        until: options.until,
        manner,
        replay: Replay::of(&old),
        resumed: None,
    };
    warn_of_surroundings(&old.run);

    let new = run::carry_out(request, &View::default())?;
    say(format!("\n{}\n", verdict::of_run(&new.record, &new.tables, new.exit)));
    if new.record.is_incomplete() || old_tables.is_empty() && new.tables.is_empty() {
        return Ok(new.exit);
    }
    let account = terms.between(&old, &new.record, "What could not be held equal")?;
    if let Some(path) = junit {
        Junit::default().run(&new.record, &new.tables).comparison(&account).save(&path)?;
    }
    Ok(new.exit.worst(account.exit()))
}

fn check(record: &Record) -> Result<()> {
    let refuse = |why: &str| Error::usage(format!("cannot reproduce {}: {why}", record.name()));
    let folder = |path: &Path| shell::quote(&files::shown(path)).to_string();
    if let Some(host) = record.hosts.first() {
        let part =
            host.record.as_ref().map_or(record.folder.join("hosts"), |own| own.folder.clone());
        Err(refuse("it ran on many machines")
            .help(format!("each host has a record of its own, such as {}", folder(&part))))
    } else if record.is_live {
        Err(refuse("it is still running"))
    } else if record.is_incomplete() {
        Err(refuse("it is incomplete, so it may not name all that it would have used")
            .help(format!("`pipe run --resume {}` completes it", folder(&record.folder))))
    } else {
        Ok(())
    }
}

/// The record's copy of a recipe.
fn load(record: &Record, old: &record::Recipe, values: &Values) -> Result<Loaded> {
    let copy = record.folder.join(&old.copy);
    let mut recipe = Recipe::load(&copy, Path::new(&files::shown(&copy)))
        .map_err(|error| error.during(format!("cannot reproduce {}", record.name())))?;
    recipe.name.clone_from(&old.name);
    recipe.put_in(snapshot::load_suites(&old.suites, &record.folder)?);
    let warn = |text: String| say(render::warning(&format!("{}: {text}", old.name)));
    if snapshot::hash(&recipe) != old.hash {
        check_secrets(&recipe, old, values)?;
        warn("the record's copy is not the text that ran: it was edited, or held a secret".into());
    }
    // What a recipe reaches by a path, other than by `files`, is not in the record.
    let home =
        old.path.as_ref().and_then(|path| Path::new(path).parent()).filter(|dir| dir.is_dir());
    if reads_its_folder(&recipe) {
        let files = "the files that it reads from its own folder are not in the record";
        warn(match home {
            Some(home) => format!("{files}, so those now in {} are used", home.display()),
            None => format!("{files}. A `files` step would have kept them"),
        });
    }
    recipe.dir = home.map_or(recipe.dir, Path::to_owned);
    // Of several, one that does not fit here is left out, and its rows count as gone.
    Ok(Loaded {
        recipe: recipe.into(),
        path: None,
        is_optional: record.run.recipes.len() > 1,
        bundle: None,
    })
}

/// Refuses to run with the mask in place of a secret that stood in the recipe's text.
fn check_secrets(recipe: &Recipe, old: &record::Recipe, values: &Values) -> Result<()> {
    let is_set = |name: &str| {
        old.set.contains_key(name)
            || values.set.iter().any(|it| recipe.param_set_by(&it.0) == Some(name))
    };
    let fault = |place: Place| {
        let is_in = |default: &Place| {
            default.source.inner() == place.source.inner()
                && default.range.contains(&place.range.start)
        };
        let help = match recipe.params.iter().find(|(_, param)| is_in(param.default.place())) {
            Some((name, _)) if is_set(name) => return None,
            Some((name, _)) => format!("give it again with --set {name}=..."),
            None => {
                "write it into this copy again, or read it from a variable, as in {{ env.TOKEN }}"
                    .to_owned()
            }
        };
        Some(Error::usage("the record does not keep this secret").at(&place).help(help))
    };
    let places = recipe.files.iter().flat_map(|file| {
        let whole = Place::whole(&file.path.to_string_lossy(), &file.text);
        let is_in_comment = |at: usize| {
            file.text[..at]
                .rsplit('\n')
                .next()
                .is_some_and(|line| line.trim_start().starts_with('#'))
        };
        let masks =
            file.text.match_indices(MASK).map(|(at, _)| at).filter(move |at| !is_in_comment(*at));
        masks.map(move |at| Place { range: at..at + MASK.len(), ..whole.clone() })
    });
    Error::gather(places.filter_map(fault))
}

fn reads_its_folder(recipe: &Recipe) -> bool {
    let of_steps = recipe.steps.values().flat_map(|step| recipe.uses_of(step).cloned());
    let of_params = recipe.params.values().flat_map(|param| param.default.uses()).cloned();
    of_steps.chain(of_params).any(|used| used.target == Ref::RecipeDir)
}

/// Says before a long run what the user can still put right.
fn warn_of_surroundings(old: &record::Run) {
    let now = crate::exec::performance_variables();
    let names: indexmap::IndexSet<&String> = old.variables.keys().chain(now.keys()).collect();
    for name in names.into_iter().filter(|name| old.variables.get(*name) != now.get(*name)) {
        let [was, is] = [&old.variables, &now].map(|all| {
            all.get(name)
                .map_or("unset".to_owned(), |value| format!("`{}`", text::shorten(value, 60)))
        });
        say(render::warning(&format!("${name} was {was} in that run, and is {is} here")));
    }
    for (name, value) in &old.options.fact {
        say(render::warning(&format!(
            "that run had --fact {name}={value}, which holds here too unless you give another"
        )));
    }
}
