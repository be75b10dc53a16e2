//! `nodes = "search"` on real SSH hosts, Slurm and Kubernetes.

use super::cluster::Cluster;
use super::search::{ON_GOOD_HOSTS, SEARCH};
use crate::sandbox::Sandbox;

const SLOW_NODE3: &str = "--prelude '[[ $(hostname) != node3 ]] || export SLOW=ab'";

#[test]
#[ignore = "needs root and sshd"]
fn real_hosts_search_and_one_that_crashes_is_left_behind() {
    let cluster = Cluster::ssh(6, &format!("{SEARCH}{ON_GOOD_HOSTS}"));
    let hold =
        "--prelude '[[ $(hostname) != node6 ]] || export FIRST=\"touch $SHARED/held; sleep 600\"'";
    let running =
        cluster.start_run(&format!("r.toml --hosts node[1-6] {SLOW_NODE3} {hold} --table all"));
    cluster.await_shared("held");
    cluster.sh("bed/crash node6");
    assert_eq!(running.wait().exits(1).column("hosts"), ["node1,node2,node4,node5"]);
    cluster.pipe("show --bad-hosts").prints("node3\nnode6\n");
}

#[test]
#[ignore = "needs root and Slurm"]
fn slurm_tells_the_topology_and_a_cancelled_job_is_resumed() {
    let sandbox = Sandbox::with_recipe(SEARCH);
    sandbox.write("slurm.extra", "TopologyPlugin=topology/tree\n");
    sandbox.write(
        "topology.conf",
        "SwitchName=a Nodes=node[1,3]\nSwitchName=b Nodes=node[2,4]\nSwitchName=top Switches=a,b\n",
    );
    let cluster = Cluster::slurm_around(4, sandbox);
    let hold = "--prelude 'export FIRST=\"[ -e $SHARED/go ] || mkdir $SHARED/\\$(hostname) || { touch $SHARED/held; sleep 600; }\"'";
    let running = cluster.start_run(&format!("r.toml --nodes 4 --out out {SLOW_NODE3} {hold}"));
    cluster.await_shared("held");
    cluster.ask("scancel --user root");
    running.wait();
    cluster.write("bed/shared/go", "");
    cluster.enter("pipe run --resume out").wait().exits(5).says("round 2").never_says("round 1");
    cluster.pipe("show out --bad-hosts").prints("node3\n");
    let run = cluster.json("out/run.json");
    assert_eq!(run["topology"]["node3"]["switches"], serde_json::json!(["top", "a"]));
    assert_eq!(
        run["searches"][0]["rounds"][0]["trials"][0]["hosts"],
        serde_json::json!(["node1", "node3"])
    );
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn pods_search_by_the_labels_of_their_nodes() {
    let cluster = Cluster::kubernetes(3, SEARCH);
    cluster.ask("kubectl label node node1 node2 node3 fabric.topograph.run/tier-0=leaf fabric.topograph.run/tier-1=top");
    cluster
        .run(&format!("r.toml --image localhost/bed:1 --nodes 3 --out out {SLOW_NODE3}"))
        .exits(5);
    cluster.pipe("show out --bad-hosts").prints("node3\n");
    assert_eq!(
        cluster.json("out/run.json")["topology"]["node2"]["switches"],
        serde_json::json!(["top", "leaf"])
    );
}

#[test]
#[ignore = "needs root, sshd and Open MPI"]
fn an_mpi_program_searches_too() {
    let cluster = Cluster::ssh(4, &SEARCH.replace("mpi = false", "")).with_shared_store();
    cluster.run(&format!("r.toml --hosts node[1-4] {SLOW_NODE3}")).exits(5);
    cluster.pipe("show --bad-hosts").prints("node3\n");
}
