//! Enroot, and Pyxis, the plugin by which `srun` starts tasks in it. Its images are `.sqsh` files.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use tempfile::TempDir;

use super::host::{self, Mount};
use super::{
    Archive, ImageFormat, Instance, Invocation, LocalImage, MpiTask, Runtime, cannot_honour,
    cannot_read, find_on_disk, scratch_folder, strings,
};
use crate::error::{Context, Error, Result};
use crate::machine::gpu::Vendor;
use crate::model::RuntimeKind;
use crate::plan::action::Container;
use crate::process::guard::IfKilled;
use crate::process::{Launch, Tool};
use crate::store::Store;
use crate::store::key::Key;
use crate::store::runner::{Runner, with_retries};
use crate::template::shell::quote;
use crate::{files, text};

const FILE: &str = "image.sqsh";
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Enroot {
    /// By the image's file. Unpacking takes minutes, so a run does it once and starts it read-only.
    unpacked: Mutex<HashMap<String, RootFs>>,
}

/// An image that Enroot has unpacked, until this is dropped.
struct RootFs {
    name: String,
    _if_killed: IfKilled,
}

impl RootFs {
    fn unpack(image: &LocalImage) -> Result<RootFs> {
        let name = format!("pipe-{}", text::unique());
        let if_killed = IfKilled::run(&strings(["enroot", "remove", "--force", &name]));
        let root = RootFs { name, _if_killed: if_killed };
        Tool::new("enroot", ["create", "--name", &root.name, &image.reference]).read()?;
        Ok(root)
    }
}

impl Drop for RootFs {
    fn drop(&mut self) {
        let _ = Tool::new("enroot", ["remove", "--force", &self.name]).despite_signals().run();
    }
}

fn pulled_key(name: &str) -> Key {
    Key::from_parts(&[("image pulled by enroot", name)])
}

/// Another runtime may have made a tree of its own for the same setup.
fn setup_key(key: &Key) -> Key {
    Key::from_parts(&[("setup by enroot", &key.id)])
}

/// Enroot ends the name of a registry with `#`. Version 3 knows `@` only after a user's name, and
/// takes a digest in the tag's place.
fn uri(name: &str) -> String {
    if name.contains("://") {
        return name.to_owned();
    }
    let name = match name.split_once('@') {
        Some((tagged, digest)) => {
            let untagged = tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
            format!("{}:{digest}", untagged.map_or(tagged, |(image, _)| image))
        }
        None => name.to_owned(),
    };
    match name.split_once('/') {
        Some(("docker.io", rest)) => format!("docker://{rest}"),
        Some((registry, rest)) if registry.contains(['.', ':']) || registry == "localhost" => {
            format!("docker://{registry}#{rest}")
        }
        _ => format!("docker://{name}"),
    }
}

/// `HOST:INSIDE`. Neither Enroot nor Pyxis can quote a path that has one of its `separators`.
fn paths_of(mount: &Mount, separators: &str) -> Result<String> {
    for path in [&mount.host, &mount.inside] {
        if let Some(found) = path.chars().find(|it| it.is_whitespace() || separators.contains(*it))
        {
            let why = format!("a path cannot have {found:?}");
            return Err(cannot_honour(RuntimeKind::Enroot, &format!("the mount {path}"), &why));
        }
    }
    Ok(format!("{}:{}", mount.host, mount.inside))
}

/// A line of fstab, with colons between its fields.
fn mount_flags(mount: &Mount) -> Result<[String; 2]> {
    let access = if mount.is_read_only { "ro" } else { "rw" };
    let paths = paths_of(mount, ":\\")?;
    Ok(["--mount".to_owned(), format!("{paths}:none:x-create=auto,rbind,{access}")])
}

/// What Enroot's NVIDIA hook reads. CUDA's images ask for all GPUs by themselves.
fn gpu_variables(container: &Container) -> Vec<(&'static str, &'static str)> {
    if container.gpus == Some(Vendor::Nvidia) {
        vec![("NVIDIA_VISIBLE_DEVICES", "all"), ("NVIDIA_DRIVER_CAPABILITIES", "compute,utility")]
    } else {
        vec![("NVIDIA_VISIBLE_DEVICES", "void")]
    }
}

impl Enroot {
    pub fn connect() -> Result<Enroot> {
        Tool::new("enroot", ["version"]).within(ANSWER_LIMIT).read().map(|_| Enroot::default())
    }

