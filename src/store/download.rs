//! The source of a `download` step, and the safe unpacking of archives.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Component, Path};

use super::git::{Runner, with_retries};
use super::key::Key;
use crate::error::{Context, Error, Result};
use crate::process::Launch;
use crate::{files, secrets};

/// The name under which a file that is no archive is kept.
fn file_name(url: &str) -> &str {
    let name = url.split(['?', '#']).next().and_then(|path| path.rsplit('/').next());
    name.filter(|name| !matches!(*name, "" | "." | "..") && name.len() < 200 && !name.contains('@'))
        .unwrap_or("download")
}

pub fn tree_key(url: &str, sha256: &str) -> Key {
    Key::of(&[("sha256", sha256), ("name", file_name(url))])
}

pub fn needs_network(url: &str) -> bool {
    url.contains("://") && !url.starts_with("file://")
}

/// Fetches the file, checks it, and leaves it or its content in the empty folder `tree`.
pub fn fetch(url: &str, sha256: &str, tree: &Path, run: Runner) -> Result<()> {
    let shown = secrets::without_credentials(url);
    let file = tree.join(format!(".{}", crate::text::unique()));
    if needs_network(url) {
        let options = "curl --fail --location --no-progress-meter --globoff --connect-timeout 30 --speed-limit 1 --speed-time 120 --output";
        let mut words: Vec<String> = options.split(' ').map(String::from).collect();
        words.extend([file.display().to_string(), "--url".to_owned(), url.to_owned()]);
        with_retries(&Launch::plain(words), run)
            .map_err(|error| error.during(format!("cannot download {shown}")))?;
    } else {
        let path = Path::new(url.trim_start_matches("file://"));
        fs::copy(path, &file).cannot("read", path)?;
    }
    let found = super::fingerprint::sha256(&file)?;
    if found != sha256 {
        return Err(Error::failed(format!(
            "{shown} has the SHA-256 {found}, not the recipe's {sha256}"
        )));
    }
    if unpack(&file, file_name(url), tree, run)
        .map_err(|error| error.during(format!("cannot unpack {shown}")))?
    {
        fs::remove_file(&file).cannot("remove", &file)
    } else {
        fs::rename(&file, tree.join(file_name(url))).cannot("rename", &file)
    }
}

fn start_of(mut reader: impl Read) -> Vec<u8> {
    let mut start = Vec::new();
    let _ = reader.by_ref().take(512).read_to_end(&mut start);
    start
}

fn is_tar(start: &[u8]) -> bool {
    start.get(257..262) == Some(b"ustar")
}

/// Unpacks a tar file, plain or compressed, or a zip file. False if it is neither.
fn unpack(file: &Path, name: &str, tree: &Path, run: Runner) -> Result<bool> {
    let open = |path: &Path| File::open(path).cannot("read", path);
    let start = start_of(open(file)?);
    let gunzip = || open(file).map(flate2::read::MultiGzDecoder::new);
    let unpackers: [(&[u8], &str); 3] =
        [(b"\xfd7zXZ", "xz"), (b"BZh", "bzip2"), (b"\x28\xb5\x2f\xfd", "zstd")];
    if is_tar(&start) {
        unpack_tar(open(file)?, tree)?;
    } else if start.starts_with(b"\x1f\x8b") && is_tar(&start_of(gunzip()?)) {
        unpack_tar(gunzip()?, tree)?;
    } else if start.starts_with(b"PK\x03\x04")
        && ![".whl", ".jar", ".npz", ".pt"].iter().any(|kept| name.ends_with(kept))
    {
        unpack_zip(open(file)?, tree)?;
    } else if let Some((_, program)) = unpackers.iter().find(|(magic, _)| start.starts_with(magic))
    {
        let plain = file.with_extension("tar");
        let words = [
            "sh",
            "-c",
            r#""$0" -dc <"$1" >"$2""#,
            program,
            &file.to_string_lossy(),
            &plain.to_string_lossy(),
        ];
        run(Launch::plain(words.map(String::from).to_vec()))?;
        let (is_archive, content) = (is_tar(&start_of(open(&plain)?)), open(&plain)?);
        fs::remove_file(&plain).cannot("remove", &plain)?;
        return if is_archive { unpack_tar(content, tree).map(|()| true) } else { Ok(false) };
    } else {
        return Ok(false);
    }
    Ok(true)
}

/// Refuses an entry whose name leads out of `folder`, or that lies behind a link.
fn check_entry(name: &Path, folder: &Path) -> Result<()> {
    let escapes =
        name.components().any(|part| !matches!(part, Component::Normal(_) | Component::CurDir));
    let mut parents = name.ancestors().skip(1).filter(|parent| parent.file_name().is_some());
    if escapes || parents.any(|parent| folder.join(parent).is_symlink()) {
        return Err(Error::failed(format!(
            "its entry `{}` leads outside its folder",
            name.display()
        )));
    }
    Ok(())
}

/// Unpacks a tar stream into `folder`, outside of which no entry can land.
pub fn unpack_tar(stream: impl Read, folder: &Path) -> Result<()> {
    let broken = || "the archive is damaged or cannot be written".to_owned();
    let mut archive = tar::Archive::new(stream);
    for entry in archive.entries().context(broken)? {
        crate::process::stop::check()?;
        let mut entry = entry.context(broken)?;
        let (name, kind) =
            (entry.path().context(broken)?.into_owned(), entry.header().entry_type());
        check_entry(&name, folder)?;
        if kind.is_hard_link() {
            check_entry(&entry.link_name().context(broken)?.unwrap_or_default(), folder)?;
        }
        // A folder's own mode is left out: a read-only one could take no files.
        if kind.is_dir() {
            files::create_folder(&folder.join(&name))?;
        } else if kind.is_file() || kind.is_symlink() || kind.is_hard_link() || kind.is_gnu_sparse()
        {
            entry.unpack_in(folder).context(|| format!("cannot unpack `{}`", name.display()))?;
        }
    }
    Ok(())
}

fn unpack_zip(file: File, folder: &Path) -> Result<()> {
    let broken = || "the archive is damaged or cannot be written".to_owned();
    let mut archive = zip::ZipArchive::new(file).context(broken)?;
    archive.file_names().try_for_each(|name| check_entry(Path::new(name), folder))?;
    archive.extract(folder).context(broken)
}
