//! What each point of a run step has been through, in this run and before it was resumed.

use std::collections::HashMap;
use std::time::Duration;

use crate::model::{Cell, Execution, ExecutionStatus, Run, StepId, Until};
use crate::table::stats;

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
    pub fn read(run: &Run, point: &StepId) -> PointHistory {
        let mut history = PointHistory::default();
        for execution in &run.executions {
            let id = &execution.id;
            if id.point == point.point && id.step == point.step && id.recipe == point.recipe {
                history.add(execution, run.options.until.is_some());
            }
        }
        history
    }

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
