//! A run that is judged by the runs before it passes only if it can be.

use crate::fleet::FIGURES;
use crate::sandbox::Sandbox;

const RATE: &str = r#"
params.v = 100
step.r.run = "echo {{ v }}"
step.t = { from = "r", extract = '(?<rate>.+)', metric.rate.unit = "GB/s" }
"#;

#[test]
fn a_baseline_whose_metric_is_gone_leaves_the_run_unknown() {
    let sandbox = Sandbox::with_recipe(RATE);
    sandbox.pipe("run r.toml --out base").exits(0);
    sandbox.write("r.toml", RATE.replace("rate", "speed"));
    sandbox.pipe("run r.toml --baseline base").exits(1).says("this run lacks its metric `rate`");
}

#[test]
fn against_a_baseline_one_execution_shows_only_a_large_loss() {
    let sandbox = Sandbox::with_recipe(RATE);
    sandbox.pipe("run r.toml --out base").exits(0);
    sandbox.pipe("run r.toml --baseline base --set v=92").exits(0).says("may be noise");
    sandbox.pipe("run r.toml --baseline base --set v=92 --repeat 3").exits(5);
    sandbox.pipe("run r.toml --baseline base --set v=88").exits(5);
}

#[test]
fn a_collapse_in_the_latest_run_of_a_long_history_is_suspect() {
    let mut sandbox = Sandbox::with_recipe(FIGURES);
    for figure in ["100", "101", "99", "100", "101", "100", "1"] {
        sandbox.set_env("FIGURE", figure);
        sandbox.pipe("run r.toml").exits(0);
    }
    sandbox.pipe("history").exits(5).says("in the latest run");
    sandbox.set_env("FIGURE", "100");
    sandbox.pipe("run r.toml").exits(0);
    sandbox.pipe("history").exits(0);
}

#[test]
fn a_recipe_that_a_suite_has_dropped_is_gone_from_its_history() {
    let sandbox = Sandbox::with_recipe(RATE);
    sandbox.write("s.toml", "use.x.recipe = 'r.toml'\nuse.y.recipe = 'r.toml'");
    sandbox.pipe("run s.toml").exits(0);
    sandbox.write("s.toml", "use.x.recipe = 'r.toml'");
    sandbox.pipe("run s.toml").exits(0);
    sandbox.pipe("history s").exits(3).says("y.t has lost 1 figure");
    sandbox.pipe("history s --since latest").exits(0);
}

#[test]
fn a_reproduction_that_misses_a_gate_says_so_in_every_format() {
    let sandbox = Sandbox::with_recipe(&RATE.replace("from =", "assert = ['rate > 200'], from ="));
    sandbox.pipe("run r.toml --out first").exits(3);
    sandbox.pipe("reproduce first --format json").exits(3).shows(r#""outcome": "fail""#);
}

#[test]
fn extracted_samples_have_the_verdict_of_their_summary() {
    let sandbox = Sandbox::with_recipe(RATE);
    sandbox.write("good", "100\n");
    sandbox.write("dead", "0\n");
    sandbox.pipe("extract r.toml good dead --samples").exits(5);
}
