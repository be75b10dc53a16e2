//! What one point of a step does, with every template filled in.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use super::{Context, Selection};
use crate::error::{Error, Result};
use crate::files::{inner_path, normalize};
use crate::machine::gpu::Vendor;
use crate::recipe::setting::{Command, Dynamic, Name, Optional, PerGpu, Setting};
use crate::recipe::syntax::{self, Variables};
use crate::recipe::{Recipe, Step, Verb};
use crate::secrets;
use crate::table::GPU_VARIABLES;
use crate::template::{self, Ref, Scope, Value, shell};

pub enum Action {
    Clone(Box<Checkout>),
    /// The path as written, from the recipe's folder.
    Files(PathBuf),
    Download(Box<Download>),
    Build(Box<Build>),
    Run(Box<Run>),
    Serve(Box<Job>),
}

#[derive(Clone)]
pub struct Checkout {
    pub url: String,
    pub revision: String,
    /// The commit from `[pins]`.
    pub pinned: Option<String>,
    pub submodules: bool,
    /// The key of this checkout in `[pins.git]`.
    pub pin_name: String,
}

pub struct Download {
    pub url: String,
    pub sha256: String,
}

#[derive(Default)]
pub struct Build {
    pub job: Job,
    pub outputs: Vec<PathBuf>,
    /// Those that lie outside the folders of other steps, which the key covers anyway.
    pub inputs: Vec<PathBuf>,
    /// It can use several of the jobs that `-j` allows.
    pub is_parallel: bool,
    pub is_portable: bool,
    /// Why its commands cannot be worked out on this machine. Only a bundle's copy can serve then.
    pub unplanned: Option<Error>,
}

pub struct Run {
    pub job: Job,
    pub repeat: u32,
    /// It repeats until its executions and pauses have lasted this long.
    pub duration: Option<Duration>,
    pub warmup: u32,
    pub retries: u32,
    pub pause: Duration,
    pub is_exclusive: bool,
    /// The variable whose points run at once.
    pub together: Option<String>,
    /// The one GPU that it sees, by index.
    pub device: Option<usize>,
    /// The GPUs that it measures, by index, if the recipe says which.
    pub gpus: Option<Vec<usize>>,
    /// Shared libraries by name, each with the folder that it must come from, if any.
    pub libraries: Vec<(String, Option<PathBuf>)>,
    pub across: Option<Across>,
}

/// Where the tasks of a step with `nodes` start.
pub struct Across {
    pub hosts: Vec<String>,
    pub tasks_per_node: u32,
    pub is_mpi: bool,
}

impl Across {
    pub fn task_count(&self) -> usize {
        self.hosts.len() * self.tasks_per_node as usize
    }
}

/// Commands and all that surrounds them.
#[derive(Default)]
pub struct Job {
    pub commands: Vec<CommandLine>,
    /// Without a value, the variable is unset.
    pub env: Vec<(String, Option<String>)>,
    pub pass_env: Vec<String>,
    pub stdin: Option<String>,
    pub timeout: Option<Duration>,
    pub container: Option<Box<Container>>,
    pub workdir: PathBuf,
    pub write: Vec<(PathBuf, String)>,
    pub tools: Vec<String>,
    /// Those of `tools` that can be looked for before any step has a folder.
    pub installed_tools: Vec<String>,
    pub cleanup: Option<CommandLine>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum CommandLine {
    Words(Vec<String>),
    Script(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Container {
    pub image: String,
    /// The digest or ID from `[pins]`.
    pub pinned: Option<String>,
    /// Whose GPUs it is given.
    pub gpus: Option<Vendor>,
    pub setup: Option<CommandLine>,
    pub ipc: Option<String>,
    pub network: Option<String>,
    pub privileged: bool,
    pub devices: Vec<String>,
    pub group_add: Vec<String>,
    pub cap_add: Vec<String>,
    pub security_opt: Vec<String>,
    pub mounts: Vec<String>,
    pub env: Vec<(String, Option<String>)>,
    pub user: Option<String>,
    pub args: Vec<String>,
}

impl fmt::Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            CommandLine::Words(words) => f.write_str(&shell::join(words)),
            CommandLine::Script(script) => f.write_str(script.trim()),
        }
    }
}

