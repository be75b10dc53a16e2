//! Steps across nodes, through real Open MPI and real srun.

use super::cluster::Cluster;
use crate::sandbox::{eventually, repository, signal};

/// Each task signs `shared/log`, and then does what `shared/task` says. The first prints a figure.
fn recipe(keys: &str) -> String {
    format!(
        r#"
        [step.tasks]
        {keys}
        env.SHARED = "{{{{ env.SHARED }}}}"
        env.GROUP = "{{{{ hosts | join('+') }}}}"
        write.given = "text"
        run = '''
            echo "$GROUP $(hostname) $(cat given)" >>$SHARED/log
            v=100
            [[ ! -e $SHARED/task ]] || . $SHARED/task
            [[ ${{OMPI_COMM_WORLD_RANK:-$SLURM_PROCID}} != 0 ]] || echo v=$v'''

        [step.figures]
        from = "tasks"
        extract = 'v=(?<v>\d+)'
        metric.v = {{ unit = "GB/s" }}
        "#
    )
}

fn sorted_log(cluster: &Cluster) -> Vec<String> {
    let mut lines: Vec<String> = cluster.shared("log").lines().map(String::from).collect();
    lines.sort();
    lines
}

#[track_caller]
fn assert_the_example_runs(cluster: &Cluster, flags: &str) {
    let example = repository("examples/mpi.toml");
    let ran = cluster
        .run(&format!("{example} {flags} --set tasks=2 --set max_bytes=32768 --table pairs"));
    // The nodes share this machine's CPUs, so a pair can really be slow.
    assert!([0, 5].contains(&ran.code), "{}", ran.stderr);
    assert_eq!(ran.column("hosts"), ["node1,node2", "node1,node3", "node2,node3"]);
    // Figures that differ are measured again.
    let executions: usize = ran.column("samples")[2].parse().unwrap();
    let ring = cluster.pipe("show --table ring --format csv");
    assert_eq!(ring.column("hosts"), ["node1,node2,node3"; 2]);
    assert!(ring.column("mbps").iter().all(|rate| rate.parse::<f64>().unwrap() > 0.0));
    let logs = cluster.pipe("logs 'each_pair[host=node3]'").stderr;
    assert_eq!(logs.matches(".stdout").count(), 2 * executions);
    cluster.pipe("logs all").shows("check: passed on 6 ranks");
}

#[test]
#[ignore = "needs root, sshd and Open MPI"]
fn the_mpi_example_runs_through_mpirun() {
    assert_the_example_runs(&Cluster::ssh(3, "").with_shared_store(), "--hosts 'node[1-3]'");
}

