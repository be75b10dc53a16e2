//! Facts, the machine's state beside each number, and secrets.

use crate::fleet::local_hosts;
use crate::health::node::Verdicts;
use crate::sandbox::Sandbox;

/// Its measurement lasts until the GPU has been read during it.
const RECIPE: &str = "
[step.r]
run = 'rm -f $SANDBOX/read; touch $SANDBOX/busy; until test -e $SANDBOX/read; do sleep 0.05; done; rm $SANDBOX/busy; echo v=1'
timeout = 100
[step.t]
from = 'r'
extract = 'v=(?<v>.)'
";

/// A stand-in for `nvidia-smi`. `under_load` is the throttle mask during a measurement, and `errors`
/// the corrected and uncorrected ECC counts from then on.
fn with_gpu(under_load: &str, errors: &str, clients: &str) -> Sandbox {
    let sandbox = Sandbox::with_recipe(RECIPE);
    sandbox.script(
        "bin/nvidia-smi",
        &format!(
            "case $1 in
             *compute_cap*) echo '0, GPU-a, 00000000:1B:00.0, 9.0, 81559, 550.54, NVIDIA H100' ;;
             *compute-apps*) echo '{clients}' ;;
             *) if test -e $SANDBOX/busy; then echo '0, 1200, 2619, 690.5, 700.00, 88, 900, {under_load}, {errors}'; touch $SANDBOX/read
                elif test -e $SANDBOX/read; then echo '0, 345, 2619, 70, 700.00, 40, 0, 0x1, {errors}'
                else echo '0, 345, 2619, 70, 700.00, 30, 0, 0x1, 5, 0'; fi ;;
             esac"
        ),
    );
    sandbox
}

#[test]
fn a_power_cap_is_only_noted_and_the_samples_are_recorded() {
    let sandbox = with_gpu("0x0000000000000004", "5, 0", "");
    let ran = sandbox
        .pipe("run r.toml --out one")
        .exits(0)
        .says("note: GPU: clock")
        .says("at its power cap");
    ran.never_says("slowdown").never_says("ECC").never_says("another process");
    let sample =
        &sandbox.json("one/run.json")["executions"][0]["telemetry"]["gpus"][0]["samples"][0];
    assert_eq!(
        [&sample["clock_mhz"], &sample["power_w"], &sample["temperature_c"]],
        [1200.0, 690.5, 88.0]
    );
}

#[test]
fn a_gpu_that_slows_down_in_a_step_across_nodes_is_named_on_whichever_host_it_is() {
    let sandbox = local_hosts(
        "[step.r]
         nodes = 'all'
         mpi = false
         run = '[[ ! ${IS_HOT:-} ]] || touch $SANDBOX/hot; sleep 2; rm -f $SANDBOX/hot; echo v=1'
         [step.t]
         from = 'r'
         extract = 'v=(?<v>.)'
         pool = 'same'",
    );
    sandbox.script(
        "bin/nvidia-smi",
        r#"case $1 in
         *compute_cap*) echo '0, GPU-a, 00000000:1B:00.0, 9.0, 81559, 550.54, NVIDIA H100' ;;
         *compute-apps*) ;;
         *) mask=0x0; [[ ${IS_HOT:-} && -e $SANDBOX/hot ]] && mask=0x20
            echo "0, 1200, 2619, 690.5, 700.00, 88, 900, $mask, 5, 0" ;;
         esac"#,
    );
    for hot in ["n1", "n3"] {
        sandbox.sh(&format!("rm -f n?.env; echo IS_HOT=1 >{hot}.env"));
        let verdicts = Verdicts::of(&sandbox.pipe("run r.toml --hosts n1,n2,n3 --format json"));
        for host in ["n1", "n2", "n3"] {
            let findings = verdicts.serious(Some(host));
            let is_named = findings.iter().any(|it| it["text"].to_string().contains("of heat"));
            assert_eq!(is_named, host == hot, "{host} has {findings:#?}");
        }
    }
}

#[test]
fn slowdowns_errors_and_rivals_are_warned_of_with_advice() {
    let gpu = "warning: GPU 0, 0000:1b:00.0";
    for (mask, errors, clients, warning) in [
        ("0x20", "5, 0", "", format!("{gpu}: thermal slowdown, at up to 88 °C. Check its cooling")),
        ("0x8", "5, 0", "", format!("{gpu}: hardware slowdown")),
        ("0x0", "7, 0", "", format!("{gpu}: 2 corrected ECC errors")),
        (
            "0x0",
            "5, 0",
            "GPU-a, 1, /usr/bin/trainer",
            "another process was on the GPU: trainer (pid 1)".to_owned(),
        ),
    ] {
        let sandbox = with_gpu(mask, errors, clients);
        // It takes two samples to show a hardware slowdown.
        if mask == "0x8" {
            sandbox.sh("sed -i 's/sleep [0-9.]*/sleep 2.5/' r.toml");
        }
        let exit = if warning.contains("corrected") { 0 } else { 5 };
        sandbox.pipe("run r.toml").exits(exit).says(&warning);
        sandbox.pipe("show --format csv").exits(exit).says(&warning);
    }
}

#[test]
fn an_uncorrected_memory_error_fails_the_execution() {
    let ran = with_gpu("0x0", "5, 1", "").pipe("run r.toml --format csv");
    let ran = ran.exits(1).says("GPU 0 (0000:1b:00.0) had 1 uncorrected ECC error");
    assert_eq!(ran.column("v"), [""]);
}

