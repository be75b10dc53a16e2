//! When the GPUs are sampled, and which of them.

use std::sync::mpsc;
use std::thread::Scope;
use std::time::Duration;

use super::turn::Turn;
use crate::error::Result;
use crate::exec::work::Work;
use crate::machine::gpu::Gpus;
use crate::machine::telemetry::{self, OwnWork};
use crate::model::Event;
use crate::plan::NodeId;
use crate::process::thread;

pub fn is_sampled(work: &Work, turn: Turn) -> bool {
    !work.options().no_telemetry && !matches!(turn, Turn::WarmUp(_))
}

/// All GPUs, unless the recipe says which each point uses.
pub fn measured_gpus(work: &Work, group: &[NodeId]) -> Result<Gpus> {
    let all = work.engine.resolver.facts.gpus_if_quick()?;
    let mut indices = Vec::new();
    for node in group {
        match &work.plan.run(*node).gpus {
            Some(own) => indices.extend(own),
            None => return Ok(all.clone()),
        }
    }
    Ok(all.clone().only(&indices))
}

/// Samples this host's GPUs in an execution that another host leads, until the result is dropped.
pub fn follow<'scope>(
    threads: &'scope Scope<'scope, '_>,
    work: &'scope Work,
    group: &[NodeId],
    turn: Turn,
) -> Option<mpsc::Sender<()>> {
    if !is_sampled(work, turn) {
        return None;
    }
    let gpus = measured_gpus(work, group).ok().filter(|gpus| !gpus.devices.is_empty())?;
    let (end, ended) = mpsc::channel::<()>();
    let sample = move || {
        // The tasks need not descend from us, and would be taken for other people's.
        let own_work = OwnWork { has_container: true, has_service: true };
        let wait = || {
            let _ = ended.recv();
            Duration::ZERO
        };
        let mut gpus = telemetry::watch(Ok(gpus), own_work, wait).gpus;
        gpus.iter_mut().for_each(|trace| trace.rivals.clear());
        work.emit(Event::Followed { gpus });
    };
    thread::start_in(threads, sample).ok().map(|_| end)
}
