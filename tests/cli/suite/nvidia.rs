//! The recipes for NVIDIA GPUs, from the clone to the table.

use super::machine::{A100, B200, H100, L4, Machine};
use crate::fleet::cluster::Cluster;
use crate::sandbox::Ran;

/// The command that runs `nccl` on this machine.
pub fn nccl(machine: &Machine) -> String {
    let (library, tests) = (machine.upstream("NVIDIA/nccl"), machine.upstream("NVIDIA/nccl-tests"));
    format!("run nccl --set nccl_commit={library} --set tests_commit={tests}")
}

pub fn hbm(machine: &Machine) -> String {
    let commit = machine.upstream("gitaumark/BabelStream");
    format!("run hbm --set commit={commit} --set pause=0s --fact host.memory_mib=1000000")
}

pub fn gemm(machine: &Machine) -> String {
    format!("run gemm-cublaslt --set commit={}", machine.upstream("gitaumark/superbenchmark"))
}

fn nvbandwidth(machine: &mut Machine) -> String {
    machine.write("boost/include/boost/program_options.hpp", "");
    machine.write("boost/lib/libboost_program_options.a", "!<arch>\n");
    let boost = format!("{}/boost", machine.root());
    machine.set_env("CMAKE_PREFIX_PATH", &boost);
    format!("run nvbandwidth --set commit={}", machine.upstream("NVIDIA/nvbandwidth"))
}

fn shapes(ran: &Ran) -> Vec<String> {
    let [m, n, k] = ["m", "n", "k"].map(|name| ran.column(name));
    (0..m.len()).map(|row| format!("{}x{}x{}", m[row], n[row], k[row])).collect()
}

#[test]
fn nccl_builds_the_library_and_gives_in_place_figures() {
    let mut machine = Machine::nvidia(8, H100);
    machine.set_env("STAND_IN_NVSWITCH", "1");
    let run = nccl(&machine);
    let ran = machine.pipe(&format!("{run} --format csv --out first --within 1%")).exits(0);
    assert_eq!(
        machine.calls("all_reduce_perf"),
        ["all_reduce_perf -b 8 -e 8G -f 2 -g 8 -n 40 with NCCL_ALGO NVLS"; 3]
    );
    assert_eq!(machine.calls("nvcc -gencode=arch=compute_90,code=sm_90 ").len(), 2);
    let sizes: Vec<String> = (3..=33).map(|power| (1u64 << power).to_string()).collect();
    assert_eq!(ran.column("size"), sizes);
    assert_eq!(ran.column("busbw"), ["476"; 31]);
    assert_eq!(ran.column("algbw"), ["272"; 31]);
    assert_eq!(ran.column("time_us")[30], "31580.6");
    let loaded = &machine.json("first/run.json")["executions"][0]["libraries"]["libnccl.so"];
    assert!(loaded.as_str().unwrap().ends_with("/build/lib/libnccl.so.2.29.7"), "{loaded}");
    assert!(machine.read("first/run.json").contains("22907"));

    machine.forget_calls();
    machine
        .pipe(&run)
        .exits(0)
        .shows("8 GiB")
        .says("ND H100 v5")
        .never_says("one GPU")
        .never_says("were measured")
        .never_says("asked for");
    assert_eq!(machine.calls("nvcc"), [""; 0]);
}

