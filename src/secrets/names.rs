//! Tells by its name whether a variable or param holds a secret.

/// A word that ends in one of these names a secret, as in `PGPASSWORD`.
const SECRET_WORDS: [&str; 7] =
    ["SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "APIKEY", "CREDENTIAL", "CREDENTIALS"];

/// A name that ends in one of these says something about a secret, and holds none.
#[rustfmt::skip]
const PROPERTIES: [&str; 20] = [
    "FILE", "PATH", "DIR", "SOCK", "URL", "NAME", "TYPE", "DTYPE", "SIZE", "LENGTH", "LEN", "COUNT",
    "BITS", "MODE", "FORMAT", "METHOD", "ALGORITHM", "ENCRYPTION", "HELPER", "PROVIDER",
];

/// After one of these, `TOKEN`, `KEY` and `PASS` have their meanings in benchmarks.
#[rustfmt::skip]
const OTHER_MEANINGS: [&str; 38] = [
    "MAX", "MIN", "NEW", "NUM", "WARM", "OPT",
    "BOS", "EOS", "EOT", "EOD", "PAD", "UNK", "SEP", "CLS", "MASK", "STOP", "START", "END", "SPECIAL",
    "IMAGE", "PER", "FIRST", "LAST", "NEXT", "SORT", "PARTITION", "SHARD", "CACHE", "GROUP", "JOIN",
    "ROW", "JSON", "METRIC", "PUBLIC", "FORWARD", "BACKWARD", "COMPILER", "LLVM",
];

/// A name with one of these words leaves no doubt that its `TOKEN`, `KEY` or `PASS` is a credential.
#[rustfmt::skip]
const OF_LOGINS: [&str; 18] = [
    "API", "ACCESS", "PRIVATE", "AUTH", "BEARER", "SESSION", "REFRESH", "LOGIN", "USER", "ADMIN", "ROOT",
    "DB", "HF", "GH", "GITHUB", "GITLAB", "NGC", "REGISTRY",
];

/// Whether a value that stands in a recipe's own text is a setting, whatever its name suggests. Few
/// people write a secret there, so the name or the value must leave no doubt.
pub fn is_plain_setting(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words: Vec<&str> = name.split(['_', '-', '.']).collect();
    let is_certain = |word: &&str| {
        OF_LOGINS.contains(word) || SECRET_WORDS.iter().any(|ending| word.ends_with(ending))
    };
    words.len() > 1 && !words.iter().any(is_certain) && !looks_random(value)
}

/// Whether some value would be a secret under this name.
pub fn can_name_secret(name: &str) -> bool {
    suggests_secret(name, "a1b2c3d4e5f6g7h8")
}

pub fn suggests_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words: Vec<&str> = name.split(['_', '-', '.']).collect();
    let has = |ending: &str| words.iter().any(|word| word.ends_with(ending));
    let last = words[words.len() - 1];
    let before_last = words.len().checked_sub(2).map(|index| words[index]);

    if PROPERTIES.contains(&last) {
        return false;
    }
    if SECRET_WORDS.into_iter().any(has) {
        return true;
    }
    if before_last.is_some_and(|word| OTHER_MEANINGS.contains(&word)) {
        // `CACHE_TOKEN` may well be a credential.
        return last.ends_with("TOKEN") && looks_random(value);
    }
    let is_long = value.len() >= 12;
    match (before_last, last) {
        (Some(_), "PASS" | "PAT" | "AUTH") => true,
        (Some(_), "PWD") => !value.starts_with('/'),
        (Some("API" | "ACCESS" | "PRIVATE"), "KEY") => true,
        (Some(_), "KEY") if is_long => true,
        _ if last.ends_with("TOKEN") => {
            let is_short_number = !is_long && value.parse::<f64>().is_ok();
            !is_short_number && !is_special_token(value)
        }
        _ => has("TOKEN") && looks_random(value),
    }
}

/// As a language model's `<|endoftext|>` or `[PAD]`.
fn is_special_token(value: &str) -> bool {
    value.starts_with('<') && value.ends_with('>') || value.starts_with('[') && value.ends_with(']')
}

/// Whether it has a longer stretch of letters and digits than words and settings have.
pub fn looks_random(value: &str) -> bool {
    value.split(|c: char| !c.is_ascii_alphanumeric()).any(|stretch| {
        let has_digit = stretch.contains(|c: char| c.is_ascii_digit());
        let has_letter = stretch.contains(|c: char| c.is_ascii_alphabetic());
        stretch.len() >= 20 || stretch.len() >= 9 && has_digit && has_letter
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(pair: &str) -> bool {
        let (name, value) = pair.split_once('=').unwrap();
        suggests_secret(name, value)
    }

    #[test]
    fn credentials_are_secrets() {
        for pair in [
            "HF_TOKEN=x",
            "PGPASSWORD=1",
            "api_key=x",
            "token=x",
            "MY_KEY=0123456789ab",
            "SECRET_KEY_BASE=x",
            "HF_TOKEN_READ=hf_aBcDeFgHiJkLmNoPqRsTuVwXyZ",
            "CACHE_TOKEN=4f9a8c7d6e5b",
            "DB_PASS=x",
            "MYSQL_PWD=x",
        ] {
            assert!(holds(pair), "{pair}");
        }
    }

    #[test]
    fn settings_are_not() {
        for name in ["max_tokens", "TOKENIZERS_PARALLELISM", "SSH_AUTH_SOCK", "TOKEN_FILE", "key"] {
            assert!(!suggests_secret(name, "a long value like a secret"), "{name}");
        }
        for pair in [
            "sort_key=uint64",
            "sort_key=timestamp_descending",
            "RADIX_KEY=8",
            "PWD=/home",
            "INIT_PWD=/home",
            "warm_pass=Inline-Always2",
            "ms_per_token=20",
            "eos_token=<|endoftext|>",
            "pad_token=padding",
            "think_token=</think>",
            "token_dtype=bfloat16",
            "token_precision=float8_e4m3fn",
            "token_dispatcher=alltoall",
            "password_encryption=scram-sha-256",
            "compiler_pass=loop-unroll",
        ] {
            assert!(!holds(pair), "{pair}");
        }
    }
}
