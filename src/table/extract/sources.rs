//! Which fields each metric reads, and which other fields may hold their units.

use std::sync::LazyLock;

use indexmap::IndexSet;
use minijinja::Value;
use regex::Regex;

use super::Extractor;
use super::rows::Slot;
use crate::template::{Expression, Ref};

/// The names of the fields that anything uses. A name's position is its slot in every row.
#[derive(Default)]
pub(super) struct Slots(IndexSet<String>);

impl Slots {
    pub fn add(&mut self, name: &str) -> Slot {
        self.0.insert_full(name.to_owned()).0
    }

    pub fn get(&self, name: &str) -> Option<Slot> {
        self.0.get_index_of(name)
    }

    pub fn name(&self, slot: Slot) -> &str {
        &self.0[slot]
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

/// A field that a metric reads, or a member of one in JSON.
pub(super) struct Source {
    pub slot: Slot,
    /// The members that lead from the field to the number.
    pub path: Vec<Value>,
    /// `NAME_unit`
    pub unit: Slot,
    /// `NAME_units`, `nameUnit`, and for a table's only metric `units`.
    pub other_units: Vec<Slot>,
    /// For `cpu_time`: the slots of `time` and `time_unit`. The second serves if the first is absent.
    pub unit_of_kind: Option<(Slot, Slot)>,
    /// Takes the word that stands beside the number in a line.
    pub word: Slot,
}

/// How a metric comes by its value.
pub(super) struct Inputs {
    /// The field of the metric's name.
    pub own: Slot,
    /// `METRIC_unit`
    pub unit: Slot,
    pub sources: Vec<Source>,
    /// The value is one of the sources, with no arithmetic, and so has that one's unit.
    pub is_unchanged: bool,
}

impl Inputs {
    pub fn new(extractor: &Extractor, metric: usize, slots: &mut Slots) -> Inputs {
        let name = &extractor.heading.metrics[metric].name;
        let mut inputs = Inputs {
            own: slots.add(name),
            unit: slots.add(&format!("{name}_unit")),
            sources: Vec::new(),
            is_unchanged: true,
        };
        match &extractor.values[metric] {
            Some(value) => inputs.add_expression(value, &extractor.fields, slots),
            None => inputs.add_field(name, Vec::new(), &extractor.fields, slots),
        }
        if let ([only], 1) = (inputs.sources.as_mut_slice(), extractor.heading.metrics.len())
            && slots.name(only.slot) != "units"
        {
            only.other_units.push(slots.add("units"));
        }
        inputs
    }

    /// `computed` has the fields that are computed before the expression.
    fn add_expression(
        &mut self,
        expression: &Expression,
        computed: &[(String, Expression)],
        slots: &mut Slots,
    ) {
        static PARTS: LazyLock<Regex> = LazyLock::new(|| {
            let path = r#"(?:\.\w+|\[(?:'[^']*'|"[^"]*"|\d+)\])*"#;
            let source =
                format!(r#"'[^']*'|"[^"]*"|(?<name>\w+)(?<path>{path})|(?<sign>[-+*/%~])"#);
            Regex::new(&source.replace(r"\w", "[0-9A-Za-z_]").replace(r"\d", "[0-9]"))
                .expect("the pattern is valid")
        });
        if let [only] = expression.uses()
            && let Ref::Name(name) = &only.target
            && **name == *expression.source
        {
            return self.add_field(name, Vec::new(), computed, slots);
        }
        for part in PARTS.captures_iter(&expression.source) {
            self.is_unchanged &= part.name("sign").is_none();
            let Some(name) = part.name("name").map(|name| name.as_str()) else { continue };
            if expression.uses().iter().any(|used| used.target == Ref::Name(name.to_owned())) {
                self.add_field(name, members(&part["path"]), computed, slots);
            }
        }
    }

    fn add_field(
        &mut self,
        name: &str,
        path: Vec<Value>,
        computed: &[(String, Expression)],
        slots: &mut Slots,
    ) {
        if let Some(position) = computed.iter().position(|(field, _)| field == name) {
            return self.add_expression(&computed[position].1, &computed[..position], slots);
        }
        let slot = slots.add(name);
        if self.sources.iter().any(|source| source.slot == slot && source.path == path) {
            return;
        }
        let kind = name.rsplit_once('_').map(|(_, kind)| kind);
        self.sources.push(Source {
            slot,
            path,
            unit: slots.add(&format!("{name}_unit")),
            other_units: vec![
                slots.add(&format!("{name}_units")),
                slots.add(&format!("{name}unit")),
            ],
            unit_of_kind: kind.map(|kind| (slots.add(kind), slots.add(&format!("{kind}_unit")))),
            word: slots.add(&format!("{name}{BESIDE}")),
        });
    }
}

/// Ends the name of a slot for the word beside a number. No field's name can have it.
pub(super) const BESIDE: &str = "\0beside";

/// The members of `.a['b'][0]`.
fn members(mut path: &str) -> Vec<Value> {
    let mut members = Vec::new();
    while !path.is_empty() {
        let (member, rest) = match path.strip_prefix('.') {
            Some(rest) => rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())),
            None if let Some(quote) = path[1..].chars().next().filter(|c| !c.is_ascii_digit()) => {
                let (member, rest) = path[2..].split_once(quote).unwrap_or_default();
                members.push(member.into());
                path = rest.get(1..).unwrap_or_default();
                continue;
            }
            None => path[1..].split_once(']').unwrap_or_default(),
        };
        members.push(member.parse::<usize>().map_or_else(|_| member.into(), Value::from));
        path = rest;
    }
    members
}
