//! The two AMD recipes, whole, in real containers. The GPU, the images and the repositories are
//! stand-ins with the real ones' layout, flags and output.

use super::{Bed, on_runtimes};
use crate::sandbox::{PIPE, Ran, Running, Sandbox, repository};

on_runtimes! {
    hipblaslt_builds_once_and_runs_again_from_the_cache: docker podman;
    flash_attention_keeps_one_shape_or_all: docker podman apptainer;
    privileged_adds_what_azures_scripts_use: podman;
}

/// Runs a built-in recipe on a machine with one MI300X, whose render group is 4242.
fn run_on_amd(bed: &Bed, commit: &str, arguments: &str) -> Ran {
    let (sandbox, runtime, image) = (&bed.sandbox, bed.runtime, bed.image("full"));
    sandbox.amd_gpu();
    sandbox.sh(
        "test -d dev || { cp -ax /dev dev; mkdir -p dev/dri
         for node in kfd mem dri/renderD128; do rm -f dev/$node; mknod -m 660 dev/$node c 1 3; chgrp 4242 dev/$node; done; }",
    );
    let run = format!(
        "{PIPE} run {arguments} --runtime {runtime} --set image={image} --set commit={commit} --format csv"
    );
    // Docker's daemon cannot see a private /dev, so it is given the devices by their paths here.
    let script = match runtime {
        "docker" => format!("PIPE_DEVFS=$PWD/dev exec {run}"),
        _ => format!(
            "for d in pts shm; do mount --bind /dev/$d dev/$d; done; mount --rbind dev /dev; exec {run}"
        ),
    };
    let private = ["unshare", "--mount"].into_iter().filter(|_| runtime != "docker");
    Running(sandbox.command("env").args(private).args(["bash", "-ec", &script]).spawn().unwrap())
        .wait()
}

/// The benchmark runs `checks` in its container.
fn hipblaslt_repository(sandbox: &Sandbox, checks: &str) -> String {
    sandbox.sh(&format!("cp -r '{}' hipblaslt", repository("tests/cli/suite/stand-ins/hipBLASLt")));
    sandbox.write("hipblaslt/checks", checks);
    sandbox.sh("bash hipblaslt/prepare.sh");
    sandbox.stand_in_for("https://github.com/ROCm/hipBLASLt", "hipblaslt");
    sandbox.commit("hipblaslt")
}

fn hipblaslt_builds_once_and_runs_again_from_the_cache(bed: Bed) {
    let ipc = bed.sandbox.sh("readlink /proc/self/ns/ipc");

    let commit = hipblaslt_repository(
        &bed.sandbox,
        &format!(
            "id -G | grep -qw 4242; test $(readlink /proc/self/ns/ipc) = '{ipc}' -a ! -e /dev/mem"
        ),
    );
    let ran = run_on_amd(&bed, &commit, "gemm-hipblaslt")
        .exits(0)
        .says("hipblaslt: built")
        .shows("m,n,k,tflops,samples,status\n1024,1024,1024,1024.5,3,ok\n");
    assert_eq!(ran.shows("\n802816,192,768,768.5,3,ok\n").column("m").len(), 9);
    bed.sandbox.sh("rm -rf hipblaslt");
    let ran = run_on_amd(&bed, &commit, "gemm-hipblaslt --offline --set shapes=8x16x32 --out two")
        .exits(0)
        .says("hipblaslt: cached");
    ran.prints("m,n,k,tflops,samples,status\n8,16,32,32.5,3,ok\n");
    // The image has a slower hipBLASLt of its own on LD_LIBRARY_PATH.
    let execution = &bed.sandbox.json("two/run.json")["executions"][0];
    assert_eq!(execution["recorded"]["hipblaslt"], "1000");
    assert!(execution["libraries"]["libhipblaslt.so"].as_str().unwrap().contains("build/release"));
}

fn privileged_adds_what_azures_scripts_use(bed: Bed) {
    let commit = hipblaslt_repository(&bed.sandbox, "mount -t tmpfs none /root; test -c /dev/mem");
    let run = "gemm-hipblaslt --set shapes=8x8x8";
    run_on_amd(&bed, &commit, run).exits(1).says("mount");
    run_on_amd(&bed, &commit, &format!("{run} --set privileged=true")).exits(0);
}

fn flash_repository(sandbox: &Sandbox) -> String {
    sandbox.write("flash/flash_attn/__init__.py", "raise ImportError('the clone has no kernels')");
    sandbox.write(
        "flash/benchmarks/benchmark_flash_attention.py",
        r####"import flash_attn
try:
    import xformers.ops
except ImportError:
    pass
for batch, length in [(4, 4096), (2, 8192)]:
    print(f"### causal=False, headdim=128, batch_size={batch}, seqlen={length} ###")
    print(f"Flash2 fwd: {batch}00.50 TFLOPs/s, bwd: 150.25 TFLOPs/s, fwd + bwd: 160.00 TFLOPs/s")
    print("Pytorch fwd: 0.00 TFLOPs/s, bwd: 0.00 TFLOPs/s, fwd + bwd: 0.00 TFLOPs/s")
"####,
    );
    sandbox.stand_in_for("https://github.com/Dao-AILab/flash-attention", "flash");
    sandbox.commit("flash")
}

const FLASH_ROWS: &str =
    "causal,headdim,batch_size,seqlen,method,fwd_tflops,bwd_tflops,fwd_bwd_tflops,samples,status
False,128,2,8192,Flash2,200.5,150.25,160,1,ok
False,128,2,8192,Pytorch,,,,1,ok
";

fn flash_attention_keeps_one_shape_or_all(bed: Bed) {
    let commit = flash_repository(&bed.sandbox);
    run_on_amd(&bed, &commit, "flash-attention --out one").exits(0).prints(FLASH_ROWS);
    assert_eq!(
        bed.sandbox.json("one/run.json")["executions"][0]["recorded"]["flash_attn"],
        "2.6.3"
    );
    assert_eq!(
        run_on_amd(&bed, &commit, "flash-attention --set all=true").exits(0).column("batch_size"),
        ["4", "4", "2", "2"]
    );
}

#[test]
#[ignore = "needs python3"]
fn flash_attention_on_nvidia_uses_the_hosts_package() {
    let mut sandbox = Sandbox::new();
    let run = format!(
        "run flash-attention --fact gpu.vendor=nvidia --set commit={} --format csv",
        flash_repository(&sandbox)
    );
    sandbox.script(
        "bin/python3",
        &format!("exec {} -S \"$@\"", sandbox.sh("python3 -c 'import sys; print(sys.executable)'")),
    );
    sandbox.pipe(&run).exits(4).says("flash_attn");
    sandbox.write("site/flash_attn.py", "__version__ = '2.7.0'");
    sandbox.write("site/xformers/ops.py", "raise NotImplementedError('no operator')");
    sandbox.set_env("PYTHONPATH", &format!("{}/site", sandbox.root()));
    sandbox.pipe(&format!("{run} --out one")).exits(0).prints(FLASH_ROWS);
    assert_eq!(sandbox.json("one/run.json")["executions"][0]["recorded"]["flash_attn"], "2.7.0");
    sandbox.pipe(&format!("{run} --set xformers=true")).exits(1).says("no operator");
}
