//! What a host had done of its searches before the run was stopped and resumed.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use super::Record;
use crate::error::{Context, Result};
use crate::files;
use crate::model::{EVENTS, Execution, HostGroup, Run};

/// The folder of a host's record that has its record from before.
const STOPPED: &str = "stopped";

/// Makes room for a new record in a host's folder.
pub fn set_aside(host: &Path) -> Result<()> {
    if !host.join(EVENTS).exists() {
        return Ok(());
    }
    let moving = host.with_file_name(format!(".{}", crate::text::unique()));
    fs::rename(host, &moving).cannot("move", host)?;
    files::create_folder(host)?;
    fs::rename(&moving, host.join(STOPPED)).cannot("move", &moving)
}

/// Adds to a host's record the executions of the rounds that had ended, their points, and the host's state in them.
pub(super) fn add_finished_rounds(record: &mut Record, fleet: &Run) {
    let Ok(mut old) = Record::open_alone(&record.folder.join(STOPPED)) else { return };
    add_finished_rounds(&mut old, fleet);
    let run = &mut record.run;
    let is_kept = |execution: &Execution| {
        let (id, hosts) = (&execution.id, execution.id.hosts());
        let mut trials = fleet.search(&id.recipe, &id.step).into_iter().flat_map(|it| it.trials());
        let mut again = run.executions.iter().map(|other| &other.id);
        trials.any(|trial| Some(&trial.hosts) == hosts.as_ref())
            && !again.any(|it| (&it.recipe, &it.step, it.point) == (&id.recipe, &id.step, id.point))
    };
    let mut kept = std::mem::take(&mut old.run.executions);
    kept.retain(is_kept);

    let points = kept.iter().map(|it| (it.id.recipe.clone(), it.id.step.clone(), it.id.hosts()));
    let points = HashSet::<_>::from_iter(points);
    let all = Vec::from_iter(old.run.specs());
    for spec in run.recipes.iter_mut().flat_map(|recipe| &mut recipe.tables) {
        let Some(then) = all.iter().find(|it| it.heading == spec.heading) else { continue };
        let Some(key) = then.hosts_key() else { continue };
        for point in &then.points {
            let hosts = Some(HostGroup::from_cell(&point.keys[key]));
            let name = |step: &String| (then.heading.recipe.clone(), step.clone(), hosts.clone());
            if then.roots(&all).iter().any(|root| points.contains(&name(&root.from))) {
                spec.points.push(point.clone());
            }
        }
    }
    for execution in &mut kept {
        let paths = [&mut execution.stdout, &mut execution.stderr].into_iter();
        paths.chain(&mut execution.folder).for_each(|path| *path = format!("{STOPPED}/{path}"));
    }
    run.executions.splice(..0, kept);

    // Those rounds do not run again, so a fault that they have brought out could not show again.
    run.followed.splice(..0, old.run.followed);
    if let Some((now, then)) = run.health.as_mut().zip(old.run.health) {
        now.rounds.extend(then.rounds);
        now.rounds.push([then.before, then.after.unwrap_or_else(|| now.before.clone())]);
    }
}
