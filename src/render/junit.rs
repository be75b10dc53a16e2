//! A run as JUnit XML.

use crate::error::{Error, Result};

pub fn save(
    _: &std::path::Path,
    _: &crate::record::Record,
    _: &[crate::table::Table],
) -> Result<()> {
    Err(Error::usage("--junit is not built yet"))
}
