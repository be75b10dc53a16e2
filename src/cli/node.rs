//! `pipe node`

use crate::error::{Error, Exit, Result};

#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_: Arguments) -> Result<Exit> {
    Err(Error::usage("this command is not built yet"))
}
