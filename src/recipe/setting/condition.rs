//! The conditions of `requires` and `verify`.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::{Setting, Shape, expression, placed};
use crate::error::{Error, Result};
use crate::model::Diagnosis;
use crate::template::{Expression, Scope, Use};

/// An expression that must be true, and what to say if it is not.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConditionTable {
    /// The expression.
    pub test: Expression,
    /// What the user is told if it is false.
    pub message: Setting<String>,
}

/// An expression that each row must satisfy, and what a miss means.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VerifyTable {
    /// The expression.
    pub test: Expression,
    /// What the user is told if it is false.
    pub message: Setting<String>,
    /// What to do about a miss.
    pub action: Option<Setting<String>>,
    /// A miss shows a defect of the part, which a later execution that goes well does not clear.
    #[serde(default)]
    pub lasting: bool,
    /// The UUID of the GPU at fault, for a step that uses several.
    pub gpu: Option<Setting<String>>,
}

/// An expression that must be true, written alone or as `{ test, message }`.
#[derive(Clone)]
pub struct Condition {
    pub test: Expression,
    pub message: Option<Setting<String>>,
}

impl Condition {
    pub fn uses(&self) -> impl Iterator<Item = &Use> {
        self.test.uses().iter().chain(self.message.iter().flat_map(|message| message.0.uses()))
    }

    /// What to say of it if it is false, or None if it holds.
    pub fn miss(&self, scope: Scope) -> Result<Option<String>> {
        if self.test.holds(scope)? {
            return Ok(None);
        }
        // The message may use a value that is missing, which is then why the test is not true.
        if let Some(Ok(message)) = self.message.as_ref().map(|message| message.get(scope)) {
            return Ok(Some(message.split_whitespace().collect::<Vec<_>>().join(" ")));
        }
        let mut message = format!("it needs {}", self.test.source);
        for (index, used) in self.test.uses().iter().enumerate() {
            let link = if index == 0 { "but" } else { "and" };
            message += &match scope(&used.target) {
                Ok(value) if !value.is_none() && !value.is_undefined() => {
                    format!(", {link} {} is {value}", used.target)
                }
                _ => format!(", {link} {} has no value", used.target),
            };
        }
        Ok(Some(message))
    }

    /// Fails with exit 4 if it is false.
    pub fn require(&self, scope: Scope) -> Result<()> {
        match self.miss(scope)? {
            // The recipe's own words need no excerpt of the expression.
            Some(message) if self.message.is_some() => Err(Error::lacking(message)),
            Some(message) => Err(Error::lacking(message).at(&self.test.place)),
            None => Ok(()),
        }
    }
}

impl<'de> Deserialize<'de> for Condition {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Condition, D::Error> {
        match placed::<Shape<ConditionTable>, D>(input)? {
            (Shape::Table(ConditionTable { test, message }), _) => {
                Ok(Condition { test, message: Some(message) })
            }
            (shape, place) => Ok(Condition { test: expression(shape, &place)?, message: None }),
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

    /// What to say of it if it is false, or None if it holds.
    pub fn miss(&self, scope: Scope) -> Result<Option<(String, Diagnosis)>> {
        let Some(message) = self.condition.miss(scope)? else { return Ok(None) };
        // A value that these lack must not hide the miss itself.
        let fill = |template: &Option<Setting<String>>| {
            template.as_ref()?.get(scope).ok().filter(|text| !text.is_empty())
        };
        let diagnosis = Diagnosis {
            action: fill(&self.action),
            is_lasting: self.is_lasting,
            gpu: fill(&self.gpu),
        };
        Ok(Some((message, diagnosis)))
    }
}

impl<'de> Deserialize<'de> for Verification {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Verification, D::Error> {
        Ok(match placed(input)? {
            (Shape::Table(VerifyTable { test, message, action, lasting, gpu }), _) => {
                let condition = Condition { test, message: Some(message) };
                Verification { condition, action, is_lasting: lasting, gpu }
            }
            (shape, place) => {
                let condition = Condition { test: expression(shape, &place)?, message: None };
                Verification { condition, action: None, is_lasting: false, gpu: None }
            }
        })
    }
}
