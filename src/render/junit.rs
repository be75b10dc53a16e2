//! Runs and comparisons as JUnit XML: a suite for each recipe, and a case for each step and gate.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};
use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestRerun, TestSuite};

use super::compare::{Account, describe};
use crate::error::{Context, Result};
use crate::record::{Execution, Record, StepId, Verdict};
use crate::table::Table;
use crate::table::compare::Verdict as Change;
use crate::{files, secrets, text};

/// How much of a log's end a failure carries.
const TAIL_BYTES: u64 = 4096;

pub fn save(path: &Path, record: &Record, tables: &[Table]) -> Result<()> {
    Junit::default().run(record, tables).save(path)
}

/// Reads the flag's path, and refuses one whose content would be lost, as after a slip.
pub fn target() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| {
        let is_xml = || {
            let mut start = Vec::new();
            let read = File::open(&path).and_then(|file| file.take(5).read_to_end(&mut start));
            read.is_ok() && matches!(start.as_slice(), b"" | b"<?xml" | b"<test")
        };
        let is_stream = path.starts_with("/dev") || path.starts_with("/proc");
        let is_taken = path.is_dir() || path.is_file() && !is_stream && !is_xml();
        if is_taken { Err("it exists and is not an XML file") } else { Ok(path) }
    })
}

/// The cases, by suite.
#[derive(Default)]
pub struct Junit(IndexMap<String, Vec<TestCase>>);

/// `text` without secrets, and without what XML cannot hold.
fn clean(text: &str) -> String {
    let lines: Vec<String> = secrets::mask(text).lines().map(text::printable).collect();
    lines.join("\n").replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn because(mut status: TestCaseStatus, message: &str) -> TestCaseStatus {
    status.set_message(clean(message));
    status
}

fn failure(message: &str, details: &str) -> TestCaseStatus {
    let mut status = because(TestCaseStatus::non_success(NonSuccessKind::Failure), message);
    status.set_description(clean(details));
    status
}

/// What ended a run before it had a verdict.
fn error(message: &str) -> TestCaseStatus {
    because(TestCaseStatus::non_success(NonSuccessKind::Error), message)
}

fn unless(misses: &[String]) -> TestCaseStatus {
    match misses {
        [] => TestCaseStatus::success(),
        [only] => failure(only, only),
        [first, rest @ ..] => {
            failure(&format!("{first} (and {} more)", rest.len()), &misses.join("\n"))
        }
    }
}

/// The ends of a record's logs, each under its path.
fn tails<'a>(record: &Record, logs: impl IntoIterator<Item = &'a String>) -> String {
    let tail = |log: &String| {
        let path = record.folder.join(log);
        let (mut file, mut bytes) = (File::open(&path).ok()?, Vec::new());
        file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(TAIL_BYTES))).ok()?;
        file.take(TAIL_BYTES).read_to_end(&mut bytes).ok().filter(|length| *length > 0)?;
        Some(format!("==> {} <==\n{}\n", files::shown(&path), String::from_utf8_lossy(&bytes)))
    };
    logs.into_iter().filter_map(tail).collect()
}

/// The verdict on all executions of one point.
fn of_executions(record: &Record, all: &[&Execution]) -> TestCaseStatus {
    let with = |verdict| all.iter().filter(move |execution| execution.verdict == verdict);
    let cause = |execution: &Execution| execution.failure.clone().unwrap_or("failed".to_owned());
    let was_last_cut = all.last().is_some_and(|last| last.verdict == Verdict::Interrupted);
    let mut status = match with(Verdict::Failed).next() {
        Some(first) => {
            let logs = tails(record, [&first.stdout, &first.stderr]);
            failure(&cause(first), &format!("$ {}\n{logs}", first.command))
        }
        None if was_last_cut => error("interrupted"),
        None => TestCaseStatus::success(),
    };
    status.add_reruns(with(Verdict::Retried).filter(|each| each.failure.is_some()).map(|each| {
        let mut rerun = TestRerun::new(NonSuccessKind::Failure);
        rerun.set_message(clean(&cause(each)));
        rerun
    }));
    status
}

impl Junit {
    fn add(&mut self, suite: &str, name: &str, status: TestCaseStatus) -> &mut TestCase {
        let cases = self.0.entry(clean(suite)).or_default();
        cases.push(TestCase::new(clean(name), status));
        cases.last_mut().expect("a case was just added").set_classname(clean(suite))
    }

