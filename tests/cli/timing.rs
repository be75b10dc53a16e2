//! `usage`, `duration`, `--wrap`, `--verbose`, and measurements that were disturbed.

use crate::sandbox::{Ran, Sandbox, signal};

const USAGE: &str = "step.t = { from = 'r', extract = { usage = true } }";
const TABLE: &str = r"step.t = { from = 'r', extract = '^v (?<v>\S+)' }";

fn numbers(ran: &Ran, column: &str) -> Vec<f64> {
    ran.column(column).iter().map(|cell| cell.parse().unwrap()).collect()
}

fn executions(sandbox: &Sandbox, run: &str) -> Vec<serde_json::Value> {
    sandbox.json(&format!("{run}/run.json"))["executions"].as_array().unwrap().clone()
}

#[test]
fn usage_gives_a_row_for_each_execution_of_a_silent_command() {
    let sandbox =
        Sandbox::with_recipe(&format!("step.r = {{ run = 'sleep 0.05', repeat = 2 }}\n{USAGE}"));
    let ran = sandbox.pipe("run r.toml --out o --format csv --samples").exits(0);
    assert!(ran.stdout.starts_with("wall_s,user_s,system_s,peak_mib,execution,status\n"));
    assert_eq!(ran.column("execution"), ["1", "2"]);
    assert!(numbers(&ran, "wall_s").iter().all(|seconds| *seconds >= 0.05));
    sandbox.pipe("extract r.toml o --format csv --samples").exits(0).prints(&ran.stdout);
    sandbox.pipe("extract r.toml r.toml").exits(1).says("`usage` is known only for an execution");

    let metrics = &sandbox.json("o/run.json")["recipes"][0]["tables"][0]["metrics"];
    assert_eq!((&metrics[0]["unit"], &metrics[3]["unit"]), (&"s".into(), &"MiB".into()));
    assert_eq!(metrics[3]["better"], "lower");
}

#[test]
fn an_execution_starts_also_after_one_that_has_killed_the_starter() {
    let kill = "for child in $(cat /proc/$PPID/task/*/children); do \
                if grep -qa ^pipe-starter /proc/$child/cmdline; then kill -9 $child; echo v $child; fi; done; sleep 0.1";
    let sandbox =
        Sandbox::with_recipe(&format!("step.r = {{ run = '{kill}', repeat = 2 }}\n{TABLE}"));
    let starters = sandbox.pipe("run r.toml --format csv --samples").exits(0).column("v");
    assert!(starters.len() == 2 && starters[0] != starters[1], "{starters:?}");
    sandbox.assert_nothing_left();
}

#[test]
fn peak_memory_is_the_steps_own() {
    let sandbox = Sandbox::with_recipe(&format!(
        "step.r = {{ sweep.mib = [1, 64], run = 'dd if=/dev/zero of=/dev/null bs={{{{ mib }}}}M count=1' }}\n{USAGE}"
    ));
    let peaks = numbers(&sandbox.pipe("run r.toml --format csv").exits(0), "peak_mib");
    assert!((1.0..5.0).contains(&peaks[0]) && (64.0..68.0).contains(&peaks[1]), "{peaks:?}");
}

#[test]
fn usage_is_refused_for_a_container() {
    let sandbox = Sandbox::with_recipe(&format!(
        "container.c.image = 'debian'\nstep.r = {{ container = 'c', run = 'true' }}\n{USAGE}"
    ));
    sandbox.pipe("plan r.toml").exits(2).says("`usage` cannot measure `r`");
}

