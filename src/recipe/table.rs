//! A recipe's tables, and the fields, keys and metrics that they have.

use std::sync::Arc;

use indexmap::IndexSet;
use itertools::Itertools;

use super::keys::{RunKeys, TableKeys};
use super::setting::{Command, Name, PatternOr};
use super::syntax::USAGE_METRICS;
use super::{Recipe, Step};
use crate::table::MATRIX_FIELDS;

#[derive(Clone, Copy)]
pub struct TableStep<'a> {
    /// Among the recipe's steps.
    pub position: usize,
    pub name: &'a Name,
    pub step: &'a Step,
    pub keys: &'a Arc<TableKeys>,
    /// Those of the step that it reads.
    pub run: &'a Arc<RunKeys>,
}

impl Recipe {
    pub fn tables(&self) -> impl Iterator<Item = TableStep<'_>> {
        self.steps.iter().enumerate().filter_map(|(position, (name, step))| {
            let (keys, run) = (step.table()?, self.steps.get(step.from.as_ref()?)?.run()?);
            Some(TableStep { position, name, step, keys, run })
        })
    }

    /// The names of its tables of both kinds.
    pub fn table_names(&self) -> impl Iterator<Item = &Name> {
        self.steps.iter().filter(|(_, step)| step.verb.is_table()).map(|(name, _)| name)
    }

    /// A table and all that it is derived from, however indirectly.
    pub fn tables_behind<'a>(&'a self, table: &'a str) -> IndexSet<&'a str> {
        let (mut found, mut next) = (IndexSet::from([table]), 0);
        while let Some(name) = found.get_index(next) {
            let derived = self.steps.get(*name).filter(|step| step.derived().is_some());
            found.extend(derived.iter().flat_map(|step| &step.needs).map(String::as_str));
            next += 1;
        }
        found
    }

    /// Whether a step, or anything that it needs or is after, uses the figures of a table.
    pub fn rests_on_figures(&self, step: &str) -> bool {
        let mut earlier = IndexSet::from([step]);
        for (name, step) in self.steps.iter().rev() {
            if earlier.contains(&**name) && !step.verb.is_table() {
                if self.uses_of(step).any(|used| used.target.table().is_some()) {
                    return true;
                }
                earlier.extend(step.needs.iter().map(String::as_str));
                earlier.extend(step.after.iter().map(|name| &**name));
            }
        }
        false
    }

    /// The run steps that give a table its figures.
    pub fn runs_behind<'a>(&'a self, table: &'a str) -> IndexSet<&'a str> {
        let steps = self.tables_behind(table).into_iter().filter_map(|name| self.steps.get(name));
        steps
            .filter(|step| step.table().is_some())
            .filter_map(|step| step.from.as_deref())
            .collect()
    }
}

impl TableKeys {
    pub fn reads_usage(&self) -> bool {
        matches!(&self.extract, PatternOr::Table(layout) if layout.usage)
    }

    /// The command that turns the output into CSV.
    pub fn command(&self) -> Option<&Command> {
        match &self.extract {
            PatternOr::Table(layout) => layout.command.as_ref(),
            PatternOr::Pattern(_) => None,
        }
    }

    /// The fields of its rows, unless only the log can tell.
    pub fn fields(&self) -> Option<Vec<&str>> {
        let mut fields: Vec<&str> = match &self.extract {
            PatternOr::Pattern(pattern) => pattern.groups().collect(),
            PatternOr::Table(layout) if layout.usage => {
                USAGE_METRICS.map(|(name, _)| name).to_vec()
            }
            PatternOr::Table(layout) if layout.matrix.is_some() => MATRIX_FIELDS.to_vec(),
            PatternOr::Table(layout) => {
                layout.columns.as_ref()?.iter().map(|name| &**name).collect()
            }
        };
        fields.extend(self.carry.iter().chain(&self.carry_back).flat_map(|each| each.groups()));
        fields.extend(self.field.keys().map(|name| &**name));
        Some(fields)
    }

    /// The names of its metrics: those declared, else the fields with no other job.
    pub fn metric_names<'a>(&'a self, step: &'a Step) -> Vec<&'a str> {
        if !self.columns.metric.is_empty() {
            return self.columns.metric.keys().map(|name| &**name).collect();
        }
        let keys = self.keys.iter().chain(&self.elapsed).map(|key| &**key);
        let taken = Vec::from_iter(keys.chain(step.variable_names()));
        let is_free =
            |name: &&str| !taken.contains(name) && *name != "unit" && !name.ends_with("_unit");
        self.fields().into_iter().flatten().filter(is_free).unique().collect()
    }
}
