//! Makes a recipe's tables from logs made anywhere, or from a past run.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;

use super::library::Library;
use super::planning;
use crate::analysis::{self, Assessment, Criteria};
use crate::error::{Context as _, Error, Exit, Result};
use crate::exec::output::StepOutput;
use crate::machine::facts::Facts;
use crate::model::{self, Cell, ExecutionStatus, GPU_VARIABLES, HOSTS, Options, Spec};
use crate::plan::{self, Context, PlannedTable};
use crate::recipe::{Recipe, Step, TableStep};
use crate::record::{self, Record};
use crate::table::extract::LogFile;
use crate::table::{Outcome, Table};
use crate::template::{Ref, Value};

pub struct ExtractRequest<'a> {
    pub recipe: PathBuf,
    /// Logs of one execution each, or one past run.
    pub logs: Vec<PathBuf>,
    pub options: Options,
    pub table: Option<String>,
    /// Is told of each line that matches.
    pub explain: Option<&'a dyn Fn(&str)>,
}

pub struct Extracted {
    pub assessment: Assessment,
    /// What is wrong with the logs. They may have given rows all the same.
    pub errors: Vec<Error>,
}

pub fn run(request: &ExtractRequest) -> Result<Extracted> {
    let library = Library::default();
    let loaded = library.one(&request.recipe)?;
    planning::check_set(&request.options.set, std::slice::from_ref(&loaded))?;
    let recipe = loaded.recipe;
    let shown = planning::tables_called(request.table.as_deref(), [&*recipe].into_iter())?;
    if shown.is_empty() {
        return Err(Error::usage(format!("{} has no extract step", recipe.name)));
    }
    let is_needed =
        |name: &str| shown.iter().any(|table| recipe.tables_behind(table).contains(name));
    let chosen = Vec::from_iter(recipe.tables().filter(|table| is_needed(table.name)));
    if chosen.iter().any(|table| table.keys.command().is_some()) {
        crate::process::guard::enter()?;
    }
    let past = match request.logs.as_slice() {
        [one] if one.is_dir() => Some(Record::find(Some(one))?),
        [one] if !one.exists() && one != Path::new("-") => {
            record::find(Some(one)).ok().map(|folder| Record::open(&folder)).transpose()?
        }
        _ => None,
    };
    let old = past.as_ref().map(|record| recipe_in(record, &recipe)).transpose()?;
    // The logs come from some other machine, so this one's facts would mislead.
    let recorded_facts = past.as_ref().map(|record| record.run.facts.clone()).unwrap_or_default();
    let facts = Facts::new(&request.options.fact)?.elsewhere(recorded_facts);
    let set: Vec<_> =
        old.iter().flat_map(|old| old.set.clone()).chain(request.options.set.clone()).collect();
    let context = Context::new(recipe.clone(), Arc::new(facts), &set)?;

    let mut extraction = Extraction { context, request, errors: Vec::new() };
    let mut tables = match past.as_ref().zip(old) {
        Some((record, old)) => extraction.read_run(record, old, &chosen)?,
        None => extraction.read_logs(&chosen)?,
    };
    for name in recipe.table_names().filter(|name| is_needed(name)) {
        let is_asked = request.table.is_some() && shown == [&**name];
        extraction.derive(name, &mut tables, past.is_none(), is_asked)?;
    }
    tables.retain(|(spec, _)| shown.contains(&spec.heading.step.as_str()));
    let errors = extraction.errors;
    let criteria = Criteria { within: request.options.within, strict: request.options.strict };
    let assessment = analysis::assess_extracted(tables, &errors, criteria);
    Ok(Extracted { assessment, errors })
}

/// The recipe of the run that `recipe` corrects: the one of its name, or the only one.
fn recipe_in<'a>(record: &'a Record, recipe: &Recipe) -> Result<&'a model::Recipe> {
    let all = &record.run.recipes;
    let found =
        all.iter().find(|old| old.name == recipe.name).or(all.first().filter(|_| all.len() == 1));
    found.ok_or_else(|| {
        Error::unknown("recipe", &recipe.name, all.iter().map(|old| &old.name))
            .during(record.name())
    })
}

