//! Finds the secrets that stand in a recipe's own text.

use itertools::Itertools;

/// The keys that hold a command, or some of its words.
const COMMANDS: [&str; 10] =
    ["run", "build", "serve", "prepare", "cleanup", "setup", "command", "make", "cmake", "args"];

/// Takes note of the secrets that are written out in a recipe, also in steps that will not run.
pub fn learn_from_recipe(text: &str) {
    if let Ok(table) = text.parse::<toml::Table>() {
        learn_from_table(&table, None);
    }
}

/// `names` is the key of the table that names values, if this is one or lies in one.
fn learn_from_table(table: &toml::Table, names: Option<&str>) {
    for (key, value) in table {
        let default = value.get("default").filter(|_| names == Some("params"));
        match (default.unwrap_or(value), names) {
            (toml::Value::String(text), Some(_)) => {
                let is_literal = !text.contains("{{") && !text.contains("{%");
                let is_certain = is_literal && !super::declared::is_plain_setting(key, text);
                super::learn(if is_certain { key } else { "" }, text);
            }
            (toml::Value::String(text), None) if COMMANDS.contains(&key.as_str()) => {
                super::learn("", text);
            }
            (toml::Value::Array(words), None) if COMMANDS.contains(&key.as_str()) => {
                super::learn("", &words.iter().filter_map(toml::Value::as_str).join(" "));
            }
            (toml::Value::Table(inner), None) => {
                let is_of_names = ["env", "params", "set"].contains(&key.as_str());
                learn_from_table(inner, is_of_names.then_some(key));
            }
            _ => {}
        }
    }
}
