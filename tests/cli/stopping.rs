//! However a run ends, finished results stay and no process does.

use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM};

use crate::sandbox::{Sandbox, repository, signal};

/// The third point starts a family of processes that are hard to end, and waits until `go` exists.
const STUBBORN: &str = r#"
[params]
limit = 0
other = 0
[step.r]
sweep.n = [1, 2, 3, 4]
timeout = "{{ limit if n == 3 else 0 }}"
run = '''
echo {{ n }} >> $SANDBOX/ran
if test {{ n }} = 3 -a ! -e $SANDBOX/go; then
    (trap '' TERM INT HUP; sleep 600) &
    setsid env -i SANDBOX=$SANDBOX bash -c 'sleep 600 & sleep 600' &
    touch $SANDBOX/started
    sleep 600
fi
echo v={{ n }}0
'''
cleanup = "echo {{ n }} >> $SANDBOX/cleaned"
[step.t]
from = "r"
extract = 'v=(?<v>\d+)'
"#;

/// Sends a signal midway, to the process that the user started or to its worker.
fn stopped(number: i32, to_worker: bool) -> Sandbox {
    let sandbox = Sandbox::with_recipe(STUBBORN);
    let run = sandbox.start("run r.toml --out one");
    sandbox.await_file("started");
    signal(if to_worker { run.worker() } else { run.pid() }, number);
    run.wait().exits(if number == SIGKILL && !to_worker { -SIGKILL } else { 128 + number });
    sandbox.assert_nothing_left();
    sandbox
}

#[test]
fn every_signal_leaves_no_process_keeps_the_rows_and_can_be_resumed() {
    for (number, to_worker) in
        [(SIGINT, false), (SIGTERM, false), (SIGHUP, false), (SIGKILL, false), (SIGKILL, true)]
    {
        let sandbox = stopped(number, to_worker);
        assert_eq!(sandbox.read("cleaned"), if to_worker { "1\n2\n" } else { "1\n2\n3\n" });
        let shown = sandbox.pipe("show one --format csv").says("incomplete");
        assert_ne!(shown.code, 0);
        assert_eq!(shown.column("v"), ["10", "20", "", ""]);

        sandbox.write("go", "");
        let resumed = sandbox.pipe("run --resume one --format csv").exits(0);
        assert_eq!(resumed.column("v"), ["10", "20", "30", "40"]);
        assert_eq!(sandbox.read("ran"), "1\n2\n3\n3\n4\n");
        sandbox.pipe("show one").exits(0).never_says("incomplete");
    }
}

#[test]
fn a_timeout_ends_the_whole_family_and_the_run_goes_on() {
    let sandbox = Sandbox::with_recipe(STUBBORN);
    let ran =
        sandbox.pipe("run r.toml --set limit=2 --format csv").exits(1).says("timed out after 2");
    assert_eq!(ran.column("v"), ["10", "20", "", "40"]);
    assert_eq!(sandbox.processes(), []);
}

#[test]
fn resume_refuses_another_recipe_or_machine() {
    let mut sandbox = stopped(SIGINT, false);
    sandbox.write("go", "");
    sandbox.pipe("run --resume one --set other=1").exits(2).says("the param `other` differs");
    sandbox.sh("cp r.toml old; sed -i s/v={{/v=1{{/ r.toml");
    sandbox.pipe("run --resume one").exits(2).says("r.toml was edited");
    sandbox.sh("cp old r.toml");
    sandbox.script(
        "bin/nvidia-smi",
        "[[ $1 != *compute_cap* ]] || echo '0, GPU-a, 00000000:01:00.0, 8.0, 1, 550, A100'",
    );
    sandbox.pipe("run --resume one").exits(4).says("the machine has changed").says("gpu.count");
    sandbox.script("bin/nvidia-smi", "");
    sandbox.set_env("OMP_NUM_THREADS", "3");
    sandbox.pipe("run --resume one").exits(4).says("$OMP_NUM_THREADS differs");
    assert_eq!(sandbox.read("ran"), "1\n2\n3\n");
}

#[test]
fn a_background_process_that_holds_the_output_neither_hangs_the_run_nor_outlives_its_step() {
    let sandbox = Sandbox::with_recipe(
        "[step.one]\nrun = 'setsid sleep 600 & echo $! > $SANDBOX/pid; yes >&2 &'
         [step.two]\nafter = ['one']\nrun = 'test ! -e /proc/$(cat $SANDBOX/pid)'",
    );
    sandbox.pipe("run r.toml").exits(0);
    assert_eq!(sandbox.processes(), []);
}

#[test]
fn kills_at_random_moments_leave_nothing_half_made() {
    let sandbox = Sandbox::new();
    let said = sandbox.sh(&format!("{} $PIPE 12 1", repository("scripts/kill-at-random")));
    assert!(said.contains("12 kills, no fault"), "{said}");
    sandbox.assert_nothing_left();
}

