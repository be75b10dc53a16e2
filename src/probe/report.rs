//! What the tests print.

use std::fmt::Display;

use crate::error::{Error, Exit, Result};

/// Takes each line as soon as it is known.
#[derive(Clone, Copy)]
pub struct Report(pub fn(&str) -> Result<()>);

impl Report {
    pub fn line(self, text: impl Display) -> Result<()> {
        (self.0)(&text.to_string())
    }

    /// The last line of a test that has found nothing wrong.
    pub fn passed(self) -> Result<()> {
        self.line("check: passed")
    }

    /// Prints a row of figures. If the work behind it went wrong, a line before it says how, and the
    /// test ends.
    pub fn checked_row(self, row: impl Display, wrong: Option<String>) -> Result<()> {
        let Some(wrong) = wrong else { return self.line(row) };
        self.line(format!("wrong: {wrong}"))?;
        self.line(row)?;
        Err(Error::new(Exit::Bad, format!("wrong results: {wrong}")))
    }
}

/// A figure that may be unknown, as a table reads it.
pub fn if_known(figure: Option<f64>) -> String {
    figure.map_or("N/A".to_owned(), |figure| format!("{figure:.3}"))
}
