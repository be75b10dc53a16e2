//! What the head and the hosts keep between runs: it heals, and it is collected.

use super::{FIGURES, local_hosts};
use crate::sandbox::Sandbox;

/// The host `a` has the store `node`.
fn fleet(recipe: &str) -> Sandbox {
    let sandbox = local_hosts(recipe);
    sandbox.write("a.env", "PIPE_CACHE=$SANDBOX/node");
    sandbox
}

fn count(sandbox: &Sandbox, store: &str, kind: &str) -> String {
    sandbox.sh(&format!("find {store}/fleet-*/{kind} -type f ! -name '*.hash' | wc -l"))
}

#[test]
fn a_damaged_file_is_replaced_in_the_same_run_and_a_whole_one_stays() {
    let sandbox = fleet(FIGURES);
    let run = || sandbox.pipe("run r.toml --hosts a").exits(0);
    let inodes = || sandbox.sh("ls -i {node,store}/fleet-*/bundles node/fleet-*/programs");
    run();
    let before = inodes();
    run();
    assert_eq!(inodes(), before);

    let zeros = "dd if=/dev/zero bs=512 count=2 conv=notrunc status=none of=";
    for damage in ["truncate -s 0 ", "truncate -s 4000 ", zeros] {
        let files =
            "$(ls -d {node,store}/fleet-*/bundles/* node/fleet-*/programs/* | grep -v hash$)";
        sandbox.sh(&format!("for file in {files}; do {damage}$file; done"));
        run();
    }
}

#[test]
fn only_the_latest_bundles_stay_and_collect_removes_those_too() {
    let sandbox = fleet("");
    for edit in 0..6 {
        sandbox.write("r.toml", format!("{FIGURES}# {edit}"));
        sandbox.pipe("run r.toml --hosts a").exits(0);
    }
    assert_eq!([count(&sandbox, "store", "bundles"), count(&sandbox, "node", "bundles")], ["4"; 2]);
    assert_eq!(sandbox.sh("stat -c %a {node,store}/fleet-*"), "700\n700");
    sandbox.pipe("cache").exits(0).shows("recipes and sources for a fleet");
    sandbox.pipe("cache collect").exits(0);
    assert_eq!(count(&sandbox, "store", "bundles"), "4");
    sandbox
        .sh("for store in store node; do PIPE_CACHE=$store $PIPE cache collect --max-size 0; done");
    assert_eq!(sandbox.sh("find {node,store}/fleet-* -type f ! -name lock"), "");
    sandbox.pipe("run r.toml --hosts a").exits(0);
}

#[test]
fn collecting_leaves_the_files_of_a_run_that_is_under_way() {
    let sandbox = local_hosts(
        "step.r.run = 'cd $SANDBOX; touch started; until test -e go; do sleep 0.01; done'",
    );
    // The second host needs the bundle only after the collection.
    sandbox.write("b.env", "PIPE_CACHE=$SANDBOX/node");
    let running = sandbox.start("run r.toml --hosts a,b --parallel 1");
    sandbox.await_file("started");
    sandbox.pipe("cache collect --max-size 0").exits(0).says("3 in use");
    sandbox.write("go", "");
    running.wait().exits(0);
}