/// A run into `one` that is killed when it has made a file whose path has `part`, but not filled it.
fn killed_before_filling(part: &str) -> Sandbox {
    let mut sandbox = Sandbox::with_recipe(
        "[step.s]\nfiles = 'data'\n[step.r]\nrun = 'cat {{ step.s.dir }}/value'
         [step.t]\nfrom = 'r'\nextract = 'v=(?<v>.)'",
    );
    sandbox.write("data/value", "v=7\n");
    sandbox.preload(
        r#"#define _GNU_SOURCE
        #include <signal.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        static int has(int fd, const char *part) {
            char link[32], path[4096] = {0};
            sprintf(link, "/proc/self/fd/%d", fd);
            return part && readlink(link, path, sizeof path - 1) > 0 && strstr(path, part);
        }
        ssize_t write(int fd, const void *bytes, size_t count) {
            if (has(fd, "/one/") && has(fd, getenv("DIE_AT"))) raise(SIGKILL);
            return syscall(SYS_write, fd, bytes, count);
        }
        ssize_t copy_file_range(int from, off64_t *a, int to, off64_t *b, size_t count, unsigned flags) {
            if (has(to, "/one/") && has(from, getenv("DIE_AT"))) raise(SIGKILL);
            return syscall(SYS_copy_file_range, from, a, to, b, count, flags);
        }"#,
    );
    sandbox.sh(&format!("if DIE_AT={part} $PIPE run r.toml --out one; then exit 1; fi"));
    sandbox
}

#[test]
fn a_kill_before_the_first_event_leaves_no_record() {
    killed_before_filling(".draft").pipe("show one").exits(2).says("is not a run's record");
}

#[test]
fn a_resumed_run_completes_the_copies_of_its_recipe_and_files() {
    for part in ["r.toml", "value"] {
        let sandbox = killed_before_filling(part);
        assert_eq!(sandbox.pipe("run --resume one --format csv").exits(0).column("v"), ["7"]);
        sandbox.sh("cmp r.toml one/recipes/r/r.toml && diff -r data one/recipes/r/data");
    }
}

#[test]
fn a_signal_during_a_cleanup_neither_ends_it_nor_erases_the_failure() {
    let sandbox = Sandbox::with_recipe(
        "[step.r]\nrun = 'test -e $SANDBOX/started'
         cleanup = 'cd $SANDBOX; touch started; until test -e go; do sleep 0.02; done; touch done'",
    );
    let run = sandbox.start("run r.toml --out one");
    sandbox.await_file("started");
    signal(run.pid(), SIGINT);
    std::thread::sleep(std::time::Duration::from_millis(300));
    sandbox.write("go", "");
    run.wait().exits(130);
    assert!(sandbox.path("done").exists());
    sandbox.pipe("run --resume one").exits(1).says("r: exit 1");
}

#[test]
fn resume_does_not_mix_two_builds_scripts_or_settings() {
    let mut sandbox = Sandbox::with_recipe(
        "params.sort_key = 'uint32'
         [step.b]\nbuild = 'true'\ninputs = ['data']\npass_env = ['FLAVOUR']
         [step.r]\nafter = ['b']\nsweep.n = [1, 2]\nrun = 'sh {{ recipe.dir }}/bench.sh {{ n }}'",
    );
    let script = "cd $SANDBOX; test $1 = 1 -o -e started || { touch started; sleep 600; }";
    sandbox.write("bench.sh", script);
    sandbox.write("data", "1");
    let run = sandbox.start("run r.toml --out one --set sort_key=uint64");
    sandbox.await_file("started");
    signal(run.pid(), SIGINT);
    run.wait().exits(130);

    sandbox.pipe("run --resume one --set sort_key=uint16").exits(2).says("`sort_key` differs");
    for (file, original) in [("data", "1"), ("bench.sh", script)] {
        sandbox.write(file, "true");
        sandbox.pipe("run --resume one").exits(4).says(file);
        sandbox.write(file, original);
    }
    for name in ["CFLAGS", "FLAVOUR"] {
        let said = sandbox.sh(&format!("! {name}=x $PIPE run --resume one 2>&1"));
        assert!(said.contains(&format!("${name} differs")), "{said}");
    }
    sandbox.pipe("run --resume one").exits(0);

    sandbox.write("data", "2");
    sandbox.set_env("CFLAGS", "-O3");
    sandbox.sh("printf '\n[step.t]\nfrom = \"r\"\nextract = \"(?<v>.)\"' >> r.toml");
    sandbox.write("bench.sh", "echo 1");
    sandbox.pipe("run r.toml --out two").exits(0);
    sandbox.pipe("compare one two").shows("$CFLAGS of builds").shows("input data of b");
}
