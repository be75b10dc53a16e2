//! `pipe extract`

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

use super::recipes::{Library, Values};
use crate::error::{Context as _, Error, Exit, Result};
use crate::exec::output::Output;
use crate::machine::facts::Facts;
use crate::plan::{Context, PlannedTable};
use crate::recipe::setting::PatternOr;
use crate::recipe::{Recipe, Step, Verb};
use crate::record::{self, Record, Verdict};
use crate::render::tables::View;
use crate::render::{self, verdict};
use crate::table::extract::LogFile;
use crate::table::{Cell, Outcome, Table};
use crate::template::{Ref, Value};
use crate::text;

/// Make a recipe's tables from logs made anywhere, or from a past run. Needs no GPU
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe extract nccl all_reduce.log --format csv
  ./bench | pipe extract bench.toml - --explain
  pipe extract corrected.toml results/20260101-120000-bench")]
pub struct Arguments {
    /// A recipe file or a built-in recipe's name
    recipe: PathBuf,
    /// Logs of one execution each (`-` is stdin), or one past run
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    values: Values,
    /// Show each line that matched, with its fields and its row
    #[arg(long)]
    explain: bool,
    /// Make published figures a gate: exit 3 if one is missed by more than this, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = text::parse_percent)]
    within: Option<f64>,
    #[command(flatten)]
    view: View,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let library = Library::default();
    let loaded = library.one(&arguments.recipe)?;
    arguments.values.check(std::slice::from_ref(&loaded))?;
    let recipe = loaded.recipe;
    let positions = chosen_tables(&recipe, &arguments.view)?;
    let has_command = |position: &usize| matches!(&recipe.steps[*position].extract, Some(PatternOr::Table(layout)) if layout.command.is_some());
    if positions.iter().any(has_command) {
        crate::process::guard::enter()?;
    }

    let past = match arguments.logs.as_slice() {
        [one] if one.is_dir() => Some(Record::find(Some(one))?),
        [one] if !one.exists() && one != Path::new("-") => {
            record::find(Some(one)).ok().map(|folder| Record::open(&folder)).transpose()?
        }
        _ => None,
    };
    let old = past.as_ref().map(|record| recipe_in(record, &recipe)).transpose()?;
    // The logs come from some other machine, so this one's facts would mislead.
    let facts = Facts::new(&arguments.values.fact)?
        .elsewhere(past.as_ref().map(|record| record.run.facts.clone()).unwrap_or_default());
    let set: Vec<_> =
        old.iter().flat_map(|old| old.set.clone()).chain(arguments.values.set.clone()).collect();
    let mut job = Job {
        context: Context::new(recipe, Arc::new(facts), &set)?,
        arguments: &arguments,
        exit: Exit::Ok,
    };
    let mut tables = match past.as_ref().zip(old) {
        Some((record, old)) => job.of_run(record, old, &positions)?,
        None => job.of_logs(&positions)?,
    };
    if let (Some(last), Some(within)) = (
        tables
            .iter()
            .all(|table| table.rows.iter().flat_map(|row| &row.references).all(Option::is_none))
            .then(|| tables.last_mut())
            .flatten(),
        arguments.within,
    ) && last.findings.iter().all(|finding| finding.misses.is_empty())
    {
        last.findings.push(crate::table::gates::Finding::without_references(within));
    }
    arguments.view.print(&tables)?;
    verdict::misses(&tables, 20).into_iter().for_each(render::say);
    Ok(job.exit.worst(record::judge(&tables)))
}

fn chosen_tables(recipe: &Recipe, view: &View) -> Result<Vec<usize>> {
    let all =
        || recipe.steps.iter().enumerate().filter(|(_, (_, step))| step.verb == Verb::Extract);
    let is_chosen = |name: &str| {
        view.table.as_ref().is_none_or(|table| {
            [name, &recipe.name, &format!("{}.{name}", recipe.name)].contains(&table.as_str())
        })
    };
    let positions: Vec<usize> =
        all().filter(|(_, (name, _))| is_chosen(name)).map(|(position, _)| position).collect();
    match (&view.table, positions.is_empty()) {
        (_, false) => Ok(positions),
        (Some(name), true) => Err(Error::unknown("table", name, all().map(|(_, (name, _))| name))),
        (None, true) => Err(Error::usage(format!("{} has no extract step", recipe.name))),
    }
}

