//! The recipe `fabric`, on simulated GPU nodes behind real sshd.

use crate::fleet::cluster::Cluster;
use crate::health::node::{Verdicts, simulate};
use crate::sandbox::Ran;

const NCCL: &str = "cp stand-ins/driver/libnccl.so.2 toolkit/lib64/";

/// `on_node3` is what that host exports.
fn run(cluster: &Cluster, prelude: &str, on_node3: &str, arguments: &str) -> Ran {
    let own = format!("--prelude '[[ $(hostname) != node3 ]] || export {on_node3}'");
    let flags = format!("--hosts node[1-4] --ssh-config bed/ssh_config {prelude} {own}");
    cluster.enter(&format!("pipe run {arguments} {flags} --set seconds=0.05 --format json")).wait()
}

/// The host and the text of the only finding.
#[track_caller]
fn only_finding(ran: &Ran) -> String {
    let verdicts = Verdicts::of(ran);
    let [finding] = verdicts.serious(None)[..] else { panic!("{}", ran.stderr) };
    format!("{}: {}", finding["host"].as_str().unwrap(), finding["text"].as_str().unwrap())
}

#[test]
#[ignore = "needs root and sshd"]
fn fabric_names_a_slow_host_and_one_on_tcp_and_ends_on_the_good_ones() {
    let cluster = Cluster::ssh(4, "");
    let prelude = simulate(&cluster, &[NCCL; 4]);
    let last_hosts = || cluster.pipe("show --table cluster --format csv").column("hosts");
    run(&cluster, &prelude, "NCCL_DEBUG_FILE=/dev/null", "fabric --strict").exits(0);
    assert_eq!(last_hosts(), ["node1,node2,node3,node4"; 8]);

    let slow = only_finding(&run(&cluster, &prelude, "STAND_IN_BUSBW=200", "fabric").exits(5));
    assert!(slow.starts_with("node3: fabric.pairs: bad in 3 of its 3 pairs"), "{slow}");
    assert_eq!(last_hosts(), ["node1,node2,node4"; 8]);

    let on_tcp = "STAND_IN_NET=Socket STAND_IN_BUSBW=30";
    let tcp = only_finding(&run(&cluster, &prelude, on_tcp, "fabric").exits(3));
    assert!(tcp.starts_with("node3") && tcp.contains("NCCL has fallen back to TCP"), "{tcp}");
    run(&cluster, &prelude, "STAND_IN_NET=Socket", "fabric --set allow_tcp=true").exits(0);
    run(&cluster, &prelude, "A=1", "fabric --set floor=400").exits(3).says("the whole fabric");
}

#[test]
#[ignore = "needs root and sshd"]
fn the_gpus_tell_their_nvlink_cliques() {
    let cluster = Cluster::ssh(4, "");
    let in_clique = |number| {
        format!(
            "{NCCL}; bash stand-ins/machine/shape.sh gb300; echo 0000000{number}-0000-0000-0000-000000000001 >gpus/all/fabric.clusterUuid"
        )
    };
    let [odd, even] = [1, 2].map(in_clique);
    let prelude = simulate(&cluster, &[&odd, &even, &odd, &even]);
    run(&cluster, &prelude, "A=1", "fabric --out out");
    let first_round = &cluster.json("out/run.json")["searches"][0]["rounds"][0]["trials"];
    assert_eq!(first_round[0]["hosts"], serde_json::json!(["node1", "node3"]));
}

#[test]
#[ignore = "needs root and sshd"]
fn accept_searches_the_fabric_of_several_hosts() {
    let cluster = Cluster::ssh(4, "");
    let prelude = simulate(&cluster, &[NCCL; 4]);
    let accept = "accept --only search --only together";
    let ran = run(&cluster, &prelude, "STAND_IN_NET=Socket", accept).exits(3);
    assert!(only_finding(&ran).starts_with("node3: fabric.network"));
}
