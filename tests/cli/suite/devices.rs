//! Facts, telemetry and tables describe the device that was measured.

use super::machine::{A100, H100, Machine};

const COPY: &str = "run gpu-check --only copy --repeat 1";

/// A recipe `r.toml` whose one measurement runs this script first.
fn with_step(machine: Machine, script: &str) -> Machine {
    let table = "[step.t]\nfrom = 'r'\nextract = 'v=(?<v>.)'";
    machine.write("r.toml", format!("[step.r]\nrun = '''{script}; echo v=1'''\n{table}"));
    machine
}

#[test]
fn measuring_one_gpu_of_several_says_how_to_measure_all() {
    let machine = Machine::nvidia(3, H100);
    let ran = machine.pipe(&format!("{COPY} --set per_gpu=off --out one")).exits(0);
    ran.says("only 1 of 3 GPUs was measured (GPU 0). --set per_gpu=in-turn measures all");
    let traces = &machine.json("one/run.json")["executions"][0]["telemetry"]["gpus"];
    assert_eq!(traces.as_array().unwrap().len(), 1);
    machine.pipe(&format!("{COPY} --set per_gpu=in-turn")).exits(0).never_says("only 1");
    Machine::nvidia(1, H100).pipe(COPY).exits(0).never_says("only 1");
}

#[test]
fn a_mig_instance_has_its_own_memory_and_its_cards_bus_id() {
    let mut machine = Machine::nvidia(2, H100);
    machine.write("gpus/1/mig", "1g.10gb\n3g.40gb\n");
    machine.set_env("CUDA_VISIBLE_DEVICES", "MIG-stand-in-1-1");
    let facts = machine.facts();
    assert_eq!([&facts["gpu.count"], &facts["gpu.memory_mib"]], [1, 38146]);
    assert_eq!(facts["gpu.partition"], "3g.40gb");
    assert_eq!(facts["gpu.devices"][0]["bus_id"], "0000:11:00.0");
    machine.pipe("run gpu-check --only hbm --repeat 1").exits(0).never_says("ND H100");

    machine.set_env("CUDA_VISIBLE_DEVICES", "MIG-stand-in-1-0,MIG-stand-in-1-1");
    machine.pipe("run nccl").exits(4).says("NCCL cannot connect MIG instances");
}

#[test]
fn the_partitions_of_an_amd_card_share_its_memory_and_bus_id() {
    let machine = Machine::amd(1);
    machine.write("sys/class/drm/renderD128/device/current_compute_partition", "DPX\n");
    machine.write(
        "sys/class/kfd/kfd/topology/nodes/2/properties",
        "simd_count 608\ngfx_target_version 90402\nlocation_id 8193\ndrm_render_minor 129\n",
    );
    let facts = machine.facts();
    assert_eq!([&facts["gpu.count"], &facts["gpu.memory_mib"]], [2, 98304]);
    assert_eq!(facts["gpu.devices"][1]["name"], "AMD Instinct MI300X DPX");
    assert_eq!(facts["gpu.devices"][1]["bus_id"], "0000:20:00.0");
}

#[test]
fn steps_number_the_gpus_as_the_facts_do() {
    let mut machine = with_step(Machine::nvidia(2, A100), "echo $CUDA_DEVICE_ORDER >$SANDBOX/seen");
    machine.write("gpus/1/compute_cap", "9.0");
    machine.pipe("run r.toml").exits(0);
    assert_eq!(
        (machine.read("seen").trim(), &machine.facts()["gpu.sm"]),
        ("PCI_BUS_ID", &80.into())
    );
    machine.set_env("CUDA_DEVICE_ORDER", "FASTEST_FIRST");
    machine.pipe("run r.toml").exits(0);
    assert_eq!(machine.read("seen").trim(), "FASTEST_FIRST");
    assert_eq!(machine.facts()["gpu.sm"], 90);
}

#[test]
fn amd_graphics_do_not_hide_a_broken_nvidia_driver() {
    let machine = Machine::amd(1);
    machine.script("bin/nvidia-smi", "echo 'Driver/library version mismatch'; exit 18");
    assert_eq!(machine.facts()["gpu.vendor"], "amd");
    machine.put_on_bus(0);
    machine.pipe("plan hbm").exits(4).says("Driver/library version mismatch");
    machine.pipe("plan rccl --fact gpu.vendor=amd").exits(0);
}

#[test]
fn a_gpu_that_is_on_the_bus_and_not_listed_is_named_by_its_bus_id() {
    let machine = with_step(Machine::nvidia(3, H100), "true");
    (0..3).for_each(|gpu| machine.put_on_bus(gpu));
    machine.pipe("run r.toml").exits(0).never_says("lost");
    machine.write("gpus/1/lost", "");
    machine.pipe("run r.toml").exits(3).says("0000:11:00.0").says("lost");
}

#[test]
fn a_gpu_that_fails_during_a_measurement_fails_it() {
    for (fault, words) in [
        ("touch lost", "GPU 0000:11:00.0 is lost"),
        ("echo '[GPU requires reset]' >clocks.sm", "GPU 1 (0000:11:00.0) requires a reset"),
    ] {
        let script = format!("mkdir -p $SANDBOX/gpus/1; cd $SANDBOX/gpus/1; {fault}");
        with_step(Machine::nvidia(3, H100), &script).pipe("run r.toml").exits(1).says(words);
    }
}

#[test]
fn a_corrupt_inforom_is_told_and_stops_nothing() {
    let mut machine = Machine::nvidia(1, H100);
    machine.set_env("STAND_IN_SMI_EXIT", "14");
    machine.pipe(COPY).exits(5).says("corrupt infoROM");
}

#[test]
fn telemetry_goes_on_after_one_slow_answer() {
    let mut machine = with_step(Machine::nvidia(1, H100), "true");
    machine.install("nvidia-smi", "real");
    machine.script(
        "bin/nvidia-smi",
        "if [[ $1 == *clocks* ]] && mkdir $SANDBOX/slept 2>&-; then exec sleep 600; fi
         exec $SANDBOX/real \"$@\"",
    );
    machine.write("gpus/0/power.limit", "700.00");
    machine.set_env("PIPE_PROBE_TIMEOUT", "3");
    machine.pipe("run r.toml --repeat 2 --out one").exits(3).says("gave no answer");
    let second = &machine.json("one/run.json")["executions"][1]["telemetry"];
    assert_eq!(second["gpus"][0]["power_limit_w"], 700.0);
}
