//! What a container needs of the host: devices, groups and paths.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{cannot_honour, gpus};
use crate::error::{Error, Result};
use crate::machine::gpu::Vendor;
use crate::model::RuntimeKind;
use crate::plan::action::Container;
use crate::process::caller;

const INFINIBAND: &str = "/dev/infiniband";

/// A device's path, below `$PIPE_DEVFS` where that stands in for `/dev`.
fn on_host(device: &str) -> PathBuf {
    device.strip_prefix("/dev/").map_or(device.into(), crate::machine::devfs)
}

/// Whether it may hold NCCL or MPI, which need InfiniBand, shared memory and locked memory.
pub fn may_use_fabric(container: &Container) -> bool {
    container.gpus.is_some() || container.network.as_deref() == Some("host")
}

/// The devices to pass in, each as its path on the host and the rest of `HOST:INSIDE[:MODE]`.
pub fn devices(container: &Container) -> Vec<(PathBuf, String)> {
    let mut wanted = Vec::new();
    if container.gpus == Some(Vendor::Amd) {
        wanted = gpus::amd_devices();
    }
    if may_use_fabric(container) && on_host(INFINIBAND).exists() {
        wanted.push(INFINIBAND.to_owned());
    }
    let paths = |device: &String| {
        let (host, inside) = device.split_once(':').unwrap_or((device, device));
        (on_host(host), inside.to_owned())
    };
    wanted.iter().chain(&container.devices).map(paths).unique().collect()
}

/// The groups to add, by the host's numbers: a runtime would look a name up in the image, where it
/// may be absent or mean another group.
pub fn groups(container: &Container) -> Result<BTreeSet<u32>> {
    let mut groups = BTreeSet::new();
    if container.gpus == Some(Vendor::Amd) {
        for node in gpus::render_nodes().into_iter().chain([on_host("/dev/kfd")]) {
            let is_open_to_all = |node: &std::fs::Metadata| node.mode() & 0o006 == 0o006;
            let restricted = node.metadata().ok().filter(|node| !is_open_to_all(node));
            groups.extend(restricted.map(|node| node.gid()));
        }
    }
    for group in &container.group_add {
        // `getent` also knows directory services.
        let look_up = || {
            let entry = crate::process::Tool::new("getent", ["group", "--", group]).read().ok()?;
            entry.split(':').nth(2)?.parse().ok()
        };
        let missing = || Error::lacking(format!("this machine has no group `{group}`"));
        groups.insert(group.parse().ok().or_else(look_up).ok_or_else(missing)?);
    }
    Ok(groups)
}

/// The `cap_add` that a runtime which runs as the caller cannot honour, if there is any. Such a runtime
/// takes nothing from the caller's right to trace their own processes, so `SYS_PTRACE` holds already.
pub fn option_for_capabilities(container: &Container) -> Option<String> {
    let names = container.cap_add.iter().map(String::as_str);
    let lacking =
        names.filter(|name| name.to_uppercase().trim_start_matches("CAP_") != "SYS_PTRACE");
    let lacking = Vec::from_iter(lacking);
    (!lacking.is_empty()).then(|| format!("cap_add = {}", lacking.join(",")))
}

/// Refuses what no runtime can do whose containers have just the caller's rights.
pub fn check_unprivileged(container: &Container, kind: RuntimeKind) -> Result<()> {
    let refuse = |option: String, why| Err(cannot_honour(kind, &option, why));
    if let Some(user) = container.user.as_deref().filter(|user| !super::is_root(user)) {
        return refuse(format!("user = \"{user}\""), "it runs as the caller or as root");
    }
    if container.privileged {
        return refuse("privileged".to_owned(), "it gives no more rights than the caller has");
    }
    // It filters no system calls and relabels nothing, so these two already hold.
    for option in &container.security_opt {
        if !matches!(option.as_str(), "seccomp=unconfined" | "label=disable") {
            return refuse(format!("security_opt = \"{option}\""), "it has no such option");
        }
    }
    let (uid, gid) = caller();
    let own_groups = rustix::process::getgroups().unwrap_or_default();
    for group in groups(container)? {
        if uid != 0 && group != gid && own_groups.iter().all(|own| own.as_raw() != group) {
            let why = "it keeps the caller's groups, and that is none of them";
            return refuse(format!("the group {group}"), why);
        }
    }
    for (path, inside) in devices(container) {
        if path != Path::new(&inside) {
            let device = format!("the device {}:{inside}", path.display());
            return refuse(device, "it can neither rename a device nor limit access to it");
        }
    }
    Ok(())
}

