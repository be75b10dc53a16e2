//! Apptainer and SingularityCE. Their containers are plain child processes, and their images are files or folders.

use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;

use super::{
    Archive, ImageFormat, Instance, Invocation, LocalImage, MpiTask, Runtime, cannot_honour,
    cannot_read, find_on_disk, host, pulled_key, scratch_folder, strings,
};
use crate::error::{Context, Result};
use crate::machine::gpu::Vendor;
use crate::model::RuntimeKind;
use crate::plan::action::Container;
use crate::process::{Launch, Tool, caller};
use crate::store::key::Key;
use crate::store::runner::{Runner, with_retries};
use crate::store::{Found, Store};

pub struct Apptainer {
    /// `apptainer` or `singularity`.
    pub program: &'static str,
}

/// Variables by which the caller's environment would reach into the container.
const LEAKS: [&str; 6] = [
    "APPTAINERENV_",
    "SINGULARITYENV_",
    "APPTAINER_BIND",
    "SINGULARITY_BIND",
    "APPTAINER_MOUNT",
    "SINGULARITY_MOUNT",
];

/// Root that lacks CAP_SYS_RESOURCE, as in many containers, cannot ask for all capabilities.
fn is_limited_root() -> bool {
    let needed = rustix::thread::CapabilitySet::SYS_RESOURCE;
    caller().0 == 0 && rustix::thread::capability_is_in_bounding_set(needed) == Ok(false)
}

impl Apptainer {
    pub fn connect(program: &'static str) -> Result<Apptainer> {
        Tool::new(program, ["--version"]).within(Duration::from_secs(30)).read()?;
        Ok(Apptainer { program })
    }

    /// A container that has nothing of the host but what `flags` and the invocation name.
    fn contained(&self, invocation: &Invocation, flags: Vec<String>) -> Result<(Launch, TempDir)> {
        // A contained /tmp is otherwise a few megabytes of memory.
        let scratch = scratch_folder()?;
        let workdir = scratch.path().to_string_lossy();
        let own = strings(["--contain", "--cleanenv", "--pid", "--workdir", &workdir]);
        Ok((self.exec(invocation, [own, flags].concat())?, scratch))
    }

    fn exec(&self, invocation: &Invocation, flags: Vec<String>) -> Result<Launch> {
        let mut words = strings([self.program, "--silent", "exec", "--no-eval", "--no-mount=cwd"]);
        words.extend(strings(["--pwd", &invocation.workdir.to_string_lossy()]));
        words.extend(flags);
        words.extend(host::folders(invocation)?.iter().flat_map(host::Mount::flags));
        words.push(invocation.image.reference.clone());
        words.extend_from_slice(&invocation.words);

        let mut launch = Launch { stdin: (&invocation.stdin).into(), ..Launch::plain(words) };
        launch
            .env
            .retain(|(name, _)| !LEAKS.iter().any(|it| name.to_string_lossy().starts_with(it)));
        let prefix = format!("{}ENV_", self.program.to_uppercase());
        for (name, value) in &invocation.env {
            launch.env.push((format!("{prefix}{name}").into(), value.into()));
        }
        // Where a site has `--nv` call nvidia-container-cli, `--contain` otherwise means no GPUs.
        let visible = "NVIDIA_VISIBLE_DEVICES";
        if invocation.container.gpus == Some(Vendor::Nvidia) && std::env::var_os(visible).is_none()
        {
            launch.env.push((visible.into(), "all".into()));
        }
        Ok(launch)
    }
}

