//! A recipe's regular expression.

use std::sync::{Arc, OnceLock};

use regex::bytes::{Regex, RegexBuilder};

use super::sieve::Sieve;
use crate::error::{Error, Place, Result};

#[derive(Clone, Debug)]
pub struct Pattern(Arc<Compiled>);

/// On a line of ASCII, both forms match alike, and the first is far quicker to build and to run.
#[derive(Debug)]
struct Compiled {
    ascii: Regex,
    unicode: OnceLock<Regex>,
    is_anchored: bool,
    sieve: Sieve,
    place: Place,
}

impl Pattern {
    pub fn new(source: &str, place: &Place) -> Result<Pattern> {
        let ascii =
            RegexBuilder::new(source).unicode(false).build().or_else(|_| Regex::new(source));
        let ascii = ascii.map_err(|error| {
            let (cause, span) =
                match regex_syntax::ParserBuilder::new().utf8(false).build().parse(source) {
                    Err(regex_syntax::Error::Parse(error)) => {
                        (error.kind().to_string(), *error.span())
                    }
                    Err(regex_syntax::Error::Translate(error)) => {
                        (error.kind().to_string(), *error.span())
                    }
                    _ => return Error::usage(format!("bad pattern: {error}")).at(place),
                };
            let place = place.within(source, span.start.offset..span.end.offset);
            let error = Error::usage(format!("bad pattern: {cause}")).at(&place);
            if source.contains("{{") {
                return error
                    .help("patterns are not templates; capture the value and test it in `where`");
            }
            error
        })?;
        let tree =
            regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(source);
        let sieve = Sieve::new(tree.as_ref().ok());
        let is_anchored =
            tree.is_ok_and(|tree| tree.properties().look_set_prefix().contains_anchor());
        Ok(Pattern(Arc::new(Compiled {
            ascii,
            unicode: OnceLock::new(),
            is_anchored,
            sieve,
            place: place.clone(),
        })))
    }

    pub fn source(&self) -> &str {
        self.0.ascii.as_str()
    }

    pub fn place(&self) -> &Place {
        &self.0.place
    }

    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.0.ascii.capture_names().flatten()
    }

    /// The form to use on a line.
    pub fn regex(&self, is_ascii: bool) -> &Regex {
        let Compiled { ascii, unicode, .. } = &*self.0;
        if is_ascii {
            return ascii;
        }
        unicode.get_or_init(|| Regex::new(ascii.as_str()).unwrap_or_else(|_| ascii.clone()))
    }

    /// Whether it matches only at the start of a line.
    pub fn is_anchored(&self) -> bool {
        self.0.is_anchored
    }

    /// False only if it cannot match. This is far quicker than matching.
    pub fn may_match(&self, line: &str, is_ascii: bool) -> bool {
        !is_ascii || self.0.sieve.passes(line)
    }

    /// A text by which to find the ASCII lines that it may match.
    pub fn needle(&self) -> Option<&memchr::memmem::Finder<'static>> {
        self.0.sieve.needle()
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex(text.is_ascii()).is_match(text.as_bytes())
    }
}
