//! `nodes = "search"`. Each host runs on this machine, with the variables in `NAME.env`.

use serde_json::Value;

use super::local_hosts;
use crate::health::node::Verdicts;
use crate::sandbox::{Sandbox, eventually, signal};

/// Each host's task prints what it can reach on two NICs, and a pair has the lower. `$SLOW` is the NICs on
/// which a host gives half, and `$BEHIND` is the hosts that are behind an uplink that is bad `$ON` some NICs.
pub const SEARCH: &str = r#"
[step.measure]
nodes = "search"
mpi = false
run = '''
eval "${FIRST:-}"
behind=0
for host in {{ hosts }}; do [[ " ${BEHIND:-} " != *" $host "* ]] || behind=$((behind + 1)); done
for nic in a b; do
    if [[ ${SLOW:-} == *$nic* || $behind == 1 && ${ON:-ab} == *$nic* ]]; then echo "nic=$nic v=50"; else echo "nic=$nic v=100"; fi
done
'''

[step.rails]
from = "measure"
extract = 'nic=(?<nic>\S+) v=(?<v>\S+)'
keys = ["nic"]
metric.v = { unit = "GB/s" }
pool = "min"
"#;

pub const ON_GOOD_HOSTS: &str = r#"
[step.together]
nodes = "good"
mpi = false
run = "echo tasks={{ task.count }}"

[step.all]
from = "together"
extract = 'tasks=(?<tasks>\d+)'
pool = "same"
"#;

const RUN: &str = "run r.toml --hosts 'n[1-8]' --no-telemetry";
const LEAVES: &str = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[3-4]\nSwitchName=c Nodes=n[5-6]\n\
                      SwitchName=d Nodes=n[7-8]\nSwitchName=top Switches=a,b,c,d\n";

fn fleet() -> Sandbox {
    local_hosts(&format!("{SEARCH}{ON_GOOD_HOSTS}"))
}

/// The host and the text of each finding above a note.
fn found(sandbox: &Sandbox, arguments: &str, exit: i32) -> Vec<String> {
    let verdicts = Verdicts::of_run(sandbox, arguments, exit);
    let line = |it: &Value| {
        format!("{}: {}", it["host"].as_str().unwrap_or("-"), it["text"].as_str().unwrap())
    };
    verdicts.serious(None).into_iter().map(line).collect()
}

#[track_caller]
fn assert_starts(lines: &[String], starts: &[&str]) {
    let are_alike = lines.iter().zip(starts).all(|(line, start)| line.starts_with(start));
    assert!(are_alike && lines.len() == starts.len(), "{lines:#?}");
}

#[test]
fn a_healthy_fabric_takes_three_rounds_and_one_run_on_all() {
    let sandbox = fleet();
    let ran =
        sandbox.pipe("run r.toml --hosts 'n[1-7]' --no-telemetry --strict --out out").exits(0);
    ran.says("measure: round 3, 3 pairs of hosts drawn by lot")
        .never_says("round 4")
        .says("all 7 hosts passed");
    assert_eq!(sandbox.pipe("show out --table all --format csv").column("tasks"), ["7"]);
    let searches = &sandbox.json("out/run.json")["searches"];
    assert_eq!(searches[0]["rounds"][0]["purpose"], "neighbours");
    assert_eq!(searches[0]["rounds"][0]["trials"][0]["figures"][1]["nic"], "b");
    sandbox.assert_nothing_left();

    sandbox.pipe("run r.toml --hosts n1,n2").exits(0).says("compared with nothing");
    sandbox.pipe("run r.toml --hosts n1").exits(4).says("needs more machines");
    sandbox.pipe("run r.toml").exits(4).says("it needs --hosts");
}

#[test]
fn a_slow_host_and_a_slow_nic_are_named_and_left_out_of_the_last_run() {
    let sandbox = fleet();
    sandbox.write("n3.env", "SLOW=ab");
    sandbox.write("n6.env", "SLOW=b");
    let lines = found(&sandbox, &format!("{RUN} --out out"), 5);
    assert_starts(&lines, &["n3: r.rails: bad in", "n6: NIC b: r.rails: bad in"]);
    let last = sandbox.pipe("show out --table all --format csv");
    assert_eq!(last.column("hosts"), ["n1,n2,n4,n5,n7,n8"]);
    sandbox.pipe("show out --within 5% --bad-hosts").exits(3).prints("n3\nn6\n");

    sandbox.sh("rm n3.env");
    assert_starts(&found(&sandbox, "run --retest out --out second", 5), &["n6: NIC b"]);
    sandbox.sh("rm n6.env");
    sandbox.pipe("run --retest second").exits(0).says("all 8 hosts passed");
}