impl CommandLine {
    pub fn render(command: &Command, scope: Scope) -> Result<CommandLine> {
        let line = match &*command.0 {
            Dynamic::One(template) => CommandLine::Script(template.script(scope)?),
            list => {
                let words = <Vec<String> as crate::recipe::setting::FromValue>::from_value(
                    &list.value(scope)?,
                );
                CommandLine::Words(words.map_err(|error| error.at(list.place()))?)
            }
        };
        let fault = match &line {
            CommandLine::Words(words) if words.first().is_none_or(String::is_empty) => "is empty",
            CommandLine::Script(script) if script.trim().is_empty() => "is empty",
            CommandLine::Words(words) if words.iter().any(|word| word.contains('\0')) => {
                "holds a NUL character"
            }
            CommandLine::Script(script) if script.contains('\0') => "holds a NUL character",
            _ => return Ok(line),
        };
        Err(Error::usage(format!("the command {fault}")).at(command.0.place()))
    }

    /// The words of a command that needs no shell.
    pub fn plain_words(&self) -> Option<Vec<String>> {
        match self {
            CommandLine::Words(words) => Some(words.clone()),
            CommandLine::Script(script) => shell::plain_words(script),
        }
    }
}

impl Action {
    pub fn job(&self) -> Option<&Job> {
        match self {
            Action::Build(build) => Some(&build.job),
            Action::Run(run) => Some(&run.job),
            Action::Serve(job) => Some(job),
            _ => None,
        }
    }
}

impl Run {
    /// Whether the step's processes descend from `pipe`, which can then tell what they used.
    pub fn has_own_processes(&self) -> bool {
        self.job.container.is_none() && self.across.is_none()
    }
}

impl Checkout {
    /// The commit, if it is known without asking the repository.
    pub fn commit(&self) -> Option<String> {
        let is_hash = |text: &&String| {
            matches!(text.len(), 40 | 64) && text.bytes().all(|b| b.is_ascii_hexdigit())
        };
        self.pinned.iter().chain([&self.revision]).find(is_hash).map(|hash| hash.to_lowercase())
    }
}

/// The same scope with every step's folder in another place. A value that comes out the same in both
/// is known before any step has run.
fn with_other_folders<'a>(scope: Scope<'a>) -> impl Fn(&Ref) -> Result<Value> + 'a {
    move |target| match target {
        Ref::StepDir(_) => Ok("/elsewhere".into()),
        _ => scope(target),
    }
}

/// The words of a setting that do not depend on the folder of any step.
fn outside_steps(setting: &Option<syntax::Words>, scope: Scope) -> Result<Vec<String>> {
    let mut words = setting.get_or(scope, Vec::new())?;
    let moved = setting.get_or(&with_other_folders(scope), Vec::new())?;
    words.retain(|word| moved.contains(word));
    Ok(words)
}

/// Whether the PATH that these tables give leads into the folder of a step.
fn path_leads_into_steps(tables: &[Option<&Variables>], scope: Scope) -> Result<bool> {
    let Some(path) = tables.iter().flatten().rev().find_map(|table| table.get("PATH")) else {
        return Ok(false);
    };
    Ok(path.get(scope)? != path.get(&with_other_folders(scope))?)
}

