//! Hosts that are dead, hang or drop, and a head that is stopped.

use super::STUCK;
use super::cluster::Cluster;
use crate::sandbox::{Ran, Running, signal};

/// Starts a run on two hosts, and waits until node2 is in its second point.
fn stuck(flags: &str) -> (Cluster, Running) {
    let cluster = Cluster::ssh(2, STUCK);
    let flags =
        format!("r.toml --hosts node1,node2 --prelude 'export STUCK=node2' --out out {flags}");
    let running = cluster.start_run(&flags);
    cluster.await_shared("node2.stuck");
    cluster.await_file("out/hosts/node1/run.json");
    (cluster, running)
}

/// All that was finished is kept, the rest has this status, and nothing has run twice.
#[track_caller]
fn assert_only_the_last_row_is(cluster: &Cluster, ran: &Ran, status: &str) {
    assert_eq!(ran.column("v"), ["100", "100", "100", ""], "{}", ran.stderr);
    assert!(ran.column("status")[3].starts_with(status), "{}", ran.stdout);
    assert_eq!(cluster.shared("node2.starts"), "1\n2\n");
    assert_eq!(cluster.read("out/hosts/node2/logs/r.measure.1-n=1.1.stdout"), "v=100\n");
    cluster.pipe("show out --format csv").exits(1).prints(&ran.stdout);
    assert_eq!(cluster.read("out/hosts/node2/recipes/r/r.toml"), STUCK);
}

#[test]
#[ignore = "needs root and sshd"]
fn a_preludes_background_job_ends_with_the_run() {
    let cluster = Cluster::ssh(1, "[step.r]\nrun = 'true'");
    cluster.run("r.toml --hosts node1 --prelude 'sleep 600 &'").exits(0);
    cluster.await_idle("node1");
}

#[test]
#[ignore = "needs root and sshd"]
fn dead_and_hung_hosts_get_failed_rows_and_the_others_finish() {
    let cluster = Cluster::ssh(4, STUCK);
    cluster.sh("bed/unplug node2");
    // This one takes the connection and never answers.
    cluster.write("bed/node3/home/.bashrc", "cat >/dev/null");
    let hang = "--prelude '[[ $(hostname) != node4 ]] || sleep 600'";
    let ran =
        cluster.run(&format!("r.toml --hosts 'node[1-4]' --host-timeout 10s {hang}")).exits(1);
    let status = ran.column("status");
    assert_eq!(ran.column("host"), ["node1", "node1", "node2", "node3", "node4"]);
    assert_eq!(status[..2], ["ok", "ok"]);
    assert!(status[2].starts_with("unreachable: ssh: connect to host node2"), "{status:?}");
    assert_eq!(
        status[3..],
        ["no answer for 10s while connecting", "no answer for 10s while running the prelude"]
    );
    cluster.await_idle("node4");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_host_that_crashes_midway_keeps_what_it_had_finished() {
    let (cluster, running) = stuck("");
    cluster.sh("bed/crash node2");
    assert_only_the_last_row_is(&cluster, &running.wait().exits(1), "lost midway");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_host_that_drops_off_the_network_is_given_up_and_stops_by_itself() {
    let (cluster, running) = stuck("--host-timeout 10s");
    cluster.sh("bed/unplug node2");
    assert_only_the_last_row_is(&cluster, &running.wait().exits(1), "no answer for 10s");
    cluster.await_idle("node2");
    assert_eq!(cluster.shared("node2.cleanups"), "1\n2\n");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_silent_step_is_no_silent_host() {
    let (cluster, running) = stuck("--host-timeout 10s");
    std::thread::sleep(std::time::Duration::from_secs(12));
    cluster.write("bed/shared/go", "");
    running.wait().exits(0);
}

#[test]
#[ignore = "needs root and sshd"]
fn ctrl_c_stops_every_host_after_its_cleanup() {
    let (cluster, running) = stuck("");
    signal(running.pid(), libc::SIGINT);
    let ran = running.wait().exits(130).never_says("--resume");
    assert_eq!(cluster.shared("node2.cleanups"), "1\n2\n");
    assert_only_the_last_row_is(&cluster, &ran, "incomplete");
    cluster.await_idle("node2");
}

#[test]
#[ignore = "needs root and sshd"]
fn nothing_runs_on_once_the_head_is_killed() {
    let (cluster, running) = stuck("");
    let pid = running.pid();
    let worker = cluster.sh(&format!("pgrep --parent {pid}"));
    // Both of its processes at once, so that neither can tell the hosts.
    signal(worker.parse().unwrap(), libc::SIGSTOP);
    signal(pid, libc::SIGKILL);
    signal(worker.parse().unwrap(), libc::SIGKILL);
    running.wait();
    cluster.await_idle("node2");
    assert_eq!(cluster.shared("node2.cleanups"), "1\n2\n");
    assert_only_the_last_row_is(&cluster, &cluster.pipe("show out --format csv"), "incomplete");
}
