//! `pipe compare`

use std::path::PathBuf;

use indexmap::IndexSet;

use crate::error::{Error, Exit, Result};
use crate::record::{self, Record, differences};
use crate::render::compare::Account;
use crate::render::junit::Junit;
use crate::render::tables::View;
use crate::table::compare::{self, Comparison, DEFAULT_WITHIN};
use crate::table::{Cell, Table};
use crate::text;

/// Compare two runs, or the values of one key in a run. Exits 3 if a figure is worse or gone
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe compare                            the latest run against the one of that name before it
  pipe compare baseline latest --within 3%
  pipe compare baseline latest --format markdown
  pipe compare latest --by rev            each value of the key `rev` against its first")]
pub struct Arguments {
    /// A record's folder or name, a recipe's name for its latest run, or `latest`
    old: Option<PathBuf>,
    /// The run to set against it
    #[arg(conflicts_with = "by")]
    new: Option<PathBuf>,
    /// Compare within one run: each value of this key against its first, or against VALUE
    #[arg(long, value_name = "KEY[=VALUE]")]
    by: Option<String>,
    /// Also write the verdicts to this file as JUnit XML
    #[arg(long, value_name = "FILE", value_parser = crate::render::junit::target())]
    junit: Option<PathBuf>,
    #[command(flatten)]
    terms: Terms,
}

/// What is compared, how strictly, and how it is shown.
#[derive(clap::Args)]
pub struct Terms {
    /// The largest change that counts as the same [default: 5%]
    #[arg(long, value_name = "PERCENT", value_parser = text::parse_percent)]
    within: Option<f64>,
    /// Compare only these metrics
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    metric: Vec<String>,
    #[command(flatten)]
    pub view: View,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let Arguments { old, new, by, junit, terms } = arguments;
    let account = match (by, old, new) {
        (Some(by), run, _) => terms.by_key(&Record::find(run.as_deref())?, &by)?,
        (None, Some(old), Some(new)) => terms.between(
            &Record::find(Some(&old))?,
            &Record::find(Some(&new))?,
            "What differed",
        )?,
        (None, Some(_), None) => {
            return Err(Error::usage("one run is named, and nothing to compare it with").help(
                "name a second, such as `latest`, or compare within this one with --by KEY",
            ));
        }
        (None, None, _) => {
            let latest = Record::find(None)?;
            terms.between(&before(&latest)?, &latest, "What differed")?
        }
    };
    junit.map_or(Ok(()), |path| Junit::default().comparison(&account).save(&path))?;
    Ok(account.exit())
}

/// The last whole run of the same name before the latest.
fn before(latest: &Record) -> Result<Record> {
    let earlier = record::all_folders().into_iter().rev().skip(1);
    let mut earlier = earlier.filter_map(|folder| Record::open(&folder).ok());
    earlier.find(|old| old.run.name == latest.run.name && !old.is_incomplete()).ok_or_else(|| {
        Error::usage(format!(
            "there is no whole run of {} before {}",
            latest.run.name,
            latest.name()
        ))
        .help("name two runs, or compare within one with --by KEY")
    })
}

impl Terms {
    /// Compares two runs, and prints the outcome.
    pub fn between(&self, old: &Record, new: &Record, title: &'static str) -> Result<Account> {
        let [before, after] = self.chosen([old, new])?;
        let tables = compare::between(&before, &after)?;
        // Folders such as main/out and branch/out are only told apart by their paths.
        let [old_name, new_name] = [old, new].map(|record| match old.name() == new.name() {
            true => crate::files::shown(&record.folder),
            false => record.name(),
        });
        let (mut failures, mut warnings) = (Vec::new(), Vec::new());
        // A fault of the old run that is mended since is no reason to fail.
        let of_old = if old.is_incomplete() { &mut failures } else { &mut warnings };
        of_old.extend(fault(old, &old_name));
        failures.extend(fault(new, &new_name));
        warnings.extend((old.folder == new.folder).then(|| "both sides are one run".to_owned()));
        warnings
            .extend([doubt(&before, &old_name), doubt(&after, &new_name)].into_iter().flatten());
        let account = Account {
            comparison: Comparison::new(tables, self.within.unwrap_or(DEFAULT_WITHIN)),
            old: old_name,
            new: new_name,
            by: None,
            differences: differences::between_records(old, new),
            differences_title: title,
            failures,
            warnings,
        };
        self.print(account, || side_by_side(before, after))
    }