#[test]
fn a_hung_vendor_tool_never_hangs_pipe() {
    let mut sandbox = Sandbox::with_recipe(
        "[step.r]\nrun = 'echo v=1'\nrepeat = 3\n[step.t]\nfrom = 'r'\nextract = 'v=(?<v>.)'",
    );
    sandbox.script("bin/nvidia-smi", "[[ $1 == *compute_cap* ]] || sleep 600; echo '0, GPU-a, 00000000:1B:00.0, 9.0, 1, 550, H100'");
    sandbox.pipe("run r.toml").exits(3).says("the GPUs' state could not be read");
    sandbox.script("bin/nvidia-smi", "trap '' TERM; sleep 600");
    sandbox.set_env("PIPE_PROBE_TIMEOUT", "0.3");
    sandbox.pipe("run r.toml").exits(3).says("gave no answer");
    sandbox.pipe("run nccl").exits(4).says("nvidia-smi").says("gave no answer");
    sandbox.assert_nothing_left();
}

#[test]
fn a_probe_that_fails_is_an_error_and_not_a_machine_without_gpus() {
    let sandbox = Sandbox::with_recipe("[step.r]\nrun = 'true'\nwhen = \"gpu.vendor == 'none'\"");
    sandbox.script(
        "bin/nvidia-smi",
        "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18",
    );
    sandbox.pipe("run r.toml").exits(4).says("Driver/library version mismatch");
    sandbox.pipe("run r.toml --fact gpu.vendor=none").exits(3);
}

#[test]
fn only_visible_gpus_count() {
    let mut sandbox = Sandbox::new();
    sandbox.script("bin/nvidia-smi", "for i in 0 1 2; do echo \"$i, GPU-u$i, 00000000:0$i:00.0, 8.0, 40960, 550.54, NVIDIA A100\"; done");
    for (visible, count) in [("0,1,2", 3), ("2,GPU-u0", 2), ("1,7,0", 1), ("", 0)] {
        sandbox.set_env("CUDA_VISIBLE_DEVICES", visible);
        let facts: serde_json::Value =
            serde_json::from_str(&sandbox.pipe("facts --format json").exits(0).stdout).unwrap();
        assert_eq!(facts["gpu.count"], count, "{visible}");
    }
}

#[test]
fn amd_facts_come_from_the_kernels_files() {
    let sandbox = Sandbox::new();
    sandbox.amd_gpu();
    let facts: serde_json::Value =
        serde_json::from_str(&sandbox.pipe("facts --format json").exits(0).stdout).unwrap();
    assert_eq!(
        [&facts["gpu.vendor"], &facts["gpu.arch"], &facts["gpu.name"]],
        ["amd", "gfx942", "AMD Instinct MI300X"]
    );
    assert_eq!([&facts["gpu.count"], &facts["gpu.memory_mib"]], [1, 196_608]);
    assert_eq!(facts["gpu.devices"][0]["bus_id"], "0000:05:00.0");
}

#[test]
fn a_wide_spread_is_warned_of() {
    let sandbox = Sandbox::with_recipe(
        "[step.r]\nrepeat = 3\nrun = 'echo >> $SANDBOX/n; echo v=$(wc -l < $SANDBOX/n)'\n[step.t]\nfrom = 'r'\nextract = 'v=(?<v>.)'",
    );
    sandbox.pipe("run r.toml").exits(0).says("wide spread: v varies by 100");
}

#[test]
fn another_process_that_keeps_the_cpus_busy_is_warned_of() {
    let sandbox = Sandbox::with_recipe(
        "[step.r]\nrun = 'sleep 2; echo v=1'\n[step.t]\nfrom = 'r'\nextract = 'v=(?<v>.)'",
    );
    let mut rivals = [(); 2]
        .map(|()| sandbox.command("bash").args(["-c", "while :; do :; done"]).spawn().unwrap());
    let ran = sandbox.pipe("run r.toml --fact cpu.count=2");
    for rival in &mut rivals {
        rival.kill().and_then(|()| rival.wait()).unwrap();
    }
    ran.exits(0).says("other processes kept").says("Measure again on an idle machine");
}

#[test]
fn secrets_reach_the_step_but_neither_the_record_nor_a_message() {
    let mut sandbox = Sandbox::with_recipe(
        r#"[params]
api_token = ""
index = "https://me:SECRET-in-recipe@example.invalid/x"
[step.b]
build = "echo {{ api_token }} $HF_TOKEN"
[step.r]
env.DB_PASSWORD = "SECRET-in-env-table"
run = "echo {{ api_token }} {{ index }} $HF_TOKEN $DB_PASSWORD $NCCL_API_KEY | tee $SANDBOX/seen; exit 1"
"#,
    );
    sandbox.set_env("HF_TOKEN", "SECRET-in-variable");
    sandbox.set_env("NCCL_API_KEY", "SECRET-in-nccl");
    sandbox.pipe("run r.toml --set api_token=SECRET-in-flag").exits(1).never_says("SECRET");
    assert_eq!(sandbox.read("seen").matches("SECRET").count(), 5);
    sandbox.pipe("plan r.toml --set api_token=SECRET-in-flag").exits(0).never_says("SECRET");
    sandbox.pipe("list r.toml").exits(0).never_says("SECRET");
    sandbox.assert_nowhere("SECRET", "results store");
    sandbox.sh("sed -i 's/^index = \"/index = 1 \"/' r.toml");
    sandbox.pipe("check r.toml").exits(2).never_says("SECRET");
}