pub(super) fn render(
    recipe: &Recipe,
    step: &Step,
    scope: Scope,
    selection: &Selection,
    context: &Context,
) -> Result<Action> {
    let folder = recipe.locate(&step.folder);
    let operand = |setting: &Option<Setting<String>>, default: &str| match setting {
        Some(setting) => not_an_option(setting, scope),
        None => Ok(default.to_owned()),
    };
    Ok(match step.verb {
        Verb::Clone => {
            let (url, revision) = (operand(&step.clone, "")?, operand(&step.checkout, "HEAD")?);
            secrets::learn("", &url);
            let pin_name = format!("{} {revision}", secrets::without_credentials(&url));
            let pinned = recipe.pins.git.get(&pin_name).cloned();
            let is_remote = url.split('/').next().is_some_and(|start| start.contains(':'));
            let url =
                if is_remote { url } else { normalize(&folder.join(url)).display().to_string() };
            let submodules = step.submodules.get_or(scope, true)?;
            let checkout = Checkout { url, revision, pinned, submodules, pin_name };
            if checkout
                .pinned
                .as_ref()
                .is_some_and(|pin| checkout.commit() != Some(pin.to_lowercase()))
            {
                return Err(Error::usage(format!(
                    "the pin of `{}` is not a full commit hash",
                    checkout.pin_name
                )));
            }
            Action::Clone(Box::new(checkout))
        }
        Verb::Files => Action::Files(step.folder.join(step.files.get_or(scope, String::new())?)),
        Verb::Download => {
            let (url, sha256) =
                (operand(&step.download, "")?, operand(&step.sha256, "")?.to_lowercase());
            if let Some(setting) = &step.sha256
                && (sha256.len() != 64 || !sha256.bytes().all(|byte| byte.is_ascii_hexdigit()))
            {
                return Err(Error::usage("a SHA-256 is 64 hex digits").at(setting.place()));
            }
            secrets::learn("", &url);
            let url = if url.contains("://") {
                url
            } else {
                normalize(&folder.join(url)).display().to_string()
            };
            Action::Download(Box::new(Download { url, sha256 }))
        }
        Verb::Cmake | Verb::Make | Verb::Build => {
            let outputs =
                step.outputs.get_or(scope, Vec::new())?.into_iter().map(|path| inner_path(&path));
            let inputs = outside_steps(&step.inputs, scope)?
                .into_iter()
                .map(|path| normalize(&folder.join(path)));
            Action::Build(Box::new(Build {
                job: job(recipe, step, scope, selection, context)?,
                outputs: outputs.collect::<Result<_>>()?,
                inputs: inputs.collect(),
                is_portable: step.portable.get_or(scope, false)?,
                unplanned: None,
                is_parallel: step.verb != Verb::Build
                    || recipe.uses_of(step).any(|used| used.target == Ref::Jobs),
            }))
        }
        Verb::Run => Action::Run(Box::new(run(
            job(recipe, step, scope, selection, context)?,
            step,
            scope,
            selection,
        )?)),
        Verb::Serve => Action::Serve(Box::new(job(recipe, step, scope, selection, context)?)),
        Verb::Extract => unreachable!("a table is no node"),
    })
}

/// Text that will stand where a program also takes options.
fn not_an_option(setting: &Setting<String>, scope: Scope) -> Result<String> {
    let text = setting.get(scope)?;
    let fault = match text.chars().next() {
        None => "this is empty".to_owned(),
        Some('-') => format!("`{text}` starts with `-`, like an option"),
        _ if text.contains(char::is_control) => "this holds a control character".to_owned(),
        _ => return Ok(text),
    };
    Err(Error::usage(fault).at(setting.place()))
}

