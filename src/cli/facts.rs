//! `pipe facts`

use indexmap::IndexMap;

use crate::error::{Exit, Result};
use crate::machine::facts::{self, Facts};
use crate::model::Cell;
use crate::render::grid::{self, Role};
use crate::render::{self, Format};
use crate::template;

/// Print the facts of this machine that recipes can use
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pipe facts\n  pipe facts --format json")]
pub struct Arguments {
    /// Use this value in place of a fact, such as gpu.count=8
    #[arg(long, value_name = "NAME=VALUE", value_parser = super::flags::assignment)]
    fact: Vec<(String, String)>,
    /// How to print them
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let (facts, mut known, mut fault) = (Facts::new(&arguments.fact)?, IndexMap::new(), None);
    for name in facts::names() {
        match facts.get(name) {
            Ok(value) => drop(known.insert(name, value)),
            Err(error) => fault = Some(error),
        }
    }
    let mut rows = Vec::new();
    for (name, value) in &known {
        match template::items(value).filter(|_| *name == "gpu.devices") {
            Some(devices) => rows.extend(devices.iter().enumerate().map(|(index, device)| {
                let parts = ["index", "uuid", "bus_id", "numa_node", "partition"]
                    .map(|key| (key, Cell::from(&device.get_attr(key).unwrap_or_default())));
                let known = parts.into_iter().filter(|(_, cell)| *cell != Cell::Missing);
                [format!("{name}[{index}]"), crate::model::label(known)]
            })),
            None if value.is_none() => rows.push([name.to_string(), "none".to_owned()]),
            None => rows.push([name.to_string(), value.to_string()]),
        }
    }
    let columns = grid::from_rows([("fact", Role::Key), ("value", Role::Value)], &rows);
    match arguments.format {
        Format::Json => render::to_stdout(|out| writeln!(out, "{:#}", serde_json::json!(known)))?,
        format => grid::print(&columns, format)?,
    }
    for problem in facts.gpus_if_quick().map(|gpus| gpus.problems_now()).unwrap_or_default() {
        render::say(render::warning(&problem.to_string()));
    }
    fault.map_or(Ok(Exit::Ok), Err)
}
