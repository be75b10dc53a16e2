//! Each figure comes from the node that it is filed under, with that node's GPUs and variables.

use super::FIGURES;
use super::cluster::Cluster;

#[test]
#[ignore = "needs root, Slurm and Open MPI"]
fn a_plain_step_that_calls_mpirun_stays_on_its_node() {
    let recipe = r#"
step.r.run = "mpirun --allow-run-as-root --oversubscribe -n 2 uname -n >>$SHARED/{{ host.name }}"
"#;
    let cluster = Cluster::slurm(2, recipe);
    cluster.run("r.toml --nodes 2").exits(0);
    assert_eq!(
        [cluster.shared("node1"), cluster.shared("node2")],
        ["node1\nnode1\n", "node2\nnode2\n"]
    );
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_plain_step_that_calls_srun_stays_on_its_node() {
    let recipe = r#"step.r = { run = "srun uname -n >>$SHARED/{{ host.name }}", repeat = 3 }"#;
    let cluster = Cluster::slurm(3, recipe);
    cluster.run("r.toml --nodes 3").exits(0);
    for node in ["node1", "node2", "node3"] {
        assert_eq!(cluster.shared(node), format!("{node}\n").repeat(3));
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_retest_of_a_job_runs_on_its_bad_node() {
    let cluster = Cluster::slurm(2, "step.r.run = 'sleep 3; test ! -e $SHARED/bad-$(hostname)'");
    cluster.write("bed/shared/bad-node2", "");
    cluster.run("r.toml --nodes 2 --out first").exits(1);
    cluster.sh("rm bed/shared/bad-node2");
    cluster.enter("pipe run --retest first").wait().exits(0).says("1 tested again");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_retest_never_drops_a_shared_result_that_it_does_not_measure_again() {
    let recipe = r#"
step.r = { nodes = "pairs", mpi = false, run = "test {{ task.rank }} != 0 || echo v={{ 10 if 'node3' in hosts else 100 }}" }
step.t = { from = "r", extract = 'v=(?<v>\S+)', assert = ["v >= 90"] }
"#;
    let cluster = Cluster::ssh(4, recipe);
    let retest = |flags: &str| cluster.enter(&format!("pipe run --retest {flags}")).wait();
    cluster.run("r.toml --hosts node[1-4] --out pairs").exits(3);
    retest("pairs --hosts node3,node1").exits(2).says("must also name node[2,4]");
    retest("pairs").exits(3);

    cluster.write("r.toml", recipe.replace("pairs", "all"));
    cluster.run("r.toml --hosts node[1-3] --out all").exits(3);
    retest("all --hosts node1,node2").exits(2).says("must also name node3");
}

const VARIABLES: &str = r#"
[step.tasks]
nodes = "all"
env.LD_LIBRARY_PATH = "/of/step"
run = '''echo "$CUDA_VISIBLE_DEVICES $SHARP_ON $OWN ${NCCL_FIRST-unset} ${PATH%%:*} $LD_LIBRARY_PATH" >$SHARED/$(hostname)'''
"#;

#[track_caller]
fn assert_tasks_have_their_hosts_variables(cluster: &Cluster, flags: &str) {
    let prelude = "export CUDA_VISIBLE_DEVICES=4,5 SHARP_ON=1 OWN=$(hostname) PATH=/first:$PATH
        [[ $OWN != node1 ]] || export NCCL_FIRST=1";
    cluster.run(&format!("r.toml {flags} --prelude '{prelude}'")).exits(0);
    assert_eq!(cluster.shared("node1"), "4,5 1 node1 1 /first /of/step\n");
    assert_eq!(cluster.shared("node2"), "4,5 1 node2 unset /first /of/step\n");
    assert_eq!(cluster.sh("rm bed/shared/node?; find results -name '*.env'"), "");
}

#[test]
#[ignore = "needs root, sshd and Open MPI"]
fn mpi_tasks_have_their_own_hosts_variables_through_ssh() {
    let cluster = Cluster::ssh(2, VARIABLES).with_shared_store();
    assert_tasks_have_their_hosts_variables(&cluster, "--hosts node1,node2");
}

#[test]
#[ignore = "needs root, Slurm and Open MPI"]
fn mpi_tasks_have_their_own_hosts_variables_in_a_job() {
    let cluster = Cluster::slurm(2, VARIABLES);
    assert_tasks_have_their_hosts_variables(&cluster, "--nodes 2 --gpus-per-node 2");
    assert!(cluster.sh("cat results/*/hosts/node1/run.json").contains("--cpu-bind=none"));
    assert_tasks_have_their_hosts_variables(&cluster, "--nodes 2 --launcher mpirun");
}

#[test]
#[ignore = "needs root and Slurm"]
fn every_step_has_all_the_gpus_that_the_job_has_on_its_node() {
    let recipe = r#"
step.own.run = "echo own $SLURM_STEP_GPUS $CUDA_VISIBLE_DEVICES >>$SHARED/log"
step.all = { nodes = "all", tasks_per_node = 2, run = "echo all ${SLURM_STEP_GPUS:-0,1} $CUDA_VISIBLE_DEVICES >>$SHARED/log" }
"#;
    // Slurm 22.05 tells a task its GPUs only if it has bound the task to some of them.
    let cluster = Cluster::slurm(2, recipe);
    for options in [
        "",
        "--gpus-per-node 2",
        "--sbatch=--gres=gpu:2",
        "--sbatch=--gpus=4",
        "--sbatch=--ntasks-per-node=2 --sbatch=--gpus-per-task=1",
        "--gpus-per-node 2 --sbatch=--ntasks-per-node=2 --sbatch=--gpu-bind=single:1",
    ] {
        cluster.run(&format!("r.toml --nodes 2 {options}")).exits(0);
        let seen = cluster.sh("sort bed/shared/log | uniq -c | xargs; rm bed/shared/log");
        assert_eq!(seen, "4 all 0,1 0,1 2 own 0,1 0,1", "with `{options}`");
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_sites_habits_lose_neither_the_job_nor_the_callers_variables() {
    let mut cluster = Cluster::slurm(1, FIGURES);
    for (name, value) in [("FIGURE", "7"), ("SBATCH_EXPORT", "NONE"), ("SLURM_EXACT", "1")] {
        cluster.sandbox.set_env(name, value);
    }
    for sbatch in [
        "echo 'Project lab has 500 hours left'; /usr/bin/sbatch \"$@\"; echo Thanks",
        "echo 500; /usr/bin/sbatch \"$@\"; echo 24",
        "/usr/bin/sbatch \"$@\" >/dev/null; echo 'Socket timed out' >&2; exit 1",
    ] {
        cluster.script("bin/sbatch", sbatch);
        assert_eq!(cluster.run("r.toml --prelude 'sleep 1'").exits(0).column("v"), ["7"]);
    }
}

#[test]
#[ignore = "needs root, Slurm, sshd and Lmod"]
fn a_prelude_loads_a_module_of_real_lmod() {
    let (ssh, slurm) = (Cluster::ssh(1, FIGURES), Cluster::slurm(1, FIGURES));
    for (cluster, flags) in [(&ssh, "--hosts node1"), (&slurm, "")] {
        cluster.write("bed/shared/modules/figure/1.lua", "setenv('FIGURE', '42')");
        let with = |name: &str| {
            format!("r.toml {flags} --prelude 'module use $SHARED/modules; module load {name}'")
        };
        assert_eq!(cluster.run(&with("figure")).exits(0).column("v"), ["42"]);
        cluster
            .run(&with("absent"))
            .exits(1)
            .says("failed: Lmod has detected")
            .says("unknown: \"absent\"");
    }
    // The caller's shell has `module` already, and has loaded one.
    let script = ". /etc/profile; module use $SHARED/modules; module load figure; exec \"$@\"";
    let run = "pipe run r.toml --slurm --format csv --prelude 'module is-loaded figure'";
    let ran = slurm.enter(&format!("bash -c '{script}' bash {run}")).wait();
    assert_eq!(ran.exits(0).column("v"), ["42"]);
}
