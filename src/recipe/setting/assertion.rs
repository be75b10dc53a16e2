//! The entries of a table's `assert`.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::{Name, Shape, expression, placed};
use crate::model::{Assert, AssertSeverity};
use crate::recipe::reading::{note_mistake, note_uses};
use crate::template::{Expression, Template, Use};

/// An expression that each summary row must satisfy, and what a miss means.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AssertTable {
    /// The expression.
    pub test: Expression,
    /// A `fault`, which is the default, exits 3. A miss that is only `suspect` exits 5.
    #[serde(default)]
    pub severity: AssertSeverity,
    /// What the gate is called, such as "at least 70% of the peak". Defaults to the expression.
    pub title: Option<Name>,
    /// What the user is told if it is false. Defaults to the values that it uses.
    pub message: Option<Name>,
    /// What to do about a miss.
    pub action: Option<Name>,
}

/// An expression, written alone or as `{ test, severity, title, message, action }`. It is judged from the
/// record, so only its text is kept.
pub struct Assertion {
    pub stored: Assert,
    /// What its expression and its templates use.
    pub uses: Vec<Use>,
}

impl<'de> Deserialize<'de> for Assertion {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Assertion, D::Error> {
        let AssertTable { test, severity, title, message, action } = match placed(input)? {
            (Shape::Table(table), _) => table,
            (shape, place) => AssertTable {
                test: expression(shape, &place)?,
                severity: Default::default(),
                title: None,
                message: None,
                action: None,
            },
        };
        let mut uses = test.uses().to_vec();
        for text in title.iter().chain(&message).chain(&action) {
            let template = Template::parse(text, &text.place).map_err(note_mistake)?;
            note_uses(template.uses());
            uses.extend_from_slice(template.uses());
        }
        let stored = Assert {
            test: test.source.to_string(),
            severity,
            title: title.map(|title| title.text),
            message: message.map(|message| message.text),
            action: action.map(|action| action.text),
        };
        Ok(Assertion { stored, uses })
    }
}
