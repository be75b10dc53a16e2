//! Plans an extract step: its points, and how their output is read.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::action::CommandLine;
use super::render::gpu_indices;
use super::spec::spec;
use super::{Bindings, Context, Edge, NodeId, Plan};
use crate::error::{Error, Result};
use crate::model::{Cell, GpuUse, Heading, Key, Metric, Point, Spec};
use crate::recipe::keys::TableKeys;
use crate::recipe::setting::{Dynamic, Name, Optional, PatternOr, Verification};
use crate::recipe::{TableStep, columns};
use crate::table::extract::{Extractor, Header, Layout, RowCheck};
use crate::template::{Ref, Scope, unmet};

pub struct PlannedTable {
    /// The extract step's position in the recipe.
    pub step: usize,
    pub keys: Arc<TableKeys>,
    pub spec: Spec,
    pub extractor: Extractor,
}

/// Where a table reads one execution's output.
pub struct TableInput {
    /// A file in the execution's folder, in place of the streams.
    pub file: Option<std::path::PathBuf>,
    pub command: Option<CommandLine>,
    pub expected_rows: Option<usize>,
    pub planned_rows: Option<usize>,
}

impl PlannedTable {
    /// A table with no points yet, in which the sweep variables that `is_key` accepts are keys.
    pub fn new(
        context: &Context,
        written: TableStep,
        is_key: &dyn Fn(&str) -> bool,
    ) -> Result<PlannedTable> {
        let TableStep { position, name, step, keys: table, .. } = written;
        let recipe = &context.recipe;
        let heading = columns::extracted(&recipe.name, name, step, table, is_key);
        let from = step.from.as_deref().unwrap_or_default();
        let spec = Spec {
            from: from.to_owned(),
            has_elapsed: table.elapsed.is_some(),
            follows_figures: recipe.rests_on_figures(from),
            ..spec(context, heading.clone(), &table.columns, &[])?
        };
        Ok(PlannedTable {
            step: position,
            keys: table.clone(),
            spec,
            extractor: extractor(table, heading),
        })
    }

    pub fn covers(&self, point: usize) -> bool {
        self.spec.points.binary_search_by_key(&point, |each| each.point).is_ok()
    }

    pub fn reading(&self, scope: Scope) -> Result<TableInput> {
        let (table, command) = (&self.keys, self.keys.command());
        Ok(TableInput {
            file: table.file.get(scope)?.map(|path| crate::files::inner_path(&path)).transpose()?,
            command: command.map(|command| CommandLine::render(command, scope)).transpose()?,
            expected_rows: table.rows.get(scope)?.flatten().map(|rows| rows as usize),
            planned_rows: table.planned_rows.get(scope)?.flatten().map(|rows| rows as usize),
        })
    }

    /// Adds a point, whose keys are as far known as `scope` has them.
    pub fn add_point(&mut self, context: &Context, point: usize, repeat: u32, scope: Scope) {
        let step = &context.recipe.steps[self.step];
        let fields = self.keys.fields().unwrap_or_default();
        let known = |key: &Key| {
            let is_known = step.has_variable(&key.name) || !fields.contains(&key.name.as_str());
            let value = scope(&Ref::Name(key.name.clone())).ok().filter(|_| is_known);
            value.as_ref().map_or(Cell::Missing, Cell::from)
        };
        let keys = self.spec.heading.keys.iter().map(known).collect();
        self.spec.points.push(Point { point, keys, repeat });
    }
}

impl Plan {
    pub(super) fn add_table(&mut self, written: TableStep) -> Result<()> {
        let TableStep { position, step, .. } = written;
        let from = step.needs[0].as_str();
        let runs = self.nodes_of(from);
        if step.variables != self.recipe().steps[from].variables {
            return Err(Error::usage(
                "a table's command cannot use a swept step unless its run step has the same sweep",
            ));
        }
        // An execution's rows are read straight after it, so what reads them must be built by then.
        for helper in &step.needs[1..] {
            self.connect(self.nodes_of(helper), runs.clone(), Edge::Uses)?;
            if petgraph::algo::is_cyclic_directed(&self.graph) {
                return Err(Error::usage(format!(
                    "a table's command cannot use `{helper}`, which is `after` its run step"
                )));
            }
        }

        let active = self.variables(NodeId::new(runs.start));
        let mut table =
            PlannedTable::new(&self.context, written, &|name| active.contains_key(name))?;
        table.spec.gpus = self.gpu_use(runs.clone())?;
        let mut left_out = Vec::new();
        for node in runs.map(NodeId::new) {
            let (run, scope) = (self.run(node), self.scope(node, &Bindings::UNKNOWN));
            if let Some(reason) = unmet(&step.when, &scope)? {
                left_out.push((node, reason));
                continue;
            }
            if table.keys.reads_usage() && !run.has_own_processes() {
                return Err(no_usage(self.step(node).0));
            }
            if let Some(duration) = run.duration {
                table.spec.duration_s = Some(duration.as_secs_f64());
            }
            table.reading(&scope)?;
            table.add_point(&self.context, self.graph[node].point, run.repeat, &scope);
        }
        for (node, reason) in left_out {
            self.skip(position, &self.graph[node].values.clone(), reason);
        }
        self.tables.extend((!table.spec.points.is_empty()).then_some(table));
        Ok(())
    }

