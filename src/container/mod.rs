//! Containers, through the command lines of Docker, Podman, Apptainer and Enroot.

mod apptainer;
mod docker;
mod enroot;
mod gpus;
mod host;

use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use crate::error::{Context, Error, Result};
use crate::model::RuntimeKind;
use crate::plan::action::{CommandLine, Container};
use crate::process::{Launch, Tool};
use crate::store::key::Key;
use crate::store::runner::Runner;
use crate::store::{Found, Store};
use crate::{files, text};

/// An image that is on this machine.
#[derive(Clone, Debug)]
pub struct LocalImage {
    /// What the runtime is given to start it.
    pub reference: String,
    /// Changes whenever the content does.
    pub id: String,
    /// `NAME@sha256:...`, by which another machine can pull it.
    pub digest: Option<String>,
}

pub use crate::model::bundle::ImageFormat;

/// An image that has been saved to a file.
pub struct Archive<'a> {
    /// The name that the image had.
    pub name: &'a str,
    /// The ID that the runtime which saved it gave it.
    pub id: &'a str,
    pub sha256: &'a str,
    pub format: ImageFormat,
    /// Writes the file to a path.
    pub copy_to: &'a dyn Fn(&Path) -> Result<()>,
}

impl Archive<'_> {
    pub fn key(&self) -> Key {
        pulled_key(&format!("bundled:{}", self.sha256))
    }
}

/// One command in one fresh container.
#[derive(Clone)]
pub struct Invocation<'a> {
    pub container: &'a Container,
    pub image: &'a LocalImage,
    pub words: Vec<String>,
    pub workdir: &'a Path,
    /// The step's folder, which it can write.
    pub folder: Option<&'a Path>,
    pub read_only: &'a [PathBuf],
    pub env: Vec<(String, String)>,
    pub stdin: Option<String>,
}

impl<'a> Invocation<'a> {
    /// One that belongs to no step, and so sees nothing of the host.
    pub fn plain(
        container: &'a Container,
        image: &'a LocalImage,
        words: Vec<String>,
    ) -> Invocation<'a> {
        let (folder, read_only, env, stdin) = Default::default();
        Invocation {
            container,
            image,
            words,
            workdir: Path::new("/"),
            folder,
            read_only,
            env,
            stdin,
        }
    }
}

/// A container that is ready to start, and is gone once this is dropped.
pub trait Instance: Send {
    /// After its process has exited with 0. Fails unless the command in the container did too, and
    /// the container is gone.
    fn finish(&self) -> Result<()> {
        Ok(())
    }
}

/// A container that is a plain child process needs only a temporary folder.
impl Instance for TempDir {}

/// What a launcher starts for each task of an MPI program.
pub struct MpiTask {
    pub launch: Launch,
    /// For a runtime that is a plugin of Slurm.
    pub srun_options: Vec<String>,
}

pub trait Runtime: Send + Sync {
    fn kind(&self) -> RuntimeKind;

    /// The runtime's flags for a container's options, or an error for one that it cannot honour.
    fn flags(&self, container: &Container) -> Result<Vec<String>>;

    /// The image of this name, digest or ID, if it is here.
    fn find(&self, name: &str, store: &Store) -> Result<Option<LocalImage>>;

    fn pull(&self, name: &str, store: &Store, run: Runner) -> Result<()>;

    /// The image that `set_up` made for this key, if it is still here.
    fn find_set_up(&self, key: &Key, store: &Store) -> Result<Option<LocalImage>>;

    /// Runs an invocation as root, and keeps the resulting file system as the image for `key`.
    fn set_up(&self, invocation: &Invocation, key: &Key, store: &Store, run: Runner) -> Result<()>;

    /// Gives also the process that runs the container and passes its output on.
    fn create(&self, invocation: &Invocation) -> Result<(Launch, Box<dyn Instance>)>;

    /// Fails unless the tasks of an MPI program can reach their launcher from its containers.
    fn check_mpi(&self, is_by_srun: bool) -> Result<()>;
    /// The step's folder is inside `shared`, all of which the task needs to write in.
    fn mpi_task(&self, invocation: &Invocation, shared: &Path) -> Result<MpiTask>;
    /// Writes an image to one file.
    fn save(&self, image: &LocalImage, file: &Path, run: Runner) -> Result<ImageFormat>;

    /// The image of an archive, if it has been loaded. It is an error if it cannot be.
    fn find_loaded(&self, archive: &Archive, store: &Store) -> Result<Option<LocalImage>>;

    /// No name is given to the image, or taken from another.
    fn load(&self, archive: &Archive, store: &Store) -> Result<Option<LocalImage>>;
}

/// The runtime that is asked for, or else the first that works.
pub fn runtime(wanted: Option<RuntimeKind>) -> Result<Box<dyn Runtime>> {
    let mut faults = Vec::new();
    for kind in wanted.map_or(RuntimeKind::ALL.to_vec(), |kind| vec![kind]) {
        match connect(kind) {
            Ok(runtime) => return Ok(runtime),
            Err(error) => faults.push(format!("{}: {}", kind.name(), error.headline())),
        }
        crate::process::stop::check()?;
    }
    Err(Error::lacking(format!("no container runtime works: {}", faults.join("; "))))
}

