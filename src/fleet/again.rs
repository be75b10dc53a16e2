//! A fleet's run from its first measurement to its verdict, with the rounds that settle doubts.

use std::path::Path;

use super::{FleetPlan, Transport, head};
use crate::analysis::peers::doubt;
use crate::error::{Exit, Result};
use crate::exec::{self, Finished, Measure, Notice, Observer};
use crate::model::{FurtherRound, Run};
use crate::process::stop;
use crate::record::{Record, Recorder};

struct Fleet<'a> {
    plan: &'a FleetPlan,
    transport: &'a mut dyn Transport,
    observer: &'a dyn Observer,
}

/// A host's failure is in the record.
pub fn run_until_settled(
    plan: &FleetPlan,
    transport: &mut dyn Transport,
    recorder: Recorder,
    observer: &dyn Observer,
) -> Result<Finished> {
    let names = transport.acquire(&recorder).inspect_err(|_| {
        let _ = recorder.discard();
    })?;
    head::run(plan, names, transport, &recorder, observer);
    let so_far = stop::requested().unwrap_or(Exit::Ok);
    let finished = exec::conclude(recorder, so_far, jiff::Timestamp::now());
    let settled = exec::settle(finished, &mut Fleet { plan, transport, observer }, observer);
    if let Err(error) = transport.release_all() {
        observer.notice(Notice::failed(transport.program(), &error, Vec::new()));
    }
    settled
}

impl Measure for Fleet<'_> {
    fn measure(&mut self, round: &FurtherRound, first: &Record, folder: &Path) -> Result<()> {
        let mut plan = FleetPlan { round: Some(round.clone()), ..self.plan.clone() };
        plan.recipes.retain(|recipe| round.has_recipe(recipe));
        let Run { format, pipe, name, recipes, .. } = first.run.clone();
        let started = jiff::Timestamp::now();
        let start = Run { format, pipe, name, recipes, started, ..Run::default() };
        let recorder = Recorder::create(Some(folder), start)?;
        let hosts = doubt::ready_machines(first).into_iter().filter_map(|(host, _)| host);
        let names = hosts.map(String::from).collect();
        head::run(&plan, names, self.transport, &recorder, self.observer);
        Ok(())
    }

    fn keeps_builds(&self) -> bool {
        self.transport.keeps_builds()
    }
}
