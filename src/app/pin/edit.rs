//! Writes pins into a recipe's text, and changes no other byte of it.
//!
//! `toml_edit` finds the places. It does not write the file, as it would regroup dotted keys and
//! change the line endings.

use std::fs;
use std::ops::Range;
use std::path::Path;

use toml_edit::{Document, Item, Key, Value};

use super::PinName;
use crate::error::{Context, Error, Result};
use crate::files;

const BYTE_ORDER_MARK: &str = "\u{feff}";

pub fn save(path: &Path, pins: &[(&PinName, String)]) -> Result<()> {
    let refuse = |why: &str| Error::usage(format!("cannot pin {}: {why}", files::shown(path)));
    let permissions = fs::metadata(path).cannot("read", path)?.permissions();
    if permissions.readonly() {
        return Err(refuse("it is read-only"));
    }
    let whole = String::from_utf8(fs::read(path).cannot("read", path)?);
    let whole = whole.map_err(|_| refuse("it is not in UTF-8"))?;
    let (mark, text) =
        whole.split_at(whole.len() - whole.trim_start_matches(BYTE_ORDER_MARK).len());
    let edited = pins
        .iter()
        .try_fold(text.to_owned(), |text, ((table, name), pin)| with_pin(&text, table, name, pin));
    let edited = edited.ok_or_else(|| {
        refuse("its pins are in a form that cannot be added to")
            .help("write them as the tables [pins.git] and [pins.image]")
    })?;
    files::write_whole(path, format!("{mark}{edited}"))?;
    fs::set_permissions(path, permissions).cannot("write", path)
}

fn pin_in<'a>(document: &'a Document<&str>, table: &str, name: &str) -> Option<&'a Item> {
    document.get("pins")?.get(table)?.get(name)
}

/// None unless the result is TOML that has the pin.
fn with_pin(text: &str, table: &str, name: &str, pin: &str) -> Option<String> {
    let (range, new) = change(text, table, name, pin)?;
    let mut text = text.to_owned();
    text.replace_range(range, &new);
    let has_it = pin_in(&Document::parse(text.as_str()).ok()?, table, name)?.as_str() == Some(pin);
    has_it.then_some(text)
}

/// The stretch of `text` to replace, and what with.
fn change(text: &str, table: &str, name: &str, pin: &str) -> Option<(Range<usize>, String)> {
    let (document, value) = (Document::parse(text).ok()?, Value::from(pin).to_string());
    if let Some(old) = pin_in(&document, table, name) {
        return Some((old.span()?, value));
    }
    let entry = format!("{} = {value}", Key::new(name));
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let line_after = |at: usize, line: String| {
        let end = text[at..].find(['\r', '\n']).map_or(text.len(), |length| at + length);
        (end..end, format!("{newline}{line}"))
    };
    let first_inside = |item: &Item, entry: String| {
        let start = item.span()?.start + 1;
        let rest = if item.as_inline_table()?.is_empty() { " " } else { "," };
        Some((start..start, format!(" {entry}{rest}")))
    };
    let pins = document.get("pins");
    match pins.and_then(|pins| pins.get(table)) {
        Some(own) if own.is_inline_table() => first_inside(own, entry),
        Some(own) => {
            let own = own.as_table()?;
            let Some((last, item)) = own.iter().last() else {
                return Some(line_after(own.span()?.end, entry));
            };
            // The line before has the indent to keep, and any dotted start such as `git.`.
            let before = &text[..own.key(last)?.span()?.start];
            let start = before.rsplit('\n').next()?;
            Some(line_after(item.span()?.end, format!("{start}{entry}")))
        }
        None if pins.is_some_and(Item::is_inline_table) => {
            first_inside(pins?, format!("{table} = {{ {entry} }}"))
        }
        None => {
            let gap = newline.repeat(if text.ends_with('\n') { 1 } else { 2 });
            Some((text.len()..text.len(), format!("{gap}[pins.{table}]{newline}{entry}{newline}")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pin_joins_any_form_of_table_and_moves_nothing_else() {
        let cases = [
            ("a.x = 1\nb = 2\na.y = 3", "a.x = 1\nb = 2\na.y = 3\n\n[pins.git]\n\"u v\" = \"c\"\n"),
            ("# top\r\n", "# top\r\n\r\n[pins.git]\r\n\"u v\" = \"c\"\r\n"),
            ("[pins.git] # why\n[b]\n", "[pins.git] # why\n\"u v\" = \"c\"\n[b]\n"),
            ("[pins.git]\n'u v'  =  'old' # kept\n", "[pins.git]\n'u v'  =  \"c\" # kept\n"),
            (
                "[pins.git]\n  o = 'p' # o\n\n[b]",
                "[pins.git]\n  o = 'p' # o\n  \"u v\" = \"c\"\n\n[b]",
            ),
            ("[pins]\ngit.o = 'p'\n", "[pins]\ngit.o = 'p'\ngit.\"u v\" = \"c\"\n"),
            ("pins.git = { o = 'p' }\n", "pins.git = { \"u v\" = \"c\", o = 'p' }\n"),
            ("pins = {}\n", "pins = { git = { \"u v\" = \"c\" } }\n"),
        ];
        for (before, after) in cases {
            assert_eq!(with_pin(before, "git", "u v", "c").as_deref(), Some(after));
        }
    }
}
