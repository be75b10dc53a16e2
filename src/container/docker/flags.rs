//! The flags by which Docker and Podman give a container its options.

use std::path::Path;

use super::DockerLike;
use crate::container::{cannot_honour, gpus, host, strings};
use crate::error::Result;
use crate::machine::gpu::Vendor;
use crate::model::RuntimeKind;
use crate::plan::action::Container;
use crate::process::caller;

impl DockerLike {
    pub(super) fn option_flags(&self, container: &Container) -> Result<Vec<String>> {
        let mut flags = self.user_flags(container.user.as_deref());
        for (flag, values) in [
            ("ipc", container.ipc.as_slice()),
            ("network", container.network.as_slice()),
            ("cap-add", &container.cap_add),
            ("security-opt", &container.security_opt),
        ] {
            flags.extend(values.iter().map(|value| format!("--{flag}={value}")));
        }
        flags.extend(container.privileged.then(|| "--privileged".to_owned()));
        for (path, inside) in host::devices(container) {
            let device = format!("{}:{inside}", path.display());
            if self.is_podman && container.privileged && path != Path::new(&inside) {
                let why = "with privileged, it passes all devices as they are";
                let option = format!("the device {device}");
                return Err(cannot_honour(RuntimeKind::Podman, &option, why));
            }
            flags.push(format!("--device={device}"));
        }
        flags.extend(host::mounts(container)?.iter().flat_map(host::Mount::flags));
        let groups = host::groups(container)?;
        if !self.is_rootless || groups.is_empty() {
            flags.extend(groups.iter().map(|group| format!("--group-add={group}")));
        } else if self.is_podman {
            flags.push("--group-add=keep-groups".to_owned());
        } else {
            return Err(cannot_honour(RuntimeKind::Docker, "the host's groups", "it is rootless"));
        }
        if container.gpus == Some(Vendor::Nvidia) {
            flags.extend(self.nvidia_flags()?);
        }
        if host::may_use_fabric(container) {
            flags.extend(self.memory_flags(container));
        }
        flags.extend_from_slice(&container.args);
        Ok(flags)
    }

    pub(super) fn user_flags(&self, user: Option<&str>) -> Vec<String> {
        let (uid, gid) = caller();
        let mut flags = match user {
            Some("root") => strings(["--user", "0:0"]),
            Some(user) => strings(["--user", user]),
            None if self.is_rootless && self.is_podman => {
                strings(["--userns=keep-id", "--user", &format!("{uid}:{gid}")])
            }
            None if self.is_rootless || uid == 0 => strings(["--user", "0:0"]),
            None => strings(["--user", &format!("{uid}:{gid}"), "--env", "HOME=/tmp"]),
        };
        // The image has neither a home nor a name for the caller, and Python's `getuser` needs one.
        let id = user.map_or(uid.to_string(), |user| user.split(':').next().unwrap_or(user).into());
        if id.parse::<u32>().is_ok_and(|id| id != 0) {
            let callers = std::env::var("USER").ok().filter(|_| id == uid.to_string());
            let name = callers.filter(|name| !name.is_empty()).unwrap_or(format!("user{id}"));
            flags.extend(["USER", "LOGNAME"].map(|variable| format!("--env={variable}={name}")));
        }
        flags
    }

    fn nvidia_flags(&self) -> Result<Vec<String>> {
        let of_job = gpus::nvidia_of_job()?;
        if self.is_podman {
            let names = of_job.unwrap_or_else(|| strings(["all"]));
            let devices = names.iter().map(|name| format!("--device=nvidia.com/gpu={name}"));
            return Ok(devices.chain(strings(["--security-opt=label=disable"])).collect());
        }
        // The value is a row of CSV, hence the quotes.
        let gpus = of_job.map_or("all".to_owned(), |it| format!("\"device={}\"", it.join(",")));
        Ok(vec![format!("--gpus={gpus}")])
    }

    /// The defaults of 64 MB of shared memory, and as little that can be locked, fail NCCL.
    fn memory_flags(&self, container: &Container) -> Vec<String> {
        let mut flags = Vec::new();
        // Podman refuses a size together with another's IPC namespace.
        if container.ipc.is_none() && !container.args.iter().any(|it| it.starts_with("--ipc")) {
            flags.push("--shm-size=16g".to_owned());
        }
        if !self.is_rootless {
            flags.push("--cap-add=IPC_LOCK".to_owned());
        }
        // A runtime that cannot raise a limit starts nothing, so it is asked only for the caller's.
        if rustix::process::getrlimit(rustix::process::Resource::Memlock).maximum.is_none() {
            flags.push("--ulimit=memlock=-1:-1".to_owned());
        }
        flags
    }
}
