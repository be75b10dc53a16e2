//! What recipes say about their params, which counts for more than what a name suggests.

use std::sync::RwLock;

use super::names;

/// The names of the params with `secret = true`.
static SECRET: RwLock<Vec<String>> = RwLock::new(Vec::new());
/// The name and value of each param with `secret = false`.
static PUBLIC: RwLock<Vec<(String, String)>> = RwLock::new(Vec::new());
/// The name and value of each default or choice that only looks like a secret.
static SETTINGS: RwLock<Vec<(String, String)>> = RwLock::new(Vec::new());

pub fn declare_secret(name: &str) {
    SECRET.write().unwrap().push(name.to_owned());
}

pub(super) fn declare_public(name: &str, value: &str) {
    PUBLIC.write().unwrap().push((name.to_owned(), value.to_owned()));
}

/// Takes note of a param's default or choice that is written out in its recipe.
pub fn learn_written(name: &str, value: &str) {
    if is_secret(name, value) && is_plain_setting(name, value) {
        SETTINGS.write().unwrap().push((name.to_owned(), value.to_owned()));
    }
}

/// The name may have its recipe before it, as in `--set RECIPE.NAME=VALUE`.
fn is_declared_secret(name: &str) -> bool {
    let name = name.rsplit('.').next().unwrap_or(name);
    SECRET.read().unwrap().iter().any(|own| own == name)
}

/// Whether a param with `secret = false` has this value. Under another name than the param's, it is
/// still a secret if that name or the value leaves no doubt.
pub(super) fn is_declared_public(name: &str, value: &str) -> bool {
    let is_it = |(own_name, own_value): &(String, String)| {
        own_value == value
            && (own_name.eq_ignore_ascii_case(name) || names::is_plain_setting(name, value))
    };
    !is_declared_secret(name) && PUBLIC.read().unwrap().iter().any(is_it)
}

/// Whether a variable or param holds a secret.
pub fn is_secret(name: &str, value: &str) -> bool {
    if is_declared_secret(name) {
        return true;
    }
    names::suggests_secret(name, value)
        && !is_declared_public(name, value)
        && !SETTINGS.read().unwrap().contains(&(name.to_owned(), value.to_owned()))
}

pub(super) fn is_plain_setting(name: &str, value: &str) -> bool {
    !is_declared_secret(name) && names::is_plain_setting(name, value)
}
