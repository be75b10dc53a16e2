//! What a machine lacks for a shipped recipe is said at once, before anything is fetched or built.

use super::machine::{A100, B200, H100, Machine};

#[track_caller]
fn refuses(machine: &Machine, arguments: &str, words: &str) {
    machine.pipe(&format!("run {arguments}")).exits(4).says(words);
    assert!(!machine.path("results").exists());
}

#[test]
fn a_run_needs_a_toolkit_and_a_plan_does_not() {
    let (nvidia, amd) = (Machine::nvidia(2, H100), Machine::amd(2));
    let hbm = "hbm --fact host.memory_mib=64000";
    for recipe in ["nccl", hbm, "gemm-cublaslt", "nvbandwidth"] {
        let arguments = format!("{recipe} --set toolkit=/absent");
        refuses(&nvidia, &arguments, "no CUDA toolkit found");
        nvidia.pipe(&format!("plan {arguments}")).exits(0);
    }
    for recipe in ["rccl", hbm, "transferbench"] {
        let arguments = format!("{recipe} --set toolkit=/absent");
        refuses(&amd, &arguments, "no ROCm found");
        amd.pipe(&format!("plan {arguments}")).exits(0);
    }
}

#[test]
fn a_toolkit_must_suit_the_gpu_and_the_driver() {
    for (model, release, words) in [
        (B200, "12.4", "CUDA 12.4 is too old for this GPU (sm_100)"),
        (H100, "11.4", "CUDA 11.4 is too old for this GPU (sm_90)"),
        (("Tesla V100", "7.0", 32768), "13.0", "no longer support this GPU (sm_70)"),
        (H100, "13.0", "the driver 560.35.03 is too old for CUDA 13.0"),
        (A100, "11.4", "needs CUDA 11.8"),
    ] {
        let machine = Machine::nvidia(1, model);
        machine.write("toolkit/.info/version", release);
        refuses(&machine, "gemm-cublaslt", words);
    }
}

#[test]
#[ignore = "needs cmake"]
fn forward_compatibility_lets_an_old_driver_take_a_new_toolkit() {
    let machine = Machine::nvidia(1, H100);
    machine.write("toolkit/.info/version", "13.0");
    machine.write("toolkit/compat/libcuda.so.1", "");
    machine.pipe(&super::nvidia::hbm(&machine)).exits(0);
}

#[test]
fn a_driver_that_tells_no_architecture_is_named() {
    let machine = Machine::nvidia(1, ("Tesla V100", "[N/A]", 32768));
    for recipe in ["nccl", "hbm --set array_size=1024", "gemm-cublaslt"] {
        machine.pipe(&format!("plan {recipe}")).exits(4).says("--fact gpu.arch=");
        machine.pipe(&format!("plan {recipe} --fact gpu.arch=sm_70")).exits(0).shows("sm_70");
    }
}

#[test]
fn hbm_needs_host_memory_for_each_gpu_that_runs_at_once() {
    let machine = Machine::nvidia(8, H100);
    refuses(&machine, "hbm --fact host.memory_mib=16000", "29952 MiB of host memory");
    let hbm = "hbm --fact host.memory_mib=128000 --set per_gpu=";
    refuses(&machine, &format!("{hbm}together"), "--set per_gpu=in-turn");
    machine.pipe(&format!("plan {hbm}in-turn")).exits(0);
    refuses(&machine, "hbm --set array_size=1000", "a multiple of 1024");
}

#[test]
fn headers_and_libraries_are_looked_for() {
    let (nvidia, amd) = (Machine::nvidia(1, H100), Machine::amd(1));
    refuses(&amd, "rccl --set rccl_home=/absent", "no RCCL found");
    refuses(&nvidia, "nccl-cluster --only bandwidth --set mpi_home=/absent", "no MPI headers");
    if !std::path::Path::new("/usr/include/boost/program_options.hpp").exists() {
        refuses(&nvidia, "nvbandwidth", "libboost-program-options-dev");
    }
}

#[test]
fn a_gpu_that_cannot_run_the_benchmark_is_named() {
    refuses(&Machine::nvidia(1, A100), "gemm-cublaslt --set dtype=fp8e4m3", "has no fp8e4m3");
    let amd = Machine::amd(1);
    refuses(&amd, "gemm-hipblaslt --fact gpu.arch=gfx90a", "has no FP8");
    refuses(&amd, "gemm-hipblaslt --fact gpu.arch=gfx950", "are for MI300");
    refuses(&amd, "flash-attention --fact gpu.arch=gfx950", "--set image=");
    amd.pipe("plan gemm-hipblaslt --fact gpu.arch=gfx950 --set commit=new --set image=new")
        .exits(0);
}
