//! The verdict in a real terminal.

use crate::records::{self, Measured};
use crate::sandbox::{Sandbox, eventually};

fn screen_after_show(hosts: &[Measured]) -> String {
    let sandbox = Sandbox::new();
    records::write_fleet(&sandbox, "run", hosts, Some(3));
    after(&sandbox, "show run --within 5%")
}

/// What stands on a screen of 80 columns and 24 lines after `pipe` has run with these arguments.
pub fn after(sandbox: &Sandbox, arguments: &str) -> String {
    sandbox.script("shown", &format!("\"$PIPE\" {arguments} || true; printf finished; sleep 600"));
    sandbox.sh("LANG=C.UTF-8 tmux -S tmux new-session -d -x 80 -y 24 ./shown");
    let screen = || sandbox.sh("tmux -S tmux capture-pane -p");
    eventually("the end of the verdict", || screen().contains("finished"));
    let text = screen();
    sandbox.sh("tmux -S tmux kill-server");
    text
}

/// Hosts of eight GPUs, of which the first `bad` each have one slow GPU and miss two gates.
fn fleet(hosts: usize, bad: usize) -> Vec<Measured> {
    let host = |index: usize| {
        let mut host = Measured::new(&format!("node{:03}", index + 1), &[52.0; 8]);
        host.repeat = 1;
        host.gates = serde_json::json!({ "assert": ["rate > 45"], "peers": { "over": "device", "within": 0.05 } });
        if index < bad {
            host.rates[index % 8] = 26.0 + index as f64 / 4.0;
        }
        host
    };
    (0..hosts).map(host).collect()
}

#[test]
#[ignore = "needs tmux"]
fn five_bad_hosts_of_six_fit_one_screen_with_their_numbers_whole() {
    let screen = screen_after_show(&fleet(6, 5));
    let (_, verdict) = screen.split_once("FAIL  5 of 6 hosts need attention").expect(&screen);
    for host in 1..=5 {
        assert_eq!(verdict.matches(&format!("node00{host}  fail")).count(), 1, "{screen}");
    }
    let figures = regex::Regex::new(r"\d\d\.\d\d GB/s").unwrap();
    assert_eq!(figures.find_iter(verdict).count(), 10, "{screen}");
}

#[test]
#[ignore = "needs tmux"]
fn forty_bad_hosts_of_two_hundred_fit_one_screen() {
    let screen = screen_after_show(&fleet(200, 40));
    let (_, verdict) = screen.split_once("FAIL  40 of 200 hosts need attention").expect(&screen);
    assert!(verdict.contains("node001  fail") && verdict.contains("more fail: node["), "{screen}");
}

#[test]
#[ignore = "needs tmux"]
fn a_suite_is_one_screen_with_its_progress_and_a_file_gets_every_table() {
    let machine = crate::health::node::node("rm -r toolkit");
    let run =
        "run accept --only run_hbm,run_copy,run_links,run_gemm,run_allreduce,burn,test_memory";
    let screen = after(&machine, &format!("{run} --out first"));
    assert!(screen.lines().take(3).any(|line| line.ends_with("expected")), "{screen}");
    for words in [
        "memory bandwidth, Dot",
        "3.130 TB/s",
        "ref 3.180",
        "pass  health and inventory",
        "no NCCL found",
        "without cuBLASLt",
        "PASS",
    ] {
        assert!(screen.contains(words), "{words} is not in\n{screen}");
    }
    machine.pipe("show first").exits(0).shows("Triad");

    machine.write("gpus/2/percent", "70");
    let screen = after(&machine, run);
    assert!(
        screen.contains("fail  memory bandwidth") && screen.contains("2.191 to 3.130"),
        "{screen}"
    );
    let screen = after(&machine, "compare first latest");
    assert!(screen.contains("worse  gpu-check.hbm") && screen.contains("FAIL"), "{screen}");
}

#[test]
#[ignore = "needs tmux"]
fn a_fault_in_the_readings_has_its_line_and_only_leaves_no_file_of_checks_out() {
    let machine = crate::health::node::node("true");
    machine.write("order.toml", "[spec]\ngpu.count = 16");
    let run = "run accept --only run_copy,run_gemm --checks order.toml --out first";
    machine.pipe(run).exits(3).says("16");
    let screen = after(&machine, "show first");
    assert!(
        screen.contains("fail  health and inventory") && screen.contains("pass  copy speed"),
        "{screen}"
    );
    machine.pipe("report first -o -").shows("Run with <code>--only run_copy,run_gemm</code>");
}
