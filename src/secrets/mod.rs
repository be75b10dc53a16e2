//! Keeps tokens, passwords and the credentials in URLs out of records and messages.

mod finder;
mod names;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{LazyLock, OnceLock, RwLock};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use finder::Finder;

pub const MASK: &str = "***";

/// The secret values that this process has come across.
#[derive(Default)]
struct Known {
    values: Vec<String>,
    all: OnceLock<Option<Finder>>,
    distinctive: OnceLock<Option<Finder>>,
}

static KNOWN: LazyLock<RwLock<Known>> = LazyLock::new(|| {
    let mut known = Known::default();
    for (name, value) in std::env::vars_os() {
        known.add(&name.to_string_lossy(), &value.to_string_lossy());
    }
    RwLock::new(known)
});

/// The names and values of params that only look like secrets.
static SETTINGS: RwLock<Vec<(String, String)>> = RwLock::new(Vec::new());

/// Whether a variable or param holds a secret.
pub fn is_secret(name: &str, value: &str) -> bool {
    let is_it = |(own_name, own_value): &(String, String)| own_name == name && own_value == value;
    names::suggests_secret(name, value) && !SETTINGS.read().unwrap().iter().any(is_it)
}

/// Takes note of a param's default or choice that is written out in its recipe.
pub fn learn_written(name: &str, value: &str) {
    if is_secret(name, value) && names::is_plain_setting(name, value) {
        SETTINGS.write().unwrap().push((name.to_owned(), value.to_owned()));
    }
}

impl Known {
    fn add(&mut self, name: &str, value: &str) {
        for range in credentials(value) {
            let credential = value[range].trim_end_matches('@');
            let secret = credential.split_once(':').map_or(credential, |(_, password)| password);
            // In a script, this is only the name of the variable that has it.
            if !secret.starts_with('$') {
                self.add_value(secret);
            }
        }
        for secret in secrets_in_queries(value) {
            self.add_value(secret);
        }
        if is_secret(name, value) {
            self.add_value(value.trim());
            // A key of several lines may be printed indented, or in part. Its frame is no secret.
            for line in value.lines().map(str::trim).filter(|line| !line.starts_with("-----")) {
                self.add_value(line);
            }
        }
    }

    fn add_value(&mut self, secret: &str) {
        // Masking a short or numeric value everywhere would spoil the logs' figures.
        let is_maskable = secret.len() >= 6 && secret.parse::<f64>().is_err();
        if is_maskable && !self.values.iter().any(|known| known == secret) {
            self.values.push(secret.to_owned());
            self.all = OnceLock::new();
            self.distinctive = OnceLock::new();
        }
    }

    fn distinctive(&self) -> Option<&Finder> {
        let values = self.values.iter().filter(|secret| !is_plain_word(secret));
        self.distinctive.get_or_init(|| Finder::new(values)).as_ref()
    }
}

/// A password such as `postgres` is likelier to stand in a file as the program's name.
fn is_plain_word(secret: &str) -> bool {
    secret.len() < 12 && secret.bytes().all(|byte| byte.is_ascii_lowercase())
}

impl Finder {
    /// Finds the secrets that are masked in files: all but plain short words. None if there are none.
    pub fn of_distinctive() -> Option<Finder> {
        KNOWN.read().unwrap().distinctive().cloned()
    }
}

/// Takes note of any secret in the variable, param or URL `value`, to mask it from here on.
pub fn learn(name: &str, value: &str) {
    if value.contains("://") || is_secret(name, value) {
        KNOWN.write().unwrap().add(name, value);
    }
}

/// Where `text` has `user:password@` or, for HTTP, `token@` in a URL.
fn credentials(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for (at, separator) in text.match_indices("://") {
        let start = at + separator.len();
        let ends_authority = |c: char| c.is_whitespace() || "/\"'{".contains(c);
        let authority = text[start..].split(ends_authority).next().unwrap_or_default();
        let is_web = text[..at].ends_with("http") || text[..at].ends_with("https");
        if let Some((user, _)) = authority.rsplit_once('@')
            && (is_web || user.contains(':'))
        {
            found.push(start..start + user.len() + 1);
        }
    }
    found
}

/// The values that grant access in the queries of the URLs in `text`, as in `?token=...`.
fn secrets_in_queries(text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    for url in text.split(|c: char| c.is_whitespace() || "\"'#".contains(c)) {
        let Some((_, query)) = url.split_once('?').filter(|_| url.contains("://")) else {
            continue;
        };
        for (name, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
            let is_signature = name == "sig" || name.to_lowercase().ends_with("signature");
            if (is_signature || is_secret(name, value)) && !value.starts_with('$') {
                found.push(value);
            }
        }
    }
    found
}

/// `text` with the credentials taken out of its URLs, which then still work with a credential helper.
pub fn without_credentials(text: &str) -> Cow<'_, str> {
    let mut out = Cow::Borrowed(text);
    for range in credentials(text).into_iter().rev() {
        out.to_mut().replace_range(range, "");
    }
    out
}

/// A message or command without any secret.
pub fn mask(text: &str) -> String {
    let text = without_credentials(text);
    let known = KNOWN.read().unwrap();
    match known.all.get_or_init(|| Finder::new(known.values.iter())) {
        Some(finder) => finder.mask(&text),
        None => text.into_owned(),
    }
}

/// The text of a file without its secrets, but for those that are plain short words.
pub fn mask_file(text: &str) -> String {
    match KNOWN.read().unwrap().distinctive() {
        Some(finder) => finder.mask(text),
        None => text.to_owned(),
    }
}

/// The value of a variable or param as a record may hold it.
pub fn mask_value(name: &str, value: &str) -> String {
    if is_secret(name, value) && !value.is_empty() { MASK.to_owned() } else { mask(value) }
}

/// `data` as it may be stored: each text in it is masked as by [`mask_file`].
pub fn mask_data<T: Serialize + DeserializeOwned>(data: T) -> T {
    let known = KNOWN.read().unwrap();
    let Some(finder) = known.distinctive() else { return data };
    let json = crate::text::json(&data);
    if finder.find(json.as_bytes()).next().is_none() && !json.contains('…') {
        return data;
    }
    let mut value: Value = serde_json::from_str(&json).expect("it has just been written");
    mask_texts(&mut value, finder);
    // This fails only if a secret is one of the format's own words, which give nothing away.
    serde_json::from_str(&value.to_string()).unwrap_or(data)
}

fn mask_texts(value: &mut Value, finder: &Finder) {
    match value {
        Value::String(text) => *text = finder.mask(text),
        Value::Array(items) => items.iter_mut().for_each(|item| mask_texts(item, finder)),
        Value::Object(fields) => fields.values_mut().for_each(|field| mask_texts(field, finder)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_lose_credentials_but_not_ssh_users() {
        let text = "https://u:p@h/a https://token@h ssh://git@h/b git@h:c https://h/d@e";
        let clean = "https://h/a https://h ssh://git@h/b git@h:c https://h/d@e";
        assert_eq!(without_credentials(text), clean);
    }
}
