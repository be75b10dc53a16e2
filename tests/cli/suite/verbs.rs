//! Keys of a step, each by itself: `write`, `cleanup`, `together`, `retries`, `gpu.devices`, `matrix`.

mod serve;

use super::machine::{H100, Machine};
use crate::sandbox::{Sandbox, signal};

/// A table of each line `v=NUMBER` of the step `bench`.
const TABLE: &str = "\n[step.table]\nfrom = 'bench'\nextract = '^v=(?<v>\\S+)'\n";

fn with_table(recipe: &str) -> Sandbox {
    Sandbox::with_recipe(&format!("{recipe}{TABLE}"))
}

#[test]
fn write_makes_files_from_templates_and_keeps_values_as_text() {
    let sandbox = with_table(
        r#"
params.label = "plain"
[step.bench]
sweep.n = [1, 2]
write."in/put.txt" = "v={{ n * 10 }}\n{{ label }}\n"
workdir = "in"
run = "cat put.txt; cp put.txt $SANDBOX/seen"
"#,
    );
    let ran = sandbox.pipe(r#"run r.toml --format csv --set "label=it's $(a) {{ n }}" --out run"#);
    assert_eq!(ran.exits(0).column("v"), ["10", "20"]);
    assert_eq!(sandbox.read("seen"), "v=20\nit's $(a) {{ n }}\n");
    assert_eq!(sandbox.sh("cat run/work/*/in/put.txt | grep v="), "v=10\nv=20");
}

#[test]
fn write_replaces_a_file_in_the_copy_only_and_joins_a_builds_key() {
    let sandbox = with_table(
        r#"
params.n = 1
[step.src]
files = "src"
[step.made]
from = "src"
write.config = "v={{ n }}\n"
build = "cp config out"
[step.bench]
run = "cat {{ step.made.dir }}/out; grep original {{ step.src.dir }}/config"
"#,
    );
    sandbox.write("src/config", "original\n");
    assert_eq!(sandbox.pipe("run r.toml --format csv").exits(0).column("v"), ["1"]);
    let ran = sandbox.pipe("run r.toml --format csv --set n=2").exits(0).says("config");
    assert_eq!(ran.column("v"), ["2"]);
    assert_eq!(sandbox.read("src/config"), "original\n");
}

#[test]
fn write_keeps_a_script_that_it_replaces_executable() {
    let sandbox = with_table(
        "[step.src]\nfiles = 'src'\n[step.bench]\nfrom = 'src'\nrun = './go'\nwrite.go = \"#!/bin/sh\\necho v=2\\n\"",
    );
    sandbox.script("src/go", "echo v=1");
    assert_eq!(sandbox.pipe("run r.toml --format csv").exits(0).column("v"), ["2"]);
}

#[test]
fn write_stays_inside_the_folder() {
    for path in ["../out", "/out", "a/../../out", ""] {
        let sandbox =
            Sandbox::with_recipe(&format!("[step.a]\nrun = 'true'\nwrite.'{path}' = 'x'"));
        sandbox.pipe("check r.toml").exits(2);
        sandbox.pipe("run r.toml").exits(2);
    }
    let sandbox = Sandbox::with_recipe(
        "[step.src]\nbuild = 'ln -s {{ env.SANDBOX }}/mine link'\n[step.a]\nfrom = 'src'\nrun = 'true'\nwrite.'link/file' = 'x'",
    );
    sandbox.write("mine/file", "mine");
    sandbox.pipe("run r.toml").exits(1).says("link");
    assert_eq!(sandbox.read("mine/file"), "mine");
}

#[test]
fn cleanup_follows_every_execution_in_its_folder_however_it_ends() {
    let sandbox = Sandbox::with_recipe(
        r#"
[step.bench]
sweep.how = ["true", "false", "sleep 600"]
run = "echo {{ how }} > mark; {{ how | raw }}"
warmup = "{{ 1 if how == 'true' else 0 }}"
timeout = "{{ '3s' if 'sleep' in how else '10m' }}"
env.WORD = "after"
cleanup = "echo $WORD {{ how }} $(ls) >> $SANDBOX/cleaned"
"#,
    );
    sandbox.pipe("run r.toml").exits(1).says("timed out");
    let cleaned = sandbox.read("cleaned");
    let (start, last) = cleaned.trim_end().rsplit_once('\n').unwrap();
    assert_eq!(start, "after true mark\nafter true mark\nafter false mark");
    assert!(last.starts_with("after sleep 600"), "{last}");
}

#[test]
fn cleanup_runs_after_a_signal() {
    for number in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let sandbox = Sandbox::with_recipe(
            "[step.a]\nrun = 'touch $SANDBOX/started; sleep 600'\ncleanup = 'sleep 0.2; touch $SANDBOX/cleaned'",
        );
        let running = sandbox.start("run r.toml");
        sandbox.await_file("started");
        signal(running.pid(), number);
        running.wait().exits(128 + number);
        assert!(sandbox.path("cleaned").exists());
        sandbox.assert_nothing_left();
    }
}