#[test]
fn a_fabric_after_its_repair_has_lost_no_rows_but_one_without_a_host_has() {
    let sandbox = fleet();
    sandbox.write("n3.env", "SLOW=ab");
    sandbox.pipe(&format!("{RUN} --out faulty")).exits(5);
    sandbox.sh("rm n3.env");
    sandbox.pipe(&format!("{RUN} --out mended")).exits(0);
    let repair = sandbox.pipe("compare faulty mended").exits(0);
    assert!(repair.stdout.contains("that only the old search has chosen"), "{}", repair.stdout);
    sandbox.pipe("compare mended faulty").exits(3);

    sandbox.pipe("run r.toml --hosts 'n[1-7]' --no-telemetry --out fewer").exits(0);
    sandbox.pipe("compare mended fewer --table rails").exits(3);
    sandbox.pipe("compare fewer mended --table rails").exits(0);
}

#[test]
fn a_host_that_fails_is_named_and_its_partners_pass() {
    let sandbox = fleet();
    sandbox.write("n5.env", "FIRST='exit 7'");
    assert_starts(&found(&sandbox, RUN, 1), &["n5: bad in 3 of its 3 pairs"]);
    sandbox.pipe("show").says("n5: exit 7");

    // It leads its first pair, and the other host of that is in no row of its own.
    sandbox.write("n5.env", "FIRST='kill -KILL $PPID'");
    sandbox.pipe(RUN).exits(1);
    sandbox.pipe("show --bad-hosts").prints("n5\n");
}

#[test]
fn a_bad_uplink_is_one_finding_that_blames_no_host() {
    let sandbox = fleet();
    sandbox.write("leaves", format!("\u{feff}{}", LEAVES.replace('\n', "\r\n")));
    let run = format!("{RUN} --prelude \"export BEHIND='n5 n6'\"");
    assert_starts(&found(&sandbox, &run, 5), &["-: group n[5-6]: r.rails: good among themselves"]);
    let lines = found(&sandbox, &format!("{run} --topology leaves --out out"), 5);
    assert_starts(
        &lines,
        &["-: switch c (n[5-6]): r.rails: its hosts are bad only with those outside"],
    );
    sandbox.pipe("show out --bad-hosts").exits(5).prints("");
    sandbox
        .pipe("show out --junit out.xml")
        .says("the fabric needs attention, and no host is to blame");
    assert!(sandbox.read("out.xml").contains("switch c (n[5-6])"));

    sandbox.pipe("report out --out page.html");
    let page = sandbox.read("page.html");
    let count = |part: &str| page.matches(part).count();
    assert_eq!(
        [count("\"switch bad\""), count("\"switch faint\""), count("\"link bad\"")],
        [1, 3, 4]
    );

    sandbox.pipe("run --retest out --hosts 'n[4-6]'").exits(2).says("must also name n[1-3,7-8]");
    sandbox.pipe("run --retest out --out second").exits(5).says("switch c (n[5-6])");
    sandbox.pipe("run --retest second --prelude true").exits(0);
}

#[test]
fn only_pairs_of_one_distance_are_compared() {
    let sandbox = fleet();
    sandbox.write("leaves", "SwitchName=a Nodes=n[1-4]\nSwitchName=b Nodes=n[5-8]");
    let run = format!("{RUN} --prelude \"export BEHIND='n1 n2 n3 n4'\" --topology leaves");
    sandbox.pipe(&run).exits(0).says("far apart do only 50% as well as neighbours");

    sandbox.write("r.toml", SEARCH.replace("v=50", "v=25"));
    assert_starts(&found(&sandbox, &run, 5), &["-: the uplinks: "]);
    sandbox.pipe(&format!("{run} --within 80%")).exits(0);

    sandbox.write("r.toml", format!("{SEARCH}assert = ['v > 90']"));
    assert_starts(&found(&sandbox, &run, 3), &["-: the top switches (n[1-8])"]);
}

#[test]
fn all_pairs_blame_neither_side_of_a_bad_switch() {
    let sandbox = local_hosts(&(SEARCH.replace("\"search\"", "\"pairs\"") + "assert = ['v > 90']"));
    let lines = found(&sandbox, &format!("{RUN} --prelude \"export BEHIND='n1 n2 n3 n4'\""), 3);
    assert_starts(&lines, &["-: groups n[1-4] and n[5-8]"]);
}

