//! What recipes say about their params, which counts for more than what a name suggests.

use std::sync::RwLock;

use super::names;

enum Declared {
    /// The name of a param with `secret = true`.
    Secret(String),
    /// The name and value of a param with `secret = false`.
    Public(String, String),
    /// The name and value of a default or choice that only looks like a secret.
    Setting(String, String),
}

static DECLARED: RwLock<Vec<Declared>> = RwLock::new(Vec::new());

pub fn declare_secret(name: &str) {
    DECLARED.write().unwrap().push(Declared::Secret(name.to_owned()));
}

pub(super) fn declare_public(name: &str, value: &str) {
    DECLARED.write().unwrap().push(Declared::Public(name.to_owned(), value.to_owned()));
}

/// Takes note of a param's default or choice that is written out in its recipe.
pub fn learn_written(name: &str, value: &str) {
    if is_secret(name, value) && is_plain_setting(name, value) {
        DECLARED.write().unwrap().push(Declared::Setting(name.to_owned(), value.to_owned()));
    }
}

/// The name may have its recipe before it, as in `--set RECIPE.NAME=VALUE`.
fn is_declared_secret(name: &str) -> bool {
    let name = name.rsplit('.').next().unwrap_or(name);
    DECLARED.read().unwrap().iter().any(|it| matches!(it, Declared::Secret(own) if own == name))
}

/// Whether a param with `secret = false` has this value. Under another name than the param's, it is
/// still a secret if that name or the value leaves no doubt.
pub(super) fn is_declared_public(name: &str, value: &str) -> bool {
    let is_it = |declared: &Declared| match declared {
        Declared::Public(own_name, own_value) if own_value == value => {
            own_name.eq_ignore_ascii_case(name) || names::is_plain_setting(name, value)
        }
        _ => false,
    };
    !is_declared_secret(name) && DECLARED.read().unwrap().iter().any(is_it)
}

/// Whether a variable or param holds a secret.
pub fn is_secret(name: &str, value: &str) -> bool {
    let is_setting = |declared: &Declared| match declared {
        Declared::Setting(own_name, own_value) => own_name == name && own_value == value,
        _ => false,
    };
    if is_declared_secret(name) {
        return true;
    }
    names::suggests_secret(name, value)
        && !is_declared_public(name, value)
        && !DECLARED.read().unwrap().iter().any(is_setting)
}

pub(super) fn is_plain_setting(name: &str, value: &str) -> bool {
    !is_declared_secret(name) && names::is_plain_setting(name, value)
}
