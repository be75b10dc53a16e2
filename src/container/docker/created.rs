//! A container of Docker or Podman, from its creation to its removal.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::DockerLike;
use crate::container::{Instance, Invocation, LocalImage, host, is_root, strings};
use crate::error::{Error, Result};
use crate::plan::action::Container;
use crate::process::guard::IfKilled;
use crate::process::{Launch, Tool, caller};

impl DockerLike {
    /// Creating and starting are two calls, so that a container is never being made after the
    /// process that would remove it has given up. Gives the call that starts it.
    pub(super) fn create_with(
        &self,
        invocation: &Invocation,
        flags: Vec<String>,
    ) -> Result<(Launch, Created)> {
        let name = format!("pipe-{}", crate::text::unique());
        let removal = strings([self.program, "rm", "--force", "--volumes", &name]);
        let mut created = Created {
            engine: self.clone(),
            _if_killed: IfKilled::run(&removal),
            removal,
            name,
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
        let interactive = invocation.stdin.as_ref().map(|_| "--interactive".to_owned());
        arguments.extend(interactive.clone());
        arguments.extend(flags);
        arguments.extend(host::folders(invocation)?.iter().flat_map(host::Mount::flags));
        // A secret goes by the client's environment, as all users can read its arguments.
        let (secret, plain): (Vec<_>, Vec<_>) =
            invocation.env.iter().partition(|(name, value)| crate::secrets::is_secret(name, value));
        for (name, value) in plain {
            arguments.extend(["--env".to_owned(), format!("{name}={value}")]);
        }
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
        let mut start = strings([self.program, "start", "--attach"]);
        start.extend(interactive.into_iter().chain([created.name.clone()]));
        Ok((Launch { stdin: (&invocation.stdin).into(), ..Launch::plain(start) }, created))
    }

    /// `owner` is a user of the image.
    fn chown(&self, owner: &str, image: &LocalImage, folder: &Path) -> Result<()> {
        let words = strings(["chown", "-hR", "--", owner, &folder.to_string_lossy()]);
        if caller().0 == 0 && owner.chars().all(|it| it.is_ascii_digit() || it == ':') {
            return Tool::new("chown", &words[1..]).despite_signals().read().map(drop);
        }
        let container = Container::default();
        let invocation =
            Invocation { folder: Some(folder), ..Invocation::plain(&container, image, words) };
        let (launch, _created) =
            self.create_with(&invocation, strings(["--user", "0:0", "--network=none"]))?;
        self.tool(&launch.words[1..]).despite_signals().read().map(drop)
    }
}

pub(super) struct Created {
    engine: DockerLike,
    pub name: String,
    removal: Vec<String>,
    /// The folder in which another user has been at work, and an image to run `chown` in.
    hand_back: Option<(LocalImage, std::path::PathBuf)>,
    is_removed: AtomicBool,
    _if_killed: IfKilled,
}

impl Instance for Created {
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
    pub fn confirm_success(&self) -> Result<()> {
        let format = "{{.State.Running}} {{.State.ExitCode}}";
        let inspect = strings(["container", "inspect", "--format", format, &self.name]);
        match self.engine.tool(&inspect).read()?.split_once(' ') {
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
            let (uid, gid) = if self.engine.is_rootless { (0, 0) } else { caller() };
            // If this fails, what next reads or removes the files says so.
            let _ = self.engine.chown(&format!("{uid}:{gid}"), image, folder);
        }
    }
}
