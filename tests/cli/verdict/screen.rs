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
