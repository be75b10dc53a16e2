//! A collective that times out, and what NCCL's RAS says of it.

use super::local_hosts;
use crate::health::node::Verdicts;
use crate::sandbox::{Sandbox, repository};
use crate::suite::fabric::free_ports;

/// Four hosts with two GPUs each, of which `n2` has this part in the hang. The answers of `n4` break off.
fn fleet(nodes: &str, part: &str) -> Sandbox {
    let sandbox = local_hosts(&format!(
        "[step.reduce]\nnodes = '{nodes}'\nmpi = false\nras = true\ntimeout = '3s'\n\
         run = \"{{{{ 'python3' if 'n2' in hosts else 'true' }}}} $SANDBOX/stand-ins/machine/ras.py\""
    ));
    sandbox.sh(&format!("cp -r '{}' .", repository("tests/cli/suite/stand-ins")));
    sandbox.sh("install -m 755 stand-ins/machine/nvidia-smi.sh bin/nvidia-smi");
    let first = free_ports();
    for host in 1..=4 {
        let part = ["", part, "", "cut"][host as usize - 1];
        let gpus = "STAND_IN_COUNT=2 STAND_IN_NAME=H100 STAND_IN_CAPABILITY=9.0 STAND_IN_MIB=81559";
        let ras = format!("NCCL_RAS_ADDR=127.0.0.1:{} STAND_IN_RANK={part}", first + host - 1);
        sandbox.write(&format!("n{host}.env"), format!("{gpus} {ras} STAND_IN_HOST={host}"));
    }
    sandbox
}

const RUN: &str = "run r.toml --hosts 'n[1-4]' --no-telemetry --out out";

#[test]
#[ignore = "needs python3"]
fn the_rank_that_holds_up_the_others_is_named_as_a_host_and_a_gpu() {
    for (nodes, part, said) in [
        ("all", "stop", "rank 1 on GPU 1 gave no answer"),
        ("all", "behind", "rank 1 on GPU 1 stayed behind"),
        ("search", "stop", "rank 1 on GPU 1 gave no answer"),
    ] {
        let sandbox = fleet(nodes, part);
        let verdicts = Verdicts::of_run(&sandbox, RUN, 1);
        let [finding] = verdicts.serious(None)[..] else { panic!("{}", verdicts.0) };
        assert!(finding["host"] == "n2" && finding["device"] == 1, "{finding}");
        assert!(finding["text"].as_str().unwrap().contains(said), "{finding}");
        assert_eq!(sandbox.sh("cat out/hosts/n1/logs/*.ras.log | grep -c 'process 4242'"), "2");
        sandbox.assert_nothing_left();
    }
}

#[test]
#[ignore = "needs python3"]
fn a_rank_whose_count_rises_is_not_named() {
    let sandbox = fleet("all", "slow");
    sandbox.pipe(RUN).exits(1).says("timed out after 3").never_says("stayed behind");
    sandbox.pipe("show out --bad-hosts").prints("n1\nn2\nn3\nn4\n");
}
