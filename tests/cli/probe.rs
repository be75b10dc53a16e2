//! `pipe probe` and the recipes on it, against stand-ins for the libraries of the driver, cuBLASLt and NCCL.

use crate::fleet::cluster::Cluster;
use crate::health::node::{Verdicts, node, simulate};
use crate::sandbox::Sandbox;
use crate::suite::machine::{H100, Machine};

const ACCEPT: &str = "run accept --set memory.mib=1 --set memory.threads=1 --only run_hbm,run_copy,run_links,run_gemm,run_allreduce,burn,test_memory";

fn without_toolkit(machine: Machine) -> Machine {
    machine.sh("rm -r toolkit");
    machine
}

#[test]
fn a_driver_that_is_absent_old_or_a_stub_is_named() {
    let mut machine = Machine::nvidia(1, H100);
    machine.set_env("STAND_IN_CUDA", "10020");
    machine.pipe("probe hbm").exits(4).says("too old: it is for CUDA 10.2");
    for (error, exit, words) in [
        ("34", 4, "the toolkit's stub"),
        ("100", 4, "shows no GPU"),
        ("802", 1, "start the fabric manager"),
    ] {
        machine.set_env("STAND_IN_INIT_ERROR", error);
        machine.pipe("probe burn").exits(exit).says(words).never_says("panicked");
    }
    machine.write("stand-ins/driver/lib/libcuda.so.1", "not a library");
    for test in ["hbm", "copy", "links", "memory", "gemm", "burn", "collectives"] {
        machine
            .pipe(&format!("probe {test}"))
            .exits(4)
            .says("no NVIDIA driver")
            .says("libcuda.so.1");
    }
}

#[test]
fn a_stub_for_linkers_on_the_loaders_path_does_no_harm() {
    let mut machine = Machine::nvidia(1, H100);
    machine.sh(
        "mkdir stubs; echo 'int cuInit() { return 34; }' | cc -shared -x c - -o stubs/libcuda.so",
    );
    let root = machine.root();
    machine.set_env("LD_LIBRARY_PATH", &format!("{root}/stubs:{root}/stand-ins/driver/lib"));
    machine.pipe("probe hbm").exits(0).shows("check: passed");
}

#[test]
fn each_test_finds_a_flipped_bit() {
    let machine = node("true").with_nccl();
    for test in ["copy", "links", "memory", "burn", "burn --cublaslt none", "collectives"] {
        machine.pipe(&format!("probe {test}")).exits(0).shows("check: passed");
        let ran = machine.pipe(&format!("probe {test} --flip-a-bit")).exits(3).shows("wrong: ");
        assert!(!ran.stdout.contains("passed"), "{}", ran.stdout);
    }
    machine
        .pipe("run gpu-check --only run_copy --set flip_a_bit=true")
        .exits(1)
        .says("a copy has changed its data: 1 of");
}

#[test]
fn a_host_with_only_the_driver_passes_and_is_told_what_libraries_would_add() {
    let machine = without_toolkit(node("true"));
    let ran = machine.pipe(ACCEPT).exits(0).says("The library would add FP8").says("no NCCL found");
    ran.never_says("building");
    for table in ["gemm.gemm", "rate"] {
        let shown = machine.pipe(&format!("show --table {table} --format csv"));
        assert_eq!(shown.column("by"), ["own"; 4]);
    }
    machine.write("gpus/all/percent", "25");
    machine.pipe("run gpu-check --only run_gemm").exits(3).says("below the floor");
    machine.pipe("run burn-in --only burn --set duration=9").exits(3).says("15.8% of its peak");
}

