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
