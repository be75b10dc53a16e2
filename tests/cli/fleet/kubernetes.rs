//! Runs on a real Kubernetes, whose GPUs exist only as numbers. A cluster takes long to start, so
//! each test goes through several cases.

use super::FIGURES;
use super::cluster::Cluster;
use super::direct::{BY_ADDRESS, rows_of};
use crate::sandbox::{Ran, Running, eventually, repository, signal};

const IMAGE: &str = "--image localhost/bed:1";

fn set_gpus(cluster: &Cluster, node: &str, count: u32) {
    let patch = format!(r#"{{"status": {{"capacity": {{"nvidia.com/gpu": "{count}"}}}}}}"#);
    cluster.ask(&format!("kubectl patch node {node} --subresource=status --patch '{patch}'"));
    let ask =
        format!(r"kubectl get node {node} -o 'jsonpath={{.status.allocatable.nvidia\.com/gpu}}'");
    eventually("the GPUs to be offered", || cluster.ask(&ask) == count.to_string());
}

fn pods(cluster: &Cluster) -> String {
    cluster.ask("kubectl get pods --all-namespaces --selector pipe-run --output name")
}

/// No pod is left after it.
#[track_caller]
fn run(cluster: &Cluster, flags: &str) -> Ran {
    let ran = cluster.run(&format!("r.toml {flags}"));
    assert_eq!(pods(cluster), "", "{}", ran.stderr);
    ran
}

/// Each host's name, verdict and reason, of the latest run.
fn verdicts(cluster: &Cluster) -> Vec<String> {
    let shown: serde_json::Value =
        serde_json::from_str(&cluster.pipe("show --format json").stdout).unwrap();
    let line = |host: &serde_json::Value| {
        ["name", "verdict", "reason"].map(|key| host[key].as_str().unwrap()).join(" ")
    };
    shown["hosts"].as_array().unwrap().iter().map(line).collect()
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn pods_give_the_same_record_as_other_hosts_with_only_the_documented_rights() {
    let cluster = Cluster::kubernetes(2, FIGURES);
    for line in [
        "create namespace lab",
        "create clusterrole nodes --verb=list --resource=nodes",
        "create clusterrolebinding nodes --clusterrole=nodes --user=user",
        "-n lab create role pods --verb=create,get,list,delete --resource=pods",
        "-n lab create rolebinding pods --role=pods --user=user",
        "-n lab create role exec --verb=create --resource=pods/exec",
        "label node node2 pool=b",
    ] {
        cluster.ask(&format!("kubectl {line}"));
    }
    cluster.sh("sed 's/token: admin/token: user/' bed/config >bed/as-user");
    let as_user = |cluster: &Cluster, flags: &str| {
        let run = format!("pipe run r.toml --kubernetes --format csv --namespace lab {flags}");
        let ran = cluster.enter(&format!("env KUBECONFIG=bed/as-user {run}")).wait();
        assert_eq!(pods(cluster), "");
        ran
    };
    as_user(&cluster, IMAGE).exits(4).says("you lack the right to create pods/exec\n");
    assert!(!cluster.path("results").exists());
    cluster.ask("kubectl -n lab create rolebinding exec --role=exec --user=user");

    let slow = "--prelude '[[ $(hostname) != node2 ]] || export FIGURE=50'";
    let ran = as_user(&cluster, &format!("{IMAGE} --nodes 2 --within 5% --out one {slow}"));
    ran.exits(3).prints("host,v,samples,status\nnode1,100,3,ok\nnode2,50,3,ok\n");
    assert_eq!(cluster.json("one/hosts/node2/run.json")["facts"]["host.name"], "node2");
    assert_eq!(cluster.json("one/run.json")["images"][0]["name"], "localhost/bed:1");

    let template = "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - name: mine
    image: localhost/bed:1\n    env: [{name: FIGURE, value: '7'}]";
    cluster.write("pod.yaml", template);
    let ran = as_user(&cluster, "--pod-template pod.yaml --selector pool=b");
    ran.exits(0).prints("host,v,samples,status\nnode2,7,1,ok\n");
    cluster.script("other", "exit 1");
    as_user(&cluster, &format!("{IMAGE} --program other"))
        .exits(1)
        .says("cannot execute pipe there");
    as_user(&cluster, "--pod-template r.toml").exits(2).says("--pod-template r.toml");
    as_user(&cluster, &format!("{IMAGE} --selector pool=z")).exits(4).says("no node matches");

    cluster.write("r.toml", BY_ADDRESS);
    let ran = as_user(&cluster, &format!("{IMAGE} --nodes all")).exits(0);
    assert_eq!(rows_of(&ran.stdout, "node1,node2")[0], "0,0,1002,1,ok");
    cluster.write("r.toml", "step.a = { nodes = 'all', run = 'true' }");
    as_user(&cluster, &format!("{IMAGE} --nodes all")).exits(4).says("`mpi = false`");

    cluster.sh("sed -i s,:6443,:1, bed/config");
    cluster.run(&format!("r.toml {IMAGE}")).exits(4).says("kubectl cannot use the cluster");
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_gpu_node_whose_device_plugin_never_started_does_not_pass() {
    let cluster = Cluster::kubernetes(2, FIGURES);
    set_gpus(&cluster, "node1", 8);
    cluster.ask("kubectl label node node2 nvidia.com/gpu.present=true");
    assert_ne!(run(&cluster, &format!("{IMAGE} --nodes all --strict")).code, 0);
    let hosts = verdicts(&cluster);
    assert!(hosts[0].starts_with("node1 pass") && hosts[1].contains("offers no"), "{hosts:?}");
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn the_manuals_pod_reads_the_kernel_log_and_gpus_are_had_under_other_names() {
    let cluster = Cluster::kubernetes(1, FIGURES);
    let page = std::fs::read_to_string(repository("docs/fleets.md")).unwrap();
    let section = page.split("## The kernel log").nth(1).unwrap();
    cluster.write("pod.yaml", section.split("```").nth(1).unwrap().trim_start_matches("yaml"));
    // A driver that does not answer is enough to have the log read.
    let driver = "--prelude 'ln -s /bin/false /bin/nvidia-smi'";
    let unread = |flags: &str, folder: &str| {
        let check = format!("pipe health --kubernetes {IMAGE} {driver} {flags} --out {folder}");
        cluster.enter(&check).wait();
        let run = cluster.json(&format!("{folder}/hosts/node1/run.json"));
        run["health"]["before"]["unread"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it.to_string().contains("kmsg"))
    };
    assert!(unread("", "plain") && !unread("--pod-template pod.yaml", "privileged"));

    // A claim for no device needs no driver.
    cluster.ask("kubectl label node node1 nvidia.com/gpu.present=true");
    let container = "{name: c, resources: {claims: [{name: gpus}]}, image: i}";
    let spec = format!(
        "{{containers: [{container}], resourceClaims: [{{name: gpus, resourceClaimName: all}}]}}"
    );
    cluster.write("claim.yaml", format!("{{apiVersion: v1, kind: Pod, spec: {spec}}}"));
    let claim = "kind: ResourceClaim, metadata: {name: all}, spec: {devices: {}}";
    cluster.write("all.yaml", format!("{{apiVersion: resource.k8s.io/v1, {claim}}}"));
    cluster.ask("kubectl create --filename all.yaml");
    run(&cluster, &format!("{IMAGE} --hosts node1 --pod-template claim.yaml")).exits(0);

    let patch = r#"{"status": {"capacity": {"nvidia.com/mig-1g.10gb": "7"}}}"#;
    cluster.ask(&format!("kubectl patch node node1 --subresource=status --patch '{patch}'"));
    let offered = || cluster.ask("kubectl get node node1 -o 'jsonpath={.status.allocatable}'");
    eventually("the instances to be offered", || offered().contains("mig-1g"));
    run(&cluster, &format!("{IMAGE} --nodes all --strict")).exits(0);
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_pod_that_cannot_start_is_a_finding_for_its_node() {
    let cluster = Cluster::kubernetes(3, FIGURES);
    let quick = format!("{IMAGE} --host-timeout 15s");
    for (node, gpus) in [("node1", 8), ("node2", 7), ("node3", 8)] {
        set_gpus(&cluster, node, gpus);
    }
    cluster.ask("kubectl taint node node1 nvidia.com/gpu=present:NoSchedule");
    cluster.ask("kubectl taint node node3 repair=yes:NoSchedule");
    run(&cluster, &format!("{quick} --hosts 'node[1-4]' --gpus-per-node 8")).exits(1);
    let hosts = verdicts(&cluster);
    assert!(hosts[0].starts_with("node1 pass"), "{hosts:?}");
    assert_eq!(hosts[1], "node2 unknown its pod cannot be scheduled: Insufficient nvidia.com/gpu");
    assert!(hosts[2].contains("untolerated taint"), "{hosts:?}");
    assert_eq!(hosts[3], "node4 unknown the cluster has no such node");

    // Nodes that cannot be had are listed, and fail the run only if it is strict.
    cluster.ask("kubectl cordon node1");
    assert_eq!(run(&cluster, &format!("{quick} --nodes all")).exits(0).column("host"), ["node2"]);
    let hosts = verdicts(&cluster);
    assert_eq!(hosts[1], "node1 unknown not tested: the node is cordoned");
    assert!(
        hosts[2].starts_with("node3 unknown not tested: its pod cannot be scheduled"),
        "{hosts:?}"
    );
    cluster.pipe("show --strict").exits(1);
    run(&cluster, &format!("{quick} --nodes 2"))
        .exits(4)
        .says("can give 1 of 2 nodes")
        .says("cordoned");

    // A cordoned node is tested if it is named, and one that has lost all its GPUs does not pass.
    set_gpus(&cluster, "node2", 0);
    run(&cluster, &format!("{quick} --hosts node1,node2 --parallel 1")).exits(1);
    let hosts = verdicts(&cluster);
    assert!(
        hosts[0].starts_with("node1 pass") && hosts[1].contains("but offers no nvidia.com/gpu"),
        "{hosts:?}"
    );

    run(&cluster, "--image localhost/absent:1 --host-timeout 15s --hosts node1").exits(1);
    assert!(verdicts(&cluster)[0].contains("localhost/absent:1"), "{:?}", verdicts(&cluster));
    let mounts = "[{name: first-absent, mountPath: /a}, {name: second-absent, mountPath: /b}]";
    let containers = format!("[{{name: c, image: i, volumeMounts: {mounts}}}]");
    cluster.write(
        "pod.yaml",
        format!("{{apiVersion: v1, kind: Pod, spec: {{containers: {containers}}}}}"),
    );
    for hosts in ["node1", "node1,node3"] {
        run(&cluster, &format!("{quick} --hosts {hosts} --pod-template pod.yaml")).exits(1);
        for host in verdicts(&cluster) {
            let counts = ["first-absent", "second-absent"].map(|name| host.matches(name).count());
            assert_eq!(counts, [1, 1], "{host}");
        }
    }
    cluster.ask("kubectl create quota none --hard=pods=0");
    run(&cluster, &format!("{quick} --hosts node1")).exits(1);
    assert!(verdicts(&cluster)[0].contains("quota"), "{:?}", verdicts(&cluster));
}

const STUCK: &str = r#"
step.measure = { sweep.n = [1, 2], run = "[[ {{ n }} == 1 ]] || { touch /tmp/stuck; sleep 600; }; echo v=1" }
step.figures = { from = "measure", extract = 'v=(?<v>\S+)' }
"#;

/// Starts a run, and gives its pod once that is in the second point.
fn stuck(cluster: &Cluster, flags: &str) -> (Running, String) {
    let running = cluster.start_run(&format!("r.toml {IMAGE} {flags}"));
    eventually("the second point", || {
        let pod = pods(cluster);
        !pod.is_empty()
            && cluster.enter(&format!("kubectl exec {pod} -- test -e /tmp/stuck")).wait().code == 0
    });
    (running, pods(cluster))
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_pod_is_never_run_twice_and_never_outlives_its_run() {
    let cluster = Cluster::kubernetes(1, STUCK);
    set_gpus(&cluster, "node1", 4);

    let (running, pod) = stuck(&cluster, "");
    let limits = cluster.ask(&format!("kubectl get {pod} -o 'jsonpath={{..limits}}'"));
    assert!(limits.contains(r#""nvidia.com/gpu":"4""#), "{limits}");
    let second = cluster.run(&format!("r.toml {IMAGE} --gpus-per-node 0 --host-timeout 6s"));
    second.exits(4).says("another run of pipe");
    cluster.ask(&format!("kubectl delete {pod}"));
    assert_eq!(running.wait().exits(1).says("its pod was deleted").column("v"), ["1", ""]);

    let (running, pod) = stuck(&cluster, "");
    let name = pod.trim_start_matches("pod/");
    let eviction = format!(
        r#"{{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {{"name": "{name}"}}}}"#
    );
    cluster.write("eviction.json", eviction);
    cluster.ask(&format!(
        "kubectl create --raw /api/v1/namespaces/default/pods/{name}/eviction -f eviction.json"
    ));
    assert_eq!(running.wait().exits(1).says("its pod was").column("v"), ["1", ""]);
    assert_eq!(pods(&cluster), "");

    let (running, _) = stuck(&cluster, "");
    signal(running.pid(), libc::SIGINT);
    running.wait().exits(130);
    assert_eq!(pods(&cluster), "");

    // A head that has gone silent deletes nothing, and the pod ends by itself.
    let (running, pod) = stuck(&cluster, "--host-timeout 12s");
    let worker = running.worker();
    signal(worker, libc::SIGSTOP);

    cluster.ask(&format!(
        "kubectl wait {pod} --for=jsonpath={{.status.phase}}=Succeeded --timeout=100s"
    ));

    // Both of its processes at once, so that neither can clean up.
    signal(running.pid(), libc::SIGKILL);
    signal(worker, libc::SIGKILL);
    running.wait();
    eventually("the pod to go", || pods(&cluster).is_empty());
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn cleanups_finish_when_pipe_is_killed_or_the_pod_is_deleted() {
    let cluster = Cluster::kubernetes(
        1,
        "step.r.run = 'touch /shared/started; sleep 600'
         step.r.cleanup = 'sleep 7; touch /shared/cleaned'",
    );
    let volume = format!("{{name: s, hostPath: {{path: {}/bed/shared}}}}", cluster.root());
    let container = "{name: c, volumeMounts: [{name: s, mountPath: /shared}]}";
    let spec = format!("{{volumes: [{volume}], containers: [{container}]}}");
    cluster.write("pod.yaml", format!("{{apiVersion: v1, kind: Pod, spec: {spec}}}"));
    let endings: [&dyn Fn(&Running); 3] = [
        &|running| signal(running.pid(), libc::SIGKILL),
        &|running| signal(running.worker(), libc::SIGKILL),
        &|_| drop(cluster.ask("kubectl delete pods --selector pipe-run")),
    ];
    for end in endings {
        let running = cluster.start_run(&format!("r.toml {IMAGE} --pod-template pod.yaml"));
        cluster.await_shared("started");
        end(&running);
        assert_ne!(running.wait().code, 0);
        eventually("the pod to go", || pods(&cluster).is_empty());
        cluster.sh("rm bed/shared/started bed/shared/cleaned");
    }
}
