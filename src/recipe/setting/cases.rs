//! A value that is chosen from a list of cases.

use indexmap::IndexMap;
use schemars::JsonSchema;

use super::{Dynamic, Name};
use crate::error::{Error, Result};
use crate::recipe::reading::note_uses;
use crate::template::{self, Expression, Scope, Use, Value};

/// A value, and where it applies.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Case {
    /// An expression. A case without one always applies.
    when: Option<Expression>,
    /// The value in this case.
    value: Dynamic,
}

/// A value that depends on conditions.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct CaseTable {
    /// The first that applies gives the value. If none does, the value is missing.
    #[allow(dead_code, reason = "the type is only for the schema")]
    cases: Vec<Case>,
}

impl Case {
    pub(super) fn uses(&self) -> impl Iterator<Item = &Use> {
        self.when.iter().flat_map(Expression::uses).chain(self.value.uses())
    }

    pub(super) fn asks_software(&self) -> bool {
        self.when.as_ref().is_some_and(|when| when.asks_software) || self.value.asks_software()
    }
}

pub(super) fn choose(cases: &[Case], scope: Scope) -> Result<Value> {
    for Case { when, value } in cases {
        if template::unmet(when, scope)?.is_none() {
            return value.value(scope);
        }
    }
    Ok(().into())
}

/// The list of a table that has only the key `cases`, unless that is plain data.
pub(super) fn list_in(table: &IndexMap<Name, Dynamic>) -> Option<&Dynamic> {
    let list = table.get("cases").filter(|_| table.len() == 1)?;
    let Dynamic::List(items, _) = list else { return None };
    let is_case = |item: &Dynamic| match item {
        Dynamic::Table(entries, _) => entries.contains_key("when") || entries.contains_key("value"),
        _ => false,
    };
    items.iter().any(is_case).then_some(list)
}

pub fn read(list: &Dynamic) -> Result<Dynamic> {
    let Dynamic::List(items, place) = list else {
        return Err(Error::usage("expected a list of cases").at(list.place()));
    };
    let mut cases: Vec<Case> = Vec::new();
    for item in items {
        if cases.last().is_some_and(|last| last.when.is_none()) {
            let error = Error::usage("this case never applies, as the one before has no `when`");
            return Err(error.at(item.place()));
        }
        cases.push(read_case(item)?);
    }
    Ok(Dynamic::Cases(cases, place.clone()))
}

fn read_case(item: &Dynamic) -> Result<Case> {
    let wrong = || Error::usage("expected a case such as { when = \"...\", value = 1 }");
    let Dynamic::Table(entries, _) = item else { return Err(wrong().at(item.place())) };
    let (mut when, mut value) = (None, None);
    for (key, entry) in entries.iter() {
        match &**key {
            "when" => when = Some(expression_in(entry)?),
            "value" => value = Some(entry.clone()),
            other => return Err(Error::unknown("key", other, ["when", "value"]).at(&key.place)),
        }
    }
    Ok(Case { when, value: value.ok_or_else(|| wrong().at(item.place()))? })
}

/// The expression in a value that has been read as a template.
pub(super) fn expression_in(entry: &Dynamic) -> Result<Expression> {
    let expression = Expression::parse(&plain_text(entry)?, entry.place())?;
    note_uses(expression.uses());
    Ok(expression)
}

pub(super) fn plain_text(entry: &Dynamic) -> Result<String> {
    let text = entry.fixed().and_then(|value| template::word(&value).ok());
    text.ok_or_else(|| Error::usage("expected plain text, without `{{ }}`").at(entry.place()))
}
