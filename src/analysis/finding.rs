//! One thing that is wrong with a run, or worth knowing about it.

use indexmap::IndexMap;
use serde::Serialize;

use super::part::{Gpu, Part};
use crate::model::{Cell, HostGroup, KeyRole};
use crate::table::{Row, Table};
use crate::text::{count, percent};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    StepFailed,
    /// The run or its job failed outside any step.
    RunFailed,
    /// A host could not be reached, or its link or its record was lost.
    Unreachable,
    /// A node that `--nodes all` could not have, and that only `--strict` asks for.
    Unavailable,
    /// A recipe that was asked for, or a part of it, did not run.
    NotMeasured,
    /// A GPU that no recipe has measured.
    GpuNotMeasured,
    Gate,
    Outlier,
    /// A figure that is far from a published one, or a published one that was never measured.
    Reference,
    /// A row or a value that is absent.
    Missing,
    /// A figure that has got worse while its step repeated.
    Sinking,
    /// Output that could not be read.
    Unreadable,
    /// A figure that differs from its peers', and has too few executions to tell whether by noise.
    Doubt,
    /// A few peers are clearly better than all the others.
    FastPeers,
    /// The driver reports a GPU as lost or broken.
    GpuProblem,
    /// A run that this one tests again has found a lasting defect in a GPU that is still there.
    EarlierFault,
    /// A health check has missed.
    Health,
    /// Health checks whose readings could not be had.
    NotChecked,
    /// A host or a part is not set up as its peers are.
    UnlikePeers,
    /// A host or a part is not as the `[spec]` has it.
    UnlikeSpec,
    Throttling,
    MemoryErrors,
    /// Another process was on a GPU.
    Rival,
    BusyCpu,
    /// Something else may have been at work during a measurement.
    Disturbed,
    Spread,
    Retried,
    /// What a step or its recipe has warned of.
    #[default]
    Warning,
}

impl Kind {
    /// Whether it is told of a table's figures, of which one fault can touch many.
    pub fn is_of_figures(self) -> bool {
        matches!(self, Kind::Gate | Kind::Outlier | Kind::Reference | Kind::Missing | Kind::Sinking)
    }

    /// Whether it is told of a machine's readings or its inventory.
    pub fn is_of_health(self) -> bool {
        use Kind::*;
        matches!(
            self,
            GpuProblem
                | EarlierFault
                | Health
                | NotChecked
                | UnlikePeers
                | UnlikeSpec
                | Throttling
                | MemoryErrors
        )
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// It changes no verdict.
    #[default]
    Note,
    Suspect,
    Fault,
}

/// One metric of one row, and what it should have been.
#[derive(Clone, Debug)]
pub struct NamedFigure {
    pub keys: IndexMap<String, Cell>,
    pub metric: String,
    pub unit: Option<String>,
    pub value: Option<f64>,
    pub expected: Option<f64>,
    /// The fraction by which it is worse than expected. Infinite if it is absent.
    pub shortfall: f64,
    /// Its metric's position in its table.
    pub position: usize,
}

impl NamedFigure {
    /// A row's keys but for `host`, which a host's own gates do not see.
    pub fn keys_of(table: &Table, row: &Row) -> IndexMap<String, Cell> {
        let keys = table.keys_without(&[KeyRole::Host]).into_iter();
        keys.map(|key| (table.heading.keys[key].name.clone(), row.keys[key].clone())).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    /// Absent for what concerns the whole run.
    pub host: Option<String>,
    /// For a step across nodes, until it is known which of the hosts it concerns.
    pub group: Option<HostGroup>,
    pub part: Option<Part>,
    pub recipe: Option<String>,
    /// `RECIPE.STEP`
    pub table: Option<String>,
    pub figure: Option<Box<NamedFigure>>,
    pub evidence: String,
    /// How many more figures, or steps, the same fault has touched.
    pub others: usize,
    pub cause: Option<String>,
    pub action: Option<String>,
    /// It shows a defect of its part, which a later run that goes well does not clear.
    pub is_lasting: bool,
    /// Its cause is a bad reading, which has no finding of its own any more.
    pub has_bad_reading: bool,
    /// Whether it can be the reason for a slow figure of the same part.
    pub can_slow: bool,
    /// Words in the names of the tables that it has no effect on.
    pub cannot_slow: Vec<String>,
    /// What a [`Kind::NotChecked`] is about, without the reasons.
    pub unchecked: Vec<String>,
}

impl Finding {
    pub fn new(kind: Kind, severity: Severity, evidence: impl Into<String>) -> Finding {
        Finding { kind, severity, evidence: evidence.into(), ..Finding::default() }
    }

