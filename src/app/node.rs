//! The part of a run across a fleet that takes place on one host.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::library::Library;
use super::request::RunRequest;
use super::run;
use crate::error::{Context, Exit, Result};
use crate::fleet::node::Node;
use crate::model::{Options, RunState};
use crate::store::redirects::{self, Redirects};

/// What a host is sent of a request.
#[derive(Serialize, Deserialize)]
pub struct HostRequest {
    options: Options,
    mirrors: Redirects,
}

impl HostRequest {
    /// The limits stay with the head, which alone can judge peers, and so does the way to the hosts.
    pub fn new(options: &Options) -> HostRequest {
        let (within, strict, baseline, placement, recipes) = Default::default();
        let options = Options { within, strict, baseline, placement, recipes, ..options.clone() };
        HostRequest { mirrors: options.mirrors.clone(), options }
    }
}

pub fn work(node: &Node, bundle: &Path) -> Result<Exit> {
    let sent = serde_json::from_value(node.order.options.clone());
    let HostRequest { options, mirrors } = sent.context(|| "cannot read the order".to_owned())?;
    redirects::learn_secrets(&mirrors);
    let options = Options { mirrors, ..options };
    let (library, hosts) = (Library::default(), node.order.hosts.clone());
    // A bundle that is damaged is sent afresh next time.
    let loaded = library.all(&[bundle.to_owned()]).inspect_err(|error| {
        if error.exit == Exit::Usage {
            let _ = std::fs::remove_file(bundle);
        }
    })?;
    let (out, own_host) = (Some(node.folder.clone()), Some(node.order.host.clone()));
    let mut request = RunRequest { out, hosts, own_host, ..RunRequest::new(loaded, options) };
    if let Some(round) = &node.order.round {
        request.narrow_to(round);
    }
    let (recorder, unready) = run::execute(request, node, Some(&node.fleet_host))?;
    let finished = run::conclude(recorder, unready.as_ref());
    // The head gives the verdict, and needs to know only whether the work was done.
    let is_done =
        finished.record.state() == RunState::Done && finished.record.run.faults.is_empty();
    let exit = unready.map_or_else(|| finished.exit(), Err)?;
    Ok(if is_done { Exit::Ok } else { exit })
}
