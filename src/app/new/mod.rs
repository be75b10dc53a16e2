//! Writes new recipes.

pub mod from_log;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};
use crate::files;
use crate::recipe::{Recipe, Verb, builtin, libraries};

/// Writes a short recipe that runs as it is.
pub fn starter(path: &Path) -> Result<()> {
    create(path, include_bytes!("starter.toml"))
}

pub fn file_for(name: &Path) -> Result<PathBuf> {
    let text = name.to_string_lossy();
    let stem = text.strip_suffix(".toml").unwrap_or(&text);
    if matches!(stem.rsplit('/').next(), Some("" | "." | ".." | "-")) {
        return Err(Error::usage(format!("`{text}` is not a name for a recipe")));
    }
    let path = PathBuf::from(format!("{stem}.toml"));
    if path.symlink_metadata().is_ok() {
        return Err(Error::usage(format!("{} exists", path.display())).help("choose another name"));
    }
    Ok(path)
}

fn create(path: &Path, content: &[u8]) -> Result<()> {
    files::create_folder(path.parent().unwrap_or(Path::new("")))?;
    fs::File::create_new(path).and_then(|mut file| file.write_all(content)).cannot("write", path)
}

/// What a recipe uses goes beside it, under the same names. An earlier copy of those is shared.
/// It gives the files that it has written.
pub fn copy(name: &str, path: &Path) -> Result<Vec<PathBuf>> {
    let recipe = match libraries::find(Path::new(name))? {
        _ if builtin::names().contains(&name) => builtin::load(name)?,
        Some(file) => Recipe::load(&file, Path::new(name))?,
        None => return Err(Error::unknown("built-in recipe", name, builtin::names())),
    };
    let mut parts: Vec<(PathBuf, Vec<u8>)> = Vec::new();
    for (index, file) in recipe.files.iter().enumerate() {
        // The schema's path holds only in pipe's own repository.
        let lines = file.text.split_inclusive('\n').filter(|line| !line.starts_with("#:schema"));
        let to = if index == 0 { path.to_owned() } else { path.with_file_name(&file.path) };
        parts.push((to, lines.collect::<String>().into()));
    }
    for step in recipe.steps.values() {
        let Verb::Files(keys) = &step.verb else { continue };
        let Some(folder) = keys.files.fixed() else { continue };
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
    parts.into_iter().rev().map(|(to, content)| create(&to, &content).map(|()| to)).collect()
}
