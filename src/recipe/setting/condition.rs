//! The conditions of `requires` and `verify`.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::{Setting, Shape, expression, placed};
use crate::error::{Error, Place, Result};
use crate::model::{Diagnosis, Judged};
use crate::recipe::reading::note_mistake;
use crate::template::{Expression, Scope, Use};

/// What must be true, or must not be, and what to say otherwise.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConditionTable {
    /// An expression. Where it is false, the condition does not apply.
    when: Option<Expression>,
    /// An expression that must be true. With a missing value it is not.
    test: Option<Expression>,
    /// An expression that must not be true. With a missing value it is reported as not checked.
    fail_if: Option<Expression>,
    /// What the user is told of a miss. Defaults to the expression and its values.
    message: Option<Setting<String>>,
}

/// What each row must satisfy, and what a miss means.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VerifyTable {
    /// An expression. Where it is false, the condition does not apply.
    when: Option<Expression>,
    /// An expression that must be true. With a missing value it is not.
    test: Option<Expression>,
    /// An expression that must not be true. With a missing value it is reported as not checked.
    fail_if: Option<Expression>,
    /// What the user is told of a miss. Defaults to the expression and its values.
    message: Option<Setting<String>>,
    /// What to do about a miss.
    action: Option<Setting<String>>,
    /// A miss shows a defect of the part, which a later execution that goes well does not clear.
    #[serde(default)]
    lasting: bool,
    /// The UUID of the GPU at fault, for a step that uses several.
    gpu: Option<Setting<String>>,
}

/// An expression that must be true, written alone, or a [`ConditionTable`].
#[derive(Clone)]
pub struct Condition {
    when: Option<Expression>,
    expression: Expression,
    /// The expression is a `fail_if`.
    is_failure: bool,
    message: Option<Setting<String>>,
}

impl Condition {
    fn plain(test: Expression) -> Condition {
        Condition { when: None, expression: test, is_failure: false, message: None }
    }

    fn new(table: ConditionTable, place: &Place) -> Result<Condition> {
        let question = |it: Expression| Expression::parse_question(&it.source, &it.place);
        let (expression, is_failure) = match (table.test, table.fail_if) {
            (Some(test), None) => (test, false),
            (None, Some(failure)) => (question(failure)?, true),
            _ => return Err(Error::usage("this needs either `test` or `fail_if`").at(place)),
        };
        let when = table.when.map(question).transpose()?;
        Ok(Condition { when, expression, is_failure, message: table.message })
    }

    pub fn uses(&self) -> impl Iterator<Item = &Use> {
        let expressions = self.when.iter().chain([&self.expression]).flat_map(Expression::uses);
        expressions.chain(self.message.iter().flat_map(|message| message.0.uses()))
    }

    /// With what to say of a miss.
    fn judge(&self, scope: Scope) -> Result<Judged<String>> {
        if let Some(when) = &self.when {
            match when.eval(scope)? {
                open if open.is_none() => return Ok(self.not_checked(when, scope)),
                applies if !applies.is_true() => return Ok(Judged::Holds),
                _ => {}
            }
        }
        let value = self.expression.eval(scope)?;
        Ok(if self.is_failure && value.is_none() {
            self.not_checked(&self.expression, scope)
        } else if value.is_true() == self.is_failure {
            Judged::Missed(self.explain(scope))
        } else {
            Judged::Holds
        })
    }

    /// `open` is the expression that a missing value leaves open.
    fn not_checked(&self, open: &Expression, scope: Scope) -> Judged<String> {
        let mut names = open.uses().iter().map(|used| &used.target);
        let cause = match names.find(|name| scope(name).is_ok_and(|value| value.is_none())) {
            Some(name) => format!("{name} has no value"),
            None => "a value is missing".to_owned(),
        };
        let source = self.expression.source.split_whitespace().join(" ");
        Judged::NotChecked(format!("not checked: `{source}`, as {cause}"))
    }

    fn explain(&self, scope: Scope) -> String {
        // The message may use a value that is missing, which is then why the test is not true.
        if let Some(Ok(message)) = self.message.as_ref().map(|message| message.get(scope)) {
            return message.split_whitespace().join(" ");
        }
        let (start, first_link) =
            if self.is_failure { ("it fails if", "and") } else { ("it needs", "but") };
        let mut message = format!("{start} {}", self.expression.source);
        for (index, used) in self.expression.uses().iter().enumerate() {
            let link = if index == 0 { first_link } else { "and" };
            message += &match scope(&used.target) {
                Ok(value) if !value.is_none() && !value.is_undefined() => {
                    format!(", {link} {} is {value}", used.target)
                }
                _ => format!(", {link} {} has no value", used.target),
            };
        }
        message
    }

    /// Fails with exit 4 on a miss. It gives what to say if the condition could not be checked.
    pub fn require(&self, scope: Scope) -> Result<Option<String>> {
        match self.judge(scope)? {
            Judged::Holds => Ok(None),
            Judged::NotChecked(note) => Ok(Some(note)),
            // The recipe's own words need no excerpt of the expression.
            Judged::Missed(message) if self.message.is_some() => Err(Error::lacking(message)),
            Judged::Missed(message) => Err(Error::lacking(message).at(&self.expression.place)),
        }
    }
}

impl<'de> Deserialize<'de> for Condition {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Condition, D::Error> {
        match placed(input)? {
            (Shape::Table(table), place) => Condition::new(table, &place).map_err(note_mistake),
            (shape, place) => expression(shape, &place).map(Condition::plain),
        }
    }
}

/// A condition for each row, with what the recipe knows of a miss.
#[derive(Clone)]
pub struct Verification {
    condition: Condition,
    action: Option<Setting<String>>,
    is_lasting: bool,
    gpu: Option<Setting<String>>,
}

impl Verification {
    pub fn uses(&self) -> impl Iterator<Item = &Use> {
        let templates = self.action.iter().chain(&self.gpu);
        self.condition.uses().chain(templates.flat_map(|template| template.0.uses()))
    }

    pub fn judge(&self, scope: Scope) -> Result<Judged<(String, Diagnosis)>> {
        let message = match self.condition.judge(scope)? {
            Judged::Holds => return Ok(Judged::Holds),
            Judged::NotChecked(note) => return Ok(Judged::NotChecked(note)),
            Judged::Missed(message) => message,
        };
        // A value that these lack must not hide the miss itself.
        let fill = |template: &Option<Setting<String>>| {
            template.as_ref()?.get(scope).ok().filter(|text| !text.is_empty())
        };
        let diagnosis = Diagnosis {
            action: fill(&self.action),
            is_lasting: self.is_lasting,
            gpu: fill(&self.gpu),
            stalled: Vec::new(),
        };
        Ok(Judged::Missed((message, diagnosis)))
    }
}

impl<'de> Deserialize<'de> for Verification {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Verification, D::Error> {
        Ok(match placed(input)? {
            (Shape::Table(table), place) => {
                let VerifyTable { when, test, fail_if, message, action, lasting, gpu } = table;
                let condition = ConditionTable { when, test, fail_if, message };
                let condition = Condition::new(condition, &place).map_err(note_mistake)?;
                Verification { condition, action, is_lasting: lasting, gpu }
            }
            (shape, place) => {
                let condition = Condition::plain(expression(shape, &place)?);
                Verification { condition, action: None, is_lasting: false, gpu: None }
            }
        })
    }
}
