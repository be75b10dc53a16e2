//! `pipe history`, and the how-to pages on pull requests and nightly runs.

mod fleets;

use serde_json::{Value, json};

use crate::manual::{blocks, page, section};
use crate::sandbox::Sandbox;

/// Row `a` has the figure in the file `speed`, and `b` never changes.
const RECIPE: &str = "name = 'copy'
params.mode = 'plain'
[step.r]
run = 'speed=$(cat $SANDBOX/speed); test $speed != fail; echo a $speed; echo b 50'
[step.t]
from = 'r'
extract = '^(?<op>\\w) (?<bw>\\S+)'
keys = ['op']
metric.bw.unit = 'GB/s'";

struct Nights {
    sandbox: Sandbox,
    count: usize,
}

impl Nights {
    fn new() -> Nights {
        Nights { sandbox: Sandbox::with_recipe(RECIPE), count: 0 }
    }

    /// A run for each of the speeds, named `n1`, `n2` and so on.
    fn run(&mut self, speeds: &str, flags: &str) {
        for speed in speeds.split(' ') {
            self.count += 1;
            self.sandbox.write("speed", speed);
            let ran = self
                .sandbox
                .pipe(&format!("run r.toml --no-telemetry --out results/n{} {flags}", self.count));
            ran.exits(if speed == "fail" { 1 } else { 0 });
        }
    }

    #[track_caller]
    fn json(&self, flags: &str, exit: i32) -> Value {
        let ran = self.sandbox.pipe(&format!("history --format json {flags}")).exits(exit);
        serde_json::from_str(&ran.stdout).unwrap()
    }
}

const STEADY: &str = "100 101 99.5 100.5 99 100";

#[test]
fn a_history_whose_latest_run_failed_does_not_pass() {
    let mut nights = Nights::new();
    nights.run(&format!("{STEADY} fail"), "");
    assert_eq!(nights.json("", 1)["outcome"], "fail");
    nights.run("100", "");
    assert_eq!(nights.json("", 0)["outcome"], "pass");
}

#[test]
fn a_step_is_placed_and_explained_and_counts_until_it_is_accepted_or_undone() {
    let mut nights = Nights::new();
    nights.run(&format!("{STEADY} fail"), "--fact host.name=old");
    nights.run("90 90.5 89.5", "--fact host.name=new");
    let changes = &nights.json("", 3)["changes"];
    assert_eq!(changes.as_array().unwrap().len(), 1);
    let change = &changes[0];
    assert_eq!([&change["run"], &change["table"], &change["metric"]], ["n8", "copy.t", "bw"]);
    assert_eq!(change["keys"], json!({ "op": "a" }));
    assert!((change["change"].as_f64().unwrap() + 0.1).abs() < 0.001);

    let ran = nights.sandbox.pipe("history r.toml").exits(3).says("--since n8");
    ran.shows("▆▇▆▇▆▆·▂▃▂").shows("Step at n8").shows("host.name went from old to new");
    nights.sandbox.pipe("history copy --format markdown").exits(3).shows("**FAIL**");
    nights.sandbox.pipe("history --since n8").exits(0);
    nights.sandbox.pipe("history --within 15%").exits(0);

    let page = nights.sandbox.sh("$PIPE report results/* -o -");
    assert!(page.contains("<strong>FAIL</strong> 1 of 2 figures is worse"));
    assert!(page.contains("1. Step at n8") && page.contains("<li>host.name went from old to new"));

    nights.run("100 100.5 99.5", "--fact host.name=new");
    assert_eq!(nights.json("", 0)["changes"][1]["verdict"], "better");
    nights.sandbox.pipe("history").shows("since recovered");
}

#[test]
fn a_steady_history_is_silent_and_one_wild_run_is_no_change() {
    let mut nights = Nights::new();
    nights.run("100 101", "");
    nights.sandbox.pipe("history").exits(0).says("it takes 5 runs");
    nights.run(STEADY, "");
    nights.sandbox.pipe("history").exits(0).says("PASS").never_says("warning").never_says("Step");
    nights.run("60", "");
    nights.sandbox.pipe("history").exits(0).says("1 of 2 figures stood out");
    nights.run("100 fail", "");
    nights
        .sandbox
        .pipe("history")
        .exits(1)
        .says("n11, failed to measure 2 figures")
        .never_says("Step");
}