#[test]
fn a_step_repeats_for_its_duration_in_whole_rounds() {
    let sandbox = Sandbox::with_recipe(&format!(
        "step.r = {{ sweep.i = [1, 2], duration = '400ms', run = 'sleep 0.03; echo v 1' }}\n{TABLE}"
    ));
    let samples = numbers(&sandbox.pipe("run r.toml --out o --format csv").exits(0), "samples");
    assert_eq!(samples[0], samples[1]);
    let seconds: Vec<f64> = executions(&sandbox, "o")
        .iter()
        .map(|each| each["turn_seconds"].as_f64().unwrap())
        .collect();
    assert!(seconds.iter().sum::<f64>() >= 0.4);
    assert!(seconds[..seconds.len() - 2].iter().sum::<f64>() < 0.4);
    assert_eq!(sandbox.json("o/run.json")["recipes"][0]["tables"][0]["duration_s"], 0.4);

    sandbox.pipe("run --resume o").exits(0);
    assert_eq!(executions(&sandbox, "o").len(), seconds.len());
    let once = sandbox.pipe("run r.toml --duration 0 --format csv").exits(0);
    assert_eq!(once.column("samples"), ["1", "1"]);
}

#[test]
fn a_failure_ends_a_duration_and_repeat_is_its_least() {
    let sandbox = Sandbox::with_recipe("step.r = { repeat = 2, run = 'false' }");
    sandbox.pipe("run r.toml --duration 1h --out o").exits(1);
    assert_eq!(executions(&sandbox, "o").len(), 2);
}

#[test]
fn wrap_goes_before_measurements_alone_and_is_recorded() {
    let sandbox = Sandbox::with_recipe(&format!(
        "step.b.build = 'test -z \"${{V-}}\"'\nstep.r = {{ after = ['b'], run = 'echo v ${{V-1}} | cat' }}\n{TABLE}"
    ));
    let ran = sandbox.pipe("run r.toml --wrap 'env V=7' --out wrapped --format csv").exits(0);
    assert_eq!(ran.column("v"), ["7"]);
    assert!(
        executions(&sandbox, "wrapped")[0]["command"].as_str().unwrap().starts_with("env V=7 ")
    );
    sandbox.pipe("run r.toml --out plain").exits(0);
    sandbox.pipe("compare plain wrapped").shows("--wrap");
    sandbox.pipe("reproduce wrapped --out again");
    assert_eq!(sandbox.pipe("show again --format csv").column("v"), ["7"]);
    sandbox.pipe("run r.toml --wrap no-such-profiler").exits(4).says("no-such-profiler");
}

#[test]
fn verbose_shows_output_as_it_comes() {
    let sandbox = Sandbox::with_recipe(
        r#"step.b.build = 'echo compiling'
        step.s = { serve = 'echo up; exec sleep 100', ready = 'up' }
        step.r = { after = ['b', 's'], run = 'printf "\033[2Jfirst\n"; touch $SANDBOX/at; until test -e $SANDBOX/go; do sleep .02; done; printf last' }"#,
    );
    sandbox.sh("$PIPE run r.toml --verbose 2>err & until grep -q 'r | first' err; do kill -0 $!; sleep .02; done; touch go; wait $!");
    for line in ["b | compiling\n", "s | up\n", "r | first\n", "r | last\n"] {
        assert!(sandbox.read("err").contains(line), "{}", sandbox.read("err"));
    }
    sandbox.pipe("run r.toml").exits(0).never_says("first");
}

#[test]
fn the_cpu_affinity_is_recorded_and_compared() {
    let sandbox = Sandbox::with_recipe(&format!("step.r.run = 'echo v 1'\n{TABLE}"));
    let own = sandbox.sh("sed -n 's/^Cpus_allowed_list:\\s*//p' /proc/self/status");
    sandbox.pipe("run r.toml --out a").exits(0);
    sandbox.pipe("run r.toml --out b").exits(0);
    assert_eq!(sandbox.json("a/run.json")["cpu_affinity"], own);
    sandbox.pipe("compare a b").never_says("CPU affinity");
    sandbox.sh("sed -i 's/\"cpu_affinity\":.*/\"cpu_affinity\":\"512-515\",/' b/run.json");
    sandbox.pipe("compare a b").shows("CPU affinity").shows("512-515");
}

