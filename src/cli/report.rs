//! `pipe report`

use std::path::{Path, PathBuf};

use crate::analysis::compare::{Assessed, DEFAULT_WITHIN, RunComparison, Terms};
use crate::analysis::{Criteria, Outcome, assess};
use crate::app::report::{check_target, labels, open_all};
use crate::error::{Error, Exit, Result};
use crate::render::report::{self, Reported};
use crate::{files, render, text};

/// Write one HTML page with the verdict, plots, tables and provenance of runs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe report -o report.html                  the latest run
  pipe report before after -o change.html     two runs over one another
  pipe report latest --by rev                 a pull request against its base
  pipe report results/*-nccl -o trend.html    each metric over time")]
pub struct Arguments {
    /// A record's folder or name [default: the latest run]
    #[arg(value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// The page to write, or - for stdout
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    out: PathBuf,
    /// The page's heading [default: the recipe's name]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// The largest change that counts as none. For one run, a gate on published figures and a fleet's hosts
    #[arg(long, value_name = "PERCENT", value_parser = text::parse_percent)]
    within: Option<f64>,
    /// Compare within the one run: each value of this key against its first, or against VALUE
    #[arg(long, value_name = "KEY[=VALUE]")]
    by: Option<String>,
    /// Show what is suspect as failed, and ask for every recipe of a folder
    #[arg(long)]
    strict: bool,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let Arguments { runs, out, title, within, by, strict } = arguments;
    let is_to_stdout = out == Path::new("-");
    if !is_to_stdout {
        let is_own = files::is_replaceable(&out, " · pipe report</title>");
        check_target(&out, is_own, "an HTML page that pipe wrote")?;
    }
    let records = open_all(&runs)?;
    let labels = labels(&records);
    // Where figures are compared, --within is the largest change, as it is for `pipe compare`.
    let is_one_plain_run = records.len() == 1 && by.is_none();
    let criteria = Criteria { within: within.filter(|_| is_one_plain_run), strict };
    let reported = records.into_iter().zip(labels).map(|(record, label)| Reported {
        label,
        assessment: assess(&record, criteria),
        record,
    });
    let reported: Vec<Reported> = reported.collect();
    let by_key = match (&by, reported.as_slice()) {
        (None, _) => None,
        (Some(by), [run]) => {
            let side = Assessed { record: &run.record, assessment: &run.assessment };
            let terms = Terms { within: within.unwrap_or(DEFAULT_WITHIN), is_strict: strict };
            Some(RunComparison::by_key(side, by, terms)?)
        }
        (Some(_), _) => {
            return Err(Error::usage("--by compares within one run, and several are named"));
        }
    };
    let terms = report::PageTerms { within, is_strict: strict, by_key: by_key.as_ref() };
    let page = report::page(&reported, title.as_deref(), &terms);
    if is_to_stdout {
        render::to_stdout(|out| out.write_all(page.as_bytes()))?;
    } else {
        files::write_whole(&out.canonicalize().unwrap_or(out.clone()), &page)?;
        let (size, runs) =
            (text::rounded_bytes(page.len() as u64), text::count(reported.len(), "run"));
        render::say(format!("wrote {} ({size}) from {runs}", out.display()));
    }

    let unfinished = reported.iter().filter(|run| run.record.is_incomplete());
    let complaint = |run: &Reported| {
        let state = match run.assessment.outcome {
            Outcome::Queued => "is a job that has not been collected",
            Outcome::Running => "is still running",
            _ => "was stopped or its record is cut off",
        };
        Error::failed(format!("{} {state}, so the page shows only a part of it", run.label))
    };
    Error::gather(unfinished.map(complaint)).map(|()| Exit::Ok)
}
