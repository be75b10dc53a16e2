//! `pipe bisect`, on real repositories. Its rates under noise are tested by simulation, beside the search.

use crate::manual::{blocks, page, section};
use crate::sandbox::{Sandbox, signal};

const RECIPE: &str = r"
step.src.clone = 'repo'
step.b = { from = 'src', build = 'test ! -e broken' }
step.r.run = 'sh $SANDBOX/each; echo steady 7; echo speed $(cat {{ step.b.dir }}/*.n | sort -n | sed -n 1p)'
[step.t]
from = 'r'
extract = '^(?<name>\w+) (?<v>\S+)'
keys = ['name']
metric.v.unit = 'MB/s'";

/// A repository whose first commit has the tag `good`. Its speed is the least number in `*.n`.
fn project(history: &str) -> Sandbox {
    let sandbox = Sandbox::with_recipe(RECIPE);
    sandbox.write("each", "");
    sandbox.sh(&format!(
        "git init -q repo; cd repo
c() {{ for name; do git add -A; git commit -q --allow-empty -m $name; git tag $name; done; }}
echo 100 > base.n; c good
{history}"
    ));
    sandbox
}

fn hash(sandbox: &Sandbox, tag: &str) -> String {
    sandbox.sh(&format!("git -C repo rev-parse {tag}"))
}

#[track_caller]
fn finds(sandbox: &Sandbox, flags: &str, tag: &str) -> crate::sandbox::Ran {
    let ran = sandbox.pipe(&format!("bisect r.toml {flags}"));
    ran.exits(0).prints(&format!("{}\n", hash(sandbox, tag)))
}

#[test]
fn it_finds_the_commit_past_those_that_do_not_build_and_leaves_a_record() {
    let sandbox = project("c a; touch broken; c b1 b2 b3; rm broken; c d; echo 80 > x.n; c slow e");
    finds(&sandbox, "good..main --out out", "slow")
        .says("t.v at name=speed is worse, 7 commits left")
        .says("passed over")
        .says("(slow) is the first worse commit")
        .says("-20.0%")
        .never_says("other commits");
    sandbox.pipe("bisect r.toml good..main --out out").exits(2).says("a search that has ended");
    sandbox.pipe("bisect r.toml good..slow --out out").exits(2).says("another range");
    let shown = sandbox.pipe("show out --format csv").exits(0).says("FOUND  ");
    let rows = Vec::from_iter(shown.column("subject").into_iter().zip(shown.column("v")));
    let last =
        [("d", "100"), ("slow", "80"), ("e", "80")].map(|(a, b)| (a.to_owned(), b.to_owned()));
    assert!(rows.ends_with(&last), "{rows:?}");

    let [parent, culprit] =
        ["d", "slow"].map(|tag| format!("out/commits/{}", &hash(&sandbox, tag)[..12]));
    sandbox.pipe(&format!("compare {parent} {culprit}")).exits(3);
    let run = sandbox.json(&format!("{culprit}/run.json"));
    assert_eq!(run["sources"][0]["commit"], hash(&sandbox, "slow"));
}