#[test]
fn nccl_forces_an_algorithm_only_where_it_works() {
    for (count, model, choices) in [
        (8, H100, &[("", "8", "NVLS"), ("gpus=4", "4", "Ring"), ("algo=auto", "8", "unset")][..]),
        (8, A100, &[("", "8", "Ring"), ("algo=Tree", "8", "Tree")]),
        (8, ("NVIDIA H100 PCIe", "9.0", 81559), &[("", "8", "unset")]),
        (8, ("NVIDIA RTX PRO 6000", "12.0", 97887), &[("", "8", "unset")]),
        (4, ("NVIDIA GB200", "10.0", 189_471), &[("", "4", "Ring")]),
    ] {
        let mut machine = Machine::nvidia(count, model);
        machine.set_env("NCCL_ALGO", "CollNet");
        machine.set_env("STAND_IN_NVSWITCH", if model == H100 { "1" } else { "0" });
        let run = nccl(&machine);
        for (set, gpus, algo) in choices {
            machine.forget_calls();
            let flag = if set.is_empty() { "" } else { "--set" };
            // The stand-in is as fast as an H100, and so behind a GB200's published figure.
            let exit = if model.0.contains("GB200") { 5 } else { 0 };
            machine.pipe(&format!("{run} --set runs=1 {flag} {set}")).exits(exit);
            assert_eq!(
                machine.calls("all_reduce_perf"),
                [format!("all_reduce_perf -b 8 -e 8G -f 2 -g {gpus} -n 40 with NCCL_ALGO {algo}")]
            );
        }
    }
}

#[test]
fn gpu_check_shows_each_figures_share_of_its_peak() {
    let mut machine = Machine::nvidia(1, H100);
    machine.sh("bash stand-ins/machine/node.sh 1 1");
    let run = "run gpu-check --only run_hbm,run_gemm,run_copy --set sizes=8192 --set quick=true";
    let floors = format!("{run} --set hbm_floor=70 --set gemm_floor=65 --set copy_floor=55");
    machine.pipe(&floors).exits(0);
    for (table, share) in [("hbm", "89.5"), ("gemm", "91"), ("copy", "79.3")] {
        let shown = machine.pipe(&format!("show --table {table} --format csv"));
        assert_eq!(shown.column("percent_of_peak")[0], share);
    }
    machine.write("gpus/0/percent", "66");
    machine.pipe(&floors).exits(3).says("hbm_floor").says("gemm_floor").says("copy_floor");
    machine.set_env("STAND_IN_PEAK", "nan");
    machine.write("gpus/0/percent", "100");
    machine.pipe(&format!("{run} --set hbm_floor=99")).exits(0);
}

#[test]
fn gpu_check_judges_the_typical_round_too() {
    let machine = Machine::nvidia(1, H100);
    let run = "run gpu-check --only run_hbm --repeat 1 --within 5%";
    machine.pipe(run).exits(0);
    machine.write("gpus/0/rival", "python3");
    machine.pipe(run).exits(3).says("python3");
    assert_eq!(machine.pipe("show --table hbm --format csv").column("tbps")[0], "3");
}

#[test]
fn nccl_on_one_gpu_says_why_busbw_is_zero() {
    let machine = Machine::nvidia(1, H100);
    let run = nccl(&machine);
    machine.pipe(&run).exits(0).says("busbw is 0 because one GPU");
    assert_eq!(machine.pipe("show --format csv").exits(0).column("busbw"), ["0"; 31]);
    machine.pipe(&format!("{run} --set gpus=2")).exits(4).says("gpu.count is 1");
}

#[test]
#[ignore = "needs root, Slurm and Open MPI"]
fn nccl_cluster_has_a_rank_for_each_gpu_of_all_nodes_and_of_each_pair() {
    let machine = Machine::nvidia(2, H100);
    let arguments = nccl(&machine).replace("run nccl", "nccl-cluster");
    let cluster = Cluster::slurm_around(3, machine.0);
    let pairs = cluster.run(&format!("{arguments} --nodes 3 --table pairs")).exits(0);
    assert_eq!(pairs.column("hosts"), ["node1,node2", "node1,node3", "node2,node3"]);
    // The stand-in's algbw is 272, and busbw is that times 2(n-1)/n for n ranks.
    assert_eq!(pairs.column("busbw"), ["408"; 3]);
    let all = cluster.pipe("show --table bandwidth --format csv").exits(0);
    assert_eq!(all.column("busbw"), ["453.33"; 31]);
    assert_eq!(cluster.read("calls").matches("-DMPI_SUPPORT").count(), 1);
}