    fn start(root: &str, invocation: &Invocation, flags: Vec<String>) -> Result<(Launch, TempDir)> {
        // The script takes the entrypoint's place. Enroot has no flag for the working folder, and
        // variables in its flags could be read by all users.
        let mut script = String::new();
        for (name, value) in &invocation.env {
            script += &format!("export {}\n", quote(&format!("{name}={value}")));
        }
        script += &format!("cd {} && exec \"$@\"\n", quote(&invocation.workdir.to_string_lossy()));
        let scratch = scratch_folder()?;
        let (rc, tmp) = (scratch.path().join("rc"), scratch.path().join("tmp"));
        files::write_private(&rc, &script)?;
        files::create_folder(&tmp)?;

        let mut words = strings(["enroot", "start", "--rc", &rc.to_string_lossy()]);
        let (host, inside) = (tmp.display().to_string(), "/tmp".to_owned());
        words.extend(mount_flags(&Mount { host, inside, is_read_only: false })?);
        words.extend(flags);
        for mount in host::folders(invocation)? {
            words.extend(mount_flags(&mount)?);
        }
        words.extend(strings(["--", root]));
        words.extend_from_slice(&invocation.words);

        let mut launch = Launch { stdin: (&invocation.stdin).into(), ..Launch::plain(words) };
        // Sites differ in these defaults.
        for setting in ["ENROOT_MOUNT_HOME", "ENROOT_ROOTFS_WRITABLE", "ENROOT_REMAP_ROOT"] {
            launch.env.push((setting.into(), "n".into()));
        }
        Ok((launch, scratch))
    }
}

