//! `pipe show`, `pipe runs` and `pipe logs`: looking at past runs.

use std::path::PathBuf;

use console::{Style, style};

use crate::error::{Context, Error, Exit, Result};
use crate::record::{self, Record, StepId};
use crate::render::grid::{self, Column, Role};
use crate::render::tables::View;
use crate::render::{self, verdict};
use crate::{files, text};

/// Print the tables of a past run, and exit as it did
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pipe show\n  pipe show nccl --format csv       the latest run of the recipe nccl"
)]
pub struct Show {
    /// A record's folder or name, or a recipe's name for its latest run [default: the latest]
    run: Option<PathBuf>,
    /// Exit 3 if a published figure is missed, or a host is behind its peers, by more than this, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = text::parse_percent)]
    within: Option<f64>,
    #[command(flatten)]
    view: View,
}

impl Show {
    pub fn run(self) -> Result<Exit> {
        let record = super::fleet::collected(Record::find(self.run.as_deref())?)?;
        let tables = record.tables(self.within);
        self.view.check(tables.iter().map(|table| &table.heading))?;
        super::run::check_within(self.within, !tables.is_empty() || record.is_incomplete())?;
        render::hosts::print(&record, &tables, &self.view)?;
        let exit = record.verdict(&tables);
        render::say(format!("\n{}", verdict::of_run(&record, &tables, exit)));
        Ok(exit)
    }
}

/// List the runs in ./results, the latest last
#[derive(clap::Args)]
#[command(after_help = "Example:\n  pipe runs")]
pub struct Runs {
    /// How to print the list
    #[arg(long, value_enum, default_value_t)]
    format: render::Format,
}

impl Runs {
    pub fn run(self) -> Result<Exit> {
        let row = |folder: &PathBuf| match Record::open(folder) {
            Ok(record) => {
                let run = &record.run;
                let time =
                    run.ended.and_then(|ended| ended.duration_since(run.started).try_into().ok());
                let fact = |name: &str| {
                    run.facts.get(name).and_then(|value| value.as_str()).map(String::from)
                };
                let set = run.recipes.iter().flat_map(|recipe| &recipe.set);
                let hosts = (!run.hosts.is_empty()).then(|| text::count(run.hosts.len(), "host"));
                let machine = [hosts, fact("host.name"), fact("gpu.name")]
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join(", ");
                [
                    record.name(),
                    record.state().to_owned(),
                    time.map(text::duration).unwrap_or_default(),
                    machine,
                    crate::table::label(set),
                ]
            }
            Err(error) => {
                let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
                [name, "unreadable".to_owned(), String::new(), String::new(), error.headline()]
            }
        };
        let rows: Vec<[String; 5]> = record::all_folders().iter().map(row).collect();
        if rows.is_empty() && self.format == render::Format::Table {
            render::say(format!("there is no run in ./{}", record::RESULTS));
            return Ok(Exit::Ok);
        }
        let cells = |index: usize| rows.iter().map(move |row| &row[index]);
        let style =
            |state: &str| if state == "ok" { Style::new().green() } else { Style::new().yellow() };
        let columns = [
            Column::text("run", Role::Key, cells(0)),
            Column { style, ..Column::text("state", Role::Value, cells(1)) },
            Column::figures("took", Role::Optional, cells(2)),
            Column::text("machine", Role::Optional, cells(3)),
            Column::text("set", Role::Prose, cells(4)),
        ];
        render::to_stdout(|out| grid::write_as(out, &columns, self.format)).map(|()| Exit::Ok)
    }
}

/// List the logs of a past run, or print those of one step
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pipe logs\n  pipe logs allreduce        that step's logs in the latest run\n  pipe logs nccl --failed"
)]
pub struct Logs {
    /// A run as for `pipe show` [default: the latest], or a step of the latest run
    #[arg(value_name = "RUN")]
    first: Option<String>,
    /// Print the logs of this step, or of one point of it, such as 'gemm[m=1024]'
    step: Option<String>,
    /// Print the logs of all that failed
    #[arg(long)]
    failed: bool,
}

struct LogEntry<'a> {
    id: &'a StepId,
    path: &'a str,
    has_failed: bool,
}

fn log_entries(run: &record::Run) -> Vec<LogEntry<'_>> {
    let sources = run.sources.iter().map(|source| (&source.id, &source.log, &source.failure));
    let made =
        sources.chain(run.builds.iter().map(|build| (&build.id, &build.log, &build.failure)));
    let made = made.filter_map(|(id, log, failure)| {
        Some(LogEntry { id, path: log.as_ref()?, has_failed: failure.is_some() })
    });
    let executions = run.executions.iter().flat_map(|each| {
        [&each.stdout, &each.stderr].map(|path| LogEntry {
            id: &each.id,
            path,
            has_failed: each.failure.is_some(),
        })
    });
    made.chain(executions).collect()
}

