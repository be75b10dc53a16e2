//! A host's inventory against a spec, its peers and an earlier run.

use super::faults::FUNCTIONS;
use super::node::{Verdicts, node};
use crate::sandbox::{Sandbox, repository};
use crate::suite::machine::Machine;

/// Nodes `n1` and on, behind an `ssh` that runs each here. A node's file `wrapper` has a command to run it under.
fn fleet(plants: &[&str]) -> Machine {
    let machine = node("true");
    machine.script(
        "bin/ssh",
        r#"export STAND_IN_HOST=${*: -2:1} SANDBOX=$SANDBOX/${*: -2:1}
           export PIPE_SYSFS=$SANDBOX/sys PIPE_KMSG=$SANDBOX/kmsg PIPE_LOCK=$SANDBOX/lock
           exec $(cat $SANDBOX/wrapper 2>/dev/null) sh -c "${*: -1}""#,
    );
    for (number, plant) in (1..).zip(plants) {
        machine.sh(&format!(
            "mkdir n{number}; cd n{number}; ln -s ../stand-ins .; bash stand-ins/machine/node.sh 4 2; {FUNCTIONS}
             for index in 0 1 2 3; do gpu $index serial 165{number}0$index; done; {plant}"
        ));
    }
    machine
}

#[test]
fn a_host_meets_the_spec_that_it_prints_and_a_lesser_one_does_not() {
    let good = node("shape hgx_h100");
    let spec = good.pipe("spec").exits(0).stdout;
    for line in [
        "\ngpu.count = 4\n",
        "\ngpu.name = \"NVIDIA H100 80GB HBM3\"\n",
        "\ngpu.driver = \">= 560.35.03\"\n",
        "\ngpu.nvlinks = 18\n",
        "\nnic.total_gbps = 800\n",
        "\n# gpu.vbios = \">= 96.00.A5.00.01\"\n",
    ] {
        assert!(spec.contains(line), "{line} in {spec}");
    }
    good.write("order.toml", &spec);
    good.write("whole.toml", spec.replace("\n# gpu.", "\ngpu.").replace("\n# nic.", "\nnic."));
    good.pipe("health --checks order.toml --checks whole.toml --strict").exits(0);

    for (plant, words) in [
        (
            "gpu all name 'NVIDIA H100 NVL'",
            "all 4 GPUs: model NVIDIA H100 NVL, where the spec has NVIDIA H100 80GB",
        ),
        (
            "gpu all driver_version 560.9.99",
            "driver 560.9.99, where the spec has at least 560.35.03",
        ),
        ("gpu all memory.total 76000", "76000 MiB of GPU memory"),
        ("gpu all nvlinks 12", "12 NVLinks are up, where the spec has 18"),
        (
            "port 1 rate '200 Gb/sec (4X HDR)'; port 0 rate '200 Gb/sec (4X HDR)'",
            "all 2 ports: port at 200 Gb/s",
        ),
        (
            "gpu all pcie.link.width.current 8; for card in 1{0..3}; do pci $card ../max_link_width 8; done",
            "8 PCIe lanes",
        ),
    ] {
        let lesser = node(&format!("shape hgx_h100; {plant}"));
        lesser.write("order.toml", &spec);
        lesser.pipe("health").exits(0);
        lesser.pipe("health --checks order.toml").exits(3).says("is not as ordered").says(words);
    }
}

#[test]
fn a_spec_has_limits_lists_and_sizes_within_five_percent() {
    let machine = node("true");
    for (line, exit) in [
        ("gpu.count = '>= 4'", 0),
        ("gpu.count = '> 4'", 3),
        ("gpu.count = 3", 3),
        ("gpu.count = [4, 8]", 0),
        ("gpu.memory_mib = 85000", 0),
        ("gpu.memory_mib = 86000", 3),
        ("gpu.memory_mib = '>= 82000'", 3),
        ("gpu.driver = '>= 560.4'", 0),
        ("gpu.driver = '< 560.100'", 0),
        ("gpu.driver = '>= 570'", 3),
        ("gpu.name = ['NVIDIA H200', 'NVIDIA H100 80GB HBM3']", 0),
        ("host.memory_mib = 64000000", 3),
        // What cannot be read is neither met nor missed.
        ("host.acs = 'off'", 1),
    ] {
        machine.write("order.toml", format!("[spec]\n{line}"));
        let ran = machine.pipe("health --checks order.toml");
        assert_eq!(ran.code, exit, "{line}: {}", ran.stderr);
    }
}