struct Extraction<'a> {
    context: Context,
    request: &'a ExtractRequest<'a>,
    errors: Vec<Error>,
}

impl Extraction<'_> {
    /// Adds the table `name`, if it is derived and `tables` has all that it needs.
    fn derive(
        &self,
        name: &str,
        tables: &mut Vec<(Spec, Table)>,
        is_from_logs: bool,
        is_asked: bool,
    ) -> Result<()> {
        let (context, steps) = (&self.context, &self.context.recipe.steps);
        let Some(keys) = steps[name].derived() else { return Ok(()) };
        let find = |name: &str| tables.iter().find(|(spec, _)| spec.heading.step == name);
        // Logs of several points would pass for executions of one.
        let has_its_sweep = |(spec, _): &&(Spec, Table)| {
            let step = &steps[spec.heading.step.as_str()];
            let is_key = |name: &String| spec.heading.keys.iter().any(|key| key.name == *name);
            let is_place = |name: &String| GPU_VARIABLES.contains(&name.as_str()) || name == HOSTS;
            !is_from_logs || step.variables.iter().flatten().all(|it| is_key(it) || is_place(it))
        };
        let sources = keys.derive.0.iter().map(|name| find(name).filter(has_its_sweep));
        let Some(sources) = sources.collect::<Option<Vec<_>>>() else {
            let error = Error::usage(format!("`{name}` needs more than these logs tell"));
            return if is_asked { Err(error.help("give a run in their place")) } else { Ok(()) };
        };
        let scope = |target: &Ref| context.look_up(target);
        if steps[name].when.as_ref().map_or(Ok(true), |when| when.holds(&scope))? {
            let (specs, sources): (Vec<_>, Vec<_>) =
                sources.into_iter().map(|(spec, table)| (spec, table.clone())).unzip();
            let spec = plan::derived_spec(context, name, keys, &specs)?;
            let derivation = spec.derivation.as_ref().expect("the table is derived");
            let table = crate::table::derive(&spec, derivation, sources);
            tables.push((spec, table));
        }
        Ok(())
    }

    fn read_logs(&mut self, chosen: &[TableStep]) -> Result<Vec<(Spec, Table)>> {
        if chosen.iter().any(|table| table.step.from != chosen[0].step.from) {
            let names = chosen.iter().map(|table| table.name).join(", ");
            return Err(Error::usage("the recipe's tables read the output of different steps")
                .help(format!("say which these logs are for, with --table and one of {names}")));
        }
        let logs =
            self.request.logs.iter().map(|path| saved_log(path)).collect::<Result<Vec<_>>>()?;
        let mut tables = Vec::new();
        for &written in chosen {
            // A log cannot tell a sweep variable's value unless it has a field of that name.
            let TableStep { step, keys, .. } = written;
            let is_field = |name: &str| {
                keys.keys.iter().any(|key| &**key == name)
                    || keys.fields().is_some_and(|fields| fields.contains(&name))
            };
            let mut table = PlannedTable::new(&self.context, written, &is_field)?;
            let variables = IndexMap::new();
            table.add_point(&self.context, 0, 1, &scope(&self.context, step, &variables));
            let (mut outcomes, mut warnings) = (Vec::new(), Vec::new());
            for ((log, _), execution) in logs.iter().zip(1..) {
                let output = StepOutput::for_saved_log(log.clone());
                let (rows, failure) =
                    self.read(output, written, &table, &variables, &log.name, &mut warnings)?;
                outcomes.push(Outcome { point: 0, execution, rows, failure });
            }
            tables.push(summary(table, &outcomes, warnings));
        }
        Ok(tables)
    }

    fn read_run(
        &mut self,
        record: &Record,
        old: &model::Recipe,
        chosen: &[TableStep],
    ) -> Result<Vec<(Spec, Table)>> {
        let mut tables = Vec::new();
        for &written in chosen {
            let (from, step) = (written.step.from.as_deref().unwrap_or_default(), written.step);
            let executions = Vec::from_iter(record.run.executions.iter().filter(|each| {
                each.id.recipe == old.name
                    && each.id.step == from
                    && each.execution > 0
                    && matches!(each.verdict, ExecutionStatus::Ok | ExecutionStatus::Failed)
            }));
            let Some(first) = executions.first() else { continue };
            let mut table = PlannedTable::new(&self.context, written, &|name| {
                first.id.variables.contains_key(name)
            })?;
            let (mut points, mut outcomes, mut warnings) =
                (indexmap::IndexSet::new(), Vec::new(), Vec::new());
            for execution in &executions {
                let variables = &execution.id.variables;
                let scope = scope(&self.context, step, variables);
                if !step.when.as_ref().map_or(Ok(true), |when| when.holds(&scope))? {
                    continue;
                }
                let (point, is_new) = points.insert_full(execution.id.point);
                if is_new {
                    table.add_point(&self.context, execution.id.point, 1, &scope);
                }
                drop(scope);
                let output = StepOutput::for_past_execution(execution, &record.folder);
                let (rows, failure) = if execution.ran_well {
                    self.read(output, written, &table, variables, &execution.stdout, &mut warnings)?
                } else {
                    (Default::default(), execution.failure.clone().or(Some("failed".to_owned())))
                };
                outcomes.push(Outcome { point, execution: execution.execution, rows, failure });
            }
            tables.push(summary(table, &outcomes, warnings));
        }
        let name = record.name();
        if tables.is_empty() && record.is_of_fleet() {
            return Err(Error::usage(format!("{name} ran on many machines"))
                .help("each host has a record of its own, in its folder `hosts`"));
        } else if tables.is_empty() {
            let message =
                format!("{name} has no finished execution of a step that these tables read");
            return Err(Error::failed(message));
        }
        // What the run never measured is in no table here, and must not pass unseen.
        let never_ran = record.run.faults.iter().find(|fault| fault.id.recipe == old.name);
        let gap = never_ran.map(|fault| format!("{}: {}", fault.id.label(), fault.reason));
        if let Some(gap) = gap.or(record.is_incomplete().then(|| "it is incomplete".to_owned())) {
            self.errors.push(Error::failed(format!("{name} lacks some of its executions: {gap}")));
        }
        Ok(tables)
    }

    /// One execution's rows, and its failure.
    fn read(
        &mut self,
        output: StepOutput,
        written: TableStep,
        table: &PlannedTable,
        variables: &IndexMap<String, Cell>,
        name: &str,
        warnings: &mut Vec<String>,
    ) -> Result<(crate::model::SharedRows, Option<String>)> {
        let mut output: StepOutput = output;
        output.explain = self.request.explain;
        let TableStep { step, run, .. } = written;
        let mut read =
            output.read(run, vec![table], &scope(&self.context, step, variables), variables);
        crate::process::stop::check()?;
        warnings.append(&mut read.warnings);
        let failure = read.outcome.err().map(|error| {
            self.errors.push(error.clone().during(name));
            error.headline()
        });
        Ok((read.rows.pop().unwrap_or_default().1, failure))
    }
}

