//! Finds secrets in text, however they have been quoted or escaped.
//!
//! Shells, JSON, URLs and HTML all leave ASCII letters and digits alone. So a secret's pattern has
//! those as they are, and every known way to write each of its other characters.

use std::fmt::Write;
use std::ops::Range;

use itertools::Itertools;
use regex::bytes::{Regex, RegexBuilder};

use super::MASK;

/// Quotes and backslashes that quoting, also several times over, puts around a character.
const QUOTES: &str = r#"[\\'"]{0,12}"#;
/// More than the pattern of any one character matches.
const BYTES_PER_ESCAPE: usize = 64;
/// A shorter start of a secret tells too little to be masked.
const SHORTEST_START: usize = 6;

#[derive(Clone)]
pub struct Finder {
    secrets: Vec<String>,
    pattern: Regex,
    /// No match has more bytes.
    pub longest: usize,
}

impl Finder {
    /// None if there are no secrets.
    pub(super) fn new<'a>(secrets: impl Iterator<Item = &'a String>) -> Option<Finder> {
        let mut secrets: Vec<String> = secrets.cloned().collect();
        // One secret may start with another, and the first alternative wins.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let longest = secrets.iter().map(|secret| longest_match(secret)).max()?;
        let pattern = RegexBuilder::new(&secrets.iter().map(|it| pattern_of(it)).join("|"))
            .size_limit(usize::MAX)
            .build()
            .expect("each character is escaped");
        Some(Finder { secrets, pattern, longest })
    }

    pub fn find<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
        self.pattern.find_iter(bytes).map(|found| found.range())
    }

    pub(super) fn mask(&self, text: &str) -> String {
        let masked = self.pattern.replace_all(text.as_bytes(), MASK.as_bytes());
        let masked = String::from_utf8_lossy(&masked);
        // A message that shortens a line of a log may have cut a secret in two.
        let mut out = String::new();
        for piece in masked.split_inclusive('…') {
            match piece.strip_suffix('…').and_then(|kept| self.without_start_of_secret(kept)) {
                Some(before) => _ = write!(out, "{before}{MASK}…"),
                None => out.push_str(piece),
            }
        }
        out
    }

    /// If `text` ends in the start of a secret, what comes before that.
    fn without_start_of_secret<'a>(&self, text: &'a str) -> Option<&'a str> {
        self.secrets.iter().find_map(|secret| {
            let mut lengths = (SHORTEST_START..secret.len()).rev();
            lengths.find_map(|length| text.strip_suffix(secret.get(..length)?))
        })
    }
}

fn longest_match(secret: &str) -> usize {
    secret.chars().map(|c| if c.is_ascii_alphanumeric() { 1 } else { BYTES_PER_ESCAPE }).sum()
}

fn pattern_of(secret: &str) -> String {
    let mut pattern = String::new();
    let mut follows_escape = false;
    for (index, c) in secret.chars().enumerate() {
        let is_plain = c.is_ascii_alphanumeric();
        if index > 0 && (follows_escape || !is_plain) {
            pattern.push_str(QUOTES);
        }
        if is_plain {
            pattern.push(c);
        } else {
            let _ = write!(pattern, "(?:{})", spellings(c).join("|"));
        }
        follows_escape = !is_plain;
    }
    pattern
}

/// Patterns for the ways to write one character. The character itself is last, since an escape may
/// start with it.
fn spellings(c: char) -> Vec<String> {
    let code = u32::from(c);
    let in_json = |unit: &u16| format!(r"\\{{1,4}}u{unit:04x}");
    let as_byte = |byte: u8| format!(r"(?:%{byte:02x}|\\{{1,4}}x{byte:02x}|\\{{1,4}}{byte:03o})");
    let json: String = c.encode_utf16(&mut [0; 2]).iter().map(in_json).collect();
    let bytes: String = c.to_string().bytes().map(as_byte).collect();
    let mut all = vec![format!("(?i-u:{json}|{bytes}|&#{code};|&#x{code:x};)")];
    let named = match c {
        '&' => "&amp;",
        '<' => "&lt;",
        '>' => "&gt;",
        '"' => "&quot;",
        '\'' => "&apos;",
        ' ' => r"\+",
        '\n' => r"\\n|\r\n",
        '\r' => r"\\r",
        '\t' => r"\\t",
        _ => "",
    };
    if !named.is_empty() {
        all.push(named.to_owned());
    }
    if c.is_ascii_whitespace() {
        // A shell turns line ends into spaces, and a logger may indent.
        all.push(r"[ \t\r\n]{1,16}".to_owned());
    }
    all.push(format!(r"\x{{{code:x}}}"));
    all
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn masked(secret: &str, text: &str) -> String {
        Finder::new([secret.to_owned()].iter()).unwrap().mask(text)
    }

    fn quoted(text: &str, style: u8) -> String {
        match style {
            0 => format!("'{}'", text.replace('\'', r"'\''")),
            1 => shlex::try_quote(text).unwrap().into_owned(),
            2 => serde_json::to_string(text).unwrap(),
            _ => text.to_owned(),
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(60))]
        #[test]
        fn a_secret_is_found_under_two_layers_of_quoting(
            secret in "Ab1[ -~é]{1,5}Zz9",
            inner in 0..4u8,
            outer in 0..4u8,
        ) {
            let text = masked(&secret, &quoted(&quoted(&secret, inner), outer));
            prop_assert!(text.contains(MASK) && !text.contains("Ab1"), "{text}");
        }
    }

    #[test]
    fn a_secret_is_found_in_urls_pages_and_shortened_lines() {
        for text in ["p%26w%C3%A9%201", "p%26w%c3%a9+1", "p&amp;w&#233; 1", r"p\u0026w\u00e9 1"] {
            assert_eq!(masked("p&wé 1", &format!("<{text}>")), "<***>");
        }
        assert_eq!(masked("hf_abcdefghij", "got hf_abcde… and h…"), "got ***… and h…");
    }

    #[test]
    fn other_text_is_left_alone() {
        assert_eq!(masked("p&w.d1", "p&wxd1 pw.d1 'p'"), "p&wxd1 pw.d1 'p'");
    }
}
