//! `pipe pin`

use std::path::PathBuf;

use super::flags::ValueFlags;
use crate::app::pin;
use crate::error::{Exit, Result};
use crate::model::{Options, RuntimeKind};
use crate::render::progress::Progress;
use crate::store::redirects::Redirects;

/// Write the commit of each branch or tag, and the digest of each image, into a recipe
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe pin bench.toml
  pipe pin bench.toml --set rev=v2.1       also pin what these params lead to
  pipe pin bench.toml --update             move the pins to where the branches are now")]
pub struct Arguments {
    /// A recipe file, or a folder of them
    #[arg(value_name = "RECIPE", required = true)]
    recipes: Vec<PathBuf>,
    #[command(flatten)]
    values: ValueFlags,
    /// Look up again what is already pinned
    #[arg(long)]
    update: bool,
    /// Use no network: branches and tags are as last seen
    #[arg(long)]
    pub offline: bool,
    /// The container runtime [default: the first that works]
    #[arg(long, value_enum)]
    runtime: Option<RuntimeKind>,
}

pub fn run(arguments: Arguments, mirrors: Redirects) -> Result<Exit> {
    let Arguments { recipes, values, update, offline, runtime } = arguments;
    let options =
        values.added_to(Options { recipes, offline, runtime, mirrors, ..Options::default() });
    Progress::during(|progress| pin::run(&options, update, progress)).map(|()| Exit::Ok)
}