#[test]
fn what_the_own_kernel_cannot_do_is_refused() {
    let machine = without_toolkit(Machine::nvidia(1, H100));
    machine.pipe("probe gemm --dtype fp8e4m3").exits(4).says("fp8e4m3 needs cuBLASLt");
    machine.pipe("probe gemm --size 1000").exits(4).says("no multiple of 256 needs cuBLASLt");
    machine
        .pipe("run gpu-check --set toolkit=/absent")
        .exits(4)
        .says("no cuBLASLt found in /absent");
    machine.pipe("probe gemm --cublaslt r.toml").exits(1).says("cannot use r.toml");
    let turing = without_toolkit(Machine::nvidia(1, ("Tesla T4", "7.5", 15360)));
    turing.pipe("probe gemm").exits(0).shows("by=own");
    let volta = without_toolkit(Machine::nvidia(1, ("Tesla V100", "7.0", 32768)));
    volta.pipe("probe hbm").exits(0);
    volta.pipe("probe gemm").exits(4).says("before sm_75 needs cuBLASLt");
    volta.pipe("run burn-in").exits(4).says("which a GPU before sm_75 needs");
}

#[test]
#[ignore = "needs python3"]
fn libraries_are_found_among_pips_packages_if_the_driver_can_run_them() {
    let mut machine = without_toolkit(node("true"));
    machine.sh("cd stand-ins/driver; site=$SANDBOX/site/nvidia
         install -D libcublasLt.so.12 $site/cublas/lib/libcublasLt.so.12
         install -D libcublasLt.so.12 $site/cu13/lib/libcublasLt.so.13
         install -D libnccl.so.2 $site/nccl/lib/libnccl.so.2");
    let site = format!("{}/site", machine.root());
    machine.set_env("PYTHONPATH", &site);
    machine.pipe(&format!("{ACCEPT} --out old")).exits(0).never_says("would add");
    let record = machine.read("old/run.json");
    assert!(
        record.contains("cublas/lib/libcublasLt.so.12") && record.contains("nccl/lib/libnccl.so.2")
    );
    assert!(!record.contains("cu13"));
    for (folder, name) in [("nvidia_nccl_cu13", "nvidia-nccl-cu13"), ("torch", "torch")] {
        let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: 2.28.0\n");
        machine.write(&format!("site/{folder}-2.28.0.dist-info/METADATA"), metadata);
    }
    let plan = machine.pipe("plan accept").exits(0).stdout;
    assert!(!plan.contains("nccl/lib") && !plan.contains("train.py"), "{plan}");
    machine.write("gpus/all/driver_version", "580.65.06");
    machine.pipe("plan burn-in").exits(0).shows("cu13/lib/libcublasLt.so.13");
    machine.pipe("plan accept").exits(0).shows("nccl/lib").shows("train.py");
}

#[test]
fn a_bad_nvlink_is_named_by_its_two_ends() {
    let links = "run gpu-check --only run_links --repeat 1";
    let ran = node("true").pipe(&format!("{links} --format csv")).exits(0);
    assert_eq!(ran.column("gbps"), ["390"; 12]);
    for (plant, exit, words) in [
        ("gpu 1 gbps_to_3 320", 3, "GPU 1 copies to GPU 3 at 82.1% of the rate of the best"),
        ("gpu all peer_access 0", 3, "at 20 GB/s, where its NVLinks should give at least 239"),
        ("gpu 2 spoils_to_0 1", 1, "copying from GPU 2 to GPU 0 changed 1 of"),
    ] {
        node(plant).pipe(links).exits(exit).says(words);
    }
    let machine = node("gpu 2 spoils_to_0 1");
    machine.pipe(&format!("{links} --out spoilt")).exits(1);
    machine.sh("rm gpus/2/spoils_to_0");
    machine.pipe("run --retest spoilt").exits(3).says("no GPU has been replaced");
    let mut machine = node("gpu 2 gbps_to_3 100");
    machine.set_env("CUDA_VISIBLE_DEVICES", "2,3");
    machine.pipe(links).exits(3).says("GPU 2 copies to GPU 3 at 100 GB/s");
    // Across PCIe, pairs differ by design.
    node("gpu all nvlinks 0; gpu 0 gbps_to_3 18").pipe(links).exits(0);
}

#[test]
fn a_speed_that_sinks_in_one_unbroken_load_is_found_and_plotted() {
    let machine = node("gpu all sinks ''");
    let burn = "run burn-in --only burn --set duration=15s --set seconds=1 --out hot";
    machine.pipe(burn).exits(5).says("fell 20% in 15").says("from 650.0 TFLOPS to 520.0");
    machine.pipe("report hot -o hot.html").exits(0);
    assert!(machine.read("hot.html").contains("tflops during the run"));
}

#[test]
fn rows_over_time_are_samples_and_a_derived_table_takes_their_median() {
    let table = "[step.t]\nfrom = 'r'\nextract = 't=(?<t>\\S+) v=(?<v>.+)'\nelapsed = 't'\n";
    let derived = "[step.d]\nderive = 't'\nmetric.twice.value = '2 * v'";
    let recipe =
        |rows: &str| format!("step.r.run = 'printf \"t=%s v=%s\\n\" {rows}'\n{table}{derived}");
    let sandbox = Sandbox::with_recipe(&recipe("1 10 2 11 3 15"));
    let ran = sandbox.pipe("run r.toml --table t --format csv").exits(0);
    assert_eq!(ran.stdout, "v,samples,status\n11,3,ok\n");
    assert_eq!(sandbox.pipe("show --table d --format csv").column("twice"), ["22"]);
    sandbox.write("r.toml", recipe("soon 10"));
    sandbox.pipe("run r.toml").exits(1).says("`t` must be a number of seconds");
    sandbox.write("r.toml", format!("step.r.run = 'true'\n{table}pool = 'mean'\nmethod = 'v'"));
    sandbox
        .pipe("check r.toml")
        .exits(2)
        .says("takes no `pool`")
        .says("unknown sweep variable `v`");
}

#[test]
fn collectives_count_bandwidth_as_nccl_tests_does_and_one_failed_rank_ends_all() {
    let machine = Machine::nvidia(4, H100).with_nccl();
    let ran = machine.pipe("probe collectives --sizes 1G").exits(0).shows("nccl version: 2.28.3");
    let figures =
        ran.stdout.lines().filter_map(|line| line.split_once(" algbw=")).map(|(_, rest)| rest);
    let others = "520.000 busbw=390.000";
    assert_eq!(Vec::from_iter(figures), ["260.000 busbw=390.000", others, others, others]);
    machine.write("gpus/2/nccl_fails", "1");
    machine.pipe("probe collectives").exits(1).says("GPU 2").says("unhandled system error");
    machine.pipe("probe collectives --across-hosts").exits(2).says("$RANK is not set");
}

#[test]
#[ignore = "needs root and sshd"]
fn collectives_join_hosts_that_differ_in_their_gpus_with_no_mpi() {
    let cluster = Cluster::ssh(3, "");
    let with_nccl = "cp stand-ins/driver/libnccl.so.2 toolkit/lib64/";
    let nodes = simulate(&cluster, &[with_nccl; 3]);
    cluster.write(
        "r.toml",
        "[step.all]
         nodes = 'all'
         mpi = false
         env.CUDA_VISIBLE_DEVICES = \"{{ '0' if host.name == 'node2' else '0,1,2' }}\"
         run = '{{ pipe.program }} probe collectives --across-hosts --sizes 1G --operations all_gather'
         [step.t]
         from = 'all'
         extract = 'ranks=(?<ranks>\\d+) .* busbw=(?<busbw>.+)'",
    );
    let run = format!(
        "pipe run r.toml --hosts node[1-3] --ssh-config bed/ssh_config {nodes} --format csv"
    );
    let ran = cluster.enter(&run).wait().exits(0);
    assert_eq!([ran.column("ranks"), ran.column("busbw")], [["7"], ["390"]]);

    cluster.sh("rm bed/shared/node2/toolkit/lib64/libnccl.so.2");
    let run = format!(
        "pipe run accept --only run_hbm,run_allreduce --hosts node[1-3] --ssh-config bed/ssh_config {nodes}"
    );
    cluster
        .enter(&run)
        .wait()
        .exits(0)
        .says("node2: allreduce ran only on other hosts, as no NCCL");
}

#[test]
#[ignore = "needs root and sshd"]
fn hosts_with_and_without_cublaslt_are_each_held_to_their_like() {
    let cluster = Cluster::ssh(4, "");
    let accept = |plants: [&str; 4], more: &str, exit| {
        let nodes = format!(
            "--hosts node[1-4] --ssh-config bed/ssh_config {}",
            simulate(&cluster, &plants)
        );
        let run = format!("pipe run accept --only run_gemm,burn {nodes} {more} --format json");
        Verdicts::of(&cluster.enter(&run).wait().exits(exit))
    };
    let bare = "rm -r toolkit";
    accept(["true", "true", bare, bare], "--out first", 0);
    accept(["true", "true", bare, bare], "--baseline first", 0);
    let slow = accept(["true", "true", bare, "rm -r toolkit; gpu all percent 85"], "", 3);
    assert!(slow.serious(None).iter().all(|finding| finding["host"] == "node4"), "{}", slow.0);
}

#[test]
fn memory_needs_no_compiler_and_refuses_arrays_that_do_not_fit() {
    let mut sandbox = Sandbox::new();
    sandbox.pipe("probe host-memory --mib 262144").exits(1).says("do not fit");
    sandbox.script("bin/cc", "exit 127");
    sandbox.set_env("CC", "false");
    let ran =
        sandbox.pipe("run memory --set mib=3 --set threads=3 --repeat 1 --format csv").exits(0);
    assert_eq!(ran.column("operation"), ["Copy", "Mul", "Add", "Triad", "Dot"]);
}

#[test]
fn the_verdict_has_the_probes_own_reason() {
    let mut machine = node("true");
    machine.set_env("STAND_IN_INIT_ERROR", "802");
    let verdicts = Verdicts::of_run(&machine, "run gpu-check --only run_hbm", 1);
    let text = verdicts.serious(None)[0]["text"].to_string();
    assert!(text.contains("start the fabric manager"), "{text}");
}

#[test]
fn hiding_a_gpu_or_a_library_makes_no_node_pass() {
    let mut machine = node("gpu 3 percent 70");
    machine.pipe("run burn-in --set duration=9 --out slow").exits(3);
    machine.set_env("CUDA_VISIBLE_DEVICES", "0,1,2");
    machine
        .pipe("run --retest slow --out hidden")
        .exits(1)
        .says("left out burn-in.rate at device=3");
    machine.pipe("run --retest hidden").exits(1).says("at device=3");
    machine.pipe(ACCEPT).exits(5).says("CUDA_VISIBLE_DEVICES hides 1 of its GPUs");

    machine.set_env("CUDA_VISIBLE_DEVICES", "0,1,2,3");
    machine.write("gpus/3/percent", "100");
    machine.pipe(ACCEPT).exits(0);
    machine.pipe("run --retest hidden").exits(0);
    without_toolkit(machine).pipe("run --retest slow").exits(1).says("at by=cublaslt");
}

#[test]
fn one_gpu_in_mig_mode_does_not_excuse_the_whole_ones() {
    let machine = node("true");
    machine.write("gpus/3/mig", "7g.80gb\n");
    machine.pipe("run gpu-check --only run_hbm --repeat 1").exits(5).says("of the 3 whole ones");
    machine.write("gpus/3/nvlinks_down", "18");
    machine.pipe("health").exits(0);
    machine.write("gpus/1/nvlinks_down", "6");
    machine.pipe("health").exits(3).says("12 of its 18 NVLinks are up");
}

#[test]
fn gpus_of_two_generations_get_only_what_both_can_do() {
    let machine = node("true");
    machine.pipe("plan gpu-check").exits(0).shows("--dtype fp8");
    machine.write("gpus/1/compute_cap", "8.0");
    let plan = machine.pipe("plan gpu-check").exits(0).stdout;
    assert!(plan.contains("--dtype fp16") && !plan.contains("--dtype fp8"), "{plan}");
}