#[test]
fn a_cleanup_that_fails_fails_the_execution() {
    let sandbox =
        with_table("[step.bench]\nrun = 'echo v=1'\ncleanup = 'echo still mounted; false'");
    let ran = sandbox.pipe("run r.toml --format csv").exits(1);
    assert_eq!(ran.says("the cleanup failed").says("still mounted").column("v"), [""]);
}

#[test]
fn a_table_reads_its_file_before_the_cleanup_removes_it() {
    let sandbox = Sandbox::with_recipe(&format!(
        "[step.bench]\nrun = 'echo v=7 > out'\ncleanup = 'rm out'{TABLE}file = 'out'"
    ));
    assert_eq!(sandbox.pipe("run r.toml --format csv").exits(0).column("v"), ["7"]);
}

#[test]
fn together_runs_one_variables_points_at_once_and_the_others_in_turn() {
    // Each waits until all three of its size have started, and prints how many have in all.
    let sandbox = with_table(
        r#"
[step.bench]
sweep.worker = [0, 1, 2]
sweep.size = [3, 6]
together = "worker"
run = """
touch $SANDBOX/started/{{ size }}.{{ worker }}
until [ $(ls $SANDBOX/started | grep -c ^{{ size }}) = 3 ]; do sleep 0.02; done
echo v=$(ls $SANDBOX/started | wc -l)
"""
timeout = "2m"
"#,
    );
    sandbox.sh("mkdir started");
    let ran = sandbox.pipe("run r.toml --format csv -j 1").exits(0);
    assert_eq!(ran.column("v"), ran.column("size"));
    assert_eq!(ran.column("worker"), ["0", "0", "1", "1", "2", "2"]);
}

#[test]
fn together_names_a_sweep_variable() {
    let sandbox =
        Sandbox::with_recipe("[step.a]\nsweep.worker = [0]\ntogether = 'workr'\nrun = 'true'");
    sandbox.pipe("check r.toml").exits(2).says("did you mean `worker`?");
}

#[test]
fn together_fails_only_the_point_that_failed() {
    let sandbox = with_table(
        "[step.bench]\nsweep.n = [1, 2, 3]\ntogether = 'n'\nrun = 'echo v={{ n }}; test {{ n }} != 2'",
    );
    assert_eq!(sandbox.pipe("run r.toml --format csv").exits(1).column("v"), ["1", "", "3"]);
}

/// Prints the number of its try, and fails the first two.
const FLAKY: &str = r#"
[step.bench]
run = "echo >> $SANDBOX/tries; n=$(wc -l < $SANDBOX/tries); echo v=$n; test $n -gt 2"
cleanup = "echo >> $SANDBOX/cleanups"
"#;

#[test]
fn retries_are_reported_and_only_the_good_try_gives_values() {
    let sandbox = with_table(&format!("{FLAKY}retries = 2\nrepeat = 2"));
    let ran = sandbox.pipe("run r.toml --samples --format csv --out run").exits(0);
    assert_eq!(ran.says("retry 1 of 2").says("retry 2 of 2").column("v"), ["3", "4"]);
    assert_eq!(sandbox.read("cleanups").len(), 4);
    assert_eq!(sandbox.sh("cat run/logs/*.stdout | sort"), "v=1\nv=2\nv=3\nv=4");
    let record = sandbox.json("run/run.json");
    let verdicts = record["executions"].as_array().unwrap().iter().map(|each| &each["verdict"]);
    assert_eq!(verdicts.collect::<Vec<_>>(), ["retried", "retried", "ok", "ok"]);
    sandbox.pipe("show run").exits(0).says("tried again after: exit 1");
}

#[test]
fn retries_run_out() {
    let sandbox = with_table(&format!("{FLAKY}retries = 1"));
    assert_eq!(sandbox.pipe("run r.toml --format csv").exits(1).column("v"), [""]);
    assert_eq!(sandbox.read("tries").len(), 2);
}

