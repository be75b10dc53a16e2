//! One line of a `[spec]`.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Field, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Requirement {
    pub field: String,
    pub relation: Relation,
    /// It is met if the relation holds with any of these.
    pub values: Vec<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    Is,
    AtLeast,
    AtMost,
    Above,
    Below,
}

impl Relation {
    /// Each with its sign, a longer sign before the one that it starts with.
    pub const SIGNS: [(&str, Relation); 4] = [
        (">=", Relation::AtLeast),
        ("<=", Relation::AtMost),
        (">", Relation::Above),
        ("<", Relation::Below),
    ];
}

impl Requirement {
    pub fn is_met_by(&self, field: &Field, own: &Value) -> bool {
        self.values.iter().any(|wanted| {
            // A limit is meant as it is written, with no tolerance.
            let order = own.order(wanted);
            match self.relation {
                Relation::Is => field.compare(own, wanted).is_eq(),
                Relation::AtLeast => order.is_ge(),
                Relation::AtMost => order.is_le(),
                Relation::Above => order.is_gt(),
                Relation::Below => order.is_lt(),
            }
        })
    }

    /// `at least 570.124.06`
    pub fn wanted(&self, field: &Field) -> String {
        let start = match self.relation {
            Relation::Is => "",
            Relation::AtLeast => "at least ",
            Relation::AtMost => "at most ",
            Relation::Above => "above ",
            Relation::Below => "below ",
        };
        format!("{start}{}", self.values.iter().map(|value| field.show(value)).join(" or "))
    }
}
