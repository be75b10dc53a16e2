//! Containers on steps with `nodes`, in a real Slurm job.

use super::{Bed, on_runtimes};
use crate::fleet::cluster::Cluster;
use crate::sandbox::repository;

on_runtimes! {
    each_host_starts_its_tasks_in_one_container: docker apptainer enroot;
    mpi_tasks_start_in_containers: apptainer enroot;
    mpi_is_refused: docker enroot;
}

/// Two nodes, whose tasks each print a rank and their node's `$NCCL_OWN`.
fn cluster(bed: Bed, keys: &str, rank: &str) -> (Cluster, String) {
    let steps = format!(
        r#"env.GIVEN = "a b"
[step.b]
build = "echo built > out"
[step.r]
nodes = "all"
tasks_per_node = 2
container = "c"
{keys}
run = '''
test ! -e /usr/bin/git -a "$GIVEN" = "a b" -a "$(cat {{{{ step.b.dir }}}}/out)" = built
touch written
echo "rank={rank} own=$NCCL_OWN"'''
[step.t]
from = "r"
extract = 'rank=(?<rank>\d+) own=node(?<own>\d)'
keys = ["rank"]"#
    );
    bed.recipe("full", &steps);
    let prelude = "--prelude 'export NCCL_OWN=$(hostname)'";
    let arguments = format!("r.toml --nodes 2 --runtime {} {prelude}", bed.runtime);
    (Cluster::slurm_around(2, bed.sandbox), arguments)
}

#[track_caller]
fn assert_all_tasks_ran(cluster: &Cluster, arguments: &str) {
    let ran = cluster.run(arguments).exits(0);
    let mut rows = Vec::from_iter(ran.column("rank").into_iter().zip(ran.column("own")));
    rows.sort();
    let rows = Vec::from_iter(rows.iter().map(|(rank, own)| format!("{rank}@{own}")));
    assert_eq!(rows, ["0@1", "1@1", "2@2", "3@2"]);
}

fn each_host_starts_its_tasks_in_one_container(bed: Bed) {
    let (cluster, arguments) = cluster(bed, "mpi = false", "{{ task.rank }}");
    assert_all_tasks_ran(&cluster, &arguments);
}

fn mpi_tasks_start_in_containers(bed: Bed) {
    let has_pyxis = bed.runtime == "enroot";
    let (cluster, arguments) = cluster(bed, "", "${OMPI_COMM_WORLD_RANK:-$SLURM_PROCID}");
    if has_pyxis {
        cluster.sh(&format!("install {} bin/", repository("tests/beds/enroot/srun")));
    } else {
        assert_all_tasks_ran(&cluster, &format!("{arguments} --launcher mpirun"));
    }
    assert_all_tasks_ran(&cluster, &arguments);
}

fn mpi_is_refused(bed: Bed) {
    let (cluster, arguments) = cluster(bed, "", "0");
    cluster.run(&arguments).exits(4).says("an MPI program").says("`mpi = false`");
}