fn connect(kind: RuntimeKind) -> Result<Box<dyn Runtime>> {
    let Some(program) = program_of(kind) else { return Err(Error::lacking("not on the PATH")) };
    Ok(match kind {
        RuntimeKind::Docker | RuntimeKind::Podman => Box::new(docker::DockerLike::connect(kind)?),
        RuntimeKind::Apptainer => Box::new(apptainer::Apptainer::connect(program)?),
        RuntimeKind::Enroot => Box::new(enroot::Enroot::connect()?),
    })
}

/// The name under which a runtime is installed, if it is.
pub fn program_of(kind: RuntimeKind) -> Option<&'static str> {
    let is_installed = |program: &&str| which::which(program).is_ok();
    let other_name = (kind == RuntimeKind::Apptainer).then_some("singularity");
    [kind.name()].into_iter().chain(other_name).find(is_installed)
}

/// A runtime's flags, with no call to it, for showing a plan.
pub fn describe(kind: RuntimeKind, container: &Container) -> Result<Vec<String>> {
    match kind {
        RuntimeKind::Docker | RuntimeKind::Podman => {
            docker::DockerLike::assumed(kind).flags(container)
        }
        RuntimeKind::Apptainer => apptainer::Apptainer { program: kind.name() }.flags(container),
        RuntimeKind::Enroot => enroot::Enroot::default().flags(container),
    }
}

/// Checks that the machine and the runtime have all that the container asks for.
pub fn check(runtime: &dyn Runtime, container: &Container) -> Result<()> {
    host::check(container, runtime.kind())?;
    runtime.flags(container).map(drop)
}

/// The key under which an image is pulled.
pub fn pulled_key(name: &str) -> Key {
    Key::from_parts(&[("pulled image", name)])
}

/// The key of what `setup` makes of an image.
pub fn setup_key(base: &LocalImage, container: &Container, setup: &CommandLine) -> Key {
    Key::from_parts(&[
        ("image", &base.id),
        ("setup", &setup.to_string()),
        ("env", &serde_json::json!(container.env).to_string()),
    ])
}

/// Runs a short command in a container with none of its options, and gives what it printed if it
/// succeeded.
pub fn probe(
    runtime: &dyn Runtime,
    image: &LocalImage,
    env: Vec<(String, String)>,
    words: Vec<String>,
) -> Result<Option<String>> {
    let container = Container::default();
    let invocation = Invocation { env, ..Invocation::plain(&container, image, words) };
    let (launch, _instance) = runtime.create(&invocation)?;
    let tool =
        Tool::new(&launch.program, &launch.words[1..]).with(|call| call.full_env(launch.env));
    let output = tool.within(Duration::from_secs(300)).run()?;
    let is_absent =
        ["not found", "no such file", "No such file", "invalid option", "llegal option"];
    if output.is_ok() {
        return Ok(Some(output.stdout));
    } else if is_absent.iter().any(|sign| output.stderr.contains(sign)) {
        return Ok(None);
    }
    let name = runtime.kind().name();
    Err(Error::lacking(format!("{name} cannot start the image: {}", output.complaint())))
}

/// An image that is a file or a folder: `name` itself, or `file` in the tree that it was pulled to.
fn find_on_disk(name: &str, key: &Key, file: &str, store: &Store) -> Result<Option<LocalImage>> {
    let path = if name.starts_with('/') {
        PathBuf::from(name)
    } else if let Found::Ready(tree) = store.find(&key.id)? {
        tree.dir.join(file)
    } else {
        return Ok(None);
    };
    let id = if path.is_dir() {
        let mut listing = String::new();
        for (name, file) in files::walk(&path, |_| true)? {
            if !file.is_dir() {
                listing += &format!("{name:?} {} {}\n", file.len(), files::modified_ns(&file));
            }
        }
        format!("folder:{}", text::digest(listing))
    } else if path.exists() {
        format!("sha256:{}", store.fingerprints.hash(&path)?)
    } else {
        return Err(Error::lacking(format!("the image {name} does not exist")));
    };
    let digest = name.contains('@').then(|| name.to_owned());
    Ok(Some(LocalImage { reference: path.display().to_string(), id, digest }))
}

fn scratch_folder() -> Result<TempDir> {
    tempfile::tempdir().context(|| "cannot make the container's /tmp".to_owned())
}

/// Whether a container's `user` is root.
fn is_root(user: &str) -> bool {
    matches!(user, "root" | "0" | "0:0")
}

fn cannot_honour(kind: RuntimeKind, option: &str, why: &str) -> Error {
    Error::lacking(format!("{} cannot honour {option}: {why}", kind.name()))
        .help("--runtime chooses another")
}

fn cannot_read(kind: RuntimeKind, format: ImageFormat) -> Error {
    let (saver, runtime) = match format {
        ImageFormat::DockerArchive => ("Docker or Podman", RuntimeKind::Docker),
        ImageFormat::Sif => ("Apptainer", RuntimeKind::Apptainer),
        ImageFormat::Squashfs => ("Enroot", RuntimeKind::Enroot),
    };
    Error::lacking(format!("{saver} saved it, and {} cannot read that", kind.name()))
        .help(format!("run with --runtime {}", runtime.name()))
}

fn strings<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(String::from).to_vec()
}
