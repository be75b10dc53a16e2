//! What a run needs that its record has only in masked form. Nothing ever runs with a mask for a secret.

use std::path::Path;

use super::library::Loaded;
use super::planning::Assignments;
use crate::error::{Error, Place, Result};
use crate::exec::Replay;
use crate::lock::Mode;
use crate::machine::quiet::Quiet;
use crate::recipe::Recipe;
use crate::record::{Record, snapshot};
use crate::secrets::{self, MASK};
use crate::store::Store;
use crate::store::local::Listing;
use crate::template::shell;
use crate::{files, model};

/// The words of `--wrap`: those that are given now, or else the record's.
pub fn wrapper(recorded: &[String], given: &[String]) -> Result<Vec<String>> {
    match given {
        [_, ..] => Ok(given.to_vec()),
        [] if recorded.iter().any(|word| word.contains(MASK)) => {
            let shown = shell::join(recorded);
            Err(Error::usage(format!("the record does not keep the secret in --wrap: {shown}"))
                .help("give --wrap again, with the secret"))
        }
        [] => Ok(recorded.to_vec()),
    }
}

/// The same for a run that goes on, whose wrapper must stay what it was.
pub fn same_wrapper(recorded: &[String], given: &[String]) -> Result<Vec<String>> {
    let words = wrapper(recorded, given)?;
    if words != recorded && secrets::mask_words(&words) != recorded {
        return Err(Error::usage("--resume cannot change --wrap").help("start a new run"));
    }
    Ok(words)
}

/// What holds a run to the sources of `record`. For `files` whose copy was masked it takes the
/// originals, and fails unless they are still the same.
pub fn replay(record: &Record, loaded: &[Loaded], no_wait: bool) -> Result<Replay> {
    let mut replay = Replay::from_record(record);
    let all_masked = snapshot::masked_files(&record.folder);
    for source in &mut replay.sources {
        let Some(copy) = &source.copy else { continue };
        let Some(masked) = all_masked.iter().find(|path| path.starts_with(copy)) else { continue };
        let Some(one) = loaded.iter().find(|one| one.recipe.name == source.id.recipe) else {
            continue;
        };
        let store = Store::read_only()?;
        let _hold = Quiet::new(&record.name(), no_wait).hold(Mode::Shared, &|_| {})?;
        let is_same = |path: &Path, is_copy: bool| {
            Listing::read(path, is_copy, &store).ok().map(|it| it.digest()) == source.content
        };
        if is_same(&record.folder.join(copy), true) {
            continue;
        }
        let location = Path::new(&source.location);
        let packed = one.bundle.as_ref().and_then(|bundle| bundle.files(location, &one.recipe));
        let original = packed.clone().unwrap_or(one.recipe.locate(location));
        if !is_same(&original, packed.is_some()) {
            let masked = files::shown(&record.folder.join(masked));
            return Err(Error::usage(format!(
                "the record does not keep the secret in {masked}, and the original is gone or has changed"
            ))
            .help("put the original file in the place of that copy"));
        }
        source.copy = None;
    }
    Ok(replay)
}

/// Refuses to run with the mask in place of a secret that stood in the recipe's text.
pub fn check_recipe(recipe: &Recipe, old: &model::Recipe, set: &Assignments) -> Result<()> {
    let is_set = |name: &str| {
        old.set.contains_key(name) || set.iter().any(|it| recipe.param_set_by(&it.0) == Some(name))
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
            let line = file.text[..at].rsplit('\n').next().unwrap_or_default();
            line.trim_start().starts_with('#')
        };
        let masks =
            file.text.match_indices(MASK).map(|(at, _)| at).filter(move |at| !is_in_comment(*at));
        masks.map(move |at| Place { range: at..at + MASK.len(), ..whole.clone() })
    });
    Error::gather(places.filter_map(fault))
}