#[test]
fn a_run_takes_a_spec_from_its_recipe_or_from_a_file_which_wins() {
    let machine = node("true");
    machine.write("r.toml", "spec.gpu.count = 8\nstep.r.run = 'true'");
    machine
        .pipe("run r.toml --no-telemetry --out one")
        .exits(3)
        .says("4 GPUs, where the spec has 8");
    machine.pipe("show one").exits(3);
    machine.write("order.toml", "spec.gpu.count = 4");
    machine.pipe("run r.toml --checks order.toml").exits(0).says("-r\n");
    machine.pipe("run r.toml --checks r.toml").exits(2).says("has more than checks");

    let without_gpus = Sandbox::with_recipe("spec.gpu.count = 8\nstep.r.run = 'true'");
    without_gpus.pipe("run r.toml").exits(3).says("0 GPUs, where the spec has 8");
}

#[test]
fn mistakes_in_a_spec_are_named_with_their_place() {
    for (line, words) in [
        ("gpu.cuont = 8", "gpu.count"),
        ("gpu.count = 'eight'", "takes a number"),
        ("gpu.count = []", "takes a number"),
        ("gpu.driver = 570.124", "a version in quotes"),
        ("gpu.driver = '>= 570, < 580'", "a version in quotes"),
        ("gpu.driver = '== 570'", "a version in quotes"),
        ("gpu.name = '>= H100'", "takes no limit"),
    ] {
        Sandbox::with_recipe(&format!("[spec]\n{line}"))
            .pipe("check r.toml")
            .exits(2)
            .says(words)
            .says("r.toml:2");
    }
}

#[test]
fn other_firmware_is_a_note_and_suspect_where_hosts_must_be_uniform() {
    let repaired =
        "gpu all vbios_version 96.00.30.00.01; echo 28.39.1002 >sys/class/infiniband/mlx5_1/fw_ver";
    let machine = fleet(&["true", "true", repaired]);
    let ran = machine.pipe("health --hosts n[1-3] --strict --format json").exits(0);
    ran.shows("all 4 GPUs: VBIOS 96.00.30.00.01, where its peers have 96.00.A5.00.01")
        .shows("NIC mlx5_1: firmware 28.39.1002, where its peers have 28.43.1014");

    let accept = std::fs::read_to_string(repository("recipes/accept.toml")).unwrap();
    assert!(accept.contains("\nuniform = true\n"));
    machine.write("site.toml", "uniform = true");
    let verdicts = Verdicts::of_run(&machine, "health --hosts n[1-3] --checks site.toml", 5);
    assert_eq!([verdicts.serious(Some("n3")).len(), verdicts.serious(None).len()], [2, 2]);

    machine.write(
        "site.toml",
        "uniform = true\nspec.gpu.vbios = '>= 96.00.30'\nspec.nic.firmware = '>= 28.39'",
    );
    machine.pipe("health --hosts n[1-3] --checks site.toml").exits(0);
}

#[test]
fn two_models_in_numbers_are_a_mixed_fleet_and_one_host_of_another_is_suspect() {
    let other = "gpu all name 'NVIDIA H200'; gpu all memory.total 143771";
    let machine = fleet(&["true", "true", "true", other, other]);
    machine.pipe("health --hosts n[1-5] --strict").exits(0);
    let ran = machine.pipe("health --hosts n[1-4] --quiet").exits(0);
    assert!(
        ran.stdout.starts_with("n4: all 4 GPUs: model NVIDIA H200")
            && ran.stdout.lines().count() == 1
    );
}

#[test]
fn acs_and_gpudirect_are_compared_between_peers() {
    let usual = "shape hgx_h100; acs 12 00; mkdir -p sys/module/nvidia{,_peermem}";
    let (with_acs, without_module) =
        (format!("{usual}; acs 12 1d"), format!("{usual}; rmdir sys/module/*mem"));
    let ran =
        fleet(&[usual, usual, &with_acs, &without_module]).pipe("health --hosts n[1-4] --quiet");
    ran.shows("n3: ACS on, where its peers have off")
        .shows("n4: GPUDirect RDMA off, where its peers have on");
}

#[test]
#[ignore = "needs root and faketime"]
fn a_host_with_half_its_memory_or_a_wrong_clock_is_named() {
    let halved = r#"awk '/MemTotal/ { $2 = int($2 / 2) } 1' /proc/meminfo >meminfo
        printf '%s\n' 'mount --bind $SANDBOX/meminfo /proc/meminfo; exec "$@"' >halve
        echo "unshare --mount sh $PWD/halve" >wrapper"#;
    let late = "echo 'env FAKETIME_DONT_FAKE_MONOTONIC=1 faketime -f -2h' >wrapper";
    let ran = fleet(&["true", "true", halved, late]).pipe("health --hosts n[1-4] --quiet").exits(0);
    let lines = Vec::from_iter(ran.stdout.lines());
    assert_eq!(lines.len(), 2, "{}", ran.stdout);
    assert!(
        lines[0].starts_with("n3: ")
            && lines[0].contains("MiB of host memory, where its peers have")
    );
    assert!(lines[1].starts_with("n4: its clock is ") && lines[1].contains("behind the others"));
}

