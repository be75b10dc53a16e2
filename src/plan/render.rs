//! Fills in a step's templates for one point, which gives its action.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::action::{Across, Action, Build, Checkout, CommandLine, Download, Job, Run};
use super::job::{complete, job, not_an_option, outside_steps, with_cmake, with_make};
use super::{Context, Selection};
use crate::error::{Error, Result};
use crate::files::{inner_path, normalize};
use crate::model::GPU_VARIABLES;
use crate::recipe::keys::{CloneKeys, DownloadKeys, JobKeys, RunKeys};
use crate::recipe::setting::{Command, Nodes, Optional, PerGpu, Setting};
use crate::recipe::{Builder, Recipe, Step, Verb};
use crate::secrets;
use crate::template::{self, Ref, Scope, Value};

pub(super) fn action(
    step: &Step,
    scope: Scope,
    selection: &Selection,
    context: &Context,
) -> Result<Action> {
    let recipe = &context.recipe;
    let folder = recipe.locate(&step.folder);
    let job = |keys: &JobKeys, tool| job(keys, tool, scope, selection, context);
    let job_with = |keys, command, cleanup: &Option<Command>| {
        let commands = vec![CommandLine::render(command, scope)?];
        let cleanup = cleanup.as_ref().map(|command| CommandLine::render(command, scope));
        Ok::<_, Error>(Job { commands, cleanup: cleanup.transpose()?, ..job(keys, None)? })
    };
    Ok(match &step.verb {
        Verb::Clone(keys) => Action::Clone(Box::new(checkout(keys, recipe, &folder, scope)?)),
        Verb::Files(keys) => Action::Files(step.folder.join(keys.files.get(scope)?)),
        Verb::Download(keys) => Action::Download(Box::new(download(keys, &folder, scope)?)),
        Verb::Build(builder, keys, job_keys) => {
            let job = match builder {
                Builder::Cmake(own) => with_cmake(job(job_keys, Some("cmake"))?, own, scope)?,
                Builder::Make(own) => with_make(job(job_keys, Some("make"))?, own, scope)?,
                Builder::Script(own) => job_with(job_keys, &own.build, &None)?,
            };
            let outputs = keys.outputs.get_or(scope, Vec::new())?;
            let inputs = outside_steps(&keys.inputs, scope)?;
            Action::Build(Box::new(Build {
                job: complete(job),
                outputs: outputs.iter().map(|path| inner_path(path)).collect::<Result<_>>()?,
                inputs: inputs.iter().map(|path| normalize(&folder.join(path))).collect(),
                is_portable: keys.portable.get_or(scope, false)?,
                unplanned: None,
                is_parallel: !matches!(builder, Builder::Script(_))
                    || recipe.uses_of(step).any(|used| used.target == Ref::Jobs),
            }))
        }
        Verb::Run(keys, job_keys) => {
            let prepare = keys.prepare.as_ref().map(|command| CommandLine::render(command, scope));
            let job = job_with(job_keys, &keys.run, &keys.cleanup)?;
            let job = complete(Job { prepare: prepare.transpose()?, ..job });
            Action::Run(Box::new(run(job, step, keys, scope, selection)?))
        }
        Verb::Serve(keys, job_keys) => {
            Action::Serve(Box::new(complete(job_with(job_keys, &keys.serve, &keys.cleanup)?)))
        }
        Verb::Extract(_) | Verb::Derive(_) => unreachable!("a table is no node"),
    })
}

fn checkout(keys: &CloneKeys, recipe: &Recipe, folder: &Path, scope: Scope) -> Result<Checkout> {
    let url = not_an_option(&keys.clone, scope)?;
    let revision = match &keys.checkout {
        Some(setting) => not_an_option(setting, scope)?,
        None => "HEAD".to_owned(),
    };
    secrets::learn("", &url);
    let pin_name = format!("{} {revision}", secrets::without_credentials(&url));
    let pinned = recipe.pins.git.get(&pin_name).cloned();
    let is_remote = url.split('/').next().is_some_and(|start| start.contains(':'));
    let url = if is_remote { url } else { normalize(&folder.join(url)).display().to_string() };
    let submodules = keys.submodules.get_or(scope, true)?;
    let checkout = Checkout { url, revision, pinned, submodules, pin_name };
    if checkout.pinned.as_ref().is_some_and(|pin| checkout.commit() != Some(pin.to_lowercase())) {
        let name = checkout.pin_name;
        return Err(Error::usage(format!("the pin of `{name}` is not a full commit hash")));
    }
    Ok(checkout)
}

fn download(keys: &DownloadKeys, folder: &Path, scope: Scope) -> Result<Download> {
    let url = not_an_option(&keys.download, scope)?;
    let mut sha256 = String::new();
    if let Some(setting) = &keys.sha256 {
        sha256 = not_an_option(setting, scope)?.to_lowercase();
        if sha256.len() != 64 || !sha256.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Error::usage("a SHA-256 must have 64 hex digits").at(setting.place()));
        }
    }
    secrets::learn("", &url);
    let is_remote = url.contains("://");
    let url = if is_remote { url } else { normalize(&folder.join(url)).display().to_string() };
    Ok(Download { url, sha256 })
}

