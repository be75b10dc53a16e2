//! `pipe node`: the part of a run across a fleet that takes place on a node.

use std::path::PathBuf;

use crate::error::{Exit, Result};
use crate::fleet::{Payload, node, slurm};
use crate::{app, render};

/// Take part in a run across a fleet. `pipe run` starts this itself
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pipe run memory --hosts a,b       starts `pipe node` on a and b"
)]
pub struct Arguments {
    /// Be the head of a Slurm job, whose record is in this folder
    #[arg(long, value_name = "DIR")]
    head: Option<PathBuf>,
    /// Only print the hash of this program's file
    #[arg(long)]
    hash: bool,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    if arguments.hash {
        let program = Payload::this_program()?;
        return render::to_stdout(|out| writeln!(out, "{}", program.id)).map(|()| Exit::Ok);
    }
    match arguments.head {
        Some(folder) => slurm::lead(&folder),
        None => node::serve(app::node::work),
    }
}
