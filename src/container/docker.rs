//! Docker and Podman, whose command lines are nearly the same.

mod created;
mod flags;

use std::path::Path;
use std::time::Duration;

use itertools::Itertools;

use super::{
    Archive, ImageFormat, Instance, Invocation, LocalImage, MpiTask, Runtime, cannot_read, strings,
};
use crate::error::{Error, Result};
use crate::model::RuntimeKind;
use crate::plan::action::Container;
use crate::process::{Launch, Tool, caller};
use crate::store::Store;
use crate::store::key::Key;
use crate::store::runner::{Runner, with_retries};

const ANSWER_LIMIT: Duration = Duration::from_secs(30);
/// Creating or removing a container can copy or delete a whole image.
const WORK_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct DockerLike {
    program: &'static str,
    /// Also when `docker` is Podman under another name.
    is_podman: bool,
    /// Root inside is the caller outside.
    is_rootless: bool,
}

impl DockerLike {
    pub fn assumed(kind: RuntimeKind) -> DockerLike {
        let is_podman = kind == RuntimeKind::Podman;
        DockerLike { program: kind.name(), is_podman, is_rootless: is_podman && caller().0 != 0 }
    }

    pub fn connect(kind: RuntimeKind) -> Result<DockerLike> {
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
        Ok(DockerLike { program: kind.name(), is_podman: info["host"].is_object(), is_rootless })
    }

    fn cannot_run_mpi(&self) -> Error {
        let name = self.program;
        Error::lacking(format!("an MPI program cannot reach its launcher from {name}")).help(
            "use --runtime apptainer, or --runtime enroot under Slurm with Pyxis; \
             if the tasks find one another by address, give the step `mpi = false`",
        )
    }

    fn tool(&self, arguments: &[String]) -> Tool {
        Tool::new(self.program, arguments).within(WORK_LIMIT)
    }
}

fn setup_tag(key: &Key) -> String {
    format!("localhost/pipe-setup:{}", key.id)
}

impl Runtime for DockerLike {
    fn kind(&self) -> RuntimeKind {
        if self.program == "podman" { RuntimeKind::Podman } else { RuntimeKind::Docker }
    }

    fn flags(&self, container: &Container) -> Result<Vec<String>> {
        self.option_flags(container)
    }

    fn find(&self, name: &str, _: &Store) -> Result<Option<LocalImage>> {
        let output =
            self.tool(&strings(["image", "inspect", "--", name])).within(ANSWER_LIMIT).run()?;
        let found: serde_json::Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        let Some(id) = found[0]["Id"].as_str() else { return Ok(None) };
        let id = format!("sha256:{}", id.trim_start_matches("sha256:"));
        // Podman makes up digests for images that no registry has.
        let listed = found[0]["RepoDigests"].as_array().into_iter().flatten();
        let digests =
            listed.filter_map(|it| it.as_str()).filter(|it| !it.starts_with("localhost/"));
        let is_of_name = |digest: &&str| {
            let repository = digest.split('@').next().unwrap_or_default();
            name.contains(repository.rsplit('/').next().unwrap_or_default())
        };
        let digest = digests.find_or_first(is_of_name).map(String::from);
        Ok(Some(LocalImage { reference: id.clone(), id, digest }))
    }

    fn pull(&self, name: &str, _: &Store, run: Runner) -> Result<()> {
        with_retries(&Launch::plain(strings([self.program, "pull", "--", name])), run)
    }

    fn find_set_up(&self, key: &Key, store: &Store) -> Result<Option<LocalImage>> {
        self.find(&setup_tag(key), store)
    }

    fn set_up(&self, invocation: &Invocation, key: &Key, store: &Store, run: Runner) -> Result<()> {
        let tagged = || Ok::<_, Error>(self.find_set_up(key, store)?.map(|image| image.id));
        let before = tagged()?;
        let mut flags = self.user_flags(Some("root"));
        flags.extend(
            invocation.container.network.iter().map(|network| format!("--network={network}")),
        );
        let (launch, created) = self.create_with(invocation, flags)?;
        run(launch)?;
        created.confirm_success()?;
        // A user with another store has made the same meanwhile, and has builds keyed by its ID.
        if tagged()?.is_some_and(|id| Some(id) != before) {
            return Ok(());
        }
        // A commit would keep the variables, among them proxies and their credentials.
        let mut commit = strings([self.program, "commit"]);
        for (name, _) in &invocation.env {
            if invocation.container.env.iter().all(|(own, _)| own != name) {
                commit.extend(["--change".to_owned(), format!("ENV {name}=")]);
            }
        }
        commit.extend([created.name.clone(), setup_tag(key)]);
        run(Launch::plain(commit))
    }

    fn create(&self, invocation: &Invocation) -> Result<(Launch, Box<dyn Instance>)> {
        // As process 1, the command would be deaf to signals and would have to reap orphans.
        let inits = ["/usr/libexec/podman/catatonit", "/usr/bin/catatonit"];
        let has_init = !self.is_podman || inits.iter().any(|path| Path::new(path).exists());
        let mut flags = self.flags(invocation.container)?;
        flags.extend(has_init.then(|| "--init".to_owned()));
        let (launch, created) = self
            .create_with(invocation, flags)
            .map_err(|error| error.during("cannot create the container"))?;
        Ok((launch, Box::new(created)))
    }

    fn check_mpi(&self, _is_by_srun: bool) -> Result<()> {
        Err(self.cannot_run_mpi())
    }

    fn mpi_task(&self, _: &Invocation, _: &Path) -> Result<MpiTask> {
        Err(self.cannot_run_mpi())
    }

    fn save(&self, image: &LocalImage, file: &Path, run: Runner) -> Result<ImageFormat> {
        let file = file.to_string_lossy();
        run(Launch::plain(strings([self.program, "save", "--output", &file, &image.reference])))?;
        Ok(ImageFormat::DockerArchive)
    }

    fn find_loaded(&self, archive: &Archive, store: &Store) -> Result<Option<LocalImage>> {
        match archive.format {
            ImageFormat::DockerArchive => self.find(archive.id, store),
            format => Err(cannot_read(self.kind(), format)),
        }
    }

    fn load(&self, archive: &Archive, store: &Store) -> Result<Option<LocalImage>> {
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