#[test]
fn a_pair_that_is_slow_once_is_a_note_and_one_that_stays_slow_is_a_link() {
    let slow_pair = "[[ {{ hosts | join('') }} != ${PAIR} ]] || SLOW=ab\nbehind=0";
    let sandbox = local_hosts(&SEARCH.replace("behind=0", slow_pair));
    let run = |pair: &str| format!("{RUN} --prelude \"export PAIR='{pair}'\"");
    sandbox.pipe(&run("n1n2")).exits(0).says("suspects: n[1-2]").says("n1,n2 was slow once");
    sandbox.pipe(&run("@(n1n2|n3n4|n5n6)")).exits(5).says("link n[5-6]");
    assert_starts(&found(&sandbox, &run("n[12]n[12]"), 5), &["n1: link n[1-2]", "n2: link n[1-2]"]);
}

#[test]
fn a_host_that_does_not_come_is_unknown_and_the_others_search() {
    let sandbox =
        local_hosts(&SEARCH.replace("mpi = false", "mpi = false\nwhen = 'env.AWAY is undefined'"));
    sandbox.write("r.toml", sandbox.read("r.toml") + "[step.other]\nrun = 'true'");
    sandbox.write("n2.env", "AWAY=1");
    assert_starts(&found(&sandbox, RUN, 1), &["n2: measure: it has had no pair with a good host"]);
}

#[test]
fn a_search_that_was_stopped_goes_on_after_its_last_whole_round() {
    let count = "echo {{ hosts | join('') }} >>$SANDBOX/starts.{{ task.node_rank }}\n\
                 until (($(wc -l <$SANDBOX/starts.0) <= $(<$SANDBOX/allowed))); do sleep 0.1; done\nbehind=0";
    let sandbox = local_hosts(&(SEARCH.replace("behind=0", count) + ON_GOOD_HOSTS));
    sandbox.write("n3.env", "SLOW=ab");
    sandbox.write("starts.0", "");
    let starts = || sandbox.read("starts.0").lines().count();
    let stop_at = |arguments: &str, (allowed, started): (usize, usize), number| {
        sandbox.write("allowed", allowed.to_string());
        let running = sandbox.start(arguments);
        eventually("the next round", || starts() == started);
        signal(running.pid(), number);
        running.wait()
    };
    stop_at(&format!("{RUN} --out out"), (4, 8), libc::SIGINT)
        .exits(130)
        .says("pipe run --resume out");
    stop_at("run --resume out", (12, 16), libc::SIGTERM).exits(143).never_says("round 1");

    let recipe = sandbox.read("r.toml");
    sandbox.write("r.toml", recipe.replace("v=100", "v=200"));
    sandbox.pipe("run --resume out").exits(2).says("cannot resume out: the recipe r has changed");
    sandbox.write("r.toml", recipe);
    sandbox.write("allowed", "100");
    assert_starts(
        &found(&sandbox, "run --resume out", 5),
        &["n3: r.rails: bad in 3 of its 3 pairs"],
    );
    assert_eq!(starts(), 20);
    assert_eq!(sandbox.pipe("show out --table rails --format csv").column("v").len(), 24);
    sandbox.pipe("run --resume out").exits(2).says("it has come to its end");
}

#[test]
fn a_wrong_topology_is_refused_before_anything_runs() {
    let sandbox = fleet();
    sandbox.pipe(&format!("{RUN} --topology absent")).exits(2).says("absent");
    sandbox.write("leaves", "SwitchName=a Nodes=n[1-6]\n");
    sandbox
        .pipe(&format!("{RUN} --topology leaves"))
        .exits(2)
        .says("leaves has no switch for n[7-8]");
    sandbox.write("leaves", "\nSwitchName a");
    sandbox.pipe(&format!("{RUN} --topology leaves")).exits(2).says("leaves: line 2");
    sandbox.pipe("run r.toml --topology leaves").exits(2).says("--topology needs --hosts");
    assert!(!sandbox.path("results").exists());
}

#[test]
fn a_suite_searches_only_where_it_has_all_its_hosts_at_once() {
    let sandbox = local_hosts(SEARCH);
    sandbox.write("plain.toml", super::FIGURES);
    let members = "[use.plain]\nrecipe = './plain.toml'\n[use.search]\nrecipe = './r.toml'";
    sandbox.write("suite.toml", format!("{members}\nwhen = 'pipe.hosts > 1'"));
    let run = "run suite.toml --hosts 'n[1-4]'";
    sandbox.pipe(run).exits(0).says("round 3");
    sandbox.pipe("run suite.toml").exits(0).never_says("round 1");
    sandbox.pipe(&format!("{run} --parallel 2")).exits(0).says("(not checked: search)");
    sandbox
        .pipe(&format!("{run} --parallel 2 --strict"))
        .exits(2)
        .says("cannot hold any host back");
}

