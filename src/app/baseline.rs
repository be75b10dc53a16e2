//! Opens the run that `--baseline` names.

use std::path::Path;

use crate::analysis::{self, Criteria, assess};
use crate::error::Result;
use crate::model::Baseline;
use crate::record::Record;

pub fn load(name: &Path) -> Result<Baseline> {
    let record = Record::find(Some(name)).map_err(|error| error.during("--baseline"))?;
    analysis::baseline::from_run(&record, &assess(&record, Criteria::default()))
}
