//! Figures that are in doubt are measured again before they are named.

use super::verdict_json;
use crate::fleet::local_hosts;
use crate::sandbox::Sandbox;
use crate::suite::machine::{H100, Machine};

/// Each execution on a host prints the next of its `$FIGURES`, and from the last one on that one.
const RECIPE: &str = r#"
[step.other]
run = 'echo >>"$PIPE_LOCK.other"; echo 1'

[step.others]
from = "other"
extract = '(?<n>.+)'

[step.measure]
run = '''
echo >>"$PIPE_LOCK.count"; count=$(wc -l <"$PIPE_LOCK.count"); figures=(${FIGURES:-100})
figure=${figures[count - 1]:-${figures[-1]}}; [[ $figure != fail ]]; echo "v=$figure"'''

[step.figures]
from = "measure"
extract = 'v=(?<v>\S+)'
metric.v = { unit = "GB/s" }
"#;

fn fleet(figures_of_b: &str) -> Sandbox {
    let sandbox = local_hosts(RECIPE);
    sandbox.write("b.env", format!("FIGURES='{figures_of_b}'"));
    sandbox
}

#[test]
fn one_unlucky_execution_is_cleared_and_all_executions_are_in_the_record() {
    let sandbox = fleet("60 100");
    let ran =
        sandbox.pipe("run r.toml --hosts a,b,c --out out --table figures --format csv").exits(0);
    assert_eq!(ran.says("2 more executions of measure").column("samples"), ["3"; 3]);
    assert_eq!(sandbox.read("b.lock.other"), "\n");

    let samples = sandbox.pipe("show out/hosts/b --samples --table figures --format csv").exits(0);
    assert_eq!(samples.column("v"), ["60", "100", "100"]);
    assert_eq!(samples.column("execution"), ["1", "2", "3"]);
    let executions = &sandbox.json("out/hosts/b/run.json")["executions"];
    let last = executions.as_array().unwrap().last().unwrap();
    assert_eq!(
        sandbox.read(&format!("out/hosts/b/{}", last["stdout"].as_str().unwrap())),
        "v=100\n"
    );
    sandbox.sh("rm out/run.json out/hosts/*/run.json");
    assert_eq!(
        sandbox.pipe("show out --table figures --format csv").exits(0).column("samples"),
        ["3"; 3]
    );
}

#[test]
fn a_host_that_stays_slow_is_named_and_a_healthy_fleet_is_measured_once() {
    fleet("92").pipe("run r.toml --hosts a,b --out out").exits(5).says("92% of peers'");
    let ran = fleet("99").pipe("run r.toml --hosts a,b --table figures --format csv").exits(0);
    assert_eq!(ran.never_says("more executions").column("samples"), ["1"; 2]);
}

#[test]
fn a_failure_in_a_round_counts_and_a_host_that_has_failed_takes_no_part() {
    fleet("60 fail").pipe("run r.toml --hosts a,b,c").exits(1).says("measure: exit 1");
    let sandbox = fleet("60 100");
    sandbox.write("d.env", "FIGURES=fail");
    sandbox.pipe("run r.toml --hosts a,b,c,d --out out").exits(1);
    assert_eq!(super::hosts(&verdict_json(&sandbox, "out")), "a pass, b pass, c pass, d fail");
    assert_eq!(sandbox.read("d.lock.count"), "\n");
}

#[test]
fn a_step_with_a_duration_is_not_measured_again() {
    let sandbox = fleet("92");
    let ran = sandbox.pipe("run r.toml --hosts a,b --duration 1ms").exits(0);
    ran.never_says("more executions").says("perhaps by noise");
}

#[test]
fn the_gpus_of_one_machine_are_measured_again_too() {
    let machine = Machine::nvidia(3, H100);
    machine.write(
        "r.toml",
        "params.slow = 'mkdir'
         [step.r]
         per_gpu = 'in-turn'
         run = 'if [[ {{ device }} == 1 ]] && {{ slow }} $SANDBOX/once 2>&-; then echo 60; else echo 100; fi'
         [step.t]
         from = 'r'
         extract = '(?<v>.+)'
         metric.v.unit = 'GB/s'",
    );
    assert_eq!(machine.pipe("run r.toml --format csv").exits(0).column("samples"), ["3"; 3]);
    machine.pipe("run r.toml --set slow=true").exits(5).says("GPU 1");
}

#[test]
fn a_host_that_is_lost_in_a_round_does_not_pass() {
    let sandbox = fleet("60 100");
    let ran = sandbox.pipe(r#"run r.toml --hosts a,b,c --out out --prelude 'test ! -e $SANDBOX/c.lock.count -o "${PIPE_LOCK##*/}" != c.lock'"#);
    ran.exits(1).says("in measuring again: the prelude failed");
    assert_eq!(super::hosts(&verdict_json(&sandbox, "out")), "a pass, b pass, c unknown");
}

#[test]
fn a_recipe_that_sets_something_up_is_not_measured_again() {
    let sandbox = local_hosts(&format!("step.prepare.run = 'true'\n{RECIPE}"));
    sandbox.write("b.env", "FIGURES='60 100'");
    sandbox.pipe("run r.toml --hosts a,b,c").exits(5).never_says("more executions");
}

#[test]
fn a_round_runs_the_steps_that_its_step_is_after() {
    let sandbox =
        local_hosts(&RECIPE.replace("[step.measure]", "[step.measure]\nafter = ['other']"));
    sandbox.write("b.env", "FIGURES='60 100'");
    sandbox.pipe("run r.toml --hosts a,b,c").exits(0).says("2 more executions of measure");
    assert_eq!(sandbox.read("b.lock.other"), "\n\n\n");
}
