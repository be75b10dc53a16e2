//! `pipe new`

mod from_log;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::recipes::Library;
use crate::error::{Context, Error, Exit, Result};
use crate::recipe::builtin;
use crate::template::shell;
use crate::{files, render};

const STARTER: &str = include_str!("new/starter.toml");

/// Write a new recipe: a short one to start from, one that reads a sample log, or a built-in's copy
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe new first
  pipe new cpu --from-log cpu.log --run 'sysbench cpu run'
  pipe new my-nccl --from nccl")]
pub struct Arguments {
    /// The recipe's name or path; it is written to NAME.toml, and never over a file
    name: PathBuf,
    /// Propose the extract step from this output of the program (`-` is stdin)
    #[arg(long, value_name = "FILE")]
    from_log: Option<PathBuf>,
    /// Take the rows from lines like this one of the log, not from the likeliest
    #[arg(long, value_name = "NUMBER", requires = "from_log")]
    line: Option<usize>,
    /// The command that printed the log
    #[arg(long, value_name = "COMMAND", requires = "from_log")]
    run: Option<String>,
    /// Copy this built-in recipe for editing, with its includes and files
    #[arg(long, value_name = "RECIPE", conflicts_with = "from_log")]
    from: Option<String>,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let path = file_for(&arguments.name)?;
    match (&arguments.from_log, &arguments.from) {
        (Some(log), _) => from_log::write(&path, log, arguments.line, arguments.run.as_deref())?,
        (_, Some(name)) => copy_builtin(name, &path)?,
        _ => create(&path, STARTER.as_bytes())?,
    }
    render::say(format!("next: pipe run {}", shell::quote(&path.to_string_lossy())));
    Ok(Exit::Ok)
}

fn file_for(name: &Path) -> Result<PathBuf> {
    let text = name.to_string_lossy();
    let stem = text.strip_suffix(".toml").unwrap_or(&text);
    if matches!(stem.rsplit('/').next(), Some("" | "." | ".." | "-")) {
        return Err(Error::usage(format!("`{text}` is not a name for a recipe")));
    }
    let path = PathBuf::from(format!("{stem}.toml"));
    match path.symlink_metadata() {
        Ok(_) => {
            Err(Error::usage(format!("{} exists", path.display())).help("choose another name"))
        }
        Err(_) => Ok(path),
    }
}

fn create(path: &Path, content: &[u8]) -> Result<()> {
    files::create_folder(path.parent().unwrap_or(Path::new("")))?;
    fs::File::create_new(path)
        .and_then(|mut file| file.write_all(content))
        .cannot("write", path)?;
    render::say(format!("wrote {}", path.display()));
    Ok(())
}

/// What a recipe uses goes beside it, under the same names. An earlier copy of those is shared.
fn copy_builtin(name: &str, path: &Path) -> Result<()> {
    if !builtin::names().contains(&name) {
        return Err(Error::unknown("built-in recipe", name, builtin::names()));
    }
    let library = Library::default();
    let recipe = library.builtin(name)?.recipe;
    let mut parts: Vec<(PathBuf, Vec<u8>)> = Vec::new();
    for (index, file) in recipe.files.iter().enumerate() {
        // The schema's path holds only in pipe's own repository.
        let lines = file.text.split_inclusive('\n').filter(|line| !line.starts_with("#:schema"));
        let to = if index == 0 { path.to_owned() } else { path.with_file_name(&file.path) };
        parts.push((to, lines.collect::<String>().into()));
    }
    for step in recipe.steps.values() {
        let Some(folder) = step.files.as_ref().and_then(|files| files.fixed()) else { continue };
        let folder = step.folder.join(folder);
        let found = files::walk(&recipe.locate(&folder), |_| true)?;
        for (file, _) in found.iter().filter(|(_, metadata)| metadata.is_file()) {
            let from = recipe.locate(&folder).join(file);
            let content = fs::read(&from).cannot("read", &from)?;
            parts.push((path.with_file_name(&folder).join(file), content));
        }
    }
    parts.retain(|(to, content)| fs::read(to).ok().as_ref() != Some(content));
    let is_in_the_way = |to: &Path| {
        let mut folders = to.ancestors().skip(1);
        to.symlink_metadata().is_ok() || folders.any(|folder| folder.is_file()) || to == path
    };
    Error::gather(parts[1..].iter().filter(|(to, _)| is_in_the_way(to)).map(|(to, _)| {
        Error::usage(format!("{name} needs {}, and another file is in its way", to.display()))
            .help("put the copy in a folder of its own, as FOLDER/NAME")
    }))?;
    parts.iter().rev().try_for_each(|(to, content)| create(to, content))
}
