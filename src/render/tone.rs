//! How good or bad a word is, which each medium shows in its own colour.

use std::fmt::Display;

use console::Style;

use crate::analysis::compare::FigureVerdict;
use crate::analysis::{Outcome, Verdict};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tone {
    #[default]
    Plain,
    Dim,
    Good,
    Warn,
    Bad,
}

impl Tone {
    pub fn style(self) -> Style {
        match self {
            Tone::Plain => Style::new(),
            Tone::Dim => Style::new().dim(),
            Tone::Good => Style::new().green(),
            Tone::Warn => Style::new().yellow(),
            Tone::Bad => Style::new().red(),
        }
    }

    /// A word that stands out in a message.
    pub fn on_stderr(self, word: impl Display) -> String {
        self.style().for_stderr().bold().apply_to(word).to_string()
    }

    /// Its class in the page's style sheet.
    pub fn class(self) -> &'static str {
        match self {
            Tone::Plain => "",
            Tone::Dim => "dim",
            Tone::Good => "good",
            Tone::Warn => "warn",
            Tone::Bad => "bad",
        }
    }
}

impl From<Verdict> for Tone {
    fn from(verdict: Verdict) -> Tone {
        match verdict {
            Verdict::Pass => Tone::Good,
            Verdict::Suspect | Verdict::Unknown => Tone::Warn,
            Verdict::Fail => Tone::Bad,
        }
    }
}

impl From<Outcome> for Tone {
    fn from(outcome: Outcome) -> Tone {
        match outcome {
            Outcome::Ended(verdict) => verdict.into(),
            Outcome::Queued | Outcome::Running | Outcome::Found | Outcome::Unresolved => Tone::Warn,
            Outcome::Incomplete => Tone::Bad,
        }
    }
}

impl From<FigureVerdict> for Tone {
    fn from(change: FigureVerdict) -> Tone {
        match change {
            FigureVerdict::Worse | FigureVerdict::Gone => Tone::Bad,
            FigureVerdict::Better => Tone::Good,
            FigureVerdict::Inconclusive => Tone::Warn,
            FigureVerdict::Same | FigureVerdict::New => Tone::Plain,
        }
    }
}
