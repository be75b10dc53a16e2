//! The `burn-in` recipe and the `accept` suite.

use super::node::{Verdicts, node, simulate};
use crate::fleet::cluster::Cluster;
use crate::suite::machine::Machine;

const BURN: &str = "run burn-in --set duration=15 --set seconds=1";
/// CPU memory is real here, and as uneven as the machine that runs the tests.
const ACCEPT: &str = "run accept --set burn=0 --set memory.mib=16 --set memory.threads=1";

fn with_nccl(mut machine: Machine) -> Machine {
    machine = machine.with_nccl();
    machine.sh("install -m 755 stand-ins/machine/ib_write_bw.py bin/ib_write_bw");
    machine.set_env("STAND_IN_AT_ONCE", "any");
    machine
}

fn accept(plant: &str, exit: i32) -> Verdicts {
    let port = crate::suite::fabric::free_ports();
    Verdicts::of_run(&with_nccl(node(plant)), &format!("{ACCEPT} --set rdma.port={port}"), exit)
}

#[test]
fn burn_in_loads_all_gpus_at_once_and_names_the_one_that_is_wrong() {
    let mut machine = node("true");
    machine.set_env("STAND_IN_AT_ONCE", "4");
    let ran = machine.pipe(&format!("{BURN} --table rate --format csv")).exits(0);
    assert_eq!(ran.column("tflops"), ["650"; 4]);
    assert_eq!(ran.column("samples"), ["15"; 4]);
    assert_eq!(machine.calls("burn").len(), 4, "each GPU has one unbroken load");

    machine.write("gpus/2/wrong", "");
    let verdicts = Verdicts::of_run(&machine, BURN, 1);
    let [finding] = verdicts.serious(None)[..] else { panic!("{}", verdicts.0) };
    assert_eq!(finding["bus_id"], "0000:12:00.0");
    assert!(finding["text"].as_str().unwrap().contains(" matrix products"));
}

#[test]
fn wrong_results_are_a_lasting_defect_of_one_gpu_and_have_an_action() {
    let machine = node("gpu 2 wrong ''");
    for command in [BURN, "run gpu-check --only run_hbm", "run gpu-check --only run_gemm"] {
        let verdicts = Verdicts::of_run(&machine, command, 1);
        let [finding] = verdicts.serious(None)[..] else { panic!("{}", verdicts.0) };
        assert!(finding["text"].as_str().unwrap().contains("computes wrong results"), "{finding}");
        assert_eq!(finding["lasting"], true);
        assert_eq!(finding["device"], 2);
        assert!(["uuid", "serial", "action"].iter().all(|it| finding[it].is_string()), "{finding}");
    }
}

#[test]
fn a_verify_can_name_one_gpu_of_several_by_its_uuid() {
    let machine = node("true");
    let uuid = machine.sh("bin/nvidia-smi --query-gpu=uuid --format=csv,noheader | sed -n 4p");
    let recipe = format!(
        "step.all.run = 'echo bad {} 1'
         [step.t]
         from = 'all'
         extract = '^bad GPU-(?<uuid>.+) (?<count>.+)'
         metric.count = {{}}
         verify = [{{ test = 'count == 0', message = 'it errs', gpu = '{{{{ uuid }}}}', lasting = true }}]",
        uuid.trim()
    );
    machine.write("r.toml", recipe);
    let verdicts = Verdicts::of_run(&machine, "run r.toml", 1);
    assert_eq!(verdicts.serious(None)[0]["bus_id"], "0000:13:00.0");
}

#[test]
fn gpu_check_measures_every_gpu_and_has_floors_with_no_flags() {
    let check = "run gpu-check --only run_hbm,run_gemm --repeat 1";
    Verdicts::of_run(&node("gpu 1 percent 97"), check, 0);
    let verdicts = Verdicts::of_run(&node("gpu 3 percent 80"), check, 3);
    assert!(verdicts.serious(None).iter().all(|finding| finding["device"] == 3));

    let all_slow =
        node("gpu all name 'NVIDIA Unheard Of'; for n in 0 1 2 3; do gpu $n percent 60; done");
    all_slow.pipe(check).exits(3).says("below the floor of 70%").says("≥65% of peak");
}

