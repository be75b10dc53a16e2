//! The part of a run across a fleet that takes place on one host.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::library::Library;
use super::planning::Values;
use super::run::{self, Request, RunOptions};
use crate::analysis::Criteria;
use crate::error::{Context, Exit, Result};
use crate::fleet::node::Node;
use crate::model::{RunState, Until};
use crate::plan::Selection;
use crate::store::redirects::{self, Redirects};

/// What a host is sent of a request. The criteria stay with the head, which alone can judge peers.
#[derive(Serialize, Deserialize)]
pub struct HostRequest {
    values: Values,
    only: Vec<String>,
    repeat: Option<u32>,
    duration: Option<std::time::Duration>,
    until: Option<Until>,
    options: RunOptions,
    mirrors: Redirects,
}

impl HostRequest {
    pub fn of(request: &Request) -> HostRequest {
        HostRequest {
            values: request.values.clone(),
            only: request.selection.only.clone(),
            repeat: request.selection.repeat,
            duration: request.selection.duration,
            until: request.until,
            options: request.options.clone(),
            mirrors: redirects::all().clone(),
        }
    }
}

pub fn work(node: &Node, bundle: &Path) -> Result<Exit> {
    let sent = serde_json::from_value(node.order.options.clone());
    let HostRequest { values, only, repeat, duration, until, options, mirrors } =
        sent.context(|| "cannot read the order".to_owned())?;
    redirects::set(mirrors);
    let (library, hosts) = (Library::default(), node.order.hosts.clone());
    // A bundle that is damaged is sent afresh next time.
    let loaded = library.all(&[bundle.to_owned()]).inspect_err(|error| {
        if error.exit == Exit::Usage {
            let _ = std::fs::remove_file(bundle);
        }
    })?;
    let mut request = Request {
        loaded,
        values,
        selection: Selection {
            only,
            repeat,
            duration,
            hosts,
            own_host: Some(node.order.host.clone()),
            ..Selection::default()
        },
        until,
        options: RunOptions { out: Some(node.folder.clone()), ..options },
        ..Request::default()
    };
    if let Some(round) = &node.order.round {
        request = request.for_round(round);
    }
    let (recorder, unready) = run::execute(request, node, Some(&node.fleet_host))?;
    let finished = run::conclude(recorder, Criteria::default(), unready.as_ref());
    // The head gives the verdict, and needs to know only whether the work was done.
    let is_done =
        finished.record.state() == RunState::Done && finished.record.run.faults.is_empty();
    let exit = unready.map_or_else(|| finished.exit(), Err)?;
    Ok(if is_done { Exit::Ok } else { exit })
}
