//! MIG instances, which only `nvidia-smi -L` lists.

use std::time::Duration;

use super::smi;
use crate::error::Result;
use crate::machine::gpu::{self, Device};

/// The instances of these GPUs. They are numbered on from the last whole GPU.
pub fn instances(whole_gpus: &[Device], limit: Duration) -> Result<Vec<Device>> {
    let Some(last) = whole_gpus.iter().map(|gpu| gpu.index).max() else { return Ok(Vec::new()) };
    let listing = smi::call(["-L"], limit)?;
    let mut instances = Vec::new();
    let mut parent = None;
    for line in listing.stdout.lines() {
        let uuid = line.rsplit_once("(UUID: ").map(|(_, rest)| rest.trim_end_matches([')', ' ']));
        let mut words = line.split_whitespace();
        match (words.next(), words.next(), parent) {
            (Some("GPU"), ..) => parent = whole_gpus.iter().find(|it| it.uuid.as_deref() == uuid),
            (Some("MIG"), Some(profile), Some(gpu)) => instances.push(Device {
                index: last + 1 + instances.len(),
                uuid: uuid.map(String::from),
                name: format!("{} MIG {profile}", gpu.name),
                memory_mib: memory_mib(profile),
                partition: Some(profile.to_owned()),
                parent: Some(gpu.index),
                parent_uuid: gpu.uuid.clone(),
                ..gpu.clone()
            }),
            _ => {}
        }
    }
    Ok(instances)
}

/// The memory that a profile such as `1g.10gb` or `1c.2g.20gb+me` names.
fn memory_mib(profile: &str) -> Option<u64> {
    let gigabytes: u64 = profile.split_once("gb")?.0.rsplit('.').next()?.parse().ok()?;
    Some((gigabytes * 1_000_000_000) >> 20)
}

/// The instance that `MIG-UUID` names, or the older form `MIG-GPU-UUID/GI/CI`.
pub fn named<'a>(
    entry: &str,
    whole_gpus: &[Device],
    instances: &'a [Device],
) -> Option<&'a Device> {
    gpu::named(entry, instances).or_else(|| {
        let (parent, _) = entry.strip_prefix("MIG-")?.split_once('/')?;
        let parent = gpu::named(parent, whole_gpus)?;
        instances.iter().find(|instance| instance.parent == Some(parent.index))
    })
}
