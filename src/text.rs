//! Small pieces of wording shared by messages, tables and file names.

mod any_path;

use std::borrow::Cow;
use std::time::Duration;

pub use any_path::AnyPath;

/// The candidate that `name` is most likely a slip for.
pub fn nearest<'a>(name: &str, candidates: &[&'a str]) -> Option<&'a str> {
    if name.len() > 100 {
        return None;
    }
    let name = name.to_lowercase();
    let distance = |candidate: &str| strsim::damerau_levenshtein(&name, &candidate.to_lowercase());
    let (distance, best) = candidates.iter().map(|each| (distance(each), *each)).min()?;
    (distance <= (name.len() / 3).max(1) && distance < name.len()).then_some(best)
}

/// At most `limit` characters of `text`, with an ellipsis where it is cut.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// `text` with nothing in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    if !text.contains(acts_on_terminal) {
        return text.to_owned();
    }
    console::strip_ansi_codes(text).replace(acts_on_terminal, " ")
}

pub fn acts_on_terminal(c: char) -> bool {
    c.is_control() || turns_direction(c)
}

/// Whether it changes the direction in which the text after it is shown.
pub fn turns_direction(c: char) -> bool {
    matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `1 row`, `2 rows`
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `0.42s`, `12s`, `3m 05s`, `2h 10m`
pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{:.2}s", time.as_secs_f64()),
        1..10 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// Reads `10s`, `1h30m` or plain seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const TEN_YEARS: Duration = Duration::from_secs(10 * 365 * 86_400);
    let parsed = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // To humantime, `M` is months.
        Err(_) if text.contains('M') => None,
        Err(_) => humantime::parse_duration(text.trim()).ok(),
    };
    parsed.filter(|time| *time <= TEN_YEARS).ok_or_else(|| {
        format!("`{}` is not a duration such as 90, 10s, 500ms or 1h30m", shorten(text, 40))
    })
}

/// A size such as `8G`, in powers of 1024.
pub fn parse_bytes(text: &str) -> Option<u64> {
    let text = text.to_ascii_uppercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let prefix = text[number.len()..].trim_end_matches(['B', 'I']);
    let power = ["", "K", "M", "G", "T"].iter().position(|known| *known == prefix)?;
    Some((number.trim().parse::<f64>().ok()? * 1024f64.powi(power as i32)) as u64)
}

/// Reads `5%` as 0.05. The sign is required, since `5` and `0.05` could each mean either.
pub fn parse_percent(text: &str) -> Result<f64, String> {
    let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
    percent
        .filter(|percent| (0.0..100.0).contains(percent))
        .map(|percent: f64| percent / 100.0)
        .ok_or_else(|| format!("`{}` is not a percentage below 100, such as 5%", shorten(text, 40)))
}

/// 0.05 as `5%`, 0.1234 as `12.3%`.
pub fn percent(fraction: f64) -> String {
    format!("{}%", (fraction * 1000.0).round() / 10.0)
}

const BYTE_UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/// `8 GiB`, in the largest unit that loses nothing, so that distinct sizes stay distinct.
pub fn exact_bytes(bytes: u64) -> String {
    let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() as usize / 10).min(5) };
    format!("{} {}", bytes >> (10 * power), BYTE_UNITS[power])
}

/// `7.6 GiB`
pub fn rounded_bytes(bytes: u64) -> String {
    match (bytes.max(1).ilog2() as usize / 10).min(5) {
        0 => format!("{bytes} B"),
        power => format!("{:.1} {}", bytes as f64 / 1024f64.powi(power as i32), BYTE_UNITS[power]),
    }
}

/// A number to about four significant digits, for sentences.
pub fn figure(number: f64) -> String {
    format!("{number:.*}", decimals_for(number))
}

/// The decimals that show about four significant digits of `number`.
pub fn decimals_for(number: f64) -> usize {
    if number == 0.0 { 0 } else { (3.0 - number.abs().log10().floor()).clamp(0.0, 12.0) as usize }
}

/// A short part of a file name that is harmless whatever `text` holds. It need not be unique.
pub fn slug(text: &str) -> String {
    let keep = |c: char| if c.is_ascii_alphanumeric() || "-_=,".contains(c) { c } else { '_' };
    text.chars().take(64).map(keep).collect()
}

/// 128 bits of a hash of `data`, in hex.
pub fn digest(data: impl AsRef<[u8]>) -> String {
    blake3::hash(data.as_ref()).to_hex()[..32].to_owned()
}

pub fn json(data: &impl serde::Serialize) -> String {
    serde_json::to_string(data).expect("it is plain data")
}

/// Hex digits that differ on every call, in every process and on every machine.
pub fn unique() -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("{:012x}", RandomState::new().hash_one(std::process::id()) >> 16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printable_text_has_no_colour_and_keeps_its_direction() {
        assert_eq!(printable("\u{1b}[31mred\u{7}é"), "red é");
        assert_eq!(printable("a\u{202e}b"), "a b");
    }

    #[test]
    fn durations_are_read_as_people_write_them() {
        for (text, seconds) in [("10s", 10.0), ("1h30m", 5400.0), ("90", 90.0), ("0.5", 0.5)] {
            assert_eq!(parse_duration(text).unwrap().as_secs_f64(), seconds);
        }
        for text in ["-1", "soon", "", "30M", "nan", "1e300"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn exact_sizes_lose_nothing() {
        assert_eq!(exact_bytes(8 << 30), "8 GiB");
        assert_eq!(exact_bytes(1536), "1536 B");
        assert_eq!(exact_bytes(0), "0 B");
    }
}
