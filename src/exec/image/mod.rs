//! Gets each container's image ready: pulled, set up, and known to have the step's tools.

pub mod bundled;

use std::sync::{Arc, OnceLock};

use super::Engine;
use super::command::{BASH, environment};
use super::progress::notice::Notice;
use super::progress::task::Task;
use super::resolver::Resolver;
use crate::container::{self, Invocation, LocalImage, Runtime};
use crate::error::{Context, Error, Exit, Result};
use crate::model::{self, Event};
use crate::plan::Plan;
use crate::plan::action::{CommandLine, Container};
use crate::process::Log;
use crate::record::Recorder;
use crate::store::redirects;
use crate::template::software::InImage;
use crate::text;

/// For an image without bash, the nearest that its `sh` comes to a recipe's rules.
const SHELLS: [&[&str]; 3] = [&BASH, &["sh", "-euo", "pipefail", "-c"], &["sh", "-eu", "-c"]];

pub struct Prepared {
    pub image: LocalImage,
    name: String,
    /// Its position in `SHELLS`.
    shell: OnceLock<Result<Option<usize>>>,
}

impl Prepared {
    fn new(image: LocalImage, name: &str) -> Prepared {
        Prepared { image, name: name.to_owned(), shell: OnceLock::new() }
    }

    /// The words that run a command in this image.
    pub fn words(&self, command: &CommandLine, runtime: &dyn Runtime) -> Result<Vec<String>> {
        let with = |shell: usize, script: &str| {
            SHELLS[shell].iter().chain([&script]).map(|word| word.to_string()).collect()
        };
        let script = match command {
            CommandLine::Words(words) => return Ok(words.clone()),
            CommandLine::Script(script) => script,
        };
        let find = || {
            for shell in 0..SHELLS.len() {
                if container::probe(runtime, &self.image, Vec::new(), with(shell, ":"))?.is_some() {
                    return Ok(Some(shell));
                }
            }
            Ok(None)
        };
        // Without pipefail, a failure inside a pipeline would pass.
        let has_pipe = script.replace("||", "").contains('|');
        match (self.shell.get_or_init(find).clone()?, command.plain_words()) {
            (Some(shell), _) if shell < 2 || !has_pipe => Ok(with(shell, script)),
            (_, Some(words)) => Ok(words),
            _ => Err(Error::lacking(format!(
                "the image {} has no shell that can run this command",
                self.name
            ))
            .help("write the command as a list, or use an image with bash")),
        }
    }
}

/// The container with only what decides its image.
fn essence(container: &Container) -> Container {
    let Container { image, pinned, setup, env, network, .. } = container.clone();
    let base = Container { image, pinned, ..Container::default() };
    if setup.is_some() { Container { setup, env, network, ..base } } else { base }
}

/// What to look for or pull: the image of the run that is replayed, else the pin, else the name.
fn wanted(resolver: &Resolver, container: &Container) -> Result<String> {
    let earlier = resolver.replay.images.iter().find(|image| image.name == container.image);
    if let Some(earlier) = earlier
        && earlier.id.starts_with("sha256:")
        && resolver.runtime()?.find(&earlier.id, &resolver.store)?.is_some()
    {
        return Ok(earlier.id.clone());
    }
    let pinned = earlier.and_then(|image| image.digest.clone()).or(container.pinned.clone());
    let own =
        pinned.filter(|_| !container.image.starts_with('/')).unwrap_or(container.image.clone());
    match redirects::redirect_image(&resolver.store.redirects, &own) {
        Some(at_mirror) if resolver.runtime()?.find(&own, &resolver.store)?.is_none() => {
            Ok(at_mirror)
        }
        _ => Ok(own),
    }
}

/// The image that a container would start from, if it is here and needs no more work.
pub fn find_ready(resolver: &Resolver, container: &Container) -> Result<Option<LocalImage>> {
    let runtime = resolver.runtime()?;
    match (runtime.find(&wanted(resolver, container)?, &resolver.store)?, &container.setup) {
        (Some(base), Some(setup)) => {
            runtime.find_set_up(&container::setup_key(&base, container, setup), &resolver.store)
        }
        (base, _) => Ok(base),
    }
}

impl Engine<'_> {
    /// Makes every image of a plan ready, before any of its steps runs.
    pub fn prepare_images(&self, plan: &Plan, recorder: &Recorder) -> Result<()> {
        let mut checked = std::collections::HashSet::new();
        let is_packed =
            |node| matches!(self.resolver.packed_build(plan, node), crate::bundle::Offer::Fits(..));
        let nodes = plan.graph.node_indices().filter(|node| !is_packed(*node));
        for job in nodes.filter_map(|node| plan.graph[node].action.job()) {
            let Some(container) = &job.container else { continue };
            bundled::adopt(self, plan, container, recorder)?;
            let (image, runtime) = (prepared(self, container, recorder)?, self.resolver.runtime()?);
            for command in job.commands.iter().chain(&job.prepare).chain(&job.cleanup) {
                image.words(command, runtime)?;
            }
            let mut tools = job.installed_tools.clone();
            tools.retain(|tool| checked.insert((image.image.id.clone(), tool.clone())));
            if tools.is_empty() {
                continue;
            }
            let mut env = environment::in_container(&container.env, Some(job), false);
            env.retain(|(name, _)| name == "PATH");
            let script = r#"for tool; do command -v "$tool" >/dev/null || echo "$tool"; done"#;
            let words =
                ["sh", "-c", script, "sh"].map(String::from).into_iter().chain(tools).collect();
            let absent = container::probe(runtime, &image.image, env, words)?.unwrap_or_default();
            let lacking =
                |tool| Error::lacking(format!("the image {} has no `{tool}`", image.name));
            Error::gather(absent.lines().map(lacking))?;
        }
        Ok(())
    }

    /// Pulls an image, and has recipes look for their tools in it in place of this machine.
    pub fn look_in(&self, name: &str) -> Result<InImage> {
        let scratch =
            tempfile::tempdir().context(|| "cannot make a folder for a log".to_owned())?;
        let container = Container { image: name.to_owned(), ..Container::default() };
        let image = self.pull(&container, &mut Log::new(scratch.path().join("pull.log")))?;
        let runtime = self.resolver.shared_runtime()?.clone();
        Ok(Box::new(move |words| container::probe(&*runtime, &image, Vec::new(), words)))
    }

    /// The container's own image, which is pulled unless it is here.
    pub fn pull(&self, container: &Container, log: &mut Log) -> Result<LocalImage> {
        let mut image = find_or_pull(self, container, log)?;
        if redirects::redirect_image(&self.resolver.store.redirects, &container.image).is_some() {
            image.digest =
                image.digest.map(|digest| redirects::own_digest(&container.image, &digest));
        }
        Ok(image)
    }
}

