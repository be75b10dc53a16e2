//! What the record keeps of a table, so that it can be made and judged from the record alone.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::Context;
use crate::error::Result;
use crate::model::{Cell, Derivation, Gates, Heading, Peers, Point, Reference, Spec};
use crate::recipe::columns;
use crate::recipe::keys::{ColumnKeys, DeriveKeys};
use crate::recipe::setting::Optional;
use crate::template::{Expression, Ref, Scope, Use, unmet};

/// A table with no points. `more` is what its expressions use besides those of its gates.
pub(super) fn spec(
    context: &Context,
    heading: Heading,
    table: &ColumnKeys,
    more: &[&Use],
) -> Result<Spec> {
    let scope = |target: &Ref| context.look_up(target);
    let note = table.note.get_or(&scope, String::new())?;
    Ok(Spec {
        gates: gates(table, &heading, more, &scope)?,
        note: note.split_whitespace().join(" "),
        heading,
        ..Spec::default()
    })
}

/// The derived table `name`, from the specs of the tables that it names.
pub fn derived(
    context: &Context,
    name: &str,
    table: &DeriveKeys,
    sources: &[&Spec],
) -> Result<Spec> {
    let headings = Vec::from_iter(sources.iter().map(|source| &source.heading));
    let (heading, formulas) = columns::derived(name, table, &headings)?;
    let mut points = IndexSet::new();
    for source in sources {
        let place = |name: &String| source.heading.keys.iter().position(|key| key.name == *name);
        let places = Vec::from_iter(heading.keys.iter().map(|key| place(&key.name)));
        for Point { keys, .. } in &source.points {
            let cell = |place: &Option<usize>| place.map_or(Cell::Missing, |at| keys[at].clone());
            points.insert(Vec::from_iter(places.iter().map(cell)));
        }
    }
    let values = table.columns.metric.values().filter_map(|metric| metric.value.as_ref());
    let uses = Vec::from_iter(values.chain(&table.filter).flat_map(Expression::uses));
    let derivation = Derivation {
        tables: headings.iter().map(|heading| heading.step.clone()).collect(),
        is_grouped: table.keys.is_some(),
        filter: table.filter.as_ref().map(|filter| filter.source.to_string()),
        formulas,
    };
    Ok(Spec {
        derivation: Some(derivation),
        points: (0..).zip(points).map(|(point, keys)| Point { point, keys, repeat: 1 }).collect(),
        ..spec(context, heading, &table.columns, &uses)?
    })
}

fn gates(table: &ColumnKeys, heading: &Heading, more: &[&Use], scope: Scope) -> Result<Gates> {
    let mut gates = Gates {
        asserts: table.assert.iter().map(|assertion| assertion.stored.clone()).collect(),
        ..Gates::default()
    };
    let mut uses: Vec<&Use> = table.assert.iter().flat_map(|assertion| &assertion.uses).collect();
    uses.extend(more);
    if let Some(peers) = &table.peers
        && unmet(&peers.when, scope)?.is_none()
    {
        gates.peers = Some(Peers {
            over: peers.over.text.clone(),
            within: peers.within.get(scope)?.0,
            metrics: peers.metrics.iter().map(|name| name.text.clone()).collect(),
        });
    }
    for reference in &table.reference {
        if unmet(&reference.when, scope)?.is_none() {
            let entries = reference.entries.iter().map(|entry| {
                let cells = entry
                    .iter()
                    .map(|(name, value)| Ok((name.text.clone(), Cell::from(&value.value(scope)?))));
                cells.collect::<Result<IndexMap<_, _>>>()
            });
            let filter = reference.filter.as_ref().map(|filter| filter.source.to_string());
            gates.references.push(Reference {
                source: reference.source.clone(),
                filter,
                entries: entries.collect::<Result<_>>()?,
                is_baseline: false,
            });
            uses.extend(reference.filter.iter().flat_map(Expression::uses));
        }
    }
    for used in uses {
        let name = used.target.to_string();
        if heading.keys.iter().any(|key| key.name == name) {
            continue;
        }
        let value = scope(&used.target)?;
        if !value.is_undefined() {
            gates.constants.insert(name, value);
        }
    }
    Ok(gates)
}