#[test]
fn gpus_of_different_models_are_not_held_against_one_another() {
    let mut machine = node("gpu 1 name 'NVIDIA Unheard Of'; gpu 1 percent 80");
    machine.set_env("CUDA_VISIBLE_DEVICES", "0,1");
    let ran = machine.pipe("run gpu-check --only run_copy --table copy --format csv").exits(0);
    assert_eq!(ran.column("gbps"), ["50", "50", "40", "40"]);
}

#[test]
fn copies_are_suspect_below_half_of_the_link_and_fail_below_a_quarter() {
    for (percent, exit) in [(84, 0), (34, 5), (28, 3)] {
        let machine = node(&format!("for n in 0 1 2 3; do gpu $n percent {percent}; done"));
        machine.pipe("run gpu-check --only run_copy").exits(exit);
    }
}

#[test]
fn burn_in_fails_on_a_flipped_bit_and_on_memory_that_it_cannot_test() {
    let machine = node("true");
    machine
        .pipe(&format!("{BURN} --set flip_a_bit=product"))
        .exits(1)
        .says("computes wrong results");
    machine
        .pipe(&format!("{BURN} --set flip_a_bit=memory"))
        .exits(1)
        .says("gives back wrong words");
    machine.write("gpus/1/rival", "python3");
    machine.pipe(BURN).exits(1).says("only 60.0% of the GPU's memory");
}

#[test]
#[ignore = "needs python3"]
fn accept_passes_a_healthy_node() {
    let verdicts = accept("true", 0);
    let tables = verdicts.0["tables"].as_array().unwrap();
    let names: Vec<&str> = tables.iter().map(|table| table["step"].as_str().unwrap()).collect();
    for wanted in
        ["hbm", "gemm", "copy", "links", "allreduce", "rate", "memory", "bandwidth", "loopback"]
    {
        assert!(names.contains(&wanted), "{names:?}");
    }
}

#[test]
#[ignore = "needs python3"]
fn accept_refuses_gpus_at_two_thirds_though_all_are_alike() {
    let slow = "for index in 0 1 2 3; do gpu $index percent 66; done";
    for model in ["true", "gpu all name 'NVIDIA Unheard Of'"] {
        assert_eq!(accept(&format!("{slow}; {model}"), 3).0["hosts"][0]["verdict"], "fail");
    }
}

#[test]
#[ignore = "needs python3"]
fn accept_gives_a_slow_copy_its_narrow_link_as_the_cause() {
    let verdicts = accept("gpu 2 pcie.link.width.current 8", 3);
    let findings = verdicts.serious(None);
    assert!(!findings.is_empty());
    for finding in findings {
        assert_eq!(
            [&finding["bus_id"], &finding["cause"]],
            ["0000:12:00.0", "PCIe link x8 of x16"]
        );
        assert!(finding["table"].as_str().unwrap().starts_with("gpu-check.copy"), "{finding}");
    }
}

#[test]
#[ignore = "needs python3"]
fn accept_does_not_blame_a_narrow_link_for_a_slow_gemm() {
    let verdicts = accept("gpu 2 pcie.link.width.current 8; gpu 2 percent 70", 3);
    let findings = verdicts.serious(None);
    let gemm = findings.iter().find(|it| it["table"] == "gemm.gemm").expect("the GEMM is slow");
    assert_ne!(gemm["cause"], "PCIe link x8 of x16");
}

#[test]
fn accept_asks_for_nccl_only_if_told_to() {
    let command = format!("{ACCEPT} --only run_hbm,run_allreduce");
    node("true").pipe(&command).exits(0).says("no NCCL found");
    let verdicts = Verdicts::of_run(&node("true"), &format!("{command} --set needs_nccl=true"), 1);
    assert_eq!(verdicts.0["hosts"][0]["verdict"], "unknown");
    assert!(verdicts.0["hosts"][0]["reason"].as_str().unwrap().contains("no NCCL found"));
}