pub fn prepared(
    engine: &Engine,
    container: &Container,
    recorder: &Recorder,
) -> Result<Arc<Prepared>> {
    let essence = essence(container);
    engine.images.get(essence.clone(), || {
        let hash = text::digest(serde_json::json!(essence).to_string());
        let name = format!("image.{}-{}.log", text::slug(&container.image), &hash[..8]);
        let mut log = Log::new(recorder.folder.join("logs").join(name));
        let made = pull_and_set_up(engine, &essence, &mut log).map(|(prepared, image)| {
            engine.emit(recorder, Event::Image(image));
            Arc::new(prepared)
        });
        made.map_err(|error| {
            if log.is_empty() || matches!(error.exit, Exit::Signal(_)) {
                return error;
            }
            let label = &container.image;
            engine.observer.notice(Notice::failed(label, &error, vec![log.path]));
            Error::new(error.exit, format!("the image {label} is not ready, so nothing ran"))
        })
    })
}

fn pull_and_set_up(
    engine: &Engine,
    container: &Container,
    log: &mut Log,
) -> Result<(Prepared, model::Image)> {
    let name = &container.image;
    let base = engine.pull(container, log)?;
    if let Some(pin) =
        container.pinned.as_ref().filter(|pin| !pin.contains('@') && **pin != base.id)
    {
        let message = format!("the image {name} is pinned to {pin}, but here it is {}", base.id);
        return Err(Error::lacking(message));
    }
    let image = match &container.setup {
        Some(setup) => set_up(engine, container, &base, setup, log)?,
        None => base.clone(),
    };
    let noted = model::Image {
        name: name.clone(),
        runtime: engine.resolver.runtime()?.kind().name().to_owned(),
        id: base.id,
        digest: base.digest,
        setup_id: container.setup.as_ref().map(|_| image.id.clone()),
    };
    Ok((Prepared::new(image, name), noted))
}

fn set_up(
    engine: &Engine,
    container: &Container,
    base: &LocalImage,
    setup: &CommandLine,
    log: &mut Log,
) -> Result<LocalImage> {
    let Resolver { store, options, .. } = &engine.resolver;
    let (runtime, name) = (engine.resolver.runtime()?, &container.image);
    let key = container::setup_key(base, container, setup);
    let find = || Ok(runtime.find_set_up(&key, store)?.filter(|_| !options.rebuild));
    if let Some(image) = find()? {
        engine.observer.notice(Notice::Cached { label: format!("{name} setup") });
        return Ok(image);
    }
    Task::start(engine, name, "setting up").make_once(&[&key.id], "set up", find, |task| {
        let words = Prepared::new(base.clone(), name).words(setup, runtime)?;
        let env = environment::in_container(&container.env, None, false);
        let invocation = Invocation { env, ..Invocation::plain(container, base, words) };
        let made = runtime.set_up(&invocation, &key, store, &mut |launch| task.run(&launch, log));
        made.map_err(|error| error.during("its setup failed"))?;
        let image = runtime.find_set_up(&key, store)?;
        image.ok_or_else(|| Error::failed("the image that setup made is gone"))
    })
}

fn find_or_pull(engine: &Engine, container: &Container, log: &mut Log) -> Result<LocalImage> {
    let resolver = &engine.resolver;
    let (runtime, wanted) = (resolver.runtime()?, wanted(resolver, container)?);
    let find = || runtime.find(&wanted, &resolver.store);
    let lacking = |why: &str| Error::lacking(format!("the image {wanted} {why}"));
    if let Some(image) = find()? {
        return Ok(image);
    } else if resolver.options.offline {
        return Err(lacking("is not on this machine, and --offline forbids a pull"));
    } else if wanted.starts_with("sha256:") {
        return Err(lacking("is not on this machine, and an ID cannot be pulled"));
    }
    let key = container::pulled_key(&wanted);
    Task::start(engine, &container.image, "pulling").make_once(&[&key.id], "pulled", find, |task| {
        let pulled = runtime.pull(&wanted, &resolver.store, &mut |launch| task.run(&launch, log));
        pulled.map_err(|error| {
            let exit = if error.exit == Exit::Failed { Exit::Lacking } else { error.exit };
            error.during(format!("cannot pull {wanted}")).with_exit(exit)
        })?;
        find()?.ok_or_else(|| lacking("was pulled, but the runtime cannot find it"))
    })
}