#[test]
#[ignore = "needs root, Slurm and Open MPI"]
fn the_mpi_example_runs_in_a_slurm_job_through_either_launcher() {
    let cluster = Cluster::slurm(3, "");
    assert_the_example_runs(&cluster, "--nodes 3");
    assert_the_example_runs(&cluster, "--nodes 3 --launcher mpirun");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_number_of_nodes_takes_the_first_and_each_execution_runs_once() {
    let cluster = Cluster::slurm(3, &recipe("nodes = 2\ntasks_per_node = 2\nwarmup = 1"));
    cluster
        .run("r.toml --nodes 3 --until 1%")
        .exits(0)
        .prints("hosts,v,samples,status\n\"node1,node2\",100,3,ok\n");
    let each = |host: &str| vec![format!("node1+node2 {host} text"); 8];
    assert_eq!(sorted_log(&cluster), [each("node1"), each("node2")].concat());
    cluster.run("r.toml --nodes 1").exits(4).says("needs more machines than the 1 given");
}

#[test]
#[ignore = "needs root, sshd and Open MPI"]
fn pairs_run_in_disjoint_rounds_and_name_the_host_that_slow_or_failed_ones_share() {
    let cluster = Cluster::ssh(4, &recipe("nodes = 'pairs'\ntimeout = '100s'")).with_shared_store();
    // No host is in two pairs at once, and no pair ends until its round's other pair has begun.
    let task = r#"
        mkdir $SHARED/busy.$(hostname)
        until (( $(wc -l <$SHARED/log) >= 4 * $(grep -c " $(hostname) " $SHARED/log) )); do sleep 0.05; done
        rmdir $SHARED/busy.$(hostname)
        [[ $GROUP != *node3* ]] || v=70"#;
    cluster.write("bed/shared/task", task);
    let ran = cluster.run("r.toml --hosts 'node[1-4]' --within 5%").exits(3);
    assert_eq!(ran.column("v"), ["100", "70", "100", "70", "100", "70"]);
    ran.says("node3  fail     bad in 3 of its 3 pairs").says("1 of 4 hosts needs attention");
    // Twelve tasks, and twice more as their figures differ.
    assert_eq!(sorted_log(&cluster).len(), 36);

    cluster.write("bed/shared/task", "[[ $(hostname) != node2 ]]");
    cluster
        .run("r.toml --hosts 'node[1-4]'")
        .exits(1)
        .says("node2  fail     bad in 3 of its 3 pairs")
        .says("1 of 4 hosts needs attention");
}

#[test]
#[ignore = "needs root, sshd and Open MPI"]
fn all_its_hosts_are_held_quiet() {
    let cluster = Cluster::ssh(2, &recipe("nodes = 'all'")).with_shared_store();
    cluster.write(
        "bed/shared/task",
        "touch $SHARED/$(hostname).in; until [[ -e $SHARED/go ]]; do sleep 0.1; done",
    );
    cluster.write("other.toml", "step.other.run = 'test -e $SHARED/go'");
    let across = cluster.start_run("r.toml --hosts node1,node2");
    cluster.await_shared("node2.in");
    let flags = format!(
        "--ssh-config bed/ssh_config --prelude 'export SHARED={}/bed/shared'",
        cluster.root()
    );
    let other = cluster
        .enter(&format!("sh -c 'exec \"$@\" 2>said' sh pipe run other.toml --hosts node2 {flags}"));
    eventually("the other run to wait", || {
        cluster.read_so_far("said").contains("node2: waiting for pipe")
    });
    cluster.write("bed/shared/go", "");
    across.wait().exits(0);
    other.wait().exits(0);
}

#[test]
#[ignore = "needs root, sshd and Open MPI"]
fn a_dead_host_fails_only_its_own_pairs() {
    let cluster = Cluster::ssh(3, &recipe("nodes = 'pairs'")).with_shared_store();
    cluster.sh("bed/crash node1");
    let ran =
        cluster.run("r.toml --hosts 'node[1-3]'").exits(1).says("node1  unknown  unreachable");
    assert_eq!(ran.column("hosts"), ["node1,node2", "node1,node3", "node2,node3"]);
    assert_eq!(ran.column("v"), ["", "", "100"]);
    assert!(ran.column("status")[0].starts_with("node1: unreachable"), "{}", ran.stdout);
}

#[test]
#[ignore = "needs root, sshd and Open MPI"]
fn no_task_outlives_a_lost_host_or_ctrl_c() {
    for (lost, left) in [(Some("node1"), "node2"), (Some("node2"), "node1"), (None, "node2")] {
        let cluster = Cluster::ssh(2, &recipe("nodes = 'all'")).with_shared_store();
        cluster
            .write("bed/shared/task", "setsid sleep 601 & touch $SHARED/$(hostname).in; sleep 600");
        let running = cluster.start_run("r.toml --hosts node1,node2 --host-timeout 10s");
        ["node1.in", "node2.in"].iter().for_each(|name| cluster.await_shared(name));
        match lost {
            Some(node) => drop(cluster.sh(&format!("bed/unplug {node}"))),
            None => signal(running.pid(), libc::SIGINT),
        }
        assert_eq!(running.wait().exits(if lost.is_some() { 1 } else { 130 }).column("v"), [""]);
        cluster.await_idle(left);
        lost.into_iter().for_each(|node| cluster.await_idle(node));
    }
}

#[test]
#[ignore = "needs root, sshd and Open MPI"]
fn what_would_run_on_fewer_hosts_than_asked_fails() {
    let cluster = Cluster::ssh(2, &recipe("nodes = 'all'"));
    cluster
        .run("r.toml --hosts node1,node2")
        .exits(1)
        .shows("node2 and node1 do not share a store");
    assert!(!cluster.path("bed/shared/log").exists());

    let cluster = cluster.with_shared_store();
    let run =
        || cluster.run("r.toml --hosts node1,node2 --prelude 'PATH=$SHARED/bin:$PATH'").exits(1);
    cluster.script("bed/shared/bin/mpirun", "echo v=100");
    run().shows("the launcher started 0 of 2 tasks");
    cluster.script("bed/shared/bin/mpirun", "[[ $1 == --version ]] || exec /usr/bin/mpirun --allow-run-as-root --oversubscribe \"${@:5}\"");
    run().shows("the launcher started no task on node2");

    // With no table, only the record of the step that never ran can fail the run.
    let uneven = "step.a = { nodes = 'all', run = 'true', when = \"host.name == 'node1'\" }\nstep.b = { nodes = 'all', run = 'true' }";
    cluster.write("r.toml", uneven);
    cluster
        .run("r.toml --hosts node1,node2")
        .exits(1)
        .says("not run, as node2 did not come to this step");
}
