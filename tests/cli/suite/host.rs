//! The recipes that need no GPU. fio and iperf3 are the real programs.

use std::net::TcpListener;

use super::machine::Machine;
use crate::sandbox::{Ran, Sandbox, eventually, signal};

fn numbers(ran: &Ran, column: &str) -> Vec<f64> {
    ran.column(column).iter().map(|cell| cell.parse().unwrap()).collect()
}

#[test]
#[ignore = "needs cmake"]
fn stream_spreads_its_threads_and_gives_gigabytes() {
    let machine = Machine::without_gpus();
    let run = format!("run stream --set commit={}", machine.upstream("UoB-HPC/BabelStream"));
    machine.pipe("plan stream").exits(0).shows("4 executions, 4.0s apart");
    let ran = machine.pipe(&format!("{run} --set pause=0s --fact cpu.cores=96 --format csv"));
    ran.exits(0).shows("gbps_min,gbps_max,gbps_mean,samples,status\nCopy,2900,2903,2901.5,4,ok\n");
    assert_eq!(machine.calls("omp-stream"), ["omp-stream --arraysize 33554432"; 4]);
    assert_eq!(machine.calls("with"), ["with 96 threads, spread"; 4]);
}

#[test]
#[ignore = "needs perl"]
fn multichase_measures_each_pair_of_numa_nodes() {
    let machine = Machine::without_gpus();
    machine.install("numactl", "bin/numactl");
    let commit = machine.upstream("google/multichase");
    let run = format!("run multichase --set commit={commit} --format csv");
    machine
        .pipe(&run)
        .exits(0)
        .prints("cpu_node,memory_node,ns,samples,status\nany,any,98.125,1,ok\n");
    assert_eq!(machine.calls("multichase"), ["multichase -s 512 -m 1g -n 120"]);

    // Node 2 has no memory, and node 8 is a GPU's memory.
    machine.write("sys/devices/system/node/has_cpu", "0-2\n");
    machine.write("sys/devices/system/node/has_memory", "0-1,8\n");
    machine.pipe(&run).exits(0).prints(
        "cpu_node,memory_node,ns,samples,status
0,0,98.125,1,ok
0,1,187.5,1,ok
1,0,187.5,1,ok
1,1,98.125,1,ok
",
    );
}

/// A sandbox with a folder to test, which holds a file with the name that fio gives its own.
fn disk() -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    sandbox.write("a disk: one/test.0.0", "mine");
    let directory = format!("{}/a disk: one", sandbox.root());
    (sandbox, format!("run fio --set 'directory={directory}' --set size=2M --set direct=false"))
}

#[track_caller]
fn assert_untouched(sandbox: &Sandbox) {
    assert_eq!(sandbox.sh("ls -A 'a disk: one'"), "test.0.0");
    assert_eq!(sandbox.read("a disk: one/test.0.0"), "mine");
}

#[test]
#[ignore = "needs fio"]
fn fio_gives_its_own_figures_and_leaves_no_file() {
    let sandbox = Sandbox::new();
    let ran = sandbox.pipe("run fio --set time_based=false --set size=2M --format csv --out run");
    let ran = ran.exits(0);
    assert_eq!(ran.column("rw").join(" "), "read read read write write write randwrite randread");
    assert_eq!(ran.column("bs").join(" "), "1M 512k 4k 1M 512k 4k 4k 4k");
    let blocks_in_a_mib = [1.0, 2.0, 256.0, 1.0, 2.0, 256.0, 256.0, 256.0];
    for ((mibps, iops), blocks) in
        numbers(&ran, "mibps").iter().zip(numbers(&ran, "iops")).zip(blocks_in_a_mib)
    {
        assert!(*mibps > 0.0 && (mibps * blocks / iops - 1.0).abs() < 0.01, "{mibps} {iops}");
    }
    assert_eq!(sandbox.sh("find run -name 'test.*' -o -name 'pipe-fio*' -o -name scratch"), "");
}

#[test]
#[ignore = "needs fio"]
fn fio_leaves_a_users_folder_as_it_was_also_after_a_failure() {
    let (sandbox, run) = disk();
    let run = format!("{run} --set time_based=false --set tests=randrw:4096,write:64k");
    sandbox.pipe(&run).exits(0);
    assert_untouched(&sandbox);
    sandbox.pipe(&format!("{run} --set engine=none-such")).exits(1);
    assert_untouched(&sandbox);
    sandbox.pipe("run fio --set directory=relative").exits(4).says("directory is relative");
}

