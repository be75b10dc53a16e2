//! Run steps: their order, their verdicts, and what the record keeps of them.

use crate::sandbox::Sandbox;

const TABLE: &str = "\n[step.t]\nfrom = 'r'\nextract = '^v=(?<v>\\S+)'\n";

#[test]
fn no_kind_of_failure_passes() {
    for (step, cause) in [
        ("run = 'echo v=1; exit 7'", "exit 7"),
        ("run = 'echo v=1; false | true'", "exit 1"),
        ("run = 'echo v=1; x=$(false; echo); true'", "exit 1"),
        ("run = 'echo v=1; echo $NO_SUCH_VARIABLE'", "exit 1"),
        ("run = 'echo v=1; kill -SEGV $$'", "SIGSEGV"),
        ("run = 'echo v=1; sleep 600'\ntimeout = 0.3", "timed out"),
        ("run = 'echo v=1'\nexpect = ['^passed']", "lacks the expected"),
        ("run = 'echo v=1; echo ERROR >&2'\nreject = ['ERROR']", "rejected"),
        ("run = 'echo v=1'\ncleanup = 'false'", "cleanup failed"),
        ("run = 'echo w=1'", "no rows"),
        ("run = 'echo v=nan'", "no row has a value"),
        ("run = 'echo v=fast'", "not a number"),
        ("run = 'echo v=1; echo v=2'", "two rows"),
        ("run = ['no-such-program']", "no-such-program"),
    ] {
        let sandbox = Sandbox::with_recipe(&format!("[step.r]\n{step}{TABLE}"));
        let ran = sandbox.pipe("run r.toml --format csv").exits(1).says(cause);
        assert_eq!(
            (ran.column("v"), ran.column("samples")),
            (vec![String::new()], vec!["0".to_owned()]),
            "{step}"
        );
        sandbox.pipe("show").exits(1);
    }
}

#[test]
fn a_failure_shows_its_command_the_end_of_its_log_and_the_logs_path() {
    let sandbox = Sandbox::with_recipe("[step.b]\nbuild = 'seq 500 599; exit 3'");
    let ran = sandbox.pipe("run r.toml --out one").exits(1);
    ran.says("command: seq 500 599; exit 3")
        .says("│ 599")
        .never_says("│ 501")
        .says("one/logs/r.b.log");
    sandbox.pipe("logs one").exits(0).shows("r.b.log");
}

#[test]
fn after_a_failure_all_that_does_not_depend_on_it_still_runs() {
    let sandbox = Sandbox::with_recipe(&format!(
        "[step.b]\nsweep.n = [1, 2, 3]\nbuild = 'test {{{{ n }}}} != 2; echo v={{{{ n }}}} > out'
         [step.r]\nrun = 'cat {{{{ step.b.dir }}}}/out'{TABLE}"
    ));
    let ran = sandbox.pipe("run r.toml --format csv").exits(1);
    assert_eq!(ran.column("v"), ["1", "", "3"]);
    assert!(ran.column("status")[1].contains("`b[n=2]` failed"));
    let ran = sandbox.pipe("run r.toml --format csv --fail-fast").exits(1);
    assert_eq!(ran.column("v"), ["", "", ""]);
}

#[test]
fn repeats_go_round_the_points_and_warm_ups_give_no_rows() {
    let sandbox = Sandbox::with_recipe(&format!(
        "[step.r]\nsweep.p = ['A', 'B']\nwarmup = 1\nrepeat = 3
         run = 'echo {{{{ p }}}} >> $SANDBOX/order; echo v=$(wc -l < $SANDBOX/order)'{TABLE}
         metric.v = {{ stats = ['min', 'max', 'mean'] }}"
    ));
    sandbox
        .pipe("run r.toml --format csv")
        .exits(0)
        .prints("p,v_min,v_max,v_mean,samples,status\nA,3,7,5,3,ok\nB,4,8,6,3,ok\n");
    assert_eq!(sandbox.read("order"), "A\nB\n".repeat(4));
    assert_eq!(
        sandbox.pipe("show --samples --format csv").exits(0).column("v"),
        ["3", "4", "5", "6", "7", "8"]
    );
}

