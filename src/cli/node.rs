//! `pipe node`: the part of a run across a fleet that takes place on a node.

use std::path::PathBuf;

use crate::app;
use crate::error::{Exit, Result};
use crate::fleet::{node, slurm};

/// Take part in a run across a fleet. `pipe run` starts this itself
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pipe run memory --hosts a,b       starts `pipe node` on a and b"
)]
pub struct Arguments {
    /// Be the head of a Slurm job, whose record is in this folder
    #[arg(long, value_name = "DIR")]
    head: Option<PathBuf>,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    match arguments.head {
        Some(folder) => slurm::lead(&folder),
        None => node::serve(app::node::work),
    }
}