#[test]
fn each_round_has_the_whole_sweep_with_its_build_and_its_derived_tables() {
    let recipe = r#"
        [step.tool]
        build = "echo 100 >figure"
        [step.measure]
        nodes = "search"
        mpi = false
        sweep.size = [1, 2]
        repeat = 2
        run = "echo v=$(($(<{{ step.tool.dir }}/figure) / ${DIVISOR:-1}))"
        [step.speed]
        from = "measure"
        extract = 'v=(?<v>.+)'
        pool = "min"
        [step.score]
        derive = "speed"
        keys = ["hosts"]
        metric.score = { value = "v | geomean", better = "higher" }
    "#;
    let sandbox = local_hosts(recipe);
    sandbox.write("n4.env", "DIVISOR=2");
    assert_starts(&found(&sandbox, RUN, 5), &["n4: r.score: bad in 3 of its 3 pairs"]);
    assert_eq!(sandbox.pipe("show --table speed --format csv").column("samples"), ["2"; 24]);

    sandbox.write("r.toml", format!("{recipe}[step.next]\nafter = ['measure']\nrun = 'true'"));
    sandbox.pipe(RUN).exits(2).says("can neither be nor follow a swept set-up");
}

#[test]
fn a_step_that_fails_everywhere_ends_the_search_at_once() {
    let sandbox = fleet();
    let ran = sandbox.pipe("run r.toml --hosts 'n[1-16]' --prelude \"export FIRST='exit 7'\"");
    ran.exits(1).says("the whole fabric").says("16 of 16 hosts").never_says("round 2");
}

#[test]
fn one_bad_rail_is_named_with_its_switch_or_for_the_whole_fabric() {
    let sandbox = local_hosts(&format!("{SEARCH}assert = ['v > 90']"));
    sandbox.write("leaves", LEAVES);
    let run = format!("{RUN} --topology leaves --prelude \"export BEHIND='n5 n6' ON=b\"");
    assert_starts(&found(&sandbox, &run, 3), &["-: rail b of switch c (n[5-6])"]);
    let lines = found(&sandbox, &format!("{RUN} --prelude 'export SLOW=a'"), 3);
    assert!(lines.len() == 8 && lines.iter().all(|it| it.contains(": rail a of the whole fabric")));
}

#[test]
fn a_host_whose_pairs_lack_a_row_is_named() {
    let lack = "for nic in a {{ 'b' if 'n7' not in hosts }}; do";
    let sandbox = local_hosts(&SEARCH.replace("for nic in a b; do", lack));
    assert_starts(&found(&sandbox, RUN, 1), &["n7: NIC b: bad in 3 of its 3 pairs"]);

    // These three are in most of the pairs.
    let lack = "for nic in a {{ 'b' if not hosts | select('in', ['n1', 'n4', 'n7']) | list }}; do";
    sandbox.write("r.toml", SEARCH.replace("for nic in a b; do", lack));
    assert_starts(&found(&sandbox, RUN, 1), &["n1: NIC b", "n4: NIC b", "n7: NIC b"]);
}

#[test]
fn a_gate_between_hosts_sets_the_limit() {
    let recipe = SEARCH.replace("v=50", "v=93");
    let sandbox = local_hosts(&recipe);
    sandbox.write("n4.env", "SLOW=ab");
    sandbox.pipe(RUN).exits(0);
    sandbox.write("r.toml", recipe + "peers = { over = 'host', within = '5%' }");
    assert_starts(&found(&sandbox, RUN, 3), &["n4: r.rails: bad in 3 of its 3 pairs"]);
}

#[test]
fn a_wrong_result_from_before_a_stop_is_not_forgotten() {
    let check = r#"
        [step.check]
        run = 'if [[ ${HAS_GPU:-} ]] && mkdir $SANDBOX/once; then echo 1; else echo 0; fi'
        [step.results]
        from = 'check'
        extract = '^(?<wrong>\d)$'
        verify = [{ test = 'wrong == 0', message = 'it errs', lasting = true }]"#;
    let hold = "touch $SANDBOX/begun; until [[ -e $SANDBOX/go ]]; do sleep 0.1; done\nbehind=0";
    let sandbox = local_hosts(&format!("{check}{}", SEARCH.replace("behind=0", hold)));
    sandbox.script(
        "bin/nvidia-smi",
        "[[ ${HAS_GPU:-} && $1 == *compute_cap* ]] || exit 0
         echo '0, GPU-a, 00000000:1B:00.0, 9.0, 81559, 550.54, NVIDIA H100'",
    );
    sandbox.write("n3.env", "HAS_GPU=1");
    let running = sandbox.start("run r.toml --hosts 'n[1-4]' --out out");
    eventually("the search", || sandbox.path("begun").exists());
    signal(running.pid(), libc::SIGINT);
    running.wait().exits(130);
    sandbox.write("go", "");
    sandbox.pipe("run --resume out").exits(3).says("replaced since out").says("it errs");
}