#[test]
fn a_row_that_is_gone_fails_until_it_is_accepted() {
    let mut nights = Nights::new();
    nights.run(STEADY, "");
    nights.sandbox.write("r.toml", RECIPE.replace("; echo b 50", ""));
    nights.run(STEADY, "");
    nights.sandbox.pipe("history").exits(3).says("such as bw op=b, which `--since n7` accepts");
    nights.sandbox.pipe("history --since n7").exits(0);
}

#[test]
fn a_short_history_is_suspect_only_on_a_large_loss() {
    let mut nights = Nights::new();
    nights.run("100 90", "");
    nights.sandbox.pipe("history").exits(0).says("PASS");
    nights.run("50", "");
    nights.sandbox.pipe("history").exits(5).says("went from 95.00 GB/s to 50.00 GB/s");
    nights.sandbox.pipe("history --strict").exits(3);
}

#[test]
fn a_series_that_is_no_longer_run_is_shown_and_not_judged() {
    let mut nights = Nights::new();
    nights.run(&format!("{STEADY} 50 50"), "--set mode=old");
    nights.run(STEADY, "");
    nights.sandbox.pipe("history").exits(3);
    nights.run(STEADY, "");
    nights.sandbox.pipe("history").exits(0).shows("Step at n7").says("has not been run since n8");
}

#[test]
fn a_latest_run_that_reached_no_host_or_cannot_be_read_does_not_pass() {
    let sandbox = crate::fleet::local_hosts(crate::fleet::FIGURES);
    sandbox.pipe("run r.toml --hosts a --out results/first").exits(0);
    sandbox.pipe("history").exits(0);
    sandbox.write("a.env", "exit 255");
    sandbox.pipe("run r.toml --hosts a --out results/second").exits(1);
    sandbox.pipe("history").exits(1).says("the latest run, second, failed to measure");
    sandbox.write("results/second/run.json", "{");
    sandbox.pipe("history").exits(1).says("the latest record cannot be read");
}

#[test]
fn a_host_that_has_lost_a_gpu_stays_in_its_series() {
    let sandbox = Sandbox::new();
    for (night, gpus) in [2, 2, 1].into_iter().enumerate() {
        let run = crate::records::Measured::new("solo", &vec![100.0; gpus]);
        run.write(&sandbox, &format!("results/n{night}"));
    }
    sandbox.pipe("history").exits(3).says("device=1");
}

#[test]
fn a_drift_is_told_from_a_step() {
    let mut nights = Nights::new();
    nights.run(&format!("{STEADY} 99 98 97 96 95 94 93"), "");
    assert_eq!(nights.json("", 3)["changes"][0]["kind"], "drift");
}

#[test]
fn other_settings_and_other_hardware_are_other_series() {
    let mut nights = Nights::new();
    nights.run(STEADY, "");
    nights.run("80 80 80", "--set mode=slow");
    nights.run("70 70 70", "--fact cpu.model=older");
    let history = nights.json("", 0);
    assert_eq!(history["changes"], json!([]));
    let lengths =
        history["series"].as_array().unwrap().iter().map(|it| it["runs"].as_array().unwrap().len());
    assert_eq!(Vec::from_iter(lengths), [6, 3, 3]);
}

#[test]
fn a_fleets_figure_is_the_median_of_its_hosts() {
    let sandbox = crate::fleet::local_hosts(crate::fleet::FIGURES);
    sandbox.write("n1.env", "FIGURE=101");
    sandbox.write("n2.env", "FIGURE=102");
    sandbox.pipe("run r.toml --hosts 'n[1-3]'").exits(0);
    assert_eq!(sandbox.pipe("history --format csv").exits(0).column("value"), ["101"]);
}

#[test]
fn the_csv_is_tidy_in_the_latest_unit_and_a_damaged_record_is_left_out() {
    let mut nights = Nights::new();
    nights.run("1 fail 7", "");
    nights.sandbox.write("r.toml", RECIPE.replace("GB/s", "MB/s"));
    nights.run("2000", "");
    nights.sandbox.write("results/n3/run.json", "{");
    nights.sandbox.sh("mv results kept");
    nights.sandbox.pipe("history").exits(2).says("--results");
    let ran = nights.sandbox.pipe("history --results kept --format csv").exits(5).says("n3");
    assert!(
        ran.stdout.starts_with("time,run,commit,host,machine,set,table,op,metric,value,unit\n")
    );
    assert_eq!(ran.column("run"), ["n1", "n1", "n2", "n2", "n4", "n4"]);
    assert_eq!(ran.column("value"), ["1000", "50000", "", "", "2000", "50"]);
    assert_eq!(ran.column("unit"), ["MB/s"; 6]);
    nights.sandbox.pipe("history cpy --results kept").exits(2).says("did you mean `copy`");
    nights.sandbox.pipe("history --results kept --metric lat").exits(2).says("unknown metric");
}