#[test]
fn a_pause_falls_between_executions() {
    let sandbox = Sandbox::with_recipe(
        "[step.r]\nrun = 'date +%s.%N >> $SANDBOX/times'\nrepeat = 2\npause = '300ms'",
    );
    let ran = sandbox.pipe("run r.toml").exits(0);
    assert_eq!(ran.stderr.matches("pausing").count(), 1);
    let times: Vec<f64> = sandbox.read("times").lines().map(|time| time.parse().unwrap()).collect();
    assert!(times[1] - times[0] >= 0.3);
}

#[test]
fn each_execution_has_a_private_copy_and_what_it_writes_stays_with_the_run() {
    let sandbox = Sandbox::with_recipe(&format!(
        "[step.b]\nbuild = 'echo 1 > count; echo same > other'
         [step.r]\nfrom = 'b'\nrepeat = 2\nrun = 'echo 1 >> count; echo v=$(wc -l < count)'{TABLE}"
    ));
    assert_eq!(
        sandbox.pipe("run r.toml --out one --samples --format csv").exits(0).column("v"),
        ["2", "2"]
    );
    assert_eq!(sandbox.sh("cd one/work; find . -type f | sort"), "./r.r.1/count\n./r.r.2/count");
    sandbox.pipe("run r.toml").exits(0).says("b: cached");
}

#[test]
fn input_is_empty_unless_given_and_numbers_are_in_the_c_locale() {
    let mut sandbox = Sandbox::with_recipe(
        "[env]\nA = 'all'\nB = 'all'
         [step.one]\nrun = 'cat; echo $A $B $LC_NUMERIC ${LC_ALL-unset} $OWN > $SANDBOX/env'\nenv.B = 'own'
         [step.two]\nrun = 'cat > $SANDBOX/input'\nstdin = 'n={{ 1 + 1 }}'",
    );
    sandbox.set_env("LC_ALL", "C.UTF-8");
    sandbox.set_env("OWN", "callers");
    sandbox.sh("echo typed | $PIPE run r.toml --out one");
    assert_eq!(sandbox.read("one/logs/r.one.1.stdout"), "");
    assert_eq!(sandbox.read("env"), "all own C unset callers\n");
    assert_eq!(sandbox.read("input"), "n=2");
}

#[test]
fn independent_builds_run_side_by_side_within_j() {
    let sandbox = Sandbox::with_recipe(
        "[step.b]\nsweep.n = [1, 2]\npass_env = ['SANDBOX']\ntimeout = 60
         build = 'touch $SANDBOX/{{ n }}; until test -e $SANDBOX/{{ 3 - n }}; do sleep 0.01; done'",
    );
    sandbox.pipe("run r.toml -j2").exits(0);
    sandbox.write(
        "r.toml",
        "[step.b]\nsweep.n = [1, 2, 3]\npass_env = ['SANDBOX']
         build = ': {{ n }}; mkdir $SANDBOX/busy; sleep 0.1; rmdir $SANDBOX/busy'",
    );
    sandbox.pipe("run r.toml -j1").exits(0);
}

#[test]
fn only_runs_a_step_with_what_it_needs() {
    let sandbox = Sandbox::with_recipe(&format!(
        "[step.b]\nbuild = 'echo v=5 > out'\n[step.other]\nrun = 'false'
         [step.r]\nrun = 'cat {{{{ step.b.dir }}}}/out'{TABLE}"
    ));
    sandbox
        .pipe("run r.toml --only r --repeat 2 --format csv")
        .exits(0)
        .prints("v,samples,status\n5,2,ok\n");
    sandbox.pipe("run r.toml --only othr").exits(2).says("`other`");
}

