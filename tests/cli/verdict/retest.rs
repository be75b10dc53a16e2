//! `--retest` measures what the first run measured, and forgets no defect.

use crate::fleet::{FIGURES, local_hosts};
use crate::suite::machine::{H100, Machine};

#[test]
fn a_retest_measures_the_first_runs_commit_and_files() {
    for source in ["{ clone = 'repo', checkout = 'main' }", "{ files = 'repo/bench.sh' }"] {
        let measure =
            FIGURES.replace(r#"'echo "v=${FIGURE:-100}"'"#, "'bash {{ step.s.dir }}/bench.sh'");
        let sandbox = local_hosts(&format!("step.s = {source}\n{measure}"));
        sandbox.write("repo/bench.sh", "echo v=${FIGURE:-100}");
        sandbox.commit("repo");
        sandbox.write("c.env", "FIGURE=50");
        sandbox.pipe("run r.toml --hosts a,b,c --out first").exits(5);

        sandbox.write("repo/bench.sh", "echo v=$((2 * ${FIGURE:-100}))");
        sandbox.commit("repo");
        sandbox.pipe("run --retest first").exits(5).says("50% of peers'");
        sandbox.sh("rm c.env");
        assert_eq!(
            sandbox.pipe("run --retest first --format csv").exits(0).column("v"),
            ["100"; 3]
        );
    }
}

#[test]
fn a_profile_can_neither_narrow_a_retest_nor_drop_a_check() {
    let sandbox = local_hosts(&format!("step.quick.run = 'true'\n{FIGURES}"));
    sandbox.write(
        "site.toml",
        "[profile.checked]\nassert = ['cpu.count == 0']\n[profile.quick]\nonly = 'quick'",
    );
    sandbox
        .pipe("run r.toml --hosts a,b --config site.toml --profile checked --out first")
        .exits(3);
    let retest = "run --retest first --config site.toml";
    sandbox.pipe(&format!("{retest} --profile quick")).exits(2).says("its --only differs");
    sandbox.pipe(&format!("{retest} --repeat 1")).exits(2).says("its --repeat differs");
    sandbox.write("site.toml", "[profile.checked]");
    sandbox.pipe(&format!("{retest} --profile checked")).exits(3).says("cpu.count");
}

#[test]
fn a_run_that_passed_vouches_for_no_other_recipe_or_host() {
    let sandbox = local_hosts(FIGURES);
    sandbox.write("other.toml", "step.r.run = 'false'");
    sandbox
        .pipe("run r.toml --hosts a,b --format github-benchmark --better higher --out first")
        .exits(0);
    sandbox.pipe("run --retest first").exits(0).says("none is tested again");
    sandbox.pipe("run other.toml --retest first").exits(2).says("it ran the recipe r");
    sandbox
        .pipe("run r.toml other.toml --retest first")
        .exits(2)
        .says("did not run the recipe other");
    sandbox.pipe("run --retest first --hosts z").exits(2).says("z was not among its hosts");
}

#[test]
fn a_secret_must_be_given_again() {
    let sandbox = local_hosts(&format!("params.api_token = ''\n{FIGURES}"));
    let secrets = "--set api_token=tok_Qw83nZp01LxV --prelude 'export HF_TOKEN=hf_Qw83nZp01LxVab'";
    sandbox.write("b.env", "exit 255");
    sandbox.pipe(&format!("run r.toml --hosts a,b {secrets} --out first")).exits(1);
    sandbox.sh("rm b.env");
    sandbox.assert_nowhere("Qw83nZp01LxV", "first");
    sandbox.pipe("run --retest first").exits(2).says("does not keep the secret in `--prelude`");
    sandbox.pipe("run --retest first --prelude true").exits(2).says("`--set api_token`");
    sandbox.pipe(&format!("run --retest first {secrets}")).exits(0);
}

#[test]
fn a_gpu_that_has_computed_a_wrong_result_fails_until_it_is_replaced() {
    let machine = Machine::nvidia(2, H100);
    machine.write(
        "r.toml",
        "[step.r]
         per_gpu = 'in-turn'
         run = 'if [[ {{ device }} == 1 ]] && mkdir $SANDBOX/once 2>&-; then echo 1; else echo 0; fi'
         [step.t]
         from = 'r'
         extract = '(?<wrong>.+)'
         verify = [{ test = 'wrong == 0', message = 'it errs', action = 'Replace it', lasting = true }]",
    );
    machine.pipe("run r.toml --out first").exits(1);
    for (old, new) in [("first", "second"), ("second", "third")] {
        let ran = machine.pipe(&format!("run --retest {old} --out {new}")).exits(3);
        ran.says("GPU 1").says("it has not been replaced since first").says("Replace it");
    }
    // The GPU that is there now is another one.
    let uuid = &machine.json("third/run.json")["retest"]["defects"][0]["uuid"];
    machine.sh(&format!("sed -i 's/{}/GPU-gone/g' first/run.json", uuid.as_str().unwrap()));
    machine.pipe("run --retest first").exits(0);
}

#[test]
fn a_wrong_result_that_names_no_gpu_stays_until_one_is_replaced() {
    let machine = Machine::nvidia(2, H100);
    machine.write(
        "r.toml",
        "step.r.run = 'if mkdir $SANDBOX/once 2>&-; then echo 1; else echo 0; fi'
         step.t = { from = 'r', extract = '(?<wrong>.+)', verify = [{ test = 'wrong == 0', message = 'it errs', lasting = true }] }",
    );
    machine.pipe("run r.toml --out first").exits(1);
    machine
        .pipe("run --retest first --out second")
        .exits(3)
        .says("no GPU has been replaced since first");
    let uuid = &machine.json("second/run.json")["retest"]["defects"][0]["among"][1];
    machine.sh(&format!("sed -i 's/{}/GPU-gone/g' first/run.json", uuid.as_str().unwrap()));
    machine.pipe("run --retest first").exits(0);
}

fn pairs(figure: &str, metric: &str) -> crate::sandbox::Sandbox {
    let sandbox = local_hosts(&format!(
        r#"step.r = {{ nodes = "pairs", mpi = false, repeat = 3, run = "test {{{{ task.rank }}}} != 0 || echo v={{{{ {figure} }}}}" }}
           step.t = {{ from = "r", extract = 'v=(?<v>.+)', {metric} }}"#
    ));
    for host in ["a", "b", "c", "d", "e", "f"] {
        sandbox.write(&format!("{host}.env"), "PIPE_ADDRESS=127.0.0.1");
    }
    sandbox
}

#[test]
fn a_host_in_half_of_the_pairs_is_named_alone_though_neither_way_is_better() {
    let sandbox = pairs("10 if 'c' in hosts else 100", "assert = ['v >= 90']");
    sandbox.pipe("run r.toml --hosts a,b,c,d --out out").exits(3);
    assert_eq!(
        super::hosts(&super::verdict_json(&sandbox, "out")),
        "a pass, b pass, c fail, d pass"
    );
}

#[test]
fn a_group_whose_step_never_ran_runs_again_as_a_whole() {
    for table in ["", "step.t = { from = 'r', extract = 'v=(?<v>.+)', pool = 'same' }"] {
        let sandbox = local_hosts(&format!(
            "step.first.run = 'test -z \"${{IS_BROKEN:-}}\"; echo w=1'
             step.own = {{ from = 'first', extract = 'w=(?<w>.+)' }}
             step.r = {{ nodes = 'all', mpi = false, after = ['first'], run = 'test -z \"${{IS_CUT_OFF:-}}\"; echo v=1' }}
             {table}"
        ));
        sandbox.write("n3.env", "IS_BROKEN=1");
        sandbox.write("n6.env", "IS_CUT_OFF=1");
        sandbox.pipe("run r.toml --hosts 'n[1-6]' --out first").exits(1);
        sandbox.sh("rm n3.env");
        sandbox.pipe("run --retest first --hosts 'n[1-3]'").exits(2).says("also name n[4-6]");
        sandbox.pipe("run --retest first").exits(1).says("n6");
    }
}

#[test]
fn a_retest_that_loses_a_table_across_nodes_does_not_pass() {
    let sandbox = local_hosts(&format!(
        r#"step.r = {{ nodes = "pairs", mpi = false, when = "env.IS_GONE is undefined", run = "echo v={{{{ 10 if 'c' in hosts else 100 }}}}" }}
           step.t = {{ from = "r", extract = 'v=(?<v>.+)', pool = "same", assert = ['v >= 90'] }}
           {FIGURES}"#
    ));
    sandbox.pipe("run r.toml --hosts a,b,c,d --out first").exits(3);
    sandbox.sh("for host in a b c d; do echo IS_GONE=1 >$host.env; done");
    sandbox.pipe("run --retest first").exits(1).says("the retest has left out r.t");
}

#[test]
fn after_steps_across_nodes_all_hosts_run_again() {
    let with_some = "'a' in hosts and 'b' not in hosts and 'c' not in hosts";
    let of_fabric = "('a' in hosts or 'b' in hosts) and hosts | join != 'ab'";
    for is_slow in ["'a' in hosts", with_some, of_fabric] {
        let sandbox = pairs(&format!("50 if {is_slow} else 100"), "metric.v.unit = 'GB/s'");
        sandbox.pipe("run r.toml --hosts a,b,c,d,e,f --out first").exits(5);
        sandbox.pipe("run --retest first --hosts a,b,c").exits(2).says("must also name d,e,f");
        assert_eq!(sandbox.pipe("run --retest first --format csv").exits(5).column("v").len(), 15);
    }
}

#[test]
fn a_bad_pair_is_not_forgotten_while_one_of_its_hosts_is_away() {
    let sandbox = pairs("10 if hosts | join == 'de' else 100", "assert = ['v >= 90']");
    sandbox.pipe("run r.toml --hosts a,b,c,d,e --out first").exits(3);
    sandbox.sh("mv e.env kept; echo exit 255 >e.env");
    sandbox.pipe("run --retest first --out second").exits(1);
    sandbox.sh("mv kept e.env");
    sandbox.pipe("run --retest second").exits(3);
}

#[test]
fn a_wrong_result_of_several_hosts_stays_until_any_of_their_gpus_is_replaced() {
    let sandbox = local_hosts(
        "step.r = { nodes = 'all', mpi = false, run = 'cat $SANDBOX/wrong' }
         step.t = { from = 'r', extract = '(?<wrong>.+)', pool = 'same', verify = [{ test = 'wrong == 0', message = 'it errs', lasting = true }] }",
    );
    sandbox.script(
        "bin/nvidia-smi",
        r#"[[ $1 != *compute_cap* ]] || echo "0, GPU-$ID, 00000000:1B:00.0, 9.0, 81559, 550.54, NVIDIA H100""#,
    );
    sandbox.sh("for host in a b c; do echo ID=$host >$host.env; done; echo 1 >wrong");
    sandbox.pipe("run r.toml --hosts a,b,c --out first").exits(1);
    sandbox.write("wrong", "0");
    sandbox.pipe("run --retest first").exits(3).says("no GPU has been replaced");
    sandbox.write("c.env", "ID=new");
    sandbox.pipe("run --retest first").exits(0);
}