#[test]
fn accept_names_a_driver_that_hangs() {
    let mut machine = node("touch hang");
    machine.set_env("PIPE_PROBE_TIMEOUT", "0.3");
    let verdicts = Verdicts::of_run(&machine, ACCEPT, 1);
    assert_eq!(verdicts.0["hosts"][0]["verdict"], "fail");
    assert!(verdicts.0["hosts"][0]["reason"].as_str().unwrap().contains("gave no answer"));
}

#[test]
#[ignore = "needs root and sshd"]
fn accept_gives_each_node_of_a_cluster_its_verdict() {
    let cluster = Cluster::ssh(4, "");
    let plants = [
        "true",
        "gpu 1 percent 72",
        "gpu 3 lost ''; xid 3 79 'GPU has fallen off the bus.'",
        "true",
    ];
    let flags =
        format!("--hosts node[1-4] --ssh-config bed/ssh_config {}", simulate(&cluster, &plants));
    let only = "--only run_hbm,run_gemm,run_copy,burn,test_memory";
    cluster
        .enter(&format!("pipe run accept --set burn=0 {only} {flags} --out delivery"))
        .wait()
        .exits(3)
        .says("Xid 79");
    let verdicts = Verdicts::of_run(&cluster, "show delivery", 3);
    assert_eq!(verdicts.serious(Some("node3")).len(), 1, "a lost GPU is one fault");
    cluster.pipe("show delivery --bad-hosts").prints("node2\nnode3\n");
}

#[test]
#[ignore = "needs root, sshd and tmux"]
fn the_readme_shows_a_real_verdict() {
    let cluster = Cluster::ssh(4, "");
    let lost = "gpu 3 lost ''; xid 3 79 'GPU has fallen off the bus.'";
    let nodes = simulate(&cluster, &["true", "gpu 2 pcie.link.width.current 8", lost, "true"]);
    let command =
        format!("pipe health --hosts node[1-4] --ssh-config bed/ssh_config {nodes} --out out");
    cluster.enter(&command).wait().exits(3);

    let readme = std::fs::read_to_string(crate::sandbox::repository("README.md")).unwrap();
    let shown = readme.split("--hosts 'node[1-4]'\n").nth(1).unwrap().split("```").next().unwrap();
    let screen = crate::verdict::screen::after(&cluster, "show out");
    assert!(screen.contains(shown), "{screen}");
}

#[test]
fn an_all_reduce_is_held_to_the_nvlinks_with_no_peers_and_no_spec() {
    let mut machine = with_nccl(node("true"));
    machine.set_env("STAND_IN_BUSBW", "37");
    let command = "run gpu-check --only run_allreduce --set quick=true";
    machine
        .pipe(command)
        .exits(3)
        .says("reaches 37 GB/s, where its NVLinks should give at least 239 GB/s");
    machine.write("gpus/all/nvlinks", "0");
    machine.pipe(command).exits(3).says("at least 75 GB/s");
    machine.write("gpus/all/name", "NVIDIA H100 PCIe");
    machine.pipe(command).exits(0);
}

#[test]
fn a_port_is_held_to_its_bus_where_that_is_slower_and_not_blamed_if_it_cannot_be_opened() {
    let machine = node("shape gb300 xdr");
    let prints = |text: &str| machine.script("bin/ib_write_bw", text);
    prints("echo 'BW average[Gb/sec]'; echo ' 8388608 7000 0.00 460.00 0.007'");
    machine.pipe("run rdma").exits(0);
    prints("echo 'BW average[Gb/sec]'; echo ' 8388608 7000 0.00 360.00 0.007'");
    machine.pipe("run rdma").exits(3);
    prints("echo ' Unable to find the Infiniband/RoCE device' >&2; exit 1");
    machine.pipe("run rdma").exits(1).says("this process cannot use mlx5_0");
}
