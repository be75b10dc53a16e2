//! A run's health readings and findings for Prometheus. A reading's name is a label, and is the one that
//! checks know it by. So any field of the readings is exported, and none can break the rules for names.

use serde_json::{Value, json};

use super::family::Family;
use crate::analysis::{Assessment, Finding, Gpu, Part};
use crate::model::Readings;
use crate::record::Record;

type Labels = Vec<(&'static str, String)>;

/// The readings of one kind of part.
struct Gauges {
    numbers: Family,
    texts: Family,
}

impl Gauges {
    fn new(numbers: &'static str, texts: &'static str) -> Gauges {
        Gauges {
            numbers: Family::new(numbers, "A reading that is a number, or 1 for yes and 0 for no."),
            texts: Family::new(texts, "1 for the value of a reading that is a text."),
        }
    }

    /// Adds all that is in `value`, under the dotted path to it.
    fn add(&mut self, part: &Labels, path: &str, value: &Value) {
        let labels = || [&part[..], &[("reading", path.to_owned())]].concat();
        let below = |name: &str| format!("{path}.{name}").trim_start_matches('.').to_owned();
        match value {
            Value::Null => {}
            Value::Bool(flag) => self.numbers.add(&labels(), (*flag).into()),
            Value::Number(number) => {
                self.numbers.add(&labels(), number.as_f64().unwrap_or(f64::NAN))
            }
            Value::String(text) => {
                self.texts.add(&[labels(), vec![("value", text.clone())]].concat(), 1.0);
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.add(part, &below(&index.to_string()), item);
                }
            }
            Value::Object(fields) => {
                fields.iter().for_each(|(name, field)| self.add(part, &below(name), field));
            }
        }
    }
}

pub fn families(record: &Record, assessment: &Assessment) -> Vec<Family> {
    let mut hosts = Gauges::new("pipe_host_reading", "pipe_host_text");
    let mut gpus = Gauges::new("pipe_gpu_reading", "pipe_gpu_text");
    let mut ports = Gauges::new("pipe_port_reading", "pipe_port_text");
    let mut xids = Family::new("pipe_xid_lines", "The lines of the kernel log with an error code.");
    let mut findings = Family::new("pipe_finding", "How many such findings there are.");
    let on = |host: &str, part: Labels| {
        [vec![("name", record.run.name.clone()), ("host", host.to_owned())], part].concat()
    };
    for (host, readings) in readings(record, assessment) {
        let mut rest = json!(readings);
        if let Some(fields) = rest.as_object_mut() {
            fields.retain(|name, _| !["at", "gpus", "nics", "xids"].contains(&name.as_str()));
        }
        hosts.add(&on(host, Vec::new()), "", &rest);
        for gpu in &readings.gpus {
            gpus.add(&on(host, of_gpu(gpu.into())), "", &json!(gpu));
        }
        for nic in &readings.nics {
            ports.add(&on(host, vec![("port", nic.nic.label())]), "", &json!(nic));
        }
        for xid in &readings.xids {
            let gpu = readings.gpus.iter().find(|gpu| gpu.device.bus_id == xid.bus_id);
            let part = gpu.map_or(vec![("bus_id", xid.bus_id.clone())], |it| of_gpu(it.into()));
            let labels = [part, vec![("code", xid.code.to_string())]].concat();
            xids.add(&on(host, labels), xid.count as f64);
        }
    }
    for finding in &assessment.findings {
        findings.count(&on(finding.host.as_deref().unwrap_or_default(), of_finding(finding)));
    }
    let gauges = [hosts, gpus, ports].into_iter().flat_map(|it| [it.numbers, it.texts]);
    gauges.chain([xids, findings]).collect()
}

/// The last readings of each host.
fn readings<'a>(record: &'a Record, assessment: &'a Assessment) -> Vec<(&'a str, &'a Readings)> {
    let runs = if record.is_of_fleet() {
        Vec::from_iter(record.hosts.iter().filter_map(|host| Some((&host.name, host.run()?))))
    } else {
        Vec::from_iter(assessment.hosts.iter().map(|host| (&host.name, &record.run)))
    };
    runs.into_iter()
        .filter_map(|(host, run)| Some((&**host, run.health.as_ref()?.last())))
        .collect()
}

fn of_gpu(Gpu { device, bus_id, uuid, serial }: Gpu) -> Labels {
    let device = device.map(|number| number.to_string());
    let all = [("gpu", device), ("bus_id", bus_id), ("uuid", uuid), ("serial", serial)];
    all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// Evidence has figures that differ in each run, and each new label is a new series. So it stands
/// only where there is neither a cause nor a table to name.
fn of_finding(finding: &Finding) -> Labels {
    let mut labels = match &finding.part {
        Some(Part::Gpu(gpu)) => of_gpu(gpu.clone()),
        Some(Part::Nic(name)) => vec![("port", name.clone())],
        Some(Part::Link(hosts)) => vec![("hosts", crate::hostlist::brief(hosts.names()))],
        Some(Part::Fabric(words)) => vec![("fabric", words.clone())],
        None => Vec::new(),
    };
    let word = |value: Value| value.as_str().unwrap_or_default().to_owned();
    let cause = finding.cause.as_ref().or(finding.table.as_ref()).unwrap_or(&finding.evidence);
    labels.extend([
        ("severity", word(json!(finding.severity))),
        ("kind", word(json!(finding.kind))),
        ("cause", crate::secrets::mask(cause).to_string()),
        ("action", finding.action.clone().unwrap_or_default()),
    ]);
    labels
}
