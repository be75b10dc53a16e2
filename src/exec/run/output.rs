//! Reads one execution's output: the run step's checks, then each of its tables. A run, `pipe extract`
//! on a log and `pipe extract` on a past run all come through here.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

use crate::error::{Context as _, Error, Exit, Result};
use crate::exec::command::environment::{self, Environment};
use crate::exec::command::on_host;
use crate::exec::launch::with_tail;
use crate::model::{Cell, Diagnosis, Execution, SharedRows};
use crate::plan::PlannedTable;
use crate::plan::action::CommandLine;
use crate::process::{self, EndOn, Log};
use crate::recipe::keys::RunKeys;
use crate::recipe::syntax::USAGE_METRICS;
use crate::table::extract::{Checks, Extraction, LogFile, Noted, Setting};
use crate::template::Scope;

const COMMAND_LIMIT: std::time::Duration = std::time::Duration::from_secs(600);

pub struct StepOutput<'a> {
    streams: Vec<LogFile>,
    /// Where a table's `file` is. For a saved log, that log is the file.
    folder: Option<PathBuf>,
    /// For a table's `command`.
    env: Environment,
    /// The CSV that a table with `usage` reads, if the execution's usage is known.
    usage: Option<String>,
    gpu_joules: Option<f64>,
    pub explain: Option<&'a dyn Fn(&str)>,
}

pub struct OutputFindings {
    /// By extract step. They stand even where the outcome is a failure.
    pub rows: IndexMap<String, SharedRows>,
    pub recorded: IndexMap<String, String>,
    pub warnings: Vec<String>,
    /// Those of the warnings that say that something was passed over.
    pub gaps: Vec<String>,
    pub outcome: Result<()>,
    /// The first line that `reject` matches.
    pub complaint: Option<String>,
    /// What the recipe knows of that outcome.
    pub diagnosis: Diagnosis,
}

