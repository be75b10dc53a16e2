//! The recipes for AMD GPUs that need no container, from the clone to the table.

use super::machine::Machine;

#[test]
#[ignore = "needs cmake"]
fn hbm_builds_the_hip_model() {
    let machine = Machine::amd(1);
    let ran = machine.pipe(&format!("{} --format csv", super::nvidia::hbm(&machine))).exits(0);
    assert_eq!(machine.calls("hipcc --offload-arch=gfx942 ").len(), 1);
    assert_eq!(machine.calls("hip-stream"), ["hip-stream --arraysize 1308622848"; 5]);
    ran.shows("\nTriad,2.98,2.984,2.982,5,ok\n");
}

/// The stand-in's commit of 2024, and its one for ROCm 7.
fn rccl_tests(machine: &Machine) -> (String, String) {
    machine.stand_in_for("https://github.com/ROCm/rccl-tests", "stand-ins/rccl-tests");
    let commits = machine.sh("bash stand-ins/rccl-tests/history.sh");
    let (old, new) = commits.split_once(' ').unwrap();
    (old.to_owned(), new.to_owned())
}

#[test]
fn rccl_takes_the_pin_that_builds_on_this_rocm() {
    let machine = Machine::amd(2);
    machine.pipe("plan rccl").exits(0).shows("ae3e635");
    machine.write("toolkit/.info/version", "7.0.2-56");
    machine.pipe("plan rccl").exits(0).shows("40b1b17");
    let (old, new) = rccl_tests(&machine);
    machine.pipe(&format!("run rccl --set tests_commit={old}")).exits(1).says("ncclFp8E4M3");
    machine.pipe(&format!("run rccl --set tests_commit={new}")).exits(0);
    assert_eq!(machine.calls("amdclang++ --offload-arch=gfx942 ").len(), 1);
}

#[test]
fn rccl_measures_each_algorithm_with_rocms_library() {
    let machine = Machine::amd(8);
    let (old, _) = rccl_tests(&machine);
    let run = format!("run rccl --set tests_commit={old}");
    let ran = machine.pipe(&format!("{run} --format csv --within 1% --out one")).exits(0);
    assert_eq!(ran.column("busbw"), [["315"; 31], ["210"; 31]].concat());
    ran.shows("algo,size,busbw,algbw,time_us,samples,status\nRing,8,315,180,5974.5,3,ok\n");
    let loaded = &machine.json("one/run.json")["executions"][0]["libraries"]["librccl.so"];
    assert!(loaded.as_str().unwrap().ends_with("toolkit/lib/librccl.so.1.0"), "{loaded}");
    assert_eq!(machine.calls("hipcc --offload-arch=gfx942 ").len(), 1);
    assert_eq!(machine.calls("all_reduce"), ["all_reduce_perf -b 8 -e 8G -f 2 -g 8 -n 40"; 6]);

    machine.pipe(&format!("{run} --set algos=auto --set runs=1")).exits(0);
    assert_eq!(
        machine.calls("with"),
        ["Ring", "Tree", "Ring", "Tree", "Ring", "Tree", "unset"]
            .map(|algo| format!("with NCCL_ALGO {algo}, 1 and /toolkit/lib"))
    );
}

#[test]
#[ignore = "needs cmake"]
fn transferbench_writes_its_configuration_and_gives_a_row_for_each_transfer() {
    let machine = Machine::amd(1);
    machine.upstream("ROCm/TransferBench");
    machine.sh("git -C stand-ins/TransferBench tag v1.67.00");
    machine.pipe("run transferbench --format csv").exits(0).prints(
        "test,transfer,source,executor,destination,bytes,gbps,ms,executor_gbps,samples,status
1,0,C0,G0:32,G0,268435456,51.5,5.212,51.1,1,ok
2,0,G0,G0:32,C0,268435456,52.5,5.212,52.1,1,ok
",
    );
    assert_eq!(machine.calls("hipcc --offload-arch=gfx942 ").len(), 1);
    assert_eq!(machine.calls("TransferBench"), ["TransferBench transfers.cfg 256M"]);

    let other = "run transferbench --format csv --set size=1M --set 'transfers=1 4 (G0->D0->G1)'";
    machine.pipe(other).exits(0).shows("\n1,0,G0,D0:4,G1,1048576,");
    machine.pipe("run transferbench --set transfers=wrong").exits(1).says("Parsing error");
}

#[test]
#[ignore = "needs cmake"]
fn transferbench_measures_each_gpu() {
    let machine = Machine::amd(2);
    machine.upstream("ROCm/TransferBench");
    machine.sh("git -C stand-ins/TransferBench tag v1.67.00");
    let ran = machine.pipe("run transferbench --format csv").exits(0);
    assert_eq!(ran.column("destination"), ["G0", "C0", "G1", "C0"]);
}

#[test]
fn recipes_for_the_other_vendor_run_nothing() {
    let machine = Machine::amd(1);
    for recipe in ["nccl", "gemm-cublaslt", "nvbandwidth", "gpu-check"] {
        machine
            .pipe(&format!("run {recipe}"))
            .exits(4)
            .says("NVIDIA GPU, and this machine shows none");
    }
}
