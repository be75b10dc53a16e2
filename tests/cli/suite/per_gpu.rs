//! Measuring each GPU of a machine, and naming the slow one. The stand-in programs fail if they
//! overlap when they should be alone, or are alone when they should overlap.

use super::machine::{H100, Machine};
use super::nvidia::{gemm, hbm};
use crate::sandbox::Ran;

/// Runs in turn and then all at once on three GPUs: first when all are well, then with GPU 1 slow.
fn in_both_ways(mut machine: Machine, run: &str, slow_one: &str, check: impl Fn(&Machine, Ran)) {
    for way in ["in-turn", "together"] {
        if way == "together" {
            machine.set_env("STAND_IN_AT_ONCE", "3");
        }
        let run = format!("{run} --set per_gpu={way} --repeat 1 --format csv");
        machine.set_env("STAND_IN_SLOW", "none");
        machine.pipe(&run).exits(0);

        machine.set_env("STAND_IN_SLOW", "1");
        machine.forget_calls();
        let ran = machine.pipe(&run).exits(3).says(slow_one);
        let named: Vec<_> =
            ran.stderr.lines().filter(|line| line.starts_with("    device=")).collect();
        assert!(!named.is_empty() && named.iter().all(|line| line.contains(slow_one)), "{named:?}");
        check(&machine, ran);
    }
}

/// What each call of a program could see, in order.
fn seen_by(machine: &Machine, program: &str) -> Vec<String> {
    let visible = |call: &String| call.rsplit(" on ").next().unwrap().to_owned();
    let mut seen: Vec<String> = machine.calls(program).iter().map(visible).collect();
    seen.sort();
    seen.dedup();
    seen
}

const UUIDS: [&str; 3] = ["GPU-stand-in-0", "GPU-stand-in-1", "GPU-stand-in-2"];
const SLOW_ONE: &str = "device=1 bus_id=0000:11:00.0";

#[test]
#[ignore = "needs cmake"]
fn hbm_names_the_slow_nvidia_gpu() {
    let machine = Machine::nvidia(3, H100);
    let run = hbm(&machine);
    in_both_ways(machine, &run, SLOW_ONE, |machine, ran| {
        assert_eq!(seen_by(machine, "cuda-stream"), UUIDS);
        ran.shows("\n1,0000:11:00.0,Copy,2.32,").shows("\n2,0000:12:00.0,Copy,2.9,");
    });
}

#[test]
#[ignore = "needs cmake"]
fn hbm_names_the_slow_amd_gpu() {
    let machine = Machine::amd(3);
    let run = hbm(&machine);
    in_both_ways(machine, &run, "device=1 bus_id=0000:21:00.0", |machine, _| {
        assert_eq!(seen_by(machine, "hip-stream"), ["0", "1", "2"]);
    });
}

#[test]
#[ignore = "needs cmake"]
fn gemm_names_the_slow_gpu() {
    let machine = Machine::nvidia(3, H100);
    let run = format!("{} --set shapes=64x64x64,128x128x128", gemm(&machine));
    in_both_ways(machine, &run, SLOW_ONE, |machine, ran| {
        assert_eq!(seen_by(machine, "cublaslt_gemm -m 128"), UUIDS);
        assert_eq!(ran.column("tflops"), ["1300", "1300", "1040", "1040", "1300", "1300"]);
    });
}

#[test]
fn gpu_check_names_the_slow_gpu() {
    let run = "run gpu-check --only hbm,gemm,copy --set sizes=8192 --table copy";
    in_both_ways(Machine::nvidia(3, H100), run, SLOW_ONE, |machine, ran| {
        for program in ["hbm", "gemm --dtype fp8e4m3 --size 8192", "gemm --dtype fp16", "copy"] {
            assert_eq!(seen_by(machine, program), UUIDS);
        }
        assert_eq!(ran.column("gbps"), ["50", "50", "40", "40", "50", "50"]);
    });
}

#[test]
fn only_the_visible_gpus_are_measured_and_they_keep_their_index() {
    let mut machine = Machine::nvidia(4, H100);
    machine.set_env("CUDA_VISIBLE_DEVICES", "3,1");
    let run = "run gpu-check --only copy --set per_gpu=in-turn --repeat 1 --format csv";
    assert_eq!(machine.pipe(run).exits(0).column("device"), ["3", "3", "1", "1"]);
    assert_eq!(seen_by(&machine, "copy"), ["GPU-stand-in-1", "GPU-stand-in-3"]);
}

#[test]
fn the_threshold_is_a_param_and_one_gpu_has_no_peers() {
    let mut machine = Machine::nvidia(3, H100);
    machine.set_env("STAND_IN_SLOW", "1");
    let run = "run gpu-check --only copy --set per_gpu=in-turn --repeat 1";
    machine.pipe(&format!("{run} --set gpus_within=25%")).exits(0);
    machine.set_env("STAND_IN_COUNT", "1");
    machine.pipe(run).exits(0).shows("0000:10:00.0");
}
