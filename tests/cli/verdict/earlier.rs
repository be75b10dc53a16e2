//! `--baseline` and `--retest`, and a figure that sinks.

use serde_json::json;

use super::{hosts, verdict_json};
use crate::fleet::{FIGURES, local_hosts};
use crate::records::{self, Measured};
use crate::sandbox::Sandbox;

#[test]
fn a_baseline_is_the_median_of_the_passing_hosts_of_each_gpu_model() {
    let sandbox = Sandbox::new();
    let mut fleet = records::hosts_at(&[100.0, 102.0, 104.0, 20.0, 150.0]);
    fleet[4].gpu_model = "NVIDIA H200";
    records::write_fleet(&sandbox, "good", &fleet, Some(0));
    let judged = |model, rate: f64, exit| {
        Measured { gpu_model: model, ..Measured::new("new", &[rate]) }.write(&sandbox, "new");
        sandbox.pipe("show new --baseline good").exits(exit)
    };
    judged("NVIDIA H100", 101.0, 0).says("PASS").says("the median of 3 hosts in good");
    judged("NVIDIA H200", 101.0, 5).says("SUSPECT").says("of the reference 150.0 GB/s");
    judged("NVIDIA B200", 101.0, 1).says("UNKNOWN").says("the baseline good is not used here");
    sandbox.pipe("show new --baseline good --within 5%").exits(3).says("failed a gate");
    judged("NVIDIA H100", 90.0, 5).says("SUSPECT").says("of the reference 102.0 GB/s");
    sandbox.pipe("show new --baseline good --within 5%").exits(3);
    sandbox.pipe("show new --baseline good --within 15%").exits(0).says("PASS");
}

#[test]
fn a_gpu_that_the_baseline_has_is_missed_and_a_bad_run_is_no_baseline() {
    let sandbox = Sandbox::new();
    Measured::new("good", &[100.0, 100.0]).write(&sandbox, "good");
    Measured::new("short", &[100.0]).write(&sandbox, "short");
    sandbox
        .pipe("show short --baseline good")
        .exits(1)
        .says("device=1 has a reference, and was not measured");
    Measured { failure: Some("exit 1"), exit: Some(1), ..Measured::new("bad", &[1.0]) }
        .write(&sandbox, "bad");
    sandbox.pipe("show good --baseline bad").exits(2).says("none of its hosts passed");
}

#[test]
fn a_record_keeps_its_baseline_and_a_uniformly_slow_fleet_misses_it() {
    let mut sandbox = local_hosts(FIGURES);
    sandbox.pipe("run r.toml --hosts a,b --out good").exits(0);
    sandbox.write("r.toml", FIGURES.replace("GB/s", "MB/s"));
    sandbox.set_env("FIGURE", "80000");
    sandbox
        .pipe("run r.toml --hosts c,d --baseline good --strict --out new")
        .exits(3)
        .says("80% of the reference");
    sandbox.sh("rm -r good");
    sandbox.pipe("show new --bad-hosts").exits(3).prints("c\nd\n");
}

#[test]
fn a_retest_runs_only_the_bad_hosts_and_keeps_the_others_results() {
    let recipe = FIGURES.replace("run = '", "run = 'echo {{ word }} $MARK >>\"$PIPE_LOCK.ran\"; ");
    let sandbox = local_hosts(&format!("params.word = 'none'\n{recipe}"));
    sandbox.write("n2.env", "FIGURE=50");
    sandbox.write("n4.env", "exit 255");
    let flags = "--hosts 'n[1-5]' --set word=given --prelude 'export MARK=prepared' --strict";
    sandbox.pipe(&format!("run r.toml {flags} --out first")).exits(1);
    sandbox.sh("rm n2.env n4.env");

    sandbox
        .pipe("run --retest first --hosts n2 --out second")
        .exits(1)
        .says("1 tested again, 4 from earlier runs");
    assert_eq!(
        hosts(&verdict_json(&sandbox, "second")),
        "n1 pass, n2 pass, n3 pass, n4 unknown, n5 pass"
    );
    let ran = sandbox
        .pipe("run --retest second --out third --format csv")
        .exits(0)
        .says("all 5 hosts passed");
    assert_eq!(
        ran.says("the rows of n[1,3,5] are from the earlier run first").column("v"),
        ["100"; 5]
    );
    let runs = ["n1", "n2", "n4"].map(|host| sandbox.read(&format!("{host}.lock.ran")));
    assert_eq!(runs, [3, 4, 1].map(|executions| "given prepared\n".repeat(executions)));

    sandbox.sh("rm -r first second");
    let document = verdict_json(&sandbox, "third");
    let origins =
        document["hosts"].as_array().unwrap().iter().map(|host| host["earlier_run"].clone());
    assert_eq!(json!(Vec::from_iter(origins)), json!(["first", "second", "first", null, "first"]));
    sandbox.pipe("run --retest third").exits(0).says("so none is tested again");
}

#[test]
fn a_retest_refuses_other_recipes_and_params_and_fails_a_host_that_is_still_bad() {
    let sandbox = local_hosts(&format!("params.n = 1\n{FIGURES}"));
    sandbox.write("c.env", "FIGURE=50");
    sandbox.pipe("run r.toml --hosts a,b,c --within 5% --out first").exits(3);
    sandbox.pipe("run --retest first").exits(3).says("50% of peers'");
    sandbox.pipe("run --retest first --set n=2").exits(2).says("its --set differs");
    sandbox
        .pipe("run --retest first --hosts a")
        .exits(2)
        .says("none of the hosts that did not pass: c");
    sandbox.pipe("run --retest first --no-telemetry").exits(2).says("its --no-telemetry differs");
    sandbox.sh("echo '# edited' >>r.toml");
    sandbox.pipe("run --retest first").exits(2).says("the recipe r has changed");
}

/// One GPU that has run for 100 executions of 6 s, each with the rate that `shape` gives its number.
fn burned(shape: fn(u32) -> f64) -> Sandbox {
    let mut run = Measured { repeat: 100, ..Measured::new("solo", &[100.0]) }.json();
    run["recipes"][0]["tables"][0]["duration_s"] = json!(600);
    for number in 0..100 {
        let execution = &mut run["executions"][number as usize];
        execution["started"] =
            json!(format!("2026-01-05T12:{:02}:{:02}Z", number / 10, number % 10 * 6));
        execution["seconds"] = json!(6);
        execution["rows"]["copy"][0]["values"] = json!([1e5 / shape(number), shape(number)]);
    }
    let sandbox = Sandbox::new();
    records::write(&sandbox, "run", &run);
    sandbox
}

#[test]
fn a_figure_that_sinks_and_stays_down_is_suspect_and_settling_is_not() {
    let sandbox = burned(|number| if number < 60 { 100.0 } else { 91.0 });
    sandbox
        .pipe("show run")
        .exits(5)
        .says("SUSPECT")
        .says("rate fell 9% in 10m 00s, from 100.0 GB/s to 91.00 GB/s");
    sandbox.pipe("report run -o -").exits(0).shows("rate during the run");
    burned(|number| if number < 9 { 130.0 } else { 100.0 }).pipe("show run --strict").exits(0);
}