#[test]
fn output_without_rows_is_retried_and_fail_fast_waits_for_the_retry() {
    let sandbox = with_table(
        "[step.bench]\nrun = 'cd $SANDBOX; if [ -e tried ]; then echo v=1; fi; touch tried'\nretries = 1",
    );
    assert_eq!(sandbox.pipe("run r.toml --format csv --fail-fast").exits(0).column("v"), ["1"]);
}

#[test]
fn points_that_run_together_are_retried_together() {
    let sandbox = with_table(
        r#"
[step.bench]
sweep.n = [1, 2]
together = "n"
retries = 1
run = "cd $SANDBOX; echo >> {{ n }}; tries=$(wc -l < {{ n }}); echo v=$tries; test $tries -ge {{ n }}"
"#,
    );
    assert_eq!(sandbox.pipe("run r.toml --samples --format csv").exits(0).column("v"), ["2", "2"]);
}

#[test]
fn gpu_devices_gives_index_uuid_bus_id_and_numa_node() {
    let machine = Machine::nvidia(2, H100);
    machine.write("sys/bus/pci/devices/0000:10:00.0/numa_node", "-1\n");
    machine.write("sys/bus/pci/devices/0000:11:00.0/numa_node", "1\n");
    let recipe = r#"
[step.bench]
sweep.device = "{{ gpu.devices | map(attribute='index') }}"
env.NODE = "{{ gpu.devices[device].numa_node }}"
run = "echo {{ gpu.devices[device].uuid }} {{ gpu.devices[device].bus_id }} ${NODE-unknown} >> $SANDBOX/seen"
"#;
    machine.write("r.toml", recipe);
    machine.pipe("run r.toml").exits(0);
    assert_eq!(
        machine.read("seen"),
        "GPU-stand-in-0 0000:10:00.0 unknown\nGPU-stand-in-1 0000:11:00.0 1\n"
    );
}

fn matrix(layout: &str, log: &str) -> crate::sandbox::Ran {
    let sandbox = Sandbox::with_recipe(&format!(
        "[step.a]\nrun = 'true'\n[step.t]\nfrom = 'a'\nkeys = ['row', 'column']\nextract = {layout}"
    ));
    sandbox.write("log", log);
    sandbox.pipe("extract r.toml log --samples --format csv")
}

#[test]
fn a_matrix_gives_a_row_for_each_cell() {
    for (layout, log) in [
        ("{ matrix = '^ +0 +1$' }", "title\n   0  1\n0  5  N/A\n1  7  8\n\n2 9 9\n"),
        ("{ matrix = '^D' }", "D\\D  0  1\n-----\n0  5  -\n1  7  8\ntotal 20\n"),
        ("{ matrix = '^,', separator = ',' }", ",0,1\n0,5,\n1,7,8\n"),
        ("{ matrix = '^from', separator = ',' }", "from/to,0,1\n0,5,\n1,7,8\n"),
        (
            "{ matrix = 'to', separator = '|' }",
            "| to | 0 | 1 |\n|---|---|---|\n| 0 | 5 | - |\n| 1 | 7 | 8 |\n",
        ),
    ] {
        let ran = matrix(layout, log).exits(0);
        let cells = ["row", "column", "value"].map(|name| ran.column(name).join(" "));
        assert_eq!(cells, ["0 0 1 1", "0 1 0 1", "5  7 8"], "{log}");
    }
}

#[test]
fn a_matrixs_labels_can_hold_a_space() {
    let log = " SRC\\DST   CPU 00   GPU 00\n  CPU 00     1.5      2.5\n  GPU 00     3.5      4.5\n";
    let ran = matrix("{ matrix = 'SRC', separator = '  ' }", log).exits(0);
    assert_eq!(ran.column("row"), ["CPU 00", "CPU 00", "GPU 00", "GPU 00"]);
    assert_eq!(ran.column("column"), ["CPU 00", "GPU 00", "CPU 00", "GPU 00"]);
}

#[test]
fn a_matrix_row_that_lacks_a_cell_is_an_error() {
    let log = "   0  1  2\n0  1.5  2.5  3.5\n1  4.5  5.5\n2  7.5  8.5  9.5\n";
    matrix("{ matrix = '^ +0 +1' }", log).exits(1).says("log:3");
}
