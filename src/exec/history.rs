//! What each point of a run step has been through, in this run and before it was resumed.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use crate::model::{Cell, Execution, Run, Until, Verdict};
use crate::plan::{Node, Plan};
use crate::table::stats;

/// The points that the record had at the start, by the positions of their step and themselves.
pub struct History(Mutex<HashMap<(usize, usize), PointHistory>>);

impl History {
    pub fn of(plan: &Plan, run: &Run) -> History {
        let recipe = plan.recipe();
        let mut points: HashMap<_, PointHistory> = HashMap::new();
        for execution in run.executions.iter().filter(|each| each.id.recipe == recipe.name) {
            if let Some(step) = recipe.steps.get_index_of(execution.id.step.as_str()) {
                let point = points.entry((step, execution.id.point)).or_default();
                point.add(execution, run.options.until.is_some());
            }
        }
        History(Mutex::new(points))
    }

    pub fn take(&self, node: &Node) -> PointHistory {
        self.0.lock().unwrap().remove(&(node.step, node.point)).unwrap_or_default()
    }
}

#[derive(Default)]
pub struct PointHistory {
    /// How long each repeat that counts has taken, by its number.
    times: HashMap<u32, Duration>,
    /// The values so far, kept only for `--until`.
    figures: HashMap<Figure, Vec<f64>>,
    pub has_failed: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct Figure {
    table: String,
    keys: Vec<Cell>,
    metric: usize,
}

impl PointHistory {
    pub fn add(&mut self, execution: &Execution, keeps_figures: bool) {
        if !matches!(execution.verdict, Verdict::Ok | Verdict::Failed) {
            return;
        }
        self.has_failed |= execution.verdict == Verdict::Failed;
        if execution.execution > 0 {
            let time = Duration::try_from_secs_f64(execution.seconds).unwrap_or_default();
            self.set_time(execution.execution, time);
        }
        if !keeps_figures {
            return;
        }
        for (table, rows) in &execution.rows {
            for row in 0..rows.len() {
                for (metric, value) in rows.values(row).enumerate() {
                    let figure =
                        Figure { table: table.clone(), keys: rows.keys(row).to_vec(), metric };
                    self.figures.entry(figure).or_default().extend(value);
                }
            }
        }
    }

    pub fn set_time(&mut self, number: u32, time: Duration) {
        self.times.insert(number, time);
    }

    pub fn time_of(&self, number: u32) -> Option<Duration> {
        self.times.get(&number).copied()
    }

    /// Whether a figure's interval is still too wide. A point that has failed is given up.
    pub fn is_unsettled(&self, until: Until) -> bool {
        !self.has_failed
            && self.times.len() < until.most as usize
            && self.figures.values().any(|values| !stats::is_settled(values, until.within))
    }
}