    pub fn note(kind: Kind, evidence: impl Into<String>) -> Finding {
        Finding::new(kind, Severity::Note, evidence)
    }

    pub fn suspect(kind: Kind, evidence: impl Into<String>) -> Finding {
        Finding::new(kind, Severity::Suspect, evidence)
    }

    pub fn fault(kind: Kind, evidence: impl Into<String>) -> Finding {
        Finding::new(kind, Severity::Fault, evidence)
    }

    /// A figure beside the one that it should reach, as in `rate 26.00 GB/s, 50% of peers' 52.00`.
    /// `whose` is what stands before the expected figure.
    pub fn behind(
        kind: Kind,
        table: &Table,
        row: &Row,
        metric: usize,
        expected: f64,
        whose: &str,
    ) -> Finding {
        let (about, place) = (&table.heading.metrics[metric], place(table, row));
        let (name, usual) = (about.title.as_ref().unwrap_or(&about.name), about.show(expected));
        let share = |value| (expected > 0.0 && value >= 0.0).then(|| percent(value / expected));
        let evidence = match row.median(metric).map(|value| (about.show(value), share(value))) {
            None => format!("{name}{place} is missing, beside {whose} {usual}"),
            Some((own, Some(share))) if about.title.is_some() => {
                format!("{name}{place} is {share} of {whose} {usual}: {own}")
            }
            Some((own, share)) => {
                // A metric that is named after its unit needs no name.
                let is_unit =
                    about.unit.as_ref().is_some_and(|unit| unit.eq_ignore_ascii_case(name));
                let own = if is_unit { own } else { format!("{name} {own}") };
                let relation = share.map_or("beside".to_owned(), |share| share + " of");
                format!("{own}{place}, {relation} {whose} {usual}")
            }
        };
        Finding::suspect(kind, evidence).at_figure(table, row, metric, Some(expected))
    }

    /// The same as a missed gate.
    pub fn failing_a_gate(self) -> Finding {
        Finding { kind: Kind::Gate, severity: Severity::Fault, ..self }
    }

    pub fn on_host(self, host: &str) -> Finding {
        Finding { host: Some(host.to_owned()), ..self }
    }

    pub fn on(self, part: Part) -> Finding {
        Finding { part: Some(part), ..self }
    }

    pub fn in_recipe(self, recipe: &str) -> Finding {
        Finding { recipe: Some(recipe.to_owned()), ..self }
    }

    pub fn in_table(self, table: &Table) -> Finding {
        Finding { table: Some(table.heading.name()), ..self.in_recipe(&table.heading.recipe) }
    }

    /// Takes the table, and from the row's keys the hosts and the part.
    pub fn in_row(self, table: &Table, row: &Row) -> Finding {
        let cell = |role| Some(&row.keys[table.key_with(role)?]);
        Finding {
            host: cell(KeyRole::Host).map(Cell::to_string),
            group: cell(KeyRole::Hosts).map(HostGroup::from_cell),
            part: Part::in_row(table, row),
            ..self.in_table(table)
        }
    }

