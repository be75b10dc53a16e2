//! Suites: recipes that run others, by `[use.NAME]`.

use std::path::Path;
use std::sync::Arc;

use super::syntax::Member;
use super::{Recipe, Verb, builtin, libraries};
use crate::error::{Error, Result};
use crate::{files, limits};

impl Recipe {
    /// All that runs when this recipe is named: its members, also those of suites that it uses, and
    /// then itself if it has steps.
    pub fn with_members(self: Arc<Recipe>) -> Result<Vec<Arc<Recipe>>> {
        let (mut all, mut errors) = (Vec::new(), Vec::new());
        self.add_with_members(&mut all, &mut errors)?;
        Error::gather(errors).map(|()| all)
    }

    /// The limits count for the whole walk, as suites that use suites multiply.
    fn add_with_members(
        self: Arc<Recipe>,
        all: &mut Vec<Arc<Recipe>>,
        errors: &mut Vec<Error>,
    ) -> Result<()> {
        for (name, member) in &self.members {
            if errors.len() >= limits::MISTAKES {
                return Ok(());
            }
            let wanted = member.recipe.as_ref().unwrap_or(name);
            match load_member(&self, name, member, wanted) {
                Ok(recipe) => recipe.add_with_members(all, errors)?,
                Err(error) => errors.push(error.at(&wanted.place)),
            }
            if all.len() > limits::SUITE_RECIPES {
                let most = limits::SUITE_RECIPES;
                return Err(
                    Error::usage(format!("the suite has over {most} recipes")).at(&name.place)
                );
            }
        }
        if !self.steps.is_empty() || self.members.is_empty() {
            all.push(self);
        }
        Ok(())
    }

    /// The suite that uses it, the suite that uses that one, and so on.
    pub fn suites(&self) -> impl Iterator<Item = &Arc<Recipe>> {
        std::iter::successors(self.suite.as_ref(), |suite| suite.suite.as_ref())
    }

    /// The recipe itself, and then its [`Recipe::suites`].
    pub fn with_suites(&self) -> impl Iterator<Item = &Recipe> {
        std::iter::once(self).chain(self.suites().map(|suite| &**suite))
    }

    /// The `[use]` table by which it is in a suite.
    pub fn as_member(&self) -> Option<&Member> {
        Some(self.suite.as_ref()?.members.get(self.name.as_str())?)
    }

    /// Whether it has this step, and its suite's `only` has not left that measurement out.
    pub fn offers(&self, name: &str) -> bool {
        let Some(step) = self.steps.get(name) else { return false };
        let only = self.as_member().map_or(&[][..], |member| &member.only);
        let is_named = |name: &str| only.iter().any(|wanted| wanted.text == name);
        let named_tables = || self.table_names().filter(|table| is_named(table));
        match step.verb {
            _ if only.is_empty() || is_named(name) => true,
            Verb::Extract(_) | Verb::Derive(_) => {
                self.runs_behind(name).into_iter().all(is_named)
                    || named_tables().any(|table| self.tables_behind(table).contains(name))
            }
            Verb::Run(..) => named_tables().any(|table| self.runs_behind(table).contains(name)),
            _ => true,
        }
    }

    /// Puts it back into the suites that a record or a bundle has kept, the innermost first.
    pub fn put_in(&mut self, suites: Vec<Recipe>) {
        let put_in = |outer, suite| Some(Arc::new(Recipe { suite: outer, ..suite }));
        self.suite = suites.into_iter().rfold(None, put_in);
    }

    /// The param of this recipe that `--set NAME=...` or `--set RECIPE.NAME=...` means. A plain
    /// name that a suite has too is the suite's, which passes the value on as it sees fit.
    pub fn param_set_by<'a>(&self, written: &'a str) -> Option<&'a str> {
        let name = match written.rsplit_once('.') {
            Some((recipe, name)) if recipe == self.name => name,
            Some(_) => return None,
            None if self.suites().any(|suite| suite.can_set(written)) => return None,
            None => written,
        };
        self.can_set(name).then_some(name)
    }
}

fn load_member(
    suite: &Arc<Recipe>,
    name: &str,
    member: &Member,
    wanted: &str,
) -> Result<Arc<Recipe>> {
    let mut recipe = find(suite, &member.folder, wanted)?;
    if suite.with_suites().any(|outer| outer.path == recipe.path) {
        return Err(Error::usage(format!("the suite `{}` uses itself", recipe.name)));
    }
    if suite.suites().count() >= limits::INCLUDE_DEPTH {
        let most = limits::INCLUDE_DEPTH;
        return Err(Error::usage(format!("suites go deeper than {most} files")));
    }

    let mut errors = Vec::new();
    for param in member.set.keys().filter(|param| !recipe.can_set(param)) {
        let known = recipe.settable().map(|(name, _)| name);
        errors.push(Error::unknown("param", param, known).at(&param.place));
    }
    for step in member.only.iter().filter(|step| !recipe.steps.contains_key(*step)) {
        errors.push(Error::unknown("step", step, recipe.steps.keys()).at(&step.place));
    }
    Error::gather(errors)?;

    recipe.name = name.to_owned();
    recipe.suite = Some(suite.clone());
    Ok(Arc::new(recipe))
}

/// A built-in recipe of this name, or else a file from `folder`, with or without its `.toml`, or a library's.
fn find(suite: &Recipe, folder: &Path, name: &str) -> Result<Recipe> {
    if builtin::names().contains(&name) {
        return builtin::load(name);
    }
    for file in [name.to_owned(), format!("{name}.toml")] {
        let path = suite.locate(&folder.join(file));
        if path.is_file() {
            return Recipe::load(&path, Path::new(&files::shown(&path)));
        }
    }
    if let Some(path) = libraries::find(Path::new(name))? {
        return Recipe::load(&path, Path::new(name));
    }
    if name.contains(['/', '.']) {
        return Err(Error::usage(format!("there is no file {name}")));
    }
    Err(Error::unknown("recipe", name, builtin::names()))
}
