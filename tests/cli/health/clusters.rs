//! Faults planted on simulated nodes behind real sshd and Slurm.

use super::faults::{AGAINST_PEERS, AT_REST, Fault, HEALTHY, IN_A_RUN};
use super::node::{Verdicts, recipe, simulate};
use crate::fleet::cluster::Cluster;
use crate::sandbox::{PIPE, Sandbox, repository};

const NODES: usize = 8;

/// Runs a command on nodes with these faults. The other nodes are healthy.
fn finds(cluster: &Cluster, command: &str, faults: &[Vec<&Fault>]) {
    let script = |own: &Vec<&Fault>| own.iter().map(|it| it.plant).collect::<Vec<_>>().join("; ");
    let mut plants: Vec<String> = faults.iter().map(script).collect();
    plants.resize(NODES, "true".to_owned());
    let prelude = simulate(cluster, &plants.iter().map(String::as_str).collect::<Vec<_>>());
    let ran = cluster.enter(&format!("pipe {command} {prelude} --strict --format json")).wait();
    let verdicts = Verdicts::of(&ran);
    for index in 0..NODES {
        let own = faults.get(index).map_or(&[][..], Vec::as_slice);
        verdicts.has_just(Some(&format!("node{}", index + 1)), own);
    }
    ran.exits(3);
}

fn one_on_each(cluster: &Cluster, command: &str, faults: &[Fault], at_once: usize) {
    for some in faults.chunks(at_once) {
        finds(cluster, command, &some.iter().map(|fault| vec![fault]).collect::<Vec<_>>());
    }
}

fn with(cause: &str) -> &'static Fault {
    let mut all = AT_REST.iter().chain(IN_A_RUN).chain(AGAINST_PEERS);
    all.find(|fault| fault.cause.contains(cause)).unwrap()
}

fn every_fault_is_named(cluster: &Cluster, hosts: &str) {
    let (health, run) = (format!("health {hosts}"), format!("run r.toml {hosts}"));
    // A node of another shape is not like its peers.
    let alike = Vec::from_iter(AT_REST.iter().filter(|fault| !fault.plant.contains("shape")));
    for some in alike.chunks(NODES - 1) {
        finds(cluster, &health, &Vec::from_iter(some.iter().map(|fault| vec![*fault])));
    }
    one_on_each(cluster, &run, IN_A_RUN, NODES);
    one_on_each(cluster, &health, AGAINST_PEERS, NODES);

    let several = ["x8 of x16", "loaded: 2", "Thermal", "flapping", "Another driver"].map(with);
    finds(cluster, &run, &[several.to_vec()]);
    let on_half =
        ["Another driver", "missing from the PCI bus", "x8 of x16", "port at 200"].map(with);
    finds(cluster, &health, &vec![on_half.to_vec(); NODES / 2]);
}