    pub fn at_figure(
        self,
        table: &Table,
        row: &Row,
        metric: usize,
        expected: Option<f64>,
    ) -> Finding {
        let (about, value) = (&table.heading.metrics[metric], row.median(metric));
        let figure = NamedFigure {
            keys: NamedFigure::keys_of(table, row),
            metric: about.name.clone(),
            unit: about.unit.clone(),
            value,
            expected,
            shortfall: match (value, expected) {
                (Some(value), Some(expected)) => about.shortfall(value, expected),
                (Some(_), None) => 0.0,
                (None, _) => f64::INFINITY,
            },
            position: metric,
        };
        Finding { figure: Some(Box::new(figure)), ..self.in_row(table, row) }
    }

    pub fn because(self, cause: impl Into<String>) -> Finding {
        Finding { cause: Some(cause.into()), ..self }
    }

    pub fn action(self, action: impl Into<String>) -> Finding {
        Finding { action: Some(action.into()), ..self }
    }

    /// Marks it as a possible reason for a slow figure.
    pub fn slowing(self) -> Finding {
        Finding { can_slow: true, ..self }
    }

    /// Whether it is more than a note, and so bears on a verdict.
    pub fn is_serious(&self) -> bool {
        self.severity > Severity::Note
    }

    /// Whether it leaves open how good the host is, as something that was asked for is absent.
    pub fn leaves_unknown(&self) -> bool {
        match (self.kind, &self.figure) {
            (_, Some(figure)) => figure.value.is_none(),
            (Kind::Unreachable | Kind::Unavailable, _) => true,
            (Kind::NotMeasured | Kind::GpuNotMeasured | Kind::Missing, _) => true,
            _ => false,
        }
    }

    /// Whether it tells only of what went wrong, where another finding of its host may tell why.
    pub fn is_symptom(&self) -> bool {
        let is_outcome = self.kind.is_of_figures() || self.kind == Kind::StepFailed;
        is_outcome && !self.has_bad_reading
    }

    pub fn gpu(&self) -> Option<&Gpu> {
        match &self.part {
            Some(Part::Gpu(gpu)) => Some(gpu),
            _ => None,
        }
    }

    pub fn shortfall(&self) -> f64 {
        self.figure.as_ref().map_or(0.0, |figure| figure.shortfall)
    }

    /// The evidence, and how much more of it there is.
    pub fn all_evidence(&self) -> String {
        let noun = if self.kind == Kind::StepFailed { "failure" } else { "figure" };
        self.evidence.clone() + &and_more(self.others, noun)
    }

    /// The evidence, after the part that it is about.
    pub fn on_its_part(&self) -> String {
        let part = self.part.as_ref().map(|part| format!("{part}: "));
        part.unwrap_or_default() + &self.all_evidence()
    }

    /// All of it but the host, in one line.
    pub fn text(&self) -> String {
        let table = self.table.as_ref().filter(|_| self.kind.is_of_figures());
        let mut text = String::new();
        for start in self.part.iter().map(Part::to_string).chain(table.cloned()) {
            text += &format!("{start}: ");
        }
        text += &self.all_evidence();
        if let Some(cause) = &self.cause {
            text += &format!("; {cause}");
        }
        if let Some(action) = &self.action {
            text += &format!(". {action}");
        }
        text
    }
}

/// ` (and 3 more figures)`, for a list that is cut short.
pub fn and_more(others: usize, noun: &str) -> String {
    match others {
        0 => String::new(),
        _ => format!(" (and {})", count(others, &format!("more {noun}"))),
    }
}

/// ` at size=8 GiB`, from the keys of a row that name neither its host nor its part.
pub fn place(table: &Table, row: &Row) -> String {
    let mut told = vec![KeyRole::Host, KeyRole::Hosts];
    match Part::in_row(table, row) {
        Some(Part::Gpu(_)) => told.extend([KeyRole::Gpu, KeyRole::BusId]),
        Some(_) => told.push(KeyRole::Nic),
        None => {}
    }
    table.place_of(row, table.keys_without(&told))
}
