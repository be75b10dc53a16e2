//! The flags for printing the tables of one run, which can also be exported or pivoted.

use super::flags::one_of;
use crate::error::{Error, Result};
use crate::model::Better;
use crate::render::Format;
use crate::render::export::Export;
use crate::render::tables::View;

/// A value of `--format`.
pub type Output = (Format, Option<Export>);

pub const OUTPUTS: [(&str, Output); 7] = [
    ("table", (Format::Table, None)),
    ("csv", (Format::Csv, None)),
    ("json", (Format::Json, None)),
    ("markdown", (Format::Markdown, None)),
    ("prometheus", (Format::Json, Some(Export::Prometheus))),
    ("bencher", (Format::Json, Some(Export::Bencher))),
    ("github-benchmark", (Format::Json, Some(Export::GithubBenchmark(None)))),
];

#[derive(clap::Args)]
#[command(next_help_heading = "Tables")]
pub struct OutputFlags {
    /// How to print tables, or the tool to export their figures for
    #[arg(long, default_value = "table", value_parser = one_of(&OUTPUTS))]
    format: Output,
    /// Print only this table: STEP, RECIPE or RECIPE.STEP
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// Print each extracted row, in log order, in place of the summary
    #[arg(long)]
    samples: bool,
    /// Make this key's values the columns
    #[arg(long, value_name = "KEY", conflicts_with = "samples")]
    pivot: Option<String>,
    /// With --format github-benchmark, the metrics to write [default: those like the main metric]
    #[arg(long, value_parser = one_of(&[("higher", Better::Higher), ("lower", Better::Lower)]))]
    better: Option<Better>,
}

impl TryFrom<OutputFlags> for View {
    type Error = Error;

    fn try_from(flags: OutputFlags) -> Result<View> {
        let OutputFlags { format: (format, mut export), table, samples, pivot, better } = flags;
        if export.is_some() && (samples || pivot.is_some()) {
            return Err(Error::usage(
                "an export has the summary's figures, so it takes no --samples or --pivot",
            ));
        }
        if let Some(Export::GithubBenchmark(direction)) = &mut export {
            *direction = better;
        } else if better.is_some() {
            return Err(Error::usage("--better goes with --format github-benchmark"));
        }
        Ok(View { format, table, samples, pivot, export })
    }
}