fn summary(planned: PlannedTable, outcomes: &[Outcome], warnings: Vec<String>) -> (Spec, Table) {
    let mut table = Table::new(&planned.spec, outcomes, &|_| Some("not run".to_owned()));
    table.warnings.extend(warnings);
    (planned.spec, table)
}

/// What a table's expressions see, where a sweep variable that is not among `variables` is missing.
fn scope<'a>(
    context: &'a Context,
    step: &'a Step,
    variables: &'a IndexMap<String, Cell>,
) -> impl Fn(&Ref) -> Result<Value> {
    move |target| match target {
        Ref::Name(name) if step.has_variable(name) => {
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
    }
    let mut stream: Box<dyn Read> = if is_stdin {
        Box::new(std::io::stdin())
    } else {
        let file = std::fs::File::open(path).cannot("read", path);
        Box::new(file.map_err(|error| error.with_exit(Exit::Usage))?)
    };
    if !is_stdin && path.is_file() {
        return Ok((LogFile { name, path: path.to_owned(), is_saved: true }, None));
    }
    let cannot = || format!("cannot keep a copy of {name}");
    let mut copy = tempfile::NamedTempFile::new().context(cannot)?;
    std::io::copy(&mut stream, copy.as_file_mut()).context(cannot)?;
    Ok((LogFile { name, path: copy.path().to_owned(), is_saved: true }, Some(copy)))
}
