//! Prints what `pipe health` has read, and its verdict.

use super::grid::{self, Role};
use super::tables::View;
use super::{Format, run, to_stdout, verdict};
use crate::analysis::Assessment;
use crate::error::Result;
use crate::model::{GpuHealth, NicHealth, Pcie};
use crate::record::Record;
use crate::text::printable;

const COLUMNS: [(&str, Role); 7] = [
    ("host", Role::Key),
    ("part", Role::Key),
    ("bus_id", Role::Value),
    ("model", Role::Value),
    ("serial", Role::Value),
    ("pcie", Role::Value),
    ("state", Role::Prose),
];

pub fn print(record: &Record, assessment: &Assessment, view: &View) -> Result<()> {
    let printed = match view.format {
        // A fleet has too many parts to read.
        Format::Table if record.is_of_fleet() => Ok(()),
        Format::Table | Format::Csv => print_parts(record, view.format),
        Format::Markdown => to_stdout(|out| verdict::write_markdown(out, assessment))
            .and_then(|()| print_parts(record, view.format)),
        Format::Json => return run::print(record, assessment, view),
    };
    run::say_verdict(record, assessment);
    printed
}

/// A line for each host that did not pass. In a fleet it starts with the host's name.
pub fn print_reasons(record: &Record, assessment: &Assessment) -> Result<()> {
    to_stdout(|out| {
        for host in assessment.bad_hosts() {
            if record.is_of_fleet() {
                write!(out, "{}: ", printable(&host.name))?;
            }
            writeln!(out, "{}", host.reason)?;
        }
        Ok(())
    })
}

fn print_parts(record: &Record, format: Format) -> Result<()> {
    let mut runs = vec![(record.run.text_fact("host.name").unwrap_or_default(), &record.run)];
    runs.extend(record.hosts.iter().filter_map(|host| Some((host.name.as_str(), host.run()?))));
    let mut lines = Vec::new();
    for (host, run) in runs {
        let Some(health) = &run.health else { continue };
        lines.extend(health.before.gpus.iter().map(|gpu| gpu_line(host, gpu)));
        lines.extend(health.before.nics.iter().map(|nic| nic_line(host, nic)));
    }
    if lines.is_empty() && format == Format::Table {
        super::say("this host shows no GPU, and no InfiniBand or RoCE port");
        return Ok(());
    }
    grid::print(&grid::from_rows(COLUMNS, &lines)[usize::from(format == Format::Table)..], format)
}

fn gpu_line(host: &str, gpu: &GpuHealth) -> [String; 7] {
    let mut state = Vec::new();
    if gpu.state.is_lost {
        state.push("lost".to_owned());
    }
    state.extend(gpu.state.temperature_c.map(|degrees| format!("{degrees:.0} °C")));
    state.extend(gpu.power.limit_w.map(|watts| format!("limit {watts:.0} W")));
    state.extend(gpu.ecc.enabled.map(|is_on| format!("ECC {}", if is_on { "on" } else { "off" })));
    state.extend(gpu.nvlink.active.map(|links| format!("{links} NVLinks")));
    let part = gpu.device.index.map_or("GPU".to_owned(), |index| format!("GPU {index}"));
    let (bus_id, model) = (gpu.device.bus_id.clone(), gpu.device.name.clone());
    let serial = gpu.device.serial.clone().unwrap_or_default();
    [host.to_owned(), part, bus_id, model, serial, link(&gpu.pcie), state.join(", ")]
}

fn nic_line(host: &str, nic: &NicHealth) -> [String; 7] {
    let mut state = Vec::from_iter(nic.port.link_layer.clone());
    state.extend(nic.port.state.as_ref().map(|word| word.to_lowercase()));
    let rate = nic.port.rate_gbps.filter(|_| nic.port.is_active);
    state.extend(rate.map(|rate| format!("{rate} Gb/s")));
    let falls = nic.counters.link_downed.filter(|falls| *falls > 0);
    state.extend(
        falls.map(|falls| format!("went down {}", crate::text::count(falls as usize, "time"))),
    );
    let part = format!("NIC {}", nic.nic.label());
    let [bus_id, model] =
        [&nic.nic.bus_id, &nic.nic.model].map(|it| it.clone().unwrap_or_default());
    [host.to_owned(), part, bus_id, model, String::new(), link(&nic.pcie), state.join(", ")]
}

fn link(pcie: &Pcie) -> String {
    match (pcie.generation, pcie.width) {
        (Some(generation), Some(width)) => format!("gen {generation} x{width}"),
        _ => String::new(),
    }
}
