//! Keeps tokens, passwords and the credentials in URLs out of records and messages.

mod declared;
mod finder;
mod inline;
mod names;
mod recipe;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{LazyLock, OnceLock, RwLock};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use declared::{declare_secret, is_secret, learn_written};
pub use finder::Finder;
pub use recipe::learn_from_recipe;

pub const MASK: &str = "***";

/// Where a secret is masked. One that could be an ordinary word or figure is masked in fewer places.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Reach {
    /// Messages and commands.
    Messages,
    /// Also logs and kept files, on which no figure depends.
    Logs,
    /// Also the keys of tables, and recipes.
    Data,
}

struct Secret {
    name: String,
    value: String,
    reach: Reach,
}

/// The secrets that this process has come across.
#[derive(Default)]
struct KnownSecrets {
    secrets: Vec<Secret>,
    /// One for each [`Reach`].
    finders: [OnceLock<Option<Finder>>; 3],
}

static KNOWN: LazyLock<RwLock<KnownSecrets>> = LazyLock::new(|| {
    let mut known = KnownSecrets::default();
    for (name, value) in std::env::vars_os() {
        known.add(&name.to_string_lossy(), &value.to_string_lossy());
    }
    RwLock::new(known)
});

/// Takes note of the value of a param with `secret = false`, which is not masked from here on.
pub fn learn_public(name: &str, value: &str) {
    declared::declare_public(name, value);
    let mut known = KNOWN.write().unwrap();
    known.secrets.retain(|secret| !declared::is_declared_public(&secret.name, &secret.value));
    known.finders = Default::default();
}

impl KnownSecrets {
    fn add(&mut self, name: &str, value: &str) {
        for range in credentials(value) {
            let credential = value[range].trim_end_matches('@');
            let secret = credential.split_once(':').map_or(credential, |(_, password)| password);
            // In a script or a template, this is only the name of what has it.
            if !secret.starts_with('$') {
                self.add_value("password", secret);
            }
        }
        for (name, secret) in in_queries(value) {
            self.add_value(name, secret);
        }
        for assignment in inline::secret_assignments(value) {
            self.add_value(assignment.name, &assignment.value);
        }
        if is_secret(name, value) {
            self.add_value(name, value.trim());
            // A key of several lines may be printed indented, or in part. Its frame is no secret.
            for line in value.lines().map(str::trim).filter(|line| !line.starts_with("-----")) {
                self.add_value(name, line);
            }
        }
    }

    fn add_value(&mut self, name: &str, value: &str) {
        let Some(reach) = reach(name, value) else { return };
        let is_it = |known: &Secret| known.value == value && known.name == name;
        if !self.secrets.iter().any(is_it) && !declared::is_declared_public(name, value) {
            self.secrets.push(Secret { name: name.to_owned(), value: value.to_owned(), reach });
            self.finders = Default::default();
        }
    }

    /// Finds the secrets that are masked as far as `reach`. None if there are none.
    fn finder(&self, reach: Reach) -> Option<&Finder> {
        let secrets = self.secrets.iter().filter(|secret| secret.reach >= reach);
        let make = || Finder::new(secrets.map(|secret| &secret.value));
        self.finders[reach as usize].get_or_init(make).as_ref()
    }
}

/// None for a mask, and for a value so short that masking it would spoil other text.
fn reach(name: &str, value: &str) -> Option<Reach> {
    let is_number = value.parse::<f64>().is_ok();
    // A password such as `postgres` can also be a program's name, or a row's key.
    let is_word = value.len() < 12 && value.bytes().all(|byte| byte.is_ascii_lowercase());
    match value.len() {
        ..6 => None,
        _ if value.bytes().all(|byte| byte == b'*') => None,
        _ if !is_number && !is_word => Some(Reach::Data),
        8.. if !declared::is_plain_setting(name, value) => Some(Reach::Logs),
        _ => is_word.then_some(Reach::Messages),
    }
}

fn mask_as_far_as(reach: Reach, text: &str) -> String {
    KNOWN.read().unwrap().finder(reach).map_or_else(|| text.to_owned(), |finder| finder.mask(text))
}

impl Finder {
    /// Finds the secrets that are masked in logs and kept files. None if there are none.
    pub fn for_logs() -> Option<Finder> {
        KNOWN.read().unwrap().finder(Reach::Logs).cloned()
    }

    /// Finds those of them that cannot be taken for an ordinary word or figure.
    pub fn for_data() -> Option<Finder> {
        KNOWN.read().unwrap().finder(Reach::Data).cloned()
    }
}

/// Takes note of any secret in the variable, param, command or URL `value`, to mask it from here on.
pub fn learn(name: &str, value: &str) {
    let has_inline = || !inline::secret_assignments(value).is_empty();
    if value.contains("://") || is_secret(name, value) || has_inline() {
        KNOWN.write().unwrap().add(name, value);
    }
}

