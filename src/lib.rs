//! `pipe` runs benchmarks from TOML recipes, and gives tables that can be trusted and reproduced.
//!
//! Its interface is the command line, the recipe format and the record format, which the manual in
//! `docs/` describes. The library is only the program's entry point.

mod analysis;
mod app;
mod bundle;
mod cli;
mod container;
mod error;
mod exec;
mod files;
mod fleet;
mod hostlist;
mod limits;
mod lock;
mod machine;
mod model;
mod plan;
mod probe;
mod process;
mod recipe;
mod record;
mod render;
mod secrets;
mod store;
mod table;
mod template;
mod text;

/// Runs the `pipe` program with this process's arguments.
///
/// It may fork, so call it from `main` before any other thread has started.
pub fn main() -> std::process::ExitCode {
    process::starter::run_if_asked();
    process::tracer::run_if_asked();
    process::supply_path();
    let exit = cli::main();
    recipe::builtin::remove_folder();
    exit.code().into()
}

/// Settings for a property test that gives the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
