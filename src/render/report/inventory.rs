//! What the hosts of a run are made of, and which GPUs they had.

use maud::{Markup, html};

use super::Reported;
use crate::model::Run;
use crate::model::inventory::{FIELDS, Field};
use crate::text::{count, shorten};

const MOST_VALUES: usize = 4;
/// The serial numbers of more GPUs would not leave the certificate at two sheets.
const MOST_SERIALS: usize = 256;

pub fn write(reported: &Reported) -> Markup {
    let machines = reported.machines();
    let fields = FIELDS.iter().filter_map(|field| Some((field.name, describe(field, &machines)?)));
    let fields = Vec::from_iter(fields);
    let serials = Serials::new(reported);
    html! {
        @if !fields.is_empty() {
            h3 { "Inventory" }
            div class="inventory" { @for (name, values) in fields { p { span { (name) } " " (values) } } }
        }
        @if serials.fit_the_certificate() {
            (serials.write())
        } @else {
            p class="dim" { "The serial numbers of all " (serials.count()) " GPUs are at the end." }
        }
    }
}

/// Its values, each with its hosts unless all have it.
fn describe(field: &Field, machines: &[(Option<&str>, &Run)]) -> Option<String> {
    let values = field.values(machines.iter().map(|(_, run)| *run));
    let with_hosts = |value| {
        let has_it =
            |run: &Run| field.entries(run).iter().any(|it| field.compare(&it.value, value).is_eq());
        let hosts =
            Vec::from_iter(machines.iter().filter(|(_, run)| has_it(run)).map(|(host, _)| *host));
        let shown = shorten(&field.show(value), 80).into_owned();
        match hosts[..] {
            _ if hosts.len() == machines.len() => shown,
            [Some(only)] => format!("{shown} on {only}"),
            _ => format!("{shown} on {}", count(hosts.len(), "host")),
        }
    };
    let mut parts = Vec::from_iter(values.iter().take(MOST_VALUES).map(with_hosts));
    parts.extend(
        (values.len() > MOST_VALUES).then(|| format!("and {} more", values.len() - MOST_VALUES)),
    );
    (!parts.is_empty()).then(|| parts.join("; "))
}

/// Those of each host's GPUs. However large the fleet, the page has every one, as it says which GPUs
/// were accepted.
pub struct Serials<'a>(Vec<(&'a str, Vec<&'a str>)>);

impl<'a> Serials<'a> {
    pub fn new(reported: &'a Reported) -> Serials<'a> {
        let of_host = |(host, run): (Option<&'a str>, &'a Run)| {
            let gpus = run.health.iter().flat_map(|health| &health.before.gpus);
            let serials = Vec::from_iter(gpus.map(|gpu| gpu.device.serial.as_deref()));
            let name = host.or(run.text_fact("host.name")).unwrap_or_default();
            let written = serials.iter().map(|serial| serial.unwrap_or("unknown")).collect();
            serials.iter().any(Option::is_some).then_some((name, written))
        };
        Serials(reported.machines().into_iter().filter_map(of_host).collect())
    }

    fn count(&self) -> usize {
        self.0.iter().map(|(_, serials)| serials.len()).sum()
    }

    pub fn fit_the_certificate(&self) -> bool {
        self.count() <= MOST_SERIALS
    }

    pub fn write(&self) -> Markup {
        html! {
            @if !self.0.is_empty() {
                h3 { "Serial numbers of the GPUs, in their order" }
                dl class="serials" { @for (host, serials) in &self.0 { dt { (host) } dd { (serials.join(", ")) } } }
            }
        }
    }
}