impl Runtime for Apptainer {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::Apptainer
    }

    fn flags(&self, container: &Container) -> Result<Vec<String>> {
        let refuse = |option: String, why| Err(cannot_honour(RuntimeKind::Apptainer, &option, why));
        let (mut flags, is_root) = (Vec::new(), caller().0 == 0);
        match container.ipc.as_deref() {
            Some("host") => flags.extend(strings(["--bind", "/dev/shm"])),
            None | Some("private") => flags.push("--ipc".to_owned()),
            Some(other) => {
                return refuse(format!("ipc = \"{other}\""), "it has only host and private");
            }
        }
        match container.network.as_deref() {
            None | Some("host") => {}
            Some(network) if is_root || network == "none" => {
                flags.extend(strings(["--net", "--network", network]))
            }
            Some(other) => {
                return refuse(format!("network = \"{other}\""), "only root can choose one");
            }
        }
        host::check_unprivileged(container, RuntimeKind::Apptainer)?;
        if container.user.is_some() && !is_root {
            flags.push("--fakeroot".to_owned());
        }
        if is_limited_root() {
            flags.push("--no-privs".to_owned());
        }
        if is_root && !container.cap_add.is_empty() {
            flags.push(format!("--add-caps={}", container.cap_add.join(",")));
        } else if let Some(option) = host::option_for_capabilities(container) {
            return refuse(option, "only root can add capabilities");
        }
        flags.extend(host::devices_and_mounts(container)?.iter().flat_map(host::Mount::flags));
        // For AMD the devices are enough, and --rocm would put the host's libraries over the image's.
        flags.extend((container.gpus == Some(Vendor::Nvidia)).then(|| "--nv".to_owned()));
        flags.extend_from_slice(&container.args);
        Ok(flags)
    }

    fn find(&self, name: &str, store: &Store) -> Result<Option<LocalImage>> {
        find_on_disk(name, &pulled_key(name), "image.sif", store)
    }

    fn pull(&self, name: &str, store: &Store, run: Runner) -> Result<()> {
        let schemes = ["docker-daemon:", "docker-archive:", "oci-archive:"];
        let has_scheme = name.contains("://") || schemes.iter().any(|it| name.starts_with(it));
        let source = if has_scheme { name.to_owned() } else { format!("docker://{name}") };
        let key = pulled_key(name);
        let draft = store.draft(&key)?;
        let file = draft.tree.dir.join("image.sif");
        let build = strings([self.program, "build", "--force", &file.to_string_lossy(), &source]);
        with_retries(&Launch::plain(build), run)?;
        draft.publish(&format!("image {name}"), &[]).map(drop)
    }

    fn find_set_up(&self, key: &Key, store: &Store) -> Result<Option<LocalImage>> {
        let Found::Ready(tree) = store.find(&key.id)? else { return Ok(None) };
        let reference = tree.dir.join("root").display().to_string();
        Ok(Some(LocalImage { reference, id: tree.id, digest: None }))
    }

    fn set_up(&self, invocation: &Invocation, key: &Key, store: &Store, run: Runner) -> Result<()> {
        let draft = store.draft(key)?;
        let root = draft.tree.dir.join("root").display().to_string();
        let base = &invocation.image.reference;
        let build = strings([self.program, "build", "--sandbox", "--fix-perms", &root, base]);
        run(Launch::plain(build))?;
        let container = Container {
            user: Some("root".to_owned()),
            network: invocation.container.network.clone(),
            ..Container::default()
        };
        let mut flags = self.flags(&container)?;
        flags.extend(strings(["--writable", "--no-home"]));
        let image = LocalImage { reference: root, ..invocation.image.clone() };
        let invocation = Invocation { image: &image, ..invocation.clone() };
        let (launch, _scratch) = self.contained(&invocation, flags)?;
        run(launch)?;
        draft.publish(&format!("setup of {}", invocation.container.image), &[]).map(drop)
    }

    fn create(&self, invocation: &Invocation) -> Result<(Launch, Box<dyn Instance>)> {
        let (launch, scratch) = self.contained(invocation, self.flags(invocation.container)?)?;
        Ok((launch, Box::new(scratch)))
    }

    fn check_mpi(&self, _is_by_srun: bool) -> Result<()> {
        Ok(())
    }

    /// It is not contained, as a task needs its launcher's variables and its files in /tmp.
    fn mpi_task(&self, invocation: &Invocation, _shared: &Path) -> Result<MpiTask> {
        let flags = [strings(["--no-home"]), self.flags(invocation.container)?].concat();
        let mut launch = self.exec(invocation, flags)?;
        let program = self.program;
        launch.program = which::which(program).context(|| format!("cannot find {program}"))?;
        Ok(MpiTask { launch, srun_options: Vec::new() })
    }

    fn save(&self, image: &LocalImage, file: &Path, run: Runner) -> Result<ImageFormat> {
        if Path::new(&image.reference).is_dir() {
            let file = file.to_string_lossy();
            run(Launch::plain(strings([self.program, "build", &file, &image.reference])))?;
        } else {
            std::fs::copy(&image.reference, file).cannot("write", file)?;
        }
        Ok(ImageFormat::Sif)
    }

    fn find_loaded(&self, archive: &Archive, store: &Store) -> Result<Option<LocalImage>> {
        match archive.format {
            ImageFormat::Sif | ImageFormat::DockerArchive => {
                find_on_disk("", &archive.key(), "image.sif", store)
            }
            ImageFormat::Squashfs => Err(cannot_read(RuntimeKind::Apptainer, archive.format)),
        }
    }

    fn load(&self, archive: &Archive, store: &Store) -> Result<Option<LocalImage>> {
        let key = archive.key();
        let draft = store.draft(&key)?;
        let sif = draft.tree.dir.join("image.sif");
        if archive.format == ImageFormat::Sif {
            (archive.copy_to)(&sif)?;
        } else {
            let tar = draft.tree.dir.join("image.tar");
            (archive.copy_to)(&tar)?;
            let source = format!("docker-archive:{}", tar.display());
            Tool::new(self.program, ["build", &sif.to_string_lossy(), &source]).read()?;
            std::fs::remove_file(&tar).cannot("remove", &tar)?;
        }
        draft.publish(&format!("image {}", archive.name), &[])?;
        self.find_loaded(archive, store)
    }
}