impl Logs {
    pub fn run(self) -> Result<Exit> {
        let is_step = |name: &String| {
            let latest = Record::find(None)
                .ok()
                .filter(|_| self.step.is_none() && !std::path::Path::new(name).is_dir());
            latest.is_some_and(|latest| {
                all_logs(&latest).iter().any(|(step, ..)| is_called(step, name))
            }) || record::find(Some(name.as_ref())).is_err()
                && self.step.is_none()
                && !name.contains('/')
                && !std::path::Path::new(name).is_dir()
        };
        let (run, step) = if self.first.as_ref().is_some_and(is_step) {
            (None, self.first)
        } else {
            (self.first, self.step)
        };
        let record = Record::find(run.as_deref().map(AsRef::as_ref))?;
        let mut logs = all_logs(&record);
        if let Some(step) =
            step.as_ref().filter(|step| !logs.iter().any(|(label, ..)| is_called(label, step)))
        {
            let steps: indexmap::IndexSet<_> =
                logs.iter().filter_map(|(label, ..)| label.split('[').next()).collect();
            return Err(Error::unknown("step with a log", step, steps).during(record.name()));
        }
        logs.retain(|(label, _, has_failed)| {
            step.as_ref().is_none_or(|step| is_called(label, step)) && (*has_failed || !self.failed)
        });
        if step.is_none() && !self.failed {
            let size =
                |path: &PathBuf| text::rounded_bytes(path.metadata().map_or(0, |file| file.len()));
            let columns = [
                Column::text("step", Role::Optional, logs.iter().map(|(label, ..)| label)),
                Column::figures("size", Role::Optional, logs.iter().map(|(_, path, _)| size(path))),
                Column::text("log", Role::Key, logs.iter().map(|(_, path, _)| files::shown(path))),
            ];
            return render::to_stdout(|out| grid::write(out, &columns, render::stdout_width()))
                .map(|()| exit_of_logs(&record));
        }
        for (_, path, _) in &logs {
            let mut file = std::fs::File::open(path).cannot("read", path)?;
            render::say(
                style(format!("==> {} <==", files::shown(path))).for_stderr().dim().to_string(),
            );
            render::to_stdout(|out| std::io::copy(&mut file, out).map(drop))?;
        }
        Ok(exit_of_logs(&record))
    }
}

fn exit_of_logs(record: &Record) -> Exit {
    if record.state() != "incomplete" {
        return Exit::Ok;
    }
    render::say(format!("{} is incomplete, so logs may be missing or cut off", record.name()));
    Exit::Failed
}

/// `gemm[m=8]` is any point of `gemm` that has this value. `host=a` is also in `hosts=a,b`.
fn is_called(label: &str, name: &str) -> bool {
    fn parts(text: &str) -> (&str, Vec<&str>) {
        let (step, rest) = text.split_once('[').unwrap_or((text, ""));
        (step, rest.trim_end_matches(']').split_whitespace().collect())
    }
    let ((step, own), (wanted_step, wanted)) = (parts(label), parts(name));
    let hosts =
        || own.iter().filter_map(|it| it.strip_prefix("hosts=")).flat_map(|all| all.split(','));
    let holds = |pair: &&str| {
        own.contains(pair) || hosts().any(|host| pair.strip_prefix("host=") == Some(host))
    };
    step == wanted_step && wanted.iter().all(holds)
}

/// Each log that has anything in it, with its step's label and whether that failed. Those of
/// services, cleanups and steps that were killed are in no event, and come last.
fn all_logs(record: &Record) -> Vec<(String, PathBuf, bool)> {
    let entries = log_entries(&record.run).into_iter();
    let mut logs: Vec<_> = entries
        .map(|entry| (entry.id.label(), record.folder.join(entry.path), entry.has_failed))
        .collect();
    let known: std::collections::HashSet<PathBuf> =
        logs.iter().map(|(_, path, _)| path.clone()).collect();
    let files = std::fs::read_dir(record.folder.join("logs"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let mut others: Vec<PathBuf> = files.filter(|path| !known.contains(path)).collect();
    others.sort();
    for path in others {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let rest =
            record.run.recipes.iter().find_map(|recipe| {
                name.strip_prefix(&format!("{}.", record::file_part(&recipe.name)))
            });
        let step = rest.unwrap_or(&name).split('.').next().unwrap_or_default().to_owned();
        let has_failed = record.run.failures().any(|(id, _)| id.step == step)
            || record.run.job.iter().any(|job| step == "slurm" && job.failure.is_some())
            || record.hosts.iter().any(|host| {
                host.failure.is_some() && name == format!("{}.log", record::file_part(&host.name))
            });
        logs.push((step, path, has_failed));
    }
    for (host, own) in record.hosts.iter().filter_map(|host| Some((host, host.record.as_ref()?))) {
        let on_host = |(label, path, has_failed): (String, _, _)| {
            (crate::fleet::head::on_host(&label, &host.name), path, has_failed)
        };
        logs.extend(all_logs(own).into_iter().map(on_host));
    }
    logs.retain(|(_, path, _)| path.metadata().is_ok_and(|file| file.len() > 0));
    logs
}