/// Takes note of the secrets in the words of a command, each of which can be a command itself.
pub fn learn_from_words(words: &[String]) {
    learn("", &words.join(" "));
    for word in words {
        // A value can have spaces, at which the search of the whole command has stopped.
        if let Some((name, value)) = word.split_once('=')
            && !name.contains([' ', '/'])
            && !declared::is_plain_setting(name, value)
        {
            learn(name.trim_start_matches('-'), value);
        }
        if let Some(inner) = shlex::split(word).filter(|inner| inner.len() > 1) {
            learn_from_words(&inner);
        }
    }
}

/// Where `text` has `user:password@` or, for HTTP, `token@` in a URL.
fn credentials(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for (at, separator) in text.match_indices("://") {
        let start = at + separator.len();
        let ends_authority = |c: char| c.is_whitespace() || "/\"'{".contains(c);
        let mut authority = text[start..].split(ends_authority).next().unwrap_or_default();
        // What is no port is the start of a password with `/` in it, as base64 has.
        let is_port = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        if !authority.contains(['@', '[', '$'])
            && authority.split_once(':').is_some_and(|(_, rest)| !is_port(rest))
        {
            let url = text[start..].split(|c| c != '/' && ends_authority(c)).next();
            let login = url.and_then(|url| url.split_inclusive('@').next());
            authority = login.unwrap_or_default();
        }
        let is_web = text[..at].ends_with("http") || text[..at].ends_with("https");
        if let Some((user, _)) = authority.rsplit_once('@')
            && (is_web || user.contains(':'))
        {
            found.push(start..start + user.len() + 1);
        }
    }
    found
}

/// The names and values that grant access in the queries of the URLs in `text`, as in `?token=...`.
pub fn in_queries(text: &str) -> Vec<(&str, &str)> {
    let mut found = Vec::new();
    for url in text.split(|c: char| c.is_whitespace() || "\"'#".contains(c)) {
        let Some((_, query)) = url.split_once('?').filter(|_| url.contains("://")) else {
            continue;
        };
        for (name, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
            let is_signature = name == "sig" || name.to_lowercase().ends_with("signature");
            if (is_signature || is_secret(name, value)) && !value.starts_with(['$', '{']) {
                found.push((name, value));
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
    mask_as_far_as(Reach::Messages, &without_credentials(text))
}

/// The text of a file without its secrets, but for those that could be ordinary words or figures.
pub fn mask_file(text: &str) -> String {
    mask_as_far_as(Reach::Data, text)
}

/// A recipe's text without its secrets. One that could be an ordinary word is masked only on a line
/// that has its name.
pub fn mask_recipe(text: &str) -> String {
    let text = mask_file(text);
    let known = KNOWN.read().unwrap();
    let mask_line = |line: &str| {
        let named = known.secrets.iter().filter(|secret| line.contains(&secret.name));
        named.fold(line.to_owned(), |line, secret| match line.split_once(&secret.name) {
            Some((start, rest)) => {
                [start, &secret.name, &rest.replace(&secret.value, MASK)].concat()
            }
            None => line,
        })
    };
    text.split_inclusive('\n').map(mask_line).collect()
}

/// The value of a variable or param as a record may hold it.
pub fn mask_value(name: &str, value: &str) -> String {
    if is_secret(name, value) && !value.is_empty() {
        return MASK.to_owned();
    }
    // One that is too short to be masked elsewhere is still masked beside its name.
    let known_masked = mask(value);
    let mut masked = known_masked.clone();
    for assignment in inline::secret_assignments(&known_masked).into_iter().rev() {
        masked.replace_range(assignment.range, MASK);
    }
    masked
}

/// The words of a command as a record may hold them. Their secrets are masked from here on.
pub fn mask_words(words: &[String]) -> Vec<String> {
    learn_from_words(words);
    let mask_word = |word: &String| {
        let (flag, rest) = word.strip_prefix("--set=").map_or(("", &**word), |it| ("--set=", it));
        match rest.split_once('=').filter(|(name, _)| !name.contains([' ', '/'])) {
            Some((name, value)) => {
                format!("{flag}{name}={}", mask_value(name.trim_start_matches('-'), value))
            }
            None => mask_value("", word),
        }
    };
    words.iter().map(mask_word).collect()
}

/// `data` as it may be stored: each text in it is masked as by [`mask_file`].
pub fn mask_data<T: Serialize + DeserializeOwned>(data: T) -> T {
    let known = KNOWN.read().unwrap();
    let Some(finder) = known.finder(Reach::Data) else { return data };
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
        let text = "https://u:a/b==@h/c https://h:80/d@e";
        assert_eq!(without_credentials(text), "https://h/c https://h:80/d@e");
    }
}
