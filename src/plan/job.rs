//! Fills in the commands of a build, run step or service, with their variables and container.

use std::path::Path;

use super::action::{CommandLine, Container, Job, is_image_path};
use super::{Context, Selection};
use crate::error::{Error, Result};
use crate::files::{inner_path, normalize};
use crate::machine::gpu::Vendor;
use crate::recipe::keys::{CmakeKeys, JobKeys, MakeKeys};
use crate::recipe::setting::{Command, FromValue, Name, Optional, Setting};
use crate::recipe::syntax;
use crate::secrets;
use crate::template::{self, Ref, Scope, Value, shell};

/// The same scope with every step's folder in another place. A value that comes out the same in both
/// is known before any step has run.
fn with_other_folders<'a>(scope: Scope<'a>) -> impl Fn(&Ref) -> Result<Value> + 'a {
    move |target| match target {
        Ref::StepDir(_) => Ok("/elsewhere".into()),
        _ if target.table().is_some() => Ok(template::pending("")),
        _ => scope(target),
    }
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

/// The words of a setting that do not depend on the folder of any step.
pub(super) fn outside_steps(setting: &Option<syntax::Words>, scope: Scope) -> Result<Vec<String>> {
    let mut words = setting.get_or(scope, Vec::new())?;
    let moved = setting.get_or(&with_other_folders(scope), Vec::new())?;
    words.retain(|word| moved.contains(word));
    Ok(words)
}

fn leads_into_steps<T: FromValue + PartialEq>(
    path: Option<&Setting<T>>,
    scope: Scope,
) -> Result<bool> {
    let Some(path) = path else { return Ok(false) };
    Ok(path.get(scope)? != path.get(&with_other_folders(scope))?)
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
    keys: &JobKeys,
    scope: Scope,
    context: &Context,
) -> Result<Vec<(String, Option<String>)>> {
    let mut all = Vec::new();
    add_variables(&mut all, &context.recipe.env.inner, scope)?;
    for suite in context.suites() {
        // What uses the suite's own steps, or their sweeps, is for those alone.
        let is_general = |used: &&template::Use| match &used.target {
            target if target.is_of_a_step() => false,
            Ref::Name(name) => suite.recipe.params.contains_key(name.as_str()),
            _ => true,
        };
        let general =
            suite.recipe.env.iter().filter(|(_, setting)| setting.0.uses().iter().all(is_general));
        add_variables(&mut all, general, &|target| suite.look_up(target))?;
    }
    add_variables(&mut all, &keys.env, scope)?;
    Ok(all)
}

/// All that surrounds the commands, which the verb adds. `tool` is the program that those run.
pub(super) fn job(
    keys: &JobKeys,
    tool: Option<&str>,
    scope: Scope,
    selection: &Selection,
    context: &Context,
) -> Result<Job> {
    let recipe = &context.recipe;
    let container_name = keys.container.get(scope)?.flatten();
    let of_container = container_name.as_deref().and_then(|name| recipe.containers.get(name));
    let mut tables = [&keys.env, &recipe.env].into_iter().chain(of_container.map(|it| &it.env));
    let path = tables.find_map(|table| table.get("PATH"));
    let mut installed_tools = Vec::new();
    if !(leads_into_steps(path, scope)? | leads_into_steps(keys.prepend_path.get("PATH"), scope)?) {
        installed_tools = outside_steps(&keys.tools, scope)?;
        installed_tools.retain(|tool| !tool.starts_with('.'));
        installed_tools.extend(tool.map(String::from));
    }
    let has_own_image = container_name.is_some();
    let container = container_name.map(|name| {
        let unknown = || Error::unknown("container", &name, recipe.containers.keys());
        container(of_container.ok_or_else(unknown)?, scope, context).map(Box::new)
    });
    let container = container.or_else(|| Some(with_gpus(selection.image.as_ref()?, context)));
    let write = keys.write.iter().map(|(path, text)| Ok((inner_path(path)?, text.get(scope)?)));
    let mut job = Job {
        env: environment(keys, scope, context)?,
        pass_env: keys.pass_env.get_or(scope, Vec::new())?,
        stdin: keys.stdin.get(scope)?,
        timeout: keys.timeout.get(scope)?.filter(|limit| !limit.is_zero()),
        container: container.transpose()?,
        workdir: inner_path(&keys.workdir.get_or(scope, String::new())?)?,
        write: write.collect::<Result<_>>()?,
        tools: keys.tools.get_or(scope, Vec::new())?,
        installed_tools,
        ..Job::default()
    };
    job.tools.extend(tool.map(String::from));
    with_folders_first(job, keys, has_own_image, scope)
}

