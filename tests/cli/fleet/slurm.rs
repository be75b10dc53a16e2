//! Runs through real Slurm, which has no accounting here.

use super::cluster::Cluster;
use super::{FIGURES, STUCK};
use crate::sandbox::{eventually, signal};

#[track_caller]
pub fn await_empty_queue(cluster: &Cluster) {
    eventually("the queue to be empty", || cluster.ask("squeue --noheader").is_empty());
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_gets_its_options_and_its_nodes_build_once() {
    let recipe = r#"
        requires = ["host.name != 'login' and env.LOADED == 'yes'"]
        params.api_token = ""
        step.make = { build = "echo $(hostname) >>{{ env.SHARED }}/builds; sleep 1; echo 5 >v", outputs = ["v"] }
        step.measure.run = "echo {{ host.name }} $CUDA_VISIBLE_DEVICES $(cat {{ step.make.dir }}/v)"
        step.figures = { from = "measure", extract = '(?<own>\S+) 0,1 (?<v>\d+)', keys = ["own"], metric.v = {} }
    "#;
    let cluster = Cluster::slurm(3, recipe);
    let options =
        "--partition other --account lab --time 7 --gpus-per-node 2 --sbatch '--comment=a b'";
    let flags =
        "--nodes 3 --prelude 'export LOADED=yes' --set api_token=hunter2-hunter2 --out '100% out'";
    let ran = cluster.run(&format!("r.toml {options} {flags}")).exits(0).says("node2: done");
    assert_eq!(ran.column("own"), ["node1", "node2", "node3"]);
    assert_eq!(ran.column("host"), ran.column("own"));
    assert_eq!(cluster.shared("builds").lines().count(), 1);
    let job = cluster.ask("squeue --noheader --states=all --format '%T %P %a %l %b %k'");
    assert_eq!(job.replace("gres/", "gres:"), "COMPLETED other lab 7:00 gres:gpu:2 a b");
    assert_eq!(cluster.json("100% out/run.json")["job"]["state"], "COMPLETED");
    assert!(!cluster.path("100% out/job").exists());
    cluster.sh("grep -rl hunter2 '100% out' store && exit 1; test $? = 1");
}

#[test]
#[ignore = "needs root and Slurm"]
fn inside_an_allocation_its_nodes_are_used_and_no_job_is_added() {
    let cluster = Cluster::slurm(3, FIGURES);
    let run = |flags: &str| {
        cluster
            .enter(&format!("salloc -N3 -n6 --gpus=3 pipe run r.toml --slurm --format csv {flags}"))
            .wait()
    };
    assert_eq!(run("").exits(0).column("host"), ["node1", "node2", "node3"]);
    assert_eq!(run("--nodes 2").exits(0).column("host"), ["node1", "node2"]);
    assert_eq!(cluster.ask("squeue --noheader --states=all").lines().count(), 2);
}

#[test]
#[ignore = "needs root and Slurm"]
fn in_a_job_with_a_total_of_gpus_each_step_has_those_of_its_nodes() {
    let recipe = r#"
        step.own.run = "echo {{ host.name }} $CUDA_VISIBLE_DEVICES >>$SHARED/own"
        step.pair = { nodes = "pairs", run = "echo $CUDA_VISIBLE_DEVICES >>$SHARED/pairs" }
    "#;
    let cluster = Cluster::slurm(3, recipe);
    cluster.ask("salloc -N3 --gpus=5 pipe run r.toml --slurm");
    assert_eq!(cluster.sh("sort bed/shared/own"), "node1 0,1\nnode2 0,1\nnode3 0");
    assert_eq!(cluster.sh("sort bed/shared/pairs | xargs"), "0 0 0,1 0,1 0,1 0,1");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_jobs_verdict_is_its_hosts() {
    let cluster = Cluster::slurm(3, FIGURES);
    let with = |figure: &str| {
        format!(
            "r.toml --hosts node2,node3 --prelude '[[ $(hostname) != node3 ]] || export FIGURE={figure}'"
        )
    };
    cluster.run(&format!("{} --within 5%", with("80"))).exits(3).says("node3  fail");
    let ran = cluster.run(&with("fast")).exits(1).says("measure[host=node3]: failed");
    assert_eq!(ran.column("v"), ["100", ""]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_that_can_never_start_fails_at_once() {
    let cluster = Cluster::slurm(1, FIGURES);
    cluster.run("r.toml --partition absent").exits(4).says("nvalid partition");
    assert_eq!(cluster.sh("ls results"), "");
    for flags in ["--nodes 5", "--nodes 5 --detach"] {
        cluster.run(&format!("r.toml {flags}")).exits(4).says("can never start").says("(Partition");
        await_empty_queue(&cluster);
        cluster.enter("pipe show").wait().exits(1).says("can never start");
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_detached_job_runs_the_recipe_as_it_was_and_is_collected_later() {
    let cluster = Cluster::slurm(2, FIGURES);
    cluster.run("r.toml --nodes 2 --detach --sbatch=--hold").exits(0).prints("").says("pipe show");
    cluster.write("r.toml", "no recipe any more");
    let job = cluster.ask("squeue --noheader --format %i");
    cluster.enter("pipe show").wait().exits(1).says(&format!("job {job} is pending (JobHeld"));
    cluster.pipe("runs").shows(" queued");
    cluster.ask(&format!("scontrol release {job}"));
    await_empty_queue(&cluster);
    cluster.pipe("runs").shows(" pass ");
    let table = "host,v,samples,status\nnode1,100,1,ok\nnode2,100,1,ok\n";
    cluster.enter("pipe show --format csv").wait().exits(0).prints(table);
    // Once collected, it needs no Slurm.
    cluster.script("bin/squeue", "touch asked");
    cluster.pipe("show --format csv").exits(0).prints(table);
    assert!(!cluster.path("asked").exists());
}

#[test]
#[ignore = "needs root and Slurm"]
fn ctrl_c_cancels_a_running_job_after_its_cleanups() {
    let cluster = Cluster::slurm(2, STUCK);
    let running = cluster.start_run("r.toml --nodes 2 --prelude 'export STUCK=node*'");
    ["node1.stuck", "node2.stuck"].iter().for_each(|name| cluster.await_shared(name));
    signal(running.pid(), libc::SIGINT);
    assert_eq!(running.wait().exits(130).column("v"), ["100", "", "100", ""]);
    assert_eq!(cluster.ask("squeue --noheader"), "");
    assert_eq!(cluster.shared("node2.cleanups"), "1\n2\n");
    cluster.await_idle("node2");
}

#[test]
#[ignore = "needs root and Slurm"]
fn cleanups_finish_when_either_process_is_killed() {
    let cluster = Cluster::slurm(
        1,
        "step.r.run = 'touch $SHARED/started; sleep 600'
         step.r.cleanup = 'sleep 2; touch $SHARED/cleaned'",
    );
    // A busy controller, so that a second call would meet the cleanup.
    cluster.script("bin/scancel", "sleep 0.5; exec /usr/bin/scancel \"$@\"");
    for is_worker in [false, true] {
        let running = cluster.start_run("r.toml");
        cluster.await_shared("started");
        // `pipe` looks for the job's progress five times a second.
        std::thread::sleep(std::time::Duration::from_secs(1));
        signal(if is_worker { running.worker() } else { running.pid() }, libc::SIGKILL);
        running.wait();
        await_empty_queue(&cluster);
        cluster.sh("rm bed/shared/started bed/shared/cleaned");
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_record_can_have_a_backslash_in_its_path() {
    let cluster = Cluster::slurm(1, FIGURES);
    cluster.run(r"r.toml --out 'CORP\ann/100%j'").exits(0).shows("node1,100");
    assert!(cluster.path(r"CORP\ann/100%j/logs/slurm.out").exists());
}

#[test]
fn a_node_that_has_lost_a_gpu_is_not_waited_for() {
    let mut sandbox = crate::sandbox::Sandbox::with_recipe(FIGURES);
    sandbox.set_env("SLURM_JOB_ID", "");
    sandbox.script(
        "bin/sinfo",
        "echo 'a|idle|main*|none'; echo 'b|inval|main*|gres/gpu count too low'",
    );
    sandbox.script("bin/sbatch", "echo 'sbatch was called' >&2; exit 1");
    let ran = sandbox.pipe("run r.toml --slurm --hosts a,b").exits(4).never_says("was called");
    ran.says("b: Slurm has it as inval (gres/gpu count too low)");
    sandbox.pipe("run r.toml --slurm --hosts a").says("sbatch was called");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_pending_job_says_why_and_goes_with_its_pipe() {
    let cluster = Cluster::slurm(1, FIGURES);
    cluster.ask("sbatch --exclusive --output /dev/null --wrap 'sleep 600'");
    for (number, code) in [(libc::SIGINT, 130), (libc::SIGKILL, -9)] {
        let running = cluster
            .enter(&format!("sh -c 'exec \"$@\" 2>said{number}' sh pipe run r.toml --slurm"));
        let said = || cluster.read_so_far(&format!("said{number}"));
        eventually("the reason", || said().contains("pending, as the nodes are busy (Resources)"));
        signal(running.pid(), number);
        running.wait().exits(code);
        eventually("the job to go", || cluster.ask("squeue --noheader --format %T") == "RUNNING");
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_that_one_of_its_partitions_can_run_is_not_cancelled() {
    let cluster = Cluster::slurm(1, FIGURES);
    cluster.ask("scontrol update partition=other maxtime=1");
    cluster.ask("sbatch --exclusive --output /dev/null --wrap 'sleep 4'");
    cluster.run("r.toml --partition main,other --time 5").exits(0);
}

#[test]
fn a_job_on_another_cluster_is_followed_and_cancelled_there() {
    let mut sandbox = crate::sandbox::Sandbox::with_recipe(FIGURES);
    sandbox.set_env("SLURM_JOB_ID", "");
    sandbox.script("bin/sbatch", "echo '77;east'");
    let answer = "[[ -e scancel.calls ]] && echo 'CANCELLED|None' || echo 'PENDING|Priority'";
    for program in ["squeue", "scancel", "scontrol", "sacct"] {
        sandbox
            .script(&format!("bin/{program}"), &format!("echo \"$*\" >>{program}.calls; {answer}"));
    }
    let running = sandbox.start("run r.toml --slurm");
    sandbox.await_file("squeue.calls");
    signal(running.pid(), libc::SIGINT);
    running.wait().exits(130);
    assert_eq!(sandbox.read("scancel.calls"), "--clusters=east 77\n");
    assert_eq!(sandbox.sh("grep -v '^--clusters=east ' *.calls || test $? = 1"), "");
}

#[test]
#[ignore = "needs root and Slurm"]
fn all_nodes_are_those_that_are_idle_and_a_drained_one_can_be_tested_again() {
    let cluster = Cluster::slurm(3, FIGURES);
    assert_eq!(cluster.run("r.toml --nodes all --strict").exits(0).column("host").len(), 3);
    await_empty_queue(&cluster);
    cluster.ask("scontrol update nodename=node2 state=drain 'reason=slow GPU'");
    let ran = cluster.run("r.toml --nodes all").exits(0);
    assert_eq!(ran.says("drained (slow GPU)").column("host"), ["node1", "node3"]);
    cluster.pipe("show --bad-hosts").prints("node2\n");
    cluster.pipe("show --strict").exits(1);

    // The advice is followed to the letter.
    let refused =
        cluster.run("r.toml --hosts node2").exits(4).says("node2: Slurm has it as drained");
    for line in refused.stderr.lines().map(str::trim).filter(|line| line.starts_with("scontrol")) {
        cluster.ask(&line.replace("$USER", "root"));
    }
    let again = cluster.run("r.toml --hosts node2 --sbatch=--reservation=retest");
    assert_eq!(again.exits(0).column("host"), ["node2"]);
}