fn run(
    mut job: Job,
    step: &Step,
    keys: &Arc<RunKeys>,
    scope: Scope,
    selection: &Selection,
) -> Result<Run> {
    let at_least_one = |setting: &Option<Setting<u32>>| match (setting.get_or(scope, 1)?, setting) {
        (0, Some(setting)) => Err(Error::usage("this must be at least 1")
            .help("`when` leaves a step out")
            .at(setting.place())),
        (count, _) => Ok(count),
    };
    let per_gpu = keys.per_gpu.get_or(scope, PerGpu::Off)?;
    let mut together = keys.together.get(scope)?.flatten();
    if let (Some(name), Some(setting)) = (&together, &keys.together)
        && !step.has_variable(name)
    {
        return Err(
            Error::unknown("sweep variable", name, step.variable_names()).at(setting.place())
        );
    }
    let mut device = None;
    if per_gpu != PerGpu::Off {
        together = (per_gpu == PerGpu::Together).then(|| GPU_VARIABLES[0].to_owned()).or(together);
        device = scope(&Ref::Name(GPU_VARIABLES[0].to_owned()))?.as_usize();
        job.env.extend(show_only(device, scope)?);
    }
    let across = match keys.nodes.get(scope)? {
        Some(nodes) => Some(Across {
            hosts: template::words(&scope(&Ref::Name("hosts".into()))?)?,
            tasks_per_node: at_least_one(&keys.tasks_per_node)?,
            is_mpi: keys.mpi.unwrap_or(true),
            grouping: if let Nodes::Chosen(grouping) = nodes { Some(grouping) } else { None },
        }),
        None => None,
    };
    // Tasks reach one another through the host's network and its shared memory.
    if let (Some(_), Some(container)) = (&across, &mut job.container) {
        container.network.get_or_insert_with(|| "host".to_owned());
        container.ipc.get_or_insert_with(|| "host".to_owned());
    }
    let gpus = match (device, keys.gpus.get(scope)?) {
        (Some(device), _) => Some(vec![device]),
        (None, Some(count)) => Some(gpu_indices(scope)?.into_iter().take(count as usize).collect()),
        (None, None) => None,
    };
    let mut libraries = Vec::new();
    for (name, setting) in &keys.libraries {
        let folder = Some(setting.get(scope)?).filter(|folder| !folder.is_empty());
        libraries.push((name.text.clone(), folder.map(PathBuf::from)));
    }
    Ok(Run {
        keys: keys.clone(),
        job,
        gpus,
        libraries,
        repeat: selection.repeat.map_or_else(|| at_least_one(&keys.repeat), Ok)?,
        duration: selection.duration.or(keys.duration.get(scope)?).filter(|time| !time.is_zero()),
        warmup: keys.warmup.get_or(scope, 0)?,
        retries: keys.retries.get_or(scope, 0)?,
        pause: keys.pause.get_or(scope, Duration::ZERO)?,
        is_exclusive: keys.exclusive.get_or(scope, true)?,
        together,
        device,
        across,
    })
}

/// The visible GPUs, in the order in which a program numbers them.
pub(super) fn gpus(scope: Scope) -> Result<Vec<Value>> {
    Ok(template::items(&scope(&Ref::Fact("gpu.devices".to_owned()))?).unwrap_or_default())
}

pub(super) fn gpu_indices(scope: Scope) -> Result<Vec<usize>> {
    Ok(gpus(scope)?.iter().filter_map(|gpu| gpu.get_attr("index").ok()?.as_usize()).collect())
}

/// The variables that hide all GPUs but one.
fn show_only(index: Option<usize>, scope: Scope) -> Result<Vec<(String, Option<String>)>> {
    let is_it = |gpu: &Value| gpu.get_attr("index").is_ok_and(|found| found.as_usize() == index);
    let device = gpus(scope)?.into_iter().find(is_it);
    // CUDA may number GPUs in another order than nvidia-smi, but a UUID is the same to both. The
    // partitions of one AMD GPU can share theirs.
    let uuid = device.and_then(|device| Some(device.get_attr("uuid").ok()?.as_str()?.to_owned()));
    let index = index.map(|index| index.to_string());
    let variables = match scope(&Ref::Fact("gpu.vendor".to_owned()))?.as_str() {
        Some("amd") => vec![
            ("ROCR_VISIBLE_DEVICES", index),
            ("HIP_VISIBLE_DEVICES", None),
            ("CUDA_VISIBLE_DEVICES", None),
        ],
        _ => vec![("CUDA_VISIBLE_DEVICES", uuid.or(index))],
    };
    Ok(variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}