#[test]
fn nccl_that_prints_its_usage_and_exits_0_has_failed() {
    let mut machine = Machine::nvidia(2, H100);
    machine.set_env("STAND_IN_FAULT", "usage");
    machine.pipe(&nccl(&machine)).exits(1).says("Out of bounds values");
}

#[test]
fn nccl_fails_on_sizes_that_were_not_measured() {
    let mut machine = Machine::nvidia(2, H100);
    let run = nccl(&machine);
    machine.set_env("STAND_IN_FAULT", "reduced");
    machine.pipe(&run).exits(1).says("Reducing maxBytes").says("30 of the 31 rows");
    machine.set_env("STAND_IN_FAULT", "short");
    machine.pipe(&run).exits(1).says("29 of the 31 rows");
    machine.set_env("STAND_IN_FAULT", "wrong");
    machine.pipe(&run).exits(1).says("FAILED");
}

#[test]
fn nccl_asks_a_small_gpu_for_no_more_than_fits() {
    let machine = Machine::nvidia(2, L4);
    let ran = machine.pipe(&format!("{} --format csv", nccl(&machine))).exits(0);
    assert_eq!(ran.column("size").last().unwrap(), &(4u64 << 30).to_string());
}

#[test]
fn nccl_fails_if_another_library_is_loaded() {
    let mut machine = Machine::nvidia(2, H100);
    let run = nccl(&machine);
    machine.pipe(&run).exits(0);
    machine.sh("make -C stand-ins/nccl src.build NCCL_PATCH=3 BUILDDIR=$PWD/other");
    let other = format!("{}/other/lib", machine.root());
    machine.set_env("LD_LIBRARY_PATH", &other);
    machine.pipe(&run).exits(0);
    machine.set_env("LD_PRELOAD", &format!("{other}/libnccl.so.2"));
    machine.pipe(&run).exits(1).says("other/lib/libnccl.so.2.29.3, not the libnccl.so in");
}

#[test]
fn nccl_builds_with_condas_layout_and_for_each_model_of_gpu() {
    let machine = Machine::nvidia(2, H100);
    machine.write("gpus/1/compute_cap", "8.0");
    machine.sh("bash stand-ins/machine/toolkit.sh conda conda");
    machine.pipe(&format!("{} --set toolkit={}/conda", nccl(&machine), machine.root())).exits(0);
    let both = "nvcc -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_80,code=sm_80 ";
    assert_eq!(machine.calls(both).len(), 2);
}

#[test]
fn another_nvcc_off_the_path_rebuilds_and_none_runs_nothing() {
    let machine = Machine::nvidia(2, H100);
    let run = nccl(&machine);
    machine.pipe(&run).exits(0);
    machine.sh("echo '# newer' >> toolkit/bin/nvcc");
    machine.pipe(&run).exits(0).says("nvcc changed");
    machine.pipe(&format!("{run} --set toolkit=/absent")).exits(4).says("/absent/bin/nvcc");
}

#[test]
#[ignore = "needs cmake"]
fn hbm_runs_five_times_and_gives_min_max_and_mean() {
    let machine = Machine::nvidia(1, H100);
    let run = hbm(&machine);
    machine.pipe("plan hbm --fact host.memory_mib=64000").exits(0).shows("5 executions, 10s apart");
    machine.pipe(&format!("{run} --format csv --within 1%")).exits(0).prints(
        "operation,tbps_min,tbps_max,tbps_mean,samples,status
Copy,2.9,2.904,2.902,5,ok
Mul,2.91,2.914,2.912,5,ok
Add,2.97,2.974,2.972,5,ok
Triad,2.98,2.984,2.982,5,ok
Dot,3.18,3.184,3.182,5,ok
",
    );
    assert_eq!(machine.calls("nvcc -arch=sm_90 ").len(), 1);
    assert_eq!(machine.calls("cuda-stream"), ["cuda-stream --arraysize 1308622848"; 5]);
}

