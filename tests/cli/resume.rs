//! `--resume` beside changes, rivals and full disks, and limits on resources.

use crate::sandbox::{Sandbox, signal};

const TABLE: &str = r"step.t = { from = 'r', extract = '^v (?<v>\S+)' }";
/// Stops the run in its second execution.
const STOP: &str =
    "echo >>$SANDBOX/n; if [ $(wc -l <$SANDBOX/n) = 2 ]; then kill $PPID; sleep 60; fi";

/// A sandbox in whose `r.toml` the step `r` has three executions and the further `keys`.
fn recipe(command: &str, keys: &str) -> Sandbox {
    Sandbox::with_recipe(&format!(
        "{TABLE}\n[step.r]\nrepeat = 3\nrun = '{STOP}; {command}'\n{keys}"
    ))
}

#[test]
fn a_command_that_comes_out_differently_is_not_mixed_in() {
    for (command, keys) in [
        ("echo v {{ env.SIZE }}", ""),
        ("echo v ${SIZE}", ""),
        ("echo v $N", "env.N = '{{ env.SIZE }}'"),
        ("cat", "stdin = 'v {{ env.SIZE }}'"),
        ("cat in", "write.in = 'v {{ env.SIZE }}'"),
        ("cat {{ step.b.dir }}/in", "[step.b]\nbuild = 'echo v {{ env.SIZE }} >in'"),
    ] {
        let mut sandbox = recipe(command, keys);
        sandbox.set_env("SIZE", "100");
        sandbox.pipe("run r.toml --out o").exits(143);
        sandbox.set_env("SIZE", "101");
        sandbox.pipe("run --resume o").exits(2).says("now has a different command");
        sandbox.set_env("SIZE", "100");
        sandbox.pipe("run --resume o -j 3 --format csv").exits(0).shows("100,3,ok");
    }
}

#[test]
fn a_script_that_was_edited_is_noticed_also_after_a_cd() {
    for call in ["./b.sh", "bash b.sh"] {
        let sandbox = recipe(&format!("cd {{{{ recipe.dir }}}}; {call}"), "");
        sandbox.script("b.sh", "echo v 1");
        sandbox.pipe("run r.toml --out o").exits(143);
        sandbox.script("b.sh", "echo v 22");
        sandbox.pipe("run --resume o").exits(4).says("b.sh has changed");
    }
}

#[test]
fn a_new_secret_or_job_is_no_change() {
    let mut sandbox = recipe(
        "echo v 1 {{ env.A_TOKEN }} $A_TOKEN ${SLURM_STEP_ID-}",
        "env.B_TOKEN = '{{ env.A_TOKEN }}'",
    );
    sandbox.set_env("A_TOKEN", "first-token");
    sandbox.pipe("run r.toml --out o").exits(143);
    sandbox.set_env("A_TOKEN", "second-token");
    sandbox.set_env("SLURM_STEP_ID", "2");
    sandbox.pipe("run --resume o --format csv").exits(0).shows("1,3,ok");
}

#[test]
fn another_library_is_not_mixed_in() {
    let sandbox = recipe("$SANDBOX/bench", "");
    sandbox.write(
        "r.toml",
        sandbox.read("r.toml").replace("$SANDBOX/bench", "{{ recipe.dir }}/bench"),
    );
    sandbox.write(
        "bench.c",
        "#include <stdio.h>\nint f(void); int main() { printf(\"v %d\\n\", f()); }",
    );
    sandbox.sh(
        "mkdir early late; for n in 1 2; do echo \"int f() { return $n; }\" | cc -shared -fPIC -xc - -o f$n.so; done
         ln -s ../f1.so late/libf.so; cc bench.c -Llate -lf -Wl,-rpath,$PWD/early:$PWD/late -o bench",
    );
    sandbox.pipe("run r.toml --out o").exits(143);

    sandbox.sh("ln -sf ../f2.so late/libf.so");
    sandbox.pipe("run --resume o").exits(4).says("late/libf.so has changed");
    sandbox.sh("ln -sf ../f1.so late/libf.so; cp f2.so early/libf.so");
    let shadowed = sandbox.pipe("run --resume o --format csv --samples").exits(1);
    assert_eq!(shadowed.says("found in another place").column("v"), ["1"]);
    sandbox.sh("rm early/libf.so");
    sandbox.pipe("run --resume o --format csv").exits(0).shows("1,3,ok");
}

