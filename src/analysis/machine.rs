//! One machine of a run, whether it ran alone or in a fleet.

use std::sync::Arc;

use super::part::{Gpu, Part};
use crate::model::{Baseline, Health, Run, RunState};
use crate::record::{HostRecord, Record};
use crate::table::Table;
use crate::template;

pub struct Machine<'a> {
    pub name: &'a str,
    /// Absent if nothing came back from it.
    pub run: Option<&'a Run>,
    pub state: RunState,
    /// What went wrong outside any step.
    pub failure: Option<&'a str>,
    pub gpus: Vec<ListedGpu>,
    /// The run that its results come from, if a retest has kept them.
    pub earlier_run: Option<&'a str>,
    pub baseline: Option<&'a Baseline>,
}

/// A GPU among a machine's facts.
pub struct ListedGpu {
    pub identity: Gpu,
    pub model: Option<Arc<str>>,
}

impl<'a> Machine<'a> {
    pub fn all(record: &'a Record) -> Vec<Machine<'a>> {
        let baseline = record.run.options.baseline.as_ref();
        if !record.is_of_fleet() {
            let name = record.run.text_fact("host.name").unwrap_or("this machine");
            return vec![Machine { baseline, ..Machine::new(name, Some(record)) }];
        }
        let of_host = |host: &'a HostRecord| Machine {
            failure: host.failure.as_deref(),
            earlier_run: host.earlier_run.as_deref(),
            baseline,
            ..Machine::new(&host.name, host.record.as_ref())
        };
        record.hosts.iter().map(of_host).collect()
    }

    /// One that the scheduler could not give, and of which nothing was asked.
    pub fn unavailable(name: &'a str) -> Machine<'a> {
        Machine { state: RunState::Done, ..Machine::new(name, None) }
    }

    fn new(name: &'a str, record: Option<&'a Record>) -> Machine<'a> {
        let run = record.map(|record| &record.run);
        let state = record.map_or(RunState::Incomplete, Record::state);
        Machine {
            name,
            run,
            state,
            failure: None,
            earlier_run: None,
            baseline: None,
            gpus: run.map(listed_gpus).unwrap_or_default(),
        }
    }

    pub fn health(&self) -> Option<(&'a Run, &'a Health)> {
        Some((self.run?, self.run?.health.as_ref()?))
    }

    pub fn gpu_model(&self) -> Option<&'a str> {
        self.run?.text_fact("gpu.name")
    }

    /// A bus ID names a GPU for sure. A number alone comes from a program, which counts the GPUs that
    /// it sees from 0.
    pub fn find_gpu(&self, wanted: &Gpu) -> Option<&ListedGpu> {
        if wanted.bus_id.is_none() {
            return self.gpus.get(wanted.device?);
        }
        let mut on_bus = self.gpus.iter().filter(|gpu| gpu.identity.bus_id == wanted.bus_id);
        // The partitions of a card share its bus ID.
        on_bus.find(|gpu| wanted.device.is_none() || gpu.identity.device == wanted.device)
    }

    /// Fills in what the facts know of a GPU.
    pub fn identify(&self, gpu: &mut Gpu) {
        if let Some(ListedGpu { identity, .. }) = self.find_gpu(gpu) {
            gpu.device = gpu.device.and(identity.device);
            gpu.bus_id.clone_from(&identity.bus_id);
            gpu.uuid = identity.uuid.clone().or(gpu.uuid.take());
            gpu.serial = gpu.serial.take().or(identity.serial.clone());
        }
    }

    /// Gives each row the model of its own GPU, or else that of the machine's.
    pub fn set_gpu_models(&self, table: &mut Table) {
        let Some(usual) = self.gpu_model().map(Arc::<str>::from) else { return };
        for index in 0..table.rows.len() {
            let own = match Part::in_row(table, &table.rows[index]) {
                Some(Part::Gpu(gpu)) => self.find_gpu(&gpu).and_then(|gpu| gpu.model.clone()),
                _ => None,
            };
            table.rows[index].gpu_model = own.or(Some(usual.clone()));
        }
    }
}

pub fn listed_gpus(run: &Run) -> Vec<ListedGpu> {
    let devices = run.facts.get("gpu.devices").and_then(template::items).unwrap_or_default();
    let mut gpus = Vec::new();
    for device in devices {
        let text = |name| Some(device.get_attr(name).ok()?.as_str()?.to_owned());
        let mut checked = run.health.iter().flat_map(|health| &health.before.gpus);
        let checked = checked.find(|gpu| Some(&gpu.device.bus_id) == text("bus_id").as_ref());
        let identity = Gpu {
            device: device.get_attr("index").ok().and_then(|index| index.as_usize()),
            bus_id: text("bus_id"),
            uuid: text("uuid"),
            serial: checked.and_then(|gpu| gpu.device.serial.clone()),
        };
        gpus.push(ListedGpu { identity, model: text("name").map(Arc::from) });
    }
    gpus
}
