//! Keeps tokens, passwords and the credentials in URLs out of records and messages.

use std::borrow::Cow;
use std::sync::{LazyLock, RwLock};

pub const MASK: &str = "***";

/// The secret values that this process has come across, the longest first.
static KNOWN: LazyLock<RwLock<Vec<String>>> = LazyLock::new(|| {
    let mut known = Vec::new();
    for (name, value) in std::env::vars_os() {
        add(&mut known, &name.to_string_lossy(), &value.to_string_lossy());
    }
    RwLock::new(known)
});

/// Whether a variable or param holds a secret. `sort_key=uint64` and `ms_per_token=20` are settings.
pub fn is_secret(name: &str, value: &str) -> bool {
    const ALWAYS: [&str; 7] =
        ["SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "APIKEY", "CREDENTIAL", "CREDENTIALS"];
    const OF_KEYS: [&str; 3] = ["API", "ACCESS", "PRIVATE"];
    let name = name.to_ascii_uppercase();
    let words: Vec<&str> = name.split(['_', '-', '.']).collect();
    let has = |ending: &str| words.iter().any(|word| word.ends_with(ending));
    let is_long = value.len() >= 12;
    match words.as_slice() {
        [.., "FILE" | "PATH" | "DIR" | "SOCK" | "URL" | "NAME"] => false,
        [_, .., "PASS" | "PAT" | "AUTH"] => true,
        [.., kind, "KEY"] if is_long || OF_KEYS.contains(kind) => true,
        _ => {
            ALWAYS.into_iter().any(has)
                || has("TOKEN") && (is_long || value.parse::<f64>().is_err())
        }
    }
}

fn add(known: &mut Vec<String>, name: &str, value: &str) {
    let in_urls = credentials(value).map(|range| {
        let credential = value[range].trim_end_matches('@');
        credential.split_once(':').map_or(credential, |(_, password)| password)
    });
    for secret in in_urls.chain(is_secret(name, value).then_some(value)) {
        // Masking a short or numeric value everywhere would spoil measurements.
        if secret.len() >= 6 && secret.parse::<f64>().is_err() && !known.iter().any(|k| k == secret)
        {
            known.push(secret.to_owned());
            known.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        }
    }
}

/// Takes note of any secret in the variable, param or URL `value`, to mask it from here on.
pub fn learn(name: &str, value: &str) {
    if value.contains('@') || is_secret(name, value) {
        add(&mut KNOWN.write().unwrap(), name, value);
    }
}

/// Where `text` has `user:password@` or, for HTTP, `token@` in a URL.
fn credentials(text: &str) -> impl Iterator<Item = std::ops::Range<usize>> {
    text.match_indices("://").filter_map(|(at, _)| {
        let rest = &text[at + 3..];
        let authority = rest.split(|c: char| c.is_whitespace() || "/\"'{".contains(c)).next()?;
        let (user, _) = authority.rsplit_once('@')?;
        let is_web = text[..at].ends_with("http") || text[..at].ends_with("https");
        (is_web || user.contains(':')).then(|| at + 3..at + 4 + user.len())
    })
}

/// `text` with the credentials taken out of its URLs, which then still work with a credential helper.
pub fn without_credentials(text: &str) -> Cow<'_, str> {
    let mut out = Cow::Borrowed(text);
    for range in credentials(text).collect::<Vec<_>>().into_iter().rev() {
        out.to_mut().replace_range(range, "");
    }
    out
}

pub fn mask(text: &str) -> String {
    let mut out = without_credentials(text).into_owned();
    for secret in KNOWN.read().unwrap().iter() {
        // The second form is the secret as it stands between a shell's single quotes.
        for form in [secret, &secret.replace('\'', r"'\''")] {
            if out.contains(form) {
                out = out.replace(form, MASK);
            }
        }
    }
    out
}

/// The value of a variable or param as a record may hold it.
pub fn mask_value(name: &str, value: &str) -> String {
    if is_secret(name, value) && !value.is_empty() { MASK.to_owned() } else { mask(value) }
}

/// The secrets to blank out of logs and copies of recipes. A plain short word, such as a password
/// `postgres`, is left there: it is likelier to be the program's name.
pub fn distinctive() -> Vec<String> {
    let is_word =
        |secret: &str| secret.len() < 12 && secret.bytes().all(|b| b.is_ascii_lowercase());
    KNOWN.read().unwrap().iter().filter(|secret| !is_word(secret)).cloned().collect()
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

    #[test]
    fn names_tell_secrets_from_settings() {
        let holds = |pair: &str| pair.split_once('=').is_some_and(|(n, value)| is_secret(n, value));
        for pair in ["HF_TOKEN=x", "PGPASSWORD=1", "api_key=x", "token=x", "MY_KEY=0123456789ab"] {
            assert!(holds(pair), "{pair}");
        }
        for name in ["max_tokens", "TOKENIZERS_PARALLELISM", "SSH_AUTH_SOCK", "TOKEN_FILE", "key"] {
            assert!(!is_secret(name, "a long value like a secret"), "{name}");
        }
        for pair in ["sort_key=uint64", "RADIX_KEY=8", "ms_per_token=20"] {
            assert!(!holds(pair), "{pair}");
        }
    }
}