pub struct Mount {
    pub host: String,
    pub inside: String,
    pub is_read_only: bool,
}

impl Mount {
    pub fn in_place(path: &str, is_read_only: bool) -> Mount {
        Mount { host: path.to_owned(), inside: path.to_owned(), is_read_only }
    }

    /// As `type=bind,...`, a CSV row that Docker, Podman and Apptainer read, and that can hold any path.
    pub fn flags(&self) -> [String; 2] {
        let field = |text: String| {
            if text.contains([',', '"']) {
                format!("\"{}\"", text.replace('"', "\"\""))
            } else {
                text
            }
        };
        let source = field(format!("source={}", self.host));
        let target = field(format!("destination={}", self.inside));
        let access = if self.is_read_only { ",ro" } else { "" };
        ["--mount".to_owned(), format!("type=bind,{source},{target}{access}")]
    }
}

pub fn mounts(container: &Container) -> Result<Vec<Mount>> {
    let mut mounts = Vec::new();
    for text in &container.mounts {
        let paths = text.strip_suffix(":ro").or(text.strip_suffix(":rw")).unwrap_or(text);
        let (host, inside) = paths.split_once(':').unwrap_or((paths, paths));
        if !host.starts_with('/') || !inside.starts_with('/') || inside.contains(':') {
            return Err(Error::usage(format!(
                "the mount `{text}` is not /PATH, /PATH:/INSIDE or either with :ro"
            )));
        }
        let is_read_only = text.ends_with(":ro");
        mounts.push(Mount { host: host.to_owned(), inside: inside.to_owned(), is_read_only });
    }
    Ok(mounts)
}

/// For a runtime that has no flag for a device. A site can give containers a minimal `/dev`, in which
/// NCCL would quietly fall back to TCP.
pub fn devices_and_mounts(container: &Container) -> Result<Vec<Mount>> {
    let devices = devices(container).into_iter().map(|(_, path)| Mount::in_place(&path, false));
    Ok(devices.chain(mounts(container)?).collect())
}

/// The folders of the step's dependencies and its own, at the same paths inside.
pub fn folders(invocation: &super::Invocation) -> Result<Vec<Mount>> {
    let mount = |path: &Path, is_read_only| match path.to_str() {
        Some(path) => Ok(Mount::in_place(path, is_read_only)),
        None => Err(Error::lacking(format!("cannot mount {}: it is not UTF-8", path.display()))),
    };
    let of_dependencies = invocation.read_only.iter().map(|path| mount(path, true));
    of_dependencies.chain(invocation.folder.map(|path| mount(path, false))).collect()
}

pub fn check(container: &Container, kind: RuntimeKind) -> Result<()> {
    let absent = |what: &str, path: &Path| {
        let message =
            format!("the container needs the {what} {}, which this machine lacks", path.display());
        (!path.exists()).then(|| Error::lacking(message))
    };
    let mut faults = Vec::new();
    faults.extend(devices(container).iter().filter_map(|(path, _)| absent("device", path)));
    faults.extend(mounts(container)?.iter().filter_map(|it| absent("path", Path::new(&it.host))));
    let has_toolkit = || {
        let programs = ["nvidia-ctk", "nvidia-container-runtime-hook", "nvidia-container-toolkit"];
        let listings = ["/etc/cdi/nvidia.yaml", "/var/run/cdi/nvidia.yaml"];
        listings.iter().any(|path| Path::new(path).exists())
            || programs.iter().any(|program| which::which(program).is_ok())
    };
    match container.gpus {
        Some(Vendor::None) => {
            faults.push(Error::lacking("the container asks for GPUs, and this machine has none"))
        }
        Some(Vendor::Nvidia)
            if matches!(kind, RuntimeKind::Docker | RuntimeKind::Podman) && !has_toolkit() =>
        {
            faults.push(Error::lacking(format!(
                "{} needs the NVIDIA Container Toolkit to pass in GPUs",
                kind.name()
            )));
        }
        _ => {}
    }
    Error::gather(faults)
}
