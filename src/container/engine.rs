//! Docker and Podman, whose command lines are nearly the same.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::{
    Archive, Image, ImageFormat, Instance, Invocation, Kind, MpiTask, Runtime, cannot_honour,
    cannot_read, gpus, host, is_root, strings,
};
use crate::error::{Error, Result};
use crate::machine::gpu::Vendor;
use crate::plan::action::Container;
use crate::process::guard::IfKilled;
use crate::process::{Launch, Tool, caller};
use crate::store::Store;
use crate::store::key::Key;
use crate::store::runner::{Runner, with_retries};

const ANSWER_LIMIT: Duration = Duration::from_secs(30);
/// Creating or removing a container can copy or delete a whole image.
const WORK_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Engine {
    program: &'static str,
    /// Also when `docker` is Podman under another name.
    is_podman: bool,
    /// Root inside is the caller outside.
    is_rootless: bool,
}

impl Engine {
    pub fn assumed(kind: Kind) -> Engine {
        let is_podman = kind == Kind::Podman;
        Engine { program: kind.name(), is_podman, is_rootless: is_podman && caller().0 != 0 }
    }

    pub fn connect(kind: Kind) -> Result<Engine> {
        let output = Tool::new(kind.name(), ["info", "--format", "{{json .}}"])
            .within(ANSWER_LIMIT)
            .run()?;
        let info: serde_json::Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        let daemon_fault = info["ServerErrors"][0].as_str().map(String::from);
        if let Some(fault) = daemon_fault.or((!output.is_ok()).then(|| output.complaint())) {
            let cause = match fault.to_lowercase() {
                text if text.contains("permission denied") => {
                    "this user has no permission to use it"
                }
                text if text.contains("connect") => "its daemon is down",
                _ => "it does not work",
            };
            return Err(Error::lacking(format!("{cause} ({fault})")));
        }
        let is_rootless = info["host"]["security"]["rootless"] == true
            || info["SecurityOptions"].to_string().contains("rootless");
        Ok(Engine { program: kind.name(), is_podman: info["host"].is_object(), is_rootless })
    }

    fn tool(&self, arguments: &[String]) -> Tool {
        Tool::new(self.program, arguments).within(WORK_LIMIT)
    }