#[test]
#[ignore = "needs fio"]
fn fio_leaves_no_file_after_ctrl_c() {
    let (sandbox, run) = disk();
    let running = sandbox.start(&format!("{run} --set seconds=600 --set tests=read:4k"));
    eventually("fio's files", || !sandbox.sh("find 'a disk: one' -name test.3.0").is_empty());
    signal(running.pid(), libc::SIGINT);
    running.wait().exits(130);
    assert_untouched(&sandbox);
    sandbox.assert_nothing_left();
}

fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

#[test]
#[ignore = "needs iperf3"]
fn iperf3_measures_loopback_through_a_server_of_its_own() {
    let (sandbox, port) = (Sandbox::new(), listen().1);
    let run = format!("run iperf3 --set port={port} --set seconds=1 --set runs=1");
    let ran = sandbox.pipe(&format!("{run} --format csv --out run")).exits(0);
    assert_eq!(ran.column("streams"), ["1", "4"]);
    let log = sandbox.json(&sandbox.sh("ls run/logs/*streams=4*.stdout"));
    let received = log["end"]["sum_received"]["bits_per_second"].as_f64().unwrap();
    assert!(received > 0.0 && (numbers(&ran, "gbitps")[1] * 1e9 / received - 1.0).abs() < 1e-9);
    sandbox.assert_nothing_left();
}

#[test]
#[ignore = "needs iperf3"]
fn iperf3_measures_nothing_if_its_port_is_taken() {
    let (sandbox, (_taken, port)) = (Sandbox::new(), listen());
    sandbox.pipe(&format!("run iperf3 --set port={port}")).exits(1).says("Address already in use");
}

#[test]
#[ignore = "needs iperf3"]
fn iperf3_starts_no_server_when_it_is_given_one() {
    let (sandbox, port) = (Sandbox::new(), listen().1);
    let arguments = format!("--server --one-off --bind 127.0.0.1 --port {port} --forceflush");
    let mut server = sandbox.command("iperf3");
    server.args(arguments.split(' ')).stdout(std::fs::File::create(sandbox.path("log")).unwrap());
    let mut server = server.spawn().unwrap();
    eventually("the server", || sandbox.read_so_far("log").contains("listening"));
    let set = "--set server=127.0.0.1 --set connections=2 --set seconds=1 --set reverse=true";
    let ran = sandbox.pipe(&format!("run iperf3 {set} --set port={port} --repeat 1 --format csv"));
    server.kill().unwrap();
    server.wait().unwrap();
    assert!(numbers(&ran.exits(0).never_says("listener: starting"), "gbitps")[0] > 0.0);
}

#[test]
fn the_arrays_of_stream_and_memory_outgrow_the_caches() {
    let mut sandbox = Sandbox::new();
    for cpu in 0..4 {
        for (level, size, shared) in [(2, "1024K", cpu..=cpu), (3, "393216K", cpu & 2..=cpu | 1)] {
            let cache = format!("sys/devices/system/cpu/cpu{cpu}/cache/index{level}");
            sandbox.write(&format!("{cache}/level"), level.to_string());
            sandbox.write(&format!("{cache}/size"), size);
            let list = format!("{}-{}", shared.start(), shared.end());
            sandbox.write(&format!("{cache}/shared_cpu_list"), list);
        }
    }
    sandbox.set_env("PIPE_SYSFS", &format!("{}/sys", sandbox.root()));
    let plan = |recipe| {
        sandbox.pipe(&format!("plan {recipe} --set threads=4 --fact host.memory_mib=64000"))
    };
    plan("memory").exits(0).shows("--threads 4 --mib 1536");
    plan("stream").exits(0).shows(&format!("--arraysize {}", (1792 << 20) / 8));
}

#[test]
#[ignore = "needs fio"]
fn fio_fits_its_files_to_the_free_space() {
    let sandbox = Sandbox::new();
    // A disk with 700 MiB free.
    sandbox.script("bin/stat", "echo '179200 * 4096 / 1048576'");
    let set = "--set jobs=1 --set tests=write:1M --set time_based=false --set runs=1";
    sandbox.sh(&format!("PATH=$SANDBOX/bin:$PATH $PIPE run fio {set} --out run"));
    assert_eq!(sandbox.json("run/run.json")["executions"][0]["recorded"]["size"], "64M");
}
