//! What each point of a run step has been through, in this run and before it was resumed.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use crate::model::{Cell, Execution, ExecutionStatus, Program, Run, Until};
use crate::plan::{Plan, PlanNode};
use crate::table::stats;

/// What the record had of one recipe at the start.
pub struct EarlierWork {
    points: Mutex<HashMap<Position, PointHistory>>,
    /// Those that have figures.
    measured: HashSet<Position>,
    /// By the step's position.
    programs: HashMap<usize, Vec<Program>>,
}

/// A step's position in its recipe, and a point's in its sweep.
type Position = (usize, usize);

impl EarlierWork {
    pub fn read(plan: &Plan, run: &Run) -> EarlierWork {
        let recipe = plan.recipe();
        let mut points: HashMap<_, PointHistory> = HashMap::new();
        let mut measured = HashSet::new();
        for execution in run.executions.iter().filter(|each| each.id.recipe == recipe.name) {
            let Some(step) = recipe.steps.get_index_of(execution.id.step.as_str()) else {
                continue;
            };
            let position = (step, execution.id.point);
            points.entry(position).or_default().add(execution, run.options.until.is_some());
            if execution.verdict == ExecutionStatus::Ok && execution.execution > 0 {
                measured.insert(position);
            }
        }
        let mut programs: HashMap<_, Vec<Program>> = HashMap::new();
        for program in run.programs.iter().filter(|program| program.recipe == recipe.name) {
            if let Some(step) = recipe.steps.get_index_of(program.step.as_str()) {
                programs.entry(step).or_default().push(program.clone());
            }
        }
        EarlierWork { points: Mutex::new(points), measured, programs }
    }

    pub fn take(&self, node: &PlanNode) -> PointHistory {
        self.points.lock().unwrap().remove(&(node.step, node.point)).unwrap_or_default()
    }

    /// The programs that the node's step has run, if the node has figures from before a resume.
    pub fn earlier_programs(&self, node: &PlanNode) -> &[Program] {
        match self.programs.get(&node.step) {
            Some(programs) if self.measured.contains(&(node.step, node.point)) => programs,
            _ => &[],
        }
    }
}

#[derive(Default)]
pub struct PointHistory {
    /// How long each repeat that counts has taken, by its number.
    times: HashMap<u32, Duration>,
    /// The values so far, kept only for `--until`.
    figures: HashMap<FigureName, Vec<f64>>,
    pub has_failed: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct FigureName {
    table: String,
    keys: Vec<Cell>,
    metric: usize,
}

impl PointHistory {
    pub fn add(&mut self, execution: &Execution, keeps_figures: bool) {
        if !matches!(execution.verdict, ExecutionStatus::Ok | ExecutionStatus::Failed) {
            return;
        }
        self.has_failed |= execution.verdict == ExecutionStatus::Failed;
        if execution.execution > 0 {
            let time =
                Duration::try_from_secs_f64(execution.turn_seconds.unwrap_or(execution.seconds))
                    .unwrap_or_default();
            self.set_time(execution.execution, time);
        }
        if !keeps_figures {
            return;
        }
        for (table, rows) in &execution.rows {
            for row in 0..rows.len() {
                for (metric, value) in rows.values(row).enumerate() {
                    let figure =
                        FigureName { table: table.clone(), keys: rows.keys(row).to_vec(), metric };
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