#[test]
fn what_never_started_runs_and_what_failed_stays_failed() {
    let sandbox = Sandbox::with_recipe(&format!(
        "step.r = {{ sweep.name = ['late', 'bad'], run = ['{{{{ recipe.dir }}}}/{{{{ name }}}}'] }}\n{TABLE}"
    ));
    sandbox.script("bad", "test -e $SANDBOX/late; echo v 2");
    sandbox.pipe("run r.toml --out o").exits(1);
    sandbox.script("late", "echo v 1");
    let resumed = sandbox.pipe("run --resume o --format csv").exits(1);
    assert_eq!(resumed.column("status"), ["ok", "exit 1"]);
    sandbox.pipe("show o --format csv").exits(1).prints(&resumed.stdout);
}

#[test]
fn show_agrees_with_a_resume_that_was_given_a_gate() {
    let sandbox = Sandbox::with_recipe(
        r"step.r.run = 'echo v 50'
        step.t = { from = 'r', extract = 'v (?<v>\S+)', metric.v.unit = 'GB/s', reference = [{ v = 100 }] }",
    );
    sandbox.pipe("run r.toml --out o").exits(5);
    sandbox.pipe("run --resume o --within 5%").exits(3);
    sandbox.pipe("show o").exits(3);
    sandbox.sh("rm o/run.json");
    sandbox.pipe("show o").exits(3);
}

#[test]
fn a_group_that_was_half_recorded_gives_no_point_an_execution_twice() {
    let sandbox = Sandbox::with_recipe(&format!(
        "step.r = {{ sweep.i = [1, 2], together = 'i', run = 'echo v 1' }}\n{TABLE}"
    ));
    sandbox.pipe("run r.toml --out o").exits(0);
    sandbox.sh("rm o/run.json; head -n -2 o/events.jsonl >cut; mv cut o/events.jsonl");
    assert_eq!(sandbox.pipe("run --resume o --format csv").exits(0).column("samples"), ["1", "1"]);
}

#[test]
fn events_that_could_not_be_written_are_not_lost_by_a_resume() {
    let sandbox =
        Sandbox::with_recipe(&format!("step.r = {{ repeat = 2, run = 'echo v 1' }}\n{TABLE}"));
    sandbox.pipe("run r.toml --out o").exits(0);
    sandbox.sh("head -n -2 o/events.jsonl >cut; mv cut o/events.jsonl");
    let resumed = sandbox.pipe("run --resume o --format csv").exits(0).shows("1,2,ok");
    sandbox.sh("rm o/run.json");
    sandbox.pipe("show o --format csv").exits(0).prints(&resumed.stdout);
}

