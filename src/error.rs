//! Errors: what went wrong, where, what to try, and the exit status that follows.

use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use miette::{Diagnostic, LabeledSpan, NamedSource, SourceCode};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How a command ended, from the least serious to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Ok,
    /// There is evidence of trouble, short of proof.
    Suspect,
    /// Something is shown to be bad: a check found a fault, a gate missed, or a figure is worse.
    Bad,
    /// There is no answer: a step failed, or something that was asked for was not measured.
    Failed,
    /// The machine lacks what the recipe needs, and nothing ran.
    Lacking,
    /// The command line or the recipe is wrong, and nothing ran.
    Usage,
    Signal(u8),
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Exit::Ok => 0,
            Exit::Failed => 1,
            Exit::Usage => 2,
            Exit::Bad => 3,
            Exit::Lacking => 4,
            Exit::Suspect => 5,
            Exit::Signal(number) => 128 + number,
        }
    }

    /// A code that `pipe` never gives counts as a failure.
    pub fn from_code(code: u8) -> Exit {
        match code {
            0 => Exit::Ok,
            2 => Exit::Usage,
            3 => Exit::Bad,
            4 => Exit::Lacking,
            5 => Exit::Suspect,
            129.. => Exit::Signal(code - 128),
            _ => Exit::Failed,
        }
    }

    /// The more serious of two outcomes. Of two signals, `other` counts.
    pub fn worst(self, other: Exit) -> Exit {
        if matches!(other, Exit::Signal(_)) { other } else { self.max(other) }
    }
}

/// A text that errors can point into.
pub type Source = Arc<NamedSource<String>>;

/// A stretch of a [`Source`].
#[derive(Clone, Debug)]
pub struct Place {
    pub source: Source,
    pub range: Range<usize>,
}

impl PartialEq for Place {
    fn eq(&self, other: &Place) -> bool {
        Arc::ptr_eq(&self.source, &other.source) && self.range == other.range
    }
}

impl Place {
    /// All of a text that comes from no file.
    pub fn whole(name: &str, text: &str) -> Place {
        Place { source: Arc::new(NamedSource::new(name, text.to_owned())), range: 0..text.len() }
    }

    /// The place of `part` of the string `value` that is written here. Escapes shift offsets, so a
    /// value that is not written verbatim keeps the whole place.
    pub fn within(&self, value: &str, part: Range<usize>) -> Place {
        let written = self.source.inner().get(self.range.clone()).unwrap_or_default();
        match (written.find(value), value.get(part.clone())) {
            (Some(offset), Some(_)) => {
                let start = self.range.start + offset;
                Place { source: self.source.clone(), range: start + part.start..start + part.end }
            }
            _ => self.clone(),
        }
    }

    /// `FILE:LINE`
    pub fn location(&self) -> String {
        let before = self.source.inner().as_bytes().get(..self.range.start).unwrap_or_default();
        let line = memchr::memchr_iter(b'\n', before).count() + 1;
        format!("{}:{line}", self.source.name())
    }
}

/// One thing that is wrong.
#[derive(Clone, Debug)]
pub struct Problem {
    pub message: String,
    pub help: Option<String>,
    pub place: Option<Place>,
    pub is_warning: bool,
}

/// One or more problems, and the exit status that they lead to.
#[derive(Clone, Debug)]
pub struct Error {
    pub exit: Exit,
    pub problems: Vec<Problem>,
    /// The GPUs could not be asked, which is a fault of the machine and not of what needed them.
    pub is_gpu_probe_failure: bool,
}

impl Error {
    pub fn new(exit: Exit, message: impl Display) -> Error {
        let message = message.to_string();
        let problem = Problem { message, help: None, place: None, is_warning: false };
        Error { exit, problems: vec![problem], is_gpu_probe_failure: false }
    }

    pub fn failed(message: impl Display) -> Error {
        Error::new(Exit::Failed, message)
    }

    pub fn usage(message: impl Display) -> Error {
        Error::new(Exit::Usage, message)
    }

