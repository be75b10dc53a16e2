//! Which hosts a run names. Here `ssh` is a stand-in that runs each host on this machine, with the
//! variables in the file `NAME.env`, so that hosts can have GPUs.

use super::FIGURES;
use crate::sandbox::Sandbox;

pub fn fleet(recipe: &str) -> Sandbox {
    let sandbox = Sandbox::with_recipe(recipe);
    let ssh = r#"host=${*: -2:1}; export PIPE_LOCK=$SANDBOX/$host.lock
        set -a; [[ ! -e $host.env ]] || . "./$host.env"; exec sh -c "${*: -1}""#;
    sandbox.script("bin/ssh", ssh);
    sandbox
}

#[test]
fn a_slow_host_is_named_with_how_it_differs_and_within_makes_that_a_gate() {
    let sandbox = fleet(FIGURES);
    sandbox.write("n3.env", "FIGURE=90 NCCL_ALGO=Tree");
    sandbox.write("n4.env", "FIGURE=97");
    let line = "n3    suspect  v 90.00 GB/s, 90% of peers' 100.0 GB/s  $NCCL_ALGO is Tree, and on n1 absent";
    sandbox
        .pipe("run r.toml --hosts 'n[1-5]'")
        .exits(5)
        .says(line)
        .says("1 of 5 hosts needs attention");
    sandbox.pipe("show --within 10%").exits(0).says("1 gate held").says("all 5 hosts passed");
    sandbox.pipe("show --within 2% --bad-hosts").exits(3).prints("n3\nn4\n");
    sandbox.pipe("run r.toml --hosts 'n[1-3]' --within 5%").exits(3).says("each host within 5%");
    sandbox.pipe("run r.toml --hosts n1 --within 5%").exits(3).says("nothing to judge");
    sandbox.pipe("show --bad-hosts").exits(3).prints("n1\n");
}

#[test]
fn a_recipes_own_gates_hold_on_each_host_and_between_hosts() {
    let gates = "assert = ['v > 95']\npeers = { over = 'host', within = '2%' }";
    let sandbox = fleet(&format!("{FIGURES}{gates}"));
    sandbox.pipe("run r.toml --hosts a,b").exits(0).says("2 gates held");
    sandbox.pipe("run r.toml --hosts a").exits(3).says("nothing to judge");
    sandbox.write("c.env", "FIGURE=97");
    sandbox
        .pipe("run r.toml --hosts a,b,c")
        .exits(3)
        .says("each host within 2%")
        .says("c: v 97.00");
    sandbox.write("c.env", "FIGURE=9");
    sandbox.pipe("run r.toml --hosts c,a").exits(3).says("c: the row: v is 9");
}

#[test]
fn a_host_that_leaves_out_what_the_others_run_is_named() {
    let sandbox = fleet("");
    sandbox.write("suite/plain.toml", FIGURES);
    sandbox.write("suite/picky.toml", format!("requires = ['env.LOST is undefined']\n{FIGURES}"));
    sandbox.write("c.env", "LOST=1");
    let ran = sandbox.pipe("run suite --hosts a,b,c --within 5%").exits(1);
    ran.says("c: it lacks this table, which others have: it needs env.LOST");
    let ran = sandbox.pipe("run suite --hosts a,b,c").exits(1);
    ran.says("c     unknown  picky was not measured: it needs env.LOST");
}

#[test]
fn a_hosts_damaged_record_is_a_failure() {
    let sandbox = fleet(FIGURES);
    sandbox.pipe("run r.toml --hosts a,b --out out").exits(0);
    sandbox.write("out/hosts/b/run.json", "{");
    sandbox.pipe("show out").exits(1).says("run.json is cut off").says("b     unknown");
}
