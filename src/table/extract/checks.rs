//! A run step's `expect`, `reject`, `warn` and `record` patterns.

use indexmap::IndexMap;

use super::LogFile;
use super::nearest::nearest_lines;
use crate::error::{Error, Result};
use crate::table::Pattern;

pub struct Checks<'a> {
    pub expect: &'a [Pattern],
    pub reject: &'a [Pattern],
    pub warn: &'a [Pattern],
    pub record: Vec<(&'a str, &'a Pattern)>,
}

#[derive(Default)]
pub struct Noted {
    pub recorded: IndexMap<String, String>,
    pub warnings: Vec<String>,
    /// The first line that `reject` matches.
    pub complaint: Option<String>,
}

impl Checks<'_> {
    pub fn apply(
        &self,
        logs: &[LogFile],
        prefix: Option<&Pattern>,
        noted: &mut Noted,
    ) -> Result<()> {
        if self.expect.len() + self.reject.len() + self.warn.len() + self.record.len() == 0 {
            return Ok(());
        }
        let mut unseen: Vec<&Pattern> = self.expect.iter().collect();
        let mut unwarned: Vec<&Pattern> = self.warn.iter().collect();
        let mut rejected = None;
        for log in logs {
            let warning = log.each_line(prefix, |line| {
                unseen.retain(|pattern| !line.matches(pattern));
                if unwarned.extract_if(.., |pattern| line.matches(pattern)).count() > 0 {
                    noted.warnings.push(format!("the program says: {}", line.quoted()));
                }
                if rejected.is_none() {
                    let pattern = self.reject.iter().find(|pattern| line.matches(pattern));
                    rejected = pattern.map(|pattern| (pattern, line.quoted()));
                    noted.complaint =
                        pattern.map(|_| crate::text::shorten(line.text.trim(), 240).into());
                }
                let text = line.content().as_bytes();
                for (name, pattern) in &self.record {
                    if !noted.recorded.contains_key(*name)
                        && let Some(found) = pattern.regex(line.is_ascii).captures(text)
                    {
                        let value = found.get(1).unwrap_or(found.get_match()).as_bytes();
                        let value = String::from_utf8_lossy(value).into_owned();
                        noted.recorded.insert(name.to_string(), value);
                    }
                }
                Ok(())
            });
            noted.warnings.extend(warning?);
        }
        match (rejected, unseen.first()) {
            (Some((pattern, line)), _) => {
                let message =
                    format!("the output has the rejected `{}`\n  {line}", pattern.source());
                Err(Error::failed(message).at(pattern.place()))
            }
            (None, Some(pattern)) => {
                let (source, nearest) = (pattern.source(), nearest_lines(pattern, logs));
                Err(Error::failed(format!("the output lacks the expected `{source}`{nearest}"))
                    .at(pattern.place()))
            }
            (None, None) => Ok(()),
        }
    }
}
