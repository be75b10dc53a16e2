//! Apptainer. Its containers are plain child processes, and its images are files or folders.

use std::path::Path;
use std::time::Duration;

use super::{
    Archive, Image, ImageFormat, Instance, Invocation, Kind, Runtime, cannot_honour, host,
    pulled_key, strings,
};
use crate::error::{Context, Error, Result};
use crate::machine::gpu::Vendor;
use crate::plan::action::Container;
use crate::process::{Launch, Tool, caller};
use crate::store::key::Key;
use crate::store::runner::{Runner, with_retries};
use crate::store::{Found, Store};
use crate::{files, text};

pub struct Apptainer;

/// Variables by which the caller's environment would reach into the container.
const LEAKS: [&str; 6] = [
    "APPTAINERENV_",
    "SINGULARITYENV_",
    "APPTAINER_BIND",
    "SINGULARITY_BIND",
    "APPTAINER_MOUNT",
    "SINGULARITY_MOUNT",
];

fn status_field(name: &str) -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim().to_owned()
}

/// Root that lacks CAP_SYS_RESOURCE, as in many containers, cannot ask for all capabilities.
fn is_limited_root() -> bool {
    caller().0 == 0
        && u64::from_str_radix(&status_field("CapBnd:"), 16).is_ok_and(|all| all & 1 << 24 == 0)
}

impl Apptainer {
    pub fn connect() -> Result<Apptainer> {
        Tool::new("apptainer", ["--version"])
            .within(Duration::from_secs(30))
            .read()
            .map(|_| Apptainer)
    }

    fn launch(&self, invocation: &Invocation, flags: Vec<String>) -> Result<Running> {
        // A contained /tmp is otherwise a few megabytes of memory.
        let scratch =
            tempfile::tempdir().context(|| "cannot make the container's /tmp".to_owned())?;
        let mut words = strings([
            "apptainer",
            "--silent",
            "exec",
            "--contain",
            "--cleanenv",
            "--pid",
            "--no-eval",
            "--no-mount=cwd",
        ]);
        words.extend(strings([
            "--workdir",
            &scratch.path().to_string_lossy(),
            "--pwd",
            &invocation.workdir.to_string_lossy(),
        ]));
        words.extend(
            flags
                .into_iter()
                .chain(host::folder_flags(invocation))
                .chain([invocation.image.reference.clone()]),
        );
        words.extend_from_slice(&invocation.words);
        let mut launch = Launch { stdin: (&invocation.stdin).into(), ..Launch::plain(words) };
        launch
            .env
            .retain(|(name, _)| !LEAKS.iter().any(|leak| name.to_string_lossy().starts_with(leak)));
        launch.env.extend(
            invocation
                .env
                .iter()
                .map(|(name, value)| (format!("APPTAINERENV_{name}").into(), value.into())),
        );
        Ok(Running { launch, _scratch: scratch })
    }
}

impl Runtime for Apptainer {
    fn kind(&self) -> Kind {
        Kind::Apptainer
    }

    fn flags(&self, container: &Container) -> Result<Vec<String>> {
        let refuse = |option: String, why| Err(cannot_honour(Kind::Apptainer, &option, why));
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
        match container.user.as_deref() {
            None => {}
            Some("root" | "0" | "0:0") => flags.extend((!is_root).then(|| "--fakeroot".to_owned())),
            Some(other) => {
                return refuse(format!("user = \"{other}\""), "it runs as the caller or as root");
            }
        }
        if container.privileged {
            return refuse("privileged".to_owned(), "it gives no more rights than the caller has");
        }
        // It filters no system calls and relabels nothing, so these two already hold.
        if let Some(option) = container
            .security_opt
            .iter()
            .find(|option| !matches!(option.as_str(), "seccomp=unconfined" | "label=disable"))
        {
            return refuse(format!("security_opt = \"{option}\""), "it has no such option");
        }
        flags.extend(is_limited_root().then(|| "--no-privs".to_owned()));
        match (container.cap_add.join(","), is_root) {
            (none, _) if none.is_empty() => {}
            (capabilities, true) => flags.push(format!("--add-caps={capabilities}")),
            (capabilities, false) => {
                return refuse(
                    format!("cap_add = {capabilities}"),
                    "only root can add capabilities",
                );
            }
        }
        let own_groups = format!("{} {}", status_field("Groups:"), caller().1);
        let is_member =
            |group: &u32| is_root || own_groups.split(' ').any(|own| own == group.to_string());
        if let Some(group) = host::groups(container)?.into_iter().find(|group| !is_member(group)) {
            return refuse(
                format!("the group {group}"),
                "it keeps the caller's groups, and that is none of them",
            );
        }
        for (path, inside) in host::devices(container) {
            if path != Path::new(&inside) {
                let device = format!("the device {}:{inside}", path.display());
                return refuse(device, "it can neither rename a device nor limit access to it");
            }
            flags.extend(
                host::Mount { host: &path.to_string_lossy(), inside: &inside, is_read_only: false }
                    .flags(),
            );
        }
        flags.extend(host::mounts(container)?.iter().flat_map(host::Mount::flags));
        // For AMD the devices are enough, and --rocm would put the host's libraries over the image's.
        flags.extend((container.gpus == Some(Vendor::Nvidia)).then(|| "--nv".to_owned()));
        flags.extend_from_slice(&container.args);
        Ok(flags)
    }

