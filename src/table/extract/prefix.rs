//! Recognises what launchers and loggers put before each line of a log.

use regex::bytes::{Regex, RegexBuilder};

/// `mpirun --tag-output`, `srun --label` and `mpiexec -l`: these can be in a step's own output.
const LAUNCHERS: [&str; 3] = [r"\[\d+,\d+\]<std(?:out|err)>:", r" *\d+:(?: |$)", r"\[\d+\](?: |$)"];

/// Dates and times, seconds since some start, `pdsh`, Compose and `torchrun`.
const LOGGERS: [&str; 7] = [
    r"\[?\d{4}[-/]\d\d[-/]\d\d[T _]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z| ?[+-]\d\d:?\d\d| UTC)?\]?:?(?:[ \t]|$)",
    r"\[?(?:[A-Z][a-z]{2} ){1,2} ?\d\d? \d\d:\d\d:\d\d(?:\.\d+)?(?: [A-Z]{3,4})?(?: \d{4})?\]?(?: \S+ \S+\[\d+\]:)?(?: |$)",
    r"\[?\d\d:\d\d:\d\d(?:[.,]\d+)?\]?(?: |$)",
    r"\[ *\d+\.\d+s?\](?: |$)",
    r"[a-z][a-z0-9.-]*\d[a-z0-9.-]*:(?: |$)",
    r"[\w.-]+[-_]\d+ +\|(?: |$)",
    r"\[(?:rank|default)\d+\]: ?",
];

/// The prefixes of a log, the outermost first.
#[derive(Default)]
pub struct Prefix(Vec<Regex>);

impl Prefix {
    /// The prefixes that at least half of the first lines of `text` have.
    pub fn detect(text: &str, is_saved: bool) -> Prefix {
        let mut lines: Vec<&str> = text.lines().filter(|line| !line.is_empty()).take(400).collect();
        let mut found = Vec::new();
        let may_have_one = |line: &&&str| {
            if is_saved {
                return line.bytes().take(48).any(|byte| b":]|".contains(&byte));
            }
            let word = line.trim_start().split(' ').next().unwrap_or_default();
            word.starts_with('[') || word.ends_with(':') && word.starts_with(char::is_numeric)
        };
        while found.len() < 3 && lines.iter().filter(may_have_one).count() * 2 >= lines.len().max(1)
        {
            let kinds = LOGGERS.iter().filter(|_| is_saved).chain(&LAUNCHERS);
            let compile = |kind| RegexBuilder::new(&format!("^{kind}")).unicode(false).build().ok();
            let is_common = |regex: &Regex| {
                lines.iter().filter(|line| regex.is_match(line.as_bytes())).count() * 2
                    >= lines.len()
            };
            let Some(regex) = kinds.filter_map(compile).find(is_common) else { break };
            lines.iter_mut().for_each(|line| *line = after(&regex, line));
            found.push(regex);
        }
        Prefix(found)
    }

    /// The rest of a line that has a prefix.
    pub fn strip<'a>(&self, line: &'a str) -> Option<&'a str> {
        if self.0.is_empty() {
            return None;
        }
        let rest = self.0.iter().fold(line, |rest, regex| after(regex, rest));
        (rest.len() < line.len()).then_some(rest)
    }
}

fn after<'a>(prefix: &Regex, line: &'a str) -> &'a str {
    prefix.find(line.as_bytes()).map_or(line, |found| &line[found.end()..])
}
