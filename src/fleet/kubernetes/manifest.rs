//! The pod that a node gets: the user's template, if there is one, with what a run needs added.

use std::path::Path;

use serde_json::{Value, json};

use super::Options;
use super::kubectl::Kubectl;
use super::nodes::{GPU_RESOURCES, KubeNode, is_gpu_resource};
use crate::error::{Error, Exit, Result};

/// The pods of all runs have this label, with the value `pipe`.
pub const APP_LABEL: &str = "app.kubernetes.io/managed-by";
/// Its value tells one run's pods from another's.
pub const RUN_LABEL: &str = "pipe-run";
/// The container in which a run takes place.
pub const CONTAINER: &str = "pipe";
/// A volume that lasts as long as the pod.
const SCRATCH: &str = "/pipe";

/// What `kubectl exec` runs. It fails if it has run in this pod before.
pub const ATTACH: &str = "set -C; echo $$ >/pipe/session && exec /bin/sh";

/// The pod's first process. It ends with the session, or after ten minutes if none begins, so that a
/// pod that nobody deletes still gives its GPUs back. Its end ends every process of the pod, so when
/// the pod is deleted it hangs up on the session, and lets that finish its cleanups.
const AWAIT_SESSION: &str = r#"hang_up() {
    [ -s /pipe/session ] && read -r session </pipe/session && kill -HUP "$session" || exit 0
    seconds=1
}
trap hang_up TERM
seconds=5
pause() { sleep $seconds & wait $!; }
rounds=0
until [ -s /pipe/session ]; do
    [ $((rounds += 1)) -le 120 ] || exit 0
    pause
done
read -r session </pipe/session
while [ -e "/proc/$session" ]; do pause; done"#;

pub struct PodTemplate {
    pod: Value,
    gpus_per_node: Option<u64>,
}

impl PodTemplate {
    pub fn new(options: &Options, kubectl: &Kubectl) -> Result<PodTemplate> {
        let mut pod = match &options.pod_template {
            Some(file) => read(file, kubectl).map_err(|error| {
                error.during(format!("--pod-template {}", file.display())).with_exit(Exit::Usage)
            })?,
            None => json!({ "apiVersion": "v1", "kind": "Pod", "spec": { "containers": [{}] } }),
        };
        let container = &mut pod["spec"]["containers"][0];
        if let Some(image) = &options.image {
            container["image"] = json!(image);
        } else if !container["image"].is_string() {
            return Err(Error::usage("the pod template names no image").help("--image gives one"));
        }
        complete_container(container);
        complete_spec(&mut pod["spec"]);
        Ok(PodTemplate { pod, gpus_per_node: options.gpus_per_node })
    }

    /// Whether it asks for devices by Dynamic Resource Allocation.
    pub fn has_claim(&self) -> bool {
        self.pod["spec"]["containers"][0]["resources"]["claims"][0].is_object()
    }

    pub fn pod_for(&self, node: &KubeNode, name: &str, run: &str) -> Value {
        let mut pod = self.pod.clone();
        pod["metadata"]["name"] = json!(name);
        pod["metadata"]["labels"][APP_LABEL] = json!("pipe");
        pod["metadata"]["labels"][RUN_LABEL] = json!(run);
        let spec = &mut pod["spec"];
        spec["hostname"] = json!(pod_host_name(&node.name));
        // Unlike `nodeName`, this goes through the scheduler, which says why a node will not do.
        let is_node = json!({ "key": "metadata.name", "operator": "In", "values": [node.name] });
        spec["affinity"]["nodeAffinity"][REQUIRED] =
            json!({ "nodeSelectorTerms": [{ "matchFields": [is_node] }] });

        let resources = &mut spec["containers"][0]["resources"];
        let resource = node.gpus.as_ref().map_or(GPU_RESOURCES[0], |gpus| &gpus.resource);
        let mut limits = resources["limits"].as_object().into_iter().flat_map(|all| all.keys());
        let in_template = limits.find(|name| is_gpu_resource(name)).cloned();
        // A node that has lost all its GPUs must not pass for one that never had any.
        let all = node.gpus.as_ref().map(|gpus| gpus.capacity.max(1));
        if let Some(count) = self.gpus_per_node.or(all.filter(|_| in_template.is_none())) {
            let resource = in_template.as_deref().unwrap_or(resource);
            resources["limits"][resource] = json!(count.to_string());
            resources["requests"][resource] = json!(count.to_string());
        }
        pod
    }
}

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// kubectl reads the YAML, and checks it against the cluster's schema where it may.
fn read(file: &Path, kubectl: &Kubectl) -> Result<Value> {
    let file = format!("--filename={}", std::path::absolute(file).unwrap_or_default().display());
    let mut pod = kubectl.json(&["create", "--dry-run=client", &file])?;
    if pod["kind"] != "Pod" || !pod["spec"]["containers"][0].is_object() {
        return Err(Error::usage("it must be one Pod with a container"));
    }
    // These paths are written to, and the file is the user's.
    #[rustfmt::skip]
    const TABLES: [&str; 8] = [
        "/metadata", "/metadata/labels", "/spec/affinity", "/spec/affinity/nodeAffinity",
        "/spec/affinity/podAntiAffinity", "/spec/containers/0/resources",
        "/spec/containers/0/resources/limits", "/spec/containers/0/resources/requests",
    ];
    for path in TABLES {
        if pod.pointer(path).is_some_and(|value| !value.is_object() && !value.is_null()) {
            return Err(Error::usage(format!("{path} must be a mapping")));
        }
    }
    let (labels, annotations) =
        (pod["metadata"]["labels"].take(), pod["metadata"]["annotations"].take());
    pod["metadata"] = json!({ "labels": labels, "annotations": annotations });
    pod["spec"]["nodeName"] = Value::Null;
    Ok(pod)
}