    pub fn lacking(message: impl Display) -> Error {
        Error::new(Exit::Lacking, message)
    }

    /// A name that is none of `known`, with the nearest one or else the whole list as advice.
    pub fn unknown<S: AsRef<str>>(
        kind: &str,
        name: &str,
        known: impl IntoIterator<Item = S>,
    ) -> Error {
        let known: Vec<S> = known.into_iter().collect();
        let known = known.iter().map(S::as_ref).unique().collect_vec();
        let error = Error::usage(format!("unknown {kind} `{}`", crate::text::shorten(name, 80)));
        match crate::text::nearest(name, &known) {
            Some(near) => error.help(format!("did you mean `{near}`?")),
            None if known.is_empty() || known.len() > 40 => error,
            None => error.help(format!("known: {}", known.join(", "))),
        }
    }

    /// Points the problems that have no place yet at `place`.
    pub fn at(mut self, place: &Place) -> Error {
        for problem in &mut self.problems {
            problem.place.get_or_insert_with(|| place.clone());
        }
        self
    }

    pub fn help(mut self, help: impl Display) -> Error {
        for problem in &mut self.problems {
            problem.help = Some(help.to_string());
        }
        self
    }

    /// Puts `context: ` before each message.
    pub fn during(mut self, context: impl Display) -> Error {
        for problem in &mut self.problems {
            problem.message = format!("{context}: {}", problem.message);
        }
        self
    }

    pub fn with_exit(mut self, exit: Exit) -> Error {
        self.exit = exit;
        self
    }

    /// All of `errors` as one, if there are any.
    pub fn gather(errors: impl IntoIterator<Item = Error>) -> Result<()> {
        let merged = errors.into_iter().reduce(|mut all, error| {
            all.exit = all.exit.worst(error.exit);
            all.is_gpu_probe_failure |= error.is_gpu_probe_failure;
            all.problems.extend(error.problems);
            all
        });
        merged.map_or(Ok(()), Err)
    }

    /// The first message alone, for a table's `status` column.
    pub fn headline(&self) -> String {
        let message = self.problems.first().map_or("", |problem| &problem.message);
        message.lines().next().unwrap_or_default().to_owned()
    }
}

/// Plain text, for messages that are stored or shown inside another.
impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, problem) in self.problems.iter().enumerate() {
            write!(f, "{}{problem}", if index > 0 { "\n" } else { "" })?;
            if let Some(place) = &problem.place {
                write!(f, " ({})", place.location())?;
            }
            if let Some(help) = &problem.help {
                write!(f, "\nhelp: {help}")?;
            }
        }
        Ok(())
    }
}

impl Problem {
    pub fn warning(message: impl Display) -> Problem {
        Problem { message: message.to_string(), help: None, place: None, is_warning: true }
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

impl Diagnostic for Problem {
    fn severity(&self) -> Option<miette::Severity> {
        self.is_warning.then_some(miette::Severity::Warning)
    }

    fn help<'a>(&'a self) -> Option<Box<dyn Display + 'a>> {
        self.help.as_ref().map(|help| Box::new(help) as _)
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        self.place.as_ref().map(|place| &*place.source as _)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        let label = LabeledSpan::underline(self.place.as_ref()?.range.clone());
        Some(Box::new(std::iter::once(label)))
    }
}

/// Turns a foreign error into a failure that says what was being done.
pub trait Context<T> {
    fn context(self, doing: impl FnOnce() -> String) -> Result<T>;

    /// `cannot VERB PATH: cause`
    fn cannot(self, verb: &str, path: &std::path::Path) -> Result<T>
    where
        Self: Sized,
    {
        self.context(|| format!("cannot {verb} {}", path.display()))
    }
}

impl<T, E: std::error::Error> Context<T> for Result<T, E> {
    fn context(self, doing: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|cause| {
            let cause = cause.to_string();
            let cause = cause.split(" (os error").next().unwrap_or_default();
            Error::failed(format!("{}: {cause}", doing()))
        })
    }
}
