//! What a container needs of the host: devices, groups and paths.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Kind;
use crate::error::{Error, Result};
use crate::machine::gpu::Vendor;
use crate::plan::action::Container;

/// A device's path, below `$PIPE_DEVFS` where that stands in for `/dev`.
fn on_host(device: &str) -> PathBuf {
    device.strip_prefix("/dev/").map_or(device.into(), crate::machine::devfs)
}

/// The devices to pass in, each as its path on the host and the rest of `HOST:INSIDE[:MODE]`.
pub fn devices(container: &Container) -> Vec<(PathBuf, String)> {
    let for_amd =
        ["/dev/kfd", "/dev/dri"].into_iter().filter(|_| container.gpus == Some(Vendor::Amd));
    let mut devices = Vec::new();
    for device in for_amd.chain(container.devices.iter().map(String::as_str)) {
        let (host, inside) = device.split_once(':').unwrap_or((device, device));
        let pair = (on_host(host), inside.to_owned());
        if !devices.contains(&pair) {
            devices.push(pair);
        }
    }
    devices
}

/// The groups to add, by the host's numbers: a runtime would look a name up in the image, where it
/// may be absent or mean another group.
pub fn groups(container: &Container) -> Result<Vec<u32>> {
    let mut groups = Vec::new();
    if container.gpus == Some(Vendor::Amd) {
        let nodes = std::fs::read_dir(on_host("/dev/dri")).into_iter().flatten().flatten();
        let nodes = nodes.filter(|node| node.file_name().to_string_lossy().starts_with("renderD"));
        let nodes = nodes.map(|node| node.path()).chain([on_host("/dev/kfd")]);
        groups.extend(nodes.filter_map(|node| Some(node.metadata().ok()?.gid())));
    }
    for group in &container.group_add {
        // `getent` also knows directory services, which a static program cannot ask itself.
        let look_up = || {
            let entry = crate::process::Tool::new("getent", ["group", "--", group]).read().ok()?;
            entry.split(':').nth(2)?.parse().ok()
        };
        let missing = || Error::lacking(format!("this machine has no group `{group}`"));
        groups.push(group.parse().ok().or_else(look_up).ok_or_else(missing)?);
    }
    groups.sort_unstable();
    groups.dedup();
    Ok(groups)
}

pub struct Mount<'a> {
    pub host: &'a str,
    pub inside: &'a str,
    pub is_read_only: bool,
}

impl Mount<'_> {
    /// As `type=bind,...`, a CSV row that all three runtimes read, and that can hold any path.
    pub fn flags(&self) -> [String; 2] {
        let field = |text: String| {
            if text.contains([',', '"']) {
                format!("\"{}\"", text.replace('"', "\"\""))
            } else {
                text
            }
        };
        let (source, target) =
            (field(format!("source={}", self.host)), field(format!("destination={}", self.inside)));
        [
            "--mount".to_owned(),
            format!("type=bind,{source},{target}{}", if self.is_read_only { ",ro" } else { "" }),
        ]
    }
}

pub fn mounts(container: &Container) -> Result<Vec<Mount<'_>>> {
    let mut mounts = Vec::new();
    for text in &container.mounts {
        let paths = text.strip_suffix(":ro").or(text.strip_suffix(":rw")).unwrap_or(text);
        let (host, inside) = paths.split_once(':').unwrap_or((paths, paths));
        if !host.starts_with('/') || !inside.starts_with('/') || inside.contains(':') {
            return Err(Error::usage(format!(
                "the mount `{text}` is not /PATH, /PATH:/INSIDE or either with :ro"
            )));
        }
        mounts.push(Mount { host, inside, is_read_only: text.ends_with(":ro") });
    }
    Ok(mounts)
}

/// The flags for the step's folder and those of its dependencies, at the same paths inside.
pub fn folder_flags(invocation: &super::Invocation) -> Vec<String> {
    let folders = invocation
        .read_only
        .iter()
        .map(|path| (&**path, true))
        .chain(invocation.folder.map(|path| (path, false)));
    let mount = |(path, is_read_only): (&Path, bool)| {
        let path = path.to_string_lossy();
        Mount { host: &path, inside: &path, is_read_only }.flags()
    };
    folders.flat_map(mount).collect()
}

pub fn check(container: &Container, kind: Kind) -> Result<()> {
    let absent = |what: &str, path: &Path| {
        let message =
            format!("the container needs the {what} {}, which this machine lacks", path.display());
        (!path.exists()).then(|| Error::lacking(message))
    };
    let mut faults: Vec<Error> =
        devices(container).iter().filter_map(|(path, _)| absent("device", path)).collect();
    faults.extend(
        mounts(container)?.iter().filter_map(|mount| absent("path", Path::new(mount.host))),
    );
    let has_toolkit = || {
        let programs = ["nvidia-ctk", "nvidia-container-runtime-hook", "nvidia-container-toolkit"];
        let listed = ["/etc/cdi/nvidia.yaml", "/var/run/cdi/nvidia.yaml"]
            .iter()
            .any(|path| Path::new(path).exists());
        listed || programs.iter().any(|program| which::which(program).is_ok())
    };
    match container.gpus {
        Some(Vendor::None) => {
            faults.push(Error::lacking("the container asks for GPUs, and this machine has none"))
        }
        Some(Vendor::Nvidia) if kind != Kind::Apptainer && !has_toolkit() => {
            faults.push(Error::lacking(format!(
                "{} needs the NVIDIA Container Toolkit to pass in GPUs",
                kind.name()
            )));
        }
        _ => {}
    }
    Error::gather(faults)
}
