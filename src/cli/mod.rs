//! The command line: one module for each command or family of commands.

mod bisect;
mod bundle;
mod cache;
mod check;
mod compare;
mod config;
mod extract;
mod facts;
mod flags;
mod fleet;
mod health;
mod help;
mod history;
mod list;
mod logs;
mod manual;
mod new;
mod node;
mod output;
mod pin;
mod plan;
mod probe;
mod report;
mod reproduce;
mod run;
mod runs;
mod show;
mod spec;

use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};

use crate::error::{Exit, Result};
use crate::model::Options;
use crate::process::guard;
use crate::recipe::libraries;
use crate::render;
use crate::render::junit::Junit;
use crate::store::redirects::{self, Redirects};

/// Runs benchmarks from TOML recipes, and says which machine is bad or which commit is slow
#[derive(Parser)]
#[command(name = "pipe", version, max_term_width = 100, arg_required_else_help = true, after_help = AFTER_HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The site's profiles, mirrors and libraries [default: $PIPE_CONFIG, else ~/.config/pipe/config.toml]
    #[arg(long, value_name = "FILE", global = true, display_order = 900)]
    config: Option<PathBuf>,
}

const AFTER_HELP: &str = "\
Examples:
  pipe run memory                          measure this machine's memory bandwidth
  pipe run accept --hosts 'node[01-64]'    give each node of a cluster a verdict
  pipe run --help                          see all that a command takes

Exit status:
  0  PASS                                     2  a wrong command or recipe
  1  a step failed, or something is missing   4  this machine lacks what the recipe needs
  3  a fault, a missed gate, a worse figure   128+N  stopped by signal N
  5  SUSPECT: evidence of trouble";

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Arguments>),
    Health(Box<health::Arguments>),
    Spec(spec::Arguments),
    Probe(probe::Arguments),
    Plan(plan::Arguments),
    Check(check::Arguments),
    Extract(extract::Arguments),
    Show(show::Arguments),
    Runs(runs::Arguments),
    Logs(logs::Arguments),
    Compare(compare::Arguments),
    Bisect(bisect::Arguments),
    History(history::Arguments),
    Report(report::Arguments),
    Pin(pin::Arguments),
    Reproduce(Box<reproduce::Arguments>),
    Bundle(bundle::Arguments),
    New(new::Arguments),
    List(list::Arguments),
    Facts(facts::Arguments),
    Cache(cache::Arguments),
    Schema(manual::Schema),
    Completions(manual::Completions),
    Man(manual::Man),
    #[command(hide = true)]
    Node(node::Arguments),
}

pub fn main() -> Exit {
    let outcome = crate::process::thread::check_stack_limit()
        .and_then(|()| read_arguments())
        .and_then(|(command, mirrors)| carry_out_with_junit(command, mirrors));
    guard::leave();
    let exit = outcome.unwrap_or_else(|error| {
        render::show_error(&error);
        error.exit
    });
    crate::process::stop::requested().unwrap_or(exit)
}

/// The command, and the site's mirrors.
fn read_arguments() -> Result<(Command, Redirects)> {
    let words = Vec::from_iter(std::env::args_os());
    if let [_] | [_, _] = words.as_slice() {
        // This prints the first page of help and exits, if that is what is asked for.
        help::grouped(Arguments::command()).get_matches_from(&words);
    }
    let Arguments { command, config } = config::parse_with_profile(words)?;
    // A host of a fleet is sent the mirrors of its head, and the probe fetches nothing.
    if matches!(command, Command::Node(_) | Command::Probe(_)) {
        return Ok((command, Redirects::new()));
    }
    let config = config::Config::load(config.as_ref())?;
    let (mirrors, offline) = (config.mirrors()?, command.is_offline());
    redirects::learn_secrets(&mirrors);
    let options = Options { mirrors, offline, ..Options::default() };
    libraries::declare(config.libraries(&options)?);
    Ok((command, options.mirrors))
}

impl Command {
    fn is_offline(&self) -> bool {
        match self {
            Command::Run(arguments) => arguments.run.build.offline,
            Command::Reproduce(arguments) => arguments.flags.build.offline,
            Command::Plan(arguments) => arguments.build.offline,
            Command::Bisect(arguments) => arguments.build.offline,
            Command::Bundle(arguments) => arguments.offline,
            Command::Pin(arguments) => arguments.offline,
            _ => false,
        }
    }

    fn junit(&self) -> Option<&PathBuf> {
        match self {
            Command::Run(arguments) => arguments.run.junit.as_ref(),
            Command::Health(arguments) => arguments.junit.as_ref(),
            Command::Show(arguments) => arguments.junit.as_ref(),
            Command::Compare(arguments) => arguments.junit.as_ref(),
            Command::Reproduce(arguments) => arguments.flags.junit.as_ref(),
            _ => None,
        }
    }
}

/// However a command ends, its JUnit file must not be an earlier one in which all passed.
fn carry_out_with_junit(command: Command, mirrors: Redirects) -> Result<Exit> {
    let Some(path) = command.junit().cloned() else { return carry_out(command, mirrors) };
    if flags::is_plain_file(&path) {
        Junit::without_verdict("pipe was killed before it had a verdict").save(&path)?;
    }
    carry_out(command, mirrors).inspect_err(|error| {
        // The error that is on its way says more than one of writing this would.
        let _ = Junit::without_verdict(&error.to_string()).save(&path);
    })
}

fn carry_out(command: Command, mirrors: Redirects) -> Result<Exit> {
    match command {
        Command::Run(arguments) => run::run(*arguments, mirrors),
        Command::Health(arguments) => health::run(*arguments),
        Command::Spec(arguments) => spec::run(arguments),
        Command::Probe(arguments) => probe::run(arguments),
        Command::Plan(arguments) => plan::run(arguments, mirrors),
        Command::Check(arguments) => check::run(arguments),
        Command::Extract(arguments) => extract::run(arguments),
        Command::Show(arguments) => show::run(arguments),
        Command::Runs(arguments) => runs::run(arguments),
        Command::Logs(arguments) => logs::run(arguments),
        Command::Compare(arguments) => compare::run(arguments),
        Command::Bisect(arguments) => bisect::run(arguments, mirrors),
        Command::History(arguments) => history::run(arguments),
        Command::Report(arguments) => report::run(arguments),
        Command::Pin(arguments) => guard::enter().and_then(|()| pin::run(arguments, mirrors)),
        Command::Reproduce(arguments) => reproduce::run(*arguments, mirrors),
        Command::Bundle(arguments) => guard::enter().and_then(|()| bundle::run(arguments, mirrors)),
        Command::Node(arguments) => guard::enter_on_node().and_then(|()| node::run(arguments)),
        Command::New(arguments) => new::run(arguments),
        Command::List(arguments) => list::run(arguments),
        Command::Facts(arguments) => facts::run(arguments),
        Command::Cache(arguments) => cache::run(arguments),
        Command::Schema(_) => manual::schema(),
        Command::Completions(arguments) => manual::completions(arguments),
        Command::Man(_) => manual::man(),
    }
}
