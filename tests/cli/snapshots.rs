//! All that `pipe` shows of a few known records, in every format. `cargo insta review` shows what a
//! change does to it.

use regex::Regex;

use crate::records::{self, Measured};
use crate::sandbox::Sandbox;

/// What a command prints, under the command itself.
fn transcript(sandbox: &Sandbox, command: &str) -> String {
    let ran = sandbox.pipe(command);
    format!("$ pipe {command}\n{}-- stderr\n{}-- exit {}\n\n", ran.stdout, ran.stderr, ran.code)
}

/// The words of a page, without its style sheet and drawings.
fn page_text(sandbox: &Sandbox, runs: &str) -> String {
    let page = sandbox.pipe(&format!("report {runs} -o -")).stdout;
    let unread = Regex::new(r"(?s)<style>.*?</style>|<svg.*?</svg>").unwrap();
    let page = unread.replace_all(&page, "");
    let page = Regex::new(r"</(tr|h\d|p|li|dd|figure)>").unwrap().replace_all(&page, "\n");
    let text = Regex::new("<[^>]*>").unwrap().replace_all(&page, " ");
    let lines = text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    let lines: Vec<String> = lines.filter(|line| !line.is_empty()).collect();
    format!("$ pipe report {runs}\n{}\n", lines.join("\n"))
}

fn every_format(sandbox: &Sandbox, command: &str, runs: &str) -> String {
    let mut all = String::new();
    for format in ["table", "csv", "json", "markdown"] {
        all += &transcript(sandbox, &format!("{command} {runs} --format {format}"));
    }
    all + &page_text(sandbox, runs)
}

#[test]
fn a_local_run() {
    let sandbox = Sandbox::new();
    let gates = serde_json::json!({ "assert": ["rate > 90"] });
    Measured { gates, ..Measured::new("solo", &[100.0, 101.0]) }.write(&sandbox, "run");
    insta::assert_snapshot!(every_format(&sandbox, "show", "run"));
}

#[test]
fn a_fleet_with_an_outlier() {
    let sandbox = Sandbox::new();
    records::write_fleet(&sandbox, "run", &records::hosts_at(&[100.0, 101.0, 50.0]), Some(0));
    insta::assert_snapshot!(every_format(&sandbox, "show", "run"));
}

#[test]
fn a_queued_job() {
    let sandbox = Sandbox::new();
    records::write_queued(&sandbox, "run");
    insta::assert_snapshot!(every_format(&sandbox, "show", "run"));
}

#[test]
fn a_comparison() {
    let sandbox = Sandbox::new();
    Measured::new("solo", &[100.0, 100.0]).write(&sandbox, "old");
    Measured::new("solo", &[100.0, 80.0]).write(&sandbox, "new");
    let mut all = every_format(&sandbox, "compare", "old new");
    sandbox.pipe("compare old new --junit junit.xml").exits(3);
    all += &sandbox.read("junit.xml");
    insta::assert_snapshot!(all);
}

#[test]
fn the_commonest_mistakes_in_a_recipe() {
    let table = "[step.r]\nrun = 'echo 1'\n[step.t]\nfrom = 'r'\n";
    let mut all = String::new();
    for recipe in [
        "[step.r]\nrun = 'echo 1\n".to_owned(),
        "[step.r]\nrun = 'true'\nrepaet = 3\n".to_owned(),
        "[step.r]\nrun = 'true'\nrepeat = 'often'\n".to_owned(),
        "[step.r]\nrun = 'true'\nclone = 'https://example.org/a.git'\n".to_owned(),
        "[params]\nsize = 1\n[step.r]\nrun = 'echo {{ sise }}'\n".to_owned(),
        "[step.r]\nrun = 'echo {{ step.build.dir }}'\n".to_owned(),
        format!("{table}extract = '(?<v>\\d+'\n"),
        format!("{table}extract = '(?<v>\\d+)'\nmetric.rate.unit = 'GB/s'\n"),
    ] {
        all += &transcript(&Sandbox::with_recipe(&recipe), "check r.toml");
    }
    insta::assert_snapshot!(all);
}

#[test]
fn the_commonest_mistakes_in_a_command() {
    let sandbox = Sandbox::with_recipe(
        "params.size = 1
         step.r.run = 'echo {{ size }}'
         step.t = { from = 'r', extract = 'rate (?<rate>.+)', metric.rate.unit = 'GB/s' }",
    );
    sandbox.write("other.log", "Rate: 5\n");
    let commands = [
        "run absent.toml",
        "run ncll",
        "run r.toml --set sise=2",
        "run r.toml --set size=large",
        "run r.toml --only build",
        "run r.toml --table rates",
        "run r.toml --within 5",
        "run r.toml --hosts 'node[1-'",
        "extract r.toml other.log",
        "show",
        "compare absent latest",
    ];
    insta::assert_snapshot!(commands.map(|command| transcript(&sandbox, command)).concat());
}