#[test]
fn a_comparison_tells_of_new_firmware_and_of_gpus_that_have_moved_and_the_page_has_all_serials() {
    let machine = fleet(&["true", "true"]);
    machine.write(
        "r.toml",
        "step.r.run = 'echo v 1'\nstep.t = { from = 'r', extract = '^v (?<v>.+)' }",
    );
    machine.pipe("run r.toml --hosts n1,n2 --out old").exits(0);
    machine.sh("echo 165201 >n1/gpus/1/serial; echo 165101 >n2/gpus/1/serial; tee n{1,2}/gpus/all/vbios_version <<<96.00.B0.00.01");
    machine.pipe("run r.toml --hosts n1,n2 --out new").exits(0);
    let ran = machine.pipe("compare old new --format json").exits(0);
    let compared: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    let all = compared["differences"].as_array().unwrap().iter();
    let all =
        Vec::from_iter(all.map(|it| ["what", "old", "new"].map(|key| it[key].as_str().unwrap())));
    assert_eq!(
        all,
        [
            ["host of GPU 165101", "n1", "n2"],
            ["host of GPU 165201", "n2", "n1"],
            ["gpu.vbios", "96.00.A5.00.01", "96.00.B0.00.01"],
        ]
    );
    machine.pipe("report new -o page.html").exits(0);
    assert!(machine.read("page.html").contains("165200, 165101, 165202, 165203"));
}

#[test]
fn a_finding_calls_a_metric_by_its_title() {
    let sandbox = Sandbox::with_recipe(
        r#"step.r.run = 'for gpu in "0 3.2" "1 3.2" "2 3.2" "3 2.4"; do echo $gpu; done'
           [step.t]
           from = 'r'
           extract = '^(?<part>\d) (?<tbps>\S+)'
           keys = ['part']
           metric.tbps = { unit = 'TB/s', title = 'memory bandwidth' }
           peers = { over = 'part', within = '5%' }"#,
    );
    sandbox.pipe("run r.toml").exits(3).says("memory bandwidth at part=3 is 75% of");
}

#[test]
fn the_manual_lists_every_field() {
    let page = std::fs::read_to_string(repository("docs/health.md")).unwrap();
    let source = std::fs::read_to_string(repository("src/model/inventory/fields.rs")).unwrap();
    let names =
        source.lines().filter_map(|line| line.trim().strip_prefix("name: \"")?.strip_suffix("\","));
    let names = Vec::from_iter(names.filter(|name| !name.is_empty()));
    assert!(names.len() > 20);
    for name in names {
        assert!(page.contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
fn a_spec_is_of_every_part_of_the_whole_host_and_of_every_recipe() {
    let mut machine = node("gpu 1 vbios_version '[N/A]'");
    machine.write("order.toml", "spec.gpu.vbios = '>= 96'");
    machine.pipe("health --checks order.toml").exits(1).says("one of its parts does not tell");
    assert!(!machine.pipe("spec").exits(0).stdout.contains("gpu.vbios"));

    for (name, count) in [("a", 8), ("b", 4)] {
        machine.write(
            &format!("{name}.toml"),
            format!("spec.gpu.count = {count}\nstep.r.run = 'true'"),
        );
        let check = format!("check.mine.assert = 'gpu.count == {count}'\nstep.r.run = 'true'");
        machine.write(&format!("{name}-check.toml"), check);
    }
    machine.pipe("run a.toml b.toml").exits(3);
    machine.pipe("run a-check.toml b-check.toml").exits(3);
    machine.set_env("CUDA_VISIBLE_DEVICES", "1");
    machine.pipe("run b.toml").exits(0);
}

#[test]
fn a_run_is_not_resumed_on_a_host_with_another_inventory() {
    let machine = node("true");
    machine.write("r.toml", "[step.r]\nrun = 'true'");
    machine.pipe("run r.toml --out one").exits(0);
    machine.sh("rm one/run.json; sed -i '2,$d' one/events.jsonl; echo 12 >gpus/all/nvlinks");
    machine.pipe("run --resume one").exits(4).says("gpu.nvlinks was 18 and is 12");
}