#[test]
fn a_resume_that_another_has_overtaken_measures_nothing() {
    let mut sandbox = recipe("echo v 1", "");
    sandbox.script(
        "bin/nvidia-smi",
        "if [ -n \"${HOLD-}\" ]; then touch held; until [ -e go ]; do sleep .02; done; fi",
    );
    sandbox.pipe("run r.toml --out o").exits(143);
    sandbox.set_env("HOLD", "1");
    let slow = sandbox.start("run --resume o");
    sandbox.await_file("held");
    signal(slow.worker(), libc::SIGSTOP);
    sandbox.set_env("HOLD", "");
    sandbox.pipe("run --resume o").exits(0);
    sandbox.write("go", "");
    signal(slow.worker(), libc::SIGCONT);
    slow.wait().exits(2).says("another pipe has resumed");
    assert_eq!(sandbox.read("o/events.jsonl").matches(r#""verdict":"ok""#).count(), 3);
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_run_that_filled_the_disk_is_completed_once_there_is_room() {
    let sandbox = Sandbox::with_recipe(&format!(
        "step.r = {{ sweep.i = [1, 2, 3, 4, 5, 6], run = 'echo v 1' }}\n{TABLE}"
    ));
    for (small, large) in
        [("nr_inodes=16", "nr_inodes=1000"), ("size=512k", "size=20m"), ("size=24k", "size=20m")]
    {
        let rows = sandbox.sh(&format!(
            "mkdir -p m; export PIPE; unshare -m bash -ec 'mount -t tmpfs -o {small} none m
             if $PIPE run r.toml --out m/o >&2; then exit 9; fi
             mount -o remount,{large} m; $PIPE run --resume m/o --format csv'"
        ));
        assert_eq!(rows.matches(",1,1,ok").count(), 6, "{small}");
    }
}

#[test]
#[ignore = "needs root, to give the run a /tmp of its own"]
fn a_private_tmp_marks_the_executions_unless_the_lock_lies_elsewhere() {
    let sandbox = Sandbox::with_recipe(&format!("step.r.run = 'echo v 1'\n{TABLE}"));
    let run = |variables: &str| {
        sandbox.sh(&format!(
            "unshare -m bash -ec 'mount -t tmpfs none /tmp; cp r.toml /tmp; cd /tmp
             env {variables} $PIPE run r.toml --out o 2>&1; grep -c private_lock o/run.json || test $? = 1'"
        ))
    };
    let private = run("-u PIPE_LOCK");
    assert!(private.contains("PIPE_LOCK") && private.ends_with("\n1"), "{private}");
    let chosen = run("PIPE_LOCK=/tmp/lock");
    assert!(!chosen.contains("PIPE_LOCK") && chosen.ends_with("\n0"), "{chosen}");
}

const BUSY: &str = "step.b = { sweep.i = [1, 2, 3], build = 'true' }
    step.s = { serve = 'echo up; exec sleep 60', ready = 'up' }
    step.r = { after = ['s'], together = 'i', run = ['ls', '{{ step.b.dir }}'] }";

#[test]
fn low_limits_on_files_and_the_stack_give_an_error_and_no_panic() {
    let sandbox = Sandbox::with_recipe(BUSY);
    let limits = (4..30).step_by(3).map(|files| format!("--nofile={files}"));
    for limit in limits
        .chain(["--fsize=0", "--fsize=3000", "--stack=100000", "--stack=800000"].map(String::from))
    {
        let said =
            sandbox.sh(&format!("prlimit {limit} $PIPE run r.toml 2>&1 | cat || echo exit $?"));
        assert!(
            !said.contains("panicked")
                && !said.contains("overflowed")
                && !said.contains("killed by signal"),
            "{limit}: {said}"
        );
    }
}

#[test]
#[ignore = "needs root, to act as a user who has no other process"]
fn a_low_limit_on_processes_gives_an_error_and_no_panic() {
    let sandbox = Sandbox::with_recipe(BUSY);
    sandbox.sh("chmod 777 .; cp $PIPE pipe");
    for limit in 1..12 {
        let user = "setpriv --reuid 54329 --regid 54329 --clear-groups";
        let said = sandbox
            .sh(&format!("{user} prlimit --nproc={limit} ./pipe run r.toml 2>&1 || echo exit $?"));
        assert!(
            !said.contains("panicked")
                && !said.contains("overflowed")
                && !said.contains("killed by signal"),
            "{limit}: {said}"
        );
    }
}

#[test]
fn a_resumed_run_rebuilds_what_its_rebuild_had_not_reached() {
    let mut sandbox = Sandbox::with_recipe(
        "step.first.build = 'date +%s%N > v'
         step.gate = { after = ['first'], run = 'test -z \"${STOP-}\" || { touch $STOP; sleep 60; }' }
         step.second = { after = ['gate'], build = 'date +%s%N > w' }
         step.r = { after = ['second'], run = 'echo v=1' }",
    );
    sandbox.pipe("run r.toml").exits(0);
    sandbox.set_env("STOP", &format!("{}/stop", sandbox.root()));
    let running = sandbox.start("run r.toml --rebuild --out out");
    sandbox.await_file("stop");
    signal(running.pid(), libc::SIGINT);
    running.wait().says("first: built");
    sandbox.set_env("STOP", "");
    sandbox.pipe("run --resume out").exits(0).says("first: cached").says("second: built");
}