    fn user_flags(&self, user: Option<&str>) -> Vec<String> {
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

    /// Creating and starting are two calls, so that a container is never being made after the
    /// process that would remove it has given up.
    fn create_with(&self, invocation: &Invocation, flags: Vec<String>) -> Result<Created> {
        let name = format!("pipe-{}", crate::text::unique());
        let removal = strings([self.program, "rm", "--force", "--volumes", &name]);
        let mut created = Created {
            engine: self.clone(),
            _if_killed: IfKilled::run(&removal),
            removal,
            name,
            stdin: invocation.stdin.clone(),
            hand_back: None,
            is_removed: AtomicBool::new(false),
        };

        let mut arguments = strings([
            "create",
            "--name",
            &created.name,
            "--label",
            "pipe",
            "--pull=never",
            "--log-driver=none",
            "--no-healthcheck",
            "--stop-timeout=0",
        ]);
        arguments.extend(invocation.stdin.as_ref().map(|_| "--interactive".to_owned()));
        arguments.extend(flags);
        arguments.extend(host::folders(invocation)?.iter().flat_map(host::Mount::flags));
        // A secret goes by the client's environment, as all users can read its arguments.
        let (secret, plain): (Vec<_>, Vec<_>) =
            invocation.env.iter().partition(|(name, value)| crate::secrets::is_secret(name, value));
        arguments.extend(
            plain.iter().flat_map(|(name, value)| ["--env".to_owned(), format!("{name}={value}")]),
        );
        arguments.extend(secret.iter().flat_map(|(name, _)| ["--env".to_owned(), name.clone()]));
        arguments.extend(strings([
            "--workdir",
            &invocation.workdir.to_string_lossy(),
            "--entrypoint",
            &invocation.words[0],
            &invocation.image.reference,
        ]));
        arguments.extend_from_slice(&invocation.words[1..]);
        let with_secrets = |call: &duct::Expression| {
            secret.iter().fold(call.clone(), |call, (name, value)| call.env(name, value))
        };
        self.tool(&arguments).with(with_secrets).despite_signals().read()?;

        if let (Some(user), Some(folder)) = (&invocation.container.user, invocation.folder) {
            if !is_root(user) {
                created.hand_back = Some((invocation.image.clone(), folder.to_owned()));
                let changed = self.chown(user, invocation.image, folder);
                changed
                    .map_err(|error| error.during(format!("cannot give its folder to {user}")))?;
            } else if !self.is_rootless && caller().0 != 0 {
                created.hand_back = Some((invocation.image.clone(), folder.to_owned()));
            }
        }
        Ok(created)
    }

    /// Gives the files that another user made in a container to the caller.
    fn hand_back(&self, image: &Image, folder: &Path) -> Result<()> {
        let (uid, gid) = if self.is_rootless { (0, 0) } else { caller() };
        self.chown(&format!("{uid}:{gid}"), image, folder)
    }

    /// `owner` is a user of the image.
    fn chown(&self, owner: &str, image: &Image, folder: &Path) -> Result<()> {
        let words = strings(["chown", "-hR", "--", owner, &folder.to_string_lossy()]);
        if caller().0 == 0 && owner.chars().all(|it| it.is_ascii_digit() || it == ':') {
            return Tool::new("chown", &words[1..]).despite_signals().read().map(drop);
        }
        let container = Container::default();
        let invocation =
            Invocation { folder: Some(folder), ..Invocation::plain(&container, image, words) };
        let created =
            self.create_with(&invocation, strings(["--user", "0:0", "--network=none"]))?;
        self.tool(&created.launch().words[1..]).despite_signals().read().map(drop)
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

fn setup_tag(key: &Key) -> String {
    format!("localhost/pipe-setup:{}", key.id)
}

impl Runtime for Engine {
    fn kind(&self) -> Kind {
        if self.program == "podman" { Kind::Podman } else { Kind::Docker }
    }

    fn flags(&self, container: &Container) -> Result<Vec<String>> {
        let mut flags = self.user_flags(container.user.as_deref());
        let mut each = |flag: &str, values: &mut dyn Iterator<Item = &String>| {
            flags.extend(values.map(|value| format!("--{flag}={value}")))
        };
        each("ipc", &mut container.ipc.iter());
        each("network", &mut container.network.iter());
        each("cap-add", &mut container.cap_add.iter());
        each("security-opt", &mut container.security_opt.iter());
        flags.extend(container.privileged.then(|| "--privileged".to_owned()));
        for (path, inside) in host::devices(container) {
            let device = format!("{}:{inside}", path.display());
            if self.is_podman && container.privileged && path != Path::new(&inside) {
                let why = "with privileged, it passes all devices as they are";
                return Err(cannot_honour(Kind::Podman, &format!("the device {device}"), why));
            }
            flags.push(format!("--device={device}"));
        }
        flags.extend(host::mounts(container)?.iter().flat_map(host::Mount::flags));
        let groups = host::groups(container)?;
        match (self.is_rootless && !groups.is_empty(), self.is_podman) {
            (true, true) => flags.push("--group-add=keep-groups".to_owned()),
            (true, false) => {
                return Err(cannot_honour(Kind::Docker, "the host's groups", "it is rootless"));
            }
            _ => flags.extend(groups.iter().map(|group| format!("--group-add={group}"))),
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

    fn find(&self, name: &str, _: &Store) -> Result<Option<Image>> {
        let output =
            self.tool(&strings(["image", "inspect", "--", name])).within(ANSWER_LIMIT).run()?;
        let found: serde_json::Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        let Some(id) = found[0]["Id"].as_str() else { return Ok(None) };
        let id = format!("sha256:{}", id.trim_start_matches("sha256:"));
        // Podman makes up digests for images that no registry has.
        let digests = found[0]["RepoDigests"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|digest| digest.as_str());
        let digests: Vec<&str> =
            digests.filter(|digest| !digest.starts_with("localhost/")).collect();
        let is_of_name = |digest: &&&str| {
            digest.split('@').next().is_some_and(|repository| {
                name.contains(repository.rsplit('/').next().unwrap_or_default())
            })
        };
        let digest =
            digests.iter().find(is_of_name).or(digests.first()).map(|digest| digest.to_string());
        Ok(Some(Image { reference: id.clone(), id, digest }))
    }

    fn pull(&self, name: &str, _: &Store, run: Runner) -> Result<()> {
        with_retries(&Launch::plain(strings([self.program, "pull", "--", name])), run)
    }

    fn find_set_up(&self, key: &Key, store: &Store) -> Result<Option<Image>> {
        self.find(&setup_tag(key), store)
    }

    fn set_up(&self, invocation: &Invocation, key: &Key, store: &Store, run: Runner) -> Result<()> {
        let tagged = || Ok::<_, Error>(self.find_set_up(key, store)?.map(|image| image.id));
        let before = tagged()?;
        let mut flags = self.user_flags(Some("root"));
        flags.extend(
            invocation.container.network.iter().map(|network| format!("--network={network}")),
        );
        let created = self.create_with(invocation, flags)?;
        run(created.launch())?;
        created.confirm_success()?;
        // A user with another store has made the same meanwhile, and has builds keyed by its ID.
        if tagged()?.is_some_and(|id| Some(id) != before) {
            return Ok(());
        }
        // A commit would keep the variables, among them proxies and their credentials.
        let mut commit = strings([self.program, "commit"]);
        let passing = invocation
            .env
            .iter()
            .filter(|(name, _)| invocation.container.env.iter().all(|(own, _)| own != name));
        commit
            .extend(passing.flat_map(|(name, _)| ["--change".to_owned(), format!("ENV {name}=")]));
        commit.extend([created.name.clone(), setup_tag(key)]);
        run(Launch::plain(commit))
    }

    fn create(&self, invocation: &Invocation) -> Result<Box<dyn Instance>> {
        // As process 1, the command would be deaf to signals and would have to reap orphans.
        let has_init = !self.is_podman
            || ["/usr/libexec/podman/catatonit", "/usr/bin/catatonit"]
                .iter()
                .any(|path| Path::new(path).exists());
        let mut flags = self.flags(invocation.container)?;
        flags.extend(has_init.then(|| "--init".to_owned()));
        let created = self
            .create_with(invocation, flags)
            .map_err(|error| error.during("cannot create the container"));
        Ok(Box::new(created?))
    }

    fn check_mpi(&self, _is_by_srun: bool) -> Result<()> {
        let name = self.program;
        Err(Error::lacking(format!("an MPI program cannot reach its launcher from {name}")).help(
            "use --runtime apptainer, or --runtime enroot under Slurm with Pyxis; \
             if the tasks find one another by address, give the step `mpi = false`",
        ))
    }

    fn mpi_task(&self, _: &Invocation, _: &Path) -> Result<MpiTask> {
        self.check_mpi(false).map(|()| unreachable!("that always fails"))
    }

    fn save(&self, image: &Image, file: &Path, run: Runner) -> Result<ImageFormat> {
        let file = file.to_string_lossy();
        run(Launch::plain(strings([self.program, "save", "--output", &file, &image.reference])))?;
        Ok(ImageFormat::DockerArchive)
    }

    fn find_loaded(&self, archive: &Archive, store: &Store) -> Result<Option<Image>> {
        match archive.format {
            ImageFormat::DockerArchive => self.find(archive.id, store),
            format => Err(cannot_read(self.kind(), format)),
        }
    }

    fn load(&self, archive: &Archive, store: &Store) -> Result<Option<Image>> {
        // In the store, as an image can be larger than /tmp.
        let key = archive.key();
        let draft = store.draft(&key)?;
        let file = draft.tree.dir.join("image.tar");
        (archive.copy_to)(&file)?;
        let said = Tool::new(self.program, ["load", "--input", &file.to_string_lossy()]).read()?;
        // Runtimes differ in what they take for an image's ID, so this one's word counts.
        self.find(said.split_whitespace().last().unwrap_or_default(), store)
    }
}

struct Created {
    engine: Engine,
    name: String,
    stdin: Option<String>,
    removal: Vec<String>,
    /// The folder in which another user has been at work, and an image to run `chown` in.
    hand_back: Option<(Image, std::path::PathBuf)>,
    is_removed: AtomicBool,
    _if_killed: IfKilled,
}

impl Instance for Created {
    fn launch(&self) -> Launch {
        let mut words = strings([self.engine.program, "start", "--attach"]);
        words.extend(self.stdin.as_ref().map(|_| "--interactive".to_owned()));
        words.push(self.name.clone());
        Launch { stdin: (&self.stdin).into(), ..Launch::plain(words) }
    }

    fn finish(&self) -> Result<()> {
        self.confirm_success()?;
        self.remove().map_err(|error| error.during(format!("cannot remove {}", self.name)))
    }
}

impl Created {
    fn remove(&self) -> Result<()> {
        if self.is_removed.swap(true, Relaxed) {
            return Ok(());
        }
        self.engine.tool(&self.removal[1..]).despite_signals().read().map(drop)
    }

    /// A client that loses its container can exit with 0.
    fn confirm_success(&self) -> Result<()> {
        let format = "{{.State.Running}} {{.State.ExitCode}}";
        match self
            .engine
            .tool(&strings(["container", "inspect", "--format", format, &self.name]))
            .read()?
            .split_once(' ')
        {
            Some(("false", "0")) => Ok(()),
            Some(("false", code)) => Err(Error::failed(format!("exit {code}"))),
            _ => Err(Error::failed(format!(
                "{} let go of the container before it ended",
                self.engine.program
            ))),
        }
    }
}

impl Drop for Created {
    fn drop(&mut self) {
        let _ = self.remove();
        if let Some((image, folder)) = &self.hand_back {
            // If this fails, what next reads or removes the files says so.
            let _ = self.engine.hand_back(image, folder);
        }
    }
}