fn run(mut job: Job, step: &Step, scope: Scope, selection: &Selection) -> Result<Run> {
    let at_least_one = |setting: &Option<Setting<u32>>| match (setting.get_or(scope, 1)?, setting) {
        (0, Some(setting)) => Err(Error::usage("this must be at least 1")
            .help("`when` leaves a step out")
            .at(setting.place())),
        (count, _) => Ok(count),
    };
    let per_gpu = step.per_gpu.get_or(scope, PerGpu::Off)?;
    let mut together = step.together.get(scope)?.flatten();
    if let (Some(name), Some(setting)) = (&together, &step.together)
        && !step.variables.iter().flatten().any(|variable| variable == name)
    {
        return Err(Error::unknown("sweep variable", name, step.variables.iter().flatten())
            .at(setting.place()));
    }
    let mut device = None;
    if per_gpu != PerGpu::Off {
        together = (per_gpu == PerGpu::Together).then(|| GPU_VARIABLES[0].to_owned()).or(together);
        device = scope(&Ref::Name(GPU_VARIABLES[0].to_owned()))?.as_usize();
        job.env.extend(show_only(device, scope)?);
    }
    let across = match step.nodes {
        Some(_) => Some(Across {
            hosts: template::words(&scope(&Ref::Name("hosts".into()))?)?,
            tasks_per_node: at_least_one(&step.tasks_per_node)?,
            is_mpi: step.mpi.unwrap_or(true),
        }),
        None => None,
    };
    // Tasks reach one another through the host's network and its shared memory.
    if let (Some(_), Some(container)) = (&across, &mut job.container) {
        container.network.get_or_insert_with(|| "host".to_owned());
        container.ipc.get_or_insert_with(|| "host".to_owned());
    }
    let gpus = match (device, step.gpus.get(scope)?) {
        (Some(device), _) => Some(vec![device]),
        (None, Some(count)) => Some(gpu_indices(scope)?.into_iter().take(count as usize).collect()),
        (None, None) => None,
    };
    let mut libraries = Vec::new();
    for (name, setting) in &step.libraries {
        let folder = Some(setting.get(scope)?).filter(|folder| !folder.is_empty());
        libraries.push((name.text.clone(), folder.map(PathBuf::from)));
    }
    Ok(Run {
        job,
        gpus,
        libraries,
        repeat: selection.repeat.map_or_else(|| at_least_one(&step.repeat), Ok)?,
        duration: selection.duration.or(step.duration.get(scope)?).filter(|time| !time.is_zero()),
        warmup: step.warmup.get_or(scope, 0)?,
        retries: step.retries.get_or(scope, 0)?,
        pause: step.pause.get_or(scope, Duration::ZERO)?,
        is_exclusive: step.exclusive.get_or(scope, true)?,
        together,
        device,
        across,
    })
}

/// The visible GPUs, in the order in which a program numbers them.
pub(super) fn gpu_indices(scope: Scope) -> Result<Vec<usize>> {
    let devices = template::items(&scope(&Ref::Fact("gpu.devices".to_owned()))?);
    let index = |device: Value| device.get_attr("index").ok()?.as_usize();
    Ok(devices.unwrap_or_default().into_iter().filter_map(index).collect())
}

