//! Fills in a step's templates for one point, which gives its action.

use std::path::PathBuf;
use std::time::Duration;

use super::action::{Across, Action, Build, Checkout, Download, Job, Run};
use super::job::{job, outside_steps};
use super::{Context, Selection};
use crate::error::{Error, Result};
use crate::files::{inner_path, normalize};
use crate::model::GPU_VARIABLES;
use crate::recipe::setting::{Optional, PerGpu, Setting};
use crate::recipe::{Recipe, Step, Verb};
use crate::secrets;
use crate::template::{self, Ref, Scope, Value};

pub(super) fn action(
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
                return Err(Error::usage("a SHA-256 must have 64 hex digits").at(setting.place()));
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
pub(super) fn not_an_option(setting: &Setting<String>, scope: Scope) -> Result<String> {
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