    pub fn run(mut self, record: &Record, tables: &[Table]) -> Junit {
        self.add_steps(record, "");
        for host in &record.hosts {
            host.record.iter().for_each(|own| self.add_steps(own, &format!("{}: ", host.name)));
            let status = unless(host.failure.as_slice());
            self.add("hosts", &host.name, status);
        }
        for table in tables {
            let (suite, step) = (&table.heading.recipe, &table.heading.step);
            let faulty = table.rows.iter().filter(|row| !row.is_ok());
            let faults = faulty.map(|row| format!("{}: {}", table.name_of(row), row.status));
            let case = self.add(suite, step, unless(&Vec::from_iter(faults)));
            if !table.warnings.is_empty() {
                case.set_system_err(clean(&table.warnings.join("\n")));
            }
            for finding in &table.findings {
                self.add(suite, &format!("{step}: {}", finding.gate), unless(&finding.misses));
            }
        }
        // However the run went wrong, the file must not read as a pass.
        let is_bad = |case: &TestCase| matches!(case.status, TestCaseStatus::NonSuccess { .. });
        if record.is_incomplete()
            || record.state() != "ok" && !self.0.values().flatten().any(is_bad)
        {
            let exit =
                record.run.exit.map(|exit| format!(", with exit {exit}")).unwrap_or_default();
            self.add("pipe", "the run", error(&format!("{}{exit}", record.state())));
        }
        self
    }

    fn add_steps(&mut self, record: &Record, host: &str) {
        let run = &record.run;
        let mut add = |id: &StepId, status, seconds: f64| {
            let case = self.add(&id.recipe, &format!("{host}{}", id.label()), status);
            case.time = Duration::try_from_secs_f64(seconds).ok();
        };
        let sources = run.sources.iter().map(|each| (&each.id, &each.failure, &each.log, 0.0));
        let builds =
            run.builds.iter().map(|each| (&each.id, &each.failure, &each.log, each.seconds));
        for (id, cause, log, seconds) in sources.chain(builds) {
            let status = cause.as_ref().map(|cause| failure(cause, &tails(record, log)));
            add(id, status.unwrap_or(TestCaseStatus::success()), seconds);
        }
        let mut points: IndexMap<_, Vec<&Execution>> = IndexMap::new();
        for execution in &run.executions {
            let id = &execution.id;
            points.entry((&id.recipe, &id.step, id.point)).or_default().push(execution);
        }
        for all in points.values() {
            add(&all[0].id, of_executions(record, all), all.iter().map(|each| each.seconds).sum());
        }
        for fault in &run.faults {
            let status = match fault.blocked {
                true => because(TestCaseStatus::skipped(), &fault.reason),
                false => failure(&fault.reason, &fault.reason),
            };
            add(&fault.id, status, 0.0);
        }
        for recipe in &run.recipes {
            for skip in &recipe.skipped {
                let name =
                    format!("{host}{}", crate::plan::step_label(&skip.step, &skip.variables));
                self.add(&recipe.name, &name, because(TestCaseStatus::skipped(), &skip.reason));
            }
        }
        for (name, reason) in &run.left_out {
            self.add(name, &format!("{host}{name}"), because(TestCaseStatus::skipped(), reason));
        }
    }

    /// A case for each metric of each table. One that is only inconclusive counts as skipped.
    pub fn comparison(mut self, account: &Account) -> Junit {
        const SUITE: &str = "comparison";
        for table in &account.comparison.tables {
            for (position, metric) in table.heading.metrics.iter().enumerate() {
                let own = || table.figures.iter().filter(|figure| figure.metric == position);
                let wanting = own().filter(|figure| figure.verdict.is_wanting());
                let misses =
                    wanting.map(|f| format!("{}: {}", f.verdict.name(), describe(table, f)));
                let misses = Vec::from_iter(misses);
                let status = match own().filter(|f| f.verdict == Change::Inconclusive).count() {
                    open @ 1.. if misses.is_empty() => because(
                        TestCaseStatus::skipped(),
                        &text::count(open, "inconclusive figure"),
                    ),
                    _ => unless(&misses),
                };
                self.add(SUITE, &format!("{}: {}", table.heading.name(), metric.name), status);
            }
        }
        let mut faults = account.failures.clone();
        let is_apart = account.comparison.has_nothing_in_common();
        faults.extend(is_apart.then(|| "they have nothing in common".to_owned()));
        self.add(SUITE, "the runs can be compared", unless(&faults));
        self
    }

    pub fn save(self, path: &Path) -> Result<()> {
        let mut report = Report::new("pipe");
        for (name, cases) in self.0 {
            let mut suite = TestSuite::new(name);
            suite.set_time(cases.iter().filter_map(|case| case.time).sum()).add_test_cases(cases);
            report.add_test_suite(suite);
        }
        let text = report.to_string().cannot("write", path)?;
        path.parent().map_or(Ok(()), files::create_folder)?;
        // Written in place, as the path may be a link or /dev/stdout.
        std::fs::write(path, text).cannot("write", path)
    }
}
