//! `pipe node`: the part of a run across a fleet that takes place on a node.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::recipes::{Library, Values};
use super::run::{self, Manner, Request};
use crate::error::{Context, Exit, Result};
use crate::exec::Replay;
use crate::fleet::node::{self, Node};
use crate::fleet::slurm;
use crate::plan::Selection;
use crate::record::Until;
use crate::render::tables::View;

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

/// The flags of `pipe run` that apply on a node.
#[derive(Serialize, Deserialize)]
pub struct Flags {
    set: Vec<(String, String)>,
    fact: Vec<(String, String)>,
    only: Vec<String>,
    repeat: Option<u32>,
    duration: Option<std::time::Duration>,
    until: Option<Until>,
    manner: Manner,
}

impl Flags {
    pub fn of(request: &Request) -> Flags {
        Flags {
            set: request.values.set.clone(),
            fact: request.values.fact.clone(),
            only: request.selection.only.clone(),
            repeat: request.selection.repeat,
            duration: request.selection.duration,
            until: request.until,
            manner: Manner { out: None, junit: None, ..request.manner.clone() },
        }
    }
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    match arguments.head {
        Some(folder) => slurm::lead(&folder),
        None => node::serve(work),
    }
}

fn work(node: &Node, bundle: &Path) -> Result<Exit> {
    let flags = serde_json::from_value(node.order.options.clone());
    let Flags { set, fact, only, repeat, duration, until, manner } =
        flags.context(|| "cannot read the order".to_owned())?;
    let (library, hosts) = (Library::default(), node.order.hosts.clone());
    // A bundle that is damaged is sent afresh next time.
    let loaded = library.all(&[bundle.to_owned()]).inspect_err(|error| {
        let _ = (error.exit == Exit::Usage).then(|| std::fs::remove_file(bundle));
    })?;
    let request = Request {
        loaded,
        values: Values { set, fact },
        selection: Selection {
            only,
            repeat,
            duration,
            hosts,
            own_host: Some(node.order.host.clone()),
        },
        // Only the head can hold a host against its peers.
        within: None,
        until,
        manner: Manner { out: Some(node.folder.clone()), ..manner },
        replay: Replay::default(),
        resumed: None,
    };
    let (recorder, unready) =
        run::execute(request, &View::default(), node, Some(&node.fleet_host))?;
    let so_far = unready.as_ref().map_or(Exit::Ok, |error| error.exit);
    let exit = run::finish(recorder, None, so_far).exit;
    unready.map_or(Ok(exit), Err)
}
