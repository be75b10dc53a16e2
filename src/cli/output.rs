//! The flags for printing the tables of one run, which can also be exported or pivoted.

use crate::model::Better;
use crate::render::Format;
use crate::render::export::Export;
use crate::render::tables::View;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Tables")]
pub struct OutputFlags {
    /// How to print tables, or the tool to export their figures for
    #[arg(long, value_enum, default_value_t)]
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
    #[arg(long, value_enum)]
    better: Option<Direction>,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Output {
    #[default]
    Table,
    Csv,
    Json,
    Markdown,
    Prometheus,
    Bencher,
    GithubBenchmark,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Direction {
    Higher,
    Lower,
}

impl TryFrom<OutputFlags> for View {
    type Error = crate::error::Error;

    fn try_from(flags: OutputFlags) -> crate::error::Result<View> {
        let OutputFlags { format, table, samples, pivot, better } = flags;
        let better = better.map(|direction| match direction {
            Direction::Higher => Better::Higher,
            Direction::Lower => Better::Lower,
        });
        let (format, export) = match format {
            Output::Table => (Format::Table, None),
            Output::Csv => (Format::Csv, None),
            Output::Json => (Format::Json, None),
            Output::Markdown => (Format::Markdown, None),
            Output::Prometheus => (Format::Json, Some(Export::Prometheus)),
            Output::Bencher => (Format::Json, Some(Export::Bencher)),
            Output::GithubBenchmark => (Format::Json, Some(Export::GithubBenchmark(better))),
        };
        if export.is_some() && (samples || pivot.is_some()) {
            return Err(Self::Error::usage(
                "an export has the summary's figures, so it takes no --samples or --pivot",
            ));
        } else if better.is_some() && !matches!(export, Some(Export::GithubBenchmark(_))) {
            return Err(Self::Error::usage("--better goes with --format github-benchmark"));
        }
        Ok(View { format, table, samples, pivot, export })
    }
}