impl Runtime for Enroot {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::Enroot
    }

    fn flags(&self, container: &Container) -> Result<Vec<String>> {
        // It has the host's network and shared memory, and no way to hide them.
        for (key, value) in [("ipc", &container.ipc), ("network", &container.network)] {
            if let Some(other) = value.as_deref().filter(|value| *value != "host") {
                let option = format!("{key} = \"{other}\"");
                return Err(cannot_honour(RuntimeKind::Enroot, &option, "it has only the host's"));
            }
        }
        if let Some(option) = host::option_for_capabilities(container) {
            return Err(cannot_honour(RuntimeKind::Enroot, &option, "it cannot add capabilities"));
        }
        host::check_unprivileged(container, RuntimeKind::Enroot)?;
        let mut flags = Vec::from_iter(container.user.iter().map(|_| "--root".to_owned()));
        for (name, value) in gpu_variables(container) {
            flags.extend(["--env".to_owned(), format!("{name}={value}")]);
        }
        for mount in host::devices_and_mounts(container)? {
            flags.extend(mount_flags(&mount)?);
        }
        flags.extend_from_slice(&container.args);
        Ok(flags)
    }

    fn find(&self, name: &str, store: &Store) -> Result<Option<LocalImage>> {
        find_on_disk(name, &pulled_key(name), FILE, store)
    }

    fn pull(&self, name: &str, store: &Store, run: Runner) -> Result<()> {
        let key = pulled_key(name);
        let draft = store.draft(&key)?;
        let file = draft.tree.dir.join(FILE);
        let import = strings(["enroot", "import", "--output", &file.to_string_lossy(), &uri(name)]);
        with_retries(&Launch::plain(import), run)?;
        draft.publish(&format!("image {name}"), &[]).map(drop)
    }

    fn find_set_up(&self, key: &Key, store: &Store) -> Result<Option<LocalImage>> {
        find_on_disk("", &setup_key(key), FILE, store)
    }

    fn set_up(&self, invocation: &Invocation, key: &Key, store: &Store, run: Runner) -> Result<()> {
        let key = setup_key(key);
        let draft = store.draft(&key)?;
        let root = RootFs::unpack(invocation.image)?;
        let flags = [strings(["--root", "--rw"]), self.flags(&Container::default())?].concat();
        let (launch, _scratch) = Enroot::start(&root.name, invocation, flags)?;
        run(launch)?;
        let file = draft.tree.dir.join(FILE);
        let export = strings(["enroot", "export", "--output", &file.to_string_lossy(), &root.name]);
        run(Launch::plain(export))?;
        draft.publish(&format!("setup of {}", invocation.container.image), &[]).map(drop)
    }

    fn create(&self, invocation: &Invocation) -> Result<(Launch, Box<dyn Instance>)> {
        let mut unpacked = self.unpacked.lock().unwrap();
        let file = &invocation.image.reference;
        if !unpacked.contains_key(file) {
            unpacked.insert(file.clone(), RootFs::unpack(invocation.image)?);
        }
        let flags = self.flags(invocation.container)?;
        let (launch, scratch) = Enroot::start(&unpacked[file].name, invocation, flags)?;
        Ok((launch, Box::new(scratch)))
    }

    fn check_mpi(&self, is_by_srun: bool) -> Result<()> {
        let has_pyxis = || {
            let help = Tool::new("srun", ["--help"]).within(ANSWER_LIMIT).read();
            help.is_ok_and(|help| help.contains("--container-image"))
        };
        if is_by_srun && has_pyxis() {
            return Ok(());
        }
        let error = Error::lacking("enroot runs an MPI program only through srun with Pyxis");
        Err(error.help("if the tasks find one another by address, give the step `mpi = false`"))
    }

    fn mpi_task(&self, invocation: &Invocation, shared: &Path) -> Result<MpiTask> {
        let container = invocation.container;
        let mut mounts = host::devices_and_mounts(container)?;
        // The name of the step's own folder has commas.
        mounts.extend(host::folders(invocation)?.into_iter().filter(|mount| mount.is_read_only));
        mounts.push(Mount::in_place(&shared.to_string_lossy(), false));
        let mut listed = Vec::new();
        for mount in &mounts {
            listed.push(paths_of(mount, ":,\\")? + if mount.is_read_only { ":ro" } else { "" });
        }

        let mut launch = Launch::plain(invocation.words.clone());
        launch.stdin = (&invocation.stdin).into();
        let own = invocation.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mut names = Vec::new();
        for (name, value) in gpu_variables(container).into_iter().chain(own) {
            launch.env.retain(|(other, _)| other != name);
            launch.env.push((name.into(), value.into()));
            names.push(name);
        }

        let remap = if container.user.is_some() { "--" } else { "--no-" };
        let mut srun_options = vec![
            format!("--container-image={}", invocation.image.reference),
            format!("--container-mounts={}", listed.join(",")),
            format!("--container-workdir={}", invocation.workdir.display()),
            // The image's own value of any other variable wins.
            format!("--container-env={}", names.join(",")),
            format!("{remap}container-remap-root"),
        ];
        srun_options.extend(strings(["--no-container-mount-home", "--no-container-entrypoint"]));
        srun_options.extend_from_slice(&container.args);
        Ok(MpiTask { launch, srun_options })
    }

    fn save(&self, image: &LocalImage, file: &Path, _: Runner) -> Result<ImageFormat> {
        std::fs::copy(&image.reference, file).cannot("write", file)?;
        Ok(ImageFormat::Squashfs)
    }

    fn find_loaded(&self, archive: &Archive, store: &Store) -> Result<Option<LocalImage>> {
        match archive.format {
            ImageFormat::Squashfs => find_on_disk("", &archive.key(), FILE, store),
            format => Err(cannot_read(RuntimeKind::Enroot, format)),
        }
    }

    fn load(&self, archive: &Archive, store: &Store) -> Result<Option<LocalImage>> {
        let key = archive.key();
        let draft = store.draft(&key)?;
        (archive.copy_to)(&draft.tree.dir.join(FILE))?;
        draft.publish(&format!("image {}", archive.name), &[])?;
        self.find_loaded(archive, store)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_registry_is_ended_by_a_hash() {
        for (name, uri) in [
            ("ubuntu:24.04", "docker://ubuntu:24.04"),
            ("rocm/dev:6", "docker://rocm/dev:6"),
            ("docker.io/rocm/dev:6", "docker://rocm/dev:6"),
            ("nvcr.io/nvidia/pytorch:25.01-py3", "docker://nvcr.io#nvidia/pytorch:25.01-py3"),
            ("lab:5000/a", "docker://lab:5000#a"),
            ("lab:5000/a@sha256:07", "docker://lab:5000#a:sha256:07"),
            ("lab:5000/a:1@sha256:07", "docker://lab:5000#a:sha256:07"),
            ("ubuntu:24.04@sha256:07", "docker://ubuntu:sha256:07"),
            ("dockerd://a:1", "dockerd://a:1"),
        ] {
            assert_eq!(super::uri(name), uri);
        }
    }
}
