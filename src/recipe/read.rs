//! Reads a recipe's file with all that it extends and includes, as one TOML table.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use miette::NamedSource;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::read_step::has_verb;
use super::reading::{self, place_of};
use super::setting::Name;
use super::{Recipe, RecipeFile, builtin, libraries, merge, parse};
use crate::error::{Error, Result, Source};
use crate::limits;

/// Top-level keys that say something of a file as a recipe, and mean nothing in an include.
const OWN_KEYS: [&str; 4] = ["name", "description", "on_request", "strict"];

/// Holds the files' texts, from which the table borrows.
pub struct Texts(Vec<OnceCell<Source>>);

impl Texts {
    pub fn new() -> Texts {
        Texts(vec![OnceCell::new(); limits::INCLUDED_FILES + 1])
    }
}

struct Merger<'r, 'a> {
    /// It gains the files as they are read.
    recipe: &'r mut Recipe,
    texts: &'a Texts,
    /// What messages call the recipe's own file.
    shown: &'a Path,
    /// The chain of files that lead to the one being read.
    open: Vec<PathBuf>,
    included: Vec<PathBuf>,
    /// The conditions of included files go with their steps, so no `extends` replaces them.
    requires: Vec<Spanned<DeValue<'a>>>,
    build_requires: Vec<Spanned<DeValue<'a>>>,
    mistakes: &'r mut Vec<Error>,
}

/// `name` is that of the recipe's own file, which has this text.
pub fn merged<'a>(
    recipe: &mut Recipe,
    texts: &'a Texts,
    name: &Path,
    text: String,
    shown: &'a Path,
    mistakes: &mut Vec<Error>,
) -> Result<DeTable<'a>> {
    let (open, included, requires, build_requires) = Default::default();
    let mut merger =
        Merger { recipe, texts, shown, open, included, requires, build_requires, mistakes };
    let mut table = merger.file(name, text)?;
    // The recipe's own come first, as they decide whether the others are of any interest.
    let own = take_list(&mut table, "requires");
    put_list(&mut table, "requires", [own, merger.requires].concat());
    let own = take_list(&mut table, "build_requires");
    put_list(&mut table, "build_requires", [merger.build_requires, own].concat());
    Ok(table)
}