#[test]
#[ignore = "needs cmake"]
fn hbm_takes_upstream_and_a_size_for_a_small_gpu() {
    let machine = Machine::nvidia(1, L4);
    let commit = machine.upstream("UoB-HPC/BabelStream");
    machine.pipe("run hbm").exits(4).says("gpu.memory_mib is 23034");
    let set = format!("--set source=upstream --set commit={commit} --set array_size=1048576");
    machine.pipe(&format!("run hbm {set} --repeat 1")).exits(0).never_says("reference");
    assert_eq!(machine.calls("nvcc -arch=sm_89 ").len(), 1);
    assert_eq!(machine.calls("cuda-stream"), ["cuda-stream --arraysize 1048576"]);
}

#[test]
#[ignore = "needs cmake"]
fn hbm_gives_no_figure_after_a_failed_validation() {
    let mut machine = Machine::nvidia(1, A100);
    machine.set_env("STAND_IN_FAULT", "validation");
    let ran = machine.pipe(&format!("{} --repeat 1 --format csv", hbm(&machine)));
    let ran = ran.exits(1).says("Validation failed");
    assert!(ran.column("tbps_mean").iter().all(String::is_empty));
    assert_eq!(machine.calls("nvcc -arch=sm_80 ").len(), 1);
}

const SHAPES: [&str; 10] = [
    "1024x1024x1024",
    "2048x2048x2048",
    "4096x4096x4096",
    "8192x8192x8192",
    "16384x16384x16384",
    "32768x32768x32768",
    "1024x2145x1024",
    "6144x12288x12288",
    "802816x192x192",
    "802816x192x768",
];

#[test]
#[ignore = "needs cmake"]
fn gemm_runs_ten_shapes_in_fp8() {
    let machine = Machine::nvidia(1, H100);
    let ran = machine.pipe(&format!("{} --format csv", gemm(&machine))).exits(0);
    let ran =
        ran.shows("m,n,k,batch,time_us,tflops,").shows("\n6144,12288,12288,1,12288.5,1300,1,ok\n");
    assert_eq!(shapes(&ran), SHAPES);
    assert_eq!(
        machine.calls("cublaslt_gemm")[6],
        "cublaslt_gemm -m 1024 -n 2145 -k 1024 -b 1 -i 1000 -w 10000 -t fp8e4m3"
    );
    machine.pipe("show").says("ND H100 v5");
}

#[test]
#[ignore = "needs cmake"]
fn gemm_falls_back_to_fp16_without_the_largest_cube() {
    let machine = Machine::nvidia(1, A100);
    let ran = machine.pipe(&format!("{} --format csv", gemm(&machine))).exits(0);
    assert_eq!(shapes(&ran), [&SHAPES[..5], &SHAPES[6..]].concat());
    let calls = machine.calls("cublaslt_gemm");
    assert_eq!(calls.iter().filter(|call| call.ends_with(" -t fp16")).count(), 7 * 3 + 2);
}

#[test]
#[ignore = "needs cmake"]
fn gemm_takes_shapes_as_a_list_or_as_ranges() {
    let machine = Machine::nvidia(1, L4);
    let run = gemm(&machine);
    for (set, expected) in [
        ("shapes=64x32x16,8x8x8", "64x32x16 8x8x8"),
        ("'shapes=[[1, 2, 3]]'", "1x2x3"),
        ("m_range=8,16,8", "8x8x8 8x8x16 8x16x8 8x16x16 16x8x8 16x8x16 16x16x8 16x16x16"),
        ("m_range=8,20,8 --set n_range=4,4,1", "8x4x4 16x4x4 20x4x4"),
        ("m_range=8,16,8 --set ranges=one-at-a-time", "8x16x16 16x16x16 16x8x16 16x16x8"),
    ] {
        let ran = machine.pipe(&format!("{run} --set {set} --format csv")).exits(0);
        assert_eq!(shapes(&ran).join(" "), expected);
    }
    assert!(machine.calls("cublaslt_gemm").iter().all(|call| call.ends_with("fp8e4m3")));
    for set in ["shapes=1x2", "m_range=8,16", "k_range=8,16,8", "m_range=16,8,1"] {
        machine.pipe(&format!("{run} --set {set}")).exits(2);
    }
}