    fn find(&self, name: &str, store: &Store) -> Result<Option<Image>> {
        let path = match name.starts_with('/') {
            true => Path::new(name).to_owned(),
            false => match store.find(&pulled_key(name).id)? {
                Found::Ready(tree) => tree.dir.join("image.sif"),
                _ => return Ok(None),
            },
        };
        let id = if path.is_dir() {
            let files =
                files::walk(&path, |_| true)?.into_iter().filter(|(_, file)| !file.is_dir());
            let line = |(name, file): (_, std::fs::Metadata)| {
                format!("{name:?} {} {}\n", file.len(), files::modified_ns(&file))
            };
            format!("folder:{}", text::digest(files.map(line).collect::<String>()))
        } else if path.exists() {
            format!("sha256:{}", store.fingerprints.of_file(&path)?)
        } else {
            return Err(Error::lacking(format!("the image {name} does not exist")));
        };
        Ok(Some(Image {
            reference: path.display().to_string(),
            id,
            digest: name.contains('@').then(|| name.to_owned()),
        }))
    }

    fn pull(&self, name: &str, store: &Store, run: Runner) -> Result<()> {
        let has_scheme = name.contains("://")
            || ["docker-daemon:", "docker-archive:", "oci-archive:"]
                .iter()
                .any(|scheme| name.starts_with(scheme));
        let source = if has_scheme { name.to_owned() } else { format!("docker://{name}") };
        let key = pulled_key(name);
        let draft = store.draft(&key)?;
        let file = draft.tree.dir.join("image.sif");
        with_retries(
            &Launch::plain(strings([
                "apptainer",
                "build",
                "--force",
                &file.to_string_lossy(),
                &source,
            ])),
            run,
        )?;
        draft.publish(&format!("image {name}"), &[]).map(drop)
    }

    fn find_set_up(&self, key: &Key, store: &Store) -> Result<Option<Image>> {
        let Found::Ready(tree) = store.find(&key.id)? else { return Ok(None) };
        Ok(Some(Image {
            reference: tree.dir.join("root").display().to_string(),
            id: tree.id,
            digest: None,
        }))
    }

    fn set_up(&self, invocation: &Invocation, key: &Key, store: &Store, run: Runner) -> Result<()> {
        let draft = store.draft(key)?;
        let root = draft.tree.dir.join("root").display().to_string();
        run(Launch::plain(strings([
            "apptainer",
            "build",
            "--sandbox",
            "--fix-perms",
            &root,
            &invocation.image.reference,
        ])))?;
        let container = Container {
            user: Some("root".to_owned()),
            network: invocation.container.network.clone(),
            ..Container::default()
        };
        let mut flags = self.flags(&container)?;
        flags.extend(strings(["--writable", "--no-home"]));
        let image = Image { reference: root, ..invocation.image.clone() };
        let invocation = Invocation {
            image: &image,
            words: invocation.words.clone(),
            env: invocation.env.clone(),
            stdin: None,
            ..*invocation
        };
        let running = self.launch(&invocation, flags)?;
        run(running.launch())?;
        draft.publish(&format!("setup of {}", invocation.container.image), &[]).map(drop)
    }

    fn create(&self, invocation: &Invocation) -> Result<Box<dyn Instance>> {
        Ok(Box::new(self.launch(invocation, self.flags(invocation.container)?)?))
    }

    fn save(&self, image: &Image, file: &Path, run: Runner) -> Result<ImageFormat> {
        if Path::new(&image.reference).is_dir() {
            let file = file.to_string_lossy();
            run(Launch::plain(strings(["apptainer", "build", &file, &image.reference])))?;
        } else {
            std::fs::copy(&image.reference, file).cannot("write", file)?;
        }
        Ok(ImageFormat::Sif)
    }

    fn find_loaded(&self, archive: &Archive, store: &Store) -> Result<Option<Image>> {
        self.find(&archive.name_in_store(), store)
    }

    fn load(&self, archive: &Archive, store: &Store) -> Result<Option<Image>> {
        let key = archive.key();
        let draft = store.draft(&key)?;
        let sif = draft.tree.dir.join("image.sif");
        if archive.format == ImageFormat::Sif {
            (archive.copy_to)(&sif)?;
        } else {
            let tar = draft.tree.dir.join("image.tar");
            (archive.copy_to)(&tar)?;
            let source = format!("docker-archive:{}", tar.display());
            Tool::new("apptainer", ["build", &sif.to_string_lossy(), &source]).read()?;
            std::fs::remove_file(&tar).cannot("remove", &tar)?;
        }
        draft.publish(&format!("image {}", archive.name), &[])?;
        self.find_loaded(archive, store)
    }
}

struct Running {
    launch: Launch,
    _scratch: tempfile::TempDir,
}

impl Instance for Running {
    fn launch(&self) -> Launch {
        self.launch.clone()
    }
}
