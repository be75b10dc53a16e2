//! What the cluster says of its nodes.

use indexmap::IndexMap;
use serde_json::Value;

use super::kubectl::Kubectl;
use crate::error::{Exit, Result};

/// The names under which the vendors' device plugins offer GPUs.
pub const GPU_RESOURCES: [&str; 2] = ["nvidia.com/gpu", "amd.com/gpu"];
pub const UNKNOWN: &str = "the cluster has no such node";

#[derive(Clone)]
pub struct KubeNode {
    pub name: String,
    pub gpus: Option<OfferedGpus>,
    is_ready: bool,
    is_cordoned: bool,
}

#[derive(Clone)]
pub struct OfferedGpus {
    pub resource: &'static str,
    pub capacity: u64,
    /// Less than the capacity if the device plugin has found some unhealthy.
    allocatable: u64,
}

pub fn list(kubectl: &Kubectl, selector: Option<&str>) -> Result<IndexMap<String, KubeNode>> {
    let items = kubectl.list("nodes", selector.unwrap_or_default());
    let items = items.map_err(|error| error.with_exit(Exit::Lacking))?;
    Ok(items.iter().map(KubeNode::from_json).map(|node| (node.name.clone(), node)).collect())
}

impl KubeNode {
    fn from_json(object: &Value) -> KubeNode {
        let status = &object["status"];
        let count = |list: &str, resource| status[list][resource].as_str()?.parse::<u64>().ok();
        let offer = |resource| {
            let allocatable = count("allocatable", resource).unwrap_or(0);
            Some(OfferedGpus { resource, capacity: count("capacity", resource)?, allocatable })
        };
        let mut offered = Vec::from_iter(GPU_RESOURCES.into_iter().filter_map(offer));
        // NVIDIA's operator labels a node by its PCI devices, also if the device plugin never starts.
        if offered.is_empty() && object["metadata"]["labels"]["nvidia.com/gpu.present"] == "true" {
            offered.push(OfferedGpus { resource: GPU_RESOURCES[0], capacity: 0, allocatable: 0 });
        }
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        KubeNode {
            name: object["metadata"]["name"].as_str().unwrap_or_default().to_owned(),
            gpus: offered.into_iter().max_by_key(|gpus| gpus.capacity),
            is_ready: conditions.any(|it| it["type"] == "Ready" && it["status"] == "True"),
            is_cordoned: object["spec"]["unschedulable"] == true,
        }
    }

    /// Also true of a node whose GPUs have all gone, as its capacity then reads 0.
    pub fn has_gpus(&self) -> bool {
        self.gpus.is_some()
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

    /// Says so if the node offers fewer GPUs than it has.
    pub fn lost_gpus(&self) -> Option<String> {
        let OfferedGpus { resource, capacity, allocatable } = self.gpus.as_ref()?;
        if *capacity == 0 {
            return Some(format!("the node has or had GPUs, but offers no {resource}"));
        }
        (allocatable < capacity)
            .then(|| format!("only {allocatable} of its {capacity} GPUs are healthy"))
    }
}
