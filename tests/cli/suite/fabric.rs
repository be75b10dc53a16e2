//! The recipes for the network between GPUs and nodes, and for a model that trains across it.

use std::collections::BTreeSet;

use super::machine::{H100, Machine};
use super::nvidia::nccl;
use crate::fleet::cluster::Cluster;
use crate::health::node::{Verdicts, node, simulate};
use crate::sandbox::Sandbox;

const PERFTEST: &str =
    "install -m 755 stand-ins/machine/ib_write_bw.py bin/ib_write_bw; mkdir nics";

/// The first of some TCP ports that no other test uses. They lie below those that the kernel hands out.
pub fn free_ports() -> u32 {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let own = NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    20_000 + std::process::id() % 100 * 100 + own * 4
}

#[test]
fn nccl_collectives_come_from_the_columns_that_the_program_checks() {
    let machine = Machine::nvidia(3, H100);
    let run = nccl(&machine).replace("run nccl", "run nccl-collectives");
    let ran = machine.pipe(&format!("{run} --set max_bytes=2M --format csv")).exits(0);
    let names = ["all_reduce", "all_gather", "reduce_scatter", "alltoall"];
    assert_eq!(ran.column("collective"), names.map(|name| [name; 2]).concat());
    // The stand-in's algbw is 272 in place, and 250 out of place.
    assert_eq!(ran.column("algbw").join(" "), "272 272 272 272 272 272 250 250");
    assert_eq!(ran.column("busbw")[1..3], ["362.67", "181.33"]);
    assert_eq!(
        machine.calls("alltoall_perf"),
        ["alltoall_perf -b 1M -e 2M -f 2 -g 3 -n 40 with NCCL_ALGO unset"; 3]
    );
}

#[test]
#[ignore = "needs python3"]
fn rdma_judges_each_nic_against_its_ports_rate() {
    let (machine, run) = (node(PERFTEST), format!("run rdma --set port={}", free_ports()));
    let ran = machine.pipe(&format!("{run} --strict --format csv")).exits(0);
    assert_eq!(ran.column("nic"), ["mlx5_0", "mlx5_1"]);
    assert_eq!([ran.column("gbitps"), ran.column("percent_of_rate")], [["388"; 2], ["97"; 2]]);

    for percent in ["60", "0"] {
        machine.write("nics/mlx5_1", percent);
        let verdicts = Verdicts::of_run(&machine, &run, 3);
        let [finding] = verdicts.serious(None)[..] else { panic!("{}", verdicts.0) };
        assert!(finding["text"].as_str().unwrap().starts_with("NIC mlx5_1"), "{finding}");
    }
    machine.assert_nothing_left();
    Sandbox::new().pipe("run rdma").exits(4).says("no active InfiniBand or RoCE port");
}

#[test]
#[ignore = "needs perftest"]
fn the_real_perftest_takes_rdmas_flags() {
    let machine = node("true");
    let run = format!("run rdma --set nics=mlx5_0 --set gid_index=3 --set port={}", free_ports());
    // It reads its flags, and then looks for the adapter that the test has only made up.
    let ran = machine.pipe(&run).exits(1).says("Unable to find the Infiniband/RoCE device");
    ran.never_says("Invalid Command");
}

#[test]
#[ignore = "needs root, sshd and python3"]
fn rails_that_hang_do_not_take_the_good_ones_with_them() {
    let cluster = Cluster::ssh(2, "");
    let plant = format!(
        "{PERFTEST}; touch nics/mlx5_{{0,1}}.hangs; cp -rT sys/class/infiniband/mlx5_{{1,2}}/ports"
    );
    let prelude = simulate(&cluster, &[plant.as_str(); 2]);
    let ran = cluster.run(&format!("rdma --hosts node[1-2] {prelude} --table all_rails")).exits(3);
    assert_eq!(ran.column("gbitps"), ["0", "0", "388"]);
}

#[test]
#[ignore = "needs root, sshd and python3"]
fn rdma_names_the_nic_whose_cable_is_bad() {
    let cluster = Cluster::ssh(4, "");
    let bad = format!("{PERFTEST}; echo 50 >nics/mlx5_1.cable");
    let prelude = simulate(&cluster, &[PERFTEST, PERFTEST, &bad, PERFTEST]);
    let run = format!(
        "pipe run rdma --hosts node[1-4] --ssh-config bed/ssh_config {prelude} --format json"
    );
    let verdicts = Verdicts::of(&cluster.enter(&run).wait().exits(3));
    assert!(!verdicts.serious(None).is_empty());
    for finding in verdicts.serious(None) {
        assert_eq!(finding["host"], "node3", "{finding}");
        assert!(finding["text"].as_str().unwrap().starts_with("NIC mlx5_1"), "{finding}");
    }
    for table in ["rails", "all_rails"] {
        assert_eq!(
            cluster.pipe(&format!("show --table {table} --format csv")).column("nic").len(),
            12
        );
    }

    // Two ports behind one link each have half of it, once they write at once.
    let shared = format!(
        "{PERFTEST}; cd sys/devices/pci0000:00; mv 0000:00:31.0/0000:31:00.0 0000:00:30.0
         ln -sfn $PWD/0000:00:30.0/0000:31:00.0 ../../bus/pci/devices/0000:31:00.0"
    );
    simulate(&cluster, &[shared.as_str(); 2]);
    let ran = cluster.run(&format!("rdma --hosts node[1-2] {prelude} --table all_rails")).exits(0);
    assert_eq!(ran.column("percent_of_rate"), ["171.7"; 2]);

    // The first host only ever serves, so its client would see no more than a rail that is silent.
    let closed = format!("{PERFTEST}; touch nics/mlx5_0.closed");
    simulate(&cluster, &[&closed, PERFTEST, PERFTEST, PERFTEST]);
    let ran = cluster.run(&format!("rdma --hosts node[1-2] {prelude} --only between")).exits(1);
    ran.says("node1: exit 1").says("cannot use mlx5_0").never_says("percent_of_rate is 0");
}