/// The recipe of the run that `recipe` corrects: the one of its name, or the only one.
fn recipe_in<'a>(record: &'a Record, recipe: &Recipe) -> Result<&'a record::Recipe> {
    let all = &record.run.recipes;
    let found =
        all.iter().find(|old| old.name == recipe.name).or(all.first().filter(|_| all.len() == 1));
    found.ok_or_else(|| {
        Error::unknown("recipe", &recipe.name, all.iter().map(|old| &old.name))
            .during(record.name())
    })
}

struct Job<'a> {
    context: Context,
    arguments: &'a Arguments,
    exit: Exit,
}

impl Job<'_> {
    fn run_step(&self, position: usize) -> (&str, &Step) {
        let steps = &self.context.recipe.steps;
        let from = steps[position].from.as_deref().unwrap_or_default();
        (from, &steps[from])
    }

    fn of_logs(&mut self, positions: &[usize]) -> Result<Vec<Table>> {
        let recipe = self.context.recipe.clone();
        if positions
            .iter()
            .any(|position| self.run_step(*position).0 != self.run_step(positions[0]).0)
        {
            let names: Vec<&str> = positions
                .iter()
                .filter_map(|position| Some(&**recipe.steps.get_index(*position)?.0))
                .collect();
            return Err(Error::usage("the recipe's tables read the output of different steps")
                .help(format!(
                    "say which these logs are for, with --table and one of {}",
                    names.join(", ")
                )));
        }
        let logs =
            self.arguments.logs.iter().map(|path| saved_log(path)).collect::<Result<Vec<_>>>()?;
        let mut tables = Vec::new();
        for &position in positions {
            // A log cannot tell a sweep variable's value unless it has a field of that name.
            let step = &recipe.steps[position];
            let is_field = |name: &str| {
                step.keys.iter().any(|key| &**key == name)
                    || step.fields().is_some_and(|fields| fields.contains(&name))
            };
            let mut table = PlannedTable::new(&self.context, position, &is_field)?;
            table.add_point(&self.context, 0, 1, &scope(&self.context, step, &IndexMap::new()));
            let (mut outcomes, mut warnings) = (Vec::new(), Vec::new());
            for ((log, _), execution) in logs.iter().zip(1..) {
                let (rows, failure) = self.read(
                    Output::of_saved_log(log.clone()),
                    &table,
                    &IndexMap::new(),
                    &log.name,
                    &mut warnings,
                )?;
                outcomes.push(Outcome { point: 0, execution, rows, failure });
            }
            tables.push(self.judged(&table, &outcomes, warnings));
        }
        Ok(tables)
    }

    fn of_run(
        &mut self,
        record: &Record,
        old: &record::Recipe,
        positions: &[usize],
    ) -> Result<Vec<Table>> {
        let (recipe, mut tables) = (self.context.recipe.clone(), Vec::new());
        for &position in positions {
            let (from, step) = (self.run_step(position).0.to_owned(), &recipe.steps[position]);
            let executions = record
                .run
                .executions
                .iter()
                .filter(|each| each.id.recipe == old.name && each.id.step == from);
            let executions: Vec<_> = executions
                .filter(|each| {
                    each.execution > 0 && matches!(each.verdict, Verdict::Ok | Verdict::Failed)
                })
                .collect();
            let Some(first) = executions.first() else { continue };
            let mut table = PlannedTable::new(&self.context, position, &|name| {
                first.id.variables.contains_key(name)
            })?;
            let (mut points, mut outcomes, mut warnings) =
                (indexmap::IndexSet::new(), Vec::new(), Vec::new());
            for execution in &executions {
                let variables = &execution.id.variables;
                if !step
                    .when
                    .as_ref()
                    .map_or(Ok(true), |when| when.holds(&scope(&self.context, step, variables)))?
                {
                    continue;
                }
                let (point, is_new) = points.insert_full(execution.id.point);
                if is_new {
                    table.add_point(
                        &self.context,
                        execution.id.point,
                        1,
                        &scope(&self.context, step, variables),
                    );
                }
                let output = Output::of_past_execution(execution, &record.folder);
                let (rows, failure) = match execution.ran_well {
                    true => {
                        self.read(output, &table, variables, &execution.stdout, &mut warnings)?
                    }
                    false => (
                        Default::default(),
                        execution.failure.clone().or(Some("failed".to_owned())),
                    ),
                };
                outcomes.push(Outcome { point, execution: execution.execution, rows, failure });
            }
            tables.push(self.judged(&table, &outcomes, warnings));
        }
        if tables.is_empty() && record.is_of_fleet() {
            return Err(Error::usage(format!("{} ran on many machines", record.name()))
                .help("each host has a record of its own, in its folder `hosts`"));
        } else if tables.is_empty() {
            return Err(Error::failed(format!(
                "{} has no finished execution of a step that these tables read",
                record.name()
            )));
        }
        // What the run never measured is in no table here, and must not pass unseen.
        let never_ran = record.run.faults.iter().filter(|fault| fault.id.recipe == old.name);
        let gaps = never_ran.map(|fault| format!("{}: {}", fault.id.label(), fault.reason));
        if let Some(gap) =
            gaps.chain(record.is_incomplete().then(|| "it is incomplete".to_owned())).next()
        {
            render::show_error(&Error::failed(format!(
                "{} lacks some of its executions: {gap}",
                record.name()
            )));
            self.exit = Exit::Failed;
        }
        Ok(tables)
    }

    /// One execution's rows, and its failure, which is also shown.
    fn read(
        &mut self,
        mut output: Output,
        table: &PlannedTable,
        variables: &IndexMap<String, Cell>,
        name: &str,
        warnings: &mut Vec<String>,
    ) -> Result<(crate::table::SharedRows, Option<String>)> {
        output.explain = self.arguments.explain.then_some(&|text: &str| render::say(text));
        let (step, run) = (&self.context.recipe.steps[table.step], self.run_step(table.step).1);
        let mut read = output.read(
            &self.context,
            run,
            vec![table],
            &scope(&self.context, step, variables),
            variables,
        );
        crate::process::stop::check()?;
        warnings.append(&mut read.warnings);
        let failure = read.outcome.err().map(|error| {
            self.exit = Exit::Failed;
            render::show_error(&error.clone().during(name));
            error.headline()
        });
        Ok((read.rows.pop().unwrap_or_default().1, failure))
    }

    fn judged(&self, planned: &PlannedTable, outcomes: &[Outcome], warnings: Vec<String>) -> Table {
        let spec = &planned.spec;
        // Millions of samples need no summary unless a gate asks for one.
        let mut table = match self.arguments.view.samples && spec.gates.is_empty() {
            true => Table::of_samples(spec, outcomes),
            false => Table::new(spec, outcomes, &|_| "not run".to_owned()),
        };
        spec.gates.judge(&mut table, self.arguments.within);
        table.warnings.extend(warnings);
        table
    }
}

