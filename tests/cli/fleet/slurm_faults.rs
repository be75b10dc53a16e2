//! Jobs that end badly, and a Slurm that does not say. What this Slurm cannot be made to do, a
//! wrapper around `squeue` claims.

use super::cluster::Cluster;
use super::slurm::await_empty_queue;
use super::{FIGURES, STUCK};
use crate::sandbox::{Ran, Running, eventually};

/// Starts a job on two nodes, and gives its id once both are in their second point.
fn stuck(flags: &str) -> (Cluster, Running, String) {
    let cluster = Cluster::slurm(2, STUCK);
    let running =
        cluster.start_run(&format!("r.toml --nodes 2 --prelude 'export STUCK=node*' {flags}"));
    ["node1.stuck", "node2.stuck"].iter().for_each(|name| cluster.await_shared(name));
    eventually("the first rows", || {
        cluster.sh("cat results/*/hosts/*/events.jsonl | grep -c '\"execution\":1' || true") == "2"
    });
    let job = cluster.ask("squeue --noheader --format %i");
    (cluster, running, job)
}

#[track_caller]
fn assert_first_points_are_kept(cluster: &Cluster, ran: Ran, cause: &str) {
    let ran = ran.exits(1).says(cause);
    assert_eq!(ran.column("v"), ["100", "", "100", ""]);
    assert!(ran.column("status")[3].contains(cause), "{}", ran.stdout);
    await_empty_queue(cluster);
    assert_eq!(cluster.shared("node2.starts"), "1\n2\n");
    cluster.await_idle("node2");
    cluster.pipe("show --format csv").exits(1).prints(&ran.stdout);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_that_somebody_cancels_fails() {
    let (cluster, running, job) = stuck("");
    cluster.ask(&format!("scancel {job}"));
    assert_first_points_are_kept(&cluster, running.wait(), "was cancelled (CANCELLED)");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_that_is_cancelled_before_it_starts_fails() {
    let cluster = Cluster::slurm(1, FIGURES);
    let running = cluster.start_run("r.toml --sbatch=--hold");
    eventually("the job", || !cluster.ask("squeue --noheader").is_empty());
    cluster.ask("scancel --user root");
    running.wait().exits(1).says("was cancelled");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_detached_job_that_reaches_its_time_limit_fails() {
    let (cluster, running, _) = stuck("--time 1 --detach");
    running.wait().exits(0);
    // The limit counts in minutes, and Slurm looks every half.
    std::thread::sleep(std::time::Duration::from_secs(55));
    await_empty_queue(&cluster);
    let shown = cluster.enter("pipe show --format csv").wait();
    assert_first_points_are_kept(&cluster, shown, "reached its time limit (TIMEOUT)");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_whose_first_node_fails_is_not_run_again() {
    let (cluster, running, _) = stuck("");
    cluster.sh("bed/crash node1");
    cluster.ask("scontrol update nodename=node1 state=down reason=crashed");
    assert_first_points_are_kept(&cluster, running.wait(), "lost a node (NODE_FAIL)");
}

#[test]
#[ignore = "needs root and Slurm"]
fn when_another_node_fails_the_rest_finish() {
    let (cluster, running, _) = stuck("--host-timeout 20s");
    cluster.sh("bed/crash node2");
    cluster.ask("scontrol update nodename=node2 state=down reason=crashed");
    cluster.write("bed/shared/go", "");
    let ran = running.wait().exits(1).says("node2  unknown");
    assert_eq!(ran.column("v"), ["100", "100", "100", ""]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_failed_job_that_slurm_cannot_clear_away_is_not_waited_for() {
    let cluster = Cluster::slurm(1, "[step.r]\nrun = 'false'");
    cluster.script("bin/squeue", "/usr/bin/squeue \"$@\" | sed s/FAILED/COMPLETING/");
    cluster.run("r.toml").exits(1).says("is still completing").says("r: exit 1");
}

#[test]
#[ignore = "needs root and Slurm"]
fn whole_results_do_not_excuse_a_job_that_ended_badly() {
    let cluster = Cluster::slurm(1, FIGURES);
    for (state, cause) in [
        ("OUT_OF_MEMORY", "ran out of memory (OUT_OF_MEMORY)"),
        ("FAILED", "failed (FAILED)"),
        ("EVAPORATED", "is in the state EVAPORATED, which pipe does not know"),
    ] {
        cluster.script("bin/squeue", &format!("/usr/bin/squeue \"$@\" | sed s/COMPLETED/{state}/"));
        assert_eq!(cluster.run("r.toml").exits(1).says(cause).column("v"), ["100"]);
        cluster.pipe("show").exits(1).says(cause);
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_that_completes_without_running_anything_fails() {
    let cluster = Cluster::slurm(1, FIGURES);
    cluster.script("bin/sbatch", "exec /usr/bin/sbatch \"${@:1:$#-1}\" --wrap true");
    cluster.run("r.toml").exits(1).says("ended without a result (COMPLETED)");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_failing_squeue_loses_no_run() {
    let cluster = Cluster::slurm(1, FIGURES);
    let broken = "echo 'slurm_load_jobs error: Socket timed out' >&2; exit 1";
    cluster.script("bin/squeue", broken);
    cluster.run("r.toml --out a").exits(0).shows("node1,100");
    assert_eq!(cluster.json("a/run.json")["job"]["state"], "COMPLETED");

    cluster.script("bin/scontrol", broken);
    cluster.run("r.toml").exits(0).shows("node1,100").says("own state is unknown");
    let ran = cluster.run("r.toml --sbatch=--hold --host-timeout 1s --out b").exits(1);
    ran.says("gave up waiting").says("Socket timed out").says("`pipe show b` collects it");
    cluster.enter("pipe show b").wait().exits(1).says("cannot collect the job");

    let forgotten = "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1";
    ["bin/squeue", "bin/scontrol"].iter().for_each(|name| cluster.script(name, forgotten));
    cluster.enter("pipe show b").wait().exits(1).says("Slurm no longer knows why");
}
