//! Steps across nodes with `mpi = false`, on SSH hosts that share no store.

use super::cluster::Cluster;
use crate::sandbox::{Sandbox, signal};

/// Each host has built a word. The last task sends its own to the first, over the network. As
/// figures the words are close, so that no host stands out.
pub const BY_ADDRESS: &str = r#"
step.word.build = "hostname | sed s/node/node100/ > word"
[step.talk]
nodes = "pairs"
mpi = false
tasks_per_node = 2
timeout = "100s"
env.DOUBLED = "{{ task.rank * 2 }}"
run = '''
test $RANK/$LOCAL_RANK/$WORLD_SIZE = {{ task.rank }}/{{ task.local_rank }}/{{ task.count }}
test $MASTER_ADDR:$MASTER_PORT = {{ task.addresses[0] }}:{{ task.port }}
from=$(cat {{ step.word.dir }}/word)
case {{ task.rank }} in
0) from=$(sleep 1 | busybox nc -l -p {{ task.port }}) ;;
3) until echo $from | busybox nc {{ task.addresses[0] }} {{ task.port }}; do sleep 0.1; done ;;
esac
echo "rank={{ task.rank }} doubled=$DOUBLED from=$from"'''
[step.heard]
from = "talk"
extract = 'rank=(?<rank>\d) doubled=(?<doubled>\d) from=node(?<from>\d+)'
keys = ["rank"]
"#;

/// The rows of [`BY_ADDRESS`] for one pair, in the order of their ranks.
pub fn rows_of(stdout: &str, pair: &str) -> Vec<String> {
    let start = format!("\"{pair}\",");
    let rows = stdout.lines().filter_map(|line| line.strip_prefix(&start));
    let mut rows = Vec::from_iter(rows.map(String::from));
    rows.sort();
    rows
}

fn recipe(keys: &str, run: &str) -> String {
    format!("[step.tasks]\nnodes = 'all'\nmpi = false\n{keys}\nrun = '''\n{run}'''")
}

#[test]
#[ignore = "needs root and sshd"]
fn tasks_find_one_another_by_address_and_know_their_ranks() {
    let cluster = Cluster::ssh(3, BY_ADDRESS);
    let ran = cluster.run("r.toml --hosts 'node[1-3]'").exits(0);
    let rows = ["0,0,1003,1,ok", "1,2,1002,1,ok", "2,4,1003,1,ok", "3,6,1003,1,ok"];
    assert_eq!(rows_of(&ran.stdout, "node2,node3"), rows);
    assert_eq!(ran.column("rank").len(), 12);
}

#[test]
#[ignore = "needs root and sshd"]
fn one_failed_task_stops_all_and_is_named_and_a_retry_starts_all_again() {
    let run = r#"
echo "from $(hostname)"
[[ ! -e $SHARED/failed ]] || exit 0
touch $SHARED/$RANK.in
[[ $RANK == 3 ]] || sleep 600
until [[ $(ls $SHARED/*.in | wc -l) == 6 ]]; do sleep 0.05; done
touch $SHARED/failed
(exit 7)
echo "not reached""#;
    let keys = "tasks_per_node = 2\nretries = '{{ env.RETRIES }}'\ncleanup = 'touch $SHARED/$(hostname).clean'";
    let cluster = Cluster::ssh(3, &recipe(keys, run).replace("env.RETRIES", "env.RETRIES | int"));
    let run = |retries| {
        cluster.run(&format!("r.toml --hosts 'node[1-3]' --prelude 'export RETRIES={retries}'"))
    };
    let ran = run(0).exits(1).says("node2: exit 1").says("local task 1: exit 7");
    ran.says("from node3").never_says("│ not reached");
    assert_eq!(cluster.sh("cd bed/shared; echo *.clean"), "node1.clean node2.clean node3.clean");
    ["node1", "node2", "node3"].iter().for_each(|node| cluster.await_idle(node));
    cluster.sh("rm bed/shared/*");
    run(1).exits(0).says("retry 1 of 1");
}

#[test]
#[ignore = "needs root and sshd"]
fn points_that_run_together_have_ports_of_their_own() {
    let run = r#"touch $SHARED/{{ rail }}.$RANK.{{ task.port }}
until [[ $(ls $SHARED | wc -l) == 4 ]]; do sleep 0.05; done"#;
    let keys = "sweep.rail = ['a', 'b']\ntogether = 'rail'\ntimeout = '100s'";
    let cluster = Cluster::ssh(2, &recipe(keys, run));
    cluster.run("r.toml --hosts node1,node2").exits(0);
    assert_eq!(
        cluster.sh("ls bed/shared | cut -d. -f3 | uniq -c | xargs -n2 | cut -c1 | xargs"),
        "2 2"
    );
}

#[test]
#[ignore = "needs root and sshd"]
fn no_task_outlives_a_lost_host_or_ctrl_c() {
    for lost in [Some("node1"), Some("node2"), None] {
        let run = "setsid sleep 601 & touch $SHARED/$(hostname).in; sleep 600";
        let cluster = Cluster::ssh(2, &recipe("", run));
        let running = cluster.start_run("r.toml --hosts node1,node2");
        ["node1.in", "node2.in"].iter().for_each(|name| cluster.await_shared(name));
        match lost {
            Some(node) => drop(cluster.sh(&format!("bed/crash {node}"))),
            None => signal(running.pid(), libc::SIGINT),
        }
        running.wait().exits(if lost.is_some() { 1 } else { 130 });
        for node in ["node1", "node2"].into_iter().filter(|node| Some(*node) != lost) {
            cluster.await_idle(node);
        }
    }
}

#[test]
fn only_a_step_without_mpi_has_a_task() {
    let sandbox = Sandbox::with_recipe("step.a = { nodes = 'all', run = 'echo {{ task.rank }}' }");
    sandbox.pipe("check r.toml").exits(2).says("unknown name `task`");
    sandbox.write("r.toml", "step.a = { mpi = false, run = 'true' }");
    sandbox.pipe("check r.toml").exits(2).says("needs `nodes`");
    sandbox.write("r.toml", recipe("", "echo {{ task.rank }}"));
    sandbox.pipe("plan r.toml").exits(0).shows("echo 0");
    sandbox.write("r.toml", recipe("", "echo {{ task.rnak }}"));
    sandbox.pipe("plan r.toml").exits(2);
}

#[test]
#[ignore = "needs root and sshd"]
fn the_prelude_chooses_the_address_and_a_flood_of_output_fails() {
    let cluster = Cluster::ssh(2, &recipe("", "echo {{ task.addresses }} >$SHARED/addresses"));
    cluster.run("r.toml --hosts node1,node2").exits(0);
    assert_eq!(cluster.shared("addresses"), "10.231.0.1 10.231.0.2\n");
    cluster
        .run("r.toml --hosts node1,node2 --prelude 'export PIPE_ADDRESS=$(hostname)-ib'")
        .exits(0);
    assert_eq!(cluster.shared("addresses"), "node1-ib node2-ib\n");
    cluster.write("r.toml", recipe("", "seq 400000"));
    cluster.run("r.toml --hosts node1,node2").exits(1).says("node2: its tasks printed over 2 MiB");
}