/// What a table's expressions see, where a sweep variable that is not among `variables` is missing.
fn scope<'a>(
    context: &'a Context,
    step: &'a Step,
    variables: &'a IndexMap<String, Cell>,
) -> impl Fn(&Ref) -> Result<Value> {
    move |target| match target {
        Ref::Name(name) if step.variables.iter().flatten().any(|variable| variable == name) => {
            Ok(variables.get(name).unwrap_or(&Cell::Missing).into())
        }
        Ref::StepDir(name) | Ref::StepCommit(name) => {
            Err(Error::usage(format!("`pipe extract` runs no step, so it cannot use `{name}`"))
                .help("keep the table's program beside the recipe, and use `recipe.dir`"))
        }
        _ => context.look_up(target),
    }
}

/// A log is read more than once, so one that is a stream goes to a temporary file first.
pub(super) fn saved_log(path: &Path) -> Result<(LogFile, Option<tempfile::NamedTempFile>)> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "stdin".to_owned() } else { path.display().to_string() };
    if path.is_dir() {
        return Err(Error::usage(format!("{name} is a folder"))
            .help("name the logs in it, or one run alone"));
    } else if is_stdin && std::io::stdin().is_terminal() {
        render::say("reading the log from the terminal; Ctrl-D ends it");
    }
    let mut stream: Box<dyn Read> = match is_stdin {
        true => Box::new(std::io::stdin()),
        false => Box::new(
            std::fs::File::open(path)
                .cannot("read", path)
                .map_err(|error| error.with_exit(Exit::Usage))?,
        ),
    };
    if !is_stdin && path.is_file() {
        return Ok((LogFile { name, path: path.to_owned(), is_saved: true }, None));
    }
    let cannot = || format!("cannot keep a copy of {name}");
    let mut copy = tempfile::NamedTempFile::new().context(cannot)?;
    std::io::copy(&mut stream, copy.as_file_mut()).context(cannot)?;
    Ok((LogFile { name, path: copy.path().to_owned(), is_saved: true }, Some(copy)))
}
