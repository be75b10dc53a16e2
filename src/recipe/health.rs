//! `[check.NAME]` tables: their keys, their mistakes, and the checks that a run applies.

use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use miette::NamedSource;
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::setting::Name;
use super::{Recipe, builtin, reading};
use crate::error::{Error, Place, Result};
use crate::machine::facts;
use crate::model::{Check, CheckSeverity, MINUTES, RISE, Subject};
use crate::template::{self, Expression, Ref, Scope, Template, Use};

/// A table with the name of a built-in check changes only the keys that it has.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table with `assert`")]
pub struct CheckTable {
    /// What is checked: each GPU, each network port, or each Xid in the kernel log. Absent for the host.
    each: Option<Subject>,
    /// An expression. Unless it is true, the check does not apply.
    when: Option<Name>,
    /// Judge only readings that were taken while the GPU was busy.
    under_load: Option<bool>,
    /// An expression over the readings, facts and params that must be true.
    assert: Option<Name>,
    /// In place of `assert`: one that must not be true. With a missing value it is not checked.
    fail_if: Option<Name>,
    /// How bad a miss is. Defaults to a fault, which exits 3.
    severity: Option<CheckSeverity>,
    /// What was seen. Defaults to the readings that `assert` uses.
    evidence: Option<Name>,
    /// What is likely to be wrong.
    cause: Option<Name>,
    /// What to do about it.
    action: Option<Name>,
    /// A miss would explain a slow figure on the same part, so the two are one finding.
    can_slow: Option<bool>,
    /// A miss explains no figure of a table whose name, as RECIPE.STEP, has one of these words.
    cannot_slow: Option<Vec<String>>,
}

pub type CheckTables = IndexMap<Name, CheckTable>;

static BUILT_IN: LazyLock<CheckTables> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct HealthFile {
        check: CheckTables,
    }
    let mut tables = CheckTables::new();
    for (name, text) in builtin::health_files() {
        let source = Arc::new(NamedSource::new(name, text.to_owned()));
        let file: Result<HealthFile, _> = reading::one_recipe(|| {
            reading::add_source(&source, name.as_ref());
            toml::from_str(text)
        });
        tables.extend(file.expect("the built-in checks are valid").check);
    }
    tables
});

impl CheckTable {
    /// With the keys of the built-in check of this name, if there is one.
    fn completed(self, name: &Name) -> CheckTable {
        let mut old = BUILT_IN.get(name).cloned().unwrap_or_default();
        if self.assert.is_some() || self.fail_if.is_some() {
            (old.assert, old.fail_if) = (None, None);
        }
        CheckTable {
            each: self.each.or(old.each),
            when: self.when.or(old.when),
            under_load: self.under_load.or(old.under_load),
            assert: self.assert.or(old.assert),
            fail_if: self.fail_if.or(old.fail_if),
            severity: self.severity.or(old.severity),
            evidence: self.evidence.or(old.evidence),
            cause: self.cause.or(old.cause),
            action: self.action.or(old.action),
            can_slow: self.can_slow.or(old.can_slow),
            cannot_slow: self.cannot_slow.or(old.cannot_slow),
        }
    }

    fn texts(&self) -> impl Iterator<Item = &Name> {
        let expressions = [&self.when, &self.assert, &self.fail_if];
        expressions.into_iter().chain([&self.evidence, &self.cause, &self.action]).flatten()
    }

    fn uses(&self) -> Result<Vec<Use>> {
        let mut uses = Vec::new();
        for test in [&self.when, &self.assert, &self.fail_if].into_iter().flatten() {
            uses.extend_from_slice(Expression::parse(test, &test.place)?.uses());
        }
        for text in [&self.evidence, &self.cause, &self.action].into_iter().flatten() {
            uses.extend_from_slice(Template::parse(text, &text.place)?.uses());
        }
        Ok(uses)
    }