#[test]
#[ignore = "needs cmake"]
fn gemm_keeps_the_other_shapes_when_one_aborts() {
    let mut machine = Machine::nvidia(1, H100);
    machine.set_env("STAND_IN_FAULT", "16");
    let run = format!("{} --set shapes=8x8x8,16x8x8,32x8x8 --format csv", gemm(&machine));
    assert_eq!(machine.pipe(&run).exits(1).column("tflops"), ["1300", "", "1300"]);
}

#[test]
#[ignore = "needs cmake"]
fn gemm_is_built_for_a_gpu_that_upstream_does_not_list() {
    let machine = Machine::nvidia(1, B200);
    let run = format!("{} --format csv", gemm(&machine));
    assert_eq!(machine.pipe(&run).exits(0).column("tflops"), ["1300"; 10]);

    let ran = machine.pipe(&format!("{run} --set dtype=fp4e2m1")).exits(0);
    assert_eq!(shapes(&ran), [&SHAPES[..7], &SHAPES[8..]].concat());
    let ranges =
        "--set dtype=fp4e2m1 --set m_range=8,16,8 --set n_range=8,8,1 --set k_range=8,16,8";
    let ran = machine.pipe(&format!("{run} {ranges}")).exits(0).says("k above m are left out");
    assert_eq!(shapes(&ran), ["8x8x8", "16x8x8", "16x8x16"]);
}

#[test]
fn gemm_leaves_out_shapes_that_would_not_finish() {
    let plan = "plan gemm-cublaslt --set dtype=fp64";
    Machine::nvidia(1, H100).pipe(plan).exits(0).shows("-m 16384").never_says("-m 32768");
    Machine::nvidia(1, L4).pipe(plan).exits(0).shows("-m 4096").never_says("-m 8192");
}

#[test]
#[ignore = "needs cmake"]
fn nvbandwidth_gives_a_row_for_each_cell_of_each_matrix() {
    let mut machine = Machine::nvidia(2, H100);
    let run = nvbandwidth(&mut machine);
    let ran = machine.pipe(&format!("{run} --format csv")).exits(0);
    let both_ways = "device_to_device_bidirectional_memcpy_read_ce";
    assert_eq!(machine.calls("nvcc -arch=sm_90 ").len(), 1);
    assert_eq!(
        machine.calls("nvbandwidth"),
        ["device_to_host_memcpy_ce", "host_to_device_memcpy_ce", both_ways]
            .map(|test| format!("nvbandwidth -b 512 -i 3 -t {test}"))
    );
    assert_eq!(
        ran.column("gbps").join(" "),
        "52 52.01 51 51.01 330.01 330.1 340.01 340.1 670.01 670.1"
    );
    ran.shows(&format!(",{both_ways}_total,1,0,670.1,1,ok\n"));

    // The published figures are for the SM tests.
    machine.pipe(&format!("{run} --within 5%")).exits(3).says("reference");
    machine.pipe(&format!("{run} --within 5% --set tests=host_to_device_memcpy_sm")).exits(0);
}

#[test]
#[ignore = "needs cmake"]
fn nvbandwidth_fails_a_test_that_is_waived_or_unknown() {
    let mut machine = Machine::nvidia(2, L4);
    machine.set_env("STAND_IN_FAULT", "no-peers");
    let run = format!("{} --format csv", nvbandwidth(&mut machine));
    assert_eq!(machine.pipe(&run).exits(1).column("gbps"), ["52", "52.01", "51", "51.01", ""]);
    machine.pipe(&format!("{run} --set tests=typo")).exits(1).says("Testcase typo not found");

    machine.set_env("STAND_IN_COUNT", "1");
    assert_eq!(machine.pipe(&run).exits(0).column("gbps"), ["52", "51"]);
    machine.set_env("STAND_IN_FAULT", "error");
    machine.pipe(&run).exits(1).says("threw an exception");
}