#[test]
fn the_record_holds_the_evidence_for_each_number() {
    let mut sandbox = Sandbox::with_recipe(&format!(
        "include = ['part.toml']\n[params]\nn = 1
         [step.src]\nclone = 'repo'\n[step.data]\nfiles = 'data.txt'
         [step.b]\nfrom = 'src'\nbuild = 'cc main.c -o main'\noutputs = ['main']
         [step.r]\nrun = '{{{{ step.b.dir }}}}/main {{{{ step.data.dir }}}}'\nrecord.version = 'version (\\S+)'{TABLE}"
    ));
    sandbox.write("part.toml", "[params]\nother = 2");
    sandbox.write("data.txt", "data");
    sandbox.write(
        "repo/main.c",
        "#include <stdio.h>\nint main(void) { puts(\"version 9.1\\nv=1.5\"); }",
    );
    let commit = sandbox.commit("repo");
    sandbox.set_env("NCCL_DEBUG", "WARN");
    sandbox.pipe("run r.toml --set n=3 --out one").exits(0);

    let run = sandbox.json("one/run.json");
    assert_eq!(run["format"], 1);
    assert_eq!(run["recipes"][0]["params"]["n"], 3);
    assert_eq!(run["facts"]["gpu.vendor"], "none");
    assert_eq!(run["variables"]["NCCL_DEBUG"], "WARN");
    assert!(run["sources"].as_array().unwrap().iter().any(|source| source["commit"] == commit));
    assert!(
        run["tools"][0]["name"] == "cc" && run["tools"][0]["version"].as_str().unwrap().len() > 5
    );
    let program = &run["programs"][0];
    assert!(
        sandbox
            .sh(&format!("sha256sum {}", program["path"]))
            .starts_with(program["sha256"].as_str().unwrap())
    );
    assert!(program["libraries"].to_string().contains("libc"));
    let execution = &run["executions"][0];
    assert_eq!(
        (&execution["verdict"], &execution["recorded"]["version"]),
        (&"ok".into(), &"9.1".into())
    );
    assert!(
        execution["peak_memory_kib"].as_u64() > Some(0)
            && execution["seconds"].as_f64() > Some(0.0)
    );
    assert_eq!(sandbox.read("one/r.t.csv"), "v,samples,status\n1.5,1,ok\n");
    assert_eq!(sandbox.read("one/r.t.samples.csv"), "v,execution,status\n1.5,1,ok\n");
    assert_eq!(sandbox.sh("ls one/recipes/r"), "data.txt\npart.toml\nr.toml");

    sandbox.pipe("run r.toml --out one").exits(2).says("never written over");
    sandbox.sh("rm one/run.json");
    sandbox.pipe("show one --format csv").exits(0).prints("v,samples,status\n1.5,1,ok\n");
}

#[test]
fn runs_lists_each_record_and_show_takes_the_latest() {
    let sandbox = Sandbox::with_recipe(&format!(
        "[params]\nn = 1\n[step.r]\nrun = 'echo v={{{{ n }}}}'{TABLE}"
    ));
    sandbox.pipe("show").exits(2).says("there is no run");
    for n in 1..=3 {
        sandbox.pipe(&format!("run r.toml --set n={n}")).exits(0);
    }
    let names = sandbox.pipe("runs --format csv").exits(0).column("run");
    assert_eq!(names.len(), 3);
    assert_eq!(sandbox.pipe("show --format csv").column("v"), ["3"]);
    assert_eq!(sandbox.pipe(&format!("show {} --format csv", names[1])).column("v"), ["2"]);
    sandbox.pipe("logs latest r").exits(0).shows("v=3");
}

#[test]
fn a_wait_that_would_hide_a_failed_job_is_refused() {
    let recipe = |wait| {
        Sandbox::with_recipe(&format!(
            "step.a.run = '''echo v=1 & a=$!; (exit 7) & b=$!\n{wait}'''
             step.t = {{ from = 'a', extract = 'v=(?<v>.)' }}"
        ))
    };
    for wait in ["wait", "wait; date", "wait # all", "wait $b $a", "wait $(jobs -p)\n"] {
        recipe(wait).pipe("run r.toml").exits(2).says("r.toml:2:");
    }
    for (wait, exit) in
        [("wait $a; wait \"$b\"", 1), ("wait || true", 0), ("wait $a; echo wait", 0)]
    {
        recipe(wait).pipe("run r.toml").exits(exit);
    }
}
