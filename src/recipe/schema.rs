//! The JSON schema of a recipe file.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::setting::*;
use super::syntax;
use crate::table::Pattern;
use crate::template::Expression;

pub fn schema() -> String {
    // TOML has no null, and doc comments are wrapped.
    let tidy = RecursiveTransform(|schema: &mut Schema| {
        schema.remove("default");
        if let Some(serde_json::Value::Array(types)) = schema.get_mut("type") {
            types.retain(|name| name != "null");
        }
        if let Some(serde_json::Value::Array(options)) = schema.get_mut("anyOf") {
            options.retain(|option| option["type"] != "null");
        }
        if let Some(serde_json::Value::String(text)) = schema.get_mut("description") {
            *text = text.replace('\n', " ");
        }
    });
    let generator = SchemaSettings::draft07().with_transform(tidy).into_generator();
    format!("{:#}\n", generator.into_root_schema_for::<syntax::File>().as_value())
}

fn expression_or<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({ "anyOf": [{ "type": ["string", "boolean"] }, generator.subschema_for::<T>()] })
}

macro_rules! inline_schema {
    ($kind:ty $(where $parameter:ident: $bound:path)?, |$generator:pat_param| $schema:expr) => {
        impl$(<$parameter: $bound>)? JsonSchema for $kind {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

inline_schema!(Name, |_| json_schema!({ "type": "string" }));
inline_schema!(Pattern, |_| json_schema!({ "type": "string" }));
inline_schema!(Expression, |_| json_schema!({ "type": ["string", "boolean"] }));
inline_schema!(Command, |_| json_schema!({ "type": ["string", "array"] }));
inline_schema!(Dynamic, |_| json_schema!({
    "type": ["string", "number", "boolean", "array", "object"]
}));
inline_schema!(Setting<T> where T: FromValue, |_| json_schema!({ "type": T::TYPES }));
inline_schema!(Using<T> where T: JsonSchema, |generator| generator.subschema_for::<T>());
inline_schema!(OrTable<T> where T: JsonSchema, |generator| json_schema!({
    "anyOf": [{ "type": ["string", "number", "boolean", "array"] }, generator.subschema_for::<T>()]
}));
inline_schema!(PatternOr<T> where T: JsonSchema, |generator| json_schema!({
    "anyOf": [{ "type": "string" }, generator.subschema_for::<T>()]
}));
inline_schema!(Condition, |generator| expression_or::<syntax::ConditionTable>(generator));
inline_schema!(Verification, |generator| expression_or::<syntax::VerifyTable>(generator));
inline_schema!(Assertion, |generator| expression_or::<syntax::AssertTable>(generator));
inline_schema!(Reference, |_| json_schema!({
    "type": "object",
    "properties": {
        "when": {
            "description": "An expression over facts and params: where the figures apply.",
            "type": "string"
        },
        "where": {
            "description": "An expression over the keys: the rows that the figures are for.",
            "type": "string"
        },
        "source": { "description": "Where the figures come from.", "type": "string" },
        "rows": {
            "description": "Figures for several rows, each a table of keys and metrics.",
            "type": "array",
            "items": { "type": "object" }
        }
    },
    "additionalProperties": {
        "description": "The figure for the metric of this name, or the value of a key.",
        "type": ["number", "string"]
    }
}));