fn append(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

/// Appends `item` unless the list has one with the same value of `key`.
fn append_new(list: &mut Value, key: &str, item: Value) {
    if list.as_array().into_iter().flatten().all(|other| other[key] != item[key]) {
        append(list, item);
    }
}

fn complete_container(container: &mut Value) {
    container["name"] = json!(CONTAINER);
    container["command"] = json!(["/bin/sh", "-c", AWAIT_SESSION]);
    container["args"] = Value::Null;
    let pod_address = json!({ "fieldRef": { "fieldPath": "status.podIP" } });
    for variable in [
        json!({ "name": "PIPE_CACHE", "value": format!("{SCRATCH}/store") }),
        json!({ "name": "PIPE_LOCK", "value": format!("{SCRATCH}/quiet.lock") }),
        json!({ "name": "PIPE_ADDRESS", "valueFrom": pod_address }),
    ] {
        append_new(&mut container["env"], "name", variable);
    }
    let mounts = &mut container["volumeMounts"];
    append(mounts, json!({ "name": "pipe-scratch", "mountPath": SCRATCH }));
    append_new(mounts, "mountPath", json!({ "name": "pipe-shm", "mountPath": "/dev/shm" }));
}

fn complete_spec(spec: &mut Value) {
    spec["restartPolicy"] = json!("Never");
    for (key, default) in [
        ("terminationGracePeriodSeconds", json!(crate::limits::STOPPING_A_HOST.as_secs())),
        ("automountServiceAccountToken", json!(false)),
        ("enableServiceLinks", json!(false)),
    ] {
        if spec[key].is_null() {
            spec[key] = default;
        }
    }
    append(&mut spec["volumes"], json!({ "name": "pipe-scratch", "emptyDir": {} }));
    append(&mut spec["volumes"], json!({ "name": "pipe-shm", "emptyDir": { "medium": "Memory" } }));
    // A node is cordoned while it is tested after a repair.
    for key in GPU_RESOURCES.into_iter().chain(["node.kubernetes.io/unschedulable"]) {
        append(&mut spec["tolerations"], json!({ "key": key, "operator": "Exists" }));
    }
    // Pods do not share a quiet lock, so no two runs get the same node.
    let other_runs = json!({
        "labelSelector": { "matchLabels": { APP_LABEL: "pipe" } },
        "namespaceSelector": {},
        "topologyKey": "kubernetes.io/hostname",
    });
    append(&mut spec["affinity"]["podAntiAffinity"][REQUIRED], other_runs);
}

/// A pod's host name has no dots, and at most 63 characters.
fn pod_host_name(node: &str) -> String {
    let name: String = node.replace('.', "-").chars().take(63).collect();
    name.trim_end_matches('-').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(capacity: Value, labels: Value) -> KubeNode {
        let status = json!({ "capacity": capacity, "allocatable": capacity });
        KubeNode::from_json(
            &json!({ "metadata": { "name": "a", "labels": labels }, "status": status }),
        )
    }

    fn limits(node: &KubeNode, in_template: Value) -> Value {
        let pod = json!({ "spec": { "containers": [{ "resources": { "limits": in_template } }] } });
        let pod = PodTemplate { pod, gpus_per_node: None }.pod_for(node, "pod", "run");
        pod["spec"]["containers"][0]["resources"]["limits"].clone()
    }

    #[test]
    fn a_pod_asks_for_gpus_by_the_name_that_its_node_offers() {
        let (whole, shared, mig) =
            ("nvidia.com/gpu", "nvidia.com/gpu.shared", "nvidia.com/mig-1g.10gb");
        for (capacity, asked) in [
            (json!({ whole: "0", mig: "56" }), json!({ mig: "56" })),
            (json!({ whole: "4", mig: "28" }), json!({ whole: "4" })),
            (json!({ shared: "2k" }), json!({ shared: "2000" })),
        ] {
            let node = node(capacity, json!({ "nvidia.com/gpu.present": "true" }));
            assert_eq!((limits(&node, Value::Null), node.lost_gpus()), (asked, None));
            assert_eq!(limits(&node, json!({ mig: "1" })), json!({ mig: "1" }));
        }
    }

    #[test]
    fn a_refusal_by_a_node_with_shared_gpus_names_the_flag() {
        for (replicas, is_named) in [("1", false), ("4", true)] {
            let labels = json!({ "nvidia.com/gpu.replicas": replicas });
            let said =
                node(json!({ "nvidia.com/gpu": "8" }), labels).explain_refusal(String::new());
            assert_eq!(said.contains("--gpus-per-node 1"), is_named);
        }
    }
}