/// Applies `prepend_path`. What a variable has in a container's own image is known only in there.
fn with_folders_first(
    mut job: Job,
    keys: &JobKeys,
    has_own_image: bool,
    scope: Scope,
) -> Result<Job> {
    for (name, setting) in &keys.prepend_path {
        // An empty entry would mean the working folder.
        let mut folders = setting.get(scope)?;
        folders.retain(|folder| !folder.is_empty());
        if let Some(odd) = folders.iter().find(|folder| folder.contains([':', '\0'])) {
            let message = format!("`{odd}` cannot be a folder of {name}, as `:` separates them");
            return Err(Error::usage(message).at(setting.place()));
        }
        let of_container = job.container.iter().flat_map(|container| &container.env);
        let set = job.env.iter().chain(of_container).find(|(other, _)| *other == name.text);
        let rest = match set {
            _ if folders.is_empty() => continue,
            Some((_, value)) => value.clone(),
            None if has_own_image && !job.pass_env.contains(&name.text) => {
                job.before_image.push((name.text.clone(), folders.join(":")));
                continue;
            }
            None => scope(&Ref::Env(name.text.clone()))?.as_str().map(String::from),
        };
        folders.extend(rest.filter(|rest| !rest.is_empty()));
        job.env.retain(|(other, _)| *other != name.text);
        job.env.push((name.text.clone(), Some(folders.join(":"))));
    }
    Ok(job)
}

/// The job with [`Job::before_image`] in each of its commands.
pub(super) fn complete(mut job: Job) -> Job {
    let export = |(name, folders): &(String, String)| {
        format!("export {name}={}\"${{{name}:+:${name}}}\"\n", shell::quote(folders))
    };
    let start: String = job.before_image.iter().map(export).collect();
    let commands = job.commands.iter_mut().chain(&mut job.prepare).chain(&mut job.cleanup);
    for command in commands.filter(|_| !start.is_empty()) {
        *command = CommandLine::Script(format!("{start}{command}"));
    }
    job
}

pub(super) fn with_make(mut job: Job, keys: &MakeKeys, scope: Scope) -> Result<Job> {
    let start = vec!["make".to_owned(), format!("-j{}", scope(&Ref::Jobs)?)];
    job.commands = vec![CommandLine::Words([start, keys.make.get(scope)?].concat())];
    Ok(job)
}

/// For cmake, `workdir` is the source folder.
pub(super) fn with_cmake(mut job: Job, keys: &CmakeKeys, scope: Scope) -> Result<Job> {
    let words = |words: &[&str]| words.iter().map(|word| word.to_string()).collect::<Vec<_>>();
    let source = Path::new(".").join(std::mem::take(&mut job.workdir));
    let mut configure =
        words(&["cmake", "-S", source.to_string_lossy().trim_end_matches('/'), "-B", "build"]);
    let defines = keys.cmake.iter();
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
    let mut build =
        words(&["cmake", "--build", "build", "--parallel", &scope(&Ref::Jobs)?.to_string()]);
    let targets = keys.targets.get_or(scope, Vec::new())?;
    build.extend(targets.into_iter().flat_map(|target| ["--target".to_owned(), target]));
    job.commands = vec![CommandLine::Words(configure), CommandLine::Words(build)];
    Ok(job)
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

fn container(syntax: &syntax::Container, scope: Scope, context: &Context) -> Result<Container> {
    let recipe = &context.recipe;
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