    fn by_key(&self, record: &Record, by: &str) -> Result<Account> {
        let (key, baseline) = by.split_once('=').map_or((by, None), |(key, at)| (key, Some(at)));
        let [tables] = self.chosen([record])?;
        let compared = compare::by_key(&tables, key, baseline)?;
        let account = Account {
            comparison: Comparison::new(compared, self.within.unwrap_or(DEFAULT_WITHIN)),
            old: record.name(),
            new: record.name(),
            by: Some(key.to_owned()),
            differences: differences::along(record, key, baseline),
            differences_title: "What differed",
            failures: Vec::from_iter(fault(record, &record.name())),
            warnings: Vec::from_iter(doubt(&tables, &record.name())),
        };
        self.print(account, || tables)
    }

    fn print(&self, account: Account, samples: impl FnOnce() -> Vec<Table>) -> Result<Account> {
        match self.view.samples {
            true => View { table: None, ..self.view.clone() }.print(&samples())?,
            false => account.print(self.view.format)?,
        }
        account.say_verdict();
        Ok(account)
    }

    /// Refuses a `--table` or `--metric` that none of these tables has.
    pub fn check<'a>(&self, tables: impl Iterator<Item = &'a Table> + Clone) -> Result<()> {
        let headings = tables.map(|table| &table.heading);
        self.view.check(headings.clone())?;
        let metrics = headings.filter(|each| self.view.includes(each)).flat_map(|h| &h.metrics);
        let known: IndexSet<&String> = metrics.map(|metric| &metric.name).collect();
        let unknown = self.metric.iter().filter(|name| !known.contains(name));
        Error::gather(unknown.map(|name| Error::unknown("metric", name, &known)))
    }

    /// Each record's tables, less what `--table` and `--metric` leave out.
    fn chosen<const N: usize>(&self, records: [&Record; N]) -> Result<[Vec<Table>; N]> {
        let mut all = records.map(|record| record.tables(None));
        self.check(all.iter().flatten())?;
        for tables in &mut all {
            tables.retain(|table| self.view.includes(&table.heading));
            if !self.metric.is_empty() {
                tables.iter_mut().for_each(|table| keep_metrics(table, &self.metric));
                tables.retain(|table| !table.heading.metrics.is_empty());
            }
        }
        Ok(all)
    }
}

fn keep_metrics(table: &mut Table, names: &[String]) {
    fn sift<T>(items: impl IntoIterator<Item = T>, is_kept: &[bool]) -> Vec<T> {
        items
            .into_iter()
            .zip(is_kept)
            .filter_map(|(item, is_kept)| is_kept.then_some(item))
            .collect()
    }
    let metrics = &mut table.heading.metrics;
    let is_kept: Vec<bool> = metrics.iter().map(|metric| names.contains(&metric.name)).collect();
    *metrics = sift(metrics.drain(..), &is_kept);
    for row in &mut table.rows {
        row.values = sift(row.values.drain(..), &is_kept);
        row.references = sift(row.references.drain(..), &is_kept);
    }
    for samples in &mut table.samples {
        let (all, mut kept) = (&samples.rows, crate::table::Rows::default());
        (0..all.len())
            .for_each(|at| kept.push(all.keys(at).to_vec(), sift(all.values(at), &is_kept)));
        samples.rows = kept.into();
    }
}

/// Both runs' tables with the further key `side`, as one where their columns agree.
fn side_by_side(old: Vec<Table>, mut new: Vec<Table>) -> Vec<Table> {
    let part = |side: &str, table| (Cell::Text(side.into()), table);
    let mut all = Vec::new();
    for table in old {
        let twin = new.iter().position(|other| other.heading == table.heading);
        let twin = twin.map(|position| part("new", new.remove(position)));
        all.extend(Table::stack("side", [part("old", table)].into_iter().chain(twin).collect()));
    }
    all.extend(new.into_iter().filter_map(|table| Table::stack("side", vec![part("new", table)])));
    all
}

/// Why a run did not measure all that it planned.
fn fault(record: &Record, name: &str) -> Option<String> {
    match record.state() {
        "ok" | "wanting" => (record.verdict(&record.tables(None)) == Exit::Failed)
            .then(|| format!("{name} lacks executions that it planned; `pipe show` names them")),
        "failed" => Some(match record.run.failures().next() {
            Some((id, cause)) => format!("{name} has a failure: {}: {cause}", id.label()),
            None => format!("{name} has a failure; `pipe show` names it"),
        }),
        state => Some(format!("{name} is {state}, so figures may be missing")),
    }
}

/// The first of a run's own warnings, any of which may explain a change.
fn doubt(tables: &[Table], name: &str) -> Option<String> {
    let all: IndexSet<&String> = tables.iter().flat_map(|table| &table.warnings).collect();
    let more = match all.len() {
        0 | 1 => String::new(),
        many => format!(" (`pipe show` has {} more)", many - 1),
    };
    Some(format!("{name}: {}{more}", all.first()?))
}