const REGRESSIONS: &str = "docs/regressions.md";

/// A repository in `project` with the recipe of that page, and a program that prints the speed in its source.
struct Project {
    sandbox: Sandbox,
    /// The blocks of commands under one heading.
    scripts: Vec<String>,
}

impl Project {
    fn of(heading: &str) -> Project {
        let sandbox = Sandbox::new();
        sandbox.write("project/bench.toml", &blocks(&page(REGRESSIONS), "toml")[0]);
        sandbox.write("project/Makefile", "bench: bench.c\n");
        sandbox
            .write("project/.gitignore", "results\n*.md\n*.html\n*.csv\n*.prom\n*.json\n*.xml\n");
        sandbox.sh("mkdir -p bin; ln -s $PIPE bin/pipe");
        Project { sandbox, scripts: blocks(&section(REGRESSIONS, heading), "sh") }
    }

    fn commit(&self, speed: u32) -> String {
        let source =
            format!("#include <stdio.h>\nint main() {{ puts(\"parse {speed} MB/s\"); }}\n");
        self.sandbox.write("project/bench.c", source);
        self.sandbox.commit("project")
    }

    /// The exit status of a script, which stops at its first failure as in CI.
    fn run(&self, script: &str) -> String {
        self.sandbox.write("script", script);
        self.sandbox.sh("cd project; bash -e ../script >../out 2>&1 && echo 0 || echo $?")
    }
}

#[test]
fn the_page_on_uncommitted_changes_sets_an_edit_against_main() {
    let project = Project::of("Measure a change before you commit it");
    project.commit(500);
    project.sandbox.sh("sed -i s/500/400/ project/bench.c");
    assert_eq!(project.run(&project.scripts[0]), "3", "{}", project.sandbox.read("out"));
    assert!(project.sandbox.read("out").contains("-20.0%"));
}

#[test]
fn the_page_on_pull_requests_passes_a_harmless_change_and_stops_a_slow_one() {
    let project = Project::of("Gate a pull request");
    project.commit(500);
    project
        .sandbox
        .sh("cd project; git update-ref refs/remotes/origin/main HEAD; git checkout -qb change");
    for (speed, exit, word) in [(501, "0", "same"), (400, "3", "worse")] {
        project.commit(speed);
        assert_eq!(project.run(&project.scripts[0]), exit, "{}", project.sandbox.read("out"));
        assert!(project.sandbox.read("project/comment.md").contains(word));
    }
}

#[test]
fn the_page_on_nightly_runs_names_the_commit_that_made_it_slower() {
    let project = Project::of("Track nightly runs");
    let mut commits = Vec::new();
    for (night, speed) in [500, 502, 499, 501, 500, 440, 441].into_iter().enumerate() {
        commits.push(project.commit(speed));
        // Runs that start in the same second get a suffix, which the page's `*-bench` would miss.
        std::thread::sleep(std::time::Duration::from_secs(1));
        let exit = project.run(&project.scripts[0]);
        assert_eq!(exit, if night == 6 { "3" } else { "0" }, "{}", project.sandbox.read("out"));
    }
    let cause = format!("commit of src went from {} to {}", &commits[4][..12], &commits[5][..12]);
    assert!(project.sandbox.read("out").contains(&cause));
    for script in &project.scripts[1..] {
        assert_eq!(project.run(script), "0", "{}", project.sandbox.read("out"));
    }
    assert!(project.sandbox.read("project/history.html").contains(&cause));
    assert!(project.sandbox.read("project/bench.prom").contains("} 441\n"));
}

#[test]
fn a_commit_that_set_chooses_is_a_change_within_the_series() {
    let project = Project::of("Track nightly runs");
    let recipe = project.sandbox.read("project/bench.toml").replace("sweep.rev =", "#");
    project
        .sandbox
        .write("project/bench.toml", recipe.replace("revs = [\"HEAD\"]", "rev = 'main'"));
    let first = project.commit(500);
    project.commit(501);
    assert_eq!(
        project
            .run(&format!("pipe run bench.toml; sleep 1; pipe run bench.toml --set rev={first}")),
        "0"
    );
    let csv = project.sandbox.sh("cd project; $PIPE history --format csv || test $? = 3");
    assert!(csv.lines().last().unwrap().contains(&first) && !csv.contains("rev="));
}