impl<'a> Merger<'_, 'a> {
    /// One file over its includes, and those over its base. `path` is from the recipe's folder.
    fn file(&mut self, path: &Path, text: String) -> Result<DeTable<'a>> {
        let mut own = self.parse(path, text)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        self.open.push(self.identity(path));

        let mut base = DeTable::new();
        if let Some(item) = merge::take(&mut own, "extends") {
            let name = name_in(&item, "the name of a built-in recipe, or a path")?;
            base = self.base(folder, &name).map_err(|error| error.at(&name.place))?;
        }
        let mut with_includes = DeTable::new();
        for name in names_in(merge::take(&mut own, "include"))? {
            let included = self.path_for(folder, &name).and_then(|path| self.include(&path));
            let included = included.map_err(|error| error.at(&name.place))?;
            merge::include(&mut with_includes, included, has_verb, self.mistakes);
        }
        merge::include(&mut with_includes, own, has_verb, self.mistakes);
        merge::extend(&mut base, with_includes);

        self.open.pop();
        Ok(base)
    }

    fn parse(&mut self, path: &Path, text: String) -> Result<DeTable<'a>> {
        let Some(slot) = self.texts.0.get(self.recipe.files.len()) else {
            let most = limits::INCLUDED_FILES;
            return Err(Error::usage(format!("more than {most} files are included")));
        };
        let shown = match libraries::shown(path) {
            _ if self.open.is_empty() => self.shown.to_owned(),
            Some(borrowed) => borrowed.to_owned(),
            None => self.shown.with_file_name(path),
        };
        self.recipe.files.push(RecipeFile { path: path.to_owned(), text: text.clone() });
        // TOML keeps the line ends inside a string, where a script could not run with them.
        let text = text.replace("\r\n", "\n");
        let source = slot.get_or_init(|| Arc::new(NamedSource::new(shown.to_string_lossy(), text)));
        let table = parse::parse_toml(source)?;
        Ok(merge::shift(table, reading::add_source(source, path)))
    }

    fn base(&mut self, folder: &Path, name: &str) -> Result<DeTable<'a>> {
        let mut path = self.path_for(folder, name)?;
        if builtin::names().contains(&name) || !name.contains(['/', '.']) && self.has_copies() {
            path = Path::new(builtin::BESIDE_RECIPE).join(format!("{name}.toml"));
            self.recipe.borrow(Path::new(builtin::BESIDE_RECIPE))?;
        } else if !name.contains(['/', '.']) && !self.recipe.locate(&path).exists() {
            let error = Error::unknown("built-in recipe", name, builtin::names());
            if self.recipe.locate(&path.with_extension("toml")).exists() {
                return Err(error.help(format!("for the file, write \"{name}.toml\"")));
            }
            return Err(error);
        }
        let mut base = self.another_file(&path, "extends")?;
        // Two recipes of one name could not run together.
        merge::take(&mut base, "name");
        Ok(base)
    }

    /// The file of this name from `folder`, or else in a library.
    fn path_for(&mut self, folder: &Path, name: &str) -> Result<PathBuf> {
        let path = folder.join(name);
        if !name.contains('/') || self.recipe.locate(&path).is_file() {
            return Ok(path);
        }
        Ok(self.recipe.borrow_from_library(Path::new(name))?.unwrap_or(path))
    }

    /// Whether the recipe lies in a record or a bundle, beside the built-in files that it had.
    fn has_copies(&self) -> bool {
        self.recipe.dir.join(builtin::BESIDE_RECIPE).is_dir()
    }

    fn include(&mut self, path: &Path) -> Result<DeTable<'a>> {
        let identity = self.identity(path);
        if self.included.contains(&identity) {
            return Ok(DeTable::new());
        }
        let mut table = self.another_file(path, "includes")?;
        self.included.push(identity);
        for key in OWN_KEYS {
            merge::take(&mut table, key);
        }
        self.requires.splice(..0, take_list(&mut table, "requires"));
        self.build_requires.extend(take_list(&mut table, "build_requires"));
        Ok(table)
    }

    fn another_file(&mut self, path: &Path, verb: &str) -> Result<DeTable<'a>> {
        if path.is_absolute() {
            return Err(Error::usage("this must be a path relative to this file"));
        }
        if self.open.contains(&self.identity(path)) {
            return Err(Error::usage(format!("{} {verb} itself", path.display())));
        }
        if self.open.len() > limits::INCLUDE_DEPTH {
            let most = limits::INCLUDE_DEPTH;
            return Err(Error::usage(format!("includes go deeper than {most} files")));
        }
        self.file(path, parse::read_text(&self.recipe.locate(path))?)
    }

    fn identity(&self, path: &Path) -> PathBuf {
        let path = self.recipe.locate(path);
        std::fs::canonicalize(&path).unwrap_or_else(|_| crate::files::normalize(&path))
    }
}

fn name_in(item: &Spanned<DeValue>, wanted: &str) -> Result<Name> {
    let place = place_of(item.span());
    match item.get_ref().as_str() {
        Some(text) => Ok(Name { text: text.to_owned(), place }),
        None => Err(Error::usage(format!("expected {wanted}, in quotes")).at(&place)),
    }
}

fn names_in(list: Option<Spanned<DeValue>>) -> Result<Vec<Name>> {
    let Some(list) = list else { return Ok(Vec::new()) };
    match list.get_ref().as_array() {
        Some(items) => items.iter().map(|item| name_in(item, "a path")).collect(),
        None => Err(Error::usage("expected a list of paths").at(&place_of(list.span()))),
    }
}

/// A value that is no list stays in the table, where it is reported later.
fn take_list<'a>(table: &mut DeTable<'a>, key: &str) -> Vec<Spanned<DeValue<'a>>> {
    let Some(items) = table.get(key).and_then(|item| item.get_ref().as_array()) else {
        return Vec::new();
    };
    let items = items.to_vec();
    merge::take(table, key);
    items
}

fn put_list<'a>(table: &mut DeTable<'a>, key: &'static str, items: Vec<Spanned<DeValue<'a>>>) {
    let Some(span) = items.first().map(Spanned::span) else { return };
    let list = Spanned::new(span.clone(), DeValue::Array(items.into_iter().collect()));
    table.entry(Spanned::new(span, key.into())).or_insert(list);
}
