//! What is absent is reported, and no gate holds on what is left.

use super::{hosts, verdict_json};
use crate::records::{self, Measured};
use crate::sandbox::Sandbox;

/// Five executions print `first` once and then `later`. The table has the key `g` and the metrics `v` and `e`.
fn repeated(first: &str, later: &str, gates: &str) -> Sandbox {
    Sandbox::with_recipe(&format!(
        r#"
        [step.r]
        repeat = 5
        run = 'if mkdir "$SANDBOX/began" 2>/dev/null; then printf "{first}"; else printf "{later}"; fi'
        [step.t]
        from = "r"
        extract = '(?<g>\d) (?<v>\S+) (?<e>\S+)'
        keys = ["g"]
        metric.v.unit = "GB/s"
        metric.e = {{}}
        {gates}"#
    ))
}

const GATES: [(&str, &str); 3] = [
    ("assert = ['v > 90']", ""),
    ("peers = { over = 'g', within = '5%' }", ""),
    ("reference = [{ v = 100 }]", "--within 5%"),
];
const WHOLE: &str = r"0 100 1\n1 100 1\n";

#[test]
fn a_value_or_a_row_that_some_executions_lack_is_reported_and_misses_every_gate() {
    for (later, told, samples) in [
        (r"0 100 1\n1 nan 1\n", "v at g=1 is missing from 4 of 5 executions", "5"),
        (r"0 100 1\n", "the row at g=1 is missing from 4 of 5 executions", "1"),
    ] {
        let ran = repeated(WHOLE, later, "").pipe("run r.toml --format csv").exits(5);
        assert_eq!(
            ran.says(&format!("warning: {told}")).says("SUSPECT").column("samples"),
            ["5", samples]
        );
        for (gate, flags) in GATES {
            repeated(WHOLE, later, gate)
                .pipe(&format!("run r.toml {flags}"))
                .exits(3)
                .says("4 of 5 executions");
        }
    }
}

#[test]
fn whole_tables_and_metrics_that_no_execution_has_stay_silent() {
    for (gate, flags) in GATES {
        repeated(WHOLE, WHOLE, gate)
            .pipe(&format!("run r.toml --strict {flags}"))
            .exits(0)
            .never_says("missing");
    }
    let never = r"0 100 N/A\n1 100 N/A\n";
    repeated(never, never, GATES[0].0).pipe("run r.toml --strict").exits(0).never_says("missing");
    // The gate does not use the figure that has a gap.
    repeated(WHOLE, never, GATES[0].0)
        .pipe("run r.toml")
        .exits(5)
        .says("e at g=0 is missing from 4");
}

#[test]
fn a_rate_of_zero_in_one_execution_is_suspect() {
    repeated(r"0 0 1\n", r"0 100 1\n", "")
        .pipe("run r.toml --strict")
        .exits(3)
        .says("is 0 in 1 of 5 executions");
    repeated(r"0 0.00 1\n", r"0 0.01 1\n", "").pipe("run r.toml --strict").exits(0);
}

#[test]
fn a_figure_that_only_some_new_executions_have_is_gone() {
    let sandbox = repeated(WHOLE, r"0 100 1\n1 N/A 1\n", "");
    sandbox.sh("$PIPE run r.toml --out gaps || test $? = 5; rmdir began; $PIPE run r.toml --out whole --repeat 1");
    sandbox.pipe("compare whole gaps").exits(3).says("gone r.t g=1: v");
    sandbox.sh("cp -r gaps copy");
    sandbox.pipe("compare gaps copy").exits(0);
}

#[test]
fn a_value_that_some_pooled_lines_lack_misses_a_gate() {
    let lines = r"0 100 1\n0 nan 1\n";
    let sandbox = repeated(lines, lines, "pool = 'min'\nassert = ['v > 90']");
    sandbox
        .pipe("run r.toml")
        .exits(3)
        .says("v is missing from some of the lines that were pooled");
    sandbox.pipe("show").exits(3);
}

#[test]
fn a_reference_row_that_was_never_measured_is_reported() {
    let sandbox =
        repeated(WHOLE, WHOLE, "reference = [{ rows = [{ g = 1, v = 100 }, { g = 2, v = 100 }] }]");
    sandbox.pipe("run r.toml").exits(0).says("warning: g=2 has a reference, and was not measured");
    sandbox.pipe("show --within 5%").exits(3).says("g=2 has a reference");

    let narrowed = Sandbox::with_recipe(
        "[step.r]\nsweep.n = [1]\nrun = 'echo 100'\n[step.t]\nfrom = 'r'\nextract = '(?<v>.+)'
         reference = [{ rows = [{ n = 1, v = 100 }, { n = 2, v = 100 }] }]",
    );
    narrowed.pipe("run r.toml --within 5%").exits(0).never_says("not measured");
}

#[test]
fn a_row_that_one_host_lacks_against_a_known_good_machine_is_gone() {
    let sandbox = Sandbox::new();
    Measured::new("good", &[100.0, 100.0]).write(&sandbox, "good");
    let mut fleet = [Measured::new("n1", &[100.0, 100.0]), Measured::new("n2", &[100.0, 100.0])];
    records::write_fleet(&sandbox, "whole", &fleet, Some(0));
    sandbox.pipe("compare good whole").exits(0);
    fleet[1].rates.pop();
    records::write_fleet(&sandbox, "short", &fleet, Some(0));
    sandbox.pipe("compare good short").exits(3).says("gone bench.copy host=n2 device=1");
}

#[test]
fn a_key_that_is_only_named_hosts_hides_no_table() {
    let sandbox = Sandbox::with_recipe(
        "step.r.run = 'echo 4 1'\n[step.t]\nfrom = 'r'\nextract = '(?<hosts>4) (?<bw>1)'
         keys = ['hosts']\nassert = ['bw > 100']",
    );
    sandbox.pipe("run r.toml").exits(3).says("hosts=4: bw is 1");
}

#[test]
fn a_recipe_that_never_ran_has_not_passed() {
    let sandbox = Sandbox::new();
    sandbox.write("suite/first.toml", "step.r.run = 'false'");
    sandbox.write("suite/second.toml", "step.r.run = 'true'");
    sandbox
        .pipe("run suite --fail-fast --junit j.xml")
        .exits(1)
        .says("not run  second")
        .says("second was not measured");
}

#[test]
fn a_folder_that_measured_no_gpu_says_so_and_strict_asks_for_every_recipe() {
    let sandbox = Sandbox::new();
    sandbox.write("suite/cpu.toml", "step.r.run = 'true'");
    sandbox.pipe("run suite --strict").exits(0).never_says("GPU");
    sandbox.write(
        "suite/gpu.toml",
        "requires = ['gpu.count > 0']\nstep.r = { run = 'true', tools = ['no-such-cc'] }",
    );
    sandbox
        .pipe("run suite")
        .exits(0)
        .says("passed, but no GPU was measured")
        .says("this machine shows none");
    sandbox.amd_gpu();
    sandbox
        .pipe("run suite")
        .exits(1)
        .says("no GPU was measured: gpu left out, as")
        .says("no-such-cc");
    sandbox.pipe("run suite --strict").exits(1).says("gpu was not measured");
    assert!(hosts(&verdict_json(&sandbox, "")).ends_with(" unknown"));
}

#[test]
fn a_gate_between_hosts_says_that_one_machine_is_not_judged_by_it() {
    let sandbox = repeated(WHOLE, WHOLE, "peers = { over = 'host', within = '5%' }");
    sandbox.pipe("run r.toml").exits(0).says("its gate between hosts is not judged");
}