#[test]
#[ignore = "needs root, sshd and python3"]
fn rdma_searches_in_a_large_fleet() {
    let cluster = Cluster::ssh(9, "");
    let bad = format!("{PERFTEST}; echo 50 >nics/mlx5_1.cable");
    let mut plants = [PERFTEST; 9];
    plants[6] = &bad;
    let prelude = simulate(&cluster, &plants);
    let run = format!(
        "pipe run rdma --hosts node[1-9] --ssh-config bed/ssh_config {prelude} --no-telemetry --format json"
    );
    let verdicts =
        Verdicts::of(&cluster.enter(&run).wait().exits(3).says("round 3").never_says("round 6"));
    let [finding] = verdicts.serious(None)[..] else { panic!("{}", verdicts.0) };
    assert!(finding["host"] == "node7" && finding["part"] == "NIC mlx5_1", "{finding}");
}

#[test]
#[ignore = "needs python3"]
fn rdma_sends_from_the_gpu_under_the_same_pcie_switch_where_perftest_can() {
    // This puts the first GPU behind the port of the first adapter.
    let mut machine = node(&format!(
        "{PERFTEST}; cd sys/devices/pci0000:00; mv 0000:00:10.0/0000:10:00.0 0000:00:30.0
         ln -sfn $PWD/0000:00:30.0/0000:10:00.0 ../../bus/pci/devices/0000:10:00.0"
    ));
    let run = format!("run rdma --no-telemetry --set port={}", free_ports());
    let on_gpus = |machine: &Machine, flags: &str| {
        machine.sh("rm -f calls");
        machine.pipe(&format!("{run} {flags}")).exits(0);
        let calls = machine.calls("ib_write_bw");
        let flags = calls.iter().filter_map(|call| Some(call.split_once("--use_cuda_bus_id=")?.1));
        flags.map(|it| it.trim_end_matches(" 127.0.0.1").to_owned()).collect::<BTreeSet<_>>()
    };
    assert!(on_gpus(&machine, "").is_empty());
    machine.set_env("STAND_IN_PERFTEST_CUDA", "1");
    assert_eq!(on_gpus(&machine, ""), ["0000:10:00.0 --use_cuda_dmabuf".to_owned()].into());
    machine.sh("mkdir -p sys/module/nvidia_peermem");
    assert_eq!(on_gpus(&machine, ""), ["0000:10:00.0".to_owned()].into());
    assert!(on_gpus(&machine, "--set gpu_memory=false").is_empty());
}

/// `.ci/run` installs PyTorch for CPUs here.
const WITH_TORCH: &str = "PATH=/opt/pipe-ci/torch/bin:$PATH";

#[test]
#[ignore = "needs PyTorch"]
fn train_fails_if_like_processes_disagree() {
    let mut sandbox = Sandbox::new();
    sandbox.set_env("PATH", &sandbox.sh(&format!("{WITH_TORCH}; echo $PATH")));
    let run = "run train --set steps=2 --set processes=3 --only node";
    assert_eq!(sandbox.pipe(&format!("{run} --format csv")).exits(0).column("ranks"), ["3"]);
    let ran = sandbox.pipe(&format!("{run} --set flip_a_bit=true")).exits(1);
    ran.says("process 2 got the loss").never_says("process 0 got");

    // As if one process got other sums from the all-reduce.
    let recipes = crate::sandbox::repository("recipes");
    sandbox.sh(&format!(
        r"cp -r {recipes}/train* .
          sed -i 's/^    training.steps(WARMUP_STEPS)/&; training.optimizer.weights[-1].data += rank == 1/' train/train.py"
    ));
    let ran = sandbox.pipe(&run.replace("train", "train.toml")).exits(1);
    ran.says("process 1 with other weights");
}

#[test]
#[ignore = "needs root, sshd and PyTorch"]
fn train_runs_across_real_nodes_on_their_cpus() {
    let cluster = Cluster::ssh(2, "");
    let run =
        format!("train --hosts node[1-2] --prelude '{WITH_TORCH}' --set steps=2 --table cluster");
    // The nodes share this machine's CPUs, so either may be suspect for its speed.
    let ran = cluster.run(&run);
    assert!([0, 5].contains(&ran.code), "{}", ran.stderr);
    assert_eq!([ran.column("hosts"), ran.column("ranks")], [["node1,node2"], ["2"]]);
    assert!(ran.column("tokens_per_s")[0].parse::<f64>().unwrap() > 0.0);
}