#[test]
fn an_execution_during_which_pipe_was_stopped_is_measured_again() {
    let sandbox = Sandbox::with_recipe(&format!(
        "step.r = {{ repeat = 2, run = 'touch $SANDBOX/at; until test -e $SANDBOX/go; do sleep .02; done; echo v 1' }}\n{TABLE}"
    ));
    let running = sandbox.start("run r.toml --out o");
    sandbox.await_file("at");
    signal(running.worker(), libc::SIGSTOP);
    signal(running.worker(), libc::SIGCONT);
    sandbox.write("go", "");
    running.wait().exits(0).says("tried again after: it was stopped or held up");
    let executions = executions(&sandbox, "o");
    assert_eq!(executions[0]["disturbances"], serde_json::json!(["paused"]));
    let verdicts = Vec::from_iter(executions.iter().map(|execution| &execution["verdict"]));
    assert_eq!(verdicts, ["retried", "ok", "ok"]);
    assert!(executions[1]["disturbances"].is_null());
}

#[test]
fn figures_that_are_paused_at_every_try_are_suspect() {
    let stop = r#"(until grep -q "^State:.T" /proc/$$/status; do sleep .01; done; kill -CONT $$) & kill -STOP $$"#;
    let sandbox =
        Sandbox::with_recipe(&format!("step.r.run = '{stop}; sleep .2; echo v 1'\n{TABLE}"));
    sandbox.pipe("run r.toml --out o --format json").shows(r#""outcome": "suspect""#);
    assert_eq!(executions(&sandbox, "o").len(), 3);
}

#[test]
fn executions_stay_in_order_of_time_when_the_clock_is_set_back() {
    let mut sandbox = Sandbox::with_recipe(&format!(
        "step.r = {{ repeat = 2, run = 'touch $SANDBOX/set-back; echo v 1' }}\n{TABLE}"
    ));
    sandbox.preload(
        r#"#define _GNU_SOURCE
        #include <sys/syscall.h>
        #include <time.h>
        #include <unistd.h>
        int clock_gettime(clockid_t clock, struct timespec *time) {
            int result = syscall(SYS_clock_gettime, clock, time);
            if (clock == CLOCK_REALTIME && !access("set-back", F_OK)) time->tv_sec -= 3600;
            return result;
        }"#,
    );
    sandbox.pipe("run r.toml --out o").exits(0);
    let time =
        |value: &serde_json::Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let (run, executions) = (sandbox.json("o/run.json"), executions(&sandbox, "o"));
    assert!(time(&run["ended"]) < time(&run["started"]), "the clock was set back");
    assert!(time(&executions[0]["started"]) < time(&executions[1]["started"]));
}

#[test]
fn a_step_that_has_a_warmup_is_told_to_raise_it() {
    let sandbox = Sandbox::with_recipe(&format!(
        "step.r.warmup = 1\nstep.r.repeat = 4
         step.r.run = 'echo >>$SANDBOX/n; echo v $(($(wc -l <$SANDBOX/n) == 2 ? 30 : 100))'\n{TABLE}"
    ));
    sandbox.pipe("run r.toml").says("a higher `warmup`").never_says("warmup = 1");
}

#[test]
fn a_comparison_says_when_its_sides_did_not_take_turns() {
    let sweep = "sweep.side = ['a', 'b']";
    for (of_service, of_run) in [(sweep, "env = {}"), ("env = {}", sweep)] {
        let sandbox = Sandbox::with_recipe(&format!(
            "step.s = {{ {of_service}, serve = 'echo up; exec sleep 60', ready = 'up' }}
             step.r = {{ {of_run}, after = ['s'], repeat = 2, run = 'echo v 1' }}\n{TABLE}"
        ));
        sandbox.pipe("run r.toml --out o").exits(0);
        let ran = sandbox.pipe("compare o --by side").exits(0);
        assert_eq!((ran.stdout + &ran.stderr).contains("did not take turns"), of_service == sweep);
    }
}

#[test]
fn an_execution_whose_step_was_stopped_is_marked() {
    let sandbox = Sandbox::with_recipe(
        r#"step.r.run = '(until grep -q "^State:.T" /proc/$$/status; do sleep .01; done; kill -CONT $$) & kill -STOP $$; sleep .2'"#,
    );
    sandbox.pipe("run r.toml").exits(0).says("the step was stopped");
}