#[test]
fn no_commit_is_passed_over_for_a_full_disk() {
    let sandbox = project("c a; echo 80 > x.n; touch large; c slow; rm large; c b");
    // Like the state of a disk, what lies in a tool's cache is none of a build's inputs.
    let build = "if test -e large -a -e $HOME/__pycache__/full; then echo x >/dev/full; fi";
    sandbox.write(
        "r.toml",
        RECIPE.replace("test ! -e broken", &build.replace("$HOME", &sandbox.root())),
    );
    sandbox.write("__pycache__/full", "");
    let ran = sandbox.pipe("bisect r.toml good..main --out out").exits(1).prints("");
    ran.says("No space left on device").never_says("passed over");
    sandbox.sh("rm __pycache__/full");
    finds(&sandbox, "good..main --out out", "slow");
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_store_stops_the_search_even_if_the_build_says_nothing() {
    let sandbox = project("c a; echo 80 > x.n; touch large; c slow; rm large; c b");
    let build = "if test -e large; then head -c 9M /dev/zero >object 2>&-; fi";
    sandbox.write("r.toml", RECIPE.replace("test ! -e broken", build));
    sandbox.script(
        "inside",
        "mkdir store; mount -t tmpfs -o size=8m none store
         $PIPE bisect r.toml good..main --out out 2>first || mount -o remount,size=40m store
         $PIPE bisect r.toml good..main --out out",
    );
    assert_eq!(sandbox.sh("unshare --mount ./inside"), hash(&sandbox, "slow"));
    assert!(sandbox.read("first").contains("the store's disk is full"));
}

#[test]
fn a_commit_that_is_only_part_of_the_loss_is_said_to_be() {
    let sandbox = project("c a; echo 80 > x.n; c slow b; echo 50 > x.n; c slower");
    sandbox.write("each", "test $PREPARED = yes");
    finds(&sandbox, "good..main --prelude 'export PREPARED=yes'", "slow")
        .says("the ends differ by -50.0%, so other commits");
}

#[test]
fn the_ends_must_differ_in_the_worse_direction() {
    let sandbox = project("c a; echo 97 > x.n; c small; rm x.n; echo 200 > base.n; c fast");
    for range in ["good..small", "good..fast", "good..a --within 0%"] {
        sandbox
            .pipe(&format!("bisect r.toml {range}"))
            .exits(1)
            .prints("")
            .says("the bad end is not worse");
    }
    finds(&sandbox, "good..small --within 2%", "small");
}

#[test]
fn commits_that_do_not_build_leave_a_list_of_candidates() {
    let sandbox = project("c a; touch broken; c b1; echo 50 > x.n; c b2; rm broken; c d e");
    let mut ran = sandbox.pipe("bisect r.toml good..").exits(1).prints("").says("one of 3");
    for tag in ["b1", "b2", "d"] {
        ran = ran.says(&format!("{}  {tag}", hash(&sandbox, tag)));
    }
    sandbox
        .pipe("bisect r.toml good..b2")
        .exits(1)
        .prints("")
        .says("the bad end")
        .says("`b` failed");
}

#[test]
fn it_follows_a_merge_into_its_branch() {
    let sandbox = project(
        "git switch -qc side; c s1; echo 70 > x.n; c slow s2
git switch -q main; c m1; git merge -q --no-edit side; c m2",
    );
    finds(&sandbox, "good..main", "slow").says("is a merge");
    // From here the branch begins before the good end.
    finds(&sandbox, "m1..main", "slow");
}

#[test]
fn a_merge_that_is_slow_by_itself_is_blamed() {
    let sandbox = project(
        "git switch -qc side; c s1; git switch -q main; c m1
git merge -q --no-ff --no-commit side; echo 70 > x.n; c merge m2",
    );
    finds(&sandbox, "good..main", "merge");
}

#[test]
fn a_stopped_bisection_goes_on_and_loses_no_round() {
    let sandbox = project("c a b; echo 80 > x.n; c slow d");
    sandbox.write(
        "each",
        "cd $SANDBOX; echo >> count; if [ $(wc -l < count) = 11 ]; then touch stuck; sleep 600; fi",
    );
    finds(&project("c a b; echo 80 > x.n; c slow d"), "good..main", "slow");
    for stop in [libc::SIGINT, libc::SIGKILL] {
        sandbox.sh("rm -rf count stuck results");
        let running = sandbox.start("bisect r.toml good..main");
        sandbox.await_file("stuck");
        signal(running.pid(), stop);
        assert_eq!(running.wait().stdout, "");
        sandbox.assert_nothing_left();
        finds(&sandbox, "good..main", "slow").says("going on with").says("after 4 rounds");
        assert_eq!(sandbox.sh("ls results | wc -l"), "1");
        // Only the round that was cut short, with its two executions, is done again.
        let run = sandbox.json(&sandbox.sh("ls results/*/run.json"));
        let rounds = run["bisect"]["rounds"].as_array().unwrap().iter();
        let kept: usize = rounds.map(|round| round["samples"].as_array().unwrap().len()).sum();
        assert_eq!(sandbox.read("count").len(), kept + 2);
    }
}

#[test]
fn a_run_that_fails_once_is_tried_again() {
    let sandbox = project("c a; echo 80 > x.n; c slow");
    sandbox.write("each", "cd $SANDBOX; echo >> count; test $(wc -l < count) != 4");
    finds(&sandbox, "good..main", "slow").never_says("passed over");
}

#[test]
fn another_clone_stays_at_one_commit_and_source_chooses_between_them() {
    let sandbox = project("c a; echo 80 > x.n; c slow");
    let recipe = RECIPE.replace("echo steady 7", "echo steady $(cat {{ step.other.dir }}/n)");
    sandbox.write("r.toml", format!("step.other.clone = 'other'{recipe}"));
    sandbox.write("other/n", "1000");
    sandbox.commit("other");
    sandbox.write("each", "cd $SANDBOX/other; echo $(($(cat n) - 20)) > n; git commit -qam moved");
    sandbox.pipe("bisect r.toml good..main").exits(2).says("--source");
    finds(&sandbox, "good..main --source src --out out", "slow");
    let run = sandbox.json("out/run.json");
    for round in run["bisect"]["rounds"].as_array().unwrap() {
        assert!(round["samples"].as_array().unwrap().iter().all(|it| it["values"][0] == 1000.0));
    }
}

#[test]
fn a_wrong_question_is_refused_before_anything_is_measured() {
    let sandbox = project("c a b");
    sandbox.write("files.toml", RECIPE.replace("src.clone", "src.files"));
    for (arguments, exit, message) in [
        ("r.toml main", 2, "two revisions"),
        ("r.toml good...main", 2, "two revisions"),
        ("r.toml main..good", 2, "older commit first"),
        ("r.toml b..main", 2, "the same commit"),
        ("r.toml nothing..main", 1, "no branch, tag or commit `nothing`"),
        ("r.toml good..main --metric w", 2, "unknown metric `w`"),
        ("r.toml good..main --table u", 2, "unknown table `u`"),
        ("r.toml good..main --source b", 2, "unknown `clone` step `b`"),
        ("files.toml good..main", 2, "depends on a `clone` step"),
    ] {
        sandbox.pipe(&format!("bisect {arguments}")).exits(exit).prints("").says(message);
    }
    assert!(!sandbox.path("results").exists());
}

/// The program counts the comparisons of a search, so that its figure does not depend on the machine.
#[test]
fn the_page_on_finding_the_commit_works_as_written() {
    let sandbox = Sandbox::new();
    sandbox.write("repo/bench.toml", &blocks(&page("docs/regressions.md"), "toml")[0]);
    sandbox.write("repo/Makefile", "bench: bench.c\n");
    sandbox.write(
        "repo/bench.c",
        r#"#include <stdio.h>
int main(void) {
    long steps = 0;
    for (int wanted = 0; wanted < 1000; wanted++)
        for (int low = 0, high = 999; low < high; steps++) {
            int middle = low + (high - low) / 2;
            if (middle < wanted) low = middle + 1; else high = middle;
        }
    printf("search %f MB/s\n", 1e6 / steps);
}
"#,
    );
    sandbox.commit("repo");
    sandbox.sh("git -C repo tag v1.0");
    sandbox.commit("repo");
    sandbox.sh("sed -i 's|/ 2;|/ 5;|' repo/bench.c");
    let planted = sandbox.commit("repo");
    sandbox.commit("repo");

    let commands = &blocks(&section("docs/regressions.md", "Find the commit"), "sh")[0];
    let said = sandbox.sh(&format!("cd repo; pipe() {{ $PIPE \"$@\"; }}\n{commands}"));
    assert!(said.starts_with(&format!("commit {planted}")), "{said}");
    let html = sandbox.read("repo/search.html");
    assert!(html.contains("case=search by commit") && html.contains("<circle class=\"bad\""));
}
