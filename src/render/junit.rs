//! Runs and comparisons as JUnit XML: a suite for each recipe, and a case for each step and gate.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestRerun, TestSuite};

use super::compare::{describe, word_for};
use crate::analysis::compare::{FigureVerdict, RunComparison};
use crate::analysis::groups::grouped_by;
use crate::analysis::{Assessment, HostVerdict, Part, Verdict};
use crate::error::{Context, Exit, Result};
use crate::model::{Execution, ExecutionStatus, StepId};
use crate::record::Record;
use crate::{files, secrets, text};

/// How much of a log's end a failure carries.
const TAIL_BYTES: u64 = 4096;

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

fn skipped(reason: &str) -> TestCaseStatus {
    because(TestCaseStatus::skipped(), reason)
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
fn executions_status(record: &Record, all: &[&Execution]) -> TestCaseStatus {
    let with = |verdict| all.iter().filter(move |execution| execution.verdict == verdict);
    let was_last_cut = all.last().is_some_and(|last| last.verdict == ExecutionStatus::Interrupted);
    let mut status = match with(ExecutionStatus::Failed).next() {
        Some(first) => {
            let logs = tails(record, [&first.stdout, &first.stderr]);
            let cause = first.failure.as_deref().unwrap_or("failed");
            failure(cause, &format!("$ {}\n{logs}", first.command))
        }
        None if was_last_cut => error("interrupted"),
        None => TestCaseStatus::success(),
    };
    for retried in with(ExecutionStatus::Retried).filter_map(|each| each.failure.as_ref()) {
        let mut rerun = TestRerun::new(NonSuccessKind::Failure);
        rerun.set_message(clean(retried));
        status.add_rerun(rerun);
    }
    status
}

/// A node that `--nodes all` could not have is neither a pass nor a failure.
fn host_status(host: &HostVerdict) -> TestCaseStatus {
    let message = format!("{}: {}", host.verdict.name(), host.reason);
    match host.verdict {
        Verdict::Pass => TestCaseStatus::success(),
        _ if host.fails_the_run => failure(&message, &message),
        _ => skipped(&message),
    }
}

impl Junit {
    fn add(&mut self, suite: &str, name: &str, status: TestCaseStatus) -> &mut TestCase {
        let cases = self.0.entry(clean(suite)).or_default();
        cases.push(TestCase::new(clean(name), status));
        cases.last_mut().expect("a case was just added").set_classname(clean(suite))
    }

    pub fn without_verdict(why: &str) -> Junit {
        let mut junit = Junit::default();
        junit.add("pipe", "the run", error(why));
        junit
    }

    pub fn run(mut self, record: &Record, assessment: &Assessment) -> Junit {
        self.add_steps(record, "");
        for host in &record.hosts {
            host.record.iter().for_each(|own| self.add_steps(own, &format!("{}: ", host.name)));
        }
        for table in &assessment.tables {
            let (suite, step) = (&table.heading.recipe, &table.heading.step);
            let faulty = table.rows.iter().filter(|row| !row.is_ok());
            let faults = faulty.map(|row| format!("{}: {}", table.name_of(row), row.status));
            let case = self.add(suite, step, unless(&Vec::from_iter(faults)));
            if !table.warnings.is_empty() {
                case.set_system_err(clean(&table.warnings.join("\n")));
            }
            for gate in &table.gates {
                self.add(suite, &format!("{step}: {}", gate.gate), unless(&gate.misses));
            }
        }
        for host in &assessment.hosts {
            // The other cases tell of one machine, unless all of them have passed.
            if record.is_of_fleet() || host.verdict != Verdict::Pass && !self.has_failure() {
                self.add("hosts", &host.name, host_status(host));
            }
        }
        for finding in assessment.findings.iter().filter(|finding| finding.host.is_none()) {
            if let Some(part @ Part::Fabric(_)) = &finding.part {
                self.add("fabric", &part.to_string(), unless(&[finding.text()]));
            }
        }
        // However the run went wrong, the file must not read as a pass.
        if !assessment.state.has_ended() || assessment.exit != Exit::Ok && !self.has_failure() {
            let exit =
                record.run.exit.map(|exit| format!(", with exit {exit}")).unwrap_or_default();
            let status = error(&format!("{}{exit}", assessment.outcome.name()));
            self.add("pipe", "the run", status).set_system_err(clean(&assessment.summary));
        }
        self
    }

    fn has_failure(&self) -> bool {
        let mut cases = self.0.values().flatten();
        cases.any(|case| matches!(case.status, TestCaseStatus::NonSuccess { .. }))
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
        let points = grouped_by(&run.executions, |it| (&it.id.recipe, &it.id.step, it.id.point));
        for all in points.values() {
            let seconds = all.iter().map(|each| each.seconds).sum();
            add(&all[0].id, executions_status(record, all), seconds);
        }
        for fault in &run.faults {
            let status = if fault.blocked {
                skipped(&fault.reason)
            } else {
                failure(&fault.reason, &fault.reason)
            };
            add(&fault.id, status, 0.0);
        }
        for recipe in &run.recipes {
            for skip in &recipe.skipped {
                let name =
                    format!("{host}{}", crate::model::step_label(&skip.step, &skip.variables));
                self.add(&recipe.name, &name, skipped(&skip.reason));
            }
        }
        for (name, reason) in &run.left_out {
            self.add(name, &format!("{host}{name}"), skipped(reason));
        }
    }

    /// A case for each metric of each table. One that is only inconclusive counts as skipped.
    pub fn comparison(mut self, account: &RunComparison) -> Junit {
        const SUITE: &str = "comparison";
        for table in &account.comparison.tables {
            for (position, metric) in table.heading.metrics.iter().enumerate() {
                let own = || table.figures.iter().filter(|figure| figure.metric == position);
                let weight = |figure| account.comparison.weight(table, figure, account.is_strict);
                let bad = own().filter(|figure| weight(figure) != Verdict::Pass);
                let misses = bad.map(|it| format!("{}: {}", word_for(it), describe(table, it)));
                let misses = Vec::from_iter(misses);
                let status =
                    match own().filter(|it| it.verdict == FigureVerdict::Inconclusive).count() {
                        open @ 1.. if misses.is_empty() => {
                            skipped(&text::count(open, "inconclusive figure"))
                        }
                        _ => unless(&misses),
                    };
                self.add(SUITE, &format!("{}: {}", table.heading.name(), metric.name), status);
            }
        }
        let mut faults = Vec::from_iter(account.failures.iter().map(|it| it.text.clone()));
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