    fn verify(&self, name: &Name, params: &[&str]) -> Result<()> {
        let subject = self.each.unwrap_or_default();
        if self.assert.is_some() && self.fail_if.is_some() {
            return Err(Error::usage("a check has `assert` or `fail_if`, not both").at(&name.place));
        } else if self.assert.is_none() && self.fail_if.is_none() {
            let error = Error::unknown("built-in check", name, BUILT_IN.keys());
            return Err(error.during("a new check needs `assert` or `fail_if`").at(&name.place));
        }
        if self.under_load == Some(true) && subject != Subject::Gpu {
            return Err(Error::usage("`under_load` needs each = \"gpu\"").at(&name.place));
        }
        if let Some(text) = self.texts().find(|text| template::looks_at_machine(text)) {
            let error = Error::usage("a check is judged from the record, and cannot look at files");
            return Err(error.help("give that a name in [let], and use the name").at(&text.place));
        }
        let groups = subject.groups();
        let mut names: Vec<&str> = groups.keys().map(String::as_str).collect();
        names.extend([RISE, MINUTES].iter().chain(params));
        for used in self.uses()? {
            let error = match &used.target {
                Ref::Name(name) if !names.contains(&name.as_str()) => {
                    Error::unknown("name", name, &names)
                }
                Ref::Fact(name) if !facts::is_known(name) => {
                    Error::unknown("fact", name, facts::names())
                }
                Ref::Name(_) | Ref::Fact(_) | Ref::Env(_) => continue,
                other => Error::usage(format!("a check cannot use `{other}`")),
            };
            return Err(error.at(&used.place));
        }
        for text in self.texts() {
            for reading in dotted_names(text) {
                let own = reading.strip_prefix("rise.").unwrap_or(reading);
                let (group, field) = own.split_once('.').unwrap_or((own, ""));
                let fields = groups.get(group).filter(|_| !params.contains(&group));
                if let Some(fields) = fields.filter(|all| all.iter().all(|known| known != field)) {
                    let known = fields.iter().map(|field| format!("{group}.{field}"));
                    return Err(Error::unknown("reading", own, known).at(&text.place));
                }
            }
        }
        Ok(())
    }

    fn stored(&self, name: &str) -> Check {
        let text = |key: &Option<Name>| key.as_ref().map(|name| name.text.clone());
        Check {
            name: name.to_owned(),
            each: self.each.unwrap_or_default(),
            when: text(&self.when),
            under_load: self.under_load.unwrap_or_default(),
            assert: text(&self.assert).unwrap_or_default(),
            fail_if: text(&self.fail_if),
            severity: self.severity.unwrap_or_default(),
            evidence: text(&self.evidence),
            cause: text(&self.cause),
            action: text(&self.action),
            can_slow: self.can_slow.unwrap_or_default(),
            cannot_slow: self.cannot_slow.clone().unwrap_or_default(),
            ..Check::default()
        }
    }
}

/// The names such as `pcie.width` or `rise.ecc.corrected` in an expression's text.
pub fn dotted_names(text: &str) -> impl Iterator<Item = &str> {
    static DOTTED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[a-z_][a-z0-9_]*(\.[a-z_][a-z0-9_]*)+").expect("the pattern is valid")
    });
    DOTTED.find_iter(text).map(|found| found.as_str())
}

/// A table that has lost a key to another mistake is not `is_whole`, and needs no second report.
pub(super) fn mistakes(recipe: &Recipe, is_whole: impl Fn(&str) -> bool) -> Vec<Error> {
    let params: Vec<&str> = recipe.params.keys().map(|name| &**name).collect();
    let whole = recipe.checks.iter().filter(|(name, _)| is_whole(name));
    let verified = whole.map(|(name, own)| own.clone().completed(name).verify(name, &params));
    verified.filter_map(Result::err).collect()
}

pub fn built_in_checks() -> Vec<Check> {
    BUILT_IN.iter().map(|(name, table)| table.stored(name)).collect()
}

/// A recipe's own checks, with the values that `scope` gives to the params and variables in them.
pub fn own_checks(recipe: &Recipe, scope: Scope) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    for (name, own) in &recipe.checks {
        let mut constants = IndexMap::new();
        // Only its own keys see its params, which may have the name of a group of readings.
        for used in own.uses()? {
            let is_param = used.target.name().is_some_and(|name| recipe.params.contains_key(name));
            if is_param || matches!(used.target, Ref::Env(_)) {
                let value = scope(&used.target)?;
                let value = if value.is_undefined() { ().into() } else { value };
                constants.insert(used.target.to_string(), value);
            }
        }
        checks.push(Check { is_gate: true, constants, ..own.clone().completed(name).stored(name) });
    }
    Ok(checks)
}

/// The check that `--assert` adds.
pub fn assertion(expression: &str) -> Result<Check> {
    let name = Name { text: expression.to_owned(), place: Place::whole("--assert", expression) };
    let table = CheckTable { assert: Some(name.clone()), ..CheckTable::default() };
    table.verify(&name, &[])?;
    if let Some(used) = table.uses()?.iter().find(|used| matches!(used.target, Ref::Env(_))) {
        return Err(Error::usage("--assert can use only facts").at(&used.place));
    }
    Ok(Check { is_gate: true, ..table.stored(&format!("--assert {expression}")) })
}
