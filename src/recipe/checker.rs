//! Collects a recipe's mistakes, and checks the names that its parts define and use.

use indexmap::IndexMap;

use super::syntax::RESERVED;
use super::{Recipe, Verb};
use crate::error::{Error, Place};
use crate::machine::facts;
use crate::model::Heading;
use crate::template::{NAMESPACES, Ref, Use};

pub struct Checker<'a> {
    pub recipe: &'a Recipe,
    pub damaged: &'a [String],
    /// See [`Recipe::headings`].
    pub headings: &'a IndexMap<&'a str, Heading>,
    pub mistakes: Vec<Error>,
}

impl<'a> Checker<'a> {
    pub fn report(&mut self, error: Error, place: &Place) {
        self.mistakes.push(error.at(place));
    }

    /// Reports a mistake that needs no advice.
    pub fn refuse(&mut self, message: impl std::fmt::Display, place: &Place) {
        self.report(Error::usage(message), place);
    }

    /// Whether this param, container or step lost an entry to a mistake that is already reported.
    pub fn is_damaged(&self, table: &str, name: &str) -> bool {
        self.damaged.iter().any(|path| path == table || path.split_once('.') == Some((table, name)))
    }

    pub fn identifier(&mut self, name: &str, place: &Place) {
        let mut chars = name.chars();
        let is_valid = chars.next().is_some_and(|c| c.is_ascii_alphabetic() || c == '_')
            && chars.all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_valid {
            let error = Error::usage(format!("`{name}` is not a valid name"));
            self.report(error.help("use letters, digits and `_`, and start with a letter"), place);
        }
    }

    /// Checks the name of a new param, sweep variable or metric.
    pub fn value_name(&mut self, name: &str, place: &Place) {
        self.identifier(name, place);
        if let Some((_, owner)) = RESERVED.iter().find(|(names, _)| names.contains(&name)) {
            self.refuse(format!("the name `{name}` is taken by {owner}"), place);
        }
    }

    pub fn not_a_param(&mut self, name: &str, place: &Place) {
        if let Some((written, param)) = self.recipe.params.get_key_value(name) {
            let (kind, at) = (param.kind(), written.place.location());
            let message = format!("the name `{name}` is taken by the {kind} at {at}");
            self.refuse(message, place);
        }
    }

    /// Checks what is evaluated while planning, before any step has a folder or a commit.
    pub fn before_steps<'u>(
        &mut self,
        uses: impl IntoIterator<Item = &'u Use>,
        names: &[&str],
        what: &str,
    ) {
        for used in uses {
            match &used.target {
                target if target.is_of_a_step() => {
                    let error = Error::usage(format!("{what} cannot use `{target}`"));
                    self.report(error.help("it is needed before any step has run"), &used.place);
                }
                _ => self.used(used, names),
            }
        }
    }

    /// Checks that something used exists, where `names` are in scope beside the params.
    pub fn used(&mut self, used: &Use, names: &[&str]) {
        let params = &self.recipe.params;
        let error = match &used.target {
            Ref::Name(name) if names.contains(&name.as_str()) => return,
            Ref::Name(name) if params.contains_key(name.as_str()) => return,
            Ref::Name(name) if self.is_damaged("params", name) => return,
            Ref::Name(name) if self.is_damaged("let", name) => return,
            Ref::Name(name) if NAMESPACES.contains(&name.as_str()) => {
                let error =
                    Error::usage(format!("`{name}` is a group of names, and has no value itself"));
                error.help(format!("write `{name}.NAME`"))
            }
            Ref::Name(name) => {
                let known = params.keys().map(|key| &**key).chain(names.iter().copied());
                Error::unknown("name", name, known)
            }
            Ref::Fact(name) if !facts::is_known(name) => {
                Error::unknown("fact", name, facts::names())
            }
            Ref::StepDir(name) | Ref::StepCommit(name) => {
                match (self.step_named(name, &used.place), &used.target) {
                    (Some(verb), Ref::StepDir(_)) if !verb.has_tree() => {
                        Error::usage(format!("`{name}` has no `dir`: only sources and builds do"))
                    }
                    (Some(verb), Ref::StepCommit(_)) if !matches!(verb, Verb::Clone(_)) => {
                        Error::usage(format!("`{name}` has no `commit`: only `clone` steps do"))
                    }
                    _ => return,
                }
            }
            Ref::At(..) => Error::usage("only the metrics of a derived table can use `at`"),
            Ref::StepRows(name) | Ref::StepBest(name, _) => {
                let Some(error) = self.table_mistake(name, used) else { return };
                error
            }
            _ => return,
        };
        self.report(error, &used.place);
    }

    /// What is wrong with a use of the figures of the step `name`.
    fn table_mistake(&mut self, name: &str, used: &Use) -> Option<Error> {
        if !self.step_named(name, &used.place)?.is_table() {
            return Some(Error::usage(format!("`{name}` has no rows: only tables do")));
        }
        let (heading, Ref::StepBest(_, column)) = (self.heading(name)?, &used.target) else {
            return None;
        };
        let first = heading.metrics.first()?;
        if first.better.is_none() {
            let metric = &first.name;
            let message = format!("`{name}` has no best row, as neither way of {metric} is better");
            let help = format!("write metric.{metric} = {{ better = \"higher\" }}, or \"lower\"");
            return Some(Error::usage(message).help(help));
        }
        let mut known = heading.column_names(false);
        known.retain(|name| name != "status");
        known.extend(heading.metrics.iter().map(|metric| metric.name.clone()));
        let unknown = column.as_ref().filter(|column| !known.contains(column))?;
        Some(Error::unknown("column", unknown, &known))
    }

    /// That of a table, unless a mistake that is reported elsewhere may have changed it.
    pub fn heading(&self, table: &str) -> Option<&'a Heading> {
        let behind = self.recipe.tables_behind(table).into_iter();
        let mut steps = behind.chain(self.recipe.runs_behind(table));
        self.headings.get(table).filter(|_| !steps.any(|step| self.is_damaged("step", step)))
    }

    /// The verb of the step `name`, which is reported if there is none.
    pub fn step_named(&mut self, name: &str, place: &Place) -> Option<&'a Verb> {
        let verb = self.recipe.steps.get(name).map(|step| &step.verb);
        if verb.is_none() && !self.is_damaged("step", name) {
            self.report(Error::unknown("step", name, self.recipe.steps.keys()), place);
        }
        verb
    }
}