/// The variables that hide all GPUs but one.
fn show_only(index: Option<usize>, scope: Scope) -> Result<Vec<(String, Option<String>)>> {
    let fact = |name: &str| scope(&Ref::Fact(name.to_owned()));
    let mut devices = template::items(&fact("gpu.devices")?).unwrap_or_default().into_iter();
    let device = devices
        .find(|device| device.get_attr("index").is_ok_and(|found| found.as_usize() == index));
    // CUDA may number GPUs in another order than nvidia-smi, but a UUID is the same to both. The
    // partitions of one AMD GPU can share theirs.
    let uuid = device.and_then(|device| Some(device.get_attr("uuid").ok()?.as_str()?.to_owned()));
    let index = index.map(|index| index.to_string());
    let variables = match fact("gpu.vendor")?.as_str() {
        Some("amd") => vec![
            ("ROCR_VISIBLE_DEVICES", index),
            ("HIP_VISIBLE_DEVICES", None),
            ("CUDA_VISIBLE_DEVICES", None),
        ],
        _ => vec![("CUDA_VISIBLE_DEVICES", uuid.or(index))],
    };
    Ok(variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

/// Adds variables, in place of any of the same names.
fn add_variables<'a>(
    all: &mut Vec<(String, Option<String>)>,
    settings: impl IntoIterator<Item = (&'a Name, &'a Setting<Option<String>>)>,
    scope: Scope,
) -> Result<()> {
    for (name, setting) in settings {
        let value = setting.get(scope)?;
        if value.as_ref().is_some_and(|value| value.contains('\0')) {
            return Err(Error::usage("a variable cannot hold a NUL character").at(setting.place()));
        }
        secrets::learn(name, value.as_deref().unwrap_or_default());
        all.retain(|(other, _)| *other != name.text);
        all.push((name.text.clone(), value));
    }
    Ok(())
}

/// The recipe's `[env]`, then that of each of its suites, then the step's own.
fn environment(
    step: &Step,
    scope: Scope,
    context: &Context,
) -> Result<Vec<(String, Option<String>)>> {
    let mut all = Vec::new();
    add_variables(&mut all, &context.recipe.env.inner, scope)?;
    for suite in context.suites() {
        // What uses the suite's own steps, or their sweeps, is for those alone.
        let is_general = |used: &&template::Use| match &used.target {
            Ref::StepDir(_) | Ref::StepCommit(_) => false,
            Ref::Name(name) => suite.recipe.params.contains_key(name.as_str()),
            _ => true,
        };
        let general =
            suite.recipe.env.iter().filter(|(_, setting)| setting.0.uses().iter().all(is_general));
        add_variables(&mut all, general, &|target| suite.look_up(target))?;
    }
    add_variables(&mut all, &step.env, scope)?;
    Ok(all)
}

fn job(
    recipe: &Recipe,
    step: &Step,
    scope: Scope,
    selection: &Selection,
    context: &Context,
) -> Result<Job> {
    let mut workdir = inner_path(&step.workdir.get_or(scope, String::new())?)?;
    let mut verb_tools = Vec::new();
    let jobs = scope(&Ref::Jobs)?;
    let commands = match step.verb {
        Verb::Cmake => {
            verb_tools.push("cmake".to_owned());
            cmake(step, &std::mem::take(&mut workdir), &jobs.to_string(), scope)?
        }
        Verb::Make => {
            verb_tools.push("make".to_owned());
            let start = vec!["make".to_owned(), format!("-j{jobs}")];
            vec![CommandLine::Words([start, step.make.get_or(scope, Vec::new())?].concat())]
        }
        _ => {
            let command = [&step.build, &step.run, &step.serve].into_iter().flatten();
            command.map(|command| CommandLine::render(command, scope)).collect::<Result<_>>()?
        }
    };
    let container_name = step.container.get(scope)?.flatten();
    let of_container = container_name.as_deref().and_then(|name| recipe.containers.get(name));
    let env_tables = [of_container.map(|it| &it.env), Some(&recipe.env.inner), Some(&step.env)];
    let mut installed_tools = Vec::new();
    if !path_leads_into_steps(&env_tables, scope)? {
        installed_tools = [outside_steps(&step.tools, scope)?, verb_tools.clone()].concat();
        installed_tools.retain(|tool| !tool.starts_with('.'));
    }
    let container = container_name.map(|name| match recipe.containers.get(name.as_str()) {
        Some(syntax) => container(recipe, syntax, scope, context).map(Box::new),
        None => Err(Error::unknown("container", &name, recipe.containers.keys())),
    });
    let container = container.or_else(|| Some(with_gpus(selection.image.as_ref()?, context)));
    let write = step.write.iter().map(|(path, text)| Ok((inner_path(path)?, text.get(scope)?)));
    Ok(Job {
        commands,
        env: environment(step, scope, context)?,
        pass_env: step.pass_env.get_or(scope, Vec::new())?,
        stdin: step.stdin.get(scope)?,
        timeout: step.timeout.get(scope)?.filter(|limit| !limit.is_zero()),
        container: container.transpose()?,
        workdir,
        write: write.collect::<Result<_>>()?,
        tools: [step.tools.get_or(scope, Vec::new())?, verb_tools].concat(),
        installed_tools,
        cleanup: step
            .cleanup
            .as_ref()
            .map(|command| CommandLine::render(command, scope))
            .transpose()?,
    })
}

fn cmake(step: &Step, source: &Path, jobs: &str, scope: Scope) -> Result<Vec<CommandLine>> {
    let words = |words: &[&str]| words.iter().map(|word| word.to_string()).collect::<Vec<_>>();
    let source = Path::new(".").join(source);
    let mut configure =
        words(&["cmake", "-S", source.to_string_lossy().trim_end_matches('/'), "-B", "build"]);
    let defines = step.cmake.iter().flatten();
    if !defines.clone().any(|(name, _)| name.split(':').next() == Some("CMAKE_BUILD_TYPE")) {
        configure.push("-DCMAKE_BUILD_TYPE=Release".to_owned());
    }
    for (name, setting) in defines {
        let value = setting.value(scope)?;
        let items = match bool::try_from(value.clone()) {
            Ok(flag) => words(&[if flag { "ON" } else { "OFF" }]),
            Err(_) => template::words(&value).map_err(|error| error.at(setting.place()))?,
        };
        configure.extend((!items.is_empty()).then(|| format!("-D{name}={}", items.join(";"))));
    }
    let mut build = words(&["cmake", "--build", "build", "--parallel", jobs]);
    let targets = step.targets.get_or(scope, Vec::new())?;
    build.extend(targets.into_iter().flat_map(|target| ["--target".to_owned(), target]));
    Ok(vec![CommandLine::Words(configure), CommandLine::Words(build)])
}

/// The container that `--image` gives.
fn with_gpus(image: &str, context: &Context) -> Result<Box<Container>> {
    let gpus = Some(gpu_vendor(context)?).filter(|vendor| *vendor != Vendor::None);
    Ok(Box::new(Container { image: image.to_owned(), gpus, ..Container::default() }))
}

fn gpu_vendor(context: &Context) -> Result<Vendor> {
    Ok(match context.facts.get("gpu.vendor")?.as_str() {
        Some("nvidia") => Vendor::Nvidia,
        Some("amd") => Vendor::Amd,
        _ => Vendor::None,
    })
}

/// Whether an image is a file or folder whose path may be relative.
pub fn is_image_path(image: &str) -> bool {
    let is_file = image.ends_with(".sif") || image.ends_with(".sqsh");
    image.starts_with('.') || is_file && !image.contains(':')
}

fn container(
    recipe: &Recipe,
    syntax: &syntax::Container,
    scope: Scope,
    context: &Context,
) -> Result<Container> {
    let image = not_an_option(&syntax.image, scope)?;
    let list = |setting: &Option<syntax::Words>| setting.get_or(scope, Vec::new());
    let text = |setting: &Option<Setting<String>>| {
        Ok::<_, Error>(setting.get(scope)?.filter(|text| !text.is_empty()))
    };
    let gpus = syntax.gpus.get_or(scope, false)?.then(|| gpu_vendor(context)).transpose()?;
    // A shared container can take its `setup` from a param, which may be empty.
    let is_blank = |command: &&Command| {
        command.0.value(scope).is_ok_and(|value| value.to_string().trim().is_empty())
    };
    let setup = syntax.setup.as_ref().filter(|command| !is_blank(command));
    let mut env = Vec::new();
    add_variables(&mut env, &syntax.env, scope)?;

    Ok(Container {
        pinned: recipe.pins.image.get(&image).cloned(),
        image: if is_image_path(&image) {
            normalize(&recipe.dir.join(image)).display().to_string()
        } else {
            image
        },
        gpus,
        setup: setup.map(|command| CommandLine::render(command, scope)).transpose()?,
        ipc: text(&syntax.ipc)?,
        network: text(&syntax.network)?,
        privileged: syntax.privileged.get_or(scope, false)?,
        devices: list(&syntax.devices)?,
        group_add: list(&syntax.group_add)?,
        cap_add: list(&syntax.cap_add)?,
        security_opt: list(&syntax.security_opt)?,
        mounts: list(&syntax.mounts)?,
        env,
        user: text(&syntax.user)?,
        args: list(&syntax.args)?,
    })
}
