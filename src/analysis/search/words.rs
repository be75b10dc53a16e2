//! Turns what is to blame for some bad pairs into findings.

use itertools::Itertools;

use super::evidence::Cause;
use super::layout::{Domain, Host, Layout};
use super::state::Blame;
use crate::analysis::finding::Finding;
use crate::analysis::merge;
use crate::analysis::part::Part;
use crate::hostlist::brief;
use crate::text::shorten;

/// How many sides of a fabric that has come apart are spelt out.
const MOST_SIDES: usize = 4;

/// `evidence` is what was found against its bad pairs. A fault of the fabric is one finding, of no host.
pub fn findings(layout: &Layout, blame: &Blame, evidence: Vec<Finding>) -> Vec<Finding> {
    let Some(mut lead) = merge::merged(evidence, None) else { return Vec::new() };
    lead.others = 0;
    let pair = lead.group.take().unwrap_or_default();
    let count = |only_bad: bool| {
        let edges = blame.edges.iter().filter(|edge| edge.is_bad || !only_bad);
        edges.unique_by(|edge| edge.trial).count()
    };
    let (bad, all) = (count(true), count(false));
    let hosts = layout.group(&blame.cause.hosts(layout));
    let names = |hosts: &[Host]| shorten(&brief(layout.group(hosts).names()), 100).into_owned();
    let on_rail = |text: String| match &blame.rail {
        Some(rail) => Part::Fabric(format!("rail {rail} of {text}")),
        None => Part::Fabric(text),
    };
    let domain = |domain: &usize| {
        let Domain { name, hosts } = &layout.domains[*domain];
        format!("{} ({})", name.as_deref().unwrap_or("the top switches"), names(hosts))
    };
    let example = format!("between {}: {}", pair.0.join(" and "), lead.evidence);
    let of_fabric = |part: String, what: &str, action: &str| Finding {
        part: Some(on_rail(part)),
        evidence: format!("{what}: bad in {bad} of {all} pairs; {example}"),
        action: Some(action.to_owned()),
        ..lead.clone()
    };
    let on_each = |finding: Finding| hosts.names().map(|it| finding.clone().on_host(it)).collect();

    match &blame.cause {
        Cause::Switch(it) => {
            vec![of_fabric(domain(it), "the pairs that it carries are bad", "Check the switch")]
        }
        Cause::Uplink(it) => {
            let what = "its hosts are bad only with those outside it";
            vec![of_fabric(domain(it), what, "Check the cables to the switches above it")]
        }
        Cause::Apart(sides) => {
            let noun = if sides.len() > 1 { "groups" } else { "group" };
            let named = sides.iter().take(MOST_SIDES).map(|it| names(it));
            let more =
                (sides.len() > MOST_SIDES).then(|| format!("{} more", sides.len() - MOST_SIDES));
            let part = format!("{noun} {}", named.chain(more).join(" and "));
            let what = "good among themselves, and bad with the rest";
            vec![of_fabric(part, what, "Check the switch between them, and its cables")]
        }
        Cause::Everything => on_each(Finding {
            part: Some(on_rail("the whole fabric".to_owned())),
            evidence: format!("bad in {bad} of {all} pairs; {example}"),
            ..lead
        }),
        Cause::Link(_) => {
            let nic = blame.rail.iter().map(|rail| format!("NIC {rail}: "));
            let evidence =
                format!("{}bad both ways round: {}", String::from_iter(nic), lead.evidence);
            on_each(Finding { part: Some(Part::Link(hosts.clone())), evidence, ..lead })
        }
        Cause::Host(host) => {
            let partner = pair.names().find(|name| *name != layout.name(*host)).unwrap_or_default();
            on_each(Finding {
                part: blame.rail.clone().map(Part::Nic),
                evidence: format!(
                    "bad in {bad} of its {all} pairs; with {partner}: {}",
                    lead.evidence
                ),
                ..lead
            })
        }
    }
}