#[test]
#[ignore = "needs root and sshd"]
fn every_fault_is_named_over_ssh() {
    let cluster = Cluster::ssh(NODES, &recipe());
    let hosts = format!("--hosts node[1-{NODES}] --ssh-config bed/ssh_config");
    every_fault_is_named(&cluster, &hosts);

    let no_gpus = "rm bin/nvidia-smi sys/bus/pci/devices/0000:1?:00.0";
    let nodes = simulate(&cluster, &["true", "true", no_gpus]);
    let command = format!("pipe health --hosts node[1-3] --ssh-config bed/ssh_config {nodes}");
    let ran = cluster.enter(&format!("{command} --strict --quiet")).wait().exits(3);
    assert!(
        ran.stdout.starts_with("node3: no GPU") && ran.stdout.lines().count() == 1,
        "{}",
        ran.stdout
    );

    cluster.sh("printf 'Host alias\\nHostName node1\\n' | cat bed/ssh_config - >bed/aliased");
    let command = format!("pipe health --hosts node1,alias --ssh-config bed/aliased {nodes}");
    let ran = cluster.enter(&format!("{command} --strict --quiet")).wait().exits(1);
    ran.shows("alias: it is the same machine as node1");

    for some in HEALTHY.chunks(NODES) {
        let prelude = simulate(&cluster, some);
        let hosts = format!("--hosts node[1-{}] --ssh-config bed/ssh_config", some.len());
        cluster.enter(&format!("pipe run r.toml {hosts} {prelude} --strict")).wait().exits(0);
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn every_fault_is_named_under_slurm() {
    every_fault_is_named(&Cluster::slurm(NODES, &recipe()), &format!("--slurm --nodes {NODES}"));
}

/// The manual's line for a prolog, as a script that Slurm can call on a simulated node.
fn manuals_script(cluster: &Cluster) -> String {
    let page = std::fs::read_to_string(repository("docs/health.md")).unwrap();
    let start = page.find("#!/bin/bash").unwrap();
    let script = page[start..].split("```").next().unwrap();
    let shared = format!("{}/bed/shared", cluster.root());
    // The tools lie where a real node has them, and the caller's PATH is as Slurm has left it.
    let node = format!(
        "#!/bin/bash
         (. {shared}/simulate; export -p | grep -E ' (SANDBOX|PIPE_|STAND_IN_)') >{shared}/$(hostname).env
         . {shared}/$(hostname).env
         export SLURM_CONF={shared}/../slurm.conf
         trap 'echo \"$SLURM_SCRIPT_CONTEXT\" >>{shared}/$(hostname).calls' EXIT
         [[ -e /usr/local/bin/nvidia-smi ]] || {{
             mount -t tmpfs tmpfs /usr/local/bin; ln -s {PIPE} $SANDBOX/bin/nvidia-smi /usr/local/bin
         }}
         "
    );
    script.replace("#!/bin/bash\n", &node)
}

#[test]
#[ignore = "needs root and Slurm"]
fn the_manuals_script_drains_only_a_faulty_node_as_a_prolog_and_as_a_health_check() {
    for setting in ["Prolog", "HealthCheckInterval=1\nHealthCheckProgram"] {
        let sandbox = Sandbox::new();
        let root = sandbox.root();
        sandbox.script("hook", &format!("[[ ! -e {root}/ready ]] || exec {root}/check"));
        sandbox.write("slurm.extra", format!("{setting}={root}/hook\n"));
        let cluster = Cluster::slurm_around(2, sandbox);
        simulate(&cluster, &["true", "gpu 2 remapped_rows.failure Yes"]);
        cluster.write("check", manuals_script(&cluster));
        cluster.sh("chmod +x check; touch ready");
        if setting == "Prolog" {
            cluster.ask("srun --nodelist=node1 true");
            cluster.enter("timeout 10 srun --nodelist=node2 true").wait();
        }
        cluster.await_shared("node1.calls");
        cluster.await_shared("node2.calls");
        let state = |node| {
            cluster.ask(&format!("sinfo --noheader --nodes={node} -N -p main --format='%T %E'"))
        };
        assert!(!state("node1").contains("drain"), "{setting}: {}", state("node1"));
        let drained = state("node2");
        assert!(
            drained.starts_with("drain") && drained.contains("remapping has failed"),
            "{setting}: {drained}"
        );
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn a_resumed_search_keeps_the_faults_that_its_first_rounds_brought_out() {
    let flap = "if [[ $(hostname) == node2 ]]; then echo 3 >$SANDBOX/sys/class/infiniband/mlx5_1/ports/1/counters/link_downed; fi";
    let wait = "touch $SANDBOX/../waiting; until [[ -e $SANDBOX/../go ]]; do sleep 0.1; done";
    let recipe = format!(
        "step.r = {{ nodes = 'search', mpi = false, run = '{flap}; echo v=1' }}
         step.t = {{ from = 'r', extract = 'v=(?<v>.)', pool = 'same', metric.v.unit = 'GB/s' }}
         step.last = {{ nodes = 'good', mpi = false, run = '{wait}' }}"
    );
    let cluster = Cluster::ssh(4, &recipe);
    let prelude = simulate(&cluster, &["true"; 4]);
    let run =
        format!("run r.toml --hosts node[1-4] --ssh-config bed/ssh_config {prelude} --out out");
    let stop =
        "while [[ ! -e bed/shared/waiting ]] && kill -0 $!; do sleep 0.1; done; kill $!; wait $!";
    cluster.write("stop.sh", format!("{PIPE} {run} & {stop}"));
    cluster.enter("bash stop.sh").wait().exits(143);
    cluster.write("bed/shared/go", "");
    cluster.enter("pipe run --resume out").wait().exits(3).says("flapping");
    assert_eq!(cluster.pipe("show out --bad-hosts").stdout.trim(), "node2");
}