impl<'a> StepOutput<'a> {
    pub fn for_execution(
        execution: &Execution,
        logs: &[PathBuf; 2],
        folder: Option<&Path>,
        env: Environment,
    ) -> StepOutput<'a> {
        let streams =
            vec![live_log(&execution.stdout, logs[0].clone()), live_log("stderr", logs[1].clone())];
        StepOutput {
            streams,
            folder: Some(folder.unwrap_or(Path::new("/nonexistent")).to_owned()),
            env,
            usage: usage_csv(execution),
            // Of a step across nodes, only the first host's GPUs are read.
            gpu_joules: (execution.telemetry.gpu_joules(execution.seconds))
                .filter(|_| execution.id.hosts().is_none_or(|hosts| hosts.0.len() == 1)),
            explain: None,
        }
    }

    /// `record` is the folder of the run that had this execution.
    pub fn for_past_execution(execution: &Execution, record: &Path) -> StepOutput<'a> {
        let logs = [&execution.stdout, &execution.stderr].map(|log| record.join(log));
        let folder = execution.folder.as_ref().map(|folder| record.join(folder));
        StepOutput::for_execution(execution, &logs, folder.as_deref(), environment::for_run(&[]))
    }

    pub fn for_saved_log(log: LogFile) -> StepOutput<'a> {
        StepOutput {
            streams: vec![log],
            folder: None,
            env: environment::for_run(&[]),
            usage: None,
            gpu_joules: None,
            explain: None,
        }
    }

    /// `asked` has the values of the execution's sweep variables.
    pub fn read(
        &self,
        run: &RunKeys,
        tables: Vec<&PlannedTable>,
        scope: Scope,
        asked: &IndexMap<String, Cell>,
    ) -> OutputFindings {
        let record = run.record.iter().map(|(name, pattern)| (&**name, pattern)).collect();
        let checks = Checks { expect: &run.expect, reject: &run.reject, warn: &run.warn, record };
        let prefix = tables.iter().find_map(|table| table.extractor.prefix.as_ref());
        // A saved result file is not the streams that the checks are about.
        let reads_files = |table: &&PlannedTable| table.keys.file.is_some();
        let is_checked = self.folder.is_some() || !tables.iter().all(reads_files);
        let mut noted = Noted::default();
        let outcome =
            if is_checked { checks.apply(&self.streams, prefix, &mut noted) } else { Ok(()) };
        let mut read = OutputFindings {
            rows: IndexMap::new(),
            recorded: noted.recorded,
            warnings: noted.warnings,
            complaint: noted.complaint,
            gaps: Vec::new(),
            outcome,
            diagnosis: Diagnosis::default(),
        };

        let asked = Vec::from_iter(asked.clone());
        for table in &tables {
            let extraction = self.table(table, scope, &asked);
            let Extraction { rows, mut outcome, diagnosis, gaps, warnings } = extraction
                .unwrap_or_else(|error| {
                    let (rows, gaps, warnings) = Default::default();
                    Extraction { rows, outcome: Err(error), diagnosis: None, gaps, warnings }
                });
            if tables.len() > 1 {
                outcome = outcome.map_err(|error| error.during(&table.spec.heading.step));
            }
            read.rows.insert(table.spec.heading.step.clone(), Arc::new(rows));
            let diagnosis = diagnosis.unwrap_or_default();
            // The first failure is the one that is reported, but a lasting defect is never hidden.
            if read.outcome.is_ok() || diagnosis.is_lasting && !read.diagnosis.is_lasting {
                (read.outcome, read.diagnosis) = (outcome, diagnosis);
            }
            for warning in gaps.iter().chain(&warnings) {
                if !read.warnings.contains(warning) {
                    read.warnings.push(warning.clone());
                }
            }
            read.gaps.extend(gaps);
        }
        if let Err(error) = &mut read.outcome
            && !matches!(error.exit, Exit::Signal(_))
        {
            error.exit = Exit::Failed;
        }
        read
    }

    fn table(
        &self,
        table: &PlannedTable,
        scope: Scope,
        asked: &[(String, Cell)],
    ) -> Result<Extraction> {
        let reading = table.reading(scope)?;
        let mut logs = match (&reading.file, &self.folder) {
            (Some(file), Some(folder)) if folder.join(file).is_file() => {
                vec![live_log(&file.display().to_string(), folder.join(file))]
            }
            (Some(file), Some(_)) => {
                return Err(Error::failed(format!("the step wrote no file {}", file.display())));
            }
            _ => self.streams.clone(),
        };
        let csv = match &reading.command {
            Some(command) => Some(("the command's output", self.convert(command, &logs)?)),
            None if table.keys.reads_usage() => Some(("the step's usage", self.usage_file()?)),
            None => None,
        };
        if let Some((name, file)) = &csv {
            logs = vec![live_log(name, process::path_of(file))];
        }
        let setting = Setting {
            scope,
            asked,
            expected_rows: reading.expected_rows,
            // The params do not tell what the maker of a saved log asked for.
            planned_rows: reading.planned_rows.filter(|_| self.folder.is_some()),
            gpu_joules: self.gpu_joules,
            explain: self.explain,
        };
        Ok(table.extractor.extract(&logs, &setting))
    }

    fn usage_file(&self) -> Result<File> {
        let Some(csv) = &self.usage else {
            return Err(Error::failed(
                "`usage` is known only for an execution on the host, not from a log",
            ));
        };
        let write = || {
            let mut file = process::memory_file()?;
            file.write_all(csv.as_bytes()).map(|()| file)
        };
        write().context(|| "cannot read the step's usage".to_owned())
    }

    /// Gives the output to a table's command, and returns the CSV that it prints. Both stay in
    /// memory, as they may hold secrets.
    fn convert(&self, command: &CommandLine, logs: &[LogFile]) -> Result<File> {
        let cannot = || "cannot pass the output to the table's command".to_owned();
        let mut input = BufWriter::new(process::memory_file().context(cannot)?);
        for log in logs {
            log.copy_clean(&mut input)?;
        }
        let input = input.into_inner().context(cannot)?;

        let scratch = tempfile::tempdir().context(cannot)?;
        let dir = self.folder.as_deref().filter(|folder| folder.is_dir()).unwrap_or(scratch.path());
        let mut launch = on_host(command, dir, self.env.clone())?;
        launch.stdin = process::Input::File(process::path_of(&input));
        launch.timeout = Some(COMMAND_LIMIT);
        let csv = process::memory_file().context(cannot)?;
        let mut outputs = [process::path_of(&csv), scratch.path().join("stderr")].map(Log::new);
        if let Err(error) = launch.run(&mut outputs, EndOn::Signal, &mut |_| {})?.ending.check() {
            return Err(with_tail(error, &outputs[1].path, 5).during("the table's command failed"));
        }
        Ok(outputs[0].unmasked()?.unwrap_or(csv))
    }
}

fn live_log(name: &str, path: PathBuf) -> LogFile {
    LogFile { name: name.to_owned(), path, is_saved: false }
}

/// In the order of [`USAGE_METRICS`]. The kernel counts CPU time in microseconds.
fn usage_csv(execution: &Execution) -> Option<String> {
    let header = USAGE_METRICS.map(|(name, _)| name).join(",");
    let wall = execution.seconds;
    let (user, system) = (execution.user_seconds?, execution.system_seconds?);
    let peak = execution.peak_memory_kib? as f64 / 1024.0;
    Some(format!("{header}\n{wall:.6},{user:.6},{system:.6},{peak:.4}\n"))
}
