//! What the cluster says of its nodes.

use indexmap::IndexMap;
use serde_json::Value;

use super::kubectl::Kubectl;
use crate::error::{Exit, Result};

/// The names under which the vendors' device plugins offer whole GPUs.
pub const GPU_RESOURCES: [&str; 2] = ["nvidia.com/gpu", "amd.com/gpu"];
pub const UNKNOWN: &str = "the cluster has no such node";

/// NVIDIA's plugin has further names for shared GPUs and for each size of MIG instance.
pub fn is_gpu_resource(name: &str) -> bool {
    let unshared = name.strip_suffix(".shared").unwrap_or(name);
    GPU_RESOURCES.contains(&unshared) || name.starts_with("nvidia.com/mig-")
}

pub struct KubeNode {
    pub name: String,
    /// Also present for a node whose GPUs have all gone, as its capacity then reads 0.
    pub gpus: Option<OfferedGpus>,
    pub switches: Vec<String>,
    is_ready: bool,
    is_cordoned: bool,
}

pub struct OfferedGpus {
    pub resource: String,
    pub capacity: u64,
    /// Less than the capacity if the device plugin has found some unhealthy.
    allocatable: u64,
    /// Each GPU is offered several times.
    is_shared: bool,
}

pub fn list(kubectl: &Kubectl, selector: Option<&str>) -> Result<IndexMap<String, KubeNode>> {
    let items = kubectl.list("nodes", selector.unwrap_or_default());
    let items = items.map_err(|error| error.with_exit(Exit::Lacking))?;
    Ok(items.iter().map(KubeNode::from_json).map(|node| (node.name.clone(), node)).collect())
}

/// The cluster writes a multiple of 1,000 as `2k`.
fn parse_count(text: &str) -> Option<u64> {
    text.replace('k', "000").parse().ok()
}

impl KubeNode {
    pub fn from_json(object: &Value) -> KubeNode {
        let (status, labels) = (&object["status"], &object["metadata"]["labels"]);
        let number = |text: &Value| text.as_str().and_then(parse_count).unwrap_or(0);
        let offer = |resource: &str| OfferedGpus {
            resource: resource.to_owned(),
            capacity: number(&status["capacity"][resource]),
            allocatable: number(&status["allocatable"][resource]),
            is_shared: resource.ends_with(".shared")
                || number(&labels[format!("{resource}.replicas")]) > 1,
        };
        let names = status["capacity"].as_object().into_iter().flat_map(|all| all.keys());
        let mut offered =
            Vec::from_iter(names.filter(|it| is_gpu_resource(it)).map(|it| offer(it)));
        // NVIDIA's operator labels a node by its PCI devices, also if the device plugin never starts.
        if offered.is_empty() && labels["nvidia.com/gpu.present"] == "true" {
            offered.push(offer(GPU_RESOURCES[0]));
        }
        // A container gets only one kind. One that is no longer offered stays in the list with 0.
        let rank = |it: &OfferedGpus| {
            (it.capacity > 0, GPU_RESOURCES.contains(&it.resource.as_str()), it.capacity)
        };
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        KubeNode {
            name: object["metadata"]["name"].as_str().unwrap_or_default().to_owned(),
            gpus: offered.into_iter().max_by_key(rank),
            switches: crate::fleet::topology::from_labels(labels),
            is_ready: conditions.any(|it| it["type"] == "Ready" && it["status"] == "True"),
            is_cordoned: object["spec"]["unschedulable"] == true,
        }
    }

    pub fn why_unavailable(&self) -> Option<&'static str> {
        if !self.is_ready {
            Some("the node is not ready")
        } else if self.is_cordoned {
            Some("the node is cordoned")
        } else {
            None
        }
    }

    /// Adds a likely cause to the reason why the node has refused its pod.
    pub fn explain_refusal(&self, reason: String) -> String {
        if self.gpus.as_ref().is_some_and(|gpus| gpus.is_shared) {
            return format!("{reason}; its GPUs are shared, and may need --gpus-per-node 1");
        }
        reason
    }

    /// Says so if the node offers fewer GPUs than it has.
    pub fn lost_gpus(&self) -> Option<String> {
        let OfferedGpus { resource, capacity, allocatable, .. } = self.gpus.as_ref()?;
        if *capacity == 0 {
            return Some(format!("the node has or had GPUs, but offers no {resource}"));
        }
        (allocatable < capacity)
            .then(|| format!("only {allocatable} of its {capacity} GPUs are healthy"))
    }
}