    /// Which GPUs the points of a run step measure, if the recipe says so.
    fn gpu_use(&self, runs: Range<usize>) -> Result<Option<GpuUse>> {
        let first = NodeId::new(runs.start);
        let mut measured = BTreeSet::new();
        for node in runs.map(NodeId::new) {
            let Some(gpus) = &self.run(node).gpus else { return Ok(None) };
            measured.extend(gpus);
        }
        let visible = gpu_indices(&self.scope(first, &Bindings::UNKNOWN))?.len();
        let keys = &self.run(first).keys;
        let param_of = |setting: &Dynamic| match setting.uses().as_slice() {
            [used] => used.target.name().map(String::from),
            _ => None,
        };
        let by_turns = keys.per_gpu.as_ref().and_then(|setting| param_of(&setting.0));
        let by_count = keys.gpus.as_ref().and_then(|setting| param_of(&setting.0));
        let for_all = (by_turns.map(|param| format!("--set {param}=in-turn")))
            .or(by_count.map(|param| format!("--set {param}={visible}")));
        Ok(Some(GpuUse { measured: measured.into_iter().collect(), visible, for_all }))
    }

    /// The tables that read this run node.
    pub fn tables_of(&self, node: NodeId) -> impl Iterator<Item = &PlannedTable> {
        let (step, point) = (self.step(node).0, self.graph[node].point);
        self.tables.iter().filter(move |table| table.spec.from == step && table.covers(point))
    }
}

fn no_usage(step: &str) -> Error {
    Error::usage(format!("`usage` cannot measure `{step}`, which runs in a container or across nodes"))
        .help("pipe sees only the runtime's or the launcher's process. Time the command inside the step, and extract that")
}

fn extractor(table: &TableKeys, heading: Heading) -> Extractor {
    let text = |name: &Name| name.text.clone();
    let layout = match &table.extract {
        PatternOr::Pattern(pattern) => Layout::Regex(pattern.clone()),
        PatternOr::Table(layout) => {
            let separator = layout.separator.clone();
            let columns = layout.columns.as_ref().map(|names| names.iter().map(text).collect());
            match (layout.header.clone(), layout.matrix.clone(), &layout.json) {
                (Some(pattern), ..) => Layout::Header(Header {
                    pattern,
                    separator,
                    columns,
                    rest: layout.rest.as_ref().map(text),
                    without_header: layout.without_header.clone(),
                }),
                (_, Some(pattern), _) => Layout::Matrix { pattern, separator },
                (.., Some(pointer)) => {
                    Layout::Json { pointer: pointer.trim_end_matches('/').to_owned() }
                }
                _ => Layout::Csv,
            }
        }
    };
    let value = |metric: &Metric| table.columns.metric.get(metric.name.as_str())?.value.clone();
    Extractor {
        layout,
        carry: table.carry.clone(),
        carry_back: table.carry_back.clone(),
        prefix: table.prefix.clone(),
        decimal: table.decimal,
        fields: table.field.iter().map(|(name, value)| (text(name), value.clone())).collect(),
        filter: table.filter.clone(),
        row_start: table.row.clone(),
        checks: table.verify.iter().cloned().map(row_check).collect(),
        values: heading.metrics.iter().map(value).collect(),
        pool: table.pool,
        elapsed: table.elapsed.as_ref().map(text),
        units: Default::default(),
        heading,
    }
}

fn row_check(verification: Verification) -> RowCheck {
    let uses = verification.uses().cloned().collect();
    RowCheck { uses, judge: Box::new(move |scope| verification.judge(scope)) }
}
