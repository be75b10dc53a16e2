//! Only a pass exits 0, in every command.

use crate::fleet::{FIGURES, local_hosts};
use crate::sandbox::Sandbox;

/// Each execution prints the next line of the file `values`.
fn in_turn(values: &str, more: &str) -> Sandbox {
    let sandbox = Sandbox::with_recipe(&format!(
        "[step.r]\nrun = 'head -1 $SANDBOX/values; sed -i 1d $SANDBOX/values'\nrepeat = {}
         [step.t]\nfrom = 'r'\nextract = '(?<v>.+)'\nmetric.v.unit = 'GB/s'\n{more}",
        values.split(' ').count()
    ));
    sandbox.write("values", values.replace(' ', "\n") + "\n");
    sandbox
}

#[test]
fn executions_that_collapse_are_suspect_though_the_median_holds_its_gate() {
    in_turn("100 10 100 10 100", "assert = ['v > 90']")
        .pipe("run r.toml")
        .exits(5)
        .says("under half");
    in_turn("100 97 30 88 100", "assert = ['v > 90']").pipe("run r.toml").exits(0);
    in_turn("100 0 100", "").pipe("run r.toml").exits(5).says("is 0 in 1 of 3");
}

#[test]
fn extract_gives_a_verdict_in_every_format() {
    let sandbox = in_turn("1", "[[step.t.reference]]\nv = 100");
    for (figure, exit, word) in [(92, 0, "pass"), (89, 5, "suspect"), (0, 5, "suspect")] {
        sandbox.write("log", format!("{figure}\n"));
        sandbox.pipe("extract r.toml log").exits(exit).says(&word.to_uppercase());
        let json = sandbox.pipe("extract r.toml log --format json").exits(exit);
        json.shows(&format!("\"outcome\": \"{word}\""));
    }
    sandbox.pipe("extract r.toml log --strict").exits(3).says("FAIL");
}

#[test]
fn a_large_loss_that_noise_leaves_open_is_suspect_in_every_format() {
    let sandbox = in_turn("100 101 99", "");
    sandbox.pipe("run r.toml --out old").exits(0);
    sandbox.write("values", "40\n95\n45\n100\n96\n103\n");
    sandbox.sh("$PIPE run r.toml --out slow; $PIPE run r.toml --out noisy");
    sandbox.pipe("compare old slow --junit j.xml").exits(5).says("SUSPECT");
    assert!(sandbox.read("j.xml").contains("<failure"));
    sandbox.pipe("compare old slow --format json").exits(5).shows(r#""outcome": "suspect""#);
    sandbox.pipe("compare old slow --format markdown").exits(5).shows("**SUSPECT**");
    sandbox.pipe("report old slow -o -").shows("<strong>SUSPECT</strong>");
    sandbox.pipe("compare old noisy --junit j.xml").exits(0).says("PASS");
    assert!(!sandbox.read("j.xml").contains("<failure"));
    sandbox.pipe("compare old old").exits(1).says("UNKNOWN").says("both sides are one run");
}

#[test]
fn a_last_digit_and_a_sure_gain_are_no_loss() {
    for (old, new) in [("0.02 0.02", "0.01 0.01"), ("100 101 99", "103 106 104")] {
        let sandbox = in_turn(old, "");
        sandbox.pipe("run r.toml --out old").exits(0);
        sandbox.write("values", new.replace(' ', "\n") + "\n");
        sandbox.sh("$PIPE run r.toml --out new");
        sandbox.pipe("compare old new --strict").exits(0).says("1 same");
    }
}

#[test]
fn a_baseline_allows_for_the_noise_that_the_rows_show() {
    let sandbox = Sandbox::with_recipe(
        "step.r.run = 'cat $SANDBOX/log'
         [step.t]\nfrom = 'r'\nextract = '(?<k>.+) (?<v>.+)'\nkeys = ['k']\nmetric.v.unit = 'GB/s'",
    );
    let judged = |out: &str, figure: &dyn Fn(i32) -> i32| {
        sandbox.write("log", String::from_iter((0..30).map(|k| format!("{k} {}\n", figure(k)))));
        let baseline = if out == "good" { "" } else { "--baseline good" };
        sandbox.pipe(&format!("run r.toml --out {out} {baseline}"))
    };
    judged("good", &|_| 100).exits(0);
    judged("noisy", &|k| 93 + k * 7 % 15).exits(0);
    judged("slow", &|k| 83 + k * 7 % 15).exits(5);
    judged("one-row", &|k| if k == 4 { 70 } else { 99 + k % 3 }).exits(5).says("k=4");
}

#[test]
fn a_flag_wins_over_a_suites_limit() {
    let sandbox = local_hosts(FIGURES);
    sandbox.write("suite.toml", "[use.part]\nrecipe = 'r.toml'\nwithin = '20%'");
    sandbox.pipe("run suite.toml --hosts a,b --out good").exits(0);
    sandbox.write("b.env", "FIGURE=85");
    sandbox.pipe("run suite.toml --hosts a,b --out new").exits(0);
    sandbox.pipe("show new --within 3%").exits(3);
    sandbox.pipe("show new --baseline good").exits(5).says("85% of the reference");
    sandbox.write("b.env", "FIGURE=75");
    sandbox.pipe("run suite.toml --hosts a,b").exits(3);
    sandbox.pipe("show --within 30%").exits(0);
}

#[test]
fn a_junit_file_never_keeps_an_earlier_pass() {
    let sandbox = Sandbox::with_recipe("step.r = { run = 'bench', tools = ['bench'] }");
    let has_error = || sandbox.read("j.xml").contains("<error");
    sandbox.script("bin/bench", "");
    sandbox.pipe("run r.toml --junit j.xml").exits(0);
    assert!(!has_error());

    sandbox.script("bin/bench", "touch $SANDBOX/up; sleep 60");
    let running = sandbox.start("run r.toml --junit j.xml");
    sandbox.await_file("up");
    assert!(has_error());
    crate::sandbox::signal(running.pid(), libc::SIGINT);
    running.wait();

    sandbox.sh("rm bin/bench j.xml");
    sandbox.pipe("run r.toml --junit j.xml").exits(4);
    assert!(has_error() && sandbox.read("j.xml").contains("not on the PATH"));
}

#[test]
fn the_page_shows_the_comparison_within_a_run() {
    let sandbox = Sandbox::with_recipe(
        "[step.r]\nsweep.rev = ['base', 'head']\nrun = 'echo {{ 100 if rev == \"base\" else 50 }}'\nrepeat = 3
         [step.t]\nfrom = 'r'\nextract = '(?<v>.+)'\nmetric.v.unit = 'GB/s'",
    );
    sandbox.pipe("run r.toml").exits(0);
    let page = sandbox.pipe("report --by rev -o -").exits(0);
    page.shows("<strong>FAIL</strong> 1 figure got worse since rev=base").shows("worse -50.0%");
    sandbox.pipe("report --by rev=head -o -").shows("<strong>PASS</strong>");
}
